//! Decides whether a change that is on disk may stay, and undoes it if HAProxy refuses it.

use std::sync::Arc;

use super::checker::{Checker, Complaint};
use super::disk::{Disk, FileState};
use super::error::{Aftermath, StorageError};
use super::locks::WriteGuard;
use super::references::References;
use crate::dataplane::storage::{StorageKind, StoredFile};
use crate::node::error::Error;

/// One file before and after a change.
#[derive(Clone)]
pub struct FileChange {
    pub file: StoredFile,
    pub before: FileState,
    pub after: FileState,
}

/// What `haproxy -c` made of a change.
pub enum Judgement {
    /// The change stays, and these configurations pass with it.
    Accepted(Arc<Vec<References>>),
    /// The change stays, because the check fails without it too. API 2.x leaves `-W` out of the
    /// check, so there a `program` section is enough for that.
    Undecided(Arc<Vec<References>>),
    /// HAProxy refuses the change.
    Refused {
        complaint: Arc<Complaint>,
        is_undone: bool,
    },
}

/// Judges changes to one node's files.
pub struct Judge<'a> {
    pub checker: &'a Checker,
    pub disk: &'a Disk,
}

impl FileChange {
    /// Puts the old state back. It gives false if that is not possible, or if somebody else has
    /// written the file since.
    pub async fn undo(&self, disk: &Disk) -> Result<bool, Error> {
        if let FileState::Holds(ours) = &self.after
            && self.file.kind() != StorageKind::Certificates
            && let Ok(content) = disk.content(&self.file).await
            && content.trim_ascii() != ours.trim_ascii()
        {
            return Ok(false);
        }
        disk.change(&self.file, &self.after, &self.before).await
    }

    /// Undoes the change after `cause` has kept it from being finished, and gives the error.
    pub async fn abandon(&self, disk: &Disk, cause: Error) -> Error {
        match self.undo(disk).await {
            Ok(true) => match cause {
                // That error's own message says that the change is saved.
                Error::NotLive(cause) => Error::ReloadFailed {
                    alerts: cause.alerts(),
                    undone: vec![self.file.to_string()],
                },
                other => other,
            },
            Ok(false) if matches!(cause, Error::NotLive(_)) => cause,
            Ok(false) => Error::NotLive(cause.into()),
            Err(undo) => Error::NotUndone {
                cause: cause.into(),
                undo: undo.into(),
            },
        }
    }

    /// The error for new content that HAProxy has refused.
    pub fn rejection(&self, complaint: &Complaint, is_undone: bool) -> StorageError {
        let aftermath = match (is_undone, &self.before) {
            (false, _) => Aftermath::StillThere,
            (true, FileState::Absent) => Aftermath::Removed,
            (true, _) => Aftermath::PutBack,
        };
        StorageError::Rejected {
            file: self.file.clone(),
            alerts: complaint.alerts(Some(&self.file)),
            aftermath,
        }
    }
}

impl Judge<'_> {
    /// Judges a change that was just made under `guard`. If the check fails, the change is undone
    /// first and the cause is sought afterwards, since any reload would fail meanwhile.
    pub async fn judge(
        &self,
        change: &FileChange,
        guard: &mut WriteGuard<'_>,
    ) -> Result<Judgement, Error> {
        let first = match guard.is_exclusive() {
            true => self.checker.check().await,
            false => self.checker.check_with_others().await,
        };
        let first = match first {
            Ok(checked) => checked,
            Err(cause) => return Err(change.abandon(self.disk, cause).await),
        };
        let Some(complaint) = first.complaint else {
            return Ok(Judgement::Accepted(first.configurations));
        };
        let is_undone = self.undo(change).await;
        if complaint.names(&change.file) {
            return Ok(Judgement::Refused {
                complaint,
                is_undone,
            });
        }
        if !is_undone {
            return Ok(Judgement::Undecided(first.configurations));
        }

        let was_alone = guard.is_exclusive();
        guard.make_exclusive().await;
        let passes_without = self.checker.check().await?.complaint.is_none();
        if was_alone && passes_without {
            return Ok(Judgement::Refused {
                complaint,
                is_undone,
            });
        }
        self.disk
            .change(&change.file, &change.before, &change.after)
            .await?;
        let second = match self.checker.check().await {
            Ok(checked) => checked,
            Err(cause) => return Err(change.abandon(self.disk, cause).await),
        };
        Ok(match second.complaint {
            None => Judgement::Accepted(second.configurations),
            Some(complaint) if passes_without || complaint.names(&change.file) => {
                Judgement::Refused {
                    complaint,
                    is_undone: self.undo(change).await,
                }
            }
            Some(_) => Judgement::Undecided(second.configurations),
        })
    }

    /// The caller reports that the change is still there, which matters more than why.
    async fn undo(&self, change: &FileChange) -> bool {
        change.undo(self.disk).await.unwrap_or(false)
    }
}
