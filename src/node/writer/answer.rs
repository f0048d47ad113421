//! What each job is told once its commit has gone through, been refused, or failed to load.

use futures_util::future::join_all;

use super::base::Base;
use super::commit::Committer;
use super::draft::Included;
use super::edit::{Job, Work};
use super::journal::Entry;
use super::route;
use crate::config::alerts::{self, Alert};
use crate::config::{Document, meaning, same_lines};
use crate::dataplane::{Reload, Transaction};
use crate::node::change::LineEdit;
use crate::node::operation::OperationId;
use crate::node::{Error, Receipt};

impl Committer {
    /// Answers the jobs of a commit that went through. Gives those that now have to be undone.
    pub(super) async fn acknowledge(
        &mut self,
        mut included: Vec<Included>,
        reload: &Reload,
        version: u64,
        posted: &Document,
    ) -> Vec<Job> {
        let at_runtime = match reload {
            Reload::Skip(actions) => {
                let edits: Vec<&LineEdit> =
                    included.iter().flat_map(|entry| &entry.edits).collect();
                self.link
                    .took_effect(actions, &edits)
                    .await
                    .unwrap_or(false)
            }
            _ => false,
        };
        let loaded = *reload == Reload::Force;
        self.needs_reload |= !at_runtime && !loaded;
        let maintenance_kills = at_runtime && {
            let removed_line_says = |swap: &LineEdit| {
                swap.before
                    .iter()
                    .any(|line| line.contains("shutdown-sessions"))
            };
            included
                .iter()
                .flat_map(|entry| &entry.edits)
                .any(removed_line_says)
                || route::any_line_says(posted, &["default-server"], "shutdown-sessions")
        };
        // A later version may hold somebody else's edit of the same object.
        let stored = self
            .base
            .as_ref()
            .filter(|stored| stored.version == version + 1)
            .map(|stored| &stored.document);

        let link = &self.link;
        let checks = included
            .iter_mut()
            .map(|Included { job, edits }| async move {
                match settle(edits, stored?).filter(|_| matches!(job.work, Work::Changes(_))) {
                    None => link.unreadable(job.changes()).await,
                    lost => lost,
                }
            });
        let checks = join_all(checks).await;

        let mut to_undo = Vec::new();
        for (Included { mut job, edits }, not_kept) in included.into_iter().zip(checks) {
            if !loaded {
                self.journal.entries.push(Entry {
                    operation: job.operation,
                    edits: edits.clone(),
                    at_runtime,
                });
            }
            match not_kept {
                Some(error) => {
                    (job.work, job.unconfirmed, job.failing) = (
                        Work::Undo(edits.iter().rev().map(LineEdit::reversed).collect()),
                        None,
                        Some(error),
                    );
                    to_undo.push(job);
                }
                None => job.answer(Ok(Receipt {
                    edits,
                    at_runtime,
                    maintenance_kills,
                })),
            }
        }
        to_undo
    }

    /// After a commit whose own reload failed. Gives the groups to try again.
    pub(super) async fn recover(
        &mut self,
        included: Vec<Included>,
        report: String,
    ) -> Vec<Vec<Job>> {
        let suspects: Vec<OperationId> = included.iter().map(|entry| entry.job.operation).collect();
        let entries = included.iter().map(|entry| Entry {
            operation: entry.job.operation,
            edits: entry.edits.clone(),
            at_runtime: false,
        });
        self.journal.entries.extend(entries);
        self.needs_reload = true;
        let repaired = self.repair(report.clone(), &suspects).await;
        let mut again = Vec::new();
        for Included { mut job, edits } in included {
            job.unconfirmed = None;
            let there = |base: &Base| {
                edits
                    .iter()
                    .all(|swap| same_lines(&base.document.image(&swap.place), &swap.after))
            };
            match (self.undone.remove(&job.operation), &repaired) {
                (Some(error), _) => job.answer(Err(error)),
                (None, Err(error)) => job.answer(Err(Error::NotLive(error.clone().into()))),
                (None, Ok(())) if self.base.as_ref().is_some_and(there) => {
                    job.answer(Ok(Receipt {
                        edits,
                        ..Receipt::default()
                    }))
                }
                (None, Ok(())) => again.push(job),
            }
        }
        halves(again)
    }

