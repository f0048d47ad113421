//! Taking servers out of service, or moving them, without losing a request.

use std::collections::{HashMap, HashSet};
use std::sync::Mutex;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::time::Instant;

use super::change::takes_traffic;
use super::monitor::Sample;
use super::writer::Work;
use super::{Action, Change, Error, Key, Operation, Receipt, Wanted, Warning, line, lock};
use crate::catalog::SERVER;
use crate::config_text::{Place, SectionId};
use crate::dataplane::Removal;

const POLL: Duration = Duration::from_millis(25);

/// What this run's operations are doing to each section's lines.
#[derive(Default)]
pub struct UnderWay(Mutex<HashMap<SectionId, Activity>>);

#[derive(Default)]
struct Activity {
    /// Operations that are adding servers.
    adding: usize,
    /// Operations that are removing lines.
    removing: usize,
    /// Servers that were added, and that no removal has seen healthy yet.
    added: HashSet<Place>,
}

/// Counts one operation in a section for as long as it lives.
struct Counted<'a>(&'a UnderWay, SectionId, fn(&mut Activity) -> &mut usize);

impl UnderWay {
    fn with<T>(&self, section: &SectionId, read: impl FnOnce(&mut Activity) -> T) -> T {
        read(lock(&self.0).entry(section.clone()).or_default())
    }

    fn count(&self, section: &SectionId, counter: fn(&mut Activity) -> &mut usize) -> Counted<'_> {
        self.with(section, |activity| *counter(activity) += 1);
        Counted(self, section.clone(), counter)
    }
}

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        self.0.with(&self.1, |activity| *(self.2)(activity) -= 1);
    }
}

