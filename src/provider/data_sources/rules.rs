//! `data "haproxy_rules"`.

use async_trait::async_trait;

use super::data_source::{DataSource, Question, lookup_schema};
use crate::fleet::Error;
use crate::plugin::{Diagnostics, Schema, Usage, Value};
use crate::provider::mapping::decode::Reading;
use crate::provider::mapping::identity::Identity;
use crate::provider::resources::rules::{IDENTITY, list_attributes, read_section};

pub struct RulesLookup;

#[async_trait]
impl DataSource for RulesLookup {
    fn schema(&self) -> Schema {
        let description = "Every ACL and rule of a section, whoever owns it.";
        lookup_schema(
            description,
            IDENTITY.without_name(),
            list_attributes(Usage::Computed),
        )
    }

    fn naming(&self) -> Option<Identity> {
        Some(IDENTITY.without_name())
    }

    async fn ask(&self, question: Question<'_>, report: &mut Diagnostics) -> Result<Value, Error> {
        let Question {
            node,
            config,
            reading,
        } = question;
        let reading = reading.unwrap_or(Reading::ForImport(node.api_line().await?));
        let mut values = read_section(node, config, reading, report).await?;
        IDENTITY.without_name().copy(config, &mut values);
        Ok(values)
    }
}
