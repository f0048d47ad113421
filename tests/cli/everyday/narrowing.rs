//! Requests that pass from one kind of decision to another are decided alike throughout: between a
//! default and a route, a list and a rule, two ACLs, or two frontends.

use super::support::*;

/// The backends `a` and `b`, which answer with their names.
const BACKENDS: &str = "backend a\n  http-request return status 200 content-type text/plain string a\n\n\
                        backend b\n  http-request return status 200 content-type text/plain string b\n";

fn frontend(label: &str, more: &str) -> String {
    format!("resource \"haproxy_frontend\" \"{label}\" {{\n name = \"{label}\"\n {more}\n}}\n")
}

fn bind(label: &str, frontend: &str, port: u16) -> String {
    format!(
        "resource \"haproxy_bind\" \"{label}\" {{\n name = \"{label}\"\n parent_name = haproxy_frontend.{frontend}.name\n \
         address = \"127.0.0.1\"\n port = {port}\n}}\n"
    )
}

/// A group of `frontend` with these lines, in which `${...}` is Terraform's.
fn rules(label: &str, frontend: &str, text: &str, more: &str) -> String {
    format!(
        "resource \"haproxy_rules\" \"{label}\" {{\n name = \"{label}\"\n parent_name = haproxy_frontend.{frontend}.name\n \
         text = {}\n {more}\n}}\n",
        json!(text)
    )
}

/// Applies the first configuration, and demands just these answers during each of the others.
fn assert_answers(site: &Site, port: u16, steps: &[String], expected: &[&str]) -> Result<()> {
    let paths = Vec::from_iter(expected.iter().filter_map(|it| it.split(' ').next()));
    site.apply(&steps[0])?;
    for hcl in &steps[1..] {
        let answers = answers_during(port, &paths, || site.apply(hcl).map(drop))?;
        assert_eq!(answers, expected, "{hcl}\n{}", site.bed.file()?);
        assert_converged(site);
    }
    Ok(())
}

#[test]
fn a_route_passes_between_the_default_and_a_rule() -> Result<()> {
    real_api_only!();
    cli_with!(DestroyPlans);
    let site = Site::start(BACKENDS)?;
    let port = site.bed.free_port();
    let hcl = |default: &str, routed: &[&str]| {
        let route = |to: &&str| {
            rules(
                to,
                "www",
                &format!("use_backend {to} if {{ path /{to} }}"),
                "",
            )
        };
        let default = format!("default_backend = {default}");
        frontend("www", &default)
            + &bind("p", "www", port)
            + &String::from_iter(routed.iter().map(route))
    };
    let in_one_group = |hcl: String| {
        hcl.replace("\"a\" {", "\"g\" {")
            .replace("\"b\" {", "\"g\" {")
    };
    let steps = [
        hcl("\"a\"", &["b"]),
        hcl("null", &["a", "b"]),
        hcl("\"b\"", &["a"]),
        hcl("\"a\"", &["b"]),
        in_one_group(hcl("\"a\"", &["b"])),
        in_one_group(hcl("\"b\"", &["a"])),
    ];
    assert_answers(&site, port, &steps, &["/a a", "/b b"])
}

#[test]
fn a_pattern_stays_denied_while_it_passes_between_lists_acls_and_rules() -> Result<()> {
    real_api_only!();
    cli_with!(DestroyPlans);
    let site = Site::start(BACKENDS)?;
    let port = site.bed.free_port();
    let list = |name: &str, content: &str| {
        format!(
            "resource \"haproxy_file\" \"{name}\" {{\n name = \"{name}.txt\"\n content = {}\n}}\n",
            json!(content)
        )
    };
    let listed =
        |name: &str| format!("http-request deny if {{ path -f ${{haproxy_file.{name}.path}} }}\n");
    let acl = |name: &str, value: &str| {
        format!(
            "resource \"haproxy_acl\" \"{name}\" {{\n name = \"{name}\"\n parent_name = haproxy_frontend.www.name\n \
             criterion = \"path\"\n value = \"{value}\"\n}}\n"
        )
    };
    let guard = |text: &str| rules("guard", "www", text, "");
    let lent = |acls: &str, condition: &str| {
        let after = "depends_on = [haproxy_rules.acls]";
        rules("acls", "www", acls, "")
            + &rules(
                "guard",
                "www",
                &format!("http-request deny if {condition}"),
                after,
            )
    };
    let after_guard = "depends_on = [haproxy_rules.guard]";
    let steps = [
        list("p", "/admin\n/x\n") + &guard(&listed("p")),
        list("p", "/x\n") + &list("q", "/admin\n") + &guard(&(listed("p") + &listed("q"))),
        list("q", "/x\n") + &guard(&(listed("q") + "http-request deny if { path /admin }")),
        acl("bad", "/admin /x") + &guard("http-request deny if ${haproxy_acl.bad.name}"),
        acl("bad", "/x")
            + &acl("adm", "/admin")
            + &guard("http-request deny if ${haproxy_acl.bad.name} || ${haproxy_acl.adm.name}"),
        lent("acl one path /admin /x", "one"),
        lent("acl one path /x\nacl two path /admin", "one || two"),
        lent("acl one path /x\nacl three path /admin", "one || three"),
        guard("acl own path /admin /x\nhttp-request deny if own"),
        guard("acl own path /x\nhttp-request deny if own")
            + &rules(
                "more",
                "www",
                "http-request deny if { path /admin }",
                after_guard,
            ),
    ];
    let base = frontend("www", "default_backend = \"a\"") + &bind("p", "www", port);
    let steps = steps.map(|hcl| hcl + &base);
    assert_answers(&site, port, &steps, &["/ a", "/admin 403", "/x 403"])
}

