//! The lines in the file do what the configuration declares, or else the plan fails.

use std::net::UdpSocket;
use std::time::Duration;

use crate::support::*;

const RULES: &str = "haproxy_rules.guard";
const FRONTEND: &str = "haproxy_frontend.front";

fn rules(lists: &str) -> String {
    format!(
        "resource \"haproxy_rules\" \"guard\" {{\n name = \"guard\"\n parent_name = \"www\"\n {lists}\n}}\n"
    )
}

fn deny_admin(cond: &str) -> String {
    rules(&format!(
        r#"http_request = [{{ type = "deny", {cond} cond_test = "{{ path_beg /admin }}" }}]"#
    ))
}

/// A frontend on the bed's first port. It has no backend, so it answers 503.
fn frontend(site: &Site, settings: &str) -> String {
    let port = site.bed.port(1);
    format!(
        r#"resource "haproxy_frontend" "front" {{
          name = "front"
          {settings}
        }}
        resource "haproxy_bind" "front" {{
          name        = "front"
          parent_name = haproxy_frontend.front.name
          address     = "127.0.0.1"
          port        = {port}
        }}
        "#
    )
}

/// The statuses for `/` and for `/admin`. The shop has no servers, so 503 means let through.
fn statuses(site: &Site) -> Result<[u16; 2]> {
    let port = site.bed.port(1);
    Ok([http_get(port, "/")?.0, http_get(port, "/admin")?.0])
}

/// The CLI wraps its messages, so they are compared without their line ends.
fn plan_error(site: &Site, hcl: &str) -> Result<String> {
    site.tf.write(hcl)?;
    let text = failure(&site.tf, &["plan"])?;
    Ok(text.split_whitespace().collect::<Vec<_>>().join(" "))
}

