//! Has the API turn a section's fields into lines, in a transaction that is then thrown away.
//!
//! A PUT rewrites every setting of the section, and loses their comments. So the section is rendered without the
//! change and with it, and only the directives that differ are carried over to the file.

use std::collections::BTreeMap;

use super::base::Base;
use super::edit::{Job, Staged};
use crate::catalog::{Layout, Shape};
use crate::config_text::{Document, Image, Place, directive_of, meaning};
use crate::dataplane::{self, Client, Object, Transaction};
use crate::node::change::merge;
use crate::node::{Action, Change, Error, Key, Link};

struct Task {
    job: usize,
    key: Key,
    collection: &'static str,
    patch: Object,
    /// The section's lines in the file; none for a create.
    before: Image,
    /// Its fields so far.
    object: Result<Object, Error>,
}

impl Link {
    /// Fills in `staged` for every section that these jobs create or update.
    pub(super) async fn stage(&self, base: &Base, jobs: &mut [Job]) -> Result<(), Error> {
        let document = &base.document;
        let pending = jobs.iter().enumerate().filter(|(_, job)| !job.has_landed(document));
        let mut tasks: Vec<Task> = pending
            .flat_map(|(at, job)| {
                let unstaged =
                    job.changes().iter().filter(|change| job.staging_of(&change.key.place, document).is_none());
                unstaged.filter_map(move |change| Task::new(at, change, document))
            })
            .collect();
        if tasks.is_empty() {
            return Ok(());
        }
        let transaction = self.client.begin(base.version).await?;
        let rendered = render(&self.client, &transaction, &mut tasks).await;
        self.discard(&transaction).await;
        let (unchanged, changed) = rendered?;
        for task in tasks {
            let place = &task.key.place;
            let after = task.object.and_then(|_| {
                carry_over(place, &task.before, &unchanged.image(place), changed.image(place), &task.patch)
            });
            if let Some(job) = jobs.get_mut(task.job) {
                job.staged.insert(place.clone(), Staged { before: task.before, after });
            }
        }
        Ok(())
    }
}

impl Link {
    /// Finds a committed field of a section that the API wrote and cannot read again. It would show as drift forever.
    pub(super) async fn unreadable(&self, changes: &[Change]) -> Option<Error> {
        for Change { key, action } in changes {
            if let (Layout::Section { collection }, Action::Create(patch) | Action::Update(patch)) =
                (&key.kind.layout, action)
            {
                let sections = self.collection(collection).await.ok()?;
                if let Some(error) =
                    sections.get(key.place.name()).and_then(|stored| Error::not_kept(&key.place, patch, stored))
                {
                    return Some(error);
                }
            }
        }
        None
    }
}

impl Task {
    /// `None` if there is nothing to render, or if the edit will fail anyway.
    fn new(job: usize, Change { key, action }: &Change, document: &Document) -> Option<Task> {
        let Layout::Section { collection } = key.kind.layout else { return None };
        let before = document.image(&key.place);
        let (patch, object) = match action {
            Action::Create(patch) if before.is_empty() => (patch, new_section(key, patch, document)),
            Action::Update(patch) if !before.is_empty() => (patch, Ok(Object::new())),
            _ => return None,
        };
        Some(Task { job, key: key.clone(), collection, patch: patch.clone(), before, object })
    }

    /// Writes the section as it is, apart from nested objects that the change is not about:
    /// the API refuses some of those although it made them.
    async fn stage_unchanged(&self, client: &Client, transaction: &Transaction) -> Result<Object, Error> {
        let name = self.key.place.name();
        let mut object = client.section(self.collection, name, transaction).await?;
        let apart = |key: &str| {
            self.key
                .kind
                .field(key)
                .is_some_and(|field| field.shape == Shape::Object && field.needs.is_empty() && field.twins.is_empty())
        };
        object.retain(|key, _| self.patch.contains_key(key) || !apart(key));
        client.stage_section(self.collection, Some(name), object.clone(), transaction).await?;
        Ok(object)
    }