#[test]
fn a_map_entry_serves_until_its_rule_reads_the_new_key() -> Result<()> {
    real_api_only!();
    cli_with!(DestroyPlans);
    let site = Site::start(BACKENDS)?;
    let port = site.bed.free_port();
    let hcl = |map: &str, entry: Option<&str>, converter: &str| {
        let rule = format!("use_backend %[path,{converter}map(${{haproxy_map.m.path}})]");
        let (listed, single) = match entry {
            None => ("entries = { \"/b\" = \"b\" }", String::new()),
            Some(key) => (
                "",
                format!(
                    "resource \"haproxy_map_entry\" \"b\" {{\n map = haproxy_map.m.name\n key = \"{key}\"\n value = \"b\"\n}}\n"
                ),
            ),
        };
        format!("resource \"haproxy_map\" \"m\" {{\n name = \"{map}\"\n {listed}\n}}\n{single}")
            + &frontend("www", "default_backend = \"a\"")
            + &bind("p", "www", port)
            + &rules(
                "routes",
                "www",
                &rule,
                if entry.is_some() {
                    "depends_on = [haproxy_map_entry.b]"
                } else {
                    ""
                },
            )
    };
    let steps = [
        hcl("old.map", None, ""),
        hcl("new.map", Some("/b"), ""),
        hcl("new.map", Some("/B"), "upper,"),
    ];
    assert_answers(&site, port, &steps, &["/a a", "/b b"])
}

#[test]
fn a_route_keeps_its_place_when_its_acl_is_renamed_with_its_group() -> Result<()> {
    real_api_only!();
    cli_with!(DestroyPlans);
    let site = Site::start(BACKENDS)?;
    let port = site.bed.free_port();
    let team = |name: &str, paths: &str, to: &str, more: &str| {
        let text = format!("acl is_{name} path_beg {paths}\nuse_backend {to} if is_{name}");
        rules(name, "www", &text, more)
    };
    let steps = [
        team("api", "/b", "b", "") + &team("site", "/", "a", "depends_on = [haproxy_rules.api]"),
        team("gateway", "/b", "b", "") + &team("site", "/", "a", ""),
        team("z", "/b /v2", "b", "") + &team("all", "/", "a", ""),
    ];
    let steps = steps.map(|hcl| hcl + &frontend("www", "") + &bind("p", "www", port));
    assert_answers(&site, port, &steps, &["/a a", "/b b"])
}

#[test]
fn a_port_is_served_while_it_passes_to_another_frontend() -> Result<()> {
    real_api_only!();
    cli_with!(DestroyPlans);
    let site = Site::start(BACKENDS)?;
    let (port, other) = (site.bed.free_port(), site.bed.free_port());
    let routed = |name: &str| frontend(name, "") + &rules(name, name, "use_backend a", "");
    let steps = [
        routed("pub") + &bind("p", "pub", port),
        bind("p", "www", port),
        routed("pub") + &bind("p2", "pub", port),
        bind("p3", "www", port),
    ];
    let steps = steps.map(|hcl| hcl + &routed("www") + &bind("q", "www", other));
    assert_answers(&site, port, &steps, &["/ a"])
}

#[test]
fn what_was_kept_goes_although_the_last_change_turns_out_to_be_none() -> Result<()> {
    real_api_only!();
    cli_with!(TerraformData);
    let site = Site::start(BACKENDS)?;
    let port = site.bed.free_port();
    let hcl = |name: &str| {
        // The last group's text is unknown in the plan, and then is what it was.
        let late = format!(
            "resource \"terraform_data\" \"late\" {{\n triggers_replace = haproxy_rules.{name}.name\n}}\n"
        );
        let same = "use_backend ${terraform_data.late.id == \"\" ? \"b\" : \"a\"}";
        let same = rules("same", "www", "TEXT", "").replace("TEXT", same);
        let deny = rules(
            name,
            "www",
            &format!("http-request deny if {{ path /{name} }}"),
            "",
        );
        frontend("www", "") + &bind("p", "www", port) + &deny + &late + &same
    };
    site.apply(hcl("old"))?;
    site.apply(hcl("new"))?;
    let statuses = ["/old", "/new"].map(|path| http_get(port, path).unwrap().0);
    assert_eq!(statuses, [200, 403]);
    assert_converged(&site);
    Ok(())
}
