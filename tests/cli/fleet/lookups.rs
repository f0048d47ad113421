//! Data sources on several nodes.

use super::Cluster;
use crate::support::*;

const LOOKUPS: &str = r#"
data "haproxy_backend" "it" { name = "shop" }
data "haproxy_backends" "it" {}
data "haproxy_frontend" "it" { name = "www" }
data "haproxy_servers" "it" { parent_name = "shop" }
data "haproxy_server" "it" {
  name        = "web"
  parent_name = "shop"
}
data "haproxy_rules" "it" {
  parent_name = "shop"
  parent_type = "backend"
}
data "haproxy_backend_status" "it" { name = "shop" }
"#;

#[test]
fn data_sources_say_so_when_the_nodes_disagree() -> Result<()> {
    real_api_only!();
    let machine = Machine::start("web")?;
    let rest = format!(
        "  option httpchk\n  option http-server-close\n  option forwardfor\n  timeout server 5s\n  \
         http-request deny if {{ path /no }}\n  server web 127.0.0.1:{}\n",
        machine.port()
    );
    let cluster = Cluster::start(3, &format!("{SHOP}{rest}"))?;
    for node in &cluster.nodes {
        assert_eq!(http_get(node.bed.port(1), "/")?.0, 200);
    }
    let output = cluster.apply(LOOKUPS)?;
    assert!(!output.contains("Warning"), "{output}");
    let status = |cluster: &Cluster| {
        Ok::<_, anyhow::Error>(cluster.tf.state()?["data.haproxy_backend_status.it"].clone())
    };
    assert_eq!(
        (
            &status(&cluster)?["servers"]["web"]["total_sessions"],
            &status(&cluster)?["healthy_count"]
        ),
        (&json!(3), &json!(1))
    );

    cluster.nodes[2].edit("balance roundrobin", "balance leastconn")?;
    cluster.nodes[2].edit("path /no", "path /never")?;
    cluster.nodes[0].edit("server web ", "server other ")?;
    // The API adds `from` as it renders a file, so this one must be rendered too.
    cluster.nodes[1].edit("", "")?;
    cluster.nodes[1].bed.command("disable server shop/web")?;
    let output = cluster.apply(LOOKUPS)?;
    assert_contains(&output, &["Warning: The nodes disagree"]);
    let state = cluster.tf.state()?;
    for (kind, nodes) in [
        ("backend", &[2][..]),
        ("backends", &[2]),
        ("frontend", &[]),
        ("servers", &[1, 2]),
        ("server", &[0]),
        ("rules", &[2]),
        ("backend_status", &[1, 2]),
    ] {
        let urls: Vec<String> = nodes.iter().map(|at| cluster.url(*at)).collect();
        assert_eq!(
            state[&format!("data.haproxy_{kind}.it")]["out_of_sync_nodes"],
            json!(urls),
            "{kind}"
        );
    }
    assert_eq!(state["data.haproxy_server.it"]["port"], machine.port());
    assert_eq!(status(&cluster)?["healthy_count"], 0);

    let output = cluster.apply("data \"haproxy_backend\" \"it\" { name = \"shop\" }")?;
    assert_contains(
        &output,
        &[&format!("{} differs in balance", cluster.url(2))],
    );
    assert_contains(
        &cluster.refused("data \"haproxy_backend\" \"it\" { name = \"shoq\" }")?,
        &["was not found"],
    );
    Ok(())
}
