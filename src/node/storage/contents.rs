//! What the maps and lists that decide routes hold before some changes, and would hold after them.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use super::running_list::patterns;
use super::{Content, Entries, MapView, Storage, StorageChange, StorageKind, StoredFile};
use crate::config::way::Stored;
use crate::node::error::Error;

/// A change to a stored file.
pub type StoredChange<'a> = (&'a StoredFile, &'a StorageChange);

/// Stored files as they are now, by name.
#[derive(Default)]
pub struct Contents {
    maps: HashMap<String, Arc<MapView>>,
    lists: HashMap<String, String>,
}

impl Contents {
    /// Reads the maps of these names, and the files that `changes` replace.
    pub async fn read(
        storage: &Storage,
        maps: &BTreeSet<&str>,
        changes: &[StoredChange<'_>],
    ) -> Result<Contents, Error> {
        let (mut contents, mut names) = (Contents::default(), maps.clone());
        let is_replaced = |it: &&StoredChange| matches!(it.1, StorageChange::Replace { .. });
        for (file, _) in changes.iter().filter(is_replaced) {
            if file.kind() == StorageKind::Maps {
                names.insert(file.name());
            } else if let Some(text) = storage.stored_text(file).await? {
                contents.lists.insert(file.name().to_owned(), text);
            }
        }
        for name in names {
            let view = storage
                .map(&StoredFile::new(StorageKind::Maps, name))
                .await?;
            contents.maps.extend(view.map(|it| (name.to_owned(), it)));
        }
        Ok(contents)
    }

    /// What the files hold before the changes, and after them.
    pub fn sides<'a>(&'a self, changes: &[StoredChange<'a>]) -> [Stored<'a>; 2] {
        let [mut before, mut after] = [(); 2].map(|()| {
            let maps = self.maps.iter();
            Stored {
                maps: maps
                    .map(|(name, it)| (&**name, pairs(&it.stored.entries)))
                    .collect(),
                surplus: Vec::new(),
            }
        });
        for (file, change) in changes {
            let name = file.name();
            if let Some(entries) = after.maps.get_mut(name) {
                make(change, entries);
            }
            let (drops, adds) = self.drops_and_adds(name, change);
            before.surplus.extend(drops.then_some((name, "(dropped)")));
            after.surplus.extend(adds.then_some((name, "(added)")));
        }
        [before, after]
    }

    /// Whether a change takes any entry or pattern out of its file, and whether it puts any in.
    fn drops_and_adds(&self, name: &str, change: &StorageChange) -> (bool, bool) {
        let content = match change {
            StorageChange::Replace { content, .. } => content,
            StorageChange::AddEntry { .. } => return (false, true),
            StorageChange::SetEntry { .. } => return (true, true),
            StorageChange::DeleteEntry { .. } => return (true, false),
            StorageChange::Create(_) | StorageChange::Delete { .. } => return (false, false),
        };
        match (content, self.maps.get(name), self.lists.get(name)) {
            (Content::Map(new), Some(old), _) => {
                let [old, new] = [&old.stored, new].map(|it| HashSet::<_>::from_iter(&it.entries));
                (!old.is_subset(&new), !new.is_subset(&old))
            }
            (Content::Bytes(new), _, Some(old)) => {
                let [old, new] = [old.as_bytes(), new].map(|it| patterns(it).unwrap_or_default());
                (!old.is_subset(&new), !new.is_subset(&old))
            }
            _ => (false, false),
        }
    }
}

fn pairs(entries: &Entries) -> Vec<(&str, &str)> {
    Vec::from_iter(entries.iter().map(|(key, value)| (&**key, &**value)))
}

fn make<'a>(change: &'a StorageChange, entries: &mut Vec<(&'a str, &'a str)>) {
    match change {
        StorageChange::Replace {
            content: Content::Map(map),
            ..
        } => *entries = pairs(&map.entries),
        StorageChange::AddEntry { key, value } | StorageChange::SetEntry { key, value } => {
            match entries.iter_mut().find(|(its_key, _)| its_key == key) {
                Some((_, its_value)) => *its_value = value,
                None => entries.push((key, value)),
            }
        }
        StorageChange::DeleteEntry { key } => entries.retain(|(its_key, _)| its_key != key),
        _ => {}
    }
}
