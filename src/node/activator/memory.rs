//! What this apply knows of the worker's servers since the last reload. There is no I/O here.

use std::collections::{BTreeMap, BTreeSet};

use super::admission;
use super::lookout::Look;
use super::overrides::{self, Override, Overrides};
use crate::clock;
use crate::config::Document;
use crate::config::reload_notes::{ReloadNotes, Unloaded};
use crate::config::servers::{Server, ServerId, Servers};
use crate::dataplane::{AdminState, RuntimeAction, RuntimeSetting, WorkerInfo};
use crate::node::runtime::{Sample, running_check};

/// How long the file keeps word of a busy backend, which is the longest drain that can use it.
const BUSY_NOTE_SECONDS: u64 = 24 * 60 * 60;

#[derive(Default)]
pub struct Memory {
    /// The servers of the file that the worker has loaded, as far as that is known.
    pub loaded: Servers,
    /// The servers that this apply has written since then. They are read back after the reload.
    pub written: BTreeSet<ServerId>,
    /// The servers that this apply is going to remove.
    pub leaving: BTreeSet<ServerId>,
    /// What was last seen beyond `loaded`, and the pid of the worker that had it.
    seen: (Overrides, u64),
    /// The servers whose running weight is no operator's, though it may differ from `loaded`.
    own_weights: BTreeSet<ServerId>,
    /// The same for being in maintenance.
    own_maintenance: BTreeSet<ServerId>,
    /// The same for draining.
    own_drains: BTreeSet<ServerId>,
}

impl Memory {
    /// Starts again after a reload, whose worker has been given `put_back`.
    pub fn note_reload(&mut self, loaded: Servers, put_back: Overrides, worker: u64) {
        *self = Memory {
            loaded,
            leaving: std::mem::take(&mut self.leaving),
            seen: (put_back, worker),
            ..Memory::default()
        };
    }

    /// Notes a command of ours, which ends any override of that setting.
    pub fn note_action(&mut self, action: &RuntimeAction) {
        let id = running_check::target(action);
        match action.setting {
            RuntimeSetting::Weight(_) => drop(self.own_weights.insert(id)),
            RuntimeSetting::State(_) => {
                self.own_maintenance.insert(id.clone());
                self.own_drains.insert(id);
            }
            RuntimeSetting::Address(_)
            | RuntimeSetting::CheckPort(_)
            | RuntimeSetting::Agent(_) => {}
        }
    }

    /// Notes that the worker may lack a weight or a maintenance that the file has for this server.
    pub fn note_unloaded(&mut self, id: ServerId) {
        self.own_weights.insert(id.clone());
        self.own_maintenance.insert(id);
    }

    /// Takes in the servers that other clients have added, moved or admitted since our first read.
    fn catch_up(&mut self, sample: &Sample, next: &Servers) {
        for (id, new) in next.iter().filter(|(id, _)| !self.written.contains(id)) {
            let is_outdated = |old: &Server| old.is_held || !old.has_address_of(new);
            let runs_so = sample
                .of(id)
                .is_some_and(|it| !admission::is_moved(None, new, it));
            if self.loaded.get(id).is_none_or(is_outdated) && runs_so {
                self.loaded.insert(id.clone(), new.clone());
            }
        }
    }

    /// What is to be put back once `file`, whose servers are `next`, is loaded. With
    /// `may_have_lost_some`, a reload since the last look may have been ours.
    pub fn overrides(
        &mut self,
        look: &Look,
        (file, next): (&Document, &Servers),
        may_have_lost_some: bool,
    ) -> Overrides {
        let worker = &look.sample.worker;
        self.catch_up(&look.sample, next);
        let mut seen = overrides::observe(&look.sample, &self.loaded, &look.hidden_drains);
        // Another apply that has only just reloaded may be about to put them back.
        if self.seen.1 != worker.pid && (may_have_lost_some || worker.uptime <= 1) {
            for (id, earlier) in std::mem::take(&mut self.seen.0) {
                seen.entry(id).or_default().absorb(earlier);
            }
        }
        let notes = ReloadNotes::read(file);
        for (id, owed) in overrides::owed(&notes, worker.pid) {
            seen.entry(id).or_default().absorb(owed);
        }
        for id in overrides::still_down(&notes, &look.sample) {
            seen.entry(id).or_default().is_down = true;
        }
        self.seen = (seen.clone(), worker.pid);

        let unloaded = notes.unloaded_in(worker.pid).map(|it| &it.servers);
        for (id, found) in &mut seen {
            let is_unloaded = unloaded.is_some_and(|names| names.contains(&id.to_string()));
            let is_own_state = |state: &AdminState| match state {
                AdminState::Drain => self.own_drains.contains(id),
                _ => is_unloaded || self.own_maintenance.contains(id),
            };
            let is_own_weight = is_unloaded || self.own_weights.contains(id);
            found.state = found.state.filter(|state| !is_own_state(state));
            found.weight = found.weight.filter(|_| !is_own_weight);
        }
        seen.retain(|_, found| *found != Override::default());
        overrides::carried_over(&seen, (&self.loaded, &self.leaving), (file, next))
    }

    /// `file` with the notes that a later apply needs about the reload that is to come. A worker
    /// that no client has used needs no sample.
    pub fn with_notes(
        &self,
        worker: &WorkerInfo,
        sample: Option<&Sample>,
        (file, next): (&Document, &Servers),
        (reloads_now, has_overrides): (bool, bool),
    ) -> Document {
        let (mut notes, now) = (ReloadNotes::read(file), clock::now());
        notes
            .busy
            .retain(|_, at| now.saturating_sub(*at) < BUSY_NOTE_SECONDS);
        let busy = sample
            .into_iter()
            .flat_map(Sample::all)
            .filter(|(_, it)| it.scur + it.qcur > 0);
        notes.busy.extend(busy.map(|(id, _)| (id.backend, now)));
        // The note is for the guards that go by health, so other backends leave no trace in the file.
        let watched = next.iter().filter(|(_, it)| it.is_checked || it.tracks);
        let backends = BTreeSet::from_iter(watched.map(|(id, _)| &id.backend));
        let noted = BTreeMap::from_iter(notes.still_used(now));
        let last_request = |backend: &String| {
            let seen = sample.and_then(|it| it.last_request(backend));
            let at = seen.map(|seconds| now.saturating_sub(seconds));
            Some((backend.clone(), at.or(noted.get(backend).copied())?))
        };
        notes.used = backends.into_iter().filter_map(last_request).collect();
        if reloads_now {
            notes.down.clear();
        }

        let worker = worker.pid;
        let earlier = notes
            .unloaded_in(worker)
            .into_iter()
            .flat_map(|it| &it.servers);
        let changed = self.written.iter().filter(|id| {
            let both = self.loaded.get(id).zip(next.get(id));
            both.is_some_and(|(old, new)| {
                old.weight != new.weight || old.maintenance != new.maintenance
            })
        });
        let servers = BTreeSet::from_iter(changed.map(ServerId::to_string).chain(earlier.cloned()));
        let concerns_others = has_overrides || next.values().any(|server| server.is_held);
        let under_way = notes.unloaded_in(worker).and_then(|it| it.reloading_since);
        let reloading_since = (reloads_now && concerns_others)
            .then_some(now)
            .or(under_way);
        let is_needed = !reloads_now || !servers.is_empty() || concerns_others;
        notes.unloaded = is_needed.then_some(Unloaded {
            worker,
            servers,
            reloading_since,
        });

        let mut file = file.clone();
        notes.write(&mut file);
        file
    }
}
