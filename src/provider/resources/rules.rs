//! `haproxy_rules`: one owner's ACLs and rules in a section that others share.
//!
//! The private state holds the group's lines as the API rendered them. While the file has those, nothing has drifted,
//! however the API would read them back.

use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use async_trait::async_trait;

use crate::catalog::{Field, Kind, RULE_LISTS};
use crate::config::words::has_variable;
use crate::config::{Place, rules};
use crate::fleet::{
    Action, Change, Claim, Error, Fields, GroupEdit, Key, Node, Outcome, Owned, Rollout,
};
use crate::plugin::{Attribute, Diagnostics, Instance, Path, Plan, Schema, Type, Usage, Value};
use crate::provider::OUR_MARK;
use crate::provider::mapping::attributes::attribute;
use crate::provider::mapping::decode::{self, Reading};
use crate::provider::mapping::encode::{Encoder, Limited, quietly};
use crate::provider::mapping::identity::{self, Identity};
use crate::provider::problems::{check_versions, or_fail};
use crate::provider::resources::adopt;
use crate::provider::resources::resource::Resource;

pub const IDENTITY: Identity =
    Identity::inside(&["frontend", "backend", "defaults", "listen", "fcgi_app"]);

/// One attribute for each of [`RULE_LISTS`].
static LISTS: std::sync::LazyLock<Vec<(Field, &'static Kind)>> = std::sync::LazyLock::new(|| {
    let list = |(name, kind): &(&str, &'static Kind)| {
        let mut field = kind.as_list(name);
        // A line's comment holds the group's mark.
        field.fields.retain(|child| child.key != "metadata");
        (field, *kind)
    };
    RULE_LISTS.iter().map(list).collect()
});

#[derive(Default, Deserialize, Serialize)]
struct Private {
    #[serde(default)]
    lines: Vec<String>,
}

pub struct Rules;

fn key_of(value: &Value) -> Key {
    Key::rules(&IDENTITY.parent_of(value), IDENTITY.name_of(value))
}

fn instance(state: Value, lines: Vec<String>) -> Instance {
    Instance {
        state,
        private: serde_json::to_vec(&Private { lines }).unwrap_or_else(|_| OUR_MARK.to_vec()),
    }
}

/// `wanted` says which lists are owned whole.
fn claim(prior: &Instance, wanted: &Value) -> Claim {
    let whole = LISTS.iter().filter(|(field, _)| {
        wanted.get("exclusive").is_true() && !wanted.get(&field.name).is_null()
    });
    let known = serde_json::from_slice::<Private>(&prior.private)
        .unwrap_or_default()
        .lines;
    Claim {
        known,
        whole: whole.map(|(_, kind)| kind.keyword).collect(),
    }
}

/// The attributes for all the lists.
pub fn list_attributes(usage: Usage) -> impl Iterator<Item = Attribute> {
    LISTS
        .iter()
        .map(move |(field, _)| attribute(&field.name, field, usage))
}

/// Sets each list that has lines in `owned`. Gives the name of one that the API cannot read, if there is any.
async fn decode_lists(
    node: &Node,
    key: &Key,
    owned: &[Owned],
    reading: Reading,
    state: &mut Value,
) -> Result<Option<&'static str>, Error> {
    for ((field, kind), owned) in LISTS
        .iter()
        .zip(owned)
        .filter(|(_, owned)| !owned.is_empty())
    {
        let Some(objects) = node.config().rule_objects(key, kind, owned).await? else {
            return Ok(Some(&field.name));
        };
        state.set(
            &field.name,
            decode::decode(field, Some(&objects.into()), reading),
        );
    }
    Ok(None)
}

/// Whether a rule of this list, as the API reads it, could be written again.
pub fn is_writable(list: &str, rule: &Fields, reading: Reading) -> bool {
    let mut encoder = Encoder::default();
    for (field, _) in LISTS.iter().filter(|(field, _)| field.name == list) {
        let value = decode::decode(field, Some(&vec![rule.clone()].into()), reading);
        encoder.attribute(field, &value, &Path::default());
    }
    !encoder.report.has_errors()
}

