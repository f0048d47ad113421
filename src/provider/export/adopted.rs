//! Imports one thing as a plan would.

use crate::config::SectionId;
use crate::plugin::{Diagnostics, Usage, Value};
use crate::provider::import::import;
use crate::provider::refresh::refresh;
use crate::provider::registry::ResourceType;
use crate::provider::resources::configuration;
use crate::provider::resources::inventory::ExportRole;
use crate::provider::session::Session;

/// One resource of an export.
pub struct Adopted {
    pub resource_type: &'static ResourceType,
    /// The section that it is or stands in. One that holds several has the first here.
    pub section: SectionId,
    pub id: String,
    /// The imported values.
    pub state: Value,
    /// What a reader of the export should know about it.
    pub notes: Vec<String>,
    /// An apply on an empty node would not give its lines the place that they have.
    pub is_out_of_order: bool,
}

impl Adopted {
    /// The error says why no configuration can stand for what `id` names.
    pub async fn import(
        session: &Session,
        resource_type: &'static ResourceType,
        id: String,
        section: &SectionId,
    ) -> Result<Adopted, String> {
        let (resource, attributes) = (&*resource_type.resource, &resource_type.schema().attributes);
        let mut report = Diagnostics::default();
        let imported = import(resource, session, &id, &mut report).await;
        let mut state = imported.unwrap_or_default();
        // A run of unmarked lines that the section has twice can be imported, but never found
        // again. A refresh shows that.
        if resource_type.inventory.export_role() == ExportRole::WholeLines && !report.has_errors() {
            let prior = state.clone().into();
            let refreshed = refresh(resource, attributes, session, prior, &mut report).await;
            state = refreshed.map_or(state, |refreshed| refreshed.shared);
        }
        state.values = configuration::revealed(&state);
        if !report.has_errors() {
            resource.validate(&state.values, &mut report);
        }
        if let Some(error) = report.into_errors().next() {
            return Err(error.detail);
        }
        let mut required = attributes.iter().filter(|it| it.usage == Usage::Required);
        if let Some(missing) = required.find(|it| state.values.get(&it.name).is_null()) {
            return Err(format!("`{}` cannot be read.", missing.name));
        }
        Ok(Adopted {
            resource_type,
            section: section.clone(),
            id,
            state: state.values,
            notes: Vec::new(),
            is_out_of_order: false,
        })
    }

    /// Whether it stands for a section's own settings.
    pub fn is_section(&self) -> bool {
        let role = self.resource_type.inventory.export_role();
        matches!(role, ExportRole::Fields(kind) if kind.parents.is_empty())
    }
}
