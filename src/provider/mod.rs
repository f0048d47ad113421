//! The provider's behaviour: validate, plan, apply, read and import. Sees no protobuf and no HTTP.

mod acl;
mod adopt;
mod attributes;
mod decode;
mod encode;
pub mod export;
mod identity;
mod legacy;
mod listing;
mod live;
mod lookup;
mod object;
mod password;
mod pool;
mod rules;
mod session;
mod settings;
mod storage;
mod surface;
mod timeouts;

use std::collections::BTreeMap;
use std::sync::{Arc, RwLock};

use tokio_util::sync::CancellationToken;

use self::acl::Acl;
use self::legacy::Compatible;
use self::lookup::Lookup;
use self::object::Single;
use self::pool::Pool;
use self::rules::Rules;
use self::session::Session;
use crate::catalog;
use crate::plugin::{Diagnostics, Instance, Lazy, Path, Plan, Provider, Schemas, Value, lazy};

/// The private state of every object that this provider created or imported. SepehrImanian/haproxy leaves none.
const OUR_MARK: &[u8] = br#"{"haproxy":1}"#;

/// The provider.
pub struct HaproxyProvider {
    resources: BTreeMap<String, Arc<Lazy<Resource>>>,
    lookups: BTreeMap<String, Lookup>,
    schemas: Schemas,
    /// `None` until it is configured, and while any of its arguments is unknown.
    session: RwLock<Option<Arc<Session>>>,
    stop: CancellationToken,
}

enum Resource {
    Single(Single),
    Pool(Pool),
    Acl(Acl),
    Rules(Rules),
    Stored(storage::Stored),
}

/// Calls the method of that name on whichever kind of resource this is.
/// Groups of rules and single objects use their private state, so the longer forms give them arms of their own.
macro_rules! dispatch {
    ($resource:expr, $single:ident => $one:expr, $rules:ident => $own:expr, $other:ident => $call:expr) => {
        match $resource {
            Resource::Single($single) => $one,
            Resource::Rules($rules) => $own,
            Resource::Pool($other) => $call,
            Resource::Acl($other) => $call,
            Resource::Stored($other) => $call,
        }
    };
    ($resource:expr, $rules:ident => $own:expr, $other:ident => $call:expr) => {
        dispatch!($resource, $other => $call, $rules => $own, $other => $call)
    };
    ($resource:expr, $($call:tt)*) => {
        dispatch!($resource, rules => rules.$($call)*, other => other.$($call)*)
    };
}

impl Default for HaproxyProvider {
    fn default() -> Self {
        let singles = catalog::OBJECTS
            .iter()
            .map(|kind| (format!("haproxy_{}", kind.name), lazy(|| Resource::Single(Single::new(kind)))));
        let others = [
            ("haproxy_servers".into(), lazy(|| Resource::Pool(Pool::new()))),
            ("haproxy_rules".into(), lazy(|| Resource::Rules(Rules))),
            ("haproxy_acl".into(), lazy(|| Resource::Acl(Acl))),
        ];
        let stored =
            storage::resources().map(|(name, stored)| (name.to_owned(), lazy(move || Resource::Stored(stored))));
        let resources: BTreeMap<_, _> =
            singles.chain(others).chain(stored).map(|(name, resource)| (name, Arc::new(resource))).collect();
        let schema_of = |resource: Arc<Lazy<Resource>>| lazy(move || dispatch!(&**resource, schema()));
        let schemas = Schemas {
            provider: settings::schema(),
            resources: resources.iter().map(|(name, resource)| (name.clone(), schema_of(resource.clone()))).collect(),
            data_sources: lookup::all().map(|(name, lookup)| (name, lazy(move || lookup.schema()))).collect(),
        };
        let lookups = lookup::all().collect();
        HaproxyProvider { resources, lookups, schemas, session: RwLock::default(), stop: CancellationToken::new() }
    }
}

impl HaproxyProvider {
    fn resource(&self, name: &str) -> Option<&Resource> {
        self.resources.get(name).map(|resource| &***resource)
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
        let session =
            config.is_known().then(|| settings::connect(config, &variable, self.stop.clone(), report)).flatten();
        if let Ok(mut slot) = self.session.write() {
            *slot = session.map(Arc::new);
        }
    }

    fn validate_resource(&self, name: &str, config: &Value, report: &mut Diagnostics) {
        if let Some(resource) = self.resource(name) {
            dispatch!(resource,
                single => Compatible(single).validate(config, report),
                rules => rules.validate(config, report),
                other => other.validate(config, report)
            );
        }
    }

    fn validate_data_source(&self, name: &str, config: &Value, report: &mut Diagnostics) {
        if let Some(lookup) = self.lookups.get(name) {
            lookup.validate(config, report);
        }
    }

    async fn read(&self, name: &str, prior: Instance, report: &mut Diagnostics) -> Instance {
        let (Some(resource), Some(session)) = (self.resource(name), self.session()) else { return prior };
        let with_private = |state| Instance { state, private: prior.private.clone() };
        let result = dispatch!(resource,
            single => Compatible(single).read(&session, &prior).await.map(with_private),
            rules => rules.read(&session, &prior).await,
            other => other.read(&session, &prior.state).await.map(with_private)
        );
        match result {
            Ok(instance) => instance,
            Err(error) => {
                session.fail_unless_forgotten(&error, "The last known state was kept.", report);
                prior
            }
        }
    }

    async fn plan(
        &self,
        name: &str,
        prior: &Instance,
        config: &Value,
        proposed: Value,
        report: &mut Diagnostics,
    ) -> Plan {
        let Some(resource) = self.resource(name).filter(|_| !proposed.is_null()) else { return Plan::default() };
        let (plan, limited) = dispatch!(resource,
            single => Compatible(single).plan(prior, config, proposed, report),
            rules => rules.plan(&prior.state, config, proposed),
            other => other.plan(&prior.state, config, proposed)
        );
        if let Some(session) = self.session().filter(|_| plan.state != prior.state) {
            // The API may not exist before the apply, which asks again.
            let _ = session.check_versions(&limited, report).await;
        }
        plan
    }

    async fn apply(&self, name: &str, prior: Instance, planned: Value, report: &mut Diagnostics) -> Instance {
        let (Some(resource), Some(session)) = (self.resource(name), self.require_session(report)) else {
            return prior;
        };
        let private = if prior.state.is_null() { OUR_MARK.to_vec() } else { prior.private.clone() };
        dispatch!(resource,
            single => Compatible(single).apply(&session, prior, planned, private, report).await,
            rules => rules.apply(&session, prior, planned, report).await,
            other => Instance { state: other.apply(&session, prior.state, planned, report).await, private }
        )
    }

    async fn import(&self, name: &str, id: &str, report: &mut Diagnostics) -> Instance {
        let (Some(resource), Some(session)) = (self.resource(name), self.require_session(report)) else {
            return Instance::default();
        };
        let found = dispatch!(resource,
            rules => rules.import(&session, id, report).await,
            other => other.import(&session, id, report).await.map(|state| Instance { state, private: OUR_MARK.to_vec() })
        );
        found.unwrap_or_default()
    }

    async fn read_data_source(&self, name: &str, config: Value, report: &mut Diagnostics) -> Value {
        let (Some(lookup), Some(session)) = (self.lookups.get(name), self.require_session(report)) else {
            return Value::Null;
        };
        lookup.read(&session, &config, report).await.unwrap_or_default()
    }

    fn stop(&self) {
        self.stop.cancel();
    }
}
