//! Imports one thing as a plan would, and keeps what a configuration can say of it.

use super::coverage;
use crate::config::SectionId;
use crate::plugin::{Diagnostic, Diagnostics, Usage, Value};
use crate::provider::import::import;
use crate::provider::refresh::refresh;
use crate::provider::registry::ResourceType;
use crate::provider::resources::inventory::{ExportRole, Importable};
use crate::provider::session::Session;

/// One resource of an export.
pub struct Adopted {
    pub resource_type: &'static ResourceType,
    pub section: SectionId,
    pub id: String,
    /// The imported values, without the `ignored` attributes.
    pub state: Value,
    /// The attributes that an import reads, and that could not be written back.
    pub ignored: Vec<String>,
}

impl Adopted {
    /// The error says why no configuration can stand for `item`.
    pub async fn import(
        session: &Session,
        resource_type: &'static ResourceType,
        item: &Importable,
        section: &SectionId,
    ) -> Result<Adopted, String> {
        let role = resource_type.inventory.export_role();
        let id = resource_type.import_id(&item.identity);
        let mut state = imported_values(session, resource_type, &id).await?;
        let errors_in = |state: &Value| -> Vec<Diagnostic> {
            let mut report = Diagnostics::default();
            resource_type.resource.validate(state, &mut report);
            report.into_errors().collect()
        };

        let errors = errors_in(&state);
        let mut ignored: Vec<String> = errors.iter().map(top_level_attribute).collect();
        ignored.extend(coverage::unfaithful(role, item, &state));
        ignored.sort();
        ignored.dedup();
        for name in &ignored {
            state.set(name, Value::Null);
        }

        let mut attributes = resource_type.schema().attributes.iter();
        let missing = attributes.find(|attribute| {
            attribute.usage == Usage::Required && state.get(&attribute.name).is_null()
        });
        let may_ignore = matches!(role, ExportRole::Fields(_));
        let is_valid = ignored.is_empty() || (may_ignore && errors_in(&state).is_empty());
        if missing.is_none() && is_valid {
            return Ok(Adopted {
                resource_type,
                section: section.clone(),
                id,
                state,
                ignored,
            });
        }
        let at_fault = missing.map_or(ignored.join("`, `"), |missing| missing.name.clone());
        Err(match errors.into_iter().next() {
            Some(error) => error.detail,
            None => format!("`{at_fault}` cannot be written back"),
        })
    }
}

async fn imported_values(
    session: &Session,
    resource_type: &ResourceType,
    id: &str,
) -> Result<Value, String> {
    let resource = &*resource_type.resource;
    let mut report = Diagnostics::default();
    let mut state = import(resource, session, id, &mut report)
        .await
        .unwrap_or_default();
    // A run of unmarked lines that the section has twice can be imported, but never found again.
    // A refresh shows that.
    if resource_type.inventory.export_role() == ExportRole::WholeLines && !report.has_errors() {
        let attributes = &resource_type.schema().attributes;
        let refreshed = refresh(
            resource,
            attributes,
            session,
            state.clone().into(),
            &mut report,
        )
        .await;
        state = refreshed.map_or(state, |refreshed| refreshed.shared);
    }
    match report.into_errors().next() {
        Some(error) => Err(error.detail),
        None => Ok(state.values),
    }
}

fn top_level_attribute(error: &Diagnostic) -> String {
    let path = error.path.to_string();
    path.split(['.', '[']).next().unwrap_or_default().to_owned()
}
