//! The rules of a group, in a form in which its lists and its text can be compared with another's.

use std::collections::HashSet;

use serde_json::Value as Json;

use crate::agenda::Effect;
use crate::catalog::{ACL, RULE_LISTS};
use crate::config::{Extent, guards, rules, uses, words};
use crate::fleet::Item;
use crate::plugin::Value;
use crate::provider::mapping::rule_text;
use crate::provider::resources::resource::Resource;

/// One rule of a group.
pub struct Rule {
    /// The keyword of its list.
    pub keyword: &'static str,
    /// Where it stands among the group's rules in that list.
    pub position: usize,
    /// The effects of a change that gives it to a group.
    pub gains: [Effect; 2],
    /// The effects of a change that gives a group the same rule, in this form or in the other.
    pub succeeded_by: [Effect; 2],
    /// The effect of a change that gives a group any rule with the same keyword and action.
    pub kind: Effect,
    /// Whether it turns requests away, or is an ACL of such a rule in its group.
    pub is_guard: bool,
    /// Whether it is a guard, or answers requests itself.
    pub stops_requests: bool,
    /// Whether it may spare requests a guard, or give it something to test.
    pub serves_guards: bool,
    /// The name that it defines if it is an ACL, and otherwise the words of its condition.
    pub names: Vec<String>,
    /// Its condition, with the `if` or `unless`.
    condition: String,
    /// The paths of the maps that it reads.
    pub maps: Vec<String>,
}

/// The rules that a group has in `values` and lacks in `others`. Any other resource has none.
pub fn rules_only_in(resource: &dyn Resource, values: &Value, others: &Value) -> Vec<Rule> {
    if !resource.items(values).iter().any(is_group) {
        return Vec::new();
    }
    let shared: HashSet<Effect> = rules_of(others).flat_map(|rule| rule.gains).collect();
    rules_of(values)
        .filter(|rule| !rule.succeeded_by.iter().any(|it| shared.contains(it)))
        .collect()
}

/// The rules that a group loses on the way from `prior` to `planned`, and that could stay for a
/// while. A guard that cannot stand beside its own new version is left out.
pub fn rules_given_up(resource: &dyn Resource, prior: &Value, planned: &Value) -> Vec<Rule> {
    let mut gained = rules_only_in(resource, planned, prior);
    gained.retain(|it| it.stops_requests);
    let mut lost = rules_only_in(resource, prior, planned);
    lost.retain(|old| {
        let excludes = |new: &Rule| guards::exclude_each_other(&old.condition, &new.condition);
        !(old.stops_requests && gained.iter().any(excludes))
    });
    lost
}

pub fn is_group(item: &Item) -> bool {
    matches!(item, Item::Lines(key) if matches!(key.place.extent, Extent::RuleGroup(_)))
}

pub fn rules_of(values: &Value) -> impl Iterator<Item = Rule> {
    let mut all = Vec::from_iter(typed_rules(values).chain(text_rules(values)));
    let guards = all.iter().filter(|rule| rule.is_guard);
    let tested: HashSet<String> = guards.flat_map(|rule| rule.names.clone()).collect();
    for acl in all.iter_mut().filter(|rule| rule.keyword == ACL.keyword) {
        acl.is_guard = acl.names.iter().any(|name| tested.contains(name));
    }
    all.into_iter()
}

/// The value of [`Rule::names`] for a rule with this keyword, first argument and condition.
fn names_in(keyword: &str, first: &str, condition: &str) -> Vec<String> {
    let text = if keyword == ACL.keyword {
        first
    } else {
        condition
    };
    let names = text.split_whitespace().map(|it| it.trim_start_matches('!'));
    names.map(str::to_owned).collect()
}

/// What a rule of a list and a line of a text can be seen to share before the API has rendered the
/// former: the list, the action or the name, and the condition.
fn outline(keyword: &str, action: &str, condition: &str) -> String {
    // A line joins some arguments to the action, as in `track-sc0` and `set-var(txn.a)`.
    let action = action.split(['(', '.']).next().unwrap_or_default();
    let action = action.trim_end_matches(|c: char| c.is_ascii_digit());
    format!("{keyword} {action} {}", words::unquote(condition))
}

