//! Keeps new routes closed until the guards of the same apply are there.
//!
//! Terraform may send a guard long after a route, or only because the route has been made. So a route
//! neither goes ahead nor fails: its change is withheld, and the last guard opens it. Other changes to
//! rules may belong with that route, so they are withheld too, and all take effect in one reload.

use std::sync::Arc;

use super::context::Apply;
use super::switches::backend;
use super::wait::{BRIEF_WAIT, PLANNED_WAIT, SUMMARY, await_backlog};
use crate::agenda::{Effect, ItemId, Ticket, Topic};
use crate::catalog::{ACL, BACKEND};
use crate::config::edit::{Withholding, is_left_by};
use crate::config::{Document, SectionId, inputs, routing, words};
use crate::fleet::storage::StorageChange;
use crate::fleet::{Action, Change, Error, Item, Node, Rollout};
use crate::plugin::{Diagnostics, Path, Value};
use crate::provider::group_rules::{is_group, rules_only_in};
use crate::provider::problems::or_fail;
use crate::provider::session::Session;

/// The effects of the planned changes that give a guard, or change what one of the file's guards reads.
pub async fn guard_effects(session: &Session, ticket: &Ticket<'_>) -> Result<Vec<Effect>, Error> {
    let mut effects = vec![Effect::late_guard()];
    if ticket.has_effect(&Effect::any_new_input()) {
        let file = session.fleet.canary().config().document().await?;
        let mut known = session.guard_inputs.lock().await;
        let (_, inputs) = match known.take().filter(|(it, _)| Arc::ptr_eq(it, &file)) {
            Some(same) => known.insert(same),
            None => {
                let all = inputs::of_guards(&file).into_iter().map(Effect::new_input);
                let planned = all.filter(|it| ticket.has_effect(it)).collect();
                known.insert((file, planned))
            }
        };
        effects.extend(inputs.iter().cloned());
    }
    effects.retain(|it| ticket.has_effect(it));
    Ok(effects)
}

/// Whether the change is the create of a bind.
fn adds_bind(apply: &Apply<'_>) -> bool {
    let (intent, items) = (apply.ticket.intent(), apply.resource.items(apply.planned));
    intent.leaving.is_empty()
        && !intent.arriving.is_empty()
        && matches!(items.as_slice(), [Item::Lines(key)] if key.kind.accepts_clients)
}

/// Whether the change may send more requests to any backend.
fn may_open_route(apply: &Apply<'_>, prior: &Value) -> bool {
    let (resource, planned) = (apply.resource, apply.planned);
    let text_rules = || resource.text_rules_only_in(planned, prior).into_iter();
    let may_feed_route = |it: &str| words::has_keyword(it, ACL.keyword) || it.contains("set-var");
    apply.ticket.intent().turns.gains_any()
        || adds_bind(apply)
        || resource.adds_patterns(prior, planned)
        || text_rules().any(|(_, line)| may_feed_route(&line))
        || rules_only_in(resource, planned, prior)
            .iter()
            .any(|it| it.keyword == ACL.keyword || it.serves_guards)
}

fn changes_rules(apply: &Apply<'_>, prior: &Value) -> bool {
    let (resource, planned) = (apply.resource, apply.planned);
    let differs = |(one, other)| {
        !rules_only_in(resource, one, other).is_empty()
            || !resource.text_rules_only_in(one, other).is_empty()
    };
    !apply.is_destroy()
        && [(prior, planned), (planned, prior)]
            .into_iter()
            .any(differs)
}

/// Whether another change of the apply has a route that is withheld, or is still to be made.
fn has_closed_routes(apply: &Apply<'_>) -> bool {
    let effects = [Effect::new_audience(), Effect::new_entry()];
    !apply.ticket.backlog_of(&effects).is_empty()
}

/// Whether a backend is one that the apply makes from nothing.
fn is_new(apply: &Apply<'_>, section: &SectionId) -> bool {
    section.keyword == BACKEND.keyword && apply.ticket.is_brand_new(&section.into())
}

