//! Replacing a whole map: the file in one step, then the running map by its differences.

use super::Storage;
use super::map_text::{by_key, first_word, value_of};
use super::{Entries, MapContent, Previous, StorageError, StoredFile};
use crate::dataplane::storage::MapEdit;
use crate::node::error::Error;
use crate::node::operation::Operation;

/// Each edit is a request. Beyond this many, one reload is the smaller disturbance.
const MOST_EDITS: usize = 500;

impl Storage {
    pub(super) async fn running_map(&self, map: &StoredFile) -> Result<Option<Entries>, Error> {
        self.api.retrying(|| self.api.client.running_map(map)).await
    }

    pub(super) async fn map_text(&self, map: &StoredFile) -> Result<String, StorageError> {
        Ok(String::from_utf8_lossy(&self.content(map).await?).into_owned())
    }

    /// Takes the running map from `old` to `new`. False if that needs a reload.
    async fn converge(
        &self,
        map: &StoredFile,
        old: &Entries,
        new: &Entries,
        ordered: bool,
    ) -> Result<bool, Error> {
        let mut tries = self.api.retries();
        loop {
            let Some(running) = self.running_map(map).await? else {
                return Ok(false);
            };
            let Some(edits) = edits(&running, old, new, ordered) else {
                return Ok(false);
            };
            // Adding is not safe to repeat, so after a lost reply the differences are worked out again.
            match self.send_edits(map, &edits, &running).await {
                Ok(false) => return Ok(false),
                Ok(true) => break,
                Err(error) => tries.wait(error).await?,
            }
        }
        Ok(self
            .running_map(map)
            .await?
            .is_some_and(|running| shows(&running, new, ordered)))
    }

    /// False if an edit was refused, or may have been without a listing being able to show it.
    pub(super) async fn send_edits(
        &self,
        map: &StoredFile,
        edits: &[MapEdit<'_>],
        running: &Entries,
    ) -> Result<bool, Error> {
        for edit in edits {
            let shows_later = || matches!(edit, MapEdit::Set { key, value } if value_of(running, key) != Some(first_word(value)));
            if !self.api.client.edit_running_map(map, *edit).await? && !shows_later() {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

/// The edits that turn `running` into `new`, if the runtime can make them. `old` has the values in full.
fn edits<'a>(
    running: &'a Entries,
    old: &Entries,
    new: &'a Entries,
    ordered: bool,
) -> Option<Vec<MapEdit<'a>>> {
    let (live, before, wanted) = (by_key(running), by_key(old), by_key(new));
    let mut edits = Vec::new();
    for (key, value) in new {
        match live.get(key.as_str()) {
            None => edits.push(MapEdit::Add { key, value }),
            Some(word)
                if *word == first_word(value)
                    && before.get(key.as_str()) == Some(&value.as_str()) => {}
            Some(_) => edits.push(MapEdit::Set { key, value }),
        }
    }
    let (kept, gone): (Vec<_>, Vec<_>) = running
        .iter()
        .map(|(key, _)| key)
        .partition(|key| wanted.contains_key(key.as_str()));
    // A new entry always goes last.
    let order_holds = !ordered || new.iter().map(|(key, _)| key).take(kept.len()).eq(kept);
    // Last, so that a key that is renamed never matches nothing.
    edits.extend(gone.into_iter().map(|key| MapEdit::Delete { key }));
    (order_holds && edits.len() <= MOST_EDITS && edits.iter().all(MapEdit::is_possible))
        .then_some(edits)
}

fn shows(running: &Entries, wanted: &Entries, ordered: bool) -> bool {
    let [running, wanted] = [running, wanted].map(|entries| {
        let mut listed: Vec<_> = entries
            .iter()
            .map(|(key, value)| (key, first_word(value)))
            .collect();
        if !ordered {
            listed.sort_unstable();
        }
        listed
    });
    running == wanted
}

impl Storage {
    /// Gives what to put back, if the new entries wait for a reload.
    pub(super) async fn replace_map(
        &self,
        operation: &Operation,
        map: &StoredFile,
        new: &MapContent,
    ) -> Result<Option<Previous>, StorageError> {
        let (link, _turn) = (self, self.storage_turn().await?);
        let (text, usage) = tokio::join!(link.map_text(map), link.usage());
        let (text, usage) = (text?, usage?);
        let old = MapContent::parse(&text).entries;
        let ordered = new.ordered || usage.takes_first_match(map);
        // The file comes first, so that a reload at any moment brings the new entries.
        let new_text = new.text();
        link.overwrite(map, &new_text).await?;
        if link.converge(map, &old, &new.entries, ordered).await? {
            return Ok(None);
        }
        if !usage.mentions(map) && link.running_map(map).await?.is_none() {
            return Ok(None);
        }
        // The line break keeps an empty file from being an empty body.
        let previous = Previous(if text.is_empty() { "\n".into() } else { text });
        let result = self
            .reload_if_sound(operation, map, &new_text, Some(previous))
            .await;
        // The entries before the bad one may be live already.
        if result.is_err()
            && !link
                .converge(map, &new.entries, &old, ordered)
                .await
                .unwrap_or(false)
        {
            operation.require_reload();
        }
        result
    }
}
