//! What we have committed since the last good reload. A failed reload rolls all of that back on disk.

use std::collections::HashMap;

use crate::config::{Document, Place, same_lines};
use crate::node::change::LineEdit;
use crate::node::operation::OperationId;

/// One job's committed changes.
pub struct Entry {
    pub operation: OperationId,
    pub edits: Vec<LineEdit>,
    /// The running HAProxy has them already.
    pub at_runtime: bool,
}

#[derive(Default)]
pub struct Journal {
    pub entries: Vec<Entry>,
    /// Reverses what kept HAProxy from reloading. Replayed after the entries.
    pub reversals: Vec<LineEdit>,
}

/// Whether the object is still as `swap` expects it, and not changed by somebody else.
pub fn can_swap(document: &Document, swap: &LineEdit) -> bool {
    let has_parent = swap.place.line.is_none() || document.section(&swap.place.section).is_some();
    has_parent && same_lines(&document.image(&swap.place), &swap.before)
}

impl Journal {
    /// Puts back into `document` whatever a rollback took from it. False if nothing was missing.
    pub fn replay(&self, document: &mut Document) -> bool {
        let edits = || {
            self.entries
                .iter()
                .flat_map(|entry| &entry.edits)
                .chain(&self.reversals)
        };
        let last: HashMap<&Place, &LineEdit> = edits().map(|swap| (&swap.place, swap)).collect();
        let mut changed = false;
        for swap in edits() {
            let settled = last
                .get(&swap.place)
                .is_some_and(|last| same_lines(&document.image(&swap.place), &last.after));
            if !settled && can_swap(document, swap) {
                document.put(&swap.place, &swap.after);
                changed = true;
            }
        }
        changed
    }

    /// Reverses and forgets the chosen entries, and gives them.
    pub fn take_out(&mut self, mut chosen: impl FnMut(&Entry) -> bool) -> Vec<Entry> {
        let taken: Vec<Entry> = self.entries.extract_if(.., |entry| chosen(entry)).collect();
        self.reversals.extend(
            taken
                .iter()
                .flat_map(|entry| &entry.edits)
                .rev()
                .map(LineEdit::reversed),
        );
        taken
    }
}
