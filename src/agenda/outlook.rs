//! What a plan showed. Plan and apply are separate processes, so this is all that an apply knows of
//! the changes that have not begun.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use serde::{Deserialize, Serialize};

use super::item::{Effect, ItemId, ItemSet, Topic};
use super::turns::Turns;
use crate::catalog::BACKEND;
use crate::config::retired::Keeper;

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
    /// Those of `wanted` that are spare slots, and so serve nothing.
    pub spare: Vec<ItemId>,
    /// Those of `wanted` that are servers which leave maintenance or weight 0.
    pub returning: Vec<ItemId>,
    /// The items that it has, and no longer wants.
    pub leaving: Vec<ItemId>,
    /// Whether anything about it changes.
    pub changes: bool,
    /// What else it does that other changes may wait for.
    pub effects: Vec<Effect>,
    /// The routes that it takes away, and those that it makes.
    pub turns: Turns,
    /// The sections, files and groups that it is or stands in, before or after. Each comes with
    /// what the change adds to the checksum of all that stands under that name.
    pub containers: Vec<(ItemId, u64)>,
    /// A planned value is not known yet, as the address of a machine that is still to be made.
    pub has_unknowns: bool,
}

/// What Terraform shows of a resource's past when it asks for a plan.
#[derive(Clone, Copy, PartialEq)]
pub enum Origin<'a> {
    /// The resource has these items in its state.
    State(&'a [ItemId]),
    /// It is created in place of itself, as `-replace` asks.
    Replacement,
    /// It is new or tainted, which look alike.
    Nothing,
}

/// The intents of many resources.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub struct Outlook {
    /// A random number that tells one plan from another.
    pub plan: u64,
    /// Whether it has every resource of its provider block, as it has not with `-target`. This is
    /// `None` if the CLI's command line could not be read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) is_complete: Option<bool>,
    /// How many resources change.
    #[serde(skip_serializing_if = "is_zero")]
    pub(super) changes: usize,
    #[serde(skip_serializing_if = "ItemSet::is_empty")]
    pub(super) wanted: ItemSet,
    #[serde(skip_serializing_if = "ItemSet::is_empty")]
    pub(super) arriving: ItemSet,
    /// Those of `wanted` that are spare slots.
    #[serde(skip_serializing_if = "ItemSet::is_empty")]
    pub(super) spare: ItemSet,
    /// Those of `wanted` that are servers which leave maintenance or weight 0.
    #[serde(skip_serializing_if = "ItemSet::is_empty")]
    pub(super) returning: ItemSet,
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
    /// How many changes have each effect.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) effects: BTreeMap<Effect, usize>,
    /// The sum of the changes to each container's checksum. It is missing where the same things
    /// stand under that name afterwards, whichever resources own them.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    rewritten: BTreeMap<String, u64>,
    /// The items of the resources that are tainted or replaced. Terraform plans no destroy for
    /// those, so they are the items that were read and then not planned from their state.
    #[serde(skip_serializing_if = "ItemSet::is_empty")]
    pub(super) replaced: ItemSet,
    /// Those of `replaced` whose new values depend on something that is still to be made.
    #[serde(skip_serializing_if = "ItemSet::is_empty")]
    pub(super) rebuilt: ItemSet,
    /// The items of the resources that were planned from their state.
    #[serde(skip)]
    owned: ItemSet,
    /// A condition may be secret, so only what follows from the routes is kept, in `effects`.
    #[serde(skip)]
    turns: Turns,
}

fn is_zero(count: &usize) -> bool {
    *count == 0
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
            ..Intent::default()
        }
    }

    /// Notes the slots that are spare `before` and `after`. One that is filled counts as arriving,
    /// so that it has to pass a health check before another server goes.
    pub fn note_spares(&mut self, before: Vec<ItemId>, after: Vec<ItemId>) {
        let mut filled: HashSet<ItemId> = before.into_iter().collect();
        for id in &after {
            filled.remove(id);
        }
        let arriving = self.wanted.iter().filter(|id| filled.contains(id));
        self.arriving.extend(arriving.cloned());
        self.spare = after;
    }

    /// Notes the servers that take no requests `before` and `after`. One that returns to service
    /// may be what replaces another, so that waits for its health as for a new one's.
    pub fn note_parked(&mut self, before: Vec<ItemId>, after: Vec<ItemId>) {
        let mut returning: HashSet<ItemId> = before.into_iter().collect();
        for id in after.iter().chain(&self.spare).chain(&self.arriving) {
            returning.remove(id);
        }
        let wanted = self.wanted.iter().filter(|id| returning.contains(id));
        self.returning = wanted.cloned().collect();
    }
}

impl Outlook {
    /// Notes the items that a refresh has found for one resource.
    pub(super) fn note_read(&mut self, items: Vec<ItemId>) {
        items.into_iter().for_each(|id| self.replaced.insert(id));
    }

