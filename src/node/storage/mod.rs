//! Certificates, maps and other files beside the configuration.
//!
//! The API neither checks these nor rolls them back, and one that HAProxy cannot load blocks
//! everyone's commits. So HAProxy judges each change (`judge`), and one that waits for a reload is
//! remembered until then (`pending`).

mod certificates;
mod change;
mod checker;
pub mod contents;
mod context;
mod deletion;
mod disk;
mod entries;
mod entry_batch;
mod error;
mod files;
mod forecast;
mod judge;
mod loaded;
mod locks;
mod map_lock;
mod map_text;
mod maps;
mod paths;
mod pem;
mod pending;
mod references;
mod running_list;
mod running_map;

use std::sync::Arc;

pub use self::certificates::CertificateView;
use self::certificates::{Certificates, TRIAL_PREFIX};
pub use self::change::{Content, PendingId, StorageChange, StorageReceipt};
use self::context::Context;
use self::deletion::Deleter;
use self::disk::FileState;
use self::entries::EntryQueue;
use self::entry_batch::EntryChange;
pub use self::error::{Aftermath, StorageError};
use self::files::Files;
use self::map_lock::MARKER_PREFIX;
pub use self::map_text::{Entries, MapContent};
pub use self::maps::MapView;
use self::maps::Maps;
pub use self::pem::{Bundle, Chain, PemError, PrivateKey};
use self::pending::Undo;
use self::references::References;
use self::running_list::RunningList;
use super::error::Error;
use super::operation::Operation;
use super::reads::Freshness;
use super::retry::RetryingClient;
use super::runtime::Monitor;
use crate::config::Document;
pub use crate::dataplane::storage::{StorageKind, StoredFile};
use crate::node::file_trials::FileTrials;

/// One node's certificates, maps and other files.
pub struct Storage {
    context: Arc<Context>,
    certificates: Certificates,
    maps: Maps,
    entries: EntryQueue,
    files: Files,
    deleter: Deleter,
}

/// What was done about a reload that failed.
pub struct TakenBack {
    /// The error to report.
    pub error: Error,
    /// Whether the caller's own change is among those that were undone.
    pub includes_own: bool,
}

impl Storage {
    pub(super) fn new(
        api: Arc<RetryingClient>,
        monitor: Arc<Monitor>,
        trials: Arc<FileTrials>,
    ) -> Storage {
        let context = Arc::new(Context::new(api, monitor, trials));
        Storage {
            certificates: Certificates(context.clone()),
            maps: Maps::new(context.clone()),
            entries: EntryQueue::new(context.clone()),
            files: Files(context.clone()),
            deleter: Deleter(context.clone()),
            context,
        }
    }

    /// Makes the next read ask the node.
    pub fn forget_reads(&self) {
        self.context.disk.forget_reads();
        self.maps.forget_reads();
    }

    /// The path of a map or a general file, or `None` if the node really does not have it.
    pub async fn stored_path(&self, file: &StoredFile) -> Result<Option<String>, Error> {
        let paths = self
            .context
            .disk
            .paths(file.kind(), Freshness::Cached)
            .await?;
        Ok(paths.get(file.name()).cloned())
    }

    /// The files of one kind that the API can address, without the provider's temporary ones.
    pub async fn stored_files(&self, kind: StorageKind) -> Result<Vec<StoredFile>, Error> {
        let paths = self.context.disk.paths(kind, Freshness::Cached).await?;
        let file = |name: &String| {
            let is_temporary = name.starts_with(MARKER_PREFIX) || name.starts_with(TRIAL_PREFIX);
            Some(StoredFile::new(kind, name)).filter(|file| file.name() == name && !is_temporary)
        };
        Ok(paths.keys().filter_map(file).collect())
    }

    /// Fails if `name` is that of a hand-made file for which the API would use another one.
    pub async fn require_addressable(
        &self,
        kind: StorageKind,
        name: &str,
    ) -> Result<(), StorageError> {
        let stored = StoredFile::new(kind, name).name().to_owned();
        let mut meant = vec![name.to_owned()];
        meant.extend((kind == StorageKind::Maps).then(|| format!("{name}.map")));
        if meant.contains(&stored) {
            return Ok(());
        }
        let paths = self.context.disk.current_paths(kind).await?;
        match meant.into_iter().find(|name| paths.contains_key(name)) {
            Some(on_disk) => Err(StorageError::Unaddressable { on_disk, stored }),
            None => Ok(()),
        }
    }

    /// Whether a line of `file` names the stored file at `path`, and not only a namesake of it.
    pub(super) fn is_named_in(&self, file: &Document, path: &str) -> bool {
        !References(file.to_string()).lines_naming(path).is_empty()
    }

    /// The content of a general file.
    pub async fn stored_text(&self, file: &StoredFile) -> Result<Option<String>, Error> {
        self.files.text(file).await
    }

    /// Whether HAProxy has loaded the file at `path` as an ACL's list, and lacks a line of `text`.
    pub async fn lacks_patterns(&self, path: &str, text: &str) -> Result<bool, Error> {
        let api = &self.context.api;
        let wanted = running_list::patterns(text.as_bytes()).unwrap_or_default();
        RunningList { api, path }.lacks_any(&wanted).await
    }

    /// A certificate, if the node has it.
    pub async fn certificate(&self, file: &StoredFile) -> Result<Option<CertificateView>, Error> {
        self.certificates.read(file).await
    }

