//! A node that is down, goes down halfway, or is not up yet.

use super::Cluster;
use crate::lifecycle;
use crate::support::*;

fn impatient(count: usize) -> Result<Cluster> {
    let cluster = Cluster::start(count, SHOP)?;
    cluster.list(&Vec::from_iter(0..count), "apply_timeout = \"2s\"")?;
    Ok(cluster)
}

#[test]
fn a_node_that_is_down_is_named_and_nothing_is_written() -> Result<()> {
    real_api_only!();
    let cluster = impatient(3)?;
    cluster.apply(server("a", 9, "") + &server("gone", 9, ""))?;
    cluster
        .tf
        .write(server("a", 10, "") + &server("b", 9, ""))?;
    assert_eq!(cluster.tf.run(&["plan", "-out=plan"])?.code, 0);
    cluster.nodes[2].bed.stop_api()?;
    cluster.forget_requests();
    for command in [&["apply", "plan"][..], &["plan"]] {
        let output = failure(&cluster.tf, command)?;
        assert_contains(&output, &[&format!("Node {}:", cluster.url(2))]);
        assert!(!output.contains(&cluster.url(0)), "{output}");
    }
    assert_eq!(cluster.each(|node| node.writes()), [0; 3]);

    cluster.nodes[2].bed.start_api()?;
    assert_contains(
        &cluster.tf.apply()?.text,
        &["1 added, 1 changed, 1 destroyed"],
    );
    cluster.assert_running(&["a", "b"]);
    cluster.assert_converged();
    Ok(())
}

#[test]
fn a_create_that_loses_a_node_is_undone_and_the_next_apply_converges() -> Result<()> {
    real_api_only!();
    // With a lost reply the server stays in that node's file, and HAProxy there does not run it.
    for (lost, fault) in [
        (2, Fault::LoseRequest),
        (2, Fault::LoseReply),
        (0, Fault::LoseReply),
    ] {
        let cluster = impatient(3)?;
        cluster.apply(server("old", 9, ""))?;
        cluster.nodes[lost].go_away_at_commit(fault.clone());
        let output = cluster.refused(server("old", 9, "") + &servers("s", 3, ""))?;
        assert_contains(&output, &[&format!("Node {}:", cluster.url(lost))]);
        assert_eq!(
            Vec::from_iter(cluster.tf.state()?.into_keys()),
            ["haproxy_server.old"]
        );
        assert_eq!(cluster.nodes[1].running().len(), 1);

        cluster.nodes[lost].come_back();
        let output = cluster.tf.apply()?.text;
        assert_contains(&output, &["3 added", "0 destroyed"]);
        // The other nodes have noted what the lost one may have, and the create takes that over.
        assert_contains(&output, &["A node still has what was destroyed"]);
        cluster.assert_running(&["old", "s0", "s1", "s2"]);
        cluster.assert_converged();
    }
    Ok(())
}

#[test]
fn every_type_takes_over_what_a_lost_node_has_kept() -> Result<()> {
    real_api_only!();
    let (cases, mut options) = lifecycle::setting([0, 1].map(|at| Options::default().as_node(at)))?;
    options.config = options.config.replace("backend shop\n", SHOP);
    let cluster = Cluster::with(2, &options)?;
    cluster
        .nodes
        .iter()
        .try_for_each(|node| lifecycle::write_files(&node.bed))?;
    let bed = &cluster.nodes[1].bed;
    // The table's own server has no port, and would send requests back to the frontend.
    let cases = cases.iter().filter(|case| case.kind != "server");
    let mut hcl: String = cases
        .map(|case| {
            case.resource(0)
                .replace("{port}", &bed.free_port().to_string())
        })
        .collect();
    hcl = hcl.replace("{dir}", testbed::COMMON_DIR)
        + r#"
        resource "haproxy_servers" "kept" {
          parent_name = "shop"
          servers     = { pooled = { address = "127.0.0.1", port = 9 } }
        }
        resource "haproxy_rules" "kept" {
          for_each            = toset(["a", "b", "c"])
          name                = each.key
          parent_name         = "www"
          http_after_response = [{ type = "add-header", hdr_name = "X-Kept", hdr_format = each.key }]
        }
        resource "haproxy_map" "kept" {
          name    = "kept"
          entries = { k = "v" }
        }
        resource "haproxy_map" "shared" { name = "shared" }
        resource "haproxy_map_entry" "kept" {
          map   = haproxy_map.shared.name
          key   = "k"
          value = "v"
        }
        resource "haproxy_file" "kept" {
          name    = "kept.txt"
          content = "kept"
        }
        "#;
    // To the provider, another state's objects on one node are just what a lost node keeps.
    let lost = workspace(&bed.url())?;
    lost.write(&hcl)?;
    lost.apply()?;

    assert_contains(
        &cluster.apply(hcl)?,
        &["Leftover of an earlier apply", "0 changed, 0 destroyed"],
    );
    for node in &cluster.nodes {
        assert!(node.running().contains("pooled"));
        assert_eq!(
            exchange(node.bed.port(1), "/", "")?
                .matches("x-kept")
                .count(),
            3
        );
    }
    cluster.assert_converged();
    Ok(())
}

