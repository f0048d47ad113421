//! Creates, updates, moves or destroys a resource on every node, and says what is true afterwards.

mod context;
mod early_rename;
mod guards;
mod late_guards;
mod lifted_guards;
mod machines;
mod narrowing;
mod opening;
mod orphans;
mod own_backends;
mod prerequisites;
mod reused_names;
mod round;
mod shared_maps;
mod switches;
mod takeover;
mod wait;

use std::collections::HashSet;

use futures_util::future::join_all;

use self::context::{Apply, Readiness};
use self::round::{FORGOTTEN, Round, on_canary_and_a_follower, report_outcomes};
use crate::agenda::{Intent, ItemId, Ticket, Topic};
use crate::catalog::{BACKEND, FRONTEND};
use crate::config::SectionId;
use crate::config::marks::Mark;
use crate::fleet::{Action, Assignment, Change, Key, Node, Outcome, Progress, Rollout};
use crate::plugin::{Diagnostics, Path, Value};
use crate::provider::intent::{intent_of, released_entries};
use crate::provider::left_behind::{self, Remains};
use crate::provider::problems::{or_fail, warn};
use crate::provider::protection::keep_unknown_guard;
use crate::provider::registry::ResourceType;
use crate::provider::resources::resource::Relocation;
use crate::provider::session::{Halt, Session};
use crate::provider::state::per_node::{NodeState, PerNodeState};

/// Gives the new state, or `None` if the prior one stays as it is. `planned` is null for a destroy.
pub async fn apply(
    entry: &ResourceType,
    session: &Session,
    prior: PerNodeState,
    planned: &Value,
    report: &mut Diagnostics,
) -> Option<PerNodeState> {
    let (resource, attributes) = (&*entry.resource, entry.schema().attributes.as_slice());
    let mut intent = intent_of(entry, &prior.shared.values, planned);
    let excerpt = prior.plan_excerpt.as_ref().filter(|_| planned.is_null());
    let is_unplanned = planned.is_null() && excerpt.is_none();
    session.begin_change(&intent, excerpt);
    keep_unknown_guard(&mut intent, planned, &session.agenda);
    orphans::announce(session);
    let ticket = Ticket::begin(&session.agenda, intent, is_unplanned);
    let mut apply = Apply {
        resource,
        attributes,
        session,
        planned,
        ticket: &ticket,
        full_names: Default::default(),
        readiness: Default::default(),
    };
    let new = if apply.moves_a_line_in_use(&prior.shared.values) {
        let work = change(&mut apply, entry, prior, report);
        let (new, outcomes) = session.fleet.as_one_change(&ticket, work).await;
        report_outcomes(
            session,
            outcomes,
            "That was after this line had moved.",
            report,
        );
        new
    } else {
        change(&mut apply, entry, prior, report).await
    };
    if report.has_errors() {
        ticket.fail();
    }
    opening::note_outcome(&apply, report).await;
    let is_last = !report.has_errors() && ticket.finish();
    if is_last
        || late_guards::are_to_come(session, &ticket)
            .await
            .is_ok_and(|it| !it)
    {
        finish_ready_sections(session, &ticket, report).await;
    }
    let are_routes_open =
        !report.has_errors() && opening::open_routes(session, &ticket, is_last, report).await;
    if is_last && are_routes_open {
        tidy_up(session, &ticket, report).await;
    } else if report.has_errors() && session.has_retired_early() {
        let detail = "This apply has kept lines, map keys or patterns that it was to remove, since something new may replace them. They stay in service until an apply succeeds.";
        report.warning(Path::default(), "A retired object is still in use", detail);
    }
    session.notes.end(ticket.intent(), !report.has_errors());
    new
}

/// Ends the apply if its last change has turned out to be none, for which Terraform sends no call.
pub async fn skip(session: &Session, report: &mut Diagnostics) {
    if session.agenda.knows_whole_plan() {
        let ticket = Ticket::begin(&session.agenda, Intent::default(), false);
        if ticket.finish() && opening::open_routes(session, &ticket, true, report).await {
            tidy_up(session, &ticket, report).await;
        }
    }
}

