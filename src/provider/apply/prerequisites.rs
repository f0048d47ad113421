//! Holds a change back until what it leads requests to is there: a route until its new backend
//! serves, and a new bind until its frontend has its rules.
//!
//! Terraform orders two resources only if one refers to the other, and these rarely do.

use std::collections::BTreeSet;
use std::time::Duration;

use super::context::{Apply, Readiness};
use super::early_rename;
use super::wait::{PLANNED_WAIT, SUMMARY, SWITCH_WAIT, await_backlog, watch};
use crate::agenda::{Forecast, ItemId, Topic};
use crate::catalog::{BACKEND, BIND, DEFAULTS, FRONTEND, SERVER};
use crate::config::marks::Mark;
use crate::config::{Document, SectionId, retired, slots};
use crate::fleet::Item;
use crate::plugin::{Diagnostics, Path};
use crate::provider::state::private::ResourceState;

/// Waits for all that the change needs. It reports an error, and gives `None`, if any has failed.
pub async fn await_all(
    apply: &Apply<'_>,
    prior: &ResourceState,
    report: &mut Diagnostics,
) -> Option<Readiness> {
    let mut readiness = Readiness::default();
    let items = apply.resource.items(apply.planned);
    let sections = await_sections(apply, &items).await;
    let result = match items.first() {
        _ if sections.is_err() => sections,
        Some(item @ Item::Lines(key)) if key.kind.accepts_clients => {
            let is_new = apply.ticket.intent().arriving.contains(&item.id());
            let section = &key.place.section;
            match is_new || prior.private.needs_repair {
                true => await_rules(apply, section, prior, &mut readiness).await,
                false => Ok(()),
            }
        }
        Some(item) if !prior.values.is_null() || matches!(item, Item::Entry(..)) => {
            let goes_live_at_once = !matches!(item, Item::Lines(_));
            let waited = await_backends(apply, prior).await;
            waited.map(|has_waited| readiness.awaits_reload = has_waited && goes_live_at_once)
        }
        // A new map or a new section has no traffic yet, but HAProxy refuses a name that it lacks.
        _ => {
            for name in BTreeSet::from_iter(apply.resource.routes(apply.planned)) {
                let backend = SectionId::new(BACKEND.keyword, name);
                if apply.ticket.is_still_to_come(&ItemId::from(&backend)) {
                    await_section(apply, &backend, PLANNED_WAIT).await;
                }
            }
            Ok(())
        }
    };
    result
        .map_err(|detail| report.error(Path::default(), SUMMARY, detail))
        .ok()?;
    Some(readiness)
}

/// Waits for the parent and the `defaults` that this apply adds, where they are named by plain text
/// and Terraform has therefore not waited.
async fn await_sections(apply: &Apply<'_>, items: &[Item]) -> Result<(), String> {
    let Some(Item::Lines(key)) = items.first() else {
        return Ok(());
    };
    let from = apply.planned.get("from").as_str();
    let defaults = from.map(|name| SectionId::new(DEFAULTS.keyword, name));
    for section in key.parent().cloned().into_iter().chain(defaults) {
        let id = ItemId::from(&section);
        if !apply.ticket.is_still_to_come(&id) {
            continue;
        }
        await_section(apply, &section, PLANNED_WAIT).await;
        if !apply.ticket.has_begun(&id) && servers_of(apply, &section).await.is_none() {
            return Err(format!(
                "Terraform has not begun the {section}, which this apply adds, so nothing was changed. Refer to its resource for its name, so that Terraform makes it first, or apply again."
            ));
        }
    }
    Ok(())
}

/// Waits until a section that this apply adds has been made, has failed, or has stalled for
/// `patience`. A rename that Terraform has not begun is made here.
pub async fn await_section(apply: &Apply<'_>, section: &SectionId, patience: Duration) {
    let id = ItemId::from(section);
    let look = || apply.ticket.writes(&id.topic);
    let has_come = |_: &Forecast| !apply.ticket.is_still_to_come(&id);
    watch(apply, PLANNED_WAIT, look, has_come).await;
    if !early_rename::make(apply, section).await {
        watch(apply, patience, look, has_come).await;
    }
}

/// The names of a section's servers on the canary, without the spare slots. It is `None` if that
/// lacks the section.
async fn servers_of(apply: &Apply<'_>, section: &SectionId) -> Option<Vec<String>> {
    let file = apply
        .session
        .fleet
        .canary()
        .config()
        .document()
        .await
        .ok()?;
    let servers = file.section(section)?.named_lines(SERVER.keyword);
    Some(
        servers
            .into_iter()
            .filter(|(_, line)| !slots::is_spare(line))
            .map(|(name, _)| name.to_owned())
            .collect(),
    )
}

async fn await_rules(
    apply: &Apply<'_>,
    section: &SectionId,
    prior: &ResourceState,
    readiness: &mut Readiness,
) -> Result<(), String> {
    apply.ticket.await_company().await;
    for topic in Topic::rules(section) {
        let look = || apply.ticket.writes(&topic);
        let forecast = watch(apply, PLANNED_WAIT, look, |it| it.failed.is_some()).await;
        if forecast.failed.is_some() {
            return Err(format!(
                "The rules that this apply gives the {section} have failed, so this bind was not opened. Correct them, and apply again."
            ));
        }
        readiness.holds_section |= !forecast.is_complete();
    }
    let may_be_closed = readiness.holds_section || prior.private.needs_repair;
    readiness.opens = may_be_closed.then(|| section.clone());
    Ok(())
}

