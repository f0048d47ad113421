//! Removes from a node what was destroyed while that node was away.
//!
//! A destroyed resource has no state in which to remember that. So the other nodes keep a record in
//! a comment in `global`, and the first apply that has the node again clears it up.

use std::collections::HashSet;

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};

use crate::agenda::{Intent, ItemId, Ticket};
use crate::catalog::GLOBAL;
use crate::clock::now;
use crate::config::marks::Mark;
use crate::config::retired::Retired;
use crate::config::{Place, uses};
use crate::fleet::{Action, Assignment, Change, Error, Fleet, Item, Key, Node, Rollout};
use crate::plugin::{Diagnostics, Path, Value};
use crate::provider::problems::{fail, or_fail, warn};
use crate::provider::registry::ResourceType;
use crate::provider::session::Session;
use crate::provider::state::per_node::is_forgotten;
use crate::provider::state::private::ResourceState;
use crate::provider::trace::{Rank, Trace};

/// What a node that is away may still have of a resource that no state has any more.
pub struct Remains {
    pub node: String,
    pub values: Value,
    /// Another resource has taken the object over as it was.
    pub is_handed_over: bool,
}

/// The record of one resource that a node may still have.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Record {
    node: String,
    #[serde(flatten)]
    trace: Trace,
    /// When it was destroyed, in seconds since 1970.
    at: u64,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_handed_over: bool,
}

impl Record {
    fn items(&self) -> Vec<Item> {
        self.trace.items()
    }

    fn has(&self, id: &ItemId) -> bool {
        self.items().iter().any(|item| item.id() == *id)
    }

    /// What it stands for, in words.
    pub fn describe(&self) -> Vec<String> {
        let describe = |item: &Item| format!("{} on {}", item.id(), self.node);
        self.items().iter().map(describe).collect()
    }

    fn change(&self, is_added: bool) -> Change {
        let value = serde_json::to_value(self).unwrap_or_default();
        Key::section(&GLOBAL, "").change(match is_added {
            true => Action::Mark(Mark::LeftBehind, value),
            false => Action::Unmark(Mark::LeftBehind, Some(value)),
        })
    }
}

async fn records_on(node: &Node) -> Result<Vec<Record>, Error> {
    let file = node.config().document().await?;
    let settings = file.image(&Key::section(&GLOBAL, "").place);
    let read =
        |line: &String| serde_json::from_value(Mark::LeftBehind.read_comment_line(line)?).ok();
    Ok(settings.iter().filter_map(read).collect())
}

/// The records about nodes that the fleet has again.
pub async fn due(fleet: &Fleet) -> Vec<Record> {
    let mut due = Vec::new();
    for node in fleet.nodes().filter(|_| fleet.has_followers()) {
        for record in records_on(node).await.unwrap_or_default() {
            if fleet.nodes().any(|it| it.name() == record.node) && !due.contains(&record) {
                due.push(record);
            }
        }
    }
    due
}

async fn due_on(fleet: &Fleet, node: &Node) -> Vec<Record> {
    let mut records = due(fleet).await;
    records.retain(|record| record.node == node.name());
    records
}

/// What was destroyed while this node was away. A resource that wants one of these may take it
/// over.
pub async fn items_on(fleet: &Fleet, node: &Node) -> HashSet<ItemId> {
    let records = due_on(fleet, node).await;
    let items = records.iter().flat_map(Record::items);
    items.map(|item| item.id()).collect()
}

/// Prepares `node` for a rename to the section in `items`, if it still has a destroyed one of that
/// name. The destroyed routes to that go first, and it is then retired, so that the rename replaces
/// it in one commit and no request reaches the other's servers.
pub async fn make_way(
    session: &Session,
    node: &Node,
    items: &[Item],
    report: &mut Diagnostics,
) -> Option<()> {
    let records = due_on(&session.fleet, node).await;
    let [Item::Lines(key)] = items else {
        return Some(());
    };
    let is_dropped = |it: &Record| !it.is_handed_over && it.has(&ItemId::from(&key.place));
    if !records.iter().any(is_dropped) {
        return Some(());
    }
    let file = or_fail(node, node.config().document().await, report)?;
    let record_of = |place: &Place| records.iter().find(|it| it.has(&place.into()));
    let users = uses::of(&file, &Retired::Lines(key.place.clone()));
    for record in users.iter().filter_map(record_of) {
        report.0.extend(remove(session, record).await.0);
    }
    // Another owner's lines must stay, so a section that has any is taken over as it is.
    let children = uses::children(&file, &key.place.section);
    if !report.has_errors() && children.iter().all(|child| record_of(child).is_some()) {
        let retire = key.change(Action::Mark(Mark::Retired, true.into()));
        let rollout_for = |other: &Node| match other.name() == node.name() {
            true => Rollout::Write(vec![retire.clone()]),
            false => Rollout::Nothing,
        };
        roll_out(session, rollout_for, report).await;
    }
    (!report.has_errors()).then_some(())
}

