//! The slots of a pool: their attributes, which slot each entry gets, and what a spare one holds.
//!
//! The plan gives out slots from the state alone, so an entry has the same one on each node.

use std::collections::BTreeSet;

use super::roster::{Roster, SLOT_NAMES, SPARE_SLOTS};
use crate::config::slots::spare_fields;
use crate::fleet::Fields;
use crate::plugin::{Attribute, Path, Type, Usage, Value};
use crate::provider::mapping::encode::Encoder;
use crate::provider::mapping::identity;

const COUNT: &str = "slots";
const PREFIX: &str = "slot_prefix";
const DEFAULT_PREFIX: &str = "slot";
const MOST_SLOTS: i64 = 10_000;

/// Every attribute that concerns slots.
pub const ATTRIBUTES: [&str; 4] = [COUNT, PREFIX, SLOT_NAMES, SPARE_SLOTS];

/// The fields that set one server apart, so that a spare slot never copies them from an entry.
const PERSONAL_FIELDS: [&str; 6] = ["backup", "cookie", "guid", "id", "metadata", "track"];

/// How a pool names its slots, and how many it has at least.
#[derive(Clone, Copy, PartialEq)]
pub struct Slots<'a> {
    prefix: &'a str,
    minimum: usize,
}

pub fn attributes() -> [Attribute; 4] {
    let count = "Keeps at least this many server lines, so that an entry takes a spare one with no reload. \
                 When they run out, the pool grows by as many again, with one reload.";
    let prefix = "What the slots' names start with. Default `\"slot\"`, for `slot1`, `slot2` and so on. \
                  Each pool in a section needs its own.";
    let names = "With `slots`, the name by which HAProxy knows each entry, by the entry's key.";
    let spares = "With `slots`, the names of those that no entry has.";
    let text = || Box::new(Type::String);
    [
        Attribute::new(COUNT, Type::Number, Usage::Optional, count),
        Attribute::new(PREFIX, Type::String, Usage::Optional, prefix),
        Attribute::new(SLOT_NAMES, Type::Map(text()), Usage::Computed, names),
        Attribute::new(SPARE_SLOTS, Type::List(text()), Usage::Computed, spares),
    ]
}

pub fn validate(config: &Value, encoder: &mut Encoder) {
    match config.get(COUNT) {
        Value::Null | Value::Unknown | Value::Int(1..=MOST_SLOTS) => {}
        _ => encoder.invalid(
            &Path::to(COUNT),
            format!("must be a whole number from 1 to {MOST_SLOTS}. For no slots, leave it out."),
        ),
    }
    let Some(prefix) = config.get(PREFIX).as_str() else {
        return;
    };
    let path = Path::to(PREFIX);
    if config.get(COUNT).is_null() {
        encoder.invalid(
            &path,
            "has no effect without `slots`. Set that, or remove it.",
        );
    } else if prefix.ends_with(|c: char| c.is_ascii_digit()) {
        let problem = "ends in a digit, which would read as part of a slot's number. End it in a letter or a '-'.";
        encoder.invalid(&path, problem);
    } else {
        identity::check_name(prefix, "", path, &mut encoder.report);
    }
}

/// Gives each entry of `planned` its line. The `unready` spare slots are taken last.
pub fn plan(prior: &Value, unready: &[String], planned: &mut Value) {
    let is_unknown = |name: &str| *planned.get(name) == Value::Unknown;
    if !planned.get(COUNT).is_null() && [COUNT, PREFIX, "servers"].into_iter().any(is_unknown) {
        planned.set(SLOT_NAMES, Value::Unknown);
        planned.set(SPARE_SLOTS, Value::Unknown);
        return;
    }
    let roster = Slots::of(planned).map(|slots| {
        let keys = Vec::from_iter(planned.get("servers").entries().map(|(key, _)| key));
        slots.assign(&keys, prior, unready)
    });
    roster.unwrap_or_default().store(planned);
}

/// The prefix in the name of a slot.
pub fn prefix_of(name: &str) -> &str {
    name.trim_end_matches(|c: char| c.is_ascii_digit())
}

/// Sets the attributes of an imported pool from the names of its slots.
pub fn describe(names: &[&str], values: &mut Value) {
    let Some(prefix) = names.first().map(|name| prefix_of(name)) else {
        return;
    };
    let slots = Slots { prefix, minimum: 1 };
    let Some(count) = names.iter().filter_map(|name| slots.number(name)).max() else {
        return;
    };
    let count = i64::try_from(count).map_or(MOST_SLOTS, |count| count.min(MOST_SLOTS));
    values.set(COUNT, Value::Int(count));
    if prefix != DEFAULT_PREFIX {
        values.set(PREFIX, prefix);
    }
}

