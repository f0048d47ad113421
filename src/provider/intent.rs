//! Turns a resource's prior and planned values into what the agenda must know of its change.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

use crate::agenda::{Effect, Intent, ItemId, Turns};
use crate::catalog::{ACL, BACKEND, BIND, RULE_LISTS, SERVER};
use crate::config::audience::{self, Route, Target};
use crate::config::{guards, rules, words};
use crate::fleet::Item;
use crate::plugin::{Attribute, Usage, Value};
use crate::provider::group_rules::{is_group, rules_of, rules_only_in, text_of};
use crate::provider::mapping::{rule_routes, rule_text};
use crate::provider::protection::protection;
use crate::provider::registry::ResourceType;
use crate::provider::resources::resource::{Relocation, Resource};

/// Checksums are written to disk, so their key dies with the process and they give no value away.
static CHECKSUM_KEY: LazyLock<RandomState> = LazyLock::new(RandomState::new);

/// The names of the items that a resource with these values owns.
pub fn ids_of(entry: &ResourceType, values: &Value) -> Vec<ItemId> {
    entry.resource.items(values).iter().map(Item::id).collect()
}

/// What a resource has in `prior`, and is to have in `planned`.
pub fn intent_of(entry: &ResourceType, prior: &Value, planned: &Value) -> Intent {
    let mut intent = Intent::new(
        ids_of(entry, prior),
        ids_of(entry, planned),
        prior != planned,
    );
    let spares = |values| Vec::from_iter(entry.resource.spare_items(values).iter().map(Item::id));
    intent.note_spares(spares(prior), spares(planned));
    if intent.changes && !prior.is_null() && !planned.is_null() {
        let parked =
            |values| Vec::from_iter(entry.resource.parked_items(values).iter().map(Item::id));
        intent.note_parked(parked(prior), parked(planned));
    }
    if intent.changes {
        let [before, after] = [prior, planned].map(|it| entry.resource.audiences(it));
        intent.turns = Turns::between(before, after);
        if moves_bind(&*entry.resource, prior, planned) {
            intent.turns.gain(Route::indirect(None));
        }
        intent.effects = effects(&*entry.resource, prior, planned, &intent.turns);
        let is_move = !prior.is_null()
            && !planned.is_null()
            && entry.resource.relocation(prior, planned) != Relocation::Stays;
        intent.effects.extend(item_effects(&intent, is_move));
        intent.containers = containers(entry, prior, planned);
        intent.has_unknowns = configured(entry, planned).any(|(_, value)| !value.is_known());
        let protection = protection(&*entry.resource, prior, planned, intent.has_unknowns);
        intent.effects.extend(protection);
    }
    intent
}

fn effects(resource: &dyn Resource, prior: &Value, planned: &Value, turns: &Turns) -> Vec<Effect> {
    let mut effects = rule_effects(resource, prior, planned);
    effects.extend(entry_effects(resource, prior, planned));
    effects.extend(move_effects(resource, prior, planned));
    effects.extend(address_effects(resource, prior, planned));
    let lists = RULE_LISTS.iter().map(|(list, _)| *list);
    let mut with_rules = lists.chain([rule_text::NAME]).map(|name| planned.get(name));
    if with_rules.any(|it| *it == Value::Unknown) || !planned.get("sections").is_known() {
        // Rules that are not known yet may be anything.
        effects.extend([Effect::new_decision(), Effect::new_guard()]);
    }
    for (section, line) in resource.text_rules_only_in(prior, planned) {
        effects.insert(Effect::shrink(&ItemId::from(&section)));
        if audience::target_of(&line).is_some() {
            effects.insert(Effect::dropped_line(&section, &line));
        }
        effects.extend(guards::is_stop(&line).then(|| Effect::lost_guard_in(&section)));
    }
    for (_, line) in resource.text_rules_only_in(planned, prior) {
        // A new ACL line may widen a guard.
        let may_guard = rules::is_guard_line(&line) || words::has_keyword(&line, ACL.keyword);
        effects.insert(Effect::new_decision());
        effects.extend(may_guard.then(Effect::new_guard));
    }
    let adds_bind = !binds(resource, planned).is_subset(&binds(resource, prior));
    effects.extend((adds_bind || moves_bind(resource, prior, planned)).then(Effect::new_bind));
    let [old_default, new_default] = [prior, planned].map(|it| it.get("default_backend"));
    if let Some(backend) = new_default.as_str()
        && !prior.is_null()
        && old_default != new_default
    {
        effects.extend([Effect::new_decision(), Effect::new_default(backend)]);
    }
    let routes = resource.routes(prior);
    if routes != resource.routes(planned) {
        effects.extend(BTreeSet::from_iter(routes).into_iter().map(Effect::reroute));
    }
    let lost = routes_only_in(resource, prior, planned);
    effects.extend(lost.iter().copied().map(Effect::lost_route));
    if !routes_only_in(resource, planned, prior).is_empty() {
        effects.insert(Effect::gained_route());
    } else if !lost.is_empty() {
        effects.extend(lost.into_iter().map(Effect::dropped_route));
        effects.insert(Effect::any_dropped_route());
    }
    effects.extend(turns.has_unknown_route().then(Effect::gained_route));
    effects.extend(turns.gains_any().then(Effect::new_audience));
    // That adds a text's routes to its own backends, whose servers may be other resources.
    effects.extend(turns.closed().map(Effect::lost_route));
    if turns.closed().next().is_some()
        && let [owner] = resource.items(prior).as_slice()
    {
        effects.extend(
            turns
                .closed()
                .map(|it| Effect::closed_route(&owner.id(), it)),
        );
    }
    Vec::from_iter(effects)
}

