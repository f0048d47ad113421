//! Some fields have one path in API v2 and another in v3. The provider shows only the catalog's
//! path, so the JSON is rearranged on its way to and from the API.

use serde_json::Value as Json;

use super::api_line::ApiLine;
use super::field::{Field, Moved, Shape};
use super::kind::Kind;
use super::patch::Fields;

impl Kind {
    /// Rearranges an object from this API into the catalog's shape.
    pub fn to_catalog(&self, api: ApiLine, object: &mut Fields) {
        let moves = moves(self.fields(), "", api).into_iter();
        rearrange(
            object,
            moves
                .map(|(path, field, moved)| (moved.path.clone(), path, field.shape))
                .collect(),
        );
    }

    /// Rearranges an object in the catalog's shape for this API.
    pub fn to_api(&self, api: ApiLine, object: &mut Fields) {
        let moves = moves(self.fields(), "", api).into_iter();
        rearrange(
            object,
            moves
                .map(|(path, _, moved)| (path, moved.path.clone(), moved.shape))
                .collect(),
        );
    }
}

/// The fields that this API keeps at another path, each with its path in the catalog.
fn moves<'a>(
    fields: &'a [Field],
    prefix: &str,
    api: ApiLine,
) -> Vec<(String, &'a Field, &'a Moved)> {
    let mut found = Vec::new();
    for field in fields {
        match field
            .moved
            .as_ref()
            .filter(|moved| moved.on_v2 == (api.0 == 2))
        {
            Some(moved) => found.push((format!("{prefix}{}", field.key), field, moved)),
            None if !field.list && !field.fields.is_empty() => found.extend(moves(
                &field.fields,
                &format!("{prefix}{}.", field.key),
                api,
            )),
            None => {}
        }
    }
    found
}

/// Moves values within `object`. Each move holds the old path, the new path, and the shape that the
/// value must have there.
fn rearrange(object: &mut Fields, moves: Vec<(String, String, Shape)>) {
    let taken: Vec<_> = moves
        .into_iter()
        .filter_map(|(from, to, shape)| Some((take(object, &from)?, to, shape)))
        .collect();
    for (value, path, shape) in taken {
        let value = match (shape, value) {
            (Shape::Boolean, Json::String(state)) => (state == "enabled").into(),
            (Shape::Switch | Shape::On, Json::Bool(on)) => {
                if on { "enabled" } else { "disabled" }.into()
            }
            (_, value) => value,
        };
        put(object, &path, value);
    }
}

/// Removes the value at a dotted path, together with any object that this leaves empty.
fn take(object: &mut Fields, path: &str) -> Option<Json> {
    let Some((key, rest)) = path.split_once('.') else {
        return object.remove(path);
    };
    let inner = object.get_mut(key)?.as_object_mut()?;
    let value = take(inner, rest);
    if inner.is_empty() {
        object.remove(key);
    }
    value
}

fn put(object: &mut Fields, path: &str, value: Json) {
    match path.split_once('.') {
        None => drop(object.insert(path.to_owned(), value)),
        Some((key, rest)) => {
            if let Json::Object(inner) = object.entry(key).or_insert_with(|| Fields::new().into()) {
                put(inner, rest, value);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::catalog::GLOBAL;

    #[test]
    fn both_dialects_of_global_have_one_shape() {
        let ours = json!({"maxconn": 5, "daemon": true, "performance_options": {"spread_checks": 2}, "unknown": 1});
        let v2 = json!({"maxconn": 5, "daemon": "enabled", "spread_checks": 2, "unknown": 1});
        let v3 = json!({"daemon": true, "performance_options": {"maxconn": 5, "spread_checks": 2}, "unknown": 1});
        for (api, theirs) in [(ApiLine(2, 9), v2), (ApiLine(3, 2), v3)] {
            let mut object = theirs.as_object().unwrap().clone();
            GLOBAL.to_catalog(api, &mut object);
            assert_eq!(Json::from(object.clone()), ours);
            GLOBAL.to_api(api, &mut object);
            assert_eq!(Json::from(object), theirs);
        }
    }
}
