//! Every commit passes through here on its way to the running HAProxy.
//!
//! Around a reload, the activator holds out servers that have had no health check, puts back what
//! the old worker knew, and reads the result back. Nothing above it sees a held-out line.

mod admission;
mod lookout;
mod memory;
mod overrides;
mod readback;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::time::Instant;

use self::lookout::{Look, Lookout};
use self::memory::Memory;
use self::overrides::{Override, Overrides};
use self::readback::Expectation;
use super::error::{Error, Warning};
use super::operation::Move;
use super::publisher::{Base, Publisher, Standing};
use super::retry::RetryingClient;
use super::runtime::running_check::{self, action, target};
use super::runtime::{Monitor, Sample, health, recently};
use crate::config::Document;
use crate::config::edit::LineEdit;
use crate::config::reload_notes::ReloadNotes;
use crate::config::servers::{self, ServerId, Servers};
use crate::dataplane::{self, AdminState, Reload, RuntimeAction, RuntimeSetting, WorkerInfo};

/// A commit that has gone through.
#[derive(Default)]
pub struct Posted {
    /// The file as the API stored it, unless somebody else's commit came before the reply.
    pub stored: Option<Document>,
    /// Its runtime commands have run, and yet only a reload makes them hold.
    pub needs_reload: bool,
    /// The healthy servers of backends with traffic that it gives a new address.
    pub moves: BTreeMap<ServerId, Move>,
}

pub struct Activator {
    api: Arc<RetryingClient>,
    monitor: Arc<Monitor>,
    pub publisher: Publisher,
    lookout: Lookout,
    memory: Memory,
    /// Whether `memory` has been given the file as this apply first read it.
    has_first_file: bool,
    /// Every server that this apply has written. Only these are ever held out.
    own: BTreeSet<ServerId>,
    /// The last commit with changes has added a server, so a worker that runs it has loaded that.
    has_witness: bool,
    /// A reload is due that the API's timer has not been told of.
    has_postponed: bool,
    /// A reload of ours has begun, and what it forgets has not been put back.
    owes_overrides: bool,
    /// A stored file may have made the API queue a reload on our account.
    pub may_have_queued_by_storage: bool,
    /// Something on the way to the API refuses runtime commands.
    pub is_runtime_refused: bool,
    pub warnings: Vec<Warning>,
}

impl Activator {
    pub fn new(api: Arc<RetryingClient>, monitor: Arc<Monitor>, publisher: Publisher) -> Activator {
        Activator {
            lookout: Lookout::new(monitor.clone()),
            api,
            monitor,
            publisher,
            memory: Memory::default(),
            has_first_file: false,
            own: BTreeSet::new(),
            has_witness: false,
            has_postponed: false,
            owes_overrides: false,
            may_have_queued_by_storage: false,
            is_runtime_refused: false,
            warnings: Vec::new(),
        }
    }

    /// Reads what the first commit needs. That commit meets any error again, and reports it.
    pub async fn read_ahead(&mut self, may_reload: bool) {
        let look = async { may_reload && self.lookout.look(true).await.is_ok() };
        tokio::join!(self.publisher.read_ahead(), look);
    }

    /// Notes what a reload would forget that the API is about to queue by itself. Gives whether
    /// there is anything, in which case a reload of ours must follow.
    pub async fn expect_queued_reload(&mut self) -> bool {
        let Ok(Some(look)) = self.lookout.look(false).await else {
            return false;
        };
        if self.publisher.first_read().is_none() {
            self.publisher.read_ahead().await;
        }
        let Some(file) = self.publisher.first_read().cloned() else {
            return false;
        };
        let overrides = self.overrides(&look, &file, &servers::all(&file));
        (self.owes_overrides, self.lookout.timer_is_in_play) = (true, true);
        !overrides.is_empty()
    }

    /// Whether a reload is already on its way on our account.
    pub fn has_reload_due(&self) -> bool {
        self.has_postponed || self.publisher.has_queued_reload()
    }

