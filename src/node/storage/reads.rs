//! Reads of storage. A shelf's listing and a map are each fetched once, however many resources ask.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::SystemTime;

use super::Storage;
use super::map_text::{by_key, first_word};
use super::{Bundle, Chain, MapContent, Shelf, StoredFile};
use crate::dataplane::storage::{CertificateInfo, RunningCertificate};
use crate::node::error::Error;
use crate::node::reads::{Freshness, SharedReads};

/// What has been read since our last write.
#[derive(Default)]
pub struct Cache {
    paths: SharedReads<Shelf, Arc<BTreeMap<String, String>>>,
    maps: SharedReads<StoredFile, Option<Arc<MapView>>>,
}

/// A map on disk and in memory.
pub struct MapView {
    /// The file.
    pub stored: MapContent,
    /// The running map, where it is loaded. Values that agree with the file's as far as can be seen are the file's.
    pub running: Option<MapContent>,
}

/// A certificate on disk and in memory.
pub struct CertificateView {
    stored: CertificateInfo,
    running: Option<RunningCertificate>,
}

impl Cache {
    pub fn clear(&self) {
        self.paths.clear();
        self.maps.clear();
    }
}

impl CertificateView {
    /// The path on the node.
    pub fn path(&self) -> &str {
        &self.stored.file
    }

    /// Whether the node has this chain, as far as its API can tell. With the key, the file's size counts too.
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

impl Storage {
    /// The path of a map or a general file, or `None` if the node really does not have it.
    pub async fn stored_path(&self, file: &StoredFile) -> Result<Option<String>, Error> {
        Ok(self
            .stored_paths(file.shelf())
            .await?
            .get(file.name())
            .cloned())
    }

    /// The path of each file on a shelf, by name.
    pub async fn stored_paths(&self, shelf: Shelf) -> Result<Arc<BTreeMap<String, String>>, Error> {
        let fetch = async { Ok(Arc::new(self.api.client.stored_paths(shelf).await?)) };
        self.reads.paths.get(shelf, Freshness::Cached, fetch).await
    }

    /// The content of a general file.
    pub async fn stored_text(&self, file: &StoredFile) -> Result<Option<String>, Error> {
        Ok(self
            .api
            .client
            .stored_content(file)
            .await?
            .map(|bytes| String::from_utf8_lossy(&bytes).into_owned()))
    }

    /// A certificate. The listing holds nothing but names, so each is asked for.
    pub async fn certificate(&self, file: &StoredFile) -> Result<Option<CertificateView>, Error> {
        let Some(stored) = self.api.client.stored_certificate(file).await? else {
            return Ok(None);
        };
        Ok(Some(CertificateView {
            running: self.api.client.running_certificate(&stored.file).await?,
            stored,
        }))
    }

    /// A map.
    pub async fn map(&self, file: &StoredFile) -> Result<Option<Arc<MapView>>, Error> {
        let fetch = async {
            let Some(bytes) = self.api.client.stored_content(file).await? else {
                return Ok(None);
            };
            let stored = MapContent::parse(&String::from_utf8_lossy(&bytes));
            let values = by_key(&stored.entries);
            let in_full = |(key, word): (String, String)| {
                let value = values
                    .get(key.as_str())
                    .filter(|value| first_word(value) == word);
                (key, value.map_or(word, |value| value.to_string()))
            };
            let running = self.api.client.running_map(file).await?;
            let running = running.map(|entries| MapContent {
                entries: entries.into_iter().map(in_full).collect(),
                ordered: stored.ordered,
            });
            Ok(Some(Arc::new(MapView { stored, running })))
        };
        self.reads
            .maps
            .get(file.clone(), Freshness::Cached, fetch)
            .await
    }
}
