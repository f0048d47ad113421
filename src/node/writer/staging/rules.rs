//! Renders rules in sections of their own, so that the real one may be a `listen` section, or
//! change meanwhile.

use serde_json::Value as Json;

use super::refusal::own;
use crate::catalog::{BACKEND, FRONTEND, Kind, RULE_LISTS};
use crate::config::edit::{Action, Change, EditError};
use crate::config::{Document, Image, Place, SectionId, rules};
use crate::dataplane::{Client, Collection, Fields, Transaction};
use crate::node::error::Error;

/// One group's rules to render.
pub struct Group<'a> {
    pub job: usize,
    pub place: &'a Place,
    lists: &'a [(&'static Kind, Vec<Fields>)],
}

/// The rules of one kind in one scratch section, each with the position of its group.
struct List<'a> {
    kind: &'static Kind,
    section: SectionId,
    rules: Vec<(usize, &'a Fields)>,
}

impl<'a> Group<'a> {
    /// `None` if the change has no rule to render.
    pub fn new(job: usize, Change { key, action }: &'a Change) -> Option<Self> {
        let Action::Rules(edit) = action else {
            return None;
        };
        edit.needs_rendering().then_some(Group {
            job,
            place: &key.place,
            lists: &edit.lists,
        })
    }

    /// Its rules of one kind, if they are rendered in a section of this type.
    fn rules(&self, kind: &Kind, parent: &Kind) -> &'a [Fields] {
        let keyword = kind
            .parents
            .first()
            .copied()
            .unwrap_or(&self.place.section.keyword);
        let belongs = (keyword == FRONTEND.keyword) == (*parent == FRONTEND);
        self.lists
            .iter()
            .find(|(other, _)| belongs && *other == kind)
            .map_or(&[], |(_, rules)| rules)
    }
}

/// The lines of each group. All are tried together, and after any refusal each alone, so that a bad
/// one fails alone.
pub async fn render(
    client: &Client,
    transaction: &Transaction,
    groups: &[Group<'_>],
) -> Result<Vec<Result<Image, Error>>, Error> {
    if groups.len() > 1
        && let Ok(images) = together(client, transaction, groups, "all").await?
    {
        return Ok(images.into_iter().map(Ok).collect());
    }
    let mut results = Vec::new();
    for (at, group) in groups.chunks(1).enumerate() {
        results.push(
            together(client, transaction, group, &at.to_string())
                .await?
                .map(|images| images.concat()),
        );
    }
    Ok(results)
}

/// The inner error is about these groups, and names the first.
async fn together(
    client: &Client,
    transaction: &Transaction,
    groups: &[Group<'_>],
    label: &str,
) -> Result<Result<Vec<Image>, Error>, Error> {
    let Some(Group { place, .. }) = groups.first() else {
        return Ok(Ok(Vec::new()));
    };
    let lists = match own(stage(client, transaction, groups, place, label).await)? {
        Ok(lists) => lists,
        Err(refusal) => return Ok(Err(refusal)),
    };
    let file = Document::parse(&client.raw(Some(transaction)).await?.text);
    let mut images = vec![Image::new(); groups.len()];
    for List {
        kind,
        section,
        rules,
    } in lists
    {
        let all = file.image(&Place::rules(&section, ""));
        let lines = rules::list(&all, kind.keyword);
        if lines.len() != rules.len() {
            return Ok(Err(lost_line(place, kind)));
        }
        for ((group, _), line) in rules.into_iter().zip(lines) {
            images
                .get_mut(group)
                .into_iter()
                .for_each(|image| image.push(line.clone()));
        }
    }
    Ok(Ok(images))
}

fn lost_line(place: &Place, kind: &Kind) -> Error {
    EditError::NotKept {
        place: place.clone(),
        what: format!("every `{}` line", kind.keyword),
    }
    .into()
}

async fn stage<'a>(
    client: &Client,
    transaction: &Transaction,
    groups: &[Group<'a>],
    place: &Place,
    label: &str,
) -> Result<Vec<List<'a>>, Error> {
    let mut lists: Vec<List> = Vec::new();
    for parent in [&FRONTEND, &BACKEND] {
        let section = SectionId::new(parent.keyword, &format!("terraform-scratch-{label}"));
        for &(_, kind) in RULE_LISTS {
            let mut rules = Vec::new();
            for (at, group) in groups.iter().enumerate() {
                rules.extend(group.rules(kind, parent).iter().map(|rule| (at, rule)));
            }
            if rules.is_empty() {
                continue;
            }
            if lists.iter().all(|list| list.section != section) {
                let object = Fields::from_iter([("name".into(), section.name.as_str().into())]);
                client
                    .stage(
                        Collection {
                            kind: parent,
                            parent: None,
                        },
                        None,
                        object,
                        transaction,
                    )
                    .await?;
            }
            let list = Collection {
                kind,
                parent: Some(&section),
            };
            let objects: Vec<Fields> = rules.iter().map(|(_, rule)| (*rule).clone()).collect();
            client
                .stage_new_list(list, objects.clone(), transaction)
                .await?;
            let read = client.objects(list, Some(transaction)).await?;
            // A line that the API skips in reading must not excuse the other groups from the check.
            if groups.len() > 1 && read.len() != objects.len() {
                return Err(lost_line(place, kind));
            }
            // The API answers 2xx to a field that it does not write.
            let [sent, read] = [unexplained(objects, &read), read]
                .map(|rules| Fields::from_iter([(kind.name.into(), rules.into())]));
            EditError::not_kept(place, &sent, &read).map_or(Ok(()), Err)?;
            lists.push(List {
                kind,
                section: section.clone(),
                rules,
            });
        }
    }
    Ok(lists)
}

/// Rules are followed by their text, so it is no loss if the API reads a value into another field,
/// or skips a line. Gives the values of `sent` that it shows nowhere.
fn unexplained(mut sent: Vec<Fields>, read: &[Fields]) -> Vec<Fields> {
    if sent.len() != read.len() {
        sent.clear();
    }
    let text = |value: &Json| {
        value
            .as_str()
            .map_or_else(|| value.to_string(), str::to_owned)
    };
    for (sent, read) in sent.iter_mut().zip(read) {
        sent.retain(|key, value| {
            key != "type"
                && (value.is_boolean() || !read.values().any(|other| text(other) == text(value)))
        });
    }
    sent
}
