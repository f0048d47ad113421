//! Takes servers out of service, or moves them, without losing a request.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::OwnedSemaphorePermit;
use tokio::time::Instant;

use super::capacity::{CapacityCheck, Departure};
use super::health;
use super::monitor::{Monitor, ago, recently};
use super::purge::{await_quiet, purge};
use super::under_way::UnderWay;
use super::waves::{self, Wave, Waves};
use crate::agenda::Ticket;
use crate::catalog::{Fields, SERVER};
use crate::config::edit::{Action, Change, EditError, Key, LineEdit};
use crate::config::servers::ServerId;
use crate::config::{Document, Image, Place, SectionId, grammar, retired};
use crate::node::error::{Error, Warning};
use crate::node::operation::{Move, Operation, Receipt, Urgency};
use crate::node::reads::ConfigReader;
use crate::node::retry::RetryingClient;
use crate::node::tally::Counted;

const POLL: Duration = Duration::from_millis(25);

/// The steps of adding, moving and removing lines on one node.
pub struct Drainer {
    api: Arc<RetryingClient>,
    config: Arc<ConfigReader>,
    monitor: Arc<Monitor>,
    capacity: CapacityCheck,
    under_way: UnderWay,
    waves: Waves,
}

/// Lines on their way out.
pub struct Leaving<'a> {
    keys: Vec<Key>,
    /// The names of those that stay in the file as spare slots.
    vacated: HashSet<String>,
    timeout: Duration,
    /// They are servers whose sessions can be seen.
    can_drain: bool,
    /// One of them may be serving, so they need a drain before they are deleted.
    pub is_busy: bool,
    /// The commit that drained them, and when their time is up.
    drain: Option<(Receipt, Instant)>,
    _removing: Counted<'a>,
}

impl Leaving<'_> {
    fn changes(&self, action: &Action) -> Vec<Change> {
        let change = |key: &Key| key.change(action.clone());
        self.keys.iter().map(change).collect()
    }

    /// Adds the lines of another section, so that one commit drains or removes them all.
    pub fn absorb(&mut self, other: Leaving) {
        self.keys.extend(other.keys);
        self.is_busy |= other.is_busy;
    }

    /// The changes that remove the lines.
    pub fn removals(&self) -> Vec<Change> {
        let removal = |key: &Key| match self.vacated.contains(key.place.name()) {
            true => key.change(Action::Vacate),
            false => key.change(Action::Delete { force: false }),
        };
        self.keys.iter().map(removal).collect()
    }
}

/// The servers whose machines these edits take the traffic from: those whose line now has another
/// address, and those that stay and take no requests.
pub fn relieved_servers(edits: &[LineEdit]) -> (Vec<Place>, Vec<Place>) {
    let read = |image: &Image| Some(grammar::read(&SERVER, image.first()?));
    let address = |server: &Fields| ["address", "port"].map(|key| server.get(key).cloned());
    let is_parked = |server: &Fields| {
        server.get("weight").is_some_and(|weight| weight == 0)
            || server.get("maintenance").is_some_and(|it| it == "enabled")
    };
    let in_staying_sections = edits.iter().filter(|edit| !edit.removes_section());
    let edits = Vec::from_iter(in_staying_sections.flat_map(LineEdit::server_edits));
    let servers = || edits.iter();
    let (mut moved, mut parked) = (Vec::new(), Vec::new());
    for edit in servers().filter(|edit| !edit.fills_slot()) {
        let Some(old) = read(&edit.before) else {
            continue;
        };
        // A server that has given way lives on in the line that the same commit added.
        let added = || read(&servers().find(|other| other.adds_server())?.after);
        match read(&edit.after).or_else(added) {
            Some(new) if address(&new) != address(&old) => moved.push(edit.place.clone()),
            Some(new) if is_parked(&new) && !is_parked(&old) => parked.push(edit.place.clone()),
            _ => {}
        }
    }
    (moved, parked)
}

impl Drainer {
    pub(in crate::node) fn new(
        api: Arc<RetryingClient>,
        config: Arc<ConfigReader>,
        monitor: Arc<Monitor>,
    ) -> Drainer {
        Drainer {
            capacity: CapacityCheck::new(api.clone(), monitor.clone()),
            config,
            api,
            monitor,
            under_way: UnderWay::default(),
            waves: Waves::default(),
        }
    }

