//! Reads and writes of the stored files, with no regard for what HAProxy makes of them.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::time::Instant;

use super::change::Content;
use super::error::StorageError;
use crate::catalog::ApiLine;
use crate::dataplane::storage::{CertificateInfo, StorageKind, StoredFile};
use crate::node::error::Error;
use crate::node::reads::{Freshness, SharedReads};
use crate::node::retry::RetryingClient;

/// The path of each file of one kind, by name.
pub type Paths = Arc<BTreeMap<String, String>>;

/// What the disk holds under one name.
#[derive(Clone)]
pub enum FileState {
    Absent,
    Holds(Vec<u8>),
    /// It holds a certificate that we do not have, and that the API does not give back.
    Unknown,
}

/// The API's storage directories.
pub struct Disk {
    api: Arc<RetryingClient>,
    listings: SharedReads<StorageKind, Paths>,
}

impl Disk {
    pub fn new(api: Arc<RetryingClient>) -> Disk {
        Disk {
            api,
            listings: SharedReads::default(),
        }
    }

    pub fn forget_reads(&self) {
        self.listings.clear();
    }

    /// Lists one directory, and tries that once.
    pub async fn paths(&self, kind: StorageKind, freshness: Freshness) -> Result<Paths, Error> {
        let fetch = async { Ok(Arc::new(self.api.client.stored_paths(kind).await?)) };
        self.listings.get(kind, freshness, fetch).await
    }

    /// Lists one directory as it is now.
    pub async fn current_paths(&self, kind: StorageKind) -> Result<Paths, Error> {
        self.api
            .retrying(|| self.paths(kind, Freshness::Since(Instant::now())))
            .await
    }

    pub async fn current_path(&self, file: &StoredFile) -> Result<Option<String>, Error> {
        Ok(self
            .current_paths(file.kind())
            .await?
            .get(file.name())
            .cloned())
    }

    pub async fn content(&self, file: &StoredFile) -> Result<Vec<u8>, StorageError> {
        let content = self
            .api
            .retrying(|| self.api.client.stored_content(file))
            .await?;
        content.ok_or_else(|| StorageError::Missing(file.clone()))
    }

    /// Reads a file that is to be replaced whole by `new`. It fails if `new` seems to come from a
    /// lossy reading of that file, as after an import.
    pub async fn content_to_replace(
        &self,
        file: &StoredFile,
        new: &[u8],
    ) -> Result<Vec<u8>, StorageError> {
        let old = self.content(file).await?;
        let has_lost_bytes =
            str::from_utf8(new).is_ok_and(|it| it.contains(char::REPLACEMENT_CHARACTER));
        if str::from_utf8(&old).is_err() && has_lost_bytes {
            return Err(StorageError::NotUtf8(file.clone()));
        }
        Ok(old)
    }

    pub async fn certificate(&self, file: &StoredFile) -> Result<Option<CertificateInfo>, Error> {
        self.api
            .retrying(|| self.api.client.stored_certificate(file))
            .await
    }

    pub async fn overwrite(&self, file: &StoredFile, content: &[u8]) -> Result<(), Error> {
        let is_form =
            file.kind() == StorageKind::General && self.api.client.line().await? >= ApiLine(3, 0);
        // The API refuses an empty body, so a line break is the nearest that it can store.
        let content = if content.is_empty() && !is_form {
            b"\n"
        } else {
            content
        };
        self.api
            .retrying(|| self.api.client.overwrite(file, content))
            .await
    }

    /// Deletes a file. It gives false if the API refuses, because its configuration has the path.
    pub async fn delete(&self, file: &StoredFile) -> Result<bool, Error> {
        self.api
            .retrying(|| self.api.client.delete_stored(file))
            .await
    }

    /// Takes a file from one state to another. It gives false if that is not possible.
    pub async fn change(
        &self,
        file: &StoredFile,
        from: &FileState,
        to: &FileState,
    ) -> Result<bool, Error> {
        match (from, to) {
            (_, FileState::Unknown) => Ok(false),
            (_, FileState::Absent) => self.delete(file).await,
            (FileState::Absent, FileState::Holds(content)) => {
                self.api
                    .retrying(|| self.api.client.upload(file, content))
                    .await?;
                Ok(true)
            }
            (_, FileState::Holds(content)) => self.overwrite(file, content).await.map(|()| true),
        }
    }

    /// Stores a file under a random name, and gives its path. If the name is taken, that can only
    /// be our own upload whose reply was lost.
    pub async fn create_copy(
        &self,
        file: &StoredFile,
        content: &[u8],
    ) -> Result<String, StorageError> {
        let path = match self
            .api
            .retrying(|| self.api.client.upload(file, content))
            .await?
        {
            Some(path) => Some(path),
            None => self.current_path(file).await?,
        };
        path.ok_or_else(|| StorageError::Missing(file.clone()))
    }

    /// Stores a file whose name must be free, and gives its path.
    pub async fn create(
        &self,
        file: &StoredFile,
        content: &Content,
    ) -> Result<String, StorageError> {
        self.api.policy.check()?;
        let (bytes, mut tries, mut lost) = (content.bytes(), self.api.retries(), None);
        loop {
            match self.api.client.upload(file, &bytes).await {
                Ok(Some(path)) => return Ok(path),
                Ok(None) => break,
                Err(error) => {
                    if error.is_transient()
                        && self.api.client.has_answered()
                        && !error.was_not_sent()
                    {
                        lost = Some(error.clone());
                    }
                    tries
                        .wait(error.into())
                        .await
                        .map_err(|error| lost.clone().map_or(error, Error::Unsure))?;
                }
            }
        }
        // After a lost reply, the file that is in the way may be our own.
        let path = match content {
            _ if lost.is_none() => None,
            Content::Certificate(bundle) => {
                let info = self.certificate(file).await?;
                info.filter(|info| bundle.is_described_by(info))
                    .map(|info| info.file)
            }
            _ if self.content(file).await? == bytes => self.current_path(file).await?,
            _ => None,
        };
        path.ok_or_else(|| StorageError::Exists(file.clone()))
    }
}
