//! A lock on one map's file, which holds between all providers that use the same node.
//!
//! Files have no versions, so of two writers that read and then write a map, one loses its entry.
//! The running map cannot bring that entry back, since the API cuts the values that it lists.
//!
//! A writer stores a marker with a name of its own beside the map, and then lists the directory. It
//! has the lock if it sees no other marker for that map. Of two writers, the later one to list is
//! sure to see the other's marker, so they never both have the lock.

use std::collections::HashMap;
use std::time::Duration;

use aws_lc_rs::digest;
use tokio::time::Instant;

use super::disk::{Disk, FileState};
use super::error::StorageError;
use crate::dataplane;
use crate::dataplane::storage::{StorageKind, StoredFile};
use crate::node::error::Error;
use crate::node::retry::RetryingClient;

/// The name of each marker starts with this.
pub const MARKER_PREFIX: &str = "terraform-lock-";

/// A marker that stays this long is taken for that of a provider that was killed, and is deleted.
const ABANDONED_AFTER: Duration = Duration::from_secs(20);

/// A holder replaces its marker before a write once the marker is this old.
const RENEW_AFTER: Duration = Duration::from_secs(5);

pub struct MapLock<'a> {
    api: &'a RetryingClient,
    disk: &'a Disk,
    map: &'a StoredFile,
    /// The markers of this map start with this.
    prefix: String,
    /// Our marker, and when it was sent.
    marker: Option<(StoredFile, Instant)>,
}

impl<'a> MapLock<'a> {
    /// Waits for the lock. The caller must end with [`MapLock::release`].
    pub async fn acquire(
        api: &'a RetryingClient,
        disk: &'a Disk,
        map: &'a StoredFile,
    ) -> Result<MapLock<'a>, StorageError> {
        // A digest keeps the marker's name short, however long the map's is.
        let digest = digest::digest(&digest::SHA256, map.name().as_bytes());
        let digest: String = digest
            .as_ref()
            .iter()
            .take(8)
            .map(|byte| format!("{byte:02x}"))
            .collect();
        let prefix = format!("{MARKER_PREFIX}{digest}-");
        let mut lock = MapLock {
            api,
            disk,
            map,
            prefix,
            marker: None,
        };
        match lock.wait().await {
            Ok(()) => Ok(lock),
            Err(error) => {
                lock.release().await;
                Err(error)
            }
        }
    }

    async fn wait(&mut self) -> Result<(), StorageError> {
        let deadline = Instant::now() + self.api.policy.timeouts.apply;
        let mut first_seen = HashMap::new();
        self.marker = Some(self.store_marker().await?);
        loop {
            let others = self.other_markers().await?;
            match (&self.marker, others.first()) {
                (Some(_), None) => return Ok(()),
                (None, None) => {
                    self.marker = Some(self.store_marker().await?);
                    continue;
                }
                // Of writers that came together, the one whose marker sorts first keeps it.
                (Some((own, sent_at)), Some(other))
                    if other.as_str() < own.name() || sent_at.elapsed() > RENEW_AFTER =>
                {
                    self.remove_marker().await?
                }
                _ => {}
            }
            for other in others {
                if first_seen
                    .entry(other.clone())
                    .or_insert_with(Instant::now)
                    .elapsed()
                    > ABANDONED_AFTER
                {
                    self.disk
                        .delete(&StoredFile::new(StorageKind::Maps, &other))
                        .await?;
                }
            }
            if Instant::now() > deadline {
                return Err(StorageError::Contended(self.map.clone()));
            }
            self.api
                .policy
                .pause(Duration::from_millis(fastrand::u64(10..60)))
                .await?;
        }
    }

    async fn store_marker(&self) -> Result<(StoredFile, Instant), Error> {
        let name = format!("{}{:016x}", self.prefix, fastrand::u64(..));
        let (marker, sent_at) = (StoredFile::new(StorageKind::Maps, &name), Instant::now());
        let note = format!("# Terraform is writing to {}.\n", self.map.name());
        self.disk
            .change(
                &marker,
                &FileState::Absent,
                &FileState::Holds(note.into_bytes()),
            )
            .await?;
        Ok((marker, sent_at))
    }

    async fn remove_marker(&mut self) -> Result<(), Error> {
        if let Some((marker, _)) = &self.marker {
            self.disk.delete(marker).await?;
        }
        self.marker = None;
        Ok(())
    }

    /// The names of the other writers' markers, sorted.
    async fn other_markers(&self) -> Result<Vec<String>, Error> {
        // The API fails a listing if a file vanishes meanwhile, which markers do all the time.
        const MOST_FAILURES: usize = 5;
        let mut listing = self.disk.current_paths(StorageKind::Maps).await;
        for _ in 0..MOST_FAILURES {
            if matches!(listing, Err(Error::Api(dataplane::Error::Api { .. }))) {
                listing = self.disk.current_paths(StorageKind::Maps).await;
            }
        }
        let own = self.marker.as_ref().map(|(marker, _)| marker.name());
        let is_other =
            |name: &&String| name.starts_with(&self.prefix) && Some(name.as_str()) != own;
        Ok(listing?.keys().filter(is_other).cloned().collect())
    }

    /// Makes sure that nobody has taken the lock for abandoned, or is about to.
    pub async fn renew(&mut self) -> Result<(), StorageError> {
        let Some((old, _)) = self
            .marker
            .clone()
            .filter(|(_, sent_at)| sent_at.elapsed() > RENEW_AFTER)
        else {
            return Ok(());
        };
        self.marker = Some(self.store_marker().await?);
        let was_still_ours = self
            .other_markers()
            .await?
            .iter()
            .any(|name| name == old.name());
        self.disk.delete(&old).await?;
        if was_still_ours {
            Ok(())
        } else {
            Err(StorageError::Contended(self.map.clone()))
        }
    }

    /// A marker that cannot be deleted only delays the next writer, so this does not fail.
    pub async fn release(mut self) {
        if let Err(error) = self.remove_marker().await {
            tracing::warn!(%error, "the lock on the {} was left behind", self.map);
        }
    }
}
