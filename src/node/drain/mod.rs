//! Taking servers out of service, or moving them, without losing a request.

mod purge;
mod under_way;

use std::time::Duration;

use tokio::time::Instant;

use self::under_way::Counted;
pub use self::under_way::UnderWay;
use super::change::takes_traffic;
use super::monitor::Sample;
use super::writer::Work;
use super::{Action, Change, Error, Key, Operation, Receipt, Urgency, Warning, line};
use crate::catalog::SERVER;
use crate::config::{Place, SectionId};
use crate::dataplane::ServerStats;

const POLL: Duration = Duration::from_millis(25);

/// Lines of one section on their way out.
pub struct Leaving<'a> {
    keys: Vec<Key>,
    timeout: Duration,
    /// They are servers whose sessions can be seen.
    drains: bool,
    /// One of them may be serving, so they need a drain before they are deleted.
    pub is_busy: bool,
    /// The commit that drained them, and when their time is up.
    drain: Option<(Receipt, Instant)>,
    _removing: Counted<'a>,
}

impl<'a> Operation<'a> {
    /// Commits creates and updates in one section, and lets removals there know of the new servers.
    pub async fn write(&self, changes: Vec<Change>, wanted: Urgency) -> Result<Receipt, Error> {
        let adds = |change: &&Change| {
            takes_traffic(&change.key.place) && matches!(change.action, Action::Create(_))
        };
        let added: Vec<Place> = changes
            .iter()
            .filter(adds)
            .map(|change| change.key.place.clone())
            .collect();
        let Some(section) = added.first().map(|place| place.section.clone()) else {
            return self.commit(changes, wanted).await;
        };
        let _adding = self
            .node
            .under_way
            .count(&section, |activity| &mut activity.adding);
        let receipt = self.commit(changes, wanted).await?;
        self.node
            .under_way
            .with(&section, |activity| activity.added.extend(added));
        Ok(receipt)
    }

