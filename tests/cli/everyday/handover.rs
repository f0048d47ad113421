//! A destroy and a create of one object in the same apply leave its lines where they are.

use super::support::*;

#[test]
fn a_pool_is_split_relabelled_and_merged_with_no_reload() -> Result<()> {
    real_api_only!();
    cli_with!(DestroyPlans);
    let (site, machine) = (Site::start(SHOP)?, Machine::start("m")?);
    let (servers, port) = (("web", 25), machine.port());
    site.apply(pool(servers, port, ""))?;
    let forms = [
        singles("one", servers, port, ""),
        singles("other", servers, port, "weight = 5"),
        pool(servers, port, "").replace("check = true", "check = true, weight = 5"),
    ];
    for hcl in forms {
        assert_eq!(without_loss(&site, "/", || site.reloads_for(hcl))?, 0);
        assert_eq!(site.running("shop")?, names("web", 25));
        assert_converged(&site);
    }
    Ok(())
}

#[test]
fn the_new_owner_gets_none_of_the_old_ones_settings() -> Result<()> {
    real_api_only!();
    cli_with!(DestroyPlans);
    let site = Site::start(EDGE)?;
    let hcl = |label: &str, backend: &str, rule: &str| {
        format!(
            r#"resource "haproxy_backend" "{label}" {{
                 name = "shop"
                 {backend}
               }}
               resource "haproxy_rules" "{label}" {{
                 name         = "guard"
                 parent_name  = "www"
                 http_request = [{{ type = "deny", cond_test = "{{ path /admin }}" }}]
                 {rule}
               }}
               resource "haproxy_map" "{label}" {{
                 name    = "a.map"
                 entries = {{ owner = "{label}" }}
               }}"#
        )
    };
    site.apply(hcl(
        "old",
        "retries = 7",
        "use_backend = [{ name = haproxy_backend.old.name }]",
    ))?;
    site.replace_in_file(
        "  default_backend",
        "  http-request allow\n  default_backend",
    )?;
    site.apply(hcl("new", "", ""))?;
    assert_eq!([status(&site, "/admin"), status(&site, "/")], [403, 404]);
    assert!(!site.bed.file()?.contains("retries"));
    assert_contains(
        &std::fs::read_to_string(site.bed.dir().join("maps/a.map"))?,
        &["owner new"],
    );
    assert_converged(&site);
    Ok(())
}

