//! What is known of a plan: all of it in a preview, and in a plan the resources so far.

use std::collections::HashSet;

use super::stand_ins::Filled;
use crate::agenda::{Intent, ItemId};
use crate::catalog::{ACL, GLOBAL, SERVER};
use crate::config::cause::{FILE, LUA, Name};
use crate::config::{Document, Extent, SectionId};
use crate::fleet::storage::StoredFile;
use crate::fleet::{Item, STAND_IN};
use crate::plugin::Value;
use crate::provider::registry::ResourceType;

/// The kind that stands for names of every kind.
const ANY_KIND: &str = "*";

#[derive(Default)]
pub struct PlanView {
    /// The items that a refresh has found for some resource.
    read: HashSet<ItemId>,
    /// The items that stay with the resource which has them.
    kept: HashSet<ItemId>,
    /// The items that their resource gives up.
    leaving: HashSet<ItemId>,
    /// The keyword and the name of each section and named line that a changing resource wants.
    names: HashSet<(String, String)>,
    /// The kinds of name that a resource may define with values that are not known yet.
    unknown_kinds: HashSet<String>,
    /// The names of the stored files that are created or changed.
    pub changed_files: HashSet<String>,
    /// How many resources change or lose something that they have.
    pub edits: usize,
    /// How many resources have values that are not known yet.
    pub incomplete: usize,
}

impl PlanView {
    pub fn note_read(&mut self, items: &[ItemId]) {
        self.read.extend(items.iter().cloned());
    }

    /// Notes any resource, changed or not.
    pub fn note(&mut self, entry: &ResourceType, intent: &Intent, prior: &Value, planned: &Value) {
        let arriving: HashSet<&ItemId> = intent.arriving.iter().collect();
        let kept = intent.wanted.iter().filter(|id| !arriving.contains(id));
        self.kept.extend(kept.cloned());
        self.leaving.extend(intent.leaving.iter().cloned());
        if !intent.changes {
            return;
        }
        self.edits += usize::from(!prior.is_null());
        let listed = entry.resource.listed_entries(prior).into_iter().flatten();
        self.leaving.extend(listed.map(|item| item.id()));
        for item in entry.resource.items(planned) {
            match item {
                Item::Lines(key) => {
                    // The item of a single ACL is named by the digest of its line.
                    let keyword = key.place.keyword();
                    let acl = planned
                        .get("name")
                        .as_str()
                        .filter(|_| keyword == ACL.keyword);
                    let name = acl.unwrap_or(key.place.name());
                    self.names.insert((keyword.to_owned(), name.to_owned()));
                }
                Item::File(file) => drop(self.changed_files.insert(file.name().to_owned())),
                Item::Entry(..) => {}
            }
        }
    }

    /// Notes what a resource may define besides the lines that can be rendered for it.
    pub fn note_unknowns(&mut self, entry: &ResourceType, planned: &Value, filled: &Filled) {
        if filled.unknown.is_empty() {
            return;
        }
        self.incomplete += 1;
        let items = entry.resource.items(planned);
        let is_pool = entry.resource.identity().is_some_and(|it| it.has_parent());
        let mut kinds = match (items.is_empty(), is_pool) {
            (false, _) => Vec::new(),
            (true, true) => vec![SERVER.keyword],
            (true, false) => vec![ANY_KIND],
        };
        for item in &items {
            match item {
                Item::Lines(key) if *key.kind == GLOBAL => kinds.extend([LUA, FILE]),
                Item::Lines(key) if matches!(key.place.extent, Extent::RuleGroup(_)) => {
                    kinds.extend(filled.lacks_lines.then_some(ACL.keyword))
                }
                Item::Lines(key) if key.place.name().is_empty() => kinds.push(key.kind.keyword),
                Item::File(_) if !planned.get("name").is_known() => kinds.push(FILE),
                _ => {}
            }
        }
        self.unknown_kinds
            .extend(kinds.into_iter().map(str::to_owned));
    }

    /// Whether a resource gives this item up.
    pub fn releases(&self, id: &ItemId) -> bool {
        self.leaving.contains(id)
    }

    /// Whether any resource gives anything up, as a destroy or a rename does.
    pub fn releases_anything(&self) -> bool {
        !self.leaving.is_empty()
    }

    /// Whether the item was in the state, and its resource is planned as new, as a tainted one is.
    pub fn has_replaced(&self, id: &ItemId) -> bool {
        self.read.contains(id) && !self.kept.contains(id)
    }

    /// Whether the plan has this section, or may have it.
    pub fn may_add(&self, section: &SectionId) -> bool {
        self.may_name(&section.keyword, &section.name)
    }

    /// Whether the plan creates this file, or may do so.
    pub fn may_store(&self, file: &StoredFile) -> bool {
        self.may_name(FILE, file.name()) || self.changed_files.contains(file.name())
    }

    fn may_name(&self, kind: &str, name: &str) -> bool {
        self.unknown_kinds.contains(kind)
            || self.unknown_kinds.contains(ANY_KIND)
            || self.names.contains(&(kind.to_owned(), name.to_owned()))
    }

    /// Whether a name that the section `user` misses is there once the plan is applied, or may be.
    /// `file` has the changes that could be rehearsed.
    pub fn may_define(&self, name: &Name, user: &SectionId, file: &Document) -> bool {
        let is_it = |other: &&str| *other == name.text || other.contains(STAND_IN);
        let file_name = name.text.rsplit('/').next().unwrap_or_default();
        self.may_name(name.kind, &name.text)
            || name.alternatives(file, user).iter().any(is_it)
            || (name.kind == FILE && self.changed_files.contains(file_name))
            || (name.kind == LUA && self.changed_files.iter().any(|it| it.ends_with(".lua")))
    }

    /// Whether this text names a stored file that the plan creates or changes.
    pub fn changes_a_file_in(&self, text: &str) -> bool {
        self.changed_files.iter().any(|name| text.contains(name))
    }

    /// The names of this kind that the plan has.
    pub fn names_of<'a>(&'a self, kind: &'a str) -> impl Iterator<Item = &'a str> {
        let alike = self
            .names
            .iter()
            .filter(move |(keyword, _)| keyword == kind);
        alike.map(|(_, name)| name.as_str())
    }
}
