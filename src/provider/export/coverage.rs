//! Which lines of the file an imported state really expresses.

use crate::catalog::{Field, Kind, Layout};
use crate::config::slots::Slot;
use crate::config::{Document, Section, directive_of, meaning, words};
use crate::plugin::Value;
use crate::provider::mapping::attribute_mapping::AttributeMapping;
use crate::provider::mapping::encode::unblocked;
use crate::provider::mapping::identity::Identity;
use crate::provider::resources::inventory::{ExportRole, Importable};

pub const VARIABLE: &str = "it holds an environment variable";
const PARTIAL: &str = "exported without the part that no attribute holds";
const UNREAD: &str = "no attribute holds it";
const SHORT_LIST: &str = "the API skips one or more lines of this list";

fn holds_dollar(value: &Value) -> bool {
    value.as_str().is_some_and(|text| text.contains('$'))
        || value
            .elements()
            .iter()
            .chain(value.entries().map(|(_, value)| value))
            .any(holds_dollar)
}

/// Whether `field` is a list of lines, of which the API has read fewer than there are.
fn is_short(field: &Field, state: &Value, lines: &[String]) -> bool {
    let count = |rows: &Kind| {
        lines
            .iter()
            .filter(|line| directive_of(line) == rows.keyword)
            .count()
    };
    field
        .rows
        .is_some_and(|rows| count(rows) > state.get(&field.name).elements().len())
}

/// The attributes of `state` that would not give the same lines if they were written back.
pub fn unfaithful(role: ExportRole, item: &Importable, state: &Value) -> Vec<String> {
    let ExportRole::Fields(kind) = role else {
        return Vec::new();
    };
    let variables = item.lines.iter().any(|line| words::has_variable(line));
    let short = |name| {
        kind.fields()
            .iter()
            .any(|field| field.name == name && is_short(field, state, &item.lines))
    };
    let found = state
        .entries()
        .filter(|(name, value)| (variables && holds_dollar(value)) || short(*name));
    found.map(|(name, _)| name.to_owned()).collect()
}

/// For each line of `item`, why `state` does not express it; `None` if it does.
pub fn gaps(role: ExportRole, item: &Importable, state: &Value) -> Vec<Option<&'static str>> {
    let each = |gap: &dyn Fn(&str) -> Option<&'static str>| {
        item.lines
            .iter()
            .map(|line| {
                if words::has_variable(line) {
                    Some(VARIABLE)
                } else {
                    gap(line)
                }
            })
            .collect()
    };
    match role {
        ExportRole::Pool(kind) => {
            let mapping = AttributeMapping::pool_entry();
            each(&|line| {
                let name = words::unquote_word(words::split(line).words.get(1)?);
                let key = match Slot::of(line) {
                    Some(Slot::Taken(key)) => key,
                    Some(Slot::Spare | Slot::Stale) => return None,
                    None => name.to_string(),
                };
                partial(kind, &mapping, &name, state.get("servers").get(&key), line)
            })
        }
        ExportRole::Fields(kind) if kind.layout == Layout::Line => each(&|line| {
            partial(
                kind,
                &AttributeMapping::of(kind),
                Identity::of(kind).name_of(state),
                state,
                line,
            )
        }),
        ExportRole::Fields(kind) if kind.parents.is_empty() => {
            let mut set = vec![kind.keyword.to_owned()];
            keywords(kind.fields(), state, &mut set);
            each(&|line| {
                let words = words::split(line).words;
                let words = words.strip_prefix(&["no"]).unwrap_or(&words);
                let is_list = |field: &Field| {
                    field
                        .rows
                        .is_some_and(|rows| words.first() == Some(&rows.keyword))
                };
                let expressed = set
                    .iter()
                    .any(|keyword| words.starts_with(&keyword.split(' ').collect::<Vec<_>>()));
                (!expressed).then(|| {
                    if kind.fields().iter().any(is_list) {
                        SHORT_LIST
                    } else {
                        UNREAD
                    }
                })
            })
        }
        _ => each(&|_| None),
    }
}

/// Gives a reason if writing `state` back would lose a setting of `line`.
fn partial(
    kind: &Kind,
    mapping: &AttributeMapping,
    name: &str,
    state: &Value,
    line: &str,
) -> Option<&'static str> {
    // An IPv6 address means the same with and without its brackets.
    let [before, after] = [
        line,
        &crate::config::grammar::write(kind, name, None, &mapping.owned(state)),
    ]
    .map(|line| [line.replace(['[', ']'], "")]);
    let named = [format!("{} name {name}", after.concat())];
    (!meaning::keeps_settings(&before, &named)).then_some(PARTIAL)
}

/// Collects the words that start the line of each field that `object` sets.
fn keywords(fields: &[Field], object: &Value, found: &mut Vec<String>) {
    for field in fields {
        let value = unblocked(field, object.get(&field.name));
        // The parts of a family, such as `stats` or `compression`, are lines of their own.
        let is_family = |keyword: &str| {
            field
                .fields
                .iter()
                .filter_map(|child| child.keyword.as_ref())
                .any(|own| own.starts_with(&format!("{keyword} ")))
        };
        match (
            field
                .rows
                .map(|rows| rows.keyword)
                .or(field.keyword.as_deref()),
            value,
        ) {
            (_, Value::Null) => {}
            (Some("option"), Value::String(name)) => found.push(format!("option {name}")),
            (Some(keyword), _) if field.rows.is_some() || !is_family(keyword) => {
                found.extend([keyword.to_owned()].into_iter().chain(field.off.clone()));
            }
            (_, Value::List(list)) => list
                .iter()
                .for_each(|element| keywords(&field.fields, element, found)),
            _ => keywords(&field.fields, value, found),
        }
    }
}

/// Whether no later section has the same name.
pub fn is_current(file: &Document, section: &Section) -> bool {
    file.section(&section.id)
        .is_some_and(|current| std::ptr::eq(current, section))
}

/// The sections in the file's order. Of two with one name, the API keeps only the last.
pub fn current_sections(file: &Document) -> impl Iterator<Item = &Section> {
    file.sections().filter(|section| is_current(file, section))
}
