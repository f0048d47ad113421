//! What goes live without a reload, and what falls back to one.

use crate::support::*;

const NO_WAIT: &str = "drain_timeout = \"0s\"\n";

#[test]
fn weight_address_port_and_maintenance_need_no_reload() -> Result<()> {
    real_api_only!();
    let site = Site::start(&format!("{SHOP}  stick-table type ip size 1k\n"))?;
    let first = Machine::start("first")?;
    let second = Machine::start_at("second", "127.0.0.2", site.bed.free_port())?;
    let at = |ip: &str, port, more: &str| {
        server(
            "a",
            port,
            &format!("{NO_WAIT}check = true\ninter = 100\n{more}"),
        )
        .replace("127.0.0.1", ip)
    };
    site.apply(at("127.0.0.1", first.port(), "weight = 1"))?;
    for weight in ["0", "30"] {
        site.assert_weights_change(at("127.0.0.1", first.port(), &format!("weight = {weight}")));
        assert_eq!(site.stat("a", "weight")?, weight);
    }
    site.bed.command("set table shop key 127.0.0.9")?;
    let pid = site.bed.worker_pid()?;
    let moved = |more| at("127.0.0.2", second.port(), &format!("weight = 30\n{more}"));
    site.apply(moved(""))?;
    first.stop();
    // The check must have followed, or three failures take the server down.
    std::thread::sleep(std::time::Duration::from_millis(600));
    assert_eq!(
        (site.visit()?.trim(), site.stat("a", "status")?.as_str()),
        ("second", "UP")
    );

    site.apply(moved("maintenance = true"))?;
    assert_eq!(
        (
            site.stat("a", "status")?.as_str(),
            http_get(site.bed.port(1), "/")?.0
        ),
        ("MAINT", 503)
    );
    site.apply(moved(""))?;
    wait_until("it serves again", || {
        site.visit().unwrap().trim() == "second"
    });
    assert_contains(
        &site.bed.file()?,
        &[&format!(
            "server a 127.0.0.2:{} check inter 100ms weight 30\n",
            second.port()
        )],
    );

    site.tf.destroy()?;
    assert_eq!(
        (site.running("shop")?.len(), site.bed.worker_pid()?),
        (0, pid)
    );
    assert_contains(&site.bed.command("show table shop")?, &["key=127.0.0.9"]);
    Ok(())
}

#[test]
fn many_changes_share_commits_and_need_no_reload() -> Result<()> {
    real_api_only!();
    let site = Site::start(SHOP)?;
    site.apply(servers("s", 60, "weight = 1"))?;
    site.proxy.clear();
    site.assert_weights_change(servers("s", 60, "weight = 2"));
    assert!(
        site.bed
            .servers("shop")?
            .values()
            .all(|server| server["weight"] == "2")
    );
    assert_eq!((site.reloads_for("")?, site.running("shop")?.len()), (0, 0));
    assert!(site.commits() <= 30, "{} commits", site.commits());
    Ok(())
}

#[test]
fn what_does_not_take_at_runtime_costs_one_reload() -> Result<()> {
    real_api_only!();
    let site = Site::start(&format!(
        "{}  use-server named if FALSE\n  server named 127.0.0.1:9\n",
        SHOP.replace("roundrobin", "source")
    ))?;
    site.apply(server("a", 9, "weight = 1"))?;
    site.assert_one_reload(server("a", 9, "weight = 5"));
    assert_eq!(site.stat("a", "weight")?, "5");
    // Under a state file, HAProxy would otherwise not look the name up.
    let looks_up = "weight = 5\ninit_addr = \"libc\"";
    site.assert_one_reload(server("a", 10, looks_up).replace("127.0.0.1", "localhost"));
    assert_contains(
        &site.bed.command("show servers state shop")?,
        &["localhost 10"],
    );
    Ok(())
}

#[test]
fn without_a_runtime_socket_changes_share_a_reload() -> Result<()> {
    let site = Site::with(Options {
        runtime_socket: false,
        ..Options::with(SHOP)
    })?;
    site.apply(servers("s", 25, "weight = 1"))?;
    site.proxy.clear();
    // A weight of 0 would have to be live before its drain, and so reload for each group.
    let reloads = site.reloads_for(servers("s", 25, "weight = 2"))?;
    assert!((1..=2).contains(&reloads), "{:?}", site.proxy.requests());
    assert_eq!(site.stat("s24", "weight")?, "2");
    assert_contains(
        &site.refused(servers(
            "s",
            26,
            "weight = 2\nwait_for_healthy_timeout = \"1s\"",
        ))?,
        &["no runtime socket"],
    );

    let before = site.bed.reloads()?;
    assert_contains(
        &site.tf.destroy()?.text,
        &["Warning: Server was not drained", "stats socket"],
    );
    assert!((1..=2).contains(&(site.bed.reloads()? - before)) && site.running("shop")?.is_empty());
    Ok(())
}

#[test]
fn without_a_runtime_socket_weight_0_is_live_at_exit() -> Result<()> {
    let site = Site::with(Options {
        runtime_socket: false,
        ..Options::with(SHOP)
    })?;
    site.apply(server("a", 9, "weight = 1"))?;
    let output = site.apply(server("a", 9, "weight = 0"))?;
    assert_contains(&output, &["Warning: Server was not drained"]);
    assert_eq!(site.stat("a", "weight")?, "0");
    Ok(())
}

#[test]
fn a_proxy_that_refuses_runtime_commands_costs_one_reload() -> Result<()> {
    real_api_only!();
    let site = Site::start(SHOP)?;
    site.apply(server("a", 9, "weight = 1"))?;
    let too_large = Fault::Answer {
        status: 431,
        content_type: "text/html",
        body: "Header too large".into(),
    };
    site.proxy.set_fault(move |seen| {
        seen.target
            .contains("skip_reload")
            .then(|| too_large.clone())
    });
    site.assert_one_reload(server("a", 9, "weight = 2"));
    assert_eq!(site.stat("a", "weight")?, "2");
    Ok(())
}

#[test]
fn one_at_a_time_each_change_is_live_and_reloads_are_paced() -> Result<()> {
    let site = Site::start(SHOP)?;
    site.tf.write(servers("s", 13, ""))?;
    let start = std::time::Instant::now();
    assert_eq!(
        site.tf
            .run(&["apply", "-auto-approve", "-parallelism=1"])?
            .code,
        0
    );
    assert_eq!((site.running("shop")?.len(), site.bed.reloads()?), (13, 13));
    assert!(
        start.elapsed().as_secs() >= 3,
        "three reloads past the burst of ten"
    );
    Ok(())
}
