//! Each mistake gives one error, with its cause and the next step.

use crate::support::*;

#[test]
fn a_lookup_that_finds_nothing_says_what_there_is() -> Result<()> {
    let site = Site::start(&format!(
        "{SHOP}  server web1 127.0.0.1:9\nlisten db\n  bind 127.0.0.1:{{port2}}\n"
    ))?;
    let url = site.proxy.url();
    let cases: [(String, &[&str]); 6] = [
        (
            r#"data "haproxy_backend" "x" { name = "shpo" }"#.into(),
            &[
                "backend \"shpo\" was not found",
                &url,
                "nearest names are \"shop\"",
            ],
        ),
        (
            r#"data "haproxy_backend" "x" { name = "db" }"#.into(),
            &["not found", "\"db\" is a listen section"],
        ),
        (
            r#"data "haproxy_servers" "x" { parent_name = "shpo" }"#.into(),
            &["backend \"shpo\" was not found", "\"shop\""],
        ),
        (
            "data \"haproxy_server\" \"x\" {\n name = \"web2\"\n parent_name = \"shop\"\n}".into(),
            &[
                "server \"web2\" in backend \"shop\" was not found",
                "\"web1\"",
            ],
        ),
        (
            server("a", 9, "").replace("shop", "shpo"),
            &[
                "backend \"shpo\" was not found",
                "parent_name = \"shpo\"",
                "\"shop\"",
            ],
        ),
        (
            server("a", 9, "").replace("shop", "db"),
            &["is a listen section", "parent_type = \"listen\""],
        ),
    ];
    for (hcl, phrases) in cases {
        let output = site.refused(hcl)?;
        assert_contains(&output, phrases);
        assert_eq!(output.matches("Error:").count(), 1, "{output}");
    }
    assert_eq!(site.commits(), 0);
    Ok(())
}

#[test]
fn wrong_values_are_refused_before_any_request() -> Result<()> {
    let tf = workspace("http://127.0.0.1:1")?;
    let one = |more: &str| server("a", 9, more);
    let resource = |kind: &str, body: &str| {
        format!("resource \"haproxy_{kind}\" \"a\" {{\n name = \"a\"\n{body}\n}}\n")
    };
    let cases: [(String, &[&str]); 18] = [
        (
            one("").replace("name = \"a\"", "name = \"{{ var.host }}.{{ var.domain }}\""),
            &["Invalid name", "Terraform writes ${...}"],
        ),
        (
            one("").replace("127.0.0.1", "10.0.0.1:80"),
            &["put the port in `port`"],
        ),
        (one("").replace("127.0.0.1", "a b"), &["Give an IP address"]),
        (
            server("a", 9, "").replace("port = 9", "port = 70000"),
            &["`port` must be at most 65535"],
        ),
        (one("weight = 257"), &["`weight` must be at most 256"]),
        (one("weight = 1.5"), &["whole number"]),
        (
            one("inter = \"2 seconds\""),
            &["inter = \"2 seconds\"", "Write milliseconds"],
        ),
        (one("verify = \"yes\""), &["Use one of: none, required"]),
        (
            one("parent_type = \"frontend\""),
            &["Use one of: backend, listen"],
        ),
        (one("drain_timeout = 30"), &["with its unit"]),
        (one("cookie = \"a\\nbackend evil\""), &["line break"]),
        (
            one("options = { pool_max_con = 1 }"),
            &["The nearest is `pool_max_conn`"],
        ),
        (one("options = { weight = 1 }"), &["attribute of its own"]),
        (
            one(
                "options = { redir = join(\"\", [for n in range(1000) : \"twenty characters...\"]) }",
            ),
            &["too long"],
        ),
        (
            resource("frontend", "backend = \"a\"\ndefault_backend = \"a\""),
            &["only one of the two"],
        ),
        (
            resource(
                "frontend",
                "monitor_fail = { cond = \"if\", cond_test = \"a 'b\" }",
            ),
            &["open quote"],
        ),
        (resource("backend", "metadata = \"mine\""), &["jsonencode"]),
        (
            resource(
                "bind",
                "parent_name = \"f\"\naddress = \"*\"\nmode = \"http\"",
            ),
            &["octal"],
        ),
    ];
    for (hcl, phrases) in cases {
        tf.write(&hcl)?;
        let output = failure(&tf, &["plan"])?;
        assert_contains(&output, phrases);
        assert_eq!(output.matches("Error:").count(), 1, "{output}");
    }
    tf.write(one(""))?;
    assert_contains(
        &failure(&tf, &["import", "haproxy_server.a", "shop/a"])?,
        &["parent_type/parent_name/name"],
    );
    Ok(())
}

#[test]
fn a_field_that_the_api_lacks_names_the_version() -> Result<()> {
    let site = Site::start(SHOP)?;
    let (hcl, needs) = match site.bed.api_version() {
        version if version < (3, 4) => (
            "resource \"haproxy_backend\" \"a\" {\n name = \"a\"\n use_small_buffers = { queue = true }\n}",
            "API 3.4 or later",
        ),
        _ => (
            "resource \"haproxy_backend\" \"a\" {\n name = \"a\"\n bind_process = \"all\"\n}",
            "API 2.8, 2.9",
        ),
    };
    site.tf.write(hcl)?;
    assert_contains(
        &failure(&site.tf, &["plan"])?,
        &["Not available in this Data Plane API", needs],
    );
    Ok(())
}

#[test]
fn a_field_that_the_api_would_drop_is_an_error() -> Result<()> {
    real_api_only!();
    let site = Site::start(SHOP)?;
    let output = site.refused(
        "resource \"haproxy_backend\" \"a\" {\n name = \"a\"\n redispatch = { enabled = false, interval = 3 }\n}",
    )?;
    assert_contains(&output, &["does not keep `redispatch.interval`"]);
    assert!(!site.bed.file()?.contains("backend a"));
    Ok(())
}

#[test]
fn a_failed_update_leaves_the_old_values_in_state() -> Result<()> {
    let site = Site::start(SHOP)?;
    site.apply(server("a", 9, "weight = 3"))?;
    assert_contains(
        &site.refused(server("a", 9, "weight = 4\nresolvers = \"nope\""))?,
        &["HAProxy refused", "nope"],
    );
    assert_eq!(
        (
            &site.tf.state()?["haproxy_server.a"]["weight"],
            site.stat("a", "weight")?.as_str()
        ),
        (&json!(3), "3")
    );
    site.assert_plan(&[("haproxy_server.a", "update")]);
    Ok(())
}
