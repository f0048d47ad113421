//! `haproxy_servers`: many servers of one section as one resource, and so as one change.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::LazyLock;

use async_trait::async_trait;

use crate::agenda::{ItemId, Topic};
use crate::catalog::SERVER;
use crate::config::marks::Mark;
use crate::config::{Document, Place, Section, words};
use crate::fleet::{
    Action, Change, EditError, Error, Fields, Item, Key, Node, Outcome, Progress, Removals,
    Rollout, ServerRollout,
};
use crate::plugin::{Attribute, Diagnostics, Nesting, Path, Schema, Type, Usage, Value};
use crate::provider::mapping::attribute_mapping::{self, AttributeMapping};
use crate::provider::mapping::decode::Reading;
use crate::provider::mapping::encode::Encoder;
use crate::provider::mapping::identity::{self, Identity};
use crate::provider::problems::or_fail;
use crate::provider::resources::inventory::{ExportRole, Importable, Inventory, Selector};
use crate::provider::resources::resource::{Relocation, Resource, ResourcePlan, only};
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

/// `pool`, with the entries that only `other` has too.
fn with_entries_of(pool: &Value, other: &Value) -> Value {
    let mut pool = pool.clone();
    if let Some(Value::Object(entries)) = pool.get_mut("servers") {
        for (name, entry) in other.get("servers").entries() {
            entries
                .entry(name.to_owned())
                .or_insert_with(|| entry.clone());
        }
    }
    pool
}

