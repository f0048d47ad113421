//! Finds what the guards of a file depend on. A guard is a rule that turns requests away.

use std::collections::BTreeSet;

use super::document::Document;
use super::marks::Mark;
use super::place::SectionId;
use super::{rules, uses, words};

/// Whether a rule with this action keeps requests from the servers, as a guard or by an answer.
pub fn stops_requests(action: &str) -> bool {
    rules::is_guard(action) || matches!(action, "return" | "redirect")
}

/// The same for a line.
pub fn is_stop(line: &str) -> bool {
    rules::is_guard_line(line)
        || words::has_keyword(line, rules::REDIRECT)
        || (words::has_keyword(line, "http-request") && stops_requests(rules::action_of(line)))
}

/// Whether a rule with this action may spare requests a guard, or give it something to test.
pub fn are_served_by(action: &str) -> bool {
    rules::ADMISSIONS.contains(&action)
        || action.starts_with("set-var")
        || action.starts_with("track-sc")
}

/// The words of the tests that bring a request under a guard, and of those that spare it.
fn scope_and_exceptions(condition: &str) -> [BTreeSet<&str>; 2] {
    let mut words = words::split(condition).words.into_iter();
    let is_unless = words.next() == Some("unless");
    let (mut all, mut is_negated) = ([BTreeSet::new(), BTreeSet::new()], false);
    while let Some(word) = words.next() {
        let term = word.trim_start_matches('!');
        is_negated |= term != word;
        let [scope, exceptions] = &mut all;
        let side = if is_negated == is_unless {
            scope
        } else {
            exceptions
        };
        match term {
            "" => continue,
            "{" => side.extend(words.by_ref().take_while(|it| *it != "}")),
            name => drop(side.insert(name)),
        }
        is_negated = false;
    }
    all
}

/// Whether two guards are for the same requests and each spares some that the other does not, as
/// when a key is changed. Side by side they would let nobody in, so the old one cannot be kept. Each
/// condition begins with its `if` or `unless`.
pub fn exclude_each_other(one: &str, other: &str) -> bool {
    let [[scope, spared], [its_scope, its_spared]] = [one, other].map(scope_and_exceptions);
    scope == its_scope && !spared.is_subset(&its_spared) && !its_spared.is_subset(&spared)
}

/// Whether a guard of the section tests the ACL of this name.
pub fn test_acl(file: &Document, section: &SectionId, name: &str) -> bool {
    rules_testing(file, section, name).any(is_stop)
}

/// Whether a guard reads the stored file of this name, by itself or through an ACL. A file that a
/// route reads too does not count, since it gives up the route together with the guard.
pub fn read_file(file: &Document, name: &str) -> bool {
    let mut readers = Vec::new();
    for (section, line) in file.lines().filter(|(_, line)| line.contains(name)) {
        match words::split(line).words.as_slice() {
            ["acl", acl, ..] => readers.extend(rules_testing(file, &section.id, acl)),
            _ => readers.push(line),
        }
    }
    readers.iter().any(|it| is_stop(it))
        && !readers
            .iter()
            .any(|it| words::has_keyword(it, "use_backend"))
}

/// Whether what the stored file of this name gives up must stay until the retired rules have gone.
/// A guard needs it while their routes are open. A retired route that finds no value would send its
/// requests to the default, past the rules that replace it.
pub fn must_outlast_rules(file: &Document, name: &str) -> bool {
    let is_retired_reader = |(_, line): (_, &str)| {
        line.contains(name) && Mark::Retired.is_on(line) && rules::group_of(line).is_some()
    };
    file.lines().any(is_retired_reader) || read_file(file, name)
}

fn rules_testing<'a>(
    file: &'a Document,
    section: &SectionId,
    acl: &str,
) -> impl Iterator<Item = &'a str> {
    let lines = file.section(section).into_iter().flat_map(|it| it.lines());
    lines.filter(move |it| it.contains(acl) && uses::condition_has(&words::split(it).words, acl))
}
