//! Chooses how a change reaches the running HAProxy: through the runtime socket where that is
//! exact, and otherwise by a reload.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};

use serde_json::Value as Json;

use crate::catalog::{Fields, SERVER};
use crate::config::edit::{LineEdit, without_hold};
use crate::config::marks::Mark;
use crate::config::servers::ServerId;
use crate::config::{Document, grammar, words};
use crate::dataplane::{AdminState, RuntimeAction, RuntimeSetting};
use crate::node::runtime::running_check::action;

/// The server fields that [`actions`] may have a command for.
pub const RUNTIME_FIELDS: &[&str] = &["address", "maintenance", "metadata", "port", "weight"];

/// Changes on different routes are committed apart.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Route {
    /// It takes effect through the runtime socket.
    Runtime,
    /// It takes effect with the next reload.
    Reload,
    /// It can pass `haproxy -c` and still fail to start, so it is answered only after its own
    /// reload.
    OwnReload,
}

/// What the runtime socket may be used for.
#[derive(Clone, Copy)]
pub struct Allowed {
    /// Whether it may be used at all.
    pub anything: bool,
    /// Whether a server's address may change through it.
    pub moves: bool,
    /// Whether a server may leave maintenance through it. Under a `default-server` line that says
    /// `disabled`, a server that stops saying so itself is still meant to be in maintenance.
    pub leaving_maintenance: bool,
    /// A `default-server` line says `agent-check`, so any server may have an agent.
    pub has_agents: bool,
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
    let edits: Vec<&LineEdit> = edits
        .iter()
        .filter(|it| !it.changes_only_comments())
        .collect();
    if edits.iter().any(|edit| edit.can_fail_to_start()) {
        return (Route::OwnReload, Vec::new());
    }
    match edits
        .iter()
        .map(|edit| actions(edit, allowed))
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

/// The commands for one edit, or `None` if only a reload can make it.
fn actions(edit: &LineEdit, allowed: Allowed) -> Option<Vec<RuntimeAction>> {
    let id = ServerId::at(&edit.place);
    if !allowed.anything || !edit.place.takes_traffic() || !id.fits_command() {
        return None;
    }
    let old_line = edit.before.first()?;
    let old = grammar::read(&SERVER, old_line);
    // An agent's `100%` is of the weight that the worker loaded, so it undoes any other.
    let agent = old.get("agent-check").map(|it| it == "enabled");
    let has_agent = agent.unwrap_or(allowed.has_agents);
    let no_traffic = || {
        let silence = has_agent.then_some(RuntimeSetting::NoAgent);
        let settings = silence.into_iter().chain([RuntimeSetting::Weight(0)]);
        Some(settings.map(|setting| action(&id, setting)).collect())
    };
    // A removed server stops getting traffic here, and is deleted once it has none.
    let Some(new_line) = edit.after.first() else {
        return no_traffic();
    };
    // So does one that is drained. If that is called off, a reload starts its agent again.
    if Mark::Held.is_on(new_line) && !Mark::Held.is_on(old_line) {
        return no_traffic();
    }
    let new = grammar::read(&SERVER, new_line);
    // An apply that was killed while it held the server out may not have loaded it at all.
    if without_hold(old_line).is_some() {
        return None;
    }

    let changed: BTreeSet<&str> = old
        .keys()
        .chain(new.keys())
        .filter(|key| old.get(*key) != new.get(*key))
        .map(String::as_str)
        .collect();
    let mut actions = Vec::new();
    for key in changed {
        let setting = match key {
            "metadata" => continue,
            // Without a weight of its own it inherits one, which only HAProxy works out.
            "weight" if !has_agent => RuntimeSetting::Weight(new.get(key)?.as_i64()?),
            // A server that had a host name would be resolved again.
            "address" | "port" if allowed.moves && socket_address(&old).is_some() => {
                RuntimeSetting::Address(socket_address(&new)?)
            }
            "maintenance" if allowed.leaving_maintenance || new.contains_key(key) => {
                RuntimeSetting::State(match new.get(key).and_then(Json::as_str) {
                    Some("enabled") => AdminState::Maint,
                    _ => AdminState::Ready,
                })
            }
            _ => return None,
        };
        actions.push(action(&id, setting));
    }
    actions.dedup();
    Some(actions)
}
