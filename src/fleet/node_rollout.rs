//! One node's part in a rollout, step by step.

use super::outcome::{Outcome, Progress};
use super::rollout::{Assignment, Removals, Rollout, ServerRollout};
use super::route_check::RouteCheck;
use super::step::Step;
use crate::agenda::Ticket;
use crate::catalog::{ApiLine, SERVER};
use crate::config::edit::{Action, Change, Key};
use crate::config::{grammar, retired, servers};
use crate::node::storage::{
    PendingId, StorageChange, StorageError, StorageKind, StorageReceipt, StoredFile,
};
use crate::node::{Error, Leaving, Node, Operation, Urgency, Verdict, health};

/// A rollout that is under way on one node.
pub struct NodeRollout<'a> {
    pub node: &'a Node,
    pub operation: Operation,
    ticket: &'a Ticket<'a>,
    assignment: Assignment,
    outcome: Outcome,
    /// The lines to be removed, from `Step::PrepareRemoval` until they are gone.
    leaving: Option<Leaving<'a>>,
    /// The change to storage that is taken back if the reload that it waits for fails.
    pending: Option<PendingId>,
    /// A server that went with its section may have left requests in the old worker.
    has_abandoned_requests: bool,
    /// The writes that take servers out of service beside new ones. Like removals, they wait for the
    /// capacity check.
    parkings: Vec<Change>,
}

