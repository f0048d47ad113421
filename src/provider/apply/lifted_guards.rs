//! Keeps a guard that goes until the end of an apply which also removes what it may protect.
//!
//! Terraform puts no order between the `deny` of a service and its route or its servers. Without
//! this, the service would stand open for a moment, or for good if the apply stopped there.

use super::context::Apply;
use super::switches::backend;
use crate::agenda::{Effect, ItemId, Topic};
use crate::catalog::{ACL, BACKEND};
use crate::config::edit::{AclEdit, acl_names};
use crate::config::retired::{self, Retired};
use crate::config::{SectionId, audience, guards, rules, withheld, words};
use crate::fleet::storage::StoredFile;
use crate::fleet::{Action, Change, Error, Node, Rollout};
use crate::plugin::Value;
use crate::provider::group_rules::{Rule, gains_of, rules_given_up};

/// Whether another change of the plan closes a way in, by removing a route, a bind or a backend. So
/// does the sweep of what an unfinished apply has kept in service.
pub fn is_beside_closure(apply: &Apply<'_>) -> bool {
    let ticket = apply.ticket;
    // A guard that goes in one commit with a route needs no longer life than the route's backend.
    let closes_own = ticket.intent().effects.contains(&Effect::closed_way());
    ticket.others_have(&Effect::closed_way())
        || apply.session.agenda.has_unseen_closure()
        || (!closes_own && ticket.others_have(&Effect::dropped_backend()))
}

/// Whether an unfinished apply has kept a route, a bind or a map entry that this one is to sweep.
pub async fn has_retired_way(apply: &Apply<'_>, node: &Node) -> Result<bool, Error> {
    let (file, all) = node.config().with_retired().await?;
    let is_way = |line: &String| {
        !withheld::is_closed(line)
            && (audience::may_decide(line) || words::has_keyword(line, "bind"))
    };
    let lets_requests_in = |it: &&Retired| match it {
        Retired::Lines(place) if place.is_child() => file.image(place).iter().any(is_way),
        Retired::Lines(place) => place.section.is_proxy(),
        Retired::Entry(_) => true,
        Retired::File(_) => false,
    };
    let mut ways = all.iter().filter(lets_requests_in);
    Ok(ways.any(|it| apply.ticket.may_sweep(&retired::keepers(&file, it))))
}

/// Whether the guards of a section must stay. They do not outlast its passing to another service.
fn must_stay(apply: &Apply<'_>, section: &SectionId) -> bool {
    let (ticket, id) = (apply.ticket, ItemId::from(section));
    (is_beside_closure(apply)
        || ticket
            .topics_losing_servers()
            .contains(&Topic::servers(section)))
        && !ticket.is_displaced(&id)
        && !ticket.gets_new_contents(&id)
}

/// The guarded backends whose requests fall to another one, while the plan gives that, or a frontend,
/// the guard for them. Their routes must stay until it has come, as in any other turn.
pub async fn backends_passing_guards(
    apply: &Apply<'_>,
    node: &Node,
) -> Result<Vec<SectionId>, Error> {
    let (ticket, mut all) = (apply.ticket, Vec::new());
    let closures = [Effect::closed_way(), Effect::dropped_backend()];
    if !ticket.has_effect(&Effect::new_guard()) || !closures.iter().any(|it| ticket.has_effect(it))
    {
        return Ok(all);
    }
    let file = node.config().document().await?;
    let gets_guard = |id: &SectionId| ticket.has_effect(&Effect::new_guard_in(id));
    let is_gained_in_front = |line: &str| {
        let mut frontends = file
            .sections()
            .map(|it| &it.id)
            .filter(|it| it.keyword != BACKEND.keyword);
        gains_of(line).iter().any(|it| ticket.has_effect(it)) && frontends.any(gets_guard)
    };
    for section in file
        .sections()
        .filter(|it| it.id.keyword == BACKEND.keyword)
    {
        let (id, guards) = (&section.id, || {
            section.lines().filter(|it| rules::is_guard_line(it))
        });
        let loses_routes =
            ticket.drops(&id.into()) || ticket.has_effect(&Effect::lost_route(&id.name));
        if !loses_routes || ticket.new_name(&id.into()).is_some() || guards().next().is_none() {
            continue;
        }
        let heirs = node.possible_heirs(&id.name).await?;
        if heirs.iter().any(|it| gets_guard(&backend(it)))
            || (!heirs.is_empty() && guards().any(is_gained_in_front))
        {
            all.push(id.clone());
        }
    }
    Ok(all)
}

/// Has a change to a group or to a single ACL keep such lines as retired ones.
pub async fn keep(
    apply: &Apply<'_>,
    node: &Node,
    prior: &Value,
    rollout: &mut Rollout,
) -> Result<(), Error> {
    let changes = match rollout {
        Rollout::Write(changes) => changes.as_mut_slice(),
        Rollout::RemoveRules(change) => std::slice::from_mut(change),
        _ => return Ok(()),
    };
    for Change { key, action } in changes {
        let section = &key.place.section;
        let keeper = match action {
            Action::Rules(edit) if !edit.create => {
                let kept = kept_rules(apply, node, section, prior).await?;
                edit.moving.extend(&kept);
                (!kept.is_empty()).then_some(&mut edit.keeper)
            }
            Action::Acl(edit) => {
                let stays = keeps_acl(apply, node, section, edit).await?;
                stays.then_some(&mut edit.keeper)
            }
            _ => None,
        };
        if let Some(keeper) = keeper {
            *keeper = apply.ticket.keeper();
            apply.session.note_early_retirement();
        }
    }
    Ok(())
}

/// The rules that a group of `section` gives up and that must stay, each as its keyword and its
/// position. A guard's exceptions and inputs stay with it, or it would turn more requests away.
async fn kept_rules(
    apply: &Apply<'_>,
    node: &Node,
    section: &SectionId,
    prior: &Value,
) -> Result<Vec<(&'static str, usize)>, Error> {
    if !must_stay(apply, section) {
        return Ok(Vec::new());
    }
    let file = node.config().document().await?;
    let loses_guard = apply.ticket.has_effect(&Effect::lost_guard_in(section));
    let stays = |rule: &Rule| match rule.keyword == ACL.keyword {
        true => rule
            .names
            .iter()
            .any(|it| guards::test_acl(&file, section, it)),
        false => loses_guard && (rule.stops_requests || rule.serves_guards),
    };
    let lost = rules_given_up(apply.resource, prior, apply.planned).into_iter();
    Ok(lost
        .filter(stays)
        .map(|it| (it.keyword, it.position))
        .collect())
}

/// Whether the old line of a single ACL must stay for a guard that tests it.
async fn keeps_acl(
    apply: &Apply<'_>,
    node: &Node,
    section: &SectionId,
    edit: &AclEdit,
) -> Result<bool, Error> {
    if !(edit.narrows() || edit.new.is_none()) || !must_stay(apply, section) {
        return Ok(false);
    }
    let file = node.config().document().await?;
    let mut names = acl_names(edit.old.as_slice()).into_iter();
    Ok(names.any(|it| guards::test_acl(&file, section, it)))
}

/// Whether what a map or a list gives up must stay for a guard that reads it.
pub async fn keeps_contents(
    apply: &Apply<'_>,
    node: &Node,
    stored: &StoredFile,
) -> Result<bool, Error> {
    Ok(is_beside_closure(apply)
        && guards::read_file(&*node.config().document().await?, stored.name()))
}