/// The effects that follow from the items which a change has and gives up, and from its routes.
fn item_effects(intent: &Intent, is_move: bool) -> BTreeSet<Effect> {
    let gives_up = |kind: &str| intent.leaving.iter().any(|id| id.topic.is_of_kind(kind));
    let topics = intent
        .wanted
        .iter()
        .chain(&intent.leaving)
        .map(|id| &id.topic);
    let topics = BTreeSet::from_iter(topics.filter(|it| it.is_of_kind(SERVER.keyword)));
    let mut effects = BTreeSet::from_iter(topics.into_iter().map(Effect::server_change));
    // An ACL that is renamed takes its rules along, and so closes none of their routes.
    let loses_route = intent
        .turns
        .losses()
        .any(|it| !is_move || *it != Target::Indirect);
    effects.extend((loses_route || gives_up(BIND.keyword)).then(Effect::closed_way));
    effects.extend(gives_up(BACKEND.keyword).then(Effect::dropped_backend));
    effects
}

fn binds(resource: &dyn Resource, values: &Value) -> HashSet<ItemId> {
    let is_bind = |it: &&Item| matches!(it, Item::Lines(key) if key.kind.accepts_clients);
    let items = resource.items(values);
    items.iter().filter(is_bind).map(Item::id).collect()
}

/// Whether a bind that stays gets another address or port, and so other clients.
fn moves_bind(resource: &dyn Resource, prior: &Value, planned: &Value) -> bool {
    let differs = |name: &&str| prior.get(name) != planned.get(name);
    ["address", "port"].iter().any(differs)
        && [prior, planned]
            .iter()
            .all(|it| !binds(resource, it).is_empty())
}

/// The backends to which a resource has more routes in `values` than in `others`.
pub fn routes_only_in<'a>(
    resource: &dyn Resource,
    values: &'a Value,
    others: &Value,
) -> Vec<&'a str> {
    let mut surplus: BTreeMap<&str, usize> = BTreeMap::new();
    for name in resource.routes(values) {
        *surplus.entry(name).or_default() += 1;
    }
    for name in resource.routes(others) {
        if let Some(count) = surplus.get_mut(name) {
            *count = count.saturating_sub(1);
        }
    }
    surplus.retain(|_, count| *count > 0);
    surplus.into_keys().collect()
}

fn rule_effects(resource: &dyn Resource, prior: &Value, planned: &Value) -> BTreeSet<Effect> {
    let [old, new] = [prior, planned].map(|values| resource.items(values));
    let section_of = |items: &[Item]| match items.first() {
        Some(item @ Item::Lines(key)) if is_group(item) => Some(key.place.section.clone()),
        _ => None,
    };
    let (mut effects, section) = (BTreeSet::new(), section_of(&new));
    let gained = rules_only_in(resource, planned, prior);
    let gains_guard = gained.iter().any(|rule| rule.is_guard);
    effects.extend((!gained.is_empty()).then(Effect::new_decision));
    effects.extend(gains_guard.then(Effect::new_guard));
    for rule in gained {
        effects.extend(rule.gains.into_iter().chain([rule.kind]));
    }

    let is_moved = section != section_of(&old);
    if gains_guard || (is_moved && rules_of(planned).any(|rule| rule.is_guard)) {
        effects.extend(section.as_ref().map(Effect::new_guard_in));
    }
    let lost = rules_only_in(resource, prior, planned);
    if let Some(section) = section_of(&old).filter(|_| !lost.is_empty()) {
        let loses_guard = lost.iter().any(|it| it.stops_requests);
        effects.extend(loses_guard.then(|| Effect::lost_guard_in(&section)));
        let [before, after] = [prior, planned].map(|values| {
            let lines = rule_routes::lines(values);
            let routes = lines.iter().filter_map(|it| audience::route_of(it));
            BTreeSet::from_iter(
                routes.map(|(name, test)| Effect::dropped_rule(&section, name, &test)),
            )
        });
        effects.extend(&before - &after);
    }
    if is_moved || !lost.is_empty() {
        // A group that is renamed too may bear either name when another one looks for it.
        let names = old.iter().chain(new.iter().filter(|_| !is_moved));
        effects.extend(names.map(|group| Effect::shrink(&group.id())));
    }
    effects
}

