//! The attributes that say which object is meant: its name, its parent's name, and `parent_type`.

use crate::catalog::{Kind, Layout};
use crate::config::retired::{self, Retired};
use crate::config::{Document, Place, SectionId};
use crate::fleet::Key;
use crate::plugin::{Attribute, Diagnostics, Path, Type, Usage, Value};
use crate::provider::mapping::encode::template_hint;

const MAX_NAME_BYTES: usize = 1024;

/// How one resource names its object.
#[derive(Clone, Copy)]
pub struct Identity {
    /// The first word of the object's header, if it is a section.
    keyword: &'static str,
    /// The attribute that holds the name. A singleton and a pool have none.
    name: Option<&'static str>,
    /// The attribute that names the parent. Only `parent_name` comes with a `parent_type`.
    parent: &'static str,
    /// The values of `parent_type`, the default first. A section has none.
    parent_types: &'static [&'static str],
    /// What a name may hold besides letters, digits and `-_.:`.
    name_characters: &'static str,
}

pub fn id_attribute(description: &str) -> Attribute {
    Attribute::new("id", Type::String, Usage::Computed, description)
}

/// Checks a name that goes into the file as one bare word. `also` lists further characters to
/// allow.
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

/// The object of this kind that `value` names.
pub fn key_of(kind: &'static Kind, value: &Value) -> Key {
    let identity = Identity::of(kind);
    match kind.layout {
        Layout::Section | Layout::Singleton => Key::section(kind, identity.name_of(value)),
        _ => Key::line(kind, &identity.parent_of(value), identity.name_of(value)),
    }
}

impl Identity {
    pub fn of(kind: &Kind) -> Identity {
        Identity {
            keyword: kind.keyword,
            name: (kind.layout != Layout::Singleton).then_some(kind.key),
            parent: kind.parent_attribute,
            parent_types: kind.parents,
            name_characters: if kind.is_named_by_location {
                "*/@[],+"
            } else {
                ""
            },
        }
    }

