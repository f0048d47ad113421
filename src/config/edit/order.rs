//! Decides where new lines stand: by their priority, by their names, or as on another node.
//!
//! The first rule that matches wins, and hashing goes by a server's position. So the order must not
//! depend on the order in which the changes arrive.

use std::collections::{HashMap, HashSet};

use super::line_edit::LineEdit;
use crate::config::document::Document;
use crate::config::place::{Extent, LineId, Place, SectionId};
use crate::config::withheld::opened;
use crate::config::{rules, words};

/// Moves the named lines that `edits` added to where `model` has them.
pub fn align_lines(file: &mut Document, edits: &[LineEdit], model: &Document) {
    let mut added: HashMap<&SectionId, HashSet<&LineId>> = HashMap::new();
    for edit in edits.iter().filter(|edit| edit.before.is_empty()) {
        if let Extent::Line(line) = &edit.place.extent {
            added.entry(&edit.place.section).or_default().insert(line);
        }
    }
    for (id, lines) in added {
        if let Some(model) = model.section(id) {
            file.align(id, &lines, |line| model.position_of(line));
        }
    }
}

/// Puts the servers `added` in the order of their names, among themselves and among the `earlier`
/// ones of the same apply. No other line moves.
pub fn sort_new_servers(file: &mut Document, added: &[&Place], earlier: &HashSet<Place>) {
    let mut by_section: HashMap<&SectionId, HashSet<&LineId>> = HashMap::new();
    for place in added {
        if let Extent::Line(line) = &place.extent {
            by_section.entry(&place.section).or_default().insert(line);
        }
    }
    for (id, lines) in by_section {
        let is_earlier = |line: &LineId| earlier.contains(&id.place(Extent::Line(line.clone())));
        let rank =
            |line: &LineId| (lines.contains(line) || is_earlier(line)).then(|| line.name.clone());
        file.align(id, &lines, rank);
    }
}

/// All rules of a section, with each list in the order of its priorities.
pub fn sorted_by_priority(all: &[String]) -> Vec<String> {
    let mut sorted = all.to_vec();
    sorted.sort_by_cached_key(|line| {
        let keyword = words::keyword_of(line);
        let priority = rules::priority_of(line).filter(|_| keyword != "acl");
        (keyword.to_owned(), priority.unwrap_or_default())
    });
    sorted
}

/// Sorts one list by priority if the lines of `group` are out of order. Lines of equal priority
/// keep their order, so those that declare none never pass each other.
pub fn sort_by_priority(lines: &mut [String], group: &str) {
    let is_own = |line: &String| rules::is_marked(line, group);
    let (Some(first), Some(last)) = (
        lines.iter().position(is_own),
        lines.iter().rposition(is_own),
    ) else {
        return;
    };
    let priority = |line: &String| rules::priority_of(line).unwrap_or_default();
    let own = lines.get(first).map(priority).unwrap_or_default();
    if !rules::is_in_order(&Vec::from_iter(lines.iter()), (first, last), own) {
        lines.sort_by_cached_key(priority);
    }
}

/// Where in `list` a group goes that starts at `own` in the `model` list. With `first` that is as
/// early as the model allows, and otherwise as late.
pub fn position_like(list: &[&String], model: &[&String], own: usize, first: bool) -> usize {
    let (mut by_group, mut by_words) = (HashMap::new(), HashMap::new());
    for (at, line) in model.iter().enumerate() {
        match rules::group_of(line) {
            Some(group) => by_group.insert(group, at),
            None => by_words.insert(words::split(line).words, at),
        };
    }
    // A group that was imported there has no marks.
    let rank = |line: &&String| {
        rules::group_of(&opened(line))
            .and_then(|group| by_group.get(&group))
            .or(by_words.get(&words::split(line).words))
            .copied()
    };
    let mut ranks = list.iter().map(rank);
    match first {
        true => ranks
            .rposition(|rank| rank.is_some_and(|rank| rank < own))
            .map_or(0, |at| at + 1),
        false => ranks
            .position(|rank| rank.is_some_and(|rank| rank > own))
            .unwrap_or(list.len()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `a` is an unmarked line, and `a:g` one of group `g`.
    fn place(list: &str, model: &str, own: usize, first: bool) -> usize {
        let line = |text: &str| match text.split_once(':') {
            Some((name, group)) => rules::with_mark(&format!("acl {name}"), group),
            None => format!("acl {text}"),
        };
        let [list, model] =
            [list, model].map(|text| text.split_whitespace().map(line).collect::<Vec<_>>());
        position_like(
            &rules::list(&list, "acl"),
            &rules::list(&model, "acl"),
            own,
            first,
        )
    }

    #[test]
    fn a_group_goes_between_its_neighbours_in_the_model() {
        assert_eq!(place("x b:h", "x a:g b:h", 1, false), 1);
        assert_eq!(place("b:h b:h x", "b:h b:h a:g x", 2, true), 2);
        assert_eq!(place("x b:h", "x a b", 1, false), 1);
    }

    #[test]
    fn lines_that_the_model_lacks_do_not_move_a_group() {
        assert_eq!(place("x y z:k", "x a:g", 1, false), 3);
        assert_eq!(place("y z:k x", "a:g x", 0, true), 0);
    }
}
