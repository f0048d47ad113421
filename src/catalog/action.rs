//! Which attributes each action of a rule, a check or a filter takes.
//!
//! The API has one model for all the actions of a list, and drops in silence whatever the chosen
//! action does not read. `catalog/actions` records what each one does read.

#![allow(
    clippy::expect_used,
    clippy::panic,
    reason = "the files are built in, and a test loads them all"
)]

use std::collections::BTreeMap;
use std::sync::{LazyLock, OnceLock};

use serde::Deserialize;

use super::api_line::ApiLine;
use super::field::Field;
use super::kind::Kind;
use super::kinds::{OBJECTS, RULE_LISTS};
use super::load;

/// A file of `catalog/actions`. It calls attributes by their names in Terraform.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct ActionFile {
    /// The attribute that names the action.
    selector: Option<String>,
    /// The limits for each syntax that has none of its own on these attributes.
    only: BTreeMap<String, Vec<String>>,
    /// The ways to write each action. The empty name stands for a line without one, and an empty
    /// list for an action that the API cannot store.
    actions: BTreeMap<String, Vec<SyntaxEntry>>,
}

/// One way to write an action. [`Syntax`] explains the keys that have no comment here.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct SyntaxEntry {
    requires: Vec<String>,
    takes: Vec<String>,
    requires_any: Vec<String>,
    only: BTreeMap<String, Vec<String>>,
    /// The API lines that cannot store it.
    broken: Vec<ApiLine>,
    /// The line takes no condition.
    unconditional: bool,
}

/// The actions of one kind of line.
#[derive(Debug)]
pub struct ActionTable {
    /// The first word of the lines.
    pub keyword: &'static str,
    /// The attribute that names the action, if the kind has one.
    pub selector: Option<String>,
    /// The ways to write each action. The empty name stands for a line without one.
    pub actions: BTreeMap<String, Vec<Syntax>>,
}

/// One way to write an action.
#[derive(Debug)]
pub struct Syntax {
    /// The attributes that it cannot do without.
    pub requires: Vec<String>,
    /// The attributes that it may have besides.
    pub takes: Vec<String>,
    /// Those of `takes` of which it must have at least one.
    pub requires_any: Vec<String>,
    /// The attributes that any line of the kind may have, such as the condition.
    pub common: Vec<String>,
    /// The values that it is limited to, by attribute.
    pub only: BTreeMap<String, Vec<String>>,
    /// Its name and API lines, as a field, so that versions are checked as for any other field.
    pub availability: Field,
}

impl Syntax {
    /// Whether the attribute has an effect on a line of this syntax.
    pub fn reads(&self, name: &str) -> bool {
        let mut names = self.requires.iter().chain(&self.takes).chain(&self.common);
        names.any(|own| own == name)
    }
}

/// The table of each kind of line by the kind's name, loaded when it is first needed.
static TABLES: LazyLock<BTreeMap<&str, OnceLock<Option<ActionTable>>>> = LazyLock::new(|| {
    let lists = OBJECTS.iter().flat_map(|kind| kind.lists).chain(RULE_LISTS);
    lists
        .map(|(_, kind)| (kind.name, OnceLock::new()))
        .collect()
});

impl Kind {
    /// The actions of this kind of line. It is `None` if every line takes every attribute.
    pub fn actions(&self) -> Option<&'static ActionTable> {
        TABLES.get(self.name)?.get_or_init(|| table(self)).as_ref()
    }
}

fn action_file(name: &str) -> Option<ActionFile> {
    let text = load::file(&format!("actions/{name}.toml"))?;
    Some(toml::from_str(text).expect("valid actions"))
}

fn table(kind: &Kind) -> Option<ActionTable> {
    let own = action_file(kind.name)?;
    let shared = action_file(kind.shared_words).unwrap_or_default();
    let field = |name: &String| kind.fields().iter().find(|field| field.name == *name);
    let offered = own.selector.iter().filter_map(field);
    let offered = offered.flat_map(|selector| &selector.values);
    let mut actions = BTreeMap::new();
    for name in offered.chain(own.actions.keys()) {
        let entries = own.actions.get(name).or(shared.actions.get(name));
        let entries =
            entries.unwrap_or_else(|| panic!("catalog/actions lacks {name} of {}", kind.name));
        // A shared action may have a syntax whose attributes this kind lacks.
        let possible = entries
            .iter()
            .filter(|entry| entry.requires.iter().all(|name| field(name).is_some()));
        let syntaxes = possible.map(|entry| syntax(kind, &own, name, entry.clone()));
        actions.insert(name.clone(), syntaxes.collect());
    }
    Some(ActionTable {
        keyword: kind.keyword,
        selector: own.selector,
        actions,
    })
}

fn syntax(kind: &Kind, file: &ActionFile, action: &str, mut entry: SyntaxEntry) -> Syntax {
    let exists = |name: &String| kind.fields().iter().any(|field| field.name == *name);
    entry.takes.retain(exists);
    let mut only = file.only.clone();
    only.extend(entry.only);

    let mut common = vec!["metadata".to_owned()];
    common.extend(file.selector.iter().chain(file.only.keys()).cloned());
    if !entry.unconditional {
        common.extend(["cond".into(), "cond_test".into()]);
    }
    common.retain(exists);

    let mut name = format!("{} {action}", kind.keyword);
    if !entry.requires.is_empty() {
        name += &format!(" with {}", entry.requires.join(", "));
    }
    let mut api = ApiLine::ALL.to_vec();
    api.retain(|line| !entry.broken.contains(line));
    Syntax {
        requires: entry.requires,
        takes: entry.takes,
        requires_any: entry.requires_any,
        common,
        only,
        availability: Field {
            name,
            api,
            ..Field::default()
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Loading a table already fails for an action without an entry.
    #[test]
    fn every_attribute_of_a_line_is_read_by_some_action() {
        let lists = OBJECTS.iter().flat_map(|kind| kind.lists).chain(RULE_LISTS);
        let mut unread = Vec::new();
        for (_, kind) in lists {
            let Some(table) = kind.actions() else {
                continue;
            };
            for field in kind.fields() {
                let mut syntaxes = table.actions.values().flatten();
                if !syntaxes.any(|syntax| syntax.reads(&field.name)) {
                    unread.push(format!("{}.{}", kind.name, field.name));
                }
            }
        }
        assert_eq!(unread, [""; 0]);
    }
}
