//! Creates, updates or destroys a resource on every node, and says what is true afterwards.

use futures_util::future::join_all;

use crate::fleet::{Error, Fleet, Node, Outcome, Progress, Rollout};
use crate::plugin::{Attribute, Diagnostics, Instance, Path, Usage, Value};
use crate::provider::problems::{fail, warn};
use crate::provider::resources::resource::Resource;
use crate::provider::session::{Halt, Session};
use crate::provider::state::per_node::{Held, PerNodeState, differing};

const FORGOTTEN: &str = "The object was removed from the state only.";

const WITHDRAWN: &str = "\n\nThe create was undone on the nodes that answer. Apply again once this one is back, which also takes over whatever it has kept.";

const LEFTOVER_READS: usize = 4;

/// One call.
pub struct Apply<'a> {
    pub resource: &'a dyn Resource,
    pub attributes: &'a [Attribute],
    pub session: &'a Session,
    /// Null for a destroy.
    pub planned: &'a Value,
}

/// One try on all nodes.
struct Round {
    /// What each node was changed from.
    from: Vec<Held>,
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

    /// Gives the new state, or `None` if the prior one stays as it is.
    pub async fn run(&self, prior: PerNodeState, report: &mut Diagnostics) -> Option<Instance> {
        let answers: Vec<_> = self.fleet().nodes().map(Node::require_answer).collect();
        match self.session.all(
            join_all(answers).await,
            self.planned.is_null().then_some(FORGOTTEN),
            report,
        ) {
            Ok(_) => {}
            Err(Halt::Forgotten) => return Some(Instance::default()),
            Err(Halt::Failed) => return None,
        }
        // Terraform taints a create that fails and leaves something, and would then replace it on the healthy nodes too.
        let all_or_none = prior.shared.state.is_null() && self.fleet().has_followers();
        let mut held = prior.held(self.fleet());
        // What is gone from a node's disk may still be running there.
        for held in held
            .iter_mut()
            .filter(|held| held.in_doubt && self.planned.is_null())
        {
            held.instance.state = self
                .resource
                .either(&held.instance.state, &prior.shared.state);
        }
        let mut round = self.attempt(held.clone(), all_or_none, report).await?;
        if self.fleet().has_followers() && round.outcomes.iter().any(Outcome::found_existing) {
            let reached = self.settle(held.clone(), &round);
            if let Some(from) = self
                .with_leftovers(&reached, &round, all_or_none, report)
                .await
            {
                (held, round) = (reached, self.attempt(from, all_or_none, report).await?);
            }
        }

        let held = self.settle(held, &round);
        let has = |held: &Held| !held.instance.state.is_null();
        // What stays on the canary alone, or on followers alone, the next apply takes for a leftover.
        let withdrawn = all_or_none
            && !matches!(&*held, [first, rest @ ..] if has(first) && rest.iter().any(has));
        let forgotten = self
            .report(round, &prior.shared.state, withdrawn, report)
            .await;
        Some(if withdrawn || forgotten {
            Instance::default()
        } else {
            prior.join(self.fleet(), &held, self.attributes)
        })
    }

    async fn attempt(
        &self,
        from: Vec<Held>,
        all_or_none: bool,
        report: &mut Diagnostics,
    ) -> Option<Round> {
        let mut rollouts = Vec::new();
        for (node, Held { instance, in_doubt }) in self.fleet().nodes().zip(&from) {
            let rollout = match instance.state.is_null() && self.planned.is_null() {
                true => Rollout::default(),
                false => {
                    self.resource
                        .rollout(node, instance, self.planned, report)
                        .await
                }
            };
            if report.has_errors() {
                return None;
            }
            rollouts.push(Rollout {
                reload: *in_doubt,
                ..rollout
            });
        }
        let mut round = Round {
            from,
            outcomes: self.fleet().roll_out(rollouts).await,
            mismatches: Default::default(),
        };
        if self.fleet().has_followers() && !self.planned.is_null() && !round.failed() {
            round.mismatches = self.mismatches(&round);
        }
        if all_or_none && round.failed() {
            round.outcomes = self.fleet().take_back(round.outcomes).await;
        }
        Some(round)
    }

