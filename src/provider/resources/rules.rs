//! `haproxy_rules`: one owner's ACLs and rules in a section that others share.
//!
//! The private state holds the group's lines as the API rendered them. While the file has those,
//! nothing has drifted, however the API would read them back.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use serde_json::Value as Json;

use async_trait::async_trait;

use crate::catalog::{Field, Kind, RULE_LISTS};
use crate::config::words::has_variable;
use crate::config::{Document, Place, Section, rules};
use crate::fleet::{
    Action, Change, Claim, EditError, Error, Fields, GroupEdit, Item, Key, Node, Outcome, Owned,
    Placement, Rollout,
};
use crate::plugin::{Attribute, Diagnostics, Path, Schema, Type, Usage, Value};
use crate::provider::mapping::attributes::attribute;
use crate::provider::mapping::decode::{self, Reading};
use crate::provider::mapping::encode::{Encoder, quietly};
use crate::provider::mapping::identity::{self, Identity};
use crate::provider::problems::or_fail;
use crate::provider::resources::inventory::{
    ExportRole, Importable, Inventory, Selector, numbered,
};
use crate::provider::resources::resource::{Resource, ResourcePlan};
use crate::provider::resources::{adopt, steps};
use crate::provider::state::private::{Private, ResourceState};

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

const SELECTOR: Selector = Selector {
    name: "lines",
    description: "Which lines to import, as in `acls=0-2,http_request=3`, or `*`. Default: those marked with `name`.",
};

/// The name that a query or an export gives to the group of a section's unmarked rules.
const UNMARKED: &str = "existing";

pub struct Rules;

fn key_of(value: &Value) -> Key {
    Key::rules(&IDENTITY.parent_of(value), IDENTITY.name_of(value))
}

fn with_lines(values: Value, rule_lines: Vec<String>) -> ResourceState {
    let private = Private {
        rule_lines,
        ..Private::default()
    };
    ResourceState { values, private }
}

/// The lines that the group owns. `values` says which lists it owns whole.
fn claim(prior: &ResourceState, values: &Value) -> Claim {
    let is_exclusive = values.get("exclusive").is_true();
    let whole = LISTS
        .iter()
        .filter(|(field, _)| is_exclusive && !values.get(&field.name).is_null());
    Claim {
        known: prior.private.rule_lines.clone(),
        whole: whole.map(|(_, kind)| kind.keyword).collect(),
    }
}

/// The priority that a group's lines are marked with. It is null if they have none, or if they do
/// not stand where it says, so that the plan sets it again.
fn priority_in_effect(all: &[String], owned: &[Owned]) -> Value {
    let mut marked = owned
        .iter()
        .flatten()
        .map(|(_, line)| rules::priority_of(line));
    let Some(Some(priority)) = marked.next() else {
        return Value::Null;
    };
    let is_in_order = |((_, kind), lines): (&(&str, &Kind), &Owned)| {
        let span = lines
            .first()
            .zip(lines.last())
            .map(|(first, last)| (first.0, last.0));
        span.is_none_or(|span| rules::is_in_order(&rules::list(all, kind.keyword), span, priority))
    };
    let holds = marked.all(|other| other == Some(priority))
        && RULE_LISTS.iter().zip(owned).all(is_in_order);
    if holds {
        Value::Int(priority)
    } else {
        Value::Null
    }
}

fn placement(prior: &Value, planned: &Value) -> Placement {
    let is_first = |values: &Value| values.get("position").as_str() == Some("first");
    Placement {
        priority: match planned.get("priority") {
            Value::Int(priority) => Some(*priority),
            _ => None,
        },
        first: is_first(planned),
        moves: !prior.is_null() && is_first(prior) != is_first(planned),
        is_new_priority: !prior.is_null() && prior.get("priority") != planned.get("priority"),
        stays_for_now: false,
    }
}

/// A claim to every rule of a section, whoever owns it.
fn claim_everything() -> Claim {
    Claim {
        known: Vec::new(),
        whole: RULE_LISTS.iter().map(|(_, kind)| kind.keyword).collect(),
    }
}

/// The attributes for all the lists.
pub fn list_attributes(usage: Usage) -> impl Iterator<Item = Attribute> {
    LISTS
        .iter()
        .map(move |(field, _)| attribute(&field.name, field, usage))
}

