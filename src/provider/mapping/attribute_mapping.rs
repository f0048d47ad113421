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
        if self.kind.takes_traffic && (text.is_empty() || text.contains(',')) {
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

#[cfg(test)]
mod tests {
    use expect_test::{Expect, expect};
    use serde_json::json;

    use super::*;
    use crate::catalog::{ApiLine, BACKEND, BIND, DEFAULTS, FRONTEND};

    /// The string `"?"` stands for an unknown value.
    fn value(json: &Json) -> Value {
        match json {
            Json::Null => Value::Null,
            Json::Bool(flag) => Value::Bool(*flag),
            Json::Number(number) => Value::Int(number.as_i64().unwrap()),
            Json::String(text) if text == "?" => Value::Unknown,
            Json::String(text) => text.as_str().into(),
            Json::Array(list) => Value::List(list.iter().map(value).collect()),
            Json::Object(object) => object.iter().map(|(key, own)| (key, value(own))).collect(),
        }
    }

    /// Compares the errors of each configuration, or else the fields that it owns.
    fn check(kind: &'static Kind, configurations: &[Json], expected: Expect) {
        let mut text = String::new();
        for configuration in configurations {
            let mut encoder = Encoder::default();
            let mapping = AttributeMapping::of(kind);
            let owned = mapping.encode(&value(configuration), &Path::default(), &mut encoder);
            if !encoder.report.has_errors() {
                text += &format!("{}\n", Json::from(owned));
            }
            for error in encoder.report.0 {
                text += &format!("{}\n", error.detail);
            }
        }
        expected.assert_eq(&text);
    }

    #[test]
    fn a_test_implies_if_and_a_cond_needs_a_test() {
        let rule = |rule| json!({"stats_options": {"stats_http_requests": [rule]}});
        let configurations = [
            rule(json!({"type": "deny", "cond_test": "far"})),
            rule(json!({"type": "deny", "cond": "unless", "cond_test": "near"})),
            rule(json!({"type": "deny", "cond": "if", "cond_test": " "})),
            rule(json!({"type": "deny", "cond": "if", "cond_test": "?"})),
            rule(json!({"type": "deny", "realm": "staff"})),
            json!({"stats_options": {"stats_admin": true, "stats_admin_cond_test": "near"}}),
        ];
        check(
            &BACKEND,
            &configurations,
            expect![[r#"
            {"stats_options":{"stats_http_requests":[{"cond":"if","cond_test":"far","type":"deny"}]}}
            {"stats_options":{"stats_http_requests":[{"cond":"unless","cond_test":"near","type":"deny"}]}}
            `stats_options.stats_http_requests[0].cond_test` is empty, so its line would apply to all traffic. If that is meant, set it to null.
            `stats_options.stats_http_requests[0].cond` has no effect without `cond_test`. Add that, or remove it.
            {"stats_options":{"stats_http_requests":[{"cond":"if","type":"deny"}]}}
            `stats_options.stats_http_requests[0].realm` has no effect without type = "auth". Set that, or remove it.
            {"stats_options":{"stats_admin":true,"stats_admin_cond":"if","stats_admin_cond_test":"near"}}
        "#]],
        );
    }

    #[test]
    fn a_line_has_the_attributes_of_its_action() {
        let configurations = [
            json!({"http_checks": [{"type": "expect", "match": "status", "uri": "/up"}]}),
            json!({"http_checks": [{"type": "expect", "match": "status", "pattern": "?"}]}),
            json!({"http_checks": [{"type": "?", "uri": "/up"}]}),
            json!({"http_checks": [{"type": "send"}]}),
            json!({"filters": [{"type": "compression", "cache_name": "pages"}]}),
            json!({"filters": [{"type": "compression", "trace_hexdump": false}]}),
            json!({"log_targets": [{"address": "stdout"}]}),
        ];
        check(
            &BACKEND,
            &configurations,
            expect![[r#"
            `http_checks[0].uri` has no effect on this `http-check expect` line. Remove it. The line takes: match, pattern, [exclamation_mark], [min_recv], [ok_status], [error_status], [tout_status], [on_success], [on_error], [status_code], [check_comment].
            `http_checks[0].pattern` is missing, and this `http-check expect` line needs it. Set it. The line takes: match, pattern, [exclamation_mark], [min_recv], [ok_status], [error_status], [tout_status], [on_success], [on_error], [status_code], [check_comment].
            {"http_checks":[{"match":"status","type":"expect"}]}
            {"http_checks":[{"uri":"/up"}]}
            `http_checks[0]` needs at least one of `method`, `uri`, `uri_log_format`, `version`, `headers`, `body`, `body_log_format`. Set one.
            `filters[0].cache_name` has no effect on this `filter compression` line. Remove it. The action takes no attributes of its own.
            {"filters":[{"type":"compression"}]}
            `log_targets[0].facility` is missing, and this `log` line needs it. Set it. The line takes: address, facility, [length], [format], [sample_range], [sample_size], [profile], [level], [minlevel]; or global; or nolog.
        "#]],
        );
    }

    #[test]
    fn two_attributes_cannot_set_the_same_thing() {
        let page = json!({"code": 503, "file": "/busy"});
        let backends = [
            json!({"adv_check": "httpchk", "external_check": true}),
            json!({"adv_check": "httpchk", "mysql_check_params": {"username": "probe"}}),
            json!({"http_connection_mode": "httpclose", "http_keep_alive": true}),
            json!({"http_connection_mode": "httpclose", "httpclose": true}),
            json!({"error_files": [page, page]}),
            json!({"error_files": [page], "http_error_rules": [{"status": 503}]}),
        ];
        check(
            &BACKEND,
            &backends,
            expect![[r#"
            `external_check` sets the kind of health check, and so does `adv_check`. HAProxy would follow only one of them, so remove the other.
            `mysql_check_params` has no effect without adv_check = "mysql-check". Set that, or remove it.
            `http_connection_mode` sets the connection mode, and so does `http_keep_alive`. HAProxy would follow only one of them, so remove the other.
            {"http_connection_mode":"httpclose","httpclose":"enabled"}
            `error_files` sets the answer for status 503 twice. Keep one of the two.
            `http_error_rules` sets the answer for status 503, and so does `error_files`. HAProxy would follow only one of them, so remove the other.
        "#]],
        );
        let binds = [
            json!({"tlsv12": true, "force_tlsv12": true}),
            json!({"tlsv12": true, "ssl_min_ver": "TLSv1.3"}),
            json!({"tlsv10": false, "tlsv11": false, "ssl_max_ver": "TLSv1.2"}),
        ];
        check(
            &BIND,
            &binds,
            expect![[r#"
            {"force_tlsv12":true,"tlsv12":"enabled"}
            `tlsv12` sets the lowest TLS version, and so does `ssl_min_ver`. HAProxy would follow only one of them, so remove the other.
            {"ssl_max_ver":"TLSv1.2","tlsv10":"disabled","tlsv11":"disabled"}
        "#]],
        );
    }

    #[test]
    fn the_less_specific_setting_is_left_out() {
        let configurations = [
            json!({"httplog": true, "log_format": "%ci"}),
            json!({"httplog": true, "httpslog": true}),
            json!({"tcpka": true, "clitcpka": false}),
            json!({
                "error_files": [{"code": 503, "file": "/busy"}],
                "errorfiles_from_http_errors": [
                    {"name": "some", "codes": [404, 503]},
                    {"name": "none", "codes": [503]},
                ],
            }),
        ];
        check(
            &FRONTEND,
            &configurations,
            expect![[r#"
            {"clflog":null,"httplog":null,"httpslog":null,"log_format":"%ci","tcplog":null}
            {"httplog":null,"httpslog":"enabled"}
            {"clitcpka":"disabled","tcpka":null}
            {"error_files":[{"code":503,"file":"/busy"}],"errorfiles_from_http_errors":[{"codes":[404],"name":"some"}]}
        "#]],
        );
    }

    #[test]
    fn a_file_with_both_log_lines_is_drift_only_where_the_stock_format_wins() {
        let declared = json!({"httplog": true, "log_format": "%ci"});
        let refreshed = |kind| {
            let mut state = value(&declared);
            AttributeMapping::of(kind).refresh(&mut state, declared.as_object().unwrap());
            state
        };
        assert_eq!(refreshed(&DEFAULTS), value(&declared));
        assert_eq!(
            refreshed(&FRONTEND),
            value(&json!({"httplog": true, "log_format": null}))
        );
    }

    #[test]
    fn an_import_leaves_out_what_a_configuration_could_not_have() {
        let live = json!({
            "retries": 2,
            "error_files": [{"code": 503, "file": "/busy"}],
            "errorloc302": {"code": 503, "url": "/busy"},
        });
        let reading = Reading::ForImport(ApiLine(3, 2));
        let state = AttributeMapping::of(&BACKEND).decode(live.as_object().unwrap(), reading);
        let names: Vec<&str> = state.entries().map(|(name, _)| name).collect();
        assert_eq!(names, ["error_files", "retries"]);
    }
}
