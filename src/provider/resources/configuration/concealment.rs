//! Keeps the secrets of an imported text out of plans.
//!
//! Terraform prints the old value of an attribute that changes, and knows of no secret in one that
//! was imported. So the text shows masks, and the true lines are in the private state.

use std::collections::{HashMap, VecDeque};

use super::text::{self, TEXT};
use crate::config::secrets::{MASK, concealed_in_place};
use crate::config::source::Source;
use crate::config::words;
use crate::plugin::Value;
use crate::provider::state::private::ResourceState;

/// `values` with each line of its text put through `rewrite`.
fn with_lines(values: &Value, mut rewrite: impl FnMut(&str) -> String) -> Value {
    let mut rewritten = |text: &Value| match text.as_str() {
        Some(text) => Vec::from_iter(text.split('\n').map(&mut rewrite))
            .join("\n")
            .into(),
        None => text.clone(),
    };
    let (name, old) = text::attribute(values);
    let new: Value = match name {
        TEXT => rewritten(old),
        _ if old.is_null() || !old.is_known() => return values.clone(),
        _ => old
            .entries()
            .map(|(key, text)| (key.to_owned(), rewritten(text)))
            .collect(),
    };
    let mut values = values.clone();
    values.set(name, new);
    values
}

/// The state that shows `values` without their secrets.
pub fn concealed(values: &Value) -> ResourceState {
    let mut true_lines = Vec::new();
    let mut state = ResourceState::new(with_lines(values, |line| {
        let shown = concealed_in_place(line);
        true_lines.extend(shown.contains(MASK).then(|| line.to_owned()));
        shown
    }));
    state.private.concealed_lines = true_lines;
    state
}

/// The values of a state, with the secrets that [`concealed`] has taken out.
pub fn revealed(state: &ResourceState) -> Value {
    let mut by_shown: HashMap<String, VecDeque<&String>> = HashMap::new();
    for line in &state.private.concealed_lines {
        by_shown
            .entry(concealed_in_place(line))
            .or_default()
            .push_back(line);
    }
    if by_shown.is_empty() {
        return state.values.clone();
    }
    with_lines(&state.values, |line| {
        let true_line = by_shown.get_mut(line).and_then(VecDeque::pop_front);
        true_line.map_or(line, String::as_str).to_owned()
    })
}

/// Names the first line that has a mask in place of a secret. HAProxy would take that for the
/// password.
pub fn masked_line(source: &Source) -> Option<String> {
    source.sections.iter().find_map(|section| {
        let has_mask = |text: &str| text.contains(MASK) && words::split(text).words.contains(&MASK);
        let line = section.lines.iter().find(|line| has_mask(&line.text))?;
        Some(section.cite(line.number))
    })
}
