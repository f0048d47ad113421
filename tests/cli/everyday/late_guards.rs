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

/// The configuration that routes these paths to `shop`.
type Routes<'a> = &'a dyn Fn(&[&str]) -> String;

/// Tries each way to route the paths that it is given, with a guard that depends on its resource.
fn assert_all_guarded(forms: &[(&str, Routes)]) -> Result<()> {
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
    let by_variable = in_www(
        "guard",
        "http-request deny if { var(txn.private) -m found }",
        "",
    );
    let variable = "http-request set-var(txn.private) int(1) if { path /b/admin }";
    let feeder =
        in_www("feeder", variable, "terraform_data.slow").replace("text", "priority = -1\n text");
    for (before, guard) in [
        (by_variable.clone(), by_variable + &feeder),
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
    assert_contains(&output, &["New routes stay closed", "In `text`: "]);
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

#[test]
fn a_route_waits_for_the_last_of_several_guards_and_for_a_bare_redirect() -> Result<()> {
    real_api_only!();
    let [old, new, _] = machines()?;
    let (site, shop) = (
        site_with_default(&old, "")?,
        services(&[("shop", &new)], ""),
    );
    site.apply(&shop)?;
    let deny = |path| format!("http-request deny if {{ path {path} }}");
    let hcl =
        shop + &route(
            &(deny("/b/own") + "\\nuse_backend shop if { path_beg /b }"),
            "",
        ) + &in_www("second", &deny("/b/second"), "haproxy_rules.route")
            + &in_www(
                "last",
                "redirect location / if { path /b/last }",
                "terraform_data.slow",
            )
            + &slow("");
    let paths = ["/b/own", "/b/second", "/b/last"];
    let answers = answers_during(site.bed.port(1), &paths, || site.apply(&hcl).map(drop))?;
    assert!(answers.iter().all(|it| !it.ends_with("new")), "{answers:?}");
    assert_eq!(paths.map(|it| status(&site, it)), [403, 403, 302]);
    assert_converged(&site);
    Ok(())
}

#[test]
fn the_rules_that_come_with_or_after_a_route_wait_with_it() -> Result<()> {
    real_api_only!();
    let [old, new, _] = machines()?;
    let allow = "http-request allow if { path /b/secret }";
    let to_shop = "use_backend shop if { path_beg /b }";
    let first = |hcl: String| hcl.replace("text", "priority = -1\n text");
    for rules in [
        first(route(&format!("{allow}\\n{to_shop}"), "")),
        route(to_shop, "") + &first(in_www("allow", allow, "haproxy_rules.route")),
    ] {
        let site = site_with_default(&old, "http-request deny if { path_end /secret }\n  ")?;
        let shop = services(&[("shop", &new)], "");
        site.apply(&shop)?;
        let after =
            |is_sound| slow("") + &shop + &rules + &guard("www", "terraform_data.slow", is_sound);
        let answers = answers_during(site.bed.port(1), &["/b/secret"], || {
            site.refused(after(false))?;
            site.apply(after(true)).map(drop)
        })?;
        assert_eq!(answers, ["/b/secret 403", "/b/secret new"], "{rules}");
        assert_converged(&site);
    }
    Ok(())
}

#[test]
fn a_kept_rewrite_acts_once_whichever_way_the_next_apply_goes() -> Result<()> {
    real_api_only!();
    let answer = "http-request return status 200 content-type text/plain lf-string";
    let backends =
        format!("backend one\n {answer} one%[path]\nbackend two\n {answer} two%[path]\n");
    for wanted in ["one", "two"] {
        let site = Site::start(&format!("{EDGE}{backends}"))?;
        let rules = |name| {
            in_www(
                "route",
                &format!("http-request set-path /{name}%[path]\\nuse_backend {name}"),
                "",
            )
        };
        site.apply(rules("one"))?;
        let answers = answers_during(site.bed.port(1), &["/x"], || {
            site.refused(rules("two") + &guard("www", "haproxy_rules.route", false))?;
            let later = in_www(
                "later",
                "http-request del-header x-a",
                "terraform_data.slow",
            );
            site.apply(rules(wanted) + &slow("") + &later).map(drop)
        })?;
        let mut expected = Vec::from(["one", wanted].map(|it| format!("/x {it}/{it}/x")));
        expected.dedup();
        assert_eq!(answers, expected);
        assert_converged(&site);
    }
    Ok(())
}

/// A backend, a pool, a route with its ACL and a guard that tests this ACL, for each service.
fn modules(all: &[(&str, &Machine)], fetch: &str) -> String {
    services(all, "")
        + &format!(
            r#"resource "haproxy_rules" "route" {{
                 for_each    = local.services
                 name        = each.key
                 parent_name = "www"
                 text        = "acl is_${{each.key}} path_beg /${{each.key}}\nuse_backend ${{each.key}} if is_${{each.key}}"
                 depends_on  = [haproxy_servers.web]
               }}
               resource "haproxy_rules" "guard" {{
                 for_each    = local.services
                 name        = "${{each.key}}-guard"
                 parent_name = "www"
                 text        = "http-request deny if is_${{each.key}} {{ ${{each.key == "wiki" ? "{fetch}" : "path_end"}} /admin }}"
                 depends_on  = [haproxy_rules.route]
               }}
               "#
        )
}