/// Every ACL and rule of a section, for the data source.
pub async fn read_section(
    node: &Node,
    config: &Value,
    reading: Reading,
    report: &mut Diagnostics,
) -> Result<Value, Error> {
    let key = Key::rules(&IDENTITY.parent_of(config), "");
    let everything = Claim {
        known: Vec::new(),
        whole: LISTS.iter().map(|(_, kind)| kind.keyword).collect(),
    };
    let mut state = Value::from_iter([("id", IDENTITY.without_name().import_id(config).into())]);
    let owned = node.config().group(&key, &everything).await?;
    unreadable(
        decode_lists(node, &key, &owned, reading, &mut state).await?,
        report,
    );
    Ok(state)
}

fn unreadable(list: Option<&str>, report: &mut Diagnostics) {
    if let Some(list) = list {
        let detail = format!(
            "The API does not show every line of `{list}` there: it reads no listen section, and skips rules that it does not know. Look at the raw configuration instead."
        );
        report.error(Path::default(), "Rules cannot be read", detail);
    }
}

/// The positions that an import id names for one list, from `acls=0-2,http_request=3`. `*` takes every line.
fn selected(selection: &str, name: &str) -> Option<Vec<std::ops::RangeInclusive<usize>>> {
    let mut ranges = Vec::new();
    for part in selection.split(',') {
        let (list, range) = part.split_once('=').unwrap_or((name, part));
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let range = if range == "*" {
            0..=usize::MAX
        } else {
            first.parse().ok()?..=last.parse().ok()?
        };
        LISTS
            .iter()
            .find(|(field, _)| field.name == list)
            .filter(|_| part == "*" || part.contains('='))?;
        ranges.extend((list == name).then_some(range));
    }
    Some(ranges)
}

impl Rules {
    /// Each list, or null where it has no rules.
    fn encode(value: &Value, encoder: &mut Encoder) -> Vec<Json> {
        let encode = |(field, _): &'static (Field, _)| {
            encoder
                .attribute(field, value.get(&field.name), &Path::to(&field.name))
                .unwrap_or_default()
        };
        LISTS.iter().map(encode).collect()
    }
}

#[async_trait]
impl Resource for Rules {
    fn schema(&self) -> Schema {
        let position = "Where a new group goes in each list: `first` or `last`. Default `last`. Changing it moves nothing.";
        let exclusive = "Owns each configured list whole, and removes every other line from it. Default `false`.";
        let mut attributes = vec![
            identity::id_attribute("The name."),
            Attribute::new("position", Type::String, Usage::Optional, position),
            Attribute::new("exclusive", Type::Bool, Usage::Optional, exclusive),
        ];
        attributes.extend(IDENTITY.attributes(
            "The group's name, unique in its section. Each of its lines is marked with it.",
        ));
        attributes.extend(list_attributes(Usage::Optional));
        let description = "One owner's ACLs and rules in a section that others share. They stay together and in order, and no other line changes.";
        Schema {
            description: description.into(),
            attributes,
        }
    }

