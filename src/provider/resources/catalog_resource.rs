//! The resource type for any kind of the catalog, such as `haproxy_backend` or `haproxy_server`.

use std::sync::OnceLock;

use async_trait::async_trait;

use super::inventory::{ExportRole, Importable, Inventory};
use super::resource::{Relocation, Resource, ResourcePlan, address_of};
use super::{adopt, password, steps};
use crate::catalog::{Field, Fields, Kind, Layout};
use crate::config::audience::Route;
use crate::config::servers;
use crate::config::{Document, Place, Section, meaning, secrets, settings};
use crate::fleet::{
    Action, Change, Error, Item, Node, Outcome, Removals, Rollout, ServerRollout, SettingsEdit,
};
use crate::plugin::{Attribute, Diagnostics, Path, Schema, Type, Usage, Value};
use crate::provider::mapping::attribute_mapping::{self, AttributeMapping};
use crate::provider::mapping::decode::Reading;
use crate::provider::mapping::encode::{Encoder, Limited};
use crate::provider::mapping::identity::{self, Identity};
use crate::provider::mapping::{coverage, extra_lines};
use crate::provider::problems::or_fail;
use crate::provider::state::private::ResourceState;
use crate::provider::timeouts;

/// The import id that also takes the runtime sockets of `global`, which no other import does.
pub const WITH_SOCKETS: &str = "global/*";

/// A resource that stands for one section or one named line.
pub struct CatalogResource {
    kind: &'static Kind,
    identity: Identity,
    /// This is made on first use, because it loads the kind's fields and most runs use few kinds.
    mapping: OnceLock<AttributeMapping>,
}

/// What to check on an API that may lack the whole kind. It is `None` if every API has the kind.
pub fn kind_limit(kind: &'static Kind) -> Option<Limited> {
    let field = kind.field(kind.key).or(kind.fields().first())?;
    let is_limited = !kind.always_exists && !field.works_everywhere();
    is_limited.then(|| Limited {
        path: Path::default(),
        name: format!("haproxy_{}", kind.name),
        field,
    })
}

impl CatalogResource {
    pub fn new(kind: &'static Kind) -> CatalogResource {
        CatalogResource {
            kind,
            identity: Identity::of(kind),
            mapping: OnceLock::new(),
        }
    }

    fn mapping(&self) -> &AttributeMapping {
        self.mapping.get_or_init(|| AttributeMapping::of(self.kind))
    }

    /// Where not every API has the kind, one error says so in place of one for each of its fields.
    /// Only the fields that are newer than the kind are still checked by themselves.
    fn add_kind_limit(&self, encoder: &mut Encoder) {
        if let Some(whole_kind) = kind_limit(self.kind) {
            encoder
                .limited
                .retain(|own| own.field.api != whole_kind.field.api);
            encoder.limited.insert(0, whole_kind);
        }
    }

    fn is_section(&self) -> bool {
        matches!(self.kind.layout, Layout::Section | Layout::Singleton)
    }

    /// The fields that `values` own. Its attributes and its `extra_lines` are checked on the way.
    fn encode(&self, values: &Value, encoder: &mut Encoder) -> Fields {
        let owned = self.mapping().encode(values, &Path::default(), encoder);
        extra_lines::check(self.kind, values, &owned, encoder);
        owned
    }

    /// The values that own all of the object that `identity` names, apart from any runtime socket.
    async fn read_whole(&self, node: &Node, identity: &Value) -> Result<Value, Error> {
        self.read_with(node, identity, |line| !settings::is_socket(line))
            .await
    }

    /// The same, where `takes` chooses among the settings that may become `extra_lines`.
    async fn read_with(
        &self,
        node: &Node,
        identity: &Value,
        takes: fn(&str) -> bool,
    ) -> Result<Value, Error> {
        let key = identity::key_of(self.kind, identity);
        let live = node.config().find(&key).await?;
        let reading = Reading::ForImport(node.api_line().await?);
        let mut values = self.mapping().decode(&live, reading);
        values.set("id", self.kind.name);
        self.identity.copy(identity, &mut values);
        if !self.is_section() {
            return Ok(values);
        }
        let image = node.config().document().await?.image(&key.place);
        // What stands under a condition, or in the API's verbatim block, is no plain setting.
        let plain = settings::plain_lines(&image);
        let mut lines = meaning::lines_in_effect(self.kind.keyword, &plain);
        lines.retain(|line| takes(line));
        Ok(self
            .with_extra_lines(values.clone(), &lines)
            .unwrap_or(values))
    }