async fn change(
    apply: &mut Apply<'_>,
    entry: &ResourceType,
    prior: PerNodeState,
    report: &mut Diagnostics,
) -> Option<PerNodeState> {
    let (session, fleet) = (apply.session, &apply.session.fleet);
    let answers: Vec<_> = fleet.nodes().map(Node::require_answer).collect();
    let if_forgotten = apply.is_destroy().then_some(FORGOTTEN);
    match session.require_all(join_all(answers).await, if_forgotten, report) {
        Ok(_) => {}
        Err(Halt::Forgotten) => return Some(PerNodeState::default()),
        Err(Halt::Failed) => return None,
    }
    session.catch_up().await;
    machines::announce_unseen_turns(apply, report).await?;
    early_rename::await_end(session).await;
    let has_waited = reused_names::require_free(apply, &prior.shared.values, report).await?;
    apply.full_names = switches::full_names(apply, &prior.shared.values, report).await?;
    apply.readiness = prerequisites::await_all(apply, &prior.shared, report).await?;
    apply.readiness.awaits_reload |= has_waited;
    let states = prior.split(fleet);
    await_destinations(apply, &prior.shared.values, &states, report).await?;
    late_guards::await_all(apply, &prior.shared.values, report).await?;
    // Servers that move are added in their new place first, since the routes wait for that.
    let is_move = |state: &NodeState| apply.relocation(state) == Relocation::AddThenRemove;
    if !states.iter().any(is_move) {
        apply.readiness.released =
            machines::await_routes(apply, &prior.shared.values, report).await?;
    }
    let handed_over = apply.ticket.hand_over().await;
    session.notes.hand_over(&handed_over);
    if !handed_over.is_empty() {
        session
            .notes
            .hand_over_routes(apply.resource.routes(&prior.shared.values));
    }
    let released = released_entries(apply.resource, &prior.shared.values, apply.planned);
    session.notes.hand_over(&HashSet::from_iter(released));
    let mut before = starting_points(apply, &prior, states, &handed_over, report).await?;
    shared_maps::require_empty(apply, &before, report).await?;
    for (node, state) in fleet.nodes().zip(&before) {
        if apply.relocation(state) == Relocation::Copy {
            left_behind::make_way(session, node, &apply.resource.items(apply.planned), report)
                .await?;
        }
    }

    // Terraform taints a create that fails and leaves something behind, and would then replace the
    // object on the healthy nodes too.
    let is_create = prior.shared.values.is_null();
    let all_or_none = is_create && fleet.has_followers();
    let mut formers = vec![NodeState::default(); before.len()];
    let set_aside = |how: Relocation, before: &mut [NodeState], formers: &mut [NodeState]| {
        for (state, former) in before.iter_mut().zip(formers) {
            if apply.relocation(state) == how {
                *former = std::mem::take(state);
            }
        }
    };
    set_aside(Relocation::AddThenRemove, &mut before, &mut formers);
    let creation = orphans::creation(entry, apply.planned, apply.ticket);
    if let Some(creation) = &creation {
        session.notes.note_creation(creation);
    }
    let mut round = apply
        .attempt(&before, &formers, all_or_none, report)
        .await?;

    // Another line may still name the old one. That stays then, until its last use has gone.
    let is_moved_at_once = |state| apply.relocation(state) == Relocation::InOneCommit;
    if round.is_refused_untouched() && before.iter().any(is_moved_at_once) {
        set_aside(Relocation::InOneCommit, &mut before, &mut formers);
        round = apply
            .attempt(&before, &formers, all_or_none, report)
            .await?;
    }
    if round.outcomes.iter().any(Outcome::found_existing) {
        if let Some(creation) = &creation {
            session.notes.retract_creation(creation);
        }
        let (mut reached, mut set_apart) = (apply.states_after(&before, &round), formers.clone());
        for how in [Relocation::InOneCommit, Relocation::Copy] {
            set_aside(how, &mut reached, &mut set_apart);
        }
        if let Some(from) = takeover::take_over(apply, &reached, &round, is_create, report).await {
            round = apply
                .attempt(&from, &set_apart, all_or_none, report)
                .await?;
            (before, formers) = (reached, set_apart);
        }
    }
    if !round.failed()
        && let Some(section) = &apply.readiness.opens
    {
        session.agenda.hold(section.clone());
    }

    let mut after = apply.states_after(&before, &round);
    if formers.iter().any(NodeState::has_object) {
        after = remove_formers(apply, (&prior, formers), after, &mut round, report).await;
    }
    if round.outcomes.iter().any(Outcome::leaves_doubt) {
        session.notes.keep(&apply.ticket.intent().arriving);
    }
    // An object that stays on the canary alone, or on followers alone, is left out of the state.
    // The next apply recognizes it as a leftover.
    let withdrawn = all_or_none && !on_canary_and_a_follower(&after, NodeState::has_object);
    let mut left = Vec::new();
    if withdrawn {
        let may_have_it = |(_, state): &(&Node, &NodeState)| state.in_doubt || state.has_object();
        let nodes = fleet.nodes().zip(&after).filter(may_have_it);
        left.extend(nodes.map(|(node, _)| Remains {
            node: node.name().to_owned(),
            values: apply.planned.clone(),
            is_handed_over: false,
        }));
    } else if apply.is_destroy() && !round.failed() {
        let is_handed_over = handed_over.iter().any(|id| !apply.ticket.is_displaced(id));
        for (node, state) in prior.on_absent_nodes(fleet) {
            left.push(Remains {
                node,
                values: state.resource.values,
                is_handed_over,
            });
        }
    }
    let forgotten = apply
        .report(round, &prior.shared.values, withdrawn, report)
        .await;
    left_behind::record(session, entry, &left, report).await;
    Some(if forgotten || withdrawn {
        PerNodeState::default()
    } else {
        prior.join(fleet, &after, apply.attributes)
    })
}

