//! Keeps the keys that a map gives up until the end of an apply that adds rules or entries, since
//! one of those may take over their requests.
//!
//! This needs no mark. The map owns all its entries, so if the apply fails, the next plan shows the
//! keys as drift.

use crate::fleet::storage::{Content, StorageChange};
use crate::fleet::{Assignment, Error, Node, Rollout};
use crate::provider::session::Session;

/// If `rollout` replaces a map, this gives it back the keys whose values `may_stay`, and leaves the
/// real content to [`due`].
pub async fn postpone(
    session: &Session,
    node: &Node,
    rollout: &mut Rollout,
    may_stay: impl Fn(&str) -> bool,
) -> Result<(), Error> {
    if let Rollout::Storage(map, StorageChange::Replace { content, .. }) = rollout
        && let Content::Map(new) = content
        && let Some(old) = node.storage().map(map).await?
    {
        let interim = new.with_dropped_entries(&old.stored, may_stay);
        if interim.entries.len() > new.entries.len() {
            session.postpone_map(node, map, std::mem::replace(new, interim));
        }
    }
    Ok(())
}

/// For each map whose keys were kept, what each node is to do to drop them.
pub fn due(session: &Session) -> Vec<Vec<Assignment>> {
    let mut all = Vec::new();
    for (map, mut contents) in session.take_postponed_maps() {
        let assignment = |node: &Node| {
            let Some(content) = contents.remove(node.name()).map(Content::Map) else {
                return Assignment::default();
            };
            let previous = None;
            Assignment {
                // A map changes at once, so the rules that replace its keys must be live first.
                awaits_reload: true,
                ..Rollout::Storage(map.clone(), StorageChange::Replace { content, previous }).into()
            }
        };
        all.push(session.fleet.nodes().map(assignment).collect());
    }
    all
}
