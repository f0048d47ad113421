//! Every commit passes through here on its way to the running HAProxy.
//!
//! Around a reload, the activator holds out servers that have had no health check, puts back what
//! the old worker knew, and reads the result back. Nothing above it sees a held-out line.

mod admission;
mod commander;
mod lookout;
mod memory;
mod overrides;
mod readback;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tokio::sync::oneshot;
use tokio::time::Instant;

use self::commander::{Commander, Forced};
use self::lookout::{Glance, Look, Lookout};
use self::memory::Memory;
use self::overrides::Overrides;
use super::error::{Error, Warning};
use super::operation::Move;
use super::publisher::Publisher;
use super::retry::RetryingClient;
use super::runtime::running_check::target;
use super::runtime::{Monitor, Sample, recently};
use crate::config::Document;
use crate::config::edit::LineEdit;
use crate::config::reload_notes::ReloadNotes;
use crate::config::servers::{self, ServerId, Servers};
use crate::dataplane::{self, AdminState, Reload, RuntimeAction, RuntimeSetting, WorkerInfo};

/// Past this many servers, the statistics take the API longer than the rest of a commit.
const MANY_SERVERS: usize = 150;

/// A commit that has gone through.
#[derive(Default)]
pub struct Posted {
    /// The file as the API stored it, unless somebody else's commit came before the reply.
    pub stored: Option<Document>,
    /// Its runtime commands have run, and yet only a reload makes them hold.
    pub needs_reload: bool,
    /// It has brought its reload, even if it was only to queue one.
    pub has_reloaded: bool,
    /// The healthy servers of backends with traffic that it gives a new address.
    pub moves: BTreeMap<ServerId, Move>,
}

impl From<Option<Document>> for Posted {
    fn from(stored: Option<Document>) -> Posted {
        Posted {
            stored,
            ..Posted::default()
        }
    }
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

    /// Reads what the first commit needs. That commit meets any error again, and reports it. With
    /// `reloads_soon`, the statistics of an idle worker will still be recent at the last reload.
    pub async fn read_ahead(&mut self, may_reload: bool, reloads_soon: bool) {
        let (on_disk, file) = oneshot::channel();
        // The results are kept for the commit.
        let look = async {
            if !may_reload {
                return None;
            }
            let (glance, file) = (self.lookout.glance(true).await.ok()??, file.await.ok()?);
            self.monitor.learn_traffic(&file);
            let servers = servers::all(&file);
            if reloads_soon || idle_backends(&self.monitor, &glance, &servers).is_none() {
                self.lookout.look_ahead(&glance, servers.len());
            }
            Some(())
        };
        tokio::join!(self.publisher.read_ahead(on_disk), look);
    }

    /// Notes what a reload would forget that the API is about to queue by itself. Gives whether
    /// there is anything, in which case a reload of ours must follow.
    pub async fn expect_queued_reload(&mut self) -> bool {
        let Ok(Some(glance)) = self.lookout.glance(false).await else {
            return false;
        };
        let Ok(Some(look)) = self.lookout.look(&glance).await else {
            return false;
        };
        if self.publisher.first_read().is_none() {
            self.publisher.read_ahead(oneshot::channel().0).await;
        }
        let Some(file) = self.publisher.first_read().cloned() else {
            return false;
        };
        self.note_first_file(&file, &glance.worker);
        let overrides = self.overrides(&look, &file, &servers::all(&file));
        (self.owes_overrides, self.lookout.timer_is_in_play) = (true, true);
        !overrides.is_empty()
    }

    /// Whether a commit that asks for a queued reload is known to get none until the apply's last.
    pub async fn would_postpone(&mut self, file: &Document) -> bool {
        let Ok(Some(glance)) = self.lookout.glance(false).await else {
            return false;
        };
        self.note_first_file(file, &glance.worker);
        idle_backends(&self.monitor, &glance, &self.memory.loaded).is_some() && self.may_postpone()
    }

