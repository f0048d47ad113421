//! The `import` and `resource` blocks that take an existing object over as it is.

use hcl::{Block, BlockBuilder, Body, Expression, ObjectKey, Traversal, Variable};

use crate::plugin::{Attribute, Nesting, Schema, Type, Usage, Value};

/// Advice to append to an error. `state` is what importing `id` gives.
pub fn advice(type_name: &str, label: &str, id: &str, schema: &Schema, state: &Value) -> String {
    let label: String = label.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '_' }).collect();
    let label = if label.starts_with(|c: char| c.is_ascii_digit()) { format!("_{label}") } else { label };
    let target = Traversal::builder(Variable::unchecked(type_name)).attr(label.as_str()).build();
    let import = Block::builder("import").add_attribute(("to", target)).add_attribute(("id", id)).build();

    // A secret is not shown, and leaving its attribute out would unset it.
    let (secret, plain): (Vec<_>, Vec<_>) =
        schema.attributes.iter().partition(|attribute| holds_secret(attribute, state.get(&attribute.name)));
    let mut resource = fill(Block::builder("resource").add_labels([type_name, &label]), plain, state);
    if !secret.is_empty() {
        let ignored: Expression = secret.iter().map(|attribute| Variable::unchecked(attribute.name.as_str())).collect();
        resource = resource.add_block(Block::builder("lifecycle").add_attribute(("ignore_changes", ignored)).build());
    }
    let text = hcl::format::to_string(&Body::from_iter([import, resource.build()])).unwrap_or_default();
    // Terraform does not wrap lines that start with a space.
    let indented: String = text.lines().flat_map(|line| ["\n  ", line]).collect();
    format!(" Choose another name, or take it over as it is with:\n{indented}")
}

fn holds_secret(attribute: &Attribute, value: &Value) -> bool {
    let inside =
        |inner: &[Attribute], object: &Value| inner.iter().any(|child| holds_secret(child, object.get(&child.name)));
    match &attribute.ty {
        _ if attribute.sensitive => !value.is_null(),
        Type::Nested(_, inner) => inside(inner, value) || value.elements().iter().any(|element| inside(inner, element)),
        _ => false,
    }
}

fn fill<'a>(
    mut block: BlockBuilder,
    attributes: impl IntoIterator<Item = &'a Attribute>,
    object: &Value,
) -> BlockBuilder {
    for attribute in attributes.into_iter().filter(|attribute| attribute.usage != Usage::Computed) {
        let name = attribute.name.as_str();
        block = match (&attribute.ty, object.get(name)) {
            (_, Value::Null) => block,
            (Type::Nested(Nesting::Blocks, inner), blocks) => block
                .add_blocks(blocks.elements().iter().map(|element| fill(Block::builder(name), inner, element).build())),
            (_, value) => block.add_attribute((name, expression(value))),
        };
    }
    block
}

fn expression(value: &Value) -> Expression {
    let key = |name: &str| {
        hcl::Identifier::new(name).map_or_else(|_| ObjectKey::Expression(name.into()), ObjectKey::Identifier)
    };
    match value {
        Value::Bool(flag) => (*flag).into(),
        Value::Int(number) => (*number).into(),
        Value::String(text) => text.as_str().into(),
        Value::List(list) => list.iter().map(expression).collect(),
        Value::Object(_) => {
            Expression::Object(value.entries().map(|(name, value)| (key(name), expression(value))).collect())
        }
        Value::Null | Value::Unknown | Value::Float(_) => Expression::Null,
    }
}
