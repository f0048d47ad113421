//! The routes of a rule group, whether it is given as lists or as text.

use super::rule_text;
use crate::config::audience::{self, Route};
use crate::plugin::Value;

/// The rules in the group's lists that are routes, each with its backend if the plan knows that.
fn typed(values: &Value) -> impl Iterator<Item = (Option<&str>, &Value)> {
    let rules = |list| values.get(list).elements().iter();
    let direct = rules("use_backend").map(|rule| (rule.get("name").as_str(), rule));
    let actions = rules("tcp_request").chain(rules("http_request"));
    let through_variables = actions.filter_map(|rule| {
        let text = |names: &[&str]| names.iter().find_map(|it| rule.get(it).as_str());
        let action = text(&["action", "type"])?;
        let name = audience::constant_of(action, text(&["var_expr", "var_format", "expr"])?)?;
        Some((Some(name), rule))
    });
    direct.chain(through_variables)
}

/// The names of the backends that the group sends requests to, once for each route.
pub fn backends(values: &Value) -> Vec<&str> {
    let written = rule_text::written_lines(values).filter_map(audience::target_of);
    let typed = typed(values).filter_map(|(name, _)| name);
    typed.chain(written).collect()
}

/// The routes with the requests that each takes. A condition or an ACL that a plan does not know
/// yet is left out, so that its route may take any request.
pub fn all(values: &Value) -> Vec<Route> {
    let [acls, routes, text] = ["acls", "use_backend", rule_text::NAME].map(|it| values.get(it));
    let mut lines = rule_text::lines(values);
    if acls.is_known() {
        lines.extend(acls.elements().iter().map(|acl| {
            let words = ["name", "criterion", "value"].map(|it| acl.get(it).as_str());
            format!("acl {}", words.map(Option::unwrap_or_default).join(" "))
        }));
    }
    let mut has_unknown = [routes, text].contains(&&Value::Unknown);
    for (name, route) in typed(values) {
        let [cond, test] = ["cond", "cond_test"].map(|it| route.get(it).as_str());
        let test = test.filter(|_| route.is_known()).unwrap_or_default();
        match name {
            Some(name) => lines.push(format!(
                "use_backend {name} {} {test}",
                cond.unwrap_or("if")
            )),
            None => has_unknown = true,
        }
    }
    let mut all = Route::all_in(lines.iter().map(String::as_str));
    all.extend(has_unknown.then(|| Route::open(None)));
    all
}
