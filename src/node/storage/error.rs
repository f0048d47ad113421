//! Why a change to storage failed.

use super::StoredFile;
use crate::node::error::Error;

/// Each message gives the cause and the next step.
#[derive(Clone, Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum StorageError {
    #[error(transparent)]
    Node(#[from] Error),
    #[error("The {0} already exists.")]
    Exists(StoredFile),
    #[error("The {map} already has the key {key:?}.")]
    KeyExists { map: StoredFile, key: String },
    #[error("The {0} was not found in the API's storage. Correct the name, or create it first.")]
    Missing(StoredFile),
    #[error(
        "The {file} is still used by {users}, and HAProxy could not start without it, so it was not deleted. Remove that use first. To change both in one apply, give this resource `lifecycle {{ create_before_destroy = true }}` and apply that beforehand."
    )]
    InUse { file: StoredFile, users: String },
    #[error(
        "The order of the {0} matters: it has `ordered_entries`, or the configuration takes its first match. Entries with several owners have no order, so nothing was changed. Put them all in the `ordered_entries` of one haproxy_map."
    )]
    OrderMatters(StoredFile),
    #[error("HAProxy cannot load the new content of the {file}. {}{}", aftermath(*.restored), indented(.alerts))]
    Rejected {
        file: StoredFile,
        alerts: Vec<String>,
        restored: bool,
    },
    #[error(
        "Other writers kept changing the {0}, so this entry is not known to be saved. Apply again."
    )]
    Contended(StoredFile),
    #[error(
        "Emptying the {0} needs Data Plane API 3.0 or later. Give it a line break as its content."
    )]
    CannotEmpty(StoredFile),
}

fn aftermath(restored: bool) -> &'static str {
    if restored {
        "The old content was put back. Correct the new one, and apply again."
    } else {
        "The old content could not be put back, so every reload will fail until you apply one that HAProxy can load."
    }
}

/// Terraform does not wrap lines that start with a space.
fn indented(lines: &[String]) -> String {
    lines.iter().flat_map(|line| ["\n  ", line]).collect()
}
