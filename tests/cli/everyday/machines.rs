//! Terraform is not let destroy a machine while a route still leads to its server.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use super::support::*;

/// A machine for each of these names and ports. Its destroy leaves a file `<name>.gone`.
fn machines(all: &[(&str, &Machine)]) -> String {
    let port = |(name, machine): &(&str, &Machine)| format!("{name} = {}, ", machine.port());
    format!(
        r#"resource "terraform_data" "machine" {{
             for_each = {{ {} }}
             input    = each.value
             provisioner "local-exec" {{
               when    = destroy
               command = "touch ${{each.key}}.gone"
             }}
           }}
           "#,
        String::from_iter(all.iter().map(port))
    )
}

/// A pool in `parent` for each machine, whose key is `each.key`. The plan knows its address, so
/// nothing shows the provider that Terraform holds the machine.
fn pools(parent: &str, more: &str) -> String {
    format!(
        r#"resource "haproxy_servers" "web" {{
             for_each      = terraform_data.machine
             parent_name   = {parent}
             servers       = {{ web = {{ address = "127.0.0.1", port = each.value.input }} }}
             drain_timeout = "2s"
             {more}
           }}
           "#
    )
}

const BACKENDS: &str = r#"resource "haproxy_backend" "app" {
      for_each = terraform_data.machine
      name     = each.key
    }
    "#;

const ONE_GROUP: &str = r#"resource "haproxy_rules" "route" {
      name        = "route"
      parent_name = "www"
      use_backend = [for backend in haproxy_backend.app : { name = backend.name }]
    }"#;

/// The ACL has a new name, and the plan cannot show the text, but the requests are the same.
const A_TEXT_KNOWN_AFTER_APPLY: &str = r#"resource "haproxy_rules" "route" {
      name        = "route"
      parent_name = "www"
      text        = join("", [for key, it in haproxy_backend.app :
        "acl ${key} path_beg /\nuse_backend ${it.name} if ${key} # ${terraform_data.machine[key].id}\n"])
    }"#;

const A_GROUP_FOR_EACH: &str = r#"resource "haproxy_rules" "route" {
      for_each    = haproxy_backend.app
      name        = each.key
      parent_name = "www"
      use_backend = [{ name = each.value.name }]
    }"#;

const AN_ENTRY_FOR_EACH: &str = r#"resource "haproxy_map" "paths" {
      name = "paths.map"
    }
    resource "haproxy_rules" "route" {
      name        = "route"
      parent_name = "www"
      use_backend = [{ name = "%[path,map_beg(${haproxy_map.paths.path})]" }]
    }
    resource "haproxy_map_entry" "route" {
      for_each = terraform_data.machine
      map      = haproxy_map.paths.name
      key      = "/"
      value    = haproxy_backend.app[each.key].name
    }"#;

fn route_to(backend: &str, more: &str) -> String {
    format!(
        "resource \"haproxy_rules\" \"route\" {{\n name = \"route\"\n parent_name = \"www\"\n \
         text = \"use_backend {backend}\"\n {more}\n}}\n"
    )
}

/// Runs `change` under slow requests, none of which may fail. The machine `blue` stops the moment
/// that Terraform destroys it, which it must.
fn until_blue_is_gone(
    site: &Site,
    blue: &Machine,
    change: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let (gone, has_ended) = (site.tf.dir().join("blue.gone"), AtomicBool::new(false));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !gone.exists() && !has_ended.load(Ordering::SeqCst) {
                std::thread::sleep(Duration::from_millis(2));
            }
            blue.stop();
        });
        let change = std::panic::AssertUnwindSafe(|| without_loss(site, "/slow?ms=300", change));
        let result = std::panic::catch_unwind(change);
        has_ended.store(true, Ordering::SeqCst);
        result.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })?;
    assert!(gone.exists());
    assert_eq!(site.visit()?, "green");
    assert_converged(site);
    Ok(())
}

