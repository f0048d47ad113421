//! The trait that every resource type implements.

use std::collections::HashSet;

use async_trait::async_trait;

use crate::agenda::ItemId;
use crate::catalog::ApiLine;
use crate::config::audience::Route;
use crate::config::{Place, SectionId};
use crate::fleet::storage::StorageError;
use crate::fleet::{Error, Item, Node, Outcome, Rollout};
use crate::plugin::{Diagnostics, Path, Schema, Value};
use crate::provider::mapping::encode::Limited;
use crate::provider::mapping::identity::Identity;
use crate::provider::state::private::ResourceState;

/// A saved plan has no write-only value, so in a preview this takes its place. It is also a hash
/// that crypt(3) takes.
pub const WRITE_ONLY: &str = "$5$write$only";

/// What a resource type plans for a create or an update.
pub struct ResourcePlan {
    /// What the apply will give. A value is unknown where it cannot be told yet.
    pub values: Value,
    /// The fields in use that not every API has, which are then checked against each node.
    pub limited: Vec<Limited>,
}

/// How an object gets a new name or a new parent. No change replaces a resource, since Terraform
/// would then destroy the old object first.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Relocation {
    /// It keeps both.
    Stays,
    /// One commit adds the new lines and removes the old ones.
    InOneCommit,
    /// The section is copied with all that it holds, and the old one is retired.
    Copy,
    /// The new object is created, and then the old one is destroyed.
    AddThenRemove,
}

/// The attributes of `values` that have these names.
pub fn only<'a>(values: &Value, names: impl IntoIterator<Item = &'a str>) -> Value {
    let attribute = |name: &'a str| (name, values.get(name).clone());
    names.into_iter().map(attribute).collect()
}

/// What [`Resource::addresses`] gives for a server with these attributes.
pub fn address_of(server: &Value) -> Option<String> {
    let address = server.get("address").as_str()?;
    match server.get("port") {
        Value::Int(port) => Some(format!("{address}:{port}")),
        port => port.is_known().then(|| address.to_owned()),
    }
}

/// How a resource type is planned, read and changed on one node. `plan.rs`, `refresh.rs`,
/// `apply/` and `import.rs` take that to every node.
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

    /// Warns of what a planned change does to `node` beyond what the plan's values show.
    async fn warn_of_plan(
        &self,
        _node: &Node,
        _prior: &Value,
        _planned: &Value,
        _report: &mut Diagnostics,
    ) {
    }

    /// The attributes that name its object in `haproxy.cfg`. A stored file has none.
    fn identity(&self) -> Option<Identity>;

    /// The things on a node that a resource with these values owns. Null values own none.
    fn items(&self, values: &Value) -> Vec<Item>;

    /// Those of its items that are spare slots.
    fn spare_items(&self, _values: &Value) -> Vec<Item> {
        Vec::new()
    }

    /// Those of its items that are servers in maintenance or at weight 0.
    fn parked_items(&self, _values: &Value) -> Vec<Item> {
        Vec::new()
    }

    /// The address and port of each of its servers, as far as they are known.
    fn addresses(&self, _values: &Value) -> Vec<String> {
        Vec::new()
    }

    /// Those of `values` by which `read` finds the object, and no others.
    fn naming_values(&self, values: &Value) -> Value {
        let names = self.identity().into_iter().flat_map(Identity::names);
        only(values, names)
    }

    /// The names of the backends that these values send requests to.
    fn routes<'a>(&self, _values: &'a Value) -> Vec<&'a str> {
        Vec::new()
    }

    /// The same routes with the requests that each takes. This also has a text's routes to its own
    /// backends, and those whose backend is not known yet or is up to other resources.
    fn audiences(&self, _values: &Value) -> Vec<Route> {
        Vec::new()
    }

    /// The entries that a map with these values lists itself. It is `None` for a map that leaves
    /// them to others, and for any other resource.
    fn listed_entries(&self, _values: &Value) -> Option<Vec<Item>> {
        None
    }

    /// The ACLs and rules that a text of whole sections has in `values` and lacks in `others`, each
    /// with its section. They belong to no group.
    fn text_rules_only_in(&self, _values: &Value, _others: &Value) -> Vec<(SectionId, String)> {
        Vec::new()
    }

    /// Whether the change may make a map, a list or an ACL that is in use match more requests. A
    /// map's own entries are told by `listed_entries`.
    fn adds_patterns(&self, _prior: &Value, _planned: &Value) -> bool {
        false
    }

    /// How the object gets from the name and parent in `prior` to those in `planned`.
    fn relocation(&self, prior: &Value, planned: &Value) -> Relocation {
        match self.identity() {
            Some(identity) if identity.differs(prior, planned) => Relocation::InOneCommit,
            _ => Relocation::Stays,
        }
    }

    /// `values` with the new name of their section, if that has been renamed. While the old section
    /// still serves, its lines follow only if they are `planned` to.
    async fn follow_rename(
        &self,
        node: &Node,
        values: &Value,
        planned: Option<&Value>,
    ) -> Result<Value, Error> {
        let (file, retired) = node.config().with_retired().await?;
        let followed =
            |identity: Identity| identity.follow_rename(&file, &retired, values, planned);
        Ok(self
            .identity()
            .and_then(followed)
            .unwrap_or_else(|| values.clone()))
    }

    /// `values` without these items, which another resource takes over.
    fn without(&self, _values: &Value, _items: &HashSet<ItemId>) -> Value {
        Value::Null
    }

    /// `prior` together with `items`, which it takes over as the node has them. The update from
    /// there to `planned` must leave nothing of their last owner's settings.
    async fn take_over(
        &self,
        node: &Node,
        _prior: &ResourceState,
        planned: &Value,
        _items: &[Item],
    ) -> Result<ResourceState, Error> {
        self.read(node, &ResourceState::new(planned.clone())).await
    }

    /// What the node has now. The values are null if it lacks the object.
    async fn read(&self, node: &Node, prior: &ResourceState) -> Result<ResourceState, Error>;

    /// Whether the running HAProxy lacks some of the stored file that `read` has found.
    async fn is_unloaded(&self, _node: &Node, _found: &Value) -> Result<bool, Error> {
        Ok(false)
    }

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

    /// The changes that create `planned`, where `former` is the same object under its old name.
    async fn rollout_of_copy(
        &self,
        node: &Node,
        _former: &ResourceState,
        planned: &Value,
        report: &mut Diagnostics,
    ) -> Rollout {
        self.rollout(node, &ResourceState::default(), planned, report)
            .await
    }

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
