//! Reads a resource from every node.

use futures_util::future::join_all;

use super::resource::Resource;
use super::session::Session;
use super::spread::{Held, PerNodeState};
use crate::fleet::{Error, Node};
use crate::plugin::{Attribute, Diagnostics, Instance};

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