/// The frontends that a text is about to open, while groups of this apply have yet to give them
/// their rules. Terraform sends those groups after the text, so there is nothing to wait for.
pub fn frontends_without_rules(apply: &Apply<'_>, file: &Document) -> Vec<SectionId> {
    let (ticket, intent) = (apply.ticket, apply.ticket.intent());
    // A frontend that is new may have the port of one that serves under another name.
    if intent
        .leaving
        .iter()
        .any(|id| id.topic.is_of_kind(BIND.keyword))
    {
        return Vec::new();
    }
    let is_closed = |id: &SectionId| {
        let section = file.section(id);
        section.is_none_or(|it| it.lines().any(|line| Mark::Held.is_on(line)))
    };
    let lacks_rules = |id: &SectionId| {
        Topic::rules(id)
            .iter()
            .any(|it| ticket.adds_to(it) && !ticket.writes(it).is_complete())
    };
    let frontends = intent
        .wanted
        .iter()
        .filter(|id| id.topic == Topic::of(FRONTEND.keyword));
    let frontends = frontends.map(|id| SectionId::new(FRONTEND.keyword, &id.name));
    frontends
        .filter(|id| lacks_rules(id) && is_closed(id))
        .collect()
}

/// Gives whether the change leads to any backend that this apply adds, or adds servers to.
async fn await_backends(apply: &Apply<'_>, prior: &ResourceState) -> Result<bool, String> {
    let [old, new]: [BTreeSet<&str>; 2] = [&prior.values, apply.planned]
        .map(|values| apply.resource.routes(values).into_iter().collect());
    let is_switch = !old.is_subset(&new);
    let patience = if is_switch { SWITCH_WAIT } else { PLANNED_WAIT };
    let mut has_waited = false;
    for name in new.difference(&old) {
        let backend = apply.backend_of(name);
        let id = ItemId::from(&backend);
        let is_new = apply.ticket.is_added(&id);
        if !is_new
            && !apply.ticket.adds_to(&Topic::servers(&backend))
            && !apply.ticket.gets_new_contents(&id)
        {
            continue;
        }
        if is_new {
            await_section(apply, &backend, patience).await;
        }
        match is_taken_over(apply, &backend).await {
            true => await_new_contents(apply, &backend).await?,
            false => await_servers(apply, &backend, is_switch).await?,
        }
        has_waited = true;
    }
    Ok(has_waited)
}

/// Whether a backend was another resource's, and gets other servers or rules from its new one.
async fn is_taken_over(apply: &Apply<'_>, backend: &SectionId) -> bool {
    let id = ItemId::from(backend);
    let Some(former) = apply
        .ticket
        .former(&id)
        .filter(|_| apply.ticket.rewrites(&id))
    else {
        return apply.ticket.gets_new_contents(&id);
    };
    let former = SectionId::new(&backend.keyword, &former.name);
    let file = apply.session.fleet.canary().config().document().await;
    file.is_ok_and(|file| {
        file.section(backend).is_some() && retired::successor(&file, &former) != Some(backend)
    })
}

/// Waits until a backend has servers. With `is_switch`, the route serves now.
pub async fn await_servers(
    apply: &Apply<'_>,
    backend: &SectionId,
    is_switch: bool,
) -> Result<(), String> {
    let (ticket, id, topic) = (apply.ticket, ItemId::from(backend), Topic::servers(backend));
    let patience = if is_switch { SWITCH_WAIT } else { PLANNED_WAIT };
    let (made, present) = (ticket.writes(&id.topic), servers_of(apply, backend).await);
    let is_made_early = !ticket.has_begun(&id) && ticket.former(&id).is_some() && present.is_some();
    let exists = !ticket.is_added(&id) || made.done.contains(&id.name) || is_made_early;
    // A renamed backend has brought its servers along.
    let serves_already =
        |name: &String| ticket.former(&id).is_some() || !ticket.is_added(&topic.item(name));
    if exists && present.iter().flatten().any(serves_already) {
        return Ok(());
    }
    let servers = watch(
        apply,
        patience,
        || ticket.additions(&topic),
        Forecast::is_complete,
    )
    .await;
    let lacks_servers = servers.done.is_empty() && !servers.is_complete();
    let has_failed = servers.failed.is_some() || made.failed.is_some();
    if (!exists || lacks_servers) && (has_failed || is_switch) {
        return Err(format!(
            "This would send requests to the {backend}, which has no server yet, so nothing was changed. Apply again once it has one. With `depends_on` on its servers, one apply is enough, unless they refer to this resource, as a text does that reads this map. Then add the backend in one apply, and this route in the next."
        ));
    }
    Ok(())
}

/// Waits until a backend that takes the name of a destroyed one has all its own servers and rules,
/// and none of the other's.
async fn await_new_contents(apply: &Apply<'_>, backend: &SectionId) -> Result<(), String> {
    let [groups, acls] = Topic::rules(backend);
    let (id, topics) = (
        ItemId::from(backend),
        [Topic::servers(backend), groups, acls],
    );
    let is_made =
        !apply.ticket.is_added(&id) || apply.ticket.writes(&id.topic).done.contains(&id.name);
    if is_made && await_backlog(apply, SWITCH_WAIT, || apply.ticket.unsettled(&topics)).await {
        return Ok(());
    }
    Err(format!(
        "This would send requests to the {backend}, which still has the servers or rules of the destroyed backend of that name, so nothing was changed. Apply again once they have been exchanged."
    ))
}
