//! A new route stays closed until its guard has come, however late Terraform sends that.
//!
//! In each test `/b` passes from the machine `old` to `new`, which must never see `/b/admin`.

use super::services::*;
use super::support::*;
use crate::configuration::configuration;

/// A guard that Terraform sends after `first`. `parent` is a frontend, or the backend `shop`. With
/// `is_sound` false, HAProxy refuses the guard.
fn guard(parent: &str, first: &str, is_sound: bool) -> String {
    let fetch = if is_sound { "path" } else { "pathh" };
    let kind = if parent == "shop" {
        "backend"
    } else {
        "frontend"
    };
    let rule = format!("http-request deny if {{ {fetch} /b/admin }}");
    let parent = format!("parent_type = \"{kind}\"\n parent_name = \"{parent}\"");
    text_group("guard", &parent, &rule, first)
}

/// A resource that takes longer than any wait, and whose `output` is `input` afterwards.
fn slow(input: &str) -> String {
    format!(
        "resource \"terraform_data\" \"slow\" {{\n input = \"{input}\"\n provisioner \"local-exec\" {{ command = \"sleep 3\" }}\n}}\n"
    )
}

/// Applies `broken`, which must fail and leave `/b` where it is, and then `sound`.
#[track_caller]
fn assert_guarded(site: &Site, broken: Option<String>, sound: String) -> Result<()> {
    let port = site.bed.port(1);
    let answers = answers_during(port, &["/b", "/b/admin"], || {
        if let Some(broken) = broken {
            site.refused(broken)?;
            assert_eq!(http_get(port, "/b")?, (200, "old".to_owned()), "{sound}");
        }
        site.apply(&sound).map(drop)
    })?;
    let expected = ["/b new", "/b old", "/b/admin 403", "/b/admin old"];
    assert_eq!(answers, expected, "{sound}");
    assert_eq!(http_get(port, "/b")?, (200, "new".to_owned()), "{sound}");
    assert_converged(site);
    Ok(())
}

/// Tries each way to route the paths that it is given, with a guard that depends on its resource.
fn assert_all_guarded(forms: &[(&str, &dyn Fn(&[&str]) -> String)]) -> Result<()> {
    let [old, new, _] = machines()?;
    for (resource, routes) in forms {
        let (site, shop) = (
            site_with_default(&old, "")?,
            services(&[("shop", &new)], ""),
        );
        site.apply(routes(&["/a"]) + &shop)?;
        let after = |is_sound| routes(&["/a", "/b"]) + &shop + &guard("www", resource, is_sound);
        assert_guarded(&site, Some(after(false)), after(true))?;
    }
    Ok(())
}

fn route(text: &str, after: &str) -> String {
    in_www("route", text, &format!("haproxy_servers.web, {after}"))
}

#[test]
fn a_groups_route_opens_only_after_a_guard_that_depends_on_it() -> Result<()> {
    real_api_only!();
    let typed = |paths: &[&str]| {
        format!(
            r#"resource "haproxy_rules" "route" {{
                 for_each    = toset({paths:?})
                 name        = trim(each.key, "/")
                 parent_name = "www"
                 use_backend = [{{ name = "shop", cond = "if", cond_test = "{{ path_beg ${{each.key}} }} || FALSE" }}]
                 depends_on  = [haproxy_servers.web]
               }}
               "#
        )
    };
    let of_text =
        |text: &'static str| move |it: &[&str]| route(&text.replace("PATHS", &it.join(" ")), "");
    let name = "haproxy_rules.route";
    assert_all_guarded(&[
        (name, &typed),
        (name, &of_text("use_backend shop if { path_beg PATHS }")),
        (
            name,
            &of_text("acl shop path_beg PATHS\\nuse_backend shop if shop"),
        ),
        (
            name,
            &of_text(
                "http-request set-var(txn.to) str(shop) if { path_beg PATHS }\\nuse_backend %[var(txn.to)]",
            ),
        ),
    ])
}

