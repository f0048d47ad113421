//! Finds where in a resource's values the user wrote a line that HAProxy has refused.
//!
//! It looks only at the values, so it serves every resource type alike.

use std::fmt;

use crate::catalog::RULE_LISTS;
use crate::config::alerts::{Alert, FaultyLine};
use crate::config::{Extent, Header, words};
use crate::plugin::{Path, Value};

/// A place in the user's configuration.
#[derive(Clone, Debug, PartialEq)]
pub struct Spot {
    pub path: Path,
    /// The line within that value, from 1, if the value has several.
    pub line: Option<usize>,
}

impl Spot {
    /// The path for a diagnostic. The CLIs print all the source of that attribute, and a text of
    /// several lines may hold a password, so such a text gets none.
    pub fn diagnostic_path(&self) -> Path {
        match self.line {
            Some(_) => Path::default(),
            None => self.path.quotable(),
        }
    }
}

impl fmt::Display for Spot {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self.line {
            Some(number) => write!(out, "line {number} of `{}`", self.path),
            None => write!(out, "`{}`", self.path),
        }
    }
}

/// A string among the values, or one line of a string that has several.
struct Text<'a> {
    spot: Spot,
    text: &'a str,
    /// The last header above it in the same string.
    header: Option<Header<'a>>,
}

/// The alert's text, led in by where its fault is: in the user's words, or else in the file.
pub fn introduce(alert: &Alert, spot: Option<&Spot>) -> String {
    let text = alert.shown();
    match (spot, &alert.line) {
        (Some(spot), _) => format!("In {spot}: {text}"),
        (None, Some(line)) => format!("In the {}: {text}", line.place),
        (None, None) => text,
    }
}

/// Where `values` hold what the alert is about. It is `None` if the line is not made from them.
pub fn find(values: &Value, alert: &Alert) -> Option<Spot> {
    let line = alert.line.as_ref()?;
    let is_group = |name: &str| {
        values.get("name").as_str() == Some(name) && !values.get("parent_name").is_null()
    };
    if matches!(&line.place.extent, Extent::RuleGroup(name) if !is_group(name)) {
        return None;
    }
    let mut all = Vec::new();
    collect_texts(values, &Path::default(), &mut all);
    all.retain(|text| text.may_stand_in(line));
    if let Some(text) = most_alike(&all, line).or_else(|| respelled(&all, line, alert)) {
        return Some(text.spot.clone());
    }
    let (path, object) = object_of(values, line, &all)?;
    let mut own = Vec::new();
    collect_texts(object, &path, &mut own);
    let is_in_line = |text: &&Text| {
        let is_naming = ["id", "parent_name", "parent_type"]
            .map(Path::to)
            .contains(&text.spot.path);
        !is_naming && !text.text.is_empty() && line.text.contains(text.text.trim())
    };
    let holding = |quotation: &str| {
        let candidates = own.iter().filter(is_in_line);
        let holders = candidates.filter(|text| text.text.contains(quotation));
        holders.min_by_key(|text| text.text.len())
    };
    // HAProxy goes from the line's keyword to the very word at fault.
    let mut quotations = alert.quotations().into_iter().rev();
    let spot = quotations.find_map(holding).map(|text| text.spot.clone());
    spot.or((path != Path::default()).then_some(Spot { path, line: None }))
}

fn collect_texts<'a>(value: &'a Value, path: &Path, texts: &mut Vec<Text<'a>>) {
    let is_top = *path == Path::default();
    for (name, inner) in value.entries() {
        // The entries of a map stand right below an attribute, and so do their keys in a path.
        let is_map = !is_top && is_map(path, value);
        let path = if is_map {
            path.key(name)
        } else {
            path.attribute(name)
        };
        collect_texts(inner, &path, texts);
    }
    for (index, inner) in value.elements().iter().enumerate() {
        collect_texts(inner, &path.index(index), texts);
    }
    let (whole, mut header) = (value.as_str().unwrap_or_default(), None);
    for (text, number) in whole.lines().zip(1..) {
        let line = whole.contains('\n').then_some(number);
        header = line.and(Header::parse(text)).or(header);
        texts.push(Text {
            spot: Spot {
                path: path.clone(),
                line,
            },
            text,
            header: header.clone(),
        });
    }
}

