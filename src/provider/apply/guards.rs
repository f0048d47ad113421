//! Holds a change back until the rules and map entries that must decide its requests are there.

use std::collections::BTreeSet;

use super::context::Apply;
use super::lifted_guards::backends_passing_guards;
use super::narrowing::lost_default;
use super::wait::{PLANNED_WAIT, SUMMARY, SWITCH_WAIT, await_backlog, watch};
use crate::agenda::{Effect, Forecast, ItemId, Topic};
use crate::config::{SectionId, uses};
use crate::fleet::Item;
use crate::fleet::storage::{StorageKind, StoredFile};
use crate::plugin::{Diagnostics, Path, Value};
use crate::provider::group_rules::rules_only_in;
use crate::provider::problems::or_fail;

/// Gives whether HAProxy must be reloaded before the change, which would otherwise go live ahead of
/// the rules. It reports an error, and gives `None`, if what the change needs has not come.
pub async fn await_all(apply: &Apply<'_>, prior: &Value, report: &mut Diagnostics) -> Option<bool> {
    let wait = async {
        await_entries(apply, prior).await?;
        if lost_default(prior, apply.planned).is_some() {
            // A map's new entries may be for the requests that the old default has had.
            let entries = || apply.ticket.backlog(&Effect::new_entry());
            await_backlog(apply, PLANNED_WAIT, entries).await;
        }
        await_backend_rules(apply, prior).await
    };
    let report_it = |detail: String| report.error(Path::default(), SUMMARY, detail);
    let has_rules = wait.await.map_err(report_it).ok()?;
    await_passed_guards(apply, prior, report).await?;
    let items = apply.resource.items(apply.planned);
    let is_live_at_once =
        |item: &Item| !matches!(item, Item::Lines(_)) && !is_in_new_container(apply, item);
    Some(has_rules && items.iter().any(is_live_at_once))
}

/// Whether the item is, or stands in, a section or a map that this apply makes from nothing.
fn is_in_new_container(apply: &Apply<'_>, item: &Item) -> bool {
    let container = match item {
        Item::Lines(key) => ItemId::from(&key.place.section),
        Item::File(map) | Item::Entry(map, _) => Item::File(map.clone()).id(),
    };
    apply.ticket.is_brand_new(&container)
}

/// A text cannot keep a route that it gives up. So where that route's guard passes to another
/// resource, the text waits for it.
async fn await_passed_guards(
    apply: &Apply<'_>,
    prior: &Value,
    report: &mut Diagnostics,
) -> Option<()> {
    let (ticket, canary) = (apply.ticket, apply.session.fleet.canary());
    let guards = || ticket.backlog(&Effect::new_guard());
    if guards().is_empty()
        || apply
            .resource
            .text_rules_only_in(prior, apply.planned)
            .is_empty()
    {
        return Some(());
    }
    let passing = or_fail(canary, backends_passing_guards(apply, canary).await, report)?;
    let is_closed = |id: &&SectionId| ticket.intent().turns.closed().any(|it| it == id.name);
    if let Some(backend) = passing.iter().find(is_closed)
        && !await_backlog(apply, PLANNED_WAIT, guards).await
    {
        let detail = format!(
            "The text would send the requests of the {backend}, which has a guard, to a backend that still lacks a guard which this apply adds. So nothing was changed. Add that guard in one apply, and change the text in the next."
        );
        report.error(Path::default(), SUMMARY, detail);
        return None;
    }
    Some(())
}

/// Waits for the rules that this apply gives the backends to which the change newly leads. Gives
/// whether there are any.
async fn await_backend_rules(apply: &Apply<'_>, prior: &Value) -> Result<bool, String> {
    let (ticket, mut has_any) = (apply.ticket, false);
    for name in apply.new_routes(prior) {
        let backend = apply.backend_of(name);
        // A renamed backend has brought its rules along.
        if ticket.former(&ItemId::from(&backend)).is_some() {
            continue;
        }
        for topic in Topic::rules(&backend) {
            let has_failed = |it: &Forecast| it.failed.is_some();
            let rules = watch(apply, PLANNED_WAIT, || ticket.writes(&topic), has_failed).await;
            if has_failed(&rules) {
                return Err(format!(
                    "The rules that this apply gives the {backend} have failed, so no requests were sent there. Correct them, and apply again."
                ));
            }
            has_any |= !rules.is_empty();
        }
    }
    Ok(has_any)
}

/// Where a group gives up rules for some that read a map, this waits for the entries that the apply
/// adds to that map.
async fn await_entries(apply: &Apply<'_>, prior: &Value) -> Result<(), String> {
    let (resource, ticket) = (apply.resource, apply.ticket);
    if rules_only_in(resource, prior, apply.planned).is_empty() {
        return Ok(());
    }
    let gained = rules_only_in(resource, apply.planned, prior);
    let paths = gained.iter().flat_map(|rule| &rule.maps);
    let names: BTreeSet<&str> = paths.map(|path| uses::file_name(path)).collect();
    for name in names {
        let map = StoredFile::new(StorageKind::Maps, name);
        // A renamed map has brought its entries along.
        if ticket.former(&Item::File(map.clone()).id()).is_some() {
            continue;
        }
        let topic = Topic::entries(&map);
        let look = || ticket.additions(&topic);
        let entries = watch(apply, SWITCH_WAIT, look, |it| it.failed.is_some()).await;
        if !entries.is_complete() {
            return Err(format!(
                "These rules read the {map}, which still lacks entries that this apply adds, so the old rules stay. Apply again once it has them. With `depends_on` on those entries, one apply is enough."
            ));
        }
    }
    Ok(())
}
