//! The trait that every data source implements.

use async_trait::async_trait;

use crate::fleet::{Error, Node};
use crate::plugin::{Attribute, Diagnostics, Schema, Type, Usage, Value};
use crate::provider::mapping::decode::Reading;
use crate::provider::mapping::identity::{Identity, id_attribute};

/// What a data source is asked on one node.
#[derive(Clone, Copy)]
pub struct Question<'a> {
    pub node: &'a Node,
    pub config: &'a Value,
    /// Narrows the answer to the fields that two APIs share, so that their nodes can be compared.
    /// Without it, the answer is all that the data source shows.
    pub reading: Option<Reading>,
}

/// How a data source is read from one node. `read.rs` takes that to every node.
#[async_trait]
pub trait DataSource: Send + Sync {
    fn schema(&self) -> Schema;

    /// The attributes that say what to look up, if there are any. They are validated as names.
    fn naming(&self) -> Option<Identity> {
        None
    }

    async fn ask(&self, question: Question<'_>, report: &mut Diagnostics) -> Result<Value, Error>;

    /// The part of an answer on which the nodes should agree, if that is not all of it.
    fn comparable(&self, _answer: &Value) -> Option<Value> {
        None
    }

    /// Adds another node's answer to `total`. By default, the first node's answer stands.
    fn merge(&self, _total: &mut Value, _other: &Value) {}
}

/// The schema of a data source that finds something in `haproxy.cfg` by the attributes of `naming`.
pub fn lookup_schema(
    description: impl Into<String>,
    naming: Identity,
    own: impl IntoIterator<Item = Attribute>,
) -> Schema {
    let mut attributes = naming.attributes("The name to look for.");
    attributes.extend(own);
    attributes.push(id_attribute(
        "The name that was looked up. For a list, its section or its kind.",
    ));
    Schema {
        description: description.into(),
        attributes,
    }
}

/// The schema of a data source that tells about the node itself.
pub fn node_schema(description: &str, mut attributes: Vec<Attribute>) -> Schema {
    attributes.push(id_attribute("The address of the node, or of the first."));
    Schema {
        description: description.into(),
        attributes,
    }
}

pub fn computed(name: &str, ty: Type, description: &str) -> Attribute {
    Attribute::new(name, ty, Usage::Computed, description)
}

pub fn count(number: u64) -> Value {
    Value::Int(number.try_into().unwrap_or(i64::MAX))
}
