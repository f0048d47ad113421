//! Plans a create or an update, and checks it against the API of every node.

use futures_util::future::join_all;

use crate::plugin::{Diagnostics, Plan, Value};
use crate::provider::problems::check_versions;
use crate::provider::resources::resource::{Resource, ResourcePlan};
use crate::provider::session::Session;
use crate::provider::state::per_node::OUT_OF_SYNC;
use crate::provider::state::private::ResourceState;

/// There is no `session` while an argument of the provider block is unknown.
pub async fn plan(
    resource: &dyn Resource,
    session: Option<&Session>,
    prior: &ResourceState,
    config: &Value,
    mut proposed: Value,
    report: &mut Diagnostics,
) -> Plan {
    // An apply brings every node in line. A state of SepehrImanian/haproxy has null here until it
    // is refreshed, which is no reason for an update.
    if prior.values.is_null() || !prior.values.get(OUT_OF_SYNC).is_null() {
        proposed.set(OUT_OF_SYNC, Value::List(Vec::new()));
    }
    let ResourcePlan {
        values,
        replace,
        limited,
    } = resource.plan(prior, config, proposed, report);
    if let Some(session) = session
        && !limited.is_empty()
        && values != prior.values
    {
        let checks: Vec<_> = session
            .fleet
            .nodes()
            .map(|node| check_versions(node, &limited))
            .collect();
        report
            .0
            .extend(join_all(checks).await.into_iter().flatten());
    }
    Plan {
        state: values,
        replace,
        private: None,
    }
}
