//! Changes that Terraform has been told of as made, and that wait for a later point of the apply.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Mutex, PoisonError};

use crate::agenda::ItemId;
use crate::fleet::{Assignment, Fleet, Node, Rollout};

/// For each object, the rollouts of the nodes by name.
#[derive(Default)]
pub struct Postponed(Mutex<BTreeMap<ItemId, HashMap<String, Rollout>>>);

impl Postponed {
    /// Notes what a node is to do to an object.
    pub fn add(&self, node: &Node, object: ItemId, rollout: Rollout) {
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let rollouts = all.entry(object).or_default();
        rollouts.insert(node.name().to_owned(), rollout);
    }

    /// Whether nothing waits.
    pub fn is_empty(&self) -> bool {
        self.0.lock().is_ok_and(|it| it.is_empty())
    }

    /// Gives each object's assignments once. They may need no reload, so they start only when the
    /// rules that they have waited for are live.
    pub fn take(&self, fleet: &Fleet) -> Vec<Vec<Assignment>> {
        let all = std::mem::take(&mut *self.0.lock().unwrap_or_else(PoisonError::into_inner));
        let assignments = |mut rollouts: HashMap<String, Rollout>| {
            let assignment = |node: &Node| Assignment {
                awaits_reload: true,
                ..rollouts.remove(node.name()).unwrap_or_default().into()
            };
            fleet.nodes().map(assignment).collect()
        };
        all.into_values().map(assignments).collect()
    }
}
