//! Carries a change over from the API's rendering of an object to the file's own lines.

use std::collections::BTreeMap;

use serde_json::Value as Json;

use crate::catalog::Field;
use crate::config::{Image, directive_of, meaning};
use crate::dataplane::Fields;
use crate::node::{Error, Key};

/// What the API writes for some fields that are unset. HAProxy refuses these lines.
const PLACEHOLDERS: &[&str] = &[
    "crt-base",
    "description",
    "format",
    "key-base",
    "log-tag",
    "maxlen 0",
    "size",
    "timeout connect",
    "timeout server",
];

/// The fields that `patch` unsets and `stored` still has.
pub fn lingering<'a>(fields: &'a [Field], patch: &Fields, stored: &Fields) -> Vec<&'a Field> {
    let check = |field: &'a Field| match (patch.get(&field.key), stored.get(&field.key)) {
        (Some(Json::Object(patch)), Some(Json::Object(stored))) => {
            lingering(&field.fields, patch, stored)
        }
        // A twin that is still set shows in this field too.
        _ if !field.twins.is_empty() => Vec::new(),
        (Some(Json::Null), Some(Json::String(text))) if !text.is_empty() && text != "disabled" => {
            vec![field]
        }
        (Some(Json::Null), Some(value))
            if *value == true || value.as_i64().is_some_and(|number| number != 0) =>
        {
            vec![field]
        }
        _ => Vec::new(),
    };
    fields.iter().flat_map(check).collect()
}

fn by_directive(image: &[String]) -> BTreeMap<String, Vec<String>> {
    let mut lines: BTreeMap<_, Vec<_>> = BTreeMap::new();
    image.iter().for_each(|line| {
        lines
            .entry(directive_of(line))
            .or_default()
            .push(line.clone())
    });
    // Comments and blank lines.
    lines.remove("");
    lines
}

/// `stored` is the object before the change. Gives `file`, with those directives replaced that the API renders differently in `changed` than in `unchanged`.
pub fn carry_over(
    key: &Key,
    file: &Image,
    mut unchanged: Image,
    mut changed: Image,
    patch: &Fields,
    stored: &Fields,
) -> Result<Image, Error> {
    // API 3.4 gives a FastCGI application this limit unasked.
    let invented =
        |line: &str| line == "option max-reqs 1" && patch.get("max_reqs").is_none_or(Json::is_null);
    for image in [&mut unchanged, &mut changed] {
        image.retain(|line| !PLACEHOLDERS.contains(&line.trim()) && !invented(line.trim()));
    }
    if file.is_empty() {
        return Ok(changed);
    }
    // A PUT leaves some unset fields as they were, such as a description.
    let cleared = lingering(key.kind.fields(), patch, stored);
    changed.retain(|line| {
        !cleared
            .iter()
            .any(|field| field.keyword == Some(directive_of(line)))
    });
    let (written, old, new) = (
        by_directive(file),
        by_directive(&unchanged),
        by_directive(&changed),
    );
    let lists: Vec<&str> = patch
        .keys()
        .filter_map(|name| Some(key.kind.field(name)?.rows?.keyword))
        .collect();
    let mut directives: Vec<&str> = old
        .keys()
        .chain(new.keys())
        .map(String::as_str)
        .chain(lists.iter().copied())
        .collect();
    directives.sort_unstable();
    directives.dedup();

    let mut image = file.clone();
    for directive in directives {
        let [written, old, new] = [&written, &old, &new]
            .map(|lines| lines.get(directive).map(Vec::as_slice).unwrap_or_default());
        // A list is owned whole, so nothing of its old lines has to survive.
        if !lists.contains(&directive) {
            if old == new {
                continue;
            }
            // With nothing in `old`, the API could not read the line at all, and the new value replaces it whole.
            let is_header = key.place.line.is_none() && directive == key.kind.keyword;
            if !old.is_empty()
                && !written.is_empty()
                && !is_header
                && !meaning::keeps_settings(written, old)
            {
                return Err(Error::Lossy {
                    place: key.place.clone(),
                    directive: directive.to_owned(),
                });
            }
        }
        let at = image
            .iter()
            .position(|line| directive_of(line) == directive)
            .unwrap_or(image.len());
        image.retain(|line| directive_of(line) != directive);
        image.splice(at..at, new.iter().cloned());
    }
    Ok(image)
}
