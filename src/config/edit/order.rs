//! Gives new lines the place that they have on another node.
//!
//! The first rule that matches wins, and hashing goes by a server's position. So nodes behave alike
//! only if their lines are in one order, however the changes arrive.

use std::collections::{HashMap, HashSet};

use super::line_edit::LineEdit;
use crate::config::document::Document;
use crate::config::place::{Extent, LineId, SectionId};
use crate::config::{rules, words};

/// Moves the named lines that `edits` added to where `model` has them.
pub fn align_lines(file: &mut Document, edits: &[LineEdit], model: &Document) {
    let mut added: HashMap<&SectionId, HashSet<&LineId>> = HashMap::new();
    for edit in edits.iter().filter(|edit| edit.before.is_empty()) {
        if let Extent::Line(line) = &edit.place.extent {
            added.entry(&edit.place.section).or_default().insert(line);
        }
    }
    added
        .iter()
        .for_each(|(section, lines)| file.align(section, lines, model));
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
        rules::group_of(line)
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
