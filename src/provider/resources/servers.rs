//! `haproxy_servers`: many servers of one section as one resource, and so as one change.

use std::collections::{BTreeMap, BTreeSet};

use async_trait::async_trait;

use crate::catalog::SERVER;
use crate::config::Place;
use crate::fleet::{Action, Change, Error, Fields, Key, Node, Outcome, Progress, Rollout};
use crate::plugin::{
    Attribute, Diagnostics, Instance, Nesting, Path, Plan, Schema, Type, Usage, Value,
};
use crate::provider::mapping::attribute_mapping::{self, AttributeMapping};
use crate::provider::mapping::decode::Reading;
use crate::provider::mapping::encode::{Encoder, Limited};
use crate::provider::mapping::identity;
use crate::provider::mapping::identity::Identity;
use crate::provider::ours;
use crate::provider::problems::{check_versions, or_fail};
use crate::provider::resources::adopt;
use crate::provider::resources::resource::Resource;
use crate::provider::timeouts;

pub struct Pool {
    entry: AttributeMapping,
    shared: AttributeMapping,
}

pub fn parent() -> Identity {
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

impl Pool {
    pub fn new() -> Pool {
        Pool {
            entry: AttributeMapping::pool_entry(),
            shared: AttributeMapping::pool_options(),
        }
    }

    /// The fields that each entry owns, inherited ones included.
    fn encode<'a>(&self, value: &'a Value, encoder: &mut Encoder) -> BTreeMap<&'a str, Fields> {
        let shared = self.shared.encode(value, &Path::default(), encoder);
        let entries = value.get("servers").entries().map(|(name, entry)| {
            let mut fields = shared.clone();
            fields.extend(
                self.entry
                    .encode(entry, &Path::to("servers").key(name), encoder),
            );
            (name, fields)
        });
        entries.collect()
    }

    /// The state that owns all of the chosen servers of the section that `identity` names.
    async fn whole(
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
                live.map(|(name, live)| (name, self.entry.decode(&live, reading)))
                    .collect(),
            ),
        ]);
        parent().copy(identity, &mut state);
        Ok(state)
    }
}