    /// `values` with those of the settings `lines` that its attributes do not cover as
    /// `extra_lines`. An attribute that holds only a part of its lines, or that would be refused,
    /// gives way to them. It is `None` if no valid configuration can say that.
    fn with_extra_lines(&self, mut values: Value, lines: &[&str]) -> Option<Value> {
        let (fields, mut encoder) = (self.kind.fields(), Encoder::default());
        self.encode(&values, &mut encoder);
        for error in encoder.report.into_errors() {
            values.set(error.path.attribute_name()?, Value::Null);
        }
        // An attribute that gives way may have had other lines too, which the next round finds.
        for _ in fields {
            let owned = self.mapping().owned(&values);
            let uncovered = coverage::uncovered_settings(fields, &owned, lines);
            let owners = uncovered
                .iter()
                .flat_map(|it| coverage::owners(fields, &owned, it));
            let partial = Vec::from_iter(owners.filter(|it| !values.get(&it.name).is_null()));
            if partial.is_empty() {
                let extra = Vec::from_iter(uncovered.iter().map(|it| secrets::masked(it).into()));
                if !extra.is_empty() {
                    values.set(extra_lines::NAME, Value::List(extra));
                }
                break;
            }
            partial
                .iter()
                .for_each(|it| values.set(&it.name, Value::Null));
        }
        let mut encoder = Encoder::default();
        self.encode(&values, &mut encoder);
        (!encoder.report.has_errors()).then_some(values)
    }

    /// Whether a server with a new name or parent is another machine, or serves other requests, so
    /// that the old line has to be drained. Two lines cannot have the same `id` or `guid`, though.
    fn needs_drain(&self, prior: &Value, planned: &Value) -> bool {
        let [old, new] = [prior, planned].map(|values| self.mapping().owned(values));
        let is_kept = |key: &str| old.get(key) == new.get(key);
        let is_unique = |key: &str| is_kept(key) && old.get(key).is_some_and(|it| !it.is_null());
        let is_same_parent = self.identity.parent_of(prior) == self.identity.parent_of(planned);
        let is_same_machine = is_kept("address") && is_kept("port");
        !(is_unique("guid") || (is_same_parent && (is_same_machine || is_unique("id"))))
    }

    /// The create or the update that leads to `planned`, or `None` if no field changes.
    fn change(&self, prior: &Value, planned: &Value, encoder: &mut Encoder) -> Option<Change> {
        let mut old = self.mapping().owned(prior);
        if !planned.get("from").is_known() {
            // A section that is taken over goes on inheriting as it did.
            old.remove("from");
        }
        let new = self.encode(planned, encoder);
        extra_lines::refuse_masks(prior, planned, encoder);
        let mut patch = attribute_mapping::patch(self.kind.fields(), &old, &new);
        if self.kind.has_password {
            password::write(prior, planned, &mut patch, encoder);
        }
        self.add_kind_limit(encoder);
        let action = if prior.is_null() && self.kind.layout != Layout::Singleton {
            Action::Create(patch)
        } else if patch.is_empty() {
            return None;
        } else {
            Action::Update(patch)
        };
        Some(Change {
            key: identity::key_of(self.kind, planned),
            action,
        })
    }

    /// The change to `extra_lines` that follows the one to the attributes, if there is any.
    fn change_of_lines(&self, prior: &Value, planned: &Value) -> Option<Change> {
        let [mut old, new] = [prior, planned].map(extra_lines::lines);
        if old == new {
            return None;
        }
        // A line that passes to an attribute has just been written by that, and must stay.
        let (fields, owned) = (self.kind.fields(), self.mapping().owned(planned));
        old.retain(|line| coverage::owners(fields, &owned, line).is_empty());
        let key = identity::key_of(self.kind, planned);
        Some(key.change(Action::Settings(SettingsEdit { old, new })))
    }
}

#[async_trait]
impl Resource for CatalogResource {
    fn schema(&self) -> Schema {
        let about_name = self
            .kind
            .field(self.kind.key)
            .map_or("", |field| &field.doc);
        let mut attributes = self.identity.attributes(about_name);
        attributes.push(identity::id_attribute("The name."));
        attributes.extend(self.mapping().schema(Usage::Optional));
        if self.kind.takes_traffic {
            attributes.extend(timeouts::attributes());
        }
        if self.kind.has_password {
            password::add_attributes(&mut attributes);
        }
        if self.is_section() {
            attributes.push(extra_lines::attribute());
        }
        if self.kind.layout == Layout::Section {
            let description = "Lets a destroy remove the section with whatever servers, binds, rules or other lines it still holds. Default `false`.";
            attributes.push(Attribute::new(
                "force_destroy",
                Type::Bool,
                Usage::Optional,
                description,
            ));
        }
        Schema {
            description: self.kind.description.into(),
            attributes,
        }
    }

