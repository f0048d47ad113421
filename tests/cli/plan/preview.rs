//! The `preview` command, on plans that the real CLI has made.

use super::forecast::Forecast;
use super::support::*;

/// Previews `hcl`, applies it, demands that both agree, and gives the preview.
fn foresee(site: &Site, hcl: impl AsRef<str>) -> Result<String> {
    site.tf.write(hcl)?;
    let forecast = Forecast::of(site)?;
    site.tf.apply()?;
    forecast.compare(site, true)?;
    Ok(forecast.output().to_owned())
}

fn changed_lines(output: &str) -> Vec<&str> {
    output
        .lines()
        .filter(|it| it.starts_with(['+', '-']))
        .collect()
}

#[test]
fn it_shows_the_lines_the_reloads_and_the_drains_of_the_apply() -> Result<()> {
    real_api_only!();
    let site = Site::start(&format!("{SHOP}\nbackend sticky\n  balance source\n"))?;
    let hcl = |paths: &[u8], weight: u8, sticky_weight: u8, more: &str| {
        let rule = |n| format!("{{ type = \"deny\", cond_test = \"{{ path /{n} }}\" }},");
        let rules: String = paths.iter().map(rule).collect();
        let sticky = server("b", 9, &format!("weight = {sticky_weight}")).replace("shop", "sticky");
        group("g", &format!("http_request = [{rules}]"))
            + &server("a", 9, &format!("weight = {weight}"))
            + &sticky
            + more
    };
    let paths = Vec::from_iter(1..=20);
    site.apply(hcl(&paths, 1, 1, &server("old", 9, "")))?;

    let output = foresee(&site, hcl(&paths, 2, 1, ""))?;
    assert_contains(
        &output,
        &[
            "does not reload",
            "The server \"old\" in backend \"shop\" drains for up to 30s",
        ],
    );

    let paths = Vec::from_iter(0..=20);
    let output = foresee(&site, hcl(&paths, 2, 1, ""))?;
    let inserted = "+  http-request deny if { path /0 } # {\"terraform_rules\":\"g\"}";
    assert_eq!(changed_lines(&output), [inserted]);
    assert_contains(
        &output,
        &[
            "haproxy_rules.g changes the rule group \"g\"",
            "HAProxy accepts the new file.",
        ],
    );
    assert!(!output.contains('\u{1b}'));

    let output = foresee(&site, hcl(&paths, 2, 3, ""))?;
    assert_contains(&output, &["HAProxy reloads:", "under a static `balance`"]);

    // An imported group has no marks, so only the state's private part knows its lines.
    site.replace_in_file(
        "  default_backend",
        "  use_backend sticky if { path /x }\n  default_backend",
    )?;
    let route = |path| {
        group(
            "r",
            &format!(
                "use_backend = [{{ name = \"sticky\", cond = \"if\", cond_test = \"{{ path {path} }}\" }}]"
            ),
        )
    };
    site.tf.write(hcl(&paths, 2, 3, &route("/x")))?;
    site.tf
        .run(&["import", "haproxy_rules.r", "frontend/www/r/use_backend=0"])?;
    let output = foresee(&site, hcl(&paths, 2, 3, &route("/y")))?;
    assert_eq!(changed_lines(&output).len(), 2, "{output}");

    let plan = plan_json(&site.tf)?;
    site.proxy.clear();
    assert_contains(
        &preview(&site.proxy.url(), &plan, &[])?.text,
        &["No line of haproxy.cfg changes."],
    );
    assert!(site.proxy.requests().iter().all(|it| it.method == "GET"));
    Ok(())
}

