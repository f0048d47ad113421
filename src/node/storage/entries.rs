//! Queues the entries of maps that have several owners, so that they are written in batches.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::oneshot::{self, error::TryRecvError};

use super::change::PendingId;
use super::context::Context;
use super::entry_batch::{self, EntryChange, EntryResult, Saved};
use super::error::StorageError;
use super::pending::Undo;
use crate::dataplane::storage::StoredFile;
use crate::node::error::Error;
use crate::node::lock::lock;
use crate::node::operation::Operation;

/// Calls that Terraform starts together arrive within this.
const GATHER: Duration = Duration::from_millis(10);

/// The entries that wait for the write lock. Whoever gets it writes all those of its map, since
/// each write reads and sends the whole file.
pub struct EntryQueue {
    context: Arc<Context>,
    queue: Mutex<Vec<Queued>>,
}

struct Queued {
    map: StoredFile,
    change: EntryChange,
    reply: oneshot::Sender<EntryResult>,
}

impl EntryQueue {
    pub fn new(context: Arc<Context>) -> EntryQueue {
        EntryQueue {
            context,
            queue: Mutex::default(),
        }
    }

    pub async fn write(
        &self,
        operation: &Operation,
        map: &StoredFile,
        change: EntryChange,
    ) -> Result<Option<PendingId>, StorageError> {
        let (key, is_removal) = (change.key.clone(), change.value.is_none());
        let _key = self.context.locks.reserve(map, Some(&key)).await;
        match self.write_in_batch(map, change).await {
            Ok(Saved::Live) => Ok(None),
            Ok(Saved::AwaitsReload { old_value }) => {
                let undo = Undo::Entry {
                    map: map.clone(),
                    key,
                    old_value,
                    is_removal,
                };
                Ok(Some(self.context.pending.add(operation, undo).await))
            }
            Err(StorageError::Missing(_)) if is_removal => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Gives a key its old value again, after the reload that it waited for has failed.
    pub async fn restore(
        &self,
        map: &StoredFile,
        key: String,
        value: Option<String>,
    ) -> Result<(), StorageError> {
        let _guard = self.context.locks.exclusive_to_finish().await;
        entry_batch::restore(
            &self.context,
            map,
            &EntryChange {
                key,
                value,
                is_new: false,
            },
        )
        .await
    }

    /// Queues the entry, and writes the queue unless an earlier holder of the lock has.
    async fn write_in_batch(&self, map: &StoredFile, change: EntryChange) -> EntryResult {
        let (reply, mut answer) = oneshot::channel();
        lock(&self.queue).push(Queued {
            map: map.clone(),
            change,
            reply,
        });
        // An earlier holder may have written the entry, so its answer is read after Ctrl-C too.
        let mut guard = self.context.locks.exclusive_to_finish().await;
        loop {
            match answer.try_recv() {
                Ok(result) => return result,
                Err(TryRecvError::Closed) => return Err(Error::Interrupted.into()),
                Err(TryRecvError::Empty) => {
                    if let Err(error) = self.context.api.policy.pause(GATHER).await {
                        answer.close();
                        return Err(error.into());
                    }
                }
            }
            let (changes, replies): (Vec<_>, Vec<_>) = self
                .take(map)
                .into_iter()
                .map(|it| (it.change, it.reply))
                .unzip();
            let results = entry_batch::write(&self.context, &mut guard, map, &changes).await;
            for (reply, result) in replies.into_iter().zip(results) {
                // Nobody listens after a second Ctrl-C.
                let _ = reply.send(result);
            }
        }
    }

    fn take(&self, map: &StoredFile) -> Vec<Queued> {
        let mut queue = lock(&self.queue);
        queue.retain(|entry| !entry.reply.is_closed());
        queue.extract_if(.., |entry| entry.map == *map).collect()
    }
}
