//! Reads a resource from every node.

use futures_util::future::join_all;

use crate::fleet::{Error, Node};
use crate::plugin::{Attribute, Diagnostics, Instance};
use crate::provider::resources::resource::Resource;
use crate::provider::session::Session;
use crate::provider::state::per_node::{Held, PerNodeState};

/// `None` if a node cannot be read.
pub async fn refresh(
    resource: &dyn Resource,
    attributes: &[Attribute],
    session: &Session,
    prior: Instance,
    report: &mut Diagnostics,
) -> Option<Instance> {
    let prior = PerNodeState::of(prior);
    let read = async |node: &Node, mut held: Held| -> Result<Held, Error> {
        held.instance.state = resource.either(&held.instance.state, &prior.shared.state);
        Ok(Held {
            instance: resource.read(node, &held.instance).await?,
            ..held
        })
    };
    let reads = session.fleet.nodes().zip(prior.held(&session.fleet));
    let reads: Vec<_> = reads.map(|(node, held)| read(node, held)).collect();
    let held = session
        .all(
            join_all(reads).await,
            Some("The last known state was kept."),
            report,
        )
        .ok()?;
    Some(prior.join(&session.fleet, &held, attributes))
}
