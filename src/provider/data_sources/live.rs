//! Data sources about the node as it runs now.

use crate::fleet::{Error, Node, ServerStatus};
use crate::plugin::{Attribute, Nesting, Schema, Type, Usage, Value};
use crate::provider::mapping::identity::id_attribute;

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

fn server(
    ServerStatus {
        stats,
        healthy,
        last_check,
    }: ServerStatus,
) -> Value {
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
                    computed(
                        "last_check",
                        Type::String,
                        "Its state and the result of its last check, in words.",
                    ),
                    computed("weight", Type::Number, "The weight in effect."),
                    computed("sessions", Type::Number, "Its sessions now."),
                    computed("queued", Type::Number, "Requests that wait for it now."),
                    computed(
                        "total_sessions",
                        Type::Number,
                        "Its sessions since the last reload.",
                    ),
                ];
                let attributes = vec![
                    Attribute::new(
                        "name",
                        Type::String,
                        Usage::Required,
                        "The name of a backend or a listen section.",
                    ),
                    computed(
                        "healthy_count",
                        Type::Number,
                        "How many of its servers are healthy.",
                    ),
                    computed(
                        "servers",
                        Type::Nested(Nesting::Map, server),
                        "The running servers, by name.",
                    ),
                ];
                (
                    "The health and the sessions of a backend's servers, for `check` blocks. Needs a runtime socket. \
                     With several nodes, a server is healthy if it is so on all, and its sessions are added up.",
                    attributes,
                )
            }
            Live::Info => {
                let attributes = vec![
                    computed(
                        "api_version",
                        Type::String,
                        "The version of the Data Plane API.",
                    ),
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
                    computed(
                        "version",
                        Type::Number,
                        "The API's version number for it, which each commit raises.",
                    ),
                ];
                ("The configuration file as it is on disk.", attributes)
            }
        };
        attributes.push(id_attribute("The address of the node, or of the first."));
        Schema {
            description: description.into(),
            attributes,
        }
    }

    /// The part of an answer on which nodes should agree. Each counts its own sessions and commits.
    pub fn comparable(self, state: &Value) -> Value {
        let health = |(name, server): (&str, &Value)| {
            (
                name.to_owned(),
                ["healthy", "weight"]
                    .map(|name| (name, server.get(name).clone()))
                    .into_iter()
                    .collect(),
            )
        };
        let text = state
            .get("raw")
            .as_str()
            .unwrap_or_default()
            .lines()
            .filter(|line| !line.starts_with("# _"));
        match self {
            Live::BackendStatus => Value::from_iter([(
                "servers",
                state.get("servers").entries().map(health).collect(),
            )]),
            Live::Info => ["api_version", "haproxy_version"]
                .map(|name| (name, state.get(name).clone()))
                .into_iter()
                .collect(),
            Live::Configuration => {
                Value::from_iter([("raw", text.collect::<Vec<_>>().join("\n").into())])
            }
        }
    }

    /// Adds another node's status to `total`. A server is healthy only if it is so on both, and its counts add up.
    pub fn add_status(total: &mut Value, other: &Value) {
        let Some(Value::Object(servers)) = total.get_mut("servers") else {
            return;
        };
        for (name, server) in servers.iter_mut() {
            let other = other.get("servers").get(name);
            if server.get("healthy").is_true() && !other.get("healthy").is_true() {
                server.set("healthy", Value::Bool(false));
                ["status", "last_check"]
                    .into_iter()
                    .for_each(|name| server.set(name, other.get(name).clone()));
            }
            for name in ["sessions", "queued", "total_sessions"] {
                if let (Value::Int(own), Value::Int(theirs)) = (server.get(name), other.get(name)) {
                    server.set(name, Value::Int(own.saturating_add(*theirs)));
                }
            }
        }
        let healthy = servers
            .values()
            .map(|server| u64::from(server.get("healthy").is_true()))
            .sum();
        total.set("healthy_count", count(healthy));
    }

    pub async fn read(self, node: &Node, config: &Value) -> Result<Value, Error> {
        let mut state = config.clone();
        state.set("id", node.name());
        match self {
            Live::BackendStatus => {
                let servers = node
                    .status(config.get("name").as_str().unwrap_or_default())
                    .await?;
                state.set(
                    "healthy_count",
                    count(
                        servers
                            .iter()
                            .map(|(_, server)| u64::from(server.healthy))
                            .sum(),
                    ),
                );
                state.set(
                    "servers",
                    servers
                        .into_iter()
                        .map(|(name, status)| (name, server(status)))
                        .collect::<Value>(),
                );
            }
            Live::Info => {
                let (api, haproxy) = node.versions().await?;
                state.set("api_version", api);
                state.set("haproxy_version", haproxy.map_or(Value::Null, Value::from));
            }
            Live::Configuration => {
                let (text, version) = node.config().raw().await?;
                state.set("raw", text);
                state.set("version", count(version));
            }
        }
        Ok(state)
    }
}