#[test]
fn names_that_shift_in_a_list_pass_from_one_resource_to_the_next() -> Result<()> {
    real_api_only!();
    cli_with!(DestroyPlans);
    let (site, machine) = (Site::start(SHOP)?, Machine::start("m")?);
    let hcl = |list: &str| {
        let counted = format!("count = length({list})");
        server(
            "a",
            machine.port(),
            &format!("{counted}\n drain_timeout = \"1s\""),
        )
        .replace("name = \"a\"", &format!("name = {list}[count.index]"))
    };
    site.apply(hcl(r#"["a", "b", "c"]"#))?;
    without_loss(&site, "/", || site.apply(hcl(r#"["b", "c"]"#)))?;
    assert_eq!(Vec::from_iter(site.running("shop")?), ["b", "c"]);
    assert_converged(&site);
    Ok(())
}

#[test]
fn a_server_is_moved_into_a_pool_and_back() -> Result<()> {
    real_api_only!();
    cli_with!(MovesBetweenTypes);
    let site = Site::start(SHOP)?;
    let single = server("web0", 9, "check = true\n inter = 200");
    let moved = |from, to| format!("moved {{\n from = {from}\n to = {to}\n}}\n");
    site.apply(&single)?;
    for hcl in [
        pool(("web", 1), 9, "") + &moved("haproxy_server.web0", "haproxy_servers.web"),
        single + &moved("haproxy_servers.web", "haproxy_server.web0"),
    ] {
        site.proxy.clear();
        assert_contains(&site.apply(hcl)?, &["0 added", "0 destroyed"]);
        assert_eq!(
            (site.commits(), site.running("shop")?),
            (0, names("web", 1))
        );
        assert_converged(&site);
    }
    Ok(())
}

#[test]
fn services_shift_in_a_counted_list_and_keep_their_own_requests() -> Result<()> {
    real_api_only!();
    cli_with!(DestroyPlans);
    let site = Site::start(EDGE)?;
    let machines = [
        Machine::start("s1")?,
        Machine::start("s2")?,
        Machine::start("s3")?,
    ];
    let [s1, s2, s3] = machines.each_ref().map(Machine::port);
    let hcl = |list: &str| {
        format!(
            r#"locals {{
                 names = {list}
                 ports = {{ s1 = {s1}, s2 = {s2}, s3 = {s3} }}
               }}
               resource "haproxy_backend" "app" {{
                 count = length(local.names)
                 name  = local.names[count.index]
               }}
               resource "haproxy_server" "app" {{
                 count         = length(local.names)
                 name          = "w"
                 parent_name   = haproxy_backend.app[count.index].name
                 address       = "127.0.0.1"
                 port          = local.ports[local.names[count.index]]
                 drain_timeout = "1s"
               }}
               resource "haproxy_rules" "app" {{
                 count       = length(local.names)
                 name        = "route${{count.index}}"
                 parent_name = "www"
                 use_backend = [{{
                   name      = haproxy_backend.app[count.index].name
                   cond_test = "{{ path /${{local.names[count.index]}} }}"
                 }}]
               }}"#
        )
    };
    site.apply(hcl(r#"["s1", "s2", "s3"]"#))?;
    let answers = answers_during(site.bed.port(1), &["/s2", "/s3"], || {
        for list in [
            r#"["s2", "s3"]"#,
            r#"["s3", "s2"]"#,
            r#"["s1", "s3", "s2"]"#,
        ] {
            site.apply(hcl(list))?;
            assert_eq!(site.bed.file()?.contains("backend s1"), list.contains("s1"));
            assert_converged(&site);
        }
        Ok(())
    })?;
    assert_eq!(answers, ["/s2 s2", "/s3 s3"]);
    Ok(())
}

#[test]
fn lines_follow_a_renamed_section_that_they_name_as_text_or_under_a_new_label() -> Result<()> {
    real_api_only!();
    cli_with!(DestroyPlans);
    let (site, machine) = (Site::start(SHOP)?, Machine::start("m")?);
    let hcl = |name: &str, label: &str| {
        let section = format!(
            r#"resource "haproxy_backend" "app" {{
                 name = "{name}"
               }}
               resource "haproxy_rules" "{label}" {{
                 name         = "guard"
                 parent_type  = "backend"
                 parent_name  = "{name}"
                 http_request = [{{ type = "return", return_status_code = 200 }}]
               }}
               "#
        );
        section
            + &singles(label, ("web", 2), machine.port(), "")
                .replace("\"shop\"", &format!("\"{name}\""))
    };
    site.apply(hcl("one", "a"))?;
    site.replace_in_file("default_backend shop", "default_backend one")?;
    for (name, label) in [("two", "a"), ("one", "b")] {
        without_loss(&site, "/", || site.apply(hcl(name, label)))?;
        assert_eq!(
            (site.visit()?, site.running(name)?),
            (String::new(), names("web", 2))
        );
        site.assert_plan(&[]);
    }
    Ok(())
}

#[test]
fn two_acls_never_swap_their_names() -> Result<()> {
    real_api_only!();
    let site = Site::start(EDGE)?;
    let acl = |label: &str, name: &str| {
        format!(
            "resource \"haproxy_acl\" \"{label}\" {{\n name = \"{name}\"\n parent_name = \"www\"\n criterion = \"path\"\n value = \"/{label}\"\n}}\n"
        )
    };
    let rules = r#"resource "haproxy_rules" "guard" {
          name         = "guard"
          parent_name  = "www"
          http_request = [{ type = "deny", cond_test = haproxy_acl.admin.name }]
        }"#;
    site.apply(acl("admin", "p") + &acl("open", "q") + rules)?;
    let refusal = site.refused(acl("admin", "q") + &acl("open", "p") + rules)?;
    assert_contains(&refusal, &["gives up the name"]);
    assert_eq!(
        [status(&site, "/admin"), status(&site, "/open")],
        [403, 404]
    );
    Ok(())
}

#[test]
fn a_handover_whose_create_has_failed_is_finished_by_the_next_apply() -> Result<()> {
    real_api_only!();
    cli_with!(DestroyPlans);
    let (site, machine) = (Site::start(SHOP)?, Machine::start("m")?);
    let hcl = |label, more| singles(label, ("web", 1), machine.port(), more);
    site.apply(hcl("old", ""))?;
    without_loss(&site, "/", || {
        site.refused(hcl("new", "resolvers = \"missing\""))?;
        site.apply(hcl("new", "weight = 5"))
    })?;
    assert_eq!(site.stat("web0", "weight")?, "5");
    assert_converged(&site);
    Ok(())
}
