//! Lets the removal of a section know whether other operations may yet clear its way.

use std::sync::atomic::{AtomicU64, Ordering};

use crate::node::tally::{Counted, Tally};

#[derive(Default)]
pub struct UnderWay {
    removals: Tally,
    changes_made: AtomicU64,
}

impl UnderWay {
    /// Counts one operation that removes lines, until the result is dropped.
    pub fn count_removal(&self) -> Counted<'_> {
        self.removals.enter()
    }

    /// Whether any operation is removing lines, in any section.
    pub fn is_removing_lines(&self) -> bool {
        self.removals.count() > 0
    }

    /// A number that rises with each change that this run commits.
    pub fn changes_made(&self) -> u64 {
        self.changes_made.load(Ordering::Relaxed)
    }

    pub fn note_change(&self) {
        self.changes_made.fetch_add(1, Ordering::Relaxed);
    }
}
