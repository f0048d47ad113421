//! No stage of a change gives a machine a request that neither text gives it.

use super::*;

const WAITS: &str = "wait_for_healthy_timeout = \"20s\"\n drain_timeout = \"2s\"";

#[test]
fn backends_pass_their_names_on_in_one_commit() -> Result<()> {
    real_api_only!();
    let site = empty_site()?;
    let [shop, api] = [Machine::start("shop")?, Machine::start("api")?];
    let hcl = |[for_shop, for_api]: [&str; 2], servers: [&str; 2], more| {
        let text = format!(
            "frontend www\n bind 127.0.0.1:{}\n use_backend {for_api} if {{ path /api }}\n \
             default_backend {for_shop}\nbackend {for_shop}\n{}backend {for_api}\n{}",
            site.bed.port(1),
            line(servers[0], shop.port(), ""),
            line(servers[1], api.port(), "")
        );
        configuration(&text, more)
    };
    site.apply(hcl(["app", "api"], ["s", "a"], ""))?;
    let answers = answers_during(site.bed.port(1), &["/", "/api"], || {
        for hcl in [
            hcl(["shop", "app"], ["s", "a"], ""),
            hcl(["app", "shop"], ["a", "a"], WAITS),
            hcl(["shop", "app"], ["a", "a"], ""),
        ] {
            assert_eq!(site.reloads_for(hcl)?, 1);
        }
        Ok(())
    })?;
    assert_eq!(answers, ["/ shop", "/api api"]);
    site.assert_plan(&[]);
    Ok(())
}

#[test]
fn a_server_comes_and_goes_with_its_guard() -> Result<()> {
    real_api_only!();
    let site = empty_site()?;
    let [open, private] = [Machine::start("open")?, Machine::start("private")?];
    let deny = "  http-request deny if { path /admin }\n";
    let hcl = |rules, lines: &str| configuration(&edge(&site.bed, rules, lines), WAITS);
    let guarded = line("p", private.port(), "");
    site.apply(hcl("", ""))?;
    let answers = answers_during(site.bed.port(1), &["/admin"], || {
        for hcl in [
            hcl("", &format!("{deny}{guarded}")),
            hcl("", ""),
            hcl(deny, &guarded),
            hcl("", &line("o", open.port(), "")),
            hcl(deny, &line("o", private.port(), "")),
        ] {
            site.apply(hcl)?;
        }
        Ok(())
    })?;
    assert_eq!(answers, ["/admin 403", "/admin 503", "/admin open"]);
    assert_eq!(site.visit()?, "private");
    site.assert_plan(&[]);
    Ok(())
}

#[test]
fn a_removal_from_a_hash_ring_leaves_no_key_for_a_later_reload_to_move() -> Result<()> {
    real_api_only!();
    let site = empty_site()?;
    let machines = ["a", "b", "c"].map(|name| (name, Machine::start(name).unwrap()));
    let hcl = |from: usize| {
        let servers = machines[from..].iter();
        let servers = String::from_iter(servers.map(|(name, it)| line(name, it.port(), "")));
        let lines = format!("  balance uri\n  hash-type consistent\n{servers}");
        configuration(&edge(&site.bed, "", &lines), "drain_timeout = \"1s\"")
    };
    let ask = |n| http_get(site.bed.port(1), &format!("/page/{n}")).unwrap().1;
    site.apply(hcl(0))?;
    site.apply(hcl(1))?;
    let homes = Vec::from_iter((0..40).map(ask));
    site.bed.reload_by_hand()?;
    assert_eq!(Vec::from_iter((0..40).map(ask)), homes);
    Ok(())
}

#[test]
fn a_dead_server_that_goes_does_not_serve_when_its_default_check_goes_too() -> Result<()> {
    real_api_only!();
    let (site, machine) = (empty_site()?, Machine::start("m")?);
    let port = machine.port();
    let text = |lines: String| {
        configuration(
            &edge(&site.bed, "", &format!("  retries 0\n{lines}")),
            "drain_timeout = \"2s\"",
        )
    };
    site.apply(text(format!(
        "  default-server check inter 100ms\n  server a 127.0.0.1:{port}\n  server dead 127.0.0.1:{DEAD}\n"
    )))?;
    wait_until("it is down", || {
        site.stat("dead", "status").unwrap() == "DOWN"
    });
    let load = Load::start(site.bed.port(1), &["/"], 2);
    site.apply(text(line("a", port, "") + &line("new", port, "")))?;
    // A reload starts the dead server as up for an instant. In service, it would get every third request.
    let report = load.stop();
    assert!(report.failed.len() as u64 * 50 < report.ok, "{report:?}");
    assert_eq!(Vec::from_iter(site.running("shop")?), ["a", "new"]);
    Ok(())
}
