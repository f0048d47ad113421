//! `haproxy_configuration` on several nodes.

use super::*;
use crate::configuration::{configuration, line};

#[test]
fn a_text_reaches_every_node_and_repairs_each() -> Result<()> {
    real_api_only!();
    let (cluster, a) = (Cluster::start(3, "")?, Machine::start("a")?);
    let hcl = |names: &[&str]| {
        let servers: String = names
            .iter()
            .map(|it| line(it, a.port(), "weight 5"))
            .collect();
        configuration(
            &format!("backend shop\n  http-request deny if {{ path /x }}\n{servers}"),
            "",
        )
    };
    cluster.list(&[0, 1], "")?;
    cluster.apply(hcl(&["a", "b"]))?;
    cluster.nodes[1].edit("weight 5", "weight 6")?;
    cluster.list(&[0, 1, 2], "")?;
    let reloads = cluster.nodes[0].bed.reloads()?;
    assert_contains(&cluster.apply(hcl(&["a", "b"]))?, &["out_of_sync_nodes"]);
    assert_eq!(cluster.each(|node| node.stat("a", "weight")), ["5"; 3]);
    assert_eq!(cluster.nodes[0].bed.reloads()?, reloads);
    cluster.assert_converged();

    cluster.apply(hcl(&["c", "b"]))?;
    cluster.assert_running(&["b", "c"]);
    cluster.assert_converged();

    cluster.list(&[0, 1], "")?;
    cluster.apply("")?;
    cluster.list(&[0, 1, 2], "")?;
    cluster.apply("resource \"haproxy_backend\" \"b\" { name = \"b\" }")?;
    cluster.assert_running(&[]);
    Ok(())
}

#[test]
fn a_group_in_text_reaches_a_new_node_and_one_that_has_lost_it() -> Result<()> {
    real_api_only!();
    let cluster = Cluster::start(2, SHOP)?;
    let rule = "http-request deny if { path /x }";
    let hcl = format!(
        "resource \"haproxy_rules\" \"g\" {{\n name = \"g\"\n parent_name = \"www\"\n text = \"{rule}\"\n}}\n"
    );
    let statuses = || cluster.each(|node| http_get(node.bed.port(1), "/x").unwrap().0);
    cluster.list(&[0], "")?;
    cluster.apply(&hcl)?;
    cluster.list(&[0, 1], "")?;
    cluster.apply(&hcl)?;
    assert_eq!(statuses(), [403; 2]);
    cluster.nodes[0].edit(&format!("{rule} #"), "#")?;
    cluster.apply(&hcl)?;
    assert_eq!(statuses(), [403; 2]);
    assert!(cluster.nodes[0].bed.file()?.contains(rule));
    cluster.assert_converged();
    Ok(())
}
