//! Tells which lines of a stored section belong to the text that has that section.
//!
//! A text owns a section's settings, and the named lines and the rules that it had itself. Of
//! `global` it owns the directives that it names. Its lines bear no mark, so that a file which was
//! written by hand can be taken over as it is.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use super::directive::{directive_of, is_rule, sense};
use super::marks::{self, Mark};
use super::place::{Extent, LineId, Place, SectionId};
use super::section::{Section, line_id};
use super::source::{runs, tidy};
use super::words::{self, has_keyword, keyword_of};
use super::{retired, rules, secrets};

/// The owner of a text.
#[derive(Clone, Copy)]
pub struct Owner<'a> {
    /// The name by which a [`Mark::Pending`] says that it has added a server.
    pub name: &'a str,
    /// It owns every line that the API can do without.
    pub is_exclusive: bool,
    /// The places that the API needs.
    pub lifelines: &'a [Place],
}

/// One line of a stored section, or one `.if` up to its `.endif`.
pub struct Run<'a> {
    /// The lines, as the file has them.
    pub lines: Vec<&'a str>,
    /// Whether they belong to the text.
    pub is_own: bool,
}

impl<'a> Run<'a> {
    /// Its first line that is neither a comment nor a condition.
    pub fn statement(&self) -> Option<&'a str> {
        self.lines.iter().copied().find(|line| is_plain(line))
    }
}

fn is_plain(line: &str) -> bool {
    let keyword = keyword_of(line);
    !keyword.is_empty() && !keyword.starts_with('.')
}

/// The address of a `stats socket` line.
fn socket_address(line: &str) -> Option<String> {
    match words::split(line).words.as_slice() {
        ["stats", "socket", address, ..] => Some(words::unquote(address)),
        _ => None,
    }
}

/// The line of `global` by which the API reaches HAProxy, which is its first unix socket. One that
/// has `level admin` counts first, since the API can do little with another.
pub fn api_socket<'a>(global: &[&'a str]) -> Option<&'a str> {
    let is_local = |address: String| address.starts_with("unix@") || !address.contains([':', '@']);
    let lines = global.iter().copied();
    let sockets = lines.filter(|line| socket_address(line).is_some_and(is_local));
    sockets.min_by_key(|line| !words::split(line).words.contains(&"admin"))
}

/// The line among `wanted` that takes the place of the socket `line`. Of several on one path, each
/// replaces the one before it.
pub fn same_socket<'a>(line: &str, wanted: &[&'a str]) -> Option<&'a str> {
    let address = socket_address(line);
    let mut wanted = wanted.iter().copied();
    wanted.rfind(|other| socket_address(other) == address)
}

/// What the mark says on a server that the owner with this name has added, and has not finished
/// with.
pub(super) fn pending_mark(owner: &str) -> String {
    format!("configuration {owner}")
}

impl Owner<'_> {
    fn has_added(&self, line: &str) -> bool {
        let mark = Mark::Pending.read(line);
        mark.is_some_and(|mark| mark == pending_mark(self.name))
    }

    /// Whether it owns a section that its last text lacks.
    pub fn takes(&self, section: &Section) -> bool {
        self.is_exclusive || section.lines().any(|line| self.has_added(line))
    }

    /// Whether the API needs this section.
    pub fn is_lifeline(&self, id: &SectionId) -> bool {
        self.lifelines.iter().any(|place| place.section == *id)
    }

    /// Cuts the `stored` lines of a section into runs, and finds the owner of each. `known` is the
    /// section as the last text had it, and `wanted` as the next one has. All start with a header.
    pub fn divide<'a>(
        &self,
        id: &SectionId,
        stored: &[&'a str],
        (known, wanted): (&[&str], &[&str]),
    ) -> Vec<Run<'a>> {
        let run = |lines: &[&'a str]| Run {
            lines: lines.to_vec(),
            is_own: true,
        };
        let stored = Vec::from_iter(stored.iter().copied().filter(|it| !it.trim().is_empty()));
        let mut all: Vec<Run> = runs(&stored, |line| line).map(run).collect();
        let body = all.get_mut(1..).unwrap_or_default();
        match id.keyword.as_str() {
            "global" => self.divide_global(body, (known, wanted)),
            _ => self.divide_children(id, body, (known, wanted)),
        }
        for run in body {
            if let [line] = run.lines.as_slice()
                && marks::is_comment_line(line)
            {
                run.is_own = retired::is_section_mark(line);
            }
        }
        all
    }

    fn divide_global(&self, body: &mut [Run], (known, wanted): (&[&str], &[&str])) {
        let subject = |line: &&str| match is_plain(line) {
            true => directive_of(line),
            false => tidy(line),
        };
        let is_counted = |line: &&&str| !matches!(keyword_of(line), ".else" | ".endif");
        let named = known.iter().chain(wanted).filter(is_counted);
        let named: HashSet<String> = named.map(subject).collect();
        let plain = body.iter().filter(|run| run.lines.len() == 1);
        let socket = api_socket(&Vec::from_iter(plain.filter_map(Run::statement)));
        let must_stay = |line: &str| match has_keyword(line, "master-worker") {
            true => !wanted.iter().any(|it| has_keyword(it, "master-worker")),
            false => Some(line) == socket && same_socket(line, wanted).is_none(),
        };
        for run in body {
            let is_named = run.lines.iter().any(|line| named.contains(&subject(line)));
            let is_lifeline = matches!(run.lines.as_slice(), [line] if must_stay(line));
            run.is_own = (self.is_exclusive || is_named) && !is_lifeline;
        }
    }

    fn divide_children(&self, id: &SectionId, body: &mut [Run], texts: (&[&str], &[&str])) {
        let ids_in = |lines: &[&str]| -> HashSet<LineId> {
            let lines = lines.iter();
            lines.filter_map(|it| line_id(&id.keyword, it)).collect()
        };
        let (known, wanted) = (ids_in(texts.0), ids_in(texts.1));
        let mut unmarked_rules: HashMap<&str, Vec<&mut Run>> = HashMap::new();
        for run in body {
            if run.lines.iter().any(|it| rules::group_of(it).is_some()) {
                run.is_own = self.is_exclusive;
                continue;
            }
            let &[line] = run.lines.as_slice() else {
                continue;
            };
            if let Some(name) = line_id(&id.keyword, line) {
                let is_wanted = wanted.contains(&name);
                let is_taken = self.has_added(line) || (is_wanted && Mark::Retired.is_on(line));
                run.is_own = self.is_exclusive || known.contains(&name) || is_taken;
                run.is_own &= is_wanted || !self.lifelines.contains(&id.place(Extent::Line(name)));
            } else if is_rule(keyword_of(line)) && !self.is_exclusive {
                unmarked_rules
                    .entry(keyword_of(line))
                    .or_default()
                    .push(run);
            }
        }
        for (keyword, list) in unmarked_rules {
            divide_rules(keyword, list, texts);
        }
    }
}

