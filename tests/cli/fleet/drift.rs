//! Nodes that differ, and nodes that join or leave.

use super::{Cluster, Node};
use crate::support::*;

/// `out_of_sync_nodes` as a plan finds it, for each resource that it would update.
fn out_of_sync(cluster: &Cluster) -> Result<Value> {
    assert_eq!(cluster.tf.run(&["plan", "-out=plan"])?.code, 0);
    let plan: Value = serde_json::from_str(&cluster.tf.run(&["show", "-json", "plan"])?.stdout)?;
    let changes = plan["resource_changes"].as_array().into_iter().flatten();
    let changes = changes
        .filter(|change| change["change"]["actions"] != json!(["no-op"]))
        .map(|change| {
            assert_eq!(change["change"]["actions"], json!(["update"]), "{change}");
            (
                change["address"].as_str().unwrap().to_owned(),
                change["change"]["before"]["out_of_sync_nodes"].clone(),
            )
        });
    Ok(changes.collect())
}

fn pool(entries: &[&str]) -> String {
    let entries: String = entries
        .iter()
        .map(|name| format!("{name} = {{ address = \"127.0.0.1\", port = 9 }}\n"))
        .collect();
    format!(
        "resource \"haproxy_servers\" \"p\" {{\n parent_name = \"shop\"\n servers = {{\n{entries}}}\n}}\n"
    )
}

#[test]
fn drift_on_any_node_shows_and_is_repaired_there_alone() -> Result<()> {
    real_api_only!();
    let cluster = Cluster::start(3, SHOP)?;
    let hcl = server("a", 9, "weight = 10") + &server("b", 9, "") + &pool(&["p1", "p2"]);
    cluster.apply(&hcl)?;
    cluster.nodes[0].edit("server b 127.0.0.1:9", "")?;
    cluster.nodes[2].edit("weight 10", "weight 3")?;
    cluster.nodes[2].edit("server p1 127.0.0.1:9", "")?;
    assert_eq!(
        out_of_sync(&cluster)?,
        json!({
            "haproxy_server.a": [cluster.url(2)],
            "haproxy_server.b": [cluster.url(0)],
            "haproxy_servers.p": [cluster.url(2)],
        })
    );

    cluster.forget_requests();
    assert_eq!(cluster.tf.run(&["apply", "plan"])?.code, 0);
    cluster.assert_running(&["a", "b", "p1", "p2"]);
    assert_eq!(cluster.each(|node| node.stat("a", "weight")), ["10"; 3]);
    assert_eq!(cluster.nodes[1].writes(), 0);
    cluster.assert_converged();

    // What all nodes agree on shows in the attribute itself, where `ignore_changes` can accept it.
    cluster
        .nodes
        .iter()
        .try_for_each(|node| node.edit("weight 10", "weight 4"))?;
    assert_eq!(out_of_sync(&cluster)?, json!({ "haproxy_server.a": [] }));
    cluster.tf.write(hcl.replace(
        "weight = 10",
        "weight = 10\n lifecycle { ignore_changes = [weight] }",
    ))?;
    cluster.assert_converged();
    Ok(())
}

fn answering(group: &str, position: &str) -> String {
    format!(
        r#"resource "haproxy_rules" "{group}" {{
             name          = "{group}"
             parent_name   = "www"
             position      = "{position}"
             http_response = [{{ type = "add-header", hdr_name = "X-Order", hdr_format = "{group}" }}]
           }}
        "#
    )
}

const SITE: &str = r#"
resource "haproxy_backend" "own" {
  name = "own"
  balance { algorithm = "leastconn" }
}
resource "haproxy_server" "own" {
  name        = "own"
  parent_name = haproxy_backend.own.name
  address     = "127.0.0.1"
}
resource "haproxy_map" "m" { name = "m.map" }
resource "haproxy_map_entry" "e" {
  map   = haproxy_map.m.name
  key   = "/"
  value = "mapped"
}
resource "haproxy_rules" "map" {
  name          = "map"
  parent_name   = "www"
  http_request  = [{ type = "set-var", var_name = "m", var_scope = "txn", var_expr = "path,map(${haproxy_map.m.path})" }]
  http_response = [{ type = "add-header", hdr_name = "X-Order", hdr_format = "%[var(txn.m)]" }]
}
"#;

