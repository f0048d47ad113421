//! Turns imported states into a configuration, with labels, references and secret variables.

use std::collections::{HashMap, HashSet};

use super::adopted::Adopted;
use super::variables::{Variables, has_commented_secret};
use crate::catalog::{BACKEND, DEFAULTS, Layout};
use crate::config::SectionId;
use crate::plugin::{Attribute, Value};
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
        ExportRole::Skipped => adopted
            .state
            .get("name")
            .as_str()
            .unwrap_or_default()
            .into(),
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

/// What an export writes.
#[derive(Default)]
pub struct Files {
    /// `variable`, `resource` and `import` blocks.
    pub configuration: String,
    /// The template that the configuration reads, if it was asked to have one.
    pub template: String,
    /// The values of the variables, as a `.tfvars` file. Empty if there are none.
    pub secrets: String,
}

/// Writes the resources one after the other, and collects their variables on the way.
struct Writer<'a> {
    /// The address of each resource.
    addresses: Vec<String>,
    /// The position of the typed resource of each section that has one.
    sections: HashMap<&'a SectionId, usize>,
    variables: Variables,
    /// Where the template is to be, relative to the module, until it has been written.
    template_path: Option<&'a str>,
    template: String,
}

impl Writer<'_> {
    /// The `text` or the `sections` of a resource, with their secrets in variables.
    fn text(&mut self, label: &str, value: &Value) -> Expression {
        let Some(path) = self.template_path.take() else {
            let mut heredoc = |text: &Value| {
                let text = text.as_str().unwrap_or_default();
                Expression::Heredoc(self.variables.template(text, label, "var."))
            };
            return match value {
                Value::String(_) => heredoc(value),
                _ => Expression::Fields(Vec::from_iter(
                    value
                        .entries()
                        .map(|(key, text)| (hcl::key(key), heredoc(text))),
                )),
            };
        };
        // A proxy that says no `from` must stand below its `defaults`.
        let mut entries = Vec::from_iter(value.entries());
        entries.sort_by_key(|(key, _)| (*key != "global", !key.starts_with(DEFAULTS.keyword)));
        let sections = Vec::from_iter(entries.iter().filter_map(|(_, text)| text.as_str()));
        let whole = value
            .as_str()
            .map_or_else(|| sections.join("\n"), str::to_owned);
        self.template = self.variables.template(&whole, "", "");
        let argument = |name: &str| (name.to_owned(), Expression::Code(format!("var.{name}")));
        let arguments = Vec::from_iter(self.variables.names().map(argument));
        let arguments = match arguments.is_empty() {
            true => "{}".to_owned(),
            false => format!("{{\n{}  }}", hcl::assignments(&arguments, "    ")),
        };
        let path = hcl::quoted(path).replacen('"', "\"${path.module}/", 1);
        Expression::Code(match value {
            Value::String(_) => format!("templatefile({path}, {arguments})"),
            _ => format!("provider::haproxy::sections(templatefile({path}, {arguments}))"),
        })
    }

    /// The block of a resource that must be made after those at the positions `needed`.
    fn resource(&mut self, adopted: &Adopted, label: &str, mut needed: Vec<usize>) -> Block {
        let mut state = adopted.state.clone();
        let naming = adopted.resource_type.inventory.naming();
        let parent = naming.and_then(|naming| naming.parent());
        if parent.is_some_and(|(_, default)| state.get("parent_type").as_str() == Some(default)) {
            state.set("parent_type", Value::Null);
        }
        let mut substitute = |path: &[&str], attribute: &Attribute, value: &Value| {
            if attribute.sensitive || (attribute.name == "metadata" && has_commented_secret(value))
            {
                let about = format!("{label} {}", attribute.name);
                let name = self.variables.add(&about, value.clone());
                return Some(Expression::Code(format!("var.{name}")));
            }
            if matches!(path, [.., "setenv" | "presetenv"]) {
                return Some(self.variables.environment(label, value));
            }
            if matches!(path, ["text" | "sections"]) {
                return Some(self.text(label, value));
            }
            let at = self
                .sections
                .get(&target(adopted, path, value.as_str()?)?)?;
            needed.retain(|other| other != at);
            Some(Expression::Code(format!(
                "{}.name",
                self.addresses.get(*at)?
            )))
        };
        let attributes = &adopted.resource_type.schema().attributes;
        let block = Block::new("resource", &[&adopted.resource_type.name, label]);
        let block = block.fill(attributes, &state, &mut substitute);
        let addresses = needed.iter().filter_map(|at| self.addresses.get(*at));
        block
            .after(addresses.cloned().collect())
            .with_comments(adopted.notes.clone())
    }
}

/// Each resource comes with the positions of those that must be made before it. With a
/// `template_path`, the text of the first one becomes the template.
pub(super) fn render(all: &[(Adopted, Vec<usize>)], template_path: Option<&str>) -> Files {
    let mut labels = Labels::default();
    let label = |(it, _): &(Adopted, _)| labels.take(&it.resource_type.name, &name_of(it));
    let labels = Vec::from_iter(all.iter().map(label));
    let labelled = || all.iter().zip(&labels);
    let address =
        |((it, _), label): (&(Adopted, _), _)| format!("{}.{label}", it.resource_type.name);
    let sections = all
        .iter()
        .enumerate()
        .filter(|(_, (it, _))| it.is_section());
    let mut writer = Writer {
        addresses: labelled().map(address).collect(),
        sections: sections.map(|(at, (it, _))| (&it.section, at)).collect(),
        variables: Variables::default(),
        template_path,
        template: String::new(),
    };
    let (mut resources, mut imports) = (Vec::new(), Vec::new());
    for ((adopted, needed), label) in labelled() {
        resources.push(writer.resource(adopted, label, needed.clone()));
        imports.push(Block::import(
            &adopted.resource_type.name,
            label,
            &adopted.id,
        ));
    }
    let blocks = writer.variables.blocks().chain(resources).chain(imports);
    Files {
        configuration: Vec::from_iter(blocks.map(|block| block.to_string())).join("\n"),
        secrets: writer.variables.values(),
        template: writer.template,
    }
}
