//! Certificates, maps and other files beside the configuration.
//!
//! The API neither checks these nor rolls them back, and one that HAProxy cannot load blocks everyone's commits.

mod certificate;
mod entry;
mod error;
mod files;
mod map;
mod map_text;
mod pem;
mod reads;
mod turns;
mod usage;

use std::sync::Arc;

pub use self::error::StorageError;
pub use self::files::Previous;
pub use self::map_text::{Entries, MapContent};
pub use self::pem::{Bundle, Chain, PemError, PrivateKey};
pub use self::reads::{CertificateView, MapView};
use super::operation::Operation;
use super::reads::ConfigReader;
use super::retry::RetryingClient;
pub use crate::dataplane::storage::{Shelf, StoredFile};

/// One node's certificates, maps and other files.
pub struct Storage {
    api: Arc<RetryingClient>,
    config: Arc<ConfigReader>,
    reads: reads::Cache,
    turns: turns::Turns,
    entries: entry::Queue,
}

/// What a file is to hold.
#[allow(missing_docs)]
pub enum Content {
    Certificate(Bundle),
    Map(MapContent),
    Text(String),
}

/// One change to one file.
#[allow(missing_docs)]
pub enum StorageChange {
    Create(Content),
    /// The API never gives a certificate back, so only the caller can know the `previous` one.
    Replace {
        content: Content,
        previous: Option<Bundle>,
    },
    Delete,
    AddEntry {
        key: String,
        value: String,
    },
    SetEntry {
        key: String,
        value: String,
    },
    DeleteEntry {
        key: String,
    },
}

/// What a change leaves behind, even if it then fails.
#[derive(Default)]
pub struct Trace {
    /// The path of the file that it created.
    pub created: Option<String>,
    /// What to put back if the reload that it waits for fails.
    pub previous: Option<Previous>,
}

impl Storage {
    pub(super) fn new(api: Arc<RetryingClient>, config: Arc<ConfigReader>) -> Storage {
        Storage {
            api,
            config,
            reads: Default::default(),
            turns: Default::default(),
            entries: Default::default(),
        }
    }

    /// Makes the next read ask the node.
    pub fn forget_reads(&self) {
        self.reads.clear();
    }
}

impl StorageChange {
    /// The change that removes what this one creates, if it creates anything.
    pub fn opposite_of_create(self) -> Option<StorageChange> {
        match self {
            StorageChange::Create(_) => Some(StorageChange::Delete),
            StorageChange::AddEntry { key, .. } => Some(StorageChange::DeleteEntry { key }),
            _ => None,
        }
    }
}

impl Content {
    fn text(&self) -> String {
        match self {
            Content::Certificate(bundle) => bundle.text(),
            Content::Map(map) => map.text(),
            Content::Text(text) => text.clone(),
        }
    }
}

impl Storage {
    /// Makes the change, and either makes it live or has the next reload do so.
    pub async fn store(
        &self,
        operation: &Operation,
        file: &StoredFile,
        change: &StorageChange,
        trace: &mut Trace,
    ) -> Result<(), StorageError> {
        let result = match change {
            StorageChange::Create(content) => {
                self.create_file(operation, file, content, trace).await
            }
            StorageChange::Replace { content, previous } => {
                self.replace(operation, file, content, previous.as_ref(), trace)
                    .await
            }
            StorageChange::Delete => self.delete_file(operation, file).await,
            StorageChange::AddEntry { key, value } => {
                self.write_entry(operation, file, key, Some(value), true)
                    .await
            }
            StorageChange::SetEntry { key, value } => {
                self.write_entry(operation, file, key, Some(value), false)
                    .await
            }
            StorageChange::DeleteEntry { key } => {
                self.write_entry(operation, file, key, None, false).await
            }
        };
        self.reads.clear();
        result
    }

    async fn replace(
        &self,
        operation: &Operation,
        file: &StoredFile,
        content: &Content,
        previous: Option<&Bundle>,
        trace: &mut Trace,
    ) -> Result<(), StorageError> {
        trace.previous = match content {
            Content::Certificate(bundle) => self.rotate(operation, file, bundle, previous).await?,
            Content::Map(map) => self.replace_map(operation, file, map).await?,
            Content::Text(text) => self.replace_text(operation, file, text).await?,
        };
        Ok(())
    }
}