    fn validate(&self, config: &Value, report: &mut Diagnostics) {
        steps::validate(self.identity, config, report, |encoder| {
            if self.kind.inherits && config.get("from").as_str() == Some("") {
                identity::check_name("", "", Path::to("from"), &mut encoder.report);
            }
            timeouts::waits(config, &mut encoder.report);
            self.encode(config, encoder);
            if self.kind.has_password {
                password::validate(config, encoder);
            }
        });
    }

    fn plan(
        &self,
        prior: &ResourceState,
        config: &Value,
        mut planned: Value,
        _: &mut Diagnostics,
    ) -> ResourcePlan {
        let prior = &prior.values;
        // A singleton keeps this id. For any other kind, `complete` replaces it with the name.
        planned.set("id", self.kind.name);
        self.identity.complete(config, &mut planned);
        if prior.is_null() && self.kind.inherits && config.get("from").is_null() {
            planned.set("from", Value::Unknown);
        }
        self.mapping().respell(prior, &mut planned);
        steps::plan(planned, |planned, encoder| {
            if planned != prior {
                self.mapping().encode(planned, &Path::default(), encoder);
            }
            self.add_kind_limit(encoder);
        })
    }

    fn identity(&self) -> Option<Identity> {
        Some(self.identity)
    }

    fn items(&self, values: &Value) -> Vec<Item> {
        steps::only_item(values, |values| identity::key_of(self.kind, values))
    }

    fn parked_items(&self, values: &Value) -> Vec<Item> {
        let is_parked = self.kind.takes_traffic
            && servers::is_parked(&self.encode(values, &mut Encoder::default()));
        self.items(if is_parked { values } else { &Value::Null })
    }

    fn addresses(&self, values: &Value) -> Vec<String> {
        let is_server = self.kind.takes_traffic && !values.is_null();
        Vec::from_iter(address_of(values).filter(|_| is_server))
    }

    fn routes<'a>(&self, values: &'a Value) -> Vec<&'a str> {
        let names = ["default_backend", "backend"].into_iter();
        let own = names.filter(|_| !self.identity.has_parent());
        let typed = own.filter_map(|name| values.get(name).as_str());
        typed.chain(extra_lines::routes(values)).collect()
    }

    fn audiences(&self, values: &Value) -> Vec<Route> {
        let known = self.routes(values).into_iter().map(Some);
        let unknown = (!values.get("default_backend").is_known()).then_some(None);
        known.chain(unknown).map(Route::open).collect()
    }

    fn relocation(&self, prior: &Value, planned: &Value) -> Relocation {
        if !self.identity.differs(prior, planned) {
            Relocation::Stays
        } else if !self.identity.has_parent() {
            Relocation::Copy
        } else if self.kind.takes_traffic && self.needs_drain(prior, planned) {
            Relocation::AddThenRemove
        } else {
            Relocation::InOneCommit
        }
    }

    async fn take_over(
        &self,
        node: &Node,
        _: &ResourceState,
        planned: &Value,
        _: &[Item],
    ) -> Result<ResourceState, Error> {
        match self.read_whole(node, planned).await {
            Err(error) if error.is_not_found() => Ok(ResourceState::default()),
            result => result.map(ResourceState::new),
        }
    }

    async fn read(&self, node: &Node, prior: &ResourceState) -> Result<ResourceState, Error> {
        let key = identity::key_of(self.kind, &prior.values);
        let is_configured = |list: &Field| !prior.values.get(&list.name).is_null();
        let Some(live) = node.config().get(&key, &is_configured).await? else {
            return Ok(prior.with_values(Value::Null));
        };
        let mut values = prior.values.clone();
        self.mapping().refresh(&mut values, &live);
        if !values.get(extra_lines::NAME).is_null() {
            let present = node.config().document().await?.image(&key.place);
            extra_lines::refresh(self.kind, &mut values, &present);
        }
        if !values.get("from").is_known() {
            values.set("from", live.get("from").cloned().unwrap_or_default());
        }
        Ok(prior.with_values(values))
    }

    async fn rollout(
        &self,
        node: &Node,
        prior: &ResourceState,
        planned: &Value,
        report: &mut Diagnostics,
    ) -> Rollout {
        let prior = &prior.values;
        let described = steps::planned_or_prior(planned, prior);
        let key = identity::key_of(self.kind, described);
        let is_destroy = planned.is_null();
        let former = Some(prior).filter(|_| self.identity.differs(prior, planned));
        let former = former.map(|prior| identity::key_of(self.kind, prior));
        // A line that moves is written afresh, where a section takes its settings along.
        let is_line_moved = former.is_some() && self.identity.has_parent();
        let start = if is_line_moved { &Value::Null } else { prior };
        let mut changes = Vec::new();
        if !is_destroy {
            let of_fields = |encoder: &mut Encoder| self.change(start, planned, encoder);
            changes.extend(steps::encode_for(node, report, of_fields).await);
            changes.extend(self.change_of_lines(start, planned));
        }
        if let Some(former) = former.as_ref().filter(|_| !is_line_moved) {
            return Rollout::RenameSection {
                from: former.place.section.clone(),
                to: key,
                update: Vec::from_iter(changes.into_iter().map(|it| former.change(it.action))),
            };
        }
        let gives_way = former.map(|former| former.change(Action::GiveWayTo(key.place.clone())));
        let writes: Vec<Change> = changes.into_iter().chain(gives_way).collect();
        if self.kind.takes_traffic {
            return Rollout::Servers(ServerRollout {
                section: self.identity.parent_of(described),
                writes,
                removals: Removals::Only(Vec::from_iter(is_destroy.then_some(key))),
                waits: timeouts::waits(described, report),
                vacated: Default::default(),
                anchor: None,
            });
        }
        match is_destroy {
            false => Rollout::Write(writes),
            true if self.kind.always_exists => Rollout::Nothing,
            true if self.identity.has_parent() => Rollout::RemoveLine(key),
            true => Rollout::RemoveSection {
                key,
                force: prior.get("force_destroy").is_true(),
            },
        }
    }

    fn applied(&self, prior: &ResourceState, planned: &Value, outcome: &Outcome) -> ResourceState {
        let mut values = planned.clone();
        if !planned.get("from").is_known() {
            let written = outcome.receipt.inherits().map(Value::from);
            values.set(
                "from",
                written.unwrap_or_else(|| prior.values.get("from").clone()),
            );
        }
        prior.with_values(values)
    }

    fn locate(&self, place: &Place) -> Path {
        self.identity.path_of(place)
    }

    async fn adoption(&self, node: &Node, planned: &Value) -> String {
        let id = self.identity.import_id(planned);
        node.forget_reads();
        let Ok(values) = self.read_whole(node, planned).await else {
            return format!(" Choose another name, or import it with the id {id:?}.");
        };
        let type_name = format!("haproxy_{}", self.kind.name);
        let label = self.identity.name_of(planned);
        adopt::advice(&type_name, label, &id, &self.schema(), &values)
    }

    async fn import(
        &self,
        node: &Node,
        id: &str,
        report: &mut Diagnostics,
    ) -> Option<ResourceState> {
        let identity = self.identity.parse_import_id(id, "name", report)?;
        let values = match id {
            WITH_SOCKETS => self.read_with(node, &identity, |_| true).await,
            _ => self.read_whole(node, &identity).await,
        };
        or_fail(node, values, report).map(ResourceState::new)
    }
}

