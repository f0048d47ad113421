//! What one resource changes on one node, and what came of it.

use std::collections::HashSet;
use std::time::Duration;

use crate::config::SectionId;
use crate::config::edit::{Change, Key};
use crate::node::storage::{StorageChange, StorageError, StoredFile};
use crate::node::{Error, Receipt, Warning};

/// All that one resource changes on one node in one apply.
#[derive(Default)]
pub struct Rollout {
    /// Creates and updates, made together or not at all, and live before anything is removed.
    pub writes: Vec<Change>,
    /// One section, or lines of one section.
    pub removals: Vec<Key>,
    /// Also removes every server of this section but the named ones.
    pub keep_only: Option<(SectionId, HashSet<String>)>,
    /// A change to a certificate, a map or another file, in place of the above.
    pub stored: Option<(StoredFile, StorageChange)>,
    /// A section is removed with whatever it still holds.
    pub force: bool,
    /// HAProxy is reloaded in any case, since it may lack what an earlier apply saved.
    pub reload: bool,
    /// The section that the resource's servers are in, if it has any.
    pub servers_in: Option<SectionId>,
    /// How long a server that is removed or moved may take to finish its requests.
    pub drain_timeout: Duration,
    /// How long a written server may take to pass a check. Zero does not wait.
    pub health_timeout: Duration,
}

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

/// What came of a rollout on one node. Where another node failed first, it has no progress and no error.
#[derive(Default)]
pub struct Outcome {
    /// What state must record, whether or not there is an error.
    pub progress: Progress,
    /// Why the apply fails.
    pub errors: Vec<Error>,
    /// The same, where the cause is particular to storage.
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

impl Rollout {
    pub(super) fn removes(&self) -> bool {
        !self.removals.is_empty() || self.keep_only.is_some()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.writes.is_empty() && !self.removes() && self.stored.is_none() && !self.reload
    }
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
