//! `haproxy_map`: a map file, with all of its entries or with none of them.

use std::collections::{HashMap, HashSet};

use super::schema::{file_schema, invalid, one_of};
use crate::fleet::storage::{Content, Entries, MapContent, MapView, StorageChange, StoredFile};
use crate::fleet::{Error, Node};
use crate::plugin::{Attribute, Diagnostics, Nesting, Path, Schema, Type, Usage, Value};

/// HAProxy reads a line, and a command, into 16 KiB, and silently splits a longer line.
/// Escaping can double these lengths.
const MAX_KEY_BYTES: usize = 2048;
const MAX_VALUE_BYTES: usize = 4096;

const FORMS: [&str; 2] = ["entries", "ordered_entries"];

pub fn pair_attributes() -> [Attribute; 2] {
    [
        Attribute::new(
            "key",
            Type::String,
            Usage::Required,
            "What is looked up. It holds no space.",
        ),
        Attribute::new(
            "value",
            Type::String,
            Usage::Required,
            "What the lookup gives, exactly as written.",
        ),
    ]
}

pub fn schema() -> Schema {
    let entries = "All of its entries. With neither this nor `ordered_entries`, they are left to `haproxy_map_entry`.";
    let ordered =
        "All of its entries in order, for a map whose first match wins, as with `map_reg`.";
    file_schema(
        "A map file. Give its `path` to a `map` converter. Changed entries go live with no reload.",
        [
            Attribute::new(
                "entries",
                Type::Map(Type::String.into()),
                Usage::Optional,
                entries,
            ),
            Attribute::new(
                "ordered_entries",
                Type::Nested(Nesting::List, pair_attributes().into()),
                Usage::Optional,
                ordered,
            ),
        ],
    )
}

pub fn check_key(key: &str, path: Path, report: &mut Diagnostics) {
    if key.is_empty()
        || key.starts_with('#')
        || key.chars().any(|c| c.is_whitespace() || c.is_control())
    {
        let problem = "is no key that a map file can hold. A key is not empty, does not start with `#`, and has no \
                       space or line break; in a regular expression, write a space as \\s.";
        invalid(path, problem, report);
    } else if key.len() > MAX_KEY_BYTES {
        invalid(
            path,
            format!("has a key longer than {MAX_KEY_BYTES} bytes. Shorten it."),
            report,
        );
    }
}

pub fn check_value(value: &Value, path: Path, report: &mut Diagnostics) {
    let problem = match value.as_str() {
        None if !value.is_null() => return,
        None | Some("") => {
            "is empty, and the API cannot list a map with such an entry. Give it a value.".into()
        }
        Some(text) if text.contains(['\r', '\n', '\0']) => {
            "holds a line break or a NUL, which a map file cannot. Remove it, as with chomp()."
                .into()
        }
        Some(text) if text.trim() != text => {
            "starts or ends with a space, which HAProxy would drop. Remove it, as with trimspace()."
                .into()
        }
        Some(text) if text.len() > MAX_VALUE_BYTES => {
            format!("is longer than {MAX_VALUE_BYTES} bytes. Shorten it.")
        }
        Some(_) => return,
    };
    invalid(path, problem, report);
}

pub fn validate(config: &Value, report: &mut Diagnostics) {
    one_of(config, FORMS, false, report);
    for (key, value) in config.get("entries").entries() {
        check_key(key, Path::to("entries").key(key), report);
        check_value(value, Path::to("entries").key(key), report);
    }
    let mut seen = HashSet::new();
    for (index, entry) in config.get("ordered_entries").elements().iter().enumerate() {
        let path = Path::to("ordered_entries").index(index);
        check_value(entry.get("value"), path.attribute("value"), report);
        let Some(key) = entry.get("key").as_str() else {
            continue;
        };
        check_key(key, path.attribute("key"), report);
        if !seen.insert(key) {
            invalid(
                path.attribute("key"),
                "repeats an earlier key, so it would never match. Remove one.",
                report,
            );
        }
    }
}

