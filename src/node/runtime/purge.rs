//! Waits for a server's last request, and takes it out of the running HAProxy with no reload if it
//! can.

use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::time::Instant;

use super::monitor::Monitor;
use crate::config::Place;
use crate::dataplane::{AdminState, Removal};
use crate::node::error::{Error, Warning};
use crate::node::operation::{Operation, Receipt};
use crate::node::retry::RetryingClient;

/// Waits until each server's sessions have touched zero, and no old worker can hold any. At
/// `deadline` it gives a warning, if one of them is seen to be busy still.
pub async fn await_quiet(
    monitor: &Monitor,
    mut waiting: Vec<Place>,
    timeout: Duration,
    deadline: Instant,
) -> Result<Option<Warning>, Error> {
    let start = monitor.await_evidence(Instant::now(), timeout).await?;
    if monitor.is_quiet(start, timeout).await? {
        return Ok(None);
    }
    let mut next = monitor.sample(start).await?;
    while let Some(sample) = next {
        waiting.retain(|place| sample.may_be_serving(place, timeout));
        if waiting.is_empty() || Instant::now() >= deadline {
            let busy = waiting.into_iter().find(|place| sample.sessions(place) > 0);
            return Ok(busy.map(|place| Warning::StillBusy {
                sessions: sample.sessions(&place),
                place,
                waited: timeout,
            }));
        }
        next = monitor.next_sample(&sample).await?;
    }
    Ok(Some(Warning::NoRuntimeSocket))
}

/// Takes the servers whose lines `receipt` removed out of the running HAProxy. It waits up to
/// `timeout` for their sessions.
pub async fn purge(
    api: &RetryingClient,
    monitor: &Monitor,
    operation: &mut Operation,
    receipt: &Receipt,
    timeout: Duration,
) -> Result<(), Error> {
    let purged = try_purge(api, monitor, operation, receipt, timeout).await;
    // The lines are gone for good, so whatever is not done here is left to a reload.
    if !matches!(purged, Ok(true)) {
        operation.require_reload();
    }
    // With the API gone that reload may never come, and the machines must not be destroyed
    // meanwhile.
    match purged {
        Err(error @ Error::NotLive(_)) => Err(error),
        Err(error) if error.leaves_doubt() => Err(Error::NotLive(error.into())),
        _ => Ok(()),
    }
}

/// Gives false if one of the servers still runs.
async fn try_purge(
    api: &RetryingClient,
    monitor: &Monitor,
    operation: &mut Operation,
    receipt: &Receipt,
    timeout: Duration,
) -> Result<bool, Error> {
    // Idle connections to a server close a moment after it enters maintenance.
    const IDLE_CLOSE_TRIES: usize = 8;
    const IDLE_CLOSE_PAUSE: Duration = Duration::from_millis(25);
    // Each removal is a request of its own, so a pool on a distant node needs many in flight.
    const AT_ONCE: usize = 16;
    let removals = receipt
        .edits
        .iter()
        .filter(|edit| edit.place.takes_traffic() && edit.after.is_empty());
    let mut left: Vec<Place> = removals.map(|edit| edit.place.clone()).collect();
    if left.is_empty() {
        return Ok(true);
    }
    if !receipt.at_runtime {
        operation.await_live().await?;
    }
    let deadline = Instant::now() + timeout;
    let remove = |place: Place| async move {
        let removal = api
            .retrying(|| api.client.remove_server(&place.section.name, place.name()))
            .await?;
        Ok::<_, Error>((place, removal))
    };
    for attempt in 0..IDLE_CLOSE_TRIES {
        // HAProxy refuses to remove a busy server, so the first try can go without a look at its
        // sessions.
        let must_wait = attempt > 0 || receipt.maintenance_kills || !receipt.at_runtime;
        if must_wait
            && let Some(warning) = await_quiet(monitor, left.clone(), timeout, deadline).await?
        {
            // A reload lets the sessions finish in the old worker.
            operation.warn((!timeout.is_zero()).then_some(warning));
            return Ok(!receipt.at_runtime);
        }
        if !receipt.at_runtime {
            return Ok(true);
        }
        let results: Vec<_> = stream::iter(left)
            .map(remove)
            .buffer_unordered(AT_ONCE)
            .try_collect()
            .await?;
        if results
            .iter()
            .any(|(_, removal)| *removal == Removal::Refused)
        {
            return Ok(false);
        }
        let busy = results
            .into_iter()
            .filter(|(_, removal)| *removal == Removal::Busy);
        left = busy.map(|(place, _)| place).collect();
        if left.is_empty() {
            return Ok(true);
        }
        if attempt == IDLE_CLOSE_TRIES / 2 {
            // HAProxy 2.6 sometimes keeps a connection past that. It closes idle ones whenever a
            // server enters maintenance, so the next removal is made to put it there anew.
            for place in &left {
                let server = (place.section.name.as_str(), place.name());
                let drain = || {
                    api.client
                        .set_server_state(server, Some(AdminState::Drain), false)
                };
                api.retrying(drain).await?;
            }
        }
        tokio::time::sleep(IDLE_CLOSE_PAUSE).await;
    }
    Ok(false)
}