/// Decides whether the change must withhold its routes. It waits a moment for the guards that are
/// under way, which saves a reload. It reports an error, and gives `None`, if it can do neither.
pub async fn await_all(
    apply: &mut Apply<'_>,
    prior: &Value,
    report: &mut Diagnostics,
) -> Option<()> {
    let (ticket, session) = (apply.ticket, apply.session);
    let canary = session.fleet.canary();
    let is_behind = || session.agenda.withheld_changes() > 0;
    let must_keep_order = has_closed_routes(apply) && changes_rules(apply, prior);
    if ticket.keeper().is_none() || !(must_keep_order || may_open_route(apply, prior)) {
        return Some(());
    }
    let effects = or_fail(canary, guard_effects(session, ticket).await, report)?;
    if !is_behind() && !effects.iter().any(|it| ticket.others_have(it)) {
        return Some(());
    }
    let look = || ticket.backlog_of(&effects);
    if let Some(name) = backend_that_goes_in_a_turn(apply, prior) {
        if !await_backlog(apply, PLANNED_WAIT, look).await {
            let detail = format!(
                "The text removes the backend {name:?} and sends its requests to another, while a guard of this apply has not been made and may be meant for them. So nothing was changed. Add that guard in one apply and change the text in the next, or keep the old backend in the text for one more apply."
            );
            report.error(Path::default(), SUMMARY, detail);
            return None;
        }
        return Some(());
    }
    let file = or_fail(canary, canary.config().document().await, report)?;
    let items = apply.resource.items(apply.planned);
    let is_stored = |it: &Item| !matches!(it, Item::Lines(_));
    let has_requests = |item: &Item| match item {
        Item::Lines(key) if key.place.section.keyword == BACKEND.keyword => {
            must_keep_order && !is_new(apply, &key.place.section)
        }
        Item::Lines(key) => file
            .section(&key.place.section)
            .is_some_and(routing::is_open),
        Item::File(stored) | Item::Entry(stored, _) => inputs::route_reads(&file, stored.name()),
    };
    // The first binds of a frontend whose rules are late are written into a disabled section.
    let opens_port = adds_bind(apply) && !apply.readiness.holds_section;
    // A frontend that is being renamed has its requests under the old name.
    if !opens_port
        && !items
            .iter()
            .chain(&apply.resource.items(prior))
            .any(has_requests)
    {
        return Some(());
    }
    // A guard may be waiting for this change, so two guards never wait for each other.
    if !is_behind()
        && !effects
            .iter()
            .any(|it| ticket.intent().effects.contains(it))
    {
        // HAProxy judges a withheld bind only when it opens, so a bind has more patience.
        let patience = if opens_port { PLANNED_WAIT } else { BRIEF_WAIT };
        let _ = tokio::time::timeout(PLANNED_WAIT, await_backlog(apply, patience, look)).await;
    }
    // A guard that has just been made may read a list whose new lines are still to come.
    let effects = or_fail(canary, guard_effects(session, ticket).await, report)?;
    apply.readiness.withholds = !ticket.backlog_of(&effects).is_empty() || is_behind();
    apply.readiness.awaits_reload |= !apply.readiness.withholds && items.iter().any(is_stored);
    Some(())
}

/// Whether a guard of the plan has yet to be made.
pub async fn are_to_come(session: &Session, ticket: &Ticket<'_>) -> Result<bool, Error> {
    Ok(!ticket
        .backlog_of(&guard_effects(session, ticket).await?)
        .is_empty())
}

/// A backend whose servers this very change removes while it turns their requests elsewhere. Its old
/// route cannot stay. A backend that only gets another name has no requests that are new.
fn backend_that_goes_in_a_turn<'a>(apply: &'a Apply<'_>, prior: &Value) -> Option<&'a str> {
    let (ticket, intent) = (apply.ticket, apply.ticket.intent());
    let goes = |name: &&str| {
        let (id, servers) = (ItemId::from(&backend(name)), Topic::servers(&backend(name)));
        let is_own = |it: &ItemId| *it == id || it.topic == servers;
        ticket.may_pass_requests_on(&backend(name))
            && (ticket.drops(&id) || ticket.is_emptied(&backend(name)))
            && intent.leaving.iter().any(is_own)
            && (intent.turns.left_to_others().any(|it| it == *name)
                || !apply.keeps_all_machines(prior))
    };
    intent.turns.losses().filter_map(|it| it.name()).find(goes)
}