#[test]
fn a_new_key_with_new_machines_is_refused_until_the_servers_are_created_first() -> Result<()> {
    real_api_only!();
    cli_with!(TerraformData);
    for route in [
        ONE_GROUP,
        A_TEXT_KNOWN_AFTER_APPLY,
        A_GROUP_FOR_EACH,
        AN_ENTRY_FOR_EACH,
    ] {
        let site = Site::start(EDGE)?;
        let (blue, green) = (Machine::start("blue")?, Machine::start("green")?);
        let hcl = |machine, more| {
            let pools = pools("haproxy_backend.app[each.key].name", more);
            machines(&[machine]) + BACKENDS + &pools + route
        };
        site.apply(hcl(("blue", &blue), ""))?;
        until_blue_is_gone(&site, &blue, || {
            // The first try has destroyed the route's resource, which the second plan then lacks.
            for _ in 0..2 {
                let refusal = site.refused(hcl(("green", &green), ""))?;
                assert_contains(&refusal, &["were not removed", "`create_before_destroy`"]);
            }
            site.apply(hcl(("blue", &blue), CREATE_FIRST))?;
            site.apply(hcl(("green", &green), CREATE_FIRST)).map(drop)
        })?;
    }
    Ok(())
}

#[test]
fn no_retry_turns_to_dead_machines_or_destroys_the_old_ones() -> Result<()> {
    real_api_only!();
    cli_with!(TerraformData);
    for route in [A_GROUP_FOR_EACH, AN_ENTRY_FOR_EACH] {
        let site = Site::start(&format!(
            "{EDGE}\nbackend blue\n\nbackend red\n\nbackend green\n"
        ))?;
        let (blue, green) = (Machine::start("blue")?, Machine::start("green")?);
        let red = Machine::start("red").inspect(Machine::stop)?;
        let route = route
            .replace("= haproxy_backend.app\n", "= terraform_data.machine\n")
            .replace("haproxy_backend.app[each.key].name", "each.key")
            .replace("each.value.name", "each.key");
        let more = format!("options = {{ check = true, inter = 200 }}\n{CREATE_FIRST}");
        let hcl = |machine| machines(&[machine]) + &pools("each.key", &more) + &route;
        site.apply(hcl(("blue", &blue)))?;
        until_blue_is_gone(&site, &blue, || {
            for _ in 0..2 {
                assert_contains(&site.refused(hcl(("red", &red)))?, &["no healthy server"]);
            }
            site.apply(hcl(("green", &green))).map(drop)
        })?;
    }
    Ok(())
}

#[test]
fn machines_of_an_earlier_apply_go_only_after_their_route_has_turned() -> Result<()> {
    real_api_only!();
    cli_with!(TerraformData);
    for waits in ["", "depends_on = [haproxy_servers.web]"] {
        let site = Site::start(&format!("{EDGE}\nbackend blue\n\nbackend green\n"))?;
        let (blue, green) = (Machine::start("blue")?, Machine::start("green")?);
        let both = [("blue", &blue), ("green", &green)];
        let hcl = |all, live| machines(all) + &pools("each.key", "") + &route_to(live, waits);
        site.apply(hcl(&both, "blue"))?;
        until_blue_is_gone(&site, &blue, || {
            if !waits.is_empty() {
                let refusal = site.refused(hcl(&both[1..], "green"))?;
                assert_contains(&refusal, &["were not removed", "remove them in the next"]);
                site.apply(hcl(&both, "green"))?;
            }
            site.apply(hcl(&both[1..], "green")).map(drop)
        })?;
    }
    Ok(())
}

#[test]
fn a_pool_that_moves_to_new_machines_is_drained_after_its_route_has_turned() -> Result<()> {
    real_api_only!();
    cli_with!(TerraformData);
    let site = Site::start(&format!("{EDGE}\nbackend blue\n\nbackend green\n"))?;
    let (blue, green) = (Machine::start("blue")?, Machine::start("green")?);
    let hcl = |name: &str, machine, waits| {
        let pool = format!(
            r#"resource "haproxy_servers" "web" {{
                 parent_name   = "{name}"
                 servers       = {{ for key, it in terraform_data.machine : key => {{ address = "127.0.0.1", port = it.output }} }}
                 drain_timeout = "2s"
                 {CREATE_FIRST}
               }}
               "#
        );
        machines(&[(name, machine)]) + &pool + &route_to(name, waits)
    };
    site.apply(hcl("blue", &blue, ""))?;
    until_blue_is_gone(&site, &blue, || {
        let refusal = site.refused(hcl("green", &green, "depends_on = [haproxy_servers.web]"))?;
        assert_contains(&refusal, &["were not removed"]);
        assert!(site.running("green")?.is_empty());
        site.apply(hcl("green", &green, "")).map(drop)
    })
}

