//! A narrow `haproxy_server` and `haproxy_backend`, and nothing else.

use serde_json::json;
use terraform_provider_haproxy::plugin::{
    Attribute, Diagnostics, Discovery, Instance, Path, Plan, Provider, Schema, Schemas, Type,
    Usage, Value, lazy,
};

use crate::api::{Api, Operation, Place};

/// An attribute's name, type and usage, and the API's name for it if it goes in the body.
type Field = (&'static str, Type, Usage, Option<&'static str>);

const BACKEND: [Field; 3] = [
    ("id", Type::String, Usage::Defaulted, None),
    ("name", Type::String, Usage::Required, Some("name")),
    ("mode", Type::String, Usage::Optional, Some("mode")),
];

const SERVER: [Field; 11] = [
    ("id", Type::String, Usage::Defaulted, None),
    ("parent_name", Type::String, Usage::Required, None),
    ("parent_type", Type::String, Usage::Required, None),
    ("name", Type::String, Usage::Required, Some("name")),
    ("address", Type::String, Usage::Required, Some("address")),
    ("port", Type::Number, Usage::Required, Some("port")),
    ("check", Type::Bool, Usage::Optional, Some("check")),
    (
        "send_proxy",
        Type::Bool,
        Usage::Optional,
        Some("send-proxy"),
    ),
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
        let schema = |fields: Vec<Field>| {
            let attributes = fields
                .into_iter()
                .map(|(name, ty, usage, _)| Attribute::new(name, ty, usage, ""))
                .collect();
            lazy(|| Schema {
                attributes,
                ..Schema::default()
            })
        };
        let resources = [
            ("haproxy_backend".to_owned(), schema(BACKEND.into())),
            ("haproxy_server".to_owned(), schema(SERVER.into())),
        ]
        .into();
        Self {
            api,
            schemas: Schemas {
                resources,
                ..Schemas::default()
            },
        }
    }

    async fn transact(&self, object: &Value, operation: Operation, report: &mut Diagnostics) {
        let text = |name| object.get(name).as_str().unwrap_or_default();
        let place = if is_server(object) {
            Place::Server {
                parent_type: text("parent_type"),
                parent_name: text("parent_name"),
                name: text("name"),
            }
        } else {
            Place::Backend { name: text("name") }
        };
        if let Err(error) = self.api.transact(&place, operation).await {
            report.error(
                Path::default(),
                "The transaction failed",
                format!("{error:#}"),
            );
        }
    }
}

fn is_server(object: &Value) -> bool {
    !object.get("parent_name").is_null()
}

fn body(object: &Value) -> serde_json::Value {
    let fields: Vec<Field> = if is_server(object) {
        SERVER.into()
    } else {
        BACKEND.into()
    };
    let fields = fields.into_iter().filter_map(|(name, _, _, field)| {
        let value = match object.get(name) {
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

    /// Checks only that the object exists.
    async fn read(&self, _: &str, prior: Instance, report: &mut Diagnostics) -> Instance {
        self.transact(&prior.state, Operation::Read, report).await;
        prior
    }

    async fn plan(
        &self,
        _: &str,
        prior: &Instance,
        _: &Value,
        mut state: Value,
        _: &mut Diagnostics,
    ) -> Plan {
        let renamed = !prior.state.is_null() && prior.state.get("name") != state.get("name");
        state.set("id", state.get("name").clone());
        Plan {
            state,
            replace: renamed.then(|| Path::to("name")).into_iter().collect(),
            private: None,
        }
    }

    async fn apply(
        &self,
        _: &str,
        prior: Instance,
        planned: Value,
        report: &mut Diagnostics,
    ) -> Instance {
        let (object, operation) = match (&prior.state, &planned) {
            (object, Value::Null) => (object, Operation::Delete),
            (Value::Null, object) => (object, Operation::Create(body(object))),
            (_, object) => (object, Operation::Update(body(object))),
        };
        self.transact(object, operation, report).await;
        if report.has_errors() {
            prior
        } else {
            Instance {
                state: planned,
                ..prior
            }
        }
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
