//! One thing on a node that a resource owns, and the marks that an unfinished apply left on it.

use crate::agenda::{ItemId, Topic, digest};
use crate::catalog::{ACL, GLOBAL};
use crate::config::edit::{Action, Change, Key};
use crate::config::marks::Mark;
use crate::config::retired::{Keeper, Retired, RetiredEntry, RetiredFile};
use crate::config::{Document, Place, SectionId, words};
use crate::node::storage::{MapView, StorageKind, StoredFile};

/// One thing that a resource owns.
#[derive(Clone, Debug)]
pub enum Item {
    /// A section, a named line or a group of rules.
    Lines(Key),
    /// A certificate, a map or another file.
    File(StoredFile),
    /// The entry of a map with this key.
    Entry(StoredFile, String),
}

impl Item {
    /// One ACL line of a section. Several may share a name, so it goes by all its words, which are
    /// `None` while a plan does not know them.
    pub fn acl(section: &SectionId, line: Option<&String>) -> Item {
        let name = line.map(|line| digest(&words::split(line).words.join(" ")));
        Item::Lines(Key::line(&ACL, section, &name.unwrap_or_default()))
    }

    /// Its place, if it is a server that takes traffic.
    pub fn server(&self) -> Option<&Place> {
        match self {
            Item::Lines(key) if key.place.takes_traffic() => Some(&key.place),
            _ => None,
        }
    }

    /// Its name in the agenda. That is empty if a plan does not know all of it yet.
    pub fn id(&self) -> ItemId {
        match self {
            Item::Lines(key) => ItemId::from(&key.place),
            Item::File(file) if file.name() == ".map" => Topic::of(file.kind().noun()).item(""),
            Item::File(file) => Topic::of(file.kind().noun()).item(file.name()),
            Item::Entry(map, key) if key.is_empty() || map.name() == ".map" => {
                Topic::of("entry").item("")
            }
            Item::Entry(map, key) => Topic::entries(map).item(&digest(key)),
        }
    }

    /// The changes that take the marks off it which say that it is not as its resource left it.
    /// `retired` is all that `file` has retired.
    pub fn repairs(&self, file: &Document, retired: &[Retired]) -> Vec<Change> {
        match self {
            Item::Lines(key) if !key.place.is_child() => {
                let is_retired = retired.contains(&Retired::Lines(key.place.clone()));
                let unmark = Action::Unmark(Mark::Retired, Some(true.into()));
                Vec::from_iter(is_retired.then(|| key.change(unmark)))
            }
            Item::Lines(key) => {
                let lines = file.image(&key.place);
                [Mark::Held, Mark::Pending, Mark::Retired]
                    .into_iter()
                    .filter(|mark| lines.iter().any(|line| mark.is_on(line)))
                    .map(|mark| key.change(Action::Unmark(mark, None)))
                    .collect()
            }
            Item::File(stored) if retired.contains(&Retired::File(record_of(stored))) => {
                vec![file_mark(stored, false)]
            }
            Item::Entry(map, key) => {
                let unmark = |it: &Retired| match it {
                    Retired::Entry(it) if it.map == map.name() && it.key_digest == digest(key) => {
                        Some(mark_in_global(it, false))
                    }
                    _ => None,
                };
                retired.iter().filter_map(unmark).collect()
            }
            Item::File(_) => Vec::new(),
        }
    }

    /// The change that retires it, if it is a map entry.
    pub fn entry_retirement(&self, keeper: Option<Keeper>) -> Option<Change> {
        match self {
            Item::Entry(map, key) => {
                let record = RetiredEntry {
                    map: map.name().to_owned(),
                    key_digest: digest(key),
                    keeper,
                };
                Some(mark_in_global(&record, true))
            }
            _ => None,
        }
    }

    /// Whether it is a bind whose section is kept closed until its rules have come.
    pub fn is_in_held_section(&self, file: &Document) -> bool {
        let Item::Lines(key) = self else { return false };
        key.kind.accepts_clients
            && file.section(&key.place.section).is_some_and(|section| {
                section
                    .lines()
                    .any(|line| Mark::Held.is_on(line) && line.contains("disabled"))
            })
    }
}

pub(super) fn record_of(file: &StoredFile) -> RetiredFile {
    RetiredFile {
        kind: file.kind().noun().to_owned(),
        name: file.name().to_owned(),
    }
}

/// The key that `record` stands for, if the map has it on disk or in memory.
pub(super) fn key_of(record: &RetiredEntry, map: &MapView) -> Option<String> {
    let mut keys = map.all_entries().map(|(key, _)| key);
    keys.find(|key| digest(key) == record.key_digest).cloned()
}

/// Whether a retired entry has this value. Values are compared first, since a digest costs more.
pub(super) fn has_value(record: &RetiredEntry, map: &MapView, value: &str) -> bool {
    map.all_entries()
        .any(|(key, it)| it == value && digest(key) == record.key_digest)
}

pub(super) fn file_of(record: &RetiredFile) -> Option<StoredFile> {
    let kinds = [
        StorageKind::Certificates,
        StorageKind::Maps,
        StorageKind::General,
    ];
    let kind = kinds.into_iter().find(|kind| kind.noun() == record.kind)?;
    Some(StoredFile::new(kind, &record.name))
}

/// The change that says in `global` whether a stored file is retired.
pub(super) fn file_mark(file: &StoredFile, is_retired: bool) -> Change {
    mark_in_global(&record_of(file), is_retired)
}

/// The change that says in `global` whether the file or entry that `record` names is retired.
pub(super) fn mark_in_global(record: &impl serde::Serialize, is_retired: bool) -> Change {
    let value = serde_json::to_value(record).unwrap_or_default();
    Key::section(&GLOBAL, "").change(match is_retired {
        true => Action::Mark(Mark::Retired, value),
        false => Action::Unmark(Mark::Retired, Some(value)),
    })
}
