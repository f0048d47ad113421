//! The check of one resource's change on one node.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::Value as Json;

use super::queue::{Fault, Queue};
use super::watch::{Wait, Watch};
use crate::agenda::ItemId;
use crate::config::alerts::Alert;
use crate::config::cause::{Cause, FILE};
use crate::config::edit::{self, Inputs, Obstacle, nearest};
use crate::config::{Document, Place};
use crate::fleet::storage::StoredFile;
use crate::fleet::{Action, Change, EditError, Error, Fields, Item, Node, Outline, STAND_IN};
use crate::plugin::{Diagnostics, Path, Value};
use crate::provider::problems::summary;
use crate::provider::rehearsal::findings::{self, Findings};
use crate::provider::rehearsal::outline::NodeChange;
use crate::provider::rehearsal::plan_view::PlanView;
use crate::provider::rehearsal::stand_ins::Filled;
use crate::provider::resources::resource::Resource;
use crate::provider::session::Session;
use crate::provider::state::private::ResourceState;

/// What a warning about a missing name ends with.
const IF_PLANNED_LATER: &str = " If another resource of this plan creates it, refer to that resource, so that Terraform takes it first.";

/// Terraform asks about a resource only once it has the answers for those that it depends on.
const UNLESS_GIVEN_UP_LATER: &str = " If a resource that depends on this one gives it up, all is well, since Terraform plans that one later. Otherwise the apply fails.";

pub struct NodeCheck<'a> {
    pub resource: &'a dyn Resource,
    pub session: &'a Session,
    pub node: &'a Node,
    pub queue: &'a Queue,
    pub watch: &'a Watch,
    pub parallelism: usize,
    /// A change has been left out of the file without a warning, so others may fail for its lack.
    pub has_hidden_fault: &'a AtomicBool,
    /// What this node has of the resource.
    pub prior: ResourceState,
    /// The planned values, and the same without unknowns.
    pub planned: (&'a Value, &'a Filled),
    /// The items that are new to the resource.
    pub arriving: &'a HashSet<&'a ItemId>,
    /// Terraform creates the resource in place of itself.
    pub is_replacement: bool,
}

