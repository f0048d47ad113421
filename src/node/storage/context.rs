//! The parts that every kind of change to storage works with.

use std::sync::Arc;

use super::change::PendingId;
use super::checker::Checker;
use super::disk::Disk;
use super::error::StorageError;
use super::judge::{FileChange, Judge, Judgement};
use super::loaded::LoadedFiles;
use super::locks::{WriteGuard, WriteLocks};
use super::paths;
use super::pending::{PendingChanges, Undo};
use super::references::References;
use crate::dataplane::storage::{FileListing, StoredFile};
use crate::node::error::Error;
use crate::node::file_trials::FileTrials;
use crate::node::operation::Operation;
use crate::node::retry::RetryingClient;
use crate::node::runtime::Monitor;

pub struct Context {
    pub api: Arc<RetryingClient>,
    pub disk: Disk,
    pub checker: Checker,
    pub loaded: LoadedFiles,
    pub locks: WriteLocks,
    pub pending: PendingChanges,
    trials: Arc<FileTrials>,
}

impl Context {
    pub fn new(
        api: Arc<RetryingClient>,
        monitor: Arc<Monitor>,
        trials: Arc<FileTrials>,
    ) -> Context {
        Context {
            disk: Disk::new(api.clone()),
            checker: Checker::new(api.clone()),
            loaded: LoadedFiles::new(api.clone(), monitor.clone()),
            locks: WriteLocks::new(api.clone()),
            pending: PendingChanges::new(monitor),
            api,
            trials,
        }
    }

    /// Has HAProxy judge a change that was just made under `guard`.
    pub async fn judge(
        &self,
        change: &FileChange,
        guard: &mut WriteGuard<'_>,
    ) -> Result<Judgement, Error> {
        let judge = Judge {
            checker: &self.checker,
            disk: &self.disk,
        };
        let trial = self.trials.begin();
        let judgement = judge.judge(change, guard).await;
        if matches!(judgement, Ok(Judgement::Refused { .. })) {
            trial.end_in_refusal();
        }
        judgement
    }

    /// Whether a reload may load a map or a general file. A failed request counts as a yes.
    pub async fn may_be_loaded(&self, file: &StoredFile, configurations: &[References]) -> bool {
        configurations.iter().any(|text| text.mentions(file))
            || !matches!(self.loaded.namesakes(file).await, Ok(Some(paths)) if paths.is_empty())
    }

    /// Whether HAProxy has loaded a map under several paths, of which runtime edits reach only one.
    pub async fn has_other_copy(&self, map: &StoredFile) -> bool {
        let listed = self
            .loaded
            .list(FileListing::Maps)
            .await
            .ok()
            .flatten()
            .unwrap_or_default();
        listed
            .iter()
            .filter(|path| paths::name(path) == map.name())
            .count()
            > 1
    }

    /// Has HAProxy judge the new content of a file, and has a reload load it.
    pub async fn check_and_reload(
        &self,
        operation: &Operation,
        change: FileChange,
        mut guard: WriteGuard<'_>,
    ) -> Result<Option<PendingId>, StorageError> {
        let judgement = self.judge(&change, &mut guard).await?;
        drop(guard);
        self.reload_unless_refused(operation, change, judgement)
            .await
    }

    /// Has a reload load the new content of a file, unless `judgement` is against it.
    pub async fn reload_unless_refused(
        &self,
        operation: &Operation,
        change: FileChange,
        judgement: Judgement,
    ) -> Result<Option<PendingId>, StorageError> {
        match judgement {
            Judgement::Accepted(_) => {
                Ok(Some(self.pending.add(operation, Undo::File(change)).await))
            }
            Judgement::Undecided(_) => {
                self.reload_or_undo(operation, &change).await?;
                Ok(None)
            }
            Judgement::Refused {
                complaint,
                is_undone,
            } => Err(change.rejection(&complaint, is_undone)),
        }
    }

    /// Lets a reload judge a change where the check could not.
    pub async fn reload_or_undo(
        &self,
        operation: &Operation,
        change: &FileChange,
    ) -> Result<(), Error> {
        operation.require_reload();
        match operation.await_live().await {
            Ok(()) => Ok(()),
            Err(cause) => Err(change.abandon(&self.disk, cause).await),
        }
    }
}