    async fn stage_changed(
        &self,
        mut object: Object,
        client: &Client,
        transaction: &Transaction,
    ) -> Result<Object, Error> {
        let place = &self.key.place;
        merge(&self.key.kind.fields, &mut object, &self.patch);
        let existing = (!self.before.is_empty()).then(|| place.name());
        client.stage_section(self.collection, existing, object, transaction).await?;
        // The API answers 2xx to a field that it does not write.
        let stored = client.section(self.collection, place.name(), transaction).await?;
        Error::not_kept(place, &self.patch, &stored).map_or(Ok(stored), Err)
    }
}

/// Without `from`, a section would follow whichever `defaults` sorts last, now and later.
fn new_section(key: &Key, patch: &Object, document: &Document) -> Result<Object, Error> {
    let mut object = Object::from_iter([("name".into(), key.place.name().into())]);
    if key.kind.field("from").is_some() && patch.get("from").is_none_or(|from| from.is_null()) {
        match document.names("defaults").collect::<Vec<_>>().as_slice() {
            [] => {}
            [only] => drop(object.insert("from".into(), (*only).into())),
            several => return Err(Error::SeveralDefaults(several.iter().map(|name| (*name).to_owned()).collect())),
        }
    }
    Ok(object)
}

/// Gives the file without the changes and with them. The API allows one request at a time in a transaction.
async fn render(client: &Client, transaction: &Transaction, tasks: &mut [Task]) -> Result<(Document, Document), Error> {
    // What the API says about one section fails that one. Anything else fails them all, and may be retried.
    let own = |result: Result<Object, Error>| match result {
        Err(Error::Api(error)) if !matches!(error, dataplane::Error::Api { status: 400..500, .. }) => Err(error),
        other => Ok(other),
    };
    let mut unchanged = Document::default();
    if tasks.iter().any(|task| !task.before.is_empty()) {
        for task in tasks.iter_mut().filter(|task| !task.before.is_empty()) {
            task.object = own(task.stage_unchanged(client, transaction).await)?;
        }
        unchanged = Document::parse(&client.raw(Some(transaction)).await?.text);
    }
    for task in tasks {
        if let Ok(object) = task.object.clone() {
            task.object = own(task.stage_changed(object, client, transaction).await)?;
        }
    }
    Ok((unchanged, Document::parse(&client.raw(Some(transaction)).await?.text)))
}

fn by_directive(image: &[String]) -> BTreeMap<String, Vec<String>> {
    let mut lines: BTreeMap<_, Vec<_>> = BTreeMap::new();
    image.iter().for_each(|line| lines.entry(directive_of(line)).or_default().push(line.clone()));
    // Comments and blank lines.
    lines.remove("");
    lines
}

/// The file's lines, with those directives replaced that the change makes the API render differently.
fn carry_over(
    place: &Place,
    file: &Image,
    unchanged: &Image,
    mut changed: Image,
    patch: &Object,
) -> Result<Image, Error> {
    if file.is_empty() {
        return Ok(changed);
    }
    // A PUT cannot clear a description.
    if patch.get("description").is_some_and(|description| description.is_null()) {
        changed.retain(|line| directive_of(line) != "description");
    }
    let (written, old, new) = (by_directive(file), by_directive(unchanged), by_directive(&changed));
    let mut image = file.clone();
    for directive in old.keys().chain(new.keys().filter(|directive| !old.contains_key(*directive))) {
        let [written, old, new] =
            [&written, &old, &new].map(|lines| lines.get(directive).map(Vec::as_slice).unwrap_or_default());
        if old == new {
            continue;
        }
        // With nothing in `old`, the API could not read the line at all, and the new value replaces it whole.
        if !old.is_empty() && directive != place.keyword() && !meaning::same_settings(written, old) {
            return Err(Error::Lossy { place: place.clone(), directive: directive.clone() });
        }
        let at = image.iter().position(|line| directive_of(line) == *directive).unwrap_or(image.len());
        image.retain(|line| directive_of(line) != *directive);
        image.splice(at..at, new.iter().cloned());
    }
    Ok(image)
}
