//! Reads and rotates certificates.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::SystemTime;

use super::change::PendingId;
use super::context::Context;
use super::disk::FileState;
use super::error::{Aftermath, StorageError};
use super::judge::{FileChange, Judgement};
use super::locks::WriteGuard;
use super::pem::{Bundle, Chain};
use super::pending::Undo;
use crate::dataplane::storage::{CertificateInfo, RunningCertificate, StorageKind, StoredFile};
use crate::node::error::Error;
use crate::node::operation::Operation;

/// The name of a certificate's trial copy starts with this.
pub const TRIAL_PREFIX: &str = "terraform-trial-";

pub struct Certificates(pub Arc<Context>);

/// A certificate on disk and in memory.
pub struct CertificateView {
    stored: CertificateInfo,
    running: Option<RunningCertificate>,
}

impl CertificateView {
    /// The path on the node.
    pub fn path(&self) -> &str {
        &self.stored.file
    }

    /// Whether the node has this chain, as far as its API can tell.
    /// With the key, the file's size counts too.
    pub fn holds(&self, chain: &Chain, with_key: Option<&Bundle>) -> bool {
        with_key.map_or_else(
            || chain.is_described_by(&self.stored),
            |bundle| bundle.is_described_by(&self.stored),
        ) && self
            .running
            .as_ref()
            .is_none_or(|running| chain.is_running_as(running))
    }

    /// The earliest end in the stored chain.
    pub fn expiry(&self) -> Option<SystemTime> {
        humantime::parse_rfc3339(self.stored.not_after.as_ref()?).ok()
    }

    /// The names in the stored certificate, sorted.
    pub fn domains(&self) -> BTreeSet<&str> {
        self.stored
            .domains
            .iter()
            .flat_map(|names| names.split(", "))
            .filter(|name| !name.is_empty())
            .collect()
    }
}

impl Certificates {
    /// The API's listing holds nothing but names, so each certificate is asked for by itself.
    pub async fn read(&self, file: &StoredFile) -> Result<Option<CertificateView>, Error> {
        let client = &self.0.api.client;
        let Some(stored) = client.stored_certificate(file).await? else {
            return Ok(None);
        };
        let running = client.running_certificate(&stored.file).await?;
        Ok(Some(CertificateView { stored, running }))
    }

    pub async fn rotate(
        &self,
        operation: &Operation,
        file: &StoredFile,
        bundle: &Bundle,
        previous: Option<&Bundle>,
    ) -> Result<Option<PendingId>, StorageError> {
        let Certificates(context) = self;
        let stored = context.disk.certificate(file).await?;
        let path = stored
            .ok_or_else(|| StorageError::Missing(file.clone()))?
            .file;
        if previous.is_none() {
            self.try_out(file, bundle).await?;
        }
        let text = bundle.text();
        let change = FileChange {
            file: file.clone(),
            before: previous.map_or(FileState::Unknown, |old| {
                FileState::Holds(old.text().into_bytes())
            }),
            after: FileState::Holds(text.clone().into_bytes()),
        };

        // This is asked before the lock is taken, so that rotations share the request.
        let loaded_as = context.loaded.namesakes(file).await?;
        // A swap does not reach the copy that HAProxy holds as a `ca-file`, so that needs a reload.
        let is_trusted = !context.loaded.trusted_namesakes(file).await?.is_empty();
        // HAProxy has a single transaction for certificates, so swaps cannot overlap.
        let guard = context.locks.exclusive().await?;
        match loaded_as.as_deref().filter(|_| !is_trusted) {
            // The API can swap a certificate only under its own spelling of the path.
            Some([only]) if *only == path => {
                let swap = || context.api.client.swap_certificate(file, &text);
                if context.api.retrying(swap).await? {
                    let running = context.loaded.certificate(&path).await?;
                    if running.is_some_and(|running| bundle.chain().is_running_as(&running)) {
                        return Ok(None);
                    }
                }
            }
            Some([]) => {
                context.disk.overwrite(file, text.as_bytes()).await?;
                return self.settle_unloaded(operation, change, guard).await;
            }
            _ => context.disk.overwrite(file, text.as_bytes()).await?,
        }
        context.check_and_reload(operation, change, guard).await
    }

    /// Checks a certificate that HAProxy had not loaded, since the next reload may be the first to.
    async fn settle_unloaded(
        &self,
        operation: &Operation,
        change: FileChange,
        mut guard: WriteGuard<'_>,
    ) -> Result<Option<PendingId>, StorageError> {
        let Certificates(context) = self;
        if let Judgement::Refused {
            complaint,
            is_undone,
        } = context.judge(&change, &mut guard).await?
        {
            return Err(change.rejection(&complaint, is_undone));
        }
        // A reload may have loaded the old certificate since HAProxy was last asked.
        if matches!(context.loaded.namesakes(&change.file).await, Ok(Some(paths)) if paths.is_empty())
        {
            return Ok(None);
        }
        Ok(Some(
            context.pending.add(operation, Undo::File(change)).await,
        ))
    }

    /// Has HAProxy judge a copy of the new certificate, where the old one could not be put back.
    async fn try_out(&self, file: &StoredFile, bundle: &Bundle) -> Result<(), StorageError> {
        let Certificates(context) = self;
        // HAProxy passes over this extension when it loads a directory.
        let name = format!("{TRIAL_PREFIX}{:016x}.issuer", fastrand::u64(..));
        let copy = StoredFile::new(StorageKind::Certificates, &name);
        let _guard = context.locks.shared().await?;
        let path = context
            .disk
            .create_copy(&copy, bundle.text().as_bytes())
            .await?;
        let complaint = context.checker.check_certificate(&path).await;
        context.disk.delete(&copy).await?;
        let Some(complaint) = complaint? else {
            return Ok(());
        };
        let alerts = complaint.alerts(None).into_iter();
        Err(StorageError::Rejected {
            file: file.clone(),
            alerts: alerts
                .map(|alert| alert.replace(&name, file.name()))
                .collect(),
            aftermath: Aftermath::NeverWritten,
        })
    }
}
