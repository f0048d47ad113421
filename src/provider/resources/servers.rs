//! `haproxy_servers`: many servers of one section as one resource, and so as one change.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::LazyLock;

use async_trait::async_trait;

use crate::agenda::{ItemId, Topic};
use crate::catalog::SERVER;
use crate::config::marks::Mark;
use crate::config::servers;
use crate::config::slots::{Slot, fits};
use crate::config::{Document, Place, Section, grammar, words};
use crate::fleet::{
    EditError, Error, Fields, Item, Key, Node, Outcome, Progress, Rollout, ServerRollout,
};
use crate::plugin::{Attribute, Diagnostics, Nesting, Path, Schema, Type, Usage, Value};
use crate::provider::mapping::attribute_mapping::AttributeMapping;
use crate::provider::mapping::decode::Reading;
use crate::provider::mapping::encode::Encoder;
use crate::provider::mapping::identity::{self, Identity};
use crate::provider::problems::or_fail;
use crate::provider::resources::inventory::{ExportRole, Importable, Inventory, Selector};
use crate::provider::resources::pool_change::{Pool, PoolChange};
use crate::provider::resources::resource::{Relocation, Resource, ResourcePlan, address_of, only};
use crate::provider::resources::roster::Roster;
use crate::provider::resources::slots::{self, Slots};
use crate::provider::resources::{adopt, steps};
use crate::provider::state::private::ResourceState;
use crate::provider::timeouts;

/// The attributes of one entry of `servers`.
static ENTRY: LazyLock<AttributeMapping> = LazyLock::new(AttributeMapping::pool_entry);
/// The `options` that every entry inherits.
static SHARED: LazyLock<AttributeMapping> = LazyLock::new(AttributeMapping::pool_options);

const SELECTOR: Selector = Selector {
    name: "servers",
    description: "Which servers to import, with commas between. `web*` takes a prefix, and `*` all. An import must give it.",
};

pub struct ServerPool;

/// A pool has no name of its own, and goes by its section.
fn parent() -> Identity {
    Identity::of(&SERVER).without_name()
}

fn pool_id(value: &Value) -> Value {
    let parts = value
        .get("parent_type")
        .as_str()
        .zip(value.get("parent_name").as_str());
    parts.map_or(Value::Unknown, |(parent_type, parent)| {
        format!("{parent_type}/{parent}").into()
    })
}

/// `pool`, with the lines that only `other` has too.
fn with_lines_of(pool: &Value, other: &Value) -> Value {
    let (mut pool, mut roster, theirs) = (pool.clone(), Roster::of(pool), Roster::of(other));
    if let Some(Value::Object(entries)) = pool.get_mut("servers") {
        for (key, line) in theirs.entries() {
            if roster.key_on(line).is_none() {
                let entry = other.get("servers").get(key).clone();
                entries.insert(roster.add_entry(key, line), entry);
            }
        }
        theirs.spares().for_each(|line| roster.add_spare(line));
        roster.store(&mut pool);
    }
    pool
}

/// The servers with these names in the section of the pool `values`.
fn items_named<'a>(values: &Value, names: impl Iterator<Item = &'a str>) -> Vec<Item> {
    let section = parent().parent_of(values);
    let item = |name| Item::Lines(Key::line(&SERVER, &section, name));
    names.map(item).collect()
}

/// Each entry's key with the fields of its line. `lines` are names with their text.
fn live_entries<'a>(
    roster: &'a Roster,
    lines: &'a [(&str, &str)],
) -> impl Iterator<Item = (&'a str, Fields)> {
    let entry =
        |(name, text): &(&str, &str)| Some((roster.key_on(name)?, grammar::read(&SERVER, text)));
    lines.iter().filter_map(entry)
}

