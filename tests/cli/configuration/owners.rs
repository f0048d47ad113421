//! A text beside other owners' lines, and beside what the API needs.

use super::*;

/// A group in `www` that answers `/<name>` with this status.
fn group(name: &str, status: u16, more: &str) -> String {
    format!(
        "resource \"haproxy_rules\" \"{name}\" {{\n name = \"{name}\"\n parent_name = \"www\"\n {more}\n \
         text = \"http-request deny deny_status {status} if {{ path_beg /{name} }}\"\n depends_on = [{ADDRESS}]\n}}\n"
    )
}

#[test]
fn other_owners_lines_stay_in_their_places() -> Result<()> {
    real_api_only!();
    let (site, a) = (empty_site()?, Machine::start("a")?);
    let theirs = [
        server("theirs", a.port(), &format!("depends_on = [{ADDRESS}]")),
        group("early", 401, "priority = -1"),
        group("late", 405, ""),
    ];
    let hcl = |rules: &str| {
        configuration(&edge(&site.bed, rules, "  balance first"), "") + &theirs.concat()
    };
    let statuses =
        || ["/early", "/late/x", "/late", "/"].map(|it| http_get(site.bed.port(1), it).unwrap().0);
    site.apply(hcl(""))?;
    assert_eq!(statuses(), [401, 405, 405, 200]);

    let own = "  http-request deny if { path /early /late/x }";
    site.apply(hcl(own))?;
    assert_eq!(statuses(), [401, 403, 405, 200]);
    // The whole list now moves into the verbatim block, and the groups with it.
    site.apply(hcl(&format!(
        ".if defined(NEVER)\n http-request allow\n.endif\n{own}"
    )))?;
    assert_eq!(statuses(), [401, 403, 405, 200]);
    site.assert_plan(&[]);
    site.apply(hcl(own))?;
    assert!(!site.bed.file()?.contains("config-snippet"));

    site.replace_in_file(
        "  default_backend",
        "  http-request deny if { path /hand }\n  default_backend",
    )?;
    site.assert_plan(&[]);
    let before = site.bed.file()?;
    let with_theirs = |text: &str| configuration(text, "") + &theirs.concat();
    let late_defaults = format!("{}  default-server weight 9", line("a", a.port(), ""));
    for (hcl, phrases) in [
        (
            hcl(".if defined(NEVER)\n http-request allow\n.endif"),
            ["stored verbatim", "line 1"],
        ),
        (
            with_theirs(&edge(&site.bed, own, &line("theirs", DEAD, ""))),
            ["already exists", "line 7"],
        ),
        (
            with_theirs(&edge(&site.bed, own, &late_defaults)),
            ["would inherit", "\"theirs\""],
        ),
        (
            with_theirs(&format!(
                "frontend www\n bind 127.0.0.1:{}",
                site.bed.port(1)
            )),
            ["is not empty", "server \"theirs\""],
        ),
    ] {
        assert_contains(&site.refused(hcl)?, &phrases);
        assert_eq!(site.bed.file()?, before);
    }
    assert_eq!(site.visit()?, "a");
    Ok(())
}

#[test]
fn the_apis_socket_keeps_its_level() -> Result<()> {
    real_api_only!();
    let site = empty_site()?;
    let before = site.bed.file()?;
    let admin = before.lines().find(|it| it.contains("stats socket"));
    let admin = admin.unwrap();
    let user = admin.replace("level admin", "level user");
    // HAProxy binds both lines of the second text, and the later one gets the path.
    for sockets in [user.clone(), format!("{admin}\n{user}")] {
        let output = site.refused(configuration(&format!("global\n{sockets}"), ""))?;
        assert_contains(&output, &["takes `level admin`"]);
        assert_eq!(site.bed.file()?, before);
    }
    Ok(())
}

#[test]
fn global_is_owned_by_directive() -> Result<()> {
    real_api_only!();
    let site = empty_site()?;
    let info = || site.bed.command("show info").unwrap();
    let socket = format!(
        "stats socket {}/own.sock level user",
        site.bed.dir().display()
    );
    site.apply(configuration(
        &format!("global\n node edge1\n {socket}"),
        "",
    ))?;
    assert_contains(&info(), &["node: edge1", "Maxconn: 2000"]);
    site.replace_in_file("maxconn 2000", "maxconn 1000")?;
    site.assert_plan(&[]);
    site.replace_in_file("node edge1", "node other")?;
    site.assert_plan(&[(ADDRESS, "update")]);
    site.apply(configuration("global\n maxconn 500", ""))?;
    assert_contains(&info(), &["Maxconn: 500"]);
    assert!(!info().contains("node: other") && !site.bed.file()?.contains("own.sock"));
    Ok(())
}