    fn validate(&self, config: &Value, report: &mut Diagnostics) {
        IDENTITY.validate(config, report);
        let mut encoder = Encoder::default();
        if config
            .get("position")
            .as_str()
            .is_some_and(|position| !matches!(position, "first" | "last"))
        {
            encoder.invalid(&Path::to("position"), "must be \"first\" or \"last\".");
        }
        let parent = IDENTITY.parent_of(config).keyword;
        for ((field, kind), rules) in LISTS.iter().zip(Rules::encode(config, &mut encoder)) {
            let sided = config.get("parent_type").is_known()
                && matches!(parent.as_str(), "frontend" | "backend");
            if let [side] = kind.parents
                && sided
                && *side != parent
                && !rules.is_null()
            {
                encoder.invalid(
                    &Path::to(&field.name),
                    format!("belongs in a {side}. Set `parent_type` and `parent_name` to one."),
                );
            }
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
        for (field, _) in LISTS.iter() {
            state
                .get_mut(&field.name)
                .into_iter()
                .for_each(|list| decode::respell(field, prior.get(&field.name), list));
        }
        let mut encoder = Encoder::default();
        Rules::encode(&state, &mut encoder);
        (
            Plan {
                replace: IDENTITY.replaced(prior, &state),
                state,
                private: None,
            },
            encoder.limited,
        )
    }

    async fn read(&self, node: &Node, prior: &Instance) -> Result<Instance, Error> {
        let (key, claim) = (key_of(&prior.state), claim(prior, &prior.state));
        let owned = match node.config().group(&key, &claim).await {
            Err(Error::NotFound { .. }) => return Ok(Instance::default()),
            Ok(owned) if owned.iter().all(Vec::is_empty) && !claim.known.is_empty() => {
                return Ok(Instance::default());
            }
            other => other?,
        };
        let mut state = prior.state.clone();
        for ((field, kind), owned) in LISTS.iter().zip(&owned) {
            let lines: Vec<&String> = owned.iter().map(|(_, line)| line).collect();
            let before = state.get(&field.name);
            // On a node that was never written to, no lines are known of a list that has rules.
            let is_as_known = match lines.is_empty() {
                true => quietly(field, before).is_none(),
                false => rules::same_words(&lines, &rules::list(&claim.known, kind.keyword)),
            };
            if is_as_known && !decode::lacks_a_condition(before, &lines) {
                continue;
            }
            // Where the API cannot say what stands there now, null still makes the plan write the list again.
            let live = node
                .config()
                .rule_objects(&key, kind, owned)
                .await?
                .map(Json::from);
            if live.is_none()
                || !decode::same(field, quietly(field, before).as_ref(), live.as_ref())
            {
                state.set(
                    &field.name,
                    decode::decode(field, live.as_ref(), Reading::Everything),
                );
            }
        }
        Ok(instance(
            state,
            owned.into_iter().flatten().map(|(_, line)| line).collect(),
        ))
    }

    async fn rollout(
        &self,
        node: &Node,
        prior: &Instance,
        planned: &Value,
        report: &mut Diagnostics,
    ) -> Rollout {
        let mut encoder = Encoder::default();
        let (old, new) = (
            Rules::encode(&prior.state, &mut Encoder::default()),
            Rules::encode(planned, &mut encoder),
        );
        report.0.extend(encoder.report.into_errors());
        report
            .0
            .extend(check_versions(node, &encoder.limited).await);
        let (claim, claimed) = (claim(prior, planned), claim(prior, &prior.state));
        let mut lists = Vec::new();
        for (((field, kind), old), new) in LISTS.iter().zip(old).zip(new) {
            let newly_whole =
                claim.whole.contains(&kind.keyword) && !claimed.whole.contains(&kind.keyword);
            let leftovers = new.is_null() && !rules::list(&claim.known, kind.keyword).is_empty();
            if newly_whole || leftovers || !decode::same(field, Some(&old), Some(&new)) {
                lists.push((*kind, serde_json::from_value(new).unwrap_or_default()));
            }
        }
        let key = key_of(if planned.is_null() {
            &prior.state
        } else {
            planned
        });
        let mut rollout = Rollout::default();
        if !lists.is_empty() {
            let edit = GroupEdit {
                lists,
                claim,
                first: planned.get("position").as_str() == Some("first"),
                create: prior.state.is_null(),
            };
            rollout.writes.push(Change {
                key,
                action: Action::Rules(edit),
            });
        }
        rollout
    }

    fn applied(&self, prior: &Instance, planned: &Value, outcome: &Outcome) -> Instance {
        let lines = outcome.receipt.rules_of(IDENTITY.name_of(planned));
        instance(
            planned.clone(),
            lines.unwrap_or_else(|| claim(prior, planned).known),
        )
    }

    fn locate(&self, place: &Place) -> Path {
        IDENTITY.path_of(place)
    }

    async fn import(&self, node: &Node, id: &str, report: &mut Diagnostics) -> Option<Instance> {
        const FORM: &str = "name for the lines marked with that name, or name/acls=0-2,http_request=3 by position from 0, or name/* for all";
        let mut identity = IDENTITY.parse_import_id(id, FORM, report)?;
        let last = IDENTITY.name_of(&identity).to_owned();
        let (name, selection) = last
            .split_once('/')
            .map_or((last.as_str(), None), |(name, selection)| {
                (name, Some(selection))
            });
        identity.set("name", name);
        IDENTITY.validate(&identity, report);
        let invalid = |report: &mut Diagnostics, problem: &str| {
            report.error(
                Path::default(),
                "Invalid import id",
                format!("{id:?} {problem} End it with {FORM}."),
            )
        };

        let key = key_of(&identity);
        let whole = LISTS
            .iter()
            .filter(|_| selection.is_some())
            .map(|(_, kind)| kind.keyword)
            .collect();
        let mut owned = or_fail(
            node,
            node.config()
                .group(
                    &key,
                    &Claim {
                        known: Vec::new(),
                        whole,
                    },
                )
                .await,
            report,
        )?;
        for ((field, _), owned) in LISTS.iter().zip(&mut owned).filter(|_| selection.is_some()) {
            let Some(ranges) = selection.and_then(|selection| selected(selection, &field.name))
            else {
                invalid(report, "cannot be read.");
                return None;
            };
            let past_end = ranges
                .iter()
                .any(|range| *range.end() != usize::MAX && *range.end() >= owned.len());
            owned.retain(|(at, _)| ranges.iter().any(|range| range.contains(at)));
            let apart = owned
                .iter()
                .zip(owned.iter().skip(1))
                .any(|(one, next)| one.0 + 1 != next.0);
            if let Some(other) = owned
                .iter()
                .filter_map(|(_, line)| rules::group_of(line))
                .find(|group| group != name)
            {
                invalid(
                    report,
                    &format!(
                        "takes a line of `{}` that belongs to the group {other:?}.",
                        field.name
                    ),
                );
            } else if owned
                .iter()
                .any(|(_, line)| rules::group_of(line).is_none() && has_variable(line))
            {
                let problem =
                    "with an environment variable, which a write would turn into plain text";
                invalid(
                    report,
                    &format!("takes a line of `{}` {problem}.", field.name),
                );
            } else if past_end || apart {
                invalid(
                    report,
                    &format!(
                        "must name one unbroken run of the lines that `{}` has.",
                        field.name
                    ),
                );
            }
        }
        if owned.iter().all(Vec::is_empty) {
            invalid(report, "takes no line.");
        }
        let mut state = Value::Object(Default::default());
        IDENTITY.copy(&identity, &mut state);
        let reading = Reading::ForImport(or_fail(node, node.api_line().await, report)?);
        unreadable(
            or_fail(
                node,
                decode_lists(node, &key, &owned, reading, &mut state).await,
                report,
            )?,
            report,
        );
        (!report.has_errors()).then(|| {
            instance(
                state,
                owned.into_iter().flatten().map(|(_, line)| line).collect(),
            )
        })
    }

    async fn adoption(&self, node: &Node, planned: &Value) -> String {
        node.forget_reads();
        let id = IDENTITY.import_id(planned);
        match self.import(node, &id, &mut Diagnostics::default()).await {
            Some(found) => adopt::advice(
                "haproxy_rules",
                IDENTITY.name_of(planned),
                &id,
                &self.schema(),
                &found.state,
            ),
            None => " Choose another name.".into(),
        }
    }
}
