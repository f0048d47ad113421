//! Reads a resource from every node.

use futures_util::future::join_all;

use crate::config::Place;
use crate::config::edit::listed;
use crate::config::retired::Keeper;
use crate::config::servers::ServerId;
use crate::fleet::{Difference, Error, Item, Node};
use crate::plugin::{Attribute, Diagnostics, Path};
use crate::provider::left_behind::{self, Record};
use crate::provider::problems::warn;
use crate::provider::resources::resource::Resource;
use crate::provider::session::Session;
use crate::provider::state::per_node::{NodeState, PerNodeState};

/// How one node's running HAProxy differs from its file, if that could be read.
type Running = Result<Vec<(Place, Difference)>, Error>;

/// Gives the new state, or `None` if a node cannot be read.
pub async fn refresh(
    resource: &dyn Resource,
    attributes: &[Attribute],
    session: &Session,
    prior: PerNodeState,
    report: &mut Diagnostics,
) -> Option<PerNodeState> {
    let read = async |node: &Node, last: NodeState| -> Result<(NodeState, Running), Error> {
        let sought = resource.to_look_for(&last.resource.values, &prior.shared.values);
        // These two share the file's text, and the second seldom has to be repeated.
        let at_old_place = last.resource.with_values(sought.clone());
        let (followed, found) = tokio::join!(
            resource.follow_rename(node, &sought, None),
            resource.read(node, &at_old_place)
        );
        let mut found = match followed? {
            followed if followed == sought => found?,
            followed => {
                resource
                    .read(node, &last.resource.with_values(followed))
                    .await?
            }
        };
        let items = resource.items(&found.values);
        found.private.needs_repair = is_unfinished(node, &items).await?;
        let running = match node.running_differences(&items).await {
            // The file has been read, so a socket that fails need not stop a plan.
            Err(error @ Error::SocketFails(_)) => Err(error),
            other => Ok(other?),
        };
        let mut differences = running.iter().flatten();
        found.private.needs_reload = differences.any(|(_, it)| !it.is_override())
            || matches!(resource.is_unloaded(node, &found.values).await, Ok(true));
        let state = NodeState {
            resource: found,
            in_doubt: last.in_doubt,
        };
        Ok((state, running))
    };
    let nodes = session.fleet.nodes().zip(prior.split(&session.fleet));
    let reads: Vec<_> = nodes.map(|(node, last)| read(node, last)).collect();
    let results = join_all(reads).await;
    let results = session
        .require_all(results, Some("The last known state was kept."), report)
        .ok()?;
    let (mut states, running): (Vec<NodeState>, Vec<Running>) = results.into_iter().unzip();
    for (node, running) in session.fleet.nodes().zip(running) {
        warn_of_running(resource, node, running, report);
    }
    for (node, state) in session.fleet.nodes().zip(&states) {
        let is_file = || {
            matches!(
                resource.items(&state.resource.values).as_slice(),
                [Item::File(_)]
            )
        };
        if state.resource.private.needs_reload && is_file() {
            let detail = format!(
                "Node {}: HAProxy lacks lines that this list has on disk. The update of this resource reloads it.",
                node.name()
            );
            report.warning(
                Path::default(),
                "The running HAProxy differs from its file",
                detail,
            );
        }
        if state.resource.private.needs_repair {
            let detail = format!(
                "Node {}: An earlier apply stopped halfway through a change to this resource, which may be drained, closed or marked for removal. The next apply puts that right.",
                node.name()
            );
            report.warning(Path::default(), "An earlier apply did not finish", detail);
        }
    }
    // Lines that a failed apply has kept are for its own state to remove. In another directory,
    // only the resource that their mark names can tell that it is that state.
    let is_of_this_directory = |it: &Keeper| session.notes.unfinished_plans().contains(&it.plan);
    let names_this_resource = |keeper: &Keeper| {
        let mut own = resource.items(&prior.shared.values).into_iter();
        !is_of_this_directory(keeper)
            && own.any(|item| keeper.items.first() == Some(&item.id().short_digest()))
    };
    let is_due =
        |keepers: &[Keeper]| !keepers.is_empty() && keepers.iter().all(names_this_resource);
    let retirer = session.fleet.canary().retirer();
    if states.iter().all(NodeState::has_object) && retirer.has_unused(is_due).await.unwrap_or(false)
    {
        plan_sweep(&mut states, report);
    }
    // What concerns no resource in particular is told by the first one that is read, and may plan an
    // update of it. Terraform would put the update of a backend after the destroy of its old servers
    // and before the create of their replacements, so a server is chosen if one is known to come.
    let is_server = || {
        let items = resource.items(&prior.shared.values);
        items.iter().any(|item| item.server().is_some())
    };
    if states.iter().all(NodeState::has_object)
        && (!session.notes.had_servers() || is_server())
        && session.is_first_refresh()
    {
        let canary = session.fleet.canary();
        let warnings = canary.retirer().warnings().await.unwrap_or_default();
        warn(canary, &warnings, report);
        let records = left_behind::due(&session.fleet).await;
        if !records.is_empty() {
            states
                .iter_mut()
                .for_each(|state| state.resource.private.needs_repair = true);
            let all: Vec<String> = records.iter().flat_map(Record::describe).collect();
            let detail = format!(
                "These were destroyed while their node was away. The apply that updates this resource removes them there, unless they have been made again:{}",
                listed(&all)
            );
            report.warning(
                Path::default(),
                "A node still has what was destroyed",
                detail,
            );
        }
        let is_due = |keepers: &[Keeper]| keepers.iter().all(is_of_this_directory);
        if canary.retirer().has_unused(is_due).await.unwrap_or(false) {
            plan_sweep(&mut states, report);
        }
        let mut lacks_reload = false;
        for (node, state) in session.fleet.nodes().zip(&mut states) {
            if session.notes.was_killed() || node.lacks_reload().await.unwrap_or(false) {
                (state.resource.private.needs_reload, lacks_reload) = (true, true);
            }
        }
        if lacks_reload {
            let detail = "An apply was killed or is still running, so HAProxy may lack what it saved, or what operators had set at the socket before its reload. The update of this resource reloads it and puts that back. It also removes what that apply made, if no resource has it.";
            report.warning(Path::default(), "An earlier apply did not finish", detail);
        }
    }
    Some(prior.join(&session.fleet, &states, attributes))
}