#[test]
fn a_test_without_cond_means_if() -> Result<()> {
    real_api_only!();
    let site = Site::start(SHOP)?;
    site.apply(deny_admin(""))?;
    assert_eq!(statuses(&site)?, [503, 403]);
    site.assert_plan(&[]);
    site.tf.write(deny_admin(r#"cond = "if","#))?;
    site.assert_plan(&[]);

    assert_eq!(site.tf.run(&["state", "rm", RULES])?.code, 0);
    let import = site.tf.run(&["import", RULES, "frontend/www/guard"])?;
    assert_eq!(import.code, 0, "{}", import.text);
    site.assert_plan(&[]);
    site.tf.write(deny_admin(""))?;
    site.assert_plan(&[]);

    site.apply(deny_admin(r#"cond = "unless","#))?;
    assert_eq!(statuses(&site)?, [403, 503]);
    site.apply(deny_admin(""))?;
    assert_eq!(statuses(&site)?, [503, 403]);
    Ok(())
}

#[test]
fn a_rule_that_was_written_without_its_test_is_mended() -> Result<()> {
    real_api_only!();
    let site = Site::start(SHOP)?;
    // Release 0.1.0 left this: a bare `deny` in the file and in the private state, and the test
    // in the attributes.
    site.apply(rules(r#"http_request = [{ type = "deny" }]"#))?;
    let path = site.tf.dir().join("terraform.tfstate");
    let mut state: Value = serde_json::from_slice(&std::fs::read(&path)?)?;
    state["resources"][0]["instances"][0]["attributes"]["http_request"][0]["cond_test"] =
        json!("{ path_beg /admin }");
    std::fs::write(&path, state.to_string())?;
    assert_eq!(statuses(&site)?, [403, 403]);

    for cond in [r#"cond = "if","#, ""] {
        site.tf.write(deny_admin(cond))?;
        site.assert_plan(&[(RULES, "update")]);
    }
    site.tf.apply()?;
    assert_eq!(statuses(&site)?, [503, 403]);
    site.assert_plan(&[]);
    Ok(())
}

#[test]
fn the_conditions_of_a_section_mean_if_too() -> Result<()> {
    real_api_only!();
    let site = Site::start("")?;
    let hcl = |cond: &str| {
        let settings = format!(
            r#"default_backend = haproxy_backend.page.name
            monitor_uri     = "/up"
            monitor_fail    = {{ {cond} cond_test = "{{ hdr(x-fail) -m found }}" }}"#
        );
        frontend(&site, &settings)
            + &format!(
                r#"resource "haproxy_backend" "page" {{
                  name = "page"
                  stats_options = {{
                    stats_uri_prefix    = "/"
                    stats_http_requests = [{{ type = "deny", {cond} cond_test = "{{ path_beg /admin }}" }}]
                  }}
                }}"#
            )
    };
    site.apply(hcl(r#"cond = "if","#))?;
    assert_contains(&site.bed.file()?, &["stats http-request deny if { path"]);
    site.tf.write(hcl(""))?;
    site.assert_plan(&[]);
    site.tf.destroy()?;

    site.apply(hcl(""))?;
    assert_eq!(statuses(&site)?, [200, 403]);
    let port = site.bed.port(1);
    assert_contains(&exchange(port, "/up", "")?, &[" 200 "]);
    assert_contains(&exchange(port, "/up", "X-Fail: 1\r\n")?, &[" 503 "]);
    site.assert_plan(&[]);

    site.replace_in_file("monitor fail if", "monitor fail unless")?;
    site.assert_plan(&[(FRONTEND, "update")]);
    site.tf.apply()?;
    assert_contains(&exchange(port, "/up", "")?, &[" 200 "]);
    Ok(())
}

#[test]
fn an_attribute_without_an_effect_fails_the_plan() -> Result<()> {
    real_api_only!();
    let site = Site::start(SHOP)?;
    let hcl = rules(
        r#"http_request = [
          { type = "deny", cond = "if" },
          { type = "deny", return_status_code = 404 },
          { type = "set-header", hdr_name = "X-Shop" },
        ]"#,
    ) + &frontend(
        &site,
        r#"log_targets = [{ global = true, facility = "local0" }]
        error_files = [{ code = 503, file = "/busy.http" }]
        errorloc302 = { code = 503, url = "/busy" }"#,
    );
    assert_contains(
        &plan_error(&site, &hcl)?,
        &[
            "`http_request[0].cond` has no effect without `cond_test`",
            "`http_request[1].return_status_code` has no effect on this `http-request deny` line",
            "`http_request[2].hdr_format` is missing",
            "`log_targets[0].facility` has no effect",
            "`errorloc302` sets the answer for status 503, and so does `error_files`",
        ],
    );
    Ok(())
}

#[test]
fn an_unknown_attribute_is_checked_when_it_is_known() -> Result<()> {
    real_api_only!();
    let site = Site::start(SHOP)?;
    // A timestamp is unknown until the apply.
    let hcl = rules(
        r#"http_request = [{ type = timestamp() == "" ? "del-header" : "deny", hdr_name = "X" }]"#,
    );
    site.tf.write(&hcl)?;
    site.assert_plan(&[(RULES, "create")]);
    assert_contains(
        &site.refused(&hcl)?,
        &["`http_request[0].hdr_name` has no effect"],
    );
    assert_eq!(statuses(&site)?, [503, 503]);
    Ok(())
}

#[test]
fn log_format_wins_over_the_stock_formats() -> Result<()> {
    real_api_only!();
    let site = Site::start("")?;
    let syslog = UdpSocket::bind("127.0.0.1:0")?;
    syslog.set_read_timeout(Some(Duration::from_secs(20)))?;
    let address = syslog.local_addr()?;
    let hcl = |formats: &str| {
        let target = format!(r#"{{ address = "{address}", facility = "local0", format = "raw" }}"#);
        frontend(&site, &format!("log_targets = [{target}]\n{formats}"))
    };
    // HAProxy also logs its own starts and stops, which do not name the path.
    let logged = || -> Result<String> {
        http_get(site.bed.port(1), "/logged")?;
        loop {
            let mut buffer = [0; 2048];
            let length = syslog.recv(&mut buffer)?;
            let line = String::from_utf8_lossy(&buffer[..length]);
            if line.contains("/logged") {
                return Ok(line.trim().to_owned());
            }
        }
    };
    let stock = "httplog = true\ntcplog = true";
    let all = format!("{stock}\nlog_format = \"mine %HU\"");

    site.apply(hcl(&all))?;
    assert_eq!(logged()?, "mine /logged");
    site.assert_plan(&[]);

    // Release 0.1.0 wrote all three lines.
    let own = "log-format 'mine %HU'";
    site.replace_in_file(own, &format!("{own}\n  option tcplog\n  option httplog"))?;
    site.assert_plan(&[(FRONTEND, "update")]);
    site.tf.apply()?;
    assert_eq!(logged()?, "mine /logged");
    site.assert_plan(&[]);

    site.apply(hcl(stock))?;
    assert_contains(&logged()?, &["\"GET /logged HTTP/1.1\""]);
    site.assert_plan(&[]);
    site.apply(hcl(&all))?;
    assert_eq!(logged()?, "mine /logged");
    Ok(())
}

#[test]
fn error_files_win_over_a_set_of_error_pages() -> Result<()> {
    real_api_only!();
    let site = Site::start("")?;
    let page = |name: &str, code: u16| -> Result<String> {
        let path = site.bed.dir().join(name);
        let length = name.len();
        std::fs::write(
            &path,
            format!("HTTP/1.1 {code} Sorry\r\nContent-Length: {length}\r\n\r\n{name}"),
        )?;
        Ok(format!("{{ code = {code}, file = {path:?} }}"))
    };
    let (own, busy, fine) = (page("own", 503)?, page("busy", 503)?, page("fine", 200)?);
    let hcl = |error_files: &str| {
        let settings = format!(
            "monitor_uri = \"/up\"\n\
             errorfiles_from_http_errors = [{{ name = haproxy_http_errors.pages.name }}]\n{error_files}"
        );
        frontend(&site, &settings)
            + &format!(
                "resource \"haproxy_http_errors\" \"pages\" {{\n name = \"pages\"\n error_files = [{busy}, {fine}]\n}}\n"
            )
    };
    let both = hcl(&format!("error_files = [{own}]"));

    site.apply(&both)?;
    assert_eq!(site.visit()?, "own");
    assert_eq!(http_get(site.bed.port(1), "/up")?.1, "fine");
    site.assert_plan(&[]);

    // Release 0.1.0 wrote the line without codes.
    let file = site.bed.file()?;
    let line = file.lines().find(|line| line.contains("errorfiles pages"));
    site.replace_in_file(line.unwrap(), "  errorfiles pages")?;
    site.assert_plan(&[(FRONTEND, "update")]);
    site.tf.apply()?;
    assert_eq!(site.visit()?, "own");
    site.assert_plan(&[]);

    site.apply(hcl(""))?;
    assert_eq!(site.visit()?, "busy");
    site.apply(&both)?;
    assert_eq!(site.visit()?, "own");
    site.assert_plan(&[]);
    Ok(())
}

#[test]
fn checks_need_their_own_kind_which_defaults_can_give() -> Result<()> {
    real_api_only!();
    let (site, machine) = (Site::start("")?, Machine::start("m")?);
    let hcl = |settings: &str| {
        let server = server("a", machine.port(), "check = true\ninter = \"100ms\"");
        format!(
            r#"resource "haproxy_backend" "app" {{
              name        = "app"
              http_checks = [
                {{ type = "send", uri = "/" }},
                {{ type = "expect", match = "status", pattern = "418" }},
              ]
              {settings}
            }}
            "#
        ) + &server.replace("\"shop\"", "haproxy_backend.app.name")
    };
    assert_contains(
        &plan_error(
            &site,
            &hcl("adv_check = \"redis-check\"\ntcp_checks = [{ action = \"connect\" }]"),
        )?,
        &[
            "`http_checks` has no effect without adv_check = \"httpchk\"",
            "`tcp_checks` has no effect without adv_check = \"tcp-check\"",
        ],
    );
    site.replace_in_file("  mode http\n", "  mode http\n  option httpchk\n")?;
    site.apply(hcl(""))?;
    // The machine answers 200, which only the backend's own rule rejects.
    wait_until("the check fails", || {
        site.bed.servers("app").unwrap()["a"]["check_status"].contains("L7STS")
    });
    Ok(())
}

#[test]
fn a_stick_table_that_somebody_has_added_to_is_not_half_removed() -> Result<()> {
    real_api_only!();
    let site = Site::start("")?;
    let table = |more: &str| {
        let settings = format!(r#"stick_table = {{ type = "ip", size = 100{more} }}"#);
        frontend(&site, &settings)
    };
    site.apply(table(""))?;
    site.replace_in_file("size 100", "size 100 store conn_cur")?;
    let output = site.refused(frontend(&site, ""))?;
    assert_contains(
        &output.split_whitespace().collect::<Vec<_>>().join(" "),
        &[
            "would be left with `store` and without `type`",
            "add that to `stick_table`",
        ],
    );
    assert_contains(&site.bed.command("show table")?, &["table: front"]);

    site.apply(table(r#", store = "conn_cur""#))?;
    site.apply(frontend(&site, ""))?;
    assert_eq!(site.bed.command("show table")?.trim(), "");
    Ok(())
}

#[test]
fn a_redirect_with_more_options_than_the_api_reads_says_so() -> Result<()> {
    real_api_only!();
    let site = Site::start(SHOP)?;
    let redirect = |options: &str, next_rule: &str| {
        rules(&format!(
            r#"http_request = [
              {{ type = "redirect", redir_type = "prefix", redir_value = "/new", redir_option = "{options}" }},
              {next_rule}
            ]"#
        ))
    };
    assert_contains(
        &plan_error(
            &site,
            &redirect("drop-query append-slash set-cookie A=1", ""),
        )?,
        &["`http_request[0].redir_option` has more than two words"],
    );
    let three = "drop-query set-cookie A=1";
    assert_contains(
        &site.refused(redirect(three, r#"{ type = "deny" },"#))?,
        &["`redir_option`", three],
    );
    assert_eq!(statuses(&site)?, [503, 503]);

    site.apply(redirect(three, ""))?;
    assert_contains(
        &exchange(site.bed.port(1), "/a?b", "")?,
        &["location: /new/a\r", "A=1"],
    );
    site.assert_plan(&[]);
    Ok(())
}
