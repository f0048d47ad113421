//! Deletes a file of any kind, unless HAProxy needs it.
//!
//! The configuration's text and the running HAProxy are asked first, since that breaks nothing.
//! Then the file is deleted, and put back at once if `haproxy -c` or a reload fails without it.
//! A file that could not be put back is deleted only if those first answers leave no doubt.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::change::PendingId;
use super::context::Context;
use super::disk::FileState;
use super::error::StorageError;
use super::judge::{FileChange, Judgement};
use super::paths;
use super::pem::Bundle;
use super::pending::Undo;
use super::references::without_proxies_of;
use crate::catalog::ApiLine;
use crate::dataplane::storage::{StorageKind, StoredFile};
use crate::node::error::Error;
use crate::node::operation::Operation;

/// How long a delete waits for another change of this run to stop using the file.
const RELEASE_WAIT: Duration = Duration::from_secs(2);
const RELEASE_POLL: Duration = Duration::from_millis(200);

pub struct Deleter(pub Arc<Context>);

/// What is known of a file that nothing was seen to need.
struct Survey {
    /// A `crt` loads the directory that the file is in.
    is_in_loaded_directory: bool,
    /// The running HAProxy could be asked.
    has_asked_haproxy: bool,
    /// Something may name the file in a way that only a check without it can settle.
    is_in_doubt: bool,
}

fn in_use(file: &StoredFile, users: &str) -> StorageError {
    StorageError::InUse {
        file: file.clone(),
        users: users.to_owned(),
    }
}

impl Deleter {
    pub async fn delete(
        &self,
        operation: &Operation,
        file: &StoredFile,
        previous: Option<&Bundle>,
    ) -> Result<Option<PendingId>, StorageError> {
        let Deleter(context) = self;
        let Some(path) = context.disk.current_path(file).await? else {
            return Ok(None);
        };
        let deadline = Instant::now() + RELEASE_WAIT;
        let survey = loop {
            match self.survey(operation, file, &path).await {
                Err(StorageError::InUse { .. }) if Instant::now() < deadline => {
                    context.api.policy.pause(RELEASE_POLL).await?
                }
                other => break other?,
            }
        };

        let before = self.backup(file, previous).await?;
        let can_restore = matches!(before, FileState::Holds(_));
        if survey.is_in_doubt && !can_restore {
            return Err(StorageError::MayBeInUse(file.clone()));
        }
        let has_seen_every_use = survey.has_asked_haproxy && self.is_always_listed(file).await?;
        if !can_restore
            && !has_seen_every_use
            && let Some(proxy) = self.proxy_of_other_file(operation).await?
        {
            let file = file.clone();
            return Err(StorageError::MayBeInOtherFile { file, proxy });
        }

        let mut guard = if survey.is_in_loaded_directory {
            let guard = context.locks.exclusive().await?;
            if context.disk.current_paths(file.kind()).await?.len() == 1 {
                return Err(in_use(
                    file,
                    "a bind that loads its directory, where it is the last",
                ));
            }
            guard
        } else {
            context.locks.shared().await?
        };
        if !context.disk.delete(file).await? {
            return Err(in_use(file, "haproxy.cfg"));
        }
        let change = FileChange {
            file: file.clone(),
            before,
            after: FileState::Absent,
        };
        let judgement = context.judge(&change, &mut guard).await?;
        drop(guard);

        let is_settled = match judgement {
            Judgement::Refused {
                is_undone: true, ..
            } => {
                return Err(in_use(
                    file,
                    "a crt-list, a link or another configuration file, as `haproxy -c` showed",
                ));
            }
            Judgement::Refused { complaint, .. } => {
                return Err(StorageError::DeletedInUse {
                    file: file.clone(),
                    alerts: complaint.alerts(None),
                });
            }
            // The check leaves out other `-f` files: always on API 2.x, and later unless the API's
            // `validate_cmd` loads them.
            Judgement::Accepted(texts) => {
                context.api.client.line().await.map_err(Error::from)? >= ApiLine(3, 0)
                    && (has_seen_every_use || !context.loaded.may_have_other_file(&texts).await?)
            }
            Judgement::Undecided(_) => false,
        };
        let is_known_unused = has_seen_every_use && !survey.is_in_doubt;
        if can_restore && !is_settled && !is_known_unused {
            context.reload_or_undo(operation, &change).await?;
            return Ok(None);
        }
        let may_be_served = survey.is_in_loaded_directory
            || (file.kind() == StorageKind::Certificates && !survey.has_asked_haproxy);
        if !may_be_served {
            return Ok(None);
        }
        Ok(Some(
            context.pending.add(operation, Undo::File(change)).await,
        ))
    }

