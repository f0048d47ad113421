//! Runs `haproxy -c` on the node's configuration, with the stored files as they are.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::references::References;
use crate::config::{Document, SectionId, alerts};
use crate::dataplane::storage::StoredFile;
use crate::node::error::Error;
use crate::node::reads::{Freshness, SharedReads};
use crate::node::retry::RetryingClient;
use crate::node::tally::{Counted, Tally};
use crate::node::transactions;

/// Changes that run together share its reads and its checks.
pub struct Checker {
    api: Arc<RetryingClient>,
    configurations: SharedReads<(), Arc<Vec<References>>>,
    checks: SharedReads<(), Option<Arc<Complaint>>>,
    /// The changes that are under way.
    changes: Tally,
    /// Those of them that wait for a check.
    waiting: Tally,
}

/// What HAProxy said against a configuration. It may quote any file, so it is never shown as it is.
pub struct Complaint {
    report: String,
    checked: Document,
}

impl Complaint {
    /// Whether HAProxy's report has a path that ends in this file's name.
    pub fn names(&self, file: &StoredFile) -> bool {
        let is_in_name = |c: char| c.is_ascii_alphanumeric() || "_-".contains(c);
        self.report.match_indices(file.name()).any(|(at, name)| {
            let before = self.report.get(..at).unwrap_or_default();
            let after = self.report.get(at + name.len()..).unwrap_or_default();
            let goes_on = after.trim_start_matches('.').starts_with(is_in_name);
            before.ends_with(['/', '\'', '<']) && !goes_on
        })
    }

    /// The alerts, which quote no file but the configuration and `own`.
    pub fn alerts(&self, own: Option<&StoredFile>) -> Vec<String> {
        let alerts =
            alerts::parse_for_owner(&self.report, &self.checked, own.map(StoredFile::name));
        alerts.into_iter().map(|alert| alert.text).collect()
    }
}

impl Checker {
    pub fn new(api: Arc<RetryingClient>) -> Checker {
        Checker {
            api,
            configurations: SharedReads::default(),
            checks: SharedReads::default(),
            changes: Tally::default(),
            waiting: Tally::default(),
        }
    }

    /// Has checks wait a moment for one more change, until the result is dropped.
    pub fn expect_change(&self) -> Counted<'_> {
        self.changes.enter()
    }

    /// Each configuration that HAProxy may load next. After a failed reload there are two: a
    /// restart loads the older one on disk, and the next commit writes the one in the API's memory.
    pub async fn configurations(&self) -> Result<Arc<Vec<References>>, Error> {
        let fetch = || async {
            let disk = self.api.client.raw(None).await?;
            let mut all = vec![References(disk.text.clone())];
            if disk.stated_version().unwrap_or(1) != disk.api_version {
                let transaction = self.api.client.begin(disk.api_version).await?;
                let memory = transactions::read_and_discard(&self.api, &transaction).await?;
                all.push(References(memory.to_string()));
            }
            Ok(Arc::new(all))
        };
        let read = || {
            self.configurations
                .get((), Freshness::Since(Instant::now()), fetch())
        };
        self.api.retrying(read).await
    }

    /// HAProxy's complaint, if it would refuse a configuration with the files as they are now.
    pub async fn check(&self) -> Result<Checked, Error> {
        self.check_since(Instant::now()).await
    }

    /// The same, after a moment's wait for the changes that are about to need a check too. The first
    /// would otherwise take one for itself, and the others would wait for that and then their own.
    pub async fn check_with_others(&self) -> Result<Checked, Error> {
        const LONGEST_WAIT: Duration = Duration::from_millis(25);
        let (began_at, _waiting) = (Instant::now(), self.waiting.enter());
        while self.waiting.count() < self.changes.count() && began_at.elapsed() < LONGEST_WAIT {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        self.check_since(began_at).await
    }

    async fn check_since(&self, began_at: Instant) -> Result<Checked, Error> {
        let configurations = self.configurations().await?;
        let fetch = async {
            for References(text) in configurations.iter() {
                if let Some(complaint) = self.check_text(text).await? {
                    return Ok(Some(Arc::new(complaint)));
                }
            }
            Ok(None)
        };
        let complaint = self
            .checks
            .get((), Freshness::Since(began_at), fetch)
            .await?;
        Ok(Checked {
            complaint,
            configurations,
        })
    }

    /// HAProxy's complaint, if it cannot serve the certificate at `path` under the node's global
    /// settings. Nothing else of the configuration is loaded, which keeps this check quick.
    pub async fn check_certificate(&self, path: &str) -> Result<Option<Complaint>, Error> {
        let configurations = self.configurations().await?;
        let newest = configurations.last().map_or("", |References(text)| text);
        let global = Document::parse(newest).image(&SectionId::new("global", "").into());
        let with_bind = |options: &str| {
            format!(
                "{}\nfrontend terraform-trial\n  bind unix@/terraform-trial {options}\n",
                global.join("\n")
            )
        };
        let Some(complaint) = self
            .check_text(&with_bind(&format!("ssl crt '{path}'")))
            .await?
        else {
            return Ok(None);
        };
        // A second `-f` file may need sections that this text lacks, and then fails it in any case.
        let is_its_fault =
            complaint.report.contains(path) || self.check_text(&with_bind("")).await?.is_none();
        Ok(is_its_fault.then_some(complaint))
    }

    async fn check_text(&self, text: &str) -> Result<Option<Complaint>, Error> {
        let report = self
            .api
            .retrying(|| self.api.client.complaint_about(text))
            .await?;
        Ok(report.map(|report| Complaint {
            report,
            checked: Document::parse(text),
        }))
    }
}

/// The result of one check.
pub struct Checked {
    pub complaint: Option<Arc<Complaint>>,
    pub configurations: Arc<Vec<References>>,
}
