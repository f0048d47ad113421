//! The provider's behaviour: validate, plan, apply, read and import. Sees no protobuf and no HTTP.

mod apply;
mod data_sources;
pub mod export;
mod legacy;
mod mapping;
mod problems;
mod refresh;
mod resources;
mod session;
mod settings;
mod state;
mod timeouts;

use std::collections::BTreeMap;
use std::sync::{Arc, RwLock};

use futures_util::future::join_all;
use tokio_util::sync::CancellationToken;

use self::apply::Apply;
use self::data_sources::Lookup;
use self::legacy::Compatible;
use self::resources::acl::Acl;
use self::resources::object::Single;
use self::resources::resource::Resource;
use self::resources::rules::Rules;
use self::resources::servers::Pool;
use self::session::Session;
use self::state::per_node::{OUT_OF_SYNC, PerNodeState};
use crate::catalog;
use crate::plugin::{
    Attribute, Diagnostics, Instance, Lazy, Path, Plan, Provider, Schema, Schemas, Value, lazy,
};

/// The private state of every object that this provider created or imported. SepehrImanian/haproxy leaves none.
const OUR_MARK: &[u8] = br#"{"haproxy":1}"#;

/// The provider.
pub struct HaproxyProvider {
    resources: BTreeMap<String, Arc<Lazy<Box<dyn Resource>>>>,
    lookups: BTreeMap<String, Lookup>,
    schemas: Schemas,
    /// `None` until it is configured, and while any of its arguments is unknown.
    session: RwLock<Option<Arc<Session>>>,
    stop: CancellationToken,
}

/// An instance of a resource that keeps nothing else in its private state.
fn ours(state: Value) -> Instance {
    Instance {
        state,
        private: OUR_MARK.to_vec(),
    }
}

/// Terraform hands a create the private state of the object that it replaces.
fn spread(prior: Instance) -> PerNodeState {
    PerNodeState::of(if prior.state.is_null() {
        ours(Value::Null)
    } else {
        prior
    })
}

fn boxed<R: Resource + 'static>(
    make: impl FnOnce() -> R + Send + 'static,
) -> Arc<Lazy<Box<dyn Resource>>> {
    Arc::new(lazy(|| Box::new(make()) as _))
}

fn with_out_of_sync(mut schema: Schema, description: &str) -> Schema {
    schema
        .attributes
        .push(state::per_node::attribute(description));
    schema
}

impl Default for HaproxyProvider {
    fn default() -> Self {
        let singles = catalog::OBJECTS.iter().map(|kind| {
            (
                format!("haproxy_{}", kind.name),
                boxed(|| Compatible(Single::new(kind))),
            )
        });
        let others = [
            ("haproxy_servers".into(), boxed(Pool::new)),
            ("haproxy_rules".into(), boxed(|| Rules)),
            ("haproxy_acl".into(), boxed(|| Acl)),
        ];
        let stored = resources::storage::resources()
            .map(|(name, stored)| (name.to_owned(), boxed(move || stored)));
        let resources: BTreeMap<_, _> = singles.chain(others).chain(stored).collect();
        let of_resource = |resource: Arc<Lazy<Box<dyn Resource>>>| {
            let about = "The nodes that differ from the others, lack it, or may not run it. The next apply repairs them in place.";
            lazy(move || with_out_of_sync(resource.schema(), about))
        };
        let of_lookup = |lookup: Lookup| {
            lazy(move || {
                with_out_of_sync(
                    lookup.schema(),
                    "The nodes that give another answer than this one, or none.",
                )
            })
        };
        let schemas = Schemas {
            provider: settings::schema(),
            resources: resources
                .iter()
                .map(|(name, resource)| (name.clone(), of_resource(resource.clone())))
                .collect(),
            data_sources: data_sources::all()
                .map(|(name, lookup)| (name, of_lookup(lookup)))
                .collect(),
        };
        let lookups = data_sources::all().collect();
        HaproxyProvider {
            resources,
            lookups,
            schemas,
            session: RwLock::default(),
            stop: CancellationToken::new(),
        }
    }
}

impl HaproxyProvider {
    fn resource(&self, name: &str) -> Option<&dyn Resource> {
        self.resources.get(name).map(|resource| &****resource)
    }

    fn attributes(&self, name: &str) -> &[Attribute] {
        self.schemas
            .resources
            .get(name)
            .map_or(&[], |schema| &schema.attributes)
    }

    fn session(&self) -> Option<Arc<Session>> {
        self.session.read().ok()?.clone()
    }

