//! Other writers, refusals, failed reloads, lost replies, restarts and Ctrl-C.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use crate::support::*;

#[test]
fn two_states_and_a_third_client_lose_nothing() -> Result<()> {
    real_api_only!();
    let site = Site::with(Options {
        reload_delay: 1,
        ..Options::with(&format!("{SHOP}backend theirs\n"))
    })?;
    let second = workspace(&site.bed.url())?;
    site.tf.write(servers("a", 50, ""))?;
    second.write(servers("b", 50, ""))?;
    let (api, done) = (site.bed.api(), AtomicBool::new(false));
    let commit = |n: usize| -> Result<bool> {
        let started = api.request(
            "POST",
            &format!("transactions?version={}", api.version()?),
            None,
        )?;
        let Some(id) = serde_json::from_str::<Value>(&started.body)?["id"]
            .as_str()
            .map(str::to_owned)
        else {
            return Ok(false);
        };
        let path = api.children_path("backend", "theirs", "servers", None);
        let path = format!(
            "{path}{}transaction_id={id}",
            if path.contains('?') { '&' } else { '?' }
        );
        api.request(
            "POST",
            &path,
            Some(&json!({"name": format!("t{n}"), "address": "127.0.0.1"})),
        )?;
        let committed = api
            .request("PUT", &format!("transactions/{id}"), None)?
            .status
            == 202;
        api.request("DELETE", &format!("transactions/{id}"), None)?;
        Ok(committed)
    };
    let committed = std::thread::scope(|scope| {
        let third = scope.spawn(|| {
            let ticks = (0..600)
                .take_while(|_| !done.load(Ordering::Relaxed))
                .inspect(|_| std::thread::sleep(Duration::from_millis(200)));
            ticks.filter(|n| commit(*n).unwrap()).collect::<Vec<_>>()
        });
        let other = scope.spawn(|| second.apply());
        let results = [site.tf.apply(), other.join().unwrap()];
        let running = site.running("shop");
        done.store(true, Ordering::Relaxed);
        results.into_iter().for_each(|result| drop(result.unwrap()));
        assert_eq!(running.unwrap().len(), 100);
        third.join().unwrap()
    });
    let file = site.bed.file()?;
    assert!(!committed.is_empty());
    committed
        .iter()
        .for_each(|n| assert_contains(&file, &[&format!("server t{n} ")]));
    site.assert_settled();
    Ok(())
}

#[test]
fn one_refused_server_fails_alone() -> Result<()> {
    // HAProxy gives a line number for the first, and none for the second.
    for (bad, words) in [
        (
            "options = { track = \"nope\" }",
            "unable to find required server 'nope'",
        ),
        (
            "resolvers = \"nope\"",
            "unable to find required resolvers 'nope'",
        ),
    ] {
        let site = Site::start(SHOP)?;
        let output = site.refused(servers("good", 50, "") + &server("bad", 9, bad))?;
        assert_contains(&output, &["with haproxy_server.bad,", words]);
        assert_eq!(
            (
                output.matches("Error:").count(),
                site.running("shop")?.len(),
                site.tf.state()?.len()
            ),
            (1, 50, 50)
        );
        assert_eq!(site.bed.api().get("transactions")?, json!([]));
    }
    Ok(())
}

fn bind(name: &str, port: u16) -> String {
    format!(
        "resource \"haproxy_bind\" \"{name}\" {{\n name = \"{name}\"\n parent_name = \"www\"\n address = \"127.0.0.1\"\n port = {port}\n}}\n"
    )
}

pub fn taken_port(bed: &Bed) -> Result<(std::net::TcpListener, u16)> {
    let port = bed.free_port();
    Ok((std::net::TcpListener::bind(("127.0.0.1", port))?, port))
}

#[test]
fn a_bind_to_a_port_in_use_fails_alone() -> Result<()> {
    real_api_only!();
    let site = Site::start(SHOP)?;
    let ((_holder, taken), free) = (taken_port(&site.bed)?, site.bed.free_port());
    let output = site.refused(servers("s", 30, "") + &bind("bad", taken) + &bind("good", free))?;
    assert_contains(&output, &["with haproxy_bind.bad,", "could not reload"]);
    assert!(
        site.bed.haproxy_version() < (2, 7) || output.contains("Address already in use"),
        "{output}"
    );
    assert_eq!(output.matches("Error:").count(), 1, "{output}");

    // The API's file watcher would strike by now.
    std::thread::sleep(Duration::from_secs(1));
    assert_eq!(
        (
            site.running("shop")?.len(),
            site.bed.file()?.matches("server s").count()
        ),
        (30, 30)
    );
    assert_eq!(http_get(free, "/")?.0, 503);
    site.assert_settled();
    site.assert_plan(&[("haproxy_bind.bad", "create")]);
    site.replace_in_file("roundrobin", "leastconn")
}