fn kind_of(keyword: &str, action: &str) -> Effect {
    Effect::new_rule(&format!("any {}", outline(keyword, action, "")))
}

/// The effects of a change that gives a group this line, as text or in a list.
pub fn gains_of(line: &str) -> [Effect; 2] {
    text_rule("", 0, line).succeeded_by
}

fn text_rule(keyword: &'static str, position: usize, line: &str) -> Rule {
    let all = words::split(line).words;
    let condition = all.iter().skip_while(|it| !matches!(**it, "if" | "unless"));
    let condition = Vec::from_iter(condition.skip(1).copied()).join(" ");
    let first = all.get(1).copied().unwrap_or_default();
    let outline = outline(words::keyword_of(line), first, &condition);
    let exact = format!("line {:?}", rules::essence(line));
    Rule {
        keyword,
        position,
        gains: [&exact, &format!("text {outline}")].map(|it| Effect::new_rule(it)),
        succeeded_by: [&exact, &format!("typed {outline}")].map(|it| Effect::new_rule(it)),
        kind: kind_of(words::keyword_of(line), first),
        is_guard: rules::is_guard_line(line),
        stops_requests: guards::is_stop(line),
        serves_guards: guards::are_served_by(rules::action_of(line)),
        names: names_in(keyword, first, &condition),
        condition: rules::condition_of(line),
        maps: Vec::from_iter(uses::map_arguments(line).map(|(path, _)| path.to_owned())),
    }
}

fn text_rules(values: &Value) -> Vec<Rule> {
    let lines = rule_text::lines(values);
    let of_list = |keyword| {
        let list = rules::list(&lines, keyword).into_iter().enumerate();
        list.map(move |(position, line)| text_rule(keyword, position, line))
    };
    rules::keywords().flat_map(of_list).collect()
}

fn typed_rules(values: &Value) -> impl Iterator<Item = Rule> {
    RULE_LISTS.iter().flat_map(move |(list, kind)| {
        let rules = values.get(list).elements().iter().enumerate();
        rules.map(move |(position, rule)| {
            // A test without `cond` means `if`.
            let is_implied =
                |name: &str, value: &Value| name == "cond" && value.as_str() == Some("if");
            let attributes = rule
                .entries()
                .filter(|(name, value)| !is_implied(name, value));
            let text = text_of(attributes);
            let actions = ["type", "action"].map(|name| rule.get(name).as_str());
            let maps = uses::map_arguments(&text).map(|(path, _)| path.to_owned());
            let heads = ["type", "name", "target_server"];
            let head = heads.iter().find_map(|name| rule.get(name).as_str());
            let condition = rule.get("cond_test").as_str().unwrap_or_default();
            let outline = outline(kind.keyword, head.unwrap_or_default(), condition);
            let exact = format!("{list} {text}");
            Rule {
                keyword: kind.keyword,
                position,
                gains: [&exact, &format!("typed {outline}")].map(|it| Effect::new_rule(it)),
                succeeded_by: [&exact, &format!("text {outline}")].map(|it| Effect::new_rule(it)),
                kind: kind_of(kind.keyword, head.unwrap_or_default()),
                is_guard: actions.into_iter().flatten().any(rules::is_guard),
                stops_requests: actions.into_iter().flatten().any(guards::stops_requests),
                serves_guards: actions.into_iter().flatten().any(guards::are_served_by),
                names: names_in(kind.keyword, head.unwrap_or_default(), condition),
                condition: format!("{} {condition}", rule.get("cond").as_str().unwrap_or("if")),
                maps: maps.collect(),
            }
        })
    })
}

/// A text that is the same for the same attributes, whether or not null ones are among them.
pub fn text_of<'a>(attributes: impl Iterator<Item = (&'a str, &'a Value)>) -> String {
    let set = attributes.filter(|(_, value)| !value.is_null());
    set.map(|(name, value)| format!("{name}={} ", Json::from(value)))
        .collect()
}
