//! `server` and `bind` lines, to and from the API's JSON, by the catalog's keywords.
//!
//! An edit keeps every word that it is not about. The API's own PUT rewrites the whole line, and
//! loses some.

use std::net::Ipv6Addr;

use serde_json::Value as Json;

use super::marks;
use super::words::{self, quote, unquote};
use crate::catalog::{Field, Fields, Form, Kind, Shape, Text, merge};

/// A line in pieces. Words are as written, quotes included.
#[derive(Default)]
struct Line {
    /// What stands before the address.
    head: Vec<String>,
    address: String,
    /// Each is a keyword and its arguments.
    settings: Vec<Vec<String>>,
    comment: Option<String>,
}

/// The fields of a line. A value that does not fit its field, such as a port from a variable, is
/// left out.
pub fn read(kind: &Kind, text: &str) -> Fields {
    Line::parse(kind, text).fields(kind)
}

/// `text`, or a new line if there is none, with a merge patch applied.
pub fn write(kind: &Kind, name: &str, text: Option<&str>, patch: &Fields) -> String {
    let head = || {
        if names_itself(kind) {
            vec![kind.keyword.to_owned()]
        } else {
            vec![kind.keyword.to_owned(), name.to_owned()]
        }
    };
    let mut line = text.map_or_else(
        || Line {
            head: head(),
            ..Line::default()
        },
        |text| Line::parse(kind, text),
    );
    let old = line.fields(kind);
    let mut new = old.clone();
    merge(kind.fields(), &mut new, patch);

    let mut changed: Vec<&Field> = patch
        .keys()
        .filter(|key| old.get(*key) != new.get(*key))
        .filter_map(|key| kind.field(key))
        .collect();
    // Unset first, since twins share their keywords.
    changed.sort_by_key(|field| new.contains_key(&field.key));
    for field in changed {
        match field.key.as_str() {
            "address" | "port" | "port-range-end" => {
                line.address = write_address(&line.address, &new, patch)
            }
            "metadata" => line.comment = new.get("metadata").map(Json::to_string),
            _ => line.set(kind, field, &new),
        }
    }
    if names_itself(kind) && !new.contains_key("name") && unquote(&line.address) != name {
        line.settings.insert(0, vec!["name".into(), name.into()]);
    }
    let comment = line
        .comment
        .map(|comment| format!(" # {comment}"))
        .unwrap_or_default();
    let words = line
        .head
        .into_iter()
        .chain([line.address])
        .chain(line.settings.into_iter().flatten());
    format!("  {}{comment}", words::join(&words.collect::<Vec<_>>()))
}

/// A bind's name is one of its settings, where a server's follows the keyword.
fn names_itself(kind: &Kind) -> bool {
    kind.field("name")
        .is_some_and(|field| field.keyword.is_some())
}

/// Whether a setting that starts with `word` belongs to `field`.
fn belongs(field: &Field, word: &str) -> bool {
    let first = |keyword: &Option<String>| {
        keyword
            .as_deref()
            .and_then(|keyword| keyword.split(' ').next())
            == word.split('(').next()
    };
    first(&field.keyword) || first(&field.off)
}

fn is_flag(field: &Field) -> bool {
    matches!(field.shape, Shape::Boolean | Shape::Switch | Shape::On)
}

/// Whether a word follows the field's keyword.
pub(super) fn takes_word(field: &Field) -> bool {
    !is_flag(field) || field.keyword.as_ref().is_some_and(|it| it.contains(' '))
}

impl Line {
    fn parse(kind: &Kind, text: &str) -> Line {
        let pieces = words::split(text);
        let mut words = pieces.words.into_iter().map(str::to_owned).peekable();
        let head = words
            .by_ref()
            .take(if names_itself(kind) { 1 } else { 2 })
            .collect();
        let address = words.next().unwrap_or_default();
        let mut settings = Vec::new();
        while let Some(word) = words.next() {
            let field = kind.fields().iter().find(|field| belongs(field, &word));
            let takes_word = field.is_some_and(takes_word);
            let mut setting = vec![word];
            setting.extend(words.next_if(|_| takes_word));
            // `source` is the one setting with clauses of its own.
            while let Some(clause) = words.next_if(|next| {
                field.is_some_and(|field| field.text == Text::Words)
                    && matches!(next.as_str(), "usesrc" | "interface")
            }) {
                setting.extend([clause].into_iter().chain(words.next()));
            }
            settings.push(setting);
        }
        Line {
            head,
            address,
            settings,
            comment: pieces.comment.map(str::to_owned),
        }
    }

