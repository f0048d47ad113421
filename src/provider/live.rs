//! Data sources about the node as it runs now.

use super::identity::id_attribute;
use super::session::Session;
use crate::fleet::{Error, ServerStatus};
use crate::plugin::{Attribute, Nesting, Schema, Type, Usage, Value};

#[derive(Clone, Copy)]
pub enum Live {
    BackendStatus,
    Info,
    Configuration,
}

fn computed(name: &str, ty: Type, description: &str) -> Attribute {
    Attribute::new(name, ty, Usage::Computed, description)
}

fn count(number: u64) -> Value {
    Value::Int(number.try_into().unwrap_or(i64::MAX))
}

fn server(ServerStatus { stats, healthy, last_check }: ServerStatus) -> Value {
    Value::from_iter([
        ("healthy", Value::Bool(healthy)),
        ("status", stats.status.into()),
        ("last_check", last_check.into()),
        ("weight", stats.weight.map_or(Value::Null, Value::Int)),
        ("sessions", count(stats.scur)),
        ("queued", count(stats.qcur)),
        ("total_sessions", count(stats.stot)),
    ])
}

impl Live {
    pub const ALL: [(&str, Live); 3] = [
        ("haproxy_backend_status", Live::BackendStatus),
        ("haproxy_info", Live::Info),
        ("haproxy_configuration", Live::Configuration),
    ];

    pub fn schema(self) -> Schema {
        let (description, mut attributes) = match self {
            Live::BackendStatus => {
                let server = vec![
                    computed(
                        "healthy",
                        Type::Bool,
                        "It has passed its check, or it runs none and is not in maintenance.",
                    ),
                    computed(
                        "status",
                        Type::String,
                        "HAProxy's word for its state, such as `UP`, `DOWN`, `MAINT` or `no check`.",
                    ),
                    computed("last_check", Type::String, "Its state and the result of its last check, in words."),
                    computed("weight", Type::Number, "The weight in effect."),
                    computed("sessions", Type::Number, "Its sessions now."),
                    computed("queued", Type::Number, "Requests that wait for it now."),
                    computed("total_sessions", Type::Number, "Its sessions since the last reload."),
                ];
                let attributes = vec![
                    Attribute::new("name", Type::String, Usage::Required, "The name of a backend or a listen section."),
                    computed("healthy_count", Type::Number, "How many of its servers are healthy."),
                    computed("servers", Type::Nested(Nesting::Map, server), "The running servers, by name."),
                ];
                (
                    "The health and the sessions of a backend's servers, for `check` blocks. Needs a runtime socket.",
                    attributes,
                )
            }
            Live::Info => {
                let attributes = vec![
                    computed("api_version", Type::String, "The version of the Data Plane API."),
                    computed(
                        "haproxy_version",
                        Type::String,
                        "The version of the running HAProxy. Null without a runtime socket.",
                    ),
                ];
                ("The versions of HAProxy and of its API.", attributes)
            }
            Live::Configuration => {
                let attributes = vec![
                    computed("raw", Type::String, "The whole text of `haproxy.cfg`.").sensitive(),
                    computed("version", Type::Number, "The API's version number for it, which each commit raises."),
                ];
                ("The configuration file as it is on disk.", attributes)
            }
        };
        attributes.push(id_attribute("The node's address."));
        Schema { description: description.into(), attributes }
    }

    pub async fn read(self, session: &Session, config: &Value) -> Result<Value, Error> {
        let node = session.fleet.reader();
        let mut state = config.clone();
        state.set("id", session.fleet.name());
        match self {
            Live::BackendStatus => {
                let servers = node.status(config.get("name").as_str().unwrap_or_default()).await?;
                state.set("healthy_count", count(servers.iter().map(|(_, server)| u64::from(server.healthy)).sum()));
                state.set(
                    "servers",
                    servers.into_iter().map(|(name, status)| (name, server(status))).collect::<Value>(),
                );
            }
            Live::Info => {
                let (api, haproxy) = node.versions().await?;
                state.set("api_version", api);
                state.set("haproxy_version", haproxy.map_or(Value::Null, Value::from));
            }
            Live::Configuration => {
                let (text, version) = node.raw().await?;
                state.set("raw", text);
                state.set("version", count(version));
            }
        }
        Ok(state)
    }
}
