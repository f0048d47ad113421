//! What each type of resource says about one node. `refresh` and `apply` take that to all of them.

use async_trait::async_trait;

use crate::catalog::ApiLine;
use crate::config::Place;
use crate::fleet::storage::StorageError;
use crate::fleet::{Error, Node, Outcome, Rollout};
use crate::plugin::{Diagnostics, Instance, Path, Plan, Schema, Value};
use crate::provider::mapping::encode::Limited;

/// An [`Instance`] here is what one node has. Its state is null where the node lacks the object.
#[async_trait]
pub trait Resource: Send + Sync {
    fn schema(&self) -> Schema;

    /// With no I/O.
    fn validate(&self, config: &Value, report: &mut Diagnostics);

    /// Also gives the fields that not every API has.
    fn plan(
        &self,
        prior: &Instance,
        config: &Value,
        proposed: Value,
        report: &mut Diagnostics,
    ) -> (Plan, Vec<Limited>);

    async fn read(&self, node: &Node, prior: &Instance) -> Result<Instance, Error>;

    /// Whether `read` on this API tells one object of a name from another.
    fn sees_content(&self, _api: ApiLine) -> bool {
        true
    }

    /// What to look for on a node that had `own`, and may since have been given `other`.
    fn either(&self, own: &Value, other: &Value) -> Value {
        if own.is_null() { other } else { own }.clone()
    }

    /// The changes from `prior` to `planned`, of which at most one is null. They are not made if it reports an error.
    async fn rollout(
        &self,
        node: &Node,
        prior: &Instance,
        planned: &Value,
        report: &mut Diagnostics,
    ) -> Rollout;

    /// What the node has once a create or an update has made progress.
    fn applied(&self, prior: &Instance, planned: &Value, _outcome: &Outcome) -> Instance {
        Instance {
            state: planned.clone(),
            private: prior.private.clone(),
        }
    }

    /// The attribute that stands for an object that an error names.
    fn locate(&self, _place: &Place) -> Path {
        Path::default()
    }

    /// How to take over the object that is in the way of a create.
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

    async fn import(&self, node: &Node, id: &str, report: &mut Diagnostics) -> Option<Instance>;
}
