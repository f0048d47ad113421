//! Reads of the configuration: the file's text, and the API's JSON for the objects in it.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use tokio::time::Instant;

use super::shared::{Freshness, SharedReads};
use crate::catalog::{Field, Fields, Kind, Layout};
use crate::config::edit::{AclEdit, Claim, EditError, Key, Owned};
use crate::config::retired::{self, Retired};
use crate::config::{Document, Extent, SectionId, directive_of, grammar, rules, stale, words};
use crate::dataplane::{self, Collection};
use crate::node::error::Error;
use crate::node::retry::RetryingClient;

/// Chooses among a section's own lists, each of which costs a request.
pub type Lists<'a> = dyn Fn(&Field) -> bool + Sync + 'a;

/// One node's configuration. What has been read is kept until we write.
pub struct ConfigReader {
    api: Arc<RetryingClient>,
    file: SharedReads<(), File>,
    first: OnceLock<Arc<Document>>,
    /// These go by a kind's name, and by the section that its lines stand in.
    listings: SharedReads<(&'static str, Option<SectionId>), Arc<Listing>>,
}

#[derive(Clone)]
struct File {
    document: Arc<Document>,
    /// Every change looks for these, so they are found once for each text.
    retired: Arc<[Retired]>,
    /// The API did not write this text, so its memory may hold something else.
    is_hand_written: bool,
}

impl File {
    fn new(document: Document, is_hand_written: bool) -> File {
        File {
            retired: retired::all(&document).into(),
            document: document.into(),
            is_hand_written,
        }
    }
}

/// The objects of one collection.
struct Listing {
    objects: Vec<Fields>,
    by_name: BTreeMap<String, usize>,
}

impl ConfigReader {
    pub(in crate::node) fn new(api: Arc<RetryingClient>) -> ConfigReader {
        ConfigReader {
            api,
            file: SharedReads::default(),
            first: OnceLock::new(),
            listings: SharedReads::default(),
        }
    }

    /// Makes the next read ask the node.
    pub(in crate::node) fn forget(&self) {
        self.file.clear();
        self.listings.clear();
    }

    /// Keeps the reply to a commit that was sent at `sent_at`, which saves the next reader a
    /// request.
    pub(in crate::node) fn remember(&self, sent_at: Instant, document: Document) {
        self.file.put((), sent_at, File::new(document, false));
    }

    async fn file(&self, freshness: Freshness) -> Result<File, Error> {
        let fetch = async {
            let raw = self.api.client.raw(None).await?;
            Ok(File::new(Document::parse(&raw.text), !raw.is_rendered()))
        };
        let file = self.file.get((), freshness, fetch).await?;
        self.first.get_or_init(|| file.document.clone());
        Ok(file)
    }

    /// The file as this run first read it.
    pub(in crate::node) fn first_document(&self) -> Option<&Document> {
        self.first.get().map(Arc::as_ref)
    }

    /// The file, as the other reads see it.
    pub async fn document(&self) -> Result<Arc<Document>, Error> {
        Ok(self.file(Freshness::Cached).await?.document)
    }

    /// The file, and all that is retired in it.
    pub async fn with_retired(&self) -> Result<(Arc<Document>, Arc<[Retired]>), Error> {
        let file = self.file(Freshness::Cached).await?;
        Ok((file.document, file.retired))
    }

    /// The file as it was at `not_before` or later. It fails at once if the API has been given up.
    pub(in crate::node) async fn document_since(
        &self,
        not_before: Instant,
    ) -> Result<Arc<Document>, Error> {
        self.api.policy.check()?;
        Ok(self.file(Freshness::Since(not_before)).await?.document)
    }

    /// The whole text as it is now, and the version in the API's memory.
    pub async fn raw(&self) -> Result<(String, u64), Error> {
        let file = self.api.client.raw(None).await?;
        Ok((file.text, file.api_version))
    }

    async fn listing(
        &self,
        kind: &'static Kind,
        parent: Option<&SectionId>,
    ) -> Result<Arc<Listing>, Error> {
        let fetch = async {
            let objects = self
                .api
                .client
                .objects(Collection { kind, parent }, None)
                .await?;
            let name_of = |object: &Fields| {
                words::unquote(
                    object
                        .get(kind.key)
                        .and_then(|name| name.as_str())
                        .unwrap_or_default(),
                )
            };
            Ok(Arc::new(Listing {
                by_name: objects.iter().map(name_of).zip(0..).collect(),
                objects,
            }))
        };
        self.listings
            .get((kind.name, parent.cloned()), Freshness::Cached, fetch)
            .await
    }

