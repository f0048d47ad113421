//! One entry of a map that has several owners.
//!
//! Files have no versions, so two writers can overwrite each other. HAProxy takes its commands one at a time, so the
//! running map decides: each writer changes it first, then edits the file until the two agree.
//!
//! The API's own `force_sync` would do that too, but it cuts every value in the file at its first space, drops the
//! comments, and empties the file before it writes, where a reload can find it so.

use std::collections::BTreeSet;
use std::time::Duration;

use super::map_text::{by_key, first_word, with_entry};
use super::{Entries, MapContent, Previous, StorageError, StoredFile};
use crate::dataplane::storage::MapEdit;
use crate::node::{Error, Link, Operation};

/// Long enough for another writer to get from its first request to its last.
const SETTLE: Duration = Duration::from_millis(300);
const MOST_ROUNDS: usize = 20;

/// One key as it is to be. With no value, it is to be absent.
#[derive(Clone, Copy)]
struct Wanted<'a> {
    map: &'a StoredFile,
    key: &'a str,
    value: Option<&'a str>,
}

/// The file, and the running map if there is one.
struct Both {
    text: String,
    stored: MapContent,
    running: Option<Entries>,
}

impl Both {
    /// The keys on which the two disagree, each with its running value.
    fn differences(&self) -> BTreeSet<(String, Option<String>)> {
        let Some(running) = &self.running else { return BTreeSet::new() };
        let (stored, running) = (by_key(&self.stored.entries), by_key(running));
        let differs = |key: &&&str| stored.get(*key).map(|value| first_word(value)) != running.get(*key).copied();
        let keys = stored.keys().chain(running.keys()).filter(differs);
        keys.map(|key| (key.to_string(), running.get(key).map(|word| word.to_string()))).collect()
    }

    fn runs(&self, wanted: Wanted) -> bool {
        self.running
            .as_ref()
            .is_some_and(|running| by_key(running).get(wanted.key).copied() == wanted.value.map(first_word))
    }
}

impl Link {
    async fn both(&self, map: &StoredFile) -> Result<Both, StorageError> {
        // The file is read first, so that the running map is never the older of the two.
        let text = self.map_text(map).await?;
        Ok(Both { stored: MapContent::parse(&text), text, running: self.running_map(map).await? })
    }

    /// Changes the running map. False if only a reload can.
    async fn run_entry(&self, wanted: Wanted<'_>, mut running: Option<Entries>) -> Result<bool, Error> {
        let Wanted { map, key, value } = wanted;
        let mut tries = self.tries();
        while let Some(listed) = &running {
            let edit = match (value, listed.iter().any(|(found, _)| found == key)) {
                (None, false) => return Ok(true),
                (None, true) => MapEdit::Delete { key },
                (Some(value), false) => MapEdit::Add { key, value },
                (Some(value), true) => MapEdit::Set { key, value },
            };
            if !edit.is_possible() {
                break;
            }
            match self.send_edits(map, &[edit], listed).await {
                Ok(sent) => return Ok(sent),
                Err(error) => tries.wait(error).await?,
            }
            running = self.running_map(map).await?;
        }
        Ok(false)
    }

    /// Edits the file until it agrees with the running map, but for the `standing` differences.
    /// False if the running map does not hold the entry, as after a reload.
    async fn save_entry(
        &self,
        wanted: Wanted<'_>,
        standing: &BTreeSet<(String, Option<String>)>,
    ) -> Result<bool, StorageError> {
        for _ in 0..MOST_ROUNDS {
            let now = self.both(wanted.map).await?;
            if !now.runs(wanted) {
                return Ok(false);
            }
            let differences = now.differences();
            let others: Vec<_> = differences.difference(standing).filter(|(key, _)| key != wanted.key).collect();
            if others.is_empty() && now.stored.value(wanted.key) == wanted.value {
                return Ok(true);
            }
            let mut text = with_entry(&now.text, wanted.key, wanted.value);
            for (key, word) in others {
                let whole = self.patiently(|| self.client.running_value(wanted.map, key)).await?;
                let whole = whole.filter(|whole| Some(first_word(whole)) == word.as_deref());
                text = with_entry(&text, key, whole.as_deref().or(word.as_deref()));
            }
            self.overwrite(wanted.map, &text).await?;
        }
        Err(StorageError::Contended(wanted.map.clone()))
    }
}

impl Operation<'_> {
    pub(super) async fn write_entry(
        &self,
        map: &StoredFile,
        key: &str,
        value: Option<&str>,
        is_new: bool,
    ) -> Result<(), StorageError> {
        let (link, wanted) = (&self.node.link, Wanted { map, key, value });
        for round in 0..MOST_ROUNDS {
            match self.try_entry(wanted, is_new && round == 0).await {
                Err(StorageError::Missing(_)) if value.is_none() => return Ok(()),
                Err(error) => return Err(error),
                Ok(true) => return Ok(()),
                // With no running map to decide, all that can be done is to look again once others have written.
                Ok(false) => tokio::time::sleep(SETTLE).await,
            }
            let now = link.both(map).await?;
            if now.stored.value(key) == value && (now.running.is_none() || now.runs(wanted)) {
                return Ok(());
            }
        }
        Err(StorageError::Contended(map.clone()))
    }

    /// True if the entry went through the running map, and false if it was only written to the file.
    async fn try_entry(&self, wanted: Wanted<'_>, is_new: bool) -> Result<bool, StorageError> {
        let Wanted { map, key, value } = wanted;
        let (link, _turn) = (&self.node.link, self.storage_turn().await?);
        let usage = link.usage().await?;
        let mut now = link.both(map).await?;
        // A difference that lasts is no write under way but somebody's choice, such as an edit that awaits a reload.
        let mut standing = now.differences();
        if !standing.is_empty() {
            link.patience.pause(SETTLE).await?;
            now = link.both(map).await?;
            standing = &standing & &now.differences();
        }
        if is_new && now.stored.value(key).is_some() {
            return Err(StorageError::KeyExists { map: map.clone(), key: key.to_owned() });
        }
        if is_new && (now.stored.ordered || usage.takes_first_match(map)) {
            return Err(StorageError::OrderMatters(map.clone()));
        }
        if link.run_entry(wanted, now.running.clone()).await? && link.save_entry(wanted, &standing).await? {
            return Ok(true);
        }

        let text = link.map_text(map).await?;
        link.overwrite(map, &with_entry(&text, key, value)).await?;
        if now.running.is_none() && !usage.mentions(map) {
            return Ok(false);
        }
        let previous = || Previous(with_entry(&text, key, now.stored.value(key)));
        self.reload_if_sound(map, Some(previous())).await?;
        // Left to a later reload, this entry would be taken by the next for a difference to mend.
        if now.running.is_some()
            && let Err(error) = self.live().await
        {
            return Err(self.node.take_back(map, &previous(), error).await.into());
        }
        Ok(false)
    }
}
