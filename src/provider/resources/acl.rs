//! `haproxy_acl`: one ACL line, as SepehrImanian/haproxy has it.
//!
//! The line is found by its words and never by `index`, which shifts when other lines come and go.

use async_trait::async_trait;

use crate::catalog::{ACL, Field};
use crate::config::audience::Route;
use crate::config::{Document, Place, Section, rules, words};
use crate::fleet::{AclEdit, Action, EditError, Error, Item, Key, Node, Rollout};
use crate::plugin::{Attribute, Diagnostics, Path, Schema, Type, Usage, Value};
use crate::provider::mapping::attributes::attribute;
use crate::provider::mapping::decode::{self, Reading};
use crate::provider::mapping::encode::Encoder;
use crate::provider::mapping::identity::{self, Identity};
use crate::provider::problems::or_fail;
use crate::provider::resources::inventory::{ExportRole, Importable, Inventory, Selector};
use crate::provider::resources::resource::{Resource, ResourcePlan, only};
use crate::provider::resources::rules::IDENTITY;
use crate::provider::resources::steps;
use crate::provider::state::private::ResourceState;

const SELECTOR: Selector = Selector {
    name: "index",
    description: "Its position among the section's ACLs, from 0, if several lines have the name.",
};

pub struct Acl;

fn fields() -> impl Iterator<Item = &'static Field> {
    ["criterion", "value"]
        .into_iter()
        .filter_map(|key| ACL.field(key))
}

pub fn key_of(value: &Value) -> Key {
    Key::line(&ACL, &IDENTITY.parent_of(value), IDENTITY.name_of(value))
}

fn line(value: &Value, encoder: &mut Encoder) -> Option<String> {
    let words = fields().filter_map(|field| {
        Some(
            encoder
                .attribute(field, value.get(&field.name), &Path::to(&field.name))?
                .as_str()?
                .to_owned(),
        )
    });
    let words: Vec<String> = words.collect();
    (!value.is_null()).then(|| {
        format!("  acl {} {}", IDENTITY.name_of(value), words.join(" "))
            .trim_end()
            .to_owned()
    })
}

pub fn index_of(value: &Value) -> Option<usize> {
    if let Value::Int(index) = value.get("index") {
        usize::try_from(*index).ok()
    } else {
        None
    }
}

/// `usage` is `Optional` for the resource, and `Computed` for the data source.
pub fn attributes(usage: Usage, about_index: &str) -> Vec<Attribute> {
    let own = fields().map(|field| {
        attribute(
            &field.name,
            field,
            if field.required && usage == Usage::Optional {
                Usage::Required
            } else {
                usage
            },
        )
    });
    let common = [
        identity::id_attribute("The name."),
        Attribute::new("index", Type::Number, Usage::Optional, about_index),
    ];
    own.chain(common)
        .chain(IDENTITY.attributes("The name that conditions use. Several lines may share it."))
        .collect()
}

/// The state of the one line with this name, or of the one at `index` if that has the name.
pub async fn find(node: &Node, identity: &Value, index: Option<usize>) -> Result<Value, Error> {
    let key = key_of(identity);
    let all = node.config().rule_lines(&key).await?;
    let lines = rules::list(&all, ACL.keyword)
        .into_iter()
        .map(|line| words::split(line).words)
        .enumerate();
    let named: Vec<_> = lines
        .filter(|(_, words)| words.get(1) == Some(&key.place.name()))
        .collect();
    let chosen = match named.as_slice() {
        [(_, only)] => Some(only),
        several => several
            .iter()
            .find(|(at, _)| Some(*at) == index)
            .map(|(_, words)| words),
    };
    let Some([_, _, criterion, value @ ..]) = chosen.map(Vec::as_slice) else {
        let positions: Vec<usize> = named.iter().map(|(at, _)| *at).collect();
        let hint = if positions.is_empty() {
            "Correct the name.".into()
        } else {
            format!("Several lines have that name. Give one's index: {positions:?}.")
        };
        return Err(Error::Edit(EditError::NotFound {
            place: key.place,
            hint,
        }));
    };
    let texts = [(*criterion).to_owned(), words::join(value)];
    let mut state: Value = fields()
        .zip(texts)
        .map(|(field, text)| {
            (
                field.name.as_str(),
                decode::decode(field, Some(&text.into()), Reading::Everything),
            )
        })
        .collect();
    IDENTITY.copy(identity, &mut state);
    Ok(state)
}

#[async_trait]
impl Resource for Acl {
    fn schema(&self) -> Schema {
        let about_index = "Where a new line goes among the section's ACLs, from 0. Default: last. Changing it moves nothing.";
        let description = "One ACL line. `haproxy_rules` is the better choice for an ACL that a rule uses, since both then change together.";
        Schema {
            description: description.into(),
            attributes: attributes(Usage::Optional, about_index),
        }
    }

    fn validate(&self, config: &Value, report: &mut Diagnostics) {
        steps::validate(IDENTITY, config, report, |encoder| {
            line(config, encoder);
            if index_of(config).is_none()
                && !matches!(config.get("index"), Value::Null | Value::Unknown)
            {
                encoder.invalid(&Path::to("index"), "must be a whole number from 0 on.");
            }
        });
    }

