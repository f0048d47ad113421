//! A change holds in the running HAProxy, or the apply fails.

use std::io::Write;
use std::net::TcpListener;
use std::time::Duration;

use super::*;

#[test]
fn no_kept_connection_leads_to_the_old_address() -> Result<()> {
    real_api_only!();
    let site = Site::with(Options::with(SHOP).under(&[Setup::KeepAlive]))?;
    let (old, new) = (Machine::start("old")?, Machine::start("new")?);
    site.apply(server("a", old.port(), CHECKED))?;
    let load = Load::start(site.bed.port(1), &["/slow?ms=100"], 4);
    wait_until("connections are reused", || old.requests() > 8);

    let reloads = site.reloads_for(server("a", new.port(), CHECKED))?;
    let at_exit = old.requests();
    wait_until("the new machine serves", || new.requests() > 40);
    assert_eq!(old.requests(), at_exit);
    // One reload tries the new address, since this is the backend's only server.
    assert_eq!(reloads, 1 + u64::from(site.bed.haproxy_version() < (3, 2)));
    assert_none_lost(load);
    Ok(())
}

#[test]
fn a_state_file_brings_no_old_port_or_health_back() -> Result<()> {
    real_api_only!();
    let site = Site::with(Options::with(SHOP).under(&[Setup::StateFile]))?;
    let [old, new, dead] = ["old", "new", "dead"].map(|name| Machine::start(name).unwrap());
    dead.stop();
    let at = |machine: &Machine| {
        let settings = format!("{CHECKED}wait_for_healthy_timeout = \"1s\"");
        server("a", machine.port(), &settings)
    };
    site.apply(at(&old))?;
    site.apply(at(&new))?;
    assert_eq!(site.visit()?, "new");

    assert_contains(&site.refused(at(&dead))?, &["was not healthy"]);
    wait_until("it serves again", || site.visit().unwrap() == "new");
    site.tf.write(at(&new))?;
    site.assert_plan(&[]);
    Ok(())
}

#[test]
fn a_host_name_that_a_state_file_keeps_from_being_looked_up_fails_with_the_cure() -> Result<()> {
    real_api_only!();
    let site = Site::with(Options::with(SHOP).under(&[Setup::StateFile]))?;
    let new = Machine::start("new")?;
    let _old = Machine::start_at("old", "127.0.0.2", new.port())?;
    let at = |host, more: &str| {
        let settings = format!("drain_timeout = \"0s\"\n{more}");
        server("a", new.port(), &settings).replace("127.0.0.1", host)
    };
    site.apply(at("127.0.0.2", ""))?;
    assert_contains(&site.refused(at("localhost", ""))?, &["init_addr"]);
    assert_eq!(site.visit()?, "old");
    site.apply(at("ipv4@localhost", "init_addr = \"libc\""))?;
    assert_eq!(site.visit()?, "new");
    Ok(())
}

#[test]
fn a_server_that_was_held_out_can_move_under_a_state_file_with_kept_connections() -> Result<()> {
    real_api_only!();
    let [steady, old, new] = ["steady", "old", "new"].map(|name| Machine::start(name).unwrap());
    let options = Options::with(&shop_with(&steady));
    let site = Site::with(options.under(&[Setup::StateFile, Setup::KeepAlive]))?;
    let load = load_on(&site, &steady);
    site.apply(server("a", old.port(), CHECKED))?;
    site.apply(server("a", new.port(), &format!("{CHECKED}maxconn = 9")))?;
    let (at_exit, so_far) = (old.requests(), new.requests());
    wait_until("the new machine serves", || new.requests() > so_far + 40);
    assert_eq!(old.requests(), at_exit);
    assert_none_lost(load);
    Ok(())
}

