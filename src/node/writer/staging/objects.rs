//! Renders sections and named lines.
//!
//! A PUT rewrites every setting of a section, and loses their comments. So an object is rendered
//! without the change and with it, and only the directives that differ are carried over to the
//! file.

use std::collections::{BTreeSet, HashMap};

use serde_json::Value as Json;

use super::refusal::own;
use crate::catalog::{Field, Fields, Kind, Layout, Shape, merge};
use crate::config::edit::carry::{carry_over, lingering};
use crate::config::edit::{Action, Change, EditError, Key};
use crate::config::{Document, Image, Place, SectionId, directive_of};
use crate::dataplane::{Client, Collection, Transaction};
use crate::node::error::Error;
use crate::node::reads::ConfigReader;

/// One object to render.
pub struct Task<'a> {
    /// The position of its job.
    pub job: usize,
    pub key: &'a Key,
    /// The object's lines in the file; none for a create.
    pub before: Image,
    patch: &'a Fields,
    /// The object without the change.
    object: Fields,
    failure: Option<Error>,
}

fn collection_of(key: &Key) -> Collection<'_> {
    Collection {
        kind: key.kind,
        parent: key.parent(),
    }
}

/// A section that has no PUT is deleted and made again, and so loses its lines in the transaction.
/// The tasks for those lines wait for the next one.
pub fn put_off_orphans(tasks: &mut Vec<Task>) {
    let is_remade = |task: &&Task| !task.key.kind.has_put && !task.key.place.is_child();
    let remade: Vec<SectionId> = tasks
        .iter()
        .filter(is_remade)
        .map(|task| task.key.place.section.clone())
        .collect();
    tasks.retain(|task| {
        task.key
            .parent()
            .is_none_or(|parent| !remade.contains(parent))
    });
}