    /// Commits changes that need no drain.
    pub async fn commit(
        &self,
        operation: &Operation,
        changes: Vec<Change>,
        urgency: Urgency,
    ) -> Result<Receipt, Error> {
        let receipt = operation.commit(changes, urgency).await?;
        self.under_way.note_change();
        Ok(receipt)
    }

    /// The groups in which these changes are to be written, one after the other.
    pub async fn waves(&self, changes: Vec<Change>) -> Result<Vec<Wave>, Error> {
        if changes.iter().any(Change::may_move) {
            let file = self.file().await?;
            self.monitor.learn_traffic(&file);
            if let Some(sample) = self.monitor.sample_if_used(recently()).await? {
                return Ok(self.waves.split(changes, &file, &sample));
            }
        }
        Ok(vec![Wave::unlimited(changes)])
    }

    /// Waits until the wave's servers may move. The others of their backend stay in place until the
    /// result is dropped. If there are no others, the new address must first pass a check within
    /// `timeout`. At zero, health is not looked at.
    pub async fn make_room(
        &self,
        operation: &mut Operation,
        wave: &Wave,
        timeout: Duration,
    ) -> Result<Option<OwnedSemaphorePermit>, Error> {
        let room = wave.take_room().await;
        if room.is_none() || timeout.is_zero() {
            return Ok(room);
        }
        let (sample, file) = (
            self.monitor.sample(Instant::now()).await?,
            self.file().await?,
        );
        match sample.and_then(|sample| wave.last_healthy(&file, &sample)) {
            None => {}
            Some((change, down)) if down.is_empty() => {
                self.try_out(operation, change, &file, timeout).await?
            }
            Some((change, down)) => {
                let place = change.key.place.clone();
                return Err(Error::LastHealthy { place, down });
            }
        }
        Ok(room)
    }

    /// Has HAProxy check the new address of a server, while that goes on serving at its old one.
    async fn try_out(
        &self,
        operation: &mut Operation,
        change: &Change,
        file: &Document,
        timeout: Duration,
    ) -> Result<(), Error> {
        let Some((trial, changes)) = waves::trial_of(change, file) else {
            return Ok(());
        };
        let receipt = self.commit(operation, changes, Urgency::Live).await?;
        let verdict = match operation.await_live().await {
            Ok(()) => health::watch_checks(&self.monitor, vec![trial], timeout).await,
            Err(error) => Err(error),
        };
        self.revert(operation, &receipt).await?;
        verdict.map(drop).map_err(|error| match error {
            Error::Unhealthy { waited, last, .. } => {
                let place = change.key.place.clone();
                Error::TrialFailed {
                    place,
                    waited,
                    last,
                }
            }
            other => other,
        })
    }

    /// Commits creates and updates. A server that goes into maintenance is drained first, for up to
    /// `timeout`, where maintenance would cut its requests off.
    pub async fn write(
        &self,
        operation: &mut Operation,
        changes: Vec<Change>,
        urgency: Urgency,
        timeout: Duration,
    ) -> Result<Receipt, Error> {
        let starts_maintenance = |change: &&Change| match &change.action {
            Action::Update(patch) => patch.get("maintenance").is_some_and(|it| it == "enabled"),
            _ => false,
        };
        let keys = changes.iter().filter(starts_maintenance);
        let keys: Vec<Key> = keys.map(|change| change.key.clone()).collect();
        if keys.is_empty() || timeout.is_zero() || !self.maintenance_may_kill().await? {
            return self.commit(operation, changes, urgency).await;
        }
        let mut leaving = self.leaving(keys, timeout).await?;
        let result = match self.drain(operation, &mut leaving).await {
            Ok(()) => self.commit(operation, changes, urgency).await,
            Err(error) => Err(error),
        };
        if result.is_err() {
            self.call_off(operation, leaving).await?;
        }
        result
    }