/// The name under which the lines of a withheld change stand. No group's name has a space.
fn owner_name(apply: &Apply<'_>, values: &Value) -> String {
    let name = values.get("name").as_str().unwrap_or_default();
    match apply.resource.items(values).iter().any(is_group) {
        true => name.to_owned(),
        false => format!("resource {name}"),
    }
}

/// Has the change of a group or a text remove what a failed apply has withheld for it.
fn drop_leftovers(apply: &Apply<'_>, file: &Document, rollout: &mut Rollout) {
    let is_left = |owner: &String| file.lines().any(|(_, line)| is_left_by(line, owner));
    let mut owners = vec![owner_name(apply, apply.planned)];
    match rollout {
        Rollout::Text(text) => {
            for owner in owners.into_iter().filter(is_left) {
                text.append(Change::to_whole_file(Action::DropWithheld(owner)));
            }
        }
        Rollout::Write(changes) => {
            if let Some(Change {
                key,
                action: Action::Rules(edit),
            }) = changes.first()
            {
                owners.extend(edit.former_name.clone());
                let (key, owners) = (key.clone(), owners.into_iter().filter(is_left));
                changes.extend(owners.map(|it| key.change(Action::DropWithheld(it))));
            }
        }
        _ => {}
    }
}

/// Has `rollout` open no route. Lines are written closed. A map, a list or a bind cannot be, so its
/// whole change waits. One that would fail as `already exists` is left to do so now.
pub async fn withhold(apply: &Apply<'_>, node: &Node, rollout: &mut Rollout) -> Result<(), Error> {
    let (ticket, session) = (apply.ticket, apply.session);
    if !apply.readiness.withholds && !matches!(rollout, Rollout::Write(_) | Rollout::Text(_)) {
        return Ok(());
    }
    let file = node.config().document().await?;
    drop_leftovers(apply, &file, rollout);
    let Some(keeper) = ticket.keeper().filter(|_| apply.readiness.withholds) else {
        return Ok(());
    };
    let closes = |name: &&str| {
        let id = backend(name);
        let is_removed =
            ticket.is_emptied(&id) && !ticket.departing(&Topic::servers(&id)).is_empty();
        !apply.may_keep_route(name) || (is_removed && !ticket.may_pass_requests_on(&id))
    };
    let lost = ticket.intent().turns.losses().filter_map(|it| it.name());
    let closing = lost.filter(closes).map(str::to_owned).collect();
    let change = Change::to_whole_file(Action::Withhold(Withholding {
        keeper,
        owner: owner_name(apply, apply.planned),
        closing,
        new_backends: file
            .sections()
            .map(|it| it.id.clone())
            .filter(|it| is_new(apply, it))
            .collect(),
        is_behind_another: has_closed_routes(apply),
    }));
    let is_new_bind = |it: &Change| {
        it.key.kind.accepts_clients && it.is_create() && file.image(&it.key.place).is_empty()
    };
    let waits_whole = match rollout {
        Rollout::Write(changes) if matches!(changes.as_slice(), [it] if is_new_bind(it)) => true,
        Rollout::Write(changes)
        | Rollout::RenameSection {
            update: changes, ..
        } => {
            changes.extend((!changes.is_empty()).then_some(change));
            false
        }
        Rollout::Text(text) => {
            text.append(change);
            false
        }
        Rollout::Storage(_, StorageChange::Replace { .. } | StorageChange::SetEntry { .. }) => true,
        Rollout::Storage(map, StorageChange::AddEntry { key, .. }) => {
            let view = node.storage().map(map).await?;
            view.is_some_and(|it| it.all_entries().all(|(taken, _)| taken != key))
        }
        _ => false,
    };
    if let Some(own) = ticket.intent().wanted.first().filter(|_| waits_whole) {
        session
            .withheld
            .add(node, own.clone(), std::mem::take(rollout));
    }
    Ok(())
}
