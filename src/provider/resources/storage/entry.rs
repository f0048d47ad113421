//! `haproxy_map_entry`: one key of a map that others share.

use super::map;
use crate::fleet::storage::{StorageChange, StoredFile};
use crate::fleet::{Error, Node};
use crate::plugin::{Attribute, Diagnostics, Path, Schema, Type, Usage, Value};
use crate::provider::mapping::identity;

pub fn schema() -> Schema {
    let mut attributes = vec![
        identity::id_attribute("`map/key`."),
        Attribute::new(
            "map",
            Type::String,
            Usage::Required,
            "The name of a map in the API's storage.",
        ),
    ];
    attributes.extend(map::pair_attributes());
    let description = "One entry of a map, live with no reload. Several states can each own entries of one map, \
                       unless its order matters.";
    Schema {
        description: description.into(),
        attributes,
    }
}

pub fn id(value: &Value) -> Value {
    let parts = value.get("map").as_str().zip(value.get("key").as_str());
    parts.map_or(Value::Unknown, |(map, key)| format!("{map}/{key}").into())
}

pub fn parse_id(id: &str, report: &mut Diagnostics) -> Option<Value> {
    let seed = id
        .split_once('/')
        .map(|(map, key)| Value::from_iter([("map", map.into()), ("key", key.into())]));
    if seed.is_none() {
        let detail =
            format!("{id:?} is not of the form map/key, as in hosts.map/shop.example.com.");
        report.error(Path::default(), "Invalid import id", detail);
    }
    seed
}

pub fn validate(config: &Value, report: &mut Diagnostics) {
    config
        .get("key")
        .as_str()
        .into_iter()
        .for_each(|key| map::check_key(key, Path::to("key"), report));
    map::check_value(config.get("value"), Path::to("value"), report);
}

pub fn key(value: &Value) -> String {
    value.get("key").as_str().unwrap_or_default().to_owned()
}

pub async fn read(
    node: &Node,
    file: &StoredFile,
    mut state: Value,
) -> Result<Option<Value>, Error> {
    let Some(live) = node.storage().map(file).await? else {
        return Ok(None);
    };
    let key = key(&state);
    let Some(stored) = live.stored.value(&key) else {
        return Ok(None);
    };
    // Where disk and memory disagree the value is null, so that any configuration is a change.
    let agreed = live
        .running
        .as_ref()
        .is_none_or(|running| running.value(&key) == Some(stored));
    state.set("value", if agreed { stored.into() } else { Value::Null });
    Ok(Some(state))
}

pub fn change(prior: &Value, planned: &Value) -> Option<StorageChange> {
    let (key, value) = (key(planned), planned.get("value").as_str()?.to_owned());
    if prior.is_null() {
        return Some(StorageChange::AddEntry { key, value });
    }
    (prior.get("value") != planned.get("value")).then_some(StorageChange::SetEntry { key, value })
}

pub fn removal(prior: &Value) -> StorageChange {
    StorageChange::DeleteEntry { key: key(prior) }
}
