//! A schema as Markdown.

use terraform_provider_haproxy::catalog::{Field, SERVER, Shape, Text, Unit};
use terraform_provider_haproxy::plugin::{
    Attribute, Function, Nesting, Parameter, Schema, Type, Usage,
};

/// The resource whose page describes what a data source only names.
pub struct Twin<'a> {
    pub link: String,
    pub attributes: &'a [Attribute],
}

impl Twin<'_> {
    fn describes(&self, attribute: &Attribute) -> bool {
        let same = |own: &Attribute| {
            own.name == attribute.name && own.description == attribute.description
        };
        attribute.usage == Usage::Computed
            && attribute.name != "id"
            && self.attributes.iter().any(same)
    }
}

pub fn render(schema: &Schema, twin: Option<&Twin>) -> String {
    format!("## Schema\n\n{}", level(&[], &schema.attributes, twin))
}

/// The attributes at `path`, and then those nested in them.
fn level(path: &[&str], attributes: &[Attribute], twin: Option<&Twin>) -> String {
    let mut attributes: Vec<_> = attributes.iter().collect();
    attributes.sort_by_key(|attribute| &attribute.name);
    let (named, described): (Vec<_>, Vec<_>) = attributes
        .into_iter()
        .partition(|attribute| twin.is_some_and(|twin| twin.describes(attribute)));

    let (mut text, mut nested) = (String::new(), String::new());
    for title in ["Required", "Optional", "Read-Only"] {
        let mut items = String::new();
        for attribute in described
            .iter()
            .filter(|attribute| group(attribute) == title)
        {
            let mut ty = type_name(&attribute.ty);
            if let Type::Nested(_, inner) = &attribute.ty {
                let path = [path, &[&attribute.name]].concat();
                let anchor = format!("nested--{}", path.join("--"));
                ty = format!("[{ty}](#{anchor})");
                nested += &format!(
                    "<a id=\"{anchor}\"></a>\n\n### Nested Schema for `{}`\n\n",
                    path.join(".")
                );
                nested += &level(&path, inner, twin);
            }
            let write_only = if attribute.usage == Usage::WriteOnly {
                ", Write-only"
            } else {
                ""
            };
            let sensitive = if attribute.sensitive {
                ", Sensitive"
            } else {
                ""
            };
            items += &format!(
                "- `{}` ({ty}{sensitive}{write_only}) {}\n",
                attribute.name, attribute.description
            );
        }
        if let Some(twin) = twin.filter(|_| title == "Read-Only" && !named.is_empty()) {
            let name = |one: &&Attribute| {
                format!(
                    "`{}`{}",
                    one.name,
                    if one.sensitive { " (Sensitive)" } else { "" }
                )
            };
            items += &format!(
                "- As in {}: {}.\n",
                twin.link,
                named.iter().map(name).collect::<Vec<_>>().join(", ")
            );
        }
        if !items.is_empty() {
            text += &if path.is_empty() {
                format!("### {title}\n\n{items}\n")
            } else {
                format!("{title}:\n\n{items}\n")
            };
        }
    }
    text + &nested
}

fn group(attribute: &Attribute) -> &'static str {
    match attribute.usage {
        Usage::Required => "Required",
        Usage::Optional | Usage::Defaulted | Usage::WriteOnly => "Optional",
        Usage::Computed => "Read-Only",
    }
}

fn type_name(ty: &Type) -> String {
    match ty {
        Type::String => "String".into(),
        Type::Number => "Number".into(),
        Type::Bool => "Boolean".into(),
        Type::List(element) => format!("List of {}", type_name(element)),
        Type::Map(element) => format!("Map of {}", type_name(element)),
        Type::Nested(Nesting::Single, _) => "Object".into(),
        Type::Nested(Nesting::List, _) => "List of Object".into(),
        Type::Nested(Nesting::Map, _) => "Map of Object".into(),
        Type::Nested(Nesting::Blocks, _) => "Block".into(),
    }
}

pub fn signature(function: &Function) -> String {
    let declaration = |it: &Parameter| format!("{} {}", it.name, type_name(&it.ty));
    let item = |it: &Parameter| {
        format!(
            "1. `{}` ({}) {}",
            it.name,
            type_name(&it.ty),
            it.description
        )
    };
    format!(
        "## Signature\n\n```text\n{}({}) {}\n```\n\n## Arguments\n\n{}",
        function.name,
        Vec::from_iter(function.parameters.iter().map(declaration)).join(", "),
        type_name(&function.returns),
        Vec::from_iter(function.parameters.iter().map(item)).join("\n"),
    )
}

pub fn identity(attributes: &[Attribute]) -> String {
    attributes
        .iter()
        .map(|one| format!("- `{}` ({}) {}\n", one.name, group(one), one.description))
        .collect()
}

/// The settings of a server that are no attributes. The schema has only their names.
pub fn server_options(server: &Schema) -> String {
    let is_option = |field: &&Field| {
        server
            .attributes
            .iter()
            .all(|attribute| attribute.name != field.name)
    };
    let mut text =
        "## Keys of `options`\n\n| Key | Description | Keyword | Value | API |\n|---|---|---|---|---|\n".to_owned();
    for field in SERVER.fields().iter().filter(is_option) {
        let parts: String = field
            .fields
            .iter()
            .map(|part| format!(" `{}`: {}", part.name, part.doc))
            .collect();
        let keywords = field
            .keyword
            .iter()
            .chain(&field.off)
            .map(|keyword| format!("`{keyword}`"));
        let cells = [
            format!("`{}`", field.name),
            field.doc.clone() + &parts,
            keywords.collect::<Vec<_>>().join(", "),
            option_value(field) + if field.list { ", comma-separated" } else { "" },
            field.api_in_words(),
        ];
        text += &format!(
            "| {} |\n",
            cells.map(|cell| cell.replace('|', "\\|")).join(" | ")
        );
    }
    text
}

fn option_value(field: &Field) -> String {
    match (field.shape, field.unit) {
        (Shape::Boolean | Shape::Switch | Shape::On, _) => "Boolean".into(),
        (Shape::Duration, Some(Unit::Seconds)) => "Duration; bare in seconds".into(),
        (Shape::Duration, _) => "Duration; bare in milliseconds".into(),
        (Shape::Size, Some(Unit::Kibibytes)) => "Size; bare in kibibytes".into(),
        (Shape::Size, _) => "Size; bare in bytes".into(),
        (Shape::Json, _) => "JSON object".into(),
        (Shape::Object, _) => {
            format!(
                "`{}`",
                field
                    .fields
                    .iter()
                    .map(|part| &*part.name)
                    .collect::<Vec<_>>()
                    .join(",")
            )
        }
        _ if !field.values.is_empty() => format!("`{}`", field.values.join("`, `")),
        (Shape::Integer, _) => "Number".into(),
        (Shape::String, _) => match field.text {
            Text::Words => "HAProxy syntax".into(),
            Text::Escaped => r"Text; `\r` and `\n` are line ends".into(),
            Text::Argument | Text::Format => "Text".into(),
        },
    }
}