/// The fields of a spare slot: the pool's `shared` ones, and those on which all its entries agree,
/// since the next entry will most likely have them too.
pub fn spare<'a>(shared: &Fields, mut entries: impl Iterator<Item = &'a Fields>) -> Fields {
    let mut common = entries.next().cloned().unwrap_or_default();
    common.retain(|key, _| !PERSONAL_FIELDS.contains(&key.as_str()));
    for entry in entries {
        common.retain(|key, value| entry.get(key) == Some(value));
    }
    let mut fields = shared.clone();
    fields.extend(common);
    fields.extend(spare_fields());
    fields
}

impl<'a> Slots<'a> {
    /// The slots of a pool with these values, if it has any.
    pub fn of(values: &'a Value) -> Option<Slots<'a>> {
        let Value::Int(count @ 1..=MOST_SLOTS) = values.get(COUNT) else {
            return None;
        };
        Some(Slots {
            prefix: values.get(PREFIX).as_str().unwrap_or(DEFAULT_PREFIX),
            minimum: usize::try_from(*count).ok()?,
        })
    }

    fn name(&self, number: usize) -> String {
        format!("{}{number}", self.prefix)
    }

    /// The number of the slot, if this is the name of one.
    pub fn number(&self, name: &str) -> Option<usize> {
        let number: u16 = name.strip_prefix(self.prefix)?.parse().ok()?;
        Some(number.into()).filter(|number| *number > 0 && self.name(*number) == name)
    }

    /// An entry keeps its slot, and a new one gets the lowest that is free. The slot of an entry
    /// that leaves is not free yet, since that entry serves until the new ones do.
    fn assign(&self, keys: &[&str], prior: &Value, unready: &[String]) -> Roster {
        let before = Roster::of(prior);
        let old_slots = before
            .names()
            .filter(|name| before.key_on(name) != Some(name));
        let highest = old_slots.filter_map(|name| self.number(name)).max();
        let old_size = highest.unwrap_or_default().max(self.minimum);
        // A pool that has grown stays so, or the next deploy would have to grow it again.
        let mut size = match Slots::of(prior) == Some(*self) {
            true => old_size,
            false => self.minimum,
        };

        let (mut roster, mut newcomers) = (Roster::default(), Vec::new());
        for key in keys {
            let number = before.line_of(key).and_then(|line| self.number(line));
            match number.filter(|number| *number <= old_size) {
                Some(number) => {
                    size = size.max(number);
                    roster.add_entry(key, &self.name(number));
                }
                None => newcomers.push(key),
            }
        }
        let free_up_to = |size: usize| {
            let names = (1..=size).map(|number| self.name(number));
            names.filter(|name| before.key_on(name).is_none())
        };
        while free_up_to(size).count() < newcomers.len() {
            size += self.minimum;
        }
        let (unready, mut free) = (
            BTreeSet::from_iter(unready),
            Vec::from_iter(free_up_to(size)),
        );
        free.sort_by_key(|name| !before.is_spare(name) || unready.contains(name));
        for (key, line) in newcomers.into_iter().zip(free) {
            roster.add_entry(key, &line);
        }
        (1..=size).for_each(|number| roster.add_spare(&self.name(number)));
        roster
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn planned(prior: &Value, count: i64, keys: &str, unready: &[String]) -> Value {
        let entries = keys.split_whitespace().map(|key| (key, Value::Bool(true)));
        let mut values =
            Value::from_iter([(COUNT, Value::Int(count)), ("servers", entries.collect())]);
        plan(prior, unready, &mut values);
        values
    }

    /// The key on each slot in order, with `-` for a spare one.
    fn layout(values: &Value) -> String {
        let roster = Roster::of(values);
        let key = |number| roster.key_on(&format!("slot{number}")).unwrap_or("-");
        (1..=roster.names().count()).map(key).collect()
    }

    #[test]
    fn an_entry_keeps_its_slot_and_never_takes_one_that_is_being_left() {
        let first = planned(&Value::Null, 3, "b c", &[]);
        assert_eq!(layout(&first), "bc-");
        let second = planned(&first, 3, "a c", &[]);
        assert_eq!(layout(&second), "-ca");
        let grown = planned(&second, 3, "d e", &[]);
        assert_eq!(layout(&grown), "d--e--");
        let emptied = planned(&grown, 3, "d", &[]);
        assert_eq!(layout(&emptied), "d-----");
        assert_eq!(layout(&planned(&emptied, 2, "d", &[])), "d-");
        assert_eq!(layout(&planned(&grown, 2, "d e", &[])), "d--e");
    }

    #[test]
    fn a_spare_slot_that_needs_a_reload_is_taken_last() {
        let first = planned(&Value::Null, 3, "a", &[]);
        let second = planned(&first, 3, "a b", &["slot2".into()]);
        assert_eq!(layout(&second), "a-b");
    }
}
