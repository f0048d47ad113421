//! Joins the facts and the words of a kind into its fields.

#![allow(clippy::expect_used, clippy::panic, reason = "the files are built in, and a test loads them all")]

use std::collections::BTreeMap;

use serde::Deserialize;

use super::{ApiLine, Field, Form, Shape, Text, Unit};

/// One line of `catalog/facts/<kind>.json`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Fact {
    path: String,
    #[serde(rename = "type")]
    shape: Shape,
    #[serde(default)]
    list: bool,
    #[serde(default)]
    required: bool,
    #[serde(default)]
    nullable: bool,
    #[serde(default)]
    values: Vec<String>,
    min: Option<i64>,
    max: Option<i64>,
    pattern: Option<String>,
    api: Vec<ApiLine>,
}

/// One line of `catalog/words/*.toml`. The keys that are not explained here are those of [`Field`].
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Words {
    doc: String,
    name: Option<String>,
    keyword: Option<String>,
    off: Option<String>,
    form: Option<Form>,
    unit: Option<Unit>,
    text: Text,
    alias: bool,
    twins: Vec<String>,
    sensitive: bool,
    block: bool,
    default: Option<String>,
    needs: BTreeMap<String, String>,
    /// Corrects the specification.
    #[serde(rename = "type")]
    shape: Option<Shape>,
    /// Limits that HAProxy has and the specification lacks.
    min: Option<i64>,
    max: Option<i64>,
    pattern: Option<String>,
    /// The API keeps a 0 that HAProxy refuses.
    zero_is_unset: bool,
    /// A switch whose "disabled" is dropped or refused.
    on_only: bool,
    /// API lines that list the field and lose it.
    broken: Vec<ApiLine>,
    /// Why the field is not offered.
    skip: Option<String>,
}

/// Words by the dotted path of their field.
pub type Glossary = BTreeMap<String, Words>;

pub fn words(toml: &str) -> Glossary {
    toml::from_str(toml).expect("valid words")
}

/// The words for a line, where a switch can be turned off only by a keyword of its own.
pub fn line_words(toml: &str) -> Glossary {
    let mut glossary = words(toml);
    glossary.values_mut().for_each(|words| words.on_only = words.off.is_none());
    glossary
}

/// `glossaries` are tried in order, each for the paths that start with its prefix.
pub fn fields(facts: &str, glossaries: &[(&str, &Glossary)]) -> Vec<Field> {
    let facts: Vec<Fact> = serde_json::from_str(facts).expect("valid facts");
    let mut fields = Vec::new();
    for fact in facts {
        let path = fact.path.clone();
        // The children of a skipped object find no parent.
        let Some((siblings, key)) = siblings_of(&mut fields, &path) else { continue };
        let words = glossaries.iter().find_map(|(prefix, glossary)| glossary.get(path.strip_prefix(prefix)?));
        let words = words.unwrap_or_else(|| panic!("catalog/words has no entry for {path}"));
        if words.skip.is_none() {
            siblings.push(join(key, fact, words.clone()));
        }
    }
    fields
}

fn siblings_of<'a, 'p>(fields: &'a mut Vec<Field>, path: &'p str) -> Option<(&'a mut Vec<Field>, &'p str)> {
    match path.split_once('.') {
        Some((parent, rest)) => siblings_of(&mut fields.iter_mut().find(|field| field.key == parent)?.fields, rest),
        None => Some((fields, path)),
    }
}

fn join(key: &str, fact: Fact, words: Words) -> Field {
    Field {
        key: key.to_owned(),
        name: words.name.unwrap_or_else(|| key.replace('-', "_")),
        doc: words.doc,
        shape: match words.shape.unwrap_or(fact.shape) {
            Shape::Switch if words.on_only => Shape::On,
            shape => shape,
        },
        list: fact.list,
        required: fact.required,
        has_zero: fact.nullable && !words.zero_is_unset && fact.min.is_none_or(|min| min <= 0),
        values: fact.values,
        min: words.min.or(fact.min),
        max: words.max.or(fact.max),
        pattern: words.pattern.or(fact.pattern),
        api: fact.api.into_iter().filter(|line| !words.broken.contains(line)).collect(),
        keyword: words.keyword,
        off: words.off,
        form: words.form,
        unit: words.unit,
        text: words.text,
        alias: words.alias,
        twins: words.twins,
        sensitive: words.sensitive,
        block: words.block,
        default: words.default,
        needs: words.needs,
        fields: Vec::new(),
        matcher: std::sync::OnceLock::new(),
    }
}
