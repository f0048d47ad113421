//! Creating, changing, importing and destroying a text, and its drift.

use super::*;

#[test]
fn a_text_is_created_changed_repaired_and_destroyed() -> Result<()> {
    real_api_only!();
    let (site, a) = (empty_site()?, Machine::start("a")?);
    let text = |rules: &str| edge(&site.bed, rules, &line("a", a.port(), "rise 2 fall 3"));
    let status = |path| Ok::<_, anyhow::Error>(http_get(site.bed.port(1), path)?.0);
    site.apply(configuration(&text(""), ""))?;
    assert_eq!(site.visit()?, "a");
    site.assert_plan(&[]);

    let guarded = text("  # no entry\n  http-request deny if { path /admin }");
    let hcl = configuration(&guarded, "");
    site.assert_one_reload(&hcl);
    assert_eq!(status("/admin")?, 403);
    for respelled in [
        guarded.replace("no entry", "staff only"),
        format!(
            "\u{feff}{}",
            guarded.replace('\n', "\r\n").replace("  ", "\t")
        ),
    ] {
        site.tf.write(configuration(&respelled, ""))?;
        site.assert_plan(&[]);
    }

    site.tf.write(&hcl)?;
    for (from, to, shown) in [
        (
            "/admin",
            "/other",
            "-           http-request deny if { path /other }",
        ),
        ("rise 2 fall 3", "rise 3 fall 2", "rise 3 fall 2"),
        (
            "  default_backend",
            "  stats auth ops:hunter2\n  default_backend",
            "stats auth (sensitive)",
        ),
    ] {
        site.replace_in_file(from, to)?;
        let output = site.apply(&hcl)?;
        assert_contains(
            &output,
            &[shown.trim_start_matches(['-', ' ']), "1 changed"],
        );
        assert!(!output.contains("hunter2"), "{output}");
        assert_eq!([status("/admin")?, status("/other")?], [403, 200]);
        assert_eq!(site.stat("a", "check_rise")?, "2");
    }
    site.assert_plan(&[]);
    site.apply(configuration(&guarded, "drain_timeout = \"0s\""))?;
    site.tf.destroy()?;
    assert!(site.running("shop")?.is_empty() && site.visit().is_err());
    site.assert_settled();
    Ok(())
}

#[test]
fn lines_that_the_api_would_alter_keep_their_meaning() -> Result<()> {
    real_api_only!();
    let (site, a) = (empty_site()?, Machine::start("a")?);
    let rules = "  acl staff path /staff
  .if defined(NEVER)
  http-request deny
  .else
  http-request deny deny_status 429 if staff
  .endif
  http-request allow
  option httplog
  log-format %ci
  stats uri /stats
  stats auth ops:left:right";
    let servers = format!(
        "{}  default-server weight 20\n{}",
        line("a", a.port(), ""),
        line("b", a.port(), "")
    );
    let more = format!(
        ".if defined(NEVER)\nlisten never\n  bind 127.0.0.1:{}\n.endif\n\
         userlist staff\n.if defined(NEVER)\n  user a insecure-password a\n.endif\n",
        site.bed.port(2)
    );
    let hcl = configuration(
        &(edge(&site.bed, rules, &servers) + &more),
        "drain_timeout = \"0s\"",
    );
    site.apply(&hcl)?;
    // Another owner's change has the API parse and print the file once more.
    site.apply(hcl + &server("theirs", a.port(), ""))?;
    site.assert_plan(&[]);

    let port = site.bed.port(1);
    assert_eq!(
        [http_get(port, "/")?.0, http_get(port, "/staff")?.0],
        [200, 429]
    );
    // This is ops:left:right.
    let login = "Authorization: Basic b3BzOmxlZnQ6cmlnaHQ=\r\n";
    assert_contains(&exchange(port, "/stats", login)?, &["200 OK"]);
    assert_eq!(
        [site.stat("a", "weight")?, site.stat("b", "weight")?],
        ["1", "20"]
    );
    assert!(http_get(site.bed.port(2), "/").is_err());
    let file = site.bed.file()?;
    assert!(
        file.find("option httplog") < file.find("log-format %ci"),
        "{file}"
    );
    let bind = file.find("  bind ").unwrap();
    assert!(bind < file.find("BEGIN\n  acl staff").unwrap(), "{file}");
    site.apply("")?;
    assert!(!site.bed.file()?.contains("terraform_verbatim"));
    Ok(())
}

