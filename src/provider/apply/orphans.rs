//! Finds the servers that an unfinished apply has added, and that no resource has.
//!
//! A CLI that is killed has not recorded its last creates. If the configuration still has them, the
//! next apply takes them over. If it has been put back, nothing else would ever remove them.

use std::collections::{BTreeSet, HashMap};

use crate::agenda::{Ticket, Topic};
use crate::catalog::SERVER;
use crate::config::SectionId;
use crate::config::edit::listed;
use crate::fleet::{Assignment, Key, Removals, Rollout, ServerRollout, Waits};
use crate::plugin::{Diagnostics, Path};
use crate::provider::problems::or_fail;
use crate::provider::session::Session;
use crate::provider::timeouts::DEFAULT_DRAIN;

/// For each section that has such servers, what each node is to do to drain and remove them.
pub async fn removals(
    session: &Session,
    ticket: &Ticket<'_>,
    report: &mut Diagnostics,
) -> Vec<Vec<Assignment>> {
    let mut all = Vec::new();
    for (section, names) in find(session, ticket, report).await {
        let keys = Vec::from_iter(names.iter().map(|name| Key::line(&SERVER, &section, name)));
        let detail = format!(
            "An apply in this directory added these servers to the {section}, and did not finish. No resource has them, so this apply removes them:{}",
            listed(&Vec::from_iter(names))
        );
        report.warning(Path::default(), "Leftover of an earlier apply", detail);
        let removal = |_| {
            Assignment::from(Rollout::Servers(ServerRollout {
                section: section.clone(),
                writes: Vec::new(),
                removals: Removals::Only(keys.clone()),
                waits: Waits {
                    drain: DEFAULT_DRAIN,
                    ..Waits::default()
                },
                vacated: Default::default(),
                anchor: None,
            }))
        };
        all.push(session.fleet.nodes().map(removal).collect());
    }
    all
}

/// A server that the plan lacks may be another alias's, or be left out by `-target`. So it counts
/// only if the plan has the server that it was added beside.
async fn find(
    session: &Session,
    ticket: &Ticket<'_>,
    report: &mut Diagnostics,
) -> HashMap<SectionId, BTreeSet<String>> {
    let mut found: HashMap<_, BTreeSet<_>> = HashMap::new();
    if !session.agenda.knows_whole_plan() || !session.notes.has_any_unfinished() {
        return found;
    }
    for node in session.fleet.nodes() {
        let file = or_fail(node, node.config().document().await, report);
        for section in file.iter().flat_map(|file| file.sections()) {
            let topic = Topic::servers(&section.id);
            let known = &ticket.planned(&topic) | &ticket.recorded(&topic);
            for (name, _) in section.named_lines(SERVER.keyword) {
                let id = topic.item(name);
                if !known.contains(name) && session.notes.was_added_beside(&id, &known) {
                    let names = found.entry(section.id.clone()).or_default();
                    names.insert(name.to_owned());
                }
            }
        }
    }
    found
}
