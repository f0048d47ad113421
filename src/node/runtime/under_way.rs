//! Lets the removal of a section know whether other operations may yet clear its way.

use std::sync::atomic::{AtomicU64, Ordering};

#[derive(Default)]
pub struct UnderWay {
    removals: AtomicU64,
    changes_made: AtomicU64,
}

/// Counts one operation that removes lines, for as long as it lives.
pub struct Counted<'a>(&'a AtomicU64);

impl UnderWay {
    pub fn count_removal(&self) -> Counted<'_> {
        self.removals.fetch_add(1, Ordering::Relaxed);
        Counted(&self.removals)
    }

    /// Whether any operation is removing lines, in any section.
    pub fn is_removing_lines(&self) -> bool {
        self.removals.load(Ordering::Relaxed) > 0
    }

    /// A number that rises with each change that this run commits.
    pub fn changes_made(&self) -> u64 {
        self.changes_made.load(Ordering::Relaxed)
    }

    pub fn note_change(&self) {
        self.changes_made.fetch_add(1, Ordering::Relaxed);
    }
}

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}