    /// HAProxy's complaints about a refused file. The API keeps that file in a transaction, which is deleted here.
    pub(super) async fn alerts(
        &self,
        report: &str,
        transaction: Option<String>,
        posted: &Document,
    ) -> Vec<Alert> {
        let mut checked = None;
        if let Some(transaction) = transaction.map(|id| Transaction { id }) {
            checked = self
                .link
                .client
                .raw(Some(&transaction))
                .await
                .ok()
                .map(|file| Document::parse(&file.text));
            self.link.discard(&transaction).await;
        }
        // The API moves lines before it checks them, so line numbers mean nothing in the posted text.
        let unplaced = || {
            alerts::parse(report, posted)
                .into_iter()
                .map(|alert| Alert {
                    place: None,
                    ..alert
                })
                .collect()
        };
        checked.map_or_else(unplaced, |checked| alerts::parse(report, &checked))
    }
}

/// Takes each object's lines as the API stored them. Gives an error if it dropped a word, as 2.9 and 3.0 do in silence.
fn settle(edits: &mut [LineEdit], stored: &Document) -> Option<Error> {
    let mut error = None;
    for swap in edits {
        let sent = std::mem::replace(&mut swap.after, stored.image(&swap.place));
        let header = usize::from(swap.place.line.is_none());
        let [sent, kept] =
            [&sent, &swap.after].map(|image| image.get(header..).unwrap_or_default());
        if sent != kept && !meaning::keeps_settings(sent, kept) {
            let lost = sent
                .iter()
                .flat_map(|line| line.split_whitespace())
                .find(|word| {
                    !kept
                        .iter()
                        .any(|line| line.split_whitespace().any(|other| other == *word))
                });
            let what = alerts::Secrets::of(&Document::parse(&sent.join("\n")))
                .mask(&format!("the word `{}`", lost.unwrap_or_default()));
            error = Some(Error::NotKept {
                place: swap.place.clone(),
                what,
            });
        }
    }
    error
}

pub fn refusal<'a>(alerts: impl IntoIterator<Item = &'a Alert>) -> Error {
    let alerts: Vec<&Alert> = alerts.into_iter().collect();
    Error::Refused {
        place: alerts.iter().find_map(|alert| alert.place.clone()),
        alerts: alerts.iter().map(|alert| alert.text.clone()).collect(),
    }
}

/// Fails the jobs that the alerts point at. Gives the others to try again, in halves if none was pointed at.
pub fn blame(included: Vec<Included>, alerts: &[Alert]) -> Vec<Vec<Job>> {
    let count = included.len();
    let mut others = Vec::new();
    for Included { job, edits } in included {
        let places: Vec<_> = edits
            .iter()
            .map(|swap| &swap.place)
            .chain(job.changes().iter().map(|change| &change.key.place))
            .cloned()
            .collect();
        let about_it = |alert: &&Alert| {
            alert
                .place
                .as_ref()
                .is_some_and(|place| places.contains(place))
        };
        match alerts.iter().any(|alert| about_it(&alert)) {
            true => job.answer(Err(refusal(alerts.iter().filter(about_it)))),
            false if count == 1 => job.answer(Err(refusal(alerts))),
            false => others.push(job),
        }
    }
    if others.len() < count {
        vec![others]
    } else {
        halves(others)
    }
}

/// As a stack: the first half is tried first.
fn halves(mut jobs: Vec<Job>) -> Vec<Vec<Job>> {
    vec![jobs.split_off(jobs.len() / 2), jobs]
}
