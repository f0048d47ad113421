//! Picks a provider block's resources from a saved plan, and previews them on each of its nodes.

use std::collections::HashSet;

use futures_util::future::join_all;

use super::diff;
use super::masking::Mask;
use super::node_preview::{self, NodeRun, Plan, Step};
use super::report::{NodePreview, Preview, Reload};
use super::saved_plan::{PlannedResource, SavedPlan};
use crate::agenda::{Intent, Origin, Outlook, Ticket};
use crate::config::{Extent, rules};
use crate::fleet::{Error, Item, Node};
use crate::plugin::{Diagnostics, Path, Value};
use crate::provider::intent::{ids_of, intent_of};
use crate::provider::refresh::refresh;
use crate::provider::rehearsal::outline::NodeChange;
use crate::provider::rehearsal::plan_view::PlanView;
use crate::provider::rehearsal::stand_ins::Filled;
use crate::provider::session::Session;
use crate::provider::state::per_node::{NodeState, PerNodeState};
use crate::provider::state::private::ResourceState;

/// Previews the resources of the provider block `alias`, which is empty for the one without any.
pub async fn preview(
    session: &Session,
    saved: &SavedPlan,
    alias: &str,
    report: &mut Diagnostics,
) -> Option<Preview> {
    if !alias.is_empty() && !saved.blocks.contains(alias) {
        let known = Vec::from_iter(saved.blocks.iter().filter(|it| !it.is_empty()));
        let detail = format!(
            "The plan has no provider block with the alias {alias:?}. Its aliases are {known:?}."
        );
        report.error(Path::default(), "No such alias", detail);
        return None;
    }
    let mut notes = notes_on_the_rest(saved, alias);
    let is_own = |it: &&PlannedResource| it.block.as_ref().is_none_or(|block| block == alias);
    let resources = Vec::from_iter(saved.resources.iter().filter(is_own));
    let (mut view, mut wanted, mut steps) = (PlanView::default(), HashSet::new(), Vec::new());
    for resource in &resources {
        let PlannedResource {
            entry,
            before,
            after,
            ..
        } = resource;
        let intent = intent_of(entry, before, after);
        wanted.extend(intent.wanted.iter().cloned());
        view.note(entry, &intent, before, after);
        session
            .agenda
            .note_plan(&intent, Origin::State(&ids_of(entry, before)));
        if !resource.changes() {
            continue;
        }
        let filled = Filled::new(entry, before, after);
        view.note_unknowns(entry, after, &filled);
        let on_nodes = read(session, resource, report).await?;
        if resource.block.is_none()
            && saved.blocks.len() > 1
            && on_nodes.iter().any(NodeState::has_object)
        {
            notes.push(format!(
                "The plan does not say which provider block destroys {}. The preview takes it for this block's, because a node has such an object.",
                resource.address
            ));
        }
        steps.push(Step {
            resource,
            intent,
            filled,
            on_nodes,
        });
    }
    // The plan lists its resources by name, and new rule groups line up in the order of the apply.
    let changing = resources.iter().filter(|it| it.changes());
    let changing = HashSet::from_iter(changing.map(|it| it.block_address.as_str()));
    let turns = saved.dependencies.turns(&changing);
    steps.sort_by_key(|step| turns.get(step.resource.block_address.as_str()).copied());
    session
        .agenda
        .learn_whole_plan(session.agenda.with_seen(Outlook::clone), Vec::new());
    let plan = Plan {
        session,
        resources,
        steps,
        view,
        wanted,
        ticket: Ticket::begin(&session.agenda, Intent::default(), false),
    };
    let nodes = session.fleet.nodes().enumerate();
    let nodes = join_all(nodes.map(|(index, node)| preview_node(&plan, saved, node, index))).await;
    Some(Preview { nodes, notes })
}

/// Says which changes of this provider the preview leaves out.
fn notes_on_the_rest(saved: &SavedPlan, alias: &str) -> Vec<String> {
    let mut notes = Vec::new();
    for block in saved.blocks.iter().filter(|block| *block != alias) {
        let changes = saved.resources.iter().filter(|it| it.changes());
        let addresses = changes
            .filter(|it| it.block.as_ref() == Some(block))
            .map(|it| &it.address);
        let count = HashSet::<_>::from_iter(addresses).len();
        let how = match block.as_str() {
            "" => "without `--alias`".to_owned(),
            _ => format!("with `--alias {block}`"),
        };
        let note = || {
            format!(
                "The plan changes {count} resource(s) of another provider block. Preview those {how}."
            )
        };
        notes.extend((count > 0).then(note));
    }
    let unknown = |address| {
        format!(
            "{address} is left out, since this release lacks its type. Use the release that made the plan."
        )
    };
    notes.extend(saved.unknown_types.iter().map(unknown));
    notes
}