#[test]
fn it_hides_secrets_and_says_what_it_could_not_judge() -> Result<()> {
    real_api_only!();
    let site = Site::start(&format!("{SHOP}  stats auth ops:hunter2\n"))?;
    let hcl = r#"variable "key" {
                   default   = "open sesame"
                   sensitive = true
                 }
                 resource "terraform_data" "machine" {}
                 resource "haproxy_server" "web" {
                   name        = "web"
                   parent_name = "shop"
                   address     = terraform_data.machine.id
                   port        = 80
                 }
                 resource "haproxy_servers" "later" {
                   parent_name = terraform_data.machine.id
                   servers     = {}
                 }
                 resource "haproxy_userlist" "staff" { name = "staff" }
                 resource "haproxy_user" "ann" {
                   userlist        = haproxy_userlist.staff.name
                   username        = "ann"
                   password        = "swordfish"
                   secure_password = false
                 }
                 resource "haproxy_file" "list" {
                   name              = "list.txt"
                   sensitive_content = "tiramisu"
                 }
                 "#;
    let header =
        "http_request = [{ type = \"set-header\", hdr_name = \"X-```\", hdr_format = var.key }]";
    let text = "text = \"acl k hdr(k) '${var.key}'\\nhttp-request deny if k\\n\"";
    site.tf
        .write(hcl.to_owned() + &group("g", header) + &group("t", text))?;
    let (url, plan) = (site.proxy.url(), plan_json(&site.tf)?);

    let text = preview(&url, &plan, &[])?;
    let coloured = preview_with(&url, &plan, &[], &[("CLICOLOR_FORCE", "1")])?;
    let markdown = preview(&url, &plan, &["--format", "markdown"])?;
    for output in [&text, &coloured, &markdown] {
        assert_eq!(output.code, 0, "{}", output.text);
        for secret in ["hunter2", "sesame", "swordfish", "tiramisu"] {
            assert!(!output.text.contains(secret), "{}", output.stdout);
        }
    }
    assert_contains(
        &text.stdout,
        &[
            "+  server web (known after apply):80",
            "+  user ann insecure-password (sensitive)",
            "   stats auth (sensitive)",
            "haproxy_file.list creates the file \"list.txt\"",
            "haproxy_server.web has `address` only after apply",
            "haproxy_servers.later has `parent_name` only after apply, so the diff lacks this resource",
        ],
    );
    assert_contains(&coloured.stdout, &["\u{1b}[32m+userlist staff\u{1b}[0m"]);
    assert_contains(
        &markdown.stdout,
        &[
            "### HAProxy at ",
            "\n````diff\n@@ ",
            "\n- haproxy\\_file.list creates",
        ],
    );
    Ok(())
}

#[test]
fn it_sees_the_whole_plan_so_a_missing_name_is_an_error() -> Result<()> {
    real_api_only!();
    let site = Site::start(SHOP)?;
    let route = group(
        "route",
        "use_backend = [{ name = \"app\", cond_test = \"{ path /a }\" }]",
    );
    site.apply(service("app", "app", 9) + &route)?;
    let orphan = server("web", 9, "").replace("shop", "shpo");
    site.tf.write(route + &deny("a", "nope") + &orphan)?;
    let output = preview(&site.proxy.url(), &plan_json(&site.tf)?, &[])?;
    assert_eq!(output.code, 1, "{}", output.text);
    assert_contains(
        &output.text,
        &[
            "-backend app",
            "Error: haproxy_server.web: HAProxy backend not found",
        ],
    );
    let verdict: &[&str] = match site.bed.api_version().0 {
        2 => &["Error: HAProxy refused the change", "does not say why"],
        _ => &[
            "Error: haproxy_rules.a: HAProxy has no ACL \"nope\"",
            "Error: haproxy_rules.route: HAProxy has no backend \"app\"",
            "The plan removes or renames the backend \"app\"",
        ],
    };
    assert_contains(&output.text, verdict);
    site.assert_settled();
    Ok(())
}