#[async_trait]
impl Resource for Pool {
    fn schema(&self) -> Schema {
        let exclusive = "Also removes every other server of the section. Default `false`, which leaves them alone.";
        let options = "Server settings that every entry inherits, by name. Values are strings, and lists are comma-separated.";
        let mut attributes = vec![
            identity::id_attribute("`parent_type/parent_name`."),
            Attribute::new(
                "servers",
                Type::Nested(Nesting::Map, self.entry.schema(Usage::Optional)),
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
        parent().validate(config, report);
        timeouts::rollout(config, report);
        let mut encoder = Encoder::default();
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
            identity::check_name(name, "", path, report);
        }
        self.encode(config, &mut encoder);
        report.0.extend(encoder.report.0);
    }

    fn plan(
        &self,
        Instance { state: prior, .. }: &Instance,
        config: &Value,
        mut state: Value,
        _: &mut Diagnostics,
    ) -> (Plan, Vec<Limited>) {
        parent().complete(config, &mut state);
        state.set("id", pool_id(&state));
        self.shared.respell(prior, &mut state);
        if let Some(Value::Object(entries)) = state.get_mut("servers") {
            entries.iter_mut().for_each(|(name, entry)| {
                self.entry.respell(prior.get("servers").get(name), entry)
            });
        }
        let mut encoder = Encoder::default();
        self.encode(&state, &mut encoder);
        (
            Plan {
                replace: parent().replaced(prior, &state),
                state,
                private: None,
            },
            encoder.limited,
        )
    }

    async fn read(
        &self,
        node: &Node,
        Instance { state: prior, .. }: &Instance,
    ) -> Result<Instance, Error> {
        let live = match node
            .config()
            .lines(&SERVER, &parent().parent_of(prior))
            .await
        {
            Err(Error::NotFound { .. }) => return Ok(Instance::default()),
            other => other?,
        };
        let reading = Reading::ForImport(node.api_line().await?);
        let inherited = self.shared.owned(prior);
        let mut options = Value::from_iter([("options", prior.get("options").clone())]);
        let mut entries = Vec::new();
        for (name, live) in live {
            let mut entry = prior.get("servers").get(&name).clone();
            if !entry.is_null() {
                // Drift in an inherited setting shows in the pool's `options`.
                let own = self.entry.owned(&entry);
                let as_inherited = |(key, value): (&String, &serde_json::Value)| {
                    Some((
                        key.clone(),
                        if own.contains_key(key) {
                            value
                        } else {
                            live.get(key)?
                        }
                        .clone(),
                    ))
                };
                let seen: Fields = inherited.iter().filter_map(as_inherited).collect();
                if options.get("options") == prior.get("options") {
                    self.shared.refresh(&mut options, &seen);
                }
                self.entry.refresh(&mut entry, &live);
                entries.push((name, entry));
            } else if prior.get("exclusive").is_true() {
                // In the state and not in the configuration, so the plan shows it going.
                entries.push((name, self.entry.decode(&live, reading)));
            }
        }
        let mut state = prior.clone();
        state.set("servers", entries.into_iter().collect::<Value>());
        state.set("options", options.get("options").clone());
        Ok(ours(state))
    }

    fn either(&self, own: &Value, other: &Value) -> Value {
        if own.is_null() {
            other.clone()
        } else {
            with_entries_of(own, other)
        }
    }

    async fn rollout(
        &self,
        node: &Node,
        prior: &Instance,
        planned: &Value,
        report: &mut Diagnostics,
    ) -> Rollout {
        let prior = &prior.state;
        let described = if planned.is_null() { prior } else { planned };
        let section = parent().parent_of(described);
        let key = |name: &str| Key::line(&SERVER, &section, name);
        let mut encoder = Encoder::default();
        let (old, new) = (
            self.encode(prior, &mut Encoder::default()),
            self.encode(planned, &mut encoder),
        );
        let removals = old
            .keys()
            .filter(|name| !new.contains_key(*name))
            .map(|name| key(name))
            .collect();
        let mut rollout = Rollout {
            removals,
            servers_in: Some(section.clone()),
            ..timeouts::rollout(described, report)
        };
        report.0.extend(encoder.report.into_errors());
        report
            .0
            .extend(check_versions(node, &encoder.limited).await);

        // The pool's `options` show only one entry's drift, so when they change every entry is written in full.
        let in_full = prior.get("options") != planned.get("options");
        for (name, fields) in &new {
            let Some(old) = old.get(name) else {
                rollout.writes.push(Change {
                    key: key(name),
                    action: Action::Create(fields.clone()),
                });
                continue;
            };
            let mut patch = attribute_mapping::patch(SERVER.fields(), old, fields);
            patch.extend(fields.clone().into_iter().filter(|_| in_full));
            rollout.writes.extend((!patch.is_empty()).then(|| Change {
                key: key(name),
                action: Action::Update(patch),
            }));
        }
        if planned.get("exclusive").is_true() {
            rollout.keep_only = Some((
                section.clone(),
                new.keys().map(|name| (*name).to_owned()).collect(),
            ));
        }
        rollout
    }

    fn applied(&self, prior: &Instance, planned: &Value, outcome: &Outcome) -> Instance {
        ours(if outcome.progress == Progress::Done {
            planned.clone()
        } else {
            with_entries_of(planned, &prior.state)
        })
    }

    fn locate(&self, place: &Place) -> Path {
        if place.line.is_some() {
            Path::to("servers").key(place.name())
        } else {
            Path::to("parent_name")
        }
    }

    async fn import(&self, node: &Node, id: &str, report: &mut Diagnostics) -> Option<Instance> {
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
            let state = self.whole(node, &identity, chosen).await?;
            let missing: Vec<_> = names
                .iter()
                .filter(|name| state.get("servers").get(name).is_null())
                .collect();
            for name in &missing {
                // Fails, unless the server has been added since the snapshot.
                node.config()
                    .find(&Key::line(&SERVER, &parent().parent_of(&identity), name))
                    .await?;
            }
            if missing.is_empty() {
                Ok(state)
            } else {
                self.whole(node, &identity, chosen).await
            }
        };
        or_fail(node, import.await, report).map(ours)
    }

    async fn adoption(&self, node: &Node, planned: &Value) -> String {
        node.forget_reads();
        let Ok(state) = self
            .whole(node, planned, |name| {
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
