//! One node's part in a rollout, step by step.

use std::mem::take;

use super::{Outcome, Progress, Rollout};
use crate::catalog::SERVER;
use crate::config::edit::Key;
use crate::node::storage::{Previous, StorageChange, StorageError, StoredFile, Trace};
use crate::node::{Error, Leaving, Node, Operation, Urgency, Verdict, health};

/// In the order that they are taken.
#[derive(Clone, Copy)]
pub enum Step {
    /// Commits the writes, and waits for their health.
    Write,
    /// Waits for the requests to old addresses.
    AwaitMoves,
    /// Waits for the servers that replace those to be removed.
    PrepareRemoval,
    Drain,
    Remove,
    /// Takes back a drain that no removal followed.
    CallOff,
    /// Takes back what an earlier rollout wrote.
    Revert,
}

pub struct NodeRollout<'a> {
    pub node: &'a Node,
    pub operation: Operation,
    pub rollout: Rollout,
    pub outcome: Outcome,
    leaving: Option<Leaving<'a>>,
    /// What to put back if the reload that a stored file waits for fails.
    previous: Option<(StoredFile, Previous)>,
}

impl<'a> NodeRollout<'a> {
    pub fn begin(node: &'a Node, rollout: Rollout, outcome: Outcome) -> NodeRollout<'a> {
        NodeRollout {
            node,
            operation: node.begin(),
            rollout,
            outcome,
            leaving: None,
            previous: None,
        }
    }

    pub fn is_busy(&self) -> bool {
        self.leaving.as_ref().is_some_and(|leaving| leaving.is_busy)
    }

    /// False if it fails.
    pub async fn take(&mut self, step: Step) -> bool {
        let result = match (step, &mut self.leaving) {
            (Step::Write, _) => self.write().await,
            (Step::AwaitMoves, _) => self.await_moves().await.map_err(Into::into),
            (Step::PrepareRemoval, _) => self.prepare_removal().await.map_err(Into::into),
            (Step::Drain, Some(leaving)) => self
                .node
                .drainer()
                .drain(&mut self.operation, leaving)
                .await
                .map_err(Into::into),
            (Step::Drain, None) => Ok(()),
            (Step::Remove, _) => self.remove().await.map_err(Into::into),
            (Step::CallOff, _) => self.call_off().await.map_err(Into::into),
            (Step::Revert, _) => self.revert().await,
        };
        result.map_err(|error| self.outcome.fail(error)).is_ok()
    }

    async fn write(&mut self) -> Result<(), StorageError> {
        if self.rollout.reload {
            self.operation.require_reload();
        }
        match self.rollout.stored.take() {
            Some((file, change)) => self.store(file, change).await,
            None => Ok(self.commit().await?),
        }
    }

    async fn store(&mut self, file: StoredFile, change: StorageChange) -> Result<(), StorageError> {
        let mut trace = Trace::default();
        let result = self
            .node
            .storage()
            .store(&self.operation, &file, &change, &mut trace)
            .await;
        if result.is_ok() || trace.created.is_some() {
            self.outcome.progress = Progress::Done;
            self.outcome.stored_undo = change.opposite_of_create().map(|undo| (file.clone(), undo));
        }
        self.outcome.created = trace.created;
        self.previous = trace.previous.map(|previous| (file, previous));
        result
    }

    async fn commit(&mut self) -> Result<(), Error> {
        let NodeRollout {
            node,
            operation,
            rollout,
            outcome,
            ..
        } = self;
        let awaits_health = !rollout.health_timeout.is_zero() && !rollout.writes.is_empty();
        if awaits_health {
            health::require_results(node.monitor()).await?;
        }
        if let Some((section, keep)) = rollout.keep_only.take() {
            node.forget_reads();
            let others = node
                .config()
                .lines(&SERVER, &section)
                .await?
                .into_iter()
                .filter(|(name, _)| !keep.contains(name));
            rollout.removals = others
                .map(|(name, _)| Key::line(&SERVER, &section, &name))
                .collect();
        }
        let (wanted, written) = match (awaits_health, rollout.removes()) {
            (true, true) => (Urgency::Rechecked, Progress::Written),
            (true, false) => (Urgency::Rechecked, Progress::Done),
            (false, true) => (Urgency::Live, Progress::Written),
            (false, false) => (Urgency::Eventually, Progress::Done),
        };

        outcome.receipt = node
            .drainer()
            .write(operation, take(&mut rollout.writes), wanted)
            .await?;
        outcome.progress = written;
        if awaits_health
            && let Err(cause) = health::await_healthy(
                node.monitor(),
                operation,
                &outcome.receipt,
                rollout.health_timeout,
            )
            .await
        {
            let error = match node.drainer().revert(operation, &outcome.receipt).await {
                Ok(()) => cause,
                Err(undo) => Error::NotUndone {
                    cause: cause.into(),
                    undo: undo.into(),
                },
            };
            if !matches!(error, Error::NotUndone { .. }) {
                outcome.progress = Progress::Nothing;
            }
            return Err(error);
        }
        Ok(())
    }

    async fn await_moves(&mut self) -> Result<(), Error> {
        let Rollout {
            reload,
            servers_in,
            drain_timeout,
            ..
        } = &self.rollout;
        if self.outcome.failed() || self.outcome.progress == Progress::Nothing {
            return Ok(());
        }
        if let Some(section) = servers_in.as_ref().filter(|_| *reload) {
            self.node
                .drainer()
                .await_old_worker(&self.operation, section, *drain_timeout)
                .await?;
        }
        self.node
            .drainer()
            .await_moves(&mut self.operation, &self.outcome.receipt, *drain_timeout)
            .await
    }

    async fn prepare_removal(&mut self) -> Result<(), Error> {
        let Rollout {
            removals,
            drain_timeout,
            ..
        } = &mut self.rollout;
        if removals.iter().all(|key| key.place.is_child()) {
            self.leaving = self
                .node
                .drainer()
                .prepare_removal(&mut self.operation, take(removals), *drain_timeout)
                .await?;
        }
        Ok(())
    }

    async fn remove(&mut self) -> Result<(), Error> {
        if let Some(leaving) = &mut self.leaving {
            self.node
                .drainer()
                .delete(&mut self.operation, leaving)
                .await?;
        }
        self.leaving = None;
        for section in take(&mut self.rollout.removals) {
            self.node
                .drainer()
                .remove_section(&self.operation, section, self.rollout.force)
                .await?;
        }
        self.outcome.progress = Progress::Done;
        Ok(())
    }

    async fn call_off(&mut self) -> Result<(), Error> {
        let Some(leaving) = self.leaving.take() else {
            return Ok(());
        };
        let result = self
            .node
            .drainer()
            .call_off(&mut self.operation, leaving)
            .await;
        result.map_err(|undo| self.not_undone(undo))
    }

    async fn revert(&mut self) -> Result<(), StorageError> {
        if self.outcome.progress == Progress::Nothing {
            return Ok(());
        }
        let result = match self.outcome.stored_undo.take() {
            Some((file, undo)) => {
                self.node
                    .storage()
                    .store(&self.operation, &file, &undo, &mut Trace::default())
                    .await
            }
            None => self
                .node
                .drainer()
                .revert(&mut self.operation, &self.outcome.receipt)
                .await
                .map_err(Into::into),
        };
        match result {
            Ok(()) => self.outcome.progress = Progress::Nothing,
            Err(StorageError::Node(undo)) => return Err(self.not_undone(undo).into()),
            Err(refusal) => return Err(refusal),
        }
        Ok(())
    }

    /// Joins the failure of an undo to the error that it followed.
    fn not_undone(&mut self, undo: Error) -> Error {
        Error::NotUndone {
            cause: self
                .outcome
                .errors
                .pop()
                .unwrap_or(Error::FailedOnAnotherNode)
                .into(),
            undo: undo.into(),
        }
    }

    /// Ends the operation at once. If it may be the apply's last, the outcome waits until everything is live.
    pub fn finish(self) -> impl Future<Output = Outcome> + use<'a> {
        let NodeRollout {
            node,
            operation,
            mut outcome,
            previous,
            ..
        } = self;
        let verdict = operation.finish();
        async move {
            let Verdict {
                undone,
                failure,
                warnings,
            } = verdict.await;
            outcome.warnings.extend(warnings);
            outcome.warnings.dedup();
            match (undone, failure, previous) {
                (Some(error), ..) => {
                    (outcome.progress, outcome.errors) = (Progress::Nothing, vec![error])
                }
                (None, Some(cause @ Error::NotLive(_)), Some((file, previous))) => {
                    let error = node.storage().take_back(&file, &previous, cause).await;
                    if !matches!(error, Error::NotUndone { .. }) {
                        outcome.progress = Progress::Nothing;
                    }
                    outcome.errors.push(error);
                }
                (None, failure, _) => outcome.errors.extend(failure),
            }
            outcome.errors.dedup_by_key(|error| error.to_string());
            outcome
        }
    }
}
