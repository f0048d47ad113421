//! Makes disk, API and HAProxy agree again after a failed reload, losing as little as it can.
//!
//! By then the API has put its copy from the last good reload on disk, and holds the rejected file in memory.
//! Each failed reload can close HAProxy's ports for two seconds, so none is tried without a reason to expect better.

use super::base::{Base, WATCHER_DELAY};
use super::commit::Committer;
use super::journal::Entry;
use crate::config::alerts::{self, Alert};
use crate::config::{Document, Place, same_lines};
use crate::dataplane::{self, Reload};
use crate::node::change::LineEdit;
use crate::node::operation::OperationId;
use crate::node::{Error, Warning};

/// Behind one fault there may be another.
const MOST_ROUNDS: usize = 3;

/// What to post, before the journal is replayed on it.
#[derive(Clone, Copy)]
enum Source<'a> {
    /// The rejected file, which has everyone's changes.
    Memory,
    /// The API's copy from the last good reload.
    Disk,
    Given(&'a Document),
}

impl Committer {
    /// `suspects` are the operations whose commit brought the reload about. Those whose changes are taken out are
    /// noted in `undone`, except suspects that are not known to be at fault: they are only missing from the file.
    pub(super) async fn repair(
        &mut self,
        report: String,
        suspects: &[OperationId],
    ) -> Result<(), Error> {
        tracing::warn!("the reload failed; repairing");
        let (mut rejected, good) = self.aftermath().await?;
        let first_rejected = rejected.clone();
        let mut alerts = read(&report, &rejected, good.as_ref());
        let mut unproven = Vec::new();

        for _ in 0..MOST_ROUNDS {
            let named: Vec<&Place> = alerts
                .iter()
                .filter_map(|alert| alert.place.as_ref())
                .collect();
            let culprits = self
                .journal
                .take_out(|entry| entry.edits.iter().any(|swap| named.contains(&&swap.place)));
            let foreign = if culprits.is_empty() {
                reversals(&named, &rejected, good.as_ref())
            } else {
                Vec::new()
            };
            let guessed = culprits.is_empty() && foreign.is_empty();
            // All of them, since HAProxy names only the first bind that fails. The innocent are committed again.
            let taken = self
                .journal
                .take_out(|entry| suspects.contains(&entry.operation));
            if guessed && taken.is_empty() {
                break;
            }
            unproven.extend(taken);
            self.report(&culprits, &alerts, suspects);
            self.warnings.extend(
                (!foreign.is_empty()).then(|| Warning::ForeignChangeDropped(texts(&alerts))),
            );
            self.journal.reversals.extend(foreign);

            let Some(report) = self.publish(Source::Memory, &Reload::Force).await? else {
                if guessed && suspects.len() == 1 {
                    self.report(&unproven, &alerts, suspects);
                }
                return Ok(());
            };
            rejected = self.aftermath().await?.0;
            alerts = read(&report, &rejected, good.as_ref());
        }

        // HAProxy names nothing. If others have committed since the last good reload, the fault may be theirs.
        if let Some(mut only_ours) = good {
            self.journal.replay(&mut only_ours);
            let differs =
                |place: Place| !same_lines(&only_ours.image(&place), &rejected.image(&place));
            let mut places: Vec<Place> = rejected
                .places()
                .filter(|place| !place.section.keyword.is_empty())
                .collect();
            places.dedup();
            if places.into_iter().any(differs)
                && self.publish(Source::Disk, &Reload::Force).await?.is_none()
            {
                self.warnings
                    .push(Warning::ForeignChangeDropped(texts(&alerts)));
                return Ok(());
            }
        }

        // No reload works, so the file goes back to what HAProxy is running.
        unproven.extend(self.journal.take_out(|entry| !entry.at_runtime));
        self.publish(Source::Given(&first_rejected), &Reload::Skip(Vec::new()))
            .await?;
        self.needs_reload = false;
        self.report(&unproven, &alerts, suspects);
        if unproven.is_empty() {
            self.failure = Some(Error::NotLive(
                Error::Api(dataplane::Error::ReloadFailed(texts(&alerts).join("\n"))).into(),
            ));
        }
        Ok(())
    }

