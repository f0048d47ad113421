//! Removes the objects that an unfinished apply has made, and that no resource has.
//!
//! A CLI that is killed has not recorded its last creates. If the configuration still has them, the
//! next apply takes them over. If it has been put back, nothing else would ever remove them.

use std::collections::HashSet;

use futures_util::future::join_all;

use super::round::report_outcomes;
use crate::agenda::{Intent, ItemId, Ticket};
use crate::config::edit::listed;
use crate::fleet::{Assignment, Item, Rollout};
use crate::plugin::{Diagnostics, Path, Value};
use crate::provider::notes::Creation;
use crate::provider::problems::or_fail;
use crate::provider::registry::ResourceType;
use crate::provider::session::Session;
use crate::provider::state::private::ResourceState;
use crate::provider::trace::{Rank, Trace};

/// What to note before a change is made, if it may leave an orphan.
pub fn creation(entry: &ResourceType, planned: &Value, ticket: &Ticket) -> Option<Creation> {
    // With `exclusive`, a resource takes over what is there, so it does not make all that it gets.
    if ticket.intent().arriving.is_empty() || planned.get("exclusive").is_true() {
        return None;
    }
    Some(Creation {
        beside: ticket.witness()?.to_string(),
        trace: Trace::of(entry, planned),
    })
}

/// A noted resource that has orphans.
struct Orphan {
    trace: Trace,
    /// The items that no resource has.
    own: Vec<ItemId>,
    /// Its other items, which stay.
    others: HashSet<ItemId>,
}

fn find(session: &Session) -> Vec<Orphan> {
    let creations = session.notes.unfinished_creations();
    let in_plan = (!creations.is_empty()).then(|| session.agenda.all_items());
    let Some(in_plan) = in_plan.flatten() else {
        return Vec::new();
    };
    let witnesses: HashSet<String> = in_plan.iter().map(ItemId::to_string).collect();
    let (mut seen, mut orphans) = (HashSet::new(), Vec::new());
    for Creation { beside, trace } in creations {
        // `global` is never made, only changed, so its settings may have been there before.
        let is_orphan = |item: &Item| {
            let id = item.id();
            !matches!(item, Item::Lines(key) if key.place.section.keyword.starts_with("global"))
                && !in_plan.contains(&id)
                && session.notes.has_unfinished(std::slice::from_ref(&id))
                && seen.insert(id)
        };
        if witnesses.contains(&beside) {
            let (own, others): (Vec<Item>, _) = trace.items().into_iter().partition(is_orphan);
            orphans.extend((!own.is_empty()).then(|| Orphan {
                trace,
                own: own.iter().map(Item::id).collect(),
                others: others.iter().map(Item::id).collect(),
            }));
        }
    }
    orphans
}

/// Tells the agenda that the orphans go, so that what they stand in or name is retired and not
/// refused.
pub fn announce(session: &Session) {
    session.orphans_announced.call_once(|| {
        let orphans = find(session).into_iter();
        session.agenda.note_orphans(orphans.flat_map(|it| it.own));
    });
}

/// Removes them from every node. One that cannot be removed has become somebody's business, as a
/// backend has that holds other owners' servers. That must not fail every apply, so it only warns.
pub async fn remove_all(session: &Session, report: &mut Diagnostics) {
    let orphans = find(session);
    let mut removed = Vec::new();
    for rank in Rank::ALL {
        let of_rank = orphans.iter().filter(|it| it.trace.rank() == rank);
        let removals = of_rank.map(|it| remove(session, it));
        for (ids, found) in join_all(removals).await {
            if !found.has_errors() {
                removed.extend(ids);
                report.0.extend(found.0);
                continue;
            }
            let causes = Vec::from_iter(found.0.into_iter().map(|it| it.detail));
            let detail = format!(
                "An apply in this directory made these, and did not finish. No resource has them, and they could not be removed. Import them, or remove them by hand:{}\n\n{}",
                listed(&ids),
                causes.join("\n\n")
            );
            report.warning(Path::default(), "A leftover stays on the node", detail);
        }
    }
    if !removed.is_empty() {
        let detail = format!(
            "An apply in this directory made these, and did not finish. No resource has them, so this apply has removed them:{}",
            listed(&removed)
        );
        report.warning(Path::default(), "Leftover of an earlier apply", detail);
    }
}

/// Destroys the object as its resource would. Gives the items that it found, in words.
async fn remove(
    session: &Session,
    Orphan { trace, others, .. }: &Orphan,
) -> (Vec<String>, Diagnostics) {
    let (mut found, mut report) = (Vec::new(), Diagnostics::default());
    let Some(ResourceType { resource, .. }) = trace.entry() else {
        return (found, report);
    };
    let sought = ResourceState::new(trace.values());
    let mut assignments = Vec::new();
    for node in session.fleet.nodes() {
        node.forget_reads();
        let Some(mut state) = or_fail(node, resource.read(node, &sought).await, &mut report) else {
            return (found, report);
        };
        if !others.is_empty() && !state.values.is_null() {
            state.values = resource.without(&state.values, others);
        }
        let items = resource.items(&state.values);
        found.extend(items.iter().map(|item| item.id().to_string()));
        let mut rollout = Rollout::Nothing;
        if !state.values.is_null() {
            let destroy = resource.rollout(node, &state, &Value::Null, &mut report);
            rollout = destroy.await;
        }
        assignments.push(Assignment::from(rollout));
    }
    found.sort();
    found.dedup();
    if !report.has_errors() {
        let ticket = Ticket::begin(&session.agenda, Intent::default(), true);
        let outcomes = session.fleet.roll_out(assignments, &ticket).await;
        let what = "That was in removing what an earlier apply had left.";
        report_outcomes(session, outcomes, what, &mut report);
    }
    (found, report)
}