#[test]
fn what_a_route_reads_grows_only_after_a_guard_that_depends_on_it() -> Result<()> {
    real_api_only!();
    let acl = |paths: &[&str]| {
        format!(
            "resource \"haproxy_acl\" \"shop\" {{\n name = \"shop\"\n parent_name = \"www\"\n criterion = \"path_beg\"\n value = \"{}\"\n}}\n",
            paths.join(" ")
        ) + &route("use_backend shop if shop", "haproxy_acl.shop")
    };
    let list = |paths: &[&str]| {
        format!(
            "resource \"haproxy_file\" \"shop\" {{\n name = \"shop.lst\"\n content = join(\"\\n\", {paths:?})\n}}\n"
        ) + &route(
            "use_backend shop if { path_beg -f ${haproxy_file.shop.path} }",
            "",
        )
    };
    let turned_key = |paths: &[&str]| {
        let value = if paths.contains(&"/b") {
            "shop"
        } else {
            "site"
        };
        format!(
            "resource \"haproxy_map\" \"shop\" {{\n name = \"shop.map\"\n entries = {{ \"/b\" = \"{value}\" }}\n}}\n"
        ) + &route("use_backend %[path,map_beg(${haproxy_map.shop.path})]", "")
    };
    assert_all_guarded(&[
        ("haproxy_acl.shop", &acl),
        ("haproxy_file.shop", &list),
        ("haproxy_map.shop", &turned_key),
    ])
}

#[test]
fn a_texts_route_and_a_default_open_only_after_a_modules_guard() -> Result<()> {
    real_api_only!();
    let [old, new, _] = machines()?;
    let backend =
        |name, it: &Machine| format!("backend {name}\n server a 127.0.0.1:{}\n", it.port());
    let backends = backend("site", &old) + &backend("shop", &new);
    for lines in [
        "default_backend shop",
        "use_backend shop if { path_beg /b } # ours\n default_backend site",
    ] {
        let site = Site::start("")?;
        let front = format!("frontend edge\n bind 127.0.0.1:{}\n", site.bed.port(1));
        site.apply(configuration(
            &format!("{}{front} default_backend site\n", backend("site", &old)),
            "",
        ))?;
        let after = |is_sound| {
            configuration(&format!("{backends}{front} {lines}\n"), "")
                + &guard("edge", "haproxy_configuration.edge", is_sound)
        };
        assert_guarded(&site, Some(after(false)), after(true))?;
    }

    let site = Site::start(&backends)?;
    let frontend = |default: &str| {
        format!(
            r#"resource "haproxy_frontend" "edge" {{
                 name            = "edge"
                 default_backend = "{default}"
               }}
               resource "haproxy_bind" "http" {{
                 name        = "http"
                 parent_name = haproxy_frontend.edge.name
                 address     = "127.0.0.1"
                 port        = {}
               }}
               "#,
            site.bed.port(1)
        )
    };
    site.apply(frontend("site"))?;
    let after = |is_sound| frontend("shop") + &guard("edge", "haproxy_frontend.edge", is_sound);
    assert_guarded(&site, Some(after(false)), after(true))
}

#[test]
fn a_route_waits_for_a_guard_that_is_unknown_has_a_route_or_reads_a_map() -> Result<()> {
    real_api_only!();
    let [old, new, _] = machines()?;
    let by_map = |keys: &str| {
        format!(
            r#"resource "haproxy_map" "closed" {{
                 name = "closed.map"
               }}
               resource "haproxy_map_entry" "closed" {{
                 for_each   = toset([{keys}])
                 map        = haproxy_map.closed.name
                 key        = each.key
                 value      = "1"
                 depends_on = [terraform_data.slow]
               }}
               "#
        ) + &in_www(
            "guard",
            "http-request deny if { path,map(${haproxy_map.closed.path}) -m found }",
            "",
        )
    };
    let deny = "http-request deny if { path /b/admin }";
    let with_route = format!("{deny}\\nuse_backend shop if {{ path /c }}");
    for (before, guard) in [
        (
            String::new(),
            in_www("guard", "${terraform_data.slow.output}", ""),
        ),
        (
            String::new(),
            in_www("guard", &with_route, "terraform_data.slow"),
        ),
        (
            by_map("").replace("terraform_data.slow", ""),
            by_map("\"/b/admin\""),
        ),
    ] {
        let (site, shop) = (
            site_with_default(&old, "")?,
            services(&[("shop", &new)], ""),
        );
        site.apply(before + &shop)?;
        let routes = route("use_backend shop if { path_beg /b }", "");
        assert_guarded(&site, None, guard + &slow(deny) + &shop + &routes)?;
    }
    Ok(())
}

