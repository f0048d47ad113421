//! The changes that are on disk and wait for a reload, kept so that they can be taken back.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use tokio::time::Instant;

use super::change::PendingId;
use super::judge::FileChange;
use crate::dataplane::storage::StoredFile;
use crate::node::lock::lock;
use crate::node::operation::Operation;
use crate::node::runtime::Monitor;

/// How a change is taken back.
pub enum Undo {
    File(FileChange),
    /// Only this key is set back, since other owners may have written to the map meanwhile.
    Entry {
        map: StoredFile,
        key: String,
        old_value: Option<String>,
        is_removal: bool,
    },
}

pub struct Pending {
    pub id: PendingId,
    pub undo: Undo,
    /// The worker that ran when the change was made. Any later one has loaded the change.
    worker: Option<u64>,
}

/// The changes of this run that have asked for a reload.
pub struct PendingChanges {
    monitor: Arc<Monitor>,
    next_id: AtomicU64,
    changes: Mutex<Vec<Pending>>,
}

impl PendingChanges {
    pub fn new(monitor: Arc<Monitor>) -> PendingChanges {
        PendingChanges {
            monitor,
            next_id: AtomicU64::new(0),
            changes: Mutex::default(),
        }
    }

    /// Has the apply's next reload load a change.
    pub async fn add(&self, operation: &Operation, undo: Undo) -> PendingId {
        let id = PendingId(self.next_id.fetch_add(1, Ordering::Relaxed));
        let worker = self.worker().await;
        lock(&self.changes).push(Pending { id, undo, worker });
        operation.require_reload();
        id
    }

    /// Removes all changes, and gives `own` and those known not to be loaded, the newest first.
    pub async fn take_unloaded(&self, own: Option<PendingId>) -> Vec<Pending> {
        let changes = std::mem::take(&mut *lock(&self.changes));
        if changes.is_empty() {
            return changes;
        }
        let worker = self.worker().await;
        let is_unloaded = |change: &Pending| {
            Some(change.id) == own || (worker.is_some() && change.worker == worker)
        };
        changes.into_iter().rev().filter(is_unloaded).collect()
    }

    async fn worker(&self) -> Option<u64> {
        Some(self.monitor.worker(Instant::now()).await.ok()??.pid)
    }
}
