//! Resources as a contender writes them.

use std::fmt::Display;

use crate::contender::Contender;

/// Writes resources of this provider, or for the floor a `terraform_data` with the same arguments.
#[derive(Clone, Copy)]
pub struct Hcl(pub Contender);

impl Hcl {
    /// The one block for `haproxy_<kind>`. `meta` holds its meta-arguments.
    pub fn resource(self, kind: &str, meta: &str, arguments: &str) -> String {
        match self.0 {
            Contender::Floor => {
                format!(
                    "resource \"terraform_data\" \"{kind}\" {{\n{meta}\ninput = {{\n{arguments}\n}}\n}}\n"
                )
            }
            _ => format!("resource \"haproxy_{kind}\" \"it\" {{\n{meta}\n{arguments}\n}}\n"),
        }
    }

    /// The address of that block.
    pub fn address(self, kind: &str) -> String {
        if self.0 == Contender::Floor {
            format!("terraform_data.{kind}")
        } else {
            format!("haproxy_{kind}.it")
        }
    }

    /// An attribute of that block. `index` is empty, or a key in brackets.
    pub fn reference(self, kind: &str, index: &str, attribute: &str) -> String {
        format!(
            "{}{index}.{}",
            self.address(kind),
            if self.0 == Contender::Floor {
                "id"
            } else {
                attribute
            }
        )
    }
}

/// The one block for the data source `haproxy_<kind>`, which fails unless `condition` holds.
pub fn data(kind: &str, arguments: &str, condition: &str) -> String {
    format!(
        "data \"haproxy_{kind}\" \"it\" {{\n{arguments}\nlifecycle {{\npostcondition {{\ncondition = {condition}\n\
         error_message = \"Wrong answer.\"\n}}\n}}\n}}\n"
    )
}

/// A local that holds a literal map, since the CLI works out an inline `for` again for each
/// instance.
pub fn local(
    name: &str,
    entries: impl IntoIterator<Item = (impl Display, impl Display)>,
) -> String {
    format!("locals {{\n{name} = {}\n}}\n", map(entries))
}

/// The keys are text, and the values expressions.
pub fn map(entries: impl IntoIterator<Item = (impl Display, impl Display)>) -> String {
    let lines: String = entries
        .into_iter()
        .map(|(key, value)| format!("\"{key}\" = {value}\n"))
        .collect();
    format!("{{\n{lines}}}")
}
