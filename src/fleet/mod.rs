//! The nodes behind one provider block, and the order of the steps that roll a change out to them.
//!
//! A single `url` is a fleet of one.

pub mod storage;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use crate::catalog::SERVER;
use crate::config_text::SectionId;
use crate::dataplane::Http;
pub use crate::dataplane::{Connection, Endpoint, Object, SetupError};
pub use crate::node::{AclEdit, Action, Change, Claim, Error, GroupEdit, Key, Owned, Receipt, ServerStatus, Warning};
use crate::node::{Node, Operation, Wanted};

/// The balancer that one provider block manages.
pub struct Fleet {
    name: String,
    node: Node,
}

/// All that one resource changes in one apply.
#[derive(Debug, Default)]
pub struct Rollout {
    /// Creates and updates, made together or not at all, and live before anything is removed.
    pub writes: Vec<Change>,
    /// One section, or lines of one section.
    pub removals: Vec<Key>,
    /// Also removes every server of this section but the named ones.
    pub keep_only: Option<(SectionId, HashSet<String>)>,
    /// A section is removed with whatever it still holds.
    pub force: bool,
    /// How long a server that is removed or moved may take to finish its requests.
    pub drain_timeout: Duration,
    /// How long a written server may take to pass a check. Zero does not wait.
    pub health_timeout: Duration,
}

/// How much of a rollout is in the configuration.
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

/// What came of a rollout.
#[derive(Debug, Default)]
pub struct Outcome {
    /// What state must record, whether or not there is an error.
    pub progress: Progress,
    /// Why the apply fails.
    pub errors: Vec<Error>,
    /// What went ahead without a guarantee.
    pub warnings: Vec<Warning>,
    /// What the writes changed.
    pub receipt: Receipt,
}

impl Outcome {
    /// Whether a create failed because its object was there already.
    pub fn found_existing(&self) -> bool {
        self.errors.iter().any(|error| matches!(error, Error::Exists(_)))
    }
}

impl Fleet {
    /// Sends no request. `stop` cuts waits short, and keeps new changes from starting.
    pub fn new(connection: Connection, apply_timeout: Duration, stop: CancellationToken) -> Result<Fleet, SetupError> {
        let name = connection.endpoint.to_string();
        Ok(Fleet { name, node: Node::start(Arc::new(Http::new(connection)?), apply_timeout, stop) })
    }

    /// The node's address, for messages. It holds no secret.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The node that reads are answered from.
    pub fn reader(&self) -> &Node {
        &self.node
    }

    /// Makes the changes. If this may be the apply's last rollout, it returns only once all of them are live.
    pub async fn roll_out(&self, rollout: Rollout) -> Outcome {
        let mut outcome = Outcome::default();
        if rollout.writes.is_empty() && rollout.removals.is_empty() && rollout.keep_only.is_none() {
            return Outcome { progress: Progress::Done, ..outcome };
        }
        let mut operation = self.node.begin();
        let result = self.steps(&mut operation, rollout, &mut outcome).await;
        let verdict = operation.finish().await;
        outcome.warnings = verdict.warnings;
        outcome.warnings.dedup();
        match verdict.undone {
            Some(error) => (outcome.progress, outcome.errors) = (Progress::Nothing, vec![error]),
            None => outcome.errors.extend(result.err().into_iter().chain(verdict.failure)),
        }
        outcome.errors.dedup_by_key(|error| error.to_string());
        outcome
    }

    async fn steps(&self, operation: &mut Operation<'_>, rollout: Rollout, outcome: &mut Outcome) -> Result<(), Error> {
        let Rollout { writes, mut removals, keep_only, force, drain_timeout, health_timeout } = rollout;
        let awaits_health = !health_timeout.is_zero() && !writes.is_empty();
        if awaits_health {
            operation.require_health_results().await?;
        }
        if let Some((section, keep)) = keep_only {
            self.node.forget_snapshots();
            let others = self.node.lines(&SERVER, &section).await?.into_iter().filter(|(name, _)| !keep.contains(name));
            removals = others.map(|(name, _)| Key::line(&SERVER, &section, &name)).collect();
        }
        let wanted = match (awaits_health, removals.is_empty()) {
            (true, _) => Wanted::Rechecked,
            (false, false) => Wanted::Live,
            (false, true) => Wanted::Eventually,
        };

        outcome.receipt = operation.write(writes, wanted).await?;
        let receipt = &outcome.receipt;
        if awaits_health && let Err(cause) = operation.await_healthy(receipt, health_timeout).await {
            let error = operation.undo(receipt, cause).await;
            if matches!(error, Error::NotUndone { .. }) {
                outcome.progress = Progress::Written;
            }
            return Err(error);
        }
        outcome.progress = Progress::Written;
        operation.await_moves(receipt, drain_timeout).await?;
        match removals.as_slice() {
            [section] if section.place.line.is_none() => operation.remove_section(section.clone(), force).await?,
            _ => operation.remove_lines(removals, drain_timeout).await?,
        }
        outcome.progress = Progress::Done;
        Ok(())
    }
}