#[test]
fn an_update_that_loses_a_node_is_finished_or_reversed_by_the_next_apply() -> Result<()> {
    real_api_only!();
    let pool = |name: &str, more: &str| {
        format!(
            "resource \"haproxy_servers\" \"p\" {{\n parent_name = \"shop\"\n \
             servers = {{ {name} = {{ address = \"127.0.0.1\" }}, kept = {{ address = \"127.0.0.1\", {more} }} }}\n}}\n"
        )
    };
    let (old, new) = (pool("old", ""), pool("new", "backup = true"));
    for (next, name, backup) in [(&new, "new", "1"), (&old, "old", "0")] {
        let cluster = impatient(3)?;
        cluster.apply(&old)?;
        cluster.nodes[1].go_away_at_commit(if name == "new" {
            Fault::LoseReply
        } else {
            Fault::LoseRequest
        });
        assert_contains(
            &cluster.refused(&new)?,
            &[&format!("Node {}:", cluster.url(1))],
        );
        assert!(
            cluster
                .each(|node| node.running())
                .iter()
                .all(|running| running.contains("old"))
        );

        cluster.nodes[1].come_back();
        assert_contains(&cluster.apply(next)?, &["0 added, 1 changed, 0 destroyed"]);
        cluster.assert_running(&["kept", name]);
        assert_eq!(cluster.each(|node| node.stat("kept", "bck")), [backup; 3]);
        cluster.assert_converged();
    }
    Ok(())
}

#[test]
fn a_node_that_saved_a_change_and_never_loaded_it_is_reloaded_by_the_next_apply() -> Result<()> {
    real_api_only!();
    let cluster = impatient(2)?;
    cluster.apply(servers("s", 3, ""))?;
    // Changes that are not the plan's last only queue a reload, and the API's timer dies with it.
    let last = "resource \"haproxy_backend\" \"last\" {\n name = \"last\"\n depends_on = [haproxy_server.s]\n}";
    cluster.nodes[1].go_away_at_commit(Fault::LoseReply);
    cluster.refused(servers("s", 3, "backup = true") + last)?;
    cluster.nodes[1].come_back();
    assert_eq!(cluster.each(|node| node.stat("s0", "bck")), ["1", "0"]);
    assert_eq!(
        cluster.tf.state()?["haproxy_server.s[0]"]["out_of_sync_nodes"]
            .as_array()
            .map(Vec::is_empty),
        Some(false)
    );

    cluster.tf.apply()?;
    assert_eq!(cluster.each(|node| node.stat("s0", "bck")), ["1", "1"]);
    cluster.assert_converged();
    Ok(())
}

#[test]
fn a_destroy_that_loses_a_node_is_finished_there_by_the_next() -> Result<()> {
    real_api_only!();
    let cluster = impatient(2)?;
    cluster.apply(server("a", 9, ""))?;
    cluster.nodes[1].go_away_at_commit(Fault::LoseReply);
    cluster.refused("")?;
    cluster.nodes[1].come_back();
    assert_eq!(cluster.each(|node| node.running().len()), [0, 1]);
    assert_contains(&cluster.tf.apply()?.text, &["1 destroyed"]);
    cluster.assert_running(&[]);
    Ok(())
}

#[test]
fn a_move_that_a_node_saved_and_never_loaded_is_drained_by_the_next_apply() -> Result<()> {
    real_api_only!();
    let (cluster, old, new) = (
        impatient(2)?,
        Machine::start("old")?,
        Machine::start("new")?,
    );
    cluster.apply(servers("s", 3, "").replace("port = 9", &format!("port = {}", old.port())))?;
    cluster.nodes[1].go_away_at_commit(Fault::LoseReply);
    // A new `maxconn` needs a reload, which is only queued.
    let moved = servers("s", 3, "maxconn = 50\n drain_timeout = \"6s\"");
    cluster.refused(moved.replace("port = 9", &format!("port = {}", new.port())))?;
    cluster.nodes[1].come_back();

    let port = cluster.nodes[1].bed.port(1);
    let request = std::thread::spawn(move || http_get(port, "/slow?ms=5000"));
    wait_until("the request is in flight", || {
        old.requests() + new.requests() == 1
    });
    cluster.tf.apply()?;
    old.stop();
    assert_eq!(request.join().unwrap()?.0, 200);
    assert_eq!(http_get(port, "/")?.1, "new");
    Ok(())
}

