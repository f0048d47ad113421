//! Rules in a section that others share: finding one owner's, and changing only those.

use std::collections::{BTreeMap, BTreeSet};

use super::change::LineEdit;
use super::{Error, Key, Node, order};
use crate::catalog::{ACL, Kind, RULE_LISTS};
use crate::config::{Document, Place, rules, same_lines, words};
use crate::dataplane::Fields;

/// A change to a group of rules.
#[derive(Clone, Debug)]
pub struct GroupEdit {
    /// The lists that change. An empty one is removed.
    pub lists: Vec<(&'static Kind, Vec<Fields>)>,
    /// Which lines are the group's now.
    pub claim: Claim,
    /// A list that the group had no lines in yet gets them at its start.
    pub first: bool,
    /// No line may bear the group's mark yet.
    pub create: bool,
}

/// What a group owns, besides the lines that bear its mark.
#[derive(Clone, Debug, Default)]
pub struct Claim {
    /// Its lines when it was last seen.
    pub known: Vec<String>,
    /// The keywords of the lists that it owns whole.
    pub whole: Vec<&'static str>,
}

/// A change to one ACL line that belongs to no group. It is found by its words.
#[derive(Clone, Debug)]
pub struct AclEdit {
    /// The line now; `None` for a create.
    pub old: Option<String>,
    /// The line afterwards; `None` for a destroy.
    pub new: Option<String>,
    /// Where a new line goes among the ACLs. Last if this is past the end.
    pub index: usize,
}

/// A group's lines in one list, each with its position there.
pub type Owned = Vec<(usize, String)>;

impl Claim {
    fn locate(
        &self,
        place: &Place,
        list: &[&String],
        keyword: &'static str,
    ) -> Result<BTreeSet<usize>, Error> {
        if self.whole.contains(&keyword) {
            return Ok((0..list.len()).collect());
        }
        rules::locate(list, place.name(), &rules::list(&self.known, keyword)).ok_or_else(|| {
            Error::Ambiguous {
                place: place.clone(),
                keyword,
            }
        })
    }
}

impl GroupEdit {
    /// `rendered` holds the lines of `self.lists`. A new list goes where the file `model` has it.
    pub(super) fn swap(
        &self,
        place: &Place,
        rendered: &[String],
        document: &Document,
        model: Option<&Document>,
    ) -> Result<LineEdit, Error> {
        let (group, all_rules) = (place.name(), Place::rules(&place.section, ""));
        let before = document.image(&all_rules);
        if self.create && !rules::marked(&before, group).is_empty() {
            return Err(Error::Exists(place.clone()));
        }
        let (mut after, model) = (
            before.clone(),
            model
                .map(|model| model.image(&all_rules))
                .unwrap_or_default(),
        );
        for (_, kind) in RULE_LISTS {
            let list = rules::list(&before, kind.keyword);
            let owned = self.claim.locate(place, &list, kind.keyword)?;
            let lines = match self
                .lists
                .iter()
                .any(|(changed, _)| changed.name == kind.name)
            {
                true => rules::list(rendered, kind.keyword),
                false => owned
                    .iter()
                    .filter_map(|at| list.get(*at).copied())
                    .collect(),
            };
            let lines: Vec<String> = lines
                .into_iter()
                .map(|line| rules::with_mark(line, group))
                .collect();
            if owned.is_empty() && lines.is_empty() {
                continue;
            }
            let model = rules::list(&model, kind.keyword);
            let there = rules::locate(&model, group, &rules::list(rendered, kind.keyword))
                .unwrap_or_default();
            let list = match there.first().filter(|_| owned.is_empty()) {
                Some(there) => {
                    let (above, below) =
                        list.split_at(order::slot(&list, &model, *there, self.first));
                    above
                        .iter()
                        .copied()
                        .cloned()
                        .chain(lines)
                        .chain(below.iter().copied().cloned())
                        .collect()
                }
                None => rules::splice(&list, &owned, lines, self.first),
            };
            rules::put_list(&mut after, kind.keyword, list);
        }
        require_distinct_acls(place, &after, rendered)?;

        // Where only the group's own lines change, other groups can change in the same commit.
        let own = rules::marked(&after, group);
        Ok(
            match same_lines(&rules::put_group(&before, group, &own), &after) {
                true => LineEdit {
                    place: place.clone(),
                    before: rules::marked(&before, group),
                    after: own,
                },
                false => LineEdit {
                    place: all_rules,
                    before,
                    after,
                },
            },
        )
    }
}

/// HAProxy joins all ACL lines of one name, so each owner's rules would match the other's traffic too.
fn require_distinct_acls(place: &Place, all: &[String], written: &[String]) -> Result<(), Error> {
    let mut definitions: BTreeMap<(&str, Option<String>), BTreeSet<Vec<&str>>> = BTreeMap::new();
    let names = rules::list(written, ACL.keyword)
        .into_iter()
        .filter_map(|line| words::split(line).words.get(1).copied());
    let names: BTreeSet<&str> = names.collect();
    for line in rules::list(all, ACL.keyword) {
        if let [_, name, definition @ ..] = words::split(line).words.as_slice()
            && names.contains(name)
        {
            definitions
                .entry((name, rules::group_of(line)))
                .or_default()
                .insert(definition.to_vec());
        }
    }
    let group = Some(place.name().to_owned());
    for name in names {
        let ours = definitions.get(&(name, group.clone()));
        let same_name = definitions
            .range((name, None)..)
            .take_while(|((other, _), _)| *other == name);
        if let Some(((_, owner), _)) = same_name
            .into_iter()
            .find(|(_, theirs)| Some(*theirs) != ours)
        {
            let owner = owner.as_ref().map_or("a line of no group".into(), |owner| {
                format!("the group {owner:?}")
            });
            return Err(Error::AclTaken {
                place: place.clone(),
                name: name.to_owned(),
                owner,
            });
        }
    }
    Ok(())
}

/// Where `line` is among the ACLs that no group has marked.
fn find_acl(acls: &[&String], line: &String) -> Option<usize> {
    acls.iter()
        .position(|other| rules::group_of(other).is_none() && rules::same_words(&[other], &[line]))
}

impl AclEdit {
    pub(super) fn swap(&self, place: &Place, document: &Document) -> Result<LineEdit, Error> {
        let all_rules = Place::rules(&place.section, "");
        let before = document.image(&all_rules);
        let list = rules::list(&before, ACL.keyword);
        let old = self.old.as_ref().and_then(|line| find_acl(&list, line));
        if self
            .new
            .as_ref()
            .and_then(|line| find_acl(&list, line))
            .is_some_and(|at| Some(at) != old)
        {
            return Err(Error::Exists(place.clone()));
        }
        let mut lines = rules::splice(&list, &old.into_iter().collect(), Vec::new(), false);
        if let Some(new) = &self.new {
            lines.insert(old.unwrap_or(self.index).min(lines.len()), new.clone());
        }
        let mut after = before.clone();
        rules::put_list(&mut after, ACL.keyword, lines);
        Ok(LineEdit {
            place: all_rules,
            before,
            after,
        })
    }
}

impl Node {
    /// Every ACL and rule line of the section that `key` is in. Fails with `NotFound` if there is no such section.
    pub async fn rule_lines(&self, key: &Key) -> Result<Vec<String>, Error> {
        let (file, section) = (self.link.file().await?, &key.place.section);
        file.section(section)
            .ok_or_else(|| Error::not_found(&file, &section.clone().into()))?;
        Ok(file.image(&Place::rules(section, "")))
    }

