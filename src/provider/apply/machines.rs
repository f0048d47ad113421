//! Holds back the removal of a backend's last servers until its routes have turned away.
//!
//! Terraform may destroy a machine as soon as it is told that the machine's server is gone. So the
//! servers wait for their routes where they can, and are then drained. Where Terraform changes the
//! routes only afterwards, the removal is refused if a new route may be for the same requests. A
//! provider is not shown other resources, so it cannot tell which machines Terraform holds.

use std::collections::BTreeSet;

use super::context::Apply;
use super::round::report_outcomes;
use super::wait::{BRIEF_WAIT, PLANNED_WAIT, SUMMARY, await_backlog};
use super::{lifted_guards, switches};
use crate::agenda::{Effect, ItemId, Topic};
use crate::catalog::BACKEND;
use crate::config::{SectionId, uses};
use crate::fleet::{Assignment, Error, Item, Rollout};
use crate::plugin::{Diagnostics, Path, Value};
use crate::provider::problems::or_fail;

/// Tells the agenda of the backends whose routes turn although no plan shows it: an unfinished apply
/// has destroyed the route and kept it in service, a map's value is only a part of their name, or
/// their guard passes to the backend that inherits their requests.
/// Their last servers would otherwise not wait for the new routes.
pub async fn announce_unseen_turns(apply: &Apply<'_>, report: &mut Diagnostics) -> Option<()> {
    let (session, ticket) = (apply.session, apply.ticket);
    let canary = session.fleet.canary();
    let announce = async || -> Result<(), Error> {
        if lifted_guards::has_retired_way(apply, canary).await? {
            session.agenda.note_unseen_closure();
        }
        for backend in lifted_guards::backends_passing_guards(apply, canary).await? {
            session.agenda.note_unseen_turn(&backend.name);
        }
        let topics = ticket.topics_losing_servers();
        if topics.is_empty() {
            return Ok(());
        }
        let (file, retirer) = (canary.config().document().await?, canary.retirer());
        let gains_route = ticket.has_effect(&Effect::gained_route());
        let dynamic = Vec::from_iter(uses::dynamic_routes(&file));
        for backend in file.sections().map(|it| &it.id) {
            if !topics.contains(&Topic::servers(backend)) || ticket.turns_away_from(backend) {
                continue;
            }
            let mut values = dynamic.iter().filter_map(|it| it.value_for(&backend.name));
            let is_turned = |value| ticket.may_pass_requests_on(&switches::backend(value));
            // A map entry that was handed over bears no mark. Where the notes are gone, all that
            // shows it is that it leads to a backend which is destroyed.
            let may_be_handed_over =
                session.notes.has_handed_over_route(&backend.name) || ticket.drops(&backend.into());
            if values.any(is_turned)
                || retirer.has_retired_route(backend).await?
                || (gains_route && may_be_handed_over && retirer.is_used(backend).await?)
            {
                session.agenda.note_unseen_turn(&backend.name);
            }
        }
        Ok(())
    };
    let announced = session
        .unseen_turns_announced
        .get_or_try_init(announce)
        .await;
    or_fail(canary, announced.map(drop), report)
}

/// Waits for the routes to the backends in which `prior` has the last servers. Gives those to which
/// no route leads any more. It reports an error, and gives `None`, if the servers must stay.
pub async fn await_routes(
    apply: &Apply<'_>,
    prior: &Value,
    report: &mut Diagnostics,
) -> Option<Vec<SectionId>> {
    let (ticket, mut released) = (apply.ticket, Vec::new());
    let (backends, others): (Vec<_>, Vec<_>) = emptied_backends(apply, prior)
        .into_iter()
        .partition(|it| ticket.others_turn_away_from(it) && ticket.is_deserted(it));
    for backend in others {
        if passes_requests_down(apply, &backend, report).await? {
            remove_routes(apply, &backend, report).await?;
            released.push(backend);
        }
    }
    if backends.is_empty() || apply.keeps_all_machines(prior) {
        return Some(released);
    }
    for backend in backends {
        if !is_used(apply, &backend, report).await? {
            continue;
        }
        let turn = [
            Effect::lost_route(&backend.name),
            Effect::gained_route(),
            Effect::new_guard(),
            Effect::new_entry(),
            Effect::new_audience(),
            Effect::new_bind(),
        ];
        let look = || ticket.backlog_of(&turn);
        let is_succeeded = ticket.may_pass_requests_on(&backend);
        let patience = if is_succeeded {
            PLANNED_WAIT
        } else {
            BRIEF_WAIT
        };
        if !is_awaited_by_routes(apply) && await_backlog(apply, patience, look).await {
            remove_routes(apply, &backend, report).await?;
            // A route that the plan leaves alone loses these servers in any case.
            released.push(backend);
        } else if !is_used(apply, &backend, report).await? {
            released.push(backend);
        } else if is_succeeded && has_traffic(apply, &backend, report).await? {
            let detail = format!(
                "These are the last servers of the {backend}, which has traffic, and this apply has not yet made the new routes or guards that may take its requests over. If Terraform holds their machines, it may destroy those as soon as the servers have gone, so the servers were not removed.\n\n\
                 If a new route or a guard has failed or was slow, mend it and apply again. Otherwise keep these servers in the configuration for the apply that changes the routes, and remove them in the next. For one apply to do both, servers that are destroyed need `create_before_destroy`, if they do not have it yet. A route must not have `depends_on` on a pool that is only emptied or moved."
            );
            report.error(Path::default(), SUMMARY, detail);
            return None;
        }
    }
    Some(released)
}

