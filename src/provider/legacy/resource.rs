//! A resource of the catalog that also takes the old provider's configurations and states.

use async_trait::async_trait;

use super::old_kinds::{OldKind, Quirk};
use super::{bind, blocks, global, zeros};
use crate::config::Place;
use crate::config::audience::Route;
use crate::fleet::{Error, Fields, Item, Node, Outcome, Rollout};
use crate::plugin::{Diagnostics, Path, Schema, Usage, Value};
use crate::provider::mapping::identity::{self, Identity};
use crate::provider::problems::or_fail;
use crate::provider::resources::catalog_resource::CatalogResource;
use crate::provider::resources::resource::{Relocation, Resource, ResourcePlan};
use crate::provider::state::private::{Origin, ResourceState};

/// The one top-level attribute that had a default, so that every backend's state holds it.
const CHECK_CACHE: &str = "check_cache";

/// Translates values on their way to a [`CatalogResource`], and restores the user's spelling after.
pub struct LegacyResource {
    old: &'static OldKind,
    inner: CatalogResource,
}

impl LegacyResource {
    pub(super) fn new(old: &'static OldKind) -> LegacyResource {
        LegacyResource {
            old,
            inner: CatalogResource::new(old.kind),
        }
    }

    fn needs_translation(&self, prior: &ResourceState) -> bool {
        self.old.quirk.is_some() || !prior.private.origin.is_this_provider()
    }

    /// `values` without the attributes that have no effect, and with packed options unpacked.
    fn without_quirks(&self, values: &Value, report: &mut Diagnostics) -> Value {
        let mut values = values.clone();
        match self.old.quirk {
            Some(Quirk::InertAttributes) => global::drop_inert(&mut values, report),
            Some(Quirk::PackedOptions) => bind::unpack(&mut values, report),
            _ => {}
        }
        values
    }

    /// What the inner resource is to see of a state or a plan.
    fn translate(&self, values: &Value, origin: &Origin, unset: &[String], live: &Fields) -> Value {
        let mut values = self.without_quirks(values, &mut Diagnostics::default());
        for name in unset {
            values.set(name, Value::Null);
        }
        if !origin.is_this_provider() {
            blocks::drop_zeros(self.old, &mut values);
        }
        blocks::keep_one(self.old, &mut values, live);
        values
    }

    fn translate_prior(&self, prior: &ResourceState, live: &Fields) -> ResourceState {
        let origin = &prior.private.origin;
        let unset = zeros::unset(self.old, origin, &prior.values);
        prior.with_values(self.translate(&prior.values, origin, &unset, live))
    }

    /// The object as the node has it, if one of `all_values` cannot be understood without that.
    async fn read_if_needed(
        &self,
        node: &Node,
        all_values: &[&Value],
        origin: &Origin,
    ) -> Result<Fields, Error> {
        let is_ambiguous = |values: &Value| {
            let may_be_pasted = !origin.is_this_provider() && escaped(values).next().is_some();
            may_be_pasted || blocks::has_several(self.old, values)
        };
        let Some(values) = all_values.iter().find(|values| is_ambiguous(values)) else {
            return Ok(Fields::new());
        };
        let key = identity::key_of(self.old.kind, values);
        let live = node.config().get(&key, &|_| false).await?;
        Ok(live.unwrap_or_default())
    }
}

#[async_trait]
impl Resource for LegacyResource {
    fn schema(&self) -> Schema {
        let mut schema = self.inner.schema();
        if self.old.has(Quirk::InertAttributes) {
            global::amend_schema(&mut schema.attributes);
        }
        if self.old.has(Quirk::RepeatedBlocksAndDefaults) {
            // Only a computed attribute can keep the old default where the configuration has none.
            for attribute in &mut schema.attributes {
                if attribute.name == CHECK_CACHE {
                    attribute.usage = Usage::Defaulted;
                }
            }
            blocks::amend_schema(&mut schema.attributes);
        }
        schema
    }

    fn validate(&self, config: &Value, report: &mut Diagnostics) {
        if self.old.quirk.is_none() {
            return self.inner.validate(config, report);
        }
        let config = self.without_quirks(config, report);
        self.inner.validate(&config, report);
    }

    fn plan(
        &self,
        prior: &ResourceState,
        config: &Value,
        mut proposed: Value,
        report: &mut Diagnostics,
    ) -> ResourcePlan {
        let origin = &prior.private.origin;
        if self.old.has(Quirk::RepeatedBlocksAndDefaults) && config.get(CHECK_CACHE).is_null() {
            let unset = zeros::unset(self.old, origin, &prior.values);
            let has_old_default = unset.iter().any(|name| name == CHECK_CACHE);
            let value = if has_old_default {
                Value::Bool(false)
            } else {
                Value::Null
            };
            proposed.set(CHECK_CACHE, value);
        }
        blocks::plan(self.old, &prior.values, config, &mut proposed);
        let mut plan = self.inner.plan(prior, config, proposed, report);
        if self.old.has(Quirk::InertAttributes) {
            plan.limited
                .retain(|limited| !global::is_inert(&limited.name));
        }
        let is_update = !prior.values.is_null() && plan.values != prior.values;
        if is_update && !origin.is_this_provider() {
            zeros::warn_of_new_zeros(self.old, prior, &plan.values, report);
            blocks::warn_of_new_check(&prior.values, &plan.values, report);
        }
        plan
    }

