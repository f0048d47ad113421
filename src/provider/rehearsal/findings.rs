//! The words for what a rehearsal has found. The caller decides whether each is an error.

use std::collections::BTreeSet;

use super::plan_view::PlanView;
use crate::config::alerts::{Alert, shown_name};
use crate::config::cause::{FILE, LUA, Name};
use crate::config::edit::nearest;
use crate::config::retired::Retired;
use crate::config::{Document, SectionId, rules};
use crate::fleet::storage::{StorageKind, StoredFile};
use crate::fleet::{Error, Item, Node};
use crate::plugin::{Diagnostics, Path, Value};
use crate::provider::left_behind;
use crate::provider::resources::resource::Resource;
use crate::provider::session::Session;
use crate::provider::wording;

/// Reports the findings about one resource on one node, all as warnings but for `refused`.
pub struct Findings<'a> {
    pub resource: &'a dyn Resource,
    pub node: &'a Node,
    pub planned: &'a Value,
}

impl Findings<'_> {
    /// Where the alert's line comes from, and the alert led in by that.
    pub fn place(&self, alert: &Alert) -> (Path, String) {
        let spot = wording::find(self.planned, alert);
        let text = wording::introduce(alert, spot.as_ref());
        (
            spot.map(|spot| spot.diagnostic_path()).unwrap_or_default(),
            text,
        )
    }

    /// Reports an error for a line that HAProxy refuses.
    pub fn refused(&self, alert: &Alert, report: &mut Diagnostics) {
        let (path, text) = self.place(alert);
        let detail = format!(
            "Node {}: HAProxy would refuse the change. Correct what it names:\n  {text}",
            self.node.name()
        );
        report.error(path, "HAProxy refused the change", detail);
    }

    /// Reports a name that an alert misses. `others` are the names that there are.
    pub fn missing(
        &self,
        alert: &Alert,
        name: &Name,
        others: &[String],
        more: &str,
        report: &mut Diagnostics,
    ) {
        let (path, text) = self.place(alert);
        let hint = match name.kind {
            LUA => "Correct the name, or load its script first.".to_owned(),
            FILE if others.is_empty() => "Correct the path, or create the file first.".to_owned(),
            _ => nearest(&name.text, others.iter().map(String::as_str), name.noun()),
        };
        let detail = format!("{hint}{more}\n  {text}");
        self.not_found(path, name.noun(), shown_name(name), &detail, report);
    }

    /// Reports a name that the node has, and that the plan takes from under the alert's line.
    pub fn still_used(&self, alert: &Alert, name: &Name, report: &mut Diagnostics) {
        let ((path, text), node) = (self.place(alert), self.node.name());
        let what = format!("{} {:?}", name.noun(), name.text);
        let detail = format!(
            "Node {node}: The plan removes or renames the {what}, which this resource still uses. Keep it, or change this resource too.\n  {text}"
        );
        report.warning(path, format!("HAProxy has no {what}"), detail);
    }

    /// Reports a name that is neither on the node nor in the plan. The CLIs show only one of the
    /// warnings that share a summary, so the summary has the name.
    pub fn not_found(
        &self,
        path: Path,
        noun: &str,
        name: &str,
        hint: &str,
        report: &mut Diagnostics,
    ) {
        let (name, node) = (format!("{name:?}"), self.node.name());
        let detail = format!(
            "Node {node}: The {noun} {name} is neither on the node nor in the plan. {hint}"
        );
        report.warning(path, format!("HAProxy has no {noun} {name}"), detail);
    }

    /// Reports an item that a create would find in its place. `outlook` says what comes of that.
    pub async fn exists(&self, item: &Item, outlook: &str, report: &mut Diagnostics) {
        let (node, advice) = (self.node, " Choose another name, or import it.");
        let (path, what, advice) = match item {
            Item::Lines(key) => (
                self.resource.locate(&key.place),
                key.place.to_string(),
                self.resource.adoption(node, self.planned).await,
            ),
            Item::File(file) => (Path::to("name"), file.to_string(), advice.into()),
            Item::Entry(map, _) => (Path::to("key"), format!("key in the {map}"), advice.into()),
        };
        let detail = format!(
            "Node {}: No resource gives it up as far as the plan shows.{outlook}{advice}",
            node.name()
        );
        report.warning(path, format!("The {what} exists already"), detail);
    }
}

/// The names that a line of the section `user` could have meant in place of `name`.
pub fn alternatives(
    name: &Name,
    user: &SectionId,
    file: &Document,
    plan: &PlanView,
) -> Vec<String> {
    let in_file = name.alternatives(file, user).into_iter();
    let names: BTreeSet<&str> = in_file.chain(plan.names_of(name.kind)).collect();
    names.into_iter().map(str::to_owned).collect()
}

/// The paths of all files in the node's storage, as far as they can be read.
pub async fn stored_paths(node: &Node) -> Vec<String> {
    let mut paths = Vec::new();
    for kind in [
        StorageKind::Certificates,
        StorageKind::Maps,
        StorageKind::General,
    ] {
        for file in node.storage().stored_files(kind).await.unwrap_or_default() {
            paths.extend(node.storage().stored_path(&file).await.ok().flatten());
        }
    }
    paths
}

/// Whether an apply may take the item on `node` over as something that an earlier one has left.
pub async fn may_be_leftover(session: &Session, node: &Node, item: &Item, is_create: bool) -> bool {
    let (Session { fleet, notes, .. }, id) = (session, item.id());
    let mut holders = Vec::new();
    for node in fleet.nodes() {
        holders.push(is_in_the_way(node, item).await.unwrap_or(false));
    }
    let has_other_owner = match holders.as_slice() {
        [_, _, ..] if !is_create => false,
        [canary, followers @ ..] => *canary && (followers.is_empty() || followers.contains(&true)),
        [] => false,
    };
    !has_other_owner
        || notes.has_unfinished(std::slice::from_ref(&id))
        || notes.was_handed_over(&id)
        || left_behind::items_on(fleet, node).await.contains(&id)
}

/// Whether the node has this item, and no earlier apply has marked it as given up.
pub async fn is_in_the_way(node: &Node, item: &Item) -> Result<bool, Error> {
    Ok(is_on_node(node, item).await? && {
        let (file, retired) = node.config().with_retired().await?;
        let is_in_retired_section = matches!(item, Item::Lines(key)
            if retired.contains(&Retired::Lines(key.place.section.clone().into())));
        let is_leftover = matches!(item, Item::Lines(key)
            if file.image(&key.place).iter().all(|line| rules::is_leftover(line)));
        !is_in_retired_section && !is_leftover && item.repairs(&file, &retired).is_empty()
    })
}

pub async fn is_on_node(node: &Node, item: &Item) -> Result<bool, Error> {
    Ok(match item {
        Item::Lines(key) => !node.config().document().await?.image(&key.place).is_empty(),
        Item::File(file) => is_stored(node, file).await?,
        Item::Entry(map, key) => {
            let map = node.storage().map(map).await?;
            map.is_some_and(|map| map.stored.value(key).is_some())
        }
    })
}

pub async fn is_stored(node: &Node, file: &StoredFile) -> Result<bool, Error> {
    Ok(node.storage().stored_path(file).await?.is_some())
}
