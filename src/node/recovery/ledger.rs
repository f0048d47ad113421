//! The one record of what has become of each change.

use std::collections::{BTreeMap, HashSet};

use crate::config::edit::LineEdit;
use crate::config::{Document, Place};
use crate::node::error::{Error, Warning};
use crate::node::operation::{OperationId, Verdict};

/// Stands for the changes that one operation asked to have committed together.
pub type ChangeId = u64;

/// What has become of a change.
#[derive(Clone, Debug)]
pub enum Outcome {
    /// It is neither in the file nor in the running HAProxy.
    NotMade,
    /// It was sent in a commit whose reply never came.
    Unknown,
    /// It is in the file, and waits for a reload.
    Saved,
    /// It is in the file and in the running HAProxy.
    Live,
    /// It was saved, and was taken out again for this reason.
    Undone(Error),
}

pub struct Entry {
    pub operation: OperationId,
    pub edits: Vec<LineEdit>,
    pub outcome: Outcome,
}

#[derive(Default)]
pub struct Ledger {
    entries: BTreeMap<ChangeId, Entry>,
    /// The order in which the entries reached the file.
    order: Vec<ChangeId>,
    own_proxies: HashSet<String>,
    own_servers: HashSet<Place>,
    /// The entries that a good reload has made safe, since the API's rollback copy then has them.
    reloaded: HashSet<ChangeId>,
    /// HAProxy lacks something that no entry stands for, such as a stored file.
    is_reload_required: bool,
    /// The next operation that ends reports these, since those concerned may have ended already.
    failure: Option<Error>,
    warnings: Vec<Warning>,
}

impl Entry {
    fn is_in_file(&self) -> bool {
        matches!(self.outcome, Outcome::Saved | Outcome::Live)
    }
}

impl Ledger {
    pub fn record(
        &mut self,
        id: ChangeId,
        operation: OperationId,
        edits: Vec<LineEdit>,
        outcome: Outcome,
    ) {
        let comes_or_goes = |edit: &&LineEdit| {
            !edit.place.is_child() && (edit.before.is_empty() || edit.after.is_empty())
        };
        let proxies = edits
            .iter()
            .filter(comes_or_goes)
            .filter(|edit| edit.place.section.is_proxy());
        self.own_proxies
            .extend(proxies.map(|edit| edit.place.section.name.clone()));
        let added = edits.iter().filter(|edit| edit.adds_server());
        self.own_servers
            .extend(added.map(|edit| edit.place.clone()));
        if self
            .entries
            .insert(
                id,
                Entry {
                    operation,
                    edits,
                    outcome,
                },
            )
            .is_some()
        {
            self.order.retain(|other| *other != id);
        }
        self.order.push(id);
    }

    pub fn set_outcome(&mut self, id: ChangeId, outcome: Outcome) {
        if let Some(entry) = self.entries.get_mut(&id) {
            entry.outcome = outcome;
        }
    }

    pub fn outcome(&self, id: ChangeId) -> &Outcome {
        self.entries
            .get(&id)
            .map_or(&Outcome::NotMade, |entry| &entry.outcome)
    }

    pub fn edits(&self, id: ChangeId) -> &[LineEdit] {
        self.entries.get(&id).map_or(&[], |entry| &entry.edits)
    }

    fn in_order(&self) -> impl DoubleEndedIterator<Item = (ChangeId, &Entry)> {
        self.order
            .iter()
            .filter_map(|id| Some((*id, self.entries.get(id)?)))
    }

    /// The changes that wait for a reload, oldest first.
    pub fn saved(&self) -> Vec<ChangeId> {
        self.in_order()
            .filter(|(_, entry)| matches!(entry.outcome, Outcome::Saved))
            .map(|(id, _)| id)
            .collect()
    }

    /// The edits since the last good reload that are still in the file, oldest first.
    pub fn edits_in_file(&self) -> impl DoubleEndedIterator<Item = &LineEdit> {
        self.in_order()
            .filter(|(_, entry)| entry.is_in_file())
            .flat_map(|(_, entry)| &entry.edits)
    }

    /// The names of the proxies that this run has created or removed.
    pub fn own_proxies(&self) -> &HashSet<String> {
        &self.own_proxies
    }

    /// The servers that this run has added.
    pub fn own_servers(&self) -> &HashSet<Place> {
        &self.own_servers
    }

