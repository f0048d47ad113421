//! How a kind's fields appear in Terraform: as attributes of their own, or as keys of `options`.

use serde_json::Value as Json;

use super::attributes::attribute;
use super::decode::{self, Reading};
use super::encode::{Encoder, quietly, unblocked};
use crate::catalog::{Field, Kind, SERVER, Shape};
use crate::fleet::Fields;
use crate::plugin::{Attribute, Path, Type, Usage, Value};

/// Terraform pays for each attribute on every instance, so only the common server settings are attributes.
const SERVER_ATTRIBUTES: &[&str] = &[
    "address",
    "port",
    "check",
    "inter",
    "weight",
    "fall",
    "rise",
    "fastinter",
    "downinter",
    "health_check_port",
    "check_ssl",
    "on_marked_down",
    "backup",
    "maintenance",
    "slowstart",
    "maxconn",
    "maxqueue",
    "cookie",
    "ssl",
    "verify",
    "ssl_cafile",
    "sni",
    "alpn",
    "resolvers",
    "resolve_prefer",
    "init_addr",
    "send_proxy",
    "send_proxy_v2",
];
const POOL_ENTRY_ATTRIBUTES: &[&str] = &[
    "address",
    "port",
    "weight",
    "check",
    "backup",
    "maintenance",
    "cookie",
];

/// Second names that SepehrImanian/haproxy has: kind, name, and the field that it stands for.
const SYNONYMS: &[(&str, &str, &str)] = &[("frontend", "backend", "default_backend")];

pub struct AttributeMapping {
    pub kind: &'static Kind,
    attributes: Vec<(&'static str, &'static Field)>,
    options: Vec<&'static Field>,
}

impl AttributeMapping {
    fn new(kind: &'static Kind, is_attribute: impl Fn(&str) -> bool) -> AttributeMapping {
        let (attributes, options): (Vec<_>, _) = kind
            .fields()
            .iter()
            .filter(|field| field.key != kind.key)
            .partition(|field| is_attribute(&field.name));
        let synonyms = SYNONYMS
            .iter()
            .filter(|synonym| synonym.0 == kind.name)
            .filter_map(|(_, name, key)| Some((*name, kind.field(key)?)));
        let attributes = attributes
            .into_iter()
            .map(|field| (field.name.as_str(), field))
            .chain(synonyms)
            .collect();
        AttributeMapping {
            kind,
            attributes,
            options,
        }
    }

    /// The mapping of a kind's own resource.
    pub fn of(kind: &'static Kind) -> AttributeMapping {
        AttributeMapping::new(kind, |name| {
            kind.name != SERVER.name || SERVER_ATTRIBUTES.contains(&name)
        })
    }

    /// One entry of a pool.
    pub fn pool_entry() -> AttributeMapping {
        AttributeMapping::new(&SERVER, |name| POOL_ENTRY_ATTRIBUTES.contains(&name))
    }

    /// What the entries of a pool inherit.
    pub fn pool_options() -> AttributeMapping {
        AttributeMapping::new(&SERVER, |_| false)
    }

    /// `usage` is `Optional` for a resource, and `Computed` for a data source.
    pub fn schema(&self, usage: Usage) -> Vec<Attribute> {
        let one = |(name, field): &(&str, &Field)| {
            let usage = match *name {
                "address" if usage == Usage::Optional && field.is_host => Usage::Required,
                _ if usage == Usage::Optional && field.required && field.default.is_none() => {
                    Usage::Required
                }
                "from" if usage == Usage::Optional && self.kind.inherits => Usage::Defaulted,
                _ => usage,
            };
            let mut attribute = attribute(name, field, usage);
            if *name != field.name {
                attribute.description = format!(
                    "Another name for `{}`. Set only one of the two.",
                    field.name
                );
            }
            attribute
        };
        let mut description =
            "Every other server setting, by name. Values are strings, and lists are comma-separated.".to_owned();
        if usage != Usage::Computed {
            description += &format!(
                " The names: {}.",
                self.options
                    .iter()
                    .map(|field| field.name.as_str())
                    .collect::<Vec<_>>()
                    .join(", ")
            );
        }
        let options = (!self.options.is_empty()).then(|| {
            Attribute::new(
                "options",
                Type::Map(Type::String.into()),
                usage,
                description,
            )
        });
        self.attributes.iter().map(one).chain(options).collect()
    }

