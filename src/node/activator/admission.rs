//! Chooses the servers that get no traffic until they have had their first health check.
//!
//! HAProxy counts a server as up until a check says otherwise. So such a server is loaded
//! `disabled`, is then set to drain, in which state it is checked, and is set to ready once there
//! is a result. Unlike weight 0, a drain can be ended under every `balance`.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use crate::config::Document;
use crate::config::servers::{self, Server, ServerId, Servers};
use crate::dataplane::{AdminState, RuntimeAction, RuntimeSetting, ServerStats};
use crate::node::runtime::Sample;
use crate::node::runtime::running_check::{self, Difference, action, target};

/// An apply waits for the first check, which comes within `inter`. A server that is checked less
/// often than this is not held out.
const LONGEST_INTERVAL: Duration = Duration::from_secs(60);

/// Whether the worker sends the server's requests somewhere else than its new line does.
pub fn is_moved(old: Option<&Server>, new: &Server, stats: &ServerStats) -> bool {
    let differences = running_check::compare(new, Some(&stats.into()));
    let has_new_name = new.ip().is_none() && old.is_some_and(|old| old.host != new.host);
    has_new_name
        || differences
            .iter()
            .any(|it| matches!(it, Difference::Address { .. }))
}

/// Those of `own` that a reload from `loaded` to `next` would start as up, although no check has
/// shown that they are.
pub fn unproven(
    own: &BTreeSet<ServerId>,
    (loaded, next): (&Servers, &Servers),
    sample: &Sample,
) -> BTreeSet<ServerId> {
    // A server that only gets a new name has been checked under its old one.
    let is_up = |id: &ServerId| sample.of(id).is_some_and(ServerStats::is_up);
    let renamed = loaded
        .iter()
        .filter(|(id, _)| !next.contains_key(id) && is_up(id));
    let proven: HashSet<_> = renamed
        .map(|(id, it)| (&id.backend, &it.host, it.port))
        .collect();
    let is_unproven = |id: &&ServerId| {
        let (old, Some(new)) = (loaded.get(id), next.get(id)) else {
            return false;
        };
        let Some(stats) = sample.of(id) else {
            return !proven.contains(&(&id.backend, &new.host, new.port));
        };
        old.is_some_and(|old| old.is_held) || !stats.is_up() || is_moved(old, new, stats)
    };
    own.iter().filter(is_unproven).cloned().collect()
}

/// Those of `unproven` that are to be held out. `next` has all the servers of their backends.
///
/// Holding out is worth its wait only in a backend with traffic, and is safe only if the other
/// servers can take that traffic meanwhile.
pub fn choose(
    unproven: &BTreeSet<ServerId>,
    next: &Servers,
    sample: &Sample,
) -> BTreeSet<ServerId> {
    let serves = |id: &ServerId| sample.of(id).is_some_and(ServerStats::serves);
    let can_be_held = |id: &ServerId, server: &Server| {
        let is_taken_out = server.is_disabled() || server.is_held;
        // An agent may end the drain before the check.
        let is_checked_soon = server.is_checked && server.check_interval <= LONGEST_INTERVAL;
        is_checked_soon && !server.has_agent && !is_taken_out && id.fits_command()
    };
    let backends: HashSet<&str> = unproven.iter().map(|id| id.backend.as_str()).collect();
    let mut held = BTreeSet::new();
    for backend in backends.into_iter().filter(|it| sample.has_traffic(it)) {
        let (candidates, others): (Vec<_>, Vec<_>) = next
            .range(ServerId::new(backend, "")..)
            .take_while(|(id, _)| id.backend == backend)
            .partition(|(id, server)| unproven.contains(id) && can_be_held(id, server));
        let stays = |(id, server): &&(&ServerId, &Server)| {
            serves(id) && !server.is_disabled() && server.weight != Some(0)
        };
        let staying = others.iter().filter(stays).count();
        let (serving, idle): (Vec<_>, Vec<_>) = candidates
            .into_iter()
            .map(|(id, _)| id.clone())
            .partition(|id| serves(id));
        if staying + serving.len() > 0 {
            held.extend(idle);
        }
        if staying >= serving.len() {
            held.extend(serving);
        }
    }
    held
}

