//! A service that is removed loses no request that another backend is there to answer.

use super::services::*;
use super::support::*;
use crate::configuration::configuration;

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
fn a_listen_section_that_is_retired_keeps_what_it_names_and_then_goes() -> Result<()> {
    real_api_only!();
    cli_with!(DestroyPlans);
    let site = Site::start(EDGE)?;
    let text = "userlist staff\n user a insecure-password b\nlisten inner\n http-request auth unless { http_auth(staff) }\n";
    let route = |rule| in_www("route", rule, "haproxy_configuration.edge");
    site.apply(configuration(text, "") + &route("use_backend inner if TRUE"))?;
    assert_eq!(status(&site, "/"), 401);
    site.apply(configuration("backend other\n", "") + &route("http-request set-header x-a b"))?;
    assert_eq!(status(&site, "/"), 404);
    assert_converged(&site);
    Ok(())
}

#[test]
fn entries_outlast_the_rule_that_reads_them_when_rules_replace_both() -> Result<()> {
    real_api_only!();
    cli_with!(DestroyPlans);
    let machine = Machine::start("m")?;
    let (site, service) = (Site::start(EDGE)?, services(&[("shop", &machine)], ""));
    let routes = r#"shop = "/""#;
    site.apply(service.clone() + &entries("", routes))?;
    let as_rules = groups(routes).replace("\"route\"", "\"direct\"");
    without_loss(&site, "/", || site.apply(service + &as_rules))?;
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
        let site = site_with_default(&new, "")?;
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
    let site = site_with_default(&new, &format!("{other}\n  "))?;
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
    let site = site_with_default(&new, "")?;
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
    let site = site_with_default(&new, "")?;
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
        // It has had the requests until a moment ago.
        site.apply(hcl(&stale, "green"))?;
        assert_eq!(site.visit()?, "stale");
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
    let text = |lines: &str| listen_text(&site, ("www2", &new), lines, "");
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

#[test]
fn the_last_servers_do_not_wait_for_a_rule_that_neither_routes_nor_guards() -> Result<()> {
    real_api_only!();
    cli_with!(DestroyPlans);
    let [old, new, _] = machines()?;
    let site = site_with_default(&new, "")?;
    let header = |value| {
        in_www(
            "last",
            &format!("http-request set-header x-a {value}"),
            "haproxy_backend.app",
        )
    };
    let map = |routes| {
        entries("", routes).replace(
            "\"haproxy_rules\" \"route\"",
            "\"haproxy_rules\" \"by_map\"",
        ) + "\n"
    };
    site.apply(services(&[("blog", &old)], "") + &map(r#"blog = "/blog""#) + &header("a"))?;
    let wiki = in_www("wiki", "use_backend site if { path_beg /wiki }", "");
    without_loss(&site, "/blog", || {
        site.apply(services(&[], "") + &map("") + &wiki + &header("b"))
    })?;
    assert_converged(&site);
    Ok(())
}
