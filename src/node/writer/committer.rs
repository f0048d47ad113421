//! Takes a group of jobs along the one path of a change: render, edit, commit, check the file, and
//! make it live.

use std::sync::Arc;

use futures_util::future::join_all;
use tokio::time::Instant;

use super::blame::{self, Retry};
use super::draft::{Draft, Included, Setting};
use super::job::Job;
use super::route::{self, Allowed, Route};
use super::staging;
use super::trial::Trial;
use crate::config::alerts::{self, Alert};
use crate::config::edit::LineEdit;
use crate::config::lifelines::Login;
use crate::config::{Document, meaning};
use crate::dataplane::{self, Reload, Transaction};
use crate::node::activator::{Activator, Posted};
use crate::node::error::{Error, Warning};
use crate::node::file_check::{self, Write};
use crate::node::operation::{Receipt, Work};
use crate::node::publisher::{Base, Standing};
use crate::node::reads::ConfigReader;
use crate::node::recovery::{self, ChangeId, Ledger, Outcome};
use crate::node::retry::RetryingClient;
use crate::node::runtime::{Monitor, running_check};
use crate::node::transactions;

pub struct Committer {
    api: Arc<RetryingClient>,
    reader: Arc<ConfigReader>,
    monitor: Arc<Monitor>,
    pub activator: Activator,
    login: Option<Login>,
    pub ledger: Ledger,
    /// The older file that a failed reload had left on disk when this run first looked.
    rolled_back: Option<Document>,
    /// The last commit, if its reply was lost.
    unconfirmed: Option<Unconfirmed>,
}

/// The jobs of an attempt that failed as a whole, and may be tried again.
struct Interrupted {
    jobs: Vec<Job>,
    error: Error,
}

/// A commit whose reply never came.
struct Unconfirmed {
    base: Base,
    intended: Document,
    changes: Vec<ChangeId>,
}

/// A commit that has gone through, and whose jobs have not been answered yet.
struct Committed {
    base: Base,
    intended: Document,
    included: Vec<Included>,
    /// What the commit did about the running HAProxy.
    reload: Reload,
    posted: Posted,
}

impl Committer {
    pub fn new(
        api: Arc<RetryingClient>,
        reader: Arc<ConfigReader>,
        monitor: Arc<Monitor>,
        activator: Activator,
        login: Option<Login>,
    ) -> Committer {
        Committer {
            api,
            reader,
            monitor,
            activator,
            login,
            ledger: Ledger::default(),
            rolled_back: None,
            unconfirmed: None,
        }
    }

    /// Reads the file ahead of the first commit.
    pub async fn read_ahead(&mut self, may_reload: bool, reloads_soon: bool) {
        self.activator.read_ahead(may_reload, reloads_soon).await;
    }

    /// Answers every job. With `reload_now`, a reload that is needed is part of the last commit.
    pub async fn commit(&mut self, mut jobs: Vec<Job>, reload_now: bool) {
        let api = self.api.clone();
        let mut retries = api.retries();
        jobs.sort_by_key(Job::rank);
        let mut groups: Retry = vec![jobs];
        while let Some(mut group) = groups.pop() {
            if api.policy.is_stopped() {
                let can_be_dropped =
                    |job: &mut Job| !self.is_unconfirmed(job) && !matches!(job.work, Work::Undo(_));
                group
                    .extract_if(.., can_be_dropped)
                    .for_each(|job| job.answer(Err(Error::Interrupted)));
            }
            if group.is_empty() {
                continue;
            }
            let reload_now = reload_now && groups.iter().all(Vec::is_empty);
            let Err(Interrupted { jobs, error }) =
                self.attempt(group, reload_now, &mut groups).await
            else {
                continue;
            };
            self.activator.publisher.note_failure(&error);
            match retries.wait(error).await {
                Ok(()) => groups.push(jobs),
                Err(error) => jobs
                    .into_iter()
                    .for_each(|job| self.fail(job, error.clone())),
            }
        }
    }