/// Gives the transaction an empty section for each one that the tasks need, and that `file` has and
/// the file `in_api` lacks. The API demands a line's parent, and the `defaults` that `from` names.
pub async fn add_needed_sections(
    client: &Client,
    transaction: &Transaction,
    tasks: &[Task<'_>],
    file: &Document,
    in_api: &Document,
) -> Result<(), Error> {
    let parents = tasks.iter().filter_map(|task| task.key.parent());
    let sources = tasks.iter().filter_map(|task| {
        let from = task.patch.get("from").filter(|it| !it.is_null());
        let name = from.or(task.object.get("from"))?.as_str()?;
        let mut all = file.sections().map(|section| &section.id);
        all.find(|id| id.keyword == "defaults" && id.name == name)
    });
    let needed = parents.chain(sources);
    let missing = BTreeSet::from_iter(needed.filter(|id| in_api.section(id).is_none()));
    for key in missing
        .into_iter()
        .filter_map(|id| Key::at(&id.clone().into()))
    {
        let object = Fields::from_iter([(key.kind.key.into(), key.place.name().into())]);
        let object = completed(key.kind, object);
        let staged = client.stage(collection_of(&key), None, object, transaction);
        // If the API refuses the section, the tasks that need it fail and say so.
        own(staged.await.map_err(Error::from))?.ok();
    }
    Ok(())
}

/// Finds a committed field that the API cannot read again, or that is still set. Either would show
/// as drift forever.
pub async fn unreadable(reader: &ConfigReader, changes: &[Change]) -> Option<Error> {
    // A section is updated under its old name and then renamed, so the new name has the fields.
    let renamed = changes
        .iter()
        .find(|change| matches!(change.action, Action::Rename { .. }));
    // A setting may pass from a field to a line of text, which the API then reads as that field.
    let adds_text = changes.iter().any(|change| {
        matches!(&change.action, Action::Settings(edit) if edit.new.iter().any(|it| !edit.old.contains(it)))
    });
    for Change { key, action } in changes
        .iter()
        .filter(|change| change.key.kind.layout != Layout::Line)
    {
        let (Action::Create(patch) | Action::Update(patch)) = action else {
            continue;
        };
        let key = renamed.map_or(key, |change| &change.key);
        let stored = reader
            .get(key, &|list| patch.contains_key(&list.key))
            .await
            .ok()?
            .unwrap_or_default();
        let still_set = |field: &&Field| EditError::NotKept {
            place: key.place.clone(),
            what: format!("the removal of `{}`", field.name),
        };
        let lacking = EditError::not_kept(&key.place, patch, &stored);
        let lingering = lingering(key.kind.fields(), patch, &stored);
        let lingering = lingering.first().filter(|_| !adds_text);
        if let Some(error) = lacking.or(lingering.map(still_set)) {
            return Some(error.into());
        }
    }
    None
}

impl<'a> Task<'a> {
    /// `None` if there is no object to render, or if the edit will fail anyway.
    pub fn new(
        job: usize,
        Change { key, action }: &'a Change,
        document: &Document,
    ) -> Option<Self> {
        let (Action::Create(patch) | Action::Update(patch)) = action else {
            return None;
        };
        let before = document.image(&key.place);
        let orphan = key.place.is_child() && document.section(&key.place.section).is_none();
        let object = match action {
            _ if key.kind.layout == Layout::Line || orphan => return None,
            Action::Create(_) if before.is_empty() => new_object(key, patch, document),
            Action::Update(_) if !before.is_empty() || key.kind.layout == Layout::Singleton => {
                Ok(Fields::new())
            }
            _ => return None,
        };
        Some(Task {
            job,
            key,
            before,
            patch,
            object: object.clone().unwrap_or_default(),
            failure: object.err(),
        })
    }

    fn updates(&self) -> bool {
        !self.before.is_empty() || self.key.kind.layout == Layout::Singleton
    }

    /// The section's own lists that the change is about.
    fn lists(&self) -> impl Iterator<Item = (&'a String, Collection<'a>)> + use<'a> {
        let Task { key, patch, .. } = *self;
        let list = move |kind| Collection {
            kind,
            parent: Some(&key.place.section),
        };
        patch
            .keys()
            .filter_map(move |name| Some((name, list(key.kind.field(name)?.rows?))))
    }

    /// Writes the object as it is, apart from nested objects that the change is not about:
    /// the API refuses some of those although it made them.
    async fn stage_unchanged(&mut self, reader: &mut Reader<'_>) -> Result<(), Error> {
        let Task { key, patch, .. } = *self;
        let Reader {
            client,
            transaction,
            ..
        } = *reader;
        self.object = reader.object(key).await?;
        // A line that the API skips is in no plan, so nobody has agreed to its going.
        for (_, list) in self.lists() {
            let read = client.objects(list, Some(transaction)).await?;
            if read.len()
                < self
                    .before
                    .iter()
                    .filter(|line| directive_of(line) == list.kind.keyword)
                    .count()
            {
                return Err(EditError::Lossy {
                    place: key.place.clone(),
                    directive: list.kind.keyword.into(),
                }
                .into());
            }
        }
        let apart = |name: &str| {
            key.kind.field(name).is_some_and(|field| {
                field.shape == Shape::Object
                    && !field.required
                    && field.needs.is_empty()
                    && field.twins.is_empty()
            })
        };
        self.object
            .retain(|name, _| patch.contains_key(name) || !apart(name));
        let object = completed(key.kind, self.object.clone());
        Ok(client
            .stage(
                collection_of(key),
                Some(key.place.name()),
                object,
                transaction,
            )
            .await?)
    }

    /// The object with the change, lists included.
    fn changed(&self) -> Fields {
        let mut object = self.object.clone();
        merge(self.key.kind.fields(), &mut object, self.patch);
        object
    }

    /// Finds a nested object that the change leaves without a part that HAProxy needs. That happens
    /// when an attribute is removed, and somebody else has added to its line.
    fn incomplete_line(&self, changed: &Fields) -> Option<EditError> {
        self.patch.keys().find_map(|name| {
            let (field, parts) = (self.key.kind.field(name)?, changed.get(name)?.as_object()?);
            let (left, absent): (Vec<&Field>, Vec<&Field>) = field
                .fields
                .iter()
                .partition(|part| parts.contains_key(&part.key));
            let missing = absent.into_iter().rfind(|part| part.is_essential)?;
            let left: Vec<String> = left.iter().map(|it| format!("`{}`", it.name)).collect();
            Some(EditError::Incomplete {
                place: self.key.place.clone(),
                attribute: field.name.clone(),
                left: left.join(", "),
                missing: missing.name.clone(),
            })
        })
    }

    async fn stage_changed(&self, client: &Client, transaction: &Transaction) -> Result<(), Error> {
        let (key, mut object) = (self.key, self.changed());
        if let Some(error) = self.incomplete_line(&object) {
            return Err(error.into());
        }
        object.retain(|name, _| {
            key.kind
                .field(name)
                .is_none_or(|field| field.rows.is_none())
        });
        let existing = self.updates().then(|| key.place.name());
        Ok(client
            .stage(
                collection_of(key),
                existing,
                completed(key.kind, object),
                transaction,
            )
            .await?)
    }

    /// Writes the lists, and reads everything back: the API answers 2xx to a field that it does not
    /// write.
    async fn complete(&self, reader: &mut Reader<'_>) -> Result<(), Error> {
        let (mut stored, mut changed) = (reader.object(self.key).await?, self.changed());
        // A value that is still the old one was not written either.
        stored.retain(|name, value| {
            value.is_object()
                || self.object.get(name) != Some(value)
                || self.patch.get(name) == Some(value)
        });
        for (name, list) in self.lists() {
            let rows = changed
                .remove(name)
                .and_then(|rows| serde_json::from_value(rows).ok())
                .unwrap_or_default();
            reader
                .client
                .stage_list(list, rows, reader.transaction)
                .await?;
            stored.insert(
                name.clone(),
                reader
                    .client
                    .objects(list, Some(reader.transaction))
                    .await?
                    .into(),
            );
        }
        EditError::not_kept(&self.key.place, self.patch, &stored)
            .map_or(Ok(()), |error| Err(error.into()))
    }

    fn lines(&self, unchanged: &Document, changed: &Document) -> Result<Image, Error> {
        self.failure.clone().map_or(Ok(()), Err)?;
        let [unchanged, changed] = [unchanged, changed].map(|file| file.image(&self.key.place));
        Ok(carry_over(
            self.key,
            &self.before,
            unchanged,
            changed,
            self.patch,
            &self.object,
        )?)
    }
}

