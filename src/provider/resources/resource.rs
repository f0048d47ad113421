//! The trait that every resource type implements.

use async_trait::async_trait;

use crate::catalog::ApiLine;
use crate::config::Place;
use crate::fleet::storage::StorageError;
use crate::fleet::{Error, Node, Outcome, Rollout};
use crate::plugin::{Diagnostics, Path, Schema, Value};
use crate::provider::mapping::encode::Limited;
use crate::provider::state::private::ResourceState;

/// What a resource type plans for a create or an update.
pub struct ResourcePlan {
    /// What the apply will give. A value is unknown where it cannot be told yet.
    pub values: Value,
    /// The attributes whose change replaces the resource.
    pub replace: Vec<Path>,
    /// The fields in use that not every API has, which are then checked against each node.
    pub limited: Vec<Limited>,
}

/// How a resource type is planned, read and changed on one node. `plan.rs`, `refresh.rs`,
/// `apply.rs` and `import.rs` take that to every node.
#[async_trait]
pub trait Resource: Send + Sync {
    fn schema(&self) -> Schema;

    /// Checks the known parts of a configuration, with no I/O.
    fn validate(&self, config: &Value, report: &mut Diagnostics);

    /// Completes Terraform's proposal, with no I/O.
    fn plan(
        &self,
        prior: &ResourceState,
        config: &Value,
        proposed: Value,
        report: &mut Diagnostics,
    ) -> ResourcePlan;

    /// What the node has now. The values are null if it lacks the object.
    async fn read(&self, node: &Node, prior: &ResourceState) -> Result<ResourceState, Error>;

    /// Whether `read` on this API shows enough to tell apart two objects that have the same name.
    fn sees_content(&self, _api: ApiLine) -> bool {
        true
    }

    /// What to look for on a node that had `own`, and may since have been given `other`.
    fn to_look_for(&self, own: &Value, other: &Value) -> Value {
        if own.is_null() { other } else { own }.clone()
    }

    /// The changes that lead from `prior` to `planned`, of which at most one is null. They are not
    /// made if an error is reported.
    async fn rollout(
        &self,
        node: &Node,
        prior: &ResourceState,
        planned: &Value,
        report: &mut Diagnostics,
    ) -> Rollout;

    /// What the node has once a create or an update has made progress.
    fn applied(&self, prior: &ResourceState, planned: &Value, _outcome: &Outcome) -> ResourceState {
        prior.with_values(planned.clone())
    }

    /// The attribute that stands for an object that an error names.
    fn locate(&self, _place: &Place) -> Path {
        Path::default()
    }

    /// Advice on how to take over the object that is in the way of a create.
    async fn adoption(&self, _node: &Node, _planned: &Value) -> String {
        String::new()
    }

    /// Reports why storage refused the change to `value`, or its removal.
    fn refuse(&self, node: &Node, refusal: StorageError, _value: &Value, report: &mut Diagnostics) {
        report.error(
            Path::default(),
            "HAProxy refused the change",
            format!("Node {}: {refusal}", node.name()),
        );
    }

    /// Reads the object that `id` names, with all that the resource can own of it.
    async fn import(
        &self,
        node: &Node,
        id: &str,
        report: &mut Diagnostics,
    ) -> Option<ResourceState>;
}
