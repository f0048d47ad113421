//! One entry of a map that has several owners.
//!
//! Files have no versions, so two writers can overwrite each other. HAProxy takes its commands one at a time, so the
//! running map decides: each writer changes it first, then edits the file until the two agree.
//!
//! The API's own `force_sync` would do that too, but it cuts every value in the file at its first space, drops the
//! comments, and empties the file before it writes, where a reload can find it so.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::Mutex;
use std::time::Duration;

use tokio::sync::oneshot::{self, error::TryRecvError};

use super::Storage;
use super::map_text::{by_key, first_word, value_of, with_entry};
use super::{Entries, MapContent, Previous, StorageError, StoredFile};
use crate::dataplane::storage::MapEdit;
use crate::node::error::Error;
use crate::node::lock::lock;
use crate::node::operation::Operation;

/// Long enough for another writer to get from its first request to its last.
const SETTLE: Duration = Duration::from_millis(300);
const MOST_ROUNDS: usize = 20;
/// Calls that Terraform starts together arrive within this.
const GATHER: Duration = Duration::from_millis(10);

/// The entries that wait for a turn. Whoever gets it writes all those of its map, since each look reads the whole map.
#[derive(Default)]
pub struct Queue(Mutex<Vec<Queued>>);

struct Queued {
    map: StoredFile,
    key: String,
    value: Option<String>,
    is_new: bool,
    reply: oneshot::Sender<Result<Route, StorageError>>,
}

/// How an entry takes effect.
enum Route {
    /// It went through the running map, and is saved.
    Runtime,
    /// It has yet to be written to the file.
    File {
        old_value: Option<String>,
        is_loaded: bool,
        is_mentioned: bool,
    },
}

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

impl Queue {
    fn take(&self, map: &StoredFile) -> Vec<Queued> {
        let mut queue = lock(&self.0);
        queue.retain(|entry| !entry.reply.is_closed());
        queue.extract_if(.., |entry| entry.map == *map).collect()
    }
}

impl Queued {
    fn wanted(&self) -> Wanted<'_> {
        Wanted {
            map: &self.map,
            key: &self.key,
            value: self.value.as_deref(),
        }
    }
}

impl Both {
    /// The keys on which the two disagree, each with its running value.
    fn differences(&self) -> BTreeSet<(String, Option<String>)> {
        let Some(running) = &self.running else {
            return BTreeSet::new();
        };
        let (stored, running) = (by_key(&self.stored.entries), by_key(running));
        let differs = |key: &&&str| {
            stored.get(*key).map(|value| first_word(value)) != running.get(*key).copied()
        };
        let keys = stored.keys().chain(running.keys()).filter(differs);
        keys.map(|key| {
            (
                key.to_string(),
                running.get(key).map(|word| word.to_string()),
            )
        })
        .collect()
    }

    fn runs(&self, wanted: Wanted) -> bool {
        self.running
            .as_ref()
            .is_some_and(|running| value_of(running, wanted.key) == wanted.value.map(first_word))
    }
}

impl Storage {
    async fn both(&self, map: &StoredFile) -> Result<Both, StorageError> {
        // The file is read first, so that the running map is never the older of the two.
        let text = self.map_text(map).await?;
        Ok(Both {
            stored: MapContent::parse(&text),
            text,
            running: self.running_map(map).await?,
        })
    }

