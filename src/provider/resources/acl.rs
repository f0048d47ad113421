//! `haproxy_acl`: one ACL line, as SepehrImanian/haproxy has it. It is found by its words, never by `index`.

use async_trait::async_trait;

use crate::catalog::{ACL, Field};
use crate::config::{Place, rules, words};
use crate::fleet::{AclEdit, Action, Change, Error, Key, Node, Rollout};
use crate::plugin::{Attribute, Diagnostics, Instance, Path, Plan, Schema, Type, Usage, Value};
use crate::provider::mapping::attributes::attribute;
use crate::provider::mapping::decode::{self, Reading};
use crate::provider::mapping::encode::{Encoder, Limited};
use crate::provider::mapping::identity;
use crate::provider::ours;
use crate::provider::problems::or_fail;
use crate::provider::resources::resource::Resource;
use crate::provider::resources::rules::IDENTITY;

pub struct Acl;

fn fields() -> impl Iterator<Item = &'static Field> {
    ["criterion", "value"]
        .into_iter()
        .filter_map(|key| ACL.field(key))
}

fn key_of(value: &Value) -> Key {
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

fn index_of(value: &Value) -> Option<usize> {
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
        return Err(Error::NotFound {
            place: key.place,
            hint,
        });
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

/// The name of the section's ACL at `index`.
async fn name_at(node: &Node, identity: &Value, index: usize) -> Result<Option<String>, Error> {
    let all = node.config().rule_lines(&key_of(identity)).await?;
    let lines = rules::list(&all, ACL.keyword);
    Ok(lines.get(index).and_then(|line| {
        words::split(line)
            .words
            .get(1)
            .map(|name| (*name).to_owned())
    }))
}

/// The data source. SepehrImanian/haproxy went by `index` alone, 0 unless given, so that decides where the name does not.
pub async fn look_up(
    node: &Node,
    config: &Value,
    report: &mut Diagnostics,
) -> Result<Value, Error> {
    let mut state = match (
        find(node, config, index_of(config).or(Some(0))).await,
        index_of(config),
    ) {
        (Err(error @ Error::NotFound { .. }), Some(index)) => {
            let name = name_at(node, config, index).await?.ok_or(error)?;
            let detail = format!(
                "The ACL at index {index} is named {name:?}, and was read. Correct `name` or `index`."
            );
            report.warning(Path::to("name"), "ACL has another name", detail);
            let mut identity = config.clone();
            identity.set("name", name);
            find(node, &identity, Some(index)).await?
        }
        (found, _) => found?,
    };
    state.set("index", config.get("index").clone());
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
        IDENTITY.validate(config, report);
        let mut encoder = Encoder::default();
        line(config, &mut encoder);
        if index_of(config).is_none()
            && !matches!(config.get("index"), Value::Null | Value::Unknown)
        {
            encoder.invalid(&Path::to("index"), "must be a whole number from 0 on.");
        }
        report.0.extend(encoder.report.0);
    }

    fn plan(
        &self,
        Instance { state: prior, .. }: &Instance,
        config: &Value,
        mut state: Value,
        _: &mut Diagnostics,
    ) -> (Plan, Vec<Limited>) {
        IDENTITY.complete(config, &mut state);
        for field in fields() {
            state
                .get_mut(&field.name)
                .into_iter()
                .for_each(|value| decode::respell(field, prior.get(&field.name), value));
        }
        (
            Plan {
                replace: IDENTITY.replaced(prior, &state),
                state,
                private: None,
            },
            Vec::new(),
        )
    }

    async fn read(&self, node: &Node, prior: &Instance) -> Result<Instance, Error> {
        let line = line(&prior.state, &mut Encoder::default()).unwrap_or_default();
        match node.config().has_acl(&key_of(&prior.state), &line).await {
            Ok(true) => Ok(prior.clone()),
            Ok(false) | Err(Error::NotFound { .. }) => Ok(Instance::default()),
            Err(error) => Err(error),
        }
    }

    async fn rollout(
        &self,
        _: &Node,
        prior: &Instance,
        planned: &Value,
        _: &mut Diagnostics,
    ) -> Rollout {
        let [old, new] = [&prior.state, planned].map(|value| line(value, &mut Encoder::default()));
        let key = key_of(if planned.is_null() {
            &prior.state
        } else {
            planned
        });
        let change = (old != new).then(|| Change {
            key,
            action: Action::Acl(AclEdit {
                old,
                new,
                index: index_of(planned).unwrap_or(usize::MAX),
            }),
        });
        Rollout {
            writes: change.into_iter().collect(),
            ..Rollout::default()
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

    async fn import(&self, node: &Node, id: &str, report: &mut Diagnostics) -> Option<Instance> {
        let (id, index) = id
            .rsplit_once('/')
            .filter(|_| id.matches('/').count() == 3)
            .map_or((id, None), |(id, index)| (id, index.parse().ok()));
        let identity = IDENTITY.parse_import_id(
            id,
            "name, with /index after it if several lines have that name",
            report,
        )?;
        or_fail(node, find(node, &identity, index).await, report).map(ours)
    }
}
