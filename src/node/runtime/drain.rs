//! Takes servers out of service, or moves them, without losing a request.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::health;
use super::monitor::Monitor;
use super::purge::{await_quiet, purge};
use super::sample::Sample;
use super::under_way::{Counted, UnderWay};
use crate::catalog::SERVER;
use crate::config::edit::{Action, Change, EditError, Key, LineEdit};
use crate::config::{Place, SectionId, grammar};
use crate::dataplane::ServerStats;
use crate::node::error::{Error, Warning};
use crate::node::operation::{Operation, Receipt, Urgency};
use crate::node::retry::RetryingClient;

const POLL: Duration = Duration::from_millis(25);

/// The steps of adding, moving and removing lines on one node. It knows what the other operations of
/// this run are doing in the same section.
pub struct Drainer {
    api: Arc<RetryingClient>,
    monitor: Arc<Monitor>,
    under_way: UnderWay,
}

/// Lines of one section on their way out.
pub struct Leaving<'a> {
    keys: Vec<Key>,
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
        self.keys
            .iter()
            .map(|key| Change {
                key: key.clone(),
                action: action.clone(),
            })
            .collect()
    }
}

fn moves_server(edit: &LineEdit) -> bool {
    let address =
        |text: &String| ["address", "port"].map(|key| grammar::read(&SERVER, text).remove(key));
    let lines = edit.before.first().zip(edit.after.first());
    edit.place.takes_traffic() && lines.is_some_and(|(old, new)| address(old) != address(new))
}

impl Drainer {
    pub(in crate::node) fn new(api: Arc<RetryingClient>, monitor: Arc<Monitor>) -> Drainer {
        Drainer {
            api,
            monitor,
            under_way: UnderWay::default(),
        }
    }

    async fn commit(
        &self,
        operation: &Operation,
        changes: Vec<Change>,
        urgency: Urgency,
    ) -> Result<Receipt, Error> {
        let receipt = operation.commit(changes, urgency).await?;
        self.under_way.note_change();
        Ok(receipt)
    }

    /// Commits creates and updates in one section, and lets removals there know of the new servers.
    pub async fn write(
        &self,
        operation: &Operation,
        changes: Vec<Change>,
        urgency: Urgency,
    ) -> Result<Receipt, Error> {
        let additions = changes
            .iter()
            .filter(|change| change.key.place.takes_traffic() && change.is_create());
        let added: Vec<Place> = additions.map(|change| change.key.place.clone()).collect();
        let Some(section) = added.first().map(|place| place.section.clone()) else {
            return self.commit(operation, changes, urgency).await;
        };
        let _adding = self
            .under_way
            .count(&section, |activity| &mut activity.adding);
        let receipt = self.commit(operation, changes, urgency).await?;
        self.under_way
            .with(&section, |activity| activity.added.extend(added));
        Ok(receipt)
    }

    /// Puts back what `receipt` changed, where nobody has changed it since. It runs after Ctrl-C too.
    pub async fn revert(&self, operation: &mut Operation, receipt: &Receipt) -> Result<(), Error> {
        let undone = operation.commit_undo(receipt).await?;
        purge(&self.api, &self.monitor, operation, &undone, Duration::ZERO).await
    }

    /// Waits for what is in flight to the old address of each server that `receipt` moved.
    pub async fn await_moves(
        &self,
        operation: &mut Operation,
        receipt: &Receipt,
        timeout: Duration,
    ) -> Result<(), Error> {
        let moved: Vec<Place> = receipt
            .edits
            .iter()
            .filter(|edit| moves_server(edit))
            .map(|edit| edit.place.clone())
            .collect();
        if moved.is_empty() || timeout.is_zero() {
            return Ok(());
        }
        if !self.monitor.has_runtime_socket().await? {
            operation.warn(Warning::NoRuntimeSocket);
            return Ok(());
        }
        if !receipt.at_runtime {
            operation.await_live().await?;
        }
        // New sessions go to the new address and may never touch zero, so running out of time is no news.
        await_quiet(&self.monitor, moved, timeout, Instant::now() + timeout)
            .await
            .map(drop)
    }

    /// Reloads, and waits for what the old worker may still be sending to any server of `section`. This
    /// is for a move or a removal that an earlier apply saved, and of which only that worker still knows.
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

