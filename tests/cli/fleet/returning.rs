//! A node that comes back loses what was removed while it was away.

use super::Cluster;
use crate::support::*;

fn pool(names: &str) -> String {
    format!(
        r#"resource "haproxy_servers" "web" {{
             parent_name = "shop"
             servers     = {{ for name in {names} : name => {{ address = "127.0.0.1", port = 9 }} }}
           }}
           "#
    )
}

const DOOMED: &str = r#"resource "haproxy_backend" "old" {
      name = "old"
    }
    resource "haproxy_rules" "old" {
      name        = "old"
      parent_name = "www"
      use_backend = [{ name = haproxy_backend.old.name }]
    }
    resource "haproxy_file" "old" {
      name    = "old.txt"
      content = "old"
    }
    "#;

#[test]
fn a_node_that_is_put_back_loses_what_was_destroyed_meanwhile() -> Result<()> {
    real_api_only!();
    for away in [0, 1] {
        let cluster = Cluster::start(2, SHOP)?;
        cluster.apply(pool(r#"["a", "b"]"#) + &server("single", 9, "") + DOOMED)?;
        cluster.list(&[1 - away], "")?;
        cluster.apply(pool(r#"["a", "c"]"#))?;
        cluster.nodes[away].edit("balance roundrobin", "server theirs 127.0.0.1:9")?;

        cluster.list(&[0, 1], "")?;
        let plan = cluster.tf.run(&["plan"])?.text;
        assert_contains(
            &plan,
            &["server \"single\"", "backend \"old\"", "1 to change"],
        );
        cluster.tf.apply()?;
        let back = &cluster.nodes[away];
        assert_eq!(Vec::from_iter(back.running()), ["a", "c", "theirs"]);
        assert!(!back.bed.dir().join("general/old.txt").exists());
        for file in cluster.each(|node| node.bed.file().unwrap()) {
            assert!(
                !file.contains("old") && !file.contains("terraform_"),
                "{file}"
            );
        }
        cluster.assert_converged();
    }
    Ok(())
}

#[test]
fn the_copy_that_a_lost_node_kept_of_a_dropped_create_is_removed() -> Result<()> {
    real_api_only!();
    let cluster = Cluster::start(2, SHOP)?;
    cluster.list(&[0, 1], "apply_timeout = \"1s\"")?;
    cluster.apply(server("a", 9, ""))?;
    cluster.nodes[1].go_away_at_commit(Fault::LoseReply);
    cluster.refused(server("a", 9, "") + &server("b", 9, ""))?;
    cluster.nodes[1].come_back();
    assert_contains(&cluster.nodes[1].bed.file()?, &["server b"]);
    assert_contains(&cluster.apply(server("a", 9, ""))?, &["server \"b\""]);
    cluster.assert_running(&["a"]);
    cluster.assert_converged();
    Ok(())
}

#[test]
fn a_node_that_is_put_back_follows_a_rename_onto_a_dropped_backends_name() -> Result<()> {
    real_api_only!();
    cli_with!(DestroyPlans);
    let (a, b) = (Machine::start("a")?, Machine::start("b")?);
    let kept = |name: &str| service("a", name, a.port()) + &routes("to_a", &["a"]);
    for (away, steps) in [(0, &["green"][..]), (1, &["blue", "green"])] {
        let cluster = Cluster::start(2, SHOP)?;
        cluster.apply(kept("blue") + &service("b", "green", b.port()) + &routes("to_b", &["b"]))?;
        cluster.list(&[1 - away], "")?;
        for name in steps {
            cluster.apply(kept(name))?;
        }
        cluster.list(&[0, 1], "")?;
        let back = &cluster.nodes[away].bed;
        let answers = answers_during(back.port(1), &["/a", "/b"], || cluster.tf.apply().map(drop))?;
        assert_eq!(answers, ["/a a", "/b 503", "/b b"]);
        assert_eq!(Vec::from_iter(back.servers("green")?.into_keys()), ["a"]);
        for file in cluster.each(|node| node.bed.file().unwrap()) {
            for gone in ["backend blue", "to_b", "left_behind", "retired"] {
                assert!(!file.contains(gone), "{file}");
            }
        }
        cluster.assert_converged();
    }
    Ok(())
}

#[test]
fn a_route_on_a_node_that_is_put_back_turns_only_once_its_new_backend_serves() -> Result<()> {
    real_api_only!();
    cli_with!(TerraformData);
    let (old, new) = (Machine::start("old")?, Machine::start("new")?);
    let hcl = |key: &str, machine: &Machine| {
        let servers = "name          =";
        // The server waits for a slow resource, which the route does not.
        let slow = "resource \"terraform_data\" \"slow\" {\n triggers_replace = timestamp()\n \
                    provisioner \"local-exec\" { command = \"sleep 1\" }\n}\n";
        let waits = format!("depends_on = [terraform_data.slow]\n {servers}");
        let route = routes("route", &[key]).replace(&format!("/{key}"), "/app");
        service(key, key, machine.port()).replace(servers, &waits) + &route + slow
    };
    for away in [0, 1] {
        let cluster = Cluster::start(2, SHOP)?;
        cluster.apply(hcl("blue", &old))?;
        cluster.list(&[1 - away], "")?;
        cluster.apply(hcl("green", &new))?;
        cluster.list(&[0, 1], "")?;
        let back = &cluster.nodes[away].bed;
        let answers = answers_during(back.port(1), &["/app"], || cluster.tf.apply().map(drop))?;
        assert_eq!(answers, ["/app new", "/app old"]);
        let file = back.file()?;
        assert!(!file.contains("backend blue"), "{file}");
    }
    Ok(())
}
