//! Makes the changes that have been withheld for the guards of an apply, once those are all there.

use futures_util::future::join_all;

use super::context::Apply;
use super::late_guards::{are_to_come, guard_effects};
use super::round::report_outcomes;
use crate::agenda::{Effect, Ticket};
use crate::config::retired::Keeper;
use crate::config::withheld;
use crate::fleet::{Action, Assignment, Change, Node, Rollout};
use crate::plugin::{Diagnostics, Path};
use crate::provider::session::Session;

/// Whether a node's file may have lines that this apply has withheld.
async fn has_withheld_lines(node: &Node, keeper: &Keeper) -> bool {
    let file = node.config().document().await.ok();
    file.is_none_or(|it| it.lines().any(|(_, line)| withheld::is_of(line, keeper)))
}

/// Tells the agenda if a change that has been made is withheld, and the user if one that has failed
/// keeps others so.
pub async fn note_outcome(apply: &Apply<'_>, report: &mut Diagnostics) {
    let (ticket, session) = (apply.ticket, apply.session);
    if report.has_errors() {
        let is_guard = |it: &Vec<Effect>| it.iter().any(|it| ticket.intent().effects.contains(it));
        if session.agenda.withheld_changes() > 0
            && guard_effects(session, ticket)
                .await
                .is_ok_and(|it| is_guard(&it))
        {
            let detail = "This may be a guard for the requests of routes that the same apply has made. So those routes, and the other changes to rules, are not in effect. The next plan shows them again.";
            report.warning(Path::default(), "New routes stay closed", detail);
        }
    } else if let Some(keeper) = ticket.keeper().filter(|_| apply.readiness.withholds) {
        let nodes = session.fleet.nodes();
        let in_files = join_all(nodes.map(|it| has_withheld_lines(it, &keeper))).await;
        if in_files.contains(&true) || !session.withheld.is_empty() {
            session.agenda.note_withheld_change();
        }
    }
}

/// Opens the withheld routes if every guard has been made. Gives false if they stay closed.
pub async fn open_routes(
    session: &Session,
    ticket: &Ticket<'_>,
    is_last: bool,
    report: &mut Diagnostics,
) -> bool {
    let (_turn, fleet) = (session.opening.lock().await, &session.fleet);
    let Some(keeper) = ticket
        .keeper()
        .filter(|_| session.agenda.withheld_changes() > 0)
    else {
        return true;
    };
    // A guard that was unknown in the plan may have turned out to be no change at all.
    if !is_last && are_to_come(session, ticket).await.unwrap_or(true) {
        return false;
    }
    let Some(count) = session.agenda.begin_opening() else {
        return false;
    };
    let what = "That was in opening the routes that have waited for the guards of this apply.";
    let mut assignments = Vec::new();
    for node in fleet.nodes() {
        let open = Change::to_whole_file(Action::OpenWithheld(keeper.clone()));
        let changes = Vec::from_iter(has_withheld_lines(node, &keeper).await.then_some(open));
        assignments.push(Assignment::from(Rollout::Write(changes)));
    }
    report_outcomes(
        session,
        fleet.roll_out(assignments, ticket).await,
        what,
        report,
    );
    // The maps, lists and binds come last, since some guards have been closed until now.
    if !report.has_errors() {
        let postponed = session.withheld.take(fleet).into_iter();
        for outcomes in join_all(postponed.map(|it| fleet.roll_out(it, ticket))).await {
            report_outcomes(session, outcomes, what, report);
        }
    }
    session
        .agenda
        .end_opening((!report.has_errors()).then_some(count));
    !report.has_errors()
}
