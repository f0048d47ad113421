//! A pool with slots gives each entry the same slot on every node.

use super::*;
use crate::slots::{occupants, pool};

#[test]
fn an_entry_has_the_same_slot_on_every_node() -> Result<()> {
    real_api_only!();
    let cluster = Cluster::start(3, SHOP)?;
    let machines = [
        Machine::start("a")?,
        Machine::start("b")?,
        Machine::start("c")?,
    ];
    let [a, b, c] = machines.each_ref().map(Machine::port);
    let with = |entries: &[(&str, u16, &str)]| pool(entries, "slots = 4\ndrain_timeout = \"1s\"");
    cluster.list(&[0, 1], "apply_timeout = \"3s\"")?;
    cluster.apply(with(&[("a", a, ""), ("b", b, "")]))?;
    let reloads = cluster.each(|node| node.bed.reloads().unwrap());
    cluster.apply(with(&[("b", b, "")]))?;

    // The second node misses an apply, so that the nodes disagree when the next one is planned.
    let last = with(&[("b", b, ""), ("c", c, "")]);
    cluster.nodes[1].go_away_at_commit(Fault::LoseRequest);
    cluster.refused(&last)?;
    cluster.nodes[1].come_back();
    assert_eq!(cluster.nodes[0].bed.reloads()?, reloads[0]);

    cluster.list(&[0, 1, 2], "")?;
    cluster.apply(last)?;
    for node in &cluster.nodes {
        assert_eq!(occupants(&node.bed), [Some(c), Some(b), None, None]);
    }
    assert_eq!(cluster.nodes[0].bed.reloads()?, reloads[0]);
    cluster.assert_converged();
    Ok(())
}
