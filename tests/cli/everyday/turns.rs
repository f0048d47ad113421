//! Requests that change backends are safe also where no single route simply names another one.

use super::services::*;
use super::support::*;

#[test]
fn a_service_is_split_only_once_its_new_part_is_healthy() -> Result<()> {
    real_api_only!();
    cli_with!(DestroyPlans);
    let [old, new, dead] = machines()?;
    let split = |machine| {
        services(&[("shop", &old), ("cart", machine)], "")
            + &groups(r#"shop = "/shop", cart = "/cart""#)
    };
    let whole = services(&[("shop", &old)], "") + &groups(r#"shop = "/shop /cart""#);
    let site = Site::start(EDGE)?;
    site.apply(whole)?;
    let steps = [(split(&dead), UNHEALTHY), (split(&new), None)];
    assert_turns_to_new(&site, "/cart", &steps)
}

#[test]
fn a_service_is_merged_into_the_group_of_another_with_no_gap() -> Result<()> {
    real_api_only!();
    cli_with!(DestroyPlans);
    let [old, new, _] = machines()?;
    let both = services(&[("blog", &old), ("shop", &new)], CREATE_FIRST);
    let site = Site::start(EDGE)?;
    site.apply(both + &groups(r#"blog = "/blog", shop = "/shop""#))?;
    let merged = services(&[("shop", &new)], CREATE_FIRST) + &groups(r#"shop = "/shop /blog""#);
    assert_turns_to_new(&site, "/blog", &[(merged, None)])
}

#[test]
fn a_narrow_route_goes_before_its_servers_when_a_broader_one_replaces_it() -> Result<()> {
    real_api_only!();
    cli_with!(DestroyPlans);
    let [old, new, _] = machines()?;
    for routes in [groups, |it: &str| entries("", it)] {
        let site = Site::start(EDGE)?;
        site.apply(services(&[("v1", &old)], CREATE_FIRST) + &routes(r#"v1 = "/api/v1""#))?;
        let broader = services(&[("api", &new)], CREATE_FIRST) + &routes(r#"api = "/api""#);
        assert_turns_to_new(&site, "/api/v1", &[(broader, None)])?;
    }
    Ok(())
}

#[test]
fn a_map_value_that_is_only_part_of_a_name_turns_only_to_a_healthy_backend() -> Result<()> {
    real_api_only!();
    cli_with!(DestroyPlans);
    let [old, new, dead] = machines()?;
    let hcl = |colour: &str, machine| {
        services(&[(&format!("be_{colour}"), machine)], CREATE_FIRST)
            + &entries("be_", &format!("{colour} = \"/\""))
    };
    let site = Site::start(EDGE)?;
    site.apply(hcl("blue", &old))?;
    let steps = [(hcl("red", &dead), UNHEALTHY), (hcl("green", &new), None)];
    assert_turns_to_new(&site, "/", &steps)
}

#[test]
fn a_name_in_a_variable_is_a_route_like_any_other() -> Result<()> {
    real_api_only!();
    cli_with!(DestroyPlans);
    let [old, new, dead] = machines()?;
    let as_text = r#"text = "http-request set-var(txn.to) str(NAME)""#;
    let as_list = r#"http_request = [{ type = "set-var", var_scope = "txn", var_name = "to", var_expr = "str(NAME)" }]"#;
    for (rule, prefix) in [(as_text, ""), (as_list, ""), (as_text, "be_")] {
        let name = format!(r#"${{trimprefix(one(values(haproxy_backend.app)).name, "{prefix}")}}"#);
        let rule = rule.replace("NAME", &name);
        let group = format!(
            "resource \"haproxy_rules\" \"route\" {{\n name = \"route\"\n parent_name = \"www\"\n {rule}\n}}"
        );
        let hcl = |(colour, machine), more| {
            services(&[(&format!("{prefix}{colour}"), machine)], more) + &group
        };
        let reader = format!("  use_backend {prefix}%[var(txn.to)]\n  default");
        let site = Site::start(&EDGE.replace("  default", &reader))?;
        site.apply(hcl(("blue", &old), ""))?;
        let steps = [
            (hcl(("green", &new), ""), Some("were not removed")),
            (hcl(("blue", &old), CREATE_FIRST), None),
            (hcl(("red", &dead), CREATE_FIRST), UNHEALTHY),
            (hcl(("green", &new), CREATE_FIRST), None),
        ];
        assert_turns_to_new(&site, "/", &steps)?;
    }
    Ok(())
}

#[test]
fn spare_slots_do_not_make_a_dead_backend_look_healthy() -> Result<()> {
    real_api_only!();
    cli_with!(DestroyPlans);
    let [old, new, dead] = machines()?;
    let hcl = |colour: &str, machine| {
        services(&[(colour, machine)], &format!("slots = 4\n{CREATE_FIRST}"))
            + &groups(&format!("{colour} = \"/\""))
    };
    let site = Site::start(EDGE)?;
    site.apply(hcl("blue", &old))?;
    let steps = [(hcl("red", &dead), UNHEALTHY), (hcl("green", &new), None)];
    assert_turns_to_new(&site, "/", &steps)
}

#[test]
fn a_port_is_served_while_it_passes_to_another_frontend() -> Result<()> {
    real_api_only!();
    cli_with!(DestroyPlans);
    let [old, new, _] = machines()?;
    let frontends = |ports: String| {
        format!(
            r#"resource "haproxy_frontend" "app" {{
                 for_each        = local.services
                 name            = "${{each.key}}_in"
                 default_backend = haproxy_backend.app[each.key].name
               }}
               resource "haproxy_bind" "app" {{
                 for_each    = {{ {ports} }}
                 name        = "http"
                 parent_name = haproxy_frontend.app[each.key].name
                 address     = "127.0.0.1"
                 port        = each.value
               }}"#
        )
    };
    let both = [("blue", &old), ("green", &new)];
    // The other frontend either has had another port, or is new.
    for count in [2, 1] {
        let site = Site::start(&EDGE.replace("{port}", "{port3}"))?;
        let (first, second) = (site.bed.port(1), site.bed.port(2));
        let ports = [format!("blue = {first}"), format!("green = {second}")];
        site.apply(services(&both[..count], CREATE_FIRST) + &frontends(ports[..count].join(", ")))?;
        let moved = services(&both[1..], CREATE_FIRST) + &frontends(format!("green = {first}"));
        assert_turns_to_new(&site, "/", &[(moved, None)])?;
    }
    Ok(())
}