    /// Makes everything live. A failure is kept in the ledger, for the operations to hear of.
    pub async fn reload(&mut self) {
        let mut result = self.repost(&Reload::Force, Vec::new()).await;
        // The step that has failed after the reload may not be needed again, as when a proxy has
        // refused the commands for a held server.
        if matches!(result, Err(Error::NotLive(_))) {
            result = self.repost(&Reload::Force, Vec::new()).await;
        }
        match result {
            Ok(()) => self.ledger.forget_settled(),
            Err(error @ Error::NotLive(_)) => self.ledger.give_up_reload(Some(error)),
            Err(error) => self
                .ledger
                .give_up_reload(Some(Error::NotLive(error.into()))),
        }
    }

    fn is_unconfirmed(&self, job: &Job) -> bool {
        matches!(self.ledger.outcome(job.id), Outcome::Unknown)
    }

    fn fail(&self, job: Job, error: Error) {
        let error = match error {
            Error::Api(cause) if self.is_unconfirmed(&job) => Error::Unsure(cause),
            other => other,
        };
        job.answer(Err(error));
    }

    /// The file with everyone's changes, ours among them.
    async fn current_base(&mut self) -> Result<Base, Error> {
        self.api.policy.check()?;
        if let Some(base) = self.activator.publisher.take_recent() {
            return Ok(base);
        }
        let (mut base, standing) = self.activator.publisher.read().await?;
        match standing {
            Standing::InStep => self.ledger.yield_to_later_changes(&base.document),
            Standing::DiskRolledBack(disk) => {
                self.ledger.yield_to_later_changes(&base.document);
                // Only a reload can show whether the change that failed is still in there.
                self.ledger.require_reload();
                if self.rolled_back.is_none() {
                    let differences = LineEdit::between(&disk, &base.document);
                    let sections: Vec<String> = differences
                        .iter()
                        .map(|edit| edit.place.to_string())
                        .collect();
                    if !sections.is_empty() {
                        self.ledger.warn(Warning::RollbackReplaced(sections));
                    }
                }
                self.rolled_back.get_or_insert(disk);
            }
            Standing::WentBack => {
                self.ledger.replay(&mut base.document);
                self.ledger.require_reload();
            }
            Standing::MemoryStale => {
                // Sections are rendered from the API's memory, so that must have the hand edit
                // first.
                self.activator
                    .post(&base.document, base.version, &Reload::Skip(Vec::new()))
                    .await?;
                self.ledger.require_reload();
                return self
                    .activator
                    .publisher
                    .take_recent()
                    .ok_or(dataplane::Error::Conflict.into());
            }
        }
        Ok(base)
    }