    fn option(&self, name: &str) -> Option<&'static Field> {
        self.options
            .iter()
            .find(|field| field.name == name)
            .copied()
    }

    /// The fields that `value` owns, checked. `at` is where `value` stands.
    pub fn encode(&self, value: &Value, at: &Path, encoder: &mut Encoder) -> Fields {
        let mut object = Fields::new();
        for (name, field) in self
            .attributes
            .iter()
            .filter(|(name, _)| !value.get(name).is_null())
        {
            let path = at.attribute(name);
            let Some(json) = encoder.attribute(field, value.get(name), &path) else {
                continue;
            };
            if let Some((needed, setting)) = self.unmet_need(field, value) {
                let detail = format!(
                    "`{path}` has no effect without {needed} = {setting:?}, and is not sent. Add that, or remove it."
                );
                encoder
                    .report
                    .warning(path, "Setting has no effect", detail);
            } else if object.insert(field.key.clone(), json).is_some() {
                encoder.invalid(
                    &path,
                    format!(
                        "is another name for `{}`. Set only one of the two.",
                        field.name
                    ),
                );
            }
        }
        for (name, text) in value.get("options").entries() {
            let path = at.attribute("options").key(name);
            match self.option(name) {
                Some(field) => object.extend(
                    encoder
                        .attribute(field, &from_option(field, text), &path)
                        .map(|json| (field.key.clone(), json)),
                ),
                None => encoder.invalid(&path, self.no_such_option(name)),
            }
        }
        self.check_address(&object, at, encoder);
        object
    }

    /// The fields that `value` owns, where it has been checked before.
    pub fn owned(&self, value: &Value) -> Fields {
        self.encode(value, &Path::default(), &mut Encoder::default())
    }

    fn unmet_need(
        &self,
        field: &'static Field,
        value: &Value,
    ) -> Option<(&'static String, &'static String)> {
        field.needs.iter().find(|(name, setting)| {
            value.get(name).is_known() && value.get(name).as_str() != Some(setting)
        })
    }

    fn no_such_option(&self, name: &str) -> String {
        if name == "name"
            || self
                .attributes
                .iter()
                .any(|(attribute, _)| *attribute == name)
        {
            return format!("has an attribute of its own. Write `{name} = ...` outside `options`.");
        }
        let names = self.kind.fields().iter().map(|field| &field.name);
        let nearest = names
            .min_by_key(|known| strsim::damerau_levenshtein(name, known))
            .map_or("", String::as_str);
        format!(
            "is no server setting. The nearest is `{nearest}`; the description of `options` lists them all."
        )
    }

    fn check_address(&self, object: &Fields, at: &Path, encoder: &mut Encoder) {
        let Some(address) = object.get("address") else {
            return;
        };
        let set = |key| object.get(key).is_some_and(|value| !value.is_null());
        let text = address.as_str().unwrap_or_default();
        if self.kind.keyword == SERVER.keyword && (text.is_empty() || text.contains(',')) {
            encoder.invalid(
                &at.attribute("address"),
                "must be one address. Give an IP address, a host name or a socket path.",
            );
        } else if text.contains(['/', ',']) && set("port") {
            encoder.invalid(
                &at.attribute("address"),
                "is a socket path or a list, which takes no `port`. For a host, give it without a scheme or a mask.",
            );
        }
    }

    /// All that `object` holds, without nulls.
    pub fn decode(&self, object: &Fields, reading: Reading) -> Value {
        let read = |field: &Field| {
            let taken = object.contains_key(&field.key)
                && reading.takes(field, self.kind.fields().iter(), |key| {
                    object.contains_key(key)
                });
            Some(decode::decode(
                field,
                object.get(&field.key).filter(|_| taken),
                reading,
            ))
            .filter(|value| !value.is_null())
        };
        let named = self
            .attributes
            .iter()
            .filter(|(name, field)| *name == field.name || matches!(reading, Reading::Everything));
        let mut value: Value = named
            .filter_map(|(name, field)| Some((*name, read(field)?)))
            .collect();
        // A map cannot be sensitive in part, so a secret is in it only where the user has put it there.
        let options = self.options.iter().filter(|field| !field.sensitive);
        let options: Value = options
            .filter_map(|field| Some((field.name.as_str(), to_option(&read(field)?).into())))
            .collect();
        if options.entries().next().is_some() {
            value.set("options", options);
        }
        // As in `bind :80`.
        if self.kind.field("address").is_some() && value.get("address").is_null() {
            value.set("address", "");
        }
        value
    }

    /// Brings the configured parts of `state` in line with `live`.
    pub fn refresh(&self, state: &mut Value, live: &Fields) {
        for (name, field) in &self.attributes {
            if !unblocked(field, state.get(name)).is_null()
                && self.unmet_need(field, state).is_none()
            {
                state.set(
                    name,
                    decode::refresh(field, state.get(name), live.get(&field.key)),
                );
            }
        }
        let drifted = |(name, text): (&str, &Value)| {
            let field = self.option(name)?;
            let (owned, live) = (
                quietly(field, &from_option(field, text))?,
                live.get(&field.key),
            );
            (!decode::same(field, Some(&owned), live)).then(|| {
                (
                    name.to_owned(),
                    to_option(&decode::decode(field, live, Reading::Everything)),
                )
            })
        };
        let drifted: Vec<_> = state.get("options").entries().filter_map(drifted).collect();
        if let Some(options) = state.get_mut("options") {
            drifted
                .into_iter()
                .for_each(|(name, text)| options.set(&name, text));
        }
    }

    /// Keeps the prior spelling of whatever means the same.
    pub fn respell(&self, prior: &Value, proposed: &mut Value) {
        if prior.is_null() || prior == proposed {
            return;
        }
        for (name, field) in &self.attributes {
            proposed
                .get_mut(name)
                .into_iter()
                .for_each(|value| decode::respell(field, prior.get(name), value));
        }
        // Terraform takes a map's prior value only whole.
        let only_options = |value: &Value| {
            self.owned(&Value::from_iter([(
                "options",
                value.get("options").clone(),
            )]))
        };
        if !prior.get("options").is_null()
            && !proposed.get("options").is_null()
            && proposed.get("options").is_known()
        {
            let (old, new) = (only_options(prior), only_options(proposed));
            if old.keys().eq(new.keys()) && patch(self.kind.fields(), &old, &new).is_empty() {
                proposed.set("options", prior.get("options").clone());
            }
        }
    }
}

