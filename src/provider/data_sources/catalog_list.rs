//! The data sources that list the objects of a kind, such as `data "haproxy_backends"`.

use async_trait::async_trait;

use super::data_source::{DataSource, Question, computed, lookup_schema};
use crate::catalog::Kind;
use crate::fleet::Error;
use crate::plugin::{Attribute, Diagnostics, Nesting, Schema, Type, Usage, Value};
use crate::provider::mapping::attribute_mapping::AttributeMapping;
use crate::provider::mapping::decode::Reading;
use crate::provider::mapping::identity::Identity;

/// Lists every section of a kind, or every line of a kind in one section.
pub struct CatalogList(pub &'static Kind);

impl CatalogList {
    fn plural(&self) -> String {
        format!("{}s", self.0.name)
    }

    fn parent(&self) -> Identity {
        Identity::of(self.0).without_name()
    }
}

#[async_trait]
impl DataSource for CatalogList {
    fn schema(&self) -> Schema {
        let CatalogList(kind) = *self;
        let is_list_of_lines =
            |name: &str| kind.field(name).is_some_and(|field| field.rows.is_some());
        let mut settings = AttributeMapping::of(kind).schema(Usage::Computed);
        settings.retain(|attribute| !is_list_of_lines(&attribute.name));
        drop_secrets(&mut settings);
        let (scope, order) = if self.parent().has_parent() {
            (" of one section", "in the file's order")
        } else {
            ("", "sorted")
        };
        let attributes = [
            computed(
                "names",
                Type::List(Type::String.into()),
                &format!("Their names, {order}."),
            ),
            computed(
                &self.plural(),
                Type::Nested(Nesting::Map, settings),
                "Their settings, by name, without secrets and lists of lines.",
            ),
        ];
        let description = format!("Lists the {}{scope}.", self.plural());
        lookup_schema(description, self.parent(), attributes)
    }

    fn naming(&self) -> Option<Identity> {
        Some(self.parent())
    }

    async fn ask(&self, question: Question<'_>, _: &mut Diagnostics) -> Result<Value, Error> {
        let Question {
            node,
            config,
            reading,
        } = question;
        let (kind, parent) = (self.0, self.parent());
        let (id, objects) = if parent.has_parent() {
            let lines = node.config().lines(kind, &parent.parent_of(config)).await?;
            (parent.import_id(config), lines)
        } else {
            (self.plural(), node.config().sections(kind).await?)
        };
        let names = objects
            .iter()
            .map(|(name, _)| name.as_str().into())
            .collect();
        let mapping = AttributeMapping::of(kind);
        let reading = reading.unwrap_or(Reading::Everything);
        let settings = objects
            .into_iter()
            .map(|(name, fields)| (name, mapping.decode(&fields, reading)));
        let mut values = Value::from_iter([
            ("id".into(), id.into()),
            ("names".into(), Value::List(names)),
            (self.plural(), settings.collect()),
        ]);
        parent.copy(config, &mut values);
        Ok(values)
    }
}

/// One sensitive attribute would make the whole list unusable in an output or a `for_each`.
fn drop_secrets(attributes: &mut Vec<Attribute>) {
    attributes.retain(|attribute| !attribute.sensitive);
    for attribute in attributes {
        if let Type::Nested(_, inner) = &mut attribute.ty {
            drop_secrets(inner);
        }
    }
}
