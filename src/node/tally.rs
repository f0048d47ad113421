//! Counts the operations of one sort that are under way.

use std::sync::atomic::{AtomicUsize, Ordering};

#[derive(Default)]
pub struct Tally(AtomicUsize);

/// Keeps one operation counted, for as long as it lives.
pub struct Counted<'a>(&'a Tally);

impl Tally {
    pub fn enter(&self) -> Counted<'_> {
        self.0.fetch_add(1, Ordering::Relaxed);
        Counted(self)
    }

    pub fn count(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }
}

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        self.0.0.fetch_sub(1, Ordering::Relaxed);
    }
}
