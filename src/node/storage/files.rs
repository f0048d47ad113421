//! Creating, overwriting and deleting a file, whatever it holds.

use std::time::Duration;

use tokio::time::Instant;

use super::Storage;
use super::usage::Usage;
use super::{Content, Shelf, StorageError, StoredFile, Trace};
use crate::catalog::ApiLine;
use crate::config::{Document, alerts};
use crate::dataplane::storage::RunningCertificate;
use crate::node::error::Error;
use crate::node::operation::Operation;

/// How long a delete waits for another change of this run to stop using the file.
const RELEASE_WAIT: Duration = Duration::from_secs(2);
const RELEASE_POLL: Duration = Duration::from_millis(200);

/// A file's content before a change.
pub struct Previous(pub(super) String);

impl Storage {
    pub(super) async fn usage(&self) -> Result<Usage, Error> {
        let file = self
            .api
            .retrying(|| self.config.document_since(Instant::now()))
            .await?;
        Ok(Usage(file.to_string()))
    }

    pub(super) async fn content(&self, file: &StoredFile) -> Result<Vec<u8>, StorageError> {
        self.api
            .retrying(|| self.api.client.stored_content(file))
            .await?
            .ok_or_else(|| StorageError::Missing(file.clone()))
    }

    pub(super) async fn overwrite(&self, file: &StoredFile, text: &str) -> Result<(), Error> {
        self.api
            .retrying(|| self.api.client.overwrite(file, text))
            .await
    }

    async fn path(&self, file: &StoredFile) -> Result<Option<String>, Error> {
        Ok(self
            .api
            .retrying(|| self.api.client.stored_paths(file.shelf()))
            .await?
            .remove(file.name()))
    }

    /// What `haproxy -c` says against the configuration and its files as they are now, if it refuses them.
    async fn alerts(&self) -> Result<Option<Vec<String>>, Error> {
        let Usage(text) = self.usage().await?;
        let complaint = self
            .api
            .retrying(|| self.api.client.complaint_about(&text))
            .await?;
        let texts = |report: String| {
            alerts::parse(&report, &Document::parse(&text))
                .into_iter()
                .map(|alert| alert.text)
                .collect()
        };
        Ok(complaint.map(texts))
    }

    /// The certificate in HAProxy's memory under this path, if the file is one.
    async fn running(
        &self,
        file: &StoredFile,
        path: &str,
    ) -> Result<Option<RunningCertificate>, Error> {
        if file.shelf() == Shelf::Certificates {
            self.api
                .retrying(|| self.api.client.running_certificate(path))
                .await
        } else {
            Ok(None)
        }
    }

    /// Gives the new file's path.
    async fn upload(&self, file: &StoredFile, content: &Content) -> Result<String, StorageError> {
        self.api.policy.check()?;
        let (text, mut tries, mut lost) = (content.text(), self.api.retries(), None);
        loop {
            match self.api.client.upload(file, &text).await {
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
                let info = self
                    .api
                    .retrying(|| self.api.client.stored_certificate(file))
                    .await?;
                info.filter(|info| bundle.is_described_by(info))
                    .map(|info| info.file)
            }
            _ if self.content(file).await? == text.as_bytes() => self.path(file).await?,
            _ => None,
        };
        path.ok_or_else(|| StorageError::Exists(file.clone()))
    }
}

impl Storage {
    /// Puts a file's old content back after a reload that failed: the file may be why, and would fail the next too.
    /// Gives the error to report, which is `NotUndone` if the new content is still there. Runs after Ctrl-C too.
    pub async fn take_back(&self, file: &StoredFile, previous: &Previous, cause: Error) -> Error {
        match (self.overwrite(file, &previous.0).await, cause) {
            (Ok(()), Error::NotLive(cause)) => Error::ReloadFailed {
                alerts: vec![cause.to_string()],
                undone: vec![file.to_string()],
            },
            (Ok(()), cause) => cause,
            (Err(undo), cause) => Error::NotUndone {
                cause: cause.into(),
                undo: undo.into(),
            },
        }
    }
}

impl Storage {
    pub(super) async fn create_file(
        &self,
        operation: &Operation,
        file: &StoredFile,
        content: &Content,
        trace: &mut Trace,
    ) -> Result<(), StorageError> {
        let (link, _turn) = (self, self.turn_to_create(file).await?);
        let usage = self.usage().await?;
        let path = trace.created.insert(link.upload(file, content).await?);
        // Most new files are loaded by the commit that first names them. One that had vanished has no such commit.
        if !usage.lines_naming(path).is_empty()
            || usage.loads_directory_of(path)
            || link.running(file, path).await?.is_some()
        {
            operation.require_reload();
        }
        Ok(())
    }

