//! The edits that put a mark on an object, or take it off again.

use serde_json::{Value as Json, json};

use super::change::Key;
use super::rules::{acl_names, is_retired_acl};
use super::succession::{retired_acl, tests_acl};
use crate::catalog::{ACL, BIND, Fields};
use crate::config::document::Document;
use crate::config::marks::Mark;
use crate::config::place::{Extent, Image, Place};
use crate::config::retired::Retired;
use crate::config::words::{self, has_keyword};
use crate::config::{grammar, retired, rules, slots};

/// The new lines at one place.
pub type Replacement = (Place, Image);

fn with_weight(key: &Key, line: &str, weight: Json) -> String {
    let patch = Fields::from_iter([("weight".into(), weight)]);
    grammar::write(key.kind, key.place.name(), Some(line), &patch)
}

/// A server's line with weight 0, and with its real weight in the mark. A spare slot has no traffic
/// to lose.
pub fn drained(key: &Key, line: &str) -> String {
    if Mark::Held.is_on(line) || slots::is_spare(line) {
        return line.to_owned();
    }
    let weight = grammar::read(key.kind, line).remove("weight");
    let drained = with_weight(key, line, 0.into());
    Mark::Held.put(&drained, json!({ "weight": weight }))
}

/// A slot's line once its entry has left, which ends its drain.
pub fn vacated(key: &Key, line: &str) -> String {
    slots::vacated(key.place.name(), &undrained(key, line))
}

/// What the mark says on a server that is disabled only until its first health check.
const UNTIL_CHECKED: &str = "until_checked";

/// A server's line that HAProxy loads in maintenance. Of `enabled` and `disabled`, the last counts.
pub fn held_until_checked(line: &str) -> String {
    let marked = Mark::Held.put(line, UNTIL_CHECKED);
    let mut parts = words::split(&marked);
    parts.words.push("disabled");
    let comment = parts.comment.unwrap_or_default();
    format!("  {} # {comment}", words::join(&parts.words))
}

/// The line that [`held_until_checked`] was given, or `None` if `line` is not held in that way.
pub fn without_hold(line: &str) -> Option<String> {
    Mark::Held.read(line).filter(|it| it == UNTIL_CHECKED)?;
    let mut parts = words::split(line);
    if let Some(at) = parts.words.iter().rposition(|word| *word == "disabled") {
        parts.words.remove(at);
    }
    let comment = parts.comment.unwrap_or_default();
    let marked = format!("  {} # {comment}", words::join(&parts.words));
    Some(Mark::Held.remove(&marked))
}

/// A server's line as it was before it was held. A weight that somebody has set since stays.
pub fn undrained(key: &Key, line: &str) -> String {
    if let Some(line) = without_hold(line) {
        return line;
    }
    let Some(mut held) = Mark::Held.read(line) else {
        return line.to_owned();
    };
    let line = Mark::Held.remove(line);
    let is_at_zero = grammar::read(key.kind, &line).get("weight") == Some(&0.into());
    match held.get_mut("weight") {
        Some(weight) if is_at_zero => with_weight(key, &line, weight.take()),
        _ => line,
    }
}

/// Disables a section that listens nowhere yet, so that its first binds stay closed.
pub fn hold_section(file: &Document, place: &Place, has_new_binds: bool) -> Image {
    let mut settings = file.image(place);
    let can_be_held = file.section(&place.section).is_some_and(|section| {
        let is_disabled = |line: &String| has_keyword(line, "disabled");
        (has_new_binds || section.named_lines(BIND.keyword).is_empty())
            && !settings.iter().any(is_disabled)
    });
    settings.extend(can_be_held.then(|| Mark::Held.put("disabled", true)));
    settings
}

/// The object's lines with `mark`.
pub fn marked(file: &Document, place: &Place, mark: Mark, value: &Json) -> Image {
    let mut lines = file.image(place);
    if place.is_child() {
        let put = |line: &String| mark.put(line, value.clone());
        return lines.iter().map(put).collect();
    }
    if lines.is_empty() && place.section.name.is_empty() {
        // A file may have no `global` section yet.
        lines.push(place.section.keyword.clone());
    }
    let comment = mark.comment_line(value.clone());
    if !lines.is_empty() && !lines.contains(&comment) {
        lines.insert(1, comment);
    }
    lines
}

