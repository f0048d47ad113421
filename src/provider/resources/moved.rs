//! Carries a state over between `haproxy_server` and `haproxy_servers`, for a `moved` block.

use super::roster::Roster;
use crate::catalog::{Fields, SERVER};
use crate::plugin::Value;
use crate::provider::mapping::attribute_mapping::AttributeMapping;
use crate::provider::mapping::decode::Reading;
use crate::provider::timeouts;

const SERVER_TYPE: &str = "haproxy_server";
const POOL_TYPE: &str = "haproxy_servers";

/// The state of type `target` that owns what `state` owns, or else why there is none.
pub fn convert(source: &str, target: &str, state: &Value) -> Result<Value, String> {
    let (server, entry) = (
        AttributeMapping::of(&SERVER),
        AttributeMapping::pool_entry(),
    );
    let text = |name| state.get(name).as_str().unwrap_or_default();
    let without_nulls = |mut fields: Fields| {
        fields.retain(|_, value| !value.is_null());
        fields
    };
    let entries: Vec<_> = state.get("servers").entries().collect();
    let mut moved = match (source, target, entries.as_slice()) {
        (SERVER_TYPE, POOL_TYPE, _) => {
            let only = entry.decode(&without_nulls(server.owned(state)), Reading::Everything);
            let id = format!("{}/{}", text("parent_type"), text("parent_name"));
            Value::from_iter([
                ("id", id.into()),
                ("servers", Value::from_iter([(text("name"), only)])),
            ])
        }
        (POOL_TYPE, SERVER_TYPE, _) if !Roster::of(state).is_plain() => {
            return Err("This pool has slots, whose lines one server cannot own. Remove the `moved` block: the new server is then added before the pool is drained.".into());
        }
        (POOL_TYPE, SERVER_TYPE, [(name, only)]) => {
            let mut fields = AttributeMapping::pool_options().owned(state);
            fields.extend(entry.owned(only));
            let mut moved = server.decode(&without_nulls(fields), Reading::Everything);
            moved.set("id", *name);
            moved.set("name", *name);
            moved
        }
        (POOL_TYPE, SERVER_TYPE, several) => {
            return Err(format!(
                "This pool has {} servers, and a `moved` block gives them to one resource. Remove the block: the single servers then take the pool's lines over by their names, and none is removed.",
                several.len()
            ));
        }
        _ => {
            return Err(format!(
                "A {source} cannot become a {target}. Only {SERVER_TYPE} and {POOL_TYPE} can be moved to each other. Remove the `moved` block."
            ));
        }
    };
    let waits = timeouts::attributes().map(|attribute| attribute.name);
    for name in waits
        .iter()
        .map(String::as_str)
        .chain(["parent_type", "parent_name"])
    {
        moved.set(name, state.get(name).clone());
    }
    Ok(moved)
}