/// The keys that are known, or `None` if the resource leaves the entries to others.
pub fn keys(value: &Value) -> Option<Vec<&str>> {
    let unordered = value.get("entries").entries().map(|(key, _)| key);
    let ordered = value.get("ordered_entries").elements().iter();
    let keys = unordered.chain(ordered.filter_map(|pair| pair.get("key").as_str()));
    let lists_them = FORMS.iter().any(|form| !value.get(form).is_null());
    lists_them.then(|| keys.collect())
}

/// `None` if the resource leaves the entries to others.
pub fn content(value: &Value) -> Option<MapContent> {
    let pair =
        |key: Option<&str>, value: &Value| Some((key?.to_owned(), value.as_str()?.to_owned()));
    let (entries, ordered) = match (value.get("entries"), value.get("ordered_entries")) {
        (Value::Null, Value::Null) => return None,
        (Value::Null, list) => (
            list.elements()
                .iter()
                .filter_map(|it| pair(it.get("key").as_str(), it.get("value")))
                .collect(),
            true,
        ),
        (map, _) => (
            map.entries()
                .filter_map(|(key, value)| pair(Some(key), value))
                .collect(),
            false,
        ),
    };
    Some(MapContent { entries, ordered })
}

/// An entry on which disk and memory disagree gets no value, so that any configuration shows as a
/// change.
fn agreed(stored: Option<&String>, running: Option<&String>) -> Value {
    stored
        .filter(|_| stored == running)
        .map_or(Value::Null, |value| value.as_str().into())
}

fn both_sides(live: &MapView) -> [&Entries; 2] {
    [
        &live.stored.entries,
        &live.running.as_ref().unwrap_or(&live.stored).entries,
    ]
}

fn as_map(live: &MapView) -> Value {
    // Of a key that is there twice, the first value counts.
    let [stored, running] = both_sides(live).map(|side| {
        side.iter()
            .rev()
            .map(|(key, value)| (key, value))
            .collect::<HashMap<_, _>>()
    });
    let entry = |key: &&String| {
        (
            key.to_string(),
            agreed(stored.get(key).copied(), running.get(key).copied()),
        )
    };
    stored.keys().chain(running.keys()).map(entry).collect()
}

fn as_list(live: &MapView) -> Value {
    let [stored, running] = both_sides(live);
    let entry = |(index, (key, value)): (usize, &(String, String))| {
        let same_key = running
            .get(index)
            .filter(|(other, _)| other == key && index < stored.len());
        Value::from_iter([
            ("key", key.as_str().into()),
            (
                "value",
                agreed(Some(value), same_key.map(|(_, value)| value)),
            ),
        ])
    };
    Value::List(
        stored
            .iter()
            .chain(running.iter().skip(stored.len()))
            .enumerate()
            .map(entry)
            .collect(),
    )
}

/// Has an imported map own its entries, in the form that it was written in.
pub async fn claim_entries(node: &Node, file: &StoredFile, state: &mut Value) -> Result<(), Error> {
    match node.storage().map(file).await? {
        Some(live) if live.stored.ordered => state.set("ordered_entries", as_list(&live)),
        Some(live) => state.set("entries", as_map(&live)),
        None => {}
    }
    Ok(())
}

pub async fn read(
    node: &Node,
    file: &StoredFile,
    mut state: Value,
) -> Result<Option<Value>, Error> {
    let Some(path) = node.storage().stored_path(file).await? else {
        return Ok(None);
    };
    state.set("path", path);
    for (name, form) in [
        ("entries", as_map as fn(&MapView) -> Value),
        ("ordered_entries", as_list),
    ] {
        if state.get(name).is_null() {
            continue;
        }
        let Some(live) = node.storage().map(file).await? else {
            return Ok(None);
        };
        state.set(name, form(&live));
    }
    Ok(Some(state))
}

pub fn change(prior: &Value, planned: &Value) -> Option<StorageChange> {
    if prior.is_null() {
        return Some(StorageChange::Create(Content::Map(
            content(planned).unwrap_or_default(),
        )));
    }
    let new = content(planned).filter(|_| {
        FORMS
            .iter()
            .any(|name| prior.get(name) != planned.get(name))
    })?;
    Some(StorageChange::Replace {
        content: Content::Map(new),
        previous: None,
    })
}
