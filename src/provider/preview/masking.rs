//! Keeps secrets out of a preview, which is made to be posted where many can read it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use serde_json::Value as Json;

use super::saved_plan::{PlannedResource, SavedPlan};
use crate::config::secrets::{Secrets, without_credentials};
use crate::config::{Document, Header, SectionId, words};
use crate::fleet::{Item, STAND_IN};
use crate::plugin::Value;

const HIDDEN: &str = "(sensitive)";

/// These words of a sensitive value give nothing away, and stand in many other lines.
const SYNTAX: [&str; 9] = ["{", "}", "!{", "if", "unless", "or", "||", "-i", "-m"];

/// These stand in the marks on our lines.
const OUR_WORDS: [&str; 5] = ["terraform", "rules", "priority", "slot", "from"];

/// Hides what HAProxy's keywords show to be secret, and every word of a value that Terraform marks
/// as sensitive. The API may reorder a value's words, so looking for the whole would miss some.
pub struct Mask {
    of_files: Secrets,
    /// The sensitive words of the resources that have lines in each section.
    by_section: HashMap<SectionId, Secrets>,
    /// Those that may stand in any section.
    anywhere: Secrets,
    /// All of them together.
    of_plan: Secrets,
    /// For each section with a sensitive value, the pieces of all that the plan says of it. A node
    /// may have another secret in that value's place, which shows only by not being among them.
    accounted_for: HashMap<SectionId, Vec<Arc<HashSet<String>>>>,
}

/// The runs of letters and digits in a text.
fn pieces(text: &str) -> impl Iterator<Item = &str> {
    let all = text.split(|it: char| !it.is_alphanumeric());
    all.filter(|piece| !piece.is_empty())
}

/// The sections in which a resource has lines, before or after.
fn sections_of(resource: &PlannedResource) -> HashSet<SectionId> {
    let items = [&resource.before, &resource.after].map(|it| resource.entry.resource.items(it));
    let section_of = |item: Item| match item {
        // A text's directives in `global` are items of a section of their own.
        Item::Lines(key) if key.place.section.keyword.starts_with("global") => {
            Some(SectionId::new("global", ""))
        }
        Item::Lines(key) => Some(key.place.section),
        _ => None,
    };
    items.into_iter().flatten().filter_map(section_of).collect()
}

/// The pieces of a value's texts and of its attributes' names, which mostly are HAProxy's keywords.
fn collect_pieces(value: &Value, all: &mut HashSet<String>) {
    match value {
        Value::String(text) => all.extend(pieces(text).map(str::to_owned)),
        Value::Int(number) => drop(all.insert(number.to_string())),
        _ => {}
    }
    for (name, inner) in value.entries().filter(|(_, inner)| !inner.is_null()) {
        all.extend(pieces(name).map(str::to_owned));
        collect_pieces(inner, all);
    }
    value
        .elements()
        .iter()
        .for_each(|it| collect_pieces(it, all));
}

impl Mask {
    pub fn new(files: &[&Document], plan: &SavedPlan) -> Mask {
        let mut by_section: HashMap<SectionId, HashSet<String>> = HashMap::new();
        let mut anywhere = HashSet::new();
        let resources = plan.resources.iter().chain(&plan.in_state);
        for resource in resources.filter(|it| !it.sensitive.is_empty()) {
            let secret_words =
                Vec::from_iter(resource.sensitive.iter().flat_map(|it| words_of(it)));
            let sections = sections_of(resource);
            // A resource with no name in the file may have lines in any section.
            if resource.entry.resource.identity().is_none() && !sections.is_empty() {
                anywhere.extend(secret_words.iter().cloned());
            }
            for section in sections {
                by_section
                    .entry(section)
                    .or_default()
                    .extend(secret_words.iter().cloned());
            }
        }
        let mut accounted_for: HashMap<SectionId, Vec<_>> = HashMap::new();
        for resource in plan.resources.iter().filter(|_| !by_section.is_empty()) {
            let mut sections = sections_of(resource);
            sections.retain(|id| by_section.contains_key(id));
            let mut own = HashSet::from(OUR_WORDS.map(str::to_owned));
            for values in [&resource.before, &resource.after] {
                collect_pieces(values, &mut own);
            }
            let shared = Arc::new(own);
            for id in sections {
                accounted_for.entry(id).or_default().push(shared.clone());
            }
        }
        Mask {
            accounted_for,
            of_files: Secrets::of_all(files),
            anywhere: Secrets::among(anywhere),
            of_plan: Secrets::among(by_section.values().flatten().cloned().collect()),
            by_section: by_section
                .into_iter()
                .map(|(id, it)| (id, Secrets::among(it)))
                .collect(),
        }
    }

