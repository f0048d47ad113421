//! The steps that the four storage resources share.

use async_trait::async_trait;

use super::{certificate, entry, file, map};
use crate::catalog::ApiLine;
use crate::config::audience::Route;
use crate::fleet::storage::{
    Content, MapView, StorageChange, StorageError, StorageKind, StoredFile,
};
use crate::fleet::{Error, Item, Node, Outcome, Rollout};
use crate::plugin::{Diagnostics, Path, Schema, Value};
use crate::provider::mapping::identity::Identity;
use crate::provider::problems::or_fail;
use crate::provider::resources::resource::{Relocation, Resource, ResourcePlan, WRITE_ONLY, only};
use crate::provider::state::private::ResourceState;

/// The API writes through a temporary file with a longer name, and file systems stop at 255 bytes.
const MAX_NAME_BYTES: usize = 200;

#[derive(Clone, Copy, PartialEq)]
pub enum Stored {
    Certificate,
    Map,
    MapEntry,
    File,
}

impl Stored {
    /// The attribute that names the file.
    fn naming(self) -> &'static str {
        if self == Stored::MapEntry {
            "map"
        } else {
            "name"
        }
    }

    fn file(self, value: &Value) -> StoredFile {
        let kind = match self {
            Stored::Certificate => StorageKind::Certificates,
            Stored::Map | Stored::MapEntry => StorageKind::Maps,
            Stored::File => StorageKind::General,
        };
        StoredFile::new(kind, value.get(self.naming()).as_str().unwrap_or_default())
    }

    fn id(self, value: &Value) -> Value {
        if self == Stored::MapEntry {
            entry::id(value)
        } else {
            value.get("name").clone()
        }
    }

    /// Reports a name that means a hand-made file for which the API would use another one.
    async fn check_addressable(self, node: &Node, value: &Value, report: &mut Diagnostics) {
        let name = value.get(self.naming()).as_str().unwrap_or_default();
        match node
            .storage()
            .require_addressable(self.file(value).kind(), name)
            .await
        {
            Ok(()) => {}
            Err(StorageError::Node(error)) => {
                or_fail::<()>(node, Err(error), report);
            }
            Err(refusal) => self.refuse(node, refusal, value, report),
        }
    }

    fn check_name(self, value: &Value, report: &mut Diagnostics) {
        let Some(name) = value.get(self.naming()).as_str() else {
            return;
        };
        let plain = name
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_.*".contains(c));
        if !plain
            || name.is_empty()
            || name.len() > MAX_NAME_BYTES
            || name.trim_matches('.') != name
        {
            let detail = format!(
                "{name:?} is no name for a stored file. Give a name and not a path: up to {MAX_NAME_BYTES} letters, \
                 digits, '-', '_', '.' and '*', with no dot at either end."
            );
            report.error(Path::to(self.naming()), "Invalid name", detail);
        }
    }
}

#[async_trait]
impl Resource for Stored {
    fn schema(&self) -> Schema {
        match self {
            Stored::Certificate => certificate::schema(),
            Stored::Map => map::schema(),
            Stored::MapEntry => entry::schema(),
            Stored::File => file::schema(),
        }
    }

    fn validate(&self, config: &Value, report: &mut Diagnostics) {
        self.check_name(config, report);
        match self {
            Stored::Certificate => certificate::validate(config, report),
            Stored::Map => map::validate(config, report),
            Stored::MapEntry => entry::validate(config, report),
            Stored::File => file::validate(config, report),
        }
    }

    fn plan(
        &self,
        ResourceState { values: prior, .. }: &ResourceState,
        _config: &Value,
        mut state: Value,
        _: &mut Diagnostics,
    ) -> ResourcePlan {
        // Another spelling of the same stored name is the same file.
        let same_file = !prior.is_null()
            && state.get(self.naming()).is_known()
            && self.file(prior) == self.file(&state);
        state.set("id", self.id(&state));
        if *self != Stored::MapEntry {
            state.set(
                "path",
                if same_file {
                    prior.get("path").clone()
                } else {
                    Value::Unknown
                },
            );
        }
        if *self == Stored::Certificate {
            certificate::describe(&mut state);
        }
        ResourcePlan {
            values: state,
            limited: Vec::new(),
        }
    }

    fn identity(&self) -> Option<Identity> {
        None
    }

    fn items(&self, values: &Value) -> Vec<Item> {
        match self {
            _ if values.is_null() => Vec::new(),
            Stored::MapEntry => vec![Item::Entry(self.file(values), entry::key(values))],
            _ => vec![Item::File(self.file(values))],
        }
    }