#[test]
fn a_transaction_whose_id_was_lost_is_deleted() -> Result<()> {
    real_api_only!();
    let backend =
        |name: &str| format!("resource \"haproxy_backend\" \"{name}\" {{ name = \"{name}\" }}\n");
    let cluster = impatient(2)?;
    cluster.tf.skip_plan_check();
    // Within the apply for a single node, and by the next for several.
    cluster.list(&[0], "")?;
    let mut lost = false;
    cluster.nodes[0].proxy.set_fault(move |seen| {
        let begins = seen.method == "POST" && seen.target.contains("/transactions");
        (begins && !std::mem::replace(&mut lost, true)).then_some(Fault::LoseReply)
    });
    cluster.apply(backend("a"))?;
    cluster.assert_converged();

    let api = cluster.nodes[1].bed.api();
    assert_eq!(
        api.request(
            "POST",
            &format!("transactions?version={}", api.version()?),
            None
        )?
        .status,
        201
    );
    cluster.list(&[0, 1], "")?;
    cluster.tf.apply()?;
    cluster.assert_converged();
    Ok(())
}

#[test]
fn objects_are_forgotten_only_when_no_node_answers() -> Result<()> {
    real_api_only!();
    let cluster = Cluster::start(2, SHOP)?;
    let urls = cluster.each(|node| node.bed.url());
    std::fs::write(
        cluster.tf.dir().join("provider.tf"),
        format!("provider \"haproxy\" {{ urls = {urls:?} }}\n"),
    )?;
    cluster.apply(server("a", 9, ""))?;
    cluster.tf.env("HAPROXY_FORGET_IF_UNREACHABLE", "true");

    cluster.nodes[1].bed.stop_api()?;
    for refresh in ["-refresh=true", "-refresh=false"] {
        let output = failure(&cluster.tf, &["destroy", "-auto-approve", refresh])?;
        assert_contains(
            &output,
            &[&format!("Node {}:", urls[1]), "take it off `urls`"],
        );
    }
    cluster.assert_running(&["a"]);
    cluster.nodes[0].bed.stop_api()?;
    assert_contains(
        &cluster.tf.destroy()?.text,
        &["does not answer", "1 destroyed"],
    );
    Ok(())
}

#[test]
fn one_apply_makes_the_machine_and_configures_it() -> Result<()> {
    cli_with!(TerraformData);
    let bed = Bed::start(Options::with(SHOP))?;
    let (tf, machine) = (workspace("http://127.0.0.1:9")?, Machine::start("web")?);
    let hcl = |wait: &str| {
        format!(
            r#"resource "terraform_data" "machine" {{
                 input = "{}"
                 provisioner "local-exec" {{ command = "touch booting" }}
               }}
               provider "haproxy" {{
                 url                  = terraform_data.machine.output
                 wait_for_api_timeout = "{wait}"
               }}
               data "haproxy_backend" "shop" {{
                 name       = "shop"
                 depends_on = [terraform_data.machine]
               }}
               {}"#,
            bed.url(),
            server("a", machine.port(), "")
                + &server("b", machine.port(), "")
                    .replace("\"shop\"", "data.haproxy_backend.shop.id")
        )
    };
    bed.stop_api()?;
    tf.write(hcl("1s"))?;
    assert_contains(
        &failure(&tf, &["apply", "-auto-approve"])?,
        &["did not come up within `wait_for_api_timeout`"],
    );
    for file in ["terraform.tfstate", "booting"] {
        std::fs::remove_file(tf.dir().join(file))?;
    }

    tf.write(hcl("1m"))?;
    let cli = spawn(&tf, &["apply", "-auto-approve"])?;
    wait_until("the machine is made", || tf.dir().join("booting").exists());
    std::thread::sleep(std::time::Duration::from_secs(1));
    bed.start_api()?;
    let output = cli.wait_with_output()?;
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    assert_eq!(
        (
            http_get(bed.port(1), "/")?.1.as_str(),
            bed.servers("shop")?.len()
        ),
        ("web", 2)
    );
    Ok(())
}
