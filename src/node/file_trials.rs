//! Tells a commit whether HAProxy may have refused it for a stored file that was on trial.
//!
//! A new file can be checked only where it is in use, so a broken one is on disk until HAProxy has
//! judged it. Every commit fails meanwhile, through no fault of its own.

use std::time::Duration;

use tokio::sync::watch;

/// A trial may wait for a change that waits for the commit, so the commit must not wait for good.
const LONGEST_WAIT: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct FileTrials(watch::Sender<Counts>);

#[derive(Default)]
struct Counts {
    running: usize,
    refused: u64,
}

/// One file's trial, which lasts until this is dropped.
pub struct Trial<'a>(&'a FileTrials);

impl FileTrials {
    pub fn begin(&self) -> Trial<'_> {
        self.0.send_modify(|counts| counts.running += 1);
        Trial(self)
    }

    /// How many files HAProxy has refused so far.
    pub fn refused(&self) -> u64 {
        self.0.borrow().refused
    }

    /// Waits for the trials that are running, and gives whether more than `earlier` files have been
    /// refused by then.
    pub async fn has_refused_more_than(&self, earlier: u64) -> bool {
        let mut counts = self.0.subscribe();
        let ended = counts.wait_for(|counts| counts.running == 0);
        drop(tokio::time::timeout(LONGEST_WAIT, ended).await);
        self.refused() > earlier
    }
}

impl Trial<'_> {
    pub fn end_in_refusal(self) {
        self.0.0.send_modify(|counts| counts.refused += 1);
    }
}

impl Drop for Trial<'_> {
    fn drop(&mut self) {
        self.0.0.send_modify(|counts| counts.running -= 1);
    }
}
