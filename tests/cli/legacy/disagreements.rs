//! States in the old provider's shape that the captured ones lack.

use super::*;

/// A site whose state holds these resources, each named `a`, and whose configuration is `hcl`.
fn start(sections: &str, hcl: &str, resources: &[(&str, Value)]) -> Result<Site> {
    let site = Site::start(sections)?;
    let resource = |(kind, attributes): &(&str, Value)| {
        json!({
            "mode": "managed", "type": format!("haproxy_{kind}"), "name": "a",
            "provider": format!("provider[\"{OLD_SOURCE}\"]"),
            // The private state is `null`, in base64.
            "instances": [{"schema_version": 0, "attributes": attributes, "private": "bnVsbA=="}],
        })
    };
    let resources: Vec<_> = resources.iter().map(resource).collect();
    let state = json!({"version": 4, "terraform_version": "1.5.0", "serial": 1, "lineage": "a", "resources": resources});
    let filled = |text: &str| text.replace("{dir}", &site.bed.dir().to_string_lossy());
    site.tf.write(filled(hcl))?;
    take_over(&site, &filled(&state.to_string()))?;
    Ok(site)
}

const SOCKET: &str = r#"resource "haproxy_bind" "a" {
  name        = "local"
  parent_name = "www"
  parent_type = "frontend"
  address     = "{dir}/b.sock"
  port        = 0
  mode        = "MODE"
}"#;

fn socket(more_lines: &str, mode: &str) -> Result<Site> {
    let state = json!({
        "id": "local", "name": "local", "parent_name": "www", "parent_type": "frontend",
        "address": "{dir}/b.sock", "port": 0, "mode": mode,
    });
    let sections = format!("frontend www\n  bind 127.0.0.1:{{port}}\n{more_lines}");
    start(&sections, &SOCKET.replace("MODE", mode), &[("bind", state)])
}

#[test]
fn a_bind_with_mode_http_is_explained_and_then_created() -> Result<()> {
    real_api_only!();
    let site = socket("", "http")?;
    assert_contains(
        &failure(&site.tf, &["plan"])?,
        &["octal permission", "Remove it"],
    );
    edit(&site, "main.tf", "mode        = \"http\"", "")?;
    assert_contains(&site.tf.apply()?.text, &["1 added"]);
    assert!(site.bed.dir().join("b.sock").exists());
    Ok(())
}

#[test]
fn options_inside_a_binds_mode_are_kept() -> Result<()> {
    real_api_only!();
    let site = socket(
        "  bind {dir}/b.sock name local mode 600 accept-proxy backlog 9\n",
        "600 accept-proxy backlog 9",
    )?;
    assert_contains(
        &plan_updates(&site, &[]),
        &["mode = \"600\"", "`accept_proxy`, `backlog`"],
    );

    site.replace_in_file(" accept-proxy", "")?;
    assert_contains(&site.tf.apply()?.text, &["1 changed"]);
    assert_contains(
        &lines(&site, "bind /")?.concat(),
        &["mode 600", "accept-proxy", "backlog 9"],
    );

    site.proxy.clear();
    edit(
        &site,
        "main.tf",
        "600 accept-proxy backlog 9\"",
        "600\"\n accept_proxy = true\n backlog = 9",
    )?;
    assert_contains(&site.tf.apply()?.text, &["1 changed"]);
    assert_only_reads(&site);
    Ok(())
}

#[test]
fn nbproc_and_cpu_settings_are_not_sent_and_the_rest_is_drift() -> Result<()> {
    real_api_only!();
    let hcl = "resource \"haproxy_global\" \"a\" {\n maxconn = 1234\n nbproc = 1\n process = \"1\"\n cpu_set = \"0\"\n}";
    let state =
        json!({"id": "global", "maxconn": 1234, "nbproc": 1, "process": "1", "cpu_set": "0"});
    let site = start("", hcl, &[("global", state)])?;
    let output = plan_updates(&site, &["haproxy_global.a"]);
    assert_contains(
        &output,
        &[
            "`nbproc` is not sent",
            "`process` is not sent",
            "`cpu_set` is not sent",
        ],
    );
    site.tf.apply()?;
    assert_contains(&site.bed.command("show info")?, &["Maxconn: 1234"]);
    assert_eq!(
        [lines(&site, "nbproc")?, lines(&site, "cpu-")?].concat(),
        [""; 0]
    );
    plan_updates(&site, &[]);
    Ok(())
}

#[test]
fn several_blocks_are_no_change_while_haproxy_has_any_one() -> Result<()> {
    real_api_only!();
    let block = |algorithm: &str| format!("balance {{ algorithm = \"{algorithm}\" }}\n");
    let blocks = ["leastconn", "source", "first"].map(block).concat();
    let balance = ["first", "leastconn", "source"].map(|algorithm| json!({"algorithm": algorithm}));
    let site = start(
        "backend a\n  balance source\n",
        &format!("resource \"haproxy_backend\" \"a\" {{\n name = \"a\"\n{blocks}}}"),
        &[(
            "backend",
            json!({"id": "a", "name": "a", "check_cache": false, "balance": balance}),
        )],
    )?;
    assert_contains(&plan_updates(&site, &[]), &["Warning", "Keep one block"]);
    for (removed, running) in [("first", "source"), ("source", "leastconn")] {
        edit(&site, "main.tf", &block(removed), "")?;
        site.tf.apply()?;
        assert_eq!(lines(&site, "balance")?, [format!("balance {running}")]);
    }
    Ok(())
}

#[test]
fn a_state_of_0_0_4_plans_nothing() -> Result<()> {
    real_api_only!();
    cli_with!(Conditions);
    let sections = r#"frontend a
  bind 127.0.0.1:{port}
  acl is_api path_beg /api
  option forwardfor
  log-format %ci\ %ST
  error-log-format "%ci %ft"
  default_backend b
backend b
  balance roundrobin
"#;
    let hcl = r#"
resource "haproxy_backend" "a" {
  name = "b"
  balance {}
}
resource "haproxy_frontend" "a" {
  name             = "a"
  backend          = "b"
  log_format       = "%ci\\ %ST"
  error_log_format = "\"%ci %ft\""
  forwardfor { enabled = true }
}
resource "haproxy_acl" "a" {
  name        = "is_api"
  parent_name = "a"
  parent_type = "frontend"
  criterion   = "path_beg"
  value       = "/api"
}
data "haproxy_acl" "a" {
  name        = "label"
  parent_name = "a"
  parent_type = "frontend"
  index       = 0
  lifecycle {
    postcondition {
      condition     = self.id == "label" && self.value == "/api"
      error_message = "Another line was read."
    }
  }
}"#;
    let backend = json!({
        "id": "b", "name": "b", "check_cache": null, "balance": [{"algorithm": "roundrobin"}], "balance_algorithm": null,
    });
    let frontend = json!({
        "id": "a", "name": "a", "backend": "b", "log_format": "%ci\\ %ST", "error_log_format": "\"%ci %ft\"",
        "compression": [], "forwardfor": [{"enabled": true, "except": "", "header": "", "ifnone": null}],
    });
    let acl = json!({
        "id": "is_api", "name": "is_api", "parent_name": "a", "parent_type": "frontend",
        "index": null, "criterion": "path_beg", "value": "/api",
    });
    let site = start(
        sections,
        hcl,
        &[("backend", backend), ("frontend", frontend), ("acl", acl)],
    )?;
    assert_contains(&plan_updates(&site, &[]), &["index 0 is named \"is_api\""]);
    Ok(())
}
