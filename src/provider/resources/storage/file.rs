//! `haproxy_file`: any other text that the configuration names.

use std::collections::HashSet;

use super::schema::{file_schema, one_of};
use crate::fleet::storage::{Content, PrivateKey, StorageChange, StoredFile};
use crate::fleet::{Error, Node};
use crate::plugin::{Attribute, Diagnostics, Schema, Type, Usage, Value};

/// An import id with this prefix reads the file into `sensitive_content`. It is needed because an
/// import cannot see the configuration.
pub const SENSITIVE_ID: &str = "sensitive/";

const CONTENTS: [&str; 2] = ["content", "sensitive_content"];

pub fn schema() -> Schema {
    file_schema(
        "A text file that the configuration names by its `path`: an error page, a CA file or a list for an ACL. \
         A list changes with no reload, and any other new content costs one. What HAProxy cannot load is taken back.",
        [
            Attribute::new("content", Type::String, Usage::Optional, "The file's text."),
            Attribute::new(
                "sensitive_content",
                Type::String,
                Usage::Optional,
                "In place of `content`, and hidden in plans.",
            )
            .sensitive(),
        ],
    )
}

pub fn validate(config: &Value, report: &mut Diagnostics) {
    one_of(config, CONTENTS, true, report);
}

pub fn parse_id(id: &str) -> Value {
    match id.strip_prefix(SENSITIVE_ID) {
        Some(name) => Value::from_iter([("name", name.into()), ("sensitive_content", "".into())]),
        None => Value::from_iter([("name", id.into())]),
    }
}

pub fn content(value: &Value) -> Option<&str> {
    CONTENTS
        .into_iter()
        .find_map(|name| value.get(name).as_str())
}

/// Whether `planned` may have a line that `prior` lacks.
pub fn gains_lines(prior: &Value, planned: &Value) -> bool {
    let old: HashSet<&str> = content(prior).into_iter().flat_map(str::lines).collect();
    content(planned).is_none_or(|new| new.lines().any(|line| !old.contains(line)))
}

pub async fn read(
    node: &Node,
    file: &StoredFile,
    mut state: Value,
) -> Result<Option<Value>, Error> {
    let Some(path) = node.storage().stored_path(file).await? else {
        return Ok(None);
    };
    let Some(text) = node.storage().stored_text(file).await? else {
        return Ok(None);
    };
    let imports_key = content(&state).is_none() && PrivateKey::is_in(&text);
    let hidden = imports_key || !state.get("sensitive_content").is_null();
    state.set(
        if hidden {
            "sensitive_content"
        } else {
            "content"
        },
        text,
    );
    state.set("path", path);
    Ok(Some(state))
}

pub fn change(prior: &Value, planned: &Value) -> Option<StorageChange> {
    let text = content(planned).filter(|text| Some(*text) != content(prior))?;
    let content = Content::Bytes(text.into());
    Some(if prior.is_null() {
        StorageChange::Create(content)
    } else {
        StorageChange::Replace {
            content,
            previous: None,
        }
    })
}
