//! From the API's JSON to Terraform's values, and telling a respelling from drift.

use serde_json::Value as Json;

use super::encode::{quietly, unblocked};
use crate::catalog::{ApiLine, Field, Shape, Text};
use crate::config::words;
use crate::plugin::Value;

/// Which fields a decoded object holds.
#[derive(Clone, Copy)]
pub enum Reading {
    /// Every one, as for a data source.
    Everything,
    /// Those that a configuration for this API would name: of twins, only one.
    ForImport(ApiLine),
    /// Those that both APIs have, to compare what they say.
    SharedBy([ApiLine; 2]),
}

impl Reading {
    /// Whether `field` is read, given its siblings and their values.
    pub fn takes<'a>(
        self,
        field: &Field,
        mut siblings: impl Iterator<Item = &'a Field>,
        has: impl Fn(&str) -> bool,
    ) -> bool {
        let api = match self {
            Reading::Everything => return true,
            Reading::SharedBy(apis) => return apis.into_iter().all(|api| field.works_on(api)),
            Reading::ForImport(api) => api,
        };
        let preferred = |twin: &Field| {
            field.twins.contains(&twin.key) && !twin.alias && twin.works_on(api) && has(&twin.key)
        };
        field.works_on(api) && !(field.alias && siblings.any(preferred))
    }
}

/// The value of `field`, in one spelling. Null if it is unset.
pub fn decode(field: &Field, json: Option<&Json>, reading: Reading) -> Value {
    let list = |elements: Vec<Value>| {
        if elements.iter().all(Value::is_null) {
            Value::Null
        } else {
            Value::List(elements)
        }
    };
    match json {
        None => Value::Null,
        Some(Json::Array(elements)) if field.list => list(
            elements
                .iter()
                .map(|json| element(field, json, reading))
                .collect(),
        ),
        Some(json) if field.block => list(vec![element(field, json, reading)]),
        Some(json) => element(field, json, reading),
    }
}

fn element(field: &Field, json: &Json, reading: Reading) -> Value {
    match (field.shape, json) {
        (Shape::Object, Json::Object(object)) => {
            let taken = field.fields.iter().filter(|child| {
                reading.takes(child, field.fields.iter(), |key| object.contains_key(key))
            });
            let children = taken.map(|child| {
                (
                    child.name.as_str(),
                    decode(child, object.get(&child.key), reading),
                )
            });
            let children: Vec<_> = children.filter(|(_, value)| !value.is_null()).collect();
            if children.is_empty() {
                Value::Null
            } else {
                children.into_iter().collect()
            }
        }
        (Shape::Json, Json::Object(object)) if !object.is_empty() => json.to_string().into(),
        (Shape::Boolean, Json::Bool(true)) => Value::Bool(true),
        (Shape::Switch, Json::String(state)) => Value::Bool(state == "enabled"),
        (Shape::On, Json::String(state)) if state == "enabled" => Value::Bool(true),
        (Shape::Integer | Shape::Duration | Shape::Size, _) => {
            match (json.as_i64(), field.measure()) {
                (Some(0), _) if !field.has_zero => Value::Null,
                (Some(count), Some((measure, unit))) => measure.format(count, unit).into(),
                (number, _) => number.map_or(Value::Null, Value::Int),
            }
        }
        (Shape::String, Json::String(text)) if text.is_empty() => Value::Null,
        (Shape::String, Json::String(text)) if field.text == Text::Words => {
            words::join(&words::split(text).words).into()
        }
        (Shape::String, Json::String(text)) => words::unquote(text).into(),
        _ => Value::Null,
    }
}

/// Whether two pieces of JSON mean the same for `field`.
pub fn same(field: &Field, left: Option<&Json>, right: Option<&Json>) -> bool {
    let meaning = |json| {
        let mut value = decode(field, json, Reading::Everything);
        // On a line of a list, a switch that is off is one that is not written, and the API reads it either way.
        if let (Value::List(lines), true) = (&mut value, field.list) {
            for line in lines {
                if let Value::Object(line) = line {
                    line.retain(|_, setting| *setting != Value::Bool(false));
                }
            }
        }
        value
    };
    meaning(left) == meaning(right)
}

/// The new state of an attribute: the user's spelling while HAProxy agrees with it, else HAProxy's value.
/// What is not configured stays null.
pub fn refresh(field: &'static Field, prior: &Value, live: Option<&Json>) -> Value {
    let owned = quietly(field, prior).or_else(|| field.default.as_deref().map(Json::from));
    if owned.is_none() || same(field, owned.as_ref(), live) {
        return prior.clone();
    }
    match live {
        Some(Json::Object(live)) if field.shape == Shape::Object && !field.list => {
            let prior = unblocked(field, prior);
            let child = |child: &'static Field| {
                (
                    child.name.as_str(),
                    refresh(child, prior.get(&child.name), live.get(&child.key)),
                )
            };
            let object = field.fields.iter().map(child).collect();
            if field.block {
                Value::List(vec![object])
            } else {
                object
            }
        }
        _ => decode(field, live, Reading::Everything),
    }
}

/// `proposed`, with the prior spelling wherever only the spelling differs. Terraform then shows no change.
pub fn respell(field: &'static Field, prior: &Value, proposed: &mut Value) {
    match (proposed, prior) {
        (Value::List(elements), Value::List(priors)) if field.shape == Shape::Object => {
            elements
                .iter_mut()
                .zip(priors)
                .for_each(|(element, prior)| respell(field, prior, element));
        }
        (Value::Object(object), _) => {
            for child in &field.fields {
                object
                    .get_mut(&child.name)
                    .into_iter()
                    .for_each(|value| respell(child, prior.get(&child.name), value));
            }
        }
        (proposed, _) if proposed != prior && proposed.is_known() => {
            // Terraform accepts the prior value only in place of one that is set.
            if let (Some(old), Some(new)) = (quietly(field, prior), quietly(field, proposed))
                && same(field, Some(&old), Some(&new))
            {
                *proposed = prior.clone();
            }
        }
        _ => {}
    }
}
