//! What a worker knows that its file does not say, and that a reload would therefore forget.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::SocketAddr;

use crate::clock;
use crate::config::reload_notes::{PutBack, ReloadNotes};
use crate::config::servers::{self, Server, ServerId, Servers};
use crate::config::{Document, SectionId, retired};
use crate::dataplane::{AdminState, ServerStats};
use crate::node::runtime::Sample;
use crate::node::runtime::running_check::{self, Difference, Running};

/// What is put back on one server after a reload.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Override {
    /// The maintenance or the drain that an operator has set.
    pub state: Option<AdminState>,
    /// The weight that an operator has set.
    pub weight: Option<i64>,
    /// It fails its health check. A reload starts every server as up.
    pub is_down: bool,
    /// Where it fails, if no line gives that address. A reload may look up another one.
    pub looked_up: Option<SocketAddr>,
}

pub type Overrides = BTreeMap<ServerId, Override>;

/// Whether the server is down by a check of its own.
pub fn is_down(stats: &ServerStats) -> bool {
    let is_by_check = !stats.check_status.is_empty() && stats.tracked.is_empty();
    stats.status.starts_with("DOWN") && !stats.status.contains("agent") && is_by_check
}

/// What the worker has beyond `loaded`, the servers that it was given. `hidden_drains` are the
/// servers that are down and draining.
pub fn observe(sample: &Sample, loaded: &Servers, hidden_drains: &BTreeSet<ServerId>) -> Overrides {
    // A server of a template or of another file has no line here, so its weight is not known.
    let unknown = Server {
        weight: None,
        ..Server::default()
    };
    let of_server = |id: &ServerId, stats: &ServerStats| {
        let (server, mut running) = (
            loaded.get(id).unwrap_or(&unknown),
            Running::in_sample(sample, stats),
        );
        if hidden_drains.contains(id) {
            running.state = Some(AdminState::Drain);
        }
        let mut found = Override {
            // One that is on its way up would have to start over after each reload.
            is_down: is_down(stats) && !stats.has_passed_check(),
            ..Override::default()
        };
        for difference in running_check::compare(server, Some(&running)) {
            match difference {
                Difference::State { runs, .. } if difference.is_override() => {
                    found.state = Some(runs)
                }
                Difference::Weight { runs, .. } => found.weight = Some(runs),
                // It fails at another address than the one that the reload gives it.
                Difference::Address { .. } => found.is_down = false,
                _ => {}
            }
        }
        found.looked_up = running
            .address
            .filter(|_| found.is_down && server.ip().is_none());
        // The state and the weight of a held server are another apply's. That may release it just
        // before our reload reads the file, so being down still counts.
        if server.is_held {
            (found.state, found.weight) = (None, None);
        }
        (found != Override::default()).then_some(found)
    };
    let all = sample.all();
    all.filter_map(|(id, stats)| of_server(&id, stats).map(|found| (id, found)))
        .collect()
}

/// Leaves word in `file` of the overrides in the worker of `sample`, in case the apply is killed or
/// another one reloads before they are put back.
pub fn write_note(file: &mut Document, overrides: &Overrides, sample: &Sample) {
    let (mut notes, worker) = (ReloadNotes::read(file), sample.worker.pid);
    let down = overrides
        .iter()
        .filter(|(id, it)| it.is_down && notes.used.contains_key(&id.backend));
    notes.down = down.map(|(id, _)| (id.to_string(), clock::now())).collect();
    let set = overrides.iter().filter(|(_, it)| it.is_by_operator());
    let note = |(id, it): (&ServerId, &Override)| {
        let (at, state, weight) = (clock::now(), it.state.map(|it| it.to_string()), it.weight);
        (
            id.to_string(),
            PutBack {
                worker,
                at,
                state,
                weight,
            },
        )
    };
    notes.put_back = set.map(note).collect();
    notes.write(file);
}

/// Takes out the notes of the reload that has replaced this worker. Those of a later one stay.
pub fn remove_notes(file: &mut Document, worker: u64) {
    let mut notes = ReloadNotes::read(file);
    notes.put_back.retain(|_, it| it.worker != worker);
    notes.unloaded.take_if(|it| it.worker == worker);
    notes.write(file);
}

