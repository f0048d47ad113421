//! What the same plan stops using is retired, and a use that it leaves alone is refused.

use super::support::*;

fn services(keys: &str) -> String {
    format!(
        r#"resource "haproxy_backend" "app" {{
             for_each = toset({keys})
             name     = each.key
           }}
           resource "haproxy_acl" "app" {{
             for_each    = toset({keys})
             name        = each.key
             parent_name = "www"
             criterion   = "path"
             value       = "/${{each.key}}"
           }}
           resource "haproxy_rules" "routes" {{
             name        = "routes"
             parent_name = "www"
             use_backend = [for key, app in haproxy_backend.app : {{ name = app.name, cond_test = haproxy_acl.app[key].name }}]
           }}"#
    )
}

#[test]
fn one_key_that_feeds_a_backend_an_acl_and_a_route_is_dropped_in_one_apply() -> Result<()> {
    real_api_only!();
    cli_with!(DestroyPlans);
    let site = Site::start(EDGE)?;
    site.apply(services(r#"["cart", "shop"]"#))?;
    let output = site.apply(services(r#"["shop"]"#))?;
    assert!(!output.contains("Warning"), "{output}");
    assert_eq!([status(&site, "/cart"), status(&site, "/shop")], [404, 503]);
    assert!(!site.bed.file()?.contains("cart"));
    assert_converged(&site);
    Ok(())
}

#[test]
fn a_use_that_the_plan_leaves_alone_is_refused() -> Result<()> {
    real_api_only!();
    cli_with!(DestroyPlans);
    let site = Site::start(EDGE)?;
    site.apply(services(r#"["cart", "shop"]"#))?;
    site.replace_in_file("default_backend nothing", "default_backend cart")?;
    assert_contains(
        &site.refused(services(r#"["shop"]"#))?,
        &["HAProxy refused"],
    );
    assert!(
        site.tf
            .state()?
            .contains_key("haproxy_backend.app[\"cart\"]")
    );
    Ok(())
}

#[test]
fn a_destroy_finishes_although_global_names_a_file_and_a_create_takes_it_over() -> Result<()> {
    real_api_only!();
    let site = Site::start(EDGE)?;
    let hcl = r#"resource "haproxy_file" "case" {
          name    = "case.txt"
          content = "host Host\n"
        }
        resource "haproxy_global" "this" {
          h1_case_adjust_file = haproxy_file.case.path
        }"#;
    site.apply(hcl)?;
    assert_contains(&site.tf.destroy()?.text, &["file \"case.txt\"", "retired"]);
    site.bed.reload_by_hand()?;
    assert_eq!(status(&site, "/"), 404);
    site.apply(hcl)?;
    assert_converged(&site);
    Ok(())
}

#[test]
fn a_renamed_file_goes_with_its_last_use() -> Result<()> {
    real_api_only!();
    let site = Site::start(EDGE)?;
    let hcl = |name: &str| {
        format!(
            r#"resource "haproxy_file" "blocked" {{
                 name    = "{name}"
                 content = "/admin\n"
               }}
               resource "haproxy_rules" "guard" {{
                 name         = "guard"
                 parent_name  = "www"
                 http_request = [{{ type = "deny", cond_test = "{{ path -f ${{haproxy_file.blocked.path}} }}" }}]
               }}"#
        )
    };
    site.apply(hcl("old.txt"))?;
    site.apply(hcl("new.txt"))?;
    assert_eq!(status(&site, "/admin"), 403);
    assert!(!site.bed.dir().join("general/old.txt").exists());
    assert_converged(&site);
    Ok(())
}

#[test]
fn sections_that_a_rule_or_a_log_line_names_are_renamed_or_replaced() -> Result<()> {
    real_api_only!();
    cli_with!(DestroyPlans);
    let site = Site::start(EDGE)?;
    let hcl = |name: &str| {
        format!(
            r#"resource "haproxy_ring" "{name}" {{
                 name = "{name}"
               }}
               resource "haproxy_resolvers" "{name}" {{
                 name = "{name}"
               }}
               resource "haproxy_nameserver" "one" {{
                 name     = "one"
                 resolver = haproxy_resolvers.{name}.name
                 address  = "127.0.0.1"
                 port     = 9
               }}
               resource "haproxy_backend" "app" {{
                 name        = "app"
                 log_targets = [{{ address = "ring@${{haproxy_ring.{name}.name}}", facility = "local0" }}]
               }}"#
        )
    };
    site.apply(hcl("first"))?;
    site.apply(hcl("second"))?;
    assert!(!site.bed.file()?.contains("first"));
    site.bed.reload_by_hand()?;
    assert_converged(&site);
    Ok(())
}

#[test]
fn a_table_that_a_rule_names_is_renamed_alone_or_with_its_section() -> Result<()> {
    real_api_only!();
    let site = Site::start(EDGE)?;
    let port = site.bed.free_port();
    let hcl = |peers: &str, table: &str| {
        format!(
            r#"resource "haproxy_global" "this" {{
                 localpeer = "me"
               }}
               resource "haproxy_peers" "p" {{
                 name       = "{peers}"
                 depends_on = [haproxy_global.this]
               }}
               resource "haproxy_peer" "me" {{
                 name        = "me"
                 parent_name = haproxy_peers.p.name
                 address     = "127.0.0.1"
                 port        = {port}
               }}
               resource "haproxy_table" "t" {{
                 name        = "{table}"
                 parent_name = haproxy_peer.me.parent_name
                 type        = "ip"
                 size        = "1k"
               }}
               resource "haproxy_rules" "track" {{
                 name         = "track"
                 parent_name  = "www"
                 http_request = [{{
                   type = "track-sc", track_sc_stick_counter = 0, track_sc_key = "src",
                   track_sc_table = "${{haproxy_table.t.parent_name}}/${{haproxy_table.t.name}}"
                 }}]
               }}"#
        )
    };
    for (peers, table) in [("p", "t"), ("p", "u"), ("q", "v")] {
        site.apply(hcl(peers, table))?;
        assert_eq!(status(&site, "/"), 404);
        assert_contains(
            &site.bed.command("show table")?,
            &[&format!("{peers}/{table}")],
        );
        assert_converged(&site);
    }
    Ok(())
}

#[test]
fn an_apply_ends_although_what_it_was_to_destroy_has_been_deleted_by_hand() -> Result<()> {
    real_api_only!();
    cli_with!(DestroyPlans);
    let in_www = super::services::in_www;
    let site = Site::start(&format!("{EDGE}backend shop\n"))?;
    let servers = pool(("web", 2), 9, "drain_timeout = \"0s\"") + &server("single", 9, "");
    site.apply(servers + &in_www("old", "http-request return status 201", ""))?;
    for name in ["web1", "single"] {
        site.replace_in_file(&format!("server {name} "), "# ")?;
    }
    // The old group stays until the end of the apply, since the new one may replace it.
    site.apply(in_www(
        "new",
        "http-request return status 202 if { path /a }",
        "",
    ))?;
    assert_eq!([status(&site, "/a"), status(&site, "/")], [202, 404]);
    assert_converged(&site);
    Ok(())
}
