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
fn services_shift_in_a_counted_list_and_two_never_swap_their_names() -> Result<()> {
    real_api_only!();
    cli_with!(DestroyPlans);
    let (site, machine) = (Site::start(SHOP)?, Machine::start("m")?);
    let hcl = |list: &str| {
        let backends = format!(
            "resource \"haproxy_backend\" \"app\" {{\n count = length({list})\n name = {list}[count.index]\n}}\n"
        );
        let servers = server(
            "w",
            machine.port(),
            &format!("count = length({list})\n drain_timeout = \"1s\""),
        );
        backends + &servers.replace("\"shop\"", "haproxy_backend.app[count.index].name")
    };
    site.apply(hcl(r#"["s1", "s2", "s3"]"#))?;
    site.replace_in_file("default_backend shop", "default_backend s2")?;
    without_loss(&site, "/", || site.apply(hcl(r#"["s2", "s3"]"#)))?;
    assert!(!site.bed.file()?.contains("backend s1"));
    assert_converged(&site);
    assert_contains(
        &site.refused(hcl(r#"["s3", "s2"]"#))?,
        &["exchange their names"],
    );
    assert_eq!(site.visit()?, "m");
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
