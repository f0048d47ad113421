//! The check at plan time: what it finds, where it points, and when it keeps quiet.

use super::support::*;

/// Leaves a test that needs HAProxy's reasons, which API 2.x does not pass on.
macro_rules! reasons_only {
    ($site:expr) => {
        if $site.bed.api_version().0 == 2 {
            return warns_of_the_resource_at_fault(&$site);
        }
    };
}

const SECTIONS: &str = r#"resource "haproxy_configuration" "edge" {
  name = "edge"
  text = <<-EOT
    backend one
      stats auth ops:hunter2

    backend two
      balance rondrobin
  EOT
}
"#;

fn typos() -> String {
    let second_rule = r#"http_request = [
        { type = "deny", cond_test = "{ path /fine }" },
        { type = "set-header", hdr_name = "X", hdr_format = "%[path,uper]" },
    ]"#;
    let text =
        "text = <<-EOT\n  # Ours\n  acl a path /a\n\n  http-request deny if a { pth /b }\nEOT";
    [
        deny("a", "{ pth_beg /a }"),
        deny("b", "{ path_reg ^(a }"),
        group("c", second_rule),
        group("d", text),
        SECTIONS.into(),
        deny("fine", "{ path_beg /a }"),
    ]
    .concat()
}

const TYPOS: [&[&str]; 5] = [
    &[
        "haproxy_configuration.edge",
        "line 5 of `text`",
        "balance only supports",
    ],
    &[
        "haproxy_rules.a",
        "`http_request[0].cond_test`",
        "'pth_beg'",
    ],
    &[
        "haproxy_rules.b",
        "`http_request[0].cond_test`",
        "regex '(not shown)' is invalid",
    ],
    &["haproxy_rules.c", "`http_request[1].hdr_format`", "'uper'"],
    &["haproxy_rules.d", "line 4 of `text`", "'pth'"],
];

fn warns_of_the_resource_at_fault(site: &Site) -> Result<()> {
    let hcl = deny("a", "{ pth_beg /a }") + &deny("b", "{ path /b }") + &deny("c", "{ path /c }");
    let expected = [
        "warning haproxy_rules.a The apply is likely to fail",
        "does not say why",
    ];
    assert_diagnostics(&diagnostics(&site.tf, hcl)?, &[&expected]);
    Ok(())
}

#[test]
fn a_typo_fails_the_plan_at_the_words_that_hold_it_and_never_a_destroy() -> Result<()> {
    real_api_only!();
    let site = Site::start(SHOP)?;
    site.apply(deny("a", "{ path /old }"))?;
    reasons_only!(site);
    let found = diagnostics(&site.tf, typos())?;
    assert_diagnostics(&found, &TYPOS);
    assert!(found.iter().all(|it| it.starts_with("error")), "{found:#?}");
    assert_eq!(http_get(site.bed.port(1), "/old")?.0, 403);

    // The rule beside one with an unknown value is checked all the same.
    let beside_unknown = r#"http_request = [
        { type = "deny", cond_test = "{ path -f ${haproxy_file.list.path} }" },
        { type = "deny", cond_test = "{ pth /a }" },
    ]"#;
    let others = r#"resource "haproxy_file" "list" {
                      name    = "list.txt"
                      content = "/a"
                    }
                    resource "haproxy_backend" "b" {
                      name        = "b"
                      extra_lines = ["retries 2", "timeout queue soon"]
                    }
                    "#;
    let hcl = group("a", beside_unknown)
        + others
        + &server("s", 9, "sni = \"strr(a)\"\nssl = true\nverify = \"none\"");
    assert_diagnostics(
        &diagnostics(&site.tf, hcl)?,
        &[
            &["error haproxy_backend.b", "`extra_lines[1]`"],
            &["error haproxy_rules.a", "`http_request[1].cond_test`"],
            &["error haproxy_server.s", "`sni`", "strr"],
        ],
    );

    let refresh = site.tf.run(&["refresh"])?;
    assert_eq!(refresh.code, 0, "{}", refresh.text);
    site.tf.destroy()?;
    assert_eq!(http_get(site.bed.port(1), "/old")?.0, 503);
    Ok(())
}