    fn plan(
        &self,
        ResourceState { values: prior, .. }: &ResourceState,
        config: &Value,
        mut state: Value,
        _: &mut Diagnostics,
    ) -> ResourcePlan {
        IDENTITY.complete(config, &mut state);
        steps::keep_spellings(fields(), prior, &mut state);
        // Every API has both fields, so there is nothing to check against its version.
        steps::plan(state, |_, _| ())
    }

    fn identity(&self) -> Option<Identity> {
        Some(IDENTITY)
    }

    fn naming_values(&self, values: &Value) -> Value {
        only(
            values,
            IDENTITY
                .names()
                .chain(fields().map(|field| field.name.as_str())),
        )
    }

    fn items(&self, values: &Value) -> Vec<Item> {
        let line = line(values, &mut Encoder::default()).filter(|_| values.is_known());
        let item = || Item::acl(&IDENTITY.parent_of(values), line.as_ref());
        Vec::from_iter((!values.is_null()).then(item))
    }

    fn adds_patterns(&self, prior: &Value, planned: &Value) -> bool {
        !planned.is_null() && fields().any(|it| prior.get(&it.name) != planned.get(&it.name))
    }

    fn audiences(&self, values: &Value) -> Vec<Route> {
        let words = ["criterion", "value"].map(|name| values.get(name).as_str());
        let test = words.map(Option::unwrap_or_default).join(" ");
        Vec::from_iter((!values.is_null()).then(|| Route::indirect(Some(&test))))
    }

    async fn read(&self, node: &Node, prior: &ResourceState) -> Result<ResourceState, Error> {
        let line = line(&prior.values, &mut Encoder::default()).unwrap_or_default();
        match node.config().has_acl(&key_of(&prior.values), &line).await {
            Ok(true) => Ok(prior.clone()),
            Ok(false) | Err(Error::Edit(EditError::NotFound { .. })) => {
                Ok(ResourceState::default())
            }
            Err(error) => Err(error),
        }
    }

    async fn rollout(
        &self,
        _: &Node,
        prior: &ResourceState,
        planned: &Value,
        _: &mut Diagnostics,
    ) -> Rollout {
        let [old, new] = [&prior.values, planned].map(|value| line(value, &mut Encoder::default()));
        let index = index_of(planned).unwrap_or(usize::MAX);
        let change = |values, old, new| {
            key_of(values).change(Action::Acl(AclEdit {
                old,
                new,
                index,
                keeper: None,
            }))
        };
        let is_same_section = IDENTITY.parent_of(&prior.values) == IDENTITY.parent_of(planned);
        match (old, new) {
            (old, None) => Rollout::RemoveRules(change(&prior.values, old, None)),
            (old @ Some(_), new) if !is_same_section => Rollout::Write(vec![
                change(planned, None, new),
                change(&prior.values, old, None),
            ]),
            (old, new) if old == new => Rollout::Nothing,
            (old, new) => Rollout::Write(vec![change(planned, old, new)]),
        }
    }

    fn locate(&self, place: &Place) -> Path {
        IDENTITY.path_of(place)
    }

    async fn adoption(&self, _: &Node, planned: &Value) -> String {
        format!(
            " Remove this resource, or import the line with the id {:?}.",
            IDENTITY.import_id(planned)
        )
    }

    async fn import(
        &self,
        node: &Node,
        id: &str,
        report: &mut Diagnostics,
    ) -> Option<ResourceState> {
        let (id, index) = id
            .rsplit_once('/')
            .filter(|_| id.matches('/').count() == 3)
            .map_or((id, None), |(id, index)| (id, index.parse().ok()));
        let identity = IDENTITY.parse_import_id(
            id,
            "name, with /index after it if several lines have that name",
            report,
        )?;
        or_fail(node, find(node, &identity, index).await, report).map(ResourceState::new)
    }
}

#[async_trait]
impl Inventory for Acl {
    /// An export puts ACLs into `haproxy_rules`, together with the rules that use them.
    fn export_role(&self) -> ExportRole {
        ExportRole::Skipped
    }

    fn naming(&self) -> Option<Identity> {
        Some(IDENTITY)
    }

    fn selector(&self) -> Option<Selector> {
        Some(SELECTOR)
    }

    async fn in_section(
        &self,
        _: &Node,
        file: &Document,
        section: &Section,
    ) -> Result<Vec<Importable>, Error> {
        if !IDENTITY.fits(&section.id) {
            return Ok(Vec::new());
        }
        let all_rules = file.image(&Place::rules(&section.id, ""));
        let mut found = Vec::new();
        for (index, line) in rules::list(&all_rules, ACL.keyword).into_iter().enumerate() {
            if let [_, name, ..] = words::split(line).words.as_slice()
                && rules::group_of(line).is_none()
            {
                let mut identity = IDENTITY.at(&section.id, name);
                identity.set(SELECTOR.name, index.to_string());
                found.push(Importable {
                    identity,
                    lines: vec![line.clone()],
                });
            }
        }
        Ok(found)
    }
}