    fn routes<'a>(&self, values: &'a Value) -> Vec<&'a str> {
        let entries = values.get("entries").entries().map(|(_, value)| value);
        let ordered = values.get("ordered_entries").elements().iter();
        let pairs = ordered.chain([values]).map(|pair| pair.get("value"));
        entries.chain(pairs).filter_map(Value::as_str).collect()
    }

    fn audiences(&self, values: &Value) -> Vec<Route> {
        let map = self.file(values);
        let route = |key: Option<&str>, value: &Value| {
            let route = || Route::of_entry(map.name(), key.unwrap_or_default(), value.as_str());
            (!value.is_null()).then(route)
        };
        let [entries, ordered] = ["entries", "ordered_entries"].map(|name| values.get(name));
        let keyed = entries
            .entries()
            .filter_map(|(key, it)| route(Some(key), it));
        let pairs = ordered.elements().iter().chain([values]);
        let pairs = pairs.filter_map(|it| route(it.get("key").as_str(), it.get("value")));
        let unknown = [entries, ordered].contains(&&Value::Unknown);
        let unknown = unknown.then(|| Route::open(None));
        keyed.chain(pairs).chain(unknown).collect()
    }

    fn listed_entries(&self, values: &Value) -> Option<Vec<Item>> {
        let (map, keys) = (self.file(values), map::keys(values)?.into_iter());
        Some(
            keys.map(|key| Item::Entry(map.clone(), key.into()))
                .collect(),
        )
    }

    fn adds_patterns(&self, prior: &Value, planned: &Value) -> bool {
        match self {
            Stored::MapEntry => prior.is_null(),
            Stored::File => {
                !prior.is_null() && !planned.is_null() && file::gains_lines(prior, planned)
            }
            Stored::Certificate | Stored::Map => false,
        }
    }

    fn naming_values(&self, values: &Value) -> Value {
        only(values, [self.naming(), "key"])
    }

    fn relocation(&self, prior: &Value, planned: &Value) -> Relocation {
        match self.file(prior) == self.file(planned) && prior.get("key") == planned.get("key") {
            true => Relocation::Stays,
            false => Relocation::AddThenRemove,
        }
    }

    /// The entries of a renamed map have been copied with it. The old map keeps them, since it may
    /// still be in use.
    async fn follow_rename(
        &self,
        node: &Node,
        values: &Value,
        planned: Option<&Value>,
    ) -> Result<Value, Error> {
        let (file, retired) = node.config().with_retired().await?;
        let mut followed = values.clone();
        let Some(planned) = planned.filter(|_| *self == Stored::MapEntry) else {
            return Ok(followed);
        };
        let (old, storage) = (self.file(values), node.storage());
        let is_retired = !Item::File(old.clone()).repairs(&file, &retired).is_empty();
        let is_copied = |map: &MapView| map.stored.value(&entry::key(values)).is_some();
        if (is_retired || storage.stored_path(&old).await?.is_none())
            && storage
                .map(&self.file(planned))
                .await?
                .is_some_and(|map| is_copied(&map))
        {
            followed.set("map", planned.get("map").clone());
        }
        Ok(followed)
    }

    /// A map whose entries have other owners takes them along.
    async fn rollout_of_copy(
        &self,
        node: &Node,
        former: &ResourceState,
        planned: &Value,
        report: &mut Diagnostics,
    ) -> Rollout {
        let rollout = self
            .rollout(node, &ResourceState::default(), planned, report)
            .await;
        if *self != Stored::Map || map::content(planned).is_some() {
            return rollout;
        }
        let old = node.storage().map(&self.file(&former.values)).await;
        or_fail(node, old, report).flatten().map_or(rollout, |old| {
            let content = Content::Bytes(old.bytes.clone());
            Rollout::Storage(self.file(planned), StorageChange::Create(content))
        })
    }

    async fn is_unloaded(&self, node: &Node, found: &Value) -> Result<bool, Error> {
        match (self, found.get("path").as_str(), file::content(found)) {
            (Stored::File, Some(path), Some(text)) => {
                node.storage().lacks_patterns(path, text).await
            }
            _ => Ok(false),
        }
    }

    fn sees_content(&self, api: ApiLine) -> bool {
        *self != Stored::Certificate || api >= ApiLine(2, 9)
    }

    async fn read(&self, node: &Node, prior: &ResourceState) -> Result<ResourceState, Error> {
        let (file, state) = (self.file(&prior.values), prior.values.clone());
        let state = match self {
            Stored::Certificate => certificate::read(node, &file, state).await,
            Stored::Map => map::read(node, &file, state).await,
            Stored::MapEntry => entry::read(node, &file, state).await,
            Stored::File => file::read(node, &file, state).await,
        };
        Ok(ResourceState::new(state?.unwrap_or_default()))
    }

    async fn rollout(
        &self,
        node: &Node,
        prior: &ResourceState,
        planned: &Value,
        report: &mut Diagnostics,
    ) -> Rollout {
        let prior = &prior.values;
        if planned.is_null() {
            let change = match self {
                Stored::MapEntry => entry::removal(prior),
                Stored::Certificate => certificate::removal(prior),
                Stored::Map | Stored::File => StorageChange::Delete { previous: None },
            };
            return Rollout::Storage(self.file(prior), change);
        }
        if planned.get("private_key_wo").as_str() == Some(WRITE_ONLY) {
            // A preview needs to know only what kind of change it is.
            let (content, previous) = (Content::Bytes(Vec::new()), None);
            let change = match prior.is_null() {
                true => StorageChange::Create(content),
                false => StorageChange::Replace { content, previous },
            };
            return Rollout::Storage(self.file(planned), change);
        }
        self.validate(planned, report);
        if prior.is_null() && !report.has_errors() {
            self.check_addressable(node, planned, report).await;
        }
        let change = match self {
            Stored::Certificate => certificate::change(prior, planned),
            Stored::Map => map::change(prior, planned),
            Stored::MapEntry => entry::change(prior, planned),
            Stored::File => file::change(prior, planned),
        };
        change.map_or(Rollout::Nothing, |change| {
            Rollout::Storage(self.file(planned), change)
        })
    }

    fn applied(&self, prior: &ResourceState, planned: &Value, outcome: &Outcome) -> ResourceState {
        let mut state = planned.clone();
        if *self != Stored::MapEntry {
            state.set(
                "path",
                outcome
                    .created
                    .as_deref()
                    .map_or(prior.values.get("path").clone(), Value::from),
            );
        }
        if *self == Stored::Certificate {
            certificate::describe(&mut state);
        }
        ResourceState::new(state)
    }

    async fn import(
        &self,
        node: &Node,
        id: &str,
        report: &mut Diagnostics,
    ) -> Option<ResourceState> {
        let mut seed = match self {
            Stored::Certificate | Stored::Map => Value::from_iter([("name", id.into())]),
            Stored::MapEntry => entry::parse_id(id, report)?,
            Stored::File => file::parse_id(id),
        };
        self.check_name(&seed, report);
        if !report.has_errors() {
            self.check_addressable(node, &seed, report).await;
        }
        if report.has_errors() {
            return None;
        }
        seed.set("id", self.id(&seed));
        let import = async {
            if *self == Stored::Map {
                map::claim_entries(node, &self.file(&seed), &mut seed).await?;
            }
            self.read(node, &ResourceState::new(seed)).await
        };
        let found = or_fail(node, import.await, report)?;
        if found.values.is_null() {
            let detail = format!(
                "Node {}: The API's storage has nothing with the id {id:?}. Correct the id.",
                node.name()
            );
            report.error(Path::default(), "Nothing to import", detail);
        }
        Some(found)
    }

    fn refuse(
        &self,
        node: &Node,
        mut refusal: StorageError,
        value: &Value,
        report: &mut Diagnostics,
    ) {
        let is_secret = !value.get("sensitive_content").is_null();
        if let (StorageError::Rejected { alerts, .. }, true) = (&mut refusal, is_secret) {
            *alerts = vec![
                "HAProxy's reason is left out, since it may quote `sensitive_content`.".into(),
            ];
        }
        let (noun, naming) = (self.file(value).kind().noun(), self.naming());
        let id = self.id(value);
        let id = id.as_str().unwrap_or_default();
        let import = format!(
            "import it with the id \"{}{id}\".",
            if is_secret { file::SENSITIVE_ID } else { "" }
        );
        let (attribute, summary, more) = match &refusal {
            StorageError::Exists(file) => {
                let renamed = format!(
                    " The API stores {id:?} under that name, so two names can mean one file."
                );
                let renamed = if file.name() == id { "" } else { &renamed };
                (
                    Some(naming),
                    format!("HAProxy {noun} already exists"),
                    format!("{renamed} Choose another name, or {import}"),
                )
            }
            StorageError::KeyExists { .. } => (
                Some("key"),
                "HAProxy map entry already exists".into(),
                format!(" Choose another key, or {import}"),
            ),
            StorageError::Missing(_) => (
                Some(naming),
                format!("HAProxy {noun} not found"),
                String::new(),
            ),
            StorageError::Unaddressable { .. } => {
                (Some(naming), "Invalid name".into(), String::new())
            }
            StorageError::InUse { .. }
            | StorageError::MayBeInUse(_)
            | StorageError::MayBeInOtherFile { .. }
            | StorageError::DeletedInUse { .. } => {
                (None, format!("HAProxy {noun} is in use"), String::new())
            }
            StorageError::OrderMatters(_) => (
                Some(naming),
                "HAProxy map cannot be shared".into(),
                String::new(),
            ),
            other => {
                let contents = [
                    "certificate",
                    "entries",
                    "ordered_entries",
                    "value",
                    "content",
                ];
                let refused = matches!(other, StorageError::Rejected { .. });
                let summary = if refused {
                    "HAProxy refused the change"
                } else {
                    "The Data Plane API cannot store the change"
                };
                (
                    contents.into_iter().find(|name| !value.get(name).is_null()),
                    summary.into(),
                    String::new(),
                )
            }
        };
        report.error(
            attribute.map(Path::to).unwrap_or_default(),
            summary,
            format!("Node {}: {refusal}{more}", node.name()),
        );
    }
}
