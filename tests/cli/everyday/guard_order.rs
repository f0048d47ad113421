//! A guard comes before the routes to what it protects, and goes after them.

use super::services::*;
use super::support::*;
use crate::configuration::configuration;

const DENY: &str = "http-request deny if { path_beg /admin }";

/// A resource that Terraform destroys a second before the servers of a service.
const PAUSE: &str = r#"resource "terraform_data" "pause" {
    depends_on = [haproxy_servers.web]
    provisioner "local-exec" {
      when    = destroy
      command = "sleep 1"
    }
  }
  "#;

#[test]
fn a_guard_outlasts_the_service_that_it_protects() -> Result<()> {
    real_api_only!();
    cli_with!(DestroyPlans);
    let [old, new, _] = machines()?;
    let (pause, in_backend) = (
        "terraform_data.pause",
        "parent_type = \"backend\"\n parent_name = haproxy_backend.app[\"canary\"].name",
    );
    let with_exception = format!("http-request allow if {{ path /admin/help }}\\n{DENY}");
    let by_list = r#"resource "haproxy_file" "closed" {
                       name    = "closed.lst"
                       content = "/private\n/admin\n"
                     }
                     "#;
    let list_rule = "http-request deny if { path_beg -f ${haproxy_file.closed.path} }";
    let list = by_list.to_owned() + &in_www("guard", list_rule, "");
    let other = "http-request set-header x-a b";
    let forms = [
        (
            text_group("guard", in_backend, &with_exception, pause),
            String::new(),
        ),
        (in_www("guard", &with_exception, pause), String::new()),
        (
            in_www("guard", &format!("{with_exception}\\n{other}"), ""),
            in_www("guard", other, ""),
        ),
        (list.clone(), list.replace("/admin\\n", "")),
    ];
    for (before, after) in forms {
        let site = site_with_default(&new, "")?;
        // Terraform changes a group that stays only after it has destroyed the backend.
        let route = |text| in_www("route", text, "haproxy_backend.app");
        site.apply(
            services(&[("canary", &old)], "")
                + &route("use_backend canary if TRUE")
                + PAUSE
                + &before,
        )?;
        let after = services(&[], "") + &route(other) + &after;
        let has_exception = before.contains("/help");
        let paths = ["/admin", "/admin/help"];
        let answers = answers_during(site.bed.port(1), &paths, || site.apply(&after).map(drop))?;
        assert!(!answers.contains(&"/admin old".to_owned()), "{before}");
        assert_eq!(
            answers.contains(&"/admin/help 403".to_owned()),
            !has_exception,
            "{before}"
        );
        assert_eq!(
            http_get(site.bed.port(1), "/admin")?,
            (200, "new".to_owned())
        );
        assert_converged(&site);
    }
    Ok(())
}