    /// A map, if the node has it.
    pub async fn map(&self, file: &StoredFile) -> Result<Option<Arc<MapView>>, Error> {
        self.maps.read(file).await
    }

    /// `content` with the map keys or the ACL's patterns that it would take from the file, if there
    /// are any. A key is kept only if its value `may_stay`.
    pub async fn widened(
        &self,
        file: &StoredFile,
        content: &Content,
        may_stay: impl Fn(&str) -> bool,
    ) -> Result<Option<Content>, Error> {
        Ok(match content {
            Content::Map(new) => self.map(file).await?.and_then(|old| {
                let interim = new.with_dropped_entries(&old.stored, may_stay);
                (interim.entries.len() > new.entries.len()).then_some(Content::Map(interim))
            }),
            Content::Bytes(new) => self.files.widened(file, new).await?.map(Content::Bytes),
            Content::Certificate(_) => None,
        })
    }

    /// Whether a change would cost a reload. It is `Some(false)` if that is not certain, and
    /// `None` if it would not.
    pub async fn foresee_reload(
        &self,
        file: &StoredFile,
        change: &StorageChange,
    ) -> Result<Option<bool>, Error> {
        forecast::reload(&self.context, &self.maps, file, change).await
    }

    /// Makes the change, and either makes it live or has the next reload do so.
    pub async fn store(
        &self,
        operation: &Operation,
        file: &StoredFile,
        change: &StorageChange,
        receipt: &mut StorageReceipt,
    ) -> Result<(), StorageError> {
        let _change = self.context.checker.expect_change();
        let write_entry = |key: &String, value: Option<&String>, is_new| {
            let change = EntryChange {
                key: key.clone(),
                value: value.cloned(),
                is_new,
            };
            self.entries.write(operation, file, change)
        };
        let pending = match change {
            StorageChange::Create(content) => {
                let created = self.files.create(operation, file, content, receipt).await;
                created.map(|()| receipt.pending)
            }
            StorageChange::Replace { content, previous } => match content {
                Content::Certificate(bundle) => {
                    self.certificates
                        .rotate(operation, file, bundle, previous.as_ref())
                        .await
                }
                Content::Map(map) => self.maps.replace(operation, file, map).await,
                Content::Bytes(bytes) => self.files.replace(operation, file, bytes).await,
            },
            StorageChange::Delete { previous } => {
                self.deleter
                    .delete(operation, file, previous.as_ref())
                    .await
            }
            StorageChange::AddEntry { key, value } => write_entry(key, Some(value), true).await,
            StorageChange::SetEntry { key, value } => write_entry(key, Some(value), false).await,
            StorageChange::DeleteEntry { key } => write_entry(key, None, false).await,
        };
        self.forget_reads();
        receipt.pending = pending?;
        Ok(())
    }

    /// Takes back the changes that waited for a reload which has failed with `cause`, since any of
    /// them may be why. `own` is the caller's change. This runs after Ctrl-C too.
    pub async fn take_back(&self, own: Option<PendingId>, cause: Error) -> TakenBack {
        let (mut undone, mut includes_own, mut failure) = (Vec::new(), false, None);
        for pending in self.context.pending.take_unloaded(own).await {
            let is_own = Some(pending.id) == own;
            match self.undo(pending.undo, is_own).await {
                Ok(Some(what)) => {
                    undone.push(what);
                    includes_own |= is_own;
                }
                Ok(None) => {}
                Err(StorageError::Node(error)) => failure = Some(error),
                Err(refusal) => tracing::warn!(%refusal, "a change was not taken back"),
            }
        }
        self.forget_reads();
        let error = match (cause, failure) {
            (cause, Some(undo)) => Error::NotUndone {
                cause: cause.into(),
                undo: undo.into(),
            },
            (Error::NotLive(cause), None) if !undone.is_empty() => Error::ReloadFailed {
                alerts: cause.alerts(),
                undone,
            },
            (cause, None) => cause,
        };
        TakenBack {
            error,
            includes_own,
        }
    }

    /// Undoes one change, and names it. It gives `None` if the change has to stay.
    async fn undo(&self, undo: Undo, is_own: bool) -> Result<Option<String>, StorageError> {
        let change = match undo {
            Undo::File(change) => change,
            // Terraform has already forgotten what an earlier operation removed, so no plan would
            // show it if it came back.
            Undo::Entry {
                is_removal: true, ..
            } if !is_own => return Ok(None),
            Undo::Entry {
                map,
                key,
                old_value,
                ..
            } => {
                let what = format!("key {key:?} of the {map}");
                self.entries.restore(&map, key, old_value).await?;
                return Ok(Some(what));
            }
        };
        let must_stay = match (&change.before, &change.after) {
            (_, FileState::Absent) => !is_own,
            // A later commit may have come to name a new file.
            (FileState::Absent, _) => {
                let texts = self.context.checker.configurations().await?;
                texts.iter().any(|text| text.mentions(&change.file))
            }
            _ => false,
        };
        let is_undone = !must_stay && change.undo(&self.context.disk).await?;
        if is_undone && change.file.kind() == StorageKind::Maps {
            self.maps.restore_running(&change).await?;
        } else if is_undone && change.file.kind() == StorageKind::General {
            self.files.restore_running(&change).await?;
        }
        Ok(is_undone.then(|| change.file.to_string()))
    }
}
