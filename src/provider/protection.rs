//! Tells the changes that may guard requests, for which new routes must wait.

use std::collections::BTreeSet;

use crate::agenda::{Agenda, Effect, Intent};
use crate::catalog::{ACL, BACKEND};
use crate::config::{guards, rules, words};
use crate::fleet::Item;
use crate::plugin::Value;
use crate::provider::group_rules::rules_only_in;
use crate::provider::mapping::rule_text;
use crate::provider::resources::resource::Resource;

/// The effects of a change that may add a guard, or give one more to turn away.
pub fn protection(
    resource: &dyn Resource,
    prior: &Value,
    planned: &Value,
    has_unknowns: bool,
) -> BTreeSet<Effect> {
    let (items, gained) = (
        resource.items(planned),
        rules_only_in(resource, planned, prior),
    );
    let in_text = resource.text_rules_only_in(planned, prior);
    // A backend's servers may rely on any of its rules, such as a rewrite.
    let is_in_backend =
        |it: &Item| matches!(it, Item::Lines(key) if key.place.section.keyword == BACKEND.keyword);
    let guards_in_group = gained.iter().any(|it| {
        it.is_guard || it.stops_requests || it.serves_guards || items.iter().any(is_in_backend)
    });
    // The sections of a new text come together with their guards.
    let guards_in_text = !prior.is_null()
        && in_text
            .iter()
            .any(|(_, it)| guards::is_stop(it) || guards::are_served_by(rules::action_of(it)));
    let mut effects = BTreeSet::new();
    if guards_in_group || guards_in_text || has_unknown_rules(planned) {
        effects.insert(Effect::late_guard());
        let [name, parent] = names_of(planned);
        effects.extend(has_unknowns.then(|| Effect::unknown_guard(name, parent)));
    }

    let own_name = items.first().and_then(|item| match item {
        Item::File(stored) | Item::Entry(stored, _) => Some(stored.name()),
        Item::Lines(_) => planned
            .get("criterion")
            .as_str()
            .and(planned.get("name").as_str()),
    });
    let acls = gained.iter().filter(|it| it.keyword == ACL.keyword);
    let acls = acls.flat_map(|it| &it.names).map(String::as_str);
    let text_acls = in_text
        .iter()
        .filter(|(_, it)| words::has_keyword(it, ACL.keyword));
    let text_acls = text_acls.map(|(_, line)| rules::action_of(line));
    for name in own_name.into_iter().chain(acls).chain(text_acls) {
        effects.extend([Effect::new_input(name), Effect::any_new_input()]);
    }
    effects
}

/// Whether a plan cannot tell yet which of the rules are guards.
fn has_unknown_rules(planned: &Value) -> bool {
    let is_unknown = |it: &Value| *it == Value::Unknown;
    let lacks_action = |rule: &Value| {
        [rule, rule.get("type"), rule.get("action")]
            .into_iter()
            .any(is_unknown)
    };
    let lists = ["http_request", "tcp_request"].map(|name| planned.get(name));
    is_unknown(planned.get(rule_text::NAME))
        || !planned.get("sections").is_known()
        || (lists.iter()).any(|it| is_unknown(it) || it.elements().iter().any(lacks_action))
}

fn names_of(values: &Value) -> [&str; 2] {
    ["name", "parent_name"].map(|it| values.get(it).as_str().unwrap_or_default())
}

/// Lets a change count as the guard that the plan took it for, although its values have turned out
/// to hold none. The routes would otherwise wait for it until the end of the apply.
pub fn keep_unknown_guard(intent: &mut Intent, planned: &Value, agenda: &Agenda) {
    let [name, parent] = names_of(planned);
    let was_unknown = |parent| agenda.has_effect(&Effect::unknown_guard(name, parent));
    let has_rules = planned.entries().any(|(it, _)| it == rule_text::NAME);
    if has_rules
        && [parent, ""].into_iter().any(was_unknown)
        && !intent.effects.contains(&Effect::late_guard())
    {
        intent.effects.push(Effect::late_guard());
    }
}
