//! The attributes that say which object is meant: `name`, `parent_type` and `parent_name`.

use super::encode::template_hint;
use crate::catalog::{Kind, Layout};
use crate::config_text::SectionId;
use crate::fleet::Key;
use crate::plugin::{Attribute, Diagnostics, Path, Type, Usage, Value};

const MAX_NAME_BYTES: usize = 1024;

/// In the order of an import id.
const ATTRIBUTES: [&str; 3] = ["parent_type", "parent_name", "name"];

/// The values of `parent_type`, the default first. None for a section.
pub fn parent_types(kind: &Kind) -> &'static [&'static str] {
    if let Layout::Line { parents } = kind.layout { parents } else { &[] }
}

pub fn id_attribute(description: &str) -> Attribute {
    Attribute::new("id", Type::String, Usage::Computed, description)
}

pub fn name_attribute(kind: &Kind) -> Attribute {
    Attribute::new("name", Type::String, Usage::Required, kind.field("name").map_or("", |field| &field.doc))
}

pub fn parent_attributes(kind: &Kind) -> Vec<Attribute> {
    let types = parent_types(kind);
    let Some(default) = types.first() else { return Vec::new() };
    let description = format!("The kind of that section: `{}`. Default `{default}`.", types.join("`, `"));
    vec![
        Attribute::new("parent_name", Type::String, Usage::Required, "The name of the section that it stands in."),
        Attribute::new("parent_type", Type::String, Usage::Defaulted, description),
    ]
}

/// Checks a name that goes into the file as one bare word. `also` lists further characters to allow.
pub fn check_name(name: &str, also: &str, path: Path, report: &mut Diagnostics) {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "-_.:".contains(c) || also.contains(c);
    let problem = if name.len() > MAX_NAME_BYTES {
        format!("`{path}` is longer than {MAX_NAME_BYTES} bytes. Shorten it.")
    } else if name.is_empty() || !name.chars().all(allowed) || name.chars().all(|c| c == '.') {
        format!(
            "{name:?} is no name that HAProxy takes. Use letters, digits, '-', '_', '.' and ':'.{}",
            template_hint(name)
        )
    } else {
        return;
    };
    report.error(path, "Invalid name", problem);
}

/// Checks whichever of the three attributes `config` has and knows.
pub fn validate(kind: &Kind, config: &Value, report: &mut Diagnostics) {
    // A bind without a name of its own goes by its address.
    let also = if kind.keyword == "bind" { "*/@[],+" } else { "" };
    for (name, also) in [("name", also), ("parent_name", "")] {
        config.get(name).as_str().into_iter().for_each(|text| check_name(text, also, Path::to(name), report));
    }
    let types = parent_types(kind);
    if let Some(given) = config.get("parent_type").as_str().filter(|given| !types.contains(given)) {
        report.error(
            Path::to("parent_type"),
            "Invalid value",
            format!("`parent_type` is {given:?}. Use one of: {}.", types.join(", ")),
        );
    }
}

/// Fills in `parent_type` where the configuration leaves it out.
pub fn default_parent_type(kind: &Kind, config: &Value, value: &mut Value) {
    if let (Value::Null, Some(default)) = (config.get("parent_type"), parent_types(kind).first()) {
        value.set("parent_type", *default);
    }
}

/// The attributes whose change replaces the object.
pub fn replaced(prior: &Value, planned: &Value) -> Vec<Path> {
    let differs = |name: &&str| !prior.is_null() && prior.get(name) != planned.get(name);
    ATTRIBUTES.into_iter().filter(differs).map(Path::to).collect()
}

pub fn parent_of(value: &Value) -> SectionId {
    let text = |name| value.get(name).as_str().unwrap_or_default();
    SectionId::new(&text("parent_type").replace('_', "-"), text("parent_name"))
}

pub fn key_of(kind: &'static Kind, value: &Value) -> Key {
    let name = value.get("name").as_str().unwrap_or_default();
    match kind.layout {
        Layout::Section { .. } => Key::section(kind, name),
        Layout::Line { .. } => Key::line(kind, &parent_of(value), name),
    }
}

/// The import id of the object that `value` names.
pub fn import_id(value: &Value) -> String {
    ATTRIBUTES.iter().filter_map(|name| value.get(name).as_str()).collect::<Vec<_>>().join("/")
}

/// The three attributes from an import id. `last` is what the form calls its last part.
pub fn parse_import_id(kind: &Kind, id: &str, last: &str, report: &mut Diagnostics) -> Option<Value> {
    let types = parent_types(kind);
    let (form, parts) = match types.first() {
        None => (last.to_owned(), (!id.is_empty() && !id.contains('/')).then(|| vec![("name", id)])),
        Some(example) => (
            format!("parent_type/parent_name/{last}, where parent_type is for example {example}"),
            match id.splitn(3, '/').collect::<Vec<_>>().as_slice() {
                [parent_type, parent, name] if types.contains(parent_type) && !name.is_empty() => {
                    Some(vec![("parent_type", *parent_type), ("parent_name", *parent), ("name", *name)])
                }
                _ => None,
            },
        ),
    };
    if parts.is_none() {
        report.error(Path::default(), "Invalid import id", format!("{id:?} cannot be read. Write it as {form}."));
    }
    Some(parts?.into_iter().map(|(name, text)| (name, text.into())).collect())
}

/// Copies those of the three attributes that `from` has.
pub fn copy(from: &Value, to: &mut Value) {
    for name in ATTRIBUTES.into_iter().filter(|name| !from.get(name).is_null()) {
        to.set(name, from.get(name).clone());
    }
}
