//! The provider's behaviour: validate, plan, apply, read and import. It sees no protobuf or HTTP.
//!
//! This file takes each of Terraform's calls, finds the type in `registry.rs`, and hands the call
//! to the module of the same name.

mod apply;
mod check;
mod data_sources;
pub mod export;
mod functions;
mod group_rules;
mod hcl;
mod import;
mod intent;
mod left_behind;
mod legacy;
mod mapping;
mod notes;
mod plan;
mod postponed;
pub mod preview;
mod problems;
mod protection;
mod refresh;
mod registry;
mod rehearsal;
mod resources;
mod session;
mod settings;
mod state;
mod timeouts;
mod trace;
mod wording;

use std::sync::{Arc, RwLock};

use tokio_util::sync::CancellationToken;

use self::check::PlanCheck;
use self::data_sources::read::Read;
use self::export::{Export, Request, query};
use self::preview::{Preview, SavedPlan};
use self::registry::{DATA_SOURCE_TYPES, DataSourceType, FUNCTIONS, RESOURCE_TYPES, ResourceType};
use self::session::Session;
use self::state::per_node::{OUT_OF_SYNC, PerNodeState};
use self::state::private::ResourceState;
use crate::agenda::Outlook;
use crate::plugin::{
    Diagnostics, Discovery, Found, Function, Identities, Instance, Path, Plan, Provider, Query,
    Schemas, Value, lazy,
};

/// The provider.
pub struct HaproxyProvider {
    schemas: Schemas,
    /// This is `None` until the provider is configured, and while any of its arguments is unknown.
    session: RwLock<Option<Arc<Session>>>,
    check: PlanCheck,
    stop: CancellationToken,
}

impl Default for HaproxyProvider {
    fn default() -> Self {
        let resources = RESOURCE_TYPES
            .iter()
            .map(|entry| (entry.name.clone(), lazy(|| entry.schema().clone())));
        let data_sources = DATA_SOURCE_TYPES
            .iter()
            .map(|entry| (entry.name.clone(), lazy(|| entry.schema().clone())));
        HaproxyProvider {
            schemas: Schemas {
                provider: settings::schema(),
                resources: resources.collect(),
                data_sources: data_sources.collect(),
            },
            session: RwLock::default(),
            check: PlanCheck::default(),
            stop: CancellationToken::new(),
        }
    }
}

impl HaproxyProvider {
    /// Writes the configuration that adopts a node. Call `configure` first.
    pub async fn export(&self, request: &Request<'_>, report: &mut Diagnostics) -> Option<Export> {
        let session = self.require_session(report)?;
        export::export(&session, request, report).await
    }

