//! `data "haproxy_info"`: the versions that a node runs.

use async_trait::async_trait;

use super::data_source::{DataSource, Question, computed, node_schema};
use crate::fleet::Error;
use crate::plugin::{Diagnostics, Schema, Type, Value};

pub struct Info;

#[async_trait]
impl DataSource for Info {
    fn schema(&self) -> Schema {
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
        node_schema("The versions of HAProxy and of its API.", attributes)
    }

    async fn ask(&self, question: Question<'_>, _: &mut Diagnostics) -> Result<Value, Error> {
        let Question { node, config, .. } = question;
        let (api, haproxy) = node.versions().await?;
        let mut values = config.clone();
        values.set("id", node.name());
        values.set("api_version", api);
        values.set("haproxy_version", haproxy.map_or(Value::Null, Value::from));
        Ok(values)
    }

    /// The `id` is left out, since it is each node's own address.
    fn comparable(&self, answer: &Value) -> Option<Value> {
        let versions =
            ["api_version", "haproxy_version"].map(|name| (name, answer.get(name).clone()));
        Some(Value::from_iter(versions))
    }
}
