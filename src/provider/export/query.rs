//! The identity of each resource type, and its list for `terraform query`.

use std::sync::LazyLock;

use super::typed::uncovered_line;
use crate::config::{Section, directive_of};
use crate::fleet::{Error, Node};
use crate::plugin::{
    Attribute, Diagnostics, Found, Identities, IdentitySchema, Path, Query, Schema, Type, Usage,
};
use crate::provider::import::import;
use crate::provider::problems::or_fail;
use crate::provider::registry::{RESOURCE_TYPES, ResourceType};
use crate::provider::resources::inventory::{ExportRole, Importable, Inventory};
use crate::provider::session::Session;

pub static IDENTITIES: LazyLock<Identities> = LazyLock::new(|| {
    RESOURCE_TYPES
        .iter()
        .map(|entry| (entry.name.clone(), identity_schema(entry)))
        .collect()
});

fn identity_schema(entry: &ResourceType) -> IdentitySchema {
    let optional = |name: &str, description: &str| {
        Attribute::new(name, Type::String, Usage::Optional, description)
    };
    let filter = |Attribute { name, .. }: &Attribute| {
        optional(name, &format!("Lists only those with this `{name}`."))
    };
    let mut attributes = entry.inventory.identity_attributes();
    let list = Schema {
        description: format!("Finds all that can be imported as a `{}`.", entry.name),
        attributes: attributes.iter().map(filter).collect(),
    };
    if let Some(selector) = entry.inventory.selector() {
        attributes.push(optional(selector.name, selector.description));
    }
    IdentitySchema { attributes, list }
}

async fn find_all(inventory: &dyn Inventory, node: &Node) -> Result<Vec<Importable>, Error> {
    let file = node.config().document().await?;
    let mut all = inventory.in_storage(node).await?;
    // Of two sections with one name, the API keeps only the last.
    let is_last = |it: &&Section| {
        file.section(&it.id)
            .is_some_and(|last| std::ptr::eq(last, *it))
    };
    for section in file.sections().filter(is_last) {
        all.extend(inventory.in_section(node, &file, section).await?);
    }
    Ok(all)
}

/// Finds the resources of a type on the canary. One that cannot be imported gets a warning.
pub async fn list(
    entry: &ResourceType,
    session: &Session,
    query: &Query,
    report: &mut Diagnostics,
) -> Vec<Found> {
    let (name, role) = (&entry.name, entry.inventory.export_role());
    let node = session.fleet.canary();
    let all = find_all(&*entry.inventory, node).await;
    let mut matching = or_fail(node, all, report).unwrap_or_default();
    matching.retain(|item| {
        let mut filters = query.config.entries();
        filters.all(|(name, value)| value.is_null() || item.identity.get(name) == value)
    });

    let mut found = Vec::new();
    for item in matching {
        if found.len() == query.limit {
            let detail = format!(
                "There are more than {} of {name}. Raise `limit` in the list block.",
                query.limit
            );
            report.warning(Path::default(), "The list is not complete", detail);
            break;
        }
        let id = entry.import_id(&item.identity);
        let mut problems = Diagnostics::default();
        let imported = import(&*entry.resource, session, &id, &mut problems).await;
        let state = imported.unwrap_or_default().values;
        // An import cannot read all that a stored file requires, such as a certificate's key.
        if !problems.has_errors() && entry.inventory.naming().is_some() {
            entry.resource.validate(&state, &mut problems);
        }
        let is_line = matches!(role, ExportRole::Fields(kind) if !kind.parents.is_empty());
        if let Some(line) = uncovered_line(role, &item, &state).filter(|_| is_line) {
            let detail = format!(
                "Its `{}` line would not be written back as it is. The `export` command can adopt it as text.",
                directive_of(line)
            );
            problems.error(Path::default(), "", detail);
        }
        let display_name = match role {
            // A pool's whole id names every one of its servers, which is too long to show.
            ExportRole::Pool(_) => entry.inventory.import_id(&item.identity),
            _ => id,
        };
        match problems.into_errors().next() {
            Some(error) => report.warning(
                Path::default(),
                format!("{name} {display_name} is not listed"),
                error.detail,
            ),
            None => found.push(Found {
                display_name,
                identity: item.identity,
                state,
            }),
        }
    }
    found
}
