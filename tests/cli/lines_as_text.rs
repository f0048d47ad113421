//! `text` of `haproxy_rules`, `extra_lines` of a section, and the functions that go with them.

use crate::support::*;

fn group(name: &str, body: &str) -> String {
    format!(
        "resource \"haproxy_rules\" \"{name}\" {{\n name = \"{name}\"\n parent_name = \"www\"\n{body}\n}}\n"
    )
}

fn text(lines: &str) -> String {
    format!("text = <<-EOT\n{lines}\nEOT")
}

fn status(site: &Site, path: &str) -> Result<u16> {
    Ok(http_get(site.bed.port(1), path)?.0)
}

#[test]
fn a_text_group_serves_drifts_and_is_imported() -> Result<()> {
    real_api_only!();
    cli_with!(ImportBlocks);
    let site = Site::start(&format!(
        "{SHOP}userlist staff\n  user ops insecure-password x\n"
    ))?;
    let lines = "\t# Staff only.\r\n  acl staff path /staff\r\n\
                 http-request auth realm \"Staff only\" if staff !{ http_auth(staff) } # why\n\
                 redirect location /new code 301 if { path /old }\n\
                 tcp-request inspect-delay 5000\n\
                 http-request return status 200 content-type text/plain string \"$${NOWHERE-plain}\" if { path /v }";
    let hcl = group("shop", &text(lines));
    site.assert_one_reload(&hcl);
    assert_contains(
        &exchange(site.bed.port(1), "/staff", "")?,
        &["401", "realm=\"Staff only\""],
    );
    assert_eq!(status(&site, "/old")?, 301);
    assert_eq!(http_get(site.bed.port(1), "/v")?.1, "plain");
    site.tf.write(hcl.replace("# why", ""))?;
    site.assert_plan(&[]);

    site.replace_in_file("code 301", "code 302")?;
    let plan = site.tf.run(&["plan"])?.text;
    assert_contains(&plan, &["- redirect location /new code 302", "1 to change"]);
    site.tf.apply()?;
    assert_eq!(status(&site, "/old")?, 301);

    let output = site.refused(hcl.replace("if staff", "if { nofetch }"))?;
    if site.bed.api_version() >= (3, 0) {
        assert_contains(&output.to_lowercase(), &["line 3", "nofetch"]);
    }
    assert_eq!(status(&site, "/staff")?, 401);

    site.tf.run(&["state", "rm", "haproxy_rules.shop"])?;
    site.tf
        .write(hcl + "import {\n to = haproxy_rules.shop\n id = \"frontend/www/shop\"\n}\n")?;
    site.assert_plan(&[("haproxy_rules.shop", "import")]);
    site.tf.apply()?;
    site.apply("")?;
    assert_eq!([status(&site, "/old")?, status(&site, "/staff")?], [503; 2]);
    assert!(!site.bed.file()?.contains("terraform_rules"));
    Ok(())
}

#[test]
fn a_group_passes_between_lists_and_text_with_no_write() -> Result<()> {
    real_api_only!();
    let site = Site::start(SHOP)?;
    let typed = group(
        "shop",
        r#"acls = [{ name = "old", criterion = "path", value = "/old" }]
           http_request = [
             { type = "set-header", hdr_name = "X-Team", hdr_format = "the shop" },
             { type = "deny", deny_status = 429, cond_test = "{ path /busy }" },
             { type = "redirect", redir_type = "location", redir_value = "/new", redir_code = 301, cond_test = "old" },
           ]
           use_backend = [{ name = "shop", cond_test = "old" }]"#,
    );
    let lines = "use_backend shop if old\nacl old path /old\n\
                 http-request set-header X-Team \"the shop\"\n\
                 http-request deny status 429 if { path /busy }\n\
                 http-request redirect code 301 location /new if old";
    let written = group("shop", &text(lines));
    for (first, second) in [(&typed, &written), (&written, &typed)] {
        site.apply(first)?;
        let before = (site.bed.file()?, site.bed.reloads()?);
        for hcl in [second, first] {
            site.apply(hcl)?;
            assert_eq!((site.bed.file()?, site.bed.reloads()?), before);
            site.assert_plan(&[]);
        }
        assert_eq!(
            [status(&site, "/busy")?, status(&site, "/old")?],
            [429, 301]
        );
        site.apply("")?;
    }
    Ok(())
}

