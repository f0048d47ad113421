//! The running check: reads servers back from the running HAProxy and compares them with the file,
//! since the API answers 2xx to commands and reloads that did nothing.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fmt;
use std::net::SocketAddr;

use futures_util::future::try_join_all;
use tokio::time::Instant;

use super::monitor::Monitor;
use super::sample::Sample;
use crate::config::Document;
use crate::config::edit::LineEdit;
use crate::config::servers::{self, Server, ServerId};
use crate::dataplane::{AdminState, RunningServer, RuntimeAction, RuntimeSetting, ServerStats};
use crate::node::error::Error;

/// Past this many backends, all statistics in one request cost less than a list for each.
pub const MOST_LISTS: usize = 16;

/// What the worker has for one server. Whatever the API does not show is `None`.
#[derive(Clone, Debug)]
pub struct Running {
    pub address: Option<SocketAddr>,
    /// A state that an agent or DNS gives it does not count.
    pub state: Option<AdminState>,
    pub weight: Option<i64>,
    /// The statistics show it as down by a check.
    pub is_down: bool,
    /// The state is known not to be that of a server which it tracks.
    is_state_its_own: bool,
    /// The weight is known not to be what a `slowstart` has made of it.
    is_weight_settled: bool,
}

impl Running {
    /// The statistics do not say whose drain it is, but the sample has the tracked server too.
    pub fn in_sample(sample: &Sample, stats: &ServerStats) -> Running {
        let mut running = Running::from(stats);
        let tracked = stats.tracked.split_once('/');
        let tracked = tracked.and_then(|(backend, name)| sample.named(backend, name));
        running.is_state_its_own |= tracked.is_some_and(|it| !it.status.starts_with("DRAIN"));
        running
    }
}

pub type RunningServers = HashMap<ServerId, Running>;

impl From<&ServerStats> for Running {
    fn from(stats: &ServerStats) -> Running {
        let status = stats.status.as_str();
        let state = match status.split(' ').next() {
            _ if status == "MAINT" => Some(AdminState::Maint),
            _ if status.contains('(') => None,
            Some("DRAIN") => Some(AdminState::Drain),
            // Being down hides a drain.
            Some("DOWN" | "NOLB") => None,
            _ => Some(AdminState::Ready),
        };
        Running {
            address: stats.addr.parse().ok(),
            state,
            weight: stats.weight,
            is_down: status == "DOWN" || status.starts_with("DOWN ") && !status.contains('('),
            is_state_its_own: status == "MAINT",
            is_weight_settled: stats.throttle.is_none()
                && stats.is_up()
                && !status.starts_with("DRAIN"),
        }
    }
}

impl From<&RunningServer> for Running {
    fn from(server: &RunningServer) -> Running {
        Running {
            address: server.address(),
            // A name that does not resolve leaves a server in maintenance and without an address.
            state: server.admin_state().filter(|_| server.address().is_some()),
            weight: server.uweight,
            is_down: false,
            is_state_its_own: false,
            is_weight_settled: true,
        }
    }
}

/// One way in which the worker is not as the file says.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(
    missing_docs,
    reason = "each has what the worker runs, and what the file says"
)]
pub enum Difference {
    /// It does not run the server.
    Missing,
    /// It sends the server's requests somewhere else.
    Address { runs: SocketAddr, file: SocketAddr },
    /// The server has another state.
    State { runs: AdminState, file: AdminState },
    /// The server has another weight.
    Weight { runs: i64, file: i64 },
}

impl Difference {
    /// Whether it is of a kind that operators make on purpose, and that is kept.
    pub fn is_override(self) -> bool {
        match self {
            Difference::Missing | Difference::Address { .. } => false,
            Difference::State { file, .. } => file == AdminState::Ready,
            Difference::Weight { .. } => true,
        }
    }

    /// What puts it right, unless only a reload can.
    pub fn correction(self) -> Option<RuntimeSetting> {
        match self {
            Difference::Missing => None,
            Difference::Address { file, .. } => Some(RuntimeSetting::Address(file)),
            Difference::State { file, .. } => Some(RuntimeSetting::State(file)),
            Difference::Weight { file, .. } => Some(RuntimeSetting::Weight(file)),
        }
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Difference::Missing => write!(out, "is not running"),
            Difference::Address { runs, file } => write!(out, "runs at {runs}, not at {file}"),
            Difference::Weight { runs, file } => write!(out, "has weight {runs}, not {file}"),
            Difference::State { runs, .. } => out.write_str(match runs {
                AdminState::Ready => "is not in maintenance",
                AdminState::Drain => "is draining",
                AdminState::Maint => "is in maintenance",
            }),
        }
    }
}

/// How a running server differs from its line.
pub fn compare(server: &Server, running: Option<&Running>) -> Vec<Difference> {
    let Some(running) = running else {
        return vec![Difference::Missing];
    };
    let mut all = Vec::new();
    // A spare slot gets its address and its weight when it is filled.
    let is_set_elsewhere = server.follows_service_record() || server.is_spare();
    if let Some(runs) = running.address.filter(|_| !is_set_elsewhere) {
        let (ip, port) = (server.ip(), server.port);
        let file = SocketAddr::new(ip.unwrap_or(runs.ip()), port.unwrap_or(runs.port()));
        all.extend((runs != file).then_some(Difference::Address { runs, file }));
    }
    let file = match server.is_disabled() {
        true => AdminState::Maint,
        false => AdminState::Ready,
    };
    let is_own = |runs: &AdminState| {
        (!server.tracks || running.is_state_its_own)
            && (!server.has_agent || [*runs, file].contains(&AdminState::Maint))
    };
    // Being down hides a drain, and never a maintenance.
    let is_open = running.is_down && file == AdminState::Maint;
    let state = running.state.or(is_open.then_some(AdminState::Ready));
    if let Some(runs) = state.filter(is_own) {
        all.extend((runs != file).then_some(Difference::State { runs, file }));
    }
    let weight_moves = server.has_agent
        || (server.starts_slowly && !running.is_weight_settled)
        || is_set_elsewhere;
    if let Some((runs, file)) = running.weight.zip(server.weight).filter(|_| !weight_moves) {
        all.extend((runs != file).then_some(Difference::Weight { runs, file }));
    }
    all
}

