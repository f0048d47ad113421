//! Holds a change back until what it leads requests to is there: a route until its new backend
//! serves, and a new bind until its frontend has its rules.
//!
//! Terraform orders two resources only if one refers to the other, and these rarely do.

use std::collections::BTreeSet;
use std::time::Duration;

use super::round::{Apply, Readiness};
use crate::agenda::{Forecast, Intent, ItemId, Topic};
use crate::catalog::{ACL, BACKEND, DEFAULTS};
use crate::config::{Place, SectionId, words};
use crate::fleet::Item;
use crate::plugin::{Diagnostics, Path, Value};
use crate::provider::state::private::ResourceState;

/// How long a change waits for others that the plan showed, and that have not begun. They may be
/// waiting for a slow resource, or for the very slot that this change holds.
const PLANNED_WAIT: Duration = Duration::from_secs(2);

/// The same for a route that is taken away from a backend which serves it now.
const SWITCH_WAIT: Duration = Duration::from_secs(10);

const SUMMARY: &str = "Another change of this apply must come first";

const POLL: Duration = Duration::from_millis(10);

/// Waits for all that the change needs. It reports an error, and gives `None`, if any has failed.
pub async fn await_all(
    apply: &Apply<'_>,
    prior: &ResourceState,
    report: &mut Diagnostics,
) -> Option<Readiness> {
    let mut readiness = Readiness::default();
    let items = apply.resource.items(apply.planned);
    await_sections(apply, &items).await;
    let result = match items.first() {
        Some(item @ Item::Lines(key)) if key.kind.accepts_clients => {
            let is_new = apply.ticket.intent().arriving.contains(&item.id());
            let section = &key.place.section;
            match is_new || prior.private.needs_repair {
                true => await_rules(apply, section, prior, &mut readiness).await,
                false => Ok(()),
            }
        }
        // A new map or a new section has no traffic yet. A new entry of a map may have.
        Some(item) if !prior.values.is_null() || matches!(item, Item::Entry(..)) => {
            let goes_live_at_once = !matches!(item, Item::Lines(_));
            let waited = await_backends(apply, prior).await;
            waited.map(|has_waited| readiness.awaits_reload = has_waited && goes_live_at_once)
        }
        _ => Ok(()),
    };
    result
        .map_err(|detail| report.error(Path::default(), SUMMARY, detail))
        .ok()?;
    Some(readiness)
}

/// Two sections or groups of rules cannot exchange their names. Each would be handed over to the
/// other's resource, and so get the other's requests or its place.
pub fn refuse_swap(apply: &Apply<'_>, prior: &Value, report: &mut Diagnostics) -> Option<()> {
    let Intent {
        leaving, arriving, ..
    } = apply.ticket.intent();
    let holds_others = |item: &Item| matches!(item, Item::Lines(key) if !key.place.is_named_line());
    if let ([old], [new]) = (leaving.as_slice(), arriving.as_slice())
        && apply.resource.items(prior).iter().any(holds_others)
        && apply.ticket.new_name(new).as_ref() == Some(&old.name)
    {
        let detail = format!(
            "The {old} and the {new} exchange their names, which would mix up their requests, so nothing was changed. Give one of them a third name, apply, and then finish."
        );
        report.error(Path::to("name"), SUMMARY, detail);
        return None;
    }
    Some(())
}

/// HAProxy joins the ACL lines of one name. So an ACL cannot be renamed to a name that another
/// gives up in the same apply: the rules of each would match the other's requests meanwhile.
pub async fn refuse_acl_name(
    apply: &Apply<'_>,
    prior: &Value,
    report: &mut Diagnostics,
) -> Option<()> {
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

/// Waits for the parent and the `defaults` that this apply adds, where they are named by plain text
/// and Terraform has therefore not waited.
async fn await_sections(apply: &Apply<'_>, items: &[Item]) {
    let Some(Item::Lines(key)) = items.first() else {
        return;
    };
    let from = apply.planned.get("from").as_str();
    let defaults = from.map(|name| SectionId::new(DEFAULTS.keyword, name));
    for section in key.parent().cloned().into_iter().chain(defaults) {
        let id = ItemId::from(&Place::from(section));
        if apply.ticket.is_still_to_come(&id) {
            let has_come = |_: &Forecast| !apply.ticket.is_still_to_come(&id);
            watch(
                apply,
                PLANNED_WAIT,
                || apply.ticket.writes(&id.topic),
                has_come,
            )
            .await;
        }
    }
}

/// Looks again and again, until `is_enough` holds, a write has failed, or nothing has happened for
/// `patience`.
async fn watch(
    apply: &Apply<'_>,
    patience: Duration,
    look: impl Fn() -> Forecast,
    is_enough: impl Fn(&Forecast) -> bool,
) -> Forecast {
    loop {
        let forecast = look();
        let has_stalled = forecast.awaited == 0 || forecast.stalled_since.elapsed() >= patience;
        if is_enough(&forecast) || (forecast.under_way == 0 && has_stalled) {
            return forecast;
        }
        if apply.session.stop.is_cancelled() {
            return forecast;
        }
        tokio::time::sleep(POLL).await;
    }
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

/// Gives whether the change leads to any backend that this apply adds.
async fn await_backends(apply: &Apply<'_>, prior: &ResourceState) -> Result<bool, String> {
    let [old, new]: [BTreeSet<&str>; 2] = [&prior.values, apply.planned]
        .map(|values| apply.resource.routes(values).into_iter().collect());
    let is_switch = !old.is_subset(&new);
    let patience = if is_switch { SWITCH_WAIT } else { PLANNED_WAIT };
    let mut has_waited = false;
    for name in new.difference(&old) {
        let backend = SectionId::new(BACKEND.keyword, name);
        let id = ItemId::from(&Place::from(backend.clone()));
        if !apply.ticket.is_added(&id) {
            continue;
        }
        has_waited = true;
        let exists = |forecast: &Forecast| forecast.done.contains(&id.name);
        let made = watch(apply, patience, || apply.ticket.writes(&id.topic), exists).await;
        let topic = Topic::servers(&backend);
        let look = || apply.ticket.additions(&topic);
        let servers = watch(apply, patience, look, Forecast::is_complete).await;
        let lacks_servers = servers.done.is_empty() && !servers.is_complete();
        let has_failed = servers.failed.is_some() || made.failed.is_some();
        if (!exists(&made) || lacks_servers) && (has_failed || is_switch) {
            return Err(format!(
                "This would send requests to the new {backend}, which has no server yet, so nothing was changed. Apply again once it has one. With `depends_on` on its servers, one apply is enough."
            ));
        }
    }
    Ok(has_waited)
}
