//! Commits a group of jobs: edits the file's text, and posts it against the version that it was read at.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::base::Base;
use super::edit::{Job, Obstacle, Work};
use super::journal::{Entry, Journal};
use super::route::{self, Allowed, Route};
use crate::config_text::alerts::{self, Alert};
use crate::config_text::{Document, meaning};
use crate::dataplane::{self, Reload, RuntimeAction, Transaction};
use crate::node::change::Swap;
use crate::node::operation::OperationId;
use crate::node::{Error, Link, Receipt, Verdict, Wanted, Warning};

/// How long the reply to a commit serves as the next one's base. A stale base only costs a conflict.
const BASE_LIFETIME: Duration = Duration::from_secs(2);

/// In a long chain every change waits for its own reload. After this many, they come once a second.
const RELOAD_BURST: u32 = 10;

pub struct Committer {
    pub(super) link: Arc<Link>,
    pub(super) base: Option<Base>,
    pub(super) journal: Journal,
    /// The file holds something that the running HAProxy does not.
    pub(super) needs_reload: bool,
    /// The version that our last reload loaded.
    loaded: Option<u64>,
    /// When the reloads so far would have ended at one a second.
    reloads_paid_at: Instant,
    /// Something on the way to the API refuses runtime commands.
    runtime_refused: bool,
    /// The reply to our last forced reload never came.
    reload_unconfirmed: bool,
    prepared: bool,
    /// Operations whose changes a failed reload took out, until they have been told.
    pub(super) undone: HashMap<OperationId, Error>,
    /// For the next operation that ends, since those concerned may have ended already.
    pub(super) failure: Option<Error>,
    pub(super) warnings: Vec<Warning>,
}

/// A job whose changes are in the text that is about to be posted.
struct Included {
    job: Job,
    swaps: Vec<Swap>,
}

/// One commit, before it is posted.
struct Draft {
    document: Document,
    included: Vec<Included>,
    route: Route,
    actions: Vec<RuntimeAction>,
    /// For a later commit.
    deferred: Vec<Job>,
    /// With nothing to commit: failed, or already as wanted.
    settled: Vec<(Job, Result<Receipt, Error>)>,
}

impl Committer {
    pub fn new(link: Arc<Link>) -> Committer {
        Committer {
            link,
            base: None,
            journal: Journal::default(),
            needs_reload: false,
            loaded: None,
            reloads_paid_at: Instant::now(),
            runtime_refused: false,
            reload_unconfirmed: false,
            prepared: false,
            undone: HashMap::new(),
            failure: None,
            warnings: Vec::new(),
        }
    }

    pub fn needs_reload(&self) -> bool {
        self.needs_reload
    }

    pub fn require_reload(&mut self) {
        self.needs_reload = true;
    }

    /// Whether an operation's changes are still there, and live as far as is known.
    pub fn fate_of(&self, operation: OperationId) -> Result<(), Error> {
        let not_live = self.failure.as_ref().filter(|failure| matches!(failure, Error::NotLive(_)));
        self.undone.get(&operation).or(not_live).cloned().map_or(Ok(()), Err)
    }

    pub fn verdict(&mut self, operation: OperationId) -> Verdict {
        let undone = self.undone.remove(&operation);
        Verdict { undone, failure: self.failure.take(), warnings: std::mem::take(&mut self.warnings) }
    }

    pub fn wants_to_prepare(&self) -> bool {
        !self.prepared
    }

    /// Reads the file ahead of the first commit. That commit meets any error again, and reports it.
    pub async fn prepare(&mut self) {
        self.prepared = true;
        self.base = self.link.base().await.ok().filter(|base| !base.rolled_back);
    }

    /// Answers every job. With `reload_now`, a reload that is needed is part of the last commit.
    pub async fn commit(&mut self, mut jobs: Vec<Job>, reload_now: bool) {
        let link = self.link.clone();
        let mut tries = link.tries();
        jobs.sort_by_key(Job::rank);
        let mut groups = vec![jobs];
        while let Some(mut group) = groups.pop() {
            let unstarted = |job: &mut Job| {
                link.patience.is_stopped() && job.unconfirmed.is_none() && !matches!(job.work, Work::Undo(_))
            };
            group.extract_if(.., unstarted).for_each(|job| job.answer(Err(Error::Interrupted)));
            if group.is_empty() {
                continue;
            }
            let reload_now = reload_now && groups.is_empty();
            if let Err(error) = self.attempt(&mut group, &mut groups, reload_now).await {
                self.base = None;
                match tries.wait(error).await {
                    Ok(()) => groups.push(group),
                    Err(error) => group.into_iter().for_each(|job| job.answer(Err(error.clone()))),
                }
            }
        }
    }