#[test]
fn what_a_guard_reads_outlasts_a_route_that_stays_until_the_end() -> Result<()> {
    real_api_only!();
    cli_with!(DestroyPlans);
    let [old, new, _] = machines()?;
    let by_list = |paths: &str| {
        format!(
            "resource \"haproxy_file\" \"closed\" {{\n name = \"closed.lst\"\n content = join(\"\\n\", [{paths}])\n}}\n"
        ) + &in_www(
            "guard",
            "http-request deny if { path -f ${haproxy_file.closed.path} }",
            "",
        )
    };
    let by_map = |paths: &str| {
        format!(
            r#"resource "haproxy_map" "closed" {{
                 name = "closed.map"
               }}
               resource "haproxy_map_entry" "closed" {{
                 for_each = toset([{paths}])
                 map      = haproxy_map.closed.name
                 key      = each.key
                 value    = "1"
               }}
               "#
        ) + &in_www(
            "guard",
            "http-request deny if { path,map(${haproxy_map.closed.path}) -m found }",
            "",
        )
    };
    for guard in [&by_list as &dyn Fn(&str) -> String, &by_map] {
        let (site, service) = (
            site_with_default(&new, "")?,
            services(&[("canary", &old)], ""),
        );
        site.apply(guard(r#""/a", "/admin""#) + &service + &groups(r#"canary = "/""#))?;
        let after =
            guard(r#""/a""#) + &service + &in_www("new", "http-request set-header x-a b", "");
        let answers = answers_during(site.bed.port(1), &["/admin"], || {
            site.apply(after).map(drop)
        })?;
        assert_eq!(answers, ["/admin 403", "/admin new"]);
        assert_converged(&site);
    }
    Ok(())
}

#[test]
fn a_guard_of_a_text_stays_with_its_userlist() -> Result<()> {
    real_api_only!();
    cli_with!(DestroyPlans);
    let [old, new, _] = machines()?;
    let site = Site::start(&EDGE.replace("{port}", "{port2}"))?;
    let text = |more: &str| {
        let (port, machine) = (site.bed.port(1), new.port());
        let lines = format!(
            "backend site\n server a 127.0.0.1:{machine}\nfrontend edge\n bind 127.0.0.1:{port}\n default_backend site\n{more}"
        );
        configuration(&lines, "")
    };
    let guard = " http-request auth if { path /admin } !{ http_auth(staff) }\nuserlist staff\n user a insecure-password b\n";
    // The route's group is changed after the text.
    let route = |rule| {
        text_group(
            "route",
            "parent_name = \"edge\"",
            rule,
            "haproxy_configuration.edge, haproxy_backend.app",
        )
    };
    let service = services(&[("canary", &old)], "");
    site.apply(text(guard) + &service + &route("use_backend canary if TRUE"))?;
    let slow = route("http-request set-header x-a ${terraform_data.slow.id}")
        + "resource \"terraform_data\" \"slow\" {\n provisioner \"local-exec\" { command = \"sleep 2\" }\n}\n";
    let apply = || site.apply(text("") + &service + &slow).map(drop);
    let answers = answers_during(site.bed.port(1), &["/admin"], apply)?;
    assert_eq!(answers, ["/admin 401", "/admin new"]);
    assert_converged(&site);
    Ok(())
}

#[test]
fn a_text_is_destroyed_with_the_guards_that_modules_give_it() -> Result<()> {
    real_api_only!();
    cli_with!(DestroyPlans);
    let machine = Machine::start("m")?;
    let in_shop = "parent_type = \"backend\"\n parent_name = \"shop\"";
    for (keyword, parent) in [("frontend", "parent_name = \"edge\""), ("listen", in_shop)] {
        let site = Site::start("")?;
        let text = format!(
            "userlist staff\n user a insecure-password b\n{keyword} edge\n bind 127.0.0.1:{}\n use_backend shop if TRUE\nbackend shop\n http-request auth if {{ path /a }} !{{ http_auth(staff) }}\n",
            site.bed.port(1)
        );
        let after_text = "haproxy_configuration.edge";
        let servers = pool(
            ("web", 1),
            machine.port(),
            &format!("depends_on = [{after_text}]"),
        );
        site.apply(
            configuration(&text, "") + &servers + &text_group("guard", parent, DENY, after_text),
        )?;
        site.tf.run(&["destroy", "-auto-approve"])?;
        let file = site.bed.file()?;
        assert!(
            !["edge", "shop", "staff"].iter().any(|it| file.contains(it)),
            "{file}"
        );
    }
    Ok(())
}

#[test]
fn a_service_is_folded_into_another_only_once_that_has_its_guard() -> Result<()> {
    real_api_only!();
    cli_with!(DestroyPlans);
    let [old, new, _] = machines()?;
    let guard = |owner: &str| {
        let parent = "for_each = toset([\"OWNER\"])\n parent_type = \"backend\"\n parent_name = haproxy_backend.app[each.key].name";
        text_group("guard", &parent.replace("OWNER", owner), DENY, "") + "\n"
    };
    for routes in [&groups as &dyn Fn(&str) -> String, &|it| entries("", it)] {
        let site = site_with_default(&new, "")?;
        let service = services(&[("admin", &old)], "");
        site.apply(service + &guard("admin") + &routes(r#"admin = "/admin""#))?;
        let moved = text_group(
            "moved",
            "parent_type = \"backend\"\n parent_name = \"site\"",
            DENY,
            "haproxy_backend.app",
        );
        let folded = services(&[], "") + &moved + &routes("");
        let answers = answers_during(site.bed.port(1), &["/admin"], || {
            // HAProxy refuses the guard in the first apply.
            site.refused(folded.replace("deny if { path_beg", "deny if { path_begg"))?;
            site.apply(&folded).map(drop)
        })?;
        assert_eq!(answers, ["/admin 403"]);
        assert_converged(&site);
    }
    Ok(())
}

#[test]
fn a_new_route_waits_for_the_frontends_guard_that_covers_it() -> Result<()> {
    real_api_only!();
    let machine = Machine::start("m")?;
    // The second and the third guard come only after their routes.
    for after in ["", "haproxy_map.paths", "haproxy_map_entry.route"] {
        let site = Site::start(EDGE)?;
        let hcl = |names: &[&str], fetch: &str| {
            let keys = String::from_iter(names.iter().map(|it| format!("\"/{it}\" = \"shop\", ")));
            let paths = String::from_iter(names.iter().map(|it| format!("/{it}/admin ")));
            let (listed, single) = match after.contains("entry") {
                true => ("null".to_owned(), keys),
                false => (format!("{{ {keys} }}"), String::new()),
            };
            let map = format!(
                r#"resource "haproxy_map" "paths" {{
                     name    = "paths.map"
                     entries = {listed}
                   }}
                   resource "haproxy_map_entry" "route" {{
                     for_each = {{ {single} }}
                     map      = haproxy_map.paths.name
                     key      = each.key
                     value    = each.value
                   }}
                   "#
            );
            map + &services(&[("shop", &machine)], "")
                + &in_www(
                    "route",
                    "use_backend %[path,map_beg(${haproxy_map.paths.path})]",
                    "",
                )
                + &in_www(
                    "guard",
                    &format!("http-request deny if {{ {fetch} {paths}}}"),
                    after,
                )
        };
        site.apply(hcl(&["a"], "path"))?;
        let answers = answers_during(site.bed.port(1), &["/b/admin"], || {
            site.refused(hcl(&["a", "b"], "pathh"))?;
            site.apply(hcl(&["a", "b"], "path")).map(drop)
        })?;
        assert_eq!(answers, ["/b/admin 403", "/b/admin 404"], "{after}");
        assert_eq!(status(&site, "/b"), 200);
        assert_converged(&site);
    }
    Ok(())
}

#[test]
fn a_text_keeps_a_guarded_backend_until_a_module_has_guarded_its_heir() -> Result<()> {
    real_api_only!();
    let site = Site::start("")?;
    let text = |more: &str| {
        let port = site.bed.port(1);
        let lines = format!(
            "backend site\n http-request return status 404 if {{ path /a }}\nfrontend edge\n bind 127.0.0.1:{port}\n default_backend site\n{more}"
        );
        configuration(&lines, "")
    };
    let before = text(&format!(
        " use_backend admin if {{ path_beg /admin }}\nbackend admin\n {DENY}\n"
    ));
    let guard = text_group(
        "guard",
        "parent_type = \"backend\"\n parent_name = \"site\"",
        DENY,
        "haproxy_configuration.edge",
    );
    site.apply(&before)?;
    let answers = answers_during(site.bed.port(1), &["/admin"], || {
        assert_contains(
            &site.refused(text("") + &guard)?,
            &["Add that guard in one apply"],
        );
        site.apply(before + &guard)?;
        site.apply(text("") + &guard).map(drop)
    })?;
    assert_eq!(answers, ["/admin 403"]);
    Ok(())
}

/// A group that Terraform sends two seconds after all else. With `fetch` mistyped, it fails.
fn last_group(fetch: &str, after: &str) -> String {
    let rule = format!("http-request del-header x-a if {{ {fetch} /a }}");
    let pause = format!(
        "resource \"terraform_data\" \"pause\" {{\n triggers_replace = \"{fetch}\"\n depends_on = [{after}]\n provisioner \"local-exec\" {{ command = \"sleep 2\" }}\n}}\n"
    );
    pause + &in_www("last", &rule, "terraform_data.pause")
}

#[test]
fn a_guard_outlasts_the_route_that_a_failed_apply_has_kept() -> Result<()> {
    real_api_only!();
    cli_with!(DestroyPlans);
    let [old, new, _] = machines()?;
    let (site, service) = (
        site_with_default(&new, "")?,
        services(&[("canary", &old)], ""),
    );
    let guard = |paths| {
        in_www(
            "guard",
            &format!("http-request deny if {{ path {paths} }}"),
            "",
        )
    };
    site.apply(guard("/a /admin") + &service + &groups(r#"canary = "/""#))?;
    let answers = answers_during(site.bed.port(1), &["/admin"], || {
        site.refused(guard("/a /admin") + &service + &last_group("pathh", ""))?;
        site.apply(guard("/a") + &service + &last_group("path", "haproxy_rules.guard"))
            .map(drop)
    })?;
    assert_eq!(answers, ["/admin 403", "/admin new"]);
    assert_converged(&site);
    Ok(())
}

#[test]
fn a_guard_that_gets_another_key_does_not_stay_beside_its_new_version() -> Result<()> {
    real_api_only!();
    let machine = Machine::start("m")?;
    for condition in ["if { path_beg / } !{ path /KEY }", "unless { path /KEY }"] {
        let site = site_with_default(&machine, "")?;
        let guard = |key| {
            in_www(
                "guard",
                &format!("http-request deny {}", condition.replace("KEY", key)),
                "",
            )
        };
        site.apply(guard("one"))?;
        site.refused(
            guard("two")
                + &in_www(
                    "other",
                    "http-request deny if { pathh /a }",
                    "haproxy_rules.guard",
                ),
        )?;
        assert_eq!(
            ["/one", "/two", "/three"].map(|it| status(&site, it)),
            [403, 200, 403]
        );
    }
    Ok(())
}

#[test]
fn a_destroyed_guard_keeps_its_priority_while_it_stays() -> Result<()> {
    real_api_only!();
    cli_with!(DestroyPlans);
    let [old, new, _] = machines()?;
    let (site, service) = (
        site_with_default(&new, "")?,
        services(&[("canary", &old)], ""),
    );
    let at = |priority, hcl: String| hcl.replace("text", &format!("priority = {priority}\n text"));
    let allow = |priority| at(priority, in_www("allow", "http-request allow", ""));
    let routes = |entries: &str, after: &str| {
        format!(
            "resource \"haproxy_map\" \"paths\" {{\n name = \"paths.map\"\n entries = {{ {entries} }}\n depends_on = [{after}]\n}}\n"
        ) + &in_www(
            "route",
            "use_backend %[path,map_beg(${haproxy_map.paths.path})]",
            "",
        )
    };
    let before = routes(r#""/" = "canary""#, "haproxy_servers.web");
    site.apply(at(-9, in_www("guard", DENY, "")) + &allow(-1) + &service + &before)?;
    // The route is to go, and its map is never sent.
    let fails = "resource \"terraform_data\" \"fails\" {\n provisioner \"local-exec\" { command = \"false\" }\n}\n";
    let rest = routes("", "terraform_data.fails") + &service + fails;
    for priority in [-2, -3] {
        site.refused(allow(priority) + &rest)?;
        assert_eq!(status(&site, "/admin"), 403);
    }
    Ok(())
}
