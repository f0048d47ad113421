//! Puts the lines that other owners have in a section among the new lines of its text.
//!
//! Each keeps its place in its list, so that it goes on deciding the same requests.

use std::collections::{BTreeMap, HashMap};

use similar::{Algorithm, capture_diff_slices};

use crate::config::directive::{directive_of, is_rule, sense};
use crate::config::ownership::Run;
use crate::config::place::{Image, SectionId};
use crate::config::section::line_id;
use crate::config::source::runs;
use crate::config::words::{has_keyword, keyword_of};
use crate::config::{keywords, rules};

/// `wanted`, which starts with its header, together with the runs of `stored` that are not its own.
pub fn weave(id: &SectionId, wanted: &[String], stored: &[Run]) -> Image {
    let mut own: Vec<&[String]> = runs(wanted, String::as_str).collect();
    let is_others_rule = |run: &Run| !run.is_own && is_rule(list_of(run));
    if stored.iter().any(is_others_rule) {
        // Another owner's rule may use any of the text's ACLs.
        let body = own.get_mut(1..).unwrap_or_default();
        body.sort_by_key(|run| !matches!(run, [line] if has_keyword(line, "acl")));
    }
    let is_known = |run: &&[String]| run.iter().all(|it| keywords::is_known(&id.keyword, it));
    // An unknown keyword at the end may start a section of another kind.
    let end = own.iter().rposition(is_known).map_or(1, |at| at + 1);
    let first_in_global = || {
        let is_socket = |run: &&[String]| run.iter().any(|it| directive_of(it) == "stats socket");
        let mut body = own.iter().skip(1);
        body.position(|run| is_socket(run) || !is_known(run))
    };
    let in_global = (id.keyword == "global").then(|| first_in_global().map_or(end, |at| at + 1));

    let mut lists: HashMap<&str, List> = HashMap::new();
    let mut inserted: BTreeMap<usize, Vec<&str>> = BTreeMap::new();
    let mut own_above: HashMap<&str, usize> = HashMap::new();
    for run in stored {
        let keyword = list_of(run);
        if run.is_own {
            *own_above.entry(keyword).or_default() += 1;
            continue;
        }
        let position = match (keyword, in_global) {
            ("" | "acl", _) => 1,
            (_, Some(_)) if !run.lines.iter().all(|it| keywords::is_known("global", it)) => {
                own.len()
            }
            (_, Some(position)) => position,
            _ => {
                let list = lists.entry(keyword);
                let list = list.or_insert_with(|| List::new(id, keyword, stored, &own));
                let above = own_above.get(keyword).copied().unwrap_or_default();
                list.position(run, above).unwrap_or(end)
            }
        };
        inserted.entry(position).or_default().extend(&run.lines);
    }

    let mut image = Image::new();
    for at in 0..=own.len() {
        image.extend(
            inserted
                .remove(&at)
                .into_iter()
                .flatten()
                .map(str::to_owned),
        );
        let indentation = if at == 0 { "" } else { "  " };
        let lines = own.get(at).copied().unwrap_or_default().iter();
        image.extend(lines.map(|line| format!("{indentation}{line}")));
    }
    image
}

/// The keyword of the list that a run stands in.
fn list_of<'a>(run: &Run<'a>) -> &'a str {
    run.statement().map_or("", keyword_of)
}

/// The text's own lines with one keyword, before and after.
struct List {
    /// For each old line, which of the new ones takes its place or follows it.
    successors: Vec<usize>,
    /// The position of each new line among the runs of the section.
    positions: Vec<usize>,
}

impl List {
    fn new(id: &SectionId, keyword: &str, stored: &[Run], own: &[&[String]]) -> List {
        let name_of =
            |line: &str| line_id(&id.keyword, line).map_or_else(|| sense(line), |it| vec![it.name]);
        let old = stored
            .iter()
            .filter(|run| run.is_own && list_of(run) == keyword);
        let old = Vec::from_iter(old.filter_map(Run::statement).map(name_of));
        let in_list = |(at, run): (usize, &&[String])| {
            let line = run.iter().find(|line| has_keyword(line, keyword))?;
            Some((at, name_of(line)))
        };
        let (positions, new): (Vec<usize>, Vec<_>) =
            own.iter().enumerate().filter_map(in_list).unzip();
        let mut successors = Vec::new();
        for step in capture_diff_slices(Algorithm::Patience, &old, &new) {
            let (_, old_range, new_range) = step.as_tag_tuple();
            let offsets = 0..old_range.len();
            successors.extend(offsets.map(|offset| new_range.end.min(new_range.start + offset)));
        }
        List {
            successors,
            positions,
        }
    }

    /// The run above which another owner's line goes that has had `above` of the text's lines above
    /// it. `None` means last.
    fn position(&self, run: &Run, above: usize) -> Option<usize> {
        let priority = run.statement().and_then(rules::priority_of);
        let is_first = match self.successors.is_empty() {
            true => priority.is_some_and(|priority| priority < 0),
            false => above == 0,
        };
        let successor = if is_first {
            0
        } else {
            *self.successors.get(above)?
        };
        self.positions.get(successor).copied()
    }
}