/// The command that gives a server this setting.
pub fn action(id: &ServerId, setting: RuntimeSetting) -> RuntimeAction {
    RuntimeAction {
        backend: id.backend.clone(),
        server: id.name.clone(),
        setting,
    }
}

/// The server that a command is for.
pub fn target(action: &RuntimeAction) -> ServerId {
    ServerId::new(&action.backend, &action.server)
}

/// Every server of a sample.
pub fn of_sample(sample: &Sample) -> RunningServers {
    let running = |(id, stats): (ServerId, &ServerStats)| (id, Running::in_sample(sample, stats));
    sample.all().map(running).collect()
}

/// Every running server, if one cheap request shows that none differs from `file`.
///
/// The list of all servers does not say whose each is. HAProxy gives them in the order of its file,
/// so the list can confirm that file, and cannot show where it differs.
pub async fn if_as_in_file(
    monitor: &Monitor,
    file: &Document,
    not_before: Instant,
) -> Option<RunningServers> {
    let list = monitor.all_running_servers(not_before).await.ok()?;
    let (mut listed, mut all) = (list.iter(), RunningServers::new());
    for (id, server) in servers::in_order(file) {
        let running = Running::from(listed.next().filter(|it| it.name == id.name)?);
        compare(&server, Some(&running)).is_empty().then_some(())?;
        all.insert(id, running);
    }
    listed.next().is_none().then_some(all)
}

/// Reads at least the servers of these backends, which a reload was to load from `file`.
pub async fn read_after_reload(
    monitor: &Monitor,
    file: &Document,
    backends: BTreeSet<&str>,
    needs_weights: bool,
) -> Result<RunningServers, Error> {
    let now = Instant::now();
    if let Some(first) = backends.first().filter(|_| backends.len() > MOST_LISTS && !needs_weights)
        && let Some(all) = if_as_in_file(monitor, file, now).await
        // A worker that lacks only the new names of backends would pass that.
        && !monitor.running_servers(first, now).await?.is_empty()
    {
        return Ok(all);
    }
    read(monitor, backends, needs_weights).await
}

/// Reads at least the servers of these backends, in the cheapest way that shows what is needed.
async fn read(
    monitor: &Monitor,
    backends: BTreeSet<&str>,
    needs_weights: bool,
) -> Result<RunningServers, Error> {
    let now = Instant::now();
    if needs_weights || backends.len() > MOST_LISTS {
        let sample = monitor.sample(now).await?;
        return Ok(sample.as_deref().map(of_sample).unwrap_or_default());
    }
    let lists = backends.iter().map(|it| monitor.running_servers(it, now));
    let mut all = RunningServers::new();
    for (backend, list) in backends.iter().zip(try_join_all(lists).await?) {
        let servers = list.iter();
        all.extend(servers.map(|(name, it)| (ServerId::new(backend, name), it.into())));
    }
    Ok(all)
}

/// Whether every one of `actions` has taken effect. A removal is confirmed later, by the deletion
/// of its server.
pub async fn took_effect(
    monitor: &Monitor,
    actions: &[RuntimeAction],
    edits: &[&LineEdit],
) -> Result<bool, Error> {
    // A reload that read the file before our commit would replace the worker that we changed.
    monitor.reload_timer().await?;
    let removals = edits.iter().filter(|edit| edit.after.is_empty());
    let removed: HashSet<ServerId> = removals.map(|edit| ServerId::at(&edit.place)).collect();
    let fillings = edits.iter().filter(|edit| edit.fills_slot());
    let filled: HashSet<ServerId> = fillings.map(|edit| ServerId::at(&edit.place)).collect();
    let checked = || actions.iter().filter(|it| !removed.contains(&target(it)));
    let is_weight = |it: &RuntimeAction| matches!(it.setting, RuntimeSetting::Weight(_));
    let backends = checked().map(|action| action.backend.as_str()).collect();
    let running = read(monitor, backends, checked().any(is_weight)).await?;
    let has_effect = |action: &&RuntimeAction| {
        running
            .get(&target(action))
            .is_some_and(|running| match action.setting {
                RuntimeSetting::Address(address) => running.address == Some(address),
                // A slot that has just been filled may be in its `slowstart`, or in maintenance.
                RuntimeSetting::Weight(weight) => {
                    running.weight == Some(weight)
                        || (!running.is_weight_settled && filled.contains(&target(action)))
                }
                RuntimeSetting::State(state) => running.state.unwrap_or(AdminState::Ready) == state,
                RuntimeSetting::CheckPort(_) | RuntimeSetting::Agent(_) => true,
            })
    };
    let Some(action) = checked().find(|action| !has_effect(action)) else {
        return Ok(true);
    };
    tracing::info!(%action, "a runtime change did not take, so HAProxy will be reloaded");
    Ok(false)
}
