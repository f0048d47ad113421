//! How a kind's fields appear in Terraform: as attributes of their own, or as keys of `options`.

use std::borrow::Cow;

use serde_json::Value as Json;

use super::attributes::attribute;
use super::combination::{self, Given};
use super::decode::{self, Reading};
use super::encode::{Encoder, quietly, unblocked};
use super::precedence;
use crate::catalog::{Field, Kind, SERVER, Shape};
use crate::fleet::Fields;
use crate::plugin::{Attribute, Path, Type, Usage, Value};

/// Each attribute slows Terraform down on every instance, so only the common server settings are
/// attributes. The others are keys of `options`.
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

/// The second names that SepehrImanian/haproxy has. Each row holds the kind, the second name, and
/// the key of the field that it stands for.
const SYNONYMS: &[(&str, &str, &str)] = &[("frontend", "backend", "default_backend")];

/// The attributes and options that stand for the fields of one kind.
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
            !kind.has_options_map || SERVER_ATTRIBUTES.contains(&name)
        })
    }

    /// The mapping of one entry of a pool.
    pub fn pool_entry() -> AttributeMapping {
        AttributeMapping::new(&SERVER, |name| POOL_ENTRY_ATTRIBUTES.contains(&name))
    }

    /// The mapping of a pool's `options`, which its entries inherit.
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
        self.encode_with_faults(value, at, encoder).0
    }

    /// As [`Self::encode`], and also gives the fields that are part of a refused combination.
    fn encode_with_faults(
        &self,
        value: &Value,
        at: &Path,
        encoder: &mut Encoder,
    ) -> (Fields, Vec<&'static Field>) {
        let (mut given, mut at_fault) = (Vec::<Given>::new(), Vec::new());
        for (field, path, setting) in self.settings(value, at, encoder) {
            let faults_before = encoder.bad_combinations;
            let json = encoder.attribute(field, &setting, &path);
            if encoder.bad_combinations > faults_before {
                at_fault.push(field);
            }
            let is_repeated = |other: &Given| other.field.key == field.key && other.json.is_some();
            // SepehrImanian/haproxy accepted its blocks without what they need, so that only warns.
            if let Some((needed, setting)) = unmet_need(field, value).filter(|_| field.block) {
                if json.is_some() {
                    let detail = format!(
                        "`{path}` has no effect without {needed} = {setting:?}, and is not sent. Add that, or remove it."
                    );
                    encoder
                        .report
                        .warning(path, "Setting has no effect", detail);
                }
            } else if json.is_some() && given.iter().any(is_repeated) {
                let name = &field.name;
                let problem = format!("is another name for `{name}`. Set only one of the two.");
                encoder.invalid(&path, problem);
            } else {
                given.push(Given { field, path, json });
            }
        }
        let faults = combination::faults(&given);
        at_fault.extend(faults.iter().filter_map(|fault| fault.field));
        encoder.refuse(faults);

        let mut object: Fields = given
            .into_iter()
            .filter_map(|given| Some((given.field.key.clone(), given.json?)))
            .collect();
        precedence::apply(self.kind.fields(), &mut object);
        self.check_address(&object, at, encoder);
        (object, at_fault)
    }

    /// Each attribute and option that `value` has, with its field and its path.
    fn settings<'a>(
        &self,
        value: &'a Value,
        at: &Path,
        encoder: &mut Encoder,
    ) -> Vec<(&'static Field, Path, Cow<'a, Value>)> {
        let mut settings = Vec::new();
        for (name, field) in &self.attributes {
            if !value.get(name).is_null() {
                settings.push((*field, at.attribute(name), Cow::Borrowed(value.get(name))));
            }
        }
        for (name, text) in value.get("options").entries() {
            let path = at.attribute("options").key(name);
            match self.option(name) {
                Some(field) => settings.push((field, path, Cow::Owned(from_option(field, text)))),
                None => encoder.invalid(&path, self.no_such_option(name)),
            }
        }
        settings
    }

    /// The fields that `value` owns, where it has been checked before.
    pub fn owned(&self, value: &Value) -> Fields {
        self.encode(value, &Path::default(), &mut Encoder::default())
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

    /// The attributes for all that `object` holds, without nulls.
    ///
    /// A file may hold a combination that a configuration is refused for. An import leaves those
    /// attributes out, so that its result is valid and their lines stay as they are.
    pub fn decode(&self, object: &Fields, reading: Reading) -> Value {
        let value = self.decode_all(object, reading);
        if !matches!(reading, Reading::ForImport(_)) {
            return value;
        }
        let (_, at_fault) =
            self.encode_with_faults(&value, &Path::default(), &mut Encoder::default());
        let mut rest = object.clone();
        // An older spelling would be read in place of the field that is left out.
        rest.retain(|key, _| {
            !at_fault
                .iter()
                .any(|field| field.key == *key || field.twins.contains(key))
        });
        if rest.len() == object.len() {
            value
        } else {
            self.decode(&rest, reading)
        }
    }

    fn decode_all(&self, object: &Fields, reading: Reading) -> Value {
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
        // A map cannot be sensitive in part, so `options` holds a secret only if the user wrote it.
        let options = self.options.iter().filter(|field| !field.sensitive);
        let options: Value = options
            .filter_map(|field| Some((field.name.as_str(), to_option(&read(field)?).into())))
            .collect();
        if options.entries().next().is_some() {
            value.set("options", options);
        }
        // The address is required, and is empty in a line such as `bind :80`.
        if self.kind.field("address").is_some() && value.get("address").is_null() {
            value.set("address", "");
        }
        value
    }

    /// Brings the configured parts of `state` in line with `live`.
    pub fn refresh(&self, state: &mut Value, live: &Fields) {
        let fields = self.kind.fields();
        let has_precedence = fields.iter().any(precedence::can_lose);
        let owned = if has_precedence {
            self.owned(state)
        } else {
            Fields::new()
        };
        for (name, field) in &self.attributes {
            let prior = state.get(name);
            if unblocked(field, prior).is_null() || unmet_need(field, state).is_some() {
                continue;
            }
            let stored = live.get(&field.key);
            let value = if precedence::is_overridden(field, &owned, live) {
                // The line is not in the file on purpose.
                continue;
            } else if precedence::is_defeated(fields, field, &owned, live) {
                // The line is in the file and has no effect, so the next plan must write it anew.
                Value::Null
            } else if field.leaves_codes_to.is_some() {
                decode::refresh_against(field, prior, owned.get(&field.key), stored)
            } else {
                decode::refresh(field, prior, stored)
            };
            state.set(name, value);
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

/// The name and value of a sibling that `field` needs and `object` is known not to have.
fn unmet_need<'a>(field: &'a Field, object: &Value) -> Option<(&'a String, &'a String)> {
    field.needs.iter().find(|(name, needed)| {
        let sibling = object.get(name);
        sibling.is_known() && sibling.as_str() != Some(needed)
    })
}

/// The merge patch from one set of owned fields to the next. What is no longer owned is unset.
pub fn patch(fields: &[Field], old: &Fields, new: &Fields) -> Fields {
    let nothing = Fields::new();
    let winner_changes = |field: &Field| {
        field
            .yields_to
            .iter()
            .any(|key| old.get(key) != new.get(key))
    };
    let changed = |field: &Field| match (old.get(&field.key), new.get(&field.key)) {
        // A line that yields to another may still be in the file, where it does no harm.
        (Some(Json::Null), None) if !field.written_above.is_empty() => Some(Json::Null),
        (None | Some(Json::Null), None) => None,
        // A line that yields may be in the file although the old fields did not ask for it.
        (_, Some(Json::Null)) if winner_changes(field) => Some(Json::Null),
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

/// An option's text as the value that an attribute would have. Text that does not fit stays text,
/// so that the encoder refuses it.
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

/// A value as an option's text. An unset value is the empty string.
fn to_option(value: &Value) -> String {
    match value {
        Value::Bool(flag) => flag.to_string(),
        Value::Int(number) => number.to_string(),
        Value::List(parts) => parts.iter().map(to_option).collect::<Vec<_>>().join(","),
        Value::Object(parts) => parts.values().map(to_option).collect::<Vec<_>>().join(","),
        other => other.as_str().unwrap_or_default().to_owned(),
    }
}
