//! Rehearses a whole plan on one node.
//!
//! An apply goes through many versions of the file, in an order that Terraform picks. This makes
//! only the last: renames, then creates and updates, then removals, and then whatever is retired
//! and no longer used goes.

use std::collections::HashSet;

use super::effects::{self, Running};
use super::report::{NodePreview, Reload};
use super::saved_plan::PlannedResource;
use super::verdict::{Contribution, Verdict, blame};
use crate::agenda::{Intent, ItemId, Ticket};
use crate::config::retired::{self, Keeper, Retired};
use crate::config::{Document, SectionId, uses};
use crate::fleet::storage::StorageChange;
use crate::fleet::{
    Action, Change, EditError, Error, Item, Key, Node, Outline, Proposal, Rehearsal, Rehearsed,
    Urgency,
};
use crate::plugin::{Diagnostics, Path};
use crate::provider::problems::{fail, fail_change};
use crate::provider::rehearsal::findings::{self, Findings};
use crate::provider::rehearsal::outline::NodeChange;
use crate::provider::rehearsal::plan_view::PlanView;
use crate::provider::rehearsal::stand_ins::Filled;
use crate::provider::resources::resource::Relocation;
use crate::provider::session::Session;
use crate::provider::state::per_node::{NodeState, differing};
use crate::provider::state::private::ResourceState;

/// One resource that the plan changes.
pub struct Step<'a> {
    pub resource: &'a PlannedResource,
    pub intent: Intent,
    pub filled: Filled,
    /// What each node has of it.
    pub on_nodes: Vec<NodeState>,
}

/// A plan, as all nodes share it.
pub struct Plan<'a> {
    pub session: &'a Session,
    /// Every resource of the provider block, changed or not.
    pub resources: Vec<&'a PlannedResource>,
    pub steps: Vec<Step<'a>>,
    pub view: PlanView,
    /// The items that some resource has once the plan is applied.
    pub wanted: HashSet<ItemId>,
    /// This answers for the agenda, as it does in an apply.
    pub ticket: Ticket<'a>,
}

/// The rehearsal of a plan on one node.
pub struct NodeRun<'a> {
    plan: &'a Plan<'a>,
    node: &'a Node,
    /// The node's position in the fleet.
    index: usize,
    pub rehearsal: Rehearsal,
    keeps_old_connections: bool,
    contributions: Vec<Contribution<'a>>,
    pub preview: NodePreview,
}

/// What one resource does to one node.
struct Part<'a> {
    step: &'a Step<'a>,
    outline: Outline,
}