impl ServerPool {
    /// The lines that a pool with these values has, and the fields that it owns of each.
    fn encode<'a>(&self, value: &'a Value, encoder: &mut Encoder) -> Pool<'a> {
        let shared = SHARED.encode(value, &Path::default(), encoder);
        let entries = value.get("servers").entries().map(|(name, entry)| {
            let mut fields = shared.clone();
            fields.extend(ENTRY.encode(entry, &Path::to("servers").key(name), encoder));
            (name, fields)
        });
        Pool {
            entries: entries.collect(),
            shared,
            roster: Roster::of(value),
            has_slots: Slots::of(value).is_some(),
        }
    }

    /// The spare slots among `lines` that an entry like the others could take only with a reload.
    fn unready_slots(&self, state: &Value, lines: &[(&str, &str)]) -> Vec<String> {
        if Slots::of(state).is_none() {
            return Vec::new();
        }
        let pool = self.encode(state, &mut Encoder::default());
        let usual = pool.spare();
        let unready = lines
            .iter()
            .filter(|(name, text)| pool.roster.is_spare(name) && !fits(text, &usual));
        unready.map(|(name, _)| (*name).to_owned()).collect()
    }

    /// The state that owns all of the chosen servers of the section that `identity` names.
    async fn read_whole(
        &self,
        node: &Node,
        identity: &Value,
        chosen: impl Fn(&str) -> bool,
    ) -> Result<Value, Error> {
        let reading = Reading::ForImport(node.api_line().await?);
        let (file, section) = (
            node.config().document().await?,
            parent().parent_of(identity),
        );
        let missing = || EditError::not_found(&file, &section.clone().into());
        let mut lines = file
            .section(&section)
            .ok_or_else(missing)?
            .named_lines(SERVER.keyword);
        lines.retain(|(name, _)| chosen(name));
        let roster = Roster::in_file(&lines, &Roster::default());
        let entries =
            live_entries(&roster, &lines).map(|(key, live)| (key, ENTRY.decode(&live, reading)));
        let mut state =
            Value::from_iter([("id", pool_id(identity)), ("servers", entries.collect())]);
        let slot_lines = lines.iter().filter(|(_, text)| Mark::Slot.is_on(text));
        slots::describe(
            &Vec::from_iter(slot_lines.map(|(name, _)| *name)),
            &mut state,
        );
        roster.store(&mut state);
        parent().copy(identity, &mut state);
        Ok(state)
    }
}

#[async_trait]
impl Resource for ServerPool {
    fn schema(&self) -> Schema {
        let exclusive = "Also removes every other server of the section. Default `false`, which leaves them alone.";
        let options = "Server settings that every entry inherits, by name. Values are strings, and lists are comma-separated.";
        let mut attributes = vec![
            identity::id_attribute("`parent_type/parent_name`."),
            Attribute::new(
                "servers",
                Type::Nested(Nesting::Map, ENTRY.schema(Usage::Optional)),
                Usage::Required,
                "The servers, by name.",
            ),
            Attribute::new(
                "options",
                Type::Map(Type::String.into()),
                Usage::Optional,
                options,
            ),
            Attribute::new("exclusive", Type::Bool, Usage::Optional, exclusive),
        ];
        attributes.extend(
            parent()
                .attributes("")
                .into_iter()
                .chain(slots::attributes())
                .chain(timeouts::attributes()),
        );
        let description = "A pool of servers in one section, changed as one: a single commit, and at most one reload. \
                           New entries are live before old ones are drained. With `slots`, they need no reload.";
        Schema {
            description: description.into(),
            attributes,
        }
    }

    fn validate(&self, config: &Value, report: &mut Diagnostics) {
        steps::validate(parent(), config, report, |encoder| {
            timeouts::waits(config, &mut encoder.report);
            slots::validate(config, encoder);
            if !config.get("options").get("address").is_null() && config.get("options").is_known() {
                encoder.invalid(
                    &Path::to("options").key("address"),
                    "cannot be inherited. Give each entry its own `address`.",
                );
            }
            for (name, entry) in config.get("servers").entries() {
                let path = Path::to("servers").key(name);
                if entry.is_null() {
                    encoder.invalid(
                        &path,
                        "is null. Give it an `address`, or leave the entry out.",
                    );
                }
                identity::check_name(name, "", path, &mut encoder.report);
            }
            self.encode(config, encoder);
        });
    }