/// Terraform sends an object with all its attributes, of which some are null. A map has no such
/// entries, and stands right below the top.
fn is_map(path: &Path, value: &Value) -> bool {
    let is_attribute = !path.to_string().contains(['.', '[']);
    is_attribute && value.entries().all(|(_, inner)| !inner.is_null())
}

impl Text<'_> {
    /// Whether neither a header above it nor its key says that it stands in another section.
    fn may_stand_in(&self, line: &FaultyLine) -> bool {
        let section = &line.place.section;
        let path = self.spot.path.to_string();
        let key = path.split('"').nth(1).filter(|_| self.spot.line.is_some());
        let header = self.header.clone().or(key.and_then(Header::parse));
        header.is_none_or(|header| {
            header.keyword == section.keyword && header.name.is_none_or(|it| it == section.name)
        })
    }
}

/// The text that is this very line in HAProxy's language. The API may have reordered its words.
fn most_alike<'a>(texts: &'a [Text<'a>], line: &FaultyLine) -> Option<&'a Text<'a>> {
    let sorted_words = |text: &str| {
        let words = words::split(text).words.into_iter();
        let mut words = Vec::from_iter(words.map(words::unquote));
        words.sort_unstable();
        words
    };
    let (keyword, wanted) = (words::keyword_of(&line.text), sorted_words(&line.text));
    let alike = texts
        .iter()
        .filter(|it| words::keyword_of(it.text) == keyword);
    alike.into_iter().find(|it| sorted_words(it.text) == wanted)
}

/// The line of a text that the API has written with other words. It has the same keyword, and what
/// the alert quotes.
fn respelled<'a>(texts: &'a [Text<'a>], line: &FaultyLine, alert: &Alert) -> Option<&'a Text<'a>> {
    let keyword = words::keyword_of(&line.text);
    let is_alike = |it: &&Text| it.spot.line.is_some() && words::keyword_of(it.text) == keyword;
    let alike = Vec::from_iter(texts.iter().filter(is_alike));
    let holding = |quotation: &str| {
        let at_position = alike.get(line.position).into_iter();
        at_position
            .chain(&alike)
            .find(|it| it.text.contains(quotation))
            .copied()
    };
    let mut quotations = alert.quotations().into_iter().rev();
    quotations.find_map(holding)
}

/// The rule or the entry that the line is made from, or else all of `values` if they name its
/// object.
fn object_of<'a>(
    values: &'a Value,
    line: &FaultyLine,
    texts: &[Text],
) -> Option<(Path, &'a Value)> {
    let (keyword, name) = (words::keyword_of(&line.text), line.place.name());
    let section = line.place.section.name.as_str();
    let is_named = |wanted: &str| wanted.is_empty() || texts.iter().any(|it| it.text == wanted);
    if values.is_null() || !is_named(section) {
        return None;
    }
    match &line.place.extent {
        Extent::RuleGroup(_) if is_named(name) => {
            let (list, _) = RULE_LISTS
                .iter()
                .find(|(_, kind)| kind.keyword == keyword)?;
            let rule = values.get(list).elements().get(line.position)?;
            Some((Path::to(list).index(line.position), rule))
        }
        Extent::RuleGroup(_) => None,
        Extent::Line(_) if !is_named(name) => values.entries().find_map(|(attribute, map)| {
            let entry = Some(map.get(name)).filter(|it| matches!(it, Value::Object(_)))?;
            Some((Path::to(attribute).key(name), entry))
        }),
        _ => Some((Path::default(), values)),
    }
}
