//! Server and bind lines. The input is four lines: a field's key, its new value, an address, and
//! the old line's options.

#![no_main]

use serde_json::{Value as Json, json};
use terraform_provider_haproxy::catalog::{BIND, Field, Kind, SERVER, Shape, Text};
use terraform_provider_haproxy::config::grammar::{read, write};
use terraform_provider_haproxy::config::{Document, words};

/// A value as validation hands it on. `None` for the forms that need a sibling or a syntax of their
/// own.
fn value(field: &Field, text: &str) -> Option<Json> {
    Some(match field.shape {
        _ if field.key == "name" || field.form.is_some() || field.list => return None,
        _ if field.is_host => {
            let is_name = text
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
            (!text.is_empty() && is_name || text.parse::<std::net::Ipv6Addr>().is_ok())
                .then_some(text)?
                .into()
        }
        _ if text.is_empty() => Json::Null,
        Shape::Boolean => true.into(),
        Shape::Switch if text == "off" => "disabled".into(),
        Shape::Switch | Shape::On => "enabled".into(),
        Shape::Integer | Shape::Duration | Shape::Size => text.parse::<u16>().ok()?.into(),
        Shape::Json => json!({ "note": text }),
        Shape::String if !field.values.is_empty() => field
            .values
            .iter()
            .find(|value| *value == text)?
            .as_str()
            .into(),
        Shape::String if field.text == Text::Argument => words::quote(text).into(),
        Shape::String | Shape::Object => return None,
    })
}

fn check(kind: &Kind, key: &str, text: &str, old: &str) {
    let before = read(kind, old);
    let Some((field, value)) = kind
        .field(key)
        .and_then(|field| Some((field, value(field, text)?)))
    else {
        return;
    };
    let edit = |line| {
        write(
            kind,
            "a",
            Some(line),
            json!({ key: value }).as_object().unwrap(),
        )
    };
    let new = edit(old);

    // HAProxy would not have started with an open quote, or with a last keyword that lacks its
    // argument.
    let probed = format!("{} id 77", words::split(old).words.join("\t"));
    if read(kind, &probed).get("id") != Some(&json!(77))
        || before.get("name").is_some_and(|name| name != "a")
    {
        return;
    }
    let after = read(kind, &new);
    if key != "port-range-end" || after.contains_key("port") {
        assert_eq!(after.get(key).unwrap_or(&Json::Null), &value, "{new}");
    }
    let is_related = |other: &Field| {
        other.key == "name"
            || other.keyword.is_some() && other.keyword == field.keyword
            || field.twins.contains(&other.key)
            || other.key == key
            || key == "port" && other.key == "port-range-end"
    };
    for other in kind.fields().iter().filter(|other| !is_related(other)) {
        let plain = |value: Option<&Json>| {
            value.map(|value| value.as_str().map_or(value.to_string(), words::unquote))
        };
        assert_eq!(
            plain(after.get(&other.key)),
            plain(before.get(&other.key)),
            "{}: {new}",
            other.key
        );
    }
    assert_eq!(edit(&new), new);
    assert_eq!(
        Document::parse(&format!("listen l\n{new}"))
            .places()
            .last()
            .unwrap()
            .name(),
        "a",
        "{new}"
    );
}

libfuzzer_sys::fuzz_target!(|input: &str| {
    let [key, text, address, options] = input.splitn(4, '\n').collect::<Vec<_>>()[..] else {
        return;
    };
    read(&SERVER, &format!("server a {address} {options}"));
    let is_plain = address.starts_with(char::is_alphanumeric)
        && address
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-.:".contains(c))
        && address.matches(':').count() < 2;
    if is_plain && !format!("{text}{options}").contains(|c: char| c.is_control() && c != '\t') {
        check(&SERVER, key, text, &format!("server a {address} {options}"));
        check(
            &BIND,
            key,
            text,
            &format!("bind {address} name a {options}"),
        );
    }
});
