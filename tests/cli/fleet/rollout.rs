//! The order in which a change reaches the nodes.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::Cluster;
use crate::support::*;

#[test]
fn the_canary_commits_first_and_each_node_reloads_once_or_twice() -> Result<()> {
    real_api_only!();
    let cluster = Cluster::start(3, SHOP)?;
    // Before each commit of a follower: whether the canary's file has servers that the follower's
    // lacks.
    let canary_was_ahead = Arc::new(Mutex::new(Vec::new()));
    for node in &cluster.nodes[1..] {
        let files = [&cluster.nodes[0], node].map(|node| node.bed.dir().join("haproxy.cfg"));
        let seen = canary_was_ahead.clone();
        node.proxy.set_fault(move |request| {
            let count = |file| {
                std::fs::read_to_string(file)
                    .unwrap()
                    .matches("  server ")
                    .count()
            };
            // The last commit may be one that only reloads.
            let is_complete = count(&files[1]) == 40;
            if is_commit(request) && !is_complete {
                seen.lock()
                    .unwrap()
                    .push(count(&files[0]) > count(&files[1]));
            }
            None
        });
    }
    let machine = Machine::start("web")?;
    cluster
        .apply(servers("s", 40, "").replace("port = 9", &format!("port = {}", machine.port())))?;
    let canary_was_ahead = canary_was_ahead.lock().unwrap().clone();
    assert!(
        canary_was_ahead.len() >= 8 && !canary_was_ahead.contains(&false),
        "{canary_was_ahead:?}"
    );

    cluster
        .nodes
        .iter()
        .for_each(|it| it.proxy.set_fault(|_| None));

    let ids = cluster.each(|node| {
        (0..40)
            .map(|at| node.stat(&format!("s{at}"), "sid"))
            .collect::<Vec<_>>()
    });
    assert!(ids.iter().all(|own| *own == ids[0]), "{ids:?}");
    for node in &cluster.nodes {
        assert_eq!(http_get(node.bed.port(1), "/")?.1, "web");
        assert!(node.bed.reloads()? <= 2);
    }
    cluster.forget_requests();
    cluster.assert_converged();
    assert!(
        cluster
            .each(|node| node.proxy.requests().len())
            .iter()
            .all(|count| *count <= 5)
    );

    cluster.tf.destroy()?;
    cluster.assert_running(&[]);
    Ok(())
}

#[test]
fn what_the_canary_refuses_or_cannot_start_reaches_no_other_node() -> Result<()> {
    real_api_only!();
    let cluster = Cluster::start(2, SHOP)?;
    let port = cluster.nodes[0].bed.free_port();
    let _holder = std::net::TcpListener::bind(("127.0.0.1", port))?;
    let bind = format!(
        "resource \"haproxy_bind\" \"b\" {{\n name = \"b\"\n parent_name = \"www\"\n address = \"127.0.0.1\"\n port = {port}\n}}\n"
    );
    let unhealthy = server(
        "down",
        9,
        "check = true\n wait_for_healthy_timeout = \"1s\"",
    );
    let output = cluster.refused(bind + &server("bad", 9, "resolvers = \"nope\"") + &unhealthy)?;
    assert_contains(
        &output,
        &[
            "could not reload",
            "unable to find required resolvers",
            "was not healthy",
        ],
    );
    assert_eq!(
        (
            output.matches(&cluster.url(0)).count(),
            output.matches(&cluster.url(1)).count()
        ),
        (3, 0),
        "{output}"
    );
    assert!(
        !cluster.nodes[1].proxy.requests().iter().any(is_commit) && cluster.tf.state()?.is_empty()
    );
    cluster.assert_running(&[]);
    Ok(())
}

#[test]
fn a_create_that_a_follower_refuses_is_undone_everywhere() -> Result<()> {
    real_api_only!();
    let cluster = Cluster::start(3, SHOP)?;
    cluster.nodes[2].edit("balance roundrobin", "server taken 127.0.0.1:1")?;
    let output = cluster.refused(server("taken", 9, "") + &server("good", 9, ""))?;
    assert_contains(
        &output,
        &[
            &format!("Node {}: The server", cluster.url(2)),
            "already exists",
        ],
    );
    assert_eq!(
        Vec::from_iter(cluster.tf.state()?.into_keys()),
        ["haproxy_server.good"]
    );
    assert_eq!(cluster.each(|node| node.running().len()), [1, 1, 2]);
    assert_contains(&cluster.nodes[2].bed.file()?, &["server taken 127.0.0.1:1"]);
    Ok(())
}

