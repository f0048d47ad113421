//! The end of a `haproxy_rules` import id, such as `acls=0-2,http_request=3`, which says what lines
//! the import takes.

use std::ops::RangeInclusive;

use crate::catalog::RULE_LISTS;
use crate::config::rules::{self, REDIRECT};
use crate::fleet::Owned;

const EVERY_LINE: RangeInclusive<usize> = 0..=usize::MAX;

/// The name and the keyword of each list that a group can have, in the order of
/// [`rules::keywords`].
pub fn list_names() -> impl Iterator<Item = (&'static str, &'static str)> {
    let names = RULE_LISTS.iter().map(|(name, _)| *name);
    names.chain([REDIRECT]).zip(rules::keywords())
}

/// Which lines an import takes. By default, it takes those that bear the group's mark.
#[derive(Default)]
pub struct Selection {
    /// The positions that it takes, each with the name of its list.
    ranges: Vec<(&'static str, RangeInclusive<usize>)>,
    /// The lines become `text`, even if the lists could hold them.
    pub is_text: bool,
}

impl Selection {
    /// Gives `None` if the selection cannot be read.
    pub fn parse(text: &str) -> Option<Selection> {
        let is_text = text.split(',').any(|part| part == "text");
        let mut ranges = Vec::new();
        for part in text.split(',').filter(|part| *part != "text") {
            if part == "*" {
                // A group with lists would remove the `redirect` lines, which none of them can
                // hold.
                let names = list_names().filter(|(name, _)| is_text || *name != REDIRECT);
                ranges.extend(names.map(|(name, _)| (name, EVERY_LINE)));
                continue;
            }
            let (list, range) = part.split_once('=')?;
            let (name, _) = list_names().find(|(name, _)| *name == list)?;
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            ranges.push(match range {
                "*" => (name, EVERY_LINE),
                _ => (name, first.parse().ok()?..=last.parse().ok()?),
            });
        }
        Some(Selection { ranges, is_text })
    }

    /// Whether it names lines by their position, and not by their mark.
    pub fn goes_by_position(&self) -> bool {
        !self.ranges.is_empty()
    }

    /// Narrows the lines of each list to those that are selected. Gives the reasons why `group`
    /// cannot take them, if there are any.
    pub fn narrow(&self, lists: &mut [Owned], group: &str) -> Vec<String> {
        let lists = list_names().zip(lists).filter(|_| self.goes_by_position());
        let problems = lists.filter_map(|((name, _), lines)| self.narrow_list(name, lines, group));
        problems.collect()
    }

    fn narrow_list(&self, list: &str, lines: &mut Owned, group: &str) -> Option<String> {
        let own = self.ranges.iter().filter(|(name, _)| *name == list);
        let ranges = Vec::from_iter(own.map(|(_, range)| range));
        let is_past_end = ranges
            .iter()
            .any(|range| **range != EVERY_LINE && *range.end() >= lines.len());
        lines.retain(|(at, _)| ranges.iter().any(|range| range.contains(at)));
        let mut neighbours = lines.iter().zip(lines.iter().skip(1));
        let has_gap = neighbours.any(|(one, next)| one.0 + 1 != next.0);
        let mut owners = lines.iter().filter_map(|(_, line)| rules::group_of(line));
        match owners.find(|owner| owner != group) {
            Some(other) => Some(format!(
                "takes a line of `{list}` that belongs to the group {other:?}."
            )),
            None => (is_past_end || has_gap)
                .then(|| format!("must name one unbroken run of the lines that `{list}` has.")),
        }
    }
}
