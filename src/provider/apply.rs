//! Creates, updates or destroys a resource on every node, and says what is true afterwards.

use futures_util::future::join_all;

use crate::fleet::{Assignment, EditError, Error, Fleet, Node, Outcome, Progress, Rollout};
use crate::plugin::{Attribute, Diagnostics, Path, Usage, Value};
use crate::provider::problems::{fail, warn};
use crate::provider::resources::resource::Resource;
use crate::provider::session::{Halt, Session};
use crate::provider::state::per_node::{NodeState, PerNodeState, differing};
use crate::provider::state::private::ResourceState;

const FORGOTTEN: &str = "The object was removed from the state only.";

const WITHDRAWN: &str = "\n\nThe create was undone on the nodes that answer. Apply again once this one is back, which also takes over whatever it has kept.";

/// How often to look for a leftover that is known to be there. Rules take two reads, which disagree
/// if another resource's commit falls between them.
const LEFTOVER_READS: usize = 4;

/// One create, update or destroy of a resource.
pub struct Apply<'a> {
    pub resource: &'a dyn Resource,
    pub attributes: &'a [Attribute],
    pub session: &'a Session,
    /// The values that Terraform has planned, which are null for a destroy.
    pub planned: &'a Value,
}

/// One attempt to make the change on all nodes.
struct Round {
    /// What each node was changed from.
    from: Vec<NodeState>,
    outcomes: Vec<Outcome>,
    /// Errors for the nodes on which a computed attribute came out differently.
    mismatches: Diagnostics,
}

impl Round {
    fn failed(&self) -> bool {
        self.outcomes.iter().any(Outcome::failed) || self.mismatches.has_errors()
    }
}

