//! Finds attributes of one object that do not go together: one that has no effect without a
//! sibling, or two that set the same thing in HAProxy.

use std::borrow::Cow;

use serde_json::Value as Json;

use crate::catalog::Field;
use crate::plugin::Path;

/// An attribute that the configuration has.
pub struct Given {
    pub field: &'static Field,
    pub path: Path,
    /// It is `None` for a value that is unknown or invalid, about which nothing can be concluded.
    pub json: Option<Json>,
}

impl Given {
    /// Whether it is known to put something into the file. `false` and `""` do not.
    pub fn is_set(&self) -> bool {
        self.json.as_ref().is_some_and(|json| !json.is_null())
    }

    /// Whether it is set, or could turn out to be.
    pub fn may_be_set(&self) -> bool {
        self.json != Some(Json::Null)
    }

    /// Its value as text, if it is set.
    pub fn text(&self) -> Option<Cow<'_, str>> {
        match self.json.as_ref()? {
            Json::Null => None,
            Json::String(text) => Some(text.into()),
            other => Some(other.to_string().into()),
        }
    }

    /// The words that it stands for in the file, by which two spellings of one line are equal.
    fn words(&self) -> String {
        let keyword = self.field.keyword.as_ref().unwrap_or(&self.field.name);
        match self.text().as_deref() {
            None | Some("true" | "enabled") => keyword.clone(),
            Some(value) => format!("{keyword} {value}"),
        }
    }
}

/// An error at one attribute.
pub struct Fault {
    /// The attribute's field, unless the error is that it is missing.
    pub field: Option<&'static Field>,
    pub path: Path,
    /// It continues a sentence that starts with the attribute's name.
    pub problem: String,
}

impl Fault {
    pub fn at(given: &Given, problem: String) -> Fault {
        Fault {
            field: Some(given.field),
            path: given.path.clone(),
            problem,
        }
    }
}

/// The attribute with this name.
pub fn find<'a>(given: &'a [Given], name: &str) -> Option<&'a Given> {
    given.iter().find(|given| given.field.name == name)
}

/// Whether there are `names`, and none of them can be set.
pub fn lacks_all(given: &[Given], names: &[String]) -> bool {
    let may_be_set = |name: &String| find(given, name).is_some_and(Given::may_be_set);
    !names.is_empty() && !names.iter().any(may_be_set)
}

/// The faults among the attributes of one object.
pub fn faults(given: &[Given]) -> Vec<Fault> {
    let mut faults = Vec::new();
    let is_off = |it: &&Given| it.field.is_implied_by_siblings && !it.may_be_set();
    if let Some((switch, other)) = given
        .iter()
        .find(is_off)
        .zip(given.iter().find(|it| it.is_set()))
    {
        let problem = format!(
            "is false, and HAProxy turns it on because of `{}`. Remove the settings beside it.",
            other.path
        );
        faults.push(Fault::at(switch, problem));
    }
    // Each thing in HAProxy that an attribute has set so far, with that attribute.
    let mut taken: Vec<(String, &Given)> = Vec::new();
    for attribute in given.iter().filter(|attribute| attribute.is_set()) {
        let mut problem = missing_sibling(attribute, given);
        for thing in things_set_by(attribute) {
            let earlier = taken.iter().find(|(other, _)| *other == thing);
            problem = problem.or(earlier.and_then(|(_, other)| clash(attribute, other, &thing)));
            taken.push((thing, attribute));
        }
        faults.extend(problem.map(|problem| Fault::at(attribute, problem)));
    }
    faults
}

fn missing_sibling(attribute: &Given, given: &[Given]) -> Option<String> {
    let field = attribute.field;
    let mut required = field.requires.iter().chain(&field.condition_test);
    if let Some(name) = required.find(|name| !find(given, name).is_some_and(Given::may_be_set)) {
        return Some(format!(
            "has no effect without `{name}`. Add that, or remove it."
        ));
    }
    if lacks_all(given, &field.requires_any) {
        let names = field.requires_any.join("`, `");
        return Some(format!(
            "has no effect without one of `{names}`. Add one, or remove it."
        ));
    }
    let is_unmet = |(name, needed): &(&String, &String)| {
        find(given, name).is_none_or(|sibling| {
            sibling.json.is_some() && sibling.text().as_deref() != Some(needed)
        })
    };
    let is_set = |(name, _): &(&String, &String)| find(given, name).is_some_and(Given::is_set);
    let mut needs = field
        .needs
        .iter()
        .chain(field.needs_if_set.iter().filter(is_set));
    let (name, needed) = needs.find(is_unmet)?;
    Some(format!(
        "has no effect without {name} = {needed:?}. Set that, or remove it."
    ))
}

fn clash(attribute: &Given, earlier: &Given, thing: &str) -> Option<String> {
    if attribute.path == earlier.path {
        return Some(format!("sets {thing} twice. Keep one of the two."));
    }
    (attribute.words() != earlier.words()).then(|| {
        format!(
            "sets {thing}, and so does `{}`. HAProxy would follow only one of them, so remove the other.",
            earlier.path
        )
    })
}

/// What an attribute sets in HAProxy that another could set too, in words.
fn things_set_by(attribute: &Given) -> Vec<String> {
    let (field, Some(json)) = (attribute.field, &attribute.json) else {
        return Vec::new();
    };
    // A switch that is off only takes back what the section would inherit.
    if json == "disabled" {
        return Vec::new();
    }
    let mut things = field.sets.clone();
    if let Some(code) = field.fields.iter().find(|child| child.selects_error_page) {
        let lines = json
            .as_array()
            .map_or(std::slice::from_ref(json), Vec::as_slice);
        let codes = lines
            .iter()
            .filter_map(|line| line.get(&code.key)?.as_i64());
        things.extend(codes.map(|code| format!("the answer for status {code}")));
    }
    things
}