    /// Puts back what `receipt` changed, where nobody has changed it since. It runs after Ctrl-C
    /// too.
    pub async fn revert(&self, operation: &mut Operation, receipt: &Receipt) -> Result<(), Error> {
        let undone = operation.commit_undo(receipt).await?;
        purge(&self.api, &self.monitor, operation, &undone, Duration::ZERO).await?;
        // The requests of a server that has moved back must not wait for the apply's last reload.
        let (moved_back, _) = relieved_servers(&undone.edits);
        match moved_back.is_empty() || undone.at_runtime {
            true => Ok(()),
            false => operation.await_live().await,
        }
    }

    /// Waits for what is in flight to the machines that `receipt` has taken out of service: by a
    /// new address, by weight 0 or by maintenance. They may be stopped next.
    pub async fn await_moves(
        &self,
        operation: &mut Operation,
        receipt: &Receipt,
        timeout: Duration,
    ) -> Result<(), Error> {
        let (moved, parked) = relieved_servers(&receipt.edits);
        if (moved.is_empty() && parked.is_empty()) || timeout.is_zero() {
            return Ok(());
        }
        if !self.can_see_sessions().await? {
            operation.warn(Warning::NoRuntimeSocket);
            return Ok(());
        }
        if !receipt.at_runtime {
            operation.await_live().await?;
        }
        let deadline = Instant::now() + timeout;
        if !parked.is_empty() {
            operation.warn(await_quiet(&self.monitor, parked, timeout, deadline).await?);
        }
        if !moved.is_empty() {
            // New sessions go to the new address and may never touch zero, so running out of time
            // is no news.
            await_quiet(&self.monitor, moved, timeout, deadline).await?;
        }
        Ok(())
    }

    /// In a backend with traffic, a healthy server must still be so after its first check at its
    /// new address.
    pub async fn require_healthy_moves(
        &self,
        operation: &Operation,
        receipt: &Receipt,
        timeout: Duration,
    ) -> Result<(), Error> {
        const CHECK_TIME: Duration = Duration::from_millis(300);
        let how = |place: &Place| receipt.moves.get(&ServerId::at(place)).copied();
        let edits = receipt.server_edits();
        let places = edits.iter().map(|edit| &edit.place);
        let watched: Vec<&Place> = places
            .filter(|it| it.takes_traffic() && how(it).is_some())
            .collect();
        if watched.is_empty() || timeout.is_zero() {
            return Ok(());
        }
        if !receipt.at_runtime {
            operation.await_live().await?;
        }
        // Only time tells a result for the new address from the one that the server shows still.
        let pause = |place: &&Place| match how(place)? {
            Move::ShowsOldResult(interval) if receipt.at_runtime => Some(interval + CHECK_TIME),
            _ => None,
        };
        if let Some(longest) = watched.iter().filter_map(pause).max() {
            self.api.policy.pause(longest.min(timeout)).await?;
        }
        let ids = watched.iter().map(|place| ServerId::at(place)).collect();
        let sample = health::await_first_checks(&self.monitor, &ids, Duration::ZERO).await?;
        let failure = |place: &&Place| {
            let stats = sample.as_ref()?.stats(place)?;
            stats.has_failed_check().then(|| Error::MovedToDead {
                place: (*place).clone(),
                last: health::describe(stats),
            })
        };
        watched.iter().find_map(failure).map_or(Ok(()), Err)
    }

    /// Reloads, and waits for what the old worker may still be sending to any server of `section`.
    /// This is for a move or a removal that an earlier apply saved, and of which only that worker
    /// still knows.
    pub async fn await_old_worker(
        &self,
        operation: &Operation,
        section: &SectionId,
        timeout: Duration,
    ) -> Result<(), Error> {
        operation.await_live().await?;
        let sample = self.monitor.sample(Instant::now()).await?;
        let Some(since) = sample.and_then(|sample| sample.hidden_since(&section.name)) else {
            return Ok(());
        };
        self.api
            .policy
            .pause(timeout.saturating_sub(since.elapsed()))
            .await
    }