/// Another client commits a bind that cannot start, and leaves the reload to the API's timer.
pub fn bad_bind(site: &Site, port: u16, query: &str) -> Result<u16> {
    let api = site.bed.api();
    let path = api.children_path("frontend", "www", "binds", None);
    let path = format!(
        "{path}{}version={}{query}",
        if path.contains('?') { '&' } else { '?' },
        api.version()?
    );
    Ok(api
        .request(
            "POST",
            &path,
            Some(&json!({"name": "theirs", "address": "127.0.0.1", "port": port})),
        )?
        .status)
}

#[test]
fn another_clients_bad_bind_does_not_take_our_changes_with_it() -> Result<()> {
    real_api_only!();
    let site = Site::start(SHOP)?;
    let (_holder, taken) = taken_port(&site.bed)?;
    site.apply(server("first", 9, ""))?;
    assert_eq!(bad_bind(&site, taken, "")?, 202);
    assert_contains(
        &site.apply(server("first", 9, "") + &servers("s", 15, ""))?,
        &["Another client's change was rolled back"],
    );
    assert_eq!(site.running("shop")?.len(), 16);
    site.assert_settled();

    // This time their reload has failed already, and left the API holding the rejected file.
    assert_eq!(bad_bind(&site, taken, "&force_reload=true")?, 400);
    site.apply(server("first", 9, "") + &servers("s", 16, ""))?;
    assert_eq!(site.running("shop")?.len(), 17);
    site.assert_settled();
    Ok(())
}

#[test]
fn a_reload_command_that_only_sends_a_signal_is_not_taken_at_its_word() -> Result<()> {
    real_api_only!();
    let site = Site::with(Options {
        reload_command: Some("sleep 0"),
        ..Options::with(SHOP)
    })?;
    let output =
        site.refused(server("a", 9, "") + "provider \"haproxy\" { apply_timeout = \"1s\" }")?;
    assert_contains(&output, &["the same worker still runs"]);
    assert!(site.tf.state()?.is_empty() && !site.bed.file()?.contains("server a"));

    // This time the reload comes, a while after the API has answered.
    site.tf.write(server("a", 9, ""))?;
    site.proxy.clear();
    let mut apply = spawn(&site.tf, &["apply", "-auto-approve"])?;
    wait_until("the API answers", || {
        site.proxy
            .requests()
            .iter()
            .any(|seen| seen.target.contains("force_reload") && seen.status.is_some())
    });
    std::thread::sleep(Duration::from_millis(500));
    assert!(apply.try_wait()?.is_none());
    let mut master = std::os::unix::net::UnixStream::connect(site.bed.dir().join("m.sock"))?;
    std::io::Write::write_all(&mut master, b"reload\n")?;
    assert!(apply.wait()?.success());
    assert_eq!(site.running("shop")?.len(), 1);
    Ok(())
}

#[test]
fn a_reply_lost_or_stalled_at_any_step_changes_nothing() -> Result<()> {
    real_api_only!();
    let site = Site::start(SHOP)?;
    site.tf.skip_plan_check();
    let provider = "provider \"haproxy\" { request_timeout = \"1s\" }\n";
    let steps: [(&str, &str); 7] = [
        ("POST", "/transactions"),
        ("POST", "/backends"),
        ("GET", "raw?transaction_id"),
        ("DELETE", "/transactions/"),
        ("POST", "/configuration/raw"),
        ("POST", "force_reload"),
        ("POST", "skip_reload"),
    ];
    let mut round = 0;
    for fault in [Fault::LoseRequest, Fault::LoseReply, Fault::StallReply] {
        // One apply meets each of the faults once.
        let mut pending = steps.to_vec();
        let lost = fault.clone();
        site.proxy.set_fault(move |seen| {
            let at = pending
                .iter()
                .position(|(method, part)| seen.method == *method && seen.target.contains(part))?;
            pending.remove(at);
            Some(lost.clone())
        });
        let hcl = |weight: usize, round: usize| {
            let backends = format!(
                "resource \"haproxy_backend\" \"b\" {{\n count = {round}\n name = \"b${{count.index}}\"\n}}\n"
            );
            format!(
                "{provider}{backends}{}",
                servers("s", 3 * round, &format!("weight = {weight}"))
            )
        };
        site.apply(hcl(round + 1, round + 1))?;
        round += 1;
        site.apply(hcl(round + 1, round))?;

        let running = site.bed.servers("shop")?;
        assert!(
            running.len() == 3 * round
                && running
                    .values()
                    .all(|server| server["weight"] == (round + 1).to_string()),
            "{fault:?}"
        );
        assert_eq!(site.bed.file()?.matches("server s").count(), 3 * round);
        assert_contains(
            &site.bed.command("show stat")?,
            &[&format!("\nb{},BACKEND", round - 1)],
        );
        site.assert_plan(&[]);
    }
    // Not even the two whose ids never reached the provider.
    assert_eq!(site.bed.api().open_transactions()?, 0);
    Ok(())
}