/// The merge patch from one set of owned fields to the next. What is no longer owned is unset.
pub fn patch(fields: &[Field], old: &Fields, new: &Fields) -> Fields {
    let nothing = Fields::new();
    let changed = |field: &Field| match (old.get(&field.key), new.get(&field.key)) {
        (None | Some(Json::Null), None) => None,
        (Some(Json::Object(old)), new @ (None | Some(Json::Object(_))))
            if field.shape == Shape::Object =>
        {
            let inner = patch(
                &field.fields,
                old,
                new.and_then(Json::as_object).unwrap_or(&nothing),
            );
            (!inner.is_empty()).then(|| inner.into())
        }
        (Some(_), None) => Some(Json::Null),
        (old, Some(new)) => {
            (old.is_none() || !decode::same(field, old, Some(new))).then(|| new.clone())
        }
    };
    fields
        .iter()
        .filter_map(|field| Some((field.key.clone(), changed(field)?)))
        .collect()
}

/// An option's text as the value that an attribute would have. Text that does not fit stays text, and is refused later.
pub fn from_option(field: &Field, value: &Value) -> Value {
    let Some(text) = value.as_str().filter(|text| !text.is_empty()) else {
        return value.clone();
    };
    match (field.shape, text) {
        _ if field.list => Value::List(text.split(',').map(|part| part.trim().into()).collect()),
        (Shape::Boolean | Shape::Switch | Shape::On, "true" | "enabled") => Value::Bool(true),
        (Shape::Boolean | Shape::Switch | Shape::On, "false" | "disabled") => Value::Bool(false),
        (Shape::Integer, _) => text.parse().map_or_else(|_| value.clone(), Value::Int),
        (Shape::Object, _) => {
            let parts = text
                .splitn(field.fields.len(), ',')
                .chain(std::iter::repeat(""));
            field
                .fields
                .iter()
                .zip(parts)
                .map(|(child, part)| (child.name.as_str(), part.into()))
                .collect()
        }
        _ => value.clone(),
    }
}

/// An unset value is the empty string.
fn to_option(value: &Value) -> String {
    match value {
        Value::Bool(flag) => flag.to_string(),
        Value::Int(number) => number.to_string(),
        Value::List(parts) => parts.iter().map(to_option).collect::<Vec<_>>().join(","),
        Value::Object(parts) => parts.values().map(to_option).collect::<Vec<_>>().join(","),
        other => other.as_str().unwrap_or_default().to_owned(),
    }
}