    fn may_postpone(&self) -> bool {
        !self.publisher.has_queued_reload() && !self.is_runtime_refused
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

    /// Notes servers that are about to be removed. What operators have set on one passes to a new
    /// server at its address.
    pub fn expect_removal(&mut self, servers: Vec<ServerId>) {
        self.memory.leaving.extend(servers);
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
        self.monitor.learn_traffic(file);
        let held_before = self.publisher.held().clone();
        let posted = match reload {
            Reload::Skip(actions) => self.post_commands(file, version, actions).await,
            Reload::Queue => self.post_for_reload(file, version, false).await,
            Reload::Force => self.post_for_reload(file, version, true).await,
        };
        // A commit that was refused holds nobody out, or the next one would disable them.
        let may_be_in_effect = |error: &Error| {
            error.leaves_doubt() || matches!(error, Error::Api(dataplane::Error::RuntimeAction(_)))
        };
        if posted.as_ref().is_err_and(|error| !may_be_in_effect(error)) {
            self.publisher
                .release(&(self.publisher.held() - &held_before));
        }
        self.monitor.note_held(self.publisher.held());
        let leaves_worker_alone = [Reload::Queue, Reload::Skip(Vec::new())].contains(reload);
        if posted.is_err() || !leaves_worker_alone {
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
        let earlier = self.publisher.held();
        held.extend(
            moved
                .union(&opened)
                .filter(|id| earlier.contains(id))
                .cloned(),
        );
        let mut actions = admission::held_commands(actions, &held);
        if let Some(sample) = &before {
            actions = admission::with_fresh_checks(actions, &moved, file, sample);
        }
        actions.iter().for_each(|it| self.memory.note_action(it));
        self.publisher.hold(held.iter().cloned());
        self.monitor.note_held(self.publisher.held());
        let stored = self
            .publisher
            .post(file, version, &Reload::Skip(actions))
            .await?;

        let finish = async {
            let in_use =
                &moved - &admission::moved_while_closed(file, (&moved, &opened), before.as_deref());
            let needs_reload = self.may_use_old_address(&in_use, before.as_deref()).await?
                || self.has_leftovers(file, &(&moved & &opened)).await?;
            if !needs_reload {
                self.commander().admit(file, &held).await?;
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
            has_reloaded: false,
            moves: watched.map(how).collect(),
        })
    }

    /// Whether one of these newly filled slots runs with what an operator had set for its last
    /// entry: a stopped check, or another `maxconn`. The API can undo neither, and a reload does.
    async fn has_leftovers(
        &self,
        file: &Document,
        slots: &BTreeSet<ServerId>,
    ) -> Result<bool, Error> {
        if slots.is_empty() {
            return Ok(false);
        }
        let all = admission::servers_beside(file, slots.iter());
        let sample = self.monitor.sample(Instant::now()).await?;
        let running = |id| Some((all.get(id)?, sample.as_ref()?.of(id)?));
        Ok(slots.iter().filter_map(running).any(|(server, stats)| {
            let is_unchecked = stats.check_status.is_empty() && !stats.status.starts_with("MAINT");
            let limit = server
                .connection_limit
                .filter(|_| !server.has_dynamic_limit);
            (server.is_checked && is_unchecked) || limit.is_some_and(|it| it != stats.slim)
        }))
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
            // The note of a reload of ours that has failed is no reason to wait.
            if !self.owes_overrides && self.commander().await_other_reload(file).await? {
                self.lookout.forget();
            }
        }
        let Some(glance) = self.lookout.glance(is_forced).await? else {
            return self.post_blind(file, version, is_forced).await;
        };
        let next = servers::all(file);
        self.note_first_file(file, &glance.worker);
        if let Some(backends) = idle_backends(&self.monitor, &glance, &self.memory.loaded) {
            let noted =
                self.memory
                    .with_notes(&glance.worker, None, (file, &next), (is_forced, false));
            if !is_forced && self.may_postpone() {
                return Ok(self.postpone(&noted, version).await?.into());
            } else if is_forced {
                return Ok(self
                    .reload_idle((&noted, &next), version, &glance, backends)
                    .await?
                    .into());
            }
        }
        let Some(look) = self.lookout.look(&glance).await? else {
            return self.post_blind(file, version, is_forced).await;
        };
        let overrides = self.overrides(&look, file, &next);
        let moves = self.hold_unproven(&look.sample, &servers::possible(file), &overrides);
        // The timer reloads when we are not looking, so it gets only a reload that needs no help.
        let needs_help = !overrides.is_empty()
            || !self.publisher.held().is_empty()
            || next.values().any(|server| server.is_held)
            || self.lookout.is_lagging
            || servers::loads_state_file(file);
        let beats_timer = self.publisher.has_queued_reload() && !overrides.is_empty();
        // Whatever refuses runtime commands may refuse any commit that skips its reload.
        let reloads_now = is_forced || beats_timer || (needs_help && self.is_runtime_refused);
        let has_overrides = overrides.values().any(|it| it.is_by_operator());
        let (worker, sample) = (&look.sample.worker, Some(&*look.sample));
        let mut noted =
            self.memory
                .with_notes(worker, sample, (file, &next), (reloads_now, has_overrides));
        if reloads_now {
            overrides::write_note(&mut noted, &overrides, &look.sample);
        }
        let stored = if reloads_now {
            self.reload(&noted, version, &look, overrides).await?
        } else if needs_help {
            self.postpone(&noted, version).await?
        } else {
            self.lookout.timer_is_in_play = true;
            self.publisher.post(&noted, version, &Reload::Queue).await?
        };
        Ok(Posted {
            moves,
            has_reloaded: reloads_now,
            ..stored.into()
        })
    }

    /// Commits `file`, and leaves its reload to the end of the apply.
    async fn postpone(&mut self, file: &Document, version: u64) -> Result<Option<Document>, Error> {
        self.has_postponed = true;
        self.publisher
            .post(file, version, &Reload::Skip(Vec::new()))
            .await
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
        let old = &look.sample.worker;
        let forced = self.commander().force(file, version, old, &overrides).await;
        self.finish_reload(forced, (file, version), (old, look), overrides)
            .await
    }

    /// The same for a worker that no client has used. Nothing is held out there, and what is put
    /// back is in no hurry, so the commit does not wait for the statistics.
    async fn reload_idle(
        &mut self,
        (file, next): (&Document, &Servers),
        version: u64,
        glance: &Glance,
        backends: BTreeSet<String>,
    ) -> Result<Option<Document>, Error> {
        let look = self.lookout.begin_look(glance, backends).await?;
        let none = Overrides::new();
        let forced = self
            .commander()
            .force(file, version, &glance.worker, &none)
            .await;
        let look = match look
            .await
            .and_then(|look| look.ok_or(Error::NoRuntimeSocket))
        {
            Ok(look) => look,
            Err(error) => return forced.and(Err(after_commit(error))),
        };
        let overrides = self.overrides(&look, file, next);
        self.finish_reload(forced, (file, version), (&glance.worker, &look), overrides)
            .await
    }

    async fn finish_reload(
        &mut self,
        forced: Result<Forced, Error>,
        (file, version): (&Document, u64),
        (old, look): (&WorkerInfo, &Look),
        overrides: Overrides,
    ) -> Result<Option<Document>, Error> {
        self.owes_overrides |= !matches!(forced, Err(Error::Api(dataplane::Error::Conflict)));
        let forced = forced?;
        let finish = async {
            let (worker, has_lagged) = self
                .commander()
                .await_worker(&forced, old, &overrides)
                .await?;
            self.lookout.is_lagging |= has_lagged;
            let may_be_stale =
                self.lookout.is_lagging && self.lookout.timer_is_in_play && !self.has_witness;
            let (held, mut commander) = (self.publisher.held().clone(), self.commander());
            let worker = commander
                .confirm(worker, (look, &overrides), may_be_stale)
                .await?;
            commander.admit(file, &held).await?;
            Ok(worker)
        };
        let worker = finish.await.map_err(after_commit)?;
        self.memory
            .note_reload(servers::all(file), overrides, worker.pid);
        (self.has_postponed, self.owes_overrides) = (false, false);
        self.lookout.timer_is_in_play = false;
        self.lookout.forget();
        self.publisher.note_loaded(version + 1);
        Ok(forced.stored)
    }

    fn commander(&mut self) -> Commander<'_> {
        Commander {
            api: &self.api,
            monitor: &self.monitor,
            publisher: &mut self.publisher,
            written: &self.memory.written,
            loaded: &self.memory.loaded,
            warnings: &mut self.warnings,
            is_runtime_refused: &mut self.is_runtime_refused,
        }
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
        Ok(stored.into())
    }

