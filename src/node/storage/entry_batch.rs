//! Writes some entries of one map under its lock: first to the file, then to the running HAProxy.
//!
//! In that order an entry that cannot be saved is never live. The API's own `force_sync` is not
//! used, since it cuts every value in the file at its first space and drops the comments.

use std::sync::Arc;

use super::context::Context;
use super::disk::FileState;
use super::error::{Aftermath, StorageError};
use super::judge::{FileChange, Judgement};
use super::locks::WriteGuard;
use super::map_lock::MapLock;
use super::map_text::{MapContent, first_word, value_of, with_entry};
use super::references::References;
use super::running_map::RunningMap;
use crate::dataplane::{self, storage::StoredFile};
use crate::node::error::Error;

/// One key as it is to be.
pub struct EntryChange {
    pub key: String,
    /// With no value, the key is removed.
    pub value: Option<String>,
    /// The map must not have the key yet.
    pub is_new: bool,
}

/// What became of an entry that is in the file.
#[derive(Clone)]
pub enum Saved {
    /// The running map has it too, or HAProxy does not use the map.
    Live,
    AwaitsReload {
        old_value: Option<String>,
    },
}

pub type EntryResult = Result<Saved, StorageError>;

struct Batch<'a, 'g> {
    guard: &'a mut WriteGuard<'g>,
    context: &'a Context,
    map: &'a StoredFile,
    lock: MapLock<'a>,
}

/// The map and the configuration before a batch.
struct Start {
    file: Vec<u8>,
    stored: MapContent,
    configurations: Arc<Vec<References>>,
}

/// Gives one result for each change. The keys must be distinct.
pub async fn write(
    context: &Context,
    guard: &mut WriteGuard<'_>,
    map: &StoredFile,
    changes: &[EntryChange],
) -> Vec<EntryResult> {
    let results = async {
        let lock = MapLock::acquire(&context.api, &context.disk, map).await?;
        let mut batch = Batch {
            guard,
            context,
            map,
            lock,
        };
        let results = batch.write_all(changes).await;
        batch.lock.release().await;
        results
    };
    results
        .await
        .unwrap_or_else(|error| vec![Err(error); changes.len()])
}

/// Writes one key's old value with no check, since HAProxy ran with that value before.
pub async fn restore(
    context: &Context,
    map: &StoredFile,
    old: &EntryChange,
) -> Result<(), StorageError> {
    let lock = MapLock::acquire(&context.api, &context.disk, map).await?;
    let write = async {
        let file = edited(&context.disk.content(map).await?, &[old]);
        context.disk.overwrite(map, &file).await?;
        let running = RunningMap {
            api: &context.api,
            map,
        };
        if let Some(listed) = running.entries().await? {
            running.set(&old.key, old.value.as_deref(), &listed).await?;
        }
        Ok(())
    };
    let result = write.await;
    lock.release().await;
    result
}

fn edited(file: &[u8], changes: &[&EntryChange]) -> Vec<u8> {
    let edit = |file: Vec<u8>, change: &&EntryChange| {
        with_entry(&file, &change.key, change.value.as_deref())
    };
    changes.iter().fold(file.to_vec(), edit)
}

impl Start {
    fn refusal(&self, map: &StoredFile, change: &EntryChange) -> Option<StorageError> {
        if !change.is_new {
            return None;
        }
        if self.stored.value(&change.key).is_some() {
            return Some(StorageError::KeyExists {
                map: map.clone(),
                key: change.key.clone(),
            });
        }
        let is_ordered = self.stored.ordered
            || self
                .configurations
                .iter()
                .any(|it| it.takes_first_match(map));
        is_ordered.then(|| StorageError::OrderMatters(map.clone()))
    }
}

impl Batch<'_, '_> {
    async fn write_all(
        &mut self,
        changes: &[EntryChange],
    ) -> Result<Vec<EntryResult>, StorageError> {
        let start = self.read().await?;
        let refusals: Vec<_> = changes
            .iter()
            .map(|change| start.refusal(self.map, change))
            .collect();
        let allowed: Vec<_> = changes
            .iter()
            .zip(&refusals)
            .filter(|(_, refusal)| refusal.is_none())
            .map(|(change, _)| change)
            .collect();
        let results = match self.write_together(&start, &allowed).await {
            Ok(saved) => saved.into_iter().map(Ok).collect(),
            Err(StorageError::Rejected {
                aftermath: Aftermath::PutBack,
                ..
            }) if allowed.len() > 1 => self.write_each(&allowed).await,
            Err(error) => vec![Err(error); allowed.len()],
        };
        let mut results = results.into_iter();
        Ok(refusals
            .into_iter()
            .filter_map(|refusal| refusal.map(Err).or_else(|| results.next()))
            .collect())
    }