#[test]
fn text_groups_keep_the_order_of_an_apply() -> Result<()> {
    real_api_only!();
    let (site, one, two) = (
        Site::start(SHOP)?,
        Machine::start("one")?,
        Machine::start("two")?,
    );
    let open = group(
        "open",
        &format!("priority = 2\n{}", text("http-request allow")),
    );
    let route = |label: &str| {
        let line = format!("use_backend ${{haproxy_backend.{label}.name}} if {{ path /app }}");
        group("route", &text(&line))
    };
    let guard = |name: &str, body: &str| group(name, &format!("priority = 1\n{body}"));
    let old_guard = guard("old", &text("http-request deny if { path /secret }"));
    // The new backend has another machine, so the old server must outlast the route.
    let create_first = "lifecycle { create_before_destroy = true }\ndrain_timeout";
    let first = service("one", "one", one.port()).replace("drain_timeout", create_first);
    site.apply(format!("{open}{old_guard}{}{first}", route("one")))?;

    // The route turns to a new backend, the old one goes, and the guard passes to a typed group.
    let typed = "http_request = [{ type = \"deny\", cond_test = \"{ path /secret }\" }]";
    let hcl = open + &route("two") + &service("two", "two", two.port());
    let paths = ["/app", "/secret"];
    let answers = answers_during(site.bed.port(1), &paths, || {
        site.apply(hcl.clone() + &guard("old", "text = \"\"") + &guard("new", typed))?;
        // The guard goes back, to a group of text that is made after the typed one is destroyed.
        site.apply(hcl.clone() + &old_guard.replace("old", "last"))
            .map(drop)
    })?;
    assert_eq!(answers, ["/app one", "/app two", "/secret 403"]);
    let file = site.bed.file()?;
    assert!(
        !file.contains("backend one") && !file.contains("retired"),
        "{file}"
    );
    site.assert_plan(&[]);
    Ok(())
}

fn backend(name: &str, body: &str) -> String {
    format!("resource \"haproxy_backend\" \"b\" {{\n name = \"{name}\"\n{body}\n}}\n")
}

#[test]
fn extra_lines_are_owned_beside_the_attributes() -> Result<()> {
    real_api_only!();
    cli_with!(ImportBlocks);
    let site =
        Site::start("frontend www\n  bind 127.0.0.1:{port}\n  use_backend %[req.hdr(To)]\n")?;
    let page = |name: &str| exchange(site.bed.port(1), "/s;csv", &format!("To: {name}\r\n"));
    let stats = "stats_options = { stats_enable = true, stats_uri_prefix = \"/s\" }";
    let scoped = backend("b", &format!("{stats}\nextra_lines = [\"stats scope .\"]"));
    site.assert_one_reload(&scoped);
    assert!(page("b")?.contains("\nb,BACKEND") && !page("b")?.contains("\nwww,"));

    site.tf.run(&["state", "rm", "haproxy_backend.b"])?;
    site.tf
        .write(scoped.clone() + "import {\n to = haproxy_backend.b\n id = \"b\"\n}\n")?;
    site.assert_plan(&[("haproxy_backend.b", "import")]);
    site.tf.apply()?;

    // Another owner's line of the same directive stays, and ours comes back.
    site.replace_in_file("stats scope .", "stats scope www")?;
    site.assert_plan(&[("haproxy_backend.b", "update")]);
    site.apply(&scoped)?;
    assert_contains(&page("b")?, &["\nb,BACKEND", "\nwww,"]);

    // A setting passes to its attribute and back, the second time together with a rename.
    let limit = |name: &str| -> Result<String> {
        let row = page(name)?
            .lines()
            .find(|it| it.starts_with(&format!("{name},BACKEND")))
            .map(str::to_owned);
        Ok(row
            .unwrap_or_default()
            .split(',')
            .nth(6)
            .unwrap_or_default()
            .to_owned())
    };
    for (name, body, expected) in [
        (
            "b",
            "extra_lines = [\"stats scope .\", \"\\tfullconn 71 # why\"]",
            "71",
        ),
        (
            "b",
            "extra_lines = [\"stats scope .\"]\nfullconn = 71",
            "71",
        ),
        (
            "c",
            "extra_lines = [\"stats scope .\", \"fullconn 72\"]",
            "72",
        ),
    ] {
        site.apply(backend(name, &format!("{stats}\n{body}")))?;
        assert_eq!(limit(name)?, expected);
        site.assert_plan(&[]);
    }
    site.apply(backend("c", stats))?;
    assert!(!page("c")?.contains("\nc,BACKEND") && !site.bed.file()?.contains("fullconn"));
    Ok(())
}