    /// A message, which may quote any line.
    pub fn message(&self, text: &str) -> String {
        printable(&self.of_plan.mask(&self.of_files.mask(text)))
    }

    /// A line of a section, which the plan may remove.
    pub fn line(&self, section: &SectionId, line: &str, is_removed: bool) -> String {
        let known = self.accounted_for.get(section).filter(|_| is_removed);
        let is_strange = |word: &str| {
            let is_new =
                |piece: &str| known.is_some_and(|all| !all.iter().any(|it| it.contains(piece)));
            !SYNTAX.contains(&word) && pieces(word).any(is_new)
        };
        let hide = |word: &str| {
            let spellings = [word.to_owned(), words::unquote(word)];
            let mut secrets = self
                .by_section
                .get(section)
                .into_iter()
                .chain([&self.of_files, &self.anywhere]);
            let is_secret = secrets.any(|it| spellings.iter().any(|text| it.mask(text) != *text));
            if is_secret || is_strange(word) {
                HIDDEN
            } else {
                word
            }
            .to_owned()
        };
        let shown = |text: &str, is_keyword_first: bool| {
            let plain = without_credentials(text);
            let words = words::split(&plain).words.into_iter().enumerate();
            let words = words.map(|(at, word)| {
                if at == 0 && is_keyword_first {
                    word.to_owned()
                } else {
                    hide(word)
                }
            });
            let mut words: Vec<String> = words.collect();
            words.dedup_by(|next, word| next == HIDDEN && word == HIDDEN);
            words.join(" ")
        };
        let indent = line.strip_suffix(line.trim_start()).unwrap_or_default();
        let mut text = format!("{indent}{}", shown(line, true));
        if let Some(comment) = words::split(line).comment {
            let gap = if text.trim().is_empty() { "" } else { " " };
            text += &format!("{gap}# {}", shown(&comment.replace('#', " "), false));
        }
        printable(&text)
    }
}

/// The words to hide of one sensitive value. A text of several lines is sensitive as a whole if one
/// secret was filled into it, so only its headers and keywords can be shown.
fn words_of(value: &str) -> Vec<String> {
    let is_text = value.trim().contains('\n');
    let lines = value
        .lines()
        .filter(|line| !is_text || Header::parse(line).is_none());
    let mut all = vec![value.to_owned()];
    for line in lines {
        let skipped = usize::from(is_text);
        all.extend(line.split_whitespace().skip(skipped).map(str::to_owned));
        all.extend(
            words::split(line)
                .words
                .into_iter()
                .skip(skipped)
                .map(words::unquote),
        );
    }
    // An unquoted `#` in a secret turns the rest of it into a comment, which the API sets apart.
    let comments = value.lines().filter_map(|line| words::split(line).comment);
    let pieces = comments.flat_map(|it| it.split(|it: char| it == '#' || it.is_whitespace()));
    all.extend(pieces.map(str::to_owned));
    // The API writes `metadata` with other escapes than `jsonencode` does.
    if let Ok(json @ Json::Object(_)) = serde_json::from_str(value) {
        all.extend(json.to_string().split_whitespace().map(str::to_owned));
        let texts = json.as_object().into_iter().flatten();
        let texts = texts.filter_map(|(_, it)| it.as_str());
        all.extend(texts.flat_map(str::split_whitespace).map(str::to_owned));
    }
    all.retain(|word| !SYNTAX.contains(&word.as_str()));
    all
}

/// `text` without the characters that would steer a terminal.
fn printable(text: &str) -> String {
    let is_harmful = |it: char| it.is_control() && !matches!(it, '\n' | '\t');
    text.replace(is_harmful, "\u{fffd}")
        .replace(STAND_IN, "(known after apply)")
}