    /// Whether one of these servers may be serving a request, if requests take up to `timeout`.
    pub async fn may_be_serving(
        &self,
        servers: &[Place],
        timeout: Duration,
    ) -> Result<bool, Error> {
        if servers.is_empty() || timeout.is_zero() || !self.can_see_sessions().await? {
            return Ok(false);
        }
        let sample = self.monitor.sample_if_used(Instant::now()).await?;
        Ok(
            sample
                .is_some_and(|sample| servers.iter().any(|it| sample.may_be_serving(it, timeout))),
        )
    }

    /// Waits out the requests to servers that a reload has removed. Only the old worker knows of
    /// those, so they get all of `timeout`.
    pub async fn outwait_old_worker(
        &self,
        operation: &Operation,
        timeout: Duration,
    ) -> Result<(), Error> {
        operation.await_live().await?;
        self.api.policy.pause(timeout).await
    }

    async fn file(&self) -> Result<Arc<Document>, Error> {
        self.api.retrying(|| self.config.document()).await
    }

    /// Whether a server may have its requests cut off when it goes into maintenance.
    async fn maintenance_may_kill(&self) -> Result<bool, Error> {
        let file = self.file().await?;
        Ok(file.lines().any(|(_, it)| it.contains("shutdown-sessions")))
    }

    /// Whether there is a runtime socket. The file adds word of the sessions that it cannot show.
    async fn can_see_sessions(&self) -> Result<bool, Error> {
        let (file, has_socket) = tokio::try_join!(self.file(), self.monitor.has_runtime_socket())?;
        self.monitor.learn_who_was_busy(&file);
        self.monitor.learn_traffic(&file);
        Ok(has_socket)
    }

