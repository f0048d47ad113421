//! A service that is removed keeps its guards to the end, and loses no request that another backend
//! is there to answer.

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

/// A site whose default is the service `site`, with more lines in its frontend.
fn start(machine: &Machine, lines: &str) -> Result<Site> {
    let backend = format!("backend site\n  server a 127.0.0.1:{}\n", machine.port());
    let edge = EDGE.replace(
        "default_backend nothing",
        &format!("{lines}default_backend site"),
    );
    Site::start(&format!("{edge}{backend}"))
}

fn group(name: &str, parent: &str, text: &str, after: &str) -> String {
    format!(
        "resource \"haproxy_rules\" \"{name}\" {{\n name = \"{name}\"\n {parent}\n text = \"{text}\"\n depends_on = [{after}]\n}}\n"
    )
}

fn in_www(name: &str, text: &str, after: &str) -> String {
    group(name, "parent_name = \"www\"", text, after)
}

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
            group("guard", in_backend, &with_exception, pause),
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
        let site = start(&new, "")?;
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
        let (site, service) = (start(&new, "")?, services(&[("canary", &old)], ""));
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
        group(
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
fn a_canary_loses_no_request_however_it_is_routed_to() -> Result<()> {
    real_api_only!();
    cli_with!(DestroyPlans);
    let [old, new, _] = machines()?;
    let by_variable = |setter: &str| {
        let text = format!("{setter}use_backend be_%[var(txn.to)]");
        in_www("route", &text, "haproxy_backend.app")
    };
    let by_name = in_www("route", "use_backend be_%[path,field(2,/)]", "");
    let goes_first = in_www(
        "route",
        "use_backend be_canary if TRUE",
        "haproxy_servers.web",
    );
    let forms = [
        (
            by_variable("http-request set-var(txn.to) str(canary)\\n"),
            by_variable(""),
        ),
        (by_name.clone(), by_name),
        (goes_first, String::new()),
    ];
    for (before, after) in forms {
        let site = start(&new, "")?;
        site.apply(services(&[("be_canary", &old)], "") + &before)?;
        assert_turns_to_new(&site, "/canary", &[(services(&[], "") + &after, None)])?;
    }
    Ok(())
}

#[test]
fn nor_does_one_whose_route_was_imported() -> Result<()> {
    real_api_only!();
    cli_with!(DestroyPlans);
    let [old, new, _] = machines()?;
    let [canary, other] = [
        "use_backend canary if { path /canary }",
        "use_backend site if { path /a }",
    ];
    let site = start(&new, &format!("{other}\n  "))?;
    let service = services(&[("canary", &old)], "");
    site.apply(&service)?;
    site.replace_in_file(other, &format!("{other}\n  {canary}"))?;
    // This brings the reload that loads the hand-written line.
    let header = in_www("header", "http-request set-header x-a b", "");
    let import = "import {\n to = haproxy_rules.route\n id = \"frontend/www/route/use_backend=0-1,text\"\n}\n";
    let route = |text: &str| in_www("route", text, "haproxy_backend.app") + &header;
    site.apply(service + import + &route(&format!("{other}\\n{canary}")))?;
    assert_turns_to_new(
        &site,
        "/canary",
        &[(services(&[], "") + &route(other), None)],
    )?;
    assert_eq!(site.bed.file()?.matches("use_backend").count(), 1);
    Ok(())
}

#[test]
fn nor_does_one_whose_list_is_emptied_with_its_pool() -> Result<()> {
    real_api_only!();
    cli_with!(DestroyPlans);
    let [old, new, _] = machines()?;
    let site = start(&new, "")?;
    let hcl = |paths: &str| {
        let rule = "use_backend canary if { path -f ${haproxy_file.paths.path} }";
        format!(
            "resource \"haproxy_file\" \"paths\" {{\n name = \"paths.lst\"\n content = \"/a\\n{paths}\"\n}}\n"
        ) + &services(&[("canary", &old)], "")
            + &in_www("route", rule, "haproxy_backend.app")
    };
    site.apply(hcl("/canary\\n"))?;
    let emptied = hcl("").replace("{ web = {", "true ? {} : { web = {");
    assert_turns_to_new(&site, "/canary", &[(emptied, None)])
}

/// A text with these backends, and an entry that sends all requests to `live`.
fn text_and_entry(backends: &[(&str, &Machine)], live: &str) -> String {
    let backend = |(name, machine): &(&str, &Machine)| {
        format!(
            "backend {name}\n server a 127.0.0.1:{} check inter 200\n",
            machine.port()
        )
    };
    let text = String::from_iter(backends.iter().map(backend));
    let reference = r#"trimprefix(haproxy_backend.app["${each.key}"].name, "")"#;
    configuration(&text, "drain_timeout = \"1s\"")
        + &entries("", r#"all = "/""#).replace(reference, &format!("{live:?}"))
}

#[test]
fn a_backend_of_a_text_stays_for_the_map_that_names_it() -> Result<()> {
    real_api_only!();
    cli_with!(DestroyPlans);
    let [old, new, _] = machines()?;
    let site = Site::start(EDGE)?;
    site.apply(text_and_entry(&[("blue", &old)], "blue"))?;
    let renamed = without_loss(&site, "/", || {
        site.apply(text_and_entry(&[("cyan", &old)], "blue"))
    })?;
    assert_contains(&renamed, &["A retired object is still in use"]);
    // The text and the entry would each wait for the other in the third step.
    let steps = [
        (text_and_entry(&[("cyan", &old)], "cyan"), None),
        (text_and_entry(&[("teal", &old)], "teal"), None),
        (
            text_and_entry(&[("green", &new)], "green"),
            Some("remove them in the next"),
        ),
        (
            text_and_entry(&[("teal", &old), ("green", &new)], "green"),
            None,
        ),
        (text_and_entry(&[("green", &new)], "green"), None),
    ];
    assert_turns_to_new(&site, "/", &steps)
}

#[test]
fn a_map_value_that_outlives_its_backend_is_warned_of() -> Result<()> {
    real_api_only!();
    let [old, new, _] = machines()?;
    let site = start(&new, "")?;
    site.apply(text_and_entry(&[("blue", &old), ("green", &new)], "blue"))?;
    let output = site.apply(text_and_entry(&[("green", &new)], "blue"))?;
    assert_contains(
        &output,
        &["A map names a backend that is gone", "paths.map"],
    );
    assert_eq!(http_get(site.bed.port(1), "/")?, (200, "new".to_owned()));
    Ok(())
}

#[test]
fn a_switch_waits_until_the_idle_colour_has_lost_its_last_release() -> Result<()> {
    real_api_only!();
    cli_with!(DestroyPlans);
    let [old, new, _] = machines()?;
    let stale = Machine::start("stale")?;
    for more in ["", "slots = 4"] {
        let hcl = |green: &Machine, live: &str| {
            services(&[("blue", &old), ("green", green)], more)
                .replace("{ web = {", "{ \"web${each.value}\" = {")
                + &entries("", r#"all = "/""#).replace("\"${each.key}\"]", &format!("{live:?}]"))
        };
        let site = Site::start(EDGE)?;
        site.apply(hcl(&stale, "blue"))?;
        assert_turns_to_new(&site, "/", &[(hcl(&new, "green"), None)])?;
    }
    Ok(())
}

#[test]
fn a_route_comes_back_to_servers_that_a_killed_apply_has_left_drained() -> Result<()> {
    real_api_only!();
    cli_with!(DestroyPlans);
    let [old, new, _] = machines()?;
    let site = Site::start(&EDGE.replace("{port}", "{port2}"))?;
    let text = |more: &str| {
        let (port, machine) = (site.bed.port(1), new.port());
        configuration(
            &format!("listen www2\n bind 127.0.0.1:{port}\n server a 127.0.0.1:{machine}\n{more}"),
            "",
        )
    };
    let before = text(" use_backend shop if TRUE\nbackend shop\n")
        + &pool(
            ("web", 1),
            old.port(),
            "depends_on = [haproxy_configuration.edge]",
        );
    site.apply(&before)?;
    without_loss(&site, "/", || {
        site.tf.write(text(""))?;
        let apply = spawn(&site.tf, &["apply", "-auto-approve"])?;
        wait_until("it drains", || {
            site.stat("web0", "weight").is_ok_and(|it| it == "0")
        });
        kill(apply)?;
        site.apply(&before)
    })?;
    assert_eq!(site.visit()?, "old");
    assert_converged(&site);
    Ok(())
}
