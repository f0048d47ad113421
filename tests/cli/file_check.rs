//! No write changes what any line means that the change is not about.

use crate::support::*;

fn status(site: &Site, path: &str) -> Result<u16> {
    Ok(http_get(site.bed.port(1), path)?.0)
}

fn rules(lists: &str) -> String {
    format!(
        "resource \"haproxy_rules\" \"g\" {{\n name = \"g\"\n parent_name = \"www\"\n {lists}\n}}\n"
    )
}

fn backend(name: &str) -> String {
    format!(
        "resource \"haproxy_backend\" \"{name}\" {{\n name = \"{name}\"\n force_destroy = true\n}}\n"
    )
}

/// The shared frontend, with these lines added.
fn shop_with(lines: &str) -> String {
    SHOP.replace("  default_backend", &format!("{lines}  default_backend"))
}

/// The lines of the file that HAProxy reads.
fn statements(site: &Site) -> Result<Vec<String>> {
    let file = site.bed.file()?;
    Ok(file
        .lines()
        .filter(|line| !line.starts_with("# _") && !line.is_empty())
        .map(str::to_owned)
        .collect())
}

const TCP_RULES: &str = r#"tcp_request = [
  { type = "connection", action = "reject", cond = "if", cond_test = "{ src 127.0.0.9 }" },
  { type = "session", action = "accept" },
  { type = "inspect-delay", timeout = "5s" },
]"#;

#[test]
fn tcp_rules_and_their_comments_survive_everyones_writes() -> Result<()> {
    real_api_only!();
    let site = Site::start(&shop_with(
        "  tcp-request connection accept if { src 127.0.0.8 } # the office\n",
    ))?;
    site.apply(rules(TCP_RULES))?;
    let settled = statements(&site)?;
    for _ in 0..15 {
        site.bed.api().edit_raw_without_reload(|text| text)?;
    }
    assert_eq!(statements(&site)?, settled);
    assert_eq!(site.bed.file()?.matches("the office").count(), 1);
    site.assert_plan(&[]);

    site.apply(rules(&TCP_RULES.replace("127.0.0.9", "127.0.0.1")))?;
    assert!(
        status(&site, "/").is_err(),
        "the connection was not rejected"
    );
    site.replace_in_file(
        "  tcp-request inspect-delay 5",
        "  tcp-request inspect-delay 7",
    )?;
    site.assert_plan(&[("haproxy_rules.g", "update")]);
    site.tf.destroy()?;
    let file = site.bed.file()?;
    assert_eq!(
        (file.matches("tcp-request").count(), status(&site, "/")?),
        (1, 503),
        "{file}"
    );
    Ok(())
}