    fn plan(
        &self,
        ResourceState {
            values: prior,
            private,
        }: &ResourceState,
        config: &Value,
        mut state: Value,
        _: &mut Diagnostics,
    ) -> ResourcePlan {
        parent().complete(config, &mut state);
        state.set("id", pool_id(&state));
        SHARED.respell(prior, &mut state);
        if let Some(Value::Object(entries)) = state.get_mut("servers") {
            entries
                .iter_mut()
                .for_each(|(name, entry)| ENTRY.respell(prior.get("servers").get(name), entry));
        }
        slots::plan(prior, &private.unready_slots, &mut state);
        steps::plan(state, |planned, encoder| {
            self.encode(planned, encoder);
        })
    }

    fn identity(&self) -> Option<Identity> {
        Some(parent())
    }

    fn items(&self, values: &Value) -> Vec<Item> {
        items_named(values, Roster::of(values).names())
    }

    fn spare_items(&self, values: &Value) -> Vec<Item> {
        items_named(values, Roster::of(values).spares())
    }

    fn parked_items(&self, values: &Value) -> Vec<Item> {
        let pool = self.encode(values, &mut Encoder::default());
        let is_parked =
            |(key, _): &(&str, &str)| pool.entries.get(key).is_some_and(servers::is_parked);
        items_named(
            values,
            pool.roster
                .entries()
                .filter(is_parked)
                .map(|(_, name)| name),
        )
    }

    fn addresses(&self, values: &Value) -> Vec<String> {
        let servers = values.get("servers").entries();
        servers.filter_map(|(_, it)| address_of(it)).collect()
    }

    fn naming_values(&self, values: &Value) -> Value {
        let entries = values.get("servers").entries();
        let bare = entries.map(|(name, entry)| (name, only(entry, [])));
        let mut naming = only(values, parent().names().chain(slots::ATTRIBUTES));
        naming.set("servers", bare.collect::<Value>());
        naming
    }

    fn relocation(&self, prior: &Value, planned: &Value) -> Relocation {
        match parent().differs(prior, planned) {
            true => Relocation::AddThenRemove,
            false => Relocation::Stays,
        }
    }

    fn without(&self, values: &Value, items: &HashSet<ItemId>) -> Value {
        let (mut rest, topic) = (values.clone(), Topic::servers(&parent().parent_of(values)));
        let mut roster = Roster::of(values);
        roster.retain(|name| !items.contains(&topic.item(name)));
        if let Some(Value::Object(entries)) = rest.get_mut("servers") {
            entries.retain(|key, _| roster.line_of(key).is_some());
        }
        roster.store(&mut rest);
        rest
    }

    async fn take_over(
        &self,
        node: &Node,
        prior: &ResourceState,
        planned: &Value,
        items: &[Item],
    ) -> Result<ResourceState, Error> {
        let names: HashSet<String> = items.iter().map(|item| item.id().name).collect();
        let taken = self
            .read_whole(node, planned, |name| names.contains(name))
            .await?;
        Ok(ResourceState::new(self.to_look_for(&prior.values, &taken)))
    }

