//! Lets a removal know what the other operations of this run are doing.

use std::collections::{HashMap, HashSet};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::config::{Place, SectionId};
use crate::node::lock::lock;

#[derive(Default)]
pub struct UnderWay {
    sections: Mutex<HashMap<SectionId, Activity>>,
    changes_made: AtomicU64,
}

/// What this run's operations are doing to one section's lines.
#[derive(Default)]
pub struct Activity {
    /// How many operations are adding servers.
    pub adding: usize,
    /// How many operations are removing lines.
    pub removing: usize,
    /// The servers that were added, and that no removal has seen healthy yet.
    pub added: HashSet<Place>,
}

/// Counts one operation in a section for as long as it lives.
pub struct Counted<'a> {
    under_way: &'a UnderWay,
    section: SectionId,
    counter: fn(&mut Activity) -> &mut usize,
}

impl UnderWay {
    pub fn with<T>(&self, section: &SectionId, read: impl FnOnce(&mut Activity) -> T) -> T {
        read(lock(&self.sections).entry(section.clone()).or_default())
    }

    pub fn count(
        &self,
        section: &SectionId,
        counter: fn(&mut Activity) -> &mut usize,
    ) -> Counted<'_> {
        self.with(section, |activity| *counter(activity) += 1);
        Counted {
            under_way: self,
            section: section.clone(),
            counter,
        }
    }

    /// Whether any operation is removing lines, in any section.
    pub fn is_removing_lines(&self) -> bool {
        lock(&self.sections)
            .values()
            .any(|activity| activity.removing > 0)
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
        self.under_way
            .with(&self.section, |activity| *(self.counter)(activity) -= 1);
    }
}