/// Finds a text's rules among the unmarked ones of a list. A rule that it is about to add counts
/// too, so that the list does not get it twice.
fn divide_rules(keyword: &str, mut list: Vec<&mut Run>, (known, wanted): (&[&str], &[&str])) {
    let senses_in = |lines: &[&str]| -> Vec<Vec<String>> {
        let of_list = |run: &[&str]| match run {
            [line] if has_keyword(line, keyword) => Some(sense(line)),
            _ => None,
        };
        runs(lines, |line| line).filter_map(of_list).collect()
    };
    let counted = |senses: &[Vec<String>]| {
        let mut counts: HashMap<Vec<String>, usize> = HashMap::new();
        for sense in senses {
            *counts.entry(sense.clone()).or_default() += 1;
        }
        counts
    };
    let known = senses_in(known);
    let (mut unfound, mut unadded) = (counted(&known), counted(&senses_in(wanted)));
    let take = |counts: &mut HashMap<Vec<String>, usize>, sense: &Vec<String>| {
        let count = counts.get_mut(sense).filter(|count| **count > 0);
        count.map(|count| *count -= 1).is_some()
    };
    for run in &mut list {
        let line = run.statement().unwrap_or_default();
        let own = sense(line);
        let (is_known, is_wanted) = (take(&mut unfound, &own), take(&mut unadded, &own));
        // A line that came into the state as drift stands there without its secrets.
        run.is_own = is_known || is_wanted || take(&mut unfound, &sense(&secrets::concealed(line)));
    }
    let senses = Vec::from_iter(
        list.iter()
            .map(|it| sense(it.statement().unwrap_or_default())),
    );
    let mut next = 0;
    for (index, rule) in known.iter().enumerate() {
        let is_own = |at: &usize| list.get(*at).is_some_and(|run| run.is_own);
        let found = (next..list.len()).find(|at| is_own(at) && senses.get(*at) == Some(rule));
        if found.is_some() || unfound.get(rule).is_none_or(|count| *count == 0) {
            next = found.map_or(next, |at| at + 1);
            continue;
        }
        // A strange line between the neighbours of a missing one is that line, edited by hand. The
        // order of ACLs means nothing, so those go by their names.
        let strangers = match keyword {
            "acl" => Vec::from_iter((0..list.len()).filter(|at| !is_own(at))),
            _ => (next..list.len()).take_while(|at| !is_own(at)).collect(),
        };
        let likeness = |at: usize| {
            let line = senses.get(at)?;
            let has_same_head = line.get(1) == rule.get(1);
            let shared = line.iter().filter(|word| rule.contains(word)).count();
            let is_candidate = has_same_head || (keyword != "acl" && at == index);
            is_candidate.then_some((has_same_head, shared, Reverse(at)))
        };
        if let Some((.., Reverse(at))) = strangers.into_iter().filter_map(likeness).max()
            && let Some(run) = list.get_mut(at)
        {
            (run.is_own, next) = (take(&mut unfound, rule), at + 1);
        }
    }
}
