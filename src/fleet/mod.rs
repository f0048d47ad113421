//! The nodes behind one provider block, and the order in which a change reaches them.
//!
//! A single `url` is a fleet of one. Whatever is given or returned for each node is in the order
//! of [`Fleet::nodes`].

mod node_rollout;
mod outcome;
mod outline;
mod rollout;
mod route_check;
mod step;

use std::sync::{Arc, Mutex};

use futures_util::future::join_all;
use tokio_util::sync::CancellationToken;

use self::node_rollout::NodeRollout;
pub use self::outcome::{Outcome, Progress};
pub use self::outline::Outline;
pub use self::rollout::{Assignment, Removals, Rollout, ServerRollout, TextRollout, Waits};
use self::step::{Findings, Step};
use crate::agenda::Ticket;
pub use crate::config::edit::{
    AclEdit, Action, Change, Claim, EditError, GroupEdit, Key, Owned, Placement, SettingsEdit,
};
use crate::dataplane::Http;
pub use crate::dataplane::{Connection, Endpoint, Fields, SetupError};
use crate::node::NodeSettings;
pub use crate::node::diversions::Destination;
pub use crate::node::{
    Difference, Error, Item, Node, Receipt, ServerStatus, Switch, Timeouts, Warning, storage,
};
pub use crate::node::{
    Judgement, Proposal, Rehearsal, Rehearsed, STAND_IN, Urgency, relieved_servers,
};

/// The balancers that one provider block manages.
pub struct Fleet {
    canary: Node,
    followers: Vec<Node>,
    /// This lock makes every node see rollouts end in the same order, so that all of them hold back
    /// the same rollout for their last reload.
    ending: Mutex<()>,
}

impl Fleet {
    /// No request is sent yet. `stop` cuts waits short, and keeps new changes from starting.
    pub fn new(
        canary: Connection,
        followers: Vec<Connection>,
        timeouts: Timeouts,
        checks_routes: bool,
        stop: &CancellationToken,
    ) -> Result<Fleet, SetupError> {
        let is_one_of_several = !followers.is_empty();
        let start = |connection: Connection| {
            let settings = NodeSettings {
                name: connection.endpoint.to_string(),
                timeouts,
                login: connection.login.clone(),
                is_one_of_several,
                checks_routes,
                stop: stop.clone(),
            };
            Ok(Node::start(Arc::new(Http::new(connection)?), settings))
        };
        let followers = followers.into_iter().map(start).collect::<Result<_, _>>()?;
        Ok(Fleet {
            canary: start(canary)?,
            followers,
            ending: Mutex::default(),
        })
    }

    /// The first node, which gets each change before the others.
    pub fn canary(&self) -> &Node {
        &self.canary
    }

    /// Whether there is more than one node.
    pub fn has_followers(&self) -> bool {
        !self.followers.is_empty()
    }

    /// Every node, the canary first.
    pub fn nodes(&self) -> impl Iterator<Item = &Node> + Clone {
        std::iter::once(&self.canary).chain(&self.followers)
    }

    /// Makes each node's changes. If this may be the apply's last rollout, it returns only once all
    /// of the apply's changes are live.
    pub async fn roll_out(
        &self,
        assignments: Vec<Assignment>,
        ticket: &Ticket<'_>,
    ) -> Vec<Outcome> {
        if assignments.iter().all(Assignment::is_empty) {
            let done = |_| Outcome {
                progress: Progress::Done,
                ..Outcome::default()
            };
            return self.nodes().map(done).collect();
        }
        let begin =
            |(node, assignment)| NodeRollout::begin(node, ticket, assignment, Outcome::default());
        let mut rollouts: Vec<NodeRollout> = self.nodes().zip(assignments).map(begin).collect();
        if ticket.begin_rollout() {
            rollouts.iter().for_each(|it| it.operation.note_last());
        } else if ticket.is_in_short_apply() {
            rollouts
                .iter()
                .for_each(|it| it.operation.note_short_apply());
        }
        follow_the_fullest(&mut rollouts);
        self.run(Step::Write, rollouts, ticket).await
    }

