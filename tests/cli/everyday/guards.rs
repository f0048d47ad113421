//! A rule stays in force, and in its place, while it passes to another group, section or map.

use super::support::*;

const ALLOW: &str = r#"{ type = "allow", cond_test = "{ src 127.0.0.0/8 }" }"#;
const IN_WWW: &str = "parent_name = \"www\"";
/// HAProxy refuses this rule, so a group with it never comes.
const BROKEN: &str = r#"{ type = "deny", cond_test = "{ path_begg /admin }" }"#;

fn deny(paths: &str) -> String {
    format!(r#"{{ type = "deny", cond_test = "{{ path_beg {paths} }}" }}"#)
}

fn group(name: &str, rules: &str, more: &str) -> String {
    format!(
        "resource \"haproxy_rules\" \"{name}\" {{\n name = \"{name}\"\n http_request = [{rules}]\n {more}\n}}\n"
    )
}

fn after(group: &str) -> String {
    format!("{IN_WWW}\n depends_on = [haproxy_rules.{group}]")
}

/// Applies each configuration, and demands that `/admin` is denied throughout.
fn assert_stays_denied(site: &Site, steps: &[String]) -> Result<()> {
    for hcl in steps {
        let answers = answers_during(site.bed.port(1), &["/admin"], || site.apply(hcl).map(drop))?;
        assert_eq!(answers, ["/admin 403"], "{hcl}\n{}", site.bed.file()?);
        assert_converged(site);
    }
    Ok(())
}

#[test]
fn a_deny_keeps_its_place_in_a_new_group() -> Result<()> {
    real_api_only!();
    cli_with!(DestroyPlans);
    let site = Site::start(EDGE)?;
    site.apply(group("a", &deny("/admin"), IN_WWW) + &group("open", ALLOW, &after("a")))?;
    let open = group("open", ALLOW, IN_WWW);
    let both = format!("{}, {}", deny("/p"), deny("/admin /y"));
    let steps = [
        group("b", &deny("/admin /x"), IN_WWW),
        group("b", &deny("/p"), IN_WWW) + &group("c", &deny("/admin /x"), &after("b")),
        group("c", &deny("/q"), &after("d")) + &group("d", &deny("/admin /y"), IN_WWW),
        group("e", &both, IN_WWW),
        group("f", &deny("/p"), IN_WWW) + &group("g", &deny("/admin /y"), &after("f")),
    ];
    assert_stays_denied(&site, &steps.map(|hcl| hcl + &open))
}

#[test]
fn a_rule_that_leaves_the_middle_of_a_group_stays_between_its_neighbours() -> Result<()> {
    real_api_only!();
    cli_with!(DestroyPlans);
    let site = Site::start(EDGE)?;
    let public = r#"{ type = "allow", cond_test = "{ path /admin/public }" }"#;
    site.apply(group(
        "a",
        &format!("{public}, {}, {ALLOW}", deny("/admin")),
        IN_WWW,
    ))?;
    let split = group("a", &format!("{public}, {ALLOW}"), &after("b"))
        + &group("b", &deny("/admin"), IN_WWW);
    let edited = split.replace("/admin/public", "/admin/public /admin/help");
    assert_stays_denied(&site, &[split, edited])?;
    assert_eq!(status(&site, "/admin/public"), 404);
    Ok(())
}

#[test]
fn groups_keep_their_order_in_a_frontend_that_replaces_theirs() -> Result<()> {
    real_api_only!();
    cli_with!(DestroyPlans);
    let site = Site::start("backend nothing\n  http-request return status 404\n")?;
    let port = site.bed.port(1);
    let hcl = |name: &str, [guard, open]: [&str; 2], is_guard_first: bool| {
        let parent = format!("parent_name = haproxy_frontend.{name}.name");
        let behind = |other| format!("{parent}\n depends_on = [haproxy_rules.{other}]");
        let groups = match is_guard_first {
            true => group(guard, &deny("/admin"), &parent) + &group(open, ALLOW, &behind(guard)),
            false => group(guard, &deny("/admin"), &behind(open)) + &group(open, ALLOW, &parent),
        };
        format!(
            r#"resource "haproxy_frontend" "{name}" {{
                 name            = "{name}"
                 default_backend = "nothing"
               }}
               resource "haproxy_bind" "http" {{
                 name    = "http"
                 address = "127.0.0.1"
                 port    = {port}
                 {parent}
               }}
               {groups}"#
        )
    };
    site.apply(hcl("one", ["a", "b"], true))?;
    for step in [
        hcl("two", ["a", "b"], false),
        hcl("three", ["c", "d"], false),
    ] {
        site.apply(step)?;
        assert_eq!(status(&site, "/admin"), 403, "{}", site.bed.file()?);
        assert_converged(&site);
    }
    Ok(())
}

