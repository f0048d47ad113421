//! Gives new lines the place that they have on another node.
//!
//! The first rule that matches wins, and hashing goes by a server's position. So nodes behave alike only if their
//! lines are in one order, however the changes arrive.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use tokio::sync::Mutex;
use tokio::time::Instant;

use super::change::LineEdit;
use super::{Error, Link};
use crate::config::{Document, rules, words};

/// This node's file as it was last seen, and when, for other nodes to follow.
#[derive(Default)]
pub struct Latest(Mutex<Option<(Instant, Arc<Document>)>>);

impl Link {
    pub(super) async fn note_commit(&self, sent_at: Instant, file: &Document) {
        *self.latest.0.lock().await = Some((sent_at, Arc::new(file.clone())));
    }

    /// The file, no older than `not_before`. Every writer commits here first, so it has the lines that a follower
    /// had by then.
    pub(super) async fn as_model(&self, not_before: Instant) -> Result<Arc<Document>, Error> {
        let mut latest = self.latest.0.lock().await;
        if let Some((_, file)) = latest.as_ref().filter(|(at, _)| *at >= not_before) {
            return Ok(file.clone());
        }
        self.patience.check()?;
        let asked_at = Instant::now();
        let file = Arc::new(Document::parse(&self.client.raw(None).await?.text));
        *latest = Some((asked_at, file.clone()));
        Ok(file)
    }
}

/// Moves the named lines that `edits` added to where `model` has them.
pub fn align_lines(document: &mut Document, edits: &[LineEdit], model: &Document) {
    let added = edits
        .iter()
        .filter(|swap| swap.before.is_empty())
        .map(|swap| &swap.place);
    let Some(first) = added.clone().next() else {
        return;
    };
    document.align(
        &first.section,
        &added
            .filter_map(|place| place.line.as_ref())
            .collect::<HashSet<_>>(),
        model,
    );
}

/// Where in `list` a group goes that starts at `own` in the `model` list. With `first` as early as it can, else as late.
pub fn slot(list: &[&String], model: &[&String], own: usize, first: bool) -> usize {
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
        slot(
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