/// Reads objects in a transaction, with one listing for all those of a collection.
struct Reader<'a> {
    client: &'a Client,
    transaction: &'a Transaction,
    listed: HashMap<Place, Fields>,
}

impl<'a> Reader<'a> {
    async fn new(
        client: &'a Client,
        transaction: &'a Transaction,
        mut keys: Vec<&Key>,
    ) -> Result<Self, Error> {
        let mut listed = HashMap::new();
        while let Some(first) = keys.pop() {
            let (of, kind) = (collection_of(first), first.kind);
            let is_alike =
                |key: &mut &Key| key.kind == kind && collection_of(key).parent == of.parent;
            let alike: Vec<&Key> = keys.extract_if(.., is_alike).chain([first]).collect();
            if alike.len() == 1 {
                continue;
            }
            let objects = own(client
                .objects(of, Some(transaction))
                .await
                .map_err(Error::from))?;
            for mut object in objects.unwrap_or_default() {
                let name = object.get(kind.key).and_then(Json::as_str);
                if let Some(key) = alike.iter().find(|key| Some(key.place.name()) == name) {
                    kind.to_catalog(client.line().await?, &mut object);
                    listed.entry(key.place.clone()).or_insert(object);
                }
            }
        }
        Ok(Reader {
            client,
            transaction,
            listed,
        })
    }

    /// One that no listing showed is asked for by itself, which gives the API's reason.
    async fn object(&mut self, key: &Key) -> Result<Fields, Error> {
        match self.listed.remove(&key.place) {
            Some(object) => Ok(object),
            None => Ok(self
                .client
                .object(collection_of(key), key.place.name(), Some(self.transaction))
                .await?),
        }
    }
}

/// Without `from`, a proxy would follow whichever `defaults` sorts last, now and later.
fn new_object(key: &Key, patch: &Fields, document: &Document) -> Result<Fields, Error> {
    let mut object = Fields::from_iter([(key.kind.key.into(), key.place.name().into())]);
    if key.kind.inherits && patch.get("from").is_none_or(Json::is_null) {
        match document.names("defaults").collect::<Vec<_>>().as_slice() {
            [] => {}
            [only] => drop(object.insert("from".into(), (*only).into())),
            several => {
                return Err(EditError::SeveralDefaults(
                    several.iter().map(|name| (*name).to_owned()).collect(),
                )
                .into());
            }
        }
    }
    Ok(object)
}

/// The API demands a required boolean even when it is false.
fn completed(kind: &Kind, mut object: Fields) -> Fields {
    for field in kind
        .fields()
        .iter()
        .filter(|field| field.required && field.shape == Shape::Boolean)
    {
        object.entry(&field.key).or_insert(false.into());
    }
    object
}

/// The new lines of each task's object.
pub async fn render(
    client: &Client,
    transaction: &Transaction,
    tasks: &mut [Task<'_>],
) -> Result<Vec<Result<Image, Error>>, Error> {
    if tasks.is_empty() {
        return Ok(Vec::new());
    }
    let mut unchanged = Document::default();
    if tasks.iter().any(Task::updates) {
        let keys = tasks
            .iter()
            .filter(|task| task.updates())
            .map(|task| task.key)
            .collect();
        let mut reader = Reader::new(client, transaction, keys).await?;
        for task in tasks.iter_mut().filter(|task| task.updates()) {
            task.failure = own(task.stage_unchanged(&mut reader).await)?.err();
        }
        unchanged = Document::parse(&client.raw(Some(transaction)).await?.text);
    }
    for task in tasks.iter_mut().filter(|task| task.failure.is_none()) {
        task.failure = own(task.stage_changed(client, transaction).await)?.err();
    }
    let keys = tasks
        .iter()
        .filter(|task| task.failure.is_none())
        .map(|task| task.key)
        .collect();
    let mut reader = Reader::new(client, transaction, keys).await?;
    for task in tasks.iter_mut().filter(|task| task.failure.is_none()) {
        task.failure = own(task.complete(&mut reader).await)?.err();
    }
    let changed = Document::parse(&client.raw(Some(transaction)).await?.text);
    Ok(tasks
        .iter()
        .map(|task| task.lines(&unchanged, &changed))
        .collect())
}
