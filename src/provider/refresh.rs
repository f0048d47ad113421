//! Reads a resource from every node.

use futures_util::future::join_all;

use crate::config::edit::listed;
use crate::fleet::{Error, Item, Node};
use crate::plugin::{Attribute, Diagnostics, Path};
use crate::provider::left_behind::{self, Record};
use crate::provider::problems::warn;
use crate::provider::resources::resource::Resource;
use crate::provider::session::Session;
use crate::provider::state::per_node::{NodeState, PerNodeState};

/// Gives the new state, or `None` if a node cannot be read.
pub async fn refresh(
    resource: &dyn Resource,
    attributes: &[Attribute],
    session: &Session,
    prior: PerNodeState,
    report: &mut Diagnostics,
) -> Option<PerNodeState> {
    let read = async |node: &Node, last: NodeState| -> Result<NodeState, Error> {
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
        found.private.needs_repair = is_unfinished(node, &resource.items(&found.values)).await?;
        Ok(NodeState {
            resource: found,
            in_doubt: last.in_doubt,
        })
    };
    let nodes = session.fleet.nodes().zip(prior.split(&session.fleet));
    let reads: Vec<_> = nodes.map(|(node, last)| read(node, last)).collect();
    let results = join_all(reads).await;
    let mut states = session
        .require_all(results, Some("The last known state was kept."), report)
        .ok()?;
    for (node, state) in session.fleet.nodes().zip(&states) {
        if state.resource.private.needs_repair {
            let detail = format!(
                "Node {}: An earlier apply stopped halfway through a change to this resource, which may be drained, closed or marked for removal. The next apply puts that right.",
                node.name()
            );
            report.warning(Path::default(), "An earlier apply did not finish", detail);
        }
    }
    // What concerns no resource in particular is told by the first one that is read.
    if states.iter().all(NodeState::has_object) && session.is_first_refresh() {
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
        if canary.retirer().has_unused().await.unwrap_or(false) {
            states
                .iter_mut()
                .for_each(|state| state.resource.private.needs_repair = true);
            let detail = "Nothing uses a retired object any more. The apply that updates this resource removes it.";
            report.warning(
                Path::default(),
                "A retired object is no longer used",
                detail,
            );
        }
        if session.notes.was_killed() {
            states.iter_mut().for_each(|state| state.in_doubt = true);
            let detail = "The last apply in this directory was killed, so HAProxy may not have loaded all that it saved. The update of this resource reloads it.";
            report.warning(Path::default(), "An earlier apply did not finish", detail);
        }
    }
    Some(prior.join(&session.fleet, &states, attributes))
}

/// Whether an apply that did not finish has left a mark on one of these.
async fn is_unfinished(node: &Node, items: &[Item]) -> Result<bool, Error> {
    let (file, retired) = node.config().with_retired().await?;
    let is_marked =
        |item: &Item| !item.repairs(&file, &retired).is_empty() || item.is_in_held_section(&file);
    Ok(items.iter().any(is_marked))
}
