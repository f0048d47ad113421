//! Which changes to storage may run at once, and how they share what they read.

use std::collections::HashMap;
use std::sync::Arc;

use tokio::sync::{Mutex, OwnedMutexGuard, RwLock, RwLockReadGuard, RwLockWriteGuard};
use tokio::time::Instant;

use super::StoredFile;
use crate::node::{Error, Operation, lock};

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

/// A read that is never older than the question. Those who ask while one is under way share the next.
pub struct Fresh<T>(Mutex<Option<(Instant, Result<T, Error>)>>);

impl<T> Default for Fresh<T> {
    fn default() -> Self {
        Fresh(Mutex::default())
    }
}

impl<T: Clone> Fresh<T> {
    pub async fn get(&self, read: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
        let asked = Instant::now();
        let mut last = self.0.lock().await;
        match &*last {
            Some((began, answer)) if *began > asked => answer.clone(),
            _ => last.insert((Instant::now(), read.await)).1.clone(),
        }
    }
}

impl Operation<'_> {
    pub(super) async fn storage_turn(&self) -> Result<RwLockWriteGuard<'_, ()>, Error> {
        self.unless_stopped(self.node.storage.turns.all.write().await)
    }

    pub(super) async fn turn_to_create(
        &self,
        file: &StoredFile,
    ) -> Result<(OwnedMutexGuard<()>, RwLockReadGuard<'_, ()>), Error> {
        let turns = &self.node.storage.turns;
        self.unless_stopped((turns.reserve(file, None).await, turns.all.read().await))
    }

    fn unless_stopped<T>(&self, turn: T) -> Result<T, Error> {
        if self.node.link.patience.is_stopped() {
            Err(Error::Interrupted)
        } else {
            Ok(turn)
        }
    }
}