impl NodeCheck<'_> {
    fn findings(&self) -> Findings<'_> {
        Findings {
            resource: self.resource,
            node: self.node,
            planned: &self.planned.1.values,
        }
    }

    async fn wait(&self, is_cured: impl Fn(&PlanView) -> bool) -> Wait {
        self.watch.wait(self.parallelism, is_cured).await
    }

    /// Reports what would make the apply fail. The error says why the node could not be asked.
    pub async fn run(&self, report: &mut Diagnostics) -> Result<(), Error> {
        // A node that does not answer may be one that this very apply sets up.
        let Ok(on_node) = self.node.config().document().await else {
            return Ok(());
        };
        let (planned, filled) = self.planned;
        let items = self.resource.items(planned);
        if !self.has_parent(&on_node, &items, report).await? {
            return Ok(());
        }
        let Some(taken) = self.items_to_take_over(&items, &on_node, report).await? else {
            return Ok(());
        };
        let is_stored = items.iter().any(|item| !matches!(item, Item::Lines(_)));
        if is_stored || !filled.is_usable {
            return Ok(());
        }
        let Some(outline) = self.outline(&taken, &on_node).await else {
            return Ok(());
        };
        if outline
            .writes
            .iter()
            .all(|it| is_plain_server(it) || has_only_unknown_lines(it))
        {
            self.queue.add(outline.proposal());
            return Ok(());
        }
        match self.queue.check(outline.proposal()).await? {
            faults if matches!(faults.as_slice(), [Fault::Unexplained]) => {
                self.check_again(&outline, report).await
            }
            faults => {
                self.report_faults(faults, &on_node, report).await;
                Ok(())
            }
        }
    }

    /// A change that is refused with no reason is not in the file, so it is tried again with all
    /// that Terraform plans meanwhile.
    async fn check_again(&self, outline: &Outline, report: &mut Diagnostics) -> Result<(), Error> {
        let wait = self.wait(|_| false).await;
        let faults = self.queue.check(outline.proposal()).await?;
        for fault in faults.iter().filter(|it| matches!(it, Fault::Unexplained)) {
            let is_cured = self.may_be_cured(fault, &self.watch.plan(), &Document::default());
            match wait == Wait::InVain && !is_cured {
                true => self.warn_of_refusal(fault, report),
                false => self.has_hidden_fault.store(true, Ordering::Relaxed),
            }
        }
        Ok(())
    }

    async fn outline(&self, taken: &[Item], on_node: &Document) -> Option<Outline> {
        let change = NodeChange {
            resource: self.resource,
            node: self.node,
            prior: &self.prior,
            planned: &self.planned.1.values,
            taken,
        };
        // Validation and the check of the API's version have reported whatever this finds.
        let (file, mut report) = (self.queue.file(), Diagnostics::default());
        let outline = change
            .outline(file.as_ref().unwrap_or(on_node), &mut report)
            .await;
        (!report.has_errors()).then_some(outline)
    }

    /// Warns, and gives false, if the section or the map that the resource stands in is missing.
    async fn has_parent(
        &self,
        on_node: &Document,
        items: &[Item],
        report: &mut Diagnostics,
    ) -> Result<bool, Error> {
        let planned = self.planned.0;
        if let Some(Item::Entry(map, _)) = items.first().filter(|_| planned.get("map").is_known()) {
            return self.has_map(map, report).await;
        }
        let identity = self.resource.identity().filter(|it| it.has_parent());
        let parent = identity.map(|identity| identity.parent_of(planned));
        let Some(parent) =
            parent.filter(|it| !it.name.is_empty() && planned.get("parent_type").is_known())
        else {
            return Ok(true);
        };
        if on_node.section(&parent).is_some()
            || self.wait(|plan| plan.may_add(&parent)).await == Wait::Needless
        {
            return Ok(true);
        }
        let (place, file) = (Place::from(parent.clone()), self.queue.file());
        if let EditError::NotFound { hint, .. } =
            EditError::not_found(file.as_ref().unwrap_or(on_node), &place)
        {
            let (path, hint) = (self.resource.locate(&place), hint + IF_PLANNED_LATER);
            self.findings()
                .not_found(path, &parent.keyword, &parent.name, &hint, report);
        }
        Ok(false)
    }

    async fn has_map(&self, map: &StoredFile, report: &mut Diagnostics) -> Result<bool, Error> {
        let is_planned = |plan: &PlanView| plan.may_store(map);
        if findings::is_stored(self.node, map).await?
            || self.wait(is_planned).await == Wait::Needless
        {
            return Ok(true);
        }
        let maps = self.node.storage().stored_files(map.kind()).await?;
        let hint = nearest(map.name(), maps.iter().map(StoredFile::name), "map") + IF_PLANNED_LATER;
        self.findings()
            .not_found(Path::to("map"), "map", map.name(), &hint, report);
        Ok(false)
    }

    /// The new items that the node has already. If one has another owner, this warns and gives
    /// `None`.
    async fn items_to_take_over(
        &self,
        items: &[Item],
        on_node: &Document,
        report: &mut Diagnostics,
    ) -> Result<Option<Vec<Item>>, Error> {
        let mut found = Vec::new();
        for item in items {
            if self.arriving.contains(&item.id()) && findings::is_on_node(self.node, item).await? {
                found.push(item.clone());
            }
        }
        if found.is_empty() || self.is_replacement {
            return Ok(Some(found));
        }
        // Some resources never refuse what is there, as `haproxy_global` does not.
        let writes = self.outline(&[], on_node).await.unwrap_or_default().writes;
        let is_made =
            |change: &&Change| change.is_create() || matches!(change.action, Action::Rename { .. });
        let made: HashSet<&Place> = writes
            .iter()
            .filter(is_made)
            .map(|it| &it.key.place)
            .collect();
        let is_refused = matches!(
            edit::edit(on_node, &writes, Inputs::default()),
            Err(Obstacle::Refused(error)) if matches!(error.cause(), EditError::Exists(_))
        );
        let is_judged = self.planned.1.is_usable && !is_refused;
        found.retain(
            |item| !matches!(item, Item::Lines(key) if is_judged && !made.contains(&key.place)),
        );

        // A map's rename copies its entries, and may have been made by an apply that did not finish.
        let owned = self.resource.items(&self.prior.values);
        let may_be_copy = |item: &Item| match (item, owned.first()) {
            (Item::Entry(_, key), Some(Item::Entry(_, own))) => key == own,
            _ => false,
        };
        let mut foreign = Vec::new();
        for item in found.iter().filter(|item| !may_be_copy(item)) {
            let is_create = self.prior.values.is_null();
            if !findings::may_be_leftover(self.session, self.node, item, is_create).await {
                foreign.push((item.id(), item));
            }
        }
        let are_released = |plan: &PlanView| foreign.iter().all(|(id, _)| plan.releases(id));
        if self.wait(are_released).await == Wait::InVain {
            let has_other_owner = |(id, _): &&(ItemId, &Item)| {
                let plan = self.watch.plan();
                !plan.releases(id) && !plan.has_replaced(id)
            };
            if let Some((_, item)) = foreign.iter().find(has_other_owner) {
                self.findings()
                    .exists(item, UNLESS_GIVEN_UP_LATER, report)
                    .await;
                return Ok(None);
            }
        }
        Ok(Some(found))
    }

    async fn report_faults(
        &self,
        faults: Vec<Fault>,
        on_node: &Document,
        report: &mut Diagnostics,
    ) {
        let is_certain = |alert: &Alert| {
            let text = alert.line.as_ref().map_or("", |line| &line.text);
            alert.cause == Cause::Wording && !self.watch.plan().changes_a_file_in(text)
        };
        let mut doubts = Vec::new();
        for fault in faults {
            match fault {
                Fault::Alert(alert) if is_certain(&alert) => {
                    self.findings().refused(&alert, report)
                }
                other => doubts.push(other),
            }
        }
        let file = || self.queue.file().unwrap_or_else(|| on_node.clone());
        let are_cured =
            |plan: &PlanView| doubts.iter().all(|it| self.may_be_cured(it, plan, &file()));
        // A plan that fails anyway is not worth a wait.
        let wait = match report.has_errors() {
            true => Wait::Impossible,
            false => self.wait(are_cured).await,
        };
        for fault in &doubts {
            let is_cured =
                wait == Wait::Needless || self.may_be_cured(fault, &self.watch.plan(), &file());
            match fault {
                _ if is_cured => {}
                Fault::Alert(
                    alert @ Alert {
                        cause: Cause::Missing(name),
                        line: Some(line),
                        ..
                    },
                ) => {
                    let others = match name.kind {
                        FILE => findings::stored_paths(self.node).await,
                        _ => findings::alternatives(
                            name,
                            &line.place.section,
                            &file(),
                            &self.watch.plan(),
                        ),
                    };
                    self.findings()
                        .missing(alert, name, &others, IF_PLANNED_LATER, report);
                }
                _ if wait == Wait::InVain => self.warn_of_refusal(fault, report),
                _ => {}
            }
        }
    }

    /// Whether the plan has, or may have, another change with which the apply would go through.
    fn may_be_cured(&self, fault: &Fault, plan: &PlanView, file: &Document) -> bool {
        let values = || Json::from(&self.planned.1.values).to_string();
        let is_beside_unknowns = || plan.incomplete > 0 || plan.changes_a_file_in(&values());
        // A rehearsal in a plan leaves out all removals, and has no update that comes later.
        let is_beside_edits = plan.edits > usize::from(!self.prior.values.is_null());
        match fault {
            Fault::Alert(Alert {
                cause: Cause::Missing(name),
                line: Some(line),
                ..
            }) => plan.may_define(name, &line.place.section, file),
            Fault::Unexplained => {
                is_beside_unknowns()
                    || plan.releases_anything()
                    || self.has_hidden_fault.load(Ordering::Relaxed)
            }
            // The section is planned, and its own check has failed or is still to come.
            Fault::NotMade(error) if error.is_not_found() => true,
            // An object with another owner has been warned of before. This one is on a node that
            // was away, and the apply takes it over.
            Fault::NotMade(error) if error.is_already_there() => true,
            // Terraform plans the resources in a text's section after the text, and may destroy them.
            Fault::NotMade(Error::Edit(error))
                if matches!(error.cause(), EditError::HoldsOthers { .. }) =>
            {
                true
            }
            Fault::Alert(_) | Fault::NotMade(_) => is_beside_unknowns() || is_beside_edits,
        }
    }

    fn warn_of_refusal(&self, fault: &Fault, report: &mut Diagnostics) {
        let (path, reason) = match fault {
            Fault::Alert(alert) => {
                let (path, text) = self.findings().place(alert);
                (path, format!("HAProxy would refuse the change:\n  {text}"))
            }
            Fault::NotMade(error) => (Path::default(), format!("{}. {error}", summary(error))),
            Fault::Unexplained => (
                Path::default(),
                "HAProxy accepts the file only without this change, and Data Plane API 2.x does not say why. Look for a typo or a missing name. The apply will give HAProxy's reason.".into(),
            ),
        };
        let detail = format!("Node {}: {reason}", self.node.name());
        report.warning(path, "The apply is likely to fail", detail);
    }
}