impl<'a> NodeRollout<'a> {
    pub fn begin(
        node: &'a Node,
        ticket: &'a Ticket<'a>,
        assignment: Assignment,
        outcome: Outcome,
    ) -> NodeRollout<'a> {
        NodeRollout {
            node,
            operation: node.begin(),
            ticket,
            assignment,
            outcome,
            leaving: None,
            pending: None,
            has_abandoned_requests: false,
            parkings: Vec::new(),
        }
    }

    /// How many objects are new on this node.
    pub fn creates(&self) -> usize {
        let writes = self.assignment.rollout.writes().iter();
        writes.filter(|change| change.is_create()).count()
    }

    /// Whether a server to be removed may be serving requests.
    pub fn is_busy(&self) -> bool {
        self.leaving.as_ref().is_some_and(|leaving| leaving.is_busy)
    }

    /// Whether what was written has turned out unfit to replace what served before.
    pub fn lacks_capacity(&self) -> bool {
        let is_shortage =
            |error: &Error| matches!(error, Error::NoCapacity { .. } | Error::MovedToDead { .. });
        self.outcome.errors.iter().any(is_shortage)
    }

    /// Gives false if the step fails, and keeps the error in the outcome.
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
        if !self.assignment.leaving.is_empty() {
            self.operation
                .note_leaving(std::mem::take(&mut self.assignment.leaving));
        }
        if self.assignment.must_reload {
            let servers = std::mem::take(&mut self.assignment.servers);
            self.operation
                .reload_and_recheck(servers, self.assignment.was_cut_off);
        }
        if self.assignment.awaits_reload {
            self.operation.await_live().await?;
        }
        for switch in &self.assignment.switches {
            self.route_check().await_switch(switch).await?;
        }
        self.check_routes().await?;
        if let Rollout::Servers(servers) = &self.assignment.rollout
            && !servers.writes.is_empty()
        {
            self.ticket
                .allow_for_health(&servers.section, servers.waits.drain);
            // Servers are held out, and move in waves, only beside others that HAProxy runs.
            if self.ticket.former(&(&servers.section).into()).is_some() {
                self.operation.await_live().await?;
            }
        }
        if let Rollout::Text(text) = &mut self.assignment.rollout {
            let (node, ticket) = (self.node, self.ticket);
            for change in &mut text.writes {
                if let Action::Text(edit) = &mut change.action {
                    edit.retiring = node.retirer().sections_to_retire(ticket, edit).await?;
                }
            }
        }
        match std::mem::take(&mut self.assignment.rollout) {
            Rollout::Storage(file, change) => self.store(file, change).await,
            Rollout::Sweep => {
                self.node
                    .retirer()
                    .sweep(&mut self.operation, self.ticket)
                    .await;
                Ok(())
            }
            Rollout::SweepRoutes(backend) => {
                let (retirer, operation) = (self.node.retirer(), &self.operation);
                retirer
                    .sweep_routes(operation, self.ticket, &backend)
                    .await?;
                if self.ticket.drops(&(&backend).into()) {
                    let (names, keeper) = ([backend.name.as_str()], self.ticket.keeper());
                    let shields = self.node.shields(&names, keeper.as_ref(), false).await?;
                    operation.commit(shields, Urgency::Eventually).await?;
                }
                retirer.unroute(operation, self.ticket, &backend.name).await
            }
            Rollout::RenameSection { from, to, update } => {
                let retirer = self.node.retirer();
                let rename = retirer.rename(&self.operation, &from, &to, &update);
                self.outcome.receipt = rename.await?;
                self.outcome.progress = Progress::Done;
                Ok(())
            }
            other => {
                self.assignment.rollout = other;
                Ok(self.commit().await?)
            }
        }
    }

    fn route_check(&self) -> RouteCheck<'_> {
        RouteCheck {
            node: self.node,
            operation: &self.operation,
            ticket: self.ticket,
        }
    }

    /// Checks what the rollout does to the routes first. The rest of a text is checked in its turn.
    async fn check_routes(&self) -> Result<(), Error> {
        let (check, assignment) = (self.route_check(), &self.assignment);
        let writes = match &assignment.rollout {
            Rollout::Storage(file, change) => {
                return check.await_clearance(&[], &[(file, change)]).await;
            }
            Rollout::Sweep => return check.await_sweep().await,
            Rollout::Write(changes) => changes,
            Rollout::RemoveRules(change) => std::slice::from_ref(change),
            Rollout::Text(text) => text.writes.split_at(text.first_count).0,
            _ => return Ok(()),
        };
        check
            .await_clearance(&[writes, &assignment.repairs].concat(), &[])
            .await
    }

    async fn store(&mut self, file: StoredFile, change: StorageChange) -> Result<(), StorageError> {
        let repairs = std::mem::take(&mut self.assignment.repairs);
        self.operation.commit(repairs, Urgency::Eventually).await?;
        let (retirer, is_move) = (self.node.retirer(), self.assignment.is_move);
        if matches!(change, StorageChange::Delete { .. })
            && retirer
                .retire_file(&self.operation, self.ticket, &file, is_move)
                .await?
        {
            self.outcome.progress = Progress::Done;
            return Ok(());
        }
        // A retired map may still be in use, so an entry that has moved out stays in it.
        if is_move
            && matches!(change, StorageChange::DeleteEntry { .. })
            && retirer.is_retired(&file).await?
        {
            self.outcome.progress = Progress::Done;
            return Ok(());
        }
        // API 2.x queues a reload after each certificate that it is given.
        if file.kind() == StorageKind::Certificates && self.node.api_line().await? < ApiLine(3, 0) {
            self.operation.expect_queued_reload().await?;
        }
        let mut receipt = StorageReceipt::default();
        let result = self
            .node
            .storage()
            .store(&self.operation, &file, &change, &mut receipt)
            .await;
        if result.is_ok() || receipt.created.is_some() {
            self.outcome.progress = Progress::Done;
            self.outcome.stored_undo = change.opposite_of_create().map(|undo| (file.clone(), undo));
        }
        self.outcome.created = receipt.created;
        self.pending = receipt.pending;
        result
    }

    async fn commit(&mut self) -> Result<(), Error> {
        let (node, assignment) = (self.node, &mut self.assignment);
        let rollout = &mut assignment.rollout;
        if rollout.awaits_health() {
            health::require_results(node.monitor()).await?;
        }
        if let Rollout::Servers(servers) = rollout
            && let Removals::AllExcept(keep) = &servers.removals
        {
            node.forget_reads();
            let others = node
                .config()
                .lines(&SERVER, &servers.section)
                .await?
                .into_iter()
                .filter(|(name, _)| !keep.contains(name));
            let keys = others.map(|(name, _)| Key::line(&SERVER, &servers.section, &name));
            servers.removals = Removals::Only(keys.collect());
        }
        let (first, switches, rest, abandoned) = match &*rollout {
            Rollout::Text(text) => {
                let (first, rest) = text.writes.split_at(text.first_count);
                (
                    first,
                    text.switches.clone(),
                    rest.to_vec(),
                    &text.abandoned[..],
                )
            }
            other => (other.writes(), Vec::new(), Vec::new(), &[][..]),
        };
        let first = [
            &assignment.preparations,
            first,
            &assignment.repairs,
            &rollout.pending_marks(true),
        ];
        let mut first = first.concat();
        if let Rollout::Servers(ServerRollout { section, waits, .. }) = &*rollout {
            if !self.ticket.new_servers(section, &section.name).1.is_empty() {
                self.parkings = first.extract_if(.., |change| change.parks()).collect();
            } else if first.iter().any(Change::parks) {
                let file = node.config().document().await?;
                let serves = |line: &String| !servers::is_parked(&grammar::read(&SERVER, line));
                let parked = first.iter().filter(|it| it.parks()).map(|it| &it.key.place);
                let parked = Vec::from_iter(parked.filter(|it| file.image(it).iter().any(serves)));
                let drainer = node.drainer();
                let check =
                    drainer.await_capacity(&self.operation, self.ticket, &parked, waits.drain);
                check.await?;
            }
        }
        if first.is_empty() && !self.parkings.is_empty() {
            return Ok(());
        }
        let drain = rollout.waits().drain;
        self.has_abandoned_requests = node.drainer().may_be_serving(abandoned, drain).await?;

        let result = async {
            self.commit_in_waves(first).await?;
            for switch in &switches {
                self.route_check().await_switch(switch).await?;
            }
            self.route_check().await_clearance(&rest, &[]).await?;
            self.commit_in_waves(rest).await
        };
        match result.await {
            Ok(()) => Ok(()),
            Err(cause) => Err(self.undo_writes(cause).await),
        }
    }

    async fn commit_in_waves(&mut self, changes: Vec<Change>) -> Result<(), Error> {
        if changes.is_empty() && self.outcome.progress != Progress::Nothing {
            return Ok(());
        }
        let (drainer, rollout) = (self.node.drainer(), &self.assignment.rollout);
        let waits = rollout.waits();
        let timeout = match waits.drain.is_zero() || !rollout.awaits_health() {
            true => waits.drain,
            false => waits.health,
        };
        for wave in drainer.waves(changes).await? {
            let _room = drainer
                .make_room(&mut self.operation, &wave, timeout)
                .await?;
            // The undoing comes before the room is given back, so that the next move finds these
            // servers at their old addresses.
            if let Err(cause) = self.commit_wave(wave.changes).await {
                return Err(self.undo_writes(cause).await);
            }
        }
        Ok(())
    }

    /// Commits changes, and waits until their servers are known to be healthy.
    async fn commit_wave(&mut self, changes: Vec<Change>) -> Result<(), Error> {
        let (node, operation, rollout) = (self.node, &mut self.operation, &self.assignment.rollout);
        let (drainer, waits) = (node.drainer(), rollout.waits());
        let has_more = rollout.removes() || !self.parkings.is_empty();
        let (wanted, written) = match (rollout.awaits_health(), has_more) {
            (true, true) => (Urgency::Rechecked, Progress::Written),
            (true, false) => (Urgency::Rechecked, Progress::Done),
            (false, true) => (Urgency::Live, Progress::Written),
            (false, false) => (Urgency::Eventually, Progress::Done),
        };
        let receipt = drainer
            .write(operation, changes, wanted, waits.drain)
            .await?;
        self.outcome.progress = written;
        self.outcome.receipt.absorb(receipt.clone());
        match rollout.awaits_health() {
            true => health::await_healthy(node.monitor(), operation, &receipt, waits.health).await,
            false => {
                drainer
                    .require_healthy_moves(operation, &receipt, waits.drain)
                    .await
            }
        }
    }

    /// Takes back what has been written so far, and gives the error to report for `cause`.
    async fn undo_writes(&mut self, cause: Error) -> Error {
        if self.outcome.progress == Progress::Nothing || matches!(cause, Error::NotUndone { .. }) {
            return cause;
        }
        let undo = self
            .node
            .drainer()
            .revert(&mut self.operation, &self.outcome.receipt);
        if let Err(undo) = undo.await {
            let (cause, undo) = (cause.into(), undo.into());
            return Error::NotUndone { cause, undo };
        }
        self.outcome.progress = Progress::Nothing;
        cause
    }

    async fn await_moves(&mut self) -> Result<(), Error> {
        let timeout = self.assignment.rollout.waits().drain;
        if self.outcome.failed() || self.outcome.progress == Progress::Nothing {
            return Ok(());
        }
        if self.has_abandoned_requests {
            let drainer = self.node.drainer();
            drainer.outwait_old_worker(&self.operation, timeout).await?;
        }
        if let Rollout::Servers(servers) = &self.assignment.rollout
            && self.assignment.must_reload
        {
            self.node
                .drainer()
                .await_old_worker(&self.operation, &servers.section, timeout)
                .await?;
        }
        self.node
            .drainer()
            .await_moves(&mut self.operation, &self.outcome.receipt, timeout)
            .await
    }

    async fn prepare_removal(&mut self) -> Result<(), Error> {
        let lines = self.assignment.rollout.removed_lines().to_vec();
        let vacated = self.assignment.rollout.vacated();
        let timeout = self.assignment.rollout.waits().drain;
        // A removal from a retired copy is made in the renamed section too, so the check and the
        // drain must follow an earlier apply's rename as they follow one of this run.
        if let Some(Key { place, .. }) = lines.first().filter(|it| it.kind.takes_traffic)
            && retired::successor(&*self.node.config().document().await?, &place.section).is_some()
        {
            self.ticket.note_former_name(&place.section);
        }
        let parked = Vec::from_iter(self.parkings.iter().map(|change| &change.key.place));
        let capacity =
            self.node
                .drainer()
                .await_capacity(&self.operation, self.ticket, &parked, timeout);
        capacity.await?;
        for keys in lines.chunk_by(|one, next| one.place.section == next.place.section) {
            let (drainer, operation) = (self.node.drainer(), &mut self.operation);
            let prepared = drainer.prepare_removal(
                operation,
                self.ticket,
                keys.to_vec(),
                vacated.clone(),
                timeout,
            );
            match (&mut self.leaving, prepared.await?) {
                (Some(leaving), Some(more)) => leaving.absorb(more),
                (leaving, first) => *leaving = leaving.take().or(first),
            }
        }
        Ok(())
    }

    async fn park(&mut self) -> Result<(), Error> {
        let (drainer, timeout) = (self.node.drainer(), self.assignment.rollout.waits().drain);
        let (operation, parkings) = (&mut self.operation, std::mem::take(&mut self.parkings));
        let receipt = drainer
            .write(operation, parkings, Urgency::Eventually, timeout)
            .await?;
        self.outcome.progress = Progress::Written;
        self.outcome.receipt.absorb(receipt.clone());
        drainer.await_moves(operation, &receipt, timeout).await
    }

    async fn remove(&mut self) -> Result<(), Error> {
        if !self.parkings.is_empty() {
            self.park().await?;
        }
        let (drainer, operation) = (self.node.drainer(), &mut self.operation);
        let settled = self.assignment.rollout.pending_marks(false);
        let (removals, result): (Vec<Change>, _) =
            match (&mut self.leaving, &self.assignment.rollout) {
                (Some(leaving), _) => {
                    let result = drainer.delete(operation, leaving, settled.clone()).await;
                    (leaving.removals(), result)
                }
                (None, Rollout::RemoveSection { key, force }) => {
                    let removal = key.change(Action::Delete { force: *force });
                    let result = match self
                        .node
                        .retirer()
                        .retire_section(operation, self.ticket, key)
                        .await?
                    {
                        true => Ok(()),
                        false => drainer.remove_section(operation, &removal).await,
                    };
                    (vec![removal], result)
                }
                (None, Rollout::RemoveRules(removal)) => {
                    let result =
                        drainer.commit(operation, vec![removal.clone()], Urgency::Eventually);
                    (vec![removal.clone()], result.await.map(drop))
                }
                (None, _) => {
                    let result = operation.commit(settled.clone(), Urgency::Eventually).await;
                    (Vec::new(), result.map(drop))
                }
            };
        if let Err(refusal @ Error::Refused { .. }) = result {
            let (retirer, is_move) = (self.node.retirer(), self.assignment.is_move);
            if !retirer
                .retire(operation, self.ticket, &removals, is_move)
                .await?
            {
                return Err(refusal);
            }
            operation.commit(settled, Urgency::Eventually).await?;
            // Servers that went with the retired ones run on until a reload.
            operation.require_reload();
        } else {
            result?;
        }
        self.leaving = None;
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
                    .store(
                        &self.operation,
                        &file,
                        &undo,
                        &mut StorageReceipt::default(),
                    )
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

    /// Ends the operation at once. If it may be the apply's last, the outcome waits until
    /// everything is live.
    pub fn finish(self) -> impl Future<Output = Outcome> + use<'a> {
        let NodeRollout {
            node,
            operation,
            mut outcome,
            pending,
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
            match (undone, failure) {
                (Some(error), _) => {
                    (outcome.progress, outcome.errors) = (Progress::Nothing, vec![error])
                }
                (None, Some(cause @ Error::NotLive(_))) => {
                    let taken_back = node.storage().take_back(pending, cause).await;
                    if taken_back.includes_own {
                        outcome.progress = Progress::Nothing;
                    }
                    outcome.errors.push(taken_back.error);
                }
                (None, failure) => outcome.errors.extend(failure),
            }
            outcome.errors.dedup_by_key(|error| error.to_string());
            outcome
        }
    }
}
