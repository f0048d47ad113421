//! Turns imported states into a configuration, with labels, references and secret variables.

use std::collections::{HashMap, HashSet};

use super::adopted::Adopted;
use crate::catalog::{BACKEND, DEFAULTS, Layout};
use crate::config::SectionId;
use crate::plugin::{Attribute, Type, Value};
use crate::provider::hcl::{self, Block, Expression};
use crate::provider::resources::inventory::{ExportRole, numbered};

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

/// The text that a resource's label is made from.
fn name_of(adopted: &Adopted) -> String {
    let own = adopted
        .resource_type
        .inventory
        .naming()
        .map_or("", |naming| naming.name_of(&adopted.state));
    match adopted.resource_type.inventory.export_role() {
        ExportRole::Fields(kind) if kind.layout == Layout::Singleton => "this".into(),
        ExportRole::Fields(kind) if kind.layout == Layout::Section => own.into(),
        _ => format!("{} {own}", adopted.section.name),
    }
}

/// The section that the attribute at `path` names.
fn target(adopted: &Adopted, path: &[&str], name: &str) -> Option<SectionId> {
    let parent = adopted
        .resource_type
        .inventory
        .naming()
        .and_then(|naming| naming.parent());
    let keyword = match path {
        [attribute] if parent.is_some_and(|(parent, _)| parent == *attribute) => {
            &adopted.section.keyword
        }
        ["from"] => DEFAULTS.keyword,
        // A reference from `defaults` would be a cycle, since the backend inherits from it.
        ["default_backend"] if adopted.section.keyword != DEFAULTS.keyword => BACKEND.keyword,
        ["use_backend", "name"] => BACKEND.keyword,
        [.., "resolvers"] => "resolvers",
        _ => return None,
    };
    Some(SectionId::new(keyword, name))
}

/// The configuration, and the values of its variables as a `.tfvars` file.
pub(super) fn render(all: &[Adopted]) -> (String, String) {
    let mut labels = Labels::default();
    let labelled: Vec<_> = all
        .iter()
        .map(|adopted| {
            (
                adopted,
                labels.take(&adopted.resource_type.name, &name_of(adopted)),
            )
        })
        .collect();
    let sections: HashMap<&SectionId, String> = labelled
        .iter()
        .filter(|(adopted, _)| matches!(adopted.resource_type.inventory.export_role(), ExportRole::Fields(kind) if kind.layout == Layout::Section))
        .map(|(adopted, label)| {
            (
                &adopted.section,
                format!("{}.{label}.name", adopted.resource_type.name),
            )
        })
        .collect();

    let (mut variables, mut resources, mut imports, mut secrets) =
        (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for (adopted, label) in &labelled {
        let type_name = &adopted.resource_type.name;
        let schema = adopted.resource_type.schema();
        let mut state = adopted.state.clone();
        let parent = adopted
            .resource_type
            .inventory
            .naming()
            .and_then(|naming| naming.parent());
        if parent.is_some_and(|(_, default)| state.get("parent_type").as_str() == Some(default)) {
            state.set("parent_type", Value::Null);
        }
        let mut substitute = |path: &[&str], attribute: &Attribute, value: &Value| {
            if !attribute.sensitive {
                return sections
                    .get(&target(adopted, path, value.as_str()?)?)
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
        let resource = Block::new("resource", &[type_name, label]).fill(
            &schema.attributes,
            &state,
            &mut substitute,
        );
        resources.push(resource.ignoring(&adopted.ignored));
        imports.push(Block::import(type_name, label, &adopted.id));
    }
    let blocks: Vec<String> = variables
        .iter()
        .chain(&resources)
        .chain(&imports)
        .map(Block::to_string)
        .collect();
    (blocks.join("\n"), hcl::assignments(&secrets, ""))
}
