//! The identity of each resource, and its list for `terraform query`.

use std::sync::LazyLock;

use crate::catalog::Layout;
use crate::fleet::{Error, Node};
use crate::plugin::{
    Attribute, Diagnostics, Discovery, Found, Identities, IdentitySchema, Path, Provider, Query,
    Schema, Type, Usage, Value,
};
use crate::provider::HaproxyProvider;
use crate::provider::export::inventory::{Item, Sort};
use crate::provider::export::{coverage, current_sections};
use crate::provider::problems::or_fail;

static IDENTITIES: LazyLock<Identities> = LazyLock::new(|| {
    Sort::all()
        .map(|sort| (sort.type_name(), schema(sort)))
        .collect()
});

fn sort_of(name: &str) -> Option<Sort> {
    Sort::all().find(|sort| sort.type_name() == name)
}

fn schema(sort: Sort) -> IdentitySchema {
    let text = |name: &str, usage, description: &str| {
        Attribute::new(name, Type::String, usage, description)
    };
    let mut attributes = match (sort, sort.naming()) {
        (Sort::Object(kind), _) if kind.layout == Layout::Singleton => {
            vec![text(
                "id",
                Usage::Required,
                &format!("Always `{}`.", kind.name),
            )]
        }
        (_, Some(naming)) => naming.attributes("Its name."),
        (Sort::MapEntry, _) => {
            vec![
                text("map", Usage::Required, "The map's name."),
                text("key", Usage::Required, "The key."),
            ]
        }
        _ => vec![text("name", Usage::Required, "The file's name.")],
    };
    let filter = |one: &Attribute| {
        text(
            &one.name,
            Usage::Optional,
            &format!("Lists only those with this `{}`.", one.name),
        )
    };
    let list = Schema {
        description: format!(
            "Finds all that can be imported as a `{}`.",
            sort.type_name()
        ),
        attributes: attributes.iter().map(filter).collect(),
    };
    attributes.extend(
        sort.selector()
            .map(|(name, description)| text(name, Usage::Optional, description)),
    );
    IdentitySchema { attributes, list }
}

async fn items(sort: Sort, node: &Node) -> Result<Vec<Item>, Error> {
    let (file, mut items) = (node.config().document().await?, sort.stored(node).await?);
    for section in current_sections(&file) {
        items.extend(sort.within(node, &file, section).await?);
    }
    Ok(items)
}

impl Discovery for HaproxyProvider {
    fn identities(&self) -> &Identities {
        &IDENTITIES
    }

    fn import_id(&self, name: &str, identity: &Value) -> String {
        sort_of(name)
            .map(|sort| sort.import_id(identity))
            .unwrap_or_default()
    }

    fn validate_list(&self, name: &str, config: &Value, report: &mut Diagnostics) {
        sort_of(name)
            .and_then(Sort::naming)
            .into_iter()
            .for_each(|naming| naming.validate(config, report));
    }

    async fn list(&self, name: &str, query: &Query, report: &mut Diagnostics) -> Vec<Found> {
        let (Some(sort), Some(session)) = (sort_of(name), self.require_session(report)) else {
            return Vec::new();
        };
        let node = session.fleet.canary();
        let mut items = or_fail(node, items(sort, node).await, report).unwrap_or_default();
        items.retain(|item| {
            query
                .config
                .entries()
                .all(|(name, value)| value.is_null() || item.identity.get(name) == value)
        });

        let mut found = Vec::new();
        for item in items {
            if found.len() == query.limit {
                let detail = format!(
                    "There are more than {} of {name}. Raise `limit` in the list block.",
                    query.limit
                );
                report.warning(Path::default(), "The list is not complete", detail);
                break;
            }
            let identity = item.identity.clone();
            let (id, mut problems) = (sort.import_id(&identity), Diagnostics::default());
            let state = self.import(name, &id, &mut problems).await.state;
            if !problems.has_errors() && sort.naming().is_some() {
                self.validate_resource(name, &state, &mut problems);
            }
            for attribute in coverage::unfaithful(&item, &state) {
                let detail = format!(
                    "`{attribute}` would not be written back as it is. The `export` command can adopt the rest."
                );
                problems.error(Path::default(), "", detail);
            }
            // A pool's id names every one of its servers.
            let display_name = if let Sort::Pool = sort {
                crate::provider::resources::servers::parent().import_id(&identity)
            } else {
                id
            };
            match problems.into_errors().next() {
                Some(error) => report.warning(
                    Path::default(),
                    format!("{name} {display_name} is not listed"),
                    error.detail,
                ),
                None => found.push(Found {
                    display_name,
                    identity,
                    state,
                }),
            }
        }
        found
    }
}