/// What shows the order of a node's rules and servers.
fn behaviour(node: &Node) -> (Vec<String>, Vec<(String, String)>) {
    let reply = exchange(node.bed.port(1), "/", "").unwrap();
    let headers = reply
        .lines()
        .filter_map(|line| line.strip_prefix("x-order: "))
        .map(str::to_owned)
        .collect();
    (
        headers,
        node.bed
            .servers("shop")
            .unwrap()
            .into_iter()
            .map(|(name, row)| (name, row["sid"].clone()))
            .collect(),
    )
}

#[test]
fn a_node_that_joins_is_filled_in_the_others_order_and_one_that_leaves_is_left_alone() -> Result<()>
{
    real_api_only!();
    let machine = Machine::start("web")?;
    let cluster = Cluster::start(
        3,
        &format!("{SHOP}  server web 127.0.0.1:{}\n", machine.port()),
    )?;
    cluster.list(&[0], "")?;
    // An order that neither the names nor a second apply would give by themselves.
    let mut hcl = SITE.to_owned();
    for (at, (group, position)) in [("z", "last"), ("k", "first"), ("a", "last"), ("q", "first")]
        .into_iter()
        .enumerate()
    {
        hcl += &(answering(group, position) + &server(group, 9, "backup = true"));
        cluster.apply(
            hcl.clone() + &pool(&["y", "c", "x", "b"][..=at]).replace("port = 9", "backup = true"),
        )?;
    }
    let expected = behaviour(&cluster.nodes[0]);
    assert_eq!(expected.0.len(), 5, "{expected:?}");
    assert!(expected.0.contains(&"mapped".to_owned()));

    // One joins as a follower, and one as the canary.
    for (order, new) in [(&[0, 1][..], 1), (&[2, 0, 1], 2)] {
        cluster.list(order, "")?;
        cluster.forget_requests();
        assert_contains(
            &cluster.tf.apply()?.text,
            &["0 added, 14 changed, 0 destroyed"],
        );
        assert_eq!(behaviour(&cluster.nodes[new]), expected);
        assert_eq!(cluster.nodes[new].bed.servers("own")?.len(), 1);
        assert_eq!(cluster.nodes[0].writes(), 0);
        cluster.assert_converged();
    }

    cluster.list(&[2, 1], "")?;
    cluster.forget_requests();
    cluster.assert_converged();
    cluster.tf.destroy()?;
    assert_eq!(cluster.nodes[0].proxy.requests(), []);
    assert_eq!(behaviour(&cluster.nodes[0]), expected);
    assert_eq!(cluster.each(|node| node.running().len()), [9, 1, 1]);
    Ok(())
}

#[test]
fn two_states_that_race_leave_one_order_on_all_nodes() -> Result<()> {
    real_api_only!();
    let machine = Machine::start("web")?;
    let cluster = Cluster::start(
        2,
        &format!("{SHOP}  server web 127.0.0.1:{}\n", machine.port()),
    )?;
    // The first state reaches the canary first, and the follower last.
    let second = workspace("http://127.0.0.1:9")?;
    let urls = cluster.each(|node| node.bed.url());
    let provider = format!("provider \"haproxy\" {{ urls = {urls:?} }}\n");
    second.write(provider + &answering("b", "last") + &server("b", 9, "backup = true"))?;
    cluster
        .tf
        .write(answering("a", "last") + &server("a", 9, "backup = true"))?;
    cluster.nodes[1]
        .proxy
        .set_fault(|seen| is_commit(seen).then_some(Fault::LoseRequest));
    let first = spawn(&cluster.tf, &["apply", "-auto-approve"])?;
    let has_both = |file: String| file.contains("server a ") && file.contains("X-Order a");
    wait_until("the canary has the first state's lines", || {
        cluster.nodes[0].bed.file().is_ok_and(has_both)
    });
    second.apply()?;
    cluster.nodes[1].come_back();
    assert!(first.wait_with_output()?.status.success());

    assert_eq!(behaviour(&cluster.nodes[0]).0, ["a", "b"]);
    assert_eq!(behaviour(&cluster.nodes[1]), behaviour(&cluster.nodes[0]));
    Ok(())
}
