//! Keeps a new backend's requests with the default until that backend can answer them.
//!
//! A `use_backend` that works its name out sends a request to the default while no backend has that
//! name. So merely making the backend would take those requests, before it has any server. A shield
//! is a retired rule just above that `use_backend`, which the end of the apply sweeps away. A backend
//! that is being removed gets one too, for the time between its drain and its end.

use super::document::Document;
use super::dynamic::Reader;
use super::edit::MOVING;
use super::marks::Mark;
use super::place::{Place, SectionId};
use super::retired::Keeper;
use super::routing;
use super::way::Stored;
use super::{audience, rules, uses, words};

/// How the name of a shield's group begins. The backend's name follows.
const GROUP: &str = "shield of ";

/// One rule that is to be put into a section.
pub struct Shield {
    /// That section.
    pub section: SectionId,
    /// The backend that goes on getting the requests.
    pub default: String,
    /// The rule.
    pub line: String,
    /// The `use_backend` that it must stand above.
    pub above: String,
}

/// The shields that a backend needs, which `file` lacks yet.
pub fn needed(
    file: &Document,
    stored: &Stored,
    backend: &str,
    keeper: Option<&Keeper>,
) -> Vec<Shield> {
    let mut shields = Vec::new();
    for section in file.sections().filter(|it| it.id.is_proxy()) {
        let lines = routing::deciding_lines(file, section);
        let Some(default) = routing::default_of(section, &lines) else {
            continue;
        };
        let reader = Reader::new(file, stored, &lines);
        for above in section.lines().filter(|it| it.contains("%[")) {
            let all = words::split(above).words;
            let ["use_backend", name, condition @ ..] = all.as_slice() else {
                continue;
            };
            let Some(test) = test_for(name, backend).filter(|_| reader.may_give(name, backend))
            else {
                continue;
            };
            let rule = format!("use_backend {default} if {test} {}", conjunction(condition));
            let line = rules::with_mark(&rule, &format!("{GROUP}{backend}{MOVING}"));
            let line = rules::with_priority(&line, rules::priority_of(above));
            shields.push(Shield {
                section: section.id.clone(),
                default: default.to_owned(),
                line: Mark::Retired.put(&line, Keeper::mark(keeper)),
                above: above.to_owned(),
            });
        }
    }
    shields
}

/// The test that holds where a format with one expression gives the name of this backend.
fn test_for(format: &str, backend: &str) -> Option<String> {
    let (prefix, expression, suffix) = uses::parts_of_format(format.trim_matches(['"', '\'']))?;
    let value = backend.strip_prefix(prefix)?.strip_suffix(suffix)?;
    let is_one_word = !expression.contains([']', ' ']) && !value.is_empty();
    is_one_word.then(|| format!("{{ {expression} -m str -- {} }}", words::quote(value)))
}

/// The tests of a condition, if all of them must hold. Any other cannot be joined with one more.
fn conjunction(condition: &[&str]) -> String {
    let is_or = |word: &&str| *word == "||" || word.eq_ignore_ascii_case("or");
    match condition {
        ["if", tests @ ..] if !tests.iter().any(is_or) => tests.join(" "),
        _ => String::new(),
    }
}

/// If the rules at `place` are a shield, the default that has its requests and the backend that
/// gets them without it.
pub fn ends<'a>(file: &Document, place: &'a Place) -> Option<(String, &'a str)> {
    let backend = place.name().strip_prefix(GROUP)?.strip_suffix(MOVING)?;
    let default = audience::target_of(file.image(place).first()?)?.to_owned();
    Some((default, backend))
}
