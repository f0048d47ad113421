//! Carries a change over from the API's rendering of an object to the file's own lines.

use std::collections::{BTreeMap, HashSet};

use serde_json::Value as Json;

use super::change::Key;
use super::error::EditError;
use crate::catalog::{Field, Fields};
use crate::config::directive::{directive_of, in_block};
use crate::config::keywords::{self, Effect, Role};
use crate::config::meaning;
use crate::config::place::Image;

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

/// Each line with its directive. Comments have none, and neither have the lines of the API's
/// verbatim block, which are no field's.
fn with_directives(image: &[String]) -> Vec<(String, String)> {
    let label = |(is_verbatim, line): (bool, &str)| match is_verbatim {
        true => (String::new(), line.to_owned()),
        false => (directive_of(line), line.to_owned()),
    };
    in_block(image.iter().map(String::as_str))
        .map(label)
        .collect()
}

fn by_directive(image: &[String]) -> BTreeMap<String, Vec<String>> {
    let mut lines: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (directive, line) in with_directives(image) {
        lines.entry(directive).or_default().push(line);
    }
    lines.remove("");
    lines
}

/// The API keeps a line that it cannot read, below the one that it writes for the same setting.
/// That old line would win, so it is left out of `new`.
fn without_outvoting_lines(section: &str, old: &[String], new: &[String]) -> Vec<String> {
    let role_of = |line: &String| keywords::role_of(section, line, false);
    let fresh = new.iter().filter(|line| !old.contains(line));
    let fresh: Vec<Role> = fresh.filter_map(role_of).collect();
    let outvotes = |line: &&String| {
        let is_same_setting = |role: Role| {
            let replaces = |own: &Role| [own.effect, role.effect].contains(&Effect::LastWins);
            fresh
                .iter()
                .any(|own| own.writes == role.writes && replaces(own))
        };
        old.contains(line) && role_of(line).is_some_and(is_same_setting)
    };
    new.iter().filter(|line| !outvotes(line)).cloned().collect()
}

/// Where the API would put a directive that the object has not had. The user declares no place for
/// it, so any other would only be reported as a move by the file check.
///
/// `None` means last. That is also the place of a setting that has to override a line of `image`,
/// so that the file check refuses it if the API's order lets the other line win.
fn position_of_new(
    section: &str,
    lines: &[String],
    image: &[(String, String)],
    api_order: &[String],
) -> Option<usize> {
    let line = lines.first()?;
    let role_of = |line: &str| keywords::role_of(section, line, false);
    let role = role_of(line)?;
    let is_rival = |(_, other): &(String, String)| {
        role_of(other).is_some_and(|other| other.writes.iter().any(|it| role.writes.contains(it)))
    };
    if role.effect == Effect::LastWins && image.iter().any(is_rival) {
        return None;
    }
    let directive = directive_of(line);
    let later: HashSet<&String> = api_order
        .iter()
        .skip_while(|other| **other != directive)
        .filter(|other| !other.is_empty())
        .collect();
    image.iter().position(|(other, _)| later.contains(other))
}

/// Gives the object's lines in the `file`, with those directives replaced that the API renders
/// differently in `changed` than in `unchanged`. `stored` holds the fields before the change.
pub fn carry_over(
    key: &Key,
    file: &Image,
    mut unchanged: Image,
    mut changed: Image,
    patch: &Fields,
    stored: &Fields,
) -> Result<Image, EditError> {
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
    let api_order: Vec<String> = changed.iter().map(|line| directive_of(line)).collect();
    let mut seen = HashSet::from([""]);
    let directives = api_order
        .iter()
        .chain(old.keys())
        .map(String::as_str)
        .chain(lists.iter().copied())
        .filter(|directive| seen.insert(directive));

    let mut image = with_directives(file);
    for directive in directives {
        let [written, old, new] = [&written, &old, &new]
            .map(|lines| lines.get(directive).map(Vec::as_slice).unwrap_or_default());
        // A list is owned whole, so nothing of its old lines has to survive.
        if !lists.contains(&directive) {
            if old == new {
                continue;
            }
            // With nothing in `old` the API could not read the line, so the new value replaces it.
            let is_header = !key.place.is_child() && directive == key.kind.keyword;
            if !old.is_empty()
                && !written.is_empty()
                && !is_header
                && !meaning::keeps_settings(written, old)
            {
                return Err(EditError::Lossy {
                    place: key.place.clone(),
                    directive: directive.to_owned(),
                });
            }
        }
        let new = &without_outvoting_lines(&key.place.section.keyword, old, new);
        let at = image
            .iter()
            .position(|line| line.0 == directive)
            .or_else(|| position_of_new(&key.place.section.keyword, new, &image, &api_order))
            .unwrap_or(image.len());
        image.retain(|line| line.0 != directive);
        image.splice(
            at..at,
            new.iter().map(|line| (directive.to_owned(), line.clone())),
        );
    }
    Ok(image.into_iter().map(|(_, line)| line).collect())
}