#[async_trait]
impl Inventory for CatalogResource {
    fn export_role(&self) -> ExportRole {
        ExportRole::Fields(self.kind)
    }

    fn naming(&self) -> Option<Identity> {
        Some(self.identity)
    }

    fn identity_attributes(&self) -> Vec<Attribute> {
        if self.kind.layout != Layout::Singleton {
            return self.identity.attributes("Its name.");
        }
        let description = format!("Always `{}`.", self.kind.name);
        vec![Attribute::new(
            "id",
            Type::String,
            Usage::Required,
            description,
        )]
    }

    fn import_id(&self, identity: &Value) -> String {
        match self.kind.layout {
            Layout::Singleton => self.kind.name.to_owned(),
            _ => self.identity.import_id(identity),
        }
    }

    async fn in_section(
        &self,
        node: &Node,
        file: &Document,
        section: &Section,
    ) -> Result<Vec<Importable>, Error> {
        let (kind, id) = (self.kind, &section.id);
        let in_file = if self.identity.fits(id) {
            let importable = |(name, line): (&str, &str)| Importable {
                identity: self.identity.at(id, name),
                lines: vec![line.to_owned()],
            };
            section
                .named_lines(kind.keyword)
                .into_iter()
                .map(importable)
                .collect()
        } else if !self.identity.has_parent() && kind.keyword == id.keyword {
            let mut identity = self.identity.at(id, &id.name);
            identity.set("id", kind.name);
            vec![Importable {
                identity,
                lines: file.image(&id.clone().into()),
            }]
        } else {
            return Ok(Vec::new());
        };
        if kind.layout == Layout::Line {
            return Ok(in_file);
        }
        // The API does not see all that the file has. Asking it now also makes an outage an error,
        // where a failed import would only leave the object out.
        if kind.endpoint(node.api_line().await?).is_none() {
            return Ok(Vec::new());
        }
        let mut seen = Vec::new();
        for importable in in_file {
            let key = identity::key_of(kind, &importable.identity);
            if node.config().get(&key, &|_| true).await?.is_some() {
                seen.push(importable);
            }
        }
        Ok(seen)
    }
}
