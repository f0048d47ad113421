//! No change takes requests from a busy backend to one that cannot answer them, even where the
//! route that has them now stays as it is.

use super::services::*;
use super::support::*;

const NO_SERVER: Option<&str> = Some("no server in service");

fn group(name: &str, attributes: &str) -> String {
    format!(
        r#"resource "haproxy_rules" "{name}" {{
             name        = "{name}"
             parent_name = "www"
             depends_on  = [haproxy_backend.app]
             {attributes}
           }}
           "#
    )
}

/// Gives the service `cart` a dead machine with `routes`, and then a healthy one.
fn carve_out(before: &str, routes: &str) -> Result<()> {
    let [old, new, dead] = machines()?;
    let site = site_with_default(&old, "")?;
    site.apply(services(&[], "") + before)?;
    let hcl = |machine| services(&[("cart", machine)], "") + routes;
    let steps = [
        (hcl(&dead), UNHEALTHY),
        (hcl(&dead), UNHEALTHY),
        (hcl(&new), None),
    ];
    assert_turns_to_new(&site, "/cart", &steps)
}

#[test]
fn a_new_rule_takes_requests_from_the_default_only_to_a_healthy_backend() -> Result<()> {
    real_api_only!();
    carve_out("", &groups(r#"cart = "/cart""#))?;
    let typed = r#"acls        = [{ name = "cart", criterion = "path_beg", value = "/cart" }]
                   use_backend = [{ name = "cart", cond_test = "cart" }]"#;
    carve_out("", &group("route", typed))
}

#[test]
fn so_does_a_new_entry_with_its_map_or_without() -> Result<()> {
    real_api_only!();
    let routes = entries("", r#"cart = "/cart""#);
    carve_out(&entries("", ""), &routes)?;
    carve_out("", &routes)
}

#[test]
fn so_does_a_new_key_of_a_whole_map() -> Result<()> {
    real_api_only!();
    let hcl = |entries: &str| {
        let rule = r#"text = "use_backend %[path,map_beg(${haproxy_map.paths.path})]""#;
        format!(
            r#"resource "haproxy_map" "paths" {{
                 name    = "paths.map"
                 entries = {{ "/" = "site", {entries} }}
               }}
               {}"#,
            group("route", rule)
        )
    };
    carve_out(&hcl(""), &hcl(r#""/cart" = "cart""#))
}

#[test]
fn so_does_a_text() -> Result<()> {
    real_api_only!();
    let [old, new, dead] = machines()?;
    let site = Site::start(&EDGE.replace("{port}", "{port2}"))?;
    let text = |route: &str, backend: &str| {
        format!(
            r#"resource "haproxy_configuration" "edge" {{
                 name          = "edge"
                 drain_timeout = "1s"
                 text          = <<-EOT
                   frontend edge
                     bind 127.0.0.1:{}
                     {route}
                     default_backend site
                   backend site
                     server a 127.0.0.1:{}
                   {backend}
                 EOT
               }}"#,
            site.bed.port(1),
            old.port()
        )
    };
    let route = "use_backend cart if { path_beg /cart }";
    let cart = |it: &Machine| {
        format!(
            "backend cart\n server a 127.0.0.1:{} check inter 200",
            it.port()
        )
    };
    site.apply(text("", ""))?;
    let steps = [
        (text(route, "backend cart"), NO_SERVER),
        (text(route, &cart(&dead)), UNHEALTHY),
        (text("", &cart(&dead)), None),
        (text(route, &cart(&dead)), UNHEALTHY),
        (text("", ""), None),
        (text(route, &cart(&new)), None),
    ];
    assert_turns_to_new(&site, "/cart", &steps)
}

#[test]
fn a_wider_acl_or_list_takes_no_requests_to_a_dead_backend_and_a_narrower_one_is_free() -> Result<()>
{
    real_api_only!();
    let [old, new, dead] = machines()?;
    let as_acl = |paths: &str| {
        format!(
            r#"resource "haproxy_acl" "cart" {{
                 name        = "cart"
                 parent_type = "frontend"
                 parent_name = "www"
                 criterion   = "path_beg"
                 value       = "{paths}"
               }}
               {}"#,
            group(
                "route",
                r#"text = "use_backend cart if ${haproxy_acl.cart.name}""#
            )
        )
    };
    let as_list = |paths: &str| {
        let rule = r#"text = "use_backend cart if { path_beg -f ${haproxy_file.paths.path} }""#;
        format!(
            r#"resource "haproxy_file" "paths" {{
                 name    = "paths.lst"
                 content = replace("{paths} ", " ", "\n")
               }}
               {}"#,
            group("route", rule)
        )
    };
    for routes in [&as_acl as &dyn Fn(&str) -> String, &as_list] {
        let site = site_with_default(&old, "")?;
        let hcl = |machine, paths| services(&[("cart", machine)], "") + &routes(paths);
        site.apply(hcl(&dead, "/a /b"))?;
        let steps = [
            (hcl(&dead, "/a /b /cart"), UNHEALTHY),
            (hcl(&dead, "/a"), None),
            (hcl(&new, "/a /cart"), None),
        ];
        assert_turns_to_new(&site, "/cart", &steps)?;
    }
    Ok(())
}