/// What the notes say that this worker has not been given yet.
pub fn owed(notes: &ReloadNotes, worker: u64) -> impl Iterator<Item = (ServerId, Override)> {
    let due = notes
        .put_back
        .iter()
        .filter(move |(_, it)| it.is_owed(worker, clock::now()));
    due.filter_map(|(name, note)| {
        let mut states = [AdminState::Maint, AdminState::Drain].into_iter();
        let owed = Override {
            state: states.find(|state| note.state == Some(state.to_string())),
            weight: note.weight,
            ..Override::default()
        };
        Some((ServerId::parse(name)?, owed))
    })
}

/// The servers that were down at a recent reload, and have had no check since.
pub fn still_down(notes: &ReloadNotes, sample: &Sample) -> Vec<ServerId> {
    const LONGEST_SECONDS: u64 = 60;
    let due = |(name, at): (&String, &u64)| {
        let id = ServerId::parse(name)?;
        let is_recent = clock::now().saturating_sub(*at) < LONGEST_SECONDS;
        let stats = sample.of(&id)?;
        (is_recent && stats.awaits_first_check() && !stats.has_passed_check()).then_some(id)
    };
    notes.down.iter().filter_map(due).collect()
}

impl Override {
    pub fn is_by_operator(self) -> bool {
        self.state.is_some() || self.weight.is_some()
    }

    /// The state that it gets first. A weight takes a commit, so a drain stands in for weight 0
    /// until that has gone through.
    pub fn first_state(self) -> Option<AdminState> {
        self.state
            .or((self.weight == Some(0)).then_some(AdminState::Drain))
    }

    /// Adds what a server had before a reload, and may not have been given again yet.
    pub fn absorb(&mut self, earlier: Override) {
        // A drain may be only what stands in for the weight.
        let state = self.state.filter(|it| Some(*it) != earlier.first_state());
        *self = Override {
            state: earlier.state.or(state),
            weight: self.weight.or(earlier.weight),
            is_down: self.is_down || earlier.is_down,
            looked_up: self.looked_up.or(earlier.looked_up),
        };
    }

    /// What still holds once the server's line has changed from `old` to `new`. A change to a
    /// setting is the later word on it.
    fn after_change(self, old: &Server, new: &Server) -> Override {
        let keeps_state = old.maintenance == new.maintenance && !new.is_held;
        let keeps_weight = old.weight == new.weight && !new.has_agent;
        let may_be_open = new.is_held || !new.is_disabled();
        let is_checked_as_before = new.is_checked && may_be_open && new.has_address_of(old);
        Override {
            state: self.state.filter(|_| keeps_state),
            weight: self.weight.filter(|_| keeps_weight),
            is_down: self.is_down && is_checked_as_before,
            looked_up: self.looked_up.filter(|_| is_checked_as_before),
        }
    }
}

/// The overrides that are to be put back once `file`, whose servers are `next`, is loaded in place
/// of `loaded`. They follow a server into a renamed section. From one that goes, or is `leaving`
/// later, they pass to a new server at its address: in its backend, or of its name in another.
pub fn carried_over(
    overrides: &Overrides,
    (loaded, leaving): (&Servers, &BTreeSet<ServerId>),
    (file, next): (&Document, &Servers),
) -> Overrides {
    let mut added: HashMap<_, Vec<&ServerId>> = HashMap::new();
    for (id, server) in next.iter().filter(|(id, _)| !loaded.contains_key(id)) {
        added
            .entry((&server.host, server.port))
            .or_default()
            .push(id);
    }
    let mut kept = Overrides::new();
    for (id, found) in overrides {
        let Some(old) = loaded.get(id) else {
            kept.extend((!next.contains_key(id)).then(|| (id.clone(), *found)));
            continue;
        };
        let section = servers::section_named(file, &id.backend).map(|it| it.id.clone());
        let section = section.unwrap_or_else(|| SectionId::new("backend", &id.backend));
        let copy = retired::successor(file, &section).map(|it| ServerId::new(&it.name, &id.name));
        let copy = copy.filter(|copy| !loaded.contains_key(copy));
        let goes = leaving.contains(id) || next.get(id).is_none_or(|it| it.is_retired);
        let twins = || {
            added
                .get(&(&old.host, old.port))
                .into_iter()
                .flatten()
                .filter(|_| goes)
        };
        let beside = twins().find(|it| it.backend == id.backend);
        let new_name = beside.or_else(|| twins().find(|it| it.name == id.name));
        for heir in [id].into_iter().chain(&copy).chain(new_name.copied()) {
            let still = next.get(heir).map(|new| found.after_change(old, new));
            let still = still.filter(|it| *it != Override::default());
            kept.extend(still.map(|it| (heir.clone(), it)));
        }
    }
    kept
}