    /// Waits for what is in flight to the old address of each server that `receipt` moved.
    pub async fn await_moves(&mut self, receipt: &Receipt, timeout: Duration) -> Result<(), Error> {
        let address =
            |text: &String| ["address", "port"].map(|key| line::read(&SERVER, text).remove(key));
        let moved = receipt.edits.iter().filter(|swap| {
            takes_traffic(&swap.place)
                && swap
                    .before
                    .first()
                    .zip(swap.after.first())
                    .is_some_and(|(old, new)| address(old) != address(new))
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
        self.await_quiet(moved, timeout, Instant::now() + timeout)
            .await
            .map(drop)
    }

    /// Reloads, and waits for what the old worker may still be sending to any server of `section`.
    /// This is for a move or a removal that an earlier apply saved, and of which only that worker still knows.
    pub async fn await_old_worker(
        &self,
        section: &SectionId,
        timeout: Duration,
    ) -> Result<(), Error> {
        self.live().await?;
        let sample = self.node.link.sample(Instant::now()).await?;
        let Some(since) = sample.and_then(|sample| sample.hidden_since(&section.name)) else {
            return Ok(());
        };
        self.node
            .link
            .patience
            .pause(timeout.saturating_sub(since.elapsed()))
            .await
    }

    /// The first step in removing lines of one section. Waits for the servers that replace them.
    pub async fn prepare_removal(
        &mut self,
        keys: Vec<Key>,
        timeout: Duration,
    ) -> Result<Option<Leaving<'a>>, Error> {
        let Some(first) = keys.first().map(|key| key.place.clone()) else {
            return Ok(None);
        };
        let node = self.node;
        let _removing = node
            .under_way
            .count(&first.section, |activity| &mut activity.removing);
        let drains = takes_traffic(&first) && node.link.has_runtime_socket().await?;
        if takes_traffic(&first) && !drains && !timeout.is_zero() {
            self.warnings.push(Warning::NoRuntimeSocket);
        }
        let is_busy = drains
            && self
                .settle_replacements(&keys, &first.section, timeout)
                .await?;
        Ok(Some(Leaving {
            keys,
            timeout,
            drains,
            is_busy,
            drain: None,
            _removing,
        }))
    }

    /// Gives whether any of the servers may be serving then.
    async fn settle_replacements(
        &mut self,
        keys: &[Key],
        section: &SectionId,
        timeout: Duration,
    ) -> Result<bool, Error> {
        // What is this old only chooses the way. On either, HAProxy refuses to drop a server that has sessions.
        let mut recent = Instant::now()
            .checked_sub(Duration::from_secs(1))
            .unwrap_or_else(Instant::now);
        let is_up =
            |sample: &Sample, place: &Place| sample.stats(place).is_some_and(ServerStats::is_up);
        let has_additions = self.node.under_way.with(section, |activity| {
            activity.adding > 0 || !activity.added.is_empty()
        });
        if has_additions && self.any_server(keys, recent, is_up).await? {
            self.await_replacements(section, timeout).await?;
            recent = Instant::now();
        }
        let recent = self.node.link.await_evidence(recent, timeout).await?;
        let is_busy = |sample: &Sample, place: &Place| sample.may_be_serving(place, timeout);
        Ok(!self.node.link.is_quiet(recent, timeout).await?
            && self.any_server(keys, recent, is_busy).await?)
    }

    /// Stops the servers' new traffic, and waits for them to finish what they have.
    pub async fn drain(&mut self, leaving: &mut Leaving<'_>) -> Result<(), Error> {
        if !leaving.drains {
            return Ok(());
        }
        // In the file too, since any reload would clear a drain that only the running HAProxy knows of.
        let receipt = self
            .submit(Work::Drain(leaving.keys.clone()), Urgency::Live)
            .await?;
        let (receipt, deadline) = leaving.drain.insert((receipt, Instant::now()));
        if !receipt.at_runtime && !receipt.edits.is_empty() {
            self.live().await?;
        }
        // New requests have arrived until now, however long the commit took.
        *deadline = Instant::now() + leaving.timeout;
        let places = leaving.keys.iter().map(|key| key.place.clone()).collect();
        let busy = self.await_quiet(places, leaving.timeout, *deadline).await?;
        self.warnings.extend(busy);
        Ok(())
    }

    /// Removes the lines, and their servers from the running HAProxy.
    pub async fn delete(&mut self, leaving: &mut Leaving<'_>) -> Result<(), Error> {
        let delete = |key: &Key| Change {
            key: key.clone(),
            action: Action::Delete { force: false },
        };
        let receipt = self
            .commit(
                leaving.keys.iter().map(delete).collect(),
                Urgency::Eventually,
            )
            .await?;
        let drain = leaving.drain.take();
        if !leaving.drains {
            return Ok(());
        }
        let left = drain.map_or(leaving.timeout, |(_, deadline)| {
            deadline.saturating_duration_since(Instant::now())
        });
        self.purge(&receipt, left).await
    }

    /// Gives servers that were drained and not deleted their traffic back.
    pub async fn call_off(&mut self, leaving: Leaving<'_>) -> Result<(), Error> {
        match &leaving.drain {
            Some((receipt, _)) => self.revert(receipt).await,
            None => Ok(()),
        }
    }

    /// Removes a section. While other operations are emptying it, that is waited for and not refused.
    pub async fn remove_section(&self, key: Key, force: bool) -> Result<(), Error> {
        // Terraform may be about to start the next of them.
        const GRACE: Duration = Duration::from_millis(300);
        let removing = || {
            self.node
                .under_way
                .with(&key.place.section, |activity| activity.removing > 0)
        };
        let mut last_children = None;
        loop {
            match self
                .commit(
                    vec![Change {
                        key: key.clone(),
                        action: Action::Delete { force },
                    }],
                    Urgency::Eventually,
                )
                .await
            {
                Err(Error::NotEmpty { children, .. })
                    if removing() || last_children.as_ref() != Some(&children) =>
                {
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

    /// Waits until this run's new servers in `section` are live and have passed a check.
    async fn await_replacements(
        &mut self,
        section: &SectionId,
        timeout: Duration,
    ) -> Result<(), Error> {
        let (under_way, start) = (&self.node.under_way, Instant::now());
        while under_way.with(section, |activity| activity.adding > 0) && start.elapsed() < timeout {
            self.node.link.patience.pause(POLL).await?;
        }
        let added: Vec<Place> =
            under_way.with(section, |activity| activity.added.iter().cloned().collect());
        if added.is_empty() {
            return Ok(());
        }
        self.live().await?;
        // One that HAProxy does not run by now has been undone.
        let sample = self.node.link.sample(Instant::now()).await?;
        let running = added.iter().filter(|place| {
            sample
                .as_ref()
                .is_some_and(|sample| sample.stats(place).is_some())
        });
        match self.watch_checks(running.cloned().collect(), timeout).await {
            Err(Error::Unhealthy { place, waited, .. }) if !timeout.is_zero() => self
                .warnings
                .push(Warning::ReplacementNotHealthy { place, waited }),
            Ok(_) | Err(Error::Unhealthy { .. }) => {}
            Err(error) => return Err(error),
        }
        under_way.with(section, |activity| {
            added
                .iter()
                .for_each(|place| drop(activity.added.take(place)))
        });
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
        let start = link.await_evidence(Instant::now(), timeout).await?;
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
}