#[test]
fn exclusive_removes_all_but_what_the_api_needs() -> Result<()> {
    real_api_only!();
    let a = Machine::start("a")?;
    let others =
        format!("{SHOP}  server theirs 127.0.0.1:9\n  stats auth ops:hunter2\nbackend stray\n");
    let site = Site::with(Options::with(&others).under(&[Setup::UsersInFile]))?;
    let text = format!(
        "defaults\n mode http\n timeout connect 1s\n{}",
        edge(&site.bed, "", &line("a", a.port(), ""))
    );
    let output = site.refused(configuration(&text, ""))?;
    assert_contains(&output, &["already exists", "line 4"]);

    let hcl = configuration(&text, "exclusive = true\n drain_timeout = \"0s\"");
    let output = site.apply(&hcl)?;
    assert_contains(
        &output,
        &[
            "backend \"stray\"",
            "server theirs",
            "maxconn 2000",
            "defaults \"base\"",
        ],
    );
    assert!(!output.contains("hunter2"));
    assert_eq!(
        (site.visit()?, site.running("shop")?.len()),
        ("a".into(), 1)
    );
    site.assert_plan(&[]);

    let added =
        "userlist u\n user x insecure-password hunter2\ndefaults zz\nbackend stray\nbackend shop";
    site.replace_in_file("backend shop from", &format!("{added} from"))?;
    let output = site.apply(&hcl)?;
    assert_contains(&output, &["backend stray", "(sensitive)"]);
    assert!(!output.contains("hunter2") && !site.bed.command("show stat")?.contains("stray"));

    site.tf.destroy()?;
    let file = site.bed.file()?;
    assert_contains(
        &file,
        &["stats socket", "userlist controller", "insecure-password"],
    );
    assert!(
        !file.contains("frontend") && !file.contains("maxconn"),
        "{file}"
    );
    site.bed.stop_api()?;
    site.bed.start_api()?;
    site.apply(&hcl)?;
    assert_eq!(site.visit()?, "a");
    Ok(())
}

#[test]
fn lines_pass_between_a_text_and_other_resources() -> Result<()> {
    real_api_only!();
    let (site, a) = (empty_site()?, Machine::start("a")?);
    let text = |lines: &str| {
        format!(
            "global\n node edge1\n{}",
            edge(&site.bed, "  http-request deny if { path /x }", lines)
        )
    };
    let own = format!("  server a 127.0.0.1:{}\n", a.port());
    site.apply(configuration(&text(&own), ""))?;
    let relabelled = configuration(&text(&own), "").replace("\" \"edge\"", "\" \"other\"");
    let answers = answers_during(site.bed.port(1), &["/", "/x"], || {
        for hcl in [
            configuration(&text(""), "") + &server("a", a.port(), ""),
            configuration(&text(&own), ""),
            relabelled,
        ] {
            assert_eq!(site.reloads_for(hcl)?, 0);
            site.assert_plan(&[]);
        }
        Ok(())
    })?;
    assert_eq!(answers, ["/ a", "/x 403"]);
    Ok(())
}

#[test]
fn a_section_is_retired_until_the_same_apply_takes_its_last_route() -> Result<()> {
    real_api_only!();
    let (site, a) = (empty_site()?, Machine::start("a")?);
    let hcl = |text_name: &str, route: &str| {
        let text = edge(
            &site.bed,
            "",
            &format!("backend {text_name}\n{}", line("a", a.port(), "")),
        );
        configuration(&text, "")
            + &format!(
                "resource \"haproxy_rules\" \"r\" {{\n name = \"r\"\n parent_name = \"www\"\n \
                 text = \"use_backend {route}\"\n depends_on = [{ADDRESS}]\n}}\n"
            )
    };
    site.apply(hcl("old", "old"))?;
    assert_contains(
        &site.refused(hcl("new", "old"))?,
        &["unable to find required use_backend"],
    );
    let answers = answers_during(site.bed.port(1), &["/"], || {
        site.apply(hcl("new", "new")).map(drop)
    })?;
    assert_eq!(answers, ["/ a"]);
    assert!(site.running("old")?.is_empty());
    site.assert_plan(&[]);
    Ok(())
}

#[test]
fn an_edited_rule_is_told_from_one_that_was_added_beside_it() -> Result<()> {
    real_api_only!();
    let site = empty_site()?;
    let rules =
        "  acl open path /ok\n  http-request allow if open\n  http-request deny if { path /admin }";
    let hcl = configuration(
        &edge(&site.bed, rules, "  http-request return status 404"),
        "",
    );
    site.apply(&hcl)?;
    site.replace_in_file(
        "acl open path /ok",
        "acl evil path /evil\n  acl open path /ok /admin",
    )?;
    site.replace_in_file(
        "http-request allow if open",
        "http-request deny if evil\n  http-request allow if open || { path /admin }",
    )?;
    site.apply(&hcl)?;
    let statuses = ["/ok", "/admin", "/evil"].map(|it| http_get(site.bed.port(1), it).unwrap().0);
    assert_eq!(statuses, [404, 403, 403]);
    site.assert_plan(&[]);
    Ok(())
}
