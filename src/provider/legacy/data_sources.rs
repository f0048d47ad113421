//! What the old provider's data sources have, and ours would not.

use async_trait::async_trait;

use crate::catalog::Kind;
use crate::fleet::Error;
use crate::plugin::{Attribute, Diagnostics, Schema, Type, Usage, Value};
use crate::provider::data_sources::catalog_lookup::CatalogLookup;
use crate::provider::data_sources::data_source::{DataSource, Question};
use crate::provider::mapping::identity::{Identity, id_attribute};

const LABEL: &str = "name";

fn label() -> Attribute {
    Attribute::new(
        LABEL,
        Type::String,
        Usage::Optional,
        "Any label. It selects nothing.",
    )
}

/// A lookup that also takes the `name` that the old `data "haproxy_global"` required and ignored.
pub struct WithLabel(CatalogLookup);

impl WithLabel {
    pub(super) fn new(kind: &'static Kind) -> WithLabel {
        WithLabel(CatalogLookup(kind))
    }
}

#[async_trait]
impl DataSource for WithLabel {
    fn schema(&self) -> Schema {
        let mut schema = self.0.schema();
        schema.attributes.push(label());
        schema
    }

    fn naming(&self) -> Option<Identity> {
        self.0.naming()
    }

    async fn ask(&self, question: Question<'_>, report: &mut Diagnostics) -> Result<Value, Error> {
        let mut values = self.0.ask(question, report).await?;
        values.set(LABEL, question.config.get(LABEL).clone());
        Ok(values)
    }
}

/// `data "haproxy_health"`.
pub struct Health;

#[async_trait]
impl DataSource for Health {
    fn schema(&self) -> Schema {
        let about = "Whether the running HAProxy answers the API. False without a runtime socket.";
        let attributes = vec![
            label(),
            Attribute::new("health", Type::Bool, Usage::Computed, about),
            id_attribute("The label."),
        ];
        Schema {
            description: "Whether HAProxy is up.".into(),
            attributes,
        }
    }

    /// Asks HAProxy itself, since the API's `/health` says "unknown" without a status command.
    async fn ask(
        &self,
        Question { node, config, .. }: Question<'_>,
        _: &mut Diagnostics,
    ) -> Result<Value, Error> {
        let (_, haproxy) = node.versions().await?;
        let mut values = config.clone();
        values.set("id", config.get(LABEL).as_str().unwrap_or("health"));
        values.set("health", Value::Bool(haproxy.is_some()));
        Ok(values)
    }

    fn merge(&self, total: &mut Value, other: &Value) {
        if !other.get("health").is_true() {
            *total = other.clone();
        }
    }
}
