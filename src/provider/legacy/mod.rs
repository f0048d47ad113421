//! Configurations and states of SepehrImanian/haproxy 0.0.4 to 0.0.7.
//!
//! The engine sees only what a value means today. This module translates on the way in, and gives Terraform back the
//! user's own spelling on the way out.

mod bind;
mod blocks;
mod global;
pub mod lookups;
mod zeros;

use async_trait::async_trait;

use self::zeros::Origin;
use crate::catalog::{BACKEND, BIND, GLOBAL, Kind};
use crate::config::Place;
use crate::fleet::{Error, Fields, Node, Outcome, Rollout};
use crate::plugin::{Attribute, Diagnostics, Instance, Path, Plan, Schema, Usage, Value};
use crate::provider::mapping::encode::Limited;
use crate::provider::mapping::identity;
use crate::provider::ours;
use crate::provider::problems::or_fail;
use crate::provider::resources::object::Single;
use crate::provider::resources::resource::Resource;

/// The one top-level attribute that had a default, so that every backend's state holds it.
const CHECK_CACHE: &str = "check_cache";

/// Adds what only the old provider has to a resource's attributes.
pub fn amend_schema(kind: &Kind, attributes: &mut Vec<Attribute>) {
    if kind.name == GLOBAL.name {
        global::amend_schema(attributes);
    } else if kind.name == BACKEND.name {
        // Only a computed attribute can keep the old default where the configuration has nothing.
        attributes
            .iter_mut()
            .filter(|own| own.name == CHECK_CACHE)
            .for_each(|own| own.usage = Usage::Defaulted);
        blocks::amend_schema(attributes);
    }
}

/// A resource of the engine that also takes the old provider's values.
pub struct Compatible(pub Single);

impl Compatible {
    fn kind(&self) -> &'static Kind {
        self.0.kind()
    }

    /// Whether values of this kind can need translating even on an object that this provider made.
    fn has_old_spellings(&self) -> bool {
        [GLOBAL.name, BIND.name].contains(&self.kind().name) || blocks::exist_on(self.kind())
    }

    /// `value` without the spellings that only the old provider gave a meaning to.
    fn modern(&self, value: &Value, report: &mut Diagnostics) -> Value {
        let mut value = value.clone();
        if self.kind().name == GLOBAL.name {
            global::drop_inert(&mut value, report);
        } else if self.kind().name == BIND.name {
            bind::unpack(&mut value, report);
        }
        value
    }

    /// What the engine is to see of a state or a plan.
    fn effective(&self, value: &Value, origin: &Origin, unset: &[String], live: &Fields) -> Value {
        let mut value = self.modern(value, &mut Diagnostics::default());
        unset.iter().for_each(|name| value.set(name, Value::Null));
        if *origin != Origin::Ours {
            blocks::drop_zeros(self.kind(), &mut value);
        }
        blocks::keep_one(self.kind(), &mut value, live);
        value
    }

    /// The object as the node has it, if one of `values` cannot be understood without that.
    async fn live(&self, node: &Node, values: &[&Value], origin: &Origin) -> Result<Fields, Error> {
        let needs_it = |value: &&&Value| {
            blocks::has_several(self.kind(), value)
                || (*origin != Origin::Ours && escaped(value).next().is_some())
        };
        let Some(value) = values.iter().find(needs_it) else {
            return Ok(Fields::new());
        };
        Ok(node
            .config()
            .get(&identity::key_of(self.kind(), value), &|_| false)
            .await?
            .unwrap_or_default())
    }

    async fn refresh(&self, node: &Node, prior: &Instance) -> Result<Value, Error> {
        let origin = Origin::of(prior);
        if origin == Origin::Ours && !self.has_old_spellings() {
            return self.0.read(node, &prior.state).await;
        }
        let live = self.live(node, &[&prior.state], &origin).await?;
        let mut sent = self.effective(
            &prior.state,
            &origin,
            &origin.unset(self.kind(), &prior.state),
            &live,
        );
        if origin != Origin::Ours {
            // The old provider pasted text into the file, so its backslashes and quotes were HAProxy's syntax.
            let pasted = |(name, text): &(&str, &str)| {
                live.get(*name).is_some_and(|written| written == text)
            };
            escaped(&prior.state)
                .filter(pasted)
                .for_each(|(name, _)| sent.set(name, Value::Null));
        }
        let refreshed = self.0.read(node, &sent).await?;
        if refreshed.is_null() {
            return Ok(refreshed);
        }
        let mut state = prior.state.clone();
        if origin == Origin::Untouched {
            blocks::drop_fillers(self.kind(), &mut state);
        }
        carry_over(&sent, &refreshed, &mut state);
        if self.kind().name == BIND.name {
            bind::repack(&prior.state, &sent, &refreshed, &mut state);
        }
        Ok(state)
    }
}

