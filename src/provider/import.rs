//! Imports a resource from the first node that has it.

use crate::plugin::Diagnostics;
use crate::provider::resources::resource::Resource;
use crate::provider::session::Session;
use crate::provider::state::private::ResourceState;

/// The refresh that follows an import finds the nodes that differ. If no node has the object, the
/// first node's errors are reported.
pub async fn import(
    resource: &dyn Resource,
    session: &Session,
    id: &str,
    report: &mut Diagnostics,
) -> Option<ResourceState> {
    let mut first_problems = None;
    for node in session.fleet.nodes() {
        let mut problems = Diagnostics::default();
        let found = resource.import(node, id, &mut problems).await;
        if found.is_some() && !problems.has_errors() {
            report.0.extend(problems.0);
            return found;
        }
        first_problems.get_or_insert(problems.0);
    }
    report.0.extend(first_problems.into_iter().flatten());
    None
}
