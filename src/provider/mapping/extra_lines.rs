//! The `extra_lines` of a section, which are settings in HAProxy's own language.

use super::coverage;
use super::encode::Encoder;
use crate::catalog::{Fields, Kind};
use crate::config::{
    Document, Header, audience, directive_of, meaning, secrets, settings, source, words,
};
use crate::plugin::{Attribute, Path, Type, Usage, Value};

pub const NAME: &str = "extra_lines";

pub fn attribute() -> Attribute {
    let description = "Settings that have no attribute, each as one line of haproxy.cfg. See [HAProxy's own language](../guides/lines-as-text.md#extra_lines).";
    let ty = Type::List(Type::String.into());
    Attribute::new(NAME, ty, Usage::Optional, description)
}

/// A line without its indentation, its comment and its line end.
fn bare(line: &str) -> String {
    let tidy = source::tidy(line.trim_start_matches('\u{feff}'));
    words::join(&words::split(&tidy).words)
}

/// The lines that are known and say something.
pub fn lines(values: &Value) -> Vec<String> {
    let known = values.get(NAME).elements().iter().filter_map(Value::as_str);
    known.map(bare).filter(|line| !line.is_empty()).collect()
}

/// The name of the backend that the lines send requests to.
pub fn routes(values: &Value) -> impl Iterator<Item = &str> {
    let known = values.get(NAME).elements().iter().filter_map(Value::as_str);
    known.filter_map(audience::target_of)
}

/// The attribute, among the fields that a section `owned`, that sets what `line` sets.
pub fn rival_attribute(kind: &'static Kind, owned: &Fields, line: &str) -> Option<&'static str> {
    let is_rival = |start: &String| {
        coverage::starts_with(line, start) || settings::are_rivals(kind.keyword, start, line)
    };
    kind.fields().iter().find_map(|field| {
        let starts = coverage::line_starts(field, Some(owned.get(&field.key)?));
        starts.iter().any(is_rival).then_some(field.name.as_str())
    })
}

/// Reports each line that a section of this kind cannot have beside the fields that it `owned`.
pub fn check(kind: &'static Kind, values: &Value, owned: &Fields, encoder: &mut Encoder) {
    let all = lines(values);
    let mut in_effect = meaning::lines_in_effect(kind.keyword, &all);
    for (at, element) in values.get(NAME).elements().iter().enumerate() {
        let path = Path::to(NAME).index(at);
        if element.is_null() {
            encoder.invalid_lines(&path, "is null. Leave it out, for example with `compact`.");
        }
        let Some(written) = element.as_str() else {
            continue;
        };
        let line = bare(written);
        let position = in_effect.iter().position(|other| *other == line);
        let has_effect = line.is_empty() || position.map(|at| in_effect.remove(at)).is_some();
        if let Some(problem) = misplaced(kind, written) {
            encoder.invalid_lines(&path, problem);
        } else if let Some(name) = rival_attribute(kind, owned, &line) {
            encoder.invalid_lines(
                &path,
                format!("sets what `{name}` sets. Keep one of the two."),
            );
        } else if !has_effect {
            let problem = "has no effect, since another of the lines sets the same. Remove one.";
            encoder.invalid_lines(&path, problem);
        }
    }
}

/// Reports each new line that has a mask where its password should be, as an import gives it.
pub fn refuse_masks(prior: &Value, planned: &Value, encoder: &mut Encoder) {
    let old = lines(prior);
    let is_masked = |line: &String| line.contains("(sensitive)") && !old.contains(line);
    if lines(planned).iter().any(is_masked) {
        let problem = "has `(sensitive)` in place of a password. Write the password there, from a sensitive variable.";
        encoder.invalid_lines(&Path::to(NAME), problem);
    }
}

/// Why `line` is no setting of such a section. The line itself is never shown, since it may hold a
/// password.
fn misplaced(kind: &Kind, line: &str) -> Option<String> {
    if line.trim().contains(['\n', '\r']) {
        return Some("has more than one line. Give each line an element of its own.".into());
    }
    let file = Document::parse(&format!("{} name\n{}", kind.keyword, bare(line)));
    let keyword = words::keyword_of(line);
    if Header::parse(&bare(line)).is_some() {
        Some("starts a section. Give that a resource, or use a `haproxy_configuration`.".into())
    } else if keyword.starts_with('.') {
        Some("is a directive such as `.if`. Use a conditional expression, or a `haproxy_configuration`.".into())
    } else if file.sections().any(|it| it.children().next().is_some()) {
        Some(format!(
            "is a `{keyword}` line, which is no setting. ACLs and rules go into `haproxy_rules`, and a server, a bind or another named line has a resource of its own."
        ))
    } else {
        let error = source::bare_lines(line).err()?;
        Some(format!("cannot be used. {error}"))
    }
}

/// Brings the lines in `values` in line with the section's `present` settings. A line that has gone
/// gives its place to any that sets the same thing, so that the plan shows what has become of it.
pub fn refresh(kind: &Kind, values: &mut Value, present: &[String]) {
    let Value::List(elements) = values.get(NAME) else {
        return;
    };
    let mut unclaimed =
        meaning::lines_in_effect(kind.keyword, present.get(1..).unwrap_or_default());
    let mut claim = |is_it: &dyn Fn(&str) -> bool| {
        let position = unclaimed.iter().position(|line| is_it(line))?;
        Some(unclaimed.remove(position))
    };
    let own = Vec::from_iter(
        elements
            .iter()
            .map(|it| bare(it.as_str().unwrap_or_default())),
    );
    let is_there = |own: &String| {
        let is_it = |line: &str| settings::same(own, line) || *own == secrets::masked(line);
        own.is_empty() || claim(&is_it).is_some()
    };
    let are_there = Vec::from_iter(own.iter().map(is_there));
    let mut refreshed = Vec::new();
    for ((element, own), is_there) in elements.iter().zip(&own).zip(are_there) {
        refreshed.extend(match is_there {
            true => Some(element.clone()),
            false => claim(&|line| settings::are_rivals(kind.keyword, own, line))
                .map(|line| secrets::masked(line).into()),
        });
    }
    values.set(NAME, Value::List(refreshed));
}

/// Whether some attribute of the kind stands for lines such as this one, so that the API reads it.
pub fn has_attribute(kind: &Kind, line: &str) -> bool {
    let mut starts = kind
        .fields()
        .iter()
        .flat_map(|it| coverage::line_starts(it, None));
    starts.any(|start| coverage::starts_with(line, &start) || start == directive_of(line))
}
