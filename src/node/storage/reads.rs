//! Reads of storage. A shelf's listing and a map are each fetched once, however many resources ask.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::Hash;
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use tokio::sync::OnceCell;

use super::map_text::{by_key, first_word};
use super::{Bundle, Chain, MapContent, Shelf, StoredFile};
use crate::dataplane;
use crate::dataplane::storage::{CertificateInfo, RunningCertificate};
use crate::node::{Error, Node, lock};

type Answers<K, T> = Mutex<HashMap<K, Arc<OnceCell<Result<T, dataplane::Error>>>>>;

/// What has been read since our last write.
#[derive(Default)]
pub struct Cache {
    paths: Answers<Shelf, Arc<BTreeMap<String, String>>>,
    maps: Answers<StoredFile, Option<Arc<MapView>>>,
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
        lock(&self.paths).clear();
        lock(&self.maps).clear();
    }
}

async fn shared<K: Eq + Hash, T: Clone>(
    answers: &Answers<K, T>,
    key: K,
    fetch: impl Future<Output = Result<T, dataplane::Error>>,
) -> Result<T, Error> {
    let answer = lock(answers).entry(key).or_default().clone();
    Ok(answer.get_or_init(|| fetch).await.clone()?)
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

impl Node {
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
        let fetch = async { self.link.client.stored_paths(shelf).await.map(Arc::new) };
        shared(&self.storage.reads.paths, shelf, fetch).await
    }

    /// The content of a general file.
    pub async fn stored_text(&self, file: &StoredFile) -> Result<Option<String>, Error> {
        Ok(self
            .link
            .client
            .stored_content(file)
            .await?
            .map(|bytes| String::from_utf8_lossy(&bytes).into_owned()))
    }

    /// A certificate. The listing holds nothing but names, so each is asked for.
    pub async fn certificate(&self, file: &StoredFile) -> Result<Option<CertificateView>, Error> {
        let Some(stored) = self.link.client.stored_certificate(file).await? else {
            return Ok(None);
        };
        Ok(Some(CertificateView {
            running: self.link.client.running_certificate(&stored.file).await?,
            stored,
        }))
    }

    /// A map.
    pub async fn map(&self, file: &StoredFile) -> Result<Option<Arc<MapView>>, Error> {
        let fetch = async {
            let Some(bytes) = self.link.client.stored_content(file).await? else {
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
            let running = self.link.client.running_map(file).await?;
            let running = running.map(|entries| MapContent {
                entries: entries.into_iter().map(in_full).collect(),
                ordered: stored.ordered,
            });
            Ok(Some(Arc::new(MapView { stored, running })))
        };
        shared(&self.storage.reads.maps, file.clone(), fetch).await
    }
}