    fn require_session(&self, report: &mut Diagnostics) -> Option<Arc<Session>> {
        self.session().or_else(|| {
            let detail = "An argument of the provider block is known only after apply, so HAProxy cannot be asked yet. \
                          Give a data source `depends_on` on what that argument comes from; apply that first for an import.";
            report.error(Path::default(), "The provider is not configured yet", detail);
            None
        })
    }
}

impl Provider for HaproxyProvider {
    fn schemas(&self) -> &Schemas {
        &self.schemas
    }

    fn validate_provider(&self, config: &Value, report: &mut Diagnostics) {
        settings::validate(config, report);
    }

    fn configure(&self, config: &Value, report: &mut Diagnostics) {
        let variable = |name: &str| std::env::var(name).ok();
        let session = config
            .is_known()
            .then(|| settings::connect(config, &variable, self.stop.clone(), report))
            .flatten();
        if let Ok(mut slot) = self.session.write() {
            *slot = session.map(Arc::new);
        }
    }

    fn validate_resource(&self, name: &str, config: &Value, report: &mut Diagnostics) {
        if let Some(resource) = self.resource(name) {
            resource.validate(config, report);
        }
    }

    fn validate_data_source(&self, name: &str, config: &Value, report: &mut Diagnostics) {
        if let Some(lookup) = self.lookups.get(name) {
            lookup.validate(config, report);
        }
    }

    async fn read(&self, name: &str, prior: Instance, report: &mut Diagnostics) -> Instance {
        let (Some(resource), Some(session)) = (self.resource(name), self.session()) else {
            return prior;
        };
        refresh::refresh(
            resource,
            self.attributes(name),
            &session,
            prior.clone(),
            report,
        )
        .await
        .unwrap_or(prior)
    }

    async fn plan(
        &self,
        name: &str,
        prior: &Instance,
        config: &Value,
        mut proposed: Value,
        report: &mut Diagnostics,
    ) -> Plan {
        let Some(resource) = self.resource(name).filter(|_| !proposed.is_null()) else {
            return Plan::default();
        };
        let prior = spread(prior.clone()).shared;
        // A state that was taken over and not yet refreshed has null here, which is no reason for an update.
        if prior.state.is_null() || !prior.state.get(OUT_OF_SYNC).is_null() {
            proposed.set(OUT_OF_SYNC, Value::List(Vec::new()));
        }
        let (plan, limited) = resource.plan(&prior, config, proposed, report);
        if let Some(session) = self
            .session()
            .filter(|_| !limited.is_empty() && plan.state != prior.state)
        {
            let checks: Vec<_> = session
                .fleet
                .nodes()
                .map(|node| problems::check_versions(node, &limited))
                .collect();
            report
                .0
                .extend(join_all(checks).await.into_iter().flatten());
        }
        plan
    }

    async fn apply(
        &self,
        name: &str,
        prior: Instance,
        planned: Value,
        report: &mut Diagnostics,
    ) -> Instance {
        let (Some(resource), Some(session)) = (self.resource(name), self.require_session(report))
        else {
            return prior;
        };
        let apply = Apply {
            resource,
            attributes: self.attributes(name),
            session: &session,
            planned: &planned,
        };
        let mut new = apply
            .run(spread(prior.clone()), report)
            .await
            .unwrap_or(prior);
        if !report.has_errors() {
            new.state.set(OUT_OF_SYNC, planned.get(OUT_OF_SYNC).clone());
        }
        new
    }

    async fn import(&self, name: &str, id: &str, report: &mut Diagnostics) -> Instance {
        let (Some(resource), Some(session)) = (self.resource(name), self.require_session(report))
        else {
            return Instance::default();
        };
        // From the first node that has it. The refresh that follows finds those that differ.
        let mut first_problems = None;
        for node in session.fleet.nodes() {
            let mut problems = Diagnostics::default();
            if let Some(found) = resource
                .import(node, id, &mut problems)
                .await
                .filter(|_| !problems.has_errors())
            {
                report.0.extend(problems.0);
                return found;
            }
            first_problems.get_or_insert(problems.0);
        }
        report.0.extend(first_problems.into_iter().flatten());
        Instance::default()
    }

    async fn read_data_source(&self, name: &str, config: Value, report: &mut Diagnostics) -> Value {
        let (Some(lookup), Some(session)) = (self.lookups.get(name), self.require_session(report))
        else {
            return Value::Null;
        };
        let attributes = self
            .schemas
            .data_sources
            .get(name)
            .map_or(&[][..], |schema| &schema.attributes);
        lookup
            .read(&session, attributes, &config, report)
            .await
            .unwrap_or_default()
    }

    fn stop(&self) {
        self.stop.cancel();
    }
}