/// A map `name`, an entry of it under the same label, and a group that denies its keys.
fn denied_by_map(name: &str, entry_more: &str) -> String {
    let test = format!("{{ path,map(${{haproxy_map.{name}.path}}) -m found }}");
    let rule = format!(r#"{{ type = "deny", cond_test = "{test}" }}"#);
    format!(
        r#"resource "haproxy_map" "{name}" {{
             name = "{name}.map"
           }}
           resource "haproxy_map_entry" "{name}" {{
             map   = haproxy_map.{name}.name
             key   = "/admin"
             value = "1"
             {entry_more}
           }}
           {}"#,
        group("guard", &rule, IN_WWW)
    )
}

#[test]
fn an_entry_stays_until_what_replaces_it_is_live() -> Result<()> {
    real_api_only!();
    cli_with!(DestroyPlans);
    let site = Site::start(EDGE)?;
    site.apply(denied_by_map("a", ""))?;
    site.refused(group("guard", BROKEN, IN_WWW))?;
    assert_eq!(status(&site, "/admin"), 403);
    let steps = [
        denied_by_map("a", ""),
        denied_by_map("b", ""),
        group("guard", &deny("/admin"), IN_WWW),
    ];
    assert_stays_denied(&site, &steps)?;
    assert!(!site.bed.dir().join("maps/b.map").exists());

    site.apply(denied_by_map("c", ""))?;
    let other_key = denied_by_map("c", "")
        .replace("entry\" \"c\"", "entry\" \"d\"")
        .replace("/admin", "/other");
    site.apply(other_key)?;
    assert_eq!(
        [status(&site, "/admin"), status(&site, "/other")],
        [404, 403]
    );
    assert_converged(&site);
    Ok(())
}

#[test]
fn a_rule_does_not_turn_to_a_map_that_lacks_its_entries() -> Result<()> {
    real_api_only!();
    cli_with!(DestroyPlans);
    let site = Site::start(EDGE)?;
    site.apply(group("guard", &deny("/admin"), IN_WWW))?;
    let refusal = site.refused(denied_by_map("a", "depends_on = [haproxy_rules.guard]"))?;
    assert_contains(&refusal, &["lacks entries"]);
    assert_eq!(status(&site, "/admin"), 403);
    assert_stays_denied(&site, &[denied_by_map("a", "")])
}

/// A frontend whose default backend is `name`, beside the backends `one` and `two`.
fn routed_to(site: &Site, name: &str) -> String {
    let port = site.bed.port(1);
    format!(
        r#"resource "haproxy_frontend" "www" {{
             name            = "www"
             default_backend = "{name}"
           }}
           resource "haproxy_bind" "http" {{
             name        = "http"
             parent_name = haproxy_frontend.www.name
             address     = "127.0.0.1"
             port        = {port}
           }}
           "#
    )
}

const TWO_BACKENDS: &str = "backend one\n  retries 1\n\nbackend two\n  retries 1\n";

fn in_backend(name: &str) -> String {
    format!("parent_type = \"backend\"\n parent_name = \"{name}\"")
}

#[test]
fn a_route_does_not_turn_to_a_backend_whose_rules_have_failed() -> Result<()> {
    real_api_only!();
    let site = Site::start(TWO_BACKENDS)?;
    let old = group("a", &deny("/admin"), &in_backend("one"));
    site.apply(routed_to(&site, "one") + &old)?;
    let hcl = |rule: &str| routed_to(&site, "two") + &old + &group("b", rule, &in_backend("two"));
    assert_contains(&site.refused(hcl(BROKEN))?, &["no requests were sent"]);
    assert_eq!(status(&site, "/admin"), 403);
    assert_stays_denied(&site, &[hcl(&deny("/admin"))])
}

#[test]
fn a_deny_holds_while_it_moves_to_the_frontend_and_the_route_turns() -> Result<()> {
    real_api_only!();
    cli_with!(DestroyPlans);
    let site = Site::start(TWO_BACKENDS)?;
    let with_acl = in_backend("one")
        + "\n acls = [{ name = \"admin\", criterion = \"path_beg\", value = \"/admin\" }]";
    let by_acl = r#"{ type = "deny", cond_test = "admin" }"#;
    site.apply(routed_to(&site, "one") + &group("a", by_acl, &with_acl))?;
    let parent = "parent_name = haproxy_frontend.www.name";
    let hcl = |rule: &str| routed_to(&site, "two") + &group("b", rule, parent);
    site.refused(hcl(BROKEN))?;
    assert_eq!(status(&site, "/admin"), 403);
    assert_stays_denied(&site, &[hcl(&deny("/admin"))])
}