#[test]
fn an_agent_does_not_undo_a_weight() -> Result<()> {
    real_api_only!();
    let (steady, machine) = (Machine::start("steady")?, Machine::start("a")?);
    let site = Site::with(Options::with(&shop_with(&steady)).under(&[Setup::Agent]))?;
    let weighs = |weight| server("a", machine.port(), &format!("{CHECKED}weight = {weight}"));
    site.apply(weighs(10))?;
    site.apply(weighs(0))?;
    // The agent answers five times in this second.
    std::thread::sleep(Duration::from_secs(1));
    assert_eq!(site.stat("a", "weight")?, "0");

    site.apply(weighs(10))?;
    let load = Load::start(site.bed.port(1), &["/slow?ms=500"], 4);
    wait_until("it serves", || machine.requests() > 0);
    assert_eq!(site.reloads_for("")?, 0);
    machine.stop();
    assert_none_lost(load);
    Ok(())
}

fn slow_and_signalled() -> Result<Site> {
    Site::with(Options::with(SHOP).under(&[Setup::Signal, Setup::SlowReload]))
}

#[test]
fn the_timer_s_worker_is_not_taken_for_ours() -> Result<()> {
    real_api_only!();
    let site = slow_and_signalled()?;
    // The apply outlasts several turns of the timer.
    site.proxy.set_delay(Duration::from_millis(150));
    site.tf.write(servers("s", 15, ""))?;
    let output = site.tf.run(&["apply", "-auto-approve", "-parallelism=3"])?;
    assert_eq!(
        (output.code, site.running("shop")?.len()),
        (0, 15),
        "{}",
        output.text
    );
    Ok(())
}

#[test]
fn a_bind_to_a_port_in_use_fails_though_the_reload_command_succeeds() -> Result<()> {
    real_api_only!();
    let site = slow_and_signalled()?;
    let taken = TcpListener::bind(("127.0.0.1", site.bed.free_port()))?;
    std::fs::write(
        site.tf.dir().join("provider.tf"),
        "provider \"haproxy\" {\n apply_timeout = \"8s\"\n}\n",
    )?;
    let bind = format!(
        "resource \"haproxy_bind\" \"b\" {{\n name = \"b\"\n parent_name = \"www\"\n address = \"127.0.0.1\"\n port = {}\n}}\n",
        taken.local_addr()?.port()
    );
    let output = site.refused(servers("s", 5, "") + &bind)?;
    assert_contains(&output, &["HAProxy was not reloaded"]);
    assert!(!site.bed.file()?.contains("name b"));
    assert_eq!(site.running("shop")?.len(), site.tf.state()?.len());
    Ok(())
}

#[test]
fn a_reload_that_loads_another_file_fails() -> Result<()> {
    real_api_only!();
    let site = Site::with(Options {
        validates: false,
        ..Options::with(SHOP)
    })?;
    let output = site.refused(server("a", 9, ""))?;
    assert_contains(&output, &["The server shop/a is not running"]);
    assert!(site.tf.state()?.is_empty() && !site.bed.file()?.contains("server a"));
    Ok(())
}

#[test]
fn errors_at_first_contact_do_not_skip_the_drain() -> Result<()> {
    real_api_only!();
    let (site, machine) = (Site::start(SHOP)?, Machine::start("m")?);
    site.apply(server("a", machine.port(), "drain_timeout = \"20s\""))?;
    let port = site.bed.port(1);
    let request = std::thread::spawn(move || http_get(port, "/slow?ms=4000"));
    wait_until("the request arrives", || machine.requests() > 0);
    let failing = |mut left: u32| {
        move |seen: &Seen| {
            let fails = seen.target.contains("runtime/info") && left > 0;
            left -= u32::from(fails);
            fails.then(|| Fault::Answer {
                status: 500,
                content_type: "application/json",
                body: r#"{"code":500,"message":"connection reset by peer"}"#.into(),
            })
        }
    };
    let destroy = ["destroy", "-auto-approve", "-refresh=false"];
    site.proxy.set_fault(failing(5));
    let output = site.tf.run(&destroy)?;
    machine.stop();
    assert!(
        output.code == 0 && !output.text.contains("Warning"),
        "{}",
        output.text
    );
    assert_eq!(request.join().unwrap()?.0, 200);

    site.apply(server("a", 9, ""))?;
    site.proxy.set_fault(failing(u32::MAX));
    assert_contains(&failure(&site.tf, &destroy)?, &["keeps failing"]);
    assert_eq!(site.running("shop")?.len(), 1);
    Ok(())
}