fn move_effects(resource: &dyn Resource, prior: &Value, planned: &Value) -> Vec<Effect> {
    let section = |values| {
        Some(ItemId::from(
            &resource.items(values).first()?.server()?.section,
        ))
    };
    match section(prior).zip(section(planned)) {
        Some((old, new)) if old != new => {
            vec![
                Effect::servers_move_out(&old),
                Effect::servers_move_in(&new),
            ]
        }
        _ => Vec::new(),
    }
}

fn address_effects(resource: &dyn Resource, prior: &Value, planned: &Value) -> Vec<Effect> {
    let old: HashSet<_> = resource.addresses(prior).into_iter().collect();
    let mut new = resource.addresses(planned);
    new.retain(|address| !old.contains(address));
    new.iter().map(|it| Effect::new_address(it)).collect()
}

fn entry_effects(resource: &dyn Resource, prior: &Value, planned: &Value) -> Vec<Effect> {
    let ids = |entries: Vec<Item>| entries.into_iter().map(|entry| entry.id());
    let adds_key = |does: bool| match does {
        true => vec![Effect::new_decision(), Effect::new_entry()],
        false => Vec::new(),
    };
    match [prior, planned].map(|values| resource.listed_entries(values)) {
        [None, None] => {
            let mut effects = adds_key(resource.adds_patterns(prior, planned));
            let narrows = !planned.is_null() && resource.adds_patterns(planned, prior);
            effects.extend(narrows.then(Effect::lost_pattern));
            effects
        }
        [Some(old), None] => {
            let all = ids(old).chain(released_entries(resource, prior, planned));
            all.map(|id| Effect::release(&id)).collect()
        }
        [None, Some(new)] => ids(new).map(|id| Effect::enlist(&id)).collect(),
        [Some(old), Some(new)] => {
            let old: HashSet<ItemId> = ids(old).collect();
            adds_key(ids(new).any(|id| !old.contains(&id)))
        }
    }
}

/// The entries that a map has listed, and now leaves on the nodes for others to take over.
pub fn released_entries(resource: &dyn Resource, prior: &Value, planned: &Value) -> Vec<ItemId> {
    let stays = !planned.is_null() && resource.listed_entries(planned).is_none();
    let listed = stays.then(|| resource.listed_entries(prior)).flatten();
    let Some(Item::File(map)) = listed.as_ref().and_then(|_| resource.items(planned).pop()) else {
        return Vec::new();
    };
    // A map that is renamed too takes them along.
    let in_planned_map = |item| match item {
        Item::Entry(_, key) => Some(Item::Entry(map.clone(), key).id()),
        _ => None,
    };
    Vec::from_iter(listed.into_iter().flatten().filter_map(in_planned_map))
}

/// The attributes that only the configuration sets.
fn configured<'a>(
    entry: &'a ResourceType,
    values: &'a Value,
) -> impl Iterator<Item = (&'a str, &'a Value)> {
    let is_configured = |it: &&Attribute| matches!(it.usage, Usage::Required | Usage::Optional);
    let attributes = entry.schema().attributes.iter().filter(is_configured);
    attributes.map(|it| (it.name.as_str(), values.get(&it.name)))
}

/// The sections, files and groups that the resource is or stands in, each with the checksum of the
/// planned values there less that of the prior ones.
fn containers(entry: &ResourceType, prior: &Value, planned: &Value) -> Vec<(ItemId, u64)> {
    let checksum = |values| CHECKSUM_KEY.hash_one(text_of(configured(entry, values)));
    let mut sums: BTreeMap<ItemId, u64> = BTreeMap::new();
    for (values, amount) in [
        (prior, checksum(prior).wrapping_neg()),
        (planned, checksum(planned)),
    ] {
        // All items of one resource stand in the same place.
        for id in entry
            .resource
            .items(values)
            .first()
            .map(containers_of)
            .unwrap_or_default()
        {
            let sum = sums.entry(id).or_default();
            *sum = sum.wrapping_add(amount);
        }
    }
    Vec::from_iter(sums)
}

fn containers_of(item: &Item) -> Vec<ItemId> {
    match item {
        Item::Lines(key) if is_group(item) => vec![(&key.place.section).into(), item.id()],
        Item::Lines(key) => vec![(&key.place.section).into()],
        Item::File(file) | Item::Entry(file, _) => vec![Item::File(file.clone()).id()],
    }
}