    /// Makes everything live. A failure is kept for the operations to hear of.
    pub async fn reload(&mut self) {
        let link = self.link.clone();
        let mut tries = link.tries();
        while let Err(error) = self.try_reload().await {
            self.base = None;
            if let Err(error) = tries.wait(error).await {
                self.failure = Some(Error::NotLive(error.into()));
                break;
            }
        }
        self.needs_reload = false;
    }

    async fn try_reload(&mut self) -> Result<(), Error> {
        let base = self.current_base().await?;
        match self.post(&base.document, base.version, &Reload::Force).await {
            Err(Error::Api(dataplane::Error::ReloadFailed(report))) => self.repair(report, &[]).await,
            Err(Error::Api(dataplane::Error::Invalid { report, transaction })) => {
                Err(refusal(&self.alerts(&report, transaction, &base.document).await))
            }
            other => other,
        }
    }

    /// The file with all that we have acknowledged in it, and on which disk and API agree.
    async fn current_base(&mut self) -> Result<Base, Error> {
        self.link.patience.check()?;
        if let Some(base) = self.base.take().filter(|base| base.read_at.elapsed() < BASE_LIFETIME) {
            return Ok(base);
        }
        let mut base = self.link.base().await?;
        if base.rolled_back && self.reload_unconfirmed {
            // Our own reload failed and its report was lost. Meeting the failure again leads to a repair that loses less.
            base = self.link.in_memory(base.version).await?;
        }
        if self.journal.replay(&mut base.document) | base.rolled_back {
            tracing::warn!("a reload has failed and the API rolled the file back; writing it again");
            self.needs_reload = true;
            self.post(&base.document, base.version, &Reload::Queue).await?;
            return self.base.take().ok_or(Error::Api(dataplane::Error::Conflict));
        }
        Ok(base)
    }

    /// The one place where the file is written.
    pub(super) async fn post(&mut self, document: &Document, version: u64, reload: &Reload) -> Result<(), Error> {
        if *reload == Reload::Force {
            let second = Duration::from_secs(1);
            let wait = self
                .reloads_paid_at
                .saturating_duration_since(Instant::now())
                .saturating_sub(second * (RELOAD_BURST - 1));
            tokio::time::sleep(wait).await;
            self.link.before_reload().await?;
        }
        let result = self.link.client.commit(document.to_string(), version, reload).await;
        self.link.snapshots.clear();
        self.base = result.as_ref().ok().map(Base::of);
        self.reload_unconfirmed |=
            *reload == Reload::Force && result.as_ref().is_err_and(dataplane::Error::is_transient);
        if *reload == Reload::Force && matches!(result, Ok(_) | Err(dataplane::Error::ReloadFailed(_))) {
            self.reload_unconfirmed = false;
            self.reloads_paid_at = self.reloads_paid_at.max(Instant::now()) + Duration::from_secs(1);
        }
        result?;
        if *reload == Reload::Force {
            (self.journal, self.needs_reload, self.loaded) = (Journal::default(), false, Some(version + 1));
        }
        Ok(())
    }

    /// One try at one commit. Jobs leave `group` when they are answered or moved to `later`; the rest stay for a retry.
    async fn attempt(
        &mut self,
        group: &mut Vec<Job>,
        later: &mut Vec<Vec<Job>>,
        reload_now: bool,
    ) -> Result<(), Error> {
        let start = Instant::now();
        let base = self.current_base().await?;
        self.link.stage(&base, group).await?;
        let allowed = Allowed {
            anything: !self.runtime_refused
                && (!group.iter().any(Job::changes_existing_lines) || self.link.has_runtime_socket().await?),
            moves: true,
            leaving_maintenance: !route::any_line_says(&base.document, &["default-server"], "disabled"),
        };
        let Draft { document, included, route, actions, deferred, settled } =
            Draft::new(&base.document, std::mem::take(group), allowed);

        // No commit will prove that a remembered file is current, so nothing is decided from it alone.
        let stale = base.read_at < start && !settled.is_empty();
        // The API's rollback copy is taken at each good reload, and must hold all that was acknowledged, by anyone.
        let reload_first = route == Route::OwnReload
            && self.loaded != Some(base.version)
            && included.iter().any(|entry| !entry.job.reloaded_first && entry.job.unconfirmed.is_none());
        if stale || reload_first {
            group.extend(
                included
                    .into_iter()
                    .map(|entry| entry.job)
                    .chain(settled.into_iter().map(|(job, _)| job))
                    .chain(deferred),
            );
            group.sort_by_key(Job::rank);
            if !stale {
                self.base = Some(base);
                self.try_reload().await?;
                group.iter_mut().for_each(|job| job.reloaded_first = true);
            }
            later.push(std::mem::take(group));
            return Ok(());
        }
        settled.into_iter().for_each(|(job, result)| job.answer(result));
        let reload = match route {
            Route::Runtime => Reload::Skip(actions),
            Route::Reload if !(reload_now && deferred.is_empty()) => Reload::Queue,
            Route::Reload | Route::OwnReload => Reload::Force,
        };
        later.push(deferred);
        if included.is_empty() {
            self.base = Some(base);
            return Ok(());
        }

        tracing::info!(jobs = included.len(), version = base.version, ?route, "committing");
        match self.post(&document, base.version, &reload).await {
            Ok(()) => later.push(self.acknowledge(included, &reload, base.version, &document).await),
            Err(Error::Api(dataplane::Error::RuntimeAction(reason))) => {
                tracing::info!(reason, "HAProxy will be reloaded instead");
                later.push(self.acknowledge(included, &Reload::Queue, base.version, &document).await);
            }
            Err(Error::Api(dataplane::Error::Invalid { report, transaction })) => {
                later.extend(blame(included, &self.alerts(&report, transaction, &document).await));
            }
            Err(Error::Api(dataplane::Error::ReloadFailed(report))) => {
                later.extend(self.recover(included, report).await)
            }
            Err(error) => {
                let sent = !matches!(
                    error,
                    Error::Api(dataplane::Error::Conflict | dataplane::Error::Refused | dataplane::Error::Login(_))
                );
                // Such as a proxy that will not pass so long a header.
                let refuses_runtime = route == Route::Runtime
                    && matches!(error, Error::Api(dataplane::Error::Api { .. } | dataplane::Error::NotTheApi(_)));
                for Included { mut job, swaps } in included {
                    job.unconfirmed = if sent { Some(swaps) } else { job.unconfirmed };
                    group.push(job);
                }
                if !refuses_runtime {
                    return Err(error);
                }
                self.runtime_refused = true;
                later.push(std::mem::take(group));
            }
        }
        Ok(())
    }

