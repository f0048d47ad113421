//! `data "haproxy_backend_status"`: the servers of a backend as HAProxy runs them now.

use async_trait::async_trait;

use super::data_source::{DataSource, Question, computed, count, node_schema};
use crate::catalog::BACKEND;
use crate::fleet::{Error, ServerStatus};
use crate::plugin::{Attribute, Diagnostics, Nesting, Schema, Type, Usage, Value};
use crate::provider::mapping::identity::Identity;

pub struct BackendStatus;

#[async_trait]
impl DataSource for BackendStatus {
    fn schema(&self) -> Schema {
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
        let description = "The health and the sessions of a backend's servers, for `check` blocks. Needs a runtime socket. \
                           With several nodes, a server is healthy if it is so on all, and its sessions are added up.";
        node_schema(description, attributes)
    }

    fn naming(&self) -> Option<Identity> {
        Some(Identity::of(&BACKEND))
    }

    async fn ask(&self, question: Question<'_>, _: &mut Diagnostics) -> Result<Value, Error> {
        let Question { node, config, .. } = question;
        let servers = node
            .status(config.get("name").as_str().unwrap_or_default())
            .await?;
        let healthy = servers
            .iter()
            .map(|(_, server)| u64::from(server.healthy))
            .sum();
        let servers = servers
            .into_iter()
            .map(|(name, status)| (name, server(status)));
        let mut values = config.clone();
        values.set("id", node.name());
        values.set("healthy_count", count(healthy));
        values.set("servers", servers.collect::<Value>());
        Ok(values)
    }

    /// Each node counts its own sessions, so only health and weight are compared.
    fn comparable(&self, answer: &Value) -> Option<Value> {
        let servers = answer.get("servers").entries().map(|(name, server)| {
            let compared = ["healthy", "weight"].map(|name| (name, server.get(name).clone()));
            (name, Value::from_iter(compared))
        });
        Some(Value::from_iter([("servers", servers.collect())]))
    }

    /// A server is healthy only if it is so on every node, and its counts add up.
    fn merge(&self, total: &mut Value, other: &Value) {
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
