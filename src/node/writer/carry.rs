//! Carries a change over from the API's rendering of an object to the file's own lines.

use std::collections::BTreeMap;

use crate::config_text::{Image, directive_of, meaning};
use crate::dataplane::Object;
use crate::node::{Error, Key};

fn by_directive(image: &[String]) -> BTreeMap<String, Vec<String>> {
    let mut lines: BTreeMap<_, Vec<_>> = BTreeMap::new();
    image.iter().for_each(|line| lines.entry(directive_of(line)).or_default().push(line.clone()));
    // Comments and blank lines.
    lines.remove("");
    lines
}

/// `file`, with those directives replaced that the API renders differently in `changed` than in `unchanged`.
pub fn carry_over(
    key: &Key,
    file: &Image,
    unchanged: &Image,
    mut changed: Image,
    patch: &Object,
) -> Result<Image, Error> {
    // The API writes these with no value when they are unset, and HAProxy refuses that.
    changed.retain(|line| !matches!(line.trim(), "crt-base" | "key-base" | "log-tag"));
    if file.is_empty() {
        return Ok(changed);
    }
    // A PUT cannot clear a description.
    if patch.get("description").is_some_and(|description| description.is_null()) {
        changed.retain(|line| directive_of(line) != "description");
    }
    let (written, old, new) = (by_directive(file), by_directive(unchanged), by_directive(&changed));
    let lists: Vec<&str> = patch.keys().filter_map(|name| Some(key.kind.field(name)?.rows?.keyword)).collect();
    let mut directives: Vec<&str> =
        old.keys().chain(new.keys()).map(String::as_str).chain(lists.iter().copied()).collect();
    directives.sort_unstable();
    directives.dedup();

    let mut image = file.clone();
    for directive in directives {
        let [written, old, new] =
            [&written, &old, &new].map(|lines| lines.get(directive).map(Vec::as_slice).unwrap_or_default());
        // A list is owned whole, so nothing of its old lines has to survive.
        if !lists.contains(&directive) {
            if old == new || (written.is_empty() && new.is_empty()) {
                continue;
            }
            // With nothing in `old`, the API could not read the line at all, and the new value replaces it whole.
            let is_header = key.place.line.is_none() && directive == key.kind.keyword;
            if !old.is_empty() && !written.is_empty() && !is_header && !meaning::keeps_settings(written, old) {
                return Err(Error::Lossy { place: key.place.clone(), directive: directive.to_owned() });
            }
        }
        let at = image.iter().position(|line| directive_of(line) == directive).unwrap_or(image.len());
        image.retain(|line| directive_of(line) != directive);
        image.splice(at..at, new.iter().cloned());
    }
    Ok(image)
}