#[test]
fn another_owners_certificate_on_one_node_is_no_leftover() -> Result<()> {
    real_api_only!();
    let (cluster, authority) = (
        Cluster::start(2, SHOP)?,
        crate::storage::authority::Authority::new()?,
    );
    let (ours, theirs) = (
        authority.issue("a.example.com", 2090)?,
        authority.issue("b.example.com", 2091)?,
    );
    let stored = |node: &super::Node| node.bed.dir().join("ssl/site.pem");
    let theirs = theirs.chain() + &theirs.key;
    std::fs::write(stored(&cluster.nodes[1]), &theirs)?;
    assert_contains(
        &cluster.refused(ours.resource("it", "site.pem"))?,
        &["already"],
    );
    assert_eq!(
        cluster.each(|node| std::fs::read_to_string(stored(node)).ok()),
        [None, Some(theirs)]
    );
    Ok(())
}

#[test]
fn an_object_that_every_node_has_is_refused_and_can_be_imported() -> Result<()> {
    real_api_only!();
    cli_with!(ImportBlocks);
    let cluster = Cluster::start(2, &format!("{SHOP}  server old 127.0.0.1:9\n"))?;
    assert_contains(
        &cluster.refused(server("old", 9, ""))?,
        &["already exists", "backend/shop/old"],
    );
    cluster.assert_running(&["old"]);

    // The canary need not have it.
    cluster.nodes[0].edit("server old 127.0.0.1:9", "")?;
    let import = "import {\n to = haproxy_server.old\n id = \"backend/shop/old\"\n}\n";
    assert_contains(
        &cluster.apply(server("old", 9, "") + import)?,
        &["1 imported, 0 added, 1 changed"],
    );
    cluster.assert_running(&["old"]);
    cluster.assert_converged();
    Ok(())
}

#[test]
fn a_server_drains_on_all_nodes_at_once() -> Result<()> {
    real_api_only!();
    let cluster = Cluster::start(3, SHOP)?;
    let (old, new) = (Machine::start("old")?, Machine::start("new")?);
    let staying = server("new", new.port(), "");
    cluster.apply(
        server("old", old.port(), "weight = 100") + &server("new", new.port(), "weight = 0"),
    )?;

    // Only the last node has a request in flight.
    let port = cluster.nodes[2].bed.port(1);
    let request = std::thread::spawn(move || http_get(port, "/slow?ms=8000"));
    wait_until("the request is in flight", || old.requests() == 1);
    cluster
        .tf
        .write(staying.replace("port", "weight = 0\n drain_timeout = \"30s\"\n port"))?;
    let cli = spawn(&cluster.tf, &["apply", "-auto-approve"])?;
    let weight =
        |node: &super::Node| Some(node.bed.servers("shop").ok()?.get("old")?["weight"].clone());
    wait_until("it drains everywhere", || {
        cluster
            .each(weight)
            .iter()
            .all(|weight| weight.as_deref() == Some("0"))
    });
    assert!(!request.is_finished());

    assert!(cli.wait_with_output()?.status.success());
    old.stop();
    std::thread::sleep(Duration::from_millis(100));
    assert_eq!(request.join().unwrap()?, (200, "old".into()));
    cluster.assert_running(&["new"]);
    Ok(())
}

#[test]
fn nodes_that_store_files_at_different_paths_are_refused() -> Result<()> {
    real_api_only!();
    let mut cluster = Cluster::start(1, SHOP)?;
    cluster.nodes.push(super::Node::start(Options::with(SHOP))?);
    cluster.list(&[0, 1], "")?;
    let output = cluster
        .refused("resource \"haproxy_file\" \"f\" {\n name = \"f.txt\"\n content = \"x\"\n}\n")?;
    assert_contains(
        &output,
        &[
            "The nodes are not alike",
            &format!("Node {}: `path` is", cluster.url(1)),
        ],
    );
    assert_eq!(
        cluster.each(|node| node.bed.dir().join("general/f.txt").exists()),
        [false, false]
    );
    assert!(cluster.tf.state()?.is_empty());
    Ok(())
}

#[test]
fn bad_lists_are_refused_at_their_entry() -> Result<()> {
    let tf = workspace("http://127.0.0.1:9")?;
    for (block, words) in [
        ("urls = []", "`urls` is empty"),
        (
            "urls = [\"http://127.0.0.1:9\", \"http://127.0.0.1:9/v3\"]",
            "has http://127.0.0.1:9 twice",
        ),
        (
            "urls = [\"http://127.0.0.1:9\", null]",
            "`urls[1]` cannot be used",
        ),
        (
            "urls = [\"http://127.0.0.1:9\"]\n url = \"http://127.0.0.1:9\"",
            "Set only one",
        ),
    ] {
        tf.write(format!(
            "provider \"haproxy\" {{\n {block}\n}}\n{}",
            server("a", 9, "")
        ))?;
        assert_contains(&failure(&tf, &["plan"])?, &[words]);
    }
    Ok(())
}
