//! Server lines that a pool keeps ready, so that a new machine can take one with no reload.
//!
//! The API can give a running server another address, weight and state, and cannot start the health
//! check of a new one. So a spare slot is a line in maintenance with all its other settings.

use std::net::{IpAddr, SocketAddr};

use serde_json::{Value as Json, json};

use super::grammar;
use super::marks::Mark;
use crate::catalog::{Fields, SERVER};

/// The server fields that can change while HAProxy runs.
pub const RUNTIME_FIELDS: &[&str] = &["address", "maintenance", "metadata", "port", "weight"];

/// What the mark on a slot's line says.
#[derive(Clone, Debug, PartialEq)]
pub enum Slot {
    /// The pool's entry with this key has it.
    Taken(String),
    /// It is free.
    Spare,
    /// It is free, and HAProxy may still have its last entry's host name until a reload.
    Stale,
}

impl Slot {
    /// What `line` is, if it is a slot.
    pub fn of(line: &str) -> Option<Slot> {
        Some(match Mark::Slot.read(line)? {
            Json::String(key) => Slot::Taken(key),
            mark if mark == Slot::Spare.mark() => Slot::Spare,
            _ => Slot::Stale,
        })
    }

    /// The value of its mark.
    pub fn mark(&self) -> Json {
        match self {
            Slot::Taken(key) => key.as_str().into(),
            Slot::Spare => json!({ "spare": true }),
            Slot::Stale => json!({ "spare": "after_reload" }),
        }
    }
}

/// Whether `line` is a slot that no entry has. One that somebody has enabled may be serving, and so
/// does not count.
pub fn is_spare(line: &str) -> bool {
    matches!(Slot::of(line), Some(Slot::Spare | Slot::Stale)) && is_disabled(line)
}

/// Whether the server's own line keeps it in maintenance.
pub fn is_disabled(line: &str) -> bool {
    let server = grammar::read(&SERVER, line);
    server.get("maintenance").is_some_and(|it| it == "enabled")
}

/// The fields that make a line spare. Its address leads to no machine, since an agent there could
/// end the maintenance, and a host name that no longer resolves would keep HAProxy from starting.
pub fn spare_fields() -> Fields {
    Fields::from_iter([
        ("address".into(), "127.0.0.1".into()),
        ("port".into(), 1.into()),
        ("maintenance".into(), "enabled".into()),
    ])
}

/// The line of the slot `name` once its entry has left. It keeps the settings that only a reload
/// could change.
pub fn vacated(name: &str, line: &str) -> String {
    if is_spare(line) {
        return line.to_owned();
    }
    let slot = match socket_address(&grammar::read(&SERVER, line)) {
        Some(_) => Slot::Spare,
        None => Slot::Stale,
    };
    let spare = grammar::write(&SERVER, name, Some(line), &spare_fields());
    Mark::Slot.put(&spare, slot.mark())
}

/// Where a server's requests go, if its fields give an IP address and a port.
pub fn socket_address(server: &Fields) -> Option<SocketAddr> {
    let ip: IpAddr = server.get("address")?.as_str()?.parse().ok()?;
    Some((ip, server.get("port")?.as_u64()?.try_into().ok()?).into())
}

/// Those of a server's fields that only a reload can change.
pub fn fixed_settings(server: &Fields) -> Fields {
    let mut fixed = server.clone();
    fixed.retain(|key, _| !RUNTIME_FIELDS.contains(&key.as_str()));
    fixed
}

/// Whether the spare slot at `line` can become a server with these fields while HAProxy runs.
pub fn fits(line: &str, server: &Fields) -> bool {
    // A field can have several spellings, so both sides are read from a line.
    let wanted = grammar::read(&SERVER, &grammar::write(&SERVER, "any", None, server));
    Slot::of(line) == Some(Slot::Spare)
        && socket_address(&wanted).is_some()
        && fixed_settings(&grammar::read(&SERVER, line)) == fixed_settings(&wanted)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_vacated_slot_takes_a_server_with_the_same_fixed_settings() {
        let server = |line: &str| grammar::read(&SERVER, line);
        let spare = vacated("slot1", "  server slot1 10.0.0.1:80 check weight 5");
        assert!(is_spare(&spare) && !is_spare(&spare.replace(" disabled", "")));
        assert!(fits(&spare, &server("server a [::1]:81 check")));
        assert!(!fits(&spare, &server("server a 10.0.0.2:80 check backup")));
        assert!(!fits(&spare, &server("server a a.example:80 check")));

        let stale = vacated("slot1", "  server slot1 a.example:80 check");
        assert!(is_spare(&stale) && !stale.contains("a.example"));
        assert!(!fits(&stale, &server("server a 10.0.0.2:80 check")));
    }
}
