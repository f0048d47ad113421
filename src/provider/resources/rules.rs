//! `haproxy_rules`: one owner's ACLs and rules in a section that others share.
//!
//! The private state holds the group's lines as the API stored them. While the file has those,
//! nothing has drifted, however the API would read them back.

use std::collections::BTreeMap;

use serde_json::Value as Json;

use async_trait::async_trait;

use crate::catalog::{Field, Kind, RULE_LISTS};
use crate::config::audience::Route;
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
use crate::provider::mapping::{coverage, rule_routes, rule_text};
use crate::provider::problems::or_fail;
use crate::provider::resources::inventory::{
    ExportRole, Importable, Inventory, Selector, numbered,
};
use crate::provider::resources::resource::{Resource, ResourcePlan};
use crate::provider::resources::rule_selection::{Selection, list_names};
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
    description: "Which lines to import, as in `acls=0-2,http_request=3`, or `*`. With `text` among them, they become `text`. Default: those marked with `name`.",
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
    let text = rule_text::lines(values);
    let is_configured = |(name, keyword): &(&str, &str)| {
        !values.get(name).is_null() || !rules::list(&text, keyword).is_empty()
    };
    let whole = list_names().filter(|list| is_exclusive && is_configured(list));
    Claim {
        known: prior.private.rule_lines.clone(),
        whole: whole.map(|(_, keyword)| keyword).collect(),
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
    let is_in_order = |(keyword, lines): (&str, &Owned)| {
        let span = lines
            .first()
            .zip(lines.last())
            .map(|(first, last)| (first.0, last.0));
        span.is_none_or(|span| rules::is_in_order(&rules::list(all, keyword), span, priority))
    };
    let holds = marked.all(|other| other == Some(priority))
        && rules::keywords().zip(owned).all(is_in_order);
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
        whole: rules::keywords().collect(),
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

/// Whether the lists of `state` are valid, and say all that the lines `owned` say.
fn lists_cover(state: &Value, owned: &[Owned]) -> bool {
    let mut encoder = Encoder::default();
    let (lists, mut covered) = (Rules::encode(state, &mut encoder), 0);
    for (((field, kind), list), lines) in LISTS.iter().zip(&lists).zip(owned) {
        let objects = list.as_array().into_iter().flatten();
        let is_covered = |(rule, (_, line)): &(&Fields, &(usize, String))| {
            coverage::covers_line(kind.keyword, &field.fields, rule, line)
        };
        let pairs = objects.filter_map(Json::as_object).zip(lines);
        covered += pairs.filter(is_covered).count();
    }
    covered == owned.iter().flatten().count() && !encoder.report.has_errors()
}

/// Brings each list of a typed group in line with the lines that it has `owned`.
async fn refresh_lists(
    node: &Node,
    (key, claim): (&Key, &Claim),
    owned: &[Owned],
    state: &mut Value,
) -> Result<(), Error> {
    for ((field, kind), owned) in LISTS.iter().zip(owned) {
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
        let live = node.config().rule_objects(key, kind, owned).await?;
        let live = live.map(Json::from);
        if live.is_none() || !decode::same(field, quietly(field, before).as_ref(), live.as_ref()) {
            let decoded = decode::decode(field, live.as_ref(), Reading::Everything);
            state.set(&field.name, decoded);
        }
    }
    Ok(())
}

/// Brings the text of a group in line with the lines that it has `owned`.
fn refresh_text(claim: &Claim, owned: &[Owned], state: &mut Value) {
    let declared = rule_text::lines(state);
    for (keyword, owned) in rules::keywords().zip(owned) {
        let lines: Vec<&String> = owned.iter().map(|(_, line)| line).collect();
        let [known, declared] = [&claim.known, &declared].map(|all| rules::list(all, keyword));
        let is_as_known = !lines.is_empty() && rules::same_words(&lines, &known);
        if !is_as_known && !rules::same_rules(&lines, &declared) {
            rule_text::put_list(state, keyword, &lines);
        }
    }
}

/// The lines that a text gives to each list that changes, where either form is text.
fn changed_text(prior: &ResourceState, planned: &Value) -> Vec<(&'static str, Vec<String>)> {
    if !rule_text::is_set(&prior.values) && !rule_text::is_set(planned) {
        return Vec::new();
    }
    let [old, new] = [&prior.values, planned].map(rule_text::lines);
    let [claim, claimed] = [planned, &prior.values].map(|values| claim(prior, values));
    let change = |(name, keyword): (&str, &'static str)| {
        let [old, new, known] = [&old, &new, &claim.known].map(|all| rules::list(all, keyword));
        let is_newly_whole = claim.whole.contains(&keyword) && !claimed.whole.contains(&keyword);
        // The API may have respelled the known lines, so a text that stays has not changed either.
        let is_kept = match new.is_empty() {
            // The known lines are then those of the other nodes.
            _ if prior.values.is_null() => new.is_empty(),
            true => known.is_empty() && old.is_empty() && prior.values.get(name).is_null(),
            false => {
                rules::same_rules(&new, &known)
                    || (new.len() == known.len() && rules::same_rules(&new, &old))
            }
        };
        (is_newly_whole || !is_kept).then(|| (keyword, new.into_iter().cloned().collect()))
    };
    list_names().filter_map(change).collect()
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
        lists.retain(|_| !rule_text::is_set(planned));
        let written = changed_text(prior, planned);
        let is_renamed = IDENTITY.differs(&prior.values, planned);
        let placement = placement(&prior.values, planned);
        let is_reordered = !planned.is_null() && (placement.moves || placement.is_new_priority);
        if lists.is_empty() && written.is_empty() && !is_renamed && !is_reordered {
            return None;
        }
        let edit = GroupEdit {
            lists,
            written,
            claim,
            placement,
            create: prior.values.is_null(),
            former_name: is_renamed.then(|| IDENTITY.name_of(&prior.values).to_owned()),
            ..GroupEdit::default()
        };
        let key = key_of(steps::planned_or_prior(planned, &prior.values));
        Some(key.change(Action::Rules(edit)))
    }

    /// Each list, or null where it has no rules. The text is checked on the way.
    fn encode(value: &Value, encoder: &mut Encoder) -> Vec<Json> {
        let parent = IDENTITY.parent_of(value).keyword;
        let parent = value.get("parent_type").is_known().then_some(&*parent);
        rule_text::check(value, parent, encoder);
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
        let exclusive = "Owns each list whole that is configured or that `text` has lines in, and removes every other line from it. Default `false`.";
        let mut attributes = vec![
            identity::id_attribute("The name."),
            Attribute::new("position", Type::String, Usage::Optional, position),
            Attribute::new("priority", Type::Number, Usage::Optional, priority),
            Attribute::new("exclusive", Type::Bool, Usage::Optional, exclusive),
            rule_text::attribute(),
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
        let is_text = |values: &Value| values.get(rule_text::NAME).as_str().is_some();
        if is_text(prior) && is_text(&state) && rule_text::same(prior, &state) {
            state.set(rule_text::NAME, prior.get(rule_text::NAME).clone());
        }
        steps::plan(state, Rules::encode)
    }

    fn identity(&self) -> Option<Identity> {
        Some(IDENTITY)
    }

    fn items(&self, values: &Value) -> Vec<Item> {
        steps::only_item(values, key_of)
    }

    fn routes<'a>(&self, values: &'a Value) -> Vec<&'a str> {
        rule_routes::backends(values)
    }

    fn audiences(&self, values: &Value) -> Vec<Route> {
        rule_routes::all(values)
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
        match rule_text::is_set(&state) {
            true => refresh_text(&claim, &owned, &mut state),
            false => refresh_lists(node, (&key, &claim), &owned, &mut state).await?,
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
        const FORM: &str = "name for the lines marked with that name, or name/acls=0-2,http_request=3 by position from 0, or name/* for all. Add `text` to the selection to get `text`";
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

        let Some(selection) = selection.map_or(Some(Selection::default()), Selection::parse) else {
            invalid(report, "cannot be read.");
            return None;
        };
        let key = key_of(&identity);
        let claim = match selection.goes_by_position() {
            true => claim_everything(),
            false => Claim::default(),
        };
        let mut owned = or_fail(node, node.config().group(&key, &claim).await, report)?;
        for problem in selection.narrow(&mut owned, name) {
            invalid(report, &problem);
        }
        if owned.iter().all(Vec::is_empty) {
            invalid(report, "takes no line.");
        }
        let mut state = Value::Object(Default::default());
        IDENTITY.copy(&identity, &mut state);
        let all = or_fail(node, node.config().rule_lines(&key).await, report)?;
        state.set("priority", priority_in_effect(&all, &owned));
        let reading = Reading::ForImport(or_fail(node, node.api_line().await, report)?);
        let mut typed = state.clone();
        if !selection.is_text {
            let decoded = decode_lists(node, &key, &owned, reading, &mut typed).await;
            or_fail(node, decoded, report)?;
        }
        if lists_cover(&typed, &owned) {
            state = typed;
        } else {
            let lines = owned.iter().flatten().map(|(_, line)| line);
            state.set(rule_text::NAME, rule_text::of_lines(lines));
        }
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
        let owned = node.config().group(&key, &claim_everything()).await?;
        // Asking the API now makes an outage an error, where a failed import would only pass over
        // these rules.
        for ((_, kind), lines) in RULE_LISTS.iter().zip(&owned) {
            node.config().rule_objects(&key, kind, lines).await?;
        }
        let mut marked: BTreeMap<String, Vec<String>> = BTreeMap::new();
        let mut unmarked: BTreeMap<usize, (Vec<String>, Vec<String>)> = BTreeMap::new();
        for ((list, _), mut lines) in list_names().zip(owned) {
            for (group, line) in lines
                .iter()
                .filter_map(|(_, line)| Some((rules::group_of(line)?, line)))
            {
                marked.entry(group).or_default().push(line.clone());
            }
            lines.retain(|(_, line)| rules::group_of(line).is_none());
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
