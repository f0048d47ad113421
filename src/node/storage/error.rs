//! Why a change to storage failed.

use crate::dataplane::storage::StoredFile;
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
        "The {file} is still used by {users}, and HAProxy could not start without it, so it was not deleted. Remove that use first."
    )]
    InUse { file: StoredFile, users: String },
    #[error(
        "A crt-list or another spelling of its path may still load the {0}, and it could not be put back, since its key is not in the state. So it was not deleted. Make sure that nothing uses it, delete it on the node, and apply again."
    )]
    MayBeInUse(StoredFile),
    #[error(
        "HAProxy runs {proxy:?} from another configuration file, and the API cannot show whether that file uses the {file}. The certificate could not be put back, since its key is not in the state, so it was not deleted. Make sure that nothing uses it, delete it on the node, and apply again."
    )]
    MayBeInOtherFile { file: StoredFile, proxy: String },
    #[error(
        "The {file} was deleted, HAProxy turned out to need it, and it could not be put back. Every reload will fail until you create it again or remove its use.{}", indented(.alerts)
    )]
    DeletedInUse {
        file: StoredFile,
        alerts: Vec<String>,
    },
    #[error(
        "The storage has a file named {on_disk:?}, but the API cannot address it: it would use {stored:?} in its place. Nothing was changed. Rename the file to a name with at most one dot, such as {stored:?}, on the node and in the lines that load it, and use that name here."
    )]
    Unaddressable { on_disk: String, stored: String },
    #[error(
        "The {0} holds bytes that are not UTF-8, which Terraform reads as U+FFFD. The new content has that character, and would replace those bytes with it, so nothing was changed. Write the character that is meant, or convert the file to UTF-8 on the node."
    )]
    NotUtf8(StoredFile),
    #[error(
        "The order of the {0} matters: it has `ordered_entries`, or the configuration takes its first match. Entries with several owners have no order, so nothing was changed. Put them all in the `ordered_entries` of one haproxy_map."
    )]
    OrderMatters(StoredFile),
    #[error("HAProxy cannot load the new content of the {file}. {}{}", .aftermath, indented(.alerts))]
    Rejected {
        file: StoredFile,
        alerts: Vec<String>,
        aftermath: Aftermath,
    },
    #[error(
        "Other writers kept the {0} locked, so nothing was changed. Apply again, or raise `apply_timeout`."
    )]
    Contended(StoredFile),
    #[error(
        "Emptying the {0} needs Data Plane API 3.0 or later. Give it a line break as its content."
    )]
    CannotEmpty(StoredFile),
}

/// What the disk holds after HAProxy has refused a file's content.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Aftermath {
    #[error("Nothing was changed. Correct the content, and apply again.")]
    NeverWritten,
    #[error("It was removed again. Correct the content, and apply again.")]
    Removed,
    #[error("The old content was put back. Correct the new one, and apply again.")]
    PutBack,
    #[error(
        "It could not be taken back, so every reload will fail until you apply content that HAProxy can load."
    )]
    StillThere,
}

/// Terraform does not wrap lines that start with a space.
fn indented(lines: &[String]) -> String {
    lines.iter().flat_map(|line| ["\n  ", line]).collect()
}