    /// Answers the jobs of a commit that went through. Gives those that now have to be undone.
    async fn acknowledge(
        &mut self,
        included: Vec<Included>,
        reload: &Reload,
        version: u64,
        posted: &Document,
    ) -> Vec<Job> {
        let at_runtime = match reload {
            Reload::Skip(actions) => {
                let swaps: Vec<&Swap> = included.iter().flat_map(|entry| &entry.swaps).collect();
                self.link.took_effect(actions, &swaps).await.unwrap_or(false)
            }
            _ => false,
        };
        let loaded = *reload == Reload::Force;
        self.needs_reload |= !at_runtime && !loaded;
        let maintenance_kills = at_runtime && {
            let removed_line_says = |swap: &Swap| swap.before.iter().any(|line| line.contains("shutdown-sessions"));
            included.iter().flat_map(|entry| &entry.swaps).any(removed_line_says)
                || route::any_line_says(posted, &["default-server"], "shutdown-sessions")
        };
        // A later version may hold somebody else's edit of the same object.
        let stored = self.base.as_ref().filter(|stored| stored.version == version + 1).map(|stored| &stored.document);

        let mut to_undo = Vec::new();
        for Included { mut job, mut swaps } in included {
            let mut not_kept =
                stored.and_then(|stored| settle(&mut swaps, stored)).filter(|_| matches!(job.work, Work::Changes(_)));
            if stored.is_some() && not_kept.is_none() {
                not_kept = self.link.unreadable(job.changes()).await;
            }
            if !loaded {
                self.journal.entries.push(Entry { operation: job.operation, swaps: swaps.clone(), at_runtime });
            }
            match not_kept {
                Some(error) => {
                    (job.work, job.unconfirmed, job.failing) =
                        (Work::Undo(swaps.iter().rev().map(Swap::reversed).collect()), None, Some(error));
                    to_undo.push(job);
                }
                None => job.answer(Ok(Receipt { swaps, at_runtime, maintenance_kills })),
            }
        }
        to_undo
    }

    /// After a commit whose own reload failed. Gives the groups to try again.
    async fn recover(&mut self, included: Vec<Included>, report: String) -> Vec<Vec<Job>> {
        let suspects: Vec<OperationId> = included.iter().map(|entry| entry.job.operation).collect();
        let entries = included.iter().map(|entry| Entry {
            operation: entry.job.operation,
            swaps: entry.swaps.clone(),
            at_runtime: false,
        });
        self.journal.entries.extend(entries);
        self.needs_reload = true;
        let repaired = self.repair(report.clone(), &suspects).await;
        let mut again = Vec::new();
        for Included { mut job, swaps } in included {
            job.unconfirmed = None;
            let there = |base: &Base| {
                swaps.iter().all(|swap| crate::config_text::same_lines(&base.document.image(&swap.place), &swap.after))
            };
            match (self.undone.remove(&job.operation), &repaired) {
                (Some(error), _) => job.answer(Err(error)),
                (None, Err(error)) => job.answer(Err(Error::NotLive(error.clone().into()))),
                (None, Ok(())) if self.base.as_ref().is_some_and(there) => {
                    job.answer(Ok(Receipt { swaps, ..Receipt::default() }))
                }
                (None, Ok(())) => again.push(job),
            }
        }
        halves(again)
    }

