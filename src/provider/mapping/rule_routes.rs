//! The routes of a rule group, whether it is given as lists or as text.

use super::rule_text;
use crate::catalog::{ACL, RULE_LISTS};
use crate::config::audience::{self, Route};
use crate::config::routing;
use crate::plugin::Value;

/// The rules in the group's lists that are routes, each as its backend if the plan knows that.
fn typed(values: &Value) -> impl Iterator<Item = Option<&str>> {
    let rules = |list| values.get(list).elements().iter();
    let direct = rules("use_backend").map(|rule| rule.get("name").as_str());
    let actions = rules("tcp_request").chain(rules("http_request"));
    let through_variables = actions.filter_map(|rule| {
        let text = |names: &[&str]| names.iter().find_map(|it| rule.get(it).as_str());
        let action = text(&["action", "type"])?;
        let name = audience::constant_of(action, text(&["var_expr", "var_format", "expr"])?)?;
        Some(Some(name))
    });
    direct.chain(through_variables)
}

/// The names of the backends that the group sends requests to, once for each route.
pub fn backends(values: &Value) -> Vec<&str> {
    let written = rule_text::written_lines(values).filter_map(audience::target_of);
    let typed = typed(values).flatten();
    typed.chain(written).collect()
}

/// The group's text, or sketches of those rules in its lists that decide where requests go. A
/// condition or an ACL that a plan does not know yet is left out.
pub fn lines(values: &Value) -> Vec<String> {
    let mut lines = rule_text::lines(values);
    for (list, kind) in RULE_LISTS.iter() {
        let rules = values.get(list);
        let counts = |rule: &Value, name: &str| match kind.keyword == ACL.keyword {
            true => rules.is_known(),
            false => name != "cond_test" || rule.is_known(),
        };
        for rule in rules.elements() {
            let field = |name: &str| rule.get(name).as_str().filter(|_| counts(rule, name));
            lines.extend(routing::sketch(kind.keyword, field));
        }
    }
    lines
}

/// The routes with the requests that each takes. One whose condition is not known may take any.
pub fn all(values: &Value) -> Vec<Route> {
    let has_unknown = ["use_backend", rule_text::NAME]
        .iter()
        .any(|it| *values.get(it) == Value::Unknown)
        || typed(values).any(|name| name.is_none());
    let mut all = Route::all_in(lines(values).iter().map(String::as_str));
    all.extend(has_unknown.then(|| Route::open(None)));
    all
}
