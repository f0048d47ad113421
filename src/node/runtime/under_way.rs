//! Lets a removal know of the additions and the other removals in its section.

use std::collections::{HashMap, HashSet};
use std::sync::Mutex;

use crate::config::{Place, SectionId};
use crate::node::lock::lock;

/// What this run's operations are doing to each section's lines.
#[derive(Default)]
pub struct UnderWay(Mutex<HashMap<SectionId, Activity>>);

#[derive(Default)]
pub struct Activity {
    /// Operations that are adding servers.
    pub adding: usize,
    /// Operations that are removing lines.
    pub removing: usize,
    /// Servers that were added, and that no removal has seen healthy yet.
    pub added: HashSet<Place>,
}

/// Counts one operation in a section for as long as it lives.
pub struct Counted<'a>(&'a UnderWay, SectionId, fn(&mut Activity) -> &mut usize);

impl UnderWay {
    pub fn with<T>(&self, section: &SectionId, read: impl FnOnce(&mut Activity) -> T) -> T {
        read(lock(&self.0).entry(section.clone()).or_default())
    }

    pub fn count(
        &self,
        section: &SectionId,
        counter: fn(&mut Activity) -> &mut usize,
    ) -> Counted<'_> {
        self.with(section, |activity| *counter(activity) += 1);
        Counted(self, section.clone(), counter)
    }
}

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        self.0.with(&self.1, |activity| *(self.2)(activity) -= 1);
    }
}