#[test]
fn a_backend_that_keeps_its_machines_gets_a_new_key_in_one_apply() -> Result<()> {
    real_api_only!();
    cli_with!(TerraformData);
    let (site, machine) = (Site::start(EDGE)?, Machine::start("m")?);
    let hcl = |key: &str| {
        let backends = BACKENDS.replace("terraform_data.machine", &format!("toset([{key:?}])"));
        let pools = pools("each.value.name", "")
            .replace("terraform_data.machine", "haproxy_backend.app")
            .replace("each.value.input", "terraform_data.machine[\"m\"].output");
        machines(&[("m", &machine)]) + &backends + &pools + ONE_GROUP
    };
    site.apply(hcl("api"))?;
    without_loss(&site, "/", || site.apply(hcl("gateway")))?;
    assert_eq!(Vec::from_iter(site.running("gateway")?), ["web"]);
    assert_converged(&site);
    Ok(())
}

/// One group that routes the paths of each machine's key to its backend.
fn by_paths(paths: &str) -> String {
    format!(
        r#"resource "haproxy_rules" "route" {{
             name        = "route"
             parent_name = "www"
             acls        = [for key, _ in haproxy_backend.app : {{ name = key, criterion = "path_beg", value = {paths}[key] }}]
             use_backend = [for key, it in haproxy_backend.app : {{ name = it.name, cond_test = key }}]
           }}"#
    )
}

#[test]
fn a_busy_service_goes_in_the_apply_that_adds_an_unrelated_one() -> Result<()> {
    real_api_only!();
    cli_with!(TerraformData);
    let (blog, shop) = (Machine::start("blog")?, Machine::start("shop")?);
    let entries = AN_ENTRY_FOR_EACH.replace(r#"= "/""#, r#"= "/${each.key}""#);
    for route in [by_paths(r#"{ blog = "/blog", shop = "/shop" }"#), entries] {
        let site = Site::start(EDGE)?;
        let pools = pools("haproxy_backend.app[each.key].name", "");
        let hcl = |machine| machines(&[machine]) + BACKENDS + &pools + &route;
        site.apply(hcl(("blog", &blog)))?;
        assert_eq!(status(&site, "/blog"), 200);
        site.apply(hcl(("shop", &shop)))?;
        assert_eq!(["/blog", "/shop"].map(|it| status(&site, it)), [404, 200]);
        assert_converged(&site);
    }
    Ok(())
}

#[test]
fn a_service_that_is_merged_into_another_serves_until_that_has_its_requests() -> Result<()> {
    real_api_only!();
    cli_with!(TerraformData);
    let site = Site::start(EDGE)?;
    let (blue, green) = (Machine::start("blue")?, Machine::start("green")?);
    let both = [("blue", &blue), ("green", &green)];
    let hcl = |all, paths: &str, more| {
        let route = by_paths(&format!("{{ blue = \"/slow\", green = {paths:?} }}"));
        machines(all) + BACKENDS + &pools("haproxy_backend.app[each.key].name", more) + &route
    };
    site.apply(hcl(&both, "/green", ""))?;
    until_blue_is_gone(&site, &blue, || {
        let refusal = site.refused(hcl(&both[1..], "/", ""))?;
        assert_contains(&refusal, &["were not removed"]);
        site.apply(hcl(&both, "/green", CREATE_FIRST))?;
        site.apply(hcl(&both[1..], "/", CREATE_FIRST)).map(drop)
    })
}