    async fn read(
        &self,
        node: &Node,
        ResourceState { values: prior, .. }: &ResourceState,
    ) -> Result<ResourceState, Error> {
        let file = node.config().document().await?;
        let Some(section) = file.section(&parent().parent_of(prior)) else {
            return Ok(ResourceState::default());
        };
        let reading = Reading::ForImport(node.api_line().await?);
        let (known, slots) = (Roster::of(prior), Slots::of(prior));
        // The state lacks the lines that an unfinished apply has added, and those of other owners.
        // Once it has one, the plan keeps it or removes it.
        let is_own = |(name, text): &(&str, &str)| {
            let anchor = || Mark::Pending.read(text);
            let is_slot =
                || slots.is_some_and(|it| it.number(name).is_some()) && Mark::Slot.is_on(text);
            known.has(name)
                || prior.get("exclusive").is_true()
                || anchor().is_some_and(|it| known.has(it.as_str().unwrap_or_default()))
                || is_slot()
        };
        let mut lines = section.named_lines(SERVER.keyword);
        lines.retain(is_own);
        let roster = Roster::in_file(&lines, &known);
        let inherited = SHARED.owned(prior);
        let mut options = Value::from_iter([("options", prior.get("options").clone())]);
        let mut entries = Vec::new();
        for (name, live) in live_entries(&roster, &lines) {
            let mut entry = prior.get("servers").get(name).clone();
            if !entry.is_null() {
                // Drift in an inherited setting shows in the pool's `options`.
                let own = ENTRY.owned(&entry);
                let as_inherited = |(key, value): (&String, &serde_json::Value)| {
                    let is_overridden = own.contains_key(key);
                    let seen = if is_overridden { value } else { live.get(key)? };
                    Some((key.clone(), seen.clone()))
                };
                let seen: Fields = inherited.iter().filter_map(as_inherited).collect();
                if options.get("options") == prior.get("options") {
                    SHARED.refresh(&mut options, &seen);
                }
                ENTRY.refresh(&mut entry, &live);
                entries.push((name, entry));
            } else {
                entries.push((name, ENTRY.decode(&live, reading)));
            }
        }
        let mut state = prior.clone();
        state.set("id", pool_id(prior));
        state.set("servers", entries.into_iter().collect::<Value>());
        state.set("options", options.get("options").clone());
        roster.store(&mut state);
        let mut state = ResourceState::new(state);
        state.private.unready_slots = self.unready_slots(&state.values, &lines);
        Ok(state)
    }

    fn to_look_for(&self, own: &Value, other: &Value) -> Value {
        if own.is_null() {
            other.clone()
        } else {
            with_lines_of(own, other)
        }
    }

    async fn rollout(
        &self,
        node: &Node,
        prior: &ResourceState,
        planned: &Value,
        report: &mut Diagnostics,
    ) -> Rollout {
        let (needs_repair, prior) = (prior.private.needs_repair, &prior.values);
        let described = steps::planned_or_prior(planned, prior);
        let section = parent().parent_of(described);
        let old = self.encode(prior, &mut Encoder::default());
        let new = steps::encode_for(node, report, |encoder| self.encode(planned, encoder)).await;
        let mut file = Default::default();
        if old.may_have_slots() || new.may_have_slots() {
            file = or_fail(node, node.config().document().await, report).unwrap_or_default();
        }
        let change = PoolChange {
            section: &section,
            old,
            new,
            file: &file,
            // The pool's `options` show only one entry's drift, so when they change, every entry is
            // written in full. So it is if the pool has taken entries over, which may lack them.
            in_full: needs_repair || prior.get("options") != planned.get("options"),
        };
        Rollout::Servers(ServerRollout {
            section: section.clone(),
            writes: change.writes(),
            removals: change.removals(planned.get("exclusive").is_true()),
            vacated: change.vacated(),
            waits: timeouts::waits(described, report),
            anchor: change.old.roster.names().next().map(str::to_owned),
        })
    }

    fn applied(&self, prior: &ResourceState, planned: &Value, outcome: &Outcome) -> ResourceState {
        ResourceState::new(if outcome.progress == Progress::Done {
            planned.clone()
        } else {
            with_lines_of(planned, &prior.values)
        })
    }

    fn locate(&self, place: &Place) -> Path {
        if place.is_child() {
            Path::to("servers").key(place.name())
        } else {
            Path::to("parent_name")
        }
    }

