//! Checks that an edit leaves the lines of other owners, and the API itself, working as they did.
//!
//! The file check compares an edit with what the API makes of it. This compares the edit with the
//! file before it, since a new line can change what an old one means.

use std::collections::HashSet;

use super::error::EditError;
use super::line_edit::LineEdit;
use super::rules::acl_names;
use crate::config::directive::{is_condition, is_rule};
use crate::config::document::Document;
use crate::config::keywords::{self, Effect};
use crate::config::lifelines::{self, Login};
use crate::config::marks::Mark;
use crate::config::section::Section;
use crate::config::{meaning, rules, uses, words};

/// The outcome of `edits` for all that they are not about.
pub fn require_none(
    original: &Document,
    edited: &Document,
    edits: &[LineEdit],
    login: Option<&Login>,
) -> Result<(), EditError> {
    if edits.iter().any(|edit| !edit.place.section.is_proxy()) {
        require_api_reachable(original, edited, login)?;
    }
    let (mut seen, mut has_conditions) = (HashSet::new(), false);
    for edit in edits.iter().filter(|edit| seen.insert(&edit.place.section)) {
        let id = &edit.place.section;
        let Some(old) = original.section(id) else {
            continue;
        };
        has_conditions |= old.lines().any(is_condition);
        let is_about_lines = edits.iter().all(|edit| edit.place.is_named_line());
        if let Some(new) = edited.section(id).filter(|_| !is_about_lines) {
            let problem = shadowed_acl(original, old, new)
                .or_else(|| second_setting(old, new))
                .or_else(|| renumbered_capture(edited, old, new));
            if let Some(problem) = problem {
                let section = id.clone();
                return Err(EditError::AffectsOthers { section, problem });
            }
        }
    }
    let hazards = match has_conditions {
        true => meaning::conditions_kept(original, edited),
        false => Vec::new(),
    };
    match hazards.is_empty() {
        true => Ok(()),
        false => Err(EditError::ChangesMeaning(hazards)),
    }
}

/// Refuses an edit that takes away what the API needs.
pub fn require_api_reachable(
    original: &Document,
    edited: &Document,
    login: Option<&Login>,
) -> Result<(), EditError> {
    let still_there = lifelines::needed(edited, login);
    for (place, purpose) in lifelines::needed(original, login) {
        // A user with a new password is still there, though this login no longer fits it.
        let is_emptied = place.section.name == lifelines::DEFAULT_USERLIST
            && !still_there.iter().any(|(it, _)| *it == place);
        let (old, new) = (original.image(&place), edited.image(&place));
        if new.is_empty() || is_emptied {
            return Err(EditError::NeededByApi { place, purpose });
        }
        if old != new
            && new
                .iter()
                .any(|line| lifelines::has_unusable_password(line))
        {
            return Err(EditError::UnusablePassword(place));
        }
    }
    Ok(())
}

/// The rules of `new` that `old` lacks.
fn added_rules<'a>(old: &Section, new: &'a Section) -> Vec<&'a str> {
    let known: HashSet<Vec<&str>> = old.lines().map(|it| words::split(it).words).collect();
    let rules = new.lines().filter(|line| is_rule(words::keyword_of(line)));
    rules
        .filter(|line| !known.contains(&words::split(line).words))
        .collect()
}

/// Whether two lines belong to the same group.
fn are_together(one: &str, other: &str) -> bool {
    rules::group_of(one).is_some_and(|group| rules::is_marked(other, &group))
}

/// A new ACL would take the place of a predefined one, or of one in `defaults`, that lines use. Any
/// other name that they use undefined is one that a rehearsal has met before its ACL.
fn shadowed_acl(file: &Document, old: &Section, new: &Section) -> Option<String> {
    // HAProxy's own ACLs are all in capitals.
    let has_meaning = |name: &str| {
        let mut inherited = file.lineage(old).skip(1);
        !name.contains(char::is_lowercase)
            || inherited.any(|defaults| acl_names(&defaults.rules()).contains(&name))
    };
    let old_rules = old.rules();
    let defined: HashSet<&str> = acl_names(&old_rules).into_iter().collect();
    added_rules(old, new).into_iter().find_map(|line| {
        let words = words::split(line).words;
        let ["acl", name, ..] = words.as_slice() else {
            return None;
        };
        let uses_it = |other: &str| {
            other.contains(name)
                && uses::condition_has(&words::split(other).words, name)
                && !are_together(line, other)
        };
        (!defined.contains(name) && old.lines().any(uses_it) && has_meaning(name)).then(|| {
            format!("Other lines use {name:?} as a predefined or inherited ACL, and the new one would take its place. Give it another name.")
        })
    })
}

/// A few rules are settings, of which HAProxy takes only the first.
fn second_setting(old: &Section, new: &Section) -> Option<String> {
    let subject = |line: &str| {
        let role = keywords::role_of(&new.id.keyword, line, false)?;
        let is_setting = role.effect == Effect::FirstWins;
        role.writes.into_iter().next().filter(|_| is_setting)
    };
    added_rules(old, new).into_iter().find_map(|line| {
        let own = subject(line)?;
        let rivals = new.lines().filter(|other| subject(other).as_ref() == Some(&own) && !Mark::Retired.is_on(other));
        let mut rivals = rivals.filter(|other| !are_together(line, other));
        rivals.next().is_some().then(|| {
            format!("The section has another `{own}` with another value, and HAProxy takes only the first. Leave it out, or agree on one value.")
        })
    })
}

/// Captures are numbered in the order of their lines, and other lines fetch them by that number.
fn renumbered_capture(file: &Document, old: &Section, new: &Section) -> Option<String> {
    for (side, fetch) in [
        ("request", "capture.req.hdr"),
        ("response", "capture.res.hdr"),
    ] {
        let subject = format!("{side} captures");
        let declares = |line: &&str| {
            let role = || keywords::role_of(&new.id.keyword, line, false);
            line.contains("capture") && role().is_some_and(|it| it.writes.contains(&subject))
        };
        let [before, after] = [old, new].map(|it| Vec::from_iter(it.lines().filter(declares)));
        let is_pushed_down = |(at, line): (usize, &&str)| {
            let Some(now) = after.iter().position(|other| other == line) else {
                return false;
            };
            let mut above = after.iter().take(now).filter(|it| !before.contains(it));
            now > at && above.any(|other| !are_together(line, other))
        };
        let goes_by_number = |(_, line): (_, &str)| {
            line.contains(fetch) || (line.contains("capture") && line.contains(" id "))
        };
        if before.iter().enumerate().any(is_pushed_down) && file.lines().any(goes_by_number) {
            return Some(format!(
                "The new capture would come before another owner's, and take the number by which `{fetch}` finds that. Put its group last, or store the value with `set-var`."
            ));
        }
    }
    None
}