    /// Notes the edits that the next commit carries.
    pub fn expect<'a>(&mut self, file: &Document, edits: impl Iterator<Item = &'a LineEdit>) {
        self.has_witness = false;
        for edit in edits.filter(|edit| !edit.after.is_empty()) {
            if edit.place.takes_traffic() {
                self.has_witness |= edit.adds_server();
                self.own.insert(ServerId::at(&edit.place));
                self.memory.written.insert(ServerId::at(&edit.place));
            } else if !edit.place.is_child() && edit.before.is_empty() {
                let copied = servers::of_backend(file, &edit.place.section.name);
                self.memory.written.extend(copied.into_keys());
            }
        }
    }

    /// Has these servers read back after the next reload. With `may_lack_changes`, a write to them
    /// was cut off, so their running weight and maintenance are not taken for an operator's.
    pub fn recheck(&mut self, servers: Vec<ServerId>, may_lack_changes: bool) {
        for id in servers {
            self.own.insert(id.clone());
            self.memory.written.insert(id.clone());
            if may_lack_changes {
                self.memory.note_unloaded(id);
            }
        }
    }

    /// Replaces the file, if the API is still at `version`, and makes it live as `reload` says.
    /// [`Error::NotLive`] means that the file is stored, and that a later step has failed.
    pub async fn post(
        &mut self,
        file: &Document,
        version: u64,
        reload: &Reload,
    ) -> Result<Posted, Error> {
        let posted = match reload {
            Reload::Skip(actions) => self.post_commands(file, version, actions).await,
            Reload::Queue => self.post_for_reload(file, version, false).await,
            Reload::Force => self.post_for_reload(file, version, true).await,
        };
        if posted.is_err() || *reload != Reload::Queue {
            self.lookout.forget();
        }
        posted
    }

    async fn post_commands(
        &mut self,
        file: &Document,
        version: u64,
        actions: &[RuntimeAction],
    ) -> Result<Posted, Error> {
        let with = |wanted: fn(RuntimeSetting) -> bool| -> BTreeSet<ServerId> {
            let chosen = actions.iter().filter(|action| wanted(action.setting));
            chosen.map(target).collect()
        };
        let moved = with(|it| matches!(it, RuntimeSetting::Address(_)));
        let opened = with(|it| it == RuntimeSetting::State(AdminState::Ready));
        let before = match moved.is_empty() && opened.is_empty() {
            true => None,
            false => self.monitor.sample_if_used(recently()).await?,
        };
        let mut held = before
            .as_ref()
            .map(|sample| admission::choose_at_runtime(file, (&moved, &opened), sample))
            .unwrap_or_default();
        // These are held still if the reply to an earlier try was lost.
        let earlier = self.publisher.held().clone();
        held.extend(
            moved
                .union(&opened)
                .filter(|id| earlier.contains(id))
                .cloned(),
        );
        let actions = admission::held_commands(actions, &held);
        actions.iter().for_each(|it| self.memory.note_action(it));
        self.publisher.hold(held.iter().cloned());
        let posted = self
            .publisher
            .post(file, version, &Reload::Skip(actions))
            .await;
        let may_be_stored = |error: &Error| {
            error.leaves_doubt() || matches!(error, Error::Api(dataplane::Error::RuntimeAction(_)))
        };
        if posted.as_ref().is_err_and(|error| !may_be_stored(error)) {
            self.publisher.release(&(&held - &earlier));
        }
        let stored = posted?;

        let finish = async {
            let needs_reload = self.may_use_old_address(&moved, before.as_deref()).await?;
            if !needs_reload {
                self.admit(file, &held).await?;
            }
            Ok(needs_reload)
        };
        let needs_reload = finish.await.map_err(after_commit)?;
        let watched = moved
            .into_iter()
            .filter(|id| is_watched(id, before.as_deref()));
        let all = std::cell::LazyCell::new(|| servers::all(file));
        let how = |id: ServerId| match all.get(&id).filter(|_| !held.contains(&id)) {
            Some(server) => (id, Move::ShowsOldResult(server.check_interval)),
            None => (id, Move::CheckedAfresh),
        };
        Ok(Posted {
            stored,
            needs_reload,
            moves: watched.map(how).collect(),
        })
    }

    /// Whether a connection to the old address of a moved server may have been in use during the
    /// move, on a HAProxy that goes on using it.
    async fn may_use_old_address(
        &self,
        moved: &BTreeSet<ServerId>,
        before: Option<&Sample>,
    ) -> Result<bool, Error> {
        if moved.is_empty() || before.is_some_and(|it| !it.worker.keeps_old_connections()) {
            return Ok(false);
        }
        let Some(after) = self.monitor.sample_if_used(Instant::now()).await? else {
            return Ok(false);
        };
        let was_in_use = |id: &ServerId| {
            let earlier = before.and_then(|sample| sample.of(id));
            let (open, total) = earlier.map_or((0, 0), |stats| (stats.scur, stats.stot));
            open > 0 || after.of(id).is_some_and(|stats| stats.stot != total)
        };
        Ok(after.worker.keeps_old_connections() && moved.iter().any(was_in_use))
    }

    async fn post_for_reload(
        &mut self,
        file: &Document,
        version: u64,
        is_forced: bool,
    ) -> Result<Posted, Error> {
        if is_forced {
            self.publisher.await_turn_to_reload().await;
        }
        let Some(look) = self.lookout.look(is_forced).await? else {
            return self.post_blind(file, version, is_forced).await;
        };
        let next = servers::all(file);
        let overrides = self.overrides(&look, file, &next);
        let moves = self.hold_unproven(&look.sample, &next, &overrides);
        // The timer reloads when we are not looking, so it gets only a reload that needs no help.
        let needs_help = !overrides.is_empty()
            || !self.publisher.held().is_empty()
            || self.lookout.is_lagging
            || servers::loads_state_file(file);
        let beats_timer = self.publisher.has_queued_reload() && !overrides.is_empty();
        let reloads_now = is_forced || beats_timer;
        let noted = self.memory.with_notes(&look, (file, &next), reloads_now);
        let stored = if reloads_now {
            self.reload(&noted, version, &look, overrides).await?
        } else if needs_help {
            self.has_postponed = true;
            let no_reload = Reload::Skip(Vec::new());
            self.publisher.post(&noted, version, &no_reload).await?
        } else {
            self.lookout.timer_is_in_play = true;
            self.publisher.post(&noted, version, &Reload::Queue).await?
        };
        Ok(Posted {
            stored,
            moves,
            needs_reload: false,
        })
    }

    /// With no worker to be seen, the API's word on a reload is all there is.
    async fn post_blind(
        &mut self,
        file: &Document,
        version: u64,
        is_forced: bool,
    ) -> Result<Posted, Error> {
        let reload = if is_forced {
            Reload::Force
        } else {
            Reload::Queue
        };
        self.publisher.release(&self.publisher.held().clone());
        let stored = self.publisher.post(file, version, &reload).await?;
        if is_forced {
            self.has_postponed = false;
            self.publisher.note_loaded(version + 1);
            self.monitor.forget_silence();
        }
        Ok(Posted {
            stored,
            ..Posted::default()
        })
    }

    /// What is to be put back once `file` is loaded.
    fn overrides(&mut self, look: &Look, file: &Document, next: &Servers) -> Overrides {
        if !std::mem::replace(&mut self.has_first_file, true) {
            let first = self.publisher.first_read().unwrap_or(file);
            self.memory.loaded = servers::all(first);
            // The changes for which another client has queued a reload cannot be told from an
            // operator's, and that reload was about to end the operator's anyway.
            let is_explained = self.may_have_queued_by_storage
                || ReloadNotes::read(first)
                    .unloaded_in(look.sample.worker.pid)
                    .is_some();
            if self.lookout.found_reload_queued && !is_explained {
                next.keys()
                    .for_each(|id| self.memory.note_unloaded(id.clone()));
            }
        }
        let may_have_lost_some = self.owes_overrides || self.publisher.has_queued_reload();
        self.memory
            .overrides(look, (file, next), may_have_lost_some)
    }

    /// Holds out the servers that the next reload would start unchecked. Gives those that it moves.
    fn hold_unproven(
        &mut self,
        sample: &Sample,
        next: &Servers,
        overrides: &Overrides,
    ) -> BTreeMap<ServerId, Move> {
        let (loaded, earlier) = (&self.memory.loaded, self.publisher.held().clone());
        let mut unproven = admission::unproven(&self.own, (loaded, next), sample);
        unproven.extend(earlier.iter().cloned());
        unproven.retain(|id| overrides.get(id).is_none_or(|it| it.state.is_none()));
        self.publisher.release(&earlier);
        if !self.is_runtime_refused {
            self.publisher
                .hold(admission::choose(&unproven, next, sample));
        }
        let is_moved = |id: &ServerId| {
            let both = next.get(id).zip(sample.of(id));
            both.is_some_and(|(new, stats)| admission::is_moved(loaded.get(id), new, stats))
        };
        let moved = unproven
            .into_iter()
            .filter(|id| is_moved(id) && is_watched(id, Some(sample)));
        moved.map(|id| (id, Move::CheckedAfresh)).collect()
    }

    /// Commits `file` with a reload, and returns once the new worker is known to be right.
    async fn reload(
        &mut self,
        file: &Document,
        version: u64,
        look: &Look,
        mut overrides: Overrides,
    ) -> Result<Option<Document>, Error> {
        for id in self.publisher.held() {
            overrides
                .entry(id.clone())
                .and_modify(|it| it.is_down = false);
        }
        let (stored, worker) = self
            .force(file, version, &look.sample.worker, &overrides)
            .await?;
        let finish = async {
            let worker = self.confirm(worker, look, &overrides).await?;
            let held = self.publisher.held().clone();
            self.admit(file, &held).await?;
            Ok(worker)
        };
        let worker = finish.await.map_err(after_commit)?;
        self.memory
            .note_reload(servers::all(file), overrides, worker.pid);
        (self.has_postponed, self.owes_overrides) = (false, false);
        self.lookout.timer_is_in_play = false;
        self.lookout.forget();
        self.publisher.note_loaded(version + 1);
        Ok(stored)
    }

    /// Commits with a reload, and gives the worker that replaces `old`. The states are put back the
    /// moment that it appears, since the reload command may take much longer to return.
    async fn force(
        &mut self,
        file: &Document,
        version: u64,
        old: &WorkerInfo,
        overrides: &Overrides,
    ) -> Result<(Option<Document>, WorkerInfo), Error> {
        const POLL: Duration = Duration::from_millis(3);
        let (api, mut restored) = (self.api.clone(), None);
        let watch = async {
            while !overrides.is_empty() && restored.is_none() {
                tokio::time::sleep(POLL).await;
                if let Ok(Some(worker)) = api.client.worker().await
                    && worker.succeeds(old)
                    && put_states_back(&api, overrides).await.is_ok()
                {
                    restored = Some(worker.pid);
                }
            }
            std::future::pending().await
        };
        let posted = tokio::select! {
            posted = self.publisher.post(file, version, &Reload::Force) => posted,
            never = watch => never,
        };
        self.owes_overrides |= !matches!(posted, Err(Error::Api(dataplane::Error::Conflict)));
        let stored = posted?;
        let finish = async {
            let (worker, has_lagged) = self.monitor.await_new_worker(old).await?;
            self.lookout.is_lagging |= has_lagged;
            if restored != Some(worker.pid) {
                put_states_back(&api, overrides).await?;
            }
            Ok(worker)
        };
        Ok((stored, finish.await.map_err(after_commit)?))
    }

    /// The running check after a reload. It reloads once more if that may help, and gives the
    /// worker that has passed.
    async fn confirm(
        &mut self,
        mut worker: WorkerInfo,
        look: &Look,
        overrides: &Overrides,
    ) -> Result<WorkerInfo, Error> {
        // The new worker may be the timer's, which has read the file before our commit.
        let is_in_doubt = self.lookout.is_lagging && self.lookout.timer_is_in_play;
        if (!is_in_doubt || self.has_witness) && self.correct(look, overrides, false).await? {
            return Ok(worker);
        }
        let api = self.api.clone();
        let mut retries = api.retries();
        worker = loop {
            let attempt = async {
                let base = self.current_base().await?;
                let old = self.monitor.worker(Instant::now()).await?;
                self.force(
                    &base.document,
                    base.version,
                    old.as_ref().unwrap_or(&worker),
                    overrides,
                )
                .await
            };
            match attempt.await {
                Ok((_, worker)) => break worker,
                Err(error) => retries.wait(error).await?,
            }
        };
        self.correct(look, overrides, true).await?;
        Ok(worker)
    }

    /// Reads the worker back and corrects it. Gives false if it needs another reload, or fails for
    /// that if this `is_last_try`.
    async fn correct(
        &mut self,
        look: &Look,
        overrides: &Overrides,
        is_last_try: bool,
    ) -> Result<bool, Error> {
        self.put_weights_back(overrides).await?;
        for has_corrected in [false, true] {
            let base = self.current_base().await?;
            let has_state_file = servers::loads_state_file(&base.document);
            let (written, held) = (&self.memory.written, self.publisher.held());
            let backends = BTreeSet::from_iter(written.iter().map(|id| id.backend.as_str()));
            let running = running_check::read(&self.monitor, backends, has_state_file).await?;
            let expectation = Expectation {
                written,
                held,
                overrides,
                before_state_file: has_state_file.then_some(&look.sample),
            };
            let next = servers::all(&base.document);
            let mut findings = expectation.compare(&next, &running);
            if has_state_file && !has_corrected {
                // The API does not show which port a server is checked on.
                let port = |id| Some((id, next.get(id)?.check_port?));
                let ports = written
                    .iter()
                    .filter(|id| id.fits_command())
                    .filter_map(port);
                let commands = ports.map(|(id, port)| action(id, RuntimeSetting::CheckPort(port)));
                findings.corrections.extend(commands);
            }
            self.publisher.keep(base);
            if findings.needs_reload || (has_corrected && !findings.faults.is_empty()) {
                // Another client may have changed these servers since our commit.
                if !is_last_try {
                    self.publisher.take_recent();
                    return Ok(false);
                }
                let report = format!(
                    "The reload command succeeded, but the running HAProxy is not as the file says. Check that it loads the file that the API manages.\n{}",
                    findings.faults.join("\n")
                );
                return Err(dataplane::Error::ReloadFailed(report).into());
            }
            if findings.corrections.is_empty() {
                break;
            }
            self.run(findings.corrections).await?;
            let is_in_use = async || {
                Ok::<_, Error>(self.monitor.sample_if_used(Instant::now()).await?.is_some())
            };
            if findings.moves_live_server
                && look.sample.worker.keeps_old_connections()
                && is_in_use().await?
            {
                if !is_last_try {
                    return Ok(false);
                }
                self.warnings.push(Warning::StaleStateFile);
            }
        }
        Ok(true)
    }

    /// The API sets a weight only as part of a commit.
    async fn put_weights_back(&mut self, overrides: &Overrides) -> Result<(), Error> {
        let weights = overrides.iter().filter(|(id, _)| id.fits_command());
        let command =
            |(id, it): (_, &Override)| Some(action(id, RuntimeSetting::Weight(it.weight?)));
        let commands: Vec<RuntimeAction> = weights.filter_map(command).collect();
        let names = commands.iter().map(|it| target(it).to_string()).collect();
        match self.run(commands).await {
            Err(error) if is_refusal(&error) => {
                let cause = error.to_string();
                self.warnings
                    .push(Warning::WeightsForgotten { names, cause });
                Ok(())
            }
            other => other,
        }
    }

    /// Has each of these held servers checked, and then gives it its traffic. One that has failed
    /// is down by then, and takes none.
    async fn admit(&mut self, file: &Document, held: &BTreeSet<ServerId>) -> Result<(), Error> {
        if held.is_empty() {
            return Ok(());
        }
        let all = servers::all(file);
        let intervals = held
            .iter()
            .filter_map(|id| Some(all.get(id)?.check_interval));
        let interval = intervals.max().unwrap_or_default();
        let mut sample = self.monitor.sample(Instant::now()).await?;
        let in_state = |sample: &Option<Arc<Sample>>, status: &str| -> Vec<&ServerId> {
            let is_so = |id: &&ServerId| {
                let stats = sample.as_ref().and_then(|sample| sample.of(id));
                stats.is_some_and(|stats| stats.status.starts_with(status))
            };
            held.iter().filter(is_so).collect()
        };
        let to = |state, ids: Vec<&ServerId>| {
            Vec::from_iter(
                ids.iter()
                    .map(|id| action(id, RuntimeSetting::State(state))),
            )
        };
        // Each reload by another client puts them back into maintenance, where they are not checked.
        for _ in 0..3 {
            self.run(to(AdminState::Drain, in_state(&sample, "MAINT")))
                .await?;
            sample = health::await_first_checks(&self.monitor, held, interval).await?;
            if in_state(&sample, "MAINT").is_empty() {
                break;
            }
        }
        // One that has no result yet starts as down, and its checks bring it up.
        let is_unchecked = |id: &&ServerId| {
            let stats = sample.as_ref().and_then(|sample| sample.of(id));
            stats.is_some_and(|stats| stats.awaits_first_check())
        };
        let down = Override {
            is_down: true,
            ..Override::default()
        };
        let unchecked = Overrides::from_iter(
            held.iter()
                .filter(is_unchecked)
                .map(|id| (id.clone(), down)),
        );
        put_states_back(&self.api, &unchecked).await?;
        if !unchecked.is_empty() {
            let names = unchecked.keys().map(ServerId::to_string).collect();
            self.warnings.push(Warning::NotCheckedYet(names));
        }
        self.publisher.release(held);
        let released = self.run(to(AdminState::Ready, in_state(&sample, ""))).await;
        if released.is_err() {
            self.publisher.hold(held.iter().cloned());
        }
        released
    }

    /// Commits the file as it is, for the sake of these commands.
    async fn run(&mut self, commands: Vec<RuntimeAction>) -> Result<(), Error> {
        if commands.is_empty() {
            return Ok(());
        }
        let (api, reload) = (self.api.clone(), Reload::Skip(commands));
        let mut retries = api.retries();
        loop {
            let attempt = async {
                let base = self.current_base().await?;
                self.publisher
                    .post(&base.document, base.version, &reload)
                    .await
            };
            let Err(error) = attempt.await else {
                return Ok(());
            };
            self.publisher.note_failure(&error);
            if is_refusal(&error) {
                self.is_runtime_refused |=
                    !matches!(error, Error::Api(dataplane::Error::RuntimeAction(_)));
                return Err(error);
            }
            retries.wait(error).await?;
        }
    }

    /// The file with everyone's changes. A node that has lost our commit is left to the writer,
    /// which knows what that held.
    async fn current_base(&mut self) -> Result<Base, Error> {
        if let Some(base) = self.publisher.take_recent() {
            return Ok(base);
        }
        match self.publisher.read().await? {
            (base, Standing::InStep) => Ok(base),
            _ => Err(Error::NotLive(Box::new(dataplane::Error::Conflict.into()))),
        }
    }
}

