//! The routes of a rule group, whether it is given as lists or as text.

use super::rule_text;
use crate::config::audience::Route;
use crate::config::words;
use crate::plugin::Value;

/// The names of the backends that the group sends requests to, once for each route.
pub fn backends(values: &Value) -> Vec<&str> {
    let rules = values.get("use_backend").elements().iter();
    let typed = rules.filter_map(|rule| rule.get("name").as_str());
    let of_line = |line| match words::split(line).words.as_slice() {
        ["use_backend", name, ..] => Some(name.trim_matches(['"', '\''])),
        _ => None,
    };
    let written = rule_text::written_lines(values).filter_map(of_line);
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
    for route in routes.elements() {
        let [name, cond, test] = ["name", "cond", "cond_test"].map(|it| route.get(it).as_str());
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
