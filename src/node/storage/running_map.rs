//! Brings a map in the running HAProxy in line with its file. No entry that stays is ever
//! missing, since the map is edited and never replaced.

use std::borrow::Cow;

use super::map_text::{Entries, by_key, first_word, value_of};
use crate::dataplane::storage::{MapEdit, StoredFile};
use crate::node::error::Error;
use crate::node::retry::RetryingClient;

/// Beyond this many edits that take a request each, one reload is the smaller disturbance.
pub const MOST_EDITS: usize = 500;

/// More new entries than this are sent many to a request, so there may be any number of them.
const MOST_SINGLE_ADDITIONS: usize = 16;

/// One map in HAProxy's memory, under the API's spelling of its path.
pub struct RunningMap<'a> {
    pub api: &'a RetryingClient,
    pub map: &'a StoredFile,
}

impl RunningMap<'_> {
    /// Each key with the first word of its value, or `None` if the API finds no such map.
    pub async fn entries(&self) -> Result<Option<Entries>, Error> {
        self.api
            .retrying(|| self.api.client.running_map(self.map))
            .await
    }

    /// Sets or removes one key, where `listed` is the map's last listing. It gives false if that
    /// needs a reload. A true must still be confirmed by a new listing.
    pub async fn set(
        &self,
        key: &str,
        value: Option<&str>,
        listed: &Entries,
    ) -> Result<bool, Error> {
        let (mut tries, mut running) = (self.api.retries(), Some(Cow::Borrowed(listed)));
        while let Some(listed) = &running {
            let edit = match (value, value_of(listed, key).is_some()) {
                (None, false) => return Ok(true),
                (None, true) => MapEdit::Delete { key },
                (Some(value), false) => MapEdit::Add { key, value },
                (Some(value), true) => MapEdit::Set { key, value },
            };
            if !edit.is_possible() {
                break;
            }
            match self.send_edits(&[edit], listed).await {
                Ok(is_sent) => return Ok(is_sent),
                Err(error) => tries.wait(error).await?,
            }
            running = self.entries().await?.map(Cow::Owned);
        }
        Ok(false)
    }

    /// Takes the running map from `old` to `new`. It gives false if that needs a reload.
    pub async fn converge(
        &self,
        old: &Entries,
        new: &Entries,
        ordered: bool,
    ) -> Result<bool, Error> {
        let (mut tries, mut known) = (self.api.retries(), Cow::Borrowed(old));
        loop {
            let Some(running) = self.entries().await? else {
                return Ok(false);
            };
            let Some(edits) = edits(&running, &known, new, ordered) else {
                return Ok(false);
            };
            // Adding is not safe to repeat, so the edits are worked out again after a lost reply.
            match self.send_edits(&edits, &running).await {
                Ok(false) => return Ok(false),
                Ok(true) => break,
                Err(error) => tries.wait(error).await?,
            }
            // Those of the additions that the next listing shows are ours, and need no second edit.
            let added = edits.iter().filter_map(addition);
            let added = added.map(|(key, value)| (key.to_owned(), value.to_owned()));
            known.to_mut().splice(..0, added);
        }
        Ok(self
            .entries()
            .await?
            .is_some_and(|running| shows(&running, new, ordered)))
    }

    /// Gives false if an edit was refused, unless a later listing can show whether it took.
    async fn send_edits(&self, edits: &[MapEdit<'_>], running: &Entries) -> Result<bool, Error> {
        let additions = Vec::from_iter(edits.iter().filter_map(addition));
        let is_in_bulk = additions.len() > MOST_SINGLE_ADDITIONS;
        let append = self.api.client.append_to_running_map(self.map, &additions);
        if is_in_bulk && !append.await? {
            return Ok(false);
        }
        let is_left = |edit: &&MapEdit| !is_in_bulk || addition(edit).is_none();
        for edit in edits.iter().filter(is_left) {
            let shows_later = || match edit {
                MapEdit::Set { key, value } => value_of(running, key) != Some(first_word(value)),
                MapEdit::Add { .. } | MapEdit::Delete { .. } => false,
            };
            if !self.api.client.edit_running_map(self.map, *edit).await? && !shows_later() {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

/// The key and the value, if the edit adds an entry.
fn addition<'a>(edit: &MapEdit<'a>) -> Option<(&'a str, &'a str)> {
    match *edit {
        MapEdit::Add { key, value } => Some((key, value)),
        MapEdit::Set { .. } | MapEdit::Delete { .. } => None,
    }
}

/// The edits that turn `running` into `new`, if the runtime can make them.
/// `old` has the values in full.
pub fn edits<'a>(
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
    // Removals come last, so that a key that is renamed never matches nothing.
    edits.extend(gone.into_iter().map(|key| MapEdit::Delete { key }));
    let single_edits = edits.iter().filter(|edit| addition(edit).is_none()).count();
    (order_holds && single_edits <= MOST_EDITS && edits.iter().all(MapEdit::is_possible))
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