/// Gives servers their state and their failed health again, with no commit.
async fn put_states_back(api: &RetryingClient, overrides: &Overrides) -> Result<(), Error> {
    const AT_ONCE: usize = 8;
    let mut requests = Vec::new();
    for (id, it) in overrides
        .iter()
        .filter(|(_, it)| it.state.is_some() || it.is_down)
    {
        requests.push(api.retrying(move || async move {
            let mut is_down = it.is_down;
            if let Some(address) = it.looked_up.filter(|_| is_down) {
                let list = api
                    .client
                    .running_servers(&id.backend)
                    .await?
                    .unwrap_or_default();
                is_down = list.get(&id.name).and_then(|it| it.address()) == Some(address);
            }
            let server = (&*id.backend, &*id.name);
            api.client.set_server_state(server, it.state, is_down).await
        }));
    }
    stream::iter(requests)
        .buffer_unordered(AT_ONCE)
        .try_collect()
        .await
}

/// Whether this server is healthy by a check, in a backend with traffic.
fn is_watched(id: &ServerId, sample: Option<&Sample>) -> bool {
    sample.is_some_and(|sample| {
        let is_healthy = sample
            .of(id)
            .is_some_and(|it| it.is_up() && !it.check_status.is_empty());
        is_healthy && sample.has_traffic(&id.backend)
    })
}

/// Whether HAProxy, or a proxy in front of the API, will not take runtime commands.
fn is_refusal(error: &Error) -> bool {
    use dataplane::Error::{Api, NotTheApi, RuntimeAction};
    matches!(
        error,
        Error::Api(
            RuntimeAction(_)
                | NotTheApi(_)
                | Api {
                    status: 400..500,
                    ..
                }
        )
    )
}

/// The error of a step that follows a stored commit, which must not be taken for a refused one.
fn after_commit(error: Error) -> Error {
    match error {
        Error::NotLive(_) | Error::Api(dataplane::Error::ReloadFailed(_)) => error,
        other => Error::NotLive(other.into()),
    }
}