#[test]
fn the_entries_of_a_map_pass_to_single_resources_and_back() -> Result<()> {
    real_api_only!();
    cli_with!(DestroyPlans);
    let site = Site::start(EDGE)?;
    let single = denied_by_map("a", "");
    let map = "resource \"haproxy_map\" \"a\" {\n name = \"a.map\"\n entries = { \"/admin\" = \"2\" }\n}\n";
    let guard = single.find("resource \"haproxy_rules\"").unwrap();
    let whole = format!("{map}{}", &single[guard..]);
    site.apply(&whole)?;
    assert_stays_denied(&site, &[single, whole])
}

#[test]
fn a_rule_joins_another_group_only_if_no_allow_then_overtakes_a_deny() -> Result<()> {
    real_api_only!();
    cli_with!(DestroyPlans);
    let site = Site::start(EDGE)?;
    let hcl = |[first, second, third]: [&[&str]; 3], more: &str| {
        group("a", &first.join(", "), IN_WWW)
            + &group("b", &second.join(", "), &(after("a") + more))
            + &group("c", &third.join(", "), &after("b"))
    };
    let [admin, p, q] = ["/admin", "/p", "/q"].map(deny);
    site.apply(hcl([&[&p, &admin], &[ALLOW], &[&q]], ""))?;
    let deny_goes_down = [&[&*p][..], &[ALLOW], &[&q, &admin]];
    let answers = answers_during(site.bed.port(1), &["/admin"], || {
        let refusal = site.refused(hcl(deny_goes_down, ""))?;
        assert_contains(&refusal, &["Give the groups a `priority`"]);
        site.apply(hcl(deny_goes_down, "\n priority = 1")).map(drop)
    })?;
    assert_eq!(answers, ["/admin 403"]);
    assert_converged(&site);

    let allow_goes_up = [&[&*p, ALLOW][..], &[&deny("/r")], &[&q, &admin]];
    let refusal = site.refused(hcl(allow_goes_up, "\n priority = 1"))?;
    assert_contains(&refusal, &["Give the groups a `priority`"]);
    assert_eq!(status(&site, "/admin"), 403);
    Ok(())
}

#[test]
fn a_guard_with_another_action_and_condition_takes_the_place_of_the_old_one() -> Result<()> {
    real_api_only!();
    cli_with!(DestroyPlans);
    let site = Site::start(EDGE)?;
    let login = r#"{ type = "auth", cond_test = "{ url_beg /adm }" }"#;
    site.apply(group("a", login, IN_WWW) + &group("open", ALLOW, &after("a")))?;
    site.apply(group("b", &deny("/admin"), IN_WWW) + &group("open", ALLOW, IN_WWW))?;
    assert_eq!(status(&site, "/admin"), 403);
    Ok(())
}