#[test]
fn it_takes_an_alias_and_several_nodes() -> Result<()> {
    real_api_only!();
    let (site, other) = (Site::start(SHOP)?, Bed::start(Options::with(SHOP))?);
    let urls = [site.proxy.url(), other.url().to_string()];
    let edge = format!("provider \"haproxy\" {{\n alias = \"edge\"\n urls = {urls:?}\n}}\n");
    let hcl = edge + &server("both", 9, "provider = haproxy.edge");
    site.tf.write(hcl.clone() + &server("plain", 9, ""))?;
    let plan = plan_json(&site.tf)?;
    let flags = ["--alias", "edge", "--url", &urls[0], "--url", &urls[1]];

    let output = preview(&urls[0], &plan, &[])?.stdout;
    assert_eq!(changed_lines(&output), ["+  server plain 127.0.0.1:9"]);
    assert_contains(&output, &["Preview those with `--alias edge`."]);
    let output = preview("", &plan, &flags)?.stdout;
    assert_eq!(changed_lines(&output), ["+  server both 127.0.0.1:9"]);
    assert_contains(&output, &[&format!("HAProxy at {}, {}", urls[0], urls[1])]);
    let output = preview(&urls[0], &plan, &["--alias", "egde"])?;
    assert!(
        output.code == 1 && output.text.contains("Its aliases are [\"edge\"]"),
        "{}",
        output.text
    );

    site.apply(&hcl)?;
    other
        .api()
        .edit_raw(|text| text.replace("  server both 127.0.0.1:9\n", ""))?;
    let output = preview("", &plan_json(&site.tf)?, &flags)?.stdout;
    let (first, second) = output
        .split_once(&format!("HAProxy at {}", urls[1]))
        .unwrap();
    assert_contains(
        first,
        &["No line of haproxy.cfg changes.", "does not reload"],
    );
    assert_contains(second, &["+  server both 127.0.0.1:9", "HAProxy reloads:"]);

    // An object that only one node has is taken over, but only if it is just as planned.
    other.api().edit_raw(|text| {
        text.replace(
            "  balance roundrobin\n",
            "  balance roundrobin\n  server left 127.0.0.1:7\n",
        )
    })?;
    for (port, code) in [(8, 1), (7, 0)] {
        site.tf
            .write(hcl.clone() + &server("left", port, "provider = haproxy.edge"))?;
        let output = preview("", &plan_json(&site.tf)?, &flags)?;
        assert_eq!(output.code, code, "{}", output.text);
    }
    site.tf.apply()?;
    assert!(site.running("shop")?.contains("left"));
    Ok(())
}

#[test]
fn input_that_is_no_plan_gets_a_clear_error() -> Result<()> {
    let site = Site::start(SHOP)?;
    site.apply(server("a", 9, ""))?;
    let plan = plan_json(&site.tf)?;
    let inputs = [
        (String::new(), "The input is empty."),
        ("PK\u{3}\u{4}".into(), "is a plan file"),
        (
            site.tf.run(&["plan", "-json"])?.stdout,
            "is the log of `plan -json`",
        ),
        (site.tf.run(&["show", "-json"])?.stdout, "is a state"),
        (plan[..plan.len() / 2].into(), "goes wrong at line 1"),
        (
            r#"{"format_version":"1.2","resource_changes":"hunter2"}"#.into(),
            "goes wrong",
        ),
        ("{}".into(), "it is no plan"),
        (r#"{"format_version":"2.0"}"#.into(), "has format 2"),
        (
            r#"{"format_version":"1.2","errored":true}"#.into(),
            "The plan has failed",
        ),
    ];
    site.proxy.clear();
    for (input, phrase) in inputs {
        let output = preview(&site.proxy.url(), &input, &[])?;
        assert_contains(&output.text, &[phrase, "terraform show -json PLAN"]);
        assert!(output.code == 1 && output.stdout.is_empty() && !output.text.contains("hunter2"));
    }
    assert_eq!(site.proxy.requests(), []);
    Ok(())
}

#[test]
fn it_foresees_a_text_slots_and_a_list() -> Result<()> {
    real_api_only!();
    let site = Site::start(SHOP)?;
    // A preview starts from the API's layout of a hand-written file, and this test from the disk.
    site.bed.api().edit_raw(|text| text)?;
    let hcl = |lines: &str, entry: &str, blocked: &str| {
        let rule = deny("blocked", "{ path -f ${haproxy_file.list.path} }");
        rule + &format!(
            r#"resource "haproxy_configuration" "edge" {{
                 name = "edge"
                 text = "backend app\n  server a 127.0.0.1:9 weight 1\n{lines}"
               }}
               resource "haproxy_servers" "web" {{
                 parent_name = "shop"
                 slots       = 3
                 servers     = {{ {entry} = {{ address = "127.0.0.1", port = 9 }} }}
               }}
               resource "haproxy_file" "list" {{
                 name    = "list.txt"
                 content = "{blocked}\n"
               }}
               "#
        )
    };
    let output = foresee(&site, hcl("  server b 127.0.0.1:8\\n", "x", "/a"))?;
    assert_contains(
        &output,
        &["haproxy_configuration.edge adds the backend \"app\""],
    );

    let output = foresee(&site, hcl("", "y", "/b"))?;
    let expected = [
        "does not reload",
        "haproxy_file.list changes the file",
        "The server \"b\" in backend \"app\" drains",
        "The server \"slot1\" in backend \"shop\" drains",
    ];
    assert_contains(&output, &expected);

    let output = foresee(
        &site,
        hcl("  server c 127.0.0.1:7\\n  retries 2\\n", "y", "/b"),
    )?;
    assert_eq!(changed_lines(&output).len(), 2, "{output}");

    // Two of the three slots are spares, which have nothing to drain.
    site.tf.write("")?;
    let output = preview(&site.proxy.url(), &plan_json(&site.tf)?, &[])?.stdout;
    assert_eq!(
        output.matches("in backend \"shop\" drains").count(),
        1,
        "{output}"
    );
    Ok(())
}

