//! Reads. Concurrent ones share a request, and its answer lasts until we write.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};

use tokio::sync::OnceCell;

use super::{Error, Key, Link, Node, line, lock};
use crate::catalog::{Kind, Layout};
use crate::config_text::{Document, Place, SectionId};
use crate::dataplane::{self, Object};

type Cached<T> = OnceCell<Result<Arc<T>, dataplane::Error>>;

/// The sections of one collection, by name.
type Sections = BTreeMap<String, Object>;

#[derive(Default)]
pub struct Snapshots(Mutex<Arc<Generation>>);

/// What has been read since the last write. A read that a write overtakes fills a generation that nobody asks again.
#[derive(Default)]
struct Generation {
    file: Cached<Document>,
    collections: Mutex<HashMap<&'static str, Arc<Cached<Sections>>>>,
}

impl Snapshots {
    pub fn clear(&self) {
        *lock(&self.0) = Arc::default();
    }

    /// A failure is shared by those who waited for it. Only a timeout is kept, as only that is costly to repeat.
    async fn get<T>(
        &self,
        cached: &Cached<T>,
        fetch: impl Future<Output = Result<T, dataplane::Error>>,
    ) -> Result<Arc<T>, Error> {
        let result = cached.get_or_init(|| async { fetch.await.map(Arc::new) }).await.clone();
        if result.as_ref().is_err_and(|error| !matches!(error, dataplane::Error::Timeout(_))) {
            self.clear();
        }
        Ok(result?)
    }
}

impl Link {
    async fn file(&self) -> Result<Arc<Document>, Error> {
        let generation = lock(&self.snapshots.0).clone();
        let fetch = async { Ok(Document::parse(&self.client.raw(None).await?.text)) };
        self.snapshots.get(&generation.file, fetch).await
    }

    pub(super) async fn collection(&self, collection: &'static str) -> Result<Arc<Sections>, Error> {
        let cached = lock(&lock(&self.snapshots.0).collections).entry(collection).or_default().clone();
        let named = |object: Object| Some((object.get("name")?.as_str()?.to_owned(), object));
        let fetch = async { Ok(self.client.sections(collection).await?.into_iter().filter_map(named).collect()) };
        self.snapshots.get(&cached, fetch).await
    }
}

impl Node {
    /// One object, or `None` if the node really does not have it.
    pub async fn get(&self, key: &Key) -> Result<Option<Object>, Error> {
        Ok(match key.kind.layout {
            Layout::Section { collection } => self.link.collection(collection).await?.get(key.place.name()).cloned(),
            Layout::Line { .. } => {
                self.link.file().await?.image(&key.place).first().map(|text| line::read(key.kind, text))
            }
        })
    }

    /// One object that is expected to exist.
    pub async fn find(&self, key: &Key) -> Result<Object, Error> {
        if let Some(object) = self.get(key).await? {
            return Ok(object);
        }
        // During an apply, another provider block may have made it since the snapshot.
        self.forget_snapshots();
        match self.get(key).await? {
            Some(object) => Ok(object),
            None => Err(self.not_found(&key.place).await),
        }
    }

    /// Every section of a kind, by name.
    pub async fn sections(&self, kind: &Kind) -> Result<Vec<(String, Object)>, Error> {
        let Layout::Section { collection } = kind.layout else { return Ok(Vec::new()) };
        Ok(Sections::clone(&*self.link.collection(collection).await?).into_iter().collect())
    }

    /// The lines of a kind in one section, in the file's order. Fails with `NotFound` if there is no such section.
    pub async fn lines(&self, kind: &Kind, parent: &SectionId) -> Result<Vec<(String, Object)>, Error> {
        let file = self.link.file().await?;
        let section = file.section(parent).ok_or_else(|| Error::not_found(&file, &parent.clone().into()))?;
        Ok(section
            .named_lines(kind.keyword)
            .into_iter()
            .map(|(name, text)| (name.to_owned(), line::read(kind, text)))
            .collect())
    }

    /// Makes the next read ask the node.
    pub fn forget_snapshots(&self) {
        self.link.snapshots.clear();
    }

    async fn not_found(&self, place: &Place) -> Error {
        self.link.file().await.map_or_else(|error| error, |file| Error::not_found(&file, place))
    }
}
