//! What a plan showed. Plan and apply are separate processes, so this is all that an apply knows of
//! the changes that have not begun.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use serde::{Deserialize, Serialize};

use super::item::{ItemId, ItemSet, Topic};

/// How many other items of its topic an excerpt names. The limit keeps a plan's size in step with
/// its number of resources.
const MOST_IN_EXCERPT: usize = 32;

/// What one resource has, and what it is to have.
#[derive(Clone, Debug, Default)]
pub struct Intent {
    /// Its items afterwards. A destroy has none.
    pub wanted: Vec<ItemId>,
    /// Those of `wanted` that it does not have yet.
    pub arriving: Vec<ItemId>,
    /// The items that it has, and no longer wants.
    pub leaving: Vec<ItemId>,
    /// Whether anything about it changes.
    pub changes: bool,
}

/// The intents of many resources.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub struct Outlook {
    /// A random number that tells one plan from another.
    pub plan: u64,
    #[serde(skip_serializing_if = "ItemSet::is_empty")]
    pub(super) wanted: ItemSet,
    #[serde(skip_serializing_if = "ItemSet::is_empty")]
    pub(super) arriving: ItemSet,
    #[serde(skip_serializing_if = "ItemSet::is_empty")]
    pub(super) leaving: ItemSet,
    /// Those of `leaving` whose resources are destroyed.
    #[serde(skip_serializing_if = "ItemSet::is_empty")]
    pub(super) destroyed: ItemSet,
    /// The new name of each item that keeps its resource and its topic.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) renamed: BTreeMap<Topic, BTreeMap<String, String>>,
    /// The wanted items of the resources that change.
    #[serde(skip_serializing_if = "ItemSet::is_empty")]
    pub(super) changing: ItemSet,
    /// How many items arrive whose names are not known yet.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) unnamed: BTreeMap<Topic, usize>,
}

impl Intent {
    /// The intent of a resource that goes from the items `before` to those `after`.
    pub fn new(before: Vec<ItemId>, after: Vec<ItemId>, changes: bool) -> Intent {
        let only_in = |these: &[ItemId], others: &[ItemId]| {
            let others: HashSet<&ItemId> = others.iter().collect();
            let own = these.iter().filter(|id| !others.contains(id));
            own.cloned().collect()
        };
        Intent {
            arriving: only_in(&after, &before),
            leaving: only_in(&before, &after),
            wanted: after,
            changes,
        }
    }
}

impl Outlook {
    /// Adds one resource's intent.
    pub fn note(&mut self, intent: &Intent) {
        for id in &intent.arriving {
            match id.name.is_empty() {
                true => *self.unnamed.entry(id.topic.clone()).or_default() += 1,
                false => self.arriving.insert(id.clone()),
            }
        }
        let is_unnamed = |id: &ItemId| id.name.is_empty() && intent.arriving.contains(id);
        for id in intent.wanted.iter().filter(|id| !is_unnamed(id)) {
            self.wanted.insert(id.clone());
            if intent.changes {
                self.changing.insert(id.clone());
            }
        }
        for id in &intent.leaving {
            self.leaving.insert(id.clone());
            if intent.wanted.is_empty() {
                self.destroyed.insert(id.clone());
            }
        }
        if let ([old], [new]) = (intent.leaving.as_slice(), intent.arriving.as_slice())
            && old.topic == new.topic
        {
            let names = self.renamed.entry(old.topic.clone()).or_default();
            names.insert(old.name.clone(), new.name.clone());
        }
    }

    /// Whether the plan changes anything.
    pub fn has_changes(&self) -> bool {
        !self.changing.is_empty() || !self.leaving.is_empty() || !self.unnamed.is_empty()
    }

    /// The part that the destroy of these items needs. It travels in that destroy's private data.
    pub fn excerpt(&self, leaving: &[ItemId]) -> Outlook {
        let mut excerpt = Outlook {
            plan: self.plan,
            ..Outlook::default()
        };
        for id in leaving.iter().filter(|id| self.wanted.contains(id)) {
            excerpt.wanted.insert(id.clone());
        }
        for topic in BTreeSet::from_iter(leaving.iter().map(|id| &id.topic)) {
            for name in self.wanted.names(topic).take(MOST_IN_EXCERPT) {
                excerpt.wanted.insert(topic.item(name));
            }
            for name in self.arriving.names(topic).take(MOST_IN_EXCERPT) {
                excerpt.arriving.insert(topic.item(name));
            }
            if let Some(count) = self.unnamed.get(topic) {
                excerpt.unnamed.insert(topic.clone(), *count);
            }
        }
        excerpt
    }

    /// Adds what another excerpt of the same plan says.
    pub(super) fn merge(&mut self, other: &Outlook) {
        self.wanted.merge(&other.wanted);
        self.arriving.merge(&other.arriving);
        for (topic, count) in &other.unnamed {
            let own = self.unnamed.entry(topic.clone()).or_default();
            *own = (*own).max(*count);
        }
    }
}