/// Waits until the backends to which the change newly leads are fit for requests. A node that has
/// been away may have other routes to turn than the rest.
async fn await_destinations(
    apply: &mut Apply<'_>,
    shared: &Value,
    states: &[NodeState],
    report: &mut Diagnostics,
) -> Option<()> {
    let fleet = &apply.session.fleet;
    let own = states.iter().map(|state| &state.resource.values);
    let differs = |(_, values): &(&Node, &Value)| {
        apply.resource.routes(values) != apply.resource.routes(shared)
    };
    let others = Vec::from_iter(fleet.nodes().zip(own).filter(differs));
    let own = own_backends::await_all(apply, fleet.canary(), report).await?;
    apply.readiness.switches.extend(own);
    for (node, values) in [(fleet.canary(), shared)].into_iter().chain(others) {
        let switches = switches::await_all(apply, node, values, report).await?;
        apply.readiness.switches.extend(switches);
        apply.readiness.awaits_reload |= guards::await_all(apply, values, report).await?;
    }
    Some(())
}

/// What each node has that this change must deal with. That leaves out what another resource takes
/// over, and allows for a parent that has been renamed.
async fn starting_points(
    apply: &Apply<'_>,
    prior: &PerNodeState,
    mut states: Vec<NodeState>,
    handed_over: &HashSet<ItemId>,
    report: &mut Diagnostics,
) -> Option<Vec<NodeState>> {
    let (resource, fleet) = (apply.resource, &apply.session.fleet);
    for (node, state) in fleet.nodes().zip(&mut states) {
        let values = &mut state.resource.values;
        if apply.is_destroy() && state.in_doubt {
            // An object that is gone from a node's disk may still be running there.
            *values = resource.to_look_for(values, &prior.shared.values);
        }
        *values = apply.without(values, handed_over);
        if apply.relocation(state) != Relocation::Stays {
            let values = &mut state.resource.values;
            let followed = resource.follow_rename(node, values, Some(apply.planned));
            *values = or_fail(node, followed.await, report)?;
        }
    }
    Some(states)
}

