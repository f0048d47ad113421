//! One Terraform state for several nodes.
//!
//! The attributes show what the nodes agree on. Where a node has something else, the private state
//! keeps that, so each node is refreshed and changed from what is true of it.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value as Json;

use super::private::ResourceState;
use super::stored::{Deviation, StoredPrivate};
use crate::agenda::Outlook;
use crate::clock::now;
use crate::fleet::Fleet;
use crate::plugin::{Attribute, Diagnostics, Instance, Nesting, Path, Type, Usage, Value};

/// The attribute that names the nodes which differ. Every resource and data source has it.
pub const OUT_OF_SYNC: &str = "out_of_sync_nodes";

pub fn out_of_sync_attribute(description: &str) -> Attribute {
    let names = Type::List(Type::String.into());
    Attribute::new(OUT_OF_SYNC, names, Usage::Computed, description)
}

/// Whether a node that has been away since this time is taken to be gone for good.
pub fn is_forgotten(since: u64) -> bool {
    const THIRTY_DAYS: u64 = 30 * 24 * 60 * 60;
    now().saturating_sub(since) > THIRTY_DAYS
}

/// What is known of a resource on one node.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeState {
    pub resource: ResourceState,
    /// A write to the node was cut off, so its HAProxy may lack what is on its disk.
    pub in_doubt: bool,
}

impl NodeState {
    pub fn has_object(&self) -> bool {
        !self.resource.values.is_null()
    }
}

/// A resource's state on all nodes.
#[derive(Clone, Default)]
pub struct PerNodeState {
    /// What Terraform shows.
    pub shared: ResourceState,
    deviations: BTreeMap<String, Deviation>,
    placed_on: BTreeMap<String, Option<u64>>,
    /// What the plan of a destroy passes on to that destroy.
    pub plan_excerpt: Option<Outlook>,
}

impl From<ResourceState> for PerNodeState {
    fn from(shared: ResourceState) -> PerNodeState {
        PerNodeState {
            shared,
            ..PerNodeState::default()
        }
    }
}

impl PerNodeState {
    /// Reads what Terraform has stored, or else reports why it cannot be used.
    pub fn open(instance: &Instance, report: &mut Diagnostics) -> Option<PerNodeState> {
        // Terraform hands a create the private state of the object that it replaces.
        if instance.state.is_null() {
            return Some(PerNodeState::default());
        }
        match StoredPrivate::decode(&instance.private) {
            Ok(StoredPrivate {
                shared,
                nodes,
                placed_on,
                plan_excerpt,
            }) => Some(PerNodeState {
                shared: ResourceState {
                    values: instance.state.clone(),
                    private: shared,
                },
                deviations: nodes,
                placed_on,
                plan_excerpt,
            }),
            Err(error) => {
                report.error(
                    Path::default(),
                    "The state cannot be read",
                    error.to_string(),
                );
                None
            }
        }
    }

    /// Whether both say the same of every node.
    pub fn is_like(&self, other: &PerNodeState) -> bool {
        self.shared == other.shared && self.deviations == other.deviations
    }

    /// What Terraform is to store.
    pub fn into_instance(self) -> Instance {
        let ResourceState { values, private } = self.shared;
        if values.is_null() {
            return Instance::default();
        }
        let stored = StoredPrivate {
            shared: private,
            nodes: self.deviations,
            placed_on: self.placed_on,
            plan_excerpt: self.plan_excerpt,
        };
        Instance {
            state: values,
            private: stored.encode(),
        }
    }

    /// What each node had. A node that the state does not know of is taken to be like the others.
    pub fn split(&self, fleet: &Fleet) -> Vec<NodeState> {
        fleet
            .nodes()
            .map(|node| self.of_node(node.name()))
            .collect()
    }

    /// What each node last had that the resource was put on, and that `fleet` now lacks.
    pub fn on_absent_nodes(&self, fleet: &Fleet) -> Vec<(String, NodeState)> {
        let is_absent = |(name, since): &(&String, &Option<u64>)| {
            fleet.nodes().all(|node| node.name() != *name) && !since.is_some_and(is_forgotten)
        };
        let absent = self.placed_on.iter().filter(is_absent);
        absent
            .map(|(name, _)| (name.clone(), self.of_node(name)))
            .collect()
    }

    fn of_node(&self, name: &str) -> NodeState {
        let mut resource = self.shared.clone();
        let Some(deviation) = self.deviations.get(name) else {
            return NodeState {
                resource,
                in_doubt: false,
            };
        };
        match &deviation.attributes {
            Some(attributes) => {
                for (name, value) in attributes {
                    resource.values.set(name, value.clone());
                }
            }
            None => resource.values = Value::Null,
        }
        if let Some(private) = &deviation.private {
            resource.private = private.clone();
        }
        NodeState {
            resource,
            in_doubt: deviation.in_doubt,
        }
    }