impl ServerPool {
    /// The fields that each entry owns, inherited ones included.
    fn encode<'a>(&self, value: &'a Value, encoder: &mut Encoder) -> BTreeMap<&'a str, Fields> {
        let shared = SHARED.encode(value, &Path::default(), encoder);
        let entries = value.get("servers").entries().map(|(name, entry)| {
            let mut fields = shared.clone();
            fields.extend(ENTRY.encode(entry, &Path::to("servers").key(name), encoder));
            (name, fields)
        });
        entries.collect()
    }

    /// The state that owns all of the chosen servers of the section that `identity` names.
    async fn read_whole(
        &self,
        node: &Node,
        identity: &Value,
        chosen: impl Fn(&str) -> bool,
    ) -> Result<Value, Error> {
        let reading = Reading::ForImport(node.api_line().await?);
        let live = node
            .config()
            .lines(&SERVER, &parent().parent_of(identity))
            .await?
            .into_iter()
            .filter(|(name, _)| chosen(name));
        let mut state = Value::from_iter([
            ("id", pool_id(identity)),
            (
                "servers",
                live.map(|(name, live)| (name, ENTRY.decode(&live, reading)))
                    .collect(),
            ),
        ]);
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
                .chain(timeouts::attributes()),
        );
        let description = "A pool of servers in one section, changed as one: a single commit, and at most one reload. \
                           New entries are live before old ones are drained.";
        Schema {
            description: description.into(),
            attributes,
        }
    }

    fn validate(&self, config: &Value, report: &mut Diagnostics) {
        steps::validate(parent(), config, report, |encoder| {
            timeouts::waits(config, &mut encoder.report);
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
        ResourceState { values: prior, .. }: &ResourceState,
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
        steps::plan(state, |planned, encoder| {
            self.encode(planned, encoder);
        })
    }

    fn identity(&self) -> Option<Identity> {
        Some(parent())
    }

    fn items(&self, values: &Value) -> Vec<Item> {
        let section = parent().parent_of(values);
        let entries = values.get("servers").entries();
        let item = |(name, _)| Item::Lines(Key::line(&SERVER, &section, name));
        entries.map(item).collect()
    }

    fn naming_values(&self, values: &Value) -> Value {
        let entries = values.get("servers").entries();
        let bare = entries.map(|(name, entry)| (name, only(entry, [])));
        let mut naming = only(values, parent().names());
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
        if let Some(Value::Object(entries)) = rest.get_mut("servers") {
            entries.retain(|name, _| !items.contains(&topic.item(name)));
        }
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
        let live = match node
            .config()
            .lines(&SERVER, &parent().parent_of(prior))
            .await
        {
            Err(Error::Edit(EditError::NotFound { .. })) => return Ok(ResourceState::default()),
            other => other?,
        };
        let reading = Reading::ForImport(node.api_line().await?);
        let file = node.config().document().await?;
        let is_pending = |name: &str| {
            let line = file.image(&Key::line(&SERVER, &parent().parent_of(prior), name).place);
            let anchor = line.first().and_then(|line| Mark::Pending.read(line));
            anchor.is_some_and(|it| {
                !prior
                    .get("servers")
                    .get(it.as_str().unwrap_or_default())
                    .is_null()
            })
        };
        let inherited = SHARED.owned(prior);
        let mut options = Value::from_iter([("options", prior.get("options").clone())]);
        let mut entries = Vec::new();
        for (name, live) in live {
            let mut entry = prior.get("servers").get(&name).clone();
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
            } else if prior.get("exclusive").is_true() || is_pending(&name) {
                // The state lacks this server. Once it has it, the plan keeps it or removes it.
                entries.push((name, ENTRY.decode(&live, reading)));
            }
        }
        let mut state = prior.clone();
        state.set("id", pool_id(prior));
        state.set("servers", entries.into_iter().collect::<Value>());
        state.set("options", options.get("options").clone());
        Ok(ResourceState::new(state))
    }

    fn to_look_for(&self, own: &Value, other: &Value) -> Value {
        if own.is_null() {
            other.clone()
        } else {
            with_entries_of(own, other)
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
        let key = |name: &str| Key::line(&SERVER, &section, name);
        let old = self.encode(prior, &mut Encoder::default());
        let new = steps::encode_for(node, report, |encoder| self.encode(planned, encoder)).await;
        let removals = if planned.get("exclusive").is_true() {
            Removals::AllExcept(new.keys().map(|name| (*name).to_owned()).collect())
        } else {
            let gone = old.keys().filter(|name| !new.contains_key(*name));
            Removals::Only(gone.map(|name| key(name)).collect())
        };

        // The pool's `options` show only one entry's drift, so when they change, every entry is
        // written in full. So it is if the pool has taken entries over, which may lack them.
        let in_full = needs_repair || prior.get("options") != planned.get("options");
        let mut writes = Vec::new();
        for (name, fields) in &new {
            let Some(old) = old.get(name) else {
                writes.push(Change {
                    key: key(name),
                    action: Action::Create(fields.clone()),
                });
                continue;
            };
            let mut patch = attribute_mapping::patch(SERVER.fields(), old, fields);
            patch.extend(fields.clone().into_iter().filter(|_| in_full));
            writes.extend((!patch.is_empty()).then(|| Change {
                key: key(name),
                action: Action::Update(patch),
            }));
        }
        Rollout::Servers(ServerRollout {
            section,
            writes,
            removals,
            waits: timeouts::waits(described, report),
            anchor: old.keys().next().map(|name| (*name).to_owned()),
        })
    }

    fn applied(&self, prior: &ResourceState, planned: &Value, outcome: &Outcome) -> ResourceState {
        ResourceState::new(if outcome.progress == Progress::Done {
            planned.clone()
        } else {
            with_entries_of(planned, &prior.values)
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
            let missing: Vec<_> = names
                .iter()
                .filter(|name| state.get("servers").get(name).is_null())
                .collect();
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
        let Ok(state) = self
            .read_whole(node, planned, |name| {
                !planned.get("servers").get(name).is_null()
            })
            .await
        else {
            return " Choose another name, or import the pool.".into();
        };
        let names: Vec<&str> = state
            .get("servers")
            .entries()
            .map(|(name, _)| name)
            .collect();
        let id = format!("{}/{}", parent().import_id(planned), names.join(","));
        adopt::advice(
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
    async fn in_section(
        &self,
        _: &Node,
        _: &Document,
        section: &Section,
    ) -> Result<Vec<Importable>, Error> {
        let servers = section.named_lines(SERVER.keyword).into_iter();
        let (names, lines): (Vec<_>, Vec<_>) = servers
            .filter(|(_, line)| !may_hold_variable(line))
            .map(|(name, line)| (name, line.to_owned()))
            .unzip();
        if names.is_empty() || !parent().fits(&section.id) {
            return Ok(Vec::new());
        }
        let mut identity = parent().at(&section.id, "");
        identity.set(SELECTOR.name, names.join(","));
        Ok(vec![Importable { identity, lines }])
    }
}

/// HAProxy expands a variable in a server's address even where it is not quoted.
fn may_hold_variable(line: &str) -> bool {
    let mut up_to_address = words::split(line).words.into_iter().take(3);
    words::has_variable(line) || up_to_address.any(|word| word.contains('$'))
}
