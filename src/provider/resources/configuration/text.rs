//! The attributes `text` and `sections`: reading whichever is set, and changing some of its lines.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, PoisonError};

use crate::config::SectionId;
use crate::config::drift::Revision;
use crate::config::source::{self, Line, Source, SourceError};
use crate::plugin::Value;

pub const TEXT: &str = "text";
pub const SECTIONS: &str = "sections";

/// The most lines that `text` may have. To show that a string has changed, the CLIs need memory
/// for each pair of an old and a new line.
pub const MAX_TEXT_LINES: usize = 10_000;

/// One step of an apply asks for the same old and new text many times, so the last few are kept.
static RECENT: Mutex<Vec<(Value, Arc<Source>)>> = Mutex::new(Vec::new());
const MOST_RECENT: usize = 4;

fn entries(values: &Value) -> impl Iterator<Item = (&str, &str)> {
    let entries = values.get(SECTIONS).entries();
    entries.filter_map(|(key, value)| Some((key, value.as_str()?)))
}

/// Whichever of the two attributes is set.
pub fn attribute(values: &Value) -> (&'static str, &Value) {
    match values.get(TEXT) {
        Value::Null => (SECTIONS, values.get(SECTIONS)),
        text => (TEXT, text),
    }
}

/// The known part of the text that a user has given.
pub fn checked(values: &Value) -> Result<Source, SourceError> {
    match values.get(TEXT).as_str() {
        Some(text) => Source::read(text),
        None if values.get(SECTIONS).is_known() => Source::read_map(entries(values)),
        None => Source::read_map_lax(entries(values)),
    }
}

/// The known part of the text in a state or a plan. One that cannot be read owns nothing.
pub fn source(values: &Value) -> Arc<Source> {
    let (_, value) = attribute(values);
    let recent = || RECENT.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some((_, source)) = recent().iter().find(|(known, _)| known == value) {
        return source.clone();
    }
    let source = match value.as_str() {
        Some(text) => Source::read_lax(text),
        None => Source::read_map_lax(entries(values)),
    };
    let (source, mut recent) = (Arc::new(source.unwrap_or_default()), recent());
    recent.insert(0, (value.clone(), source.clone()));
    recent.truncate(MOST_RECENT);
    source
}

fn indented(lines: &[Line]) -> String {
    source::indented(lines.iter().map(|line| line.text.as_str()))
}

/// `values` with other lines for some sections. All else stays as the user has spelled it, so that
/// a plan shows only what differs.
pub fn revised(values: &Value, revision: &Revision) -> Value {
    let (known, mut values) = (source(values), values.clone());
    if revision.is_empty() {
        return values;
    }
    if let Some(text) = values.get(TEXT).as_str() {
        let text = revised_text(text, &known, revision);
        values.set(TEXT, text);
        return values;
    }
    let (by_id, mut map) = (known.by_id(), HashMap::new());
    map.extend(entries(&values).map(|(key, text)| (key.to_owned(), text.to_owned())));
    for (id, lines) in revision {
        let section = by_id.get(id);
        let key = section.and_then(|it| it.key.clone());
        let key = key.unwrap_or_else(|| source::key_of(id));
        let above = section.map_or(&[][..], |it| &it.above);
        match lines.is_empty() {
            true => map.remove(&key),
            false => map.insert(key, indented(&[above, lines].concat())),
        };
    }
    let entries = map.into_iter().map(|(key, text)| (key, text.into()));
    values.set(SECTIONS, entries.collect::<Value>());
    values
}

fn revised_text(text: &str, known: &Source, revision: &Revision) -> String {
    let written: Vec<&str> = text.split_inclusive('\n').collect();
    let by_id: HashMap<&SectionId, _> = known.by_id();
    let (mut removed, mut replaced, mut added) = (HashSet::new(), HashMap::new(), String::new());
    for (id, lines) in revision {
        let Some(section) = by_id.get(id) else {
            added.extend(["\n", &indented(lines)]);
            continue;
        };
        removed.extend(section.lines.iter().map(|line| line.number));
        let spelled = |(at, line): (usize, &Line)| {
            let as_written = line.number.checked_sub(1).and_then(|at| written.get(at));
            match as_written {
                Some(text) => ended(text),
                None => format!("{}{}\n", if at == 0 { "" } else { "  " }, line.text),
            }
        };
        let lines: String = lines.iter().enumerate().map(spelled).collect();
        replaced.insert(section.number(), lines);
    }
    let line_for = |(number, line): (usize, &&str)| match replaced.remove(&number) {
        Some(lines) => lines,
        None if removed.contains(&number) => String::new(),
        None => ended(line),
    };
    (1..).zip(&written).map(line_for).chain([added]).collect()
}

fn ended(line: &str) -> String {
    format!("{}\n", line.strip_suffix('\n').unwrap_or(line))
}

/// The lines of the text, or of all sections that are known, as the user wrote them.
pub fn written_lines(values: &Value) -> impl Iterator<Item = &str> {
    let entries = values.get(SECTIONS).entries().map(|(_, value)| value);
    let texts = entries.chain([values.get(TEXT)]).filter_map(Value::as_str);
    texts.flat_map(str::lines)
}
