//! Turns imported states into one configuration: labels, references, and variables for the secrets.

use std::collections::{HashMap, HashSet};

use super::hcl::{self, Block, Expression};
use super::inventory::Sort;
use super::{Adopted, numbered};
use crate::catalog::{BACKEND, DEFAULTS, Layout};
use crate::config::SectionId;
use crate::plugin::{Attribute, Schemas, Type, Value};

/// Hands out labels, each only once within its scope.
#[derive(Default)]
struct Labels(HashSet<(String, String)>);

impl Labels {
    fn take(&mut self, scope: &str, name: &str) -> String {
        numbered(&hcl::label(name))
            .find(|label| self.0.insert((scope.to_owned(), label.clone())))
            .unwrap_or_default()
    }
}

/// What its label is made from.
fn name_of(one: &Adopted) -> String {
    let own = one
        .sort
        .naming()
        .map_or("", |naming| naming.name_of(&one.state));
    match one.sort {
        Sort::Object(kind) if kind.layout == Layout::Singleton => "this".into(),
        Sort::Object(kind) if kind.layout == Layout::Section => own.into(),
        _ => format!("{} {own}", one.section.name),
    }
}

/// The section that the attribute at `path` names.
fn target(one: &Adopted, path: &[&str], name: &str) -> Option<SectionId> {
    let parent = one.sort.naming().and_then(|naming| naming.parent());
    let keyword = match path {
        [attribute] if parent.is_some_and(|(parent, _)| parent == *attribute) => {
            &one.section.keyword
        }
        ["from"] => DEFAULTS.keyword,
        // From `defaults`, this would be a cycle: the backend inherits from it.
        ["default_backend"] if one.section.keyword != DEFAULTS.keyword => BACKEND.keyword,
        ["use_backend", "name"] => BACKEND.keyword,
        [.., "resolvers"] => "resolvers",
        _ => return None,
    };
    Some(SectionId::new(keyword, name))
}

/// The configuration, and the values of its variables as a `.tfvars` file.
pub(super) fn render(adopted: &[Adopted], schemas: &Schemas) -> (String, String) {
    let mut labels = Labels::default();
    let labelled: Vec<_> = adopted
        .iter()
        .map(|one| (one, labels.take(&one.sort.type_name(), &name_of(one))))
        .collect();
    let sections: HashMap<&SectionId, String> = labelled
        .iter()
        .filter(|(one, _)| matches!(one.sort, Sort::Object(kind) if kind.layout == Layout::Section))
        .map(|(one, label)| {
            (
                &one.section,
                format!("{}.{label}.name", one.sort.type_name()),
            )
        })
        .collect();

    let (mut variables, mut resources, mut imports, mut secrets) =
        (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for (one, label) in &labelled {
        let type_name = one.sort.type_name();
        let Some(schema) = schemas.resources.get(&type_name) else {
            continue;
        };
        let mut state = one.state.clone();
        let parent = one.sort.naming().and_then(|naming| naming.parent());
        if parent.is_some_and(|(_, default)| state.get("parent_type").as_str() == Some(default)) {
            state.set("parent_type", Value::Null);
        }
        let mut substitute = |path: &[&str], attribute: &Attribute, value: &Value| {
            if !attribute.sensitive {
                return sections
                    .get(&target(one, path, value.as_str()?)?)
                    .cloned()
                    .map(Expression::Code);
            }
            let name = labels.take("var", &format!("{label} {}", attribute.name));
            let variable = Block::new("variable", &[&name]);
            let variable = if matches!(attribute.ty, Type::String) {
                variable.code("type", "string")
            } else {
                variable
            };
            variables.push(variable.code("sensitive", "true"));
            secrets.push((name.clone(), value.into()));
            Some(Expression::Code(format!("var.{name}")))
        };
        let resource = Block::new("resource", &[&type_name, label]).fill(
            &schema.attributes,
            &state,
            &mut substitute,
        );
        resources.push(resource.ignoring(&one.ignored));
        imports.push(Block::import(&type_name, label, &one.id));
    }
    let blocks: Vec<String> = variables
        .iter()
        .chain(&resources)
        .chain(&imports)
        .map(Block::to_string)
        .collect();
    (blocks.join("\n"), hcl::assignments(&secrets, ""))
}