#[test]
fn lines_whose_mark_has_doubled_are_mended_and_taken_over() -> Result<()> {
    real_api_only!();
    let doubled = vec![r#"{"terraform_rules":"g"}"#; 256].join(" # ");
    let site = Site::start(&shop_with(&format!(
        "  tcp-request inspect-delay 5s # {doubled}\n"
    )))?;
    site.apply(server("a", 9, ""))?;
    assert_eq!(site.bed.file()?.matches("terraform_rules").count(), 1);
    site.apply(server("a", 9, "") + &rules(TCP_RULES))?;
    assert_eq!(
        site.bed
            .file()?
            .matches("\n  tcp-request inspect-delay")
            .count(),
        1
    );
    site.assert_plan(&[]);
    Ok(())
}

/// Adds a server to a hand-written file, which must fail and leave that file as it is. Gives the
/// CLI's output.
fn first_write_is_refused(sections: &str, phrases: [&str; 2]) -> Result<String> {
    let site = Site::start(sections)?;
    let before = site.bed.file()?;
    let output = site.refused(server("a", 9, ""))?;
    assert_contains(&output, &phrases);
    assert_eq!(
        (site.bed.file()?, site.bed.api().get("transactions")?),
        (before, json!([]))
    );
    Ok(output)
}

#[test]
fn a_first_write_loses_no_errorloc() -> Result<()> {
    real_api_only!();
    first_write_is_refused(
        &shop_with("  errorloc302 503 /a\n  errorloc302 504 /b\n"),
        ["drop or change", "errorloc302 503 /a"],
    )
    .map(drop)
}

#[test]
fn a_first_write_moves_no_variable_below_its_use() -> Result<()> {
    real_api_only!();
    first_write_is_refused(
        &format!("global\n  setenv A 1\n  presetenv B \"x$A\"\n{SHOP}"),
        ["would swap", "presetenv B"],
    )
    .map(drop)
}

#[test]
fn a_first_write_loses_no_line_that_wins_by_being_first() -> Result<()> {
    real_api_only!();
    first_write_is_refused(
        &format!("global\n  maxconn 1500\n{SHOP}"),
        ["takes the first", "maxconn 2000"],
    )
    .map(drop)
}

#[test]
fn a_first_write_swaps_no_capture_slots() -> Result<()> {
    real_api_only!();
    first_write_is_refused(
        &shop_with("  capture request header Host len 9\n  http-request capture path len 9\n"),
        ["would swap", "capture request header"],
    )
    .map(drop)
}

#[test]
fn a_first_write_lets_no_set_of_pages_win_over_an_errorfile() -> Result<()> {
    real_api_only!();
    // HAProxy takes this as an empty page, and every bed has it.
    let page = "errorfile 503 /dev/null";
    let sections =
        format!("http-errors e\n  {page}\n") + &shop_with(&format!("  errorfiles e\n  {page}\n"));
    first_write_is_refused(&sections, ["would swap", "errorfiles e"]).map(drop)
}

#[test]
fn a_first_write_cuts_no_password_and_says_so_without_showing_it() -> Result<()> {
    real_api_only!();
    let sections = shop_with("  stats auth ops:left:right\n");
    let output = first_write_is_refused(&sections, ["stats auth (sensitive)", "short at a `:`"])?;
    assert!(!output.contains("right"), "{output}");
    Ok(())
}

#[test]
fn a_byte_that_is_not_utf8_is_never_replaced() -> Result<()> {
    real_api_only!();
    let site = Site::start(&shop_with("  http-request deny if { path /caf~ }\n"))?;
    let latin1 = |text: String| {
        text.bytes()
            .map(|byte| if byte == b'~' { 0xe9 } else { byte })
            .collect::<Vec<u8>>()
    };
    let original = site.bed.file()?;
    let path = site.bed.dir().join("haproxy.cfg");
    let restart_on = |bytes: &[u8]| {
        site.bed.stop_api()?;
        site.bed.write_file(bytes)?;
        site.bed.start_api()
    };
    restart_on(&latin1(original.clone()))?;
    assert_contains(
        &site.refused(server("a", 9, ""))?,
        &["only UTF-8", "http-request deny"],
    );
    assert_eq!(std::fs::read(&path)?, latin1(original.clone()));

    // The API keeps such a byte in a comment, and so must every write of ours.
    restart_on(&latin1(
        original.replace("/caf~ }", "/cafe } # caf~\n  # th~"),
    ))?;
    let count = |byte| {
        Ok::<_, std::io::Error>(
            std::fs::read(&path)?
                .iter()
                .filter(|it| **it == byte)
                .count(),
        )
    };
    let deny = rules(r#"http_request = [{ type = "deny", cond_test = "{ path /admin }" }]"#);
    for hcl in [server("a", 9, "") + &backend("new"), deny] {
        site.apply(hcl)?;
        assert_eq!((count(0xe9)?, count(0xef)?), (2, 0));
        assert_eq!(status(&site, "/cafe")?, 403);
    }
    site.assert_plan(&[]);
    Ok(())
}

#[test]
fn a_group_joins_a_list_that_goes_on_in_the_verbatim_block() -> Result<()> {
    real_api_only!();
    let block = "  ###_config-snippet_### BEGIN\n  .if defined(NEVER)\n  http-request return status 418\n  .endif\n  \
                 http-request deny deny_status 429 if { path /late }\n  ###_config-snippet_### END\n";
    let site = Site::start(&shop_with(&format!(
        "  http-request deny if {{ path /admin }}\n{block}"
    )))?;
    let answer = r#"acls = [{ name = "any", criterion = "path_beg", value = "/" }]
        http_request = [{ type = "return", return_status_code = 200, cond = "if", cond_test = "any" }]"#;
    let statuses = || ["/admin", "/late", "/"].map(|path| status(&site, path).unwrap());
    site.apply(rules(answer))?;
    assert_eq!(statuses(), [403, 429, 200]);
    site.assert_plan(&[]);
    site.tf.destroy()?;
    assert_eq!(statuses(), [403, 429, 503]);
    Ok(())
}

#[test]
fn a_commit_that_changes_another_line_is_taken_back_before_any_reload() -> Result<()> {
    real_api_only!();
    // The API keeps only one `errorloc302` of a section, and sorts new backends between others.
    let sections =
        format!("{SHOP}backend a\n  errorloc302 504 /b\n.if defined(NEVER)\nbackend c\n.endif\n");
    let site = Site::with(Options {
        reload_delay: 1,
        ..Options::with(&sections)
    })?;
    site.bed.api().edit_raw(|text| text)?;
    let before = statements(&site)?;
    let output = site.refused(backend("b"))?;
    assert_contains(&output, &["would stand under an .if", "backend b"]);
    std::thread::sleep(std::time::Duration::from_millis(1500));
    assert_eq!((statements(&site)?, site.bed.reloads()?), (before, 1));

    // Of two in one commit, only the one at fault fails.
    let output = site.refused(backend("b") + &backend("d"))?;
    assert_eq!(
        (output.matches("Error:").count(), site.tf.state()?.len()),
        (1, 1)
    );
    assert_contains(&site.bed.command("show stat")?, &["\nd,BACKEND"]);
    Ok(())
}

#[test]
fn a_rule_that_the_api_cannot_parse_keeps_its_turn() -> Result<()> {
    real_api_only!();
    let site = Site::start(&shop_with(
        "  http-request redirect scheme https append-slash if { path /admin }\n",
    ))?;
    let answer = "http_request = [{ type = \"return\", return_status_code = 200 }]";
    assert_contains(
        &site.refused(rules(answer))?,
        &["would swap", "append-slash"],
    );
    assert_eq!((status(&site, "/admin")?, site.bed.reloads()?), (302, 0));
    Ok(())
}

#[test]
fn a_section_of_an_unknown_kind_is_not_destroyed_with_the_backend_above_it() -> Result<()> {
    real_api_only!();
    let site = Site::with(Options {
        validates: false,
        ..Options::with(SHOP)
    })?;
    // This bed never loads the file, and the servers of a disabled backend are not looked for.
    let backend = |name| backend(name).replace("force_destroy", "disabled = true\n force_destroy");
    site.apply(backend("zz"))?;
    site.bed
        .api()
        .edit_raw(|text| text + "future-section x\n  future-size 1\n")?;
    assert_contains(&site.refused("")?, &["`future-section`", "another kind"]);
    site.apply(backend("zz") + &server("a", 9, "").replace("shop", "zz"))?;
    assert_contains(
        &site.bed.file()?,
        &["127.0.0.1:9\n  future-section x\n  future-size 1\n"],
    );
    Ok(())
}

#[test]
fn a_proxy_in_a_second_file_keeps_its_defaults() -> Result<()> {
    real_api_only!();
    let second = "frontend other\n  bind 127.0.0.1:{port2}\n  http-request return status 204\n";
    let site = Site::with(Options {
        second_file: Some(second.into()),
        ..Options::with(SHOP)
    })?;
    let defaults = |name: &str| {
        format!("resource \"haproxy_defaults\" \"d\" {{\n name = \"{name}\"\n mode = \"tcp\"\n}}\n")
    };
    assert_contains(
        &site.refused(defaults("tcp"))?,
        &["from another file", "other"],
    );
    site.apply(defaults("a_tcp"))?;
    assert_eq!(http_get(site.bed.port(2), "/")?.0, 204);
    Ok(())
}

#[test]
fn the_first_defaults_section_does_not_change_the_proxies_that_were_there() -> Result<()> {
    real_api_only!();
    let config =
        "global\n  stats socket {dir}/s.sock level admin\nlisten db\n  bind 127.0.0.1:{port}\n";
    let site = Site::with(Options {
        config: config.into(),
        ..Options::default()
    })?;
    let defaults = |more: &str| {
        format!("resource \"haproxy_defaults\" \"d\" {{\n name = \"d\"\n {more}\n}}\n")
    };
    assert_contains(
        &site.refused(defaults("mode = \"http\""))?,
        &["first defaults section", "listen db"],
    );
    site.apply(defaults(""))?;
    site.apply(defaults("mode = \"http\""))?;
    assert_eq!(status(&site, "/")?, 503);
    Ok(())
}

#[test]
fn the_apis_own_userlist_is_never_destroyed() -> Result<()> {
    real_api_only!();
    cli_with!(ImportBlocks);
    let site = Site::with(Options {
        users_in_file: true,
        ..Options::with(SHOP)
    })?;
    site.apply("import {\n to = haproxy_userlist.u\n id = \"controller\"\n}\n\
                resource \"haproxy_userlist\" \"u\" {\n name = \"controller\"\n force_destroy = true\n}\n")?;
    assert_contains(
        &site.refused("")?,
        &["The Data Plane API needs it", "state rm"],
    );
    let user = format!(
        "import {{\n to = haproxy_user.u\n id = \"userlist/controller/{0}\"\n}}\n\
         resource \"haproxy_userlist\" \"u\" {{\n name = \"controller\"\n}}\n\
         resource \"haproxy_user\" \"u\" {{\n userlist = \"controller\"\n username = \"{0}\"\n password = \"a b\"\n}}\n",
        testbed::USER
    );
    assert_contains(&site.refused(user)?, &["could not check this password"]);
    site.bed.stop_api()?;
    site.bed.start_api()
}

#[test]
fn a_new_rule_does_not_change_what_other_lines_mean() -> Result<()> {
    real_api_only!();
    let site = Site::start(&SHOP.replace(
        "  default_backend shop\n",
        "  capture request header Host len 20\n  tcp-request inspect-delay 3s\n  http-request deny if !LOCALHOST\n  \
         http-request deny status 401 if { path /in }\n  \
         http-request return status 200 content-type text/plain lf-string %[capture.req.hdr(0)]\n",
    ))?;
    for (rules, cause) in [
        (
            r#"acls = [{ name = "LOCALHOST", criterion = "src", value = "127.0.0.9" }]"#,
            "predefined",
        ),
        (
            r#"tcp_request = [{ type = "inspect-delay", timeout = "1s" }]"#,
            "only the first",
        ),
        (
            r#"http_request = [{ type = "capture", capture_sample = "path", capture_len = 9 }]"#,
            "capture",
        ),
        (
            r#"http_request = [{ type = "deny", cond_test = "" }]"#,
            "all traffic",
        ),
    ] {
        let hcl = format!(
            "resource \"haproxy_rules\" \"r\" {{\n name = \"r\"\n parent_name = \"www\"\n position = \"first\"\n {rules}\n}}"
        );
        assert_contains(&site.refused(hcl)?, &[cause]);
    }
    site.apply(server("a", 9, ""))?;
    assert_contains(
        &exchange(site.bed.port(1), "/", "Host: mine\r\n")?,
        &["\r\n\r\nmine"],
    );
    assert_eq!(status(&site, "/in")?, 401);
    Ok(())
}

#[test]
fn a_setting_replaces_a_line_for_it_that_the_api_cannot_read() -> Result<()> {
    real_api_only!();
    let (site, machine) = (Site::start(SHOP)?, Machine::start("m")?);
    let hcl = format!(
        r#"resource "haproxy_backend" "app" {{
             name   = "app"
             cookie = {{ name = "ours", type = "insert" }}
           }}
           {}"#,
        server("a", machine.port(), "cookie = \"a\"")
            .replace("\"shop\"", "haproxy_backend.app.name")
    );
    site.apply(&hcl)?;
    site.replace_in_file("default_backend shop", "default_backend app")?;
    site.replace_in_file("cookie ours insert", "cookie theirs insert maxidle 30m")?;
    site.apply(&hcl)?;
    assert_contains(&exchange(site.bed.port(1), "/", "")?, &["ours=a"]);
    site.assert_plan(&[]);
    Ok(())
}
