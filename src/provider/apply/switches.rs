//! Finds the routes of a change that take requests from one backend to another, and waits for that
//! one's servers. Each node then checks their health before it changes the route.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::context::Apply;
use super::prerequisites::{await_section, await_servers};
use super::wait::{PLANNED_WAIT, SUMMARY, SWITCH_WAIT, watch};
use crate::agenda::{Effect, Forecast, ItemId, Topic};
use crate::catalog::BACKEND;
use crate::config::retired::{self, Retired};
use crate::config::source::routes_in;
use crate::config::{Document, SectionId, routing, uses};
use crate::fleet::{Item, Node, Switch};
use crate::plugin::{Diagnostics, Path, Value};
use crate::provider::intent::routes_only_in;
use crate::provider::problems::or_fail;

/// Gives the switches that the change makes on a node that has `prior`. It reports an error, and
/// gives `None`, if the servers of one have failed or have not come.
pub async fn await_all(
    apply: &Apply<'_>,
    node: &Node,
    prior: &Value,
    report: &mut Diagnostics,
) -> Option<Vec<Switch>> {
    let ticket = apply.ticket;
    let (mut switches, mut gained) = (Vec::new(), apply.new_routes(prior));
    gained.extend(routes_only_in(apply.resource, apply.planned, prior));
    if gained.is_empty() {
        return Some(switches);
    }
    let (file, retired) = or_fail(node, node.config().with_retired().await, report)?;
    let lost = routes_only_in(apply.resource, prior, apply.planned);
    let (mut origins, is_replacement) = (
        BTreeSet::from_iter(lost.iter().map(|it| apply.backend_of(it))),
        !lost.is_empty(),
    );
    if !is_replacement {
        // The route may stand in for that of another resource, as when a `for_each` key changes.
        origins = outgoing_backends(apply, &file, &retired);
        origins.extend(unrouted_backends(apply, &file, &retired));
    }
    origins.retain(|origin| file.section(origin).is_some());
    let turned = match gained.iter().any(|it| ticket.takes_requests_over(it)) {
        true => turned_backends(apply, &file),
        false => Vec::new(),
    };
    for route in gained {
        let to = apply.backend_of(route);
        let is_backend = file.section(&to).is_some() || ticket.is_added(&ItemId::from(&to));
        if !is_backend {
            continue;
        }
        let (name, mut origins) = (to.name.as_str(), origins.clone());
        if ticket.takes_requests_over(route) {
            origins.extend(turned.iter().filter(|it| **it != to).cloned());
        }
        let is_renamed = |origin: &&SectionId| {
            ticket.new_name(&ItemId::from(*origin)).as_deref() == Some(name)
                || retired::successor(&file, origin) == Some(&to)
        };
        let former = origins.iter().find(is_renamed);
        let only_changes_hands = !is_replacement && ticket.has_effect(&Effect::lost_route(route));
        if origins.is_empty() || origins.contains(&to) || only_changes_hands {
            continue;
        }
        if let Some(former) = former {
            // It has brought its servers along, but new ones count as up until their first check.
            let look = || ticket.new_servers(former, name).1;
            if watch(apply, PLANNED_WAIT, look, Forecast::is_complete)
                .await
                .done
                .is_empty()
            {
                continue;
            }
        } else {
            await_section(apply, &to, SWITCH_WAIT).await;
            if ticket.is_added(&ItemId::from(&to)) || ticket.adds_to(&Topic::servers(&to)) {
                await_servers(apply, &to, true)
                    .await
                    .map_err(|detail| report.error(Path::default(), SUMMARY, detail))
                    .ok()?;
            }
        }
        // A backend's own answer may be a rule that is still to come.
        let [groups, _] = Topic::rules(&to);
        let is_turn = is_replacement || ticket.takes_requests_over(route);
        let may_be_empty = !is_turn || !ticket.writes(&groups).is_empty();
        let now = or_fail(node, node.config().document().await, report)?;
        let section = now.section(&to).filter(|_| former.is_none());
        switches.push(Switch {
            from: origins.iter().map(|it| it.name.clone()).collect(),
            to: name.to_owned(),
            timeout: ticket.time_for_health(&to),
            is_rename: former.is_some(),
            needs_server: section.is_some_and(|it| routing::needs_server(it, may_be_empty)),
        });
    }
    Some(switches)
}

