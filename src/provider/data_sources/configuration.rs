//! `data "haproxy_configuration"`: the text of `haproxy.cfg`.

use async_trait::async_trait;

use super::data_source::{DataSource, Question, computed, count, node_schema};
use crate::config::bytes;
use crate::fleet::Error;
use crate::plugin::{Diagnostics, Schema, Type, Value};

pub struct Configuration;

#[async_trait]
impl DataSource for Configuration {
    fn schema(&self) -> Schema {
        let attributes = vec![
            computed("raw", Type::String, "The whole text of `haproxy.cfg`.").sensitive(),
            computed(
                "version",
                Type::Number,
                "The API's version number for it, which each commit raises.",
            ),
        ];
        node_schema("The configuration file as it is on disk.", attributes)
    }

    async fn ask(&self, question: Question<'_>, _: &mut Diagnostics) -> Result<Value, Error> {
        let Question { node, config, .. } = question;
        let (text, version) = node.config().raw().await?;
        let mut values = config.clone();
        values.set("id", node.name());
        values.set("raw", bytes::readable(&text));
        values.set("version", count(version));
        Ok(values)
    }

    /// Each node counts its own commits, in comments such as `# _version=7`, which are left out.
    fn comparable(&self, answer: &Value) -> Option<Value> {
        let text = answer.get("raw").as_str().unwrap_or_default();
        let lines: Vec<_> = text
            .lines()
            .filter(|line| !line.starts_with("# _"))
            .collect();
        Some(Value::from_iter([("raw", lines.join("\n").into())]))
    }
}