    fn fields(&self, kind: &Kind) -> Fields {
        let mut object = read_address(&self.address);
        for (word, arguments) in self
            .settings
            .iter()
            .filter_map(|setting| setting.split_first())
        {
            for field in kind.fields().iter().filter(|field| belongs(field, word)) {
                let earlier = object.remove(&field.key);
                let value = read_setting(kind, field, word, &arguments.join(" "), earlier);
                object.extend(value.map(|value| (field.key.clone(), value)));
            }
        }
        for field in kind
            .fields()
            .iter()
            .filter(|field| field.form == Some(Form::Repeated) && !field.list)
        {
            object
                .get_mut(&field.key)
                .into_iter()
                .for_each(join_repeats);
        }
        let metadata = self
            .comment
            .as_deref()
            .and_then(|comment| serde_json::from_str::<Fields>(comment).ok());
        if let Some(mut metadata) = metadata {
            let had_keys = !metadata.is_empty();
            marks::strip(&mut metadata);
            if !had_keys || !metadata.is_empty() {
                object.insert("metadata".into(), metadata.into());
            }
        }
        object
    }

    /// Replaces the words of `field` by those for its value in `object`, in the same position.
    fn set(&mut self, kind: &Kind, field: &Field, object: &Fields) {
        let has_value = object.contains_key(&field.key);
        let twins = field
            .twins
            .iter()
            .filter(|_| has_value)
            .filter_map(|twin| kind.field(twin));
        let rivals: Vec<&Field> = twins.chain([field]).collect();
        let replaced = |setting: &Vec<String>| {
            setting
                .first()
                .is_some_and(|word| rivals.iter().any(|rival| belongs(rival, word)))
        };
        let at = self
            .settings
            .iter()
            .position(replaced)
            .unwrap_or(self.settings.len());
        self.settings.retain(|setting| !replaced(setting));
        // A parameter is written by the field whose value it follows.
        let owner = kind.fields().iter().find(|other| {
            parameter_index(field).is_some()
                && other.form.is_none()
                && other.keyword == field.keyword
        });
        self.settings
            .splice(at..at, write_setting(kind, owner.unwrap_or(field), object));
    }
}

fn parameter_index(field: &Field) -> Option<usize> {
    match field.form {
        Some(Form::Parameter1) => Some(0),
        Some(Form::Parameter2) => Some(1),
        _ => None,
    }
}

fn parameters<'a>(kind: &'a Kind, field: &'a Field) -> impl Iterator<Item = (usize, &'a Field)> {
    kind.fields()
        .iter()
        .filter(|other| other.keyword == field.keyword)
        .filter_map(|other| Some((parameter_index(other)?, other)))
}

fn read_setting(
    kind: &Kind,
    field: &Field,
    word: &str,
    argument: &str,
    earlier: Option<Json>,
) -> Option<Json> {
    let inside = |text: &str| Some(text.split_once('(')?.1.trim_end_matches(')').to_owned());
    match (field.shape, field.form) {
        (Shape::Boolean, _) => Some(true.into()),
        (Shape::Switch | Shape::On, _) => Some(
            if field.off.as_deref() == Some(word) {
                "disabled"
            } else {
                "enabled"
            }
            .into(),
        ),
        (_, Some(Form::Labelled)) => {
            Some(serde_json::json!({ "id": inside(word)?, "value": argument }))
        }
        (_, Some(Form::Repeated)) => {
            let mut list = if let Some(Json::Array(list)) = earlier {
                list
            } else {
                Vec::new()
            };
            list.push(argument.into());
            Some(list.into())
        }
        (_, Some(_)) => read_scalar(
            field,
            inside(argument)?.split(',').nth(parameter_index(field)?)?,
        ),
        _ if field.list => Some(argument.split(',').collect()),
        _ if parameters(kind, field).next().is_some() => {
            read_scalar(field, argument.split('(').next()?)
        }
        _ => read_scalar(field, argument),
    }
}

