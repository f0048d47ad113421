//! Decides whether a create may take over the object that it has found in its place.
//!
//! It may if a resource of this apply gives the object up, if the object is retired or was
//! destroyed while its node was away, or if an earlier apply made it and could not record that.
//! Anything else has another owner.

use super::context::Apply;
use super::round::{Round, on_canary_and_a_follower};
use crate::agenda::ItemId;
use crate::config::marks::Mark;
use crate::fleet::{Action, Error, Item, Node};
use crate::plugin::{Attribute, Diagnostics, Path, Usage, Value};
use crate::provider::left_behind;
use crate::provider::problems::or_fail;
use crate::provider::state::per_node::{NodeState, differing};
use crate::provider::state::private::ResourceState;

/// How often to look for a leftover that is known to be there. Rules take two reads, which disagree
/// if another resource's commit falls between them.
const LEFTOVER_READS: usize = 4;

/// Gives `states` with the objects that are taken over, or `None` if there are none.
pub async fn take_over(
    apply: &Apply<'_>,
    states: &[NodeState],
    round: &Round,
    is_create: bool,
    report: &mut Diagnostics,
) -> Option<Vec<NodeState>> {
    let arriving = &apply.ticket.intent().arriving;
    let was_begun = apply.session.notes.has_unfinished(arriving);
    let mut taken = with_given_up(apply, states, report).await;
    if taken.is_none() && (was_begun || apply.session.fleet.has_followers()) {
        let may_be_everywhere = was_begun || !is_create;
        taken = with_leftovers(apply, states, round, (was_begun, may_be_everywhere), report).await;
    }
    let mut taken = taken?;
    for state in taken.iter_mut().filter(|state| state.has_object()) {
        state.resource.private.needs_repair = true;
        // A write-only attribute cannot be read back, so an unknown version has it sent again.
        for Attribute { name, usage, .. } in apply.attributes {
            if *usage == Usage::WriteOnly {
                let values = &mut state.resource.values;
                values.set(name, Value::Null);
                values.set(&format!("{name}_version"), Value::Unknown);
            }
        }
    }
    Some(taken)
}

/// Gives `states` with the objects that are retired, or that another resource gives up.
async fn with_given_up(
    apply: &Apply<'_>,
    states: &[NodeState],
    report: &mut Diagnostics,
) -> Option<Vec<NodeState>> {
    let claimed = apply.ticket.claim().await;
    let (mut states, mut has_any) = (states.to_vec(), false);
    for (node, state) in apply.session.fleet.nodes().zip(&mut states) {
        let take = async {
            node.forget_reads();
            let (file, retired) = node.config().with_retired().await?;
            let is_retired = |item: &Item| {
                let mut repairs = item.repairs(&file, &retired).into_iter();
                repairs.any(|it| matches!(it.action, Action::Unmark(Mark::Retired, _)))
            };
            let mut items = apply.resource.items(apply.planned);
            let left = left_behind::items_on(&apply.session.fleet, node).await;
            let is_given_up = |id: ItemId| {
                claimed.contains(&id)
                    || left.contains(&id)
                    || apply.session.notes.was_handed_over(&id)
            };
            items.retain(|item| is_given_up(item.id()) || is_retired(item));
            if items.is_empty() {
                return Ok::<_, Error>(None);
            }
            // A node that was lost in the middle of a commit may never have loaded it.
            let is_in_doubt = items.iter().any(|item| left.contains(&item.id()));
            let taken = apply
                .resource
                .take_over(node, &state.resource, apply.planned, &items);
            Ok(Some((taken.await?, is_in_doubt)))
        };
        if let Some((resource, is_in_doubt)) = or_fail(node, take.await, report)? {
            (state.resource, has_any) = (resource, true);
            state.in_doubt |= is_in_doubt;
        }
    }
    has_any.then_some(states)
}

/// Gives `states` with the leftovers taken over, or `None` if anything else is in the way.
///
/// A create that lost a node halfway, or whose Terraform was killed, may have left its object with
/// nothing in the state to say so. An object counts as such a leftover if it is just as planned.
async fn with_leftovers(
    apply: &Apply<'_>,
    states: &[NodeState],
    round: &Round,
    (was_begun, may_be_everywhere): (bool, bool),
    report: &mut Diagnostics,
) -> Option<Vec<NodeState>> {
    let (nodes, mut leftovers) = (apply.session.fleet.nodes(), Vec::new());
    for (node, (state, outcome)) in nodes.clone().zip(states.iter().zip(&round.outcomes)) {
        let reads = match outcome.found_existing() {
            true => LEFTOVER_READS,
            false => 1,
        };
        let mut leftover = None;
        for _ in 0..reads {
            if leftover.is_none() && (was_begun || !state.has_object()) {
                leftover = find_leftover(apply, node, &state.resource).await;
            }
        }
        let is_explained = outcome.found_existing() && leftover.is_some();
        if outcome.failed() && !is_explained {
            return None;
        }
        leftovers.push(leftover);
    }
    // A failed create is undone on the canary or never gets past it, so an object that is on both
    // the canary and a follower has another owner.
    if !may_be_everywhere && on_canary_and_a_follower(&leftovers, Option::is_some) {
        return None;
    }
    let why = match was_begun {
        true => "An apply in this directory began to create it, and did not finish",
        false => "It is not on every node, which is what an apply leaves when it loses a node",
    };
    let mut states = states.to_vec();
    for (node, (state, leftover)) in nodes.zip(states.iter_mut().zip(leftovers)) {
        let Some(mut resource) = leftover else {
            continue;
        };
        // It may still be held out.
        resource.private.needs_repair = true;
        let detail = format!(
            "Node {}: The object was there already, just as it is configured. {why}, so it was taken over.",
            node.name()
        );
        report.warning(Path::default(), "Leftover of an earlier apply", detail);
        *state = NodeState {
            resource,
            in_doubt: true,
        };
    }
    Some(states)
}

/// Reads the planned object from a node that should lack it, and gives it if it is as planned.
async fn find_leftover(
    apply: &Apply<'_>,
    node: &Node,
    known: &ResourceState,
) -> Option<ResourceState> {
    let Apply {
        resource, planned, ..
    } = *apply;
    if !resource.sees_content(node.api_line().await.ok()?) {
        return None;
    }
    node.forget_reads();
    let sought = known.with_values(planned.clone());
    let mut found = resource.read(node, &sought).await.ok()?;
    let differences = differing(planned, &found.values, apply.attributes);
    let is_as_planned = differences.iter().all(|name| !planned.get(name).is_known());
    if found.values.is_null() || !is_as_planned {
        return None;
    }
    // A pool keeps its old servers in the state, since they have yet to be removed.
    found.values = resource.to_look_for(&found.values, &known.values);
    Some(found)
}
