//! Lines in the API's verbatim block are changed and waited for like those outside it.

use super::*;

const WAITS: &str = "wait_for_healthy_timeout = \"1s\"\n drain_timeout = \"1s\"";

#[test]
fn a_groups_acl_is_changed_and_removed_beside_the_block_and_inside_it() -> Result<()> {
    real_api_only!();
    let site = empty_site()?;
    let condition = ".if defined(NEVER)\n http-request allow\n.endif";
    let text = |rules: &str| configuration(&edge(&site.bed, rules, ""), "");
    let group = |path: &str| {
        format!(
            r#"resource "haproxy_rules" "g" {{
                name = "g"
                parent_name = "www"
                acls = [
                  {{ name = "open", criterion = "path", value = "{path}" }},
                  {{ name = "spare", criterion = "path", value = "/spare" }},
                ]
                http_request = [{{ type = "deny", cond = "unless", cond_test = "open" }}]
                depends_on = [{ADDRESS}]
            }}"#
        )
    };
    let statuses = || ["/old", "/new"].map(|it| http_get(site.bed.port(1), it).unwrap().0);
    site.apply(text("") + &group("/old"))?;
    site.apply(text(condition) + &group("/old"))?;
    site.assert_plan(&[]);
    site.apply(text(condition) + &group("/new"))?;
    assert_eq!(statuses(), [403, 503]);

    let move_acls_into_block = || {
        let (file, start) = (site.bed.file()?, "  ###_config-snippet_### BEGIN\n");
        let acls = file.split_inclusive('\n').filter(|it| it.contains("acl "));
        let acls = String::from_iter(acls);
        site.replace_in_file(&format!("{acls}{start}"), &format!("{start}{acls}"))
    };
    move_acls_into_block()?;
    site.assert_plan(&[]);
    site.apply(text(condition) + &group("/old"))?;
    assert_eq!(statuses(), [503, 403]);
    site.assert_plan(&[]);

    move_acls_into_block()?;
    site.apply(text(condition))?;
    assert_eq!(statuses(), [503, 503]);
    assert!(!site.bed.file()?.contains("acl "));
    Ok(())
}

#[test]
fn a_change_of_order_alone_is_written() -> Result<()> {
    real_api_only!();
    let (site, a) = (empty_site()?, Machine::start("a")?);
    let (server, weight) = (line("a", a.port(), ""), "  default-server weight 5\n");
    let (above, below) = (format!("{weight}{server}"), format!("{server}{weight}"));
    let stock_format = "  log-format %ci\n  option httplog";
    let own_format = "  option httplog\n  log-format %ci";
    let with_rule = format!("{own_format}\n  http-request deny if {{ path /x }}");
    for (settings, lines, weight) in [
        (stock_format, &above, "5"),
        (stock_format, &below, "1"),
        (own_format, &above, "5"),
        (&with_rule, &below, "1"),
    ] {
        site.apply(configuration(&edge(&site.bed, settings, lines), ""))?;
        assert_eq!(site.stat("a", "weight")?, weight);
        let file = site.bed.file()?;
        let is_own_last = file.rfind("log-format") > file.rfind("option httplog");
        assert_eq!(is_own_last, settings != stock_format, "{file}");
        site.assert_plan(&[]);
    }
    Ok(())
}

#[test]
fn only_the_servers_that_haproxy_runs_are_waited_for() -> Result<()> {
    real_api_only!();
    let site = empty_site()?;
    let [a, b] = [Machine::start("a")?, Machine::start("b")?];
    // Nothing asks for a health wait, so the text's own care has to keep the old server.
    let waits = "drain_timeout = \"3s\"";
    let in_branch = |server: &str| {
        let never = line("never", DEAD, "");
        let lines = format!(".if defined(NEVER)\n{never}.else\n{server}.endif");
        configuration(&edge(&site.bed, "", &lines), waits)
    };
    let in_sections = |server: &str| {
        let sections = edge(&site.bed, "", server);
        configuration(&format!(".if !defined(NEVER)\n{sections}.endif"), WAITS)
    };
    for hcl in [&in_branch as &dyn Fn(&str) -> String, &in_sections] {
        site.apply(hcl(&line("a", a.port(), "")))?;
        let answers = answers_during(site.bed.port(1), &["/"], || {
            // It stays up for a second or two unless it is held out until its first check.
            let output = site.refused(hcl(&line("dead", DEAD, "inter 2s")))?;
            assert_contains(&output, &["\"dead\" in backend \"shop\"", "L4CON"]);
            site.apply(hcl(&line("b", b.port(), ""))).map(drop)
        })?;
        assert_eq!(answers, ["/ a", "/ b"]);
        assert_eq!(Vec::from_iter(site.running("shop")?), ["b"]);
        assert!(!site.bed.file()?.contains("terraform_held"));
        site.assert_plan(&[]);
    }
    Ok(())
}

#[test]
fn a_new_defaults_section_comes_with_a_proxy_under_a_condition() -> Result<()> {
    real_api_only!();
    let (site, a) = (empty_site()?, Machine::start("a")?);
    let text = format!(
        "defaults\n mode http\n timeout connect 1s\n\
         .if !defined(NEVER)\nlisten www\n bind 127.0.0.1:{}\n{}.endif",
        site.bed.port(1),
        line("a", a.port(), "")
    );
    site.apply(configuration(&text, ""))?;
    assert_eq!(site.visit()?, "a");
    site.assert_plan(&[]);
    Ok(())
}
