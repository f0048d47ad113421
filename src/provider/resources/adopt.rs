//! The `import` and `resource` blocks that take an existing object over as it is.

use crate::config::secrets::{MASK, holds_credential, suggests_credential, without_credentials};
use crate::plugin::{Attribute, Schema, Type, Value};
use crate::provider::hcl::{self, Block};

/// Advice to append to an error. `state` is what importing `id` gives.
pub fn advice(type_name: &str, label: &str, id: &str, schema: &Schema, state: &Value) -> String {
    let label = hcl::label(label);
    // A secret is not shown, and leaving its attribute out would unset it.
    let (secret, plain): (Vec<_>, Vec<_>) = schema
        .attributes
        .iter()
        .cloned()
        .partition(|attribute| holds_secret(attribute, state.get(&attribute.name)));
    let secret: Vec<String> = secret.into_iter().map(|attribute| attribute.name).collect();
    let resource =
        Block::new("resource", &[type_name, &label]).fill(&plain, state, &mut |_, _, _| None);
    let text = format!(
        "{}\n{}",
        Block::import(type_name, &label, id),
        resource.ignoring(&secret)
    );
    // Terraform does not wrap lines that start with a space.
    let indented: String = text.lines().flat_map(|line| ["\n  ", line]).collect();
    format!(" Choose another name, or take it over as it is with:\n{indented}")
}

fn holds_secret(attribute: &Attribute, value: &Value) -> bool {
    let inside = |inner: &[Attribute], object: &Value| {
        inner
            .iter()
            .any(|child| holds_secret(child, object.get(&child.name)))
    };
    match &attribute.ty {
        _ if attribute.sensitive => !value.is_null(),
        _ if has_credential(value) => true,
        Type::Nested(_, inner) => {
            inside(inner, value)
                || value
                    .elements()
                    .iter()
                    .any(|element| inside(inner, element))
        }
        _ => false,
    }
}

/// Whether a value may have a credential that no attribute is meant for, as a header has. A single
/// word at the top is a name, whatever it suggests.
fn has_credential(value: &Value) -> bool {
    fn has_hint(text: &str) -> bool {
        suggests_credential(text) || without_credentials(text).contains(MASK)
    }
    fn is_suspect(value: &Value) -> bool {
        let is_sent = value
            .get("action")
            .as_str()
            .is_some_and(|it| it.starts_with("send"));
        let mut inner = value
            .elements()
            .iter()
            .chain(value.entries().map(|(_, it)| it));
        is_sent || value.as_str().is_some_and(has_hint) || inner.any(is_suspect)
    }
    match value.as_str() {
        Some(text) if !text.contains(char::is_whitespace) => holds_credential(text),
        _ => is_suspect(value),
    }
}