#[test]
fn a_line_with_the_same_words_in_another_form_is_a_change() -> Result<()> {
    real_api_only!();
    let site = empty_site()?;
    for (value, sent) in [
        ("a \"$UNSET\"x", "a: x"),
        ("a '$UNSET'x", "a: $UNSETx"),
        ("a 1s", "a: 1s"),
        ("a 1000", "a: 1000"),
        ("a b", "a: b"),
        ("b a", "b: a"),
    ] {
        let rules = format!(
            "  http-request return status 200 content-type text/plain string ok hdr {value}"
        );
        site.apply(configuration(&edge(&site.bed, &rules, ""), ""))?;
        assert_contains(&exchange(site.bed.port(1), "/", "")?, &[sent]);
    }
    Ok(())
}

#[test]
fn a_rename_is_one_commit_and_loses_no_request() -> Result<()> {
    real_api_only!();
    let (site, a) = (empty_site()?, Machine::start("a")?);
    let text = edge(&site.bed, "", &line("a", a.port(), ""));
    site.apply(configuration(&text, ""))?;
    let version = site.bed.api().version()?;
    let answers = answers_during(site.bed.port(1), &["/"], || {
        site.assert_one_reload(configuration(&text.replace("shop", "store"), ""));
        Ok(())
    })?;
    assert_eq!(answers, ["/ a"]);
    assert!(site.running("shop")?.is_empty() && site.running("store")?.contains("a"));
    // A reload under traffic leaves a note in the file, which is a version of its own.
    assert!(site.bed.api().version()? <= version + 2);
    site.assert_plan(&[]);
    Ok(())
}

#[test]
fn many_backends_are_one_reload_and_a_plan_prints_one() -> Result<()> {
    real_api_only!();
    let (site, count) = (empty_site()?, setting("HAPROXY_TEXT_BACKENDS", 500)?);
    let hcl = |weight: u64| {
        let section = |n: u64| {
            let weight = if n == 7 { weight } else { 1 };
            let servers = (2..=5).map(|it| format!("server s{it} 127.0.0.1:9\n"));
            let settings = "mode http\nbalance leastconn\ntimeout server 20s\nretries 2";
            let text = format!("{settings}\nserver s1 127.0.0.1:9 weight {weight}\n");
            (
                format!("backend b{n}"),
                json!(text + &String::from_iter(servers)),
            )
        };
        let sections = Value::from_iter((0..count).map(section));
        format!(
            "resource \"haproxy_configuration\" \"edge\" {{\n name = \"edge\"\n sections = {sections}\n}}\n"
        )
    };
    site.assert_one_reload(hcl(1));
    assert_eq!(site.running(&format!("b{}", count - 1))?.len(), 5);
    site.assert_weights_change(hcl(2));
    site.replace_in_file("weight 2", "weight 3")?;
    let output = site.apply(hcl(2))?;
    let hidden = format!("{} unchanged elements hidden", count - 1);
    assert_contains(&output, &["weight 3", &hidden]);
    assert_eq!(site.bed.servers("b7")?["s1"]["weight"], "2");
    site.assert_plan(&[]);
    Ok(())
}

#[test]
fn some_sections_are_imported_by_their_names() -> Result<()> {
    real_api_only!();
    let stats = "listen stats\n  stats enable\n";
    let site = Site::start(&format!("{SHOP}{stats}"))?;
    site.tf.write(configuration(
        &format!("{stats}backend shop\n balance roundrobin"),
        "",
    ))?;
    for (id, phrase) in [
        ("edge", "Invalid import id"),
        ("edge/backend:shoq", "\"shop\""),
    ] {
        assert_contains(&failure(&site.tf, &["import", ADDRESS, id])?, &[phrase]);
    }
    let import = site
        .tf
        .run(&["import", ADDRESS, "edge/backend:shop,listen:stats"])?;
    assert_eq!(import.code, 0, "{}", import.text);
    site.assert_plan(&[]);
    site.apply(configuration("backend shop\n server a 127.0.0.1:9", ""))?;
    assert!(site.running("shop")?.contains("a"));
    assert!(!site.bed.command("show stat")?.contains("\nstats,"));
    Ok(())
}