    /// Adds one resource's intent.
    pub(super) fn note(&mut self, intent: &Intent, origin: Origin) {
        self.note_origin(intent, origin);
        self.changes += usize::from(intent.changes);
        for effect in &intent.effects {
            *self.effects.entry(effect.clone()).or_default() += 1;
        }
        let turns = self.turns.add(&intent.turns).into_iter();
        self.effects.extend(turns.map(|effect| (effect, 1)));
        for (id, difference) in &intent.containers {
            let sum = self.rewritten.remove(&id.to_string()).unwrap_or_default();
            let sum = Some(sum.wrapping_add(*difference)).filter(|sum| *sum != 0);
            self.rewritten.extend(sum.map(|sum| (id.to_string(), sum)));
        }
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
        for id in &intent.returning {
            self.returning.insert(id.clone());
        }
        for id in &intent.spare {
            self.spare.insert(id.clone());
        }
        for id in &intent.leaving {
            self.leaving.insert(id.clone());
            if intent.wanted.is_empty() {
                self.destroyed.insert(id.clone());
            }
        }
        if let ([old], [new]) = (intent.leaving.as_slice(), intent.arriving.as_slice())
            && old.topic == new.topic
            // A text that drops one of its sections and adds another takes nothing along.
            && (intent.wanted.len() == 1 || !old.topic.is_of_kind(BACKEND.keyword))
        {
            let names = self.renamed.entry(old.topic.clone()).or_default();
            names.insert(old.name.clone(), new.name.clone());
        }
    }

    /// Takes a destroy out again, if it has been noted.
    pub(super) fn retract_destroy(&mut self, intent: &Intent) {
        if !intent.leaving.iter().any(|id| self.destroyed.contains(id)) {
            return;
        }
        self.changes = self.changes.saturating_sub(1);
        for effect in &intent.effects {
            let count = self.effects.remove(effect).filter(|it| *it > 1);
            self.effects
                .extend(count.map(|it| (effect.clone(), it - 1)));
        }
        for id in &intent.leaving {
            self.leaving.remove(id);
            self.destroyed.remove(id);
        }
    }

    fn note_origin(&mut self, intent: &Intent, origin: Origin) {
        if let Origin::State(items) = origin {
            for id in items {
                self.replaced.remove(id);
                self.owned.insert(id.clone());
            }
            return;
        }
        for id in &intent.arriving {
            if origin == Origin::Replacement && self.owned.contains(id) {
                self.replaced.insert(id.clone());
            }
            if intent.has_unknowns && self.replaced.contains(id) {
                self.rebuilt.insert(id.clone());
            }
        }
    }

    /// Whether other things stand under this name after the plan than before.
    pub(super) fn rewrites(&self, container: &ItemId) -> bool {
        self.rewritten.contains_key(&container.to_string())
    }

    /// The item that is renamed to this one.
    pub(super) fn renamed_from(&self, id: &ItemId) -> Option<ItemId> {
        let mut renames = self.renamed.get(&id.topic)?.iter();
        let (old, _) = renames.find(|(_, new)| **new == id.name)?;
        Some(id.topic.item(old))
    }

    /// The first item that the state has already.
    pub(super) fn first_recorded(&self) -> Option<ItemId> {
        let items = self.wanted.iter().chain(self.leaving.iter());
        let mut items = items.map(|(topic, name)| topic.item(name));
        items.find(|id| !id.name.is_empty() && !self.arriving.contains(id))
    }

    /// Whether a name passes from `topic` to another of its kind, and one of that other's comes back.
    pub(super) fn exchanges(&self, topic: &Topic) -> bool {
        let passes = |from: &Topic, to: &Topic| {
            let mut names = self.leaving.names(from);
            names.any(|name| self.arriving.contains(&to.item(name)))
        };
        let mut others = self
            .arriving
            .topics()
            .filter(|it| *it != topic && it.is_of_kind("server"));
        others.any(|other| passes(topic, other) && passes(other, topic))
    }

    /// The name of the plan in a mark or a note.
    pub fn name(&self) -> String {
        format!("{:08x}", self.plan >> 32)
    }

    /// What says in a mark that this plan's apply has kept a line. Its first item is a server if the
    /// state keeps any, since a later plan may update that item's resource.
    pub(super) fn keeper(&self) -> Keeper {
        let items = self.wanted.iter().map(|(topic, name)| topic.item(name));
        let (new, kept): (Vec<ItemId>, Vec<_>) = items.partition(|id| self.arriving.contains(id));
        let server = kept.iter().find(|id| id.topic.is_of_kind("server"));
        let chosen = [
            server.or(kept.last()),
            kept.first(),
            new.first(),
            new.last(),
        ];
        let mut items = Vec::from_iter(chosen.into_iter().flatten().map(ItemId::short_digest));
        items.dedup();
        Keeper {
            plan: self.name(),
            items,
        }
    }

    /// Whether any resource is to have a server.
    pub fn has_servers(&self) -> bool {
        self.wanted
            .iter()
            .any(|(topic, _)| topic.is_of_kind("server"))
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
