//! A narrow `haproxy_server`, and nothing else.

use serde_json::json;
use terraform_provider_haproxy::plugin::{
    Attribute, Diagnostics, Discovery, Instance, Path, Plan, Provider, Schema, Schemas, Type, Usage, Value, lazy,
};

use crate::api::{Api, Operation, Place};

/// Each attribute's name, type and usage, and the API's name for it if it goes in the body.
const ATTRIBUTES: [(&str, Type, Usage, Option<&str>); 11] = [
    ("id", Type::String, Usage::Defaulted, None),
    ("parent_name", Type::String, Usage::Required, None),
    ("parent_type", Type::String, Usage::Required, None),
    ("name", Type::String, Usage::Required, Some("name")),
    ("address", Type::String, Usage::Required, Some("address")),
    ("port", Type::Number, Usage::Required, Some("port")),
    ("check", Type::Bool, Usage::Optional, Some("check")),
    ("send_proxy", Type::Bool, Usage::Optional, Some("send-proxy")),
    ("inter", Type::Number, Usage::Optional, Some("inter")),
    ("rise", Type::Number, Usage::Optional, Some("rise")),
    ("fall", Type::Number, Usage::Optional, Some("fall")),
];

pub struct Serial {
    api: Api,
    schemas: Schemas,
}

impl Serial {
    pub fn new(api: Api) -> Self {
        let attributes = ATTRIBUTES.map(|(name, ty, usage, _)| Attribute::new(name, ty, usage, "")).into();
        let resources = [("haproxy_server".to_owned(), lazy(|| Schema { attributes, ..Schema::default() }))].into();
        Self { api, schemas: Schemas { resources, ..Schemas::default() } }
    }

    async fn transact(&self, server: &Value, operation: Operation, report: &mut Diagnostics) {
        let text = |name| server.get(name).as_str().unwrap_or_default();
        let place = Place { parent_type: text("parent_type"), parent_name: text("parent_name"), name: text("name") };
        if let Err(error) = self.api.transact(&place, operation).await {
            report.error(Path::default(), "The transaction failed", format!("{error:#}"));
        }
    }
}

fn body(server: &Value) -> serde_json::Value {
    let fields = ATTRIBUTES.into_iter().filter_map(|(name, _, _, field)| {
        let value = match server.get(name) {
            Value::String(text) => json!(text),
            Value::Int(number) => json!(number),
            Value::Bool(true) => json!("enabled"),
            _ => return None,
        };
        Some((field?, value))
    });
    fields.collect()
}

impl Discovery for Serial {}

impl Provider for Serial {
    fn schemas(&self) -> &Schemas {
        &self.schemas
    }

    fn validate_provider(&self, _: &Value, _: &mut Diagnostics) {}

    fn configure(&self, _: &Value, _: &mut Diagnostics) {}

    fn validate_resource(&self, _: &str, _: &Value, _: &mut Diagnostics) {}

    fn validate_data_source(&self, _: &str, _: &Value, _: &mut Diagnostics) {}

    /// Checks only that the server exists.
    async fn read(&self, _: &str, prior: Instance, report: &mut Diagnostics) -> Instance {
        self.transact(&prior.state, Operation::Read, report).await;
        prior
    }

    async fn plan(&self, _: &str, prior: &Instance, _: &Value, mut state: Value, _: &mut Diagnostics) -> Plan {
        let renamed = !prior.state.is_null() && prior.state.get("name") != state.get("name");
        state.set("id", state.get("name").clone());
        Plan { state, replace: renamed.then(|| Path::to("name")).into_iter().collect() }
    }

    async fn apply(&self, _: &str, prior: Instance, planned: Value, report: &mut Diagnostics) -> Instance {
        let (server, operation) = match (&prior.state, &planned) {
            (server, Value::Null) => (server, Operation::Delete),
            (Value::Null, server) => (server, Operation::Create(body(server))),
            (_, server) => (server, Operation::Update(body(server))),
        };
        self.transact(server, operation, report).await;
        if report.has_errors() { prior } else { Instance { state: planned, ..prior } }
    }

    async fn import(&self, _: &str, _: &str, report: &mut Diagnostics) -> Instance {
        report.error(Path::default(), "No import", "The baseline cannot import.");
        Instance::default()
    }

    async fn read_data_source(&self, _: &str, config: Value, _: &mut Diagnostics) -> Value {
        config
    }

    fn stop(&self) {}
}