impl<'a> NodeRun<'a> {
    /// Takes the plan through all its phases, and has HAProxy judge the result.
    pub async fn rehearse(
        plan: &'a Plan<'a>,
        node: &'a Node,
        index: usize,
    ) -> Result<NodeRun<'a>, Error> {
        let (_, haproxy) = node.versions().await?;
        let number = |part: &str| part.parse::<u32>().unwrap_or_default();
        let release = haproxy
            .as_ref()
            .map(|it| Vec::from_iter(it.split(['.', '-']).take(2).map(number)));
        let mut run = NodeRun {
            plan,
            node,
            index,
            rehearsal: node.rehearse(haproxy.is_some()).await?,
            keeps_old_connections: release.is_some_and(|it| it < vec![3, 2]),
            contributions: Vec::new(),
            preview: NodePreview::default(),
        };
        let usable = plan.steps.iter().filter(|step| step.filled.is_usable);
        let (renames, others): (Vec<_>, Vec<_>) = usable.partition(|step| step.is_rename());
        let mut parts = run.outline(renames).await?;
        let mut refused = run.write(&parts, 0).await?;
        let first_other = parts.len();
        parts.extend(run.outline(others).await?);
        refused.extend(run.write(&parts, first_other).await?);
        run.remove(&parts).await?;
        // What stood in the way of a write may have gone by now.
        let refused = Vec::from_iter(refused.into_iter().filter_map(|at| parts.get(at)));
        let proposals = refused.iter().map(|part| part.outline.proposal()).collect();
        run.make(&refused, proposals, false).await?;
        run.sweep().await?;
        for part in &parts {
            run.store(part).await?;
        }
        if run.contributions.iter().any(|it| !it.done.edits.is_empty()) {
            let verdict = Verdict {
                node,
                plan: &plan.view,
                resources: &plan.resources,
                contributions: &run.contributions,
            };
            verdict.give(&mut run.rehearsal, &mut run.preview).await?;
        }
        Ok(run)
    }

    async fn outline(&mut self, steps: Vec<&'a Step<'a>>) -> Result<Vec<Part<'a>>, Error> {
        let mut parts = Vec::new();
        for step in steps {
            let (resource, address) = (&*step.resource.entry.resource, &step.resource.address);
            let mut prior = step
                .on_nodes
                .get(self.index)
                .cloned()
                .unwrap_or_default()
                .resource;
            if prior.private.needs_reload {
                let reason =
                    format!("{address} puts right what the running HAProxy lacks of its file");
                self.preview.reloads.push(Reload {
                    reason,
                    is_certain: true,
                });
            }
            let leaving = step.intent.leaving.iter();
            let handed_over =
                HashSet::from_iter(leaving.filter(|id| self.plan.wanted.contains(id)).cloned());
            if !handed_over.is_empty() && !prior.values.is_null() {
                prior.values = resource.without(&prior.values, &handed_over);
            }
            let change = NodeChange {
                resource,
                node: self.node,
                prior: &prior,
                planned: &step.filled.values,
                taken: &self.items_taken_over(step).await?,
            };
            let mut found = Diagnostics::default();
            let mut outline = change.outline(self.rehearsal.file(), &mut found).await;
            if found.has_errors() {
                blame(
                    address,
                    Diagnostics(found.into_errors().collect()),
                    &mut self.preview.faults,
                );
                continue;
            }
            outline
                .writes
                .iter_mut()
                .for_each(|it| self.tell_of_other_groups(it));
            parts.push(Part { step, outline });
        }
        // A group that gains a rule must find it where the group that loses it still has it.
        parts.sort_by_key(|part| !part.outline.writes.iter().any(Change::is_create));
        Ok(parts)
    }

    async fn items_taken_over(&self, step: &Step<'_>) -> Result<Vec<Item>, Error> {
        let (arriving, notes): (HashSet<&ItemId>, _) = (
            step.intent.arriving.iter().collect(),
            &self.plan.session.notes,
        );
        let mut taken = Vec::new();
        for item in step.resource.entry.resource.items(&step.filled.values) {
            let id = item.id();
            if !arriving.contains(&id) || !findings::is_on_node(self.node, &item).await? {
                continue;
            }
            let is_given_up = self.plan.view.releases(&id)
                || notes.was_handed_over(&id)
                || notes.has_unfinished(&[id]);
            if is_given_up
                || !findings::is_in_the_way(self.node, &item).await?
                || self.is_leftover(step, &item).await?
            {
                taken.push(item);
            }
        }
        Ok(taken)
    }

    /// Whether an earlier apply has left the item, which counts only if it is just as planned.
    async fn is_leftover(&self, step: &Step<'_>, item: &Item) -> Result<bool, Error> {
        let PlannedResource {
            entry,
            before,
            after,
            ..
        } = step.resource;
        if !findings::may_be_leftover(self.plan.session, self.node, item, before.is_null()).await
            || !entry.resource.sees_content(self.node.api_line().await?)
        {
            return Ok(false);
        }
        let sought = ResourceState::new(step.filled.values.clone());
        let found = entry.resource.read(self.node, &sought).await?.values;
        let differences = differing(after, &found, &entry.schema().attributes);
        Ok(!found.is_null() && differences.iter().all(|name| !after.get(name).is_known()))
    }

    fn tell_of_other_groups(&self, Change { key, action }: &mut Change) {
        if let Action::Rules(edit) = action {
            let topic = ItemId::from(&key.place).topic;
            edit.doomed_groups = self.plan.ticket.destroyed(&topic);
            edit.shrinking_groups = self.plan.ticket.shrinking(&topic);
        }
    }

    /// Makes the writes of the parts from `first` on, and gives the positions of those refused.
    async fn write(&mut self, parts: &[Part<'a>], first: usize) -> Result<Vec<usize>, Error> {
        let writing = parts.iter().enumerate().skip(first);
        let writing = Vec::from_iter(writing.filter(|(_, part)| !part.outline.writes.is_empty()));
        let proposals = writing
            .iter()
            .map(|(_, part)| part.outline.proposal())
            .collect();
        let mut refused = Vec::new();
        for ((at, part), result) in writing
            .into_iter()
            .zip(self.rehearsal.make(proposals).await?)
        {
            match result {
                Ok(done) => self.note(part, done, false),
                Err(_) => refused.push(at),
            }
        }
        Ok(refused)
    }

    async fn remove(&mut self, parts: &[Part<'a>]) -> Result<(), Error> {
        let removing = Vec::from_iter(
            parts
                .iter()
                .filter(|part| !part.outline.removals.is_empty()),
        );
        let proposals = removing
            .iter()
            .map(|part| plain(part.outline.removals.clone()));
        self.make(&removing, proposals.collect(), true).await
    }

    /// Makes one proposal for each of `parts`, and reports those that cannot be made.
    async fn make(
        &mut self,
        parts: &[&Part<'a>],
        proposals: Vec<Proposal>,
        is_removal: bool,
    ) -> Result<(), Error> {
        for (part, result) in parts.iter().zip(self.rehearsal.make(proposals).await?) {
            match result {
                Ok(done) => self.note(part, done, is_removal),
                Err(error) => self.report_refusal(part.step, &error).await,
            }
        }
        Ok(())
    }

    fn note(&mut self, Part { step, outline }: &Part<'a>, mut done: Rehearsed, is_removal: bool) {
        // The edits of a renamed section are made in its retired copy too, which goes at the end.
        let file = self.rehearsal.file();
        let is_in_copy = |id: &SectionId| file.section(id).is_some_and(retired::is_retired);
        if done
            .edits
            .iter()
            .any(|edit| !is_in_copy(&edit.place.section))
        {
            done.edits.retain(|edit| !is_in_copy(&edit.place.section));
        }
        let running = Running {
            file: self.rehearsal.original(),
            keeps_old_connections: self.keeps_old_connections,
        };
        self.preview
            .reloads
            .extend(running.reload(&step.resource.address, &done));
        self.preview
            .drains
            .extend(effects::drains(running.file, outline, &done, is_removal));
        self.contributions.push(Contribution {
            resource: step.resource,
            values: &step.filled.values,
            done,
        });
    }

    async fn report_refusal(&mut self, step: &Step<'_>, error: &Error) {
        let (resource, address) = (&*step.resource.entry.resource, &step.resource.address);
        let view = &self.plan.view;
        let lacks_unknown_section = matches!(error, Error::Edit(EditError::NotFound { place, .. }) if view.may_add(&place.section));
        // The API renders a line from its own file, which lacks the section's new name.
        let is_ahead_of_api = matches!(error, Error::Api(cause) if cause.is_not_found());
        if lacks_unknown_section
            || is_ahead_of_api
            || (!step.filled.unknown.is_empty() && matches!(error, Error::Api(_)))
        {
            return self.preview.unjudged.push(format!(
                "{address} cannot be rendered before the apply, so the diff lacks it"
            ));
        }
        let more = match error.is_already_there() {
            true => resource.adoption(self.node, &step.filled.values).await,
            false => String::new(),
        };
        let mut found = Diagnostics::default();
        fail_change(
            self.node,
            error,
            &step.filled.values,
            |it| resource.locate(it),
            &more,
            &mut found,
        );
        blame(address, found, &mut self.preview.faults);
    }

    /// Removes what is retired and no longer used, as the end of an apply does.
    async fn sweep(&mut self) -> Result<(), Error> {
        let mut tried = HashSet::new();
        while !self.plan.steps.is_empty() {
            let file = self.rehearsal.file();
            let mut unused = retired::all(file);
            // Another state's failed apply may have kept lines, which this one leaves alone.
            let is_own = |keeper: &Keeper| {
                let mut own = self.plan.wanted.iter();
                own.any(|id| keeper.items.contains(&id.short_digest()))
            };
            unused.retain(|it| retired::keepers(file, it).iter().all(is_own));
            unused.retain(|it| !self.is_used(it, file) && tried.insert(it.clone()));
            let keys = Vec::from_iter(unused.iter().filter_map(|it| match it {
                Retired::Lines(place) => Key::at(place),
                _ => None,
            }));
            if keys.is_empty() {
                break;
            }
            let was_retired = retired::all(self.rehearsal.original());
            let sweeps = keys
                .iter()
                .map(|key| plain(vec![key.change(Action::Sweep)]));
            for (key, result) in keys
                .iter()
                .zip(self.rehearsal.make(sweeps.collect()).await?)
            {
                let is_old = was_retired.contains(&Retired::Lines(key.place.clone()));
                if is_old && result.is_ok_and(|done| !done.edits.is_empty()) {
                    let reason = format!("The apply removes the retired {}", key.place);
                    self.preview.reloads.push(Reload {
                        reason,
                        is_certain: true,
                    });
                }
            }
        }
        Ok(())
    }

    /// A map's value counts as a use of the backend that it names, which HAProxy cannot see.
    fn is_used(&self, target: &Retired, file: &Document) -> bool {
        let Retired::Lines(place) = target else {
            return true;
        };
        let goes_with_section = place.is_child()
            && file
                .section(&place.section)
                .is_some_and(retired::is_retired);
        let is_routed_to =
            |it: &&PlannedResource| it.entry.resource.routes(&it.after).contains(&place.name());
        goes_with_section
            || !uses::of(file, target).is_empty()
            || (place.keyword() == "backend" && self.plan.resources.iter().any(is_routed_to))
    }

    async fn store(&mut self, Part { step, outline }: &Part<'_>) -> Result<(), Error> {
        let (node, address) = (self.node, &step.resource.address);
        let resource = &*step.resource.entry.resource;
        for (file, change) in &outline.storage {
            let what = format!("{address} {} the {file}", effects::storage_verb(change));
            let (is_stored, mut found) = (
                findings::is_stored(node, file).await?,
                Diagnostics::default(),
            );
            let findings = Findings {
                resource,
                node,
                planned: &step.filled.values,
            };
            let item = match change {
                StorageChange::Create(_) => Some(Item::File(file.clone())),
                StorageChange::AddEntry { key, .. } => Some(Item::Entry(file.clone(), key.clone())),
                _ => None,
            };
            match item {
                Some(item) if findings::is_on_node(node, &item).await? => {
                    findings
                        .exists(&item, " The apply will fail.", &mut found)
                        .await
                }
                Some(Item::Entry(..)) if !is_stored && !self.plan.view.may_store(file) => findings
                    .not_found(
                        Path::to("map"),
                        "map",
                        file.name(),
                        "Correct the name, or create it first.",
                        &mut found,
                    ),
                _ => {}
            }
            blame(address, found, &mut self.preview.faults);
            if let Some(is_certain) = node.storage().foresee_reload(file, change).await? {
                self.preview.reloads.push(Reload {
                    reason: what.clone(),
                    is_certain,
                });
            }
            self.preview.stored.push(what);
        }
        Ok(())
    }
}

impl Step<'_> {
    fn is_rename(&self) -> bool {
        let PlannedResource { entry, before, .. } = self.resource;
        let after = &self.filled.values;
        !before.is_null()
            && !after.is_null()
            && entry.resource.relocation(before, after) == Relocation::Copy
    }
}

fn plain(changes: Vec<Change>) -> Proposal {
    let urgency = Urgency::Eventually;
    Proposal { changes, urgency }
}

/// The preview of a node that could not be asked.
pub fn failed(node: &Node, error: &Error) -> NodePreview {
    let mut preview = NodePreview::default();
    fail(node, error, |_| Path::default(), "", &mut preview.faults);
    preview
}
