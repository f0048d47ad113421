//! Commits a group of jobs: edits the file's text, and posts it against the version that it was read at.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::answer::{blame, refusal};
use super::base::Base;
use super::draft::{Draft, Included};
use super::edit::{Job, Work};
use super::journal::Journal;
use super::route::{self, Allowed, Route};
use crate::config::Document;
use crate::dataplane::{self, Reload};
use crate::node::operation::OperationId;
use crate::node::{Error, Link, Verdict, Warning};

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
    /// A transaction may be open whose id we never learned.
    may_have_strays: bool,

    /// Operations whose changes a failed reload took out, until they have been told.
    pub(super) undone: HashMap<OperationId, Error>,
    /// For the next operation that ends, since those concerned may have ended already.
    pub(super) failure: Option<Error>,
    pub(super) warnings: Vec<Warning>,
}

impl Committer {
    pub fn new(link: Arc<Link>) -> Committer {
        Committer {
            // An earlier apply may have lost this node halfway, and nothing in the state need say so.
            may_have_strays: link.is_one_of_several,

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
        let not_live = self
            .failure
            .as_ref()
            .filter(|failure| matches!(failure, Error::NotLive(_)));
        self.undone
            .get(&operation)
            .or(not_live)
            .cloned()
            .map_or(Ok(()), Err)
    }

    pub fn verdict(&mut self, operation: OperationId) -> Verdict {
        let undone = self.undone.remove(&operation);
        Verdict {
            undone,
            failure: self.failure.take(),
            warnings: std::mem::take(&mut self.warnings),
        }
    }

    pub fn wants_to_prepare(&self) -> bool {
        !self.prepared
    }

    /// Reads the file ahead of the first commit. That commit meets any error again, and reports it.
    pub async fn prepare(&mut self) {
        self.prepared = true;
        let strays = async {
            self.may_have_strays
                && !self
                    .link
                    .client
                    .open_transactions()
                    .await
                    .is_ok_and(|open| open.is_empty())
        };
        let (base, strays) = tokio::join!(self.link.base(), strays);
        self.may_have_strays = strays;
        self.base = base
            .map_err(|error| self.note_failure(&error))
            .ok()
            .filter(|base| !base.rolled_back);
    }

    pub(super) fn note_failure(&mut self, error: &Error) {
        self.base = None;
        self.may_have_strays |= error.leaves_doubt();
    }

    /// Comes before the answers to a commit, since the provider may end right after those.
    async fn sweep(&mut self, version: u64) {
        if self.may_have_strays {
            self.may_have_strays = self.link.sweep(version).await.is_err();
        }
    }

    /// Answers every job. With `reload_now`, a reload that is needed is part of the last commit.
    pub async fn commit(&mut self, mut jobs: Vec<Job>, reload_now: bool) {
        let link = self.link.clone();
        let mut tries = link.tries();
        jobs.sort_by_key(Job::rank);
        let mut groups = vec![jobs];
        while let Some(mut group) = groups.pop() {
            let unstarted = |job: &mut Job| {
                link.patience.is_stopped()
                    && job.unconfirmed.is_none()
                    && !matches!(job.work, Work::Undo(_))
            };
            group
                .extract_if(.., unstarted)
                .for_each(|job| job.answer(Err(Error::Interrupted)));
            if group.is_empty() {
                continue;
            }
            let reload_now = reload_now && groups.is_empty();
            if let Err(error) = self.attempt(&mut group, &mut groups, reload_now).await {
                self.note_failure(&error);
                match tries.wait(error).await {
                    Ok(()) => groups.push(group),
                    Err(error) => group
                        .into_iter()
                        .for_each(|job| job.answer(Err(error.clone()))),
                }
            }
        }
    }

    /// Makes everything live. A failure is kept for the operations to hear of.
    pub async fn reload(&mut self) {
        let link = self.link.clone();
        let mut tries = link.tries();
        while let Err(error) = self.try_reload().await {
            self.note_failure(&error);
            if let Err(error) = tries.wait(error).await {
                self.failure = Some(Error::NotLive(error.into()));
                break;
            }
        }
        self.needs_reload = false;
    }

    async fn try_reload(&mut self) -> Result<(), Error> {
        let base = self.current_base().await?;
        match self
            .post(&base.document, base.version, &Reload::Force)
            .await
        {
            Err(Error::Api(dataplane::Error::ReloadFailed(report))) => {
                self.repair(report, &[]).await
            }
            Err(Error::Api(dataplane::Error::Invalid {
                report,
                transaction,
            })) => Err(refusal(
                &self.alerts(&report, transaction, &base.document).await,
            )),
            other => other,
        }
    }

    /// The file with all that we have acknowledged in it, and on which disk and API agree.
    async fn current_base(&mut self) -> Result<Base, Error> {
        self.link.patience.check()?;
        if let Some(base) = self
            .base
            .take()
            .filter(|base| base.read_at.elapsed() < BASE_LIFETIME)
        {
            return Ok(base);
        }
        let mut base = self.link.base().await?;
        if base.rolled_back && self.reload_unconfirmed {
            // Our own reload failed and its report was lost. Meeting the failure again leads to a repair that loses less.
            base = self.link.in_memory(base.version).await?;
        }
        if self.journal.replay(&mut base.document) | base.rolled_back {
            tracing::warn!(
                "a reload has failed and the API rolled the file back; writing it again"
            );
            self.needs_reload = true;
            self.post(&base.document, base.version, &Reload::Queue)
                .await?;
            return self
                .base
                .take()
                .ok_or(Error::Api(dataplane::Error::Conflict));
        }
        Ok(base)
    }

    /// The one place where the file is written.
    pub(super) async fn post(
        &mut self,
        document: &Document,
        version: u64,
        reload: &Reload,
    ) -> Result<(), Error> {
        let mut old_worker = None;
        if *reload == Reload::Force {
            let second = Duration::from_secs(1);
            let wait = self
                .reloads_paid_at
                .saturating_duration_since(Instant::now())
                .saturating_sub(second * (RELOAD_BURST - 1));
            tokio::time::sleep(wait).await;
            old_worker = self.link.before_reload().await?;
        }
        let sent_at = Instant::now();
        let result = self
            .link
            .client
            .commit(document.to_string(), version, reload)
            .await;
        self.link.snapshots.clear();
        self.base = result.as_ref().ok().map(Base::of);
        self.reload_unconfirmed |=
            *reload == Reload::Force && result.as_ref().is_err_and(dataplane::Error::is_transient);
        if *reload == Reload::Force
            && matches!(result, Ok(_) | Err(dataplane::Error::ReloadFailed(_)))
        {
            self.reload_unconfirmed = false;
            self.reloads_paid_at =
                self.reloads_paid_at.max(Instant::now()) + Duration::from_secs(1);
        }
        result?;
        if let Some(base) = self.base.as_ref().filter(|_| self.link.is_one_of_several) {
            self.link.note_commit(sent_at, &base.document).await;
        }
        self.sweep(version).await;
        if let Some(old_worker) = old_worker {
            self.link.await_new_worker(&old_worker).await?;
        }
        if *reload == Reload::Force {
            (self.journal, self.needs_reload, self.loaded) =
                (Journal::default(), false, Some(version + 1));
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
        for job in group.iter_mut() {
            // A model that has gone away does not stop the change here.
            let Some(model) = job.model.take() else {
                continue;
            };
            job.order = model.as_model(base.read_at).await.ok();
            job.model = job.order.is_some().then_some(model);
        }
        let allowed = Allowed {
            anything: !self.runtime_refused
                && group.iter().any(Job::edits_servers)
                && self.link.has_runtime_socket().await?,
            moves: true,
            leaving_maintenance: !route::any_line_says(
                &base.document,
                &["default-server"],
                "disabled",
            ),
        };
        let Draft {
            document,
            included,
            route,
            actions,
            deferred,
            settled,
        } = Draft::new(&base.document, std::mem::take(group), allowed);

        // No commit will prove that a remembered file is current, so nothing is decided from it alone.
        let stale = base.read_at < start && !settled.is_empty();
        // The API's rollback copy is taken at each good reload, and must hold all that was acknowledged, by anyone.
        let reload_first = route == Route::OwnReload
            && self.loaded != Some(base.version)
            && included
                .iter()
                .any(|entry| !entry.job.reloaded_first && entry.job.unconfirmed.is_none());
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
        settled
            .into_iter()
            .for_each(|(job, result)| job.answer(result));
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

        tracing::info!(
            jobs = included.len(),
            version = base.version,
            ?route,
            "committing"
        );
        match self.post(&document, base.version, &reload).await {
            Ok(()) => later.push(
                self.acknowledge(included, &reload, base.version, &document)
                    .await,
            ),
            Err(Error::Api(dataplane::Error::RuntimeAction(reason))) => {
                tracing::info!(reason, "HAProxy will be reloaded instead");
                later.push(
                    self.acknowledge(included, &Reload::Queue, base.version, &document)
                        .await,
                );
            }
            Err(Error::Api(dataplane::Error::Invalid {
                report,
                transaction,
            })) => {
                later.extend(blame(
                    included,
                    &self.alerts(&report, transaction, &document).await,
                ));
            }
            Err(Error::Api(dataplane::Error::ReloadFailed(report))) => {
                later.extend(self.recover(included, report).await)
            }
            Err(error) => {
                let sent = !matches!(&error, Error::Api(cause) if cause.was_not_sent() || matches!(cause, dataplane::Error::Conflict));
                // Such as a proxy that will not pass so long a header.
                let refuses_runtime = route == Route::Runtime
                    && matches!(
                        error,
                        Error::Api(dataplane::Error::Api { .. } | dataplane::Error::NotTheApi(_))
                    );
                for Included { mut job, edits } in included {
                    job.unconfirmed = if sent { Some(edits) } else { job.unconfirmed };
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
}