    /// Notes that these changes were taken out. An operation that has ended cannot hear that, so the next one does.
    fn report(&mut self, entries: &[Entry], alerts: &[Alert], suspects: &[OperationId]) {
        let undone = entries
            .iter()
            .flat_map(|entry| &entry.edits)
            .map(|swap| swap.place.to_string())
            .collect();
        let error = Error::ReloadFailed {
            alerts: texts(alerts),
            undone,
        };
        self.undone
            .extend(entries.iter().map(|entry| (entry.operation, error.clone())));
        if entries
            .iter()
            .any(|entry| !suspects.contains(&entry.operation))
        {
            self.failure = Some(error);
        }
    }

    /// The rejected file, and the good one if the API still holds the two apart.
    async fn aftermath(&self) -> Result<(Document, Option<Document>), Error> {
        let mut tries = self.link.tries();
        loop {
            let both = async {
                Ok((
                    self.read_source(Source::Memory).await?,
                    self.link.base().await?,
                ))
            };
            match both.await {
                Ok((memory, disk)) => {
                    return Ok((memory.document, disk.rolled_back.then_some(disk.document)));
                }
                Err(error) => tries.wait(error).await?,
            }
        }
    }

    async fn read_source(&self, source: Source<'_>) -> Result<Base, Error> {
        let mut file = self.link.client.raw(None).await?;
        if !file.is_rendered() {
            // The API's watcher is about to read the hand-written copy, and would overwrite a repair made now.
            tokio::time::sleep(WATCHER_DELAY).await;
            file = self.link.client.raw(None).await?;
        }
        match source {
            Source::Memory => match self.link.in_memory(file.api_version).await {
                Err(Error::Api(dataplane::Error::TooManyTransactions)) => self.link.base().await,
                other => other,
            },
            Source::Disk => self.link.base().await,
            Source::Given(document) => Ok(Base {
                document: document.clone(),
                version: file.api_version,
                ..Base::of(&file)
            }),
        }
    }

    /// Posts `source` with the journal replayed on it. Gives the report if the reload fails again.
    async fn publish(
        &mut self,
        source: Source<'_>,
        reload: &Reload,
    ) -> Result<Option<String>, Error> {
        let link = self.link.clone();
        let mut tries = link.tries();
        loop {
            let attempt = async {
                let mut base = self.read_source(source).await?;
                self.journal.replay(&mut base.document);
                self.post(&base.document, base.version, reload).await
            };
            match attempt.await {
                Ok(()) => return Ok(None),
                Err(Error::Api(dataplane::Error::ReloadFailed(report))) => return Ok(Some(report)),
                Err(error) => tries.wait(error).await?,
            }
        }
    }
}

/// Line numbers count only while `rejected` is known to be the file that HAProxy was given.
fn read(report: &str, rejected: &Document, good: Option<&Document>) -> Vec<Alert> {
    let place = |alert: Alert| Alert {
        place: alert.place.filter(|_| good.is_some()),
        ..alert
    };
    alerts::parse(report, rejected)
        .into_iter()
        .map(place)
        .collect()
}

fn texts(alerts: &[Alert]) -> Vec<String> {
    alerts.iter().map(|alert| alert.text.clone()).collect()
}

/// Puts each named object back as it was at the last good reload, as the API has already done on disk.
fn reversals(named: &[&Place], rejected: &Document, good: Option<&Document>) -> Vec<LineEdit> {
    let swap = |place: &&Place| {
        Some(LineEdit {
            place: (*place).clone(),
            before: rejected.image(place),
            after: good?.image(place),
        })
    };
    named
        .iter()
        .filter_map(swap)
        .filter(|swap| !same_lines(&swap.before, &swap.after))
        .collect()
}
