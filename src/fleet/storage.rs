//! Rolls a change to a certificate, a map or another file out.

use super::{Error, Fleet, Outcome, Progress};
use crate::node::storage::Trace;
pub use crate::node::storage::{
    Bundle, CertificateView, Chain, Content, Entries, MapContent, MapView, PemError, PrivateKey, Shelf, StorageChange,
    StorageError, StoredFile,
};

/// What came of a change to storage.
pub struct StorageOutcome {
    /// Whether state must record the change, and the errors and warnings that any rollout can have.
    pub outcome: Outcome,
    /// Why the change failed, if that is particular to storage.
    pub refusal: Option<StorageError>,
    /// The path of a file that was created.
    pub created: Option<String>,
}

impl Fleet {
    /// Makes the change. If this may be the apply's last, it returns only once everything is live.
    pub async fn store(&self, file: &StoredFile, change: StorageChange) -> StorageOutcome {
        let (operation, mut trace) = (self.node.begin(), Trace::default());
        let result = operation.store(file, &change, &mut trace).await;
        let verdict = operation.finish().await;

        let mut done = result.is_ok() || trace.created.is_some();
        let (mut errors, refusal) = match result {
            Ok(()) => (Vec::new(), None),
            Err(StorageError::Node(error)) => (vec![error], None),
            Err(refusal) => (Vec::new(), Some(refusal)),
        };
        match (verdict.failure, &trace.previous) {
            (Some(cause @ Error::NotLive(_)), Some(previous)) => {
                let error = self.node.take_back(file, previous, cause).await;
                done = matches!(error, Error::NotUndone { .. });
                errors.push(error);
            }
            (failure, _) => errors.extend(failure),
        }
        errors.dedup_by_key(|error| error.to_string());
        let progress = if done { Progress::Done } else { Progress::Nothing };
        let outcome = Outcome { progress, errors, warnings: verdict.warnings, ..Outcome::default() };
        StorageOutcome { outcome, refusal, created: trace.created }
    }
}