#[async_trait]
impl Resource for Compatible {
    fn schema(&self) -> Schema {
        self.0.schema()
    }

    fn validate(&self, config: &Value, report: &mut Diagnostics) {
        if !self.has_old_spellings() {
            return self.0.validate(config, report);
        }
        let config = self.modern(config, report);
        self.0.validate(&config, report);
    }

    async fn read(&self, node: &Node, prior: &Instance) -> Result<Instance, Error> {
        Ok(Instance {
            state: self.refresh(node, prior).await?,
            private: prior.private.clone(),
        })
    }

    fn plan(
        &self,
        prior: &Instance,
        config: &Value,
        mut proposed: Value,
        report: &mut Diagnostics,
    ) -> (Plan, Vec<Limited>) {
        let (kind, origin) = (self.kind(), Origin::of(prior));
        if kind.name == BACKEND.name && config.get(CHECK_CACHE).is_null() {
            let is_old_default = origin
                .unset(kind, &prior.state)
                .iter()
                .any(|name| name == CHECK_CACHE);
            proposed.set(
                CHECK_CACHE,
                if is_old_default {
                    Value::Bool(false)
                } else {
                    Value::Null
                },
            );
        }
        blocks::plan(kind, &prior.state, config, &mut proposed);
        let (plan, mut limited) = self.0.plan(&prior.state, config, proposed);
        if kind.name == GLOBAL.name {
            limited.retain(|limited| !global::is_inert(&limited.name));
        }
        if origin != Origin::Ours && plan.replace.is_empty() && plan.state != prior.state {
            origin.warn_of_new_zeros(kind, &prior.state, &plan.state, report);
            blocks::warn_of_new_check(&prior.state, &plan.state, report);
        }
        (plan, limited)
    }

    async fn rollout(
        &self,
        node: &Node,
        prior: &Instance,
        planned: &Value,
        report: &mut Diagnostics,
    ) -> Rollout {
        let origin = Origin::of(prior);
        if planned.is_null() || (origin == Origin::Ours && !self.has_old_spellings()) {
            return self.0.rollout(node, &prior.state, planned, report).await;
        }
        let live = or_fail(
            node,
            self.live(node, &[&prior.state, planned], &origin).await,
            report,
        )
        .unwrap_or_default();
        let old = self.effective(
            &prior.state,
            &origin,
            &origin.unset(self.kind(), &prior.state),
            &live,
        );
        let new = self.effective(
            planned,
            &origin,
            &origin.still_unset(self.kind(), &prior.state, planned),
            &live,
        );
        self.0.rollout(node, &old, &new, report).await
    }

    fn applied(&self, prior: &Instance, planned: &Value, outcome: &Outcome) -> Instance {
        let private = match Origin::of(prior) {
            Origin::Ours => prior.private.clone(),
            origin => zeros::record(&origin.still_unset(self.kind(), &prior.state, planned)),
        };
        Instance {
            state: self.0.applied(&prior.state, planned, outcome),
            private,
        }
    }

    fn locate(&self, place: &Place) -> Path {
        self.0.locate(place)
    }

    async fn adoption(&self, node: &Node, planned: &Value) -> String {
        self.0.adoption(node, planned).await
    }

    async fn import(&self, node: &Node, id: &str, report: &mut Diagnostics) -> Option<Instance> {
        self.0.import(node, id, report).await.map(ours)
    }
}

/// The attributes whose text would mean something else if it were quoted.
fn escaped(value: &Value) -> impl Iterator<Item = (&str, &str)> {
    let texts = value
        .entries()
        .filter_map(|(name, value)| Some((name, value.as_str()?)));
    texts.filter(|(_, text)| text.contains(['\\', '"', '\'']))
}

/// Makes in `value` the changes that the engine made from `sent` to `answer`.
fn carry_over(sent: &Value, answer: &Value, value: &mut Value) {
    for (name, new) in answer
        .entries()
        .filter(|(name, new)| sent.get(name) != *new)
    {
        value.set(name, new.clone());
    }
}
