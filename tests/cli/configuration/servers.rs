//! The servers of a text go the way of a pool's.

use std::time::{Duration, Instant};

use super::*;

#[test]
fn changes_to_servers_alone_need_no_reload() -> Result<()> {
    real_api_only!();
    let site = empty_site()?;
    let [a, b] = [Machine::start("a")?, Machine::start("b")?];
    let hcl = |shop: &str, other: &str| {
        configuration(
            &format!("{}backend other\n{other}", edge(&site.bed, "", shop)),
            "",
        )
    };
    let [x, y] = [line("x", a.port(), ""), line("y", a.port(), "")];
    let two = line("a", a.port(), "") + &line("b", a.port(), "");
    site.apply(hcl(&two, &format!("{x}{y}")))?;

    let weighted = format!(
        "  server a 127.0.0.1:{} weight 7 check inter 100ms\n",
        a.port()
    );
    site.assert_weights_change(hcl(
        &(weighted + &line("b", a.port(), "disabled")),
        &format!("{x}{y}"),
    ));
    assert_eq!(
        [site.stat("a", "weight")?, site.stat("b", "status")?],
        ["7", "MAINT"]
    );
    assert_eq!(
        site.reloads_for(hcl(&line("a", b.port(), "weight 7"), &y))?,
        0
    );
    assert_eq!(site.visit()?, "b");
    assert_eq!(
        [site.running("shop")?.len(), site.running("other")?.len()],
        [1, 1]
    );
    site.assert_plan(&[]);

    // A new server takes the place that the text gives it, which decides who is first.
    let first = format!(
        "  balance first\n{}{}",
        line("z", a.port(), ""),
        line("a", b.port(), "weight 7")
    );
    site.apply(hcl(&first, &y))?;
    assert_eq!(site.visit()?, "a");
    Ok(())
}

#[test]
fn a_mixed_change_waits_for_health_and_then_drains() -> Result<()> {
    real_api_only!();
    let site = empty_site()?;
    let [old, new] = [Machine::start("old")?, Machine::start("new")?];
    let hcl = |rules, server: String, more: &str| {
        configuration(
            &edge(&site.bed, rules, &server),
            &format!("drain_timeout = \"3s\"\n{more}"),
        )
    };
    let (port, waits) = (site.bed.port(1), "wait_for_healthy_timeout = \"1s\"");
    // A true guard would come in the same commit as the new server, and not after it.
    let deny = "  http-request set-var(txn.path) path\n  \
                http-response set-status 403 if { var(txn.path) -m str /admin }";
    site.apply(hcl("", line("old", old.port(), ""), ""))?;

    // The rest of the change must not be live at any time, since the new server never is healthy.
    let answers = answers_during(port, &["/admin"], || {
        let output = site.refused(hcl(deny, line("new", DEAD, ""), waits))?;
        assert_contains(&output, &["was not healthy"]);
        Ok(())
    })?;
    assert_eq!(answers, ["/admin old"]);
    let output = site.refused(hcl(deny, line("new", DEAD, ""), ""))?;
    assert_contains(&output, &["Server is still needed"]);
    assert_eq!(http_get(port, "/admin")?, (200, "old".into()));
    assert_eq!(Vec::from_iter(site.running("shop")?), ["old"]);

    let slow = std::thread::spawn(move || (http_get(port, "/slow?ms=2500"), Instant::now()));
    let load = Load::start(port, &["/"], 2);
    site.apply(hcl(deny, line("new", new.port(), ""), waits))?;
    let applied_at = Instant::now();
    old.stop();
    let (answer, answered_at) = slow.join().unwrap();
    assert_eq!((answer?, load.stop().failed), ((200, "old".into()), vec![]));
    assert!(answered_at < applied_at);
    assert_eq!(
        (site.visit()?, http_get(port, "/admin")?.0),
        ("new".into(), 403)
    );
    assert!(!site.bed.file()?.contains("terraform_pending"));
    site.assert_plan(&[]);
    Ok(())
}

#[test]
fn a_route_turns_only_to_a_healthy_backend() -> Result<()> {
    real_api_only!();
    let site = empty_site()?;
    let [blue, green] = [Machine::start("blue")?, Machine::start("green")?];
    let hcl = |name: &str, port| {
        let text = edge(&site.bed, "", &line("s", port, "")).replace("shop", name);
        configuration(&text, "drain_timeout = \"2s\"")
    };
    let port = site.bed.port(1);
    site.apply(hcl("blue", blue.port()))?;
    let answers = answers_during(port, &["/"], || {
        assert_contains(&site.refused(hcl("green", DEAD))?, &["no healthy server"]);
        assert!(site.running("green")?.is_empty());
        let slow = std::thread::spawn(move || http_get(port, "/slow?ms=2000"));
        site.apply(hcl("green", green.port()))?;
        blue.stop();
        assert_eq!(slow.join().unwrap()?.0, 200);
        Ok(())
    })?;
    assert_eq!(answers, ["/ blue", "/ green"]);
    site.assert_plan(&[]);
    Ok(())
}

#[test]
fn stages_that_haproxy_refuses_apart_are_made_at_once() -> Result<()> {
    real_api_only!();
    let (site, a) = (empty_site()?, Machine::start("a")?);
    let hcl = |name| {
        configuration(
            &edge(&site.bed, "", &line(name, a.port(), "id 1")),
            "drain_timeout = \"2s\"",
        )
    };
    site.apply(hcl("old"))?;
    site.apply(hcl("new"))?;
    assert_eq!(Vec::from_iter(site.running("shop")?), ["new"]);
    Ok(())
}

#[test]
fn the_next_apply_finishes_what_a_killed_one_began() -> Result<()> {
    real_api_only!();
    let (site, a) = (empty_site()?, Machine::start("a")?);
    let hcl = |rules, lines: &str| {
        configuration(
            &edge(&site.bed, rules, lines),
            "wait_for_healthy_timeout = \"1m\"",
        )
    };
    let first = line("a", a.port(), "");
    site.apply(hcl("", &first))?;
    let more = format!(
        "{first}{}backend more\n{}",
        line("b", DEAD, ""),
        line("c", DEAD, "")
    );
    site.tf
        .write(hcl("  http-request deny if { path /admin }", &more))?;
    let cli = spawn(&site.tf, &["apply", "-auto-approve"])?;
    wait_until("the servers run", || {
        site.running("more").is_ok_and(|it| !it.is_empty())
    });
    std::thread::sleep(Duration::from_millis(300));
    kill(cli)?;

    site.apply(hcl("", &first))?;
    assert_eq!(Vec::from_iter(site.running("shop")?), ["a"]);
    assert!(site.running("more")?.is_empty());
    site.assert_plan(&[]);
    Ok(())
}

#[test]
fn a_check_that_comes_with_a_new_default_server_line_is_waited_for() -> Result<()> {
    real_api_only!();
    let (site, a) = (empty_site()?, Machine::start("a")?);
    let waits = "wait_for_healthy_timeout = \"1s\"";
    let hcl = |lines: &str| configuration(&edge(&site.bed, "", lines), waits);
    let first = line("a", a.port(), "");
    let with_second = |port| {
        hcl(&format!(
            "  default-server check inter 100ms\n{first}  server b 127.0.0.1:{port}"
        ))
    };
    site.apply(hcl(&first))?;
    assert_contains(&site.refused(with_second(DEAD))?, &["was not healthy"]);
    let output = site.apply(with_second(a.port()))?;
    assert!(!output.contains("no health check"), "{output}");
    assert_eq!(
        site.stat("b", "check_status")?.trim_start_matches("* "),
        "L4OK"
    );
    Ok(())
}