    /// One try at one commit. Jobs that need another commit are added to `later`.
    async fn attempt(
        &mut self,
        mut jobs: Vec<Job>,
        reload_now: bool,
        later: &mut Retry,
    ) -> Result<(), Interrupted> {
        let start = Instant::now();
        let (base, allowed) = match self.prepare(&mut jobs).await {
            Ok(prepared) => prepared,
            Err(error) => return Err(Interrupted { jobs, error }),
        };
        let setting = Setting {
            allowed,
            ledger: &self.ledger,
            login: self.login.as_ref(),
            rolled_back: self.rolled_back.as_ref(),
        };
        let draft = Draft::new(&base.document, jobs, &setting);

        // No commit will prove that a remembered file is current, so no job is settled from it
        // alone.
        if base.read_at < start && !draft.settled.is_empty() {
            later.push(draft.into_jobs());
            return Ok(());
        }
        if self.must_reload_first(&draft, &base) {
            self.activator.publisher.keep(base);
            let mut jobs = draft.into_jobs();
            if let Err(error) = self.repost_once(&Reload::Force, Vec::new()).await {
                return Err(Interrupted { jobs, error });
            }
            self.ledger.forget_settled();
            jobs.iter_mut().for_each(|job| job.has_had_reload = true);
            later.push(jobs);
            return Ok(());
        }

        let Draft {
            document,
            included,
            route,
            actions,
            deferred,
            settled,
        } = draft;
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
            self.activator.publisher.keep(base);
            return Ok(());
        }
        tracing::info!(
            jobs = included.len(),
            version = base.version,
            ?route,
            "committing"
        );
        let (base, intended) = self
            .as_first_sent(&base, &included)
            .unwrap_or((base, document));
        later.extend(self.post(base, intended, included, reload).await?);
        Ok(())
    }

    /// If these very jobs landed in the last commit and its reply was lost, this gives that commit
    /// again at today's version. The file check then compares the reply with what was really meant.
    fn as_first_sent(&mut self, current: &Base, included: &[Included]) -> Option<(Base, Document)> {
        let Unconfirmed {
            base,
            intended,
            changes,
        } = self.unconfirmed.take()?;
        let is_same_commit = base.version + 1 == current.version
            && included.iter().map(|entry| entry.job.id).eq(changes)
            && included
                .iter()
                .all(|entry| entry.job.has_landed(&current.document, &self.ledger));
        is_same_commit.then_some((
            Base {
                version: current.version,
                ..base
            },
            intended,
        ))
    }

    /// Reads the base, and gives each job what its edit needs. Jobs that cannot be rendered fail
    /// here.
    async fn prepare(&mut self, jobs: &mut Vec<Job>) -> Result<(Base, Allowed), Error> {
        let texts = jobs.iter().filter_map(Job::text).cloned();
        self.activator.publisher.texts = texts.collect();
        let base = self.current_base().await?;
        let unlanded = jobs
            .iter_mut()
            .filter(|job| !job.has_landed(&base.document, &self.ledger));
        for (id, error) in staging::render(&self.api, &base, unlanded.collect()).await? {
            jobs.extract_if(.., |job| job.id == id)
                .for_each(|job| self.fail(job, error.clone()));
        }
        for job in jobs.iter_mut().filter(|job| job.text().is_some()) {
            self.trial(&base)
                .settle_text(job, self.login.as_ref())
                .await?;
        }
        for job in jobs.iter_mut() {
            // Every writer commits on the model first, so a read of it that is no older than our
            // base has all the lines that the base has. A model that has gone away does not stop
            // the change.
            let Some(model) = job.model.take() else {
                continue;
            };
            job.model_file = model.document_since(base.read_at).await.ok();
            job.model = job.model_file.is_some().then_some(model);
        }
        let may_use_runtime =
            !self.activator.is_runtime_refused && jobs.iter().any(Job::edits_servers);
        let has_socket = may_use_runtime && self.monitor.has_runtime_socket().await?;
        let allowed = Allowed::in_file(&base.document, has_socket);
        Ok((base, allowed))
    }

    /// A reload ahead of a change that can fail to start makes the API's rollback copy current, and
    /// leaves that change as the only suspect.
    fn must_reload_first(&self, draft: &Draft, base: &Base) -> bool {
        let is_new =
            |entry: &Included| !entry.job.has_had_reload && !self.is_unconfirmed(&entry.job);
        draft.route == Route::OwnReload
            && !self.activator.publisher.has_loaded(base.version)
            && draft.included.iter().any(is_new)
    }

    /// Posts the file and answers its jobs. Gives those that have to be tried again.
    async fn post(
        &mut self,
        base: Base,
        intended: Document,
        included: Vec<Included>,
        wanted: Reload,
    ) -> Result<Retry, Interrupted> {
        // What the API may store with another meaning is checked before HAProxy can load it. While
        // a reload of ours is queued anyway, holding this one back would gain nothing.
        let is_predictable = included
            .iter()
            .filter(|entry| !entry.job.has_passed_trial)
            .flat_map(|entry| &entry.edits)
            .all(LineEdit::is_stored_as_written);
        let is_held_back = match wanted {
            Reload::Skip(_) => false,
            Reload::Queue => {
                !is_predictable
                    && !self.activator.has_reload_due()
                    && !self.activator.would_postpone(&intended).await
            }
            Reload::Force if is_predictable => false,
            Reload::Force => {
                let passes = self.trial(&base).passes_rules(&intended, &included).await;
                // The commit that is then held back meets the same error, and deals with it.
                let note = |error: &Error| self.activator.publisher.note_failure(error);
                !passes.inspect_err(note).unwrap_or(false)
            }
        };
        let reload = if is_held_back {
            Reload::Skip(Vec::new())
        } else {
            wanted.clone()
        };

        let edits = included.iter().flat_map(|entry| &entry.edits);
        let texts = included.iter().filter(|entry| entry.job.text().is_some());
        let in_texts = texts.flat_map(|entry| &entry.edits);
        let in_texts = Vec::from_iter(in_texts.flat_map(LineEdit::server_edits));
        self.activator.expect(&intended, edits.chain(&in_texts));
        let (reload, posted) = match self.activator.post(&intended, base.version, &reload).await {
            Ok(posted) if posted.has_reloaded => (Reload::Force, posted),
            Ok(posted) => (reload, posted),
            Err(reason @ (Error::Api(dataplane::Error::RuntimeAction(_)) | Error::NotLive(_))) => {
                tracing::info!(%reason, "the commit is stored, and is left to the next reload");
                (Reload::Skip(Vec::new()), Posted::default())
            }
            Err(Error::Api(dataplane::Error::Invalid {
                report,
                transaction,
            })) => {
                return Ok(blame::by_alerts(
                    included,
                    &self.alerts(&report, transaction, &intended).await,
                ));
            }
            Err(Error::Api(dataplane::Error::ReloadFailed(report))) => {
                let suspects = self.record(&included, &Outcome::Saved);
                let repaired = self.repair(report, suspects).await;
                return Ok(self.answer(included, Receipt::default(), repaired));
            }
            Err(error) => return self.note_unanswered(base, intended, included, &reload, error),
        };
        let mut committed = Committed {
            base,
            intended,
            included,
            reload,
            posted,
        };
        if committed.reload == Reload::Force {
            self.ledger.note_reload();
        }
        if let Some(faults) = self.check(&committed).await {
            return Ok(self.take_back(committed, faults).await);
        }
        if let Some(stored) = &committed.posted.stored {
            let edits = committed
                .included
                .iter_mut()
                .flat_map(|entry| &mut entry.edits);
            edits.for_each(|edit| edit.after = stored.image(&edit.place));
        }
        Ok(self.make_live(committed, wanted, is_held_back).await)
    }

    fn trial<'a>(&'a self, base: &'a Base) -> Trial<'a> {
        Trial {
            api: &self.api,
            publisher: &self.activator.publisher,
            ledger: &self.ledger,
            base,
        }
    }

    fn record(&mut self, included: &[Included], outcome: &Outcome) -> Vec<ChangeId> {
        for Included { job, edits } in included {
            self.ledger
                .record(job.id, job.operation, edits.clone(), outcome.clone());
        }
        included.iter().map(|entry| entry.job.id).collect()
    }

    /// Handles a commit that neither went through nor was refused for its content.
    fn note_unanswered(
        &mut self,
        base: Base,
        intended: Document,
        included: Vec<Included>,
        reload: &Reload,
        error: Error,
    ) -> Result<Retry, Interrupted> {
        let cause = if let Error::Api(cause) = &error {
            Some(cause)
        } else {
            None
        };
        if !cause.is_some_and(|cause| {
            cause.was_not_sent() || matches!(cause, dataplane::Error::Conflict)
        }) {
            // After a second lost reply, the jobs' lines no longer show whose commit came next.
            let is_first_loss = !included.iter().any(|entry| self.is_unconfirmed(&entry.job));
            let changes = self.record(&included, &Outcome::Unknown);
            self.unconfirmed = is_first_loss.then_some(Unconfirmed {
                base,
                intended,
                changes,
            });
        }
        let jobs = included.into_iter().map(|entry| entry.job).collect();
        // A proxy may refuse so long a header as the runtime commands need.
        let has_commands = matches!(reload, Reload::Skip(actions) if !actions.is_empty());
        if has_commands
            && matches!(
                cause,
                Some(dataplane::Error::Api { .. } | dataplane::Error::NotTheApi(_))
            )
        {
            self.activator.is_runtime_refused = true;
            return Ok(vec![jobs]);
        }
        Err(Interrupted { jobs, error })
    }

    /// The file check on a commit's reply. If that fails, it gives the error of each job that is
    /// known to be at fault.
    async fn check(
        &self,
        Committed {
            base,
            intended,
            included,
            posted,
            ..
        }: &Committed,
    ) -> Option<Vec<Option<Error>>> {
        let stored = posted.stored.as_ref()?;
        let write = Write {
            before: &base.document,
            intended,
            stored,
        };
        let hazards = match file_check::hazards(&self.api, write, self.ledger.own_proxies()).await {
            Ok(hazards) => hazards,
            Err(error) => return Some(vec![Some(error); included.len()]),
        };
        let mut faults = blame::by_file_check(included, stored, &hazards);
        let read_backs = included
            .iter()
            .map(|entry| staging::unreadable(&self.reader, entry.job.changes()));
        for (fault, unreadable) in faults.iter_mut().zip(join_all(read_backs).await) {
            *fault = fault.take().or(unreadable);
        }
        (!hazards.is_empty() || faults.iter().any(Option::is_some)).then_some(faults)
    }

    /// Puts back every section that a commit changed, meant or not, and fails the jobs at fault.
    async fn take_back(
        &mut self,
        Committed {
            base,
            intended,
            mut included,
            reload,
            posted,
        }: Committed,
        mut faults: Vec<Option<Error>>,
    ) -> Retry {
        let stored = posted.stored.unwrap_or_default();
        let undone = self.restore(&stored, &base.document).await;
        // The timer may have loaded the file meanwhile.
        if reload != Reload::Skip(Vec::new()) || self.activator.has_reload_due() {
            self.ledger.require_reload();
        }
        self.record(&included, &Outcome::NotMade);
        for (entry, fault) in included.iter_mut().zip(&mut faults) {
            fault.take_if(|_| undone.is_ok() && entry.job.learn_doubts(&intended, &stored));
        }
        let mut faults = faults.into_iter();
        blame::fail_some(included, |_| match (faults.next().flatten(), &undone) {
            (fault, Ok(())) => fault,
            (_, Err(altered @ Error::Altered(_))) => Some(altered.clone()),
            (Some(cause), Err(undo)) => Some(Error::NotUndone {
                cause: cause.into(),
                undo: undo.clone().into(),
            }),
            (None, Err(Error::Api(cause))) => Some(Error::Unsure(cause.clone())),
            (None, Err(undo)) => Some(undo.clone()),
        })
    }

    /// Turns the sections of `stored` back into those of `original`, with no reload.
    async fn restore(&mut self, stored: &Document, original: &Document) -> Result<(), Error> {
        let (api, edits) = (self.api.clone(), LineEdit::between(stored, original));
        let mut retries = api.retries();
        loop {
            let attempt = async {
                let mut base = self.current_base().await?;
                for edit in &edits {
                    edit.make_if_untouched(&mut base.document);
                }
                let restored = self
                    .activator
                    .post(&base.document, base.version, &Reload::Skip(Vec::new()))
                    .await?;
                let damage = |restored: Document| {
                    let mut hazards = meaning::hazards(original, &restored);
                    hazards.retain(|hazard| {
                        edits
                            .iter()
                            .any(|edit| edit.place.section == hazard.section)
                    });
                    hazards
                };
                restored
                    .stored
                    .map(damage)
                    .filter(|hazards| !hazards.is_empty())
                    .map_or(Ok(()), |it| Err(Error::Altered(it)))
            };
            let Err(error) = attempt.await else {
                return Ok(());
            };
            self.activator.publisher.note_failure(&error);
            retries.wait(error).await?;
        }
    }

    /// Reads runtime changes back, or sends a reload that was held back, and answers the jobs.
    async fn make_live(
        &mut self,
        Committed {
            intended,
            included,
            reload,
            posted,
            ..
        }: Committed,
        wanted: Reload,
        is_held_back: bool,
    ) -> Retry {
        let edits: Vec<&LineEdit> = included.iter().flat_map(|entry| &entry.edits).collect();
        let at_runtime = match &reload {
            Reload::Skip(actions) if reload == wanted && !posted.needs_reload => {
                running_check::took_effect(&self.monitor, actions, &edits)
                    .await
                    .unwrap_or(false)
            }
            _ => false,
        };
        let maintenance_kills = at_runtime
            && (edits
                .iter()
                .flat_map(|edit| &edit.before)
                .any(|line| line.contains("shutdown-sessions"))
                || route::any_line_says(&intended, &["default-server"], "shutdown-sessions"));
        let is_live = at_runtime || reload == Reload::Force;
        let suspects = self.record(
            &included,
            if is_live {
                &Outcome::Live
            } else {
                &Outcome::Saved
            },
        );
        // If this fails the changes are saved all the same, and the apply's last reload reports it.
        if is_held_back && let Err(error) = self.repost(&wanted, suspects).await {
            tracing::warn!(%error, "the reload for a commit could not be asked for");
        }
        self.answer(
            included,
            Receipt {
                edits: Vec::new(),
                at_runtime,
                maintenance_kills,
                moves: posted.moves.into(),
            },
            Ok(()),
        )
    }

    /// Tells each job what the ledger says of it. Gives those that were set aside, to be tried
    /// again.
    fn answer(
        &mut self,
        included: Vec<Included>,
        receipt: Receipt,
        repaired: Result<(), Error>,
    ) -> Retry {
        let mut again = Vec::new();
        for Included { job, edits } in included {
            match (self.ledger.outcome(job.id).clone(), &repaired) {
                (_, Err(error)) => job.answer(Err(Error::NotLive(error.clone().into()))),
                (Outcome::Undone(error), _) => {
                    // The job reports it, so its operation need not do so again.
                    self.ledger.set_outcome(job.id, Outcome::NotMade);
                    job.answer(Err(error));
                }
                (Outcome::NotMade, _) => again.push(job),
                _ => job.answer(Ok(Receipt {
                    edits,
                    ..receipt.clone()
                })),
            }
        }
        self.ledger.forget_settled();
        blame::halves(again)
    }

    /// Posts the file as it is, for the sake of the reload, until that has a definite outcome.
    async fn repost(&mut self, reload: &Reload, suspects: Vec<ChangeId>) -> Result<(), Error> {
        let api = self.api.clone();
        let mut retries = api.retries();
        while let Err(error) = self.repost_once(reload, suspects.clone()).await {
            self.activator.publisher.note_failure(&error);
            retries.wait(error).await?;
        }
        Ok(())
    }

    async fn repost_once(&mut self, reload: &Reload, suspects: Vec<ChangeId>) -> Result<(), Error> {
        let base = self.current_base().await?;
        match self
            .activator
            .post(&base.document, base.version, reload)
            .await
        {
            Ok(_) if *reload == Reload::Force => self.ledger.note_reload(),
            Ok(_) => {}
            Err(Error::Api(dataplane::Error::ReloadFailed(report))) => {
                self.repair(report, suspects).await?
            }
            Err(Error::Api(dataplane::Error::Invalid {
                report,
                transaction,
            })) => {
                return Err(blame::refusal(
                    &self.alerts(&report, transaction, &base.document).await,
                ));
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }

    async fn repair(&mut self, report: String, suspects: Vec<ChangeId>) -> Result<(), Error> {
        let has_failed_before =
            self.rolled_back.is_some() && !self.activator.publisher.has_ever_reloaded();
        recovery::repair(
            &self.api,
            &mut self.activator,
            &mut self.ledger,
            report,
            suspects,
            has_failed_before,
        )
        .await
    }

    /// HAProxy's complaints about a refused file. The API keeps that file in a transaction, which
    /// is deleted here.
    async fn alerts(
        &self,
        report: &str,
        transaction: Option<String>,
        posted: &Document,
    ) -> Vec<Alert> {
        if let Some(id) = transaction
            && let Ok(checked) =
                transactions::read_and_discard(&self.api, &Transaction { id }).await
        {
            return alerts::parse(report, &checked);
        }
        // The API moves lines before it checks them, so line numbers mean nothing in the posted
        // text.
        alerts::parse(report, posted)
            .into_iter()
            .map(|alert| Alert {
                place: None,
                line: None,
                ..alert
            })
            .collect()
    }
}
