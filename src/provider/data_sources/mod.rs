//! Data sources.

mod across;
mod listen;
pub mod live;

use crate::catalog::{BACKEND, FRONTEND, Kind, OBJECTS, SERVER};
use crate::fleet::{Error, Node};
use crate::plugin::{Attribute, Diagnostics, Nesting, Schema, Type, Usage, Value};
use crate::provider::data_sources::live::Live;
use crate::provider::legacy;
use crate::provider::mapping::attribute_mapping::AttributeMapping;
use crate::provider::mapping::decode::Reading;
use crate::provider::mapping::identity::{self, Identity};
use crate::provider::resources::acl;
use crate::provider::resources::rules;

#[derive(Clone, Copy)]
pub enum Lookup {
    One(&'static Kind),
    /// Every section of a kind, or every line of a kind in one section.
    All(&'static Kind),
    Acl,
    Rules,
    Listen,
    Live(Live),
    Health,
}

fn plural(kind: &Kind) -> String {
    format!("{}s", kind.name)
}

/// Every data source, with its type name.
pub fn all() -> impl Iterator<Item = (String, Lookup)> {
    let singles = OBJECTS
        .iter()
        .map(|kind| (format!("haproxy_{}", kind.name), Lookup::One(kind)));
    let lists = [&BACKEND, &FRONTEND, &SERVER]
        .map(|kind| (format!("haproxy_{}", plural(kind)), Lookup::All(kind)));
    let live = Live::ALL.map(|(name, live)| (name.to_owned(), Lookup::Live(live)));
    let others = [
        ("acl", Lookup::Acl),
        ("health", Lookup::Health),
        ("listen", Lookup::Listen),
        ("rules", Lookup::Rules),
    ];
    singles
        .chain(lists)
        .chain(live)
        .chain(others.map(|(name, lookup)| (format!("haproxy_{name}"), lookup)))
}

impl Lookup {
    fn identity(self) -> Identity {
        match self {
            Lookup::One(kind) => Identity::of(kind),
            Lookup::All(kind) => Identity::of(kind).without_name(),
            Lookup::Acl => rules::IDENTITY,
            Lookup::Rules => rules::IDENTITY.without_name(),
            Lookup::Listen | Lookup::Live(Live::BackendStatus) => Identity::of(&BACKEND),
            Lookup::Live(_) | Lookup::Health => Identity::of(&BACKEND).without_name(),
        }
    }

    pub fn schema(self) -> Schema {
        let mut attributes = self.identity().attributes("The name to look for.");
        let description = match self {
            Lookup::Live(live) => return live.schema(),
            Lookup::Health => return legacy::lookups::health_schema(),
            Lookup::Acl => {
                let attributes = acl::attributes(
                    Usage::Computed,
                    "Its position among the section's ACLs, from 0. Needed only if several lines have the name.",
                );
                return Schema {
                    description: "Looks up one ACL line.".into(),
                    attributes,
                };
            }
            Lookup::Listen => {
                attributes.extend(listen::attributes());
                "Looks up a `listen` section, to put servers or binds into it.".into()
            }
            Lookup::Rules => {
                attributes.extend(rules::list_attributes(Usage::Computed));
                "Every ACL and rule of a section, whoever owns it.".into()
            }
            Lookup::One(kind) => {
                attributes.extend(AttributeMapping::of(kind).schema(Usage::Computed));
                attributes.extend(legacy::lookups::unused_name(kind));
                format!("Looks up a `{}`, with all its settings.", kind.keyword)
            }
            Lookup::All(kind) => {
                let mut fields = AttributeMapping::of(kind).schema(Usage::Computed);
                fields.retain(|attribute| {
                    kind.field(&attribute.name)
                        .is_none_or(|field| field.rows.is_none())
                });
                drop_secrets(&mut fields);
                let (scope, order) = if attributes.is_empty() {
                    ("", "sorted")
                } else {
                    (" of one section", "in the file's order")
                };
                attributes.extend([
                    Attribute::new(
                        "names",
                        Type::List(Type::String.into()),
                        Usage::Computed,
                        format!("Their names, {order}."),
                    ),
                    Attribute::new(
                        &plural(kind),
                        Type::Nested(Nesting::Map, fields),
                        Usage::Computed,
                        "Their settings, by name, without secrets and lists of lines.",
                    ),
                ]);
                format!("Lists the {}{scope}.", plural(kind))
            }
        };
        attributes.push(identity::id_attribute(
            "The name that was looked up. For a list, its section or its kind.",
        ));
        Schema {
            description,
            attributes,
        }
    }

    pub fn validate(self, config: &Value, report: &mut Diagnostics) {
        self.identity().validate(config, report);
    }

    /// What one node says. Without `reading`, that is all that the data source shows.
    async fn ask(
        self,
        node: &Node,
        config: &Value,
        reading: Option<Reading>,
        report: &mut Diagnostics,
    ) -> Result<Value, Error> {
        let fields = reading.unwrap_or(Reading::Everything);
        let mut state = match self {
            Lookup::One(kind) => one(node, kind, config, fields).await?,
            Lookup::All(kind) => list(node, kind, config, fields).await?,
            Lookup::Listen => listen::read(node, config).await?,
            Lookup::Acl => acl::look_up(node, config, report).await?,
            Lookup::Rules => {
                let reading = reading.unwrap_or(Reading::ForImport(node.api_line().await?));
                rules::read_section(node, config, reading, report).await?
            }
            Lookup::Live(live) => return live.read(node, config).await,
            Lookup::Health => return legacy::lookups::health(node, config).await,
        };
        self.identity().copy(config, &mut state);
        Ok(state)
    }
}

async fn one(
    node: &Node,
    kind: &'static Kind,
    config: &Value,
    reading: Reading,
) -> Result<Value, Error> {
    let mut state = AttributeMapping::of(kind).decode(
        &node.config().find(&identity::key_of(kind, config)).await?,
        reading,
    );
    // A singleton's. Any other's id is its name.
    state.set("id", kind.name);
    if let Some(label) = legacy::lookups::unused_name(kind) {
        state.set(&label.name, config.get(&label.name).clone());
    }
    Ok(state)
}

async fn list(
    node: &Node,
    kind: &'static Kind,
    config: &Value,
    reading: Reading,
) -> Result<Value, Error> {
    let (identity, mapping) = (
        Identity::of(kind).without_name(),
        AttributeMapping::of(kind),
    );
    let (id, objects) = match identity.has_parent() {
        true => (
            identity.import_id(config),
            node.config()
                .lines(kind, &identity.parent_of(config))
                .await?,
        ),
        false => (plural(kind), node.config().sections(kind).await?),
    };
    let names = Value::List(
        objects
            .iter()
            .map(|(name, _)| name.as_str().into())
            .collect(),
    );
    let objects = objects
        .into_iter()
        .map(|(name, object)| (name, mapping.decode(&object, reading)))
        .collect();
    Ok(Value::from_iter([
        ("id".into(), id.into()),
        ("names".into(), names),
        (plural(kind), objects),
    ]))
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
