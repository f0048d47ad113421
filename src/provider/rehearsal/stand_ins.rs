//! Fills in the planned values that are not known yet, so that the known ones can be rendered.

use crate::fleet::STAND_IN;
use crate::plugin::{Attribute, Diagnostics, Nesting, Path, Type, Usage, Value};
use crate::provider::registry::ResourceType;

/// A resource's planned values, with nothing unknown that the user sets.
pub struct Filled {
    /// An unknown text is [`STAND_IN`] here, and anything else that is unknown has its prior value.
    pub values: Value,
    /// Where the planned values are unknown.
    pub unknown: Vec<Path>,
    /// Some of those are no texts, so whole lines may be missing.
    pub lacks_lines: bool,
    /// The values make up a valid resource with a known name, so they can be rendered.
    pub is_usable: bool,
}

impl Filled {
    pub fn new(entry: &ResourceType, prior: &Value, planned: &Value) -> Filled {
        let mut filled = Filled {
            values: Value::Null,
            unknown: Vec::new(),
            lacks_lines: false,
            is_usable: true,
        };
        let mut values = planned.clone();
        filled.fill_object(
            &entry.schema().attributes,
            prior,
            &mut values,
            &Path::default(),
        );
        if !filled.unknown.is_empty() {
            let mut report = Diagnostics::default();
            entry.resource.validate(&values, &mut report);
            let names = entry
                .resource
                .identity()
                .into_iter()
                .flat_map(|it| it.names());
            let is_named = { names }.all(|name| planned.get(name).is_known());
            let lacks_required = entry.schema().attributes.iter().any(|attribute| {
                attribute.usage == Usage::Required && values.get(&attribute.name).is_null()
            });
            filled.is_usable = is_named && !lacks_required && !report.has_errors();
            filled.lacks_lines |= !filled.is_usable;
        }
        Filled { values, ..filled }
    }

    fn fill_object(
        &mut self,
        attributes: &[Attribute],
        prior: &Value,
        object: &mut Value,
        path: &Path,
    ) {
        let is_set_by_user =
            |it: &&Attribute| !matches!(it.usage, Usage::Computed | Usage::Defaulted);
        for Attribute { name, ty, .. } in attributes.iter().filter(is_set_by_user) {
            if let Some(value) = object.get_mut(name).filter(|value| !value.is_known()) {
                self.fill(ty, prior.get(name), value, path.attribute(name));
            }
        }
    }

    fn fill(&mut self, ty: &Type, prior: &Value, value: &mut Value, path: Path) {
        match (ty, value) {
            (Type::String, value @ Value::Unknown) => {
                *value = STAND_IN.into();
                self.unknown.push(path);
            }
            (_, value @ Value::Unknown) => {
                *value = prior.clone();
                self.unknown.push(path);
                self.lacks_lines |= !matches!(ty, Type::Number | Type::Bool);
            }
            (Type::Nested(Nesting::Single, attributes), object) => {
                self.fill_object(attributes, prior, object, &path)
            }
            (_, Value::List(elements)) => {
                let ty = element_type(ty);
                for (index, element) in elements.iter_mut().enumerate() {
                    let prior = prior.elements().get(index).unwrap_or(&Value::Null);
                    self.fill(&ty, prior, element, path.index(index));
                }
            }
            (_, Value::Object(entries)) => {
                let ty = element_type(ty);
                for (key, entry) in entries {
                    self.fill(&ty, prior.get(key), entry, path.key(key));
                }
            }
            _ => {}
        }
    }
}

fn element_type(collection: &Type) -> Type {
    match collection {
        Type::List(element) | Type::Map(element) => Type::clone(element),
        Type::Nested(_, attributes) => Type::Nested(Nesting::Single, attributes.clone()),
        other => other.clone(),
    }
}