/// The same for servers that are `moved`, or `opened` after maintenance, with no reload.
pub fn choose_at_runtime(
    file: &Document,
    (moved, opened): (&BTreeSet<ServerId>, &BTreeSet<ServerId>),
    sample: &Sample,
) -> BTreeSet<ServerId> {
    let next = servers_beside(file, moved.union(opened));
    // A moment in maintenance makes a fresh check visible, unless `fall` is 1.
    let can_be_rechecked = |id: &&ServerId| {
        let Some((server, stats)) = next.get(id).zip(sample.of(id)) else {
            return false;
        };
        let is_in_service = stats.serves() || stats.status.starts_with("DOWN");
        let may_be_paused = is_in_service && !server.kills_sessions;
        !server.falls_at_once && (opened.contains(id) || may_be_paused)
    };
    let unproven = moved
        .union(opened)
        .filter(can_be_rechecked)
        .cloned()
        .collect();
    choose(&unproven, &next, sample)
}

/// `commands`, with a moment in maintenance around the move of each checked server in an idle
/// backend. It would otherwise show the health of its old address, and a route might trust that.
pub fn with_fresh_checks(
    commands: Vec<RuntimeAction>,
    moved: &BTreeSet<ServerId>,
    file: &Document,
    sample: &Sample,
) -> Vec<RuntimeAction> {
    let is_state = |it: &&RuntimeAction| matches!(it.setting, RuntimeSetting::State(_));
    let has_new_state = HashSet::<_>::from_iter(commands.iter().filter(is_state).map(target));
    let mut next = servers_beside(file, moved.iter());
    next.retain(|id, server| {
        // `ready` must not end a maintenance or a drain that an operator has begun.
        let is_ready = |it: &ServerStats| {
            it.serves() || it.status.starts_with("DOWN") || (it.is_up() && it.weight == Some(0))
        };
        moved.contains(id)
            && !has_new_state.contains(id)
            && !sample.has_traffic(&id.backend)
            && server.shows_fresh_check()
            && sample.of(id).is_some_and(is_ready)
    });
    let to = |state| {
        next.keys()
            .map(move |id| action(id, RuntimeSetting::State(state)))
    };
    to(AdminState::Maint)
        .chain(commands)
        .chain(to(AdminState::Ready))
        .collect()
}

/// The slots among `moved` that cannot send a request over a connection to their old address: those
/// that are spare now, and those that were spare and had no session.
pub fn moved_while_closed(
    file: &Document,
    (moved, opened): (&BTreeSet<ServerId>, &BTreeSet<ServerId>),
    before: Option<&Sample>,
) -> BTreeSet<ServerId> {
    let all = servers_beside(file, moved.iter());
    let is_closed = |id: &&ServerId| {
        let stats = before.and_then(|sample| sample.of(id));
        let was_idle = opened.contains(id) && stats.is_none_or(|it| it.scur == 0);
        all.get(id)
            .is_some_and(|it| it.is_spare() || (it.slot.is_some() && was_idle))
    };
    moved.iter().filter(is_closed).cloned().collect()
}

/// All servers of the backends that these are in.
pub fn servers_beside<'a>(file: &Document, ids: impl Iterator<Item = &'a ServerId>) -> Servers {
    let backends = BTreeSet::from_iter(ids.map(|id| &id.backend)).into_iter();
    backends
        .flat_map(|it| servers::of_backend(file, it))
        .collect()
}

/// `commands`, changed so that they leave the `held` servers draining and about to be checked.
pub fn held_commands(commands: &[RuntimeAction], held: &BTreeSet<ServerId>) -> Vec<RuntimeAction> {
    let to = |state| {
        held.iter()
            .map(move |id| action(id, RuntimeSetting::State(state)))
    };
    let opens_held = |it: &&RuntimeAction| {
        matches!(it.setting, RuntimeSetting::State(_)) && held.contains(&target(it))
    };
    let others = commands.iter().filter(|it| !opens_held(it)).cloned();
    to(AdminState::Maint)
        .chain(others)
        .chain(to(AdminState::Drain))
        .collect()
}