/// Whether each line that the change writes has an unknown value, so that HAProxy would see none.
fn has_only_unknown_lines(Change { key, action }: &Change) -> bool {
    let is_unknown = |fields: &Fields| Json::from(fields.clone()).to_string().contains(STAND_IN);
    match action {
        Action::Rules(edit) => {
            let mut typed = edit.lists.iter().flat_map(|(_, rules)| rules);
            edit.written.is_empty() && edit.needs_rendering() && typed.all(is_unknown)
        }
        Action::Create(fields) | Action::Update(fields) => {
            key.place.is_named_line() && is_unknown(fields)
        }
        _ => false,
    }
}

/// Whether the change is to a server, and has no text that HAProxy has to judge.
fn is_plain_server(Change { key, action }: &Change) -> bool {
    let is_plain = |(name, value): (&String, &Json)| match value {
        _ if matches!(name.as_str(), "address" | "metadata") => true,
        // TLS needs a CA file or `verify none`, on this line or in a `default-server`.
        _ if name == "ssl" => value != "enabled",
        Json::String(text) => matches!(text.as_str(), "enabled" | "disabled"),
        Json::Array(_) | Json::Object(_) => false,
        Json::Null | Json::Bool(_) | Json::Number(_) => true,
    };
    key.place.takes_traffic()
        && match action {
            Action::Create(fields) | Action::Update(fields) | Action::Rewrite(fields) => {
                fields.iter().all(is_plain)
            }
            _ => true,
        }
}
