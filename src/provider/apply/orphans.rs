//! Finds the servers that an unfinished apply has added, and that no resource has.
//!
//! A CLI that is killed has not recorded its last creates. If the configuration still has them, the
//! next apply takes them over. If it has been put back, nothing else would ever remove them.

use std::collections::{BTreeSet, HashMap};

use crate::agenda::{ItemId, Ticket, Topic};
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

/// A plan with `-target` does not show every resource, so one that it lacks may be in the state all
/// the same. A server therefore counts only if the plan has others in its section.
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
            let wanted = ticket.planned(&Topic::servers(&section.id));
            for (name, _) in section.named_lines(SERVER.keyword) {
                let id = ItemId::from(&Key::line(&SERVER, &section.id, name).place);
                let is_unwanted = !wanted.is_empty() && !wanted.contains(name);
                if is_unwanted && session.notes.has_unfinished(&[id]) {
                    let names = found.entry(section.id.clone()).or_default();
                    names.insert(name.to_owned());
                }
            }
        }
    }
    found
}
