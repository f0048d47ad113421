//! Which of this provider's changes to storage may run at once.

use std::collections::HashMap;
use std::sync::Arc;

use tokio::sync::{Mutex, OwnedMutexGuard, RwLock, RwLockReadGuard, RwLockWriteGuard};

use crate::dataplane::storage::StoredFile;
use crate::node::error::Error;
use crate::node::lock::lock;
use crate::node::retry::RetryingClient;

/// A file, or one key of a map.
type Name = (StoredFile, Option<String>);

/// The locks of one node's storage, within this process.
pub struct WriteLocks {
    api: Arc<RetryingClient>,
    storage: RwLock<()>,
    names: std::sync::Mutex<HashMap<Name, Arc<Mutex<()>>>>,
}

/// The right to write to storage, which lasts until this is dropped.
pub struct WriteGuard<'a> {
    storage: &'a RwLock<()>,
    /// With this, other changes run too, and share one `haproxy -c` with ours.
    shared: Option<RwLockReadGuard<'a, ()>>,
    /// With this, no other change runs, so a check that starts to fail has one suspect.
    exclusive: Option<RwLockWriteGuard<'a, ()>>,
}

impl WriteGuard<'_> {
    pub fn is_exclusive(&self) -> bool {
        self.exclusive.is_some()
    }

    /// Waits until no other change runs. Other changes may come first.
    pub async fn make_exclusive(&mut self) {
        drop(self.shared.take());
        if self.exclusive.is_none() {
            self.exclusive = Some(self.storage.write().await);
        }
    }
}

impl WriteLocks {
    pub fn new(api: Arc<RetryingClient>) -> WriteLocks {
        WriteLocks {
            api,
            storage: RwLock::default(),
            names: Default::default(),
        }
    }

    /// Keeps two changes to one name from overlapping, since the API takes two steps to see that a
    /// name is free and to take it.
    pub async fn reserve(&self, file: &StoredFile, key: Option<&str>) -> OwnedMutexGuard<()> {
        let name = (file.clone(), key.map(str::to_owned));
        let mutex = lock(&self.names).entry(name).or_default().clone();
        mutex.lock_owned().await
    }

    pub async fn shared(&self) -> Result<WriteGuard<'_>, Error> {
        self.unless_stopped(WriteGuard {
            storage: &self.storage,
            shared: Some(self.storage.read().await),
            exclusive: None,
        })
    }

    pub async fn exclusive(&self) -> Result<WriteGuard<'_>, Error> {
        self.unless_stopped(self.exclusive_to_finish().await)
    }

    /// This succeeds after Ctrl-C too, for a change that has begun or is being undone.
    pub async fn exclusive_to_finish(&self) -> WriteGuard<'_> {
        WriteGuard {
            storage: &self.storage,
            shared: None,
            exclusive: Some(self.storage.write().await),
        }
    }

    fn unless_stopped<T>(&self, guard: T) -> Result<T, Error> {
        if self.api.policy.is_stopped() {
            Err(Error::Interrupted)
        } else {
            Ok(guard)
        }
    }
}
