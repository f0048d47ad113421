//! Whether servers are healthy, and waiting until they are.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::monitor::Monitor;
use super::sample::Sample;
use crate::config::Place;
use crate::config::servers::ServerId;
use crate::dataplane::ServerStats;
use crate::node::error::{Error, Warning};
use crate::node::operation::{Operation, Receipt};

/// The time that a first check is always given. It begins within `inter`, which is 2 s by default.
pub(super) const FIRST_CHECK_WAIT: Duration = Duration::from_secs(10);

#[derive(Debug, PartialEq)]
enum Health {
    Passed,
    /// It runs no check, so it counts as up.
    Unchecked,
    /// It is meant to take no traffic.
    InMaintenance,
    NotYet,
}

fn health(monitor: &Monitor, sample: &Sample, place: &Place) -> Health {
    match sample.stats(place).map_or(Health::NotYet, health_of) {
        // Another change's reload holds a server out again while it is down.
        Health::InMaintenance if monitor.is_held(&ServerId::at(place)) => Health::NotYet,
        other => other,
    }
}

fn health_of(stats: &ServerStats) -> Health {
    // A new server counts as up before its first check, so the status alone proves nothing.
    let passed = stats.has_passed_check() && !stats.awaits_first_check();
    // A server that tracks another has no result of its own.
    let tracks = stats.check_status.is_empty();
    match stats.status.as_str() {
        "no check" => Health::Unchecked,
        "MAINT" => Health::InMaintenance,
        status if status.starts_with("DOWN") || status.starts_with("MAINT") => Health::NotYet,
        _ if passed || tracks => Health::Passed,
        _ => Health::NotYet,
    }
}

/// Whether a server has passed its check, or is up and runs none.
pub(in crate::node) fn is_healthy(stats: &ServerStats) -> bool {
    matches!(health_of(stats), Health::Passed | Health::Unchecked)
}

pub(super) fn describe(stats: &ServerStats) -> String {
    let parts = [
        &stats.status,
        &stats.check_status,
        &stats.check_desc,
        &stats.last_chk,
    ];
    parts
        .map(|part| part.trim_start_matches("* "))
        .into_iter()
        .filter(|part| !part.is_empty())
        .collect::<Vec<_>>()
        .join(", ")
}

/// One running server.
pub struct ServerStatus {
    /// What HAProxy says of it.
    pub stats: ServerStats,
    /// It has passed its check, or is up and runs none.
    pub healthy: bool,
    /// The result of its last check, in words.
    pub last_check: String,
}

/// The servers that HAProxy runs in a backend or a `listen` section, by name.
pub(in crate::node) async fn statuses(
    monitor: &Monitor,
    backend: &str,
) -> Result<Vec<(String, ServerStatus)>, Error> {
    let sample = monitor
        .sample(Instant::now())
        .await?
        .ok_or(Error::NoRuntimeSocket)?;
    let status = |(name, stats): (&String, &ServerStats)| {
        (
            name.clone(),
            ServerStatus {
                stats: stats.clone(),
                healthy: is_healthy(stats),
                last_check: describe(stats),
            },
        )
    };
    Ok(sample.servers(backend).map(status).collect())
}

/// Fails if health cannot be seen on this node. It is asked before anything is changed.
pub async fn require_results(monitor: &Monitor) -> Result<(), Error> {
    if monitor.has_runtime_socket().await? {
        Ok(())
    } else {
        Err(Error::NoRuntimeSocket)
    }
}

/// Waits until every server that `receipt` added or changed is live and has passed a check.
pub async fn await_healthy(
    monitor: &Monitor,
    operation: &mut Operation,
    receipt: &Receipt,
    timeout: Duration,
) -> Result<(), Error> {
    let edits = receipt.server_edits();
    let mut written = Vec::from_iter(edits.iter().filter(|edit| !edit.after.is_empty()));
    if !written.is_empty() {
        operation.await_live().await?;
        // Only the worker shows which branch of an `.if` HAProxy has taken.
        if written.iter().any(|edit| edit.is_conditional) {
            let sample = monitor.sample(Instant::now()).await?;
            let sample = sample.ok_or(Error::NoRuntimeSocket)?;
            written.retain(|edit| !edit.is_conditional || sample.stats(&edit.place).is_some());
        }
        let servers = written.iter().map(|edit| edit.place.clone()).collect();
        let unchecked = watch_checks(monitor, servers, timeout).await?;
        operation.warn(unchecked.map(Warning::NoCheck));
    }
    Ok(())
}

/// Waits until each server has had a check, whatever its result, and gives the last sample.
/// `interval` is the longest time between two of their checks. Ctrl-C ends the wait early.
pub(in crate::node) async fn await_first_checks(
    monitor: &Monitor,
    servers: &BTreeSet<ServerId>,
    interval: Duration,
) -> Result<Option<Arc<Sample>>, Error> {
    let start = Instant::now();
    let mut next = monitor.sample(start).await?;
    while let Some(sample) = &next {
        let is_waiting = |id| sample.of(id).is_some_and(ServerStats::awaits_first_check);
        if !servers.iter().any(is_waiting) || start.elapsed() >= interval + FIRST_CHECK_WAIT {
            break;
        }
        next = match monitor.next_sample(sample).await {
            Err(Error::Interrupted) => break,
            other => other?,
        };
    }
    Ok(next)
}

/// Waits until each server has passed a check once. Gives one of those that run no check.
pub(super) async fn watch_checks(
    monitor: &Monitor,
    mut waiting: Vec<Place>,
    timeout: Duration,
) -> Result<Option<Place>, Error> {
    let (start, mut unchecked) = (Instant::now(), None);
    let mut sample = monitor.sample(start).await?.ok_or(Error::NoRuntimeSocket)?;
    loop {
        let runs_no_check = |place: &&Place| health(monitor, &sample, place) == Health::Unchecked;
        unchecked = unchecked.or_else(|| waiting.iter().find(runs_no_check).cloned());
        waiting.retain(|place| health(monitor, &sample, place) == Health::NotYet);
        let Some(place) = waiting.first() else {
            return Ok(unchecked);
        };
        // HAProxy spreads the first checks over `inter`, and until then a server has not failed.
        let may_yet_pass = |place| {
            sample
                .stats(place)
                .is_some_and(ServerStats::awaits_first_check)
        };
        let grace = match !timeout.is_zero() && waiting.iter().all(may_yet_pass) {
            true => FIRST_CHECK_WAIT,
            false => Duration::ZERO,
        };
        if start.elapsed() >= timeout.max(grace) {
            let place = waiting.iter().find(|it| !may_yet_pass(it)).unwrap_or(place);
            let last = sample
                .stats(place)
                .map_or("none, since HAProxy does not run it".into(), describe);
            return Err(Error::Unhealthy {
                place: place.clone(),
                waited: timeout,
                last,
            });
        }
        sample = monitor
            .next_sample(&sample)
            .await?
            .ok_or(Error::NoRuntimeSocket)?;
    }
}