    /// The first step in removing lines of one section. It waits for the servers that replace them.
    pub async fn prepare_removal(
        &self,
        operation: &mut Operation,
        keys: Vec<Key>,
        timeout: Duration,
    ) -> Result<Option<Leaving<'_>>, Error> {
        let Some(first) = keys.first().map(|key| key.place.clone()) else {
            return Ok(None);
        };
        let _removing = self
            .under_way
            .count(&first.section, |activity| &mut activity.removing);
        let can_drain = first.takes_traffic() && self.monitor.has_runtime_socket().await?;
        if first.takes_traffic() && !can_drain && !timeout.is_zero() {
            operation.warn(Warning::NoRuntimeSocket);
        }
        let is_busy = can_drain
            && self
                .settle_replacements(operation, &keys, &first.section, timeout)
                .await?;
        Ok(Some(Leaving {
            keys,
            timeout,
            can_drain,
            is_busy,
            drain: None,
            _removing,
        }))
    }

    /// Waits for the replacements, and gives whether any of the servers may be serving then.
    async fn settle_replacements(
        &self,
        operation: &mut Operation,
        keys: &[Key],
        section: &SectionId,
        timeout: Duration,
    ) -> Result<bool, Error> {
        // Statistics that are a second old will do, since they only decide whether to drain first.
        // Either way, HAProxy refuses to drop a server that has sessions.
        let mut recent = Instant::now()
            .checked_sub(Duration::from_secs(1))
            .unwrap_or_else(Instant::now);
        let is_up =
            |sample: &Sample, place: &Place| sample.stats(place).is_some_and(ServerStats::is_up);
        let has_additions = self.under_way.with(section, |activity| {
            activity.adding > 0 || !activity.added.is_empty()
        });
        if has_additions && self.any_server(keys, recent, is_up).await? {
            self.await_replacements(operation, section, timeout).await?;
            recent = Instant::now();
        }
        let recent = self.monitor.await_evidence(recent, timeout).await?;
        let is_busy = |sample: &Sample, place: &Place| sample.may_be_serving(place, timeout);
        Ok(!self.monitor.is_quiet(recent, timeout).await?
            && self.any_server(keys, recent, is_busy).await?)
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
        // The drain goes into the file too, since any reload would clear one that only HAProxy knows of.
        let receipt = self
            .commit(operation, leaving.changes(&Action::Drain), Urgency::Live)
            .await?;
        let (receipt, deadline) = leaving.drain.insert((receipt, Instant::now()));
        if !receipt.at_runtime && !receipt.edits.is_empty() {
            operation.await_live().await?;
        }
        // New requests have arrived until now, however long the commit took.
        *deadline = Instant::now() + leaving.timeout;
        let places = leaving.keys.iter().map(|key| key.place.clone()).collect();
        let still_busy = await_quiet(&self.monitor, places, leaving.timeout, *deadline).await?;
        operation.warn(still_busy);
        Ok(())
    }

    /// Removes the lines, and their servers from the running HAProxy.
    pub async fn delete(
        &self,
        operation: &mut Operation,
        leaving: &mut Leaving<'_>,
    ) -> Result<(), Error> {
        let receipt = self
            .commit(
                operation,
                leaving.changes(&Action::Delete { force: false }),
                Urgency::Eventually,
            )
            .await?;
        let drain = leaving.drain.take();
        if !leaving.can_drain {
            return Ok(());
        }
        let left = drain.map_or(leaving.timeout, |(_, deadline)| {
            deadline.saturating_duration_since(Instant::now())
        });
        purge(&self.api, &self.monitor, operation, &receipt, left).await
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

    /// Removes a section. While other operations are emptying it, or are removing what names it, that
    /// is waited for and not refused.
    pub async fn remove_section(
        &self,
        operation: &Operation,
        key: Key,
        force: bool,
    ) -> Result<(), Error> {
        // Terraform may be about to start the next of those operations.
        const GRACE: Duration = Duration::from_millis(300);
        loop {
            let made_before = self.under_way.changes_made();
            let removal = Change {
                key: key.clone(),
                action: Action::Delete { force },
            };
            let refusal = match self
                .commit(operation, vec![removal], Urgency::Eventually)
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

    async fn any_server(
        &self,
        keys: &[Key],
        not_before: Instant,
        test: impl Fn(&Sample, &Place) -> bool,
    ) -> Result<bool, Error> {
        let sample = self.monitor.sample(not_before).await?;
        Ok(sample.is_some_and(|sample| keys.iter().any(|key| test(&sample, &key.place))))
    }

    /// Waits until this run's new servers in `section` are live and have passed a check.
    async fn await_replacements(
        &self,
        operation: &mut Operation,
        section: &SectionId,
        timeout: Duration,
    ) -> Result<(), Error> {
        let start = Instant::now();
        while self.under_way.with(section, |activity| activity.adding > 0)
            && start.elapsed() < timeout
        {
            self.api.policy.pause(POLL).await?;
        }
        let added: Vec<Place> = self
            .under_way
            .with(section, |activity| activity.added.iter().cloned().collect());
        if added.is_empty() {
            return Ok(());
        }
        operation.await_live().await?;
        // A server that HAProxy does not run by now has been undone.
        let sample = self.monitor.sample(Instant::now()).await?;
        let running = added.iter().filter(|place| {
            sample
                .as_ref()
                .is_some_and(|sample| sample.stats(place).is_some())
        });
        match health::watch_checks(&self.monitor, running.cloned().collect(), timeout).await {
            Err(Error::Unhealthy { place, waited, .. }) if !timeout.is_zero() => {
                operation.warn(Warning::ReplacementNotHealthy { place, waited })
            }
            Ok(_) | Err(Error::Unhealthy { .. }) => {}
            Err(error) => return Err(error),
        }
        self.under_way.with(section, |activity| {
            activity.added.retain(|place| !added.contains(place))
        });
        Ok(())
    }
}
