//! Finds what the guards of a file depend on. A guard is a rule that turns requests away.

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
