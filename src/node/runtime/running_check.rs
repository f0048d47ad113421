//! Reads a change back from the running HAProxy, since the API answers 2xx to commands that did
//! nothing.

use std::collections::{HashMap, HashSet};

use tokio::time::Instant;

use super::monitor::Monitor;
use crate::config::edit::LineEdit;
use crate::dataplane::{RunningServer, RuntimeAction};
use crate::node::error::Error;
use crate::node::retry::RetryingClient;

/// Whether every one of `actions` has taken effect. A removal is confirmed later, by the deletion
/// of its server.
pub async fn took_effect(
    api: &RetryingClient,
    monitor: &Monitor,
    actions: &[RuntimeAction],
    edits: &[&LineEdit],
) -> Result<bool, Error> {
    // A reload that read the file before our commit would replace the worker that we changed.
    api.client.await_timer_reload().await?;
    let removals = edits.iter().filter(|edit| edit.after.is_empty());
    let removed: HashSet<(&str, &str)> = removals
        .map(|edit| (edit.place.section.name.as_str(), edit.place.name()))
        .collect();
    let start = Instant::now();
    let mut backends = HashMap::new();
    for action in actions {
        if let RuntimeAction::Address { backend, .. } | RuntimeAction::Maintenance { backend, .. } =
            action
            && !backends.contains_key(backend)
        {
            backends.insert(backend, api.client.running_servers(backend).await?);
        }
        let running = |backend, server| backends.get(backend)?.get(server);
        let has_effect = match action {
            RuntimeAction::Address {
                backend,
                server,
                address,
            } => running(backend, server).and_then(RunningServer::address) == Some(*address),
            RuntimeAction::Maintenance {
                backend,
                server,
                on,
            } => running(backend, server).map(RunningServer::in_maintenance) == Some(*on),
            RuntimeAction::Weight {
                backend, server, ..
            } if removed.contains(&(backend, server)) => true,
            RuntimeAction::Weight {
                backend,
                server,
                weight,
            } => {
                let sample = monitor.sample(start).await?;
                sample.and_then(|sample| sample.named(backend, server)?.weight) == Some(*weight)
            }
        };
        if !has_effect {
            tracing::info!(%action, "a runtime change did not take, so HAProxy will be reloaded");
            return Ok(false);
        }
    }
    Ok(true)
}