    /// Previews the resources of the provider block `alias` in a plan. Call `configure` first.
    pub async fn preview(
        &self,
        plan: &SavedPlan,
        alias: &str,
        report: &mut Diagnostics,
    ) -> Option<Preview> {
        let session = self.require_session(report)?;
        preview::preview(&session, plan, alias, report).await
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

    fn functions(&self) -> &[Function] {
        &FUNCTIONS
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
        if let Some(entry) = ResourceType::named(name) {
            entry.resource.validate(config, report);
        }
    }

    fn validate_data_source(&self, name: &str, config: &Value, report: &mut Diagnostics) {
        if let Some(naming) = DataSourceType::named(name).and_then(|entry| entry.source.naming()) {
            naming.validate(config, report);
        }
    }

    async fn read(&self, name: &str, prior: Instance, report: &mut Diagnostics) -> Instance {
        let (Some(entry), Some(session)) = (ResourceType::named(name), self.session()) else {
            return prior;
        };
        let Some(state) = PerNodeState::open(&prior, report) else {
            return prior;
        };
        let _call = self.check.open_call();
        let attributes = &entry.schema().attributes;
        let refreshed =
            refresh::refresh(&*entry.resource, attributes, &session, state, report).await;
        let refreshed = refreshed.map(PerNodeState::into_instance);
        if refreshed.as_ref().is_some_and(|it| it.state.is_null()) {
            let destroy = intent::intent_of(entry, &prior.state, &Value::Null);
            session.agenda.retract_destroy(&destroy);
        }
        let new = refreshed.unwrap_or(prior);
        let items = intent::ids_of(entry, &new.state);
        self.check.note_read(&items);
        session.agenda.note_read(items);
        new
    }

    async fn plan(
        &self,
        name: &str,
        prior: &Instance,
        config: &Value,
        proposed: Value,
        report: &mut Diagnostics,
    ) -> Plan {
        // The second plan of a forced replacement has no prior state, but has its private state.
        let is_replacement = prior.state.is_null() && !prior.private.is_empty();
        let (Some(entry), Some(prior)) =
            (ResourceType::named(name), PerNodeState::open(prior, report))
        else {
            return Plan::default();
        };
        let (session, _call) = (self.session(), self.check.open_call());
        match &session {
            Some(session) if proposed.is_null() => {
                return plan::plan_destroy(entry, session, &self.check, prior).await;
            }
            None if proposed.is_null() => return Plan::default(),
            _ => {}
        }
        plan::plan(
            entry,
            session.as_deref().map(|session| (session, &self.check)),
            &prior,
            is_replacement,
            config,
            proposed,
            report,
        )
        .await
    }

    async fn apply(
        &self,
        name: &str,
        prior: Instance,
        planned: Value,
        report: &mut Diagnostics,
    ) -> Instance {
        let (Some(entry), Some(session)) =
            (ResourceType::named(name), self.require_session(report))
        else {
            return prior;
        };
        let Some(state) = PerNodeState::open(&prior, report) else {
            return prior;
        };
        self.check.end().await;
        let before = planned.is_null().then(|| state.clone());
        let applied = apply::apply(entry, &session, state, &planned, report).await;
        // Terraform forgets `create_before_destroy` if a failed destroy returns a state, and would
        // order the next apply without it. Given none, it keeps the prior one whole.
        if let Some(before) = before.filter(|_| report.has_errors())
            && applied.as_ref().is_none_or(|after| after.is_like(&before))
        {
            return Instance::default();
        }
        let mut new = applied.map_or(prior, PerNodeState::into_instance);
        if !report.has_errors() {
            new.state.set(OUT_OF_SYNC, planned.get(OUT_OF_SYNC).clone());
        }
        new
    }

    async fn import(&self, name: &str, id: &str, report: &mut Diagnostics) -> Instance {
        let (Some(entry), Some(session)) =
            (ResourceType::named(name), self.require_session(report))
        else {
            return Instance::default();
        };
        let found = import::import(&*entry.resource, &session, id, report).await;
        PerNodeState::from(found.unwrap_or_default()).into_instance()
    }

    async fn read_data_source(&self, name: &str, config: Value, report: &mut Diagnostics) -> Value {
        let (Some(entry), Some(session)) =
            (DataSourceType::named(name), self.require_session(report))
        else {
            return Value::Null;
        };
        let read = Read {
            source: &*entry.source,
            attributes: &entry.schema().attributes,
            config: &config,
        };
        read.run(&session.fleet, report).await.unwrap_or_default()
    }

    fn move_state(
        &self,
        source: &str,
        target: &str,
        state: &Value,
        report: &mut Diagnostics,
    ) -> Instance {
        match resources::moved::convert(source, target, state) {
            Ok(values) => PerNodeState::from(ResourceState::new(values)).into_instance(),
            Err(detail) => {
                report.error(Path::default(), "The resource cannot be moved", detail);
                Instance::default()
            }
        }
    }

    fn close(&self) {
        if let Some(session) = self.session() {
            self.check.close(&session);
            let is_fulfilled = session.agenda.knows_whole_plan() && session.agenda.is_finished();
            if session.agenda.with_seen(Outlook::has_changes) {
                session.agenda.note_scope(self.check.plans_everything());
            }
            session
                .agenda
                .with_seen(|seen| session.notes.close(seen, is_fulfilled));
        }
    }

    async fn tidy_up(&self) {
        self.check.end().await;
    }

    fn stop(&self) {
        self.check.stop();
        self.stop.cancel();
    }
}

impl Discovery for HaproxyProvider {
    fn identities(&self) -> &Identities {
        &query::IDENTITIES
    }

    fn import_id(&self, name: &str, identity: &Value) -> String {
        ResourceType::named(name)
            .map(|entry| entry.import_id(identity))
            .unwrap_or_default()
    }

    fn validate_list(&self, name: &str, config: &Value, report: &mut Diagnostics) {
        if let Some(naming) = ResourceType::named(name).and_then(|entry| entry.inventory.naming()) {
            naming.validate(config, report);
        }
    }

    async fn list(&self, name: &str, query: &Query, report: &mut Diagnostics) -> Vec<Found> {
        let (Some(entry), Some(session)) =
            (ResourceType::named(name), self.require_session(report))
        else {
            return Vec::new();
        };
        query::list(entry, &session, query, report).await
    }
}