/// The API holds a bind's several `crt` as one word, with colons between.
fn join_repeats(list: &mut Json) {
    let words: Vec<&str> = list
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(Json::as_str)
        .collect();
    *list = match *words {
        [word] => word.into(),
        _ => quote(&words.into_iter().map(unquote).collect::<Vec<_>>().join(":")).into(),
    };
}

pub(super) fn read_scalar(field: &Field, text: &str) -> Option<Json> {
    let number = words::unquote_word(text);
    match (field.shape, field.measure()) {
        // In the file a bare size is in bytes, whatever the API counts in.
        (Shape::Size, Some((measure, unit))) => {
            measure.parse(&number, 1).map(|bytes| (bytes / unit).into())
        }
        (_, Some((measure, unit))) => measure.parse(&number, unit).map(Json::from),
        (Shape::Integer, _) => number.parse::<i64>().ok().map(Json::from),
        _ => Some(text.into()),
    }
}

fn write_scalar(field: &Field, value: &Json) -> String {
    match (value, value.as_i64().zip(field.measure())) {
        (_, Some((count, (measure, unit)))) => measure.format(count, unit),
        (Json::String(text), _) => text.clone(),
        (Json::Array(list), _) => list
            .iter()
            .map(|element| write_scalar(field, element))
            .collect::<Vec<_>>()
            .join(","),
        (other, _) => other.to_string(),
    }
}

fn write_setting(kind: &Kind, field: &Field, object: &Fields) -> Vec<Vec<String>> {
    let (Some(keyword), Some(value)) = (&field.keyword, object.get(&field.key)) else {
        return Vec::new();
    };
    let with = |argument: String| vec![keyword.clone(), argument];
    match (field.form, value) {
        _ if is_flag(field) && value == "disabled" => vec![field.off.iter().cloned().collect()],
        _ if is_flag(field) => vec![vec![keyword.clone()]],
        (Some(Form::Labelled), _) => {
            let part = |key| value.get(key).and_then(Json::as_str).unwrap_or_default();
            vec![vec![
                format!("{keyword}({})", part("id")),
                part("value").to_owned(),
            ]]
        }
        (Some(Form::Repeated), Json::Array(list)) => list
            .iter()
            .map(|element| with(write_scalar(field, element)))
            .collect(),
        (Some(Form::Repeated), Json::String(text)) => unquote(text)
            .split(':')
            .map(|part| with(quote(part).into()))
            .collect(),
        _ => {
            let mut given: Vec<_> = parameters(kind, field)
                .map(|(index, parameter)| {
                    (
                        index,
                        object
                            .get(&parameter.key)
                            .map(|value| write_scalar(parameter, value)),
                    )
                })
                .collect();
            given.sort();
            let given = given
                .into_iter()
                .map(|(_, text)| text.unwrap_or_default())
                .collect::<Vec<_>>()
                .join(",");
            match given.trim_end_matches(',') {
                "" => vec![with(write_scalar(field, value))],
                given => vec![with(format!("{}({given})", write_scalar(field, value)))],
            }
        }
    }
}

/// The host without brackets, and what follows the last colon. A socket path or a list of addresses
/// is all host.
fn split_address(address: &str) -> (String, Option<&str>) {
    let is_abstract = address.starts_with("abns@") || address.starts_with("abnsz@");
    let whole = address.contains(['/', ',']) || address.ends_with(']') || is_abstract;
    let (host, port) = address
        .rsplit_once(':')
        .filter(|_| !whole)
        .map_or((address, None), |(host, port)| (host, Some(port)));
    (
        if host.contains(',') {
            host.to_owned()
        } else {
            host.replace(['[', ']'], "")
        },
        port,
    )
}

pub(super) fn read_address(word: &str) -> Fields {
    let word = unquote(word);
    let (host, ports) = split_address(&word);
    let mut object = Fields::new();
    object.extend((!host.is_empty()).then(|| ("address".into(), host.into())));
    // A sign makes the port an offset from the client's.
    let ports = ports
        .filter(|ports| !ports.starts_with(['+', '-']))
        .into_iter()
        .flat_map(|ports| ports.split('-'));
    for (key, port) in ["port", "port-range-end"].into_iter().zip(ports) {
        object.extend(
            port.parse::<u16>()
                .ok()
                .map(|port| (key.into(), port.into())),
        );
    }
    object
}

