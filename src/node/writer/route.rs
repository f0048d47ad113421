//! How a change reaches the running HAProxy: through the runtime socket where that is exact, else by a reload.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::net::{IpAddr, SocketAddr};

use serde_json::Value as Json;
use tokio::time::Instant;

use crate::catalog::{OBJECTS, SERVER};
use crate::config::{Document, words};
use crate::dataplane::{Fields, RunningServer, RuntimeAction};
use crate::node::change::{LineEdit, takes_traffic};
use crate::node::{Error, Link, line};

/// The server fields that [`actions`] may have a command for.
pub const RUNTIME_FIELDS: &[&str] = &["address", "maintenance", "metadata", "port", "weight"];

/// Changes on different routes are committed apart.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Route {
    Runtime,
    Reload,
    /// It can pass `haproxy -c` and still fail to start, so it is answered only after its own reload.
    OwnReload,
}

/// What the runtime socket may be used for.
#[derive(Clone, Copy)]
pub struct Allowed {
    pub anything: bool,
    pub moves: bool,
    /// Not if a `default-server` line says `disabled`: a server that stops saying so itself still is.
    pub leaving_maintenance: bool,
}

/// Whether a `server` or `default-server` line of the file has this word.
pub fn any_line_says(document: &Document, keywords: &[&str], word: &str) -> bool {
    let says = |words: Vec<&str>| {
        words.first().is_some_and(|first| keywords.contains(first)) && words.contains(&word)
    };
    document
        .lines()
        .any(|(_, line)| line.contains(word) && says(words::split(line).words))
}

/// The route of one job's changes, and on the runtime route its commands.
pub fn choose(edits: &[LineEdit], allowed: Allowed) -> (Route, Vec<RuntimeAction>) {
    let may_not_start = |swap: &LineEdit| {
        !swap.after.is_empty()
            && OBJECTS
                .iter()
                .any(|kind| kind.can_fail_to_start && kind.keyword == swap.place.keyword())
    };
    if edits.iter().any(may_not_start) {
        return (Route::OwnReload, Vec::new());
    }
    match edits
        .iter()
        .map(|swap| actions(swap, allowed))
        .collect::<Option<Vec<_>>>()
    {
        Some(actions) => (Route::Runtime, actions.concat()),
        None => (Route::Reload, Vec::new()),
    }
}

fn socket_address(server: &Fields) -> Option<SocketAddr> {
    let ip: IpAddr = server.get("address")?.as_str()?.parse().ok()?;
    Some((ip, server.get("port")?.as_u64()?.try_into().ok()?).into())
}

/// `None` if only a reload can make this change.
fn actions(swap: &LineEdit, allowed: Allowed) -> Option<Vec<RuntimeAction>> {
    let names = || {
        (
            swap.place.section.name.clone(),
            swap.place.name().to_owned(),
        )
    };
    // The names go into a header, as words of a command.
    let plain = |name: &str| {
        name.chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_.:".contains(c))
    };
    if !allowed.anything
        || !takes_traffic(&swap.place)
        || !plain(&swap.place.section.name)
        || !plain(swap.place.name())
    {
        return None;
    }
    let weight = |weight| {
        let (backend, server) = names();
        RuntimeAction::Weight {
            backend,
            server,
            weight,
        }
    };
    let old = line::read(&SERVER, swap.before.first()?);
    // A removed server stops getting traffic here, and is deleted once it has none.
    let Some(new) = swap.after.first().map(|text| line::read(&SERVER, text)) else {
        return Some(vec![weight(0)]);
    };

    let changed: BTreeSet<&str> = old
        .keys()
        .chain(new.keys())
        .filter(|key| old.get(*key) != new.get(*key))
        .map(String::as_str)
        .collect();
    let mut actions = Vec::new();
    for key in changed {
        let (backend, server) = names();
        actions.push(match key {
            "metadata" => continue,
            // Without a weight of its own it inherits one, which only HAProxy works out.
            "weight" => weight(new.get(key)?.as_i64()?),
            // A server that had a host name would be resolved again.
            "address" | "port" if allowed.moves && socket_address(&old).is_some() => {
                RuntimeAction::Address {
                    backend,
                    server,
                    address: socket_address(&new)?,
                }
            }
            "maintenance" if allowed.leaving_maintenance || new.contains_key(key) => {
                RuntimeAction::Maintenance {
                    backend,
                    server,
                    on: new.get(key).and_then(Json::as_str) == Some("enabled"),
                }
            }
            _ => return None,
        });
    }
    actions.dedup();
    Some(actions)
}

impl Link {
    /// Reads runtime changes back. Removals are left out: deleting the server is what confirms those.
    pub(super) async fn took_effect(
        &self,
        actions: &[RuntimeAction],
        edits: &[&LineEdit],
    ) -> Result<bool, Error> {
        // A reload that read the file before our commit would replace the worker that we changed.
        self.client.await_timer_reload().await?;
        let removed: HashSet<(&str, &str)> = edits
            .iter()
            .filter(|swap| swap.after.is_empty())
            .map(|swap| (swap.place.section.name.as_str(), swap.place.name()))
            .collect();
        let start = Instant::now();
        let mut backends = HashMap::new();
        for action in actions {
            if let RuntimeAction::Address { backend, .. }
            | RuntimeAction::Maintenance { backend, .. } = action
                && !backends.contains_key(backend)
            {
                backends.insert(backend, self.client.running_servers(backend).await?);
            }
            let running = |backend, server| backends.get(backend)?.get(server);
            let took = match action {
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
                } => self.sample(start).await?.is_some_and(|sample| {
                    sample
                        .named(backend, server)
                        .is_some_and(|stats| stats.weight == Some(*weight))
                }),
            };
            if !took {
                tracing::info!(%action, "a runtime change did not take, so HAProxy will be reloaded");
                return Ok(false);
            }
        }
        Ok(true)
    }
}
