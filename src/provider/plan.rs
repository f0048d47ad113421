//! Plans a change, and checks it against the API of every node.

use futures_util::future::join_all;

use crate::agenda::Origin;
use crate::plugin::{Diagnostics, Plan, Value};
use crate::provider::apply;
use crate::provider::check::{PlanCheck, PlannedChange};
use crate::provider::intent::{ids_of, intent_of};
use crate::provider::problems::check_versions;
use crate::provider::registry::ResourceType;
use crate::provider::resources::resource::ResourcePlan;
use crate::provider::session::Session;
use crate::provider::state::per_node::{OUT_OF_SYNC, PerNodeState};

/// There is no `session` while an argument of the provider block is unknown.
pub async fn plan(
    entry: &ResourceType,
    session: Option<(&Session, &PlanCheck)>,
    on_nodes: &PerNodeState,
    is_replacement: bool,
    config: &Value,
    mut proposed: Value,
    report: &mut Diagnostics,
) -> Plan {
    let prior = &on_nodes.shared;
    // An apply brings every node in line. A state of SepehrImanian/haproxy has null here until it
    // is refreshed, which is no reason for an update.
    if prior.values.is_null() || !prior.values.get(OUT_OF_SYNC).is_null() {
        proposed.set(OUT_OF_SYNC, Value::List(Vec::new()));
    }
    let ResourcePlan { values, limited } = entry.resource.plan(prior, config, proposed, report);
    if let Some((session, check)) = session {
        let owned = ids_of(entry, &prior.values);
        let origin = match prior.values.is_null() {
            false => Origin::State(&owned),
            true if is_replacement => Origin::Replacement,
            true => Origin::Nothing,
        };
        let intent = intent_of(entry, &prior.values, &values);
        session.note_plan(&intent, origin);
        for node in session.fleet.nodes() {
            entry
                .resource
                .warn_of_plan(node, &prior.values, &values, report)
                .await;
        }
        if intent.changes && !limited.is_empty() && !check.is_never_applied() {
            let nodes = session.fleet.nodes();
            let checks = Vec::from_iter(nodes.map(|node| check_versions(node, &limited)));
            report
                .0
                .extend(join_all(checks).await.into_iter().flatten());
        }
        let change = PlannedChange {
            entry,
            intent: &intent,
            prior: on_nodes,
            config,
            planned: &values,
            is_replacement,
        };
        check.check(session, change, report).await;
        if !intent.changes {
            apply::skip(session, report).await;
        }
    }
    Plan {
        state: values,
        ..Plan::default()
    }
}

/// Plans a destroy. Its private data carries what the plan has shown of its replacements.
pub async fn plan_destroy(
    entry: &ResourceType,
    session: &Session,
    check: &PlanCheck,
    mut prior: PerNodeState,
) -> Plan {
    let intent = intent_of(entry, &prior.shared.values, &Value::Null);
    let change = PlannedChange {
        entry,
        intent: &intent,
        prior: &prior,
        config: &Value::Null,
        planned: &Value::Null,
        is_replacement: false,
    };
    check.note(&change);
    let items = entry.resource.items(&prior.shared.values);
    let has_servers = items.iter().any(|item| item.server().is_some());
    prior.plan_excerpt = Some(session.note_destroy_plan(&intent, has_servers).await);
    Plan {
        private: Some(prior.into_instance().private),
        ..Plan::default()
    }
}