#[test]
fn it_takes_resources_in_the_order_of_their_dependencies() -> Result<()> {
    real_api_only!();
    let site = Site::start(SHOP)?;
    site.bed.api().edit_raw(|text| text)?;
    let sections = r#"resource "haproxy_defaults" "z" {
                        name = "zed"
                        mode = "http"
                      }
                      resource "haproxy_backend" "a" {
                        name = "a"
                        from = haproxy_defaults.z.name
                      }
                      resource "terraform_data" "between" { input = haproxy_rules.z.id }
                      "#;
    let first = "text = \"acl x path /x\\nhttp-request allow if { src 127.0.0.1 }\"";
    let second = "text = \"http-request deny if x\"\n depends_on = [terraform_data.between]";
    let hcl = sections.to_owned() + &group("z", first) + &group("a", second);
    assert_diagnostics(&diagnostics(&site.tf, &hcl)?, &[]);
    assert_contains(&foresee(&site, hcl)?, &["+backend a from zed"]);
    // The backend has no server, so this is the answer to a request that was allowed.
    assert_eq!(http_get(site.bed.port(1), "/x")?.0, 503);
    Ok(())
}

#[test]
fn it_hides_untargeted_secrets_and_promises_nothing_that_it_cannot_know() -> Result<()> {
    real_api_only!();
    let site = Site::start(SHOP)?;
    let key = r#"text = "http-request deny unless { hdr(x-cdn) -m str ${sensitive("Old11")} }""#;
    let hcl = |port| group("old", key) + &server("only", port, "check = true");
    site.apply(hcl(9))?;
    let text = |text: &str| {
        format!(
            "resource \"haproxy_configuration\" \"t\" {{\n name = \"t\"\n text = \"{text}\"\n}}\n"
        )
    };
    let users = text(r#"userlist t\n user bob insecure-password ${sensitive("Zq9#hunter2X")}\n"#);
    site.tf
        .write(hcl(9) + &deny("new", "{ path /z }") + &users)?;
    let targets = [
        "-target=haproxy_rules.new",
        "-target=haproxy_configuration.t",
    ];
    site.tf
        .run(&["plan", "-out=saved.plan", targets[0], targets[1]])?;
    let plan = site.tf.run(&["show", "-json", "saved.plan"])?.stdout;
    let output = preview(&site.proxy.url(), &plan, &[])?.stdout;
    assert_contains(&output, &["unless { (sensitive)", "+userlist t"]);
    for secret in ["Old11", "Zq9", "hunter2X"] {
        assert!(!output.contains(secret), "{output}");
    }

    let unknown = text("backend b\\n description ${terraform_data.later.id}\\n");
    site.tf
        .write(hcl(9) + &unknown + "resource \"terraform_data\" \"later\" {}")?;
    let output = preview(&site.proxy.url(), &plan_json(&site.tf)?, &[])?.stdout;
    assert_contains(
        &output,
        &["What changes in haproxy.cfg is known only after apply."],
    );

    site.tf.write(hcl(8))?;
    let output = preview(&site.proxy.url(), &plan_json(&site.tf)?, &[])?.stdout;
    assert_contains(&output, &["HAProxy may reload:", "is first tried out"]);
    Ok(())
}

#[test]
fn a_rule_may_be_met_before_the_acl_that_it_names_through_a_local() -> Result<()> {
    real_api_only!();
    let site = Site::start(SHOP)?;
    let acl = "resource \"haproxy_acl\" \"z\" {\n name = \"adm\"\n parent_name = \"www\"\n criterion = \"path\"\n value = \"/admin\"\n}\n";
    let local = "locals { acl = haproxy_acl.z.name }\n";
    let defined = group("z", "text = \"acl other path /other\"");
    let rule = group(
        "a",
        "text = \"http-request deny if ${local.acl} || ${local.other}\"",
    );
    let other = "locals { other = split(\" \", haproxy_rules.z.text)[1] }\n";
    site.tf
        .write([acl, local, &defined, other, &rule].concat())?;
    let output = preview(&site.bed.url(), &plan_json(&site.tf)?, &[])?.text;
    site.tf.apply()?;
    assert_contains(
        &output,
        &["acl adm", "acl other", "HAProxy accepts the new file."],
    );
    assert_eq!(http_get(site.bed.port(1), "/other")?.0, 403);
    Ok(())
}

#[test]
fn it_hides_the_secrets_that_only_the_node_has() -> Result<()> {
    real_api_only!();
    cli_with!(ImportBlocks);
    let site = Site::start(&format!(
        "{SHOP}\nbackend cache\n  option httpchk GET /h?token=hunter1\n  tcp-check send AUTH\\ hunter2\n"
    ))?;
    let rule = |key: &str| format!("http-request deny unless {{ hdr(x-key) {key} }}");
    site.replace_in_file(
        "  default_backend",
        &format!("  {}\n  default_backend", rule("hunter3")),
    )?;
    let options = match site.bed.api_version() >= (3, 0) {
        true => "options = { metadata = sensitive(jsonencode({ k = \"a<b>hunter5\" })) }",
        false => "",
    };
    let hcl = group("k", &format!("text = sensitive(\"{}\")", rule("hunter4")))
        + "import {\n to = haproxy_rules.k\n id = \"frontend/www/k/*,text\"\n}\n"
        + "resource \"haproxy_backend\" \"cache\" { name = \"cache\" }\n"
        + &server("m", 9, options);
    site.tf.write(hcl)?;
    let output = preview(&site.bed.url(), &plan_json(&site.tf)?, &[])?.text;
    assert_contains(&output, &["- http-request", "+ server", "already exists"]);
    assert!(!output.contains("hunter"), "{output}");
    Ok(())
}

#[test]
fn it_lists_a_certificate_whose_key_is_write_only() -> Result<()> {
    real_api_only!();
    cli_with!(WriteOnly);
    let site = Site::start(SHOP)?;
    let pair = rcgen::generate_simple_self_signed(["shop.example.com".to_owned()])?;
    site.tf.write(format!(
        "resource \"haproxy_certificate\" \"c\" {{\n name = \"c.pem\"\n certificate = {:?}\n private_key_wo = {:?}\n}}\n",
        pair.cert.pem(),
        pair.signing_key.serialize_pem()
    ))?;
    let output = preview(&site.bed.url(), &plan_json(&site.tf)?, &[])?;
    assert_contains(
        &output.text,
        &["haproxy_certificate.c creates the certificate"],
    );
    assert_eq!(output.code, 0, "{}", output.text);
    Ok(())
}