impl Operation<'_> {
    /// Commits creates and updates in one section, and lets removals there know of the new servers.
    pub async fn write(&self, changes: Vec<Change>, wanted: Wanted) -> Result<Receipt, Error> {
        let adds = |change: &&Change| takes_traffic(&change.key.place) && matches!(change.action, Action::Create(_));
        let added: Vec<Place> = changes.iter().filter(adds).map(|change| change.key.place.clone()).collect();
        let Some(section) = added.first().map(|place| place.section.clone()) else {
            return self.commit(changes, wanted).await;
        };
        let _adding = self.node.under_way.count(&section, |activity| &mut activity.adding);
        let receipt = self.commit(changes, wanted).await?;
        self.node.under_way.with(&section, |activity| activity.added.extend(added));
        Ok(receipt)
    }

    /// Waits for what is in flight to the old address of each server that `receipt` moved.
    pub async fn await_moves(&mut self, receipt: &Receipt, timeout: Duration) -> Result<(), Error> {
        let address = |text: &String| ["address", "port"].map(|key| line::read(&SERVER, text).remove(key));
        let moved = receipt.swaps.iter().filter(|swap| {
            takes_traffic(&swap.place)
                && swap.before.first().zip(swap.after.first()).is_some_and(|(old, new)| address(old) != address(new))
        });
        let moved: Vec<Place> = moved.map(|swap| swap.place.clone()).collect();
        if moved.is_empty() || timeout.is_zero() {
            return Ok(());
        }
        if !self.node.link.has_runtime_socket().await? {
            self.warnings.push(Warning::NoRuntimeSocket);
            return Ok(());
        }
        if !receipt.at_runtime {
            self.live().await?;
        }
        // New sessions go to the new address and may never touch zero, so running out of time is no news.
        self.await_quiet(moved, timeout, Instant::now() + timeout).await.map(drop)
    }

    /// Removes lines of one section. Servers first stop getting traffic, and finish what they have.
    /// After an error the lines are still there, as they were.
    pub async fn remove_lines(&mut self, keys: Vec<Key>, timeout: Duration) -> Result<(), Error> {
        let Some(first) = keys.first().map(|key| key.place.clone()) else { return Ok(()) };
        let node = self.node;
        let _removing = node.under_way.count(&first.section, |activity| &mut activity.removing);
        let change = |key: &Key, action| Change { key: key.clone(), action };
        let deletes = keys.iter().map(|key| change(key, Action::Delete { force: false })).collect();
        if !takes_traffic(&first) {
            return self.commit(deletes, Wanted::Eventually).await.map(drop);
        }
        if !node.link.has_runtime_socket().await? {
            self.warnings.extend((!timeout.is_zero()).then_some(Warning::NoRuntimeSocket));
            return self.commit(deletes, Wanted::Eventually).await.map(drop);
        }
        // What is this old only chooses the way. On either, HAProxy refuses to drop a server that has sessions.
        let mut recent = Instant::now().checked_sub(Duration::from_secs(1)).unwrap_or_else(Instant::now);
        let is_up = |sample: &Sample, place: &Place| {
            sample
                .stats(place)
                .is_some_and(|stats| !stats.status.starts_with("DOWN") && !stats.status.starts_with("MAINT"))
        };
        let has_additions =
            node.under_way.with(&first.section, |activity| activity.adding > 0 || !activity.added.is_empty());
        if has_additions && self.any_server(&keys, recent, is_up).await? {
            self.await_replacements(&first.section, timeout).await?;
            recent = Instant::now();
        }

        let deadline = Instant::now() + timeout;
        let mut drained = Receipt::default();
        let mut result = Ok(());
        let is_busy = |sample: &Sample, place: &Place| sample.may_be_serving(place, timeout);
        if !node.link.is_quiet(recent, timeout).await? && self.any_server(&keys, recent, is_busy).await? {
            // In the file too, since any reload would clear a drain that only the running HAProxy knows of.
            drained = self.submit(Work::Drain(keys.clone()), Wanted::Live).await?;
            result = self.drain(&drained, &keys, timeout, deadline).await;
        }
        let deleted = match result {
            Ok(()) => self.commit(deletes, Wanted::Eventually).await,
            Err(error) => Err(error),
        };
        match deleted {
            Ok(receipt) => {
                self.purge(&receipt, deadline.saturating_duration_since(Instant::now())).await;
                Ok(())
            }
            Err(cause) => Err(self.undo(&drained, cause).await),
        }
    }

    /// Removes a section. While other operations are emptying it, that is waited for and not refused.
    pub async fn remove_section(&self, key: Key, force: bool) -> Result<(), Error> {
        // Terraform may be about to start the next of them.
        const GRACE: Duration = Duration::from_millis(300);
        let removing = || self.node.under_way.with(&key.place.section, |activity| activity.removing > 0);
        let mut last_children = None;
        loop {
            match self
                .commit(vec![Change { key: key.clone(), action: Action::Delete { force } }], Wanted::Eventually)
                .await
            {
                Err(Error::NotEmpty { children, .. }) if removing() || last_children.as_ref() != Some(&children) => {
                    last_children = Some(children)
                }
                result => return result.map(drop),
            }
            self.node.link.patience.pause(GRACE).await?;
        }
    }

    async fn any_server(
        &self,
        keys: &[Key],
        not_before: Instant,
        test: impl Fn(&Sample, &Place) -> bool,
    ) -> Result<bool, Error> {
        Ok(self
            .node
            .link
            .sample(not_before)
            .await?
            .is_some_and(|sample| keys.iter().any(|key| test(&sample, &key.place))))
    }

    async fn drain(
        &mut self,
        receipt: &Receipt,
        keys: &[Key],
        timeout: Duration,
        deadline: Instant,
    ) -> Result<(), Error> {
        if !receipt.at_runtime && !receipt.swaps.is_empty() {
            self.live().await?;
        }
        let busy = self.await_quiet(keys.iter().map(|key| key.place.clone()).collect(), timeout, deadline).await?;
        self.warnings.extend(busy);
        Ok(())
    }

    /// Waits until this run's new servers in `section` are live and have passed a check.
    async fn await_replacements(&mut self, section: &SectionId, timeout: Duration) -> Result<(), Error> {
        let (under_way, start) = (&self.node.under_way, Instant::now());
        while under_way.with(section, |activity| activity.adding > 0) && start.elapsed() < timeout {
            self.node.link.patience.pause(POLL).await?;
        }
        let added: Vec<Place> = under_way.with(section, |activity| activity.added.iter().cloned().collect());
        if added.is_empty() {
            return Ok(());
        }
        self.live().await?;
        // One that HAProxy does not run by now has been undone.
        let sample = self.node.link.sample(Instant::now()).await?;
        let running = added.iter().filter(|place| sample.as_ref().is_some_and(|sample| sample.stats(place).is_some()));
        match self.watch_checks(running.cloned().collect(), timeout).await {
            Err(Error::Unhealthy { place, waited, .. }) if !timeout.is_zero() => {
                self.warnings.push(Warning::ReplacementNotHealthy { place, waited })
            }
            Ok(_) | Err(Error::Unhealthy { .. }) => {}
            Err(error) => return Err(error),
        }
        under_way.with(section, |activity| added.iter().for_each(|place| drop(activity.added.take(place))));
        Ok(())
    }

    /// Waits until each server's sessions have touched zero, and no old worker can hold any.
    /// At `deadline`, gives a warning if one is seen to be busy still.
    async fn await_quiet(
        &self,
        mut waiting: Vec<Place>,
        timeout: Duration,
        deadline: Instant,
    ) -> Result<Option<Warning>, Error> {
        let link = &self.node.link;
        let start = Instant::now();
        if link.is_quiet(start, timeout).await? {
            return Ok(None);
        }
        let mut next = link.sample(start).await?;
        while let Some(sample) = next {
            waiting.retain(|place| sample.may_be_serving(place, timeout));
            if waiting.is_empty() || Instant::now() >= deadline {
                let busy = waiting.into_iter().find(|place| sample.sessions(place) > 0);
                return Ok(busy.map(|place| Warning::StillBusy {
                    sessions: sample.sessions(&place),
                    place,
                    waited: timeout,
                }));
            }
            next = link.next_sample(&sample).await?;
        }
        Ok(Some(Warning::NoRuntimeSocket))
    }

    /// Takes the servers whose lines `receipt` removed out of the running HAProxy, waiting up to `timeout` for sessions.
    pub(super) async fn purge(&mut self, receipt: &Receipt, timeout: Duration) {
        // The lines are gone for good, so whatever is not done here is left to a reload.
        if !matches!(self.try_purge(receipt, timeout).await, Ok(true)) {
            self.require_reload();
        }
    }

    /// False if one of them is still there.
    async fn try_purge(&mut self, receipt: &Receipt, timeout: Duration) -> Result<bool, Error> {
        // Idle connections to a server close a moment after it enters maintenance.
        const IDLE_CLOSE_TRIES: usize = 8;
        let removed = receipt.swaps.iter().filter(|swap| takes_traffic(&swap.place) && swap.after.is_empty());
        let mut left: Vec<Place> = removed.map(|swap| swap.place.clone()).collect();
        if left.is_empty() {
            return Ok(true);
        }
        if !receipt.at_runtime {
            self.live().await?;
        }
        let (link, deadline) = (&self.node.link, Instant::now() + timeout);
        let remove = |place: Place| async move {
            let removal = link.patiently(|| link.client.remove_server(&place.section.name, place.name())).await?;
            Ok::<_, Error>((place, removal))
        };
        for attempt in 0..IDLE_CLOSE_TRIES {
            let unsure = attempt > 0 || receipt.maintenance_kills || !receipt.at_runtime;
            if unsure && let Some(warning) = self.await_quiet(left.clone(), timeout, deadline).await? {
                // A reload lets the sessions finish in the old worker.
                self.warnings.extend((!timeout.is_zero()).then_some(warning));
                return Ok(!receipt.at_runtime);
            }
            if !receipt.at_runtime {
                return Ok(true);
            }
            let results: Vec<_> = stream::iter(left).map(remove).buffer_unordered(4).try_collect().await?;
            left = results
                .iter()
                .filter(|(_, removal)| *removal == Removal::Busy)
                .map(|(place, _)| place.clone())
                .collect();
            if results.iter().any(|(_, removal)| *removal == Removal::Refused) {
                return Ok(false);
            }
            if left.is_empty() {
                return Ok(true);
            }
            tokio::time::sleep(POLL).await;
        }
        Ok(false)
    }
}