/// The second half of a move: removes the object from its old place, now that `round` has made the
/// new one. A node on which the old one stays keeps that in its state, so the move is planned
/// again.
async fn remove_formers(
    apply: &Apply<'_>,
    (prior, formers): (&PerNodeState, Vec<NodeState>),
    mut after: Vec<NodeState>,
    round: &mut Round,
    report: &mut Diagnostics,
) -> Vec<NodeState> {
    let mut left = formers.clone();
    if !round.failed() {
        apply.ticket.succeed();
        let released = machines::await_routes(apply, &prior.shared.values, report).await;
        let removal = Apply {
            planned: &Value::Null,
            full_names: apply.full_names.clone(),
            readiness: Readiness {
                released: released.clone().unwrap_or_default(),
                ..Readiness::default()
            },
            ..*apply
        };
        let (removed, must_stay) = match released {
            Some(_) => (
                removal.attempt(&formers, &formers, false, report).await,
                false,
            ),
            None => (None, machines::are_routed_to(apply).await),
        };
        let is_untouched = |it: &Outcome| it.progress != Progress::Done && !it.leaves_doubt();
        if !must_stay
            && removed
                .iter()
                .all(|it| it.failed() && it.outcomes.iter().all(is_untouched))
        {
            let (fleet, made) = (&apply.session.fleet, std::mem::take(&mut round.outcomes));
            round.outcomes = fleet.take_back(made, apply.ticket).await;
        }
        if let Some(removed) = removed {
            left = removal.states_after(&formers, &removed);
            let former = formers.iter().find(|former| former.has_object());
            let values = former.map_or(&Value::Null, |former| &former.resource.values);
            removal.report(removed, values, false, report).await;
        }
    }
    for (state, former) in after.iter_mut().zip(left) {
        if former.has_object() {
            if state.has_object() {
                apply.session.notes.keep(&apply.ticket.intent().arriving);
            }
            *state = former;
        }
    }
    after
}

/// Removes what has been retired or left behind. That waits until every other change has been made,
/// since it may serve until then.
async fn tidy_up(session: &Session, ticket: &Ticket<'_>, report: &mut Diagnostics) {
    let fleet = &session.fleet;
    if session.is_first_to_finish() {
        left_behind::clear_up(session, report).await;
        orphans::remove_all(session, report).await;
    }
    let [first, last] = narrowing::due(session).await;
    clear_away(session, ticket, first, report).await;
    if !last.is_empty() && !report.has_errors() {
        clear_away(session, ticket, last, report).await;
    }
    let (canary, retirer) = (fleet.canary(), fleet.canary().retirer());
    let dropped = ticket.departing(&Topic::of(BACKEND.keyword));
    let dropped = Vec::from_iter(dropped.iter().map(|it| switches::backend(it)));
    for warnings in [
        retirer.warnings().await,
        retirer.dangling_values(&dropped).await,
    ] {
        warn(canary, &warnings.unwrap_or_default(), report);
    }
}

/// Makes the `postponed` changes, and then removes the retired objects that nothing uses any more.
async fn clear_away(
    session: &Session,
    ticket: &Ticket<'_>,
    postponed: Vec<Vec<Assignment>>,
    report: &mut Diagnostics,
) {
    for assignments in postponed {
        let outcomes = session.fleet.roll_out(assignments, ticket).await;
        let what = "That was in removing what a map, a list or a pool has given up.";
        report_outcomes(session, outcomes, what, report);
    }
    let mut assignments = Vec::new();
    for node in session.fleet.nodes() {
        let is_due = |keepers: &[_]| ticket.may_sweep(keepers);
        assignments.push(Assignment::from(
            match node.retirer().has_unused(is_due).await {
                Ok(true) => Rollout::Sweep,
                _ => Rollout::Nothing,
            },
        ));
    }
    let outcomes = session.fleet.roll_out(assignments, ticket).await;
    let what = "That was in removing retired objects.";
    report_outcomes(session, outcomes, what, report);
}

/// Finishes the sections that have waited for their rules, which have now all come: it sorts those
/// by their new priorities, and opens the binds that were kept closed.
async fn finish_ready_sections(session: &Session, ticket: &Ticket<'_>, report: &mut Diagnostics) {
    let open = |section: SectionId| {
        let sort = Key::rules(&section, "").change(Action::SortRules);
        let (kind, place) = (&FRONTEND, section.into());
        [
            sort,
            Key { kind, place }.change(Action::Unmark(Mark::Held, None)),
        ]
    };
    let ready = session.agenda.take_ready_sections();
    let changes: Vec<Change> = ready.into_iter().flat_map(open).collect();
    if changes.is_empty() {
        return;
    }
    let assignment = |_| Assignment::from(Rollout::Write(changes.clone()));
    let assignments = session.fleet.nodes().map(assignment).collect();
    let outcomes = session.fleet.roll_out(assignments, ticket).await;
    let what = "That was in sorting the rules of this section and opening its binds.";
    report_outcomes(session, outcomes, what, report);
}
