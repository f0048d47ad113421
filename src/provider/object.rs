//! The one engine behind every resource that stands for a single object.

use super::decode::Reading;
use super::encode::{Encoder, Limited};
use super::session::{Session, path_of_name};
use super::surface::{self, Surface};
use super::{adopt, identity, timeouts};
use crate::catalog::{Kind, Layout, SERVER};
use crate::fleet::{Action, Change, Error, Progress, Rollout};
use crate::plugin::{Attribute, Diagnostics, Path, Plan, Schema, Type, Usage, Value};

pub struct Single {
    kind: &'static Kind,
    surface: Surface,
}

impl Single {
    pub fn new(kind: &'static Kind) -> Single {
        Single { kind, surface: Surface::of(kind) }
    }

    fn has_parent(&self) -> bool {
        matches!(self.kind.layout, Layout::Line { .. })
    }

    pub fn schema(&self) -> Schema {
        let mut attributes = vec![identity::id_attribute("The name."), identity::name_attribute(self.kind)];
        attributes.extend(identity::parent_attributes(self.kind));
        attributes.extend(self.surface.schema(Usage::Optional));
        if self.kind.keyword == SERVER.keyword {
            attributes.extend(timeouts::attributes());
        }
        if !self.has_parent() {
            let description = "Lets a destroy remove the section with whatever servers, binds and rules it still holds. Default `false`.";
            attributes.push(Attribute::new("force_destroy", Type::Bool, Usage::Optional, description));
        }
        Schema { description: self.kind.description.into(), attributes }
    }

    pub fn validate(&self, config: &Value, report: &mut Diagnostics) {
        identity::validate(self.kind, config, report);
        if let Some(from) = config.get("from").as_str().filter(|from| from.is_empty()) {
            identity::check_name(from, "", Path::to("from"), report);
        }
        timeouts::rollout(config, report);
        let mut encoder = Encoder::default();
        self.surface.encode(config, &Path::default(), &mut encoder);
        report.0.extend(encoder.report.0);
    }

    pub fn plan(&self, prior: &Value, config: &Value, mut state: Value) -> (Plan, Vec<Limited>) {
        identity::default_parent_type(self.kind, config, &mut state);
        state.set("id", state.get("name").clone());
        if prior.is_null() && self.kind.field("from").is_some() && config.get("from").is_null() {
            state.set("from", Value::Unknown);
        }
        self.surface.respell(prior, &mut state);
        let mut encoder = Encoder::default();
        self.surface.encode(&state, &Path::default(), &mut encoder);
        (Plan { replace: identity::replaced(prior, &state), state }, encoder.limited)
    }

    pub async fn read(&self, session: &Session, prior: &Value) -> Result<Value, Error> {
        let Some(live) = session.fleet.reader().get(&identity::key_of(self.kind, prior)).await? else {
            return Ok(Value::Null);
        };
        let mut state = prior.clone();
        self.surface.refresh(&mut state, &live);
        Ok(state)
    }

    /// Gives the new state, which after an error is whatever is true.
    pub async fn apply(&self, session: &Session, prior: Value, mut planned: Value, report: &mut Diagnostics) -> Value {
        if planned.is_null() {
            let (removals, force) = (vec![identity::key_of(self.kind, &prior)], prior.get("force_destroy").is_true());
            let outcome =
                session.fleet.roll_out(Rollout { removals, force, ..timeouts::rollout(&prior, report) }).await;
            return if session.conclude_destroy(&outcome, report) { Value::Null } else { prior };
        }
        let mut encoder = Encoder::default();
        let owned = self.surface.encode(&planned, &Path::default(), &mut encoder);
        let patch = surface::patch(&self.kind.fields, &self.surface.owned(&prior), &owned);
        let mut rollout = timeouts::rollout(&planned, report);
        report.0.extend(encoder.report.into_errors());
        if !session.may_write(&encoder.limited, report).await {
            return prior;
        }
        let key = identity::key_of(self.kind, &planned);
        if prior.is_null() {
            rollout.writes.push(Change { key, action: Action::Create(patch) });
        } else if !patch.is_empty() {
            rollout.writes.push(Change { key, action: Action::Update(patch) });
        }

        let outcome = session.fleet.roll_out(rollout).await;
        let exists = outcome.errors.iter().any(|error| matches!(error, Error::Exists(_)));
        let adoption = if exists { self.adoption(session, &planned).await } else { String::new() };
        session.conclude(&outcome, |place| path_of_name(place, self.has_parent()), &adoption, report);
        if !planned.get("from").is_known() {
            planned.set("from", outcome.inherits.map_or(Value::Null, Value::from));
        }
        if outcome.progress == Progress::Nothing { prior } else { planned }
    }

    pub async fn import(&self, session: &Session, id: &str, report: &mut Diagnostics) -> Option<Value> {
        let identity = identity::parse_import_id(self.kind, id, "name", report)?;
        self.whole(session, &identity).await.map_err(|error| session.fail(&error, |_| Path::default(), "", report)).ok()
    }

    /// The state that owns all of the object that `identity` names.
    async fn whole(&self, session: &Session, identity: &Value) -> Result<Value, Error> {
        let node = session.fleet.reader();
        let live = node.find(&identity::key_of(self.kind, identity)).await?;
        let mut state = self.surface.decode(&live, Reading::ForImport(node.api_line().await?));
        identity::copy(identity, &mut state);
        state.set("id", identity.get("name").clone());
        Ok(state)
    }

    async fn adoption(&self, session: &Session, planned: &Value) -> String {
        let id = identity::import_id(planned);
        session.fleet.reader().forget_snapshots();
        let name = planned.get("name").as_str().unwrap_or_default();
        match self.whole(session, planned).await {
            Ok(state) => adopt::advice(&format!("haproxy_{}", self.kind.keyword), name, &id, &self.schema(), &state),
            Err(_) => format!(" Choose another name, or import it with the id {id:?}."),
        }
    }
}
