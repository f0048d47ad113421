//! Checks that a rule, a check or a filter has the attributes that its action needs, and no other.

use super::combination::{Fault, Given, find, lacks_all};
use crate::catalog::{ActionTable, Syntax};
use crate::plugin::Path;

/// One way in which a line differs from a syntax.
enum Mismatch<'a> {
    /// The line lacks the attribute with this name.
    Missing(&'a str),
    /// The line needs one of these attributes, and has none.
    MissingAll(&'a [String]),
    /// The syntax does not read this attribute.
    Unread(&'a Given),
    /// The syntax takes only these values for this attribute.
    Value(&'a Given, &'a [String]),
}

/// The syntax that the line at `path` has, or else how it differs from the nearest one. There is no
/// syntax yet while an unknown value leaves the choice open.
pub fn syntax_of(
    table: &'static ActionTable,
    given: &[Given],
    path: &Path,
) -> Result<Option<&'static Syntax>, Vec<Fault>> {
    let selector = table.selector.as_ref().and_then(|name| find(given, name));
    if selector.is_some_and(|selector| selector.json.is_none()) {
        return Ok(None);
    }
    let action = selector.and_then(Given::text).unwrap_or_default();
    let syntaxes = table.actions.get(&*action).map_or(&[][..], Vec::as_slice);
    let compared = syntaxes
        .iter()
        .map(|syntax| (syntax, mismatches(syntax, given)));
    // A value that a syntax refuses says most clearly that the user meant another.
    let nearest = compared.min_by_key(|(_, mismatches)| {
        let cost = |mismatch: &Mismatch| match mismatch {
            Mismatch::Missing(_) | Mismatch::MissingAll(_) => 2,
            Mismatch::Unread(_) => 3,
            Mismatch::Value(..) => 5,
        };
        mismatches.iter().map(cost).sum::<u32>()
    });
    let Some((syntax, mismatches)) = nearest else {
        let problem =
            "names an action that the Data Plane API cannot store in this list. Use another.";
        let faults = selector.map(|selector| Fault::at(selector, problem.into()));
        return Err(faults.into_iter().collect());
    };
    if mismatches.is_empty() {
        let is_known = given.iter().all(|given| given.json.is_some());
        return Ok(is_known.then_some(syntax));
    }
    // Only a few lines go without an action, so most likely the action was forgotten.
    if let Some(name) = table.selector.as_ref().filter(|_| action.is_empty())
        && mismatches
            .iter()
            .any(|mismatch| matches!(mismatch, Mismatch::Value(..)))
    {
        let problem = "is missing. Set it to what the rule does.".into();
        return Err(vec![missing(path, name, problem)]);
    }
    let line = format!("{} {action}", table.keyword);
    let advice = advice(syntaxes);
    let explain = |mismatch| fault(mismatch, line.trim_end(), &advice, path);
    Err(mismatches.into_iter().map(explain).collect())
}

fn mismatches<'a>(syntax: &'a Syntax, given: &'a [Given]) -> Vec<Mismatch<'a>> {
    let mut found = Vec::new();
    for attribute in given.iter().filter(|attribute| attribute.is_set()) {
        let name = &attribute.field.name;
        if !syntax.reads(name) {
            found.push(Mismatch::Unread(attribute));
        } else if let Some(allowed) = syntax.only.get(name)
            && let Some(text) = attribute.text()
            && !allowed.iter().any(|value| *value == text)
        {
            found.push(Mismatch::Value(attribute, allowed));
        }
    }
    let lacking = syntax
        .requires
        .iter()
        .filter(|name| !find(given, name).is_some_and(Given::may_be_set));
    found.extend(lacking.map(|name| Mismatch::Missing(name)));
    if lacks_all(given, &syntax.requires_any) {
        found.push(Mismatch::MissingAll(&syntax.requires_any));
    }
    found
}

fn fault(mismatch: Mismatch, line: &str, advice: &str, path: &Path) -> Fault {
    match mismatch {
        Mismatch::Missing(name) => {
            let problem = format!("is missing, and this `{line}` line needs it. Set it. {advice}");
            missing(path, name, problem)
        }
        Mismatch::MissingAll(names) => Fault {
            field: None,
            path: path.clone(),
            problem: format!("needs at least one of `{}`. Set one.", names.join("`, `")),
        },
        Mismatch::Unread(given) => Fault::at(
            given,
            format!("has no effect on this `{line}` line. Remove it. {advice}"),
        ),
        Mismatch::Value(given, allowed) => Fault::at(
            given,
            format!(
                "is {}, which the Data Plane API cannot store on this `{line}` line. Use one of: {}. {advice}",
                given.text().unwrap_or_default(),
                allowed.join(", ")
            ),
        ),
    }
}

fn missing(line: &Path, name: &str, problem: String) -> Fault {
    Fault {
        field: None,
        path: line.attribute(name),
        problem,
    }
}

/// A sentence that lists the ways to write an action, with optional attributes in brackets.
fn advice(syntaxes: &[Syntax]) -> String {
    let mut ways: Vec<String> = Vec::new();
    for syntax in syntaxes {
        // Long lists of values, such as status codes, would bury the names.
        let with_values = |name: &String| match syntax.only.get(name) {
            Some(values) if values.len() <= 4 => format!("{name} = {}", values.join("|")),
            _ => name.clone(),
        };
        let optional = syntax.takes.iter().map(|name| format!("[{name}]"));
        let names: Vec<String> = syntax
            .requires
            .iter()
            .map(with_values)
            .chain(optional)
            .collect();
        let way = names.join(", ");
        if !way.is_empty() && !ways.contains(&way) {
            ways.push(way);
        }
    }
    if ways.is_empty() {
        return "The action takes no attributes of its own.".into();
    }
    format!("The line takes: {}.", ways.join("; or "))
}