    /// HAProxy's complaints about a refused file. The API keeps that file in a transaction, which is deleted here.
    async fn alerts(&self, report: &str, transaction: Option<String>, posted: &Document) -> Vec<Alert> {
        let mut checked = None;
        if let Some(transaction) = transaction.map(|id| Transaction { id }) {
            checked = self.link.client.raw(Some(&transaction)).await.ok().map(|file| Document::parse(&file.text));
            self.link.discard(&transaction).await;
        }
        // The API moves lines before it checks them, so line numbers mean nothing in the posted text.
        let unplaced =
            || alerts::parse(report, posted).into_iter().map(|alert| Alert { place: None, ..alert }).collect();
        checked.map_or_else(unplaced, |checked| alerts::parse(report, &checked))
    }
}

impl Draft {
    /// Applies the jobs that share the first one's route.
    fn new(base: &Document, jobs: Vec<Job>, allowed: Allowed) -> Draft {
        let mut draft = Draft {
            document: base.clone(),
            included: Vec::new(),
            route: Route::Reload,
            actions: Vec::new(),
            deferred: Vec::new(),
            settled: Vec::new(),
        };
        for job in jobs {
            match job.swaps(&draft.document) {
                Err(Obstacle::NotStaged) => draft.deferred.push(job),
                // What it lacks may come with a deferred job.
                Err(Obstacle::Failed(_)) if !draft.deferred.is_empty() => draft.deferred.push(job),
                Err(Obstacle::Failed(error)) => draft.settled.push((job, Err(error))),
                Ok(swaps) if swaps.is_empty() => draft.settled.push((job, Ok(Receipt::default()))),
                Ok(swaps) => {
                    let (route, actions) =
                        route::choose(&swaps, Allowed { moves: job.wanted != Wanted::Rechecked, ..allowed });
                    if !draft.included.is_empty() && route != draft.route {
                        draft.deferred.push(job);
                        continue;
                    }
                    swaps.iter().for_each(|swap| draft.document.put(&swap.place, &swap.after));
                    draft.route = route;
                    draft.actions.extend(actions);
                    draft.included.push(Included { job, swaps });
                }
            }
        }
        draft
    }
}

/// Takes each object's lines as the API stored them. Gives an error if it dropped a word, as 2.9 and 3.0 do in silence.
fn settle(swaps: &mut [Swap], stored: &Document) -> Option<Error> {
    let mut error = None;
    for swap in swaps {
        let sent = std::mem::replace(&mut swap.after, stored.image(&swap.place));
        let header = usize::from(swap.place.line.is_none());
        let [sent, kept] = [&sent, &swap.after].map(|image| image.get(header..).unwrap_or_default());
        if sent != kept && !meaning::same_settings(sent, kept) {
            let lost = sent
                .iter()
                .flat_map(|line| line.split_whitespace())
                .find(|word| !kept.iter().any(|line| line.split_whitespace().any(|other| other == *word)));
            let what = alerts::Secrets::of(&Document::parse(&sent.join("\n")))
                .mask(&format!("the word `{}`", lost.unwrap_or_default()));
            error = Some(Error::NotKept { place: swap.place.clone(), what });
        }
    }
    error
}

fn refusal<'a>(alerts: impl IntoIterator<Item = &'a Alert>) -> Error {
    let alerts: Vec<&Alert> = alerts.into_iter().collect();
    Error::Refused {
        place: alerts.iter().find_map(|alert| alert.place.clone()),
        alerts: alerts.iter().map(|alert| alert.text.clone()).collect(),
    }
}

/// Fails the jobs that the alerts point at. Gives the others to try again, in halves if none was pointed at.
fn blame(included: Vec<Included>, alerts: &[Alert]) -> Vec<Vec<Job>> {
    let count = included.len();
    let mut others = Vec::new();
    for Included { job, swaps } in included {
        let about_it = |alert: &&Alert| swaps.iter().any(|swap| alert.place.as_ref() == Some(&swap.place));
        match alerts.iter().any(|alert| about_it(&alert)) {
            true => job.answer(Err(refusal(alerts.iter().filter(about_it)))),
            false if count == 1 => job.answer(Err(refusal(alerts))),
            false => others.push(job),
        }
    }
    if others.len() < count { vec![others] } else { halves(others) }
}

/// As a stack: the first half is tried first.
fn halves(mut jobs: Vec<Job>) -> Vec<Vec<Job>> {
    vec![jobs.split_off(jobs.len() / 2), jobs]
}
