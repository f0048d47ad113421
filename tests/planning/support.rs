//! Calls the provider as Terraform would, and writes its answers as text.

use futures_util::FutureExt;
use serde_json::Value as Json;
use terraform_provider_haproxy::plugin::{Diagnostics, Instance, Plan, Provider, Usage, Value};
use terraform_provider_haproxy::provider::HaproxyProvider;

/// The string that stands for an unknown value in a test's JSON.
const UNKNOWN: &str = "?";

pub fn value(json: Json) -> Value {
    match json {
        Json::String(text) if text == UNKNOWN => Value::Unknown,
        Json::Array(list) => Value::List(list.into_iter().map(value).collect()),
        Json::Object(object) => object
            .into_iter()
            .map(|(name, json)| (name, value(json)))
            .collect(),
        other => other.into(),
    }
}

fn show(value: &Value) -> String {
    match value {
        Value::Unknown => "(unknown)".into(),
        Value::List(list) => format!("[{}]", Vec::from_iter(list.iter().map(show)).join(", ")),
        Value::Object(_) => {
            let set = value.entries().filter(|(_, value)| !value.is_null());
            let entries = set.map(|(name, value)| format!("{name} = {}", show(value)));
            format!("{{{}}}", Vec::from_iter(entries).join(", "))
        }
        other => Json::from(other).to_string(),
    }
}

fn show_report(report: &Diagnostics) -> String {
    let lines = report.0.iter().map(|one| {
        format!(
            "{:?} at `{}`: {}: {}\n",
            one.severity, one.path, one.summary, one.detail
        )
    });
    lines.collect()
}

pub fn validate(type_name: &str, config: Json) -> String {
    let mut report = Diagnostics::default();
    HaproxyProvider::default().validate_resource(type_name, &value(config), &mut report);
    show_report(&report)
}

/// One resource in a state.
pub struct Resource {
    type_name: String,
    prior: Instance,
}

impl Resource {
    pub fn absent(type_name: &str) -> Resource {
        Resource::stored(type_name, Json::Null, "")
    }

    pub fn stored(type_name: &str, state: Json, private: &str) -> Resource {
        let prior = Instance {
            state: value(state),
            private: private.into(),
        };
        Resource {
            type_name: type_name.into(),
            prior,
        }
    }

    /// The resource as a create of `config` leaves it, with `"chosen"` for what the node decides.
    pub fn created(type_name: &str, config: Json) -> Resource {
        let mut resource = Resource::absent(type_name);
        let (plan, report) = resource.run_plan(config);
        assert_eq!(show_report(&report), "");
        let settle = |value: &Value| {
            if value.is_known() {
                value.clone()
            } else {
                "chosen".into()
            }
        };
        resource.prior = Instance {
            state: plan
                .state
                .entries()
                .map(|(name, value)| (name, settle(value)))
                .collect(),
            private: br#"{"haproxy":1}"#.into(),
        };
        resource
    }

    fn run_plan(&self, config: Json) -> (Plan, Diagnostics) {
        let (provider, config) = (HaproxyProvider::default(), value(config));
        // Terraform proposes the prior value for a computed attribute that is not configured.
        let mut proposed = config.clone();
        for attribute in &provider.schemas().resources[&self.type_name].attributes {
            let is_computed = matches!(attribute.usage, Usage::Computed | Usage::Defaulted);
            let prior = self.prior.state.get(&attribute.name);
            if is_computed && config.get(&attribute.name).is_null() && !prior.is_null() {
                proposed.set(&attribute.name, prior.clone());
            }
        }
        let mut report = Diagnostics::default();
        let plan = provider.plan(&self.type_name, &self.prior, &config, proposed, &mut report);
        (plan.now_or_never().expect("the plan waits for I/O"), report)
    }

    /// Plans `config`. The text is the action, each attribute that changes, and the diagnostics.
    pub fn plan(&self, config: Json) -> String {
        let (Plan { state, .. }, report) = self.run_plan(config);
        let prior = &self.prior.state;
        if report.has_errors() {
            return show_report(&report);
        } else if prior.is_null() {
            return format!("create {}\n{}", show(&state), show_report(&report));
        }
        let names = state.entries().chain(prior.entries()).map(|(name, _)| name);
        let mut changes = String::new();
        for name in std::collections::BTreeSet::from_iter(names) {
            let (old, new) = (show(prior.get(name)), show(state.get(name)));
            if old != new {
                changes += &format!("  {name}: {old} -> {new}\n");
            }
        }
        let action = if changes.is_empty() {
            "no change"
        } else {
            "update"
        };
        format!("{action}\n{changes}{}", show_report(&report))
    }
}
