//! One state for several nodes.
//!
//! The attributes show what the nodes agree on. Where a node has something else, the private state keeps that, so
//! each node is refreshed and changed from what is true of it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use crate::fleet::Fleet;
use crate::plugin::{Attribute, Instance, Nesting, Type, Usage, Value};

pub const OUT_OF_SYNC: &str = "out_of_sync_nodes";

/// What one node has of a resource.
#[derive(Clone, Default)]
pub struct Held {
    pub instance: Instance,
    /// A write there was cut off, so its HAProxy may lack what is on its disk.
    pub in_doubt: bool,
}

/// A resource's state, taken apart.
pub struct PerNodeState {
    /// What Terraform shows, with the resource's own private state.
    pub shared: Instance,
    nodes: BTreeMap<String, Deviation>,
}

/// The private state while any node deviates.
#[derive(Deserialize, Serialize)]
struct Envelope {
    nodes: BTreeMap<String, Deviation>,
    private: String,
}

#[derive(Deserialize, Serialize)]
struct Deviation {
    /// `None` if the node lacks the object.
    attributes: Option<BTreeMap<String, Json>>,
    /// Where it is not the shared one. Each API renders a rule in its own way.
    private: Option<String>,
    in_doubt: bool,
}

pub fn attribute(description: &str) -> Attribute {
    Attribute::new(
        OUT_OF_SYNC,
        Type::List(Type::String.into()),
        Usage::Computed,
        description,
    )
}

impl PerNodeState {
    pub fn of(Instance { state, private }: Instance) -> PerNodeState {
        match serde_json::from_slice(&private) {
            Ok(Envelope { nodes, private }) => PerNodeState {
                shared: Instance {
                    state,
                    private: private.into(),
                },
                nodes,
            },
            Err(_) => PerNodeState {
                shared: Instance { state, private },
                nodes: BTreeMap::new(),
            },
        }
    }

    /// What each node of the fleet had. One that the state does not know of is taken to be like the others.
    pub fn held(&self, fleet: &Fleet) -> Vec<Held> {
        let held = |name: &str| {
            let mut instance = self.shared.clone();
            let Some(own) = self.nodes.get(name) else {
                return Held {
                    instance,
                    in_doubt: false,
                };
            };
            match &own.attributes {
                Some(own) => own
                    .iter()
                    .for_each(|(name, value)| instance.state.set(name, value.clone())),
                None => instance.state = Value::Null,
            }
            instance.private = own.private.clone().map_or(instance.private, Into::into);
            Held {
                instance,
                in_doubt: own.in_doubt,
            }
        };
        fleet.nodes().map(|node| held(node.name())).collect()
    }

    /// The one state for what the nodes have now. It is null only if none has the object, or may still be running it.
    pub fn join(self, fleet: &Fleet, held: &[Held], attributes: &[Attribute]) -> Instance {
        let mut having = held
            .iter()
            .map(|held| &held.instance)
            .filter(|instance| !instance.state.is_null());
        let mut shared = match having.next() {
            None if self.shared.state.is_null() || held.iter().all(|held| !held.in_doubt) => {
                return Instance::default();
            }
            Some(first) if self.shared.state.is_null() => first.clone(),
            Some(first)
                if having
                    .all(|other| differing(&first.state, &other.state, attributes).is_empty()) =>
            {
                first.clone()
            }
            _ => self.shared,
        };

        let (mut nodes, mut out_of_sync) = (BTreeMap::new(), Vec::new());
        for (
            node,
            Held {
                instance: Instance { state, private },
                in_doubt,
            },
        ) in fleet.nodes().zip(held)
        {
            let own = |name: &str| (name.to_owned(), Json::from(state.get(name)));
            let attributes: Option<BTreeMap<_, _>> = (!state.is_null()).then(|| {
                differing(&shared.state, state, attributes)
                    .into_iter()
                    .map(own)
                    .collect()
            });
            let is_out = *in_doubt
                || attributes
                    .as_ref()
                    .is_none_or(|attributes| !attributes.is_empty());
            let private =
                (attributes.is_some() && *private != shared.private).then(|| text(private));
            out_of_sync.extend(is_out.then(|| node.name().into()));
            if is_out || private.is_some() {
                nodes.insert(
                    node.name().to_owned(),
                    Deviation {
                        attributes,
                        private,
                        in_doubt: *in_doubt,
                    },
                );
            }
        }
        shared.state.set(OUT_OF_SYNC, Value::List(out_of_sync));
        if !nodes.is_empty() {
            let envelope = Envelope {
                nodes,
                private: text(&shared.private),
            };
            shared.private = serde_json::to_vec(&envelope).unwrap_or(shared.private);
        }
        shared
    }
}

/// Every private state that we write or take over is JSON.
fn text(private: &[u8]) -> String {
    String::from_utf8_lossy(private).into_owned()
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

/// An object may leave out its null attributes.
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