#[test]
fn requests_do_not_fall_to_a_dead_backend_by_a_new_order_or_a_route_that_goes() -> Result<()> {
    real_api_only!();
    cli_with!(DestroyPlans);
    let [old, new, dead] = machines()?;
    let route = |name: &str, priority: u8| {
        group(
            name,
            &format!("text = \"use_backend {name}\"\n priority = {priority}"),
        )
    };
    let hcl =
        |machine, routes: String| services(&[("blue", &old), ("green", machine)], "") + &routes;
    // A new rule makes the old route stay until the end of the apply.
    let other = group("other", r#"text = "http-request set-header x-a b""#);
    let site = Site::start(EDGE)?;
    site.apply(hcl(&dead, route("blue", 1) + &route("green", 2)))?;
    let steps = [
        (hcl(&dead, route("blue", 3) + &route("green", 2)), UNHEALTHY),
        (hcl(&dead, route("blue", 5) + &route("green", 4)), UNHEALTHY),
        (hcl(&dead, route("blue", 1) + &route("green", 2)), None),
        (hcl(&dead, route("green", 2)), UNHEALTHY),
        (hcl(&dead, route("green", 2) + &other), UNHEALTHY),
        (hcl(&new, route("green", 2) + &other), None),
    ];
    assert_turns_to_new(&site, "/", &steps)
}

#[test]
fn servers_that_are_parked_take_no_route() -> Result<()> {
    real_api_only!();
    let [old, new, _] = machines()?;
    let site = site_with_default(&old, "")?;
    let hcl = |more: &str| {
        services(&[("cart", &new)], "").replace("inter = 200", &format!("inter = 200{more}"))
            + &groups(r#"cart = "/cart""#)
    };
    let steps = [
        (hcl(", maintenance = true"), NO_SERVER),
        (hcl(", weight = 0"), NO_SERVER),
        (hcl(""), None),
    ];
    assert_turns_to_new(&site, "/cart", &steps)
}

#[test]
fn a_service_that_is_not_deployed_gets_its_route_where_it_takes_no_traffic_or_on_demand()
-> Result<()> {
    real_api_only!();
    let [old, _, dead] = machines()?;
    let hcl = |names: &[&str]| {
        let routes = names.iter().map(|it| format!("{it} = \"/{it}\", "));
        services(&Vec::from_iter(names.iter().map(|it| (*it, &dead))), "")
            + &groups(&String::from_iter(routes))
    };
    // The default has had no request yet.
    let site = site_with_default(&old, "")?;
    site.apply(hcl(&["cart"]))?;
    without_loss(&site, "/", || {
        assert_contains(
            &site.refused(hcl(&["cart", "blog"]))?,
            &["HAPROXY_CHECK_ROUTES=false"],
        );
        Ok(())
    })?;
    site.tf.env("HAPROXY_CHECK_ROUTES", "false");
    without_loss(&site, "/", || site.apply(hcl(&["cart", "blog"])))?;
    assert_eq!(["/cart", "/blog"].map(|it| status(&site, it)), [503, 503]);

    // This default has no server, and the busy route is for other requests.
    let site = Site::start(EDGE)?;
    let shop = [("shop", &old), ("cart", &dead)];
    site.apply(services(&shop[..1], "") + &groups(r#"shop = "/shop""#))?;
    let both = services(&shop, "") + &groups(r#"shop = "/shop", cart = "/cart""#);
    without_loss(&site, "/shop", || site.apply(both))?;
    assert_eq!(status(&site, "/cart"), 503);
    Ok(())
}

#[test]
fn a_switch_goes_by_the_servers_that_the_same_apply_gives_an_idle_backend() -> Result<()> {
    real_api_only!();
    cli_with!(DestroyPlans);
    let [old, new, dead] = machines()?;
    let stale = Machine::start("stale")?;
    // The result at the old address would stand for the whole interval.
    let hcl = |green, live: &str| {
        services(&[("blue", &old), ("green", green)], "").replace("inter = 200", "inter = 1500")
            + &group("route", &format!("text = \"use_backend {live}\""))
    };
    let emptied =
        hcl(&stale, "green").replace("{ web = {", "each.key == \"green\" ? {} : { web = {");
    let slow = r#"resource "terraform_data" "machine" {
                    provisioner "local-exec" { command = "sleep 3" }
                  }"#;
    let late = hcl(&new, "green").replace(
        "drain_timeout",
        "depends_on = [terraform_data.machine]\n drain_timeout",
    );
    let site = Site::start(EDGE)?;
    site.apply(hcl(&stale, "blue"))?;
    let steps = [
        (hcl(&stale, "blue"), None),
        (hcl(&dead, "green"), UNHEALTHY),
        (hcl(&stale, "blue"), None),
        (emptied, NO_SERVER),
        (hcl(&stale, "blue"), None),
        (slow.to_owned() + "\n" + &late, None),
    ];
    assert_turns_to_new(&site, "/", &steps)
}

#[test]
fn the_route_of_a_canary_goes_before_its_servers() -> Result<()> {
    real_api_only!();
    cli_with!(DestroyPlans);
    let [old, new, _] = machines()?;
    // Terraform changes these only after it has destroyed the backend that they have named.
    let in_one_group = |_: &str| {
        let rules = r#"[for it in haproxy_backend.app : { name = it.name, cond_test = "TRUE" }]"#;
        group(
            "route",
            &format!("use_backend = {rules}\n http_request = [{{ type = \"allow\" }}]"),
        )
    };
    let in_one_map = |_: &str| {
        let rule = r#"text = "use_backend %[path,map_beg(${haproxy_map.paths.path})]""#;
        r#"resource "haproxy_map" "paths" {
             name    = "paths.map"
             entries = { for it in haproxy_backend.app : "/" => it.name }
           }
           "#
        .to_owned()
            + &group("route", rule)
    };
    let forms: [&dyn Fn(&str) -> String; 4] =
        [&groups, &|it| entries("", it), &in_one_group, &in_one_map];
    for routes in forms {
        let site = site_with_default(&new, "")?;
        site.apply(services(&[("canary", &old)], "") + &routes(r#"canary = "/""#))?;
        assert_turns_to_new(&site, "/", &[(services(&[], "") + &routes(""), None)])?;
    }
    Ok(())
}

#[test]
fn so_does_a_route_in_a_text() -> Result<()> {
    real_api_only!();
    cli_with!(DestroyPlans);
    let [old, new, _] = machines()?;
    let site = Site::start(&EDGE.replace("{port}", "{port2}"))?;
    let text = |lines: &str| listen_text(&site, ("shop", &new), lines, "drain_timeout = \"1s\"");
    let pool = pool(
        ("web", 1),
        old.port(),
        "drain_timeout = \"1s\"\n depends_on = [haproxy_configuration.edge]",
    );
    site.apply(
        text(" use_backend canary if TRUE\nbackend canary\n") + &pool.replace("shop", "canary"),
    )?;
    assert_turns_to_new(&site, "/", &[(text(""), None)])
}

#[test]
fn a_port_passes_to_a_new_listen_section_only_once_that_is_healthy() -> Result<()> {
    real_api_only!();
    let [old, new, dead] = machines()?;
    let site = Site::start(&EDGE.replace("{port}", "{port2}"))?;
    let text = |name: &str, machine: &Machine| {
        let (port, machine) = (site.bed.port(1), machine.port());
        let lines = format!(
            "listen {name}\n bind 127.0.0.1:{port}\n server a 127.0.0.1:{machine} check inter 200\n"
        );
        crate::configuration::configuration(&lines, "drain_timeout = \"1s\"")
    };
    site.apply(text("blue", &old))?;
    let steps = [
        (text("green", &dead), UNHEALTHY),
        (text("green", &new), None),
    ];
    assert_turns_to_new(&site, "/", &steps)
}

#[test]
fn a_backend_that_a_route_finds_by_its_name_gets_requests_only_once_it_is_healthy() -> Result<()> {
    real_api_only!();
    cli_with!(DestroyPlans);
    let [old, new, dead] = machines()?;
    let site = site_with_default(&old, "")?;
    let route = group(
        "route",
        r#"text = "use_backend be_%[path,field(2,/)] if !{ path_end .css }""#,
    );
    site.apply(services(&[], "") + &route)?;
    let hcl = |machine| services(&[("be_cart", machine)], "") + &route;
    let steps = [
        (hcl(&dead), UNHEALTHY),
        (services(&[], "") + &route, None),
        (hcl(&dead), UNHEALTHY),
        (hcl(&new), None),
    ];
    assert_turns_to_new(&site, "/cart", &steps)
}

#[test]
fn a_mistyped_map_value_takes_no_requests() -> Result<()> {
    real_api_only!();
    let [old, new, _] = machines()?;
    let hcl = |value: &str| {
        let reference = r#"trimprefix(haproxy_backend.app["${each.key}"].name, "")"#;
        services(&[("blue", &old), ("green", &new)], "")
            + &entries("", r#"shop = "/""#).replace(reference, &format!("{value:?}"))
    };
    let site = Site::start(EDGE)?;
    site.apply(hcl("blue"))?;
    let steps = [
        (hcl("gren"), Some("which no backend has")),
        (hcl("green"), None),
    ];
    assert_turns_to_new(&site, "/", &steps)
}

#[test]
fn routes_can_be_reworded_and_moved_while_one_of_their_backends_is_down() -> Result<()> {
    real_api_only!();
    cli_with!(DestroyPlans);
    let [old, _, dead] = machines()?;
    let site = site_with_default(&old, "")?;
    let (api, routes) = (services(&[("api", &dead)], ""), r#"api = "/api""#);
    site.apply(api.clone() + &groups(routes))?;
    let in_map = entries("", routes).replace("\"route\"", "\"by_map\"");
    let whole = |name| {
        let entries = r#"entries = { "/api" = "api", "/site" = "site" }"#;
        let rule = r#"text = "use_backend %[path,map_beg(${haproxy_map.whole.path})]""#;
        format!("resource \"haproxy_map\" \"whole\" {{\n name = \"{name}\"\n {entries}\n}}\n")
            + &group("whole", rule)
    };
    let steps = [
        groups(routes).replace("path_beg", "path -m beg"),
        in_map.clone(),
        in_map.replace("paths.map", "other.map"),
        whole("one.map"),
        whole("two.map"),
    ];
    let answers = answers_during(site.bed.port(1), &["/", "/api"], || {
        steps
            .iter()
            .try_for_each(|it| site.apply(api.clone() + it).map(drop))
    })?;
    assert!(!answers.contains(&"/ 503".to_owned()), "{answers:?}");
    assert_eq!(["/", "/api"].map(|it| status(&site, it)), [200, 503]);
    Ok(())
}