    /// The lines of the group that `key` names, for each of [`RULE_LISTS`].
    pub async fn group(&self, key: &Key, claim: &Claim) -> Result<Vec<Owned>, Error> {
        let all = self.rule_lines(key).await?;
        let owned = |(_, kind): &(&str, &Kind)| {
            let list = rules::list(&all, kind.keyword);
            let positions = claim.locate(&key.place, &list, kind.keyword)?.into_iter();
            Ok(positions
                .filter_map(|at| Some((at, (*list.get(at)?).clone())))
                .collect())
        };
        RULE_LISTS.iter().map(owned).collect()
    }

    /// Whether the section has this ACL line outside any group.
    pub async fn has_acl(&self, key: &Key, line: &String) -> Result<bool, Error> {
        Ok(find_acl(
            &rules::list(&self.rule_lines(key).await?, ACL.keyword),
            line,
        )
        .is_some())
    }

    /// These lines as the API reads them. `None` where it cannot: in a `listen` section, or if it skips a line.
    pub async fn rule_objects(
        &self,
        key: &Key,
        kind: &'static Kind,
        owned: &Owned,
    ) -> Result<Option<Vec<Fields>>, Error> {
        if owned.is_empty() {
            return Ok(Some(Vec::new()));
        }
        let listing = match self.link.listing(kind, Some(&key.place.section)).await {
            Err(Error::Api(crate::dataplane::Error::Api {
                status: 400..500, ..
            })) => return Ok(None),
            other => other?,
        };
        // Positions mean the same on both sides only if the API has read every line.
        let complete =
            listing.objects.len() == rules::list(&self.rule_lines(key).await?, kind.keyword).len();
        Ok(owned
            .iter()
            .map(|(at, _)| listing.objects.get(*at).filter(|_| complete).cloned())
            .collect())
    }
}
