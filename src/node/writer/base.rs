//! The text that a commit starts from.

use std::time::Duration;

use tokio::time::Instant;

use crate::config::{Document, meaning};
use crate::dataplane::{self, RawFile, Transaction};
use crate::node::{Error, Link};

/// How long the API's file watcher is given to notice a file that the API did not write.
pub const WATCHER_DELAY: Duration = Duration::from_millis(500);

/// A file as the API renders it, and the version to commit against.
#[derive(Clone)]
pub struct Base {
    pub document: Document,
    pub version: u64,
    pub read_at: Instant,
    /// A failed reload put an older file on disk, and the API still holds the rejected one in memory.
    pub rolled_back: bool,
}

impl Base {
    /// The reply to a commit, which the next commit can start from.
    pub fn of(file: &RawFile) -> Base {
        let version = file.stated_version().unwrap_or(file.api_version);
        Base {
            document: Document::parse(&file.text),
            version,
            read_at: Instant::now(),
            rolled_back: false,
        }
    }
}

impl Link {
    /// The file on disk. One that is written by hand is refused if the API's rendering would change its meaning.
    pub(super) async fn base(&self) -> Result<Base, Error> {
        let file = self.client.raw(None).await?;
        // Anything odd may be another client's commit under way, so it counts only if a second read agrees.
        let confirm = async || {
            if self.client.raw(None).await? == file {
                Ok(())
            } else {
                Err(dataplane::Error::Conflict)
            }
        };
        if file.is_rendered() {
            let rolled_back = file.stated_version() != Some(file.api_version);
            if rolled_back {
                confirm().await?;
            }
            return Ok(Base {
                version: file.api_version,
                rolled_back,
                ..Base::of(&file)
            });
        }
        let base = self.in_memory(file.api_version).await?;
        let hazards = meaning::hazards(&Document::parse(&file.text), &base.document);
        if !hazards.is_empty() {
            tokio::time::sleep(WATCHER_DELAY).await;
            confirm().await?;
            return Err(Error::Hazards(hazards));
        }
        Ok(base)
    }

    /// The configuration in the API's memory. Only a transaction shows it as text.
    pub(super) async fn in_memory(&self, version: u64) -> Result<Base, Error> {
        let transaction = self.client.begin(version).await?;
        let file = self.client.raw(Some(&transaction)).await;
        self.discard(&transaction).await;
        Ok(Base {
            version,
            ..Base::of(&file?)
        })
    }

    /// Deletes a transaction, for as long as the API answers: twenty open ones would lock every client out.
    pub(super) async fn discard(&self, transaction: &Transaction) {
        if let Err(error) = self.patiently(|| self.client.discard(transaction)).await {
            tracing::warn!(id = transaction.id, %error, "a transaction could not be deleted");
        }
    }
}
