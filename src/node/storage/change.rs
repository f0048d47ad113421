//! What a caller asks of storage, and what it learns besides success or failure.

use super::map_text::MapContent;
use super::pem::Bundle;

/// What a file is to hold.
#[allow(missing_docs)]
pub enum Content {
    Certificate(Bundle),
    Map(MapContent),
    /// The bytes of any other file, or of a map that is copied with its comments.
    Bytes(Vec<u8>),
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
    /// As above, `previous` is the certificate that can be put back if HAProxy needs it.
    Delete {
        previous: Option<Bundle>,
    },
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

/// What a change has left behind, even if it then failed.
#[derive(Default)]
pub struct StorageReceipt {
    /// The path of the file that the change created, if that file is still there.
    pub created: Option<String>,
    /// This is set if the change waits for the apply's next reload.
    pub pending: Option<PendingId>,
}

/// Identifies a change that is on disk and waits for a reload.
#[derive(Clone, Copy, PartialEq)]
pub struct PendingId(pub(super) u64);

impl StorageChange {
    /// The change that removes what this one creates, if it creates anything.
    pub fn opposite_of_create(self) -> Option<StorageChange> {
        match self {
            StorageChange::Create(Content::Certificate(bundle)) => Some(StorageChange::Delete {
                previous: Some(bundle),
            }),
            StorageChange::Create(_) => Some(StorageChange::Delete { previous: None }),
            StorageChange::AddEntry { key, .. } => Some(StorageChange::DeleteEntry { key }),
            _ => None,
        }
    }
}

impl Content {
    pub(super) fn bytes(&self) -> Vec<u8> {
        match self {
            Content::Certificate(bundle) => bundle.text().into_bytes(),
            Content::Map(map) => map.text().into_bytes(),
            Content::Bytes(bytes) => bytes.clone(),
        }
    }
}