/// What each node has of a resource. The plan lacks the private state, which holds that.
async fn read(
    session: &Session,
    resource: &PlannedResource,
    report: &mut Diagnostics,
) -> Option<Vec<NodeState>> {
    let (entry, fleet) = (resource.entry, &session.fleet);
    if resource.before.is_null() {
        return Some(PerNodeState::default().split(fleet));
    }
    let mut prior = ResourceState::new(resource.before.clone());
    // If the node cannot be asked, the refresh says so.
    prior.private.rule_lines = unmarked_rules(fleet.canary(), resource)
        .await
        .unwrap_or_default();
    let (attributes, mut found) = (&entry.schema().attributes, Diagnostics::default());
    let state = refresh(
        &*entry.resource,
        attributes,
        session,
        prior.into(),
        &mut found,
    )
    .await;
    report.0.extend(found.into_errors());
    Some(state?.split(fleet))
}

/// The lines of an imported group bear no mark until it is first changed, and only the private
/// state says which they are. Rendering the group's values gives them again.
async fn unmarked_rules(node: &Node, resource: &PlannedResource) -> Result<Vec<String>, Error> {
    let Some(Item::Lines(key)) = resource.entry.resource.items(&resource.before).pop() else {
        return Ok(Vec::new());
    };
    let file = node.config().document().await?;
    if !matches!(key.place.extent, Extent::RuleGroup(_)) || !file.image(&key.place).is_empty() {
        return Ok(Vec::new());
    }
    // A group that takes whole lists meets none of the checks against its own unmarked lines.
    let mut values = resource.before.clone();
    values.set("exclusive", Value::Bool(true));
    let change = NodeChange {
        resource: &*resource.entry.resource,
        node,
        prior: &ResourceState::default(),
        planned: &values,
        taken: &[],
    };
    let outline = change.outline(&file, &mut Diagnostics::default()).await;
    let mut rehearsal = node.rehearse(false).await?;
    rehearsal.make(vec![outline.proposal()]).await?;
    Ok(rules::marked(
        &rehearsal.file().image(&key.place),
        key.place.name(),
    ))
}

async fn preview_node(
    plan: &Plan<'_>,
    saved: &SavedPlan,
    node: &Node,
    index: usize,
) -> NodePreview {
    let (mut preview, mask) = match NodeRun::rehearse(plan, node, index).await {
        Ok(NodeRun {
            rehearsal,
            mut preview,
            ..
        }) => {
            let (old, new) = (rehearsal.original(), rehearsal.file());
            let mask = Mask::new(&[old, new], saved);
            preview.hunks = diff::hunks(old, new, |id, line, is_removed| {
                mask.line(id, line, is_removed)
            });
            (preview, mask)
        }
        Err(error) => (node_preview::failed(node, &error), Mask::new(&[], saved)),
    };
    for step in plan.steps.iter().filter(|it| !it.filled.unknown.is_empty()) {
        tell_of_unknowns(step, &mut preview);
    }
    // The node's name heads its part of the preview, so no message needs it again.
    let prefix = format!("Node {}: ", node.name());
    let NodePreview {
        stored,
        reloads,
        drains,
        unjudged,
        faults,
        ..
    } = &mut preview;
    let reasons = reloads.iter_mut().map(|it| &mut it.reason);
    let messages = faults
        .0
        .iter_mut()
        .flat_map(|it| [&mut it.summary, &mut it.detail]);
    let lists = [stored, drains, unjudged].into_iter().flatten();
    for text in lists.chain(reasons).chain(messages) {
        *text = mask.message(text.strip_prefix(&prefix).unwrap_or(text));
    }
    NodePreview {
        name: node.name().to_owned(),
        ..preview
    }
}

fn tell_of_unknowns(
    Step {
        resource, filled, ..
    }: &Step,
    preview: &mut NodePreview,
) {
    const MOST_NAMED: usize = 5;
    let address = &resource.address;
    let mut paths = Vec::from_iter(
        filled
            .unknown
            .iter()
            .take(MOST_NAMED)
            .map(|it| format!("`{it}`")),
    );
    paths.extend((filled.unknown.len() > MOST_NAMED).then(|| "more".to_owned()));
    let consequence = match (filled.is_usable, filled.lacks_lines) {
        (false, _) => "so the diff lacks this resource",
        (true, true) => "so the diff may lack some of its lines",
        (true, false) => "so its lines are not final, and HAProxy has not checked all of them",
    };
    preview.unjudged.push(format!(
        "{address} has {} only after apply, {consequence}",
        paths.join(", ")
    ));
    let prefix = format!("{address} ");
    if !preview
        .reloads
        .iter()
        .any(|it| it.reason.starts_with(&prefix))
    {
        let reason = format!("{address} has a value that is not known yet");
        preview.reloads.push(Reload {
            reason,
            is_certain: false,
        });
    }
}
