//! Finds the ACLs and stored files that a file's guards and routes read.

use std::collections::{BTreeSet, HashMap};

use super::document::Document;
use super::section::Section;
use super::{guards, routing, rules, uses, words};

/// The words of a line that may name an ACL or a stored file, the latter without its directory.
fn names_in(line: &str) -> impl Iterator<Item = &str> {
    let all = words::split(line).words.into_iter().skip(1);
    let parts = all.flat_map(|it| it.split(['(', ')', ',', '!', '"', '\'']));
    parts.map(uses::file_name).filter(|it| !it.is_empty())
}

/// The names in those rules of a section that `counts` accepts, and in the ACLs that they test.
fn names_read(section: &Section, counts: impl Fn(&str) -> bool) -> BTreeSet<&str> {
    let mut acls: HashMap<&str, Vec<&str>> = HashMap::new();
    for line in section.lines().filter(|it| words::has_keyword(it, "acl")) {
        acls.entry(rules::action_of(line)).or_default().push(line);
    }
    let rules = section.lines().filter(|it| counts(it));
    let mut names = BTreeSet::from_iter(rules.flat_map(names_in));
    let tested = Vec::from_iter(names.iter().filter_map(|it| acls.get(it)).flatten());
    names.extend(tested.into_iter().flat_map(|it| names_in(it)));
    names
}

/// The names that guards may read. A map that gives routes their backends does not count, since a
/// rule that reads it into a variable would make a guard of every route.
pub fn of_guards(file: &Document) -> BTreeSet<&str> {
    let counts = |line: &str| {
        ["-request ", "redirect "]
            .iter()
            .any(|it| line.contains(it))
            && (guards::is_stop(line) || guards::are_served_by(rules::action_of(line)))
    };
    let mut names = BTreeSet::from_iter(file.sections().flat_map(|it| names_read(it, counts)));
    for (path, _) in uses::dynamic_routes(file).flat_map(|it| it.maps) {
        names.remove(uses::file_name(path));
    }
    names
}

/// Whether a route of a section that takes requests may read the stored file of this name.
pub fn route_reads(file: &Document, name: &str) -> bool {
    let mut open = file.sections().filter(|it| routing::is_open(it));
    open.any(|section| {
        let has_variables = || {
            let mut lines = section.lines();
            lines.any(|it| words::has_keyword(it, "use_backend") && it.contains("var("))
        };
        let counts = |line: &str| {
            words::has_keyword(line, "use_backend") || (line.contains("set-var") && has_variables())
        };
        section.lines().any(|it| it.contains(name)) && names_read(section, counts).contains(name)
    })
}
