//! Keeps the destroy of a map that lists no entries from deleting those of other owners.

use tokio::time::Instant;

use super::context::Apply;
use super::wait::PLANNED_WAIT;
use crate::fleet::storage::{StorageKind, StoredFile};
use crate::fleet::{Error, Item, Node};
use crate::plugin::{Diagnostics, Path};
use crate::provider::problems::or_fail;
use crate::provider::state::per_node::NodeState;

/// Reports an error, and gives `None`, if the change destroys such a map while any node has an
/// entry in it that this apply does not take out.
pub async fn require_empty(
    apply: &Apply<'_>,
    states: &[NodeState],
    report: &mut Diagnostics,
) -> Option<()> {
    for (node, state) in apply.session.fleet.nodes().zip(states) {
        let values = &state.resource.values;
        let is_shared = apply.is_destroy() && apply.resource.listed_entries(values).is_none();
        let items = apply.resource.items(values);
        let map = match items.first() {
            Some(Item::File(map)) if is_shared && map.kind() == StorageKind::Maps => map,
            _ => continue,
        };
        let count = or_fail(node, await_emptying(apply, node, map).await, report)?;
        if count > 0 {
            let detail = format!(
                "Node {}: The {map} still holds {count} of other owners' entries, so it was not deleted. Remove them first. To delete them with the map, apply `entries = {{}}` before you destroy. To rename the map, keep its resource's label or use `moved`: a new `name` takes the entries along.",
                node.name()
            );
            report.error(Path::default(), "HAProxy map is not empty", detail);
            return None;
        }
    }
    Some(())
}

/// Gives how many entries stay. Without the whole plan, it waits a moment for their destroys, which
/// Terraform may run beside this one.
async fn await_emptying(apply: &Apply<'_>, node: &Node, map: &StoredFile) -> Result<usize, Error> {
    let start = Instant::now();
    loop {
        let count = staying_entries(apply, node, map).await?;
        let is_final = apply.session.agenda.knows_whole_plan() || start.elapsed() >= PLANNED_WAIT;
        if count == 0 || is_final {
            return Ok(count);
        }
        tokio::time::sleep(PLANNED_WAIT / 10).await;
    }
}

async fn staying_entries(apply: &Apply<'_>, node: &Node, map: &StoredFile) -> Result<usize, Error> {
    node.storage().forget_reads();
    let view = node.storage().map(map).await?;
    let entries = view.iter().flat_map(|view| &view.stored.entries);
    let items = entries.map(|(key, _)| Item::Entry(map.clone(), key.clone()));
    let staying = Vec::from_iter(items.filter(|item| !apply.ticket.drops(&item.id())));
    if staying.is_empty() {
        return Ok(0);
    }
    let (file, retired) = node.config().with_retired().await?;
    let is_retired = |item: &Item| !item.repairs(&file, &retired).is_empty();
    Ok(staying.iter().filter(|item| !is_retired(item)).count())
}
