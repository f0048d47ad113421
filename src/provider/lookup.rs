//! Data sources: one object of a kind, or all of them.

use std::collections::BTreeMap;

use super::decode::Reading;
use super::identity;
use super::session::{Session, path_of_name};
use super::surface::Surface;
use crate::catalog::{self, BACKEND, FRONTEND, Layout, SERVER};
use crate::fleet::Error;
use crate::plugin::{Attribute, Diagnostics, Nesting, Schema, Type, Usage, Value};

pub struct Lookup {
    surface: Surface,
    /// For a list, the attribute that holds its objects.
    plural: Option<String>,
}

/// Every data source, by type name.
pub fn all() -> BTreeMap<String, Lookup> {
    let singles = catalog::kinds().map(|kind| (kind, None));
    let lists = [&*BACKEND, &*FRONTEND, &*SERVER].map(|kind| (kind, Some(format!("{}s", kind.keyword))));
    let lookup = |(kind, plural): (&'static catalog::Kind, Option<String>)| {
        (
            format!("haproxy_{}", plural.as_deref().unwrap_or(kind.keyword)),
            Lookup { surface: Surface::of(kind), plural },
        )
    };
    singles.into_iter().chain(lists).map(lookup).collect()
}

impl Lookup {
    pub fn schema(&self) -> Schema {
        let kind = self.surface.kind;
        let mut attributes = identity::parent_attributes(kind);
        let mut fields = self.surface.schema(Usage::Computed);
        let Some(plural) = &self.plural else {
            attributes.extend(
                [identity::id_attribute("The name."), identity::name_attribute(kind)].into_iter().chain(fields),
            );
            return Schema {
                description: format!("Looks up one {}, with all its settings.", kind.keyword),
                attributes,
            };
        };
        drop_secrets(&mut fields);
        let (scope, order) =
            if attributes.is_empty() { ("", "sorted") } else { (" of one section", "in the file's order") };
        attributes.extend([
            identity::id_attribute("What was listed."),
            Attribute::new("names", Type::List(Type::String.into()), Usage::Computed, format!("Their names, {order}.")),
            Attribute::new(
                plural,
                Type::Nested(Nesting::Map, fields),
                Usage::Computed,
                "Their settings, by name. Secrets are left out.",
            ),
        ]);
        Schema { description: format!("Lists the {plural}{scope}."), attributes }
    }

    pub fn validate(&self, config: &Value, report: &mut Diagnostics) {
        identity::validate(self.surface.kind, config, report);
    }

    pub async fn read(&self, session: &Session, config: &Value, report: &mut Diagnostics) -> Option<Value> {
        let kind = self.surface.kind;
        let mut identity = config.clone();
        identity::default_parent_type(kind, config, &mut identity);
        let has_parent = matches!(kind.layout, Layout::Line { .. });
        let failed = |error| session.fail(&error, |place| path_of_name(place, has_parent), "", report);
        let mut state = self.fetch(session, &identity, has_parent).await.map_err(failed).ok()?;
        identity::copy(&identity, &mut state);
        Some(state)
    }

    async fn fetch(&self, session: &Session, identity: &Value, has_parent: bool) -> Result<Value, Error> {
        let (node, kind) = (session.fleet.reader(), self.surface.kind);
        let Some(plural) = &self.plural else {
            let mut state =
                self.surface.decode(&node.find(&identity::key_of(kind, identity)).await?, Reading::Everything);
            state.set("id", identity.get("name").clone());
            return Ok(state);
        };
        let (id, objects) = match has_parent {
            true => (identity::import_id(identity), node.lines(kind, &identity::parent_of(identity)).await?),
            false => (plural.clone(), node.sections(kind).await?),
        };
        let names = Value::List(objects.iter().map(|(name, _)| name.as_str().into()).collect());
        let objects = objects
            .into_iter()
            .map(|(name, object)| (name, self.surface.decode(&object, Reading::Everything)))
            .collect();
        Ok(Value::from_iter([("id", id.into()), ("names", names), (plural.as_str(), objects)]))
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
