//! Reads a resource from every node.

use futures_util::future::join_all;

use crate::fleet::{Error, Node};
use crate::plugin::{Attribute, Diagnostics};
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
        let found = resource
            .read(node, &last.resource.with_values(sought))
            .await?;
        Ok(NodeState {
            resource: found,
            in_doubt: last.in_doubt,
        })
    };
    let nodes = session.fleet.nodes().zip(prior.split(&session.fleet));
    let reads: Vec<_> = nodes.map(|(node, last)| read(node, last)).collect();
    let results = join_all(reads).await;
    let states = session
        .require_all(results, Some("The last known state was kept."), report)
        .ok()?;
    Some(prior.join(&session.fleet, &states, attributes))
}