    pub fn needs_reload(&self) -> bool {
        self.is_reload_required
            || self
                .entries
                .values()
                .any(|entry| matches!(entry.outcome, Outcome::Saved))
    }

    pub fn require_reload(&mut self) {
        self.is_reload_required = true;
    }

    /// Notes a good reload, after which all that is in the file is live.
    pub fn note_reload(&mut self) {
        self.is_reload_required = false;
        for (id, entry) in self
            .entries
            .iter_mut()
            .filter(|(_, entry)| entry.is_in_file())
        {
            entry.outcome = Outcome::Live;
            self.reloaded.insert(*id);
        }
    }

    /// Drops the entries that nothing can happen to any more. Their jobs must have been answered.
    pub fn forget_settled(&mut self) {
        let reloaded = std::mem::take(&mut self.reloaded);
        self.entries.retain(|id, entry| {
            !reloaded.contains(id) && !matches!(entry.outcome, Outcome::NotMade)
        });
        self.order.retain(|id| self.entries.contains_key(id));
    }

    /// Notes that no reload is going to be tried again. What is saved may or may not be live.
    pub fn give_up_reload(&mut self, failure: Option<Error>) {
        self.is_reload_required = false;
        for entry in self
            .entries
            .values_mut()
            .filter(|entry| matches!(entry.outcome, Outcome::Saved))
        {
            entry.outcome = Outcome::Unknown;
        }
        self.failure = failure.or(self.failure.take());
    }

    /// Has the apply fail through whichever operation ends next.
    pub fn fail_apply(&mut self, error: Error) {
        self.failure = Some(error);
    }

    pub fn warn(&mut self, warning: Warning) {
        self.warnings.push(warning);
    }

    /// Makes our edits again in a file that the API has taken back to an older version.
    pub fn replay(&self, file: &mut Document) {
        for edit in self.edits_in_file() {
            edit.make_if_untouched(file);
        }
    }

    /// Warns of the changes that somebody else has changed since. Theirs is the later word, so ours
    /// are dropped from the record, and no replay brings them back.
    pub fn yield_to_later_changes(&mut self, file: &Document) {
        let (mut later, mut overruled): (Vec<&Place>, Vec<Place>) = Default::default();
        let mut later_lines: HashSet<&Place> = HashSet::new();
        // A change whose outcome is unknown may be what has changed the lines.
        let unknown = self
            .entries
            .values()
            .filter(|entry| matches!(entry.outcome, Outcome::Unknown));
        later.extend(
            unknown
                .flat_map(|entry| &entry.edits)
                .map(|edit| &edit.place),
        );
        for edit in self.edits_in_file().rev() {
            let is_last = !later_lines.contains(&edit.place)
                && !later.iter().any(|place| place.overlaps(&edit.place));
            // Others may add to what takes in several objects, without overruling anything.
            if is_last && edit.place.is_one_object() && !edit.is_made_in(file) {
                overruled.push(edit.place.clone());
            }
            match edit.place.is_one_object() {
                true => drop(later_lines.insert(&edit.place)),
                false => later.push(&edit.place),
            }
        }
        if !overruled.is_empty() {
            self.entries
                .values_mut()
                .for_each(|entry| entry.edits.retain(|edit| !overruled.contains(&edit.place)));
            self.warn(Warning::ChangedSince(
                overruled.iter().map(Place::to_string).collect(),
            ));
        }
    }

    fn undone(&self, operation: OperationId) -> Option<Error> {
        self.entries
            .values()
            .find_map(|entry| match &entry.outcome {
                Outcome::Undone(error) if entry.operation == operation => Some(error.clone()),
                _ => None,
            })
    }

    /// Whether an operation's changes are still there, and live as far as is known.
    pub fn fate_of(&self, operation: OperationId) -> Result<(), Error> {
        let not_live = || {
            self.failure
                .clone()
                .filter(|failure| matches!(failure, Error::NotLive(_)))
        };
        self.undone(operation).or_else(not_live).map_or(Ok(()), Err)
    }

    /// All that an operation is to report as it ends.
    pub fn verdict(&mut self, operation: OperationId) -> Verdict {
        let undone = self.undone(operation);
        Verdict {
            undone,
            failure: self.failure.take(),
            warnings: std::mem::take(&mut self.warnings),
        }
    }
}