#[test]
fn a_path_passes_between_a_maps_own_entries_and_a_rule() -> Result<()> {
    real_api_only!();
    cli_with!(DestroyPlans);
    let site = Site::start(EDGE)?;
    let by_map =
        r#"{ type = "deny", cond_test = "{ path,map_beg(${haproxy_map.m.path}) -m found }" }"#;
    // The sleep keeps whatever depends on it from coming before the other half of the change.
    let hcl = |keys: &str, rules: &str, slow: &str| {
        let [map, rest] = ["map", "rest"].map(|it| match it == slow {
            true => "depends_on = [terraform_data.slow]",
            false => "",
        });
        format!(
            r#"resource "terraform_data" "slow" {{
                 triggers_replace = "{slow}"
                 provisioner "local-exec" {{ command = "sleep 1" }}
               }}
               resource "haproxy_map" "m" {{
                 name    = "denied.map"
                 entries = {{ for key in [{keys}] : key => "1" }}
                 {map}
               }}
               "#
        ) + &group("by_map", by_map, IN_WWW)
            + &group("rest", rules, &format!("{IN_WWW}\n {rest}"))
    };
    let (without, with) = (deny("/p"), format!("{}, {}", deny("/p"), deny("/admin")));
    site.apply(hcl(r#""/x", "/admin""#, &without, ""))?;
    assert_stays_denied(&site, &[hcl(r#""/x""#, &with, "rest")])?;
    assert_eq!(
        std::fs::read(site.bed.dir().join("maps/denied.map"))?,
        b"/x 1\n"
    );
    assert_stays_denied(&site, &[hcl(r#""/x", "/admin""#, &without, "map")])
}

#[test]
fn a_deny_and_the_allow_below_it_join_another_group_together() -> Result<()> {
    real_api_only!();
    cli_with!(DestroyPlans);
    let site = Site::start(EDGE)?;
    let (pair, tag) = (
        format!("{}, {ALLOW}", deny("/admin")),
        r#"{ type = "set-header", hdr_name = "X-Tag", hdr_format = "1" }"#,
    );
    let (with, without) = (format!("{tag}, {pair}"), tag.to_owned());
    site.apply(group("a", &with, IN_WWW) + &group("b", &without, &after("a")))?;
    // Each time, the group that gains them is changed first.
    let down = group("a", &without, &after("b")) + &group("b", &with, IN_WWW);
    let up = group("a", &with, IN_WWW) + &group("b", &without, &after("a"));
    assert_stays_denied(&site, &[down, up])
}

#[test]
fn a_group_is_split_by_priorities_with_no_lapse() -> Result<()> {
    real_api_only!();
    cli_with!(DestroyPlans);
    let site = Site::start(EDGE)?;
    site.apply(group(
        "all",
        &format!("{}, {ALLOW}", deny("/admin")),
        IN_WWW,
    ))?;
    let split = group("all", &deny("/admin"), &format!("{IN_WWW}\n priority = 20"))
        + &group("open", ALLOW, &format!("{}\n priority = 30", after("all")));
    assert_stays_denied(&site, &[split])
}

#[test]
fn a_deny_passes_between_a_text_and_a_group_with_no_lapse() -> Result<()> {
    real_api_only!();
    cli_with!(DestroyPlans);
    let site = crate::configuration::empty_site()?;
    let text = |rules: &str| {
        let text = crate::configuration::edge(&site.bed, rules, "  http-request return status 404");
        crate::configuration::configuration(&text, "")
    };
    let in_group = |rule: &str| {
        let more = format!("{IN_WWW}\n depends_on = [haproxy_configuration.edge]");
        text("") + &group("g", rule, &more)
    };
    // The port opens only once the group has come.
    let first = answers_during(site.bed.port(1), &["/admin"], || {
        site.apply(in_group(&deny("/admin"))).map(drop)
    })?;
    assert!(!first.contains(&"/admin 404".to_owned()), "{first:?}");
    let in_text = text("  acl private path_beg /admin\n  http-request deny if private");
    assert_stays_denied(&site, &[in_text])?;
    site.refused(in_group(BROKEN))?;
    assert_eq!(status(&site, "/admin"), 403);
    assert_stays_denied(&site, &[in_group(&deny("/admin"))])
}

#[test]
fn a_rule_that_is_edited_as_it_changes_groups_never_lapses() -> Result<()> {
    real_api_only!();
    let site = Site::start(EDGE)?;
    let in_www = super::services::in_www;
    let answer = "http-request return status 200 content-type text/plain lf-string %[hdr(x-a)]";
    let hcl = |first: &str, second: &str| {
        in_www("a", &format!("http-request del-header x-b\\n{first}"), "")
            + &in_www(
                "b",
                &format!("http-request del-header x-c\\n{second}"),
                "haproxy_rules.a",
            )
            + &in_www("c", answer, "haproxy_rules.b")
    };
    site.apply(hcl("http-request set-header x-a old", ""))?;
    let answers = answers_during(site.bed.port(1), &["/"], || {
        site.refused(hcl("", "http-request set-header x-a new if { pathh / }"))?;
        site.apply(hcl("", "http-request set-header x-a new if { path / }"))
            .map(drop)
    })?;
    assert_eq!(answers, ["/ new", "/ old"]);
    assert_converged(&site);
    Ok(())
}

#[test]
fn a_guard_that_is_only_edited_is_not_taken_for_one_of_a_destroyed_group() -> Result<()> {
    real_api_only!();
    cli_with!(DestroyPlans);
    let (site, in_www) = (Site::start(EDGE)?, super::services::in_www);
    let rules = |paths| {
        format!(
            "http-request allow if {{ path_beg {paths} }} {{ path_end /help }}\\nhttp-request deny if {{ path_beg {paths} }}"
        )
    };
    let staying = |paths| {
        in_www("a", &rules(paths), "")
            + &in_www("b", "http-request auth if { path /b }", "haproxy_rules.a")
    };
    site.apply(staying("/a /x") + &in_www("c", &rules("/c"), "haproxy_rules.b"))?;
    site.apply(staying("/a"))?;
    assert_eq!(
        ["/a", "/a/help", "/b", "/c", "/x"].map(|it| status(&site, it)),
        [403, 404, 401, 404, 404]
    );
    assert_converged(&site);
    Ok(())
}
