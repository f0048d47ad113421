//! Keeps what an update takes out of a map, a list, an ACL, a `default_backend`, a text or a pool
//! until the end of an apply whose other changes may take over its requests.
//!
//! A stored file, a slot and a server that is parked need no mark for that. If the apply fails, the
//! next plan shows what was kept there as drift. Other lines are kept as retired ones.

use std::collections::HashSet;

use super::context::Apply;
use super::lifted_guards;
use crate::agenda::{Effect, ItemId, Topic};
use crate::catalog::{BACKEND, FRONTEND};
use crate::config::{SectionId, guards, words};
use crate::fleet::storage::StorageChange;
use crate::fleet::{
    Action, Assignment, Change, Error, Item, Key, Node, Removals, Rollout, ServerRollout,
};
use crate::plugin::Value;
use crate::provider::session::Session;

/// Widens `rollout`, so that it takes nothing away yet, and gives the changes that must join its
/// commit. [`due`] and the sweep do the rest.
pub async fn postpone(
    apply: &Apply<'_>,
    node: &Node,
    prior: &Value,
    rollout: &mut Rollout,
) -> Result<Vec<Change>, Error> {
    let (session, ticket) = (apply.session, apply.ticket);
    let has_new_decisions = ticket.others_have(&Effect::new_decision());
    match rollout {
        Rollout::Servers(servers) if !apply.is_destroy() => {
            last_servers(apply, node, servers).await
        }
        Rollout::Storage(file, StorageChange::Replace { content, .. }) => {
            if !has_new_decisions && !lifted_guards::keeps_contents(apply, node, file).await? {
                return Ok(Vec::new());
            }
            let may_stay = |value: &str| apply.may_keep_route(value);
            if let Some(interim) = node.storage().widened(file, content, may_stay).await? {
                let (content, previous) = (std::mem::replace(content, interim), None);
                let rest =
                    Rollout::Storage(file.clone(), StorageChange::Replace { content, previous });
                session.note_early_retirement();
                session
                    .postponed
                    .add(node, Item::File(file.clone()).id(), rest);
            }
            Ok(Vec::new())
        }
        Rollout::Text(text)
            if !ticket.backlog(&Effect::new_guard()).is_empty()
                || lifted_guards::is_beside_closure(apply) =>
        {
            text.keep_guards(ticket.keeper());
            Ok(Vec::new())
        }
        Rollout::Write(changes) if has_new_decisions => {
            for Change { action, .. } in changes {
                if let Action::Acl(edit) = action
                    && edit.narrows()
                    && !ticket.backlog(&Effect::new_decision()).is_empty()
                {
                    edit.keeper = ticket.keeper();
                    session.note_early_retirement();
                }
            }
            Ok(fallback_route(apply, prior))
        }
        _ => Ok(Vec::new()),
    }
}

/// Keeps the last servers of a backend in service while its route has yet to turn away, whether
/// they are to be removed or parked.
async fn last_servers(
    apply: &Apply<'_>,
    node: &Node,
    servers: &mut ServerRollout,
) -> Result<Vec<Change>, Error> {
    let (ticket, section) = (apply.ticket, &servers.section);
    let Removals::Only(removed) = &mut servers.removals else {
        return Ok(Vec::new());
    };
    let parked = servers.writes.iter().filter(|change| change.parks());
    let going = Vec::from_iter(parked.map(|change| &change.key).chain(&*removed));
    let Some(first) = going.first().map(|key| ItemId::from(&key.place)) else {
        return Ok(Vec::new());
    };
    let leaves_none = || {
        let going: HashSet<&str> = going.iter().map(|key| key.place.name()).collect();
        let staying = ticket.staying(&Topic::servers(section));
        ticket.turns_away_from(section) && staying.iter().all(|it| going.contains(it.as_str()))
    };
    if !(ticket.is_deserted(section) || leaves_none())
        || apply.readiness.released.contains(section)
        || !node.retirer().is_used(section).await?
    {
        return Ok(Vec::new());
    }
    let (removed, vacated) = (
        std::mem::take(removed),
        std::mem::take(&mut servers.vacated),
    );
    let lines = removed
        .iter()
        .filter(|key| !vacated.contains(key.place.name()));
    let marks = lines.map(|key| apply.retirement(key)).collect();
    let rest = ServerRollout {
        section: section.clone(),
        writes: servers.writes.extract_if(.., |it| it.parks()).collect(),
        removals: Removals::Only(removed),
        vacated,
        waits: servers.waits,
        anchor: None,
    };
    apply.session.note_early_retirement();
    apply
        .session
        .postponed
        .add(node, first, Rollout::Servers(rest));
    Ok(marks)
}

/// The backend that a change takes out of `default_backend`.
pub fn lost_default<'a>(prior: &'a Value, planned: &Value) -> Option<&'a str> {
    let (old, new) = (prior.get("default_backend"), planned.get("default_backend"));
    old.as_str().filter(|_| !planned.is_null() && old != new)
}

/// A retired rule that sends a frontend's unmatched requests to its old `default_backend`, while
/// routes for some of them are still to come. Its priority keeps it below those.
fn fallback_route(apply: &Apply<'_>, prior: &Value) -> Vec<Change> {
    let (ticket, items) = (apply.ticket, apply.resource.items(apply.planned));
    let (Some(old), [Item::Lines(Key { place, .. })]) =
        (lost_default(prior, apply.planned), items.as_slice())
    else {
        return Vec::new();
    };
    let backend = ItemId::from(&SectionId::new(BACKEND.keyword, old));
    let is_same_service = ticket.new_name(&backend).is_none()
        && !ticket.is_displaced(&backend)
        && !ticket.gets_new_contents(&backend);
    let [groups, _] = Topic::rules(&place.section);
    let awaits_routes = !ticket.writes(&groups).is_complete()
        && !ticket.backlog(&Effect::gained_route()).is_empty();
    if place.section.keyword != FRONTEND.keyword || !is_same_service || !awaits_routes {
        return Vec::new();
    }
    let rule = ("use_backend", format!("use_backend {}", words::quote(old)));
    Vec::from(apply.interim_rule(&place.section, "default_backend", rule, i32::MAX))
}

/// For each object whose change was postponed, what each node is to do. The second list has the
/// files that must outlast the retired rules.
pub async fn due(session: &Session) -> [Vec<Vec<Assignment>>; 2] {
    let [mut first, mut last] = [Vec::new(), Vec::new()];
    for assignments in session.postponed.take(&session.fleet) {
        let mut rollouts = assignments.iter().map(|it| &it.rollout);
        let is_last = match rollouts.find(|it| !matches!(it, Rollout::Nothing)) {
            Some(Rollout::Storage(stored, _)) => {
                let file = session.fleet.canary().config().document().await;
                file.is_ok_and(|it| guards::must_outlast_rules(&it, stored.name()))
            }
            _ => false,
        };
        let all = if is_last { &mut last } else { &mut first };
        all.push(assignments);
    }
    [first, last]
}