    async fn import(
        &self,
        node: &Node,
        id: &str,
        report: &mut Diagnostics,
    ) -> Option<ResourceState> {
        let identity = Identity::of(&SERVER).parse_import_id(
            id,
            "servers (names with commas between; web* takes a prefix, and * all)",
            report,
        )?;
        let patterns = identity.get("name").as_str().unwrap_or_default().split(',');
        let prefixes: Vec<&str> = patterns
            .clone()
            .filter_map(|pattern| pattern.strip_suffix('*'))
            .collect();
        let names: BTreeSet<&str> = patterns.filter(|pattern| !pattern.ends_with('*')).collect();
        let chosen = |name: &str| {
            names.contains(name) || prefixes.iter().any(|prefix| name.starts_with(prefix))
        };
        let import = async {
            let state = self.read_whole(node, &identity, chosen).await?;
            let roster = Roster::of(&state);
            let missing = Vec::from_iter(names.iter().filter(|name| !roster.has(name)));
            for name in &missing {
                // This gives the error for a missing server, unless it was added since the read.
                node.config()
                    .find(&Key::line(&SERVER, &parent().parent_of(&identity), name))
                    .await?;
            }
            if missing.is_empty() {
                Ok(state)
            } else {
                self.read_whole(node, &identity, chosen).await
            }
        };
        or_fail(node, import.await, report).map(ResourceState::new)
    }

    async fn adoption(&self, node: &Node, planned: &Value) -> String {
        node.forget_reads();
        let wanted = Roster::of(planned);
        let Ok(state) = self
            .read_whole(node, planned, |name| wanted.has(name))
            .await
        else {
            return " Choose another name, or import the pool.".into();
        };
        let found = Roster::of(&state);
        let names = Vec::from_iter(found.names());
        let id = format!("{}/{}", parent().import_id(planned), names.join(","));
        let hint = match Slots::of(planned) {
            Some(_) => " Two pools in a section cannot share a `slot_prefix`.",
            None => "",
        };
        hint.to_owned()
            + &adopt::advice(
                "haproxy_servers",
                &parent().parent_of(planned).name,
                &id,
                &self.schema(),
                &state,
            )
    }
}

#[async_trait]
impl Inventory for ServerPool {
    fn export_role(&self) -> ExportRole {
        ExportRole::Pool(&SERVER)
    }

    fn naming(&self) -> Option<Identity> {
        Some(parent())
    }

    fn selector(&self) -> Option<Selector> {
        Some(SELECTOR)
    }

    /// The identity names each server, so that the import cannot take one that is added meanwhile.
    /// The slots that share a prefix are one pool, and all other servers are another.
    async fn in_section(
        &self,
        _: &Node,
        _: &Document,
        section: &Section,
    ) -> Result<Vec<Importable>, Error> {
        let mut pools: BTreeMap<Option<&str>, (Vec<&str>, Vec<String>)> = BTreeMap::new();
        for (name, line) in section.named_lines(SERVER.keyword) {
            if parent().fits(&section.id) && !may_hold_variable(line) {
                let prefix = Slot::of(line).map(|_| slots::prefix_of(name));
                let (names, lines) = pools.entry(prefix).or_default();
                names.push(name);
                lines.push(line.to_owned());
            }
        }
        let importable = |(names, lines): (Vec<&str>, _)| {
            let mut identity = parent().at(&section.id, "");
            identity.set(SELECTOR.name, names.join(","));
            Importable { identity, lines }
        };
        Ok(pools.into_values().map(importable).collect())
    }
}

/// HAProxy expands a variable in a server's address even where it is not quoted.
fn may_hold_variable(line: &str) -> bool {
    let mut up_to_address = words::split(line).words.into_iter().take(3);
    words::has_variable(line) || up_to_address.any(|word| word.contains('$'))
}