    /// Something with a `name`, inside a section of one of these types.
    pub const fn inside(parent_types: &'static [&'static str]) -> Identity {
        Identity {
            keyword: "",
            name: Some("name"),
            parent: "parent_name",
            parent_types,
            name_characters: "",
        }
    }

    /// The same parent, for all of its lines together.
    pub fn without_name(self) -> Identity {
        Identity { name: None, ..self }
    }

    pub fn has_parent(self) -> bool {
        !self.parent_types.is_empty()
    }

    fn parent_type_attribute(self) -> Option<&'static str> {
        (self.has_parent() && self.parent == "parent_name").then_some("parent_type")
    }

    /// The attributes, from the outermost in.
    pub fn names(self) -> impl Iterator<Item = &'static str> {
        [
            self.parent_type_attribute(),
            self.has_parent().then_some(self.parent),
            self.name,
        ]
        .into_iter()
        .flatten()
    }

    /// The schema of the attributes, in which `about_name` describes the name.
    pub fn attributes(self, about_name: &str) -> Vec<Attribute> {
        let attribute = |name| match self.parent_types {
            [default, ..] if name == "parent_type" => {
                let description = format!(
                    "The kind of that section: `{}`. Default `{default}`.",
                    self.parent_types.join("`, `")
                );
                Attribute::new(name, Type::String, Usage::Defaulted, description)
            }
            _ if name == self.parent => Attribute::new(
                name,
                Type::String,
                Usage::Required,
                "The name of the section that it stands in.",
            ),
            _ => Attribute::new(name, Type::String, Usage::Required, about_name),
        };
        self.names().map(attribute).collect()
    }

    /// Checks whichever of the attributes are known.
    pub fn validate(self, config: &Value, report: &mut Diagnostics) {
        for (name, text) in self
            .names()
            .filter_map(|name| Some((name, config.get(name).as_str()?)))
        {
            if name != "parent_type" {
                check_name(
                    text,
                    if name == self.parent {
                        ""
                    } else {
                        self.name_characters
                    },
                    Path::to(name),
                    report,
                );
            } else if !self.parent_types.contains(&text) {
                let detail = format!(
                    "`parent_type` is {text:?}. Use one of: {}.",
                    self.parent_types.join(", ")
                );
                report.error(Path::to(name), "Invalid value", detail);
            }
        }
    }

    /// Fills in `parent_type` where the configuration leaves it out, and sets `id` to the name.
    pub fn complete(self, config: &Value, value: &mut Value) {
        if let (Some(name), Some(default)) = (
            self.parent_type_attribute()
                .filter(|name| config.get(name).is_null()),
            self.parent_types.first(),
        ) {
            value.set(name, *default);
        }
        if let Some(name) = self.name {
            value.set("id", value.get(name).clone());
        }
    }

    /// Whether the two values name different objects.
    pub fn differs(self, prior: &Value, planned: &Value) -> bool {
        let are_both_there = !prior.is_null() && !planned.is_null();
        are_both_there && self.import_id(prior) != self.import_id(planned)
    }

    /// The section that `values` name: their parent, or else their own.
    fn section_of(self, values: &Value) -> SectionId {
        match self.has_parent() {
            true => self.parent_of(values),
            false => SectionId::new(self.keyword, self.name_of(values)),
        }
    }

    /// `values` with the name that their section has been given, if it has been renamed. A retired
    /// copy under the old name keeps its lines, unless they are `planned` to have the new one.
    pub fn follow_rename(
        self,
        file: &Document,
        all_retired: &[Retired],
        values: &Value,
        planned: Option<&Value>,
    ) -> Option<Value> {
        let section = self.section_of(values);
        let is_gone = file.section(&section).is_none();
        if !is_gone && !all_retired.contains(&Retired::Lines(section.clone().into())) {
            return None;
        }
        let successor = retired::successor(file, &section)?;
        let is_wanted = planned.is_some_and(|planned| self.section_of(planned) == *successor);
        let (mut followed, name) = (values.clone(), successor.name.as_str());
        if self.has_parent() {
            followed.set(self.parent, name);
        } else {
            followed.set(self.name?, name);
            followed.set("id", name);
        }
        (is_gone || is_wanted || !self.has_parent()).then_some(followed)
    }

    pub fn name_of(self, value: &Value) -> &str {
        self.name
            .and_then(|name| value.get(name).as_str())
            .unwrap_or_default()
    }

    fn parent_type_of(self, value: &Value) -> &str {
        value
            .get("parent_type")
            .as_str()
            .or(self.parent_types.first().copied())
            .unwrap_or_default()
    }

    pub fn parent_of(self, value: &Value) -> SectionId {
        SectionId::new(
            &self.parent_type_of(value).replace('_', "-"),
            value.get(self.parent).as_str().unwrap_or_default(),
        )
    }

    /// The attributes for the object `name` in `section`, or for that section itself.
    pub fn at(self, section: &SectionId, name: &str) -> Value {
        let text = |attribute| match attribute {
            "parent_type" => section.keyword.replace('-', "_"),
            _ if attribute == self.parent => section.name.clone(),
            _ => name.to_owned(),
        };
        self.names()
            .map(|attribute| (attribute, text(attribute).into()))
            .collect()
    }

    /// Whether it can stand in this section.
    pub fn fits(self, section: &SectionId) -> bool {
        self.parent_types
            .contains(&section.keyword.replace('-', "_").as_str())
    }

    /// The attribute that names the parent, and the `parent_type` that holds where none is given.
    pub fn parent(self) -> Option<(&'static str, &'static str)> {
        Some((self.parent, self.parent_types.first()?))
    }

    /// The attribute that stands for `place`, which is the object or its parent.
    pub fn path_of(self, place: &Place) -> Path {
        let name = if self.has_parent() && !place.is_child() {
            Some(self.parent)
        } else {
            self.name
        };
        name.map(Path::to).unwrap_or_default()
    }

    /// Copies the attributes from one value to another, with the `id` that follows from them.
    pub fn copy(self, from: &Value, to: &mut Value) {
        self.names()
            .for_each(|name| to.set(name, from.get(name).clone()));
        self.complete(from, to);
    }

    pub fn import_id(self, value: &Value) -> String {
        let parent = self.has_parent().then(|| {
            [
                self.parent_type_of(value),
                value.get(self.parent).as_str().unwrap_or_default(),
            ]
        });
        parent
            .into_iter()
            .flatten()
            .chain(self.name.map(|_| self.name_of(value)))
            .collect::<Vec<_>>()
            .join("/")
    }

    /// The attributes from an import id. `last` is what the expected form calls its last part.
    pub fn parse_import_id(self, id: &str, last: &str, report: &mut Diagnostics) -> Option<Value> {
        let Some(name) = self.name else {
            return Some(Value::Object(Default::default()));
        };
        let parts = match (
            self.parent_types,
            id.splitn(3, '/').collect::<Vec<_>>().as_slice(),
        ) {
            ([], [only]) if !only.is_empty() => Some(vec![(name, *only)]),
            (types, [parent_type, parent, last])
                if types.contains(parent_type) && !last.is_empty() =>
            {
                Some(vec![
                    ("parent_type", *parent_type),
                    (self.parent, *parent),
                    (name, *last),
                ])
            }
            _ => None,
        };
        if parts.is_none() {
            let form = match self.parent_types.first() {
                Some(example) => format!(
                    "parent_type/parent_name/{last}, where parent_type is for example {example}"
                ),
                None => format!("the {last} alone"),
            };
            report.error(
                Path::default(),
                "Invalid import id",
                format!("{id:?} cannot be read. Write it as {form}."),
            );
        }
        Some(
            parts?
                .into_iter()
                .map(|(name, text)| (name, text.into()))
                .collect(),
        )
    }
}
