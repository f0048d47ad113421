//! What came of a rollout on one node.

use crate::node::storage::{StorageChange, StorageError, StoredFile};
use crate::node::{Error, Receipt, Warning};

/// How much of a rollout is in a node's configuration.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Progress {
    /// None of it.
    #[default]
    Nothing,
    /// The writes, and not the removals.
    Written,
    /// All of it.
    Done,
}

/// What came of a rollout on one node. If another node failed first, there is no progress and no
/// error.
#[derive(Default)]
pub struct Outcome {
    /// What the state must record, whether or not there is an error.
    pub progress: Progress,
    /// Why the apply fails.
    pub errors: Vec<Error>,
    /// Why the apply fails, if the cause is particular to storage.
    pub refusal: Option<StorageError>,
    /// What went ahead without a guarantee.
    pub warnings: Vec<Warning>,
    /// What the writes changed.
    pub receipt: Receipt,
    /// The path of a file that was created.
    pub created: Option<String>,
    /// What removes the file or the map entry that was created.
    pub(super) stored_undo: Option<(StoredFile, StorageChange)>,
}

impl Outcome {
    /// Whether the apply fails on this node.
    pub fn failed(&self) -> bool {
        !self.errors.is_empty() || self.refusal.is_some()
    }

    /// Whether a create failed because its object was there already.
    pub fn found_existing(&self) -> bool {
        self.errors.iter().any(|error| error.is_already_there())
            || matches!(
                self.refusal,
                Some(StorageError::Exists(_) | StorageError::KeyExists { .. })
            )
    }

    /// Whether the node may have something on disk that its running HAProxy lacks.
    pub fn leaves_doubt(&self) -> bool {
        self.errors.iter().any(Error::leaves_doubt)
    }

    pub(super) fn fail(&mut self, error: StorageError) {
        match error {
            StorageError::Node(error) => self.errors.push(error),
            refusal => self.refusal = Some(refusal),
        }
    }
}