/// Has the plan update this resource, so that there is an apply to remove the retired objects.
fn plan_sweep(states: &mut [NodeState], report: &mut Diagnostics) {
    for state in states {
        state.resource.private.needs_repair = true;
    }
    let detail = "An earlier apply has retired something that it could not remove. It stays in service until the next apply that succeeds.";
    report.warning(
        Path::default(),
        "A retired object is due for removal",
        detail,
    );
}

/// Says where the running HAProxy is not as the file says. The CLIs show only one of the warnings
/// that share a summary, so each summary names its server.
fn warn_of_running(
    resource: &dyn Resource,
    node: &Node,
    running: Running,
    report: &mut Diagnostics,
) {
    let differences = match running {
        Ok(differences) => differences,
        Err(error) => {
            let detail = format!("Node {}: {error}", node.name());
            return report.warning(Path::default(), "The running HAProxy was not read", detail);
        }
    };
    let (overrides, drift): (Vec<_>, Vec<_>) = differences
        .into_iter()
        .partition(|(_, it)| it.is_override());
    for of_one_server in overrides.chunk_by(|one, next| one.0 == next.0) {
        let Some((place, _)) = of_one_server.first() else {
            continue;
        };
        let all = Vec::from_iter(of_one_server.iter().map(|(_, it)| it.to_string()));
        let difference = all.join(" and ");
        let summary = format!("Server {} was changed at the socket", ServerId::at(place));
        let detail = format!(
            "Node {}: The {place} {difference}. The file says otherwise, so somebody has set that at the socket. It is kept, and is put back after this provider's reloads. To end it, undo it at the socket, or change that attribute here.",
            node.name()
        );
        report.warning(resource.locate(place), summary, detail);
    }
    if !drift.is_empty() {
        let all = Vec::from_iter(drift.iter().map(|(place, it)| format!("The {place} {it}.")));
        let detail = format!(
            "Node {}: The update of this resource reloads HAProxy, which puts this right:{}",
            node.name(),
            listed(&all)
        );
        report.warning(
            Path::default(),
            "The running HAProxy differs from its file",
            detail,
        );
    }
}

/// Whether an apply that did not finish has left a mark on one of these.
async fn is_unfinished(node: &Node, items: &[Item]) -> Result<bool, Error> {
    let (file, retired) = node.config().with_retired().await?;
    let is_marked =
        |item: &Item| !item.repairs(&file, &retired).is_empty() || item.is_in_held_section(&file);
    Ok(items.iter().any(is_marked))
}