#[test]
fn one_module_goes_and_another_comes_or_is_given_up_after_its_guard_has_failed() -> Result<()> {
    real_api_only!();
    cli_with!(DestroyPlans);
    let [old, new, _] = machines()?;
    let site = site_with_default(&old, "")?;
    let (blog, wiki) = (("blog", &new), ("wiki", &new));
    site.apply(modules(&[blog], ""))?;
    let paths = ["/", "/blog", "/blog/admin", "/wiki/admin"];
    let answers = answers_during(site.bed.port(1), &paths, || {
        site.refused(modules(&[blog, wiki], "path_endd"))?;
        site.apply(modules(&[blog], ""))?;
        assert_converged(&site);
        site.apply(modules(&[wiki], "path_end")).map(drop)
    })?;
    let expected = "/ old, /blog new, /blog old, /blog/admin 403, /blog/admin old, /wiki/admin 403, /wiki/admin old";
    assert_eq!(answers.join(", "), expected);
    assert_converged(&site);
    Ok(())
}

#[test]
fn a_group_gives_up_the_acl_of_a_route_that_never_opened() -> Result<()> {
    real_api_only!();
    let [old, new, _] = machines()?;
    let (site, shop) = (
        site_with_default(&old, "")?,
        services(&[("shop", &new)], ""),
    );
    let routes = |name| {
        route(
            &format!("acl {name} path_beg /{name}\\nuse_backend shop if {name}"),
            "",
        )
    };
    site.apply(routes("a") + &shop)?;
    without_loss(&site, "/a", || {
        site.refused(routes("b") + &shop + &guard("www", "haproxy_rules.route", false))?;
        site.apply(routes("a") + &shop)
    })?;
    assert_eq!(http_get(site.bed.port(1), "/a")?.1, "new");
    assert_converged(&site);
    Ok(())
}

#[test]
fn a_rewrite_and_a_backends_guard_take_effect_together_with_a_withheld_route() -> Result<()> {
    real_api_only!();
    let answer = "http-request return status 200 content-type text/plain lf-string";
    let backend = |name| format!("backend {name}\n {answer} {name}%[path]\n");
    let site = Site::start(&format!("{EDGE}{}{}", backend("one"), backend("two")))?;
    let to = |name| {
        in_www(
            "route",
            &format!("use_backend {name} if {{ path_end /x }}"),
            "",
        )
    };
    site.apply(to("one"))?;
    let in_one = "parent_type = \"backend\"\n parent_name = \"one\"\n priority = -1";
    let after = |is_sound| {
        to("two").replace("[]", "[haproxy_rules.rewrite]")
            + &in_www("rewrite", "http-request set-path /two%[path]", "")
            + &text_group("closed", in_one, "http-request deny", "haproxy_rules.route")
            + &slow("")
            + &guard("www", "terraform_data.slow", is_sound)
    };
    let answers = answers_during(site.bed.port(1), &["/x"], || {
        site.refused(after(false))?;
        site.apply(after(true)).map(drop)
    })?;
    assert_eq!(answers, ["/x one/x", "/x two/two/x"]);
    assert_converged(&site);
    Ok(())
}
