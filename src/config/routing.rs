//! Lists where each frontend sends its requests, in the order in which HAProxy decides.

use std::collections::BTreeSet;

use super::audience;
use super::document::Document;
use super::dynamic::Reader;
use super::marks::Mark;
use super::section::Section;
use super::way::{Stored, Way};
use super::{slots, withheld, words};

/// The rule that keeps a backend closed.
pub const CLOSURE: &str = "tcp-request content reject";

/// The ways of one frontend or `listen` section.
#[derive(Default)]
pub struct Table {
    /// Each way with its rank, lowest first. The entries of a map share one, since HAProxy may take
    /// the longest match and not the first.
    pub ways: Vec<(usize, Way)>,
    /// The rank of its default, if it has one.
    pub default_rank: Option<usize>,
}

impl Table {
    /// The table of a section of `file`.
    pub fn of<'a>(file: &'a Document, section: &'a Section, stored: &'a Stored<'a>) -> Table {
        let lines = deciding_lines(file, section);
        let (reader, mut ranks) = (Reader::new(file, stored, &lines), Vec::new());
        for line in &lines {
            if let ["use_backend", name, condition @ ..] = line.as_slice() {
                ranks.extend(reader.ways(name, condition));
            }
        }
        let default = default_of(section, &lines);
        let default_rank = default.map(|_| ranks.len());
        ranks.extend(default.into_iter().flat_map(|it| reader.ways(it, &[])));
        let ranked = ranks.into_iter().enumerate();
        let ways = ranked.flat_map(|(rank, ways)| ways.into_iter().map(move |way| (rank, way)));
        Table {
            ways: ways.collect(),
            default_rank,
        }
    }
}

/// The words of each line that has a say in where a section's requests go, its `defaults` first.
pub(super) fn deciding_lines<'a>(file: &'a Document, section: &'a Section) -> Vec<Vec<&'a str>> {
    let lineage = Vec::from_iter(file.lineage(section));
    let lines = lineage.into_iter().rev().flat_map(Section::lines);
    let lines = lines.filter(|line| audience::may_decide(line) && !withheld::is_closed(line));
    lines.map(|line| words::split(line).words).collect()
}

/// The backend of the requests that none of those `lines` routes. A `listen` section keeps them.
pub(super) fn default_of<'a>(section: &'a Section, lines: &[Vec<&'a str>]) -> Option<&'a str> {
    let named = lines.iter().rev().find_map(|line| match line.as_slice() {
        ["default_backend", name] => Some(*name),
        _ => None,
    });
    named.or((section.id.keyword == "listen").then_some(&section.id.name))
}

/// The addresses that a section listens on, as they are written.
pub fn addresses(section: &Section) -> BTreeSet<&str> {
    let binds = section.lines().filter(|it| words::has_keyword(it, "bind"));
    let addresses = binds.filter_map(|line| words::split(line).words.get(1).copied());
    addresses.flat_map(|it| it.split(',')).collect()
}

/// Whether a section listens, and is not kept closed until its rules have come.
pub fn is_open(section: &Section) -> bool {
    let holds = |line: &str| words::has_keyword(line, "disabled") && Mark::Held.is_on(line);
    matches!(section.id.keyword.as_str(), "frontend" | "listen")
        && !addresses(section).is_empty()
        && !section.lines().any(holds)
}

/// The lines that give a backend servers, without its spare slots.
pub fn server_lines(backend: &Section) -> impl Iterator<Item = &str> {
    let is_server = |line: &&str| matches!(words::keyword_of(line), "server" | "server-template");
    backend
        .lines()
        .filter(is_server)
        .filter(|it| !slots::is_spare(it))
}

/// Whether requests for this backend fail unless one of its servers is in service. With
/// `may_be_empty`, one that has no server at all is taken to answer 503 on purpose.
pub fn needs_server(backend: &Section, may_be_empty: bool) -> bool {
    server_lines(backend).next().is_some() || !(may_be_empty || has_own_answer(backend))
}

/// Whether an apply turns all requests for this backend away until its guards have come.
pub fn is_closed(backend: &Section) -> bool {
    let closes = |line: &str| words::split(line).words.join(" ") == CLOSURE;
    backend
        .lines()
        .any(|it| Mark::Retired.is_on(it) && closes(it))
}

/// Whether a backend has a line by which it answers requests with no server. A rule that only turns
/// some of them away is not one, nor is a rule that stays only until the end of an apply.
fn has_own_answer(backend: &Section) -> bool {
    let answers = |line: &str| {
        let words = words::split(line).words;
        let is_for_all = !words.iter().any(|it| matches!(*it, "if" | "unless"));
        match words.as_slice() {
            ["http-request", action, ..] | ["tcp-request", _, action, ..] => {
                matches!(*action, "return" | "redirect" | "use-service")
                    || action.starts_with("lua.")
                    || (is_for_all && super::rules::is_guard(action))
            }
            [
                "errorfile" | "errorloc" | "errorloc302" | "errorloc303",
                "503",
                ..,
            ]
            | ["http-error", "status", "503", ..]
            | ["option", "transparent", ..] => true,
            [keyword, ..] => matches!(
                *keyword,
                "dispatch" | "errorfiles" | "redirect" | "stats" | "transparent"
            ),
            [] => false,
        }
    };
    let mut lines = backend.lines();
    lines.any(|line| {
        answers(&withheld::opened(line))
            && (withheld::is_closed(line) || !Mark::Retired.is_on(line))
    })
}

/// As much of a rule's line as decides where requests go, from the rule's fields. It is `None` for a
/// rule that has no say in that. The API renders the true line, which would cost a transaction.
pub fn sketch<'a>(keyword: &str, field: impl Fn(&str) -> Option<&'a str>) -> Option<String> {
    let first = |names: &[&str]| names.iter().find_map(|name| field(name));
    let rule = match keyword {
        "acl" => {
            let (name, criterion) = (first(&["acl_name", "name"])?, field("criterion")?);
            format!("{name} {criterion} {}", field("value").unwrap_or_default())
        }
        "use_backend" => field("name")?.to_owned(),
        "http-request" | "tcp-request" => {
            let action = first(&["action", "type"]).filter(|it| it.starts_with("set-var"))?;
            let stage = field("action").and(field("type")).unwrap_or_default();
            let (scope, name) = (field("var_scope")?, field("var_name")?);
            let value = first(&["var_expr", "var_format", "expr"])?;
            format!("{stage} {action}({scope}.{name}) {value}")
        }
        _ => return None,
    };
    let with_cond = |test| format!("{} {test}", field("cond").unwrap_or("if"));
    let condition = field("cond_test").map(with_cond).unwrap_or_default();
    Some(format!("  {keyword} {rule} {condition}"))
}