#[test]
fn a_failed_guard_leaves_the_route_closed_on_an_idle_node_and_it_can_be_given_up() -> Result<()> {
    real_api_only!();
    let [old, new, _] = machines()?;
    let (site, shop) = (
        site_with_default(&old, "")?,
        services(&[("shop", &new)], ""),
    );
    let routes = |paths| route(&format!("use_backend shop if {{ path_beg {paths} }}"), "") + &shop;
    site.apply(routes("/a"))?;
    let output = site.refused(routes("/a /b") + &guard("www", "haproxy_rules.route", false))?;
    assert_contains(&output, &["New routes stay closed"]);
    for (path, machine) in [("/a", "new"), ("/b", "old")] {
        assert_eq!(http_get(site.bed.port(1), path)?, (200, machine.to_owned()));
    }
    without_loss(&site, "/a", || site.apply(routes("/a")))?;
    assert_eq!(http_get(site.bed.port(1), "/b")?, (200, "old".to_owned()));
    assert_converged(&site);
    Ok(())
}

#[test]
fn the_servers_of_a_replaced_service_serve_until_the_withheld_route_opens() -> Result<()> {
    real_api_only!();
    cli_with!(DestroyPlans);
    let [old, new, _] = machines()?;
    let site = Site::start(EDGE)?;
    let service = |name, machine| {
        services(&[(name, machine)], CREATE_FIRST) + &groups(&format!("{name} = \"/b\"")) + "\n"
    };
    site.apply(service("blue", &old))?;
    let after = service("green", &new) + &guard("www", "haproxy_rules.route", true);
    assert_guarded(&site, None, after)
}

#[test]
fn a_text_that_cannot_keep_its_old_route_is_refused_until_the_guard_is_there() -> Result<()> {
    real_api_only!();
    let [old, new, _] = machines()?;
    let site = Site::start("")?;
    let text = |name: &str, machine: &Machine| {
        let (port, machine) = (site.bed.port(1), machine.port());
        let lines = format!(
            "backend {name}\n server a 127.0.0.1:{machine}\nfrontend edge\n bind 127.0.0.1:{port}\n use_backend {name} if {{ path_beg /b }}\n"
        );
        configuration(&lines, "drain_timeout = \"1s\"")
    };
    let guard = guard("edge", "haproxy_configuration.edge", true);
    site.apply(text("blue", &old))?;
    let output = site.refused(text("green", &new) + &guard)?;
    assert_contains(&output, &["Add that guard in one apply"]);
    // A new name for the same machines opens nothing.
    without_loss(&site, "/b", || site.apply(text("renamed", &old) + &guard))?;
    assert_turns_to_new(&site, "/b", &[(text("green", &new) + &guard, None)])
}

/// Gives `frontend` a bind, which must stay closed while its guard fails.
fn assert_bind_waits(site: &Site, frontend: &str, guard: impl Fn(bool) -> String) -> Result<()> {
    let port = site.bed.port(2);
    let bind = format!(
        "resource \"haproxy_bind\" \"more\" {{\n name = \"more\"\n parent_name = \"{frontend}\"\n address = \"127.0.0.1\"\n port = {port}\n}}\n"
    );
    site.refused(guard(false) + &bind)?;
    assert!(http_get(port, "/b/admin").is_err());
    site.apply(guard(true) + &bind)?;
    assert_eq!(http_get(port, "/b/admin")?.0, 403);
    assert_converged(site);
    Ok(())
}

#[test]
fn a_second_bind_opens_only_after_its_guard() -> Result<()> {
    real_api_only!();
    assert_bind_waits(&Site::start(EDGE)?, "www", |is_sound| {
        guard("www", "haproxy_bind.more", is_sound)
    })
}

#[test]
fn a_wider_route_opens_only_after_its_backends_new_guard() -> Result<()> {
    real_api_only!();
    let [old, new, _] = machines()?;
    let (site, shop) = (
        site_with_default(&old, "")?,
        services(&[("shop", &new)], ""),
    );
    let routes = |paths| route(&format!("use_backend shop if {{ path_beg {paths} }}"), "") + &shop;
    site.apply(routes("/a"))?;
    let after = |is_sound| routes("/a /b") + &guard("shop", "haproxy_rules.route", is_sound);
    assert_guarded(&site, Some(after(false)), after(true))
}

#[test]
fn a_first_bind_opens_only_after_the_guard_of_its_backend() -> Result<()> {
    real_api_only!();
    let machine = Machine::start("new")?;
    let site = Site::start(&format!(
        "frontend edge\n default_backend shop\nbackend shop\n server a 127.0.0.1:{}\n",
        machine.port()
    ))?;
    assert_bind_waits(&site, "edge", |is_sound| {
        guard("shop", "haproxy_bind.more", is_sound)
    })
}