pub fn backend(name: &str) -> SectionId {
    SectionId::new(BACKEND.keyword, name)
}

/// The backends of `file` whose requests may go to another backend after this apply.
pub fn turned_backends(apply: &Apply<'_>, file: &Document) -> Vec<SectionId> {
    let all = file.names(BACKEND.keyword).map(backend);
    all.filter(|it| apply.ticket.may_pass_requests_on(it))
        .collect()
}

/// The backends of this resource's routes that give only a part of a name. That is a map's value or
/// a variable's, before or after which a `use_backend` on the canary puts the rest.
pub async fn full_names(
    apply: &Apply<'_>,
    prior: &Value,
    report: &mut Diagnostics,
) -> Option<HashMap<String, String>> {
    let (ticket, canary, mut names) = (apply.ticket, apply.session.fleet.canary(), HashMap::new());
    if !ticket.intent().turns.gains_any() {
        return Some(names);
    }
    let file = or_fail(canary, canary.config().document().await, report)?;
    let items = apply.resource.items(apply.planned);
    let map = match items.first() {
        Some(Item::File(map) | Item::Entry(map, _)) => Some(map.name()),
        _ => None,
    };
    let is_fed = |it: &uses::DynamicRoute| map.map_or(it.reads_variable, |map| it.reads(map));
    let readers = Vec::from_iter(uses::dynamic_routes(&file).filter(is_fed));
    let own: HashSet<&ItemId> = ticket.intent().wanted.iter().collect();
    let is_backend = |name: &str| {
        let id = backend(name);
        file.section(&id).is_some() || ticket.is_added(&ItemId::from(&id))
    };
    let routes = [prior, apply.planned]
        .into_iter()
        .filter(|_| !readers.is_empty());
    for route in BTreeSet::from_iter(routes.flat_map(|it| apply.resource.routes(it))) {
        // A rule that names a backend in full may well be a `use_backend` itself.
        if map.is_none() && is_backend(route) {
            continue;
        }
        let mut all = readers.iter().map(|it| it.backend_for(route));
        // A text that waited for a backend of its own would wait for itself.
        let found = all.find(|it| is_backend(it) && !own.contains(&ItemId::from(&backend(it))));
        names.extend(found.map(|name| (route.to_owned(), name)));
    }
    Some(names)
}

/// The backends that this apply or an unfinished one takes away, or leaves with no server.
fn outgoing_backends(apply: &Apply<'_>, file: &Document, all: &[Retired]) -> BTreeSet<SectionId> {
    let (ticket, topics) = (apply.ticket, apply.ticket.topics_losing_servers());
    let destroyed = ticket.destroyed(&ItemId::from(&backend("")).topic);
    let destroyed = destroyed.iter().map(|name| backend(name));
    let sections = file.sections().map(|it| &it.id);
    let shrinking =
        sections.filter(|it| !topics.is_empty() && topics.contains(&Topic::servers(it)));
    let left_in_service = all.iter().filter_map(|it| match it {
        Retired::Lines(place) if place.takes_traffic() => Some(place.section.clone()),
        _ => None,
    });
    destroyed
        .chain(shrinking.cloned())
        .filter(|section| ticket.is_deserted(section))
        .chain(left_in_service)
        .filter(|section| retired::successor(file, section).is_none())
        .collect()
}

/// The backends whose routes this apply or an unfinished one takes away from another resource.
fn unrouted_backends(apply: &Apply<'_>, file: &Document, all: &[Retired]) -> Vec<SectionId> {
    let ticket = apply.ticket;
    let drops_any = ticket.has_effect(&Effect::any_dropped_route());
    let sections = file.sections().map(|it| &it.id).filter(|_| drops_any);
    let dropped = sections.filter(|it| {
        it.keyword == BACKEND.keyword && ticket.has_effect(&Effect::dropped_route(&it.name))
    });
    let kept_lines = all.iter().flat_map(|it| match it {
        Retired::Lines(place) if place.is_child() => file.image(place),
        _ => Vec::new(),
    });
    let kept_lines = Vec::from_iter(kept_lines);
    let kept = routes_in(kept_lines.iter().map(String::as_str)).into_iter();
    dropped.cloned().chain(kept.map(backend)).collect()
}