    /// Fails if the configuration's text or the running HAProxy shows that the file is needed.
    async fn survey(
        &self,
        operation: &Operation,
        file: &StoredFile,
        path: &str,
    ) -> Result<Survey, StorageError> {
        let Deleter(context) = self;
        let texts = context.checker.configurations().await?;
        if let Some(line) = texts.iter().flat_map(|text| text.lines_naming(path)).next() {
            return Err(in_use(file, &format!("line {line} of haproxy.cfg")));
        }
        let mut is_in_loaded_directory = texts.iter().any(|text| text.loads_directory_of(path));
        if !is_in_loaded_directory {
            // Until the next good reload, the running HAProxy and the API's rollback copy of the
            // configuration may still name the file.
            operation.await_live().await?;
        }
        let is_certificate = file.kind() == StorageKind::Certificates;
        let Some(namesakes) = context.loaded.namesakes(file).await? else {
            is_in_loaded_directory |=
                is_certificate && texts.iter().any(|text| text.may_load_a_directory());
            let is_in_doubt = texts
                .iter()
                .any(|text| text.has_crt_list() || text.mentions(file));
            return Ok(Survey {
                is_in_loaded_directory,
                has_asked_haproxy: false,
                is_in_doubt,
            });
        };

        let directories = if is_certificate && !namesakes.is_empty() {
            context.loaded.directories().await?.unwrap_or_default()
        } else {
            Vec::new()
        };
        let mut in_service = if is_certificate {
            context.loaded.trusted_namesakes(file).await?
        } else {
            Vec::new()
        };
        for spelled in namesakes {
            if directories
                .iter()
                .any(|it| it == paths::directory(&spelled))
            {
                if context.loaded.is_in_a_crt_list(file, &directories).await? {
                    return Err(in_use(file, "the running HAProxy, through a crt-list"));
                }
                is_in_loaded_directory = true;
                continue;
            }
            if is_certificate
                && context
                    .loaded
                    .certificate(&spelled)
                    .await?
                    .is_some_and(|it| !it.is_used())
            {
                continue;
            }
            in_service.push(spelled);
        }
        for spelled in &in_service {
            // The check can tell a link from another file of that name, if it sees the line.
            let is_checked = texts
                .iter()
                .any(|text| !text.lines_naming(spelled).is_empty());
            if paths::is_same_file(spelled, path) || !is_checked {
                return Err(in_use(file, &format!("the running HAProxy, as {spelled}")));
            }
        }
        Ok(Survey {
            is_in_loaded_directory,
            has_asked_haproxy: true,
            is_in_doubt: !in_service.is_empty(),
        })
    }

    /// Whether the running HAProxy's listings would show any use of the file. They lack error
    /// pages, scripts, and a CA that signs certificates (`ca-sign-file`).
    async fn is_always_listed(&self, file: &StoredFile) -> Result<bool, Error> {
        let Deleter(context) = self;
        Ok(match file.kind() {
            StorageKind::Maps => true,
            StorageKind::General => false,
            // The API gives no names for a CA.
            StorageKind::Certificates => {
                let info = context.disk.certificate(file).await?;
                info.is_none_or(|info| info.domains.is_some_and(|names| !names.is_empty()))
            }
        })
    }

    /// A proxy that HAProxy runs from a second `-f` file, if there is one.
    async fn proxy_of_other_file(&self, operation: &Operation) -> Result<Option<String>, Error> {
        let Deleter(context) = self;
        let earlier = context.checker.configurations().await?;
        if without_proxies_of(&earlier, &*context.loaded.proxies().await?).is_empty() {
            return Ok(None);
        }
        // Other changes remove and add proxies meanwhile. One that was removed has stopped after
        // this reload, and one that was added is in the later text.
        operation.require_reload();
        operation.await_live().await?;
        let unknown = without_proxies_of(&earlier, &*context.loaded.proxies().await?);
        let later = context.checker.configurations().await?;
        Ok(without_proxies_of(&later, &unknown).pop_first())
    }

    /// The file's bytes. A certificate's are known only if it is still the one that we stored.
    async fn backup(
        &self,
        file: &StoredFile,
        previous: Option<&Bundle>,
    ) -> Result<FileState, StorageError> {
        let Deleter(context) = self;
        if file.kind() != StorageKind::Certificates {
            return Ok(FileState::Holds(context.disk.content(file).await?));
        }
        let Some(bundle) = previous else {
            return Ok(FileState::Unknown);
        };
        Ok(match context.disk.certificate(file).await? {
            Some(info) if bundle.is_described_by(&info) => {
                FileState::Holds(bundle.text().into_bytes())
            }
            _ => FileState::Unknown,
        })
    }
}