impl Apply<'_> {
    fn fleet(&self) -> &Fleet {
        &self.session.fleet
    }

    fn is_destroy(&self) -> bool {
        self.planned.is_null()
    }

    /// Gives the new state, or `None` if the prior one stays as it is.
    pub async fn run(&self, prior: PerNodeState, report: &mut Diagnostics) -> Option<PerNodeState> {
        let fleet = self.fleet();
        let answers: Vec<_> = fleet.nodes().map(Node::require_answer).collect();
        let if_forgotten = self.is_destroy().then_some(FORGOTTEN);
        match self
            .session
            .require_all(join_all(answers).await, if_forgotten, report)
        {
            Ok(_) => {}
            Err(Halt::Forgotten) => return Some(PerNodeState::default()),
            Err(Halt::Failed) => return None,
        }
        // Terraform taints a create that fails and leaves something behind, and would then replace
        // the object on the healthy nodes too.
        let all_or_none = prior.shared.values.is_null() && fleet.has_followers();
        let mut before = prior.split(fleet);
        if self.is_destroy() {
            // An object that is gone from a node's disk may still be running there.
            for state in before.iter_mut().filter(|state| state.in_doubt) {
                let values = &mut state.resource.values;
                *values = self.resource.to_look_for(values, &prior.shared.values);
            }
        }

        let mut round = self.attempt(before.clone(), all_or_none, report).await?;
        if fleet.has_followers() && round.outcomes.iter().any(Outcome::found_existing) {
            let reached = self.states_after(before.clone(), &round);
            if let Some(from) = self
                .with_leftovers(&reached, &round, all_or_none, report)
                .await
            {
                round = self.attempt(from, all_or_none, report).await?;
                before = reached;
            }
        }

        let after = self.states_after(before, &round);
        // An object that stays on the canary alone, or on followers alone, is left out of the
        // state. The next apply recognizes it as a leftover.
        let withdrawn = all_or_none && !on_canary_and_a_follower(&after, NodeState::has_object);
        let forgotten = self
            .report(round, &prior.shared.values, withdrawn, report)
            .await;
        Some(if withdrawn || forgotten {
            PerNodeState::default()
        } else {
            prior.join(fleet, &after, self.attributes)
        })
    }

    /// Changes each node, starting from what it has. Gives `None` if nothing was sent.
    async fn attempt(
        &self,
        from: Vec<NodeState>,
        all_or_none: bool,
        report: &mut Diagnostics,
    ) -> Option<Round> {
        let mut assignments = Vec::new();
        for (node, state) in self.fleet().nodes().zip(&from) {
            let rollout = if self.is_destroy() && !state.has_object() {
                Rollout::Nothing
            } else {
                self.resource
                    .rollout(node, &state.resource, self.planned, report)
                    .await
            };
            if report.has_errors() {
                return None;
            }
            assignments.push(Assignment {
                rollout,
                must_reload: state.in_doubt,
            });
        }
        let mut round = Round {
            from,
            outcomes: self.fleet().roll_out(assignments).await,
            mismatches: Default::default(),
        };
        if self.fleet().has_followers() && !self.is_destroy() && !round.failed() {
            round.mismatches = self.mismatches(&round);
        }
        if all_or_none && round.failed() {
            round.outcomes = self.fleet().take_back(round.outcomes).await;
        }
        Some(round)
    }

    /// A computed attribute, such as a file's `path`, goes into other resources, so it must have
    /// the same value on every node.
    fn mismatches(&self, round: &Round) -> Diagnostics {
        let mut expected = self.planned.is_known().then(|| self.planned.clone());
        let mut report = Diagnostics::default();
        for (node, (from, outcome)) in self
            .fleet()
            .nodes()
            .zip(round.from.iter().zip(&round.outcomes))
        {
            let state = self
                .resource
                .applied(&from.resource, self.planned, outcome)
                .values;
            let expected = expected.get_or_insert_with(|| state.clone());
            for name in differing(expected, &state, self.attributes) {
                let [here, there] =
                    [&state, &*expected].map(|state| state.get(name).as_str().unwrap_or_default());
                let detail = format!(
                    "Node {}: `{name}` is {here:?} there, and {there:?} on another node. The nodes must be set up alike, \
                     with the same `defaults` sections and the same storage directories. Correct that, and apply again.",
                    node.name()
                );
                report.error(Path::to(name), "The nodes are not alike", detail);
            }
        }
        report
    }

    /// What each node has after the round, given what it had before.
    fn states_after(&self, before: Vec<NodeState>, round: &Round) -> Vec<NodeState> {
        let mut states = before;
        for (state, (from, outcome)) in states
            .iter_mut()
            .zip(round.from.iter().zip(&round.outcomes))
        {
            if outcome.leaves_doubt() && state.has_object() {
                let values = &mut state.resource.values;
                *values = self.resource.to_look_for(values, self.planned);
            }
            match (outcome.progress, self.is_destroy()) {
                (Progress::Nothing, _) | (Progress::Written, true) => {}
                (Progress::Done, true) => state.resource.values = Value::Null,
                (_, false) => {
                    state.resource = self.resource.applied(&from.resource, self.planned, outcome)
                }
            }
            state.in_doubt = outcome.leaves_doubt() || (state.in_doubt && round.failed());
        }
        states
    }

    /// Gives `states` with the leftovers taken over, or `None` if anything else is in the way.
    ///
    /// A create that lost a node halfway may have left its object there, with nothing in the state
    /// to say so. An object counts as such a leftover if it is just as planned.
    async fn with_leftovers(
        &self,
        states: &[NodeState],
        round: &Round,
        is_create: bool,
        report: &mut Diagnostics,
    ) -> Option<Vec<NodeState>> {
        let mut leftovers = Vec::new();
        for (node, (state, outcome)) in self.fleet().nodes().zip(states.iter().zip(&round.outcomes))
        {
            let reads = if outcome.found_existing() {
                LEFTOVER_READS
            } else {
                1
            };
            let mut leftover = None;
            for _ in 0..reads {
                if leftover.is_none() && !state.has_object() {
                    leftover = self.find_leftover(node, &state.resource).await;
                }
            }
            let is_explained = outcome.found_existing() && leftover.is_some();
            if outcome.failed() && !is_explained {
                return None;
            }
            leftovers.push(leftover);
        }
        // A failed create is undone on the canary or never gets past it, so an object that is on
        // both the canary and a follower has another owner.
        if is_create && on_canary_and_a_follower(&leftovers, Option::is_some) {
            return None;
        }
        let mut states = states.to_vec();
        for (node, (state, leftover)) in self.fleet().nodes().zip(states.iter_mut().zip(leftovers))
        {
            let Some(resource) = leftover else { continue };
            let detail = format!(
                "Node {}: The object was there already, just as it is configured, though not on every node. \
                 That is what an apply leaves when it loses a node, so it was taken over.",
                node.name()
            );
            report.warning(Path::default(), "Leftover of an earlier apply", detail);
            *state = NodeState {
                resource,
                in_doubt: true,
            };
        }
        Some(states)
    }

    /// Reads the planned object from a node that should lack it, and gives it if it is as planned.
    async fn find_leftover(&self, node: &Node, absent: &ResourceState) -> Option<ResourceState> {
        if !self.resource.sees_content(node.api_line().await.ok()?) {
            return None;
        }
        node.forget_reads();
        let sought = absent.with_values(self.planned.clone());
        let mut found = self.resource.read(node, &sought).await.ok()?;
        let differences = differing(self.planned, &found.values, self.attributes);
        let is_as_planned = differences
            .iter()
            .all(|name| !self.planned.get(name).is_known());
        if found.values.is_null() || !is_as_planned {
            return None;
        }
        // A write-only attribute cannot be read back, so an unknown version has it sent again.
        for Attribute { name, usage, .. } in self.attributes {
            if *usage == Usage::WriteOnly {
                found.values.set(name, Value::Null);
                found.values.set(&format!("{name}_version"), Value::Unknown);
            }
        }
        Some(found)
    }

    /// Reports the round's errors and warnings. Gives true if a destroy is to forget the object,
    /// since no node answers.
    async fn report(
        &self,
        round: Round,
        prior: &Value,
        withdrawn: bool,
        report: &mut Diagnostics,
    ) -> bool {
        report.0.extend(round.mismatches.0);
        let outcomes = || self.fleet().nodes().zip(&round.outcomes);
        outcomes().for_each(|(node, outcome)| warn(node, &outcome.warnings, report));
        let first_error =
            |(node, outcome): (_, &Outcome)| Some((node, outcome.errors.first()?.clone()));
        let first_errors: Vec<_> = outcomes().filter_map(first_error).collect();
        if self.is_destroy() && self.session.forgets(&first_errors, FORGOTTEN, report) {
            return true;
        }
        for (node, outcome) in self.fleet().nodes().zip(round.outcomes) {
            for error in outcome.errors {
                let more = match &error {
                    Error::Edit(EditError::Exists(_)) => {
                        self.resource.adoption(node, self.planned).await
                    }
                    _ if withdrawn && error.leaves_doubt() => WITHDRAWN.into(),
                    _ => self.session.unreachable_advice(&error).into(),
                };
                // The message of `Unsure` advises an import, which a leftover does not need.
                let error = match error {
                    Error::Unsure(cause) if withdrawn => cause.into(),
                    other => other,
                };
                fail(
                    node,
                    &error,
                    |place| self.resource.locate(place),
                    &more,
                    report,
                );
            }
            if let Some(refusal) = outcome.refusal {
                let values = if self.is_destroy() {
                    prior
                } else {
                    self.planned
                };
                self.resource.refuse(node, refusal, values, report);
            }
        }
        false
    }
}

/// Whether `holds` is true of the first node's entry and of at least one other.
fn on_canary_and_a_follower<T>(per_node: &[T], holds: impl Fn(&T) -> bool) -> bool {
    matches!(per_node, [canary, followers @ ..] if holds(canary) && followers.iter().any(&holds))
}
