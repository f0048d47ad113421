//! Which changes to storage may run at once, and how they share what they read.

use std::collections::HashMap;
use std::sync::Arc;

use tokio::sync::{Mutex, OwnedMutexGuard, RwLock, RwLockReadGuard, RwLockWriteGuard};

use super::Storage;
use super::StoredFile;
use crate::node::error::Error;
use crate::node::lock::lock;

#[derive(Default)]
pub struct Turns {
    /// One write at a time: HAProxy has a single transaction for certificates, and a failed check needs one suspect.
    /// New files need neither, so they share a turn.
    pub all: RwLock<()>,
    names: std::sync::Mutex<HashMap<Name, Arc<Mutex<()>>>>,
}

/// A file, or one key of a map.
type Name = (StoredFile, Option<String>);

impl Turns {
    /// Looking whether a name is free and taking it are two steps, so two changes to one name never overlap.
    pub async fn reserve(&self, file: &StoredFile, key: Option<&str>) -> OwnedMutexGuard<()> {
        let name = lock(&self.names)
            .entry((file.clone(), key.map(str::to_owned)))
            .or_default()
            .clone();
        name.lock_owned().await
    }
}

impl Storage {
    pub(super) async fn storage_turn(&self) -> Result<RwLockWriteGuard<'_, ()>, Error> {
        self.unless_stopped(self.turns.all.write().await)
    }

    pub(super) async fn turn_to_create(
        &self,
        file: &StoredFile,
    ) -> Result<(OwnedMutexGuard<()>, RwLockReadGuard<'_, ()>), Error> {
        let turns = &self.turns;
        self.unless_stopped((turns.reserve(file, None).await, turns.all.read().await))
    }

    fn unless_stopped<T>(&self, turn: T) -> Result<T, Error> {
        if self.api.policy.is_stopped() {
            Err(Error::Interrupted)
        } else {
            Ok(turn)
        }
    }
}