    /// A computed attribute, such as a file's `path`, goes into other resources, so one value must hold everywhere.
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
                .applied(&from.instance, self.planned, outcome)
                .state;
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
    fn settle(&self, before: Vec<Held>, round: &Round) -> Vec<Held> {
        let settle = |(mut before, (from, outcome)): (Held, (&Held, &Outcome))| {
            if outcome.leaves_doubt() && !before.instance.state.is_null() {
                before.instance.state = self.resource.either(&before.instance.state, self.planned);
            }
            let instance = match (outcome.progress, self.planned.is_null()) {
                (Progress::Nothing, _) | (Progress::Written, true) => before.instance,
                (Progress::Done, true) => Instance {
                    state: Value::Null,
                    ..before.instance
                },
                (_, false) => self.resource.applied(&from.instance, self.planned, outcome),
            };
            Held {
                instance,
                in_doubt: outcome.leaves_doubt() || (before.in_doubt && round.failed()),
            }
        };
        before
            .into_iter()
            .zip(round.from.iter().zip(&round.outcomes))
            .map(settle)
            .collect()
    }

    /// A create that lost a node halfway may have left its object there, with nothing in the state to say so.
    /// Takes an object for such a leftover if it is just as planned. `None` if anything else is in the way.
    async fn with_leftovers(
        &self,
        held: &[Held],
        round: &Round,
        is_create: bool,
        report: &mut Diagnostics,
    ) -> Option<Vec<Held>> {
        let mut found = Vec::new();
        for (node, (held, outcome)) in self.fleet().nodes().zip(held.iter().zip(&round.outcomes)) {
            let mut leftover = None;
            // Rules take two reads, which disagree if another resource's commit falls between them.
            for _ in 0..if outcome.found_existing() {
                LEFTOVER_READS
            } else {
                1
            } {
                if leftover.is_none() && held.instance.state.is_null() {
                    leftover = self.leftover(node, &held.instance).await;
                }
            }
            if outcome.failed() && !(outcome.found_existing() && leftover.is_some()) {
                return None;
            }
            found.push(leftover);
        }
        // No create of ours ends like this: it is undone on the canary, or never gets past it.
        if is_create && matches!(&*found, [Some(_), rest @ ..] if rest.iter().any(Option::is_some))
        {
            return None;
        }
        let take = |(node, (held, leftover)): (&Node, (&Held, Option<Instance>))| {
            let Some(instance) = leftover else {
                return held.clone();
            };
            let detail = format!(
                "Node {}: The object was there already, just as it is configured, though not on every node. \
                 That is what an apply leaves when it loses a node, so it was taken over.",
                node.name()
            );
            report.warning(Path::default(), "Leftover of an earlier apply", detail);
            Held {
                instance,
                in_doubt: true,
            }
        };
        Some(
            self.fleet()
                .nodes()
                .zip(held.iter().zip(found))
                .map(take)
                .collect(),
        )
    }

    async fn leftover(&self, node: &Node, absent: &Instance) -> Option<Instance> {
        node.api_line()
            .await
            .ok()
            .filter(|api| self.resource.sees_content(*api))?;
        node.forget_reads();
        let sought = Instance {
            state: self.planned.clone(),
            private: absent.private.clone(),
        };
        let mut found = self
            .resource
            .read(node, &sought)
            .await
            .ok()
            .filter(|found| !found.state.is_null())?;
        if differing(self.planned, &found.state, self.attributes)
            .iter()
            .any(|name| self.planned.get(name).is_known())
        {
            return None;
        }
        // What a write-only attribute was then cannot be read, so it is sent again.
        for attribute in self
            .attributes
            .iter()
            .filter(|attribute| attribute.usage == Usage::WriteOnly)
        {
            found.state.set(&attribute.name, Value::Null);
            found
                .state
                .set(&format!("{}_version", attribute.name), Value::Unknown);
        }
        Some(found)
    }

    /// True if a destroy is to forget the object, since no node answers.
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
        let silent = |(node, outcome): (_, &Outcome)| Some((node, outcome.errors.first()?.clone()));
        let silent: Vec<_> = outcomes().filter_map(silent).collect();
        if self.planned.is_null() && self.session.forgets(&silent, FORGOTTEN, report) {
            return true;
        }
        for (node, outcome) in self.fleet().nodes().zip(round.outcomes) {
            for error in outcome.errors {
                let more = match &error {
                    Error::Exists(_) => self.resource.adoption(node, self.planned).await,
                    _ if withdrawn && error.leaves_doubt() => WITHDRAWN.into(),
                    _ => self.session.way_out(&error).into(),
                };
                // That advises an import, which a leftover does not need.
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
                self.resource.refuse(
                    node,
                    refusal,
                    if self.planned.is_null() {
                        prior
                    } else {
                        self.planned
                    },
                    report,
                );
            }
        }
        false
    }
}