    /// Runs `work`, which may take several rollouts, with no reload merely because one of them has
    /// ended. Also gives what came of the reload at its end. That is not waited for while the plan
    /// has more to come, since the changes that depend on this one would then miss it.
    pub async fn as_one_change<T>(
        &self,
        ticket: &Ticket<'_>,
        work: impl Future<Output = T>,
    ) -> (T, Vec<Outcome>) {
        let begin =
            |node| NodeRollout::begin(node, ticket, Assignment::default(), Outcome::default());
        let open: Vec<NodeRollout> = self.nodes().map(begin).collect();
        let result = work.await;
        match ticket.is_followed_by_more() {
            true => (result, Vec::new()),
            false => (result, self.finish(open).await),
        }
    }

    /// Undoes a create on the nodes that it reached. Where that fails, the node's progress stays.
    pub async fn take_back(&self, outcomes: Vec<Outcome>, ticket: &Ticket<'_>) -> Vec<Outcome> {
        if outcomes
            .iter()
            .all(|outcome| outcome.progress == Progress::Nothing)
        {
            return outcomes;
        }
        let begin =
            |(node, outcome)| NodeRollout::begin(node, ticket, Rollout::Nothing.into(), outcome);
        let rollouts = self.nodes().zip(outcomes).map(begin).collect();
        self.run(Step::Revert, rollouts, ticket).await
    }

    /// Takes all nodes through the steps from `first` on.
    async fn run(
        &self,
        first: Step,
        mut rollouts: Vec<NodeRollout<'_>>,
        ticket: &Ticket<'_>,
    ) -> Vec<Outcome> {
        let (mut next, mut has_failed) = (Some(first), false);
        while let Some(step) = next {
            has_failed |= !take_step(&mut rollouts, step).await;
            if step == Step::Write && !has_failed {
                ticket.succeed();
            }
            // Servers that could not replace the old ones are taken out again, on every node.
            if matches!(step, Step::AwaitMoves | Step::PrepareRemoval)
                && rollouts.iter().any(NodeRollout::lacks_capacity)
            {
                ticket.fail();
                take_step(&mut rollouts, Step::Revert).await;
            }
            let is_busy = rollouts.iter().any(NodeRollout::is_busy);
            next = step.next(Findings {
                has_failed,
                is_busy,
            });
        }
        self.finish(rollouts).await
    }

    /// The operations end together. A quick node would otherwise take each of its operations for
    /// the apply's last, and reload after it.
    async fn finish(&self, rollouts: Vec<NodeRollout<'_>>) -> Vec<Outcome> {
        let outcomes = {
            let _turn = self.ending.lock();
            join_all(rollouts.into_iter().map(NodeRollout::finish))
        };
        outcomes.await
    }
}

/// Makes the nodes order their new lines as on the node that lacks the fewest. That is the canary,
/// unless the canary is the one being filled.
fn follow_the_fullest(rollouts: &mut [NodeRollout]) {
    let fullest = rollouts.iter().min_by_key(|rollout| rollout.creates());
    let Some(model) = fullest.map(|rollout| rollout.node) else {
        return;
    };
    for rollout in rollouts {
        if !std::ptr::eq(rollout.node, model) {
            rollout.operation.follow(model.config());
        }
    }
}

/// Gives false if the step fails on any node.
async fn take_step(rollouts: &mut [NodeRollout<'_>], step: Step) -> bool {
    match rollouts {
        [canary, followers @ ..] if step.is_canary_first() => {
            canary.take(step).await && take_together(followers, step).await
        }
        all => take_together(all, step).await,
    }
}

async fn take_together(rollouts: &mut [NodeRollout<'_>], step: Step) -> bool {
    let steps: Vec<_> = rollouts
        .iter_mut()
        .map(|rollout| rollout.take(step))
        .collect();
    !join_all(steps).await.contains(&false)
}
