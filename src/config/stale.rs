//! Tells when the API's JSON for an object is older than the object's lines on disk.
//!
//! The API answers from its memory. With `disable_inotify` it never learns of a hand edit, so a
//! plan that believed it would show no drift. The API has no way to read a text without storing it,
//! so this compares the values with the lines, by the catalog's keywords. It errs towards believing
//! the API, which knows the syntax better.

use serde_json::Value as Json;

use super::grammar;
use super::words;
use crate::catalog::units::Measure;
use crate::catalog::{Field, Fields, Shape};

/// Brings a section's fields in line with its `settings`. A plain value is read from its line. Any
/// other that the lines contradict is removed, so that a plan writes it again.
pub fn correct_section(fields: &[Field], object: &mut Fields, settings: &[String]) {
    let lines: Vec<Vec<&str>> = settings
        .iter()
        .skip(1)
        .map(|line| words::split(line).words)
        .collect();
    correct(fields, object, &lines);
}

fn correct(fields: &[Field], object: &mut Fields, all: &[Vec<&str>]) {
    for field in fields {
        let Some(keyword) = &field.keyword else {
            // An object without a keyword only groups fields that have their own lines.
            if let Some(Json::Object(inner)) = object.get_mut(&field.key) {
                correct(&field.fields, inner, all);
            }
            continue;
        };
        let keyword: Vec<&str> = keyword.split(' ').collect();
        let is_own = |line: &&Vec<&str>| {
            let off = field
                .off
                .as_deref()
                .is_some_and(|off| line.join(" ").starts_with(off));
            off || line
                .strip_prefix(&["no"])
                .unwrap_or(line)
                .starts_with(&keyword)
        };
        let lines: Vec<&[&str]> = all.iter().filter(is_own).map(Vec::as_slice).collect();
        let plain = lines
            .last()
            .and_then(|line| plain_value(field, &keyword, line));
        let is_contradicted = |value: &Json| {
            is_set(value) && (lines.is_empty() || !fits(field, value, &lines.concat()))
        };
        match (plain, object.get(&field.key)) {
            // Where the API has no value, it may be that it cannot store one, which is not for a
            // plan to mend.
            (Some(value), Some(_)) => drop(object.insert(field.key.clone(), value)),
            (Some(value), None)
                if matches!(field.shape, Shape::Boolean | Shape::Switch)
                    && field.twins.is_empty() =>
            {
                object.insert(field.key.clone(), value);
            }
            (None, Some(value)) if field.twins.is_empty() && is_contradicted(value) => {
                drop(object.remove(&field.key))
            }
            _ => {}
        }
    }
}

/// The value of a field whose line is its keyword and at most one word.
fn plain_value(field: &Field, keyword: &[&str], line: &[&str]) -> Option<Json> {
    let is_off = line.first() == Some(&"no") && line.get(1..) == Some(keyword);
    match (field.shape, line.strip_prefix(keyword)) {
        _ if field.list => None,
        (Shape::Boolean, Some([])) => Some(true.into()),
        (Shape::Switch | Shape::On, Some([])) => Some("enabled".into()),
        (Shape::Switch, None) if is_off => Some("disabled".into()),
        (Shape::Integer | Shape::Duration | Shape::Size, Some([word])) => {
            grammar::read_scalar(field, word)
        }
        (Shape::String, Some([word]))
            if field.values.iter().any(|value| value == word) && keyword != ["option"] =>
        {
            Some((*word).into())
        }
        _ => None,
    }
}

fn is_set(value: &Json) -> bool {
    match value {
        Json::Null => false,
        Json::Bool(on) => *on,
        Json::Number(number) => number.as_i64() != Some(0),
        Json::String(text) => !text.is_empty() && text != "disabled",
        Json::Array(list) => list.iter().any(is_set),
        Json::Object(object) => object.values().any(is_set),
    }
}

/// Whether the API's fields for a named line or a rule can have been read from `line`.
pub fn line_fits(fields: &[Field], object: &Fields, line: &str) -> bool {
    let line = words::split(line).words;
    let condition = line
        .iter()
        .position(|word| matches!(*word, "if" | "unless"));
    let has_condition = object.get("cond_test").is_some_and(is_set);
    let same_condition = match condition.and_then(|at| line.get(at + 1..)) {
        Some(test) if has_condition => object
            .get("cond_test")
            .and_then(Json::as_str)
            .is_some_and(|text| words::split(text).words == test),
        Some(_) => fields.iter().all(|field| field.key != "cond_test"),
        None => true,
    };
    same_condition && all_fit(fields, object, &line)
}

/// Removes the fields of a named line that `line` contradicts.
pub fn correct_line(fields: &[Field], object: &mut Fields, line: &str) {
    let line = words::split(line).words;
    object.retain(|key, value| {
        fields
            .iter()
            .all(|field| field.key != *key || fits(field, value, &line))
    });
}

fn all_fit(fields: &[Field], object: &Fields, line: &[&str]) -> bool {
    fields.iter().all(|field| {
        object
            .get(&field.key)
            .is_none_or(|value| fits(field, value, line))
    })
}

/// Whether every part of `value` shows somewhere among these words.
fn fits(field: &Field, value: &Json, line: &[&str]) -> bool {
    let pieces = || {
        line.iter()
            .flat_map(|word| word.split(|c: char| !c.is_alphanumeric()))
    };
    match value {
        _ if !is_set(value) || field.shape == Shape::Json => true,
        Json::Array(list) => list.iter().all(|element| fits(field, element, line)),
        Json::Object(object) => all_fit(&field.fields, object, line),
        Json::Number(number) => {
            let (measure, unit) = field.measure().unwrap_or((Measure::Size, 1));
            let readings = |piece| [measure.parse(piece, unit), Measure::Time.parse(piece, 1000)];
            pieces()
                .flat_map(readings)
                .any(|reading| reading == number.as_i64().map(i64::abs))
        }
        // The API has names of its own for some choices, so a choice is stale only if the line
        // shows another.
        Json::String(text) if !field.values.is_empty() => {
            let shows = |choice: &str| line.iter().any(|word| word.starts_with(choice));
            shows(text)
                || !field
                    .values
                    .iter()
                    .any(|choice| line.contains(&choice.as_str()))
        }
        Json::String(text) if field.shape == Shape::String => {
            let mut parts = text
                .split(|c: char| !c.is_alphanumeric())
                .filter(|part| !part.is_empty());
            parts.all(|part| pieces().any(|piece| piece == part))
        }
        _ => true,
    }
}