    fn identity(&self) -> Option<Identity> {
        self.inner.identity()
    }

    fn items(&self, values: &Value) -> Vec<Item> {
        self.inner.items(values)
    }

    fn parked_items(&self, values: &Value) -> Vec<Item> {
        self.inner.parked_items(values)
    }

    fn addresses(&self, values: &Value) -> Vec<String> {
        self.inner.addresses(values)
    }

    fn routes<'a>(&self, values: &'a Value) -> Vec<&'a str> {
        self.inner.routes(values)
    }

    fn audiences(&self, values: &Value) -> Vec<Route> {
        self.inner.audiences(values)
    }

    fn relocation(&self, prior: &Value, planned: &Value) -> Relocation {
        self.inner.relocation(prior, planned)
    }

    async fn take_over(
        &self,
        node: &Node,
        prior: &ResourceState,
        planned: &Value,
        items: &[Item],
    ) -> Result<ResourceState, Error> {
        self.inner.take_over(node, prior, planned, items).await
    }

    async fn read(&self, node: &Node, prior: &ResourceState) -> Result<ResourceState, Error> {
        if !self.needs_translation(prior) {
            return self.inner.read(node, prior).await;
        }
        let origin = &prior.private.origin;
        let live = self.read_if_needed(node, &[&prior.values], origin).await?;
        let mut sent = self.translate_prior(prior, &live);
        if !origin.is_this_provider() {
            // The old provider pasted text into the file, where its backslashes and quotes are
            // HAProxy's syntax. Text that still stands there as it was pasted has not drifted.
            for (name, text) in escaped(&prior.values) {
                if live.get(name).is_some_and(|written| written == text) {
                    sent.values.set(name, Value::Null);
                }
            }
        }
        let refreshed = self.inner.read(node, &sent).await?;
        if refreshed.values.is_null() {
            return Ok(refreshed);
        }
        let mut values = prior.values.clone();
        if *origin == Origin::OldProvider {
            blocks::drop_fillers(self.old, &mut values);
        }
        carry_over(&sent.values, &refreshed.values, &mut values);
        if self.old.has(Quirk::PackedOptions) {
            bind::repack(&prior.values, &sent.values, &refreshed.values, &mut values);
        }
        Ok(refreshed.with_values(values))
    }

    async fn rollout(
        &self,
        node: &Node,
        prior: &ResourceState,
        planned: &Value,
        report: &mut Diagnostics,
    ) -> Rollout {
        if planned.is_null() || !self.needs_translation(prior) {
            return self.inner.rollout(node, prior, planned, report).await;
        }
        let origin = &prior.private.origin;
        let live = self
            .read_if_needed(node, &[&prior.values, planned], origin)
            .await;
        let live = or_fail(node, live, report).unwrap_or_default();
        let unset = zeros::still_unset(self.old, prior, planned);
        let planned = self.translate(planned, origin, &unset, &live);
        let prior = self.translate_prior(prior, &live);
        self.inner.rollout(node, &prior, &planned, report).await
    }

    fn applied(&self, prior: &ResourceState, planned: &Value, outcome: &Outcome) -> ResourceState {
        let mut applied = self.inner.applied(prior, planned, outcome);
        if !prior.private.origin.is_this_provider() {
            applied.private.origin =
                Origin::UpdatedSince(zeros::still_unset(self.old, prior, planned));
        }
        applied
    }

    fn locate(&self, place: &Place) -> Path {
        self.inner.locate(place)
    }

    async fn adoption(&self, node: &Node, planned: &Value) -> String {
        self.inner.adoption(node, planned).await
    }

    async fn import(
        &self,
        node: &Node,
        id: &str,
        report: &mut Diagnostics,
    ) -> Option<ResourceState> {
        self.inner.import(node, id, report).await
    }
}

/// The attributes whose text would mean something else if it were quoted.
fn escaped(value: &Value) -> impl Iterator<Item = (&str, &str)> {
    let texts = value
        .entries()
        .filter_map(|(name, value)| Some((name, value.as_str()?)));
    texts.filter(|(_, text)| text.contains(['\\', '"', '\'']))
}

/// Makes in `value` the changes that the inner resource made from `sent` to `answer`.
fn carry_over(sent: &Value, answer: &Value, value: &mut Value) {
    for (name, new) in answer
        .entries()
        .filter(|(name, new)| sent.get(name) != *new)
    {
        value.set(name, new.clone());
    }
}
