//! The one engine behind every resource that stands for a single object.

use crate::catalog::{Field, Kind, Layout};
use crate::config::Place;
use crate::fleet::{Action, Change, Error, Node, Outcome, Rollout};
use crate::plugin::{Attribute, Diagnostics, Path, Plan, Schema, Type, Usage, Value};
use crate::provider::legacy;
use crate::provider::mapping::attribute_mapping::{self, AttributeMapping};
use crate::provider::mapping::decode::Reading;
use crate::provider::mapping::encode::{Encoder, Limited};
use crate::provider::mapping::identity::{self, Identity};
use crate::provider::problems::{check_versions, or_fail};
use crate::provider::resources::adopt;
use crate::provider::resources::password;
use crate::provider::timeouts;

pub struct Single {
    kind: &'static Kind,
    identity: Identity,
    mapping: AttributeMapping,
}

/// What to check on an API that may lack the whole kind.
pub fn kind_limit(kind: &'static Kind) -> Vec<Limited> {
    let field = kind
        .field(kind.key)
        .or(kind.fields().first())
        .filter(|field| !kind.always_exists && !field.works_everywhere());
    field
        .map(|field| Limited {
            path: Path::default(),
            name: format!("haproxy_{}", kind.name),
            field,
        })
        .into_iter()
        .collect()
}

impl Single {
    pub fn new(kind: &'static Kind) -> Single {
        Single {
            kind,
            identity: Identity::of(kind),
            mapping: AttributeMapping::of(kind),
        }
    }