#[test]
fn extra_lines_keep_passwords_and_the_apis_socket() -> Result<()> {
    real_api_only!();
    let site = Site::start("")?;
    let global = |lines: &str| {
        format!("resource \"haproxy_global\" \"g\" {{\n extra_lines = [{lines}]\n}}\n")
    };
    let socket = site
        .bed
        .file()?
        .lines()
        .find(|it| it.contains("stats socket"))
        .map(|it| json!(it));
    let auth = |password: &str| {
        backend(
            "b",
            &format!("extra_lines = [sensitive(\"stats auth ops:{password}\")]"),
        )
    };
    site.apply(global(&format!("{}, \"node edge-1\"", socket.unwrap())) + &auth("hunter2"))?;
    assert_contains(&site.bed.command("show info")?, &["node: edge-1"]);
    site.assert_plan(&[]);

    site.apply(global("") + &auth("hunter3"))?;
    assert!(!site.bed.command("show info")?.contains("edge-1"));
    assert_eq!(site.bed.file()?.matches("stats auth").count(), 1);
    Ok(())
}

#[test]
fn lines_that_the_api_would_alter_are_stored_verbatim() -> Result<()> {
    real_api_only!();
    let site =
        Site::start("frontend www\n  bind 127.0.0.1:{port}\n  use_backend %[req.hdr(To)]\n")?;
    // The API moves a rule that it cannot read to the end, and cuts a password at its colon.
    let moved = |target: &str| {
        let lines = format!(
            "acl old path /old\nhttp-request redirect prefix {target} drop-query if old\nhttp-request deny if old"
        );
        group("moved", &format!("priority = 1\n{}", text(&lines)))
    };
    let later = group(
        "later",
        "priority = 2\nhttp_request = [{ type = \"deny\", cond_test = \"{ path /old /x }\" }]",
    );
    let page = |password: &str| {
        backend(
            "b",
            &format!("extra_lines = [\"stats uri /s\", \"stats auth ops:{password}\"]"),
        )
    };
    let login = |encoded: &str| {
        exchange(
            site.bed.port(1),
            "/s",
            &format!("To: b\r\nAuthorization: Basic {encoded}\r\n"),
        )
    };
    for (target, password, encoded) in
        [("/a", "l:r", "b3BzOmw6cg=="), ("/b", "l:s", "b3BzOmw6cw==")]
    {
        site.apply(moved(target) + &later + &page(password))?;
        site.assert_plan(&[]);
        let location = format!("location: {target}/old\r\n");
        assert_contains(
            &exchange(site.bed.port(1), "/old?q", "")?,
            &[" 302", &location],
        );
        assert_eq!(status(&site, "/x")?, 403);
        assert_contains(&login(encoded)?, &["HTTP/1.1 200"]);
        assert_contains(&login("b3BzOmw=")?, &["HTTP/1.1 401"]);
    }
    site.apply(later + &backend("b", ""))?;
    assert_eq!(status(&site, "/old")?, 403);
    site.apply("")?;

    // Another owner's rule with no mark cannot be moved.
    site.replace_in_file(
        "  use_backend",
        "  http-request set-header A a\n  use_backend",
    )?;
    assert_contains(&site.refused(moved("/a"))?, &["must be stored verbatim"]);
    assert_eq!(status(&site, "/old")?, 503);
    Ok(())
}