    /// Changes the running map. False if only a reload can.
    async fn run_entry(
        &self,
        wanted: Wanted<'_>,
        running: Option<&Entries>,
    ) -> Result<bool, Error> {
        let Wanted { map, key, value } = wanted;
        let (mut tries, mut running) = (self.api.retries(), running.map(Cow::Borrowed));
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
            running = self.running_map(map).await?.map(Cow::Owned);
        }
        Ok(false)
    }

    /// Edits the file until it agrees with the running map, but for the `standing` differences.
    /// Gives the keys that are saved. The running map does not hold the other entries, as after a reload.
    async fn save_entries<'a>(
        &self,
        map: &StoredFile,
        mut entries: Vec<Wanted<'a>>,
        standing: &BTreeSet<(String, Option<String>)>,
    ) -> Result<BTreeSet<&'a str>, StorageError> {
        for _ in 0..MOST_ROUNDS {
            let now = self.both(map).await?;
            entries.retain(|wanted| now.runs(*wanted));
            let keys: BTreeSet<&str> = entries.iter().map(|wanted| wanted.key).collect();
            let differences = now.differences();
            let others: Vec<_> = differences
                .difference(standing)
                .filter(|(key, _)| !keys.contains(key.as_str()))
                .collect();
            let is_saved = |wanted: &Wanted| now.stored.value(wanted.key) == wanted.value;
            if entries.is_empty() || (others.is_empty() && entries.iter().all(is_saved)) {
                return Ok(keys);
            }
            let mut text = entries.iter().fold(now.text, |text, wanted| {
                with_entry(&text, wanted.key, wanted.value)
            });
            for (key, word) in others {
                let whole = self
                    .api
                    .retrying(|| self.api.client.running_value(map, key))
                    .await?;
                let whole = whole.filter(|whole| Some(first_word(whole)) == word.as_deref());
                text = with_entry(&text, key, whole.as_deref().or(word.as_deref()));
            }
            self.overwrite(map, &text).await?;
        }
        Err(StorageError::Contended(map.clone()))
    }

    /// Takes as many of the entries as it can through the running map. Their keys are distinct.
    async fn run_entries(
        &self,
        map: &StoredFile,
        entries: &[Queued],
    ) -> Result<Vec<Result<Route, StorageError>>, StorageError> {
        let (usage, now) = tokio::join!(self.usage(), self.both(map));
        let (usage, mut now) = (usage?, now?);
        // A difference that lasts is no write under way but somebody's choice, such as an edit that awaits a reload.
        let mut standing = now.differences();
        if !standing.is_empty() {
            self.api.policy.pause(SETTLE).await?;
            now = self.both(map).await?;
            standing = &standing & &now.differences();
        }
        let (is_ordered, is_mentioned) = (
            now.stored.ordered || usage.takes_first_match(map),
            usage.mentions(map),
        );
        let mut ran = Vec::new();
        for entry in entries {
            ran.push(match entry.is_new {
                true if now.stored.value(&entry.key).is_some() => Err(StorageError::KeyExists {
                    map: map.clone(),
                    key: entry.key.clone(),
                }),
                true if is_ordered => Err(StorageError::OrderMatters(map.clone())),
                _ => self
                    .run_entry(entry.wanted(), now.running.as_ref())
                    .await
                    .map_err(Into::into),
            });
        }
        let running = entries
            .iter()
            .zip(&ran)
            .filter(|(_, ran)| matches!(ran, Ok(true)));
        let running: Vec<Wanted> = running.map(|(entry, _)| entry.wanted()).collect();
        let saved = if running.is_empty() {
            Ok(BTreeSet::new())
        } else {
            self.save_entries(map, running, &standing).await
        };
        let route = |(Queued { key, .. }, ran): (&Queued, Result<bool, StorageError>)| {
            if ran? && saved.as_ref().map_err(Clone::clone)?.contains(key.as_str()) {
                return Ok(Route::Runtime);
            }
            let old_value = now.stored.value(key).map(str::to_owned);
            Ok(Route::File {
                old_value,
                is_loaded: now.running.is_some(),
                is_mentioned,
            })
        };
        Ok(entries.iter().zip(ran).map(route).collect())
    }
}

impl Storage {
    pub(super) async fn write_entry(
        &self,
        operation: &Operation,
        map: &StoredFile,
        key: &str,
        value: Option<&str>,
        is_new: bool,
    ) -> Result<(), StorageError> {
        let (link, wanted) = (self, Wanted { map, key, value });
        for round in 0..MOST_ROUNDS {
            match self
                .try_entry(operation, wanted, is_new && round == 0)
                .await
            {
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

    /// Queues the entry, and writes the queue unless an earlier turn has. Gives the turn too.
    async fn route_entry(
        &self,
        wanted: Wanted<'_>,
        is_new: bool,
    ) -> Result<(Route, impl Send), StorageError> {
        let (Wanted { map, key, value }, storage) = (wanted, self);
        let (reply, mut answer) = oneshot::channel();
        let entry = Queued {
            map: map.clone(),
            key: key.to_owned(),
            value: value.map(str::to_owned),
            is_new,
            reply,
        };
        lock(&storage.entries.0).push(entry);
        let turn = storage.turns.all.write().await;
        loop {
            match answer.try_recv() {
                Ok(route) => return Ok((route?, turn)),
                Err(TryRecvError::Closed) => return Err(Error::Interrupted.into()),
                Err(TryRecvError::Empty) => self.api.policy.pause(GATHER).await?,
            }
            let entries = storage.entries.take(map);
            let routes = self.run_entries(map, &entries).await;
            let routes =
                routes.unwrap_or_else(|error| entries.iter().map(|_| Err(error.clone())).collect());
            for (entry, route) in entries.into_iter().zip(routes) {
                // Nobody listens after a second Ctrl-C.
                let _ = entry.reply.send(route);
            }
        }
    }

    /// True if the entry went through the running map, and false if it was only written to the file.
    async fn try_entry(
        &self,
        operation: &Operation,
        wanted: Wanted<'_>,
        is_new: bool,
    ) -> Result<bool, StorageError> {
        let (Wanted { map, key, value }, link) = (wanted, self);
        let _key = self.turns.reserve(map, Some(key)).await;
        let (route, _turn) = self.route_entry(wanted, is_new).await?;
        let Route::File {
            old_value,
            is_loaded,
            is_mentioned,
        } = route
        else {
            return Ok(true);
        };

        let text = link.map_text(map).await?;
        let new_text = with_entry(&text, key, value);
        link.overwrite(map, &new_text).await?;
        if !is_loaded && !is_mentioned {
            return Ok(false);
        }
        let previous = || Previous(with_entry(&text, key, old_value.as_deref()));
        self.reload_if_sound(operation, map, &new_text, Some(previous()))
            .await?;
        // Left to a later reload, this entry would be taken by the next for a difference to mend.
        if is_loaded && let Err(error) = operation.await_live().await {
            return Err(self.take_back(map, &previous(), error).await.into());
        }
        Ok(false)
    }
}
