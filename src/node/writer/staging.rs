//! Has the API turn fields into lines, in a transaction that is then thrown away.
//!
//! A PUT rewrites every setting of a section, and loses their comments. So an object is rendered without the
//! change and with it, and only the directives that differ are carried over to the file.

use serde_json::Value as Json;

use super::base::Base;
use super::carry::{carry_over, lingering};
use super::edit::{Job, Staged};
use crate::catalog::{BACKEND, FRONTEND, Field, Kind, Layout, Shape};
use crate::config_text::{Document, Image, Place, SectionId, directive_of, rules};
use crate::dataplane::{self, Client, Collection, Object, Transaction};
use crate::node::change::merge;
use crate::node::{Action, Change, Error, Key, Link};

struct Task {
    job: usize,
    key: Key,
    /// The object's lines in the file; none for a create.
    before: Image,
    subject: Subject,
    failure: Option<Error>,
}

enum Subject {
    Object {
        patch: Object,
        object: Object,
    },
    /// Rendered in sections of their own, so that the real one may be a `listen` section, or change meanwhile.
    Rules(Vec<(&'static Kind, Vec<Object>)>),
}

impl Link {
    /// Fills in `staged` for every change of these jobs that the API has to render.
    pub(super) async fn stage(&self, base: &Base, jobs: &mut [Job]) -> Result<(), Error> {
        let document = &base.document;
        let pending = jobs.iter().enumerate().filter(|(_, job)| !job.has_landed(document));
        let mut tasks: Vec<Task> = pending
            .flat_map(|(at, job)| {
                let unstaged = job.changes().iter().filter(|change| job.staging_of(change, document).is_none());
                unstaged.filter_map(move |change| Task::new(at, change, document))
            })
            .collect();
        // A section that is deleted and made again loses its lines in the transaction, so those wait for the next.
        let remade: Vec<SectionId> = tasks
            .iter()
            .filter(|task| !task.key.kind.has_put && task.key.place.line.is_none())
            .map(|task| task.key.place.section.clone())
            .collect();
        tasks.retain(|task| task.key.place.line.is_none() || !remade.contains(&task.key.place.section));
        if tasks.is_empty() {
            return Ok(());
        }
        let transaction = self.client.begin(base.version).await?;
        let rendered = render(&self.client, &transaction, &mut tasks).await;
        self.discard(&transaction).await;
        let (unchanged, changed) = rendered?;
        for task in tasks {
            let after = task.failure.clone().map_or_else(|| task.lines(&unchanged, &changed), Err);
            if let Some(job) = jobs.get_mut(task.job) {
                job.staged.insert(task.key.place, Staged { before: task.before, after });
            }
        }
        Ok(())
    }

    /// Finds a committed field that the API cannot read again, or that is still set. It would show as drift forever.
    pub(super) async fn unreadable(&self, changes: &[Change]) -> Option<Error> {
        for Change { key, action } in changes.iter().filter(|change| change.key.kind.layout != Layout::Line) {
            let (Action::Create(patch) | Action::Update(patch)) = action else { continue };
            let stored = self.get(key, &|list| patch.contains_key(&list.key)).await.ok()?.unwrap_or_default();
            let still_set = |field: &&Field| Error::NotKept {
                place: key.place.clone(),
                what: format!("the removal of `{}`", field.name),
            };
            if let Some(error) =
                Error::not_kept(&key.place, patch, &stored)
                    .or(lingering(key.kind.fields(), patch, &stored).first().map(still_set))
            {
                return Some(error);
            }
        }
        None
    }
}

impl Task {
    /// `None` if there is nothing to render, or if the edit will fail anyway.
    fn new(job: usize, Change { key, action }: &Change, document: &Document) -> Option<Task> {
        let before = document.image(&key.place);
        let orphan = key.place.line.is_some() && document.section(&key.place.section).is_none();
        let (subject, failure) = match action {
            Action::Rules(edit) if edit.lists.iter().any(|(_, rules)| !rules.is_empty()) => {
                (Subject::Rules(edit.lists.clone()), None)
            }
            _ if key.kind.layout == Layout::Line || orphan => return None,
            Action::Create(patch) if before.is_empty() => {
                let object = new_object(key, patch, document);
                (Subject::Object { patch: patch.clone(), object: object.clone().unwrap_or_default() }, object.err())
            }
            Action::Update(patch) if !before.is_empty() || key.kind.layout == Layout::Singleton => {
                (Subject::Object { patch: patch.clone(), object: Object::new() }, None)
            }
            _ => return None,
        };
        Some(Task { job, key: key.clone(), before, subject, failure })
    }

    fn updates(&self) -> bool {
        matches!(self.subject, Subject::Object { .. })
            && (!self.before.is_empty() || self.key.kind.layout == Layout::Singleton)
    }

    /// Writes the object as it is, apart from nested objects that the change is not about:
    /// the API refuses some of those although it made them.
    async fn stage_unchanged(&mut self, client: &Client, transaction: &Transaction) -> Result<(), Error> {
        let (Subject::Object { patch, object }, key) = (&mut self.subject, &self.key) else { return Ok(()) };
        *object = client.object(key.collection(), key.place.name(), Some(transaction)).await?;
        // A line that the API skips is in no plan, so nobody has agreed to its going.
        for kind in patch.keys().filter_map(|name| key.kind.field(name)?.rows) {
            let read = client.objects(Collection { kind, parent: Some(&key.place.section) }, Some(transaction)).await?;
            if read.len() < self.before.iter().filter(|line| directive_of(line) == kind.keyword).count() {
                return Err(Error::Lossy { place: key.place.clone(), directive: kind.keyword.into() });
            }
        }
        let apart = |name: &str| {
            key.kind.field(name).is_some_and(|field| {
                field.shape == Shape::Object && !field.required && field.needs.is_empty() && field.twins.is_empty()
            })
        };
        object.retain(|name, _| patch.contains_key(name) || !apart(name));
        Ok(client
            .stage(key.collection(), Some(key.place.name()), completed(key.kind, object.clone()), transaction)
            .await?)
    }

    async fn stage_changed(&self, client: &Client, transaction: &Transaction) -> Result<(), Error> {
        let (key, mut sent, mut stored) = (&self.key, Object::new(), Object::new());
        let mut lists = Vec::new();
        match &self.subject {
            Subject::Object { patch, object: old } => {
                let mut object = old.clone();
                merge(key.kind.fields(), &mut object, patch);
                for (field, kind) in key.kind.fields().iter().filter_map(|field| Some((field, field.rows?))) {
                    let rows = object
                        .remove(&field.key)
                        .and_then(|rows| serde_json::from_value(rows).ok())
                        .unwrap_or_default();
                    lists.extend(
                        patch
                            .contains_key(&field.key)
                            .then(|| (field.key.as_str(), kind, key.place.section.clone(), rows)),
                    );
                }
                client
                    .stage(
                        key.collection(),
                        self.updates().then(|| key.place.name()),
                        completed(key.kind, object),
                        transaction,
                    )
                    .await?;
                (sent, stored) =
                    (patch.clone(), client.object(key.collection(), key.place.name(), Some(transaction)).await?);
                // A value that is still the old one was not written either.
                stored.retain(|name, value| {
                    value.is_object() || old.get(name) != Some(value) || patch.get(name) == Some(value)
                });
            }
            Subject::Rules(changed) => {
                for (kind, rows) in changed.iter().filter(|(_, rows)| !rows.is_empty()) {
                    let (parent, section) = self.scratch(kind);
                    if lists.iter().all(|(_, _, other, _)| *other != section) {
                        let object = Object::from_iter([("name".into(), section.name.as_str().into())]);
                        client.stage(Collection { kind: parent, parent: None }, None, object, transaction).await?;
                    }
                    sent.insert(kind.name.into(), rows.clone().into());
                    lists.push((kind.name, *kind, section, rows.clone()));
                }
            }
        }
        for (name, kind, section, rows) in lists {
            let list = Collection { kind, parent: Some(&section) };
            client.stage_list(list, rows, transaction).await?;
            let read = client.objects(list, Some(transaction)).await?;
            if let (Subject::Rules(_), Some(Json::Array(rules))) = (&self.subject, sent.get_mut(name)) {
                keep_unexplained(rules, &read);
            }
            stored.insert(name.into(), read.into());
        }
        // The API answers 2xx to a field that it does not write.
        Error::not_kept(&key.place, &sent, &stored).map_or(Ok(()), Err)
    }

    /// The section in which this task's rules of one kind are rendered.
    fn scratch(&self, rules: &Kind) -> (&'static Kind, SectionId) {
        let keyword = rules.parents.first().copied().unwrap_or(&self.key.place.section.keyword);
        let kind = if keyword == FRONTEND.keyword { &FRONTEND } else { &BACKEND };
        (kind, SectionId::new(kind.keyword, &format!("terraform-scratch-{}", self.job)))
    }

    fn lines(&self, unchanged: &Document, changed: &Document) -> Result<Image, Error> {
        let place = &self.key.place;
        match &self.subject {
            Subject::Object { patch, object } => {
                carry_over(&self.key, &self.before, unchanged.image(place), changed.image(place), patch, object)
            }
            Subject::Rules(lists) => {
                let lines = |kind: &Kind| -> Image {
                    rules::list(&changed.image(&Place::rules(&self.scratch(kind).1, "")), kind.keyword)
                        .into_iter()
                        .cloned()
                        .collect()
                };
                match lists.iter().find(|(kind, rules)| lines(kind).len() != rules.len()) {
                    Some((kind, _)) => {
                        Err(Error::NotKept { place: place.clone(), what: format!("every `{}` line", kind.keyword) })
                    }
                    None => Ok(lists.iter().flat_map(|(kind, _)| lines(kind)).collect()),
                }
            }
        }
    }
}

/// Without `from`, a proxy would follow whichever `defaults` sorts last, now and later.
fn new_object(key: &Key, patch: &Object, document: &Document) -> Result<Object, Error> {
    let mut object = Object::from_iter([(key.kind.key.into(), key.place.name().into())]);
    if key.kind.inherits && patch.get("from").is_none_or(Json::is_null) {
        match document.names("defaults").collect::<Vec<_>>().as_slice() {
            [] => {}
            [only] => drop(object.insert("from".into(), (*only).into())),
            several => return Err(Error::SeveralDefaults(several.iter().map(|name| (*name).to_owned()).collect())),
        }
    }
    Ok(object)
}

/// Rules are followed by their text, so it is no loss if the API reads a value into another field, or skips a line.
/// Leaves in `sent` only the values that it shows nowhere.
fn keep_unexplained(sent: &mut Vec<Json>, read: &[Object]) {
    if sent.len() != read.len() {
        sent.clear();
    }
    let text = |value: &Json| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    for (sent, read) in sent.iter_mut().filter_map(Json::as_object_mut).zip(read) {
        sent.retain(|key, value| {
            key != "type" && (value.is_boolean() || !read.values().any(|other| text(other) == text(value)))
        });
    }
}

/// The API demands a required boolean even when it is false.
fn completed(kind: &Kind, mut object: Object) -> Object {
    for field in kind.fields().iter().filter(|field| field.required && field.shape == Shape::Boolean) {
        object.entry(&field.key).or_insert(false.into());
    }
    object
}

/// Gives the file without the changes and with them. The API allows one request at a time in a transaction.
async fn render(client: &Client, transaction: &Transaction, tasks: &mut [Task]) -> Result<(Document, Document), Error> {
    // What the API says about one object fails that one. Anything else fails them all, and may be retried.
    let own = |result: Result<(), Error>| match result {
        Err(Error::Api(error)) if !matches!(error, dataplane::Error::Api { .. }) => Err(error),
        other => Ok(other.err()),
    };
    let mut unchanged = Document::default();
    if tasks.iter().any(Task::updates) {
        for task in tasks.iter_mut().filter(|task| task.updates()) {
            task.failure = own(task.stage_unchanged(client, transaction).await)?;
        }
        unchanged = Document::parse(&client.raw(Some(transaction)).await?.text);
    }
    for task in tasks.iter_mut().filter(|task| task.failure.is_none()) {
        task.failure = own(task.stage_changed(client, transaction).await)?;
    }
    Ok((unchanged, Document::parse(&client.raw(Some(transaction)).await?.text)))
}