    /// One object with the chosen lists, or `None` if the node really does not have it.
    pub async fn get(&self, key: &Key, lists: &Lists<'_>) -> Result<Option<Fields>, Error> {
        let Key { kind, place } = key;
        if kind.layout == Layout::Line {
            return Ok(self
                .document()
                .await?
                .image(place)
                .first()
                .map(|text| grammar::read(kind, text)));
        }
        let (file, listing) = tokio::join!(
            self.file(Freshness::Cached),
            self.listing(kind, key.parent())
        );
        let file = file?;
        let lines = file.document.image(place);
        // The API answers the list of a missing parent in several ways, and `traces` as if it were
        // there.
        let is_decided_by_file = kind.layout != Layout::Section || file.is_hand_written;
        if lines.is_empty() && is_decided_by_file && !kind.always_exists {
            return Ok(None);
        }
        let listing = listing?;
        let Some(mut object) = listing
            .by_name
            .get(place.name())
            .and_then(|at| listing.objects.get(*at))
            .cloned()
        else {
            return Ok(None);
        };
        let api = self.api.client.line().await?;
        for field in kind
            .fields()
            .iter()
            .filter(|field| lists(field) && field.works_on(api))
        {
            // Most sections have none of most lists, and the file tells that for all of them.
            let is_present =
                |rows: &&Kind| lines.iter().any(|line| directive_of(line) == rows.keyword);
            if let Some(rows) = field.rows.filter(is_present) {
                let rows = self.listing(rows, Some(&place.section)).await?;
                object.insert(field.key.clone(), rows.objects.clone().into());
            }
        }
        match lines.first() {
            _ if !file.is_hand_written => {}
            Some(line) if place.is_child() => stale::correct_line(kind.fields(), &mut object, line),
            _ => stale::correct_section(kind.fields(), &mut object, &lines),
        }
        Ok(Some(object))
    }

    /// One object that is expected to exist, with all its lists.
    pub async fn find(&self, key: &Key) -> Result<Fields, Error> {
        if let Some(object) = self.get(key, &|_| true).await? {
            return Ok(object);
        }
        // During an apply, another provider block may have made it since the last read.
        self.forget();
        match self.get(key, &|_| true).await? {
            Some(object) => Ok(object),
            None => Err(EditError::not_found(&*self.document().await?, &key.place).into()),
        }
    }

    /// Every section of a kind, without its lists, sorted by name.
    pub async fn sections(&self, kind: &'static Kind) -> Result<Vec<(String, Fields)>, Error> {
        let listing = self.listing(kind, None).await?;
        let named =
            |(name, at): (&String, &usize)| Some((name.clone(), listing.objects.get(*at)?.clone()));
        Ok(listing.by_name.iter().filter_map(named).collect())
    }

    /// The lines of a kind in one section, in the file's order. It fails if there is no such
    /// section.
    pub async fn lines(
        &self,
        kind: &Kind,
        parent: &SectionId,
    ) -> Result<Vec<(String, Fields)>, Error> {
        let file = self.document().await?;
        let section = file
            .section(parent)
            .ok_or_else(|| EditError::not_found(&file, &parent.clone().into()))?;
        let lines = section.named_lines(kind.keyword).into_iter();
        Ok(lines
            .map(|(name, text)| (name.to_owned(), grammar::read(kind, text)))
            .collect())
    }

    /// Every ACL and rule line of the section that `key` is in. It fails if there is no such
    /// section.
    pub async fn rule_lines(&self, key: &Key) -> Result<Vec<String>, Error> {
        let (file, section) = (self.document().await?, &key.place.section);
        file.section(section)
            .ok_or_else(|| EditError::not_found(&file, &section.clone().into()))?;
        Ok(file.image(&section.place(Extent::AllRules)))
    }

    /// The lines of the group that `key` names, for each of [`rules::keywords`].
    pub async fn group(&self, key: &Key, claim: &Claim) -> Result<Vec<Owned>, Error> {
        let all = self.rule_lines(key).await?;
        let owned = |keyword| {
            let list = rules::list(&all, keyword);
            let positions = claim.locate(&key.place, &list, keyword)?.into_iter();
            Ok(positions
                .filter_map(|at| Some((at, (*list.get(at)?).clone())))
                .collect())
        };
        rules::keywords().map(owned).collect()
    }

    /// Whether the section has this ACL line outside any group.
    pub async fn has_acl(&self, key: &Key, line: &String) -> Result<bool, Error> {
        Ok(AclEdit::is_among(&self.rule_lines(key).await?, line))
    }

    /// These lines as the API reads them. It is `None` where the API cannot say: in a `listen`
    /// section, if it skips a line, or if it has missed a hand edit.
    pub async fn rule_objects(
        &self,
        key: &Key,
        kind: &'static Kind,
        owned: &Owned,
    ) -> Result<Option<Vec<Fields>>, Error> {
        if owned.is_empty() {
            return Ok(Some(Vec::new()));
        }
        let listing = match self.listing(kind, Some(&key.place.section)).await {
            Err(Error::Api(dataplane::Error::Api {
                status: 400..500, ..
            })) => return Ok(None),
            other => other?,
        };
        // Positions mean the same on both sides only if the API has read every line.
        if listing.objects.len() != rules::list(&self.rule_lines(key).await?, kind.keyword).len() {
            return Ok(None);
        }
        let may_be_stale = self.file(Freshness::Cached).await?.is_hand_written;
        let object_for = |(at, line): &(usize, String)| {
            let object = listing.objects.get(*at)?;
            (!may_be_stale || stale::line_fits(kind.fields(), object, line)).then(|| object.clone())
        };
        Ok(owned.iter().map(object_for).collect())
    }
}
