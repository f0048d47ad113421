//! What a provider block, a resource or a data source holds.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde_json::json;

use super::proto;

/// A value that is made when it is first used. Terraform starts the provider several times for one
/// command, and most of those processes need few of its types.
pub type Lazy<T> = LazyLock<T, Box<dyn FnOnce() -> T + Send>>;

/// Makes a [`Lazy`] that calls `make` when it is first used.
pub fn lazy<T>(make: impl FnOnce() -> T + Send + 'static) -> Lazy<T> {
    LazyLock::new(Box::new(make))
}

/// Every schema of a provider.
#[derive(Default)]
pub struct Schemas {
    /// The provider block.
    pub provider: Schema,
    /// The resources, by type name.
    pub resources: BTreeMap<String, Lazy<Schema>>,
    /// The data sources, by type name.
    pub data_sources: BTreeMap<String, Lazy<Schema>>,
}

/// One top-level block.
#[derive(Clone, Debug, Default)]
pub struct Schema {
    /// The block's description, in Markdown.
    pub description: String,
    /// Its attributes and nested blocks.
    pub attributes: Vec<Attribute>,
}

/// An attribute, or a nested block.
#[derive(Clone, Debug)]
pub struct Attribute {
    /// The name, as it is written in HCL.
    pub name: String,
    /// What it holds.
    pub ty: Type,
    /// Who sets it.
    pub usage: Usage,
    /// Whether Terraform hides the value in plans.
    pub sensitive: bool,
    /// The attribute's description, in Markdown.
    pub description: String,
}

/// Who sets an attribute.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Usage {
    /// The user must set it.
    Required,
    /// The user may set it.
    Optional,
    /// The provider sets it, unless the user did.
    Defaulted,
    /// Only the provider sets it.
    Computed,
    /// The user may set it, and it stands only at the top level. `apply` finds it in the planned
    /// value, and it never reaches a plan or a state.
    WriteOnly,
}

/// The type of an attribute.
#[derive(Clone, Debug)]
pub enum Type {
    /// `string`
    String,
    /// `number`
    Number,
    /// `bool`
    Bool,
    /// A list of a type that is not `Nested`.
    List(Box<Type>),
    /// A map of a type that is not `Nested`.
    Map(Box<Type>),
    /// Objects with attributes of their own.
    Nested(Nesting, Vec<Attribute>),
}

/// How many nested objects there are, and how they are written.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Nesting {
    /// `name = { ... }`
    Single,
    /// `name = [{ ... }]`
    List,
    /// `name = { key = { ... } }`
    Map,
    /// `name { ... }`, any number of times. Blocks stand only at the top level.
    Blocks,
}

impl Attribute {
    /// An attribute that is not sensitive.
    pub fn new(name: &str, ty: Type, usage: Usage, description: impl Into<String>) -> Self {
        Attribute {
            name: name.to_owned(),
            ty,
            usage,
            sensitive: false,
            description: description.into(),
        }
    }

    /// Hides the value in plans.
    pub fn sensitive(self) -> Self {
        Attribute {
            sensitive: true,
            ..self
        }
    }
}

impl From<&Schema> for proto::Schema {
    fn from(schema: &Schema) -> Self {
        proto::Schema {
            version: 0,
            block: Some(block(&schema.description, &schema.attributes)),
        }
    }
}

fn block(description: &str, attributes: &[Attribute]) -> proto::Block {
    let mut result = proto::Block {
        description: description.to_owned(),
        markdown: true,
        ..Default::default()
    };
    for attribute in attributes {
        match &attribute.ty {
            Type::Nested(Nesting::Blocks, inner) => result.blocks.push(proto::NestedBlock {
                name: attribute.name.clone(),
                block: Some(block(&attribute.description, inner)),
                nesting: proto::Nesting::List.into(),
            }),
            _ => result.attributes.push(attribute.into()),
        }
    }
    result
}

impl From<&Attribute> for proto::Attribute {
    fn from(attribute: &Attribute) -> Self {
        let nested = match &attribute.ty {
            Type::Nested(nesting, inner) => Some(proto::NestedAttributes {
                attributes: inner.iter().map(Into::into).collect(),
                nesting: match nesting {
                    Nesting::Single => proto::Nesting::Single,
                    Nesting::List | Nesting::Blocks => proto::Nesting::List,
                    Nesting::Map => proto::Nesting::Map,
                }
                .into(),
            }),
            _ => None,
        };
        proto::Attribute {
            name: attribute.name.clone(),
            type_json: attribute.ty.to_wire(),
            description: attribute.description.clone(),
            required: attribute.usage == Usage::Required,
            optional: matches!(
                attribute.usage,
                Usage::Optional | Usage::Defaulted | Usage::WriteOnly
            ),
            write_only: attribute.usage == Usage::WriteOnly,
            computed: matches!(attribute.usage, Usage::Computed | Usage::Defaulted),
            sensitive: attribute.sensitive,
            markdown: true,
            nested,
        }
    }
}

impl Type {
    /// The type as the protocol names it. That is empty for nested attributes, which it describes
    /// one by one.
    pub(super) fn to_wire(&self) -> Vec<u8> {
        type_json(self).map_or_else(Vec::new, |json| json.to_string().into_bytes())
    }
}

fn type_json(ty: &Type) -> Option<serde_json::Value> {
    Some(match ty {
        Type::String => json!("string"),
        Type::Number => json!("number"),
        Type::Bool => json!("bool"),
        Type::List(element) => json!(["list", type_json(element)?]),
        Type::Map(element) => json!(["map", type_json(element)?]),
        Type::Nested(..) => return None,
    })
}
