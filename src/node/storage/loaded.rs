//! Asks the running HAProxy which files it has loaded.

use std::collections::BTreeSet;
use std::sync::Arc;

use tokio::time::Instant;

use super::paths;
use super::references::{References, without_proxies_of};
use crate::dataplane::storage::{FileListing, RunningCertificate, StorageKind, StoredFile};
use crate::node::error::Error;
use crate::node::reads::{Freshness, SharedReads};
use crate::node::retry::RetryingClient;
use crate::node::runtime::Monitor;

/// The running HAProxy's listings. They show files whichever link or `-f` file leads to them.
pub struct LoadedFiles {
    api: Arc<RetryingClient>,
    monitor: Arc<Monitor>,
    listings: SharedReads<FileListing, Option<Arc<Vec<String>>>>,
    proxies: SharedReads<(), Arc<BTreeSet<String>>>,
    has_other_file: SharedReads<(), bool>,
}

impl LoadedFiles {
    pub fn new(api: Arc<RetryingClient>, monitor: Arc<Monitor>) -> LoadedFiles {
        LoadedFiles {
            api,
            monitor,
            listings: SharedReads::default(),
            proxies: SharedReads::default(),
            has_other_file: SharedReads::default(),
        }
    }

    /// One listing as it is now, or `None` if the API cannot tell.
    pub async fn list(&self, listing: FileListing) -> Result<Option<Arc<Vec<String>>>, Error> {
        let read = || {
            let fetch = async { Ok(self.api.client.loaded_paths(&listing).await?.map(Arc::new)) };
            self.listings
                .get(listing.clone(), Freshness::Since(Instant::now()), fetch)
        };
        self.api.retrying(read).await
    }

    /// The loaded paths that end in the file's name, or `None` if the API cannot tell.
    /// HAProxy lists no error pages or scripts, so a general file may be in use all the same.
    pub async fn namesakes(&self, file: &StoredFile) -> Result<Option<Vec<String>>, Error> {
        let listings = match file.kind() {
            StorageKind::Certificates => vec![FileListing::Certificates],
            StorageKind::Maps | StorageKind::General => {
                vec![FileListing::Maps, FileListing::Patterns]
            }
        };
        self.namesakes_in(listings, file).await
    }

    /// The paths that end in the file's name, and that HAProxy has loaded as a `ca-file`.
    pub async fn trusted_namesakes(&self, file: &StoredFile) -> Result<Vec<String>, Error> {
        let listings = vec![FileListing::Authorities];
        Ok(self.namesakes_in(listings, file).await?.unwrap_or_default())
    }

    async fn namesakes_in(
        &self,
        listings: Vec<FileListing>,
        file: &StoredFile,
    ) -> Result<Option<Vec<String>>, Error> {
        let mut namesakes = Vec::new();
        for listing in listings {
            let Some(listed) = self.list(listing).await? else {
                return Ok(None);
            };
            namesakes.extend(
                listed
                    .iter()
                    .filter(|path| paths::name(path) == file.name())
                    .cloned(),
            );
        }
        Ok(Some(namesakes))
    }

    /// The names of the proxies that HAProxy runs.
    pub async fn proxies(&self) -> Result<Arc<BTreeSet<String>>, Error> {
        let read = || {
            let fetch = async { Ok(Arc::new(self.api.client.running_proxies().await?)) };
            self.proxies
                .get((), Freshness::Since(Instant::now()), fetch)
        };
        self.api.retrying(read).await
    }

    /// Whether HAProxy runs a proxy that none of these configurations has, which shows a second
    /// `-f` file. A proxy whose removal waits for a reload counts too, and the answer is kept.
    pub async fn may_have_other_file(&self, texts: &[References]) -> Result<bool, Error> {
        let has_others =
            |proxies: &BTreeSet<String>| !without_proxies_of(texts, proxies).is_empty();
        let fetch = async {
            // A worker keeps its `-f` files through reloads, so an earlier sample can rule one out.
            let earlier = self.monitor.last_sample();
            Ok(earlier.is_none_or(|it| has_others(&it.proxies))
                && has_others(&*self.proxies().await?))
        };
        self.has_other_file.get((), Freshness::Cached, fetch).await
    }

    /// The directories from which HAProxy has loaded every certificate, or `None` if the API
    /// cannot tell.
    pub async fn directories(&self) -> Result<Option<Vec<String>>, Error> {
        let Some(lists) = self.list(FileListing::CertificateLists).await? else {
            return Ok(None);
        };
        if lists.is_empty() {
            return Ok(Some(Vec::new()));
        }
        // HAProxy lists directories among the crt-lists. Only a directory has files below it.
        let certificates = self
            .list(FileListing::Certificates)
            .await?
            .unwrap_or_default();
        let is_directory = |list: &&str| {
            certificates
                .iter()
                .any(|path| paths::directory(path) == *list)
        };
        let lists = lists.iter().map(|list| list.trim_end_matches('/'));
        Ok(Some(
            lists.filter(is_directory).map(str::to_owned).collect(),
        ))
    }

    /// Whether a crt-list, as opposed to a directory, has a certificate of this file's name.
    pub async fn is_in_a_crt_list(
        &self,
        file: &StoredFile,
        directories: &[String],
    ) -> Result<bool, Error> {
        let lists = self
            .list(FileListing::CertificateLists)
            .await?
            .unwrap_or_default();
        for list in lists.iter() {
            if directories
                .iter()
                .any(|directory| directory == list.trim_end_matches('/'))
            {
                continue;
            }
            let entries = self.list(FileListing::CertificatesIn(list.clone())).await?;
            if entries
                .is_none_or(|entries| entries.iter().any(|path| paths::name(path) == file.name()))
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub async fn certificate(&self, path: &str) -> Result<Option<RunningCertificate>, Error> {
        self.api
            .retrying(|| self.api.client.running_certificate(path))
            .await
    }
}