fn write_address(old: &str, object: &Fields, patch: &Fields) -> String {
    let host = object
        .get("address")
        .and_then(Json::as_str)
        .unwrap_or_default();
    let (family, bare) = host.split_at(host.find('@').map_or(0, |at| at + 1));
    let host = if bare.parse::<Ipv6Addr>().is_ok() {
        format!("{family}[{bare}]")
    } else {
        host.to_owned()
    };
    let ports = match (object.get("port"), object.get("port-range-end")) {
        (Some(first), Some(last)) => format!(":{first}-{last}"),
        (Some(port), None) => format!(":{port}"),
        (None, _) if patch.contains_key("port") => String::new(),
        // An offset or a variable, which no field holds.
        (None, _) => split_address(&unquote(old))
            .1
            .map(|port| format!(":{port}"))
            .unwrap_or_default(),
    };
    // Only double quotes let HAProxy expand a variable.
    let mark = if old.contains('"') { "\"" } else { "" };
    format!("{mark}{host}{ports}{mark}")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::catalog::{ApiLine, BIND, SERVER};
    use crate::config::edit::Key;
    use crate::config::{Document, SectionId};

    fn edit(kind: &Kind, text: Option<&str>, patch: Json) -> String {
        write(kind, "a", text, patch.as_object().unwrap())
            .trim()
            .to_owned()
    }

    #[test]
    fn an_edit_keeps_every_other_word() {
        let line = "server a \"app:${PORT}\" odd-word 3 inter 2000 weight 1 no-check # rack 2";
        assert_eq!(
            edit(
                &SERVER,
                Some(line),
                json!({"address": "::1", "inter": 2000, "weight": 0, "check": "enabled"})
            ),
            "server a \"[::1]:${PORT}\" odd-word 3 inter 2000 weight 0 check # rack 2"
        );
        assert_eq!(
            edit(
                &SERVER,
                Some("server a h:+100 backup"),
                json!({"backup": null})
            ),
            "server a h:+100"
        );
        assert_eq!(
            edit(&BIND, Some("bind a ssl crt x crt y"), json!({"port": 1})),
            "bind a:1 name a ssl crt x crt y"
        );
    }

    fn sample(field: &Field) -> Json {
        let one = match field.shape {
            Shape::Boolean => json!(true),
            Shape::Switch | Shape::On => json!("enabled"),
            Shape::Integer | Shape::Duration | Shape::Size => {
                json!(
                    field
                        .values
                        .first()
                        .map_or(field.max.unwrap_or(2000).min(2000), |value| value
                            .parse()
                            .unwrap())
                )
            }
            Shape::Object => json!({"id": "0x20", "value": "x"}),
            Shape::Json => json!({"owner": "a # b"}),
            Shape::String => {
                let candidates = field
                    .values
                    .iter()
                    .map(String::as_str)
                    .chain(["600", "allow-dup-ip"]);
                json!(
                    candidates
                        .into_iter()
                        .find(|text| field.matcher().is_none_or(|pattern| pattern.is_match(text)))
                        .unwrap()
                )
            }
        };
        if field.list { json!([one]) } else { one }
    }

    /// The API renders each field in a transaction. Its line and ours must hold the same fields.
    #[test]
    fn every_field_is_written_and_read_as_the_api_does_it() -> anyhow::Result<()> {
        if testbed::needs_real_api() {
            return Ok(());
        }
        let bed = testbed::Bed::start(testbed::Options::with(
            "frontend f\n  bind 127.0.0.1:{port}\nbackend b\n",
        ))?;
        let (api, (major, minor)) = (bed.api(), bed.api_version());
        let started: Json =
            serde_json::from_str(&api.request("POST", "transactions?version=1", None)?.body)?;
        let within = format!("transaction_id={}", started["id"].as_str().unwrap());
        for (kind, parent_type, parent) in [(&SERVER, "backend", "b"), (&BIND, "frontend", "f")] {
            let path = api.children_path(parent_type, parent, &format!("{}s", kind.keyword), None);
            let path = format!(
                "{path}{}{within}",
                if path.contains('?') { '&' } else { '?' }
            );
            let mut sent = Vec::new();
            let offered = kind
                .fields()
                .iter()
                .filter(|field| field.key != "name" && field.works_on(ApiLine(major, minor)));
            for (field, value) in offered
                .flat_map(|field| {
                    [
                        Some((field, sample(field))),
                        field.off.as_ref().map(|_| (field, json!("disabled"))),
                    ]
                })
                .flatten()
            {
                let name = format!("n{}", sent.len());
                let mut fields =
                    json!({"address": "127.0.0.1", "port": 1, field.key.as_str(): value});
                if parameter_index(field).is_some() {
                    fields["quic-cc-algo"] = json!("cubic");
                }
                let ours = write(kind, &name, None, fields.as_object().unwrap());
                assert_eq!(read(kind, &ours)[&field.key], value, "{ours}");
                fields["name"] = json!(name);
                assert_eq!(
                    api.request("POST", &path, Some(&fields))?.status,
                    202,
                    "{fields}"
                );
                // The API writes nothing for the off form of an older spelling.
                sent.push((name, (!field.alias || value != "disabled").then_some(ours)));
            }
            let raw = api
                .request("GET", &format!("configuration/raw?{within}"), None)?
                .body;
            let text = serde_json::from_str::<Json>(&raw).map_or(raw, |envelope| {
                envelope["data"].as_str().unwrap().to_owned()
            });
            let document = Document::parse(&text);
            for (name, ours) in sent
                .into_iter()
                .filter_map(|(name, ours)| Some((name, ours?)))
            {
                let theirs = document
                    .image(&Key::line(kind, &SectionId::new(parent_type, parent), &name).place)
                    .remove(0);
                assert_eq!(read(kind, &theirs), read(kind, &ours), "{theirs}");
            }
        }
        Ok(())
    }

    #[test]
    fn unusual_forms_are_written_and_read() {
        let cases: [(&Kind, _, _); 3] = [
            (
                &BIND,
                json!({"address": "quic6@::", "port": 1, "port-range-end": 2, "quic-cc-algo": "cubic", "quic_cc_algo_max_window": 2048, "ssl_certificate": "x:y"}),
                "bind quic6@[::]:1-2 name a quic-cc-algo cubic(2m) crt x crt y",
            ),
            (
                &BIND,
                json!({"address": "/run/a:b.sock", "expose_fd_listeners": true, "mode": "600"}),
                "bind /run/a:b.sock name a expose-fd listeners mode 600",
            ),
            (
                &SERVER,
                json!({"address": "h", "metadata": {"a": "#"}, "set-proxy-v2-tlv-fmt": {"id": "0x20", "value": "'x y'"}, "source": "s usesrc client"}),
                "server a h set-proxy-v2-tlv-fmt(0x20) 'x y' source s usesrc client # {\"a\":\"#\"}",
            ),
        ];
        for (kind, fields, line) in cases {
            assert_eq!(edit(kind, None, fields.clone()), line);
            let mut read = read(kind, line);
            read.remove("name");
            assert_eq!(Json::from(read), fields);
        }
    }

    #[test]
    fn only_the_prefix_makes_an_abstract_socket() {
        assert_eq!(
            Json::from(read(&SERVER, "server a abns1.lan:80")),
            json!({"address": "abns1.lan", "port": 80})
        );
        assert_eq!(
            Json::from(read(&SERVER, "server a abnsz@x:80")),
            json!({"address": "abnsz@x:80"})
        );
    }

    #[test]
    fn a_number_may_stand_in_quotes() {
        let read = read(
            &SERVER,
            r#"server a h weight "10" inter '2s' maxconn "$MAX""#,
        );
        assert_eq!(
            Json::from(read),
            json!({"address": "h", "weight": 10, "inter": 2000})
        );
    }

    #[test]
    fn a_final_backslash_does_not_swallow_a_new_setting() {
        let line = edit(&SERVER, Some(r"server a h cookie c\"), json!({"weight": 1}));
        assert_eq!(line, r"server a h cookie c\\ weight 1");
    }

    #[test]
    fn an_empty_part_of_a_list_does_not_swallow_the_next_keyword() {
        let line = edit(&BIND, Some("bind a"), json!({"ssl_certificate": "x::y"}));
        assert_eq!(line, "bind a crt x crt '' crt y");
    }
}