    /// Always reloads, since a file can be named in places that cannot be seen from here, such as a crt-list.
    pub(super) async fn replace_text(
        &self,
        operation: &Operation,
        file: &StoredFile,
        text: &str,
    ) -> Result<Option<Previous>, StorageError> {
        let _turn = self.storage_turn().await?;
        if text.is_empty() && self.api.client.line().await.map_err(Error::from)? < ApiLine(3, 0) {
            return Err(StorageError::CannotEmpty(file.clone()));
        }
        let previous = String::from_utf8(self.content(file).await?)
            .ok()
            .map(Previous);
        self.overwrite(file, text).await?;
        self.reload_if_sound(operation, file, text, previous).await
    }

    /// Has the next reload load a file that was just overwritten with `text`, and gives `previous` back.
    /// If HAProxy would refuse the file, it is restored at once, so that the reload that others share goes through.
    pub(super) async fn reload_if_sound(
        &self,
        operation: &Operation,
        file: &StoredFile,
        text: &str,
        previous: Option<Previous>,
    ) -> Result<Option<Previous>, StorageError> {
        let link = self;
        let Some(failure) = link.alerts().await.transpose() else {
            operation.require_reload();
            return Ok(previous);
        };
        let restored = match &previous {
            Some(previous) => link.overwrite(file, &previous.0).await.is_ok(),
            None => false,
        };
        let alerts = failure?;
        // API 2.x leaves `-W` and `validate_cmd` out of this check, so that a `program` section is enough to fail it.
        // Unless it passes with the old content, only the reload can tell.
        if self.api.client.line().await.map_err(Error::from)? < ApiLine(3, 0)
            && (previous.is_none() || (restored && link.alerts().await?.is_some()))
        {
            link.overwrite(file, text).await?;
            operation.require_reload();
            return Ok(previous);
        }
        Err(StorageError::Rejected {
            file: file.clone(),
            alerts,
            restored,
        })
    }

    pub(super) async fn delete_file(
        &self,
        operation: &Operation,
        file: &StoredFile,
    ) -> Result<(), StorageError> {
        let link = self;
        let Some(path) = link.path(file).await? else {
            return Ok(());
        };
        let deadline = Instant::now() + RELEASE_WAIT;
        loop {
            match self.delete_if_unused(operation, file, &path).await {
                Err(StorageError::InUse { .. }) if Instant::now() < deadline => {
                    link.api.policy.pause(RELEASE_POLL).await?
                }
                other => return other,
            }
        }
    }

    async fn delete_if_unused(
        &self,
        operation: &Operation,
        file: &StoredFile,
        path: &str,
    ) -> Result<(), StorageError> {
        let link = self;
        let in_use = |users: &str| {
            Err(StorageError::InUse {
                file: file.clone(),
                users: users.to_owned(),
            })
        };
        let usage = self.usage().await?;
        if let Some(line) = usage.lines_naming(path).first() {
            return in_use(&format!("line {line} of haproxy.cfg"));
        }
        let by_directory = usage.loads_directory_of(path);
        if !by_directory {
            // Until the next good reload, the API's rollback copy of the configuration may still name the file.
            operation.await_live().await?;
            if link
                .running(file, path)
                .await?
                .is_some_and(|running| running.is_used())
            {
                return in_use("the running HAProxy, perhaps through a crt-list");
            }
        }
        let _turn = self.storage_turn().await?;
        if by_directory
            && link
                .api
                .retrying(|| link.api.client.stored_paths(file.shelf()))
                .await?
                .len()
                == 1
        {
            return in_use("a bind that loads its directory, where it is the last");
        }
        // Only a check without the file can tell whether a crt-list names it, as it may a CA file.
        let backup = match file.shelf() {
            Shelf::General if usage.has_crt_list() && link.alerts().await?.is_none() => {
                String::from_utf8(link.content(file).await?).ok()
            }
            _ => None,
        };
        if !link
            .api
            .retrying(|| link.api.client.delete_stored(file))
            .await?
        {
            return in_use("haproxy.cfg");
        }
        if let Some(text) = backup
            && link.alerts().await?.is_some()
        {
            link.upload(file, &Content::Text(text)).await?;
            return in_use("a crt-list");
        }
        if by_directory {
            operation.require_reload();
        }
        Ok(())
    }
}
