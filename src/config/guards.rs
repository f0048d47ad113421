//! Finds what the guards of a file depend on. A guard is a rule that turns requests away.

use super::document::Document;
use super::place::SectionId;
use super::{rules, uses, words};

/// Whether a rule with this action may spare requests a guard, or give it something to test.
pub fn are_served_by(action: &str) -> bool {
    matches!(action, "allow" | "accept")
        || action.starts_with("set-var")
        || action.starts_with("track-sc")
}

/// Whether a guard of the section tests the ACL of this name.
pub fn test_acl(file: &Document, section: &SectionId, name: &str) -> bool {
    let lines = file.section(section).into_iter().flat_map(|it| it.lines());
    let mut guards = lines.filter(|it| it.contains(name) && rules::is_guard_line(it));
    guards.any(|line| uses::condition_has(&words::split(line).words, name))
}

/// Whether any guard reads the stored file of this name, by itself or through an ACL.
pub fn read_file(file: &Document, name: &str) -> bool {
    let mut readers = file.lines().filter(|(_, line)| line.contains(name));
    readers.any(
        |(section, line)| match words::split(line).words.as_slice() {
            ["acl", acl, ..] => test_acl(file, &section.id, acl),
            _ => rules::is_guard_line(line),
        },
    )
}
