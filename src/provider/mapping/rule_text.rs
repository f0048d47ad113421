//! The `text` of a `haproxy_rules`, which holds its ACLs and rules in HAProxy's own language.

use std::collections::HashMap;

use super::encode::Encoder;
use crate::catalog::RULE_LISTS;
use crate::config::{is_rule, rules, source, words};
use crate::plugin::{Attribute, Path, Type, Usage, Value};

pub const NAME: &str = "text";

pub fn attribute() -> Attribute {
    let description = "The group's ACLs and rules as lines of haproxy.cfg, in place of the lists. Comments and blank lines are not stored.";
    Attribute::new(NAME, Type::String, Usage::Optional, description)
}

/// Whether a group with these values is given as text.
pub fn is_set(values: &Value) -> bool {
    !values.get(NAME).is_null()
}

/// The lines of the text as the user wrote them.
pub fn written_lines(values: &Value) -> impl Iterator<Item = &str> {
    let text = values.get(NAME).as_str().unwrap_or_default();
    text.lines().map(|line| line.trim_start_matches('\u{feff}'))
}

/// A line without its indentation and its comment.
fn bare(line: &str) -> String {
    words::join(&words::split(&source::tidy(line)).words)
}

/// The rules of the text as lines for the file. There are none if it is null or unknown.
pub fn lines(values: &Value) -> Vec<String> {
    let all = written_lines(values).map(|line| format!("  {}", bare(line)));
    all.filter(|line| is_rule(words::keyword_of(line)))
        .collect()
}

/// The text that stands for these lines of the file.
pub fn of_lines<'a>(lines: impl Iterator<Item = &'a String>) -> Value {
    String::from_iter(lines.map(|line| bare(line) + "\n")).into()
}

/// Reports each line that a group in a section with the keyword `parent` cannot have.
pub fn check(values: &Value, parent: Option<&str>, encoder: &mut Encoder) {
    let (Some(text), path) = (values.get(NAME).as_str(), Path::to(NAME)) else {
        return;
    };
    let is_given = |list: &Value| !matches!(list, Value::Null | Value::Unknown);
    for (list, _) in RULE_LISTS.iter().filter(|it| is_given(values.get(it.0))) {
        let problem = "cannot be set beside `text`. Write its rules into the text, or give them a group of their own.";
        encoder.invalid(&Path::to(list), problem);
    }
    let misplaced_line = |line: &source::Line| {
        let problem = misplaced(words::keyword_of(&line.text), parent)?;
        Some(format!("Line {} {problem}", line.number))
    };
    let fault = match source::bare_lines(text) {
        Ok(lines) => lines.iter().find_map(misplaced_line),
        Err(error) => Some(error.to_string()),
    };
    if let Some(fault) = fault {
        encoder.invalid_lines(&path, format!("cannot be used. {fault}"));
    }
}

/// Why a line with this keyword is no rule for such a section. The line itself is never shown,
/// since it may be a piece of a secret that had a line end in it.
fn misplaced(keyword: &str, parent: Option<&str>) -> Option<String> {
    let kind = RULE_LISTS.iter().find(|(_, kind)| kind.keyword == keyword);
    match (kind.map(|(_, kind)| kind.parents), parent) {
        (Some([side]), Some(parent @ ("frontend" | "backend"))) if *side != parent => Some(format!(
            "has `{keyword}`, which belongs in a {side}. Set `parent_type` and `parent_name` to one."
        )),
        _ if keyword.is_empty() || is_rule(keyword) => None,
        _ if keyword.starts_with('.') => Some(
            "has a directive such as `.if`, which cannot stand among other owners' rules. Use Terraform's `%{ if }`, or a `haproxy_configuration`.".into(),
        ),
        _ => Some(format!(
            "is no ACL or rule. A line starts with one of `{}`. A setting goes into the section's `extra_lines`, and a whole section into a `haproxy_configuration`.",
            Vec::from_iter(rules::keywords()).join("`, `")
        )),
    }
}

/// Whether two texts have the same rules in each list.
pub fn same(one: &Value, other: &Value) -> bool {
    let [one, other] = [one, other].map(lines);
    rules::keywords().all(|keyword| {
        rules::same_rules(&rules::list(&one, keyword), &rules::list(&other, keyword))
    })
}

/// Makes `live` the text's lines with this keyword. Its comments, its other lists and the spelling
/// of the rules that it has already stay, so that a plan shows only what has drifted.
pub fn put_list(values: &mut Value, keyword: &str, live: &[&String]) {
    let is_in_list = |line: &&str| words::has_keyword(line, keyword);
    let own = Vec::from_iter(written_lines(values).filter(is_in_list));
    let spellings: HashMap<_, _> = own
        .iter()
        .map(|line| (rules::essence(line), *line))
        .collect();
    let spelled = |line: &&String| match spellings.get(&rules::essence(line)) {
        Some(own) => (*own).to_owned(),
        None => bare(line),
    };
    let (mut live, mut own_left) = (live.iter().map(spelled), own.len());
    let mut all = Vec::new();
    for line in written_lines(values) {
        if !is_in_list(&line) {
            all.push(line.to_owned());
            continue;
        }
        own_left -= 1;
        let count = if own_left == 0 { usize::MAX } else { 1 };
        all.extend(live.by_ref().take(count));
    }
    all.extend(live);
    values.set(
        NAME,
        String::from_iter(all.into_iter().map(|line| line + "\n")),
    );
}