#[test]
fn a_drain_waits_for_a_request_that_an_earlier_apply_has_hidden() -> Result<()> {
    real_api_only!();
    let (site, machine) = (Site::start(SHOP)?, Machine::start("m")?);
    let own = server("a", machine.port(), "drain_timeout = \"9s\"");
    site.apply(&own)?;
    let port = site.bed.port(1);
    let request = std::thread::spawn(move || http_get(port, "/slow?ms=8000"));
    wait_until("the request arrives", || machine.requests() > 0);
    assert_eq!(site.reloads_for(own + &unrelated("other"))?, 1);

    site.apply(unrelated("other"))?;
    machine.stop();
    assert_eq!(request.join().unwrap()?.0, 200);
    Ok(())
}

#[test]
fn an_agent_that_answers_ready_does_not_end_a_maintenance() -> Result<()> {
    real_api_only!();
    let (agent, machine) = (TcpListener::bind("127.0.0.1:0")?, Machine::start("a")?);
    let port = agent.local_addr()?.port();
    std::thread::spawn(move || {
        for mut asked in agent.incoming().flatten() {
            let _ = asked.write_all(b"ready up 100%\n");
        }
    });
    let site = Site::start(&format!(
        "{SHOP}  default-server agent-check agent-port {port} agent-inter 100ms\n"
    ))?;
    let parked = |is: bool| server("a", machine.port(), &format!("{CHECKED}maintenance = {is}"));
    let status_soon = || {
        std::thread::sleep(Duration::from_millis(400));
        site.stat("a", "status").unwrap()
    };
    site.apply(parked(false))?;
    assert_eq!(site.reloads_for(parked(true))?, 0);
    assert_eq!(status_soon(), "MAINT");
    site.apply(parked(true) + &unrelated("other"))?;
    assert_eq!(status_soon(), "MAINT");

    // Somebody else's reload would start the agent in the same way.
    site.bed.command("enable agent shop/a")?;
    assert_ne!(status_soon(), "MAINT");
    site.assert_plan(&[("haproxy_server.a", "update")]);
    site.tf.apply()?;
    assert_eq!(status_soon(), "MAINT");

    site.apply(parked(false) + &unrelated("other"))?;
    assert_eq!(status_soon(), "UP");
    assert_ne!(site.stat("a", "agent_status")?, "");
    Ok(())
}

#[test]
fn an_old_state_file_neither_marks_a_healthy_server_down_nor_opens_a_closed_one() -> Result<()> {
    real_api_only!();
    let (machine, saved) = (Machine::start("m")?, tempfile::NamedTempFile::new()?);
    let site = Site::start(&format!(
        "{SHOP}  load-server-state-from-file local\n  server-state-file-name {}\n",
        saved.path().display()
    ))?;
    let hcl = |parked: &str| {
        let one = |name| {
            let more = format!(
                "check = true\ninter = 2000\nrise = 5\nmaintenance = {}",
                name == parked
            );
            server(name, machine.port(), &more)
        };
        one("a") + &one("b")
    };
    site.apply(hcl("b"))?;
    site.bed.command("set server shop/a health down")?;
    std::fs::write(saved.path(), site.bed.command("show servers state")?)?;
    site.apply(hcl("a"))?;
    wait_until("it has had a check", || {
        site.stat("b", "check_status").unwrap() == "L4OK"
    });
    site.apply(hcl("a") + &unrelated("other"))?;
    assert_eq!(site.stat("a", "status")?, "MAINT");
    assert_eq!(site.visit()?, "m");
    Ok(())
}