/// Whether another resource turns a route to a backend that this change makes. That waits for this
/// change, which therefore cannot wait for it.
fn is_awaited_by_routes(apply: &Apply<'_>) -> bool {
    let (ticket, kind) = (apply.ticket, Topic::of(BACKEND.keyword));
    let (intent, mut made) = (ticket.intent(), ticket.intent().arriving.iter());
    made.any(|id| {
        id.topic == kind && ticket.takes_requests_over(&id.name) && !intent.turns.opens(&id.name)
    })
}

/// Whether a route leads to the planned servers, which must then stay although their move has failed.
pub async fn are_routed_to(apply: &Apply<'_>) -> bool {
    let items = apply.resource.items(apply.planned);
    let Some(place) = items.iter().find_map(Item::server) else {
        return false;
    };
    let retirer = apply.session.fleet.canary().retirer();
    retirer.is_used(&place.section).await.unwrap_or(true)
}

/// The backends of these values' servers that the apply leaves with none.
fn emptied_backends(apply: &Apply<'_>, values: &Value) -> BTreeSet<SectionId> {
    let items = apply.resource.items(values);
    let sections = items.iter().filter_map(Item::server);
    let mut backends = BTreeSet::from_iter(sections.map(|place| place.section.clone()));
    backends.retain(|it| apply.ticket.is_emptied(it));
    backends
}

/// Whether other resources drop or narrow routes, and a busy backend's requests would then fall to
/// one that stays and serves, as a canary's do. This waits for those changes that have begun.
async fn passes_requests_down(
    apply: &Apply<'_>,
    backend: &SectionId,
    report: &mut Diagnostics,
) -> Option<bool> {
    let ticket = apply.ticket;
    let changes = [
        Effect::lost_route(&backend.name),
        Effect::any_dropped_route(),
        Effect::new_audience(),
        Effect::lost_pattern(),
    ];
    // A route that works its name out lets go of a backend merely because that goes.
    let id = ItemId::from(backend);
    let loses_routes = changes.iter().any(|it| ticket.others_have(it))
        || (ticket.drops(&id)
            && !ticket.intent().leaving.contains(&id)
            && !ticket.is_deserted(backend));
    if !loses_routes || ticket.gets_new_contents(&id) {
        return Some(false);
    }
    let stays = |name: &String| {
        let heir = switches::backend(name);
        !ticket.is_emptied(&heir) || ticket.departing(&Topic::servers(&heir)).is_empty()
    };
    for node in apply.session.fleet.nodes() {
        if or_fail(node, node.heirs(&backend.name).await, report)?
            .iter()
            .any(stays)
        {
            let look = || ticket.backlog_of(&changes);
            await_backlog(apply, BRIEF_WAIT, look).await;
            return Some(true);
        }
    }
    Some(false)
}

async fn is_used(apply: &Apply<'_>, backend: &SectionId, report: &mut Diagnostics) -> Option<bool> {
    let canary = apply.session.fleet.canary();
    or_fail(canary, canary.retirer().is_used(backend).await, report)
}

async fn has_traffic(
    apply: &Apply<'_>,
    backend: &SectionId,
    report: &mut Diagnostics,
) -> Option<bool> {
    for node in apply.session.fleet.nodes() {
        if or_fail(node, node.has_traffic(&backend.name).await, report)? {
            return Some(true);
        }
    }
    Some(false)
}

/// Routes that the apply removes may stay until its end, and would lead to a backend with no server.
/// What was to replace them has been made by now.
async fn remove_routes(
    apply: &Apply<'_>,
    backend: &SectionId,
    report: &mut Diagnostics,
) -> Option<()> {
    let session = apply.session;
    let sweep = |_| Assignment::from(Rollout::SweepRoutes(backend.clone()));
    let assignments = session.fleet.nodes().map(sweep).collect();
    let outcomes = session.fleet.roll_out(assignments, apply.ticket).await;
    let what = "That was in removing the routes that led to these servers.";
    report_outcomes(session, outcomes, what, report);
    (!report.has_errors()).then_some(())
}
