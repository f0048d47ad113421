//! The data source for one object of any kind of the catalog, such as `data "haproxy_backend"`.

use async_trait::async_trait;

use super::data_source::{DataSource, Question, lookup_schema};
use crate::catalog::Kind;
use crate::fleet::Error;
use crate::plugin::{Diagnostics, Schema, Usage, Value};
use crate::provider::mapping::attribute_mapping::AttributeMapping;
use crate::provider::mapping::decode::Reading;
use crate::provider::mapping::identity::{self, Identity};
use crate::provider::problems::check_versions;
use crate::provider::resources::catalog_resource::kind_limit;

pub struct CatalogLookup(pub &'static Kind);

#[async_trait]
impl DataSource for CatalogLookup {
    fn schema(&self) -> Schema {
        let CatalogLookup(kind) = *self;
        let description = format!("Looks up a `{}`, with all its settings.", kind.keyword);
        let settings = AttributeMapping::of(kind).schema(Usage::Computed);
        lookup_schema(description, Identity::of(kind), settings)
    }

    fn naming(&self) -> Option<Identity> {
        Some(Identity::of(self.0))
    }

    async fn ask(&self, question: Question<'_>, report: &mut Diagnostics) -> Result<Value, Error> {
        let Question {
            node,
            config,
            reading,
        } = question;
        let CatalogLookup(kind) = *self;
        report
            .0
            .extend(check_versions(node, kind_limit(kind).as_slice()).await);
        let live = node.config().find(&identity::key_of(kind, config)).await?;
        let mut values =
            AttributeMapping::of(kind).decode(&live, reading.unwrap_or(Reading::Everything));
        // A singleton keeps this id. For any other kind, `copy` replaces it with the name.
        values.set("id", kind.name);
        Identity::of(kind).copy(config, &mut values);
        Ok(values)
    }
}
