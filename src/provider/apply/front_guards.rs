//! Keeps a new route closed until the frontends have the guards that the same apply gives them.

use super::context::Apply;
use super::wait::{BRIEF_WAIT, PLANNED_WAIT, SUMMARY, await_backlog};
use crate::agenda::{Effect, ItemId};
use crate::config::SectionId;
use crate::fleet::{Error, Item, Node};
use crate::plugin::{Diagnostics, Path};
use crate::provider::problems::or_fail;

/// Whether the change makes or widens a route, in a section or a map that may have requests.
pub async fn opens_route(apply: &Apply<'_>, node: &Node) -> Result<bool, Error> {
    let (ticket, items) = (apply.ticket, apply.resource.items(apply.planned));
    let routes = ticket.intent().turns.destinations();
    if routes.is_empty() || items.iter().all(|it| is_in_new_container(apply, it)) {
        return Ok(false);
    }
    let file = node.config().document().await?;
    let is_backend = |id: SectionId| file.section(&id).is_some() || ticket.is_added(&(&id).into());
    Ok(routes
        .into_iter()
        .map(|it| apply.backend_of(it))
        .any(is_backend))
}

/// Whether this is a change to a map that no other change waits for, and that can therefore be made
/// at the end of the apply, after a guard that Terraform has not begun.
pub fn can_follow_guards(apply: &Apply<'_>) -> bool {
    let (ticket, items) = (apply.ticket, apply.resource.items(apply.planned));
    let mut routes = ticket.intent().turns.destinations().into_iter();
    matches!(items.as_slice(), [Item::File(_) | Item::Entry(..)])
        && ticket.intent().leaving.is_empty()
        && ticket.backlog(&Effect::front_guard()).awaited > 0
        && !ticket.others_have(&Effect::closed_way())
        && !routes.any(|it| ticket.takes_requests_over(it))
}

/// Where the change makes or widens a route, this waits for the guards that the apply gives the
/// frontends. Gives whether there are any. Terraform may send a guard only after the route, so one that
/// has not begun is waited for only briefly, once in a run, and under traffic.
pub async fn await_all(apply: &Apply<'_>, report: &mut Diagnostics) -> Option<bool> {
    let (ticket, session, canary) = (apply.ticket, apply.session, apply.session.fleet.canary());
    let effects = [Effect::front_guard(), Effect::new_pattern()];
    if !effects.iter().any(|it| ticket.has_effect(it))
        || !or_fail(canary, opens_route(apply, canary).await, report)?
    {
        return Some(false);
    }
    let look = || effects.iter().map(|it| ticket.backlog(it)).sum();
    if !await_backlog(apply, BRIEF_WAIT, look).await
        && !can_follow_guards(apply)
        && or_fail(canary, canary.may_divert().await, report)?
    {
        let wait = async || {
            await_backlog(apply, PLANNED_WAIT, look).await;
        };
        session.late_guards_awaited.get_or_init(wait).await;
    }
    if ticket.has_failed(&Effect::front_guard()) {
        let detail = "A guard that this apply gives a frontend has failed, and may be meant for the requests of this route. So the route was not changed. Correct the guard, and apply again.";
        report.error(Path::default(), SUMMARY, detail);
        return None;
    }
    Some(true)
}

/// Whether the item is, or stands in, a section or a map that this apply makes from nothing.
pub fn is_in_new_container(apply: &Apply<'_>, item: &Item) -> bool {
    let container = match item {
        Item::Lines(key) => ItemId::from(&key.place.section),
        Item::File(map) | Item::Entry(map, _) => Item::File(map.clone()).id(),
    };
    apply.ticket.is_added(&container) && apply.ticket.former(&container).is_none()
}
