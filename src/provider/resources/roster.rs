//! Which server lines a pool has, and which of its entries stands on each.
//!
//! Without slots an entry's line bears the entry's key as its name. With slots, `slot_names` gives
//! the line, and `spare_slots` lists the lines that have no entry.

use std::collections::{BTreeMap, BTreeSet};

use crate::config::marks::Mark;
use crate::config::slots::{self, Slot};
use crate::plugin::Value;

pub const SLOT_NAMES: &str = "slot_names";
pub const SPARE_SLOTS: &str = "spare_slots";

/// The lines of one pool.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Roster {
    /// The name of each entry's line, by the entry's key.
    lines: BTreeMap<String, String>,
    /// The same the other way round.
    keys: BTreeMap<String, String>,
    spares: BTreeSet<String>,
}

impl Roster {
    /// The lines that a pool with these values has. There are none while a plan does not know them.
    pub fn of(values: &Value) -> Roster {
        let mut roster = Roster::default();
        if *values.get(SLOT_NAMES) == Value::Unknown {
            return roster;
        }
        for (key, _) in values.get("servers").entries() {
            roster.add_entry(key, values.get(SLOT_NAMES).get(key).as_str().unwrap_or(key));
        }
        let spares = values.get(SPARE_SLOTS).elements().iter();
        spares
            .filter_map(Value::as_str)
            .for_each(|name| roster.add_spare(name));
        roster
    }

    /// What these lines of the file are, given as names with their text. A slot's mark decides, and
    /// where there is none, what is `known` from the state.
    pub fn in_file(lines: &[(&str, &str)], known: &Roster) -> Roster {
        let (mut roster, mut claims) = (Roster::default(), Vec::new());
        for (name, line) in lines.iter().copied() {
            let slot = Slot::of(line);
            let was_spare = slot.is_none() && known.is_spare(name);
            if slots::is_spare(line) || (was_spare && slots::is_disabled(line)) {
                roster.add_spare(name);
                continue;
            }
            // An unfinished apply may have left two lines for one key. A slot gets the key before a
            // plain line does, and a new slot before an old one.
            claims.push(match slot {
                Some(Slot::Taken(key)) if Mark::Pending.is_on(line) => (0, key, name),
                Some(Slot::Taken(key)) => (1, key, name),
                _ => (2, known.key_on(name).unwrap_or(name).to_owned(), name),
            });
        }
        claims.sort();
        for (_, key, name) in claims {
            roster.add_entry(&key, name);
        }
        roster
    }

    /// Puts an entry on a line, and gives its key. If `key` is in use, the entry gets one that no
    /// configuration can have, so that the next plan removes the line.
    pub fn add_entry(&mut self, key: &str, line: &str) -> String {
        let key = match self.lines.contains_key(key) {
            true => format!("{line} (leftover)"),
            false => key.to_owned(),
        };
        self.spares.remove(line);
        self.lines.insert(key.clone(), line.to_owned());
        self.keys.insert(line.to_owned(), key.clone());
        key
    }

    /// Adds a spare slot, unless an entry has that line.
    pub fn add_spare(&mut self, line: &str) {
        if !self.keys.contains_key(line) {
            self.spares.insert(line.to_owned());
        }
    }

    /// Keeps only the lines whose names `is_kept` accepts.
    pub fn retain(&mut self, is_kept: impl Fn(&str) -> bool) {
        self.lines.retain(|_, line| is_kept(line));
        self.keys.retain(|line, _| is_kept(line));
        self.spares.retain(|line| is_kept(line));
    }

    /// Each entry's key, with the name of its line.
    pub fn entries(&self) -> impl Iterator<Item = (&str, &str)> {
        let pairs = self.lines.iter();
        pairs.map(|(key, line)| (key.as_str(), line.as_str()))
    }

    /// The names of the spare slots.
    pub fn spares(&self) -> impl Iterator<Item = &str> {
        self.spares.iter().map(String::as_str)
    }

    /// The names of all lines.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.keys.keys().map(String::as_str).chain(self.spares())
    }

    pub fn line_of(&self, key: &str) -> Option<&str> {
        self.lines.get(key).map(String::as_str)
    }

    pub fn key_on(&self, line: &str) -> Option<&str> {
        self.keys.get(line).map(String::as_str)
    }

    pub fn is_spare(&self, line: &str) -> bool {
        self.spares.contains(line)
    }

    pub fn has(&self, line: &str) -> bool {
        self.keys.contains_key(line) || self.is_spare(line)
    }

    /// Whether every line bears the key of its entry as its name.
    pub fn is_plain(&self) -> bool {
        self.spares.is_empty() && self.entries().all(|(key, line)| key == line)
    }

    /// Sets the two computed attributes. A pool without slots has them only while lines from its
    /// time with slots are left.
    pub fn store(&self, values: &mut Value) {
        let (mut names, mut spares) = (Value::Null, Value::Null);
        if !values.get("slots").is_null() || !self.is_plain() {
            let mut in_order = Vec::from_iter(self.spares());
            in_order.sort_by_key(|name| name.len());
            names = self
                .entries()
                .map(|(key, line)| (key, line.into()))
                .collect();
            spares = Value::List(in_order.into_iter().map(Value::from).collect());
        }
        values.set(SLOT_NAMES, names);
        values.set(SPARE_SLOTS, spares);
    }
}
