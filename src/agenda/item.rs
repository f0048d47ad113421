//! Names for the things that resources own, by which one resource's destroy and another's create
//! are seen to be about the same thing.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use md5::{Digest, Md5};
use serde::{Deserialize, Serialize};

use crate::config::{Place, SectionId, rules};

/// Things of one kind in one container, such as the servers of a backend.
#[derive(Clone, Debug, Deserialize, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
pub struct Topic(String);

/// One section, line, group of rules, stored file or map entry.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ItemId {
    /// What it is, and where.
    pub topic: Topic,
    /// This is empty while a plan does not know it.
    pub name: String,
}

/// A set of items, which can be looked up by topic.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct ItemSet(BTreeMap<Topic, BTreeSet<String>>);

/// Something that a change does besides writing its items, and that another change may wait for.
#[derive(Clone, Debug, Deserialize, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
pub struct Effect(String);

impl Effect {
    /// A resource that sends requests to this backend changes its routes, or is destroyed.
    pub fn reroute(backend: &str) -> Effect {
        Effect(digest(&format!("route {backend}")))
    }

    /// A resource has fewer routes to this backend than before.
    pub fn lost_route(backend: &str) -> Effect {
        Effect(digest(&format!("lost route {backend}")))
    }

    /// A resource loses a route to this backend and gains none, so another may take it over.
    pub fn dropped_route(backend: &str) -> Effect {
        Effect(digest(&format!("dropped route {backend}")))
    }

    /// The same for any backend.
    pub fn any_dropped_route() -> Effect {
        Effect(digest("dropped route"))
    }

    /// This group, map or entry has no route with this name afterwards.
    pub fn closed_route(owner: &ItemId, name: &str) -> Effect {
        Effect(digest(&format!("closed route {name} of {owner}")))
    }

    /// A text takes this route out of a section.
    pub fn dropped_line(section: &SectionId, line: &str) -> Effect {
        Effect(digest(&format!(
            "dropped line {:?} of {section}",
            rules::essence(line)
        )))
    }

    /// A group of this section gives up a route of this name. Its lines may bear no mark yet.
    pub fn dropped_rule(section: &SectionId, name: &str, condition: &str) -> Effect {
        Effect(digest(&format!(
            "dropped rule {name} {condition} of {section}"
        )))
    }

    /// A resource gives up any route or bind.
    pub fn closed_way() -> Effect {
        Effect(digest("closed way"))
    }

    /// A resource gives up any backend.
    pub fn dropped_backend() -> Effect {
        Effect(digest("dropped backend"))
    }

    /// Any list gives up a pattern.
    pub fn lost_pattern() -> Effect {
        Effect(digest("lost pattern"))
    }

    /// A resource that has servers in this topic changes.
    pub fn server_change(servers: &Topic) -> Effect {
        Effect(digest(&format!("change of {}", servers.0)))
    }

    /// A resource has more routes to some backend than before.
    pub fn gained_route() -> Effect {
        Effect(digest("gained route"))
    }

    /// A new route, of any resource, may take the requests of a route that this backend loses.
    pub(super) fn turned_from(backend: &str) -> Effect {
        Effect(digest(&format!("turned from {backend}")))
    }

    /// A new route to this backend may take the requests of a route that another one loses.
    pub(super) fn turned_to(backend: &str) -> Effect {
        Effect(digest(&format!("turned to {backend}")))
    }

    /// A resource makes any route, or gives one another condition.
    pub fn new_audience() -> Effect {
        Effect(digest("audience"))
    }

    /// A group gains the rule that this text stands for.
    pub fn new_rule(rule: &str) -> Effect {
        Effect(digest(&format!("rule {rule}")))
    }

    /// Any rule or map entry is added, which may take the place of one that goes.
    pub fn new_decision() -> Effect {
        Effect(digest("decision"))
    }

    /// Any bind is added or gets another port, which may be that of one that goes.
    pub fn new_bind() -> Effect {
        Effect(digest("bind"))
    }

    /// A frontend that exists gets this `default_backend`.
    pub fn new_default(backend: &str) -> Effect {
        Effect(digest(&format!("default {backend}")))
    }

    /// Any map gains a key, or any list a pattern.
    pub fn new_entry() -> Effect {
        Effect(digest("entry"))
    }

    /// A resource moves its servers out of this section, into another.
    pub fn servers_move_out(section: &ItemId) -> Effect {
        Effect(digest(&format!("servers out of {section}")))
    }

    /// A resource moves its servers into this section, out of another.
    pub fn servers_move_in(section: &ItemId) -> Effect {
        Effect(digest(&format!("servers into {section}")))
    }

    /// Any resource gains a server at this address.
    pub fn new_address(address: &str) -> Effect {
        Effect(digest(&format!("address {address}")))
    }

    /// Any group gains a rule that turns requests away.
    pub fn new_guard() -> Effect {
        Effect(digest("guard"))
    }

    /// This section gains a rule that turns requests away.
    pub fn new_guard_in(section: &SectionId) -> Effect {
        Effect(digest(&format!("guard in {section}")))
    }

    /// Any section gains a rule that keeps requests from the servers, or rules that are not known
    /// yet. New routes stay closed until every such change has been made.
    pub fn late_guard() -> Effect {
        Effect(digest("late guard"))
    }

