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
use super::Operation;
pub use crate::dataplane::storage::{Shelf, StoredFile};

/// What a node's operations on storage share.
#[derive(Default)]
pub(super) struct Shared {
    reads: reads::Cache,
    turns: turns::Turns,
    usage: turns::Fresh<Arc<usage::Usage>>,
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

impl Shared {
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

impl Operation<'_> {
    /// Makes the change, and either makes it live or has the next reload do so.
    pub async fn store(
        &self,
        file: &StoredFile,
        change: &StorageChange,
        trace: &mut Trace,
    ) -> Result<(), StorageError> {
        let result = match change {
            StorageChange::Create(content) => self.create_file(file, content, trace).await,
            StorageChange::Replace { content, previous } => {
                self.replace(file, content, previous.as_ref(), trace).await
            }
            StorageChange::Delete => self.delete_file(file).await,
            StorageChange::AddEntry { key, value } => {
                self.write_entry(file, key, Some(value), true).await
            }
            StorageChange::SetEntry { key, value } => {
                self.write_entry(file, key, Some(value), false).await
            }
            StorageChange::DeleteEntry { key } => self.write_entry(file, key, None, false).await,
        };
        self.node.storage.reads.clear();
        result
    }

    async fn replace(
        &self,
        file: &StoredFile,
        content: &Content,
        previous: Option<&Bundle>,
        trace: &mut Trace,
    ) -> Result<(), StorageError> {
        trace.previous = match content {
            Content::Certificate(bundle) => self.rotate(file, bundle, previous).await?,
            Content::Map(map) => self.replace_map(file, map).await?,
            Content::Text(text) => self.replace_text(file, text).await?,
        };
        Ok(())
    }
}