    /// Takes the file as this apply first read it for what the worker has loaded.
    fn note_first_file(&mut self, file: &Document, worker: &WorkerInfo) {
        if std::mem::replace(&mut self.has_first_file, true) {
            return;
        }
        let first = self.publisher.first_read().unwrap_or(file);
        self.memory.loaded = servers::all(first);
        // The changes for which another client has queued a reload cannot be told from an
        // operator's, and that reload was about to end the operator's anyway.
        let is_explained = self.may_have_queued_by_storage
            || ReloadNotes::read(first).unloaded_in(worker.pid).is_some();
        if self.lookout.found_reload_queued && !is_explained {
            for id in Vec::from_iter(self.memory.loaded.keys().cloned()) {
                self.memory.note_unloaded(id);
            }
        }
    }

    /// What is to be put back once `file` is loaded.
    fn overrides(&mut self, look: &Look, file: &Document, next: &Servers) -> Overrides {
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
        self.monitor.note_held(self.publisher.held());
        let is_moved = |id: &ServerId| {
            let both = next.get(id).zip(sample.of(id));
            both.is_some_and(|(new, stats)| admission::is_moved(loaded.get(id), new, stats))
        };
        let moved = unproven
            .into_iter()
            .filter(|id| is_moved(id) && is_watched(id, Some(sample)));
        moved.map(|id| (id, Move::CheckedAfresh)).collect()
    }
}

/// The backends of a worker that no client has used, if its statistics are costly.
fn idle_backends(monitor: &Monitor, glance: &Glance, loaded: &Servers) -> Option<BTreeSet<String>> {
    let is_idle = glance.worker.is_unused() && !monitor.has_heard_of_traffic();
    let backends = loaded.keys().map(|id| id.backend.clone());
    (is_idle && loaded.len() > MANY_SERVERS).then(|| backends.collect())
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

/// The error of a step that follows a stored commit, which must not be taken for a refused one.
fn after_commit(error: Error) -> Error {
    match error {
        Error::NotLive(_) | Error::Api(dataplane::Error::ReloadFailed(_)) => error,
        other => Error::NotLive(other.into()),
    }
}
