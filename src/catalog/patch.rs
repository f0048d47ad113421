//! An object's fields in the API's JSON, and changes to them.

use serde_json::Value as Json;

use super::field::{Field, Shape};

/// The fields of one object, as the API's JSON has them. Strings are as they stand in the file,
/// quotes included.
pub type Fields = serde_json::Map<String, Json>;

/// Applies a merge patch. Fields that the catalog does not know stay as they are.
pub fn merge(fields: &[Field], object: &mut Fields, patch: &Fields) {
    let patched = || {
        fields
            .iter()
            .filter_map(|field| Some((field, patch.get(&field.key)?)))
    };
    // The API reads one keyword into every field that spells it, and would write the old value
    // back from those that the patch does not name.
    for twin in patched().flat_map(|(field, _)| &field.twins) {
        object.remove(twin);
    }
    for (field, value) in patched() {
        let old = object.remove(&field.key);
        let new = match value {
            Json::Object(patch) if field.shape == Shape::Object => {
                let mut inner = if let Some(Json::Object(inner)) = old {
                    inner
                } else {
                    Fields::new()
                };
                merge(&field.fields, &mut inner, patch);
                let is_complete = field
                    .fields
                    .iter()
                    .all(|child| !child.required || inner.contains_key(&child.key));
                if is_complete && !inner.is_empty() {
                    inner.into()
                } else {
                    Json::Null
                }
            }
            other => other.clone(),
        };
        if !new.is_null() {
            object.insert(field.key.clone(), new);
        }
    }
}