    /// Writes the entries one at a time, so that a bad one fails alone.
    async fn write_each(&mut self, changes: &[&EntryChange]) -> Vec<EntryResult> {
        let mut results = Vec::new();
        for change in changes {
            let written = match self.read().await {
                Ok(start) => self.write_together(&start, &[change]).await,
                Err(error) => Err(error),
            };
            match written {
                Ok(saved) => results.extend(saved.into_iter().map(Ok)),
                Err(error) => results.push(Err(error)),
            }
        }
        results
    }

    async fn read(&self) -> Result<Start, StorageError> {
        let (file, configurations) = tokio::join!(
            self.context.disk.content(self.map),
            self.context.checker.configurations()
        );
        let file = file?;
        Ok(Start {
            stored: MapContent::parse(&file),
            file,
            configurations: configurations?,
        })
    }

    /// Writes all of the entries or none.
    async fn write_together(
        &mut self,
        start: &Start,
        changes: &[&EntryChange],
    ) -> Result<Vec<Saved>, StorageError> {
        if changes.is_empty() {
            return Ok(Vec::new());
        }
        let (context, map) = (self.context, self.map);
        let file = edited(&start.file, changes);
        self.lock.renew().await?;
        context.disk.overwrite(map, &file).await?;
        let written = FileChange {
            file: map.clone(),
            before: FileState::Holds(start.file.clone()),
            after: FileState::Holds(file),
        };
        let result = self.make_live(start, changes, &written).await;
        if result.is_err() {
            self.restore_running(start, changes).await;
        }
        result
    }

    /// Sends the entries to the running map. HAProxy judges the file if any has to await a reload.
    async fn make_live(
        &mut self,
        start: &Start,
        changes: &[&EntryChange],
        written: &FileChange,
    ) -> Result<Vec<Saved>, StorageError> {
        let (context, map) = (self.context, self.map);
        let taken = self.run(changes).await;
        let are_live = match taken {
            Ok(Some(taken)) if !context.has_other_copy(map).await => taken,
            Ok(Some(_)) => vec![false; changes.len()],
            Ok(None) => {
                vec![!context.may_be_loaded(map, &start.configurations).await; changes.len()]
            }
            Err(cause) => {
                self.renew_to_undo().await?;
                return Err(written.abandon(&context.disk, cause).await.into());
            }
        };
        if are_live.contains(&false) {
            self.renew_to_undo().await?;
            if let Judgement::Refused {
                complaint,
                is_undone,
            } = context.judge(written, self.guard).await?
            {
                // The map's other lines have other owners, so none of its lines is quoted.
                return Err(StorageError::Rejected {
                    file: map.clone(),
                    alerts: complaint.alerts(None),
                    aftermath: if is_undone {
                        Aftermath::PutBack
                    } else {
                        Aftermath::StillThere
                    },
                });
            }
        }
        let saved = |(change, is_live): (&&EntryChange, bool)| {
            let old_value = start.stored.value(&change.key).map(str::to_owned);
            if is_live {
                Saved::Live
            } else {
                Saved::AwaitsReload { old_value }
            }
        };
        Ok(changes.iter().zip(are_live).map(saved).collect())
    }

    /// Fails unless the lock is still ours, since the old file lacks what a later holder wrote.
    async fn renew_to_undo(&mut self) -> Result<(), Error> {
        let cause = match self.lock.renew().await {
            Ok(()) => return Ok(()),
            Err(StorageError::Node(error)) => error,
            Err(_) => dataplane::Error::Conflict.into(),
        };
        Err(Error::NotLive(cause.into()))
    }

    /// Tells for each entry whether the running map has taken it. It gives `None` with no such map.
    async fn run(&self, changes: &[&EntryChange]) -> Result<Option<Vec<bool>>, Error> {
        let running = RunningMap {
            api: &self.context.api,
            map: self.map,
        };
        let Some(before) = running.entries().await? else {
            return Ok(None);
        };
        let mut sent = Vec::new();
        for change in changes {
            sent.push(
                running
                    .set(&change.key, change.value.as_deref(), &before)
                    .await?,
            );
        }
        let after = running.entries().await?.unwrap_or_default();
        let is_taken = |(change, is_sent): (&&EntryChange, bool)| {
            is_sent && value_of(&after, &change.key) == change.value.as_deref().map(first_word)
        };
        Ok(Some(changes.iter().zip(sent).map(is_taken).collect()))
    }

    /// Takes a failed batch out of the running map. What this cannot mend shows in the next plan.
    async fn restore_running(&self, start: &Start, changes: &[&EntryChange]) {
        let running = RunningMap {
            api: &self.context.api,
            map: self.map,
        };
        let Ok(Some(listed)) = running.entries().await else {
            return;
        };
        for change in changes {
            let old_value = start.stored.value(&change.key);
            if let Err(error) = running.set(&change.key, old_value, &listed).await {
                tracing::warn!(%error, "an entry stays in the running {}", self.map);
            }
        }
    }
}
