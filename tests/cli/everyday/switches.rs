//! A route turns to another backend only once that is healthy, and the old one serves until then.

use super::support::*;

const BRIEF: &str = "drain_timeout = \"1s\"";

/// The backend `key` with a pool of two, under a `for_each` key of that name.
fn keyed_service(key: &str, port: u16, more: &str) -> String {
    let backend = format!(
        "resource \"haproxy_backend\" \"app\" {{\n for_each = toset([\"{key}\"])\n name = each.key\n}}\n"
    );
    let more = format!("for_each = haproxy_backend.app\n {BRIEF}\n {more}");
    backend + &pool((key, 2), port, &more).replace("\"shop\"", "each.value.name")
}

/// Replaces the service by a dead one, twice, and then by a healthy one.
fn replace_behind(route: &str) -> Result<()> {
    let (site, old, new) = (
        Site::start(EDGE)?,
        Machine::start("old")?,
        Machine::start("new")?,
    );
    let dead = Machine::start("dead").inspect(Machine::stop)?;
    site.apply(keyed_service("blue", old.port(), "") + route)?;
    let answers = answers_during(site.bed.port(1), &["/"], || {
        for _ in 0..2 {
            let refusal = site.refused(keyed_service("red", dead.port(), "") + route)?;
            assert_contains(&refusal, &["which has no healthy server"]);
            assert_eq!(site.visit()?, "old");
        }
        site.apply(keyed_service("green", new.port(), "") + route)
            .map(drop)
    })?;
    assert_eq!(answers, ["/ new", "/ old"]);
    assert_eq!(site.visit()?, "new");
    assert!(!site.bed.file()?.contains("backend blue"));
    assert_converged(&site);
    Ok(())
}

const BY_MAP: &str = r#"resource "haproxy_rules" "route" {
    name        = "route"
    parent_name = "www"
    use_backend = [{ name = "%[path,map(${haproxy_map.paths.path})]" }]
  }
  "#;

#[test]
fn one_group_turns_only_to_a_healthy_backend() -> Result<()> {
    real_api_only!();
    cli_with!(DestroyPlans);
    replace_behind(
        r#"resource "haproxy_rules" "route" {
             name        = "route"
             parent_name = "www"
             use_backend = [for backend in haproxy_backend.app : { name = backend.name }]
           }"#,
    )
}

#[test]
fn a_group_for_each_key_turns_only_to_a_healthy_backend() -> Result<()> {
    real_api_only!();
    cli_with!(DestroyPlans);
    replace_behind(
        r#"resource "haproxy_rules" "route" {
             for_each    = haproxy_backend.app
             name        = each.key
             parent_name = "www"
             use_backend = [{ name = each.value.name }]
           }"#,
    )
}

#[test]
fn a_map_value_turns_only_to_a_healthy_backend() -> Result<()> {
    real_api_only!();
    cli_with!(DestroyPlans);
    let map = r#"resource "haproxy_map" "paths" {
        name    = "paths.map"
        entries = { for backend in haproxy_backend.app : "/" => backend.name }
      }"#;
    replace_behind(&format!("{BY_MAP}{map}"))
}

#[test]
fn a_map_entry_for_each_key_turns_only_to_a_healthy_backend() -> Result<()> {
    real_api_only!();
    cli_with!(DestroyPlans);
    let entries = r#"resource "haproxy_map" "paths" {
        name = "paths.map"
      }
      resource "haproxy_map_entry" "route" {
        for_each = haproxy_backend.app
        map      = haproxy_map.paths.name
        key      = "/"
        value    = each.value.name
      }"#;
    replace_behind(&format!("{BY_MAP}{entries}"))
}

#[test]
fn the_default_backend_follows_a_pool_only_if_that_is_healthy() -> Result<()> {
    real_api_only!();
    cli_with!(DestroyPlans);
    let site = Site::start(&format!("{EDGE}\nbackend one\n\nbackend two\n"))?;
    let (old, new) = (Machine::start("old")?, Machine::start("new")?);
    let (dead, port) = (
        Machine::start("dead").inspect(Machine::stop)?,
        site.bed.free_port(),
    );
    let hcl = |backend: &str, machine: &Machine| {
        format!(
            r#"resource "haproxy_frontend" "edge" {{
                 name            = "edge"
                 default_backend = "{backend}"
               }}
               resource "haproxy_bind" "http" {{
                 name        = "http"
                 parent_name = haproxy_frontend.edge.name
                 address     = "127.0.0.1"
                 port        = {port}
               }}
               "#
        ) + &pool((backend, 2), machine.port(), BRIEF).replace("shop", backend)
    };
    site.apply(hcl("one", &old))?;
    let answers = answers_during(port, &["/"], || {
        for _ in 0..2 {
            assert_contains(
                &site.refused(hcl("two", &dead))?,
                &["has no healthy server"],
            );
        }
        let waits = "wait_for_healthy_timeout = \"20s\"\n drain_timeout";
        site.apply(hcl("two", &new).replace("drain_timeout", waits))
            .map(drop)
    })?;
    assert_eq!(answers, ["/ new", "/ old"]);
    assert!(site.running("one")?.is_empty());
    assert_converged(&site);
    Ok(())
}
