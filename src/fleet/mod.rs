//! The nodes behind one provider block, and the order in which a change reaches them.
//!
//! A single `url` is a fleet of one. Whatever is given or returned for each node is in the order of [`Fleet::nodes`].

mod node_rollout;
mod rollout;

use std::sync::{Arc, Mutex};

use futures_util::future::join_all;
use tokio_util::sync::CancellationToken;

use self::node_rollout::{NodeRollout, Step};
pub use self::rollout::{Outcome, Progress, Rollout};
pub use crate::config::edit::{AclEdit, Action, Change, Claim, EditError, GroupEdit, Key, Owned};
use crate::dataplane::Http;
pub use crate::dataplane::{Connection, Endpoint, Fields, SetupError};
use crate::node::NodeSettings;
pub use crate::node::{Error, Node, Receipt, ServerStatus, Timeouts, Warning, storage};

/// The balancers that one provider block manages.
pub struct Fleet {
    canary: Node,
    followers: Vec<Node>,
    /// Has every node see rollouts end in one order, so that all of them hold back the same one for their reload.
    ending: Mutex<()>,
}

impl Fleet {
    /// Sends no request. `stop` cuts waits short, and keeps new changes from starting.
    pub fn new(
        canary: Connection,
        followers: Vec<Connection>,
        timeouts: Timeouts,
        stop: &CancellationToken,
    ) -> Result<Fleet, SetupError> {
        let is_one_of_several = !followers.is_empty();
        let start = |connection: Connection| {
            let settings = NodeSettings {
                name: connection.endpoint.to_string(),
                timeouts,
                login: connection.login.clone(),
                is_one_of_several,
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

    /// Makes each node's changes. If this may be the apply's last rollout, it returns only once all of them are live.
    pub async fn roll_out(&self, rollouts: Vec<Rollout>) -> Vec<Outcome> {
        if rollouts.iter().all(Rollout::is_empty) {
            return self
                .nodes()
                .map(|_| Outcome {
                    progress: Progress::Done,
                    ..Outcome::default()
                })
                .collect();
        }
        let begin = |(node, rollout)| NodeRollout::begin(node, rollout, Outcome::default());
        let mut parts: Vec<NodeRollout> = self.nodes().zip(rollouts).map(begin).collect();
        follow_the_fullest(&mut parts);

        let written = canary_first(&mut parts, Step::Write).await;
        // After a failure too, since the next apply finds nothing to do where the move was made.
        let succeeded = together(&mut parts, Step::AwaitMoves).await
            && written
            && together(&mut parts, Step::PrepareRemoval).await
            // A server that is idle on one node would not stay so while it drains on another.
            && (!parts.iter().any(NodeRollout::is_busy) || together(&mut parts, Step::Drain).await)
            && canary_first(&mut parts, Step::Remove).await;
        if !succeeded {
            together(&mut parts, Step::CallOff).await;
        }
        self.finish(parts).await
    }

    /// Undoes a create on the nodes that it reached. An outcome keeps its progress where that fails.
    pub async fn take_back(&self, outcomes: Vec<Outcome>) -> Vec<Outcome> {
        if outcomes
            .iter()
            .all(|outcome| outcome.progress == Progress::Nothing)
        {
            return outcomes;
        }
        let begin = |(node, outcome)| NodeRollout::begin(node, Rollout::default(), outcome);
        let mut parts: Vec<NodeRollout> = self.nodes().zip(outcomes).map(begin).collect();
        together(&mut parts, Step::Revert).await;
        self.finish(parts).await
    }

    /// No node's operation ends before all are done, or a quick node would take each for the last and reload.
    async fn finish(&self, parts: Vec<NodeRollout<'_>>) -> Vec<Outcome> {
        let outcomes = {
            let _turn = self.ending.lock();
            join_all(parts.into_iter().map(NodeRollout::finish))
        };
        outcomes.await
    }
}

/// Has the nodes order new lines as the one does that lacks the fewest. That is the canary, unless it is being filled.
fn follow_the_fullest(parts: &mut [NodeRollout]) {
    let lacks = |part: &&NodeRollout| {
        part.rollout
            .writes
            .iter()
            .filter(|change| change.is_create())
            .count()
    };
    let Some(model) = parts.iter().min_by_key(lacks).map(|part| part.node) else {
        return;
    };
    parts
        .iter_mut()
        .filter(|part| !std::ptr::eq(part.node, model))
        .for_each(|part| part.operation.follow(model.config()));
}

/// False if the step fails on any node.
async fn together(parts: &mut [NodeRollout<'_>], step: Step) -> bool {
    let steps: Vec<_> = parts.iter_mut().map(|part| part.take(step)).collect();
    !join_all(steps).await.contains(&false)
}

async fn canary_first(parts: &mut [NodeRollout<'_>], step: Step) -> bool {
    let Some((canary, followers)) = parts.split_first_mut() else {
        return true;
    };
    canary.take(step).await && together(followers, step).await
}
