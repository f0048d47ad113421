//! Chooses how a change reaches the running HAProxy: through the runtime socket where that is
//! exact, and otherwise by a reload.

use std::cell::LazyCell;
use std::collections::BTreeSet;

use serde_json::Value as Json;

use crate::catalog::SERVER;
use crate::config::edit::{LineEdit, without_hold};
use crate::config::marks::Mark;
use crate::config::servers::{self, Server, ServerId, Servers};
use crate::config::slots::{self, Slot, socket_address};
use crate::config::{Document, grammar, words};
use crate::dataplane::{AdminState, RuntimeAction, RuntimeSetting};
use crate::node::runtime::running_check::action;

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
    /// A `hash-type` line says `consistent`, so a server's position may decide its requests.
    pub has_hash_rings: bool,
}

impl Allowed {
    /// What this file allows, if the runtime socket may be used for `anything`.
    pub fn in_file(document: &Document, anything: bool) -> Allowed {
        Allowed {
            anything,
            moves: true,
            has_hash_rings: any_line_says(document, &["hash-type"], "consistent"),
            has_agents: any_line_says(document, &["default-server"], "agent-check"),
            leaving_maintenance: !any_line_says(document, &["default-server"], "disabled"),
        }
    }
}

/// Whether a line of the file with one of these keywords has this word.
pub fn any_line_says(document: &Document, keywords: &[&str], word: &str) -> bool {
    let says = |words: Vec<&str>| {
        words.first().is_some_and(|first| keywords.contains(first)) && words.contains(&word)
    };
    document
        .lines()
        .any(|(_, line)| line.contains(word) && says(words::split(line).words))
}

/// The route of one job's changes, and on the runtime route its commands. `file` has the changes.
pub fn choose(
    edits: &[LineEdit],
    file: &Document,
    allowed: Allowed,
) -> (Route, Vec<RuntimeAction>) {
    let all = LazyCell::new(|| servers::all(file));
    let edits: Vec<&LineEdit> = edits
        .iter()
        .filter(|it| !it.changes_only_comments())
        .collect();
    if edits.iter().any(|edit| edit.can_fail_to_start()) {
        return (Route::OwnReload, Vec::new());
    }
    match edits
        .iter()
        .map(|edit| actions(edit, &all, allowed))
        .collect::<Option<Vec<_>>>()
    {
        Some(actions) => (Route::Runtime, actions.concat()),
        None => (Route::Reload, Vec::new()),
    }
}

/// The commands for one edit, or `None` if only a reload can make it. `all` are the servers after
/// the edit, which are read only for slots and hash rings.
fn actions(
    edit: &LineEdit,
    all: &LazyCell<Servers, impl FnOnce() -> Servers>,
    allowed: Allowed,
) -> Option<Vec<RuntimeAction>> {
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
        let silence = has_agent.then_some(RuntimeSetting::Agent(false));
        let settings = silence.into_iter().chain([RuntimeSetting::Weight(0)]);
        Some(settings.map(|setting| action(&id, setting)).collect())
    };
    // A removed server stops getting traffic here, and is deleted once it has none.
    let Some(new_line) = edit.after.first() else {
        // The others would keep their old numbers until some later reload moved their keys.
        let beside = || all.range(ServerId::new(&id.backend, "")..);
        let renumbers = allowed.has_hash_rings
            && beside()
                .take_while(|(other, _)| other.backend == id.backend)
                .any(|(_, server)| server.is_hashed_by_position());
        return no_traffic().filter(|_| !renumbers);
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
    if slots::is_spare(old_line) || slots::is_spare(new_line) {
        let settings = slot_settings(old_line, new_line, all.get(&id)?)?;
        return Some(settings.into_iter().map(|it| action(&id, it)).collect());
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
            "weight" if !has_agent && Mark::Slot.is_on(new_line) => {
                RuntimeSetting::Weight(all.get(&id)?.weight?)
            }
            // Without a weight of its own it inherits one, which only HAProxy works out.
            "weight" if !has_agent => RuntimeSetting::Weight(new.get(key)?.as_i64()?),
            // A server that had a host name would be resolved again.
            "address" | "port" if allowed.moves && socket_address(&old).is_some() => {
                RuntimeSetting::Address(socket_address(&new)?)
            }
            "maintenance" if allowed.leaving_maintenance || new.contains_key(key) => {
                let is_parked = new.get(key).and_then(Json::as_str) == Some("enabled");
                // An agent that answers `ready` would end the maintenance.
                actions.extend(has_agent.then(|| action(&id, RuntimeSetting::Agent(!is_parked))));
                RuntimeSetting::State(match is_parked {
                    true => AdminState::Maint,
                    false => AdminState::Ready,
                })
            }
            _ => return None,
        };
        actions.push(action(&id, setting));
    }
    actions.dedup();
    if Mark::Slot.is_on(new_line) && old.get("port") != new.get("port") {
        let port = all.get(&id)?.port_to_check();
        actions.extend(port.map(|port| action(&id, RuntimeSetting::CheckPort(port))));
    }
    Some(actions)
}

/// What fills or vacates a slot, or `None` if only a reload can. `server` is what HAProxy makes of
/// the new line.
fn slot_settings(old_line: &str, new_line: &str, server: &Server) -> Option<Vec<RuntimeSetting>> {
    let [old, new] = [old_line, new_line].map(|line| grammar::read(&SERVER, line));
    if slots::fixed_settings(&old) != slots::fixed_settings(&new) {
        return None;
    }
    // A server that had a host name would be resolved again.
    let can_move = Slot::of(old_line) != Some(Slot::Stale) && socket_address(&old).is_some();
    let address = socket_address(&new).filter(|_| can_move);
    let address = address.map(RuntimeSetting::Address);
    if server.is_spare() {
        let silence = server.has_agent.then_some(RuntimeSetting::Agent(false));
        let closing = silence
            .into_iter()
            .chain([RuntimeSetting::State(AdminState::Maint)]);
        let is_exact = address.is_some() || server.slot == Some(Slot::Stale);
        return is_exact.then(|| closing.chain(address).collect());
    }
    // Only a reload starts an agent again. Under `fall 1`, nothing tells the first check from the
    // last one of the slot's former entry.
    if server.has_agent || (server.is_checked && server.falls_at_once) {
        return None;
    }
    // The weight is always set, since a drain has left the slot with none.
    let mut settings = vec![address?, RuntimeSetting::Weight(server.weight?)];
    settings.extend(server.port_to_check().map(RuntimeSetting::CheckPort));
    settings.extend((!server.is_disabled()).then_some(RuntimeSetting::State(AdminState::Ready)));
    Some(settings)
}