    async fn leaving(&self, keys: Vec<Key>, timeout: Duration) -> Result<Leaving<'_>, Error> {
        let are_servers = keys.iter().all(|key| key.place.takes_traffic());
        Ok(Leaving {
            _removing: self.under_way.count_removal(),
            can_drain: are_servers && self.can_see_sessions().await?,
            keys,
            vacated: HashSet::new(),
            timeout,
            is_busy: false,
            drain: None,
        })
    }

    /// The capacity check for servers of one section that stay in the file, and are to get no more
    /// requests.
    pub async fn await_capacity(
        &self,
        operation: &Operation,
        ticket: &Ticket<'_>,
        servers: &[&Place],
        timeout: Duration,
    ) -> Result<(), Error> {
        let Some(Place { section, .. }) = servers.first() else {
            return Ok(());
        };
        let departure = Departure {
            section,
            current_name: &section.name,
            servers: servers.iter().map(|place| place.name()).collect(),
            timeout,
        };
        let clearance = self.capacity.await_clearance(operation, ticket, &departure);
        clearance.await.map(drop)
    }

    /// The first step in removing lines of one section. Servers must pass the capacity check.
    pub async fn prepare_removal(
        &self,
        operation: &mut Operation,
        ticket: &Ticket<'_>,
        mut keys: Vec<Key>,
        vacated: HashSet<String>,
        timeout: Duration,
    ) -> Result<Option<Leaving<'_>>, Error> {
        let Some(first) = keys.first().map(|key| key.place.clone()) else {
            return Ok(None);
        };
        let mut current = first.section.clone();
        if ticket.removes(&current.clone().into())
            && let Some(renamed) = retired::successor(&*self.file().await?, &current)
        {
            current = renamed.clone();
            keys.iter_mut()
                .for_each(|key| key.place.section = current.clone());
        }
        let mut leaving = self.leaving(keys, timeout).await?;
        leaving.vacated = vacated;
        if !first.takes_traffic() {
            return Ok(Some(leaving));
        }
        let departure = Departure {
            section: &first.section,
            current_name: &current.name,
            servers: leaving.keys.iter().map(|key| key.place.name()).collect(),
            timeout,
        };
        let clearance = self.capacity.await_clearance(operation, ticket, &departure);
        // Statistics that are a second old will do, since they only decide whether to drain first.
        // Either way, HAProxy refuses to drop a server that has sessions.
        let age = Duration::from_secs(if clearance.await? { 0 } else { 1 });
        let recent = ago(age);
        if !leaving.can_drain {
            operation.warn((!timeout.is_zero()).then_some(Warning::NoRuntimeSocket));
            return Ok(Some(leaving));
        }
        let recent = self.monitor.await_evidence(recent, timeout).await?;
        if !self.monitor.is_quiet(recent, timeout).await?
            && let Some(sample) = self.monitor.sample(recent).await?
        {
            let is_busy = |key: &Key| {
                let before_rename = first.section.place(key.place.extent.clone());
                sample.may_be_serving(&key.place, timeout)
                    || sample.may_be_serving(&before_rename, timeout)
            };
            leaving.is_busy = leaving.keys.iter().any(is_busy);
        }
        // Nothing keeps a slot from going into maintenance while it has sessions.
        leaving.is_busy |= !leaving.vacated.is_empty() && self.maintenance_may_kill().await?;
        Ok(Some(leaving))
    }

    /// Stops the servers' new traffic, and waits for them to finish what they have.
    pub async fn drain(
        &self,
        operation: &mut Operation,
        leaving: &mut Leaving<'_>,
    ) -> Result<(), Error> {
        if !leaving.can_drain {
            return Ok(());
        }
        // The drain goes into the file too, since any reload would clear one that only HAProxy
        // knows of.
        let receipt = self
            .commit(operation, leaving.changes(&Action::Drain), Urgency::Live)
            .await?;
        let (receipt, deadline) = leaving.drain.insert((receipt, Instant::now()));
        if !receipt.at_runtime && !receipt.edits.is_empty() {
            operation.await_live().await?;
        }
        // New requests have arrived until now, however long the commit took.
        *deadline = Instant::now() + leaving.timeout;
        // The commit has also drained their copies in a section that is being renamed.
        let drained = receipt.edits.iter().map(|edit| &edit.place);
        let places = leaving.keys.iter().map(|key| &key.place).chain(drained);
        let places = Vec::from_iter(places.cloned().collect::<HashSet<_>>());
        let still_busy = await_quiet(&self.monitor, places, leaving.timeout, *deadline).await?;
        operation.warn(still_busy.filter(|_| !leaving.timeout.is_zero()));
        Ok(())
    }

    /// Removes the lines, and their servers from the running HAProxy. `also` joins the same commit.
    pub async fn delete(
        &self,
        operation: &mut Operation,
        leaving: &mut Leaving<'_>,
        also: Vec<Change>,
    ) -> Result<(), Error> {
        let changes = [leaving.removals(), also].concat();
        let receipt = self.commit(operation, changes, Urgency::Eventually).await?;
        let drain = leaving.drain.take();
        if !leaving.can_drain {
            return Ok(());
        }
        let left = drain.map_or(leaving.timeout, |(_, deadline)| {
            deadline.saturating_duration_since(Instant::now())
        });
        purge(&self.api, &self.monitor, operation, &receipt, left).await?;
        match leaving.vacated.is_empty() {
            true => Ok(()),
            false => self.await_moves(operation, &receipt, left).await,
        }
    }

    /// Gives their traffic back to servers that were drained and then not deleted.
    pub async fn call_off(
        &self,
        operation: &mut Operation,
        leaving: Leaving<'_>,
    ) -> Result<(), Error> {
        match &leaving.drain {
            Some((receipt, _)) => self.revert(operation, receipt).await,
            None => Ok(()),
        }
    }

    /// Removes a section. While other operations are emptying it, or are removing what names it,
    /// that is waited for and not refused.
    pub async fn remove_section(
        &self,
        operation: &Operation,
        removal: &Change,
    ) -> Result<(), Error> {
        // Terraform may be about to start the next of those operations.
        const GRACE: Duration = Duration::from_millis(300);
        loop {
            let made_before = self.under_way.changes_made();

            let refusal = match self
                .commit(operation, vec![removal.clone()], Urgency::Eventually)
                .await
            {
                Err(error @ (Error::Edit(EditError::NotEmpty { .. }) | Error::Refused { .. })) => {
                    error
                }
                result => return result.map(drop),
            };
            self.api.policy.pause(GRACE).await?;
            while self.under_way.changes_made() == made_before {
                if !self.under_way.is_removing_lines() {
                    return Err(refusal);
                }
                self.api.policy.pause(POLL).await?;
            }
        }
    }
}
