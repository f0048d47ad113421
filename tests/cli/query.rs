//! Import by identity, and `terraform query`.

use crate::export::assert_imports_only;
use crate::support::*;

const MORE: &str = "  server a 127.0.0.1:9 check inter 2s\n  server b 127.0.0.1:9\n  acl old path /old\n  http-request deny if old\n\
                    resolvers dns\n  nameserver one 127.0.0.1:9\nlisten db\n  bind 127.0.0.1:{port2}\n  server c 127.0.0.1:9\n";

fn identities(tf: &Workspace) -> Result<Vec<Value>> {
    let state: Value = serde_json::from_str(&std::fs::read_to_string(
        tf.dir().join("terraform.tfstate"),
    )?)?;
    Ok(state["resources"]
        .as_array()
        .unwrap()
        .iter()
        .map(|one| one["instances"][0]["identity"].clone())
        .collect())
}

#[test]
fn an_identity_imports_and_follows_a_rename() -> Result<()> {
    real_api_only!();
    cli_with!(Identity);
    let site = Site::start(&format!("{SHOP}{MORE}"))?;
    let import = |to: &str, identity: &str| {
        format!("import {{\n to = {to}\n identity = {{ {identity} }}\n}}\n")
    };
    site.tf.write(
        server("b", 9, "") + &import("haproxy_server.b", r#"parent_name = "shop", name = "b""#),
    )?;
    assert_imports_only(&site.tf, 1);
    site.tf.apply()?;
    let identity = |name| [json!({"parent_type": "backend", "parent_name": "shop", "name": name})];
    assert_eq!(identities(&site.tf)?, identity("b"));
    site.apply(server("b", 9, "weight = 3"))?;
    assert_eq!(identities(&site.tf)?, identity("b"));
    site.apply(server("b", 9, "").replace("name = \"b\"", "name = \"renamed\""))?;
    assert_eq!(identities(&site.tf)?, identity("renamed"));

    let pool =
        "resource \"haproxy_servers\" \"all\" {\n parent_name = \"shop\"\n servers = {}\n}\n";
    let output = site.refused(import("haproxy_servers.all", r#"parent_name = "shop""#) + pool)?;
    assert_contains(&output, &["Invalid import id", "servers"]);
    Ok(())
}

#[test]
fn a_query_generates_a_configuration_that_plans_clean() -> Result<()> {
    real_api_only!();
    cli_with!(Query);
    let site = Site::start(&format!(
        "{SHOP}{MORE}backend odd\n  log-tag \"${{TAG-lb}}\"\nlisten variable\n  server v \"127.0.0.1:${{PORT-9}}\"\n"
    ))?;
    site.apply(
        "resource \"haproxy_map\" \"m\" {\n name = \"hosts.map\"\n entries = { a = \"b\" }\n}\n\
         resource \"haproxy_file\" \"f\" {\n name = \"page.txt\"\n content = \"hello\"\n}\n",
    )?;
    let tf = workspace(&site.proxy.url())?;
    tf.write("")?;
    let found = [
        ("global", "", 1),
        ("defaults", "", 1),
        ("frontend", "", 1),
        ("backend", "", 2),
        ("bind", "", 2),
        ("server", "parent_type = \"listen\"", 1),
        ("servers", "parent_name = \"shop\"", 1),
        ("rules", "", 1),
        ("acl", "", 1),
        ("resolvers", "", 1),
        ("nameserver", "", 1),
        ("cache", "", 0),
        ("certificate", "", 0),
        ("map", "", 1),
        ("map_entry", "", 1),
        ("file", "", 1),
    ];
    let list = |(kind, filter, _)| {
        format!(
            "list \"haproxy_{kind}\" \"all\" {{\n provider = haproxy\n config {{\n {filter}\n }}\n}}\n"
        )
    };
    std::fs::write(tf.dir().join("all.tfquery.hcl"), found.map(list).concat())?;
    let output = tf.run(&["query", "-generate-config-out=found.tf"])?;
    assert_eq!(output.code, 0, "{}", output.text);
    assert_contains(
        &output.text,
        &["haproxy_server listen/variable/v is not listed"],
    );
    let generated = std::fs::read_to_string(tf.dir().join("found.tf"))?;
    for (kind, _, count) in found {
        assert_eq!(
            generated
                .matches(&format!("resource \"haproxy_{kind}\" "))
                .count(),
            count,
            "{kind}: {}",
            output.text
        );
    }
    assert_imports_only(&tf, found.iter().map(|(_, _, count)| count).sum());

    let limited = "list \"haproxy_server\" \"some\" {\n provider = haproxy\n limit = 2\n}\n";
    std::fs::write(tf.dir().join("all.tfquery.hcl"), limited)?;
    assert_contains(
        &tf.run(&["query"])?.text,
        &["backend/shop/b", "Raise `limit`"],
    );
    Ok(())
}
