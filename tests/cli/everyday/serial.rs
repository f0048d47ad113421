//! Changes that belong together leave no gap when Terraform sends them one at a time.
//!
//! `depends_on` makes the order that `-parallelism=1` may choose the one that it must.

use super::support::*;

#[test]
fn a_deny_never_lapses_as_it_moves_to_another_group() -> Result<()> {
    real_api_only!();
    cli_with!(DestroyPlans);
    let site = Site::start(EDGE)?;
    let group = |name: &str, rules: &str, more: &str| {
        format!(
            "resource \"haproxy_rules\" \"{name}\" {{\n name = \"{name}\"\n parent_name = \"www\"\n priority = 0\n {rules}\n {more}\n}}\n"
        )
    };
    let guard = r#"acls = [{ name = "admin", criterion = "path", value = "/admin" }]
        http_request = [{ type = "deny", cond_test = "admin" }, { type = "allow", cond_test = "{ path /admin }" }]"#;
    let other = r#"http_request = [{ type = "deny", cond_test = "{ path /other }" }]"#;
    let after_one = "depends_on = [haproxy_rules.one]";
    site.apply(group("one", guard, "") + &group("two", other, after_one))?;
    let answers = answers_during(site.bed.port(1), &["/admin", "/other"], || {
        let moved = group("one", other, "") + &group("two", guard, after_one);
        // The group that is to gain the rule fails at first.
        site.refused(moved.replace("{ path /admin }", "{ pth /admin }"))?;
        apply_serially(&site, moved)?;
        assert_converged(&site);
        apply_serially(
            &site,
            group("one", guard, "") + &group("two", other, after_one),
        )?;
        assert_converged(&site);
        let both = guard.replace(
            "\"{ path /admin }\" }",
            "\"{ path /admin }\" }, { type = \"deny\", cond_test = \"{ path /other }\" }",
        );
        apply_serially(&site, group("two", &both, ""))
    })?;
    assert_eq!(answers, ["/admin 403", "/other 403"]);
    assert_eq!(site.bed.file()?.matches("http-request deny").count(), 2);
    assert_converged(&site);
    Ok(())
}

fn pool_behind_frontend(backend: &str, ports: (u16, u16), order: [&str; 2]) -> String {
    let [frontend_waits, pool_waits] = order;
    let edge = format!(
        r#"resource "haproxy_frontend" "edge" {{
             name            = "edge"
             default_backend = "{backend}"
             depends_on      = [{frontend_waits}]
           }}
           resource "haproxy_bind" "http" {{
             name        = "http"
             parent_name = haproxy_frontend.edge.name
             address     = "127.0.0.1"
             port        = {}
           }}
           "#,
        ports.0
    );
    let more = format!("drain_timeout = \"1s\"\n depends_on = [{pool_waits}]");
    edge + &pool(("web", 2), ports.1, &more).replace("shop", backend)
}

#[test]
fn a_pool_moves_together_with_the_default_backend() -> Result<()> {
    real_api_only!();
    let site = Site::start(&format!("{EDGE}\nbackend one\n\nbackend two\n"))?;
    let machine = Machine::start("m")?;
    let ports = (site.bed.free_port(), machine.port());
    let (pool_first, route_first) = (["haproxy_servers.web", ""], ["", "haproxy_frontend.edge"]);
    site.apply(pool_behind_frontend("one", ports, pool_first))?;
    let load = Load::start(ports.0, &["/"], 2);
    apply_serially(&site, pool_behind_frontend("two", ports, pool_first))?;
    assert!(site.running("one")?.is_empty());
    assert_converged(&site);

    let refusal = site.refused(pool_behind_frontend("one", ports, route_first));
    assert_no_loss(load);
    assert_contains(&refusal?, &["has no server yet"]);
    Ok(())
}

#[test]
fn lines_that_name_a_renamed_section_as_text_may_come_before_it() -> Result<()> {
    real_api_only!();
    let (site, machine) = (Site::start(EDGE)?, Machine::start("m")?);
    let hcl = |name: &str, backend_waits: &str, others_wait: &str| {
        let rest = format!(
            r#"resource "haproxy_backend" "app" {{
                 name       = "{name}"
                 retries    = {}
                 depends_on = [{backend_waits}]
               }}
               resource "haproxy_rules" "route" {{
                 name        = "route"
                 parent_name = "www"
                 use_backend = [{{ name = "{name}" }}]
                 depends_on  = [{others_wait}]
               }}
               "#,
            name.len()
        );
        let more = format!("depends_on = [{others_wait}]");
        rest + &server("a", machine.port(), &more).replace("shop", name)
    };
    site.apply(hcl("shop", "", "haproxy_backend.app"))?;
    for (name, first) in [
        ("store", "haproxy_server.a"),
        ("market", "haproxy_rules.route"),
    ] {
        without_loss(&site, "/", || apply_serially(&site, hcl(name, first, "")))?;
        assert_contains(&site.bed.file()?, &[&format!("retries {}", name.len())]);
        assert_eq!(site.bed.file()?.matches("\nbackend ").count(), 2);
        assert_converged(&site);
    }

    // A section that is new cannot be made without its settings.
    let added = "resource \"haproxy_backend\" \"new\" {\n name = \"new\"\n depends_on = [haproxy_server.b]\n}\n";
    let early = hcl("market", "", "") + added + &server("b", 9, "").replace("shop", "new");
    assert_contains(&site.refused(early)?, &["Refer to its resource"]);
    Ok(())
}
