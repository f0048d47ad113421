//! Keeps a text's routes from its own backends while those lack other resources' servers or guards.
//!
//! Terraform sends such resources after the text, since they need its backends. So a route that
//! serves now cannot turn in that apply, and a backend that is new stays closed until its end.

use std::collections::HashSet;

use super::context::Apply;
use super::prerequisites::await_servers;
use super::switches::{backend, turned_backends};
use super::wait::{SUMMARY, SWITCH_WAIT, await_backlog};
use crate::agenda::{Effect, ItemId, Topic};
use crate::catalog::BACKEND;
use crate::config::{Document, SectionId, routing};
use crate::fleet::{Change, Node, Switch};
use crate::plugin::{Diagnostics, Path};
use crate::provider::problems::or_fail;

/// Gives the switches to the text's backends whose servers are other resources. It reports an
/// error, and gives `None`, if a route would come before those servers or before a guard.
pub async fn await_all(
    apply: &Apply<'_>,
    node: &Node,
    report: &mut Diagnostics,
) -> Option<Vec<Switch>> {
    let (ticket, intent, mut switches) = (apply.ticket, apply.ticket.intent(), Vec::new());
    let wanted: HashSet<&ItemId> = intent.wanted.iter().collect();
    let mut own = intent.turns.destinations();
    own.retain(|name| wanted.contains(&ItemId::from(&backend(name))));
    if own.is_empty() {
        return Some(switches);
    }
    let topics: HashSet<&Topic> = wanted.iter().map(|id| &id.topic).collect();
    let file = or_fail(node, node.config().document().await, report)?;
    for name in own {
        let (to, is_turn) = (backend(name), ticket.takes_requests_over(name));
        let (is_new, servers) = (file.section(&to).is_none(), Topic::servers(&to));
        if !is_turn && (is_new || !intent.turns.opens(name)) {
            continue;
        }
        let guards = || ticket.backlog(&Effect::new_guard_in(&to));
        let needs_servers = is_turn && !topics.contains(&servers);
        let gets_servers = needs_servers && ticket.adds_to(&servers);
        let is_ready = match is_new {
            true => guards().is_empty() && !gets_servers,
            false => {
                await_backlog(apply, SWITCH_WAIT, guards).await
                    && (!gets_servers || await_servers(apply, &to, true).await.is_ok())
            }
        };
        if !is_ready {
            let detail = format!(
                "The text would send requests to the {to}, which other resources have yet to give its servers or a rule that turns some requests away, so nothing was changed. Terraform makes those only after the text. Apply the text with that backend and the old routes first, and change the routes in the next apply."
            );
            report.error(Path::default(), SUMMARY, detail);
            return None;
        }
        if needs_servers && !is_new {
            let from = turned_backends(apply, &file).into_iter();
            switches.push(Switch {
                from: from.filter(|it| *it != to).map(|it| it.name).collect(),
                to: name.to_owned(),
                timeout: ticket.time_for_health(&to),
                is_rename: false,
                // A backend that is still empty is left to the check of the text's own commit.
                needs_server: file
                    .section(&to)
                    .is_some_and(|it| routing::needs_server(it, true)),
            });
        }
    }
    Some(switches)
}

/// The changes that close the text's new backends until the end of the apply, where their guards
/// are still to come. A backend that takes requests over must stay open, so its routes wait instead.
pub fn closures(apply: &Apply<'_>, file: &Document) -> Vec<Change> {
    let (ticket, kind) = (apply.ticket, Topic::of(BACKEND.keyword));
    let arriving = ticket
        .intent()
        .arriving
        .iter()
        .filter(|id| id.topic == kind);
    let lacks_guard = |id: &SectionId| {
        file.section(id).is_none()
            && !ticket.backlog(&Effect::new_guard_in(id)).is_empty()
            && !ticket.takes_requests_over(&id.name)
    };
    let close = |id: SectionId| {
        let rule = ("tcp-request", routing::CLOSURE.to_owned());
        apply.interim_rule(&id, "guards", rule, i32::MIN)
    };
    let backends = arriving.map(|id| backend(&id.name));
    backends.filter(lacks_guard).flat_map(close).collect()
}
