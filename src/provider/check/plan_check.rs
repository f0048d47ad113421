//! Decides whether a change is checked, and takes the check to every node.

use std::collections::HashSet;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use futures_util::future::join_all;

use super::invocation::Invocation;
use super::node_check::NodeCheck;
use super::queue::Queue;
use super::watch::{OpenCall, Watch};
use crate::agenda::{Intent, ItemId};
use crate::fleet::{EditError, Error, Node};
use crate::plugin::{Diagnostics, Path, Usage, Value};
use crate::provider::registry::ResourceType;
use crate::provider::rehearsal::stand_ins::Filled;
use crate::provider::session::Session;
use crate::provider::state::per_node::PerNodeState;

/// The check of all that one process is asked to plan.
#[derive(Default)]
pub struct PlanCheck {
    watch: Watch,
    /// This is read for the first change, so that an empty plan costs nothing.
    invocation: OnceLock<Invocation>,
    is_applying: OnceLock<bool>,
    /// There is one for each node.
    queues: OnceLock<Vec<Queue>>,
    has_hidden_fault: AtomicBool,
    has_told_of_failure: AtomicBool,
}

/// The plan of one resource.
pub struct PlannedChange<'a> {
    pub entry: &'a ResourceType,
    pub intent: &'a Intent,
    pub prior: &'a PerNodeState,
    /// The configuration, which alone has the write-only values.
    pub config: &'a Value,
    /// These are null for a destroy.
    pub planned: &'a Value,
    /// Terraform creates the resource in place of itself.
    pub is_replacement: bool,
}

impl PlanCheck {
    fn invocation(&self) -> &Invocation {
        self.invocation.get_or_init(Invocation::of_parent)
    }

    /// Whether this plan only serves a refresh, alone or as the opening of a destroy. Its changes
    /// are never applied, and any error would block the command.
    pub fn is_never_applied(&self) -> bool {
        self.invocation().destroys || self.invocation().only_refreshes
    }

    /// Whether the plan has every resource, as it has not with `-target`, if that is known.
    pub fn plans_everything(&self) -> Option<bool> {
        self.invocation().plans_everything
    }

    /// Whether this process applies a plan that another has made and checked.
    fn is_applying(&self, session: &Session) -> bool {
        let has_planned = |id: &String| session.notes.was_checked_in(id);
        let Invocation {
            applies_saved_plan,
            apply_id,
            ..
        } = self.invocation();
        *self
            .is_applying
            .get_or_init(|| *applies_saved_plan || apply_id.iter().any(has_planned))
    }

    /// Counts a refresh or a plan as under way, until the result is dropped.
    pub fn open_call(&self) -> OpenCall<'_> {
        self.watch.open_call()
    }

    pub fn note_read(&self, items: &[ItemId]) {
        self.watch.plan().note_read(items);
    }

    /// Notes a plan that is not checked.
    pub fn note(&self, change: &PlannedChange) {
        let (prior, mut plan) = (&change.prior.shared.values, self.watch.plan());
        plan.note(change.entry, change.intent, prior, change.planned);
    }

    /// Notes the plan of a resource that stays, and reports what would make its change fail.
    pub async fn check(
        &self,
        session: &Session,
        change: PlannedChange<'_>,
        report: &mut Diagnostics,
    ) {
        let PlannedChange {
            entry,
            intent,
            prior,
            ..
        } = change;
        if !session.checks_at_plan || self.watch.ended.is_cancelled() {
            return;
        }
        self.note(&change);
        if !intent.changes
            || report.has_errors()
            || self.is_never_applied()
            || self.is_applying(session)
        {
            return;
        }
        let planned = change.with_write_only_values();
        let filled = Filled::new(entry, &prior.shared.values, &planned);
        self.watch.plan().note_unknowns(entry, &planned, &filled);

        let parallelism = self.invocation().parallelism;
        let start = |node: &Node| Queue::start(node.rehearse(false), parallelism);
        let queues = self
            .queues
            .get_or_init(|| session.fleet.nodes().map(start).collect());
        let arriving: HashSet<&ItemId> = intent.arriving.iter().collect();
        let mut checks = Vec::new();
        for ((node, queue), state) in session
            .fleet
            .nodes()
            .zip(queues)
            .zip(prior.split(&session.fleet))
        {
            let check = NodeCheck {
                resource: &*entry.resource,
                session,
                node,
                queue,
                watch: &self.watch,
                parallelism,
                has_hidden_fault: &self.has_hidden_fault,
                prior: state.resource,
                planned: (&planned, &filled),
                arriving: &arriving,
                is_replacement: change.is_replacement,
            };
            checks.push(self.check_node(check));
        }
        // Nodes that are alike have the same to say, and the first says it for all.
        for found in join_all(checks).await {
            let known = report.0.len();
            for diagnostic in found.0 {
                let mut earlier = report.0.iter().take(known);
                if !earlier.any(|it| it.summary == diagnostic.summary && it.path == diagnostic.path)
                {
                    report.0.push(diagnostic);
                }
            }
        }
    }

    async fn check_node(&self, check: NodeCheck<'_>) -> Diagnostics {
        let mut report = Diagnostics::default();
        match check.run(&mut report).await {
            _ if self.watch.ended.is_cancelled() => return Diagnostics::default(),
            // The apply has to write a file that the API has not read, before it knows more.
            Ok(()) | Err(Error::Interrupted | Error::Edit(EditError::ChangesMeaning(_))) => {}
            Err(_) if self.has_told_of_failure.swap(true, Ordering::Relaxed) => {}
            Err(error) => {
                let detail = format!(
                    "Node {}: HAProxy's check needs a transaction that is thrown away, and a POST that changes nothing. {error}\n\nIf this login or a proxy on the way may only read, set `check_at_plan = false`.",
                    check.node.name()
                );
                report.warning(Path::default(), "The plan was not checked", detail);
            }
        }
        report
    }

    /// Ends the check without waiting for it.
    pub fn stop(&self) {
        self.watch.ended.cancel();
    }

    /// Ends the check for good, and returns once its last transaction is gone. Terraform plans each
    /// change again during an apply, and the file that was copied for the check is then outdated.
    pub async fn end(&self) {
        self.stop();
        join_all(self.queues.get().into_iter().flatten().map(Queue::close)).await;
    }

    /// Tells the process that applies this plan, if the same command starts one, not to check it
    /// again.
    pub fn close(&self, session: &Session) {
        let has_checked = self.queues.get().is_some() && !self.watch.ended.is_cancelled();
        let apply_id = self.invocation.get().and_then(|it| it.apply_id.as_deref());
        session.notes.note_check(apply_id.filter(|_| has_checked));
    }
}

impl PlannedChange<'_> {
    fn with_write_only_values(&self) -> Value {
        let mut planned = self.planned.clone();
        let attributes = self.entry.schema().attributes.iter();
        for attribute in attributes.filter(|it| it.usage == Usage::WriteOnly) {
            planned.set(&attribute.name, self.config.get(&attribute.name).clone());
        }
        planned
    }
}