#[test]
fn without_the_check_a_plan_only_reads_and_the_apply_points_at_the_same_words() -> Result<()> {
    real_api_only!();
    let site = Site::start(SHOP)?;
    let hcl = "provider \"haproxy\" { check_at_plan = false }\n".to_owned() + &typos();
    assert_diagnostics(&diagnostics(&site.tf, hcl)?, &[]);
    assert!(site.proxy.requests().iter().all(|it| it.method == "GET"));

    let output = failure(&site.tf, &["apply", "-auto-approve"])?;
    TYPOS.iter().for_each(|it| assert_contains(&output, it));
    // The CLI quotes the source of the attribute, and not that of the block.
    assert_contains(
        &output,
        &[r#": http_request = [{ type = "deny", cond_test = "{ pth_beg /a }" }]"#],
    );
    assert!(!output.contains("haproxy.cfg."), "{output}");
    assert!(!output[output.find("Error:").unwrap()..].contains("hunter2"));
    assert_eq!(http_get(site.bed.port(1), "/a")?.0, 403);
    Ok(())
}

#[test]
fn a_missing_name_and_an_object_that_exists_are_warnings() -> Result<()> {
    real_api_only!();
    let site = Site::start(&SHOP.replace(
        "  default_backend",
        "  acl is_admin path /admin\n  default_backend",
    ))?;
    let orphan = r#"resource "terraform_data" "machine" {}
                    resource "haproxy_server" "web" {
                      name        = "web"
                      parent_name = "shpo"
                      address     = terraform_data.machine.id
                    }
                    resource "haproxy_backend" "shop" { name = "shop" }
                    resource "haproxy_map_entry" "e" {
                      map   = "hosts.map"
                      key   = "a"
                      value = "b"
                    }
                    "#;
    assert_diagnostics(
        &diagnostics(&site.tf, orphan)?,
        &[
            &[
                "warning haproxy_backend.shop The backend \"shop\" exists already",
                "If a resource that depends on this one gives it up",
                "import {",
            ],
            &["warning haproxy_map_entry.e HAProxy has no map \"hosts.map\""],
            &[
                "warning haproxy_server.web HAProxy has no backend \"shpo\"",
                "nearest names are \"shop\"",
            ],
        ],
    );
    assert!(site.proxy.requests().iter().all(|it| it.method == "GET"));

    reasons_only!(site);
    let hcl = [
        deny("a", "is_admn"),
        group(
            "b",
            "use_backend = [{ name = \"shoop\", cond_test = \"is_admin\" }]",
        ),
        deny("c", "{ src -f /nowhere/list.txt }"),
        deny("d", "{ lua.check -m bool }"),
        group("e", "text = \"http-request lua.act\""),
    ];
    assert_diagnostics(
        &diagnostics(&site.tf, hcl.concat())?,
        &[
            &[
                "warning haproxy_rules.a HAProxy has no ACL \"is_admn\"",
                "names are \"is_admin\"",
            ],
            &[
                "warning haproxy_rules.b HAProxy has no backend \"shoop\"",
                "\"shop\"",
                "`use_backend[0].name`",
            ],
            &["warning haproxy_rules.c HAProxy has no file \"/nowhere/list.txt\""],
            &["warning haproxy_rules.d HAProxy has no Lua function \"lua.check\""],
            &["warning haproxy_rules.e HAProxy has no Lua function \"lua.act\""],
        ],
    );
    Ok(())
}

#[test]
fn what_another_resource_of_the_plan_cures_raises_no_alarm() -> Result<()> {
    real_api_only!();
    cli_with!(DestroyPlans);
    let site = Site::start(SHOP)?;
    let hcl = |label: &str| {
        let named_as_text = r#"resource "haproxy_backend" "late" { name = "late" }
            resource "haproxy_userlist" "staff" { name = "staff" }
            resource "haproxy_user" "ann" {
              userlist = haproxy_userlist.staff.name
              username = "ann"
              password = "secret"
              secure_password = false
            }
            "#;
        let route = "use_backend = [{ name = \"late\", cond_test = \"{ path /late }\" }]";
        let many = servers("s", 25, "").replacen("\"s\"", &format!("\"{label}\""), 1);
        many + named_as_text + &group("route", route)
    };
    assert_diagnostics(&diagnostics(&site.tf, hcl("old"))?, &[]);
    site.proxy.clear();
    site.tf.apply()?;
    // The apply's own plan is checked, and its second plan of each change is not.
    let requests = site.proxy.requests();
    let mut since_commit = requests.iter().skip_while(|it| !is_commit(it));
    assert!(!since_commit.any(|it| it.target.contains("only_validate")));

    // The servers pass to another label, and there are more of them than Terraform has slots.
    assert_diagnostics(&diagnostics(&site.tf, hcl("new"))?, &[]);
    site.tf.write(hcl("old"))?;
    site.tf.run(&["taint", "haproxy_backend.late"])?;
    let output = site.tf.run(&["plan", "-replace=haproxy_rules.route"])?;
    assert!(
        output.text.contains("2 to destroy") && !output.text.contains("Warning"),
        "{}",
        output.text
    );
    Ok(())
}

#[test]
fn a_login_that_may_only_read_gets_one_warning() -> Result<()> {
    real_api_only!();
    let site = Site::start(SHOP)?;
    site.proxy.set_fault(|seen| {
        (seen.method != "GET").then(|| Fault::Answer {
            status: 403,
            content_type: "text/plain",
            body: "read only".into(),
        })
    });
    let groups: String = (0..25)
        .map(|n| deny(&format!("g{n}"), "{ path /a }"))
        .collect();
    let expected = ["The plan was not checked", "check_at_plan = false"];
    assert_diagnostics(&diagnostics(&site.tf, groups)?, &[&expected]);
    let requests = site.proxy.requests();
    assert_eq!(requests.iter().filter(|it| it.method != "GET").count(), 1);
    Ok(())
}

#[test]
fn no_message_of_a_plan_or_an_apply_repeats_a_sensitive_value() -> Result<()> {
    real_api_only!();
    let site = Site::start(SHOP)?;
    let cases = [
        ("set-header Authorization Bearer ", "Zq9hunter2X"),
        ("set-header X-Key open ", "sesame"),
        ("set-header X-Key a ", "\\\"Zq9'hunter2X\\\""),
        ("deny unless ", "Zq9hunter2X"),
        ("deny if { src ", "Zq9hunter2X }"),
        ("deny if { hdr(x) -m reg (", "sesame }"),
        ("set-header X-Key 100%", "sesame"),
        ("set-header X-Key a%[", "Zq9hunter2X]"),
    ];
    let mut hcl = String::new();
    for (n, (start, secret)) in cases.iter().enumerate() {
        hcl += &format!("variable \"s{n}\" {{\n default = \"{secret}\"\n sensitive = true\n}}\n");
        let text = format!("text = \"http-request {start}${{var.s{n}}}\"");
        hcl += &group(&format!("g{n}"), &text);
    }
    let found = diagnostics(&site.tf, &hcl)?;
    if site.bed.api_version().0 > 2 {
        assert_diagnostics(&found, &[&["(not shown)", "`text`"][..]; 8]);
        let warnings = found.iter().filter(|it| it.starts_with("warning"));
        assert_eq!(
            warnings.count(),
            1,
            "only an ACL may come later: {found:#?}"
        );
    }
    site.tf.env("HAPROXY_CHECK_AT_PLAN", "false");
    let applied = site.refused(&hcl)?;
    assert_eq!(applied.matches("Error:").count(), cases.len(), "{applied}");
    let all = found.concat() + &applied;
    for secret in ["Zq9", "hunter2X", "sesame"] {
        assert!(!all.contains(secret), "{all}");
    }
    Ok(())
}

#[test]
fn tls_to_a_server_without_a_ca_is_a_warning() -> Result<()> {
    real_api_only!();
    let site = Site::start(SHOP)?;
    let found = diagnostics(&site.tf, server("s", 9, "ssl = true"))?;
    assert_diagnostics(&found, &[&["warning haproxy_server.s", "likely to fail"]]);
    Ok(())
}