/// Gives each node the rollout that `rollout_for` has for it, and gives whether all have worked.
async fn roll_out(
    session: &Session,
    rollout_for: impl FnMut(&Node) -> Rollout,
    report: &mut Diagnostics,
) -> bool {
    let assignment = |rollout| Assignment {
        rollout,
        is_move: true,
        ..Assignment::default()
    };
    let assignments = session
        .fleet
        .nodes()
        .map(rollout_for)
        .map(assignment)
        .collect();
    let ticket = Ticket::begin(&session.agenda, Intent::default(), true);
    let outcomes = session.fleet.roll_out(assignments, &ticket).await;
    let more = "\n\nThat was about an object which was destroyed while a node was away.";
    for (node, outcome) in session.fleet.nodes().zip(&outcomes) {
        warn(node, &outcome.warnings, report);
        for error in &outcome.errors {
            fail(node, error, |_| Path::default(), more, report);
        }
        if let Some(refusal) = &outcome.refusal {
            let detail = format!("Node {}: {refusal}{more}", node.name());
            report.error(Path::default(), "HAProxy refused the change", detail);
        }
    }
    !outcomes.iter().any(|outcome| outcome.failed())
}

/// Notes on the other nodes what the nodes in `left` may still have.
pub async fn record(
    session: &Session,
    entry: &ResourceType,
    left: &[Remains],
    report: &mut Diagnostics,
) {
    let record = |remains: &Remains| Record {
        node: remains.node.clone(),
        trace: Trace::of(entry, &remains.values),
        at: now(),
        is_handed_over: remains.is_handed_over,
    };
    let present = left.iter().filter(|remains| !remains.values.is_null());
    let records = present.map(record).filter(|it| !it.items().is_empty());
    let mut changes: Vec<Change> = records.map(|it| it.change(true)).collect();
    let is_present = |node: &Node| left.iter().all(|it| it.node != node.name());
    let Some(first) = session.fleet.nodes().find(|node| is_present(node)) else {
        return;
    };
    if changes.is_empty() {
        return;
    }
    let old = records_on(first).await.unwrap_or_default().into_iter();
    changes.extend(
        old.filter(|it| is_forgotten(it.at))
            .map(|it| it.change(false)),
    );
    let rollout_for = |node: &Node| match is_present(node) {
        true => Rollout::Write(changes.clone()),
        false => Rollout::Nothing,
    };
    // The resource is gone from the state in any case, so a failure here must not say otherwise.
    if !roll_out(session, rollout_for, &mut Diagnostics::default()).await {
        let detail = "A node that is away may still have this object, and no record of that could be written. Remove it there by hand.";
        report.warning(
            Path::default(),
            "A node still has what was destroyed",
            detail,
        );
    }
}

/// Removes what the records name from the nodes that are back, and then the records.
pub async fn clear_up(session: &Session, report: &mut Diagnostics) {
    let (records, mut done) = (due(&session.fleet).await, Vec::new());
    for rank in Rank::ALL {
        let of_rank = || records.iter().filter(|record| record.trace.rank() == rank);
        let removals = of_rank().map(|record| remove(session, record));
        for (record, own_report) in of_rank().zip(join_all(removals).await) {
            done.extend((!own_report.has_errors()).then(|| record.change(false)));
            report.0.extend(own_report.0);
        }
    }
    if !done.is_empty() {
        roll_out(session, |_| Rollout::Write(done.clone()), report).await;
    }
}

async fn remove(session: &Session, record: &Record) -> Diagnostics {
    let mut report = Diagnostics::default();
    let Some(ResourceType { resource, .. }) = record.trace.entry() else {
        return report;
    };
    let sought = ResourceState::new(record.trace.values());
    let (mut found, mut made_again) = (None, HashSet::new());
    for node in session.fleet.nodes() {
        node.forget_reads();
        let Some(state) = or_fail(node, resource.read(node, &sought).await, &mut report) else {
            return report;
        };
        if node.name() == record.node {
            found = Some((node, state));
        } else {
            made_again.extend(resource.items(&state.values).iter().map(Item::id));
        }
    }
    let Some((node, mut state)) = found else {
        return report;
    };
    // What the other nodes have has been made again since, and belongs on this one too.
    if !made_again.is_empty() {
        state.values = resource.without(&state.values, &made_again);
    }
    if !state.values.is_null() {
        let mut rollout = resource
            .rollout(node, &state, &Value::Null, &mut report)
            .await;
        let rollout_for = |other: &Node| match other.name() == record.node {
            true => std::mem::take(&mut rollout),
            false => Rollout::Nothing,
        };
        roll_out(session, rollout_for, &mut report).await;
    }
    report
}
