//! The provider's behaviour: validate, plan, apply, read and import. Sees no protobuf and no HTTP.

mod adopt;
mod attributes;
mod decode;
mod encode;
mod identity;
mod lookup;
mod object;
mod pool;
mod session;
mod settings;
mod storage;
mod surface;
mod timeouts;

use std::collections::BTreeMap;
use std::sync::{Arc, RwLock};

use tokio_util::sync::CancellationToken;

use self::lookup::Lookup;
use self::object::Single;
use self::pool::Pool;
use self::session::Session;
use crate::catalog;
use crate::plugin::{Diagnostics, Instance, Path, Plan, Provider, Schemas, Value};

/// The private state of every object that this provider created or imported. SepehrImanian/haproxy leaves none.
const OUR_MARK: &[u8] = br#"{"haproxy":1}"#;

/// The provider.
pub struct HaproxyProvider {
    resources: BTreeMap<String, Resource>,
    lookups: BTreeMap<String, Lookup>,
    schemas: Schemas,
    /// `None` until it is configured, and while any of its arguments is unknown.
    session: RwLock<Option<Arc<Session>>>,
    stop: CancellationToken,
}

enum Resource {
    Single(Single),
    Pool(Pool),
    Stored(storage::Stored),
}

/// Calls the method of that name on whichever kind of resource this is.
macro_rules! dispatch {
    ($resource:expr, $($call:tt)*) => {
        match $resource {
            Resource::Single(resource) => resource.$($call)*,
            Resource::Pool(resource) => resource.$($call)*,
            Resource::Stored(resource) => resource.$($call)*,
        }
    };
}

impl Default for HaproxyProvider {
    fn default() -> Self {
        let single =
            |kind: &'static catalog::Kind| (format!("haproxy_{}", kind.keyword), Resource::Single(Single::new(kind)));
        let mut resources: BTreeMap<_, _> = catalog::kinds().into_iter().map(single).collect();
        resources.insert("haproxy_servers".into(), Resource::Pool(Pool::new()));
        resources.extend(storage::resources().map(|(name, stored)| (name.to_owned(), Resource::Stored(stored))));
        let lookups = lookup::all();
        let schemas = Schemas {
            provider: settings::schema(),
            resources: resources.iter().map(|(name, resource)| (name.clone(), dispatch!(resource, schema()))).collect(),
            data_sources: lookups.iter().map(|(name, lookup)| (name.clone(), lookup.schema())).collect(),
        };
        HaproxyProvider { resources, lookups, schemas, session: RwLock::default(), stop: CancellationToken::new() }
    }
}

impl HaproxyProvider {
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
        if let Some(resource) = self.resources.get(name) {
            dispatch!(resource, validate(config, report));
        }
    }

    fn validate_data_source(&self, name: &str, config: &Value, report: &mut Diagnostics) {
        if let Some(lookup) = self.lookups.get(name) {
            lookup.validate(config, report);
        }
    }

    async fn read(&self, name: &str, prior: Instance, report: &mut Diagnostics) -> Instance {
        let (Some(resource), Some(session)) = (self.resources.get(name), self.session()) else { return prior };
        match dispatch!(resource, read(&session, &prior.state).await) {
            Ok(state) => Instance { state, ..prior },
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
        let Some(resource) = self.resources.get(name).filter(|_| !proposed.is_null()) else { return Plan::default() };
        let (plan, limited) = dispatch!(resource, plan(&prior.state, config, proposed));
        if let Some(session) = self.session().filter(|_| plan.state != prior.state) {
            // The API may not exist before the apply, which asks again.
            let _ = session.check_versions(&limited, report).await;
        }
        plan
    }

    async fn apply(&self, name: &str, prior: Instance, planned: Value, report: &mut Diagnostics) -> Instance {
        let (Some(resource), Some(session)) = (self.resources.get(name), self.require_session(report)) else {
            return prior;
        };
        let private = if prior.state.is_null() { OUR_MARK.to_vec() } else { prior.private };
        Instance { state: dispatch!(resource, apply(&session, prior.state, planned, report).await), private }
    }

    async fn import(&self, name: &str, id: &str, report: &mut Diagnostics) -> Instance {
        let (Some(resource), Some(session)) = (self.resources.get(name), self.require_session(report)) else {
            return Instance::default();
        };
        Instance {
            state: dispatch!(resource, import(&session, id, report).await).unwrap_or_default(),
            private: OUR_MARK.to_vec(),
        }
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