    /// The state that follows this one, given what each node has now. Its values are null only if
    /// no node has the object or may still be running it.
    pub fn join(
        self,
        fleet: &Fleet,
        states: &[NodeState],
        attributes: &[Attribute],
    ) -> PerNodeState {
        let absent = self.on_absent_nodes(fleet);
        let since = |name: &String| self.placed_on.get(name).copied().flatten().or(Some(now()));
        let mut placed_on: BTreeMap<_, _> = absent
            .iter()
            .map(|(name, _)| (name.clone(), since(name)))
            .collect();
        if fleet.has_followers() || !absent.is_empty() {
            placed_on.extend(fleet.nodes().map(|node| (node.name().to_owned(), None)));
        }
        let Some(mut shared) = self.next_shared(states, attributes) else {
            return PerNodeState::default();
        };
        let mut deviations = BTreeMap::new();
        let mut out_of_sync = Vec::new();
        let present = fleet
            .nodes()
            .zip(states)
            .map(|(node, state)| (node.name(), state, true));
        let absent = absent
            .iter()
            .map(|(name, state)| (name.as_str(), state, false));
        for (name, state, is_present) in present.chain(absent) {
            let ResourceState { values, private } = &state.resource;
            let own_values: BTreeMap<_, _> = differing(&shared.values, values, attributes)
                .into_iter()
                .map(|name| (name.to_owned(), Json::from(values.get(name))))
                .collect();
            let is_out_of_sync = state.in_doubt
                || private.needs_repair
                || private.needs_reload
                || !state.has_object()
                || !own_values.is_empty();
            let has_own_private = state.has_object() && *private != shared.private;
            if is_out_of_sync && is_present {
                out_of_sync.push(name.into());
            }
            if is_out_of_sync || has_own_private {
                let deviation = Deviation {
                    attributes: state.has_object().then_some(own_values),
                    private: has_own_private.then(|| private.clone()),
                    in_doubt: state.in_doubt,
                };
                deviations.insert(name.to_owned(), deviation);
            }
        }
        shared.values.set(OUT_OF_SYNC, Value::List(out_of_sync));
        PerNodeState {
            shared,
            deviations,
            placed_on,
            plan_excerpt: None,
        }
    }

    /// What the nodes that have the object agree on, or else what Terraform showed before.
    fn next_shared(self, states: &[NodeState], attributes: &[Attribute]) -> Option<ResourceState> {
        let is_new = self.shared.values.is_null();
        let mut present = states
            .iter()
            .filter(|state| state.has_object())
            .map(|state| &state.resource);
        let Some(first) = present.next() else {
            let may_still_run = states.iter().any(|state| state.in_doubt);
            return (may_still_run && !is_new).then_some(self.shared);
        };
        let agrees =
            |other: &ResourceState| differing(&first.values, &other.values, attributes).is_empty();
        Some(if is_new || present.all(agrees) {
            first.clone()
        } else {
            self.shared
        })
    }
}

/// The attributes on which two states differ, as Terraform would store them.
pub fn differing<'a>(
    left: &Value,
    right: &Value,
    attributes: &'a [Attribute],
) -> BTreeSet<&'a str> {
    let counts = |attribute: &&Attribute| {
        attribute.usage != Usage::WriteOnly && attribute.name != OUT_OF_SYNC
    };
    let differs =
        |Attribute { name, ty, .. }: &&Attribute| !same(left.get(name), right.get(name), ty);
    attributes
        .iter()
        .filter(counts)
        .filter(differs)
        .map(|attribute| attribute.name.as_str())
        .collect()
}

/// Compares two values of type `ty`. A nested object may leave out its null attributes.
fn same(left: &Value, right: &Value, ty: &Type) -> bool {
    let Type::Nested(nesting, attributes) = ty else {
        return left == right;
    };
    let object = |left: &Value, right: &Value| {
        left.is_null() == right.is_null() && differing(left, right, attributes).is_empty()
    };
    match nesting {
        _ if left == right => true,
        Nesting::Single => object(left, right),
        Nesting::List | Nesting::Map if left.is_null() || right.is_null() => false,
        Nesting::List | Nesting::Blocks => {
            left.elements().len() == right.elements().len()
                && left
                    .elements()
                    .iter()
                    .zip(right.elements())
                    .all(|(left, right)| object(left, right))
        }
        Nesting::Map => {
            left.entries().count() == right.entries().count()
                && left
                    .entries()
                    .zip(right.entries())
                    .all(|(left, right)| left.0 == right.0 && object(left.1, right.1))
        }
    }
}
