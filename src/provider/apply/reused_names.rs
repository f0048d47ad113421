//! Keeps a name that passes from one resource to another from leading requests to the wrong place.
//!
//! What uses a name is updated only after the name has changed hands. So a name may pass only if
//! the same things stand under it afterwards, as when a counted list shifts, or if no route that
//! was meant for its last owner still leads there.

use super::context::Apply;
use super::wait::{PLANNED_WAIT, SUMMARY, await_backlog};
use crate::agenda::{Effect, ItemId, Topic};
use crate::catalog::{ACL, BACKEND};
use crate::config::{SectionId, retired, words};
use crate::fleet::Item;
use crate::plugin::{Diagnostics, Path, Value};

/// Reports an error, and gives `None`, if the change would mix up two owners of a name. Otherwise
/// it gives whether a route had to go first, which must then be live before this change.
pub async fn require_free(
    apply: &Apply<'_>,
    prior: &Value,
    report: &mut Diagnostics,
) -> Option<bool> {
    refuse_contested(apply, prior, report).await?;
    refuse_acl_name(apply, prior, report).await?;
    if apply.is_destroy() {
        let_old_routes_go_first(apply).await;
    }
    await_old_routes(apply, report).await
}

/// What a destroyed backend holds is handed over only once the routes to it have gone.
async fn let_old_routes_go_first(apply: &Apply<'_>) {
    let containers = apply.ticket.intent().containers.iter();
    for (id, _) in containers.filter(|(id, _)| apply.ticket.is_displaced(id)) {
        let reroute = Effect::reroute(&id.name);
        await_backlog(apply, PLANNED_WAIT, || apply.ticket.backlog(&reroute)).await;
    }
}

/// Refuses every change to, in or towards something that is renamed while another resource takes
/// its name, or a backend that gets another service's servers and routes. All of them fail,
/// so that none is made even where Terraform knows of no dependency.
async fn refuse_contested(
    apply: &Apply<'_>,
    prior: &Value,
    report: &mut Diagnostics,
) -> Option<()> {
    let intent = apply.ticket.intent();
    if !intent.leaving.is_empty() {
        apply.ticket.await_company().await;
    }
    let [old, new] = [prior, apply.planned].map(|values| apply.resource.routes(values));
    let changed_routes = old
        .iter()
        .chain(&new)
        .filter(|_| !intent.effects.is_empty());
    let backends = Topic::of(BACKEND.keyword);
    let routes = changed_routes.map(|name| backends.item(name));
    let containers = intent.containers.iter().map(|(id, _)| id.clone());
    let problem = |id: ItemId| match (
        apply.ticket.is_contested(&id),
        apply.ticket.is_repurposed(&id),
    ) {
        (true, _) => Some(format!(
            "The {id} is renamed, and its name passes to another resource in the same apply. That would mix up their requests, so nothing was changed. Apply its rename by itself first, to a name that is not in use, and then give the old name to the other."
        )),
        (_, true) => Some(format!(
            "The {id} passes from one set of servers to another in this apply, together with its routes. That would mix up their requests, so nothing was changed. First move its servers and routes to a backend that is not in use, and then move the others in."
        )),
        _ => None,
    };
    let Some(detail) = containers.chain(routes).find_map(problem) else {
        return Some(());
    };
    report.error(Path::default(), SUMMARY, detail);
    None
}

/// Before anything arrives in a backend whose name had another owner, this waits until the routes
/// to that owner have been changed. It gives whether there were any.
async fn await_old_routes(apply: &Apply<'_>, report: &mut Diagnostics) -> Option<bool> {
    let ticket = apply.ticket;
    let Some(Item::Lines(key)) = apply.resource.items(apply.planned).into_iter().next() else {
        return Some(false);
    };
    let backend = &key.place.section;
    let reroute = Effect::reroute(&backend.name);
    if backend.keyword != BACKEND.keyword
        || ticket.intent().arriving.is_empty()
        || !ticket.has_effect(&reroute)
        || !(ticket.is_displaced(&backend.into())
            || takes_anothers_retired_name(apply, backend).await)
    {
        return Some(false);
    }
    if await_backlog(apply, PLANNED_WAIT, || ticket.backlog(&reroute)).await {
        return Some(true);
    }
    let detail = format!(
        "A route that this apply changes still leads to the old {backend}, and its requests would reach the backend that takes that name, so nothing was changed. If that route has been changed since, apply again. Otherwise apply everything else first, and then give the name to this backend."
    );
    report.error(Path::default(), SUMMARY, detail);
    None
}

/// Whether this apply gives the name of a retired section to another one than it belonged to.
async fn takes_anothers_retired_name(apply: &Apply<'_>, section: &SectionId) -> bool {
    let id = ItemId::from(section);
    if !apply.ticket.is_added(&id) {
        return false;
    }
    let Ok(file) = apply.session.fleet.canary().config().document().await else {
        return false;
    };
    let successor = retired::successor(&file, section).map(ItemId::from);
    file.section(section).is_some_and(retired::is_retired) && successor != apply.ticket.former(&id)
}

/// HAProxy joins the ACL lines of one name. So an ACL cannot be renamed to a name that another
/// gives up in the same apply: the rules of each would match the other's requests meanwhile.
async fn refuse_acl_name(apply: &Apply<'_>, prior: &Value, report: &mut Diagnostics) -> Option<()> {
    let items = apply.resource.items(apply.planned);
    let (Some(Item::Lines(key)), Some(name)) = (items.first(), apply.planned.get("name").as_str())
    else {
        return Some(());
    };
    let is_renamed = !prior.is_null() && prior.get("name") != apply.planned.get("name");
    if !is_renamed || key.place.keyword() != ACL.keyword {
        return Some(());
    }
    let lines = apply.session.fleet.canary().config().rule_lines(key).await;
    let is_given_up = |line: &String| {
        let words = words::split(line).words;
        let item = Item::acl(&key.place.section, Some(line));
        matches!(words.as_slice(), ["acl", other, ..] if *other == name)
            && apply.ticket.drops(&item.id())
    };
    if lines.unwrap_or_default().iter().any(is_given_up) {
        let detail = format!(
            "Another ACL gives up the name {name:?} in this apply, and HAProxy would merge the two meanwhile, so nothing was changed. Apply that change first, or choose a new name."
        );
        report.error(Path::to("name"), SUMMARY, detail);
        return None;
    }
    Some(())
}
