//! Turns the API's JSON into Terraform's values, and tells drift from another spelling of the same
//! value.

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
    /// Those that a configuration for this API would name. Of two spellings, only one is read.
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
            let mut pieces = words::split(text).words;
            if field.is_read_in_pairs && pieces.len() == 2 {
                pieces.dedup();
            }
            words::join(&pieces).into()
        }
        (Shape::String, Json::String(text)) => words::unquote(text).into(),
        _ => Value::Null,
    }
}

/// Whether two pieces of JSON mean the same for `field`.
pub fn same(field: &Field, left: Option<&Json>, right: Option<&Json>) -> bool {
    let meaning = |json| {
        let mut value = decode(field, json, Reading::Everything);
        // On a line of a list, a switch that is off is simply not written. The API then reports it
        // as off or leaves it out, so the two must compare as equal.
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

/// The new state of an attribute: the user's spelling while HAProxy agrees with it, and otherwise
/// HAProxy's value. What is not configured stays null.
pub fn refresh(field: &'static Field, prior: &Value, live: Option<&Json>) -> Value {
    refresh_against(field, prior, declared(field, prior).as_ref(), live)
}

/// What the file should hold for a field that has this value in state.
fn declared(field: &'static Field, value: &Value) -> Option<Json> {
    quietly(field, value).or_else(|| field.default.as_deref().map(Json::from))
}

/// As [`refresh`], where `expected` is what the file should hold. It is `None` for a field that is
/// not owned.
pub(super) fn refresh_against(
    field: &'static Field,
    prior: &Value,
    expected: Option<&Json>,
    live: Option<&Json>,
) -> Value {
    if expected.is_none() || same(field, expected, live) {
        return prior.clone();
    }
    match live {
        Some(Json::Object(live)) if field.shape == Shape::Object && !field.list => {
            let prior = unblocked(field, prior);
            let refresh_child = |child: &'static Field| {
                let prior = prior.get(&child.name);
                // The object's JSON comes first, since it also holds the `if` that a test implies.
                let in_object = expected.and_then(|object| object.get(&child.key)).cloned();
                let expected = in_object.or_else(|| declared(child, prior));
                let value = refresh_against(child, prior, expected.as_ref(), live.get(&child.key));
                (child.name.as_str(), value)
            };
            let object = field.fields.iter().map(refresh_child).collect();
            if field.block {
                Value::List(vec![object])
            } else {
                object
            }
        }
        _ => decode(field, live, Reading::Everything),
    }
}

/// Whether the line of a rule with a `cond_test` has no condition. Release 0.1.0 wrote such lines
/// for rules without a `cond`, and recorded them as correct. `lines` are those of `rules`, in
/// order.
pub fn lacks_a_condition(rules: &Value, lines: &[&String]) -> bool {
    let has_test = |rule: &Value| {
        let test = rule.get("cond_test").as_str();
        test.is_some_and(|test| !test.trim().is_empty())
    };
    let has_condition = |line: &str| {
        let words = words::split(line).words;
        words.iter().any(|word| matches!(*word, "if" | "unless"))
    };
    let mut pairs = rules.elements().iter().zip(lines);
    pairs.any(|(rule, line)| has_test(rule) && !has_condition(line))
}

/// Gives an attribute its prior spelling wherever only the spelling differs, so that Terraform
/// shows no change.
pub fn respell(field: &'static Field, prior: &Value, proposed: &mut Value) {
    // Terraform accepts the prior value only in place of one that is set.
    if proposed == prior || proposed.is_null() || prior.is_null() {
        return;
    }
    // One spelling can leave out what the other has, such as `cond = "if"`. Terraform accepts that
    // difference only if the whole attribute is the prior one, and never for a block.
    if !field.block
        && proposed.is_known()
        && let (Some(old), Some(new)) = (quietly(field, prior), quietly(field, proposed))
    {
        let is_alike = match field.shape {
            // Objects with equal meanings may still own different fields.
            Shape::Object => old == new,
            _ => same(field, Some(&old), Some(&new)),
        };
        if is_alike {
            *proposed = prior.clone();
            return;
        }
    }
    match proposed {
        Value::List(objects) => {
            for (object, prior) in objects.iter_mut().zip(prior.elements()) {
                respell_children(field, prior, object);
            }
        }
        object => respell_children(field, prior, object),
    }
}

fn respell_children(field: &'static Field, prior: &Value, proposed: &mut Value) {
    for child in &field.fields {
        if let Some(value) = proposed.get_mut(&child.name) {
            respell(child, prior.get(&child.name), value);
        }
    }
}
