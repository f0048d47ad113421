//! Asks a resource type for the rollouts that an apply would ask it for.

use crate::config::{Document, retired};
use crate::fleet::{Item, Node, Outline};
use crate::plugin::{Diagnostics, Value};
use crate::provider::problems::or_fail;
use crate::provider::resources::resource::{Relocation, Resource};
use crate::provider::state::private::ResourceState;

/// One resource's change on one node.
pub struct NodeChange<'a> {
    pub resource: &'a dyn Resource,
    pub node: &'a Node,
    /// What the node has of the resource.
    pub prior: &'a ResourceState,
    /// These are null for a destroy.
    pub planned: &'a Value,
    /// The items that the node has already, and that the resource takes over from another.
    pub taken: &'a [Item],
}

impl NodeChange<'_> {
    /// What the change does to `file`, which holds the renames that come before it.
    pub async fn outline(&self, file: &Document, report: &mut Diagnostics) -> Outline {
        let NodeChange {
            resource,
            node,
            planned,
            ..
        } = *self;
        let (mut prior, mut outline) = (self.prior.clone(), Outline::default());
        if prior.values.is_null() && planned.is_null() {
            return outline;
        }
        if let Some(identity) = resource.identity()
            && self.relocation(&prior) != Relocation::Stays
        {
            let retired = retired::all(file);
            let followed = identity.follow_rename(file, &retired, &prior.values, Some(planned));
            prior.values = followed.unwrap_or(prior.values);
        }
        let is_set_aside = match self.relocation(&prior) {
            Relocation::Stays => false,
            Relocation::AddThenRemove => true,
            Relocation::InOneCommit | Relocation::Copy => !self.taken.is_empty(),
        };
        let former = is_set_aside.then(|| std::mem::take(&mut prior));
        if !self.taken.is_empty() {
            let taken = resource.take_over(node, &prior, planned, self.taken).await;
            prior = or_fail(node, taken, report).unwrap_or_default();
            prior.private.needs_repair = true;
        }
        let rollout = match &former {
            Some(former) if prior.values.is_null() => {
                resource
                    .rollout_of_copy(node, former, planned, report)
                    .await
            }
            _ => resource.rollout(node, &prior, planned, report).await,
        };
        outline.add(rollout, file);
        if let Some(former) = &former {
            outline.add(
                resource.rollout(node, former, &Value::Null, report).await,
                file,
            );
        }
        outline
    }

    fn relocation(&self, prior: &ResourceState) -> Relocation {
        match prior.values.is_null() || self.planned.is_null() {
            true => Relocation::Stays,
            false => self.resource.relocation(&prior.values, self.planned),
        }
    }
}
