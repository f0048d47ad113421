//! Reads. Concurrent ones share a request, and its answer lasts until we write.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};

use tokio::sync::OnceCell;

use super::{Error, Key, Link, Node, line, lock};
use crate::catalog::{Field, GLOBAL, Kind, Layout};
use crate::config::{Document, SectionId, directive_of, words};
use crate::dataplane::{self, Collection, Fields};

type Cached<T> = OnceCell<Result<Arc<T>, dataplane::Error>>;

/// Chooses among a section's own lists, each of which costs a request.
pub type Lists<'a> = dyn Fn(&Field) -> bool + Sync + 'a;

/// The objects of one collection.
pub struct Listing {
    pub objects: Vec<Fields>,
    by_name: BTreeMap<String, usize>,
}

/// A kind's name, and the section that its lines stand in.
type ListingId = (&'static str, Option<SectionId>);

#[derive(Default)]
pub struct Snapshots(Mutex<Arc<Generation>>);

/// What has been read since the last write. A read that a write overtakes fills a generation that nobody asks again.
#[derive(Default)]
struct Generation {
    file: Cached<Document>,
    listings: Mutex<HashMap<ListingId, Arc<Cached<Listing>>>>,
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
        let result = cached
            .get_or_init(|| async { fetch.await.map(Arc::new) })
            .await
            .clone();
        if result.as_ref().is_err_and(|error| !error.is_timeout()) {
            self.clear();
        }
        Ok(result?)
    }
}

impl Link {
    pub(super) async fn file(&self) -> Result<Arc<Document>, Error> {
        let generation = lock(&self.snapshots.0).clone();
        let fetch = async { Ok(Document::parse(&self.client.raw(None).await?.text)) };
        self.snapshots.get(&generation.file, fetch).await
    }

    pub(super) async fn listing(
        &self,
        kind: &'static Kind,
        parent: Option<&SectionId>,
    ) -> Result<Arc<Listing>, Error> {
        let cached = lock(&lock(&self.snapshots.0).listings)
            .entry((kind.name, parent.cloned()))
            .or_default()
            .clone();
        let fetch = async {
            let objects = self
                .client
                .objects(Collection { kind, parent }, None)
                .await?;
            let name = |object: &Fields| {
                words::unquote(
                    object
                        .get(kind.key)
                        .and_then(|name| name.as_str())
                        .unwrap_or_default(),
                )
            };
            Ok(Listing {
                by_name: objects.iter().map(name).zip(0..).collect(),
                objects,
            })
        };
        self.snapshots.get(&cached, fetch).await
    }

    pub(super) async fn get(&self, key: &Key, lists: &Lists<'_>) -> Result<Option<Fields>, Error> {
        let Key { kind, place } = key;
        // The API answers the list of a missing parent in several ways, and `traces` as if it were there.
        let needs_section = kind.layout == Layout::Child
            || (kind.layout == Layout::Singleton && kind.name != GLOBAL.name);
        if kind.layout == Layout::Line {
            return Ok(self
                .file()
                .await?
                .image(place)
                .first()
                .map(|text| line::read(kind, text)));
        } else if needs_section && self.file().await?.section(&place.section).is_none() {
            return Ok(None);
        }
        let listing = self.listing(kind, key.collection().parent).await?;
        let Some(mut object) = listing
            .by_name
            .get(place.name())
            .and_then(|at| listing.objects.get(*at))
            .cloned()
        else {
            return Ok(None);
        };
        let api = self.client.line().await?;
        for (field, rows) in kind
            .fields()
            .iter()
            .filter(|field| lists(field) && field.works_on(api))
            .filter_map(|field| Some((field, field.rows?)))
        {
            // Most sections have none of most lists, and one read of the file tells that for all of them.
            if self
                .file()
                .await?
                .image(place)
                .iter()
                .any(|line| directive_of(line) == rows.keyword)
            {
                object.insert(
                    field.key.clone(),
                    self.listing(rows, Some(&place.section))
                        .await?
                        .objects
                        .clone()
                        .into(),
                );
            }
        }
        Ok(Some(object))
    }
}

impl Node {
    /// One object with the chosen lists, or `None` if the node really does not have it.
    pub async fn get(&self, key: &Key, lists: &Lists<'_>) -> Result<Option<Fields>, Error> {
        self.link.get(key, lists).await
    }

    /// One object that is expected to exist, with all its lists.
    pub async fn find(&self, key: &Key) -> Result<Fields, Error> {
        if let Some(object) = self.get(key, &|_| true).await? {
            return Ok(object);
        }
        // During an apply, another provider block may have made it since the snapshot.
        self.forget_reads();
        match self.get(key, &|_| true).await? {
            Some(object) => Ok(object),
            None => Err(Error::not_found(&*self.link.file().await?, &key.place)),
        }
    }

    /// Every section of a kind, without its lists, sorted by name.
    pub async fn sections(&self, kind: &'static Kind) -> Result<Vec<(String, Fields)>, Error> {
        let listing = self.link.listing(kind, None).await?;
        Ok(listing
            .by_name
            .iter()
            .filter_map(|(name, at)| Some((name.clone(), listing.objects.get(*at)?.clone())))
            .collect())
    }

    /// The lines of a kind in one section, in the file's order. Fails with `NotFound` if there is no such section.
    pub async fn lines(
        &self,
        kind: &Kind,
        parent: &SectionId,
    ) -> Result<Vec<(String, Fields)>, Error> {
        let file = self.link.file().await?;
        let section = file
            .section(parent)
            .ok_or_else(|| Error::not_found(&file, &parent.clone().into()))?;
        Ok(section
            .named_lines(kind.keyword)
            .into_iter()
            .map(|(name, text)| (name.to_owned(), line::read(kind, text)))
            .collect())
    }

    /// The file, as the other reads see it.
    pub async fn document(&self) -> Result<Arc<Document>, Error> {
        self.link.file().await
    }

    /// The `server` or `bind` line that a create with these fields writes.
    pub fn new_line(kind: &Kind, name: &str, fields: &Fields) -> String {
        line::write(kind, name, None, fields)
    }

    /// The whole file, and the version in the API's memory.
    pub async fn raw(&self) -> Result<(String, u64), Error> {
        let file = self.link.client.raw(None).await?;
        Ok((file.text, file.api_version))
    }

    /// Makes the next read ask the node.
    pub fn forget_reads(&self) {
        self.link.snapshots.clear();
        self.storage.forget_reads();
    }
}