/// The object's lines without `mark`. With a `value`, only the mark that holds it goes.
pub fn unmarked(file: &Document, key: &Key, mark: Mark, value: Option<&Json>) -> Image {
    let lines = file.image(&key.place).into_iter();
    let bears_it = |line: &String| {
        mark.read(line)
            .is_some_and(|held| value.is_none_or(|value| *value == held))
    };
    match mark {
        _ if !key.place.is_child() => lines.filter(|line| !bears_it(line)).collect(),
        Mark::Held => lines.map(|line| undrained(key, &line)).collect(),
        _ => lines.map(|line| mark.remove(&line)).collect(),
    }
}

/// Removes the object at `place`, unless it has been taken over since it was retired.
pub fn sweep(file: &Document, place: &Place) -> Option<Replacement> {
    let section = file.section(&place.section)?;
    if !place.is_child() {
        let whole = section.id.place(Extent::WholeSection);
        return retired::is_retired(section).then_some((whole, Image::new()));
    }
    if place.keyword() != ACL.keyword {
        let is_retired = file.image(place).iter().any(|it| Mark::Retired.is_on(it));
        return is_retired.then(|| without_lines(file, place));
    }
    let all_rules = section.id.place(Extent::AllRules);
    let mut lines = file.image(&all_rules);
    lines.retain(|line| !is_retired_acl(line, &[place.name()]));
    Some((all_rules, lines))
}

/// Removes the lines at `place`. A group's ACL stays as a retired one if other rules still need it.
fn without_lines(file: &Document, place: &Place) -> Replacement {
    let own = file.image(place);
    let all_rules = place.section.place(Extent::AllRules);
    let mut all = Image::new();
    if !acl_names(&own).is_empty() {
        all = file.image(&all_rules);
    }
    let others = Vec::from_iter(all.iter().filter(|it| !own.contains(it)).cloned());
    let is_needed = |line: &String| {
        acl_names(std::slice::from_ref(line)).iter().any(|name| {
            !acl_names(&others).contains(name) && others.iter().any(|it| tests_acl(it, name))
        })
    };
    if !own.iter().any(is_needed) {
        return (place.clone(), Image::new());
    }
    let rest = |line: &String| match own.contains(line) {
        true => is_needed(line).then(|| retired_acl(&Mark::Withheld.remove(line))),
        false => Some(line.clone()),
    };
    (all_rules, all.iter().filter_map(rest).collect())
}

/// Removes the retired binds at the address of a new one, which takes their port over.
pub fn free_address(file: &Document, new: &Image) -> Vec<Replacement> {
    let address = |line: &str| words::split(line).words.get(1).map(|it| (*it).to_owned());
    let wanted = new.first().and_then(|line| address(line));
    let is_in_the_way = |place: &Place| {
        place.keyword() == BIND.keyword && file.image(place).iter().any(|it| address(it) == wanted)
    };
    let removal = |retired| match retired {
        Retired::Lines(place) if is_in_the_way(&place) => Some((place, Image::new())),
        _ => None,
    };
    retired::all(file).into_iter().filter_map(removal).collect()
}

/// The rules `all` without the routes `of_texts`, and without the effect of those `of_groups`. These
/// stay with a condition that never holds, since their group would otherwise lose its place.
pub fn unrouted(all: &[String], of_texts: &[String], of_groups: &[String]) -> Vec<String> {
    let without_effect = |line: &String| {
        if !of_groups.contains(line) {
            return line.clone();
        }
        let rule = [rules::deed_of(line), rules::NEVER.into()]
            .concat()
            .join(" ");
        let comment = words::split(line).comment.map(|it| format!(" # {it}"));
        format!("  {rule}{}", comment.unwrap_or_default())
    };
    let staying = all.iter().filter(|line| !of_texts.contains(line));
    staying.map(without_effect).collect()
}