    /// The plan counts the resource with these names as such a change before all its values are known.
    pub fn unknown_guard(name: &str, parent: &str) -> Effect {
        Effect(digest(&format!("unknown guard {name:?} in {parent:?}")))
    }

    /// The ACL or the stored file of this name changes, which a guard may read.
    pub fn new_input(name: &str) -> Effect {
        Effect(digest(&format!("input {name}")))
    }

    /// Any does.
    pub fn any_new_input() -> Effect {
        Effect(digest("any input"))
    }

    /// The effects that a change has not had yet while its routes are withheld.
    pub(super) fn of_open_routes() -> [Effect; 5] {
        [
            Effect::gained_route(),
            Effect::new_audience(),
            Effect::new_decision(),
            Effect::new_entry(),
            Effect::new_bind(),
        ]
    }

    /// This section loses a rule that keeps requests from the servers.
    pub fn lost_guard_in(section: &SectionId) -> Effect {
        Effect(digest(&format!("lost guard in {section}")))
    }

    /// This group, or this section of a text, loses or changes a rule.
    pub fn shrink(group: &ItemId) -> Effect {
        Effect(digest(&format!("shrink {group}")))
    }

    /// A map that left its entries to others comes to list this one itself.
    pub fn enlist(entry: &ItemId) -> Effect {
        Effect(digest(&format!("enlist {entry}")))
    }

    /// A map that listed this entry leaves its entries to others.
    pub fn release(entry: &ItemId) -> Effect {
        Effect(digest(&format!("release {entry}")))
    }
}

impl Topic {
    /// The things of a kind that stand by themselves, such as backends or maps.
    pub fn of(kind: &str) -> Topic {
        Topic(kind.to_owned())
    }

    /// The things of a kind that `container` holds.
    pub fn within(kind: &str, container: &impl fmt::Display) -> Topic {
        Topic(format!("{kind} in {container}"))
    }

    /// The servers of a section.
    pub fn servers(section: &SectionId) -> Topic {
        Topic::within("server", section)
    }

    /// The entries of a map.
    pub fn entries(map: &impl fmt::Display) -> Topic {
        Topic::within("entry", map)
    }

    /// The groups of rules and the single ACLs of a section.
    pub fn rules(section: &SectionId) -> [Topic; 2] {
        let group = Place::rules(section, "any");
        [group.keyword(), "acl"].map(|kind| Topic::within(kind, section))
    }

    /// Whether its things are of this kind, in whatever container.
    pub fn is_of_kind(&self, kind: &str) -> bool {
        self.0.split(" in ").next() == Some(kind)
    }

    /// The same things in the section `to`, if they stand in the section `from`.
    pub(super) fn moved(&self, from: &ItemId, to: &ItemId) -> Option<Topic> {
        let (kind, container) = self.0.split_once(" in ")?;
        (container.starts_with(&from.topic.0) && container == from.to_string())
            .then(|| Topic::within(kind, to))
    }

    /// The item of this name.
    pub fn item(&self, name: &str) -> ItemId {
        ItemId {
            topic: self.clone(),
            name: name.to_owned(),
        }
    }
}

impl From<&SectionId> for ItemId {
    fn from(section: &SectionId) -> ItemId {
        ItemId::from(&Place::from(section.clone()))
    }
}

impl From<&Place> for ItemId {
    fn from(place: &Place) -> ItemId {
        let topic = match place.is_child() {
            true => Topic::within(place.keyword(), &place.section),
            false => Topic::of(place.keyword()),
        };
        // A line whose section is not known yet cannot be recognized later either.
        let is_known = !place.is_child() || !place.section.name.is_empty();
        topic.item(if is_known { place.name() } else { "" })
    }
}

impl ItemId {
    /// What stands for it in a mark, which should stay short.
    pub fn short_digest(&self) -> String {
        digest(&self.to_string()).chars().take(10).collect()
    }
}

impl fmt::Display for ItemId {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self.topic.0.split_once(" in ") {
            Some((kind, container)) => write!(out, "{kind} {:?} in {container}", self.name),
            None => write!(out, "{} {:?}", self.topic.0, self.name),
        }
    }
}

impl ItemSet {
    pub fn insert(&mut self, ItemId { topic, name }: ItemId) {
        self.0.entry(topic).or_default().insert(name);
    }

    pub fn remove(&mut self, id: &ItemId) {
        if let Some(names) = self.0.get_mut(&id.topic)
            && names.remove(&id.name)
            && names.is_empty()
        {
            self.0.remove(&id.topic);
        }
    }

    pub fn contains(&self, id: &ItemId) -> bool {
        self.0
            .get(&id.topic)
            .is_some_and(|it| it.contains(&id.name))
    }

    pub fn names(&self, topic: &Topic) -> impl Iterator<Item = &String> + use<'_> {
        self.0.get(topic).into_iter().flatten()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Topic, &String)> {
        let topics = self.0.iter();
        topics.flat_map(|(topic, names)| names.iter().map(move |name| (topic, name)))
    }

    pub fn topics(&self) -> impl Iterator<Item = &Topic> {
        self.0.keys()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn merge(&mut self, other: &ItemSet) {
        for (topic, names) in &other.0 {
            let own = self.0.entry(topic.clone()).or_default();
            own.extend(names.iter().cloned());
        }
    }
}

/// A name for a text that may be secret, since the agenda's names are written to disk.
pub fn digest(text: &str) -> String {
    format!("{:032x}", u128::from_be_bytes(Md5::digest(text).into()))
}