#[test]
fn the_api_may_restart_in_mid_apply() -> Result<()> {
    real_api_only!();
    let site = Site::start(SHOP)?;
    site.proxy.set_delay(Duration::from_millis(30));
    site.tf.write(servers("s", 80, ""))?;
    let apply = spawn(&site.tf, &["apply", "-auto-approve"])?;
    wait_until("two commits", || site.commits() >= 2);
    site.bed.stop_api()?;
    std::thread::sleep(Duration::from_millis(500));
    site.bed.start_api()?;
    let output = apply.wait_with_output()?;
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    assert_eq!(site.running("shop")?.len(), 80);
    Ok(())
}

#[test]
fn an_api_that_stays_away_costs_one_apply_timeout() -> Result<()> {
    let site = Site::start(SHOP)?;
    site.proxy
        .set_fault(|seen| is_commit(seen).then_some(Fault::LoseRequest));
    let output = site.refused(format!(
        "provider \"haproxy\" {{ apply_timeout = \"1s\" }}\n{}",
        servers("s", 60, "")
    ))?;
    assert_contains(&output, &["may have been made"]);
    assert!(
        site.commits() < 10 && site.tf.state()?.is_empty(),
        "{} commits",
        site.commits()
    );
    Ok(())
}

fn backends(count: usize, more: &str) -> String {
    format!(
        "resource \"haproxy_backend\" \"b\" {{\n count = {count}\n name = \"b${{count.index}}\"\n {more}\n}}\n"
    )
}

#[test]
fn after_ctrl_c_state_is_true_and_nothing_is_left_open() -> Result<()> {
    let site = Site::start(SHOP)?;
    site.proxy.set_delay(Duration::from_millis(20));
    site.tf.write(backends(60, ""))?;
    let apply = spawn(&site.tf, &["apply", "-auto-approve"])?;
    wait_until("a second group is staged", || {
        site.commits() > 0 && site.bed.api().open_transactions().unwrap() > 0
    });
    interrupt(apply)?;
    let in_state = site.tf.state()?.len();
    assert!((1..60).contains(&in_state), "{in_state}");
    assert_eq!(
        site.bed.command("show stat")?.matches(",BACKEND,").count(),
        in_state + 1
    );
    site.assert_settled();
    Ok(())
}

#[test]
fn failed_applies_leave_no_transaction() -> Result<()> {
    real_api_only!();
    let site = Site::start(SHOP)?;
    for _ in 0..25 {
        assert_contains(
            &site.refused(
                backends(1, "default_server = { track = \"nope\", check = true }")
                    + &server("a", 9, "resolvers = \"nope\""),
            )?,
            &["nope"],
        );
    }
    assert_eq!(site.bed.api().get("transactions")?, json!([]));
    Ok(())
}

#[test]
fn other_clients_transactions_are_never_deleted() -> Result<()> {
    real_api_only!();
    let site = Site::start(SHOP)?;
    let api = site.bed.api();
    for _ in 0..20 {
        assert_eq!(
            api.request(
                "POST",
                &format!("transactions?version={}", api.version()?),
                None
            )?
            .status,
            201
        );
    }
    assert_contains(
        &site.refused(backends(1, ""))?,
        &["too many open transactions", "none was deleted"],
    );
    assert_eq!(api.open_transactions()?, 20);
    Ok(())
}
