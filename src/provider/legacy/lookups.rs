//! What the old provider's data sources have, and ours would not.

use crate::catalog::{GLOBAL, Kind};
use crate::fleet::{Error, Node};
use crate::plugin::{Attribute, Schema, Type, Usage, Value};
use crate::provider::mapping::identity::id_attribute;

fn label() -> Attribute {
    Attribute::new(
        "name",
        Type::String,
        Usage::Optional,
        "Any label. It selects nothing.",
    )
}

/// The `name` that `data "haproxy_global"` required, and did not use.
pub fn unused_name(kind: &Kind) -> Option<Attribute> {
    (kind.name == GLOBAL.name).then(label)
}

pub fn health_schema() -> Schema {
    let about = "Whether the running HAProxy answers the API. False without a runtime socket.";
    let attributes = vec![
        label(),
        Attribute::new("health", Type::Bool, Usage::Computed, about),
        id_attribute("The label."),
    ];
    Schema {
        description: "Whether HAProxy is up.".into(),
        attributes,
    }
}

/// Asks HAProxy itself: the API's own `/health` says "unknown" unless it was given a status command.
pub async fn health(node: &Node, config: &Value) -> Result<Value, Error> {
    let (_, haproxy) = node.versions().await?;
    let mut state = config.clone();
    state.set("id", config.get("name").as_str().unwrap_or("health"));
    state.set("health", Value::Bool(haproxy.is_some()));
    Ok(state)
}