#[test]
fn bad_lines_are_refused_at_their_attribute() -> Result<()> {
    cli_with!(Functions);
    let tf = workspace("http://127.0.0.1:9")?;
    let long = format!("text = \"acl a path {}\"", "a".repeat(60_000));
    let groups = [
        (
            text("acl a path /a\n\ntimeout client 1s"),
            "Line 3 is no ACL or rule",
        ),
        (text("backend b"), "Line 1 starts a section"),
        (
            text("\nacl a path 'hunter2"),
            "Line 2 has an unmatched quote",
        ),
        (
            text(".if defined(A)\n.endif"),
            "Line 1 has a directive such as `.if`",
        ),
        (
            text("use-server a if b"),
            "Line 1 has `use-server`, which belongs in a backend",
        ),
        ("text = \"acl a path \\u0000\"".into(), "Line 1 has a NUL"),
        (long, "Line 1 is too long"),
        (
            "text = \"\"\nacls = []".into(),
            "`acls` cannot be set beside `text`",
        ),
    ];
    let lines = [
        ("\"server a h:1\"", "`extra_lines[0]` is a `server` line"),
        (
            "\"retries 1\\nmode tcp\"",
            "`extra_lines[0]` has more than one line",
        ),
        ("\"\", \"frontend f\"", "`extra_lines[1]` starts a section"),
        ("\"mode tcp\"", "`extra_lines[0]` sets what `mode` sets"),
        (
            "\"retries 1\", \"retries 2\"",
            "`extra_lines[0]` has no effect",
        ),
        ("null", "`extra_lines[0]` is null"),
    ];
    let (mut hcl, mut phrases) = (String::new(), Vec::new());
    for (at, (body, phrase)) in groups.iter().enumerate() {
        hcl += &group(&format!("g{at}"), body);
        phrases.push(*phrase);
    }
    for (at, (list, phrase)) in lines.into_iter().enumerate() {
        let body = format!("mode = \"http\"\nextra_lines = [{list}]");
        hcl += &backend("b", &body).replacen("\"b\"", &format!("\"b{at}\""), 1);
        phrases.push(phrase);
    }
    hcl += "output \"a\" { value = provider::haproxy::sections(\"backend a\\nbackend a\") }\n\
            output \"b\" { value = provider::haproxy::quote(\"\\u0000\") }\n";
    phrases.extend(["Line 2 starts the backend \"a\"", "it holds a NUL"]);
    tf.write(hcl)?;
    let output = failure(&tf, &["validate"])?;
    assert_contains(&output, &phrases);
    assert!(!output.contains("hunter2"), "{output}");
    Ok(())
}

#[test]
fn quoted_texts_reach_the_client_as_they_are() -> Result<()> {
    real_api_only!();
    cli_with!(Functions);
    let site = Site::start(SHOP)?;
    let mut texts = awkward_texts(30);
    let injected = "a\nhttp-request deny\r\n\tb\u{1}";
    texts.extend([injected, "50% %[src] %{+Q}o", "{", "unless"].map(str::to_owned));
    std::fs::write(site.tf.dir().join("texts.json"), json!(texts).to_string())?;
    let lines = "%{ for at, text in jsondecode(file(\"texts.json\")) }\n\
        http-request return status 200 content-type text/plain string ${provider::haproxy::quote(text)} if { path /plain${at} }\n\
        http-request return status 200 content-type text/plain lf-string ${provider::haproxy::quote_format(text)} if { path /format${at} }\n\
        %{ endfor }";
    let cut = "output \"cut\" { value = provider::haproxy::sections(\"global\\r\\n\\tdaemon\\r\\nbackend a\") }\n";
    site.apply(group("texts", &text(lines)) + cut)?;
    for (at, text) in texts.iter().enumerate() {
        for path in [format!("/plain{at}"), format!("/format{at}")] {
            assert_eq!(
                http_get(site.bed.port(1), &path)?,
                (200, text.clone()),
                "{path}"
            );
        }
    }
    site.assert_plan(&[]);
    let cut: Value = serde_json::from_str(&site.tf.run(&["output", "-json", "cut"])?.stdout)?;
    assert_eq!(
        cut,
        json!({"global": "global\n  daemon\n", "backend a": "backend a\n"})
    );
    Ok(())
}