/// Sets each list that has lines in `owned`. Gives the name of a list that the API cannot read, if
/// there is one.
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
fn is_writable(list: &str, rule: &Fields, reading: Reading) -> bool {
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
    let mut state = Value::from_iter([("id", IDENTITY.without_name().import_id(config).into())]);
    let owned = node.config().group(&key, &claim_everything()).await?;
    report_unreadable(
        decode_lists(node, &key, &owned, reading, &mut state).await?,
        report,
    );
    Ok(state)
}

fn report_unreadable(list: Option<&str>, report: &mut Diagnostics) {
    if let Some(list) = list {
        let detail = format!(
            "The API does not show every line of `{list}` there: it reads no listen section, and skips rules that it does not know. Look at the raw configuration instead."
        );
        report.error(Path::default(), "Rules cannot be read", detail);
    }
}

/// The positions that a selection such as `acls=0-2,http_request=3` names for the list `name`.
/// `*` takes every line. Gives `None` if the selection cannot be read.
fn selected(selection: &str, name: &str) -> Option<Vec<RangeInclusive<usize>>> {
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

/// Narrows the lines of `list` to `ranges`. The error says why `group` cannot take those lines.
fn keep_selected(
    lines: &mut Owned,
    ranges: &[RangeInclusive<usize>],
    list: &str,
    group: &str,
) -> Result<(), String> {
    let is_past_end = ranges
        .iter()
        .any(|range| *range.end() != usize::MAX && *range.end() >= lines.len());
    lines.retain(|(at, _)| ranges.iter().any(|range| range.contains(at)));
    let has_gap = lines
        .iter()
        .zip(lines.iter().skip(1))
        .any(|(one, next)| one.0 + 1 != next.0);
    let mut owners = lines.iter().filter_map(|(_, line)| rules::group_of(line));
    let is_unmarked_variable = |line: &str| rules::group_of(line).is_none() && has_variable(line);
    if let Some(other) = owners.find(|owner| owner != group) {
        Err(format!(
            "takes a line of `{list}` that belongs to the group {other:?}."
        ))
    } else if lines.iter().any(|(_, line)| is_unmarked_variable(line)) {
        let problem = "with an environment variable, which a write would turn into plain text";
        Err(format!("takes a line of `{list}` {problem}."))
    } else if is_past_end || has_gap {
        Err(format!(
            "must name one unbroken run of the lines that `{list}` has."
        ))
    } else {
        Ok(())
    }
}

impl Rules {
    /// The change within one section that leads from `prior` to `planned`, whose lists are `new`.
    fn change(prior: &ResourceState, planned: &Value, new: Vec<Json>) -> Option<Change> {
        let old = Rules::encode(&prior.values, &mut Encoder::default());
        let (claim, claimed) = (claim(prior, planned), claim(prior, &prior.values));
        let mut lists = Vec::new();
        for (((field, kind), old), new) in LISTS.iter().zip(old).zip(new) {
            let newly_whole =
                claim.whole.contains(&kind.keyword) && !claimed.whole.contains(&kind.keyword);
            let leftovers = new.is_null() && !rules::list(&claim.known, kind.keyword).is_empty();
            if newly_whole || leftovers || !decode::same(field, Some(&old), Some(&new)) {
                lists.push((*kind, serde_json::from_value(new).unwrap_or_default()));
            }
        }
        let is_renamed = IDENTITY.differs(&prior.values, planned);
        let placement = placement(&prior.values, planned);
        let is_reordered = !planned.is_null() && (placement.moves || placement.is_new_priority);
        if lists.is_empty() && !is_renamed && !is_reordered {
            return None;
        }
        let edit = GroupEdit {
            lists,
            claim,
            placement,
            create: prior.values.is_null(),
            former_name: is_renamed.then(|| IDENTITY.name_of(&prior.values).to_owned()),
            ..GroupEdit::default()
        };
        let key = key_of(steps::planned_or_prior(planned, &prior.values));
        Some(key.change(Action::Rules(edit)))
    }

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
        let position = "Where the group goes among the lines of the same priority: `first` or `last`. Default `last`. Changing it moves the group once, and a later group may pass it.";
        let priority = "Declares the group's place in each list: lower numbers come first, and lines without one count as 0. A wrong order shows as drift.";
        let exclusive = "Owns each configured list whole, and removes every other line from it. Default `false`.";
        let mut attributes = vec![
            identity::id_attribute("The name."),
            Attribute::new("position", Type::String, Usage::Optional, position),
            Attribute::new("priority", Type::Number, Usage::Optional, priority),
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
        steps::validate(IDENTITY, config, report, |encoder| {
            if config
                .get("position")
                .as_str()
                .is_some_and(|position| !matches!(position, "first" | "last"))
            {
                encoder.invalid(&Path::to("position"), "must be \"first\" or \"last\".");
            }
            if !matches!(
                config.get("priority"),
                Value::Null | Value::Unknown | Value::Int(_)
            ) {
                encoder.invalid(&Path::to("priority"), "must be a whole number.");
            }
            let parent = IDENTITY.parent_of(config).keyword;
            for ((field, kind), rules) in LISTS.iter().zip(Rules::encode(config, encoder)) {
                let is_frontend_or_backend = config.get("parent_type").is_known()
                    && matches!(parent.as_str(), "frontend" | "backend");
                if let [side] = kind.parents
                    && is_frontend_or_backend
                    && *side != parent
                    && !rules.is_null()
                {
                    encoder.invalid(
                        &Path::to(&field.name),
                        format!("belongs in a {side}. Set `parent_type` and `parent_name` to one."),
                    );
                }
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
        steps::keep_spellings(LISTS.iter().map(|(field, _)| field), prior, &mut state);
        steps::plan(state, Rules::encode)
    }

    fn identity(&self) -> Option<Identity> {
        Some(IDENTITY)
    }

    fn items(&self, values: &Value) -> Vec<Item> {
        steps::only_item(values, key_of)
    }

    fn routes<'a>(&self, values: &'a Value) -> Vec<&'a str> {
        let rules = values.get("use_backend").elements().iter();
        rules.filter_map(|rule| rule.get("name").as_str()).collect()
    }

    async fn read(&self, node: &Node, prior: &ResourceState) -> Result<ResourceState, Error> {
        let (key, claim) = (key_of(&prior.values), claim(prior, &prior.values));
        // A resource may declare no rule at all. A group that is known only by name is its lines.
        let may_be_empty = claim.known.is_empty() && !prior.values.get("id").is_null();
        let owned = match node.config().group(&key, &claim).await {
            Err(Error::Edit(EditError::NotFound { .. })) => return Ok(ResourceState::default()),
            Ok(owned) if owned.iter().all(Vec::is_empty) && !may_be_empty => {
                return Ok(ResourceState::default());
            }
            other => other?,
        };
        let mut state = prior.values.clone();
        let all = node.config().rule_lines(&key).await?;
        if owned.iter().any(|lines| !lines.is_empty()) {
            state.set("priority", priority_in_effect(&all, &owned));
        }
        for ((field, kind), owned) in LISTS.iter().zip(&owned) {
            let lines: Vec<&String> = owned.iter().map(|(_, line)| line).collect();
            let before = state.get(&field.name);
            // A node that was never written to has no known lines, so its empty list is compared
            // with the values.
            let is_as_known = match lines.is_empty() {
                true => quietly(field, before).is_none(),
                false => rules::same_words(&lines, &rules::list(&claim.known, kind.keyword)),
            };
            if is_as_known && !decode::lacks_a_condition(before, &lines) {
                continue;
            }
            // If the API cannot read the lines, the list becomes null, so the plan writes it again.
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
        Ok(with_lines(
            state,
            owned.into_iter().flatten().map(|(_, line)| line).collect(),
        ))
    }

    async fn rollout(
        &self,
        node: &Node,
        prior: &ResourceState,
        planned: &Value,
        report: &mut Diagnostics,
    ) -> Rollout {
        let new = steps::encode_for(node, report, |encoder| Rules::encode(planned, encoder)).await;
        let removal = || Rules::change(prior, &Value::Null, vec![Json::Null; LISTS.len()]);
        if planned.is_null() {
            return removal().map_or(Rollout::Nothing, Rollout::RemoveRules);
        }
        let is_same_section = IDENTITY.parent_of(&prior.values) == IDENTITY.parent_of(planned);
        if is_same_section || prior.values.is_null() {
            return Rollout::Write(Vec::from_iter(Rules::change(prior, planned, new)));
        }
        let create = Rules::change(&ResourceState::default(), planned, new);
        Rollout::Write(create.into_iter().chain(removal()).collect())
    }

    fn applied(&self, prior: &ResourceState, planned: &Value, outcome: &Outcome) -> ResourceState {
        let lines = outcome.receipt.rules_of(IDENTITY.name_of(planned));
        with_lines(
            planned.clone(),
            lines.unwrap_or_else(|| prior.private.rule_lines.clone()),
        )
    }

    fn locate(&self, place: &Place) -> Path {
        IDENTITY.path_of(place)
    }

    async fn import(
        &self,
        node: &Node,
        id: &str,
        report: &mut Diagnostics,
    ) -> Option<ResourceState> {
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
        let claim = match selection {
            Some(_) => claim_everything(),
            None => Claim {
                known: Vec::new(),
                whole: Default::default(),
            },
        };
        let mut owned = or_fail(node, node.config().group(&key, &claim).await, report)?;
        if let Some(selection) = selection {
            for ((field, _), lines) in LISTS.iter().zip(&mut owned) {
                let Some(ranges) = selected(selection, &field.name) else {
                    invalid(report, "cannot be read.");
                    return None;
                };
                if let Err(problem) = keep_selected(lines, &ranges, &field.name, name) {
                    invalid(report, &problem);
                }
            }
        }
        if owned.iter().all(Vec::is_empty) {
            invalid(report, "takes no line.");
        }
        let mut state = Value::Object(Default::default());
        IDENTITY.copy(&identity, &mut state);
        let all = or_fail(node, node.config().rule_lines(&key).await, report)?;
        state.set("priority", priority_in_effect(&all, &owned));
        let reading = Reading::ForImport(or_fail(node, node.api_line().await, report)?);
        let decoded = decode_lists(node, &key, &owned, reading, &mut state).await;
        report_unreadable(or_fail(node, decoded, report)?, report);
        (!report.has_errors()).then(|| {
            with_lines(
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
                &found.values,
            ),
            None => " Choose another name.".into(),
        }
    }
}

#[async_trait]
impl Inventory for Rules {
    fn export_role(&self) -> ExportRole {
        ExportRole::WholeLines
    }

    fn naming(&self) -> Option<Identity> {
        Some(IDENTITY)
    }

    fn selector(&self) -> Option<Selector> {
        Some(SELECTOR)
    }

    /// Gives each marked group, and the other lines in as few groups as possible. A group can hold
    /// only one unbroken run of each list.
    async fn in_section(
        &self,
        node: &Node,
        _: &Document,
        section: &Section,
    ) -> Result<Vec<Importable>, Error> {
        if !IDENTITY.fits(&section.id) {
            return Ok(Vec::new());
        }
        let key = Key::rules(&section.id, "");
        let reading = Reading::ForImport(node.api_line().await?);
        let mut marked: BTreeMap<String, Vec<String>> = BTreeMap::new();
        let mut unmarked: BTreeMap<usize, (Vec<String>, Vec<String>)> = BTreeMap::new();
        for ((list, kind), mut lines) in RULE_LISTS
            .iter()
            .zip(node.config().group(&key, &claim_everything()).await?)
        {
            for (group, line) in lines
                .iter()
                .filter_map(|(_, line)| Some((rules::group_of(line)?, line)))
            {
                marked.entry(group).or_default().push(line.clone());
            }
            let objects = if section.id.keyword == "listen" {
                None
            } else {
                node.config().rule_objects(&key, kind, &lines).await?
            };
            let Some(objects) = objects else { continue };
            // A group writes a list whole, and would turn a variable into plain text.
            lines.retain(|(at, line)| {
                let writable = objects
                    .get(*at)
                    .is_some_and(|rule| is_writable(list, rule, reading));
                writable && rules::group_of(line).is_none() && !has_variable(line)
            });
            for (number, run) in lines.chunk_by(|one, next| one.0 + 1 == next.0).enumerate() {
                let (ranges, lines) = unmarked.entry(number).or_default();
                ranges.extend(
                    run.first()
                        .zip(run.last())
                        .map(|(first, last)| format!("{list}={}-{}", first.0, last.0)),
                );
                lines.extend(run.iter().map(|(_, line)| line.clone()));
            }
        }
        let free_names = numbered(UNMARKED).filter(|name| !marked.contains_key(name));
        let mut found = Vec::new();
        for ((ranges, lines), name) in unmarked.into_values().zip(free_names) {
            let mut identity = IDENTITY.at(&section.id, &name);
            identity.set(SELECTOR.name, ranges.join(","));
            found.push(Importable { identity, lines });
        }
        for (name, lines) in marked {
            let identity = IDENTITY.at(&section.id, &name);
            found.push(Importable { identity, lines });
        }
        Ok(found)
    }
}
