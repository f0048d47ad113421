//! The changes to a section's lines that take a pool from one set of entries to the next.

use std::collections::{BTreeMap, HashSet};

use super::roster::Roster;
use super::slots;
use crate::catalog::SERVER;
use crate::config::marks::Mark;
use crate::config::slots::{Slot, fits, fixed_settings};
use crate::config::{Document, SectionId};
use crate::fleet::{Action, Change, Fields, Key, Removals};
use crate::provider::mapping::attribute_mapping;

/// A pool at one time.
pub struct Pool<'a> {
    pub roster: Roster,
    /// The fields that every entry inherits.
    pub shared: Fields,
    /// The fields that each entry owns, inherited ones included, by the entry's key.
    pub entries: BTreeMap<&'a str, Fields>,
    pub has_slots: bool,
}

/// A pool before and after an apply, on one node.
pub struct PoolChange<'a> {
    pub section: &'a SectionId,
    pub old: Pool<'a>,
    pub new: Pool<'a>,
    /// The node's file. Only slots need it, since a state does not say what a spare one holds.
    pub file: &'a Document,
    /// Every entry is written with all its fields, and not only with those that change.
    pub in_full: bool,
}

impl Pool<'_> {
    /// Whether any of its lines may be a slot.
    pub fn may_have_slots(&self) -> bool {
        self.has_slots || !self.roster.is_plain()
    }

    /// The fields that a spare slot of it gets.
    pub fn spare(&self) -> Fields {
        slots::spare(&self.shared, self.entries.values())
    }

    fn fields_on(&self, line: &str) -> Option<&Fields> {
        self.entries.get(self.roster.key_on(line)?)
    }
}

impl PoolChange<'_> {
    fn key(&self, name: &str) -> Key {
        Key::line(&SERVER, self.section, name)
    }

    fn text_of(&self, name: &str) -> String {
        let mut lines = self.file.image(&self.key(name).place);
        lines.pop().unwrap_or_default()
    }

    /// The changes that give each entry its line, and that make the spare slots.
    pub fn writes(&self) -> Vec<Change> {
        let mut writes = Vec::new();
        for (key, name) in self.new.roster.entries() {
            let slot = self.new.has_slots.then(|| Slot::Taken(key.to_owned()));
            writes.extend(self.with_mark(name, self.entry_action(name), slot));
        }
        let (spare, reloads) = (self.new.spare(), self.reloads());
        for name in self.new.roster.spares() {
            let action = if !self.old.roster.has(name) {
                Action::Create(spare.clone())
            } else if reloads
                && self.old.roster.is_spare(name)
                && !fits(&self.text_of(name), &spare)
            {
                Action::Rewrite(spare.clone())
            } else {
                continue;
            };
            writes.extend(self.with_mark(name, Some(action), Some(Slot::Spare)));
        }
        writes
    }

    fn entry_action(&self, name: &str) -> Option<Action> {
        let fields = self.new.fields_on(name)?;
        if self.old.roster.is_spare(name) {
            return Some(Action::Rewrite(fields.clone()));
        }
        let Some(old) = self.old.fields_on(name) else {
            return Some(Action::Create(fields.clone()));
        };
        let mut patch = attribute_mapping::patch(SERVER.fields(), old, fields);
        patch.extend(fields.clone().into_iter().filter(|_| self.in_full));
        (!patch.is_empty()).then_some(Action::Update(patch))
    }

    /// `action`, and what leaves the line with the mark of `slot`, or with none. A write may
    /// replace the comment that holds the mark, so the mark is put again after each.
    fn with_mark(&self, name: &str, action: Option<Action>, slot: Option<Slot>) -> Vec<Change> {
        let is_as_marked = Slot::of(&self.text_of(name)) == slot;
        let marking = match slot {
            Some(_) if is_as_marked && action.is_none() => None,
            Some(slot) => Some(Action::Mark(Mark::Slot, slot.mark())),
            None => (!is_as_marked).then_some(Action::Unmark(Mark::Slot, None)),
        };
        let actions = action.into_iter().chain(marking);
        actions.map(|it| self.key(name).change(it)).collect()
    }

    /// Whether the writes need a reload in any case. Only then are spare slots brought up to date,
    /// so that they never cost one of their own for what an entry has left on them.
    fn reloads(&self) -> bool {
        let differs = |old: &Fields, new: &Fields| fixed_settings(old) != fixed_settings(new);
        let line_reloads = |name: &str| match (self.old.fields_on(name), self.new.fields_on(name)) {
            _ if !self.old.roster.has(name) => true,
            (Some(old), Some(new)) => differs(old, new),
            (None, Some(new)) => !fits(&self.text_of(name), new),
            (_, None) => false,
        };
        self.new.has_slots
            && (differs(&self.old.shared, &self.new.shared)
                || self.new.roster.names().any(line_reloads))
    }

    /// The slots that lose their entry, and stay as spare ones.
    pub fn vacated(&self) -> HashSet<String> {
        let spares = self.new.roster.spares();
        let were_taken = spares.filter(|name| self.old.roster.key_on(name).is_some());
        were_taken.map(str::to_owned).collect()
    }

    /// The lines that go out of service, the vacated slots among them.
    pub fn removals(&self, is_exclusive: bool) -> Removals {
        let vacated = self.vacated();
        let stays = |name: &&str| self.new.roster.has(name) && !vacated.contains(*name);
        if is_exclusive {
            let staying = self.new.roster.names().filter(stays);
            return Removals::AllExcept(staying.map(str::to_owned).collect());
        }
        let gone = self.old.roster.names().filter(|name| !stays(name));
        Removals::Only(gone.map(|name| self.key(name)).collect())
    }
}