    pub fn kind(&self) -> &'static Kind {
        self.kind
    }

    pub fn schema(&self) -> Schema {
        let mut attributes = self.identity.attributes(
            self.kind
                .field(self.kind.key)
                .map_or("", |field| &field.doc),
        );
        attributes.push(identity::id_attribute("The name."));
        attributes.extend(self.mapping.schema(Usage::Optional));
        if self.kind.takes_traffic {
            attributes.extend(timeouts::attributes());
        } else if self.kind.has_password {
            password::add_attributes(&mut attributes);
        } else if self.kind.layout == Layout::Section {
            let description = "Lets a destroy remove the section with whatever servers, binds, rules or other lines it still holds. Default `false`.";
            attributes.push(Attribute::new(
                "force_destroy",
                Type::Bool,
                Usage::Optional,
                description,
            ));
        }
        legacy::amend_schema(self.kind, &mut attributes);
        Schema {
            description: self.kind.description.into(),
            attributes,
        }
    }

    pub fn validate(&self, config: &Value, report: &mut Diagnostics) {
        self.identity.validate(config, report);
        if self.kind.inherits && config.get("from").as_str() == Some("") {
            identity::check_name("", "", Path::to("from"), report);
        }
        timeouts::rollout(config, report);
        let mut encoder = Encoder::default();
        self.mapping.encode(config, &Path::default(), &mut encoder);
        if self.kind.has_password {
            password::validate(config, &mut encoder);
        }
        report.0.extend(encoder.report.0);
    }

    /// The fields of `value` that not every API has. Where the whole kind is such, only those that are newer still.
    fn limited(&self, mut encoder: Encoder) -> Vec<Limited> {
        let mut limited = kind_limit(self.kind);
        encoder
            .limited
            .retain(|own| limited.iter().all(|kind| kind.field.api != own.field.api));
        limited.append(&mut encoder.limited);
        limited
    }

    pub fn plan(&self, prior: &Value, config: &Value, mut state: Value) -> (Plan, Vec<Limited>) {
        state.set("id", self.kind.name);
        self.identity.complete(config, &mut state);
        if prior.is_null() && self.kind.inherits && config.get("from").is_null() {
            state.set("from", Value::Unknown);
        }
        self.mapping.respell(prior, &mut state);
        let mut encoder = Encoder::default();
        if state != *prior {
            self.mapping.encode(&state, &Path::default(), &mut encoder);
        }
        (
            Plan {
                replace: self.identity.replaced(prior, &state),
                state,
                private: None,
            },
            self.limited(encoder),
        )
    }

    pub async fn read(&self, node: &Node, prior: &Value) -> Result<Value, Error> {
        let configured = |list: &Field| !prior.get(&list.name).is_null();
        let Some(live) = node
            .config()
            .get(&identity::key_of(self.kind, prior), &configured)
            .await?
        else {
            return Ok(Value::Null);
        };
        let mut state = prior.clone();
        self.mapping.refresh(&mut state, &live);
        if !state.get("from").is_known() {
            state.set("from", live.get("from").cloned().unwrap_or_default());
        }
        Ok(state)
    }

    pub async fn rollout(
        &self,
        node: &Node,
        prior: &Value,
        planned: &Value,
        report: &mut Diagnostics,
    ) -> Rollout {
        let described = if planned.is_null() { prior } else { planned };
        let servers_in = (self.kind.takes_traffic).then(|| self.identity.parent_of(described));
        let mut rollout = Rollout {
            servers_in,
            ..timeouts::rollout(described, report)
        };
        if planned.is_null() {
            // A balancer needs its global settings whether or not Terraform manages them.
            let removals = (!self.kind.always_exists)
                .then(|| identity::key_of(self.kind, prior))
                .into_iter()
                .collect();
            return Rollout {
                removals,
                force: prior.get("force_destroy").is_true(),
                ..rollout
            };
        }
        let mut encoder = Encoder::default();
        let owned = self.mapping.encode(planned, &Path::default(), &mut encoder);
        let mut patch =
            attribute_mapping::patch(self.kind.fields(), &self.mapping.owned(prior), &owned);
        if self.kind.has_password {
            password::write(prior, planned, &mut patch, &mut encoder);
        }

        report
            .0
            .extend(std::mem::take(&mut encoder.report).into_errors());
        report
            .0
            .extend(check_versions(node, &self.limited(encoder)).await);
        let key = identity::key_of(self.kind, planned);
        if prior.is_null() && self.kind.layout != Layout::Singleton {
            rollout.writes.push(Change {
                key,
                action: Action::Create(patch),
            });
        } else if !patch.is_empty() {
            rollout.writes.push(Change {
                key,
                action: Action::Update(patch),
            });
        }
        rollout
    }

    pub fn applied(&self, prior: &Value, planned: &Value, outcome: &Outcome) -> Value {
        let mut state = planned.clone();
        if !planned.get("from").is_known() {
            state.set(
                "from",
                outcome
                    .receipt
                    .inherits()
                    .map_or(prior.get("from").clone(), Value::from),
            );
        }
        state
    }

    pub fn locate(&self, place: &Place) -> Path {
        self.identity.path_of(place)
    }

    pub async fn import(&self, node: &Node, id: &str, report: &mut Diagnostics) -> Option<Value> {
        let identity = self.identity.parse_import_id(id, "name", report)?;
        or_fail(node, self.whole(node, &identity).await, report)
    }

    /// The state that owns all of the object that `identity` names.
    async fn whole(&self, node: &Node, identity: &Value) -> Result<Value, Error> {
        let live = node
            .config()
            .find(&identity::key_of(self.kind, identity))
            .await?;
        let mut state = self
            .mapping
            .decode(&live, Reading::ForImport(node.api_line().await?));
        state.set("id", self.kind.name);
        self.identity.copy(identity, &mut state);
        Ok(state)
    }

    pub async fn adoption(&self, node: &Node, planned: &Value) -> String {
        let id = self.identity.import_id(planned);
        node.forget_reads();
        match self.whole(node, planned).await {
            Ok(state) => adopt::advice(
                &format!("haproxy_{}", self.kind.name),
                self.identity.name_of(planned),
                &id,
                &self.schema(),
                &state,
            ),
            Err(_) => format!(" Choose another name, or import it with the id {id:?}."),
        }
    }
}
