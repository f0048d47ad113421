//! Creates a file of any kind, and reads and replaces general files.

use std::sync::Arc;

use super::change::{Content, PendingId, StorageReceipt};
use super::context::Context;
use super::disk::FileState;
use super::error::StorageError;
use super::judge::{FileChange, Judgement};
use super::pending::Undo;
use super::references::References;
use super::running_list::{RunningList, patterns};
use crate::catalog::ApiLine;
use crate::dataplane::storage::{FileListing, StorageKind, StoredFile};
use crate::node::error::Error;
use crate::node::operation::Operation;

pub struct Files(pub Arc<Context>);

impl Files {
    /// The content of a general file. Terraform's strings are UTF-8, so other bytes read as U+FFFD.
    pub async fn text(&self, file: &StoredFile) -> Result<Option<String>, Error> {
        let content = self.0.api.client.stored_content(file).await?;
        Ok(content.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()))
    }

    pub async fn create(
        &self,
        operation: &Operation,
        file: &StoredFile,
        content: &Content,
        receipt: &mut StorageReceipt,
    ) -> Result<(), StorageError> {
        let Files(context) = self;
        let _name = context.locks.reserve(file, None).await;
        let mut guard = context.locks.shared().await?;
        let path = context.disk.create(file, content).await?;
        let change = FileChange {
            file: file.clone(),
            before: FileState::Absent,
            after: FileState::Holds(content.bytes()),
        };
        let judgement = match self.configurations_that_ignore(file).await {
            Some(configurations) => Ok(Judgement::Accepted(configurations)),
            None => context.judge(&change, &mut guard).await,
        };
        drop(guard);
        let configurations = match judgement {
            Ok(Judgement::Accepted(texts) | Judgement::Undecided(texts)) => texts,
            Ok(Judgement::Refused {
                complaint,
                is_undone,
            }) => {
                receipt.created = (!is_undone).then_some(path);
                return Err(change.rejection(&complaint, is_undone));
            }
            Err(error) => {
                let is_still_there = matches!(error, Error::NotUndone { .. } | Error::NotLive(_));
                receipt.created = is_still_there.then_some(path);
                return Err(error.into());
            }
        };
        if self.needs_reload(file, &path, &configurations).await {
            receipt.pending = Some(context.pending.add(operation, Undo::File(change)).await);
        }
        receipt.created = Some(path);
        Ok(())
    }

    /// The node's configurations, if it is certain that none loads this new file, which then cannot
    /// make a check fail. The running HAProxy shows the TLS of other `-f` files.
    async fn configurations_that_ignore(&self, file: &StoredFile) -> Option<Arc<Vec<References>>> {
        let Files(context) = self;
        let (texts, certificates, lists) = tokio::try_join!(
            context.checker.configurations(),
            context.loaded.list(FileListing::Certificates),
            context.loaded.list(FileListing::CertificateLists)
        )
        .ok()?;
        let may_load_it = |text: &References| text.mentions(file) || text.may_load_unnamed_files();
        let runs_no_tls = certificates?.is_empty() && lists?.is_empty();
        (runs_no_tls && !texts.iter().any(may_load_it)).then_some(texts)
    }

    /// Most new files are loaded by the commit that first names them. No such commit comes for a
    /// file that had vanished, or for a certificate in a directory that HAProxy loads.
    async fn needs_reload(
        &self,
        file: &StoredFile,
        path: &str,
        configurations: &[References],
    ) -> bool {
        let Files(context) = self;
        let is_in_loaded_directory = match file.kind() {
            StorageKind::Certificates => {
                !matches!(context.loaded.directories().await, Ok(Some(all)) if all.is_empty())
            }
            StorageKind::Maps | StorageKind::General => false,
        };
        let is_named = |text: &References| {
            !text.lines_naming(path).is_empty() || text.loads_directory_of(path)
        };
        is_in_loaded_directory
            || configurations.iter().any(is_named)
            || matches!(context.loaded.namesakes(file).await, Ok(Some(paths)) if !paths.is_empty())
    }

    /// Only an ACL's list can change with no reload. HAProxy cannot be asked whether it has loaded
    /// any other general file.
    pub async fn replace(
        &self,
        operation: &Operation,
        file: &StoredFile,
        bytes: &[u8],
    ) -> Result<Option<PendingId>, StorageError> {
        let Files(context) = self;
        let mut guard = context.locks.exclusive().await?;
        if bytes.is_empty() && context.api.client.line().await.map_err(Error::from)? < ApiLine(3, 0)
        {
            return Err(StorageError::CannotEmpty(file.clone()));
        }
        let old = context.disk.content_to_replace(file, bytes).await?;
        context.disk.overwrite(file, bytes).await?;
        let change = FileChange {
            file: file.clone(),
            before: FileState::Holds(old.clone()),
            after: FileState::Holds(bytes.into()),
        };
        let judgement = context.judge(&change, &mut guard).await?;
        if let Judgement::Accepted(configurations) = &judgement
            && configurations
                .iter()
                .all(|it| it.uses_only_as_patterns(file))
        {
            match self.converge_list(file, &old, bytes).await {
                Ok(true) => return Ok(None),
                Ok(false) => {}
                Err(error) => tracing::info!(%error, "the {file} is left to a reload"),
            }
        }
        drop(guard);
        context
            .reload_unless_refused(operation, change, judgement)
            .await
    }

    /// `new` with the patterns that it drops, if the file is an ACL's list and there are any.
    pub async fn widened(&self, file: &StoredFile, new: &[u8]) -> Result<Option<Vec<u8>>, Error> {
        let Files(context) = self;
        let (texts, old) = tokio::try_join!(context.checker.configurations(), self.text(file))?;
        let is_list = texts.iter().any(|it| it.mentions(file))
            && texts.iter().all(|it| it.uses_only_as_patterns(file));
        let old = old.filter(|_| is_list).unwrap_or_default();
        let Some((old, staying)) = patterns(old.as_bytes()).zip(patterns(new)) else {
            return Ok(None);
        };
        // The blank keeps a pattern that starts with `#` from becoming a comment.
        let dropped: String = old
            .difference(&staying)
            .map(|it| format!("\n {it}"))
            .collect();
        Ok((!dropped.is_empty()).then(|| [new, dropped.as_bytes(), b"\n"].concat()))
    }

    /// Takes out of a running list what it has of a replacement whose file was put back.
    pub async fn restore_running(&self, change: &FileChange) -> Result<(), Error> {
        if let (FileState::Holds(old), FileState::Holds(new)) = (&change.before, &change.after) {
            self.converge_list(&change.file, new, old).await?;
        }
        Ok(())
    }

    /// Gives true if HAProxy has loaded the file as one list of patterns and as nothing else, and
    /// that list now has the patterns of `new`.
    async fn converge_list(
        &self,
        file: &StoredFile,
        old: &[u8],
        new: &[u8],
    ) -> Result<bool, Error> {
        let Files(context) = self;
        // A namesake may be the same file behind a link, or another file whose list is not ours.
        let namesakes = context.loaded.namesakes(file).await?;
        let Some([loaded]) = namesakes.as_deref() else {
            return Ok(false);
        };
        let (Some(old), Some(new)) = (patterns(old), patterns(new)) else {
            return Ok(false);
        };
        if context.disk.current_path(file).await?.as_ref() != Some(loaded) {
            return Ok(false);
        }
        let running = RunningList {
            api: &context.api,
            path: loaded,
        };
        running.converge(&old, &new).await
    }
}
