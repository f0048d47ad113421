//! A server gets no traffic before its first health check.

use std::sync::mpsc::{self, Receiver, Sender};

use super::*;

/// Stops the apply at its first look at a held server's check. The receiver hears of that, and the
/// apply goes on once the sender is dropped.
fn pause_during_first_check(site: &Site) -> (Receiver<()>, Sender<()>) {
    let ((tell, told), (resume, resumed), mut commits) = (mpsc::channel(), mpsc::channel(), 0);
    site.proxy.set_fault(move |seen| {
        commits += usize::from(is_commit(seen));
        if commits == 2 && seen.target.contains("stats/native") && tell.send(()).is_ok() {
            resumed.recv().ok();
        }
        None
    });
    (told, resume)
}

/// A site with traffic on another owner's server, and a machine whose service has not started.
fn with_traffic(balance: &str) -> Result<(Site, Machine, Load, u16)> {
    let steady = Machine::start("steady")?;
    let site = Site::start(&shop_with(&steady).replace("roundrobin", balance))?;
    let (load, closed_port) = (load_on(&site, &steady), site.bed.free_port());
    Ok((site, steady, load, closed_port))
}

#[test]
fn a_service_that_starts_late_costs_no_request() -> Result<()> {
    real_api_only!();
    for wait in ["", "wait_for_healthy_timeout = \"1m\""] {
        let (site, _steady, load, port) = with_traffic("roundrobin")?;
        site.tf.write(server(
            "a",
            port,
            &format!("check = true\ninter = 500\n{wait}"),
        ))?;
        let apply = spawn(&site.tf, &["apply", "-auto-approve"])?;
        wait_until("it has failed a check", || {
            let servers = site.bed.servers("shop").unwrap_or_default();
            servers.get("a").is_some_and(|it| it["status"] == "DOWN")
        });
        let late = Machine::start_at("late", "127.0.0.1", port)?;
        assert!(apply.wait_with_output()?.status.success());
        wait_until("it serves", || late.requests() > 0);
        assert_none_lost(load);
        assert_eq!(site.bed.reloads()?, 1);
        assert!(!site.bed.file()?.contains("disabled"));
        site.assert_plan(&[]);
    }
    Ok(())
}

#[test]
fn another_change_s_reload_does_not_end_a_health_wait() -> Result<()> {
    real_api_only!();
    cli_with!(TerraformData);
    let (site, _steady, load, closed) = with_traffic("roundrobin")?;
    let later = r#"resource "terraform_data" "pause" {
                     provisioner "local-exec" { command = "sleep 2" }
                   }
                   resource "haproxy_backend" "other" {
                     name       = "other"
                     depends_on = [terraform_data.pause]
                   }"#;
    let waits = server(
        "a",
        closed,
        "check = true\ninter = 1000\nwait_for_healthy_timeout = \"8s\"",
    );
    assert_contains(
        &site.refused(waits + later)?,
        &["was not healthy within 8s"],
    );
    assert_none_lost(load);
    Ok(())
}

#[test]
fn many_servers_are_live_at_exit_with_their_weights_under_a_static_balance() -> Result<()> {
    real_api_only!();
    let (site, _steady, load, closed) = with_traffic("static-rr")?;
    let machine = Machine::start("new")?;
    let hcl = servers("s", 25, &format!("{CHECKED}weight = 7"));
    let hcl = hcl.replace(
        "port = 9",
        &format!(
            "port = count.index % 2 == 0 ? {} : {closed}",
            machine.port()
        ),
    );
    site.apply(hcl)?;
    for (name, row) in site.bed.servers("shop")? {
        if let Some(Ok(number)) = name.strip_prefix('s').map(str::parse::<usize>) {
            assert_eq!(
                [&row["status"], &row["uweight"]],
                [["UP", "DOWN"][number % 2], "7"]
            );
        }
    }
    assert_none_lost(load);
    Ok(())
}

#[test]
fn a_move_to_a_dead_machine_costs_no_request_and_is_undone() -> Result<()> {
    real_api_only!();
    let (site, _steady, load, closed) = with_traffic("roundrobin")?;
    let machine = Machine::start("a")?;
    site.apply(server("a", machine.port(), CHECKED))?;
    let output = site.refused(server("a", closed, CHECKED))?;
    assert_contains(&output, &["failed its check at the new address"]);
    let before = machine.requests();
    wait_until("it serves again", || machine.requests() > before);
    assert_none_lost(load);
    Ok(())
}

#[test]
fn every_server_can_move_to_a_machine_that_is_dead_or_late_and_no_request_is_lost() -> Result<()> {
    real_api_only!();
    let pool = r#"resource "haproxy_servers" "web" {
                    servers = { for n, port in PORTS : "s${n}" => { address = "127.0.0.1", port = port } }
                    options = { check = true, inter = 200 }"#;
    let singles = r#"resource "haproxy_server" "web" {
                       count   = 4
                       name    = "s${count.index}"
                       address = "127.0.0.1"
                       port    = PORTS[count.index]
                       check   = true
                       inter   = 200"#;
    for start in [pool, singles] {
        let site = Site::start(&format!("{SHOP}  retries 0\n"))?;
        let hcl = |port: u16, more: &str| {
            let start = start.replace("PORTS", &format!("{:?}", [port; 4]));
            format!("{start}\nparent_name = \"shop\"\ndrain_timeout = \"1s\"\n{more}\n}}\n")
        };
        let (old, port) = (Machine::start("old")?, site.bed.free_port());
        site.apply(hcl(old.port(), ""))?;
        let load = load_on(&site, &old);
        assert_contains(&site.refused(hcl(port, ""))?, &["at the new address"]);

        site.tf
            .write(hcl(port, "wait_for_healthy_timeout = \"1m\""))?;
        let apply = spawn(&site.tf, &["apply", "-auto-approve"])?;
        wait_until("a moved server has failed a check", || {
            let servers = site.bed.servers("shop").unwrap_or_default();
            servers.values().any(|it| it["status"] == "DOWN")
        });
        let _late = Machine::start_at("late", "127.0.0.1", port)?;
        assert!(apply.wait_with_output()?.status.success());
        old.stop();
        assert_eq!(site.visit()?, "late");
        assert_none_lost(load);
    }
    Ok(())
}

#[test]
fn the_last_healthy_server_moves_only_after_another_is_up() -> Result<()> {
    real_api_only!();
    let site = Site::start(&format!("{SHOP}  retries 0\n"))?;
    let (old, new, closed) = (
        Machine::start("old")?,
        Machine::start("new")?,
        site.bed.free_port(),
    );
    let pool = |a: u16, b: u16| {
        format!(
            r#"resource "haproxy_servers" "web" {{
                 parent_name   = "shop"
                 drain_timeout = "1s"
                 servers = {{ for name, port in {{ a = {a}, b = {b} }} : name => {{ address = "127.0.0.1", port = port }} }}
                 options = {{ check = true, inter = 200 }}
               }}"#
        )
    };
    // This is what an apply leaves that is killed after its first wave.
    site.apply(pool(closed, old.port()))?;
    wait_until("it is down", || site.stat("a", "status").unwrap() == "DOWN");
    let load = load_on(&site, &old);
    assert_contains(
        &site.refused(pool(closed, closed))?,
        &["last healthy server"],
    );
    site.apply(pool(new.port(), new.port()))?;
    old.stop();
    assert_eq!(site.visit()?, "new");
    assert_none_lost(load);
    Ok(())
}

#[test]
fn a_server_that_leaves_maintenance_too_early_costs_no_request() -> Result<()> {
    real_api_only!();
    let (site, _steady, load, closed) = with_traffic("roundrobin")?;
    site.apply(server("a", closed, &format!("{CHECKED}maintenance = true")))?;
    assert_eq!(site.reloads_for(server("a", closed, CHECKED))?, 0);
    assert_eq!(site.stat("a", "status")?, "DOWN");
    assert_none_lost(load);
    let _back = Machine::start_at("back", "127.0.0.1", closed)?;
    wait_until("it is up", || site.stat("a", "status").unwrap() == "UP");
    Ok(())
}

#[test]
fn an_apply_that_is_killed_while_it_holds_a_server_out_is_finished_by_the_next() -> Result<()> {
    real_api_only!();
    let (site, _steady, load, _) = with_traffic("roundrobin")?;
    let machine = Machine::start("a")?;
    site.tf.write(server("a", machine.port(), CHECKED))?;
    let ((tell, told), mut commits) = (mpsc::channel(), 0);
    site.proxy.set_fault(move |seen| {
        commits += usize::from(is_commit(seen));
        (commits > 1)
            .then(|| tell.send(()).ok())
            .map(|_| Fault::LoseRequest)
    });
    let apply = spawn(&site.tf, &["apply", "-auto-approve"])?;
    told.recv()?;
    kill(apply)?;
    assert_eq!(site.stat("a", "status")?, "MAINT");

    site.proxy.set_fault(|_| None);
    site.tf.apply()?;
    assert_eq!(site.stat("a", "status")?, "UP");
    assert!(!site.bed.file()?.contains("terraform_held"));
    assert_none_lost(load);
    Ok(())
}

#[test]
fn a_maintenance_that_an_operator_sets_on_a_held_server_stays() -> Result<()> {
    real_api_only!();
    let (site, _steady, _load, _) = with_traffic("roundrobin")?;
    let machine = Machine::start("a")?;
    site.tf.write(server("a", machine.port(), CHECKED))?;
    let (told, resume) = pause_during_first_check(&site);
    let apply = spawn(&site.tf, &["apply", "-auto-approve"])?;
    told.recv()?;
    site.bed.command("set server shop/a state maint")?;
    drop(resume);
    assert!(apply.wait_with_output()?.status.success());
    assert_eq!(site.stat("a", "status")?, "MAINT");
    assert!(!site.bed.file()?.contains("disabled"));
    Ok(())
}

#[test]
fn another_apply_s_slow_reload_leaves_no_held_server_in_maintenance() -> Result<()> {
    real_api_only!();
    let (steady, machine) = (Machine::start("steady")?, Machine::start("a")?);
    let options = Options::with(&shop_with(&steady));
    let site = Site::with(options.under(&[Setup::Signal, Setup::SlowReload]))?;
    let load = load_on(&site, &steady);
    site.tf.write(server("a", machine.port(), CHECKED))?;
    // The other apply asks for its reload while this one waits for the server's first check.
    let (told, resume) = pause_during_first_check(&site);
    let (apply, other) = (
        spawn(&site.tf, &["apply", "-auto-approve"])?,
        workspace(&site.bed.url())?,
    );
    told.recv()?;
    other.write(server("b", machine.port(), ""))?;
    let other = spawn(&other, &["apply", "-auto-approve"])?;
    wait_until("it has committed", || {
        site.bed.file().unwrap().contains("server b ")
    });
    drop(resume);
    for apply in [apply, other] {
        assert!(apply.wait_with_output()?.status.success());
    }
    assert_eq!(
        [site.stat("a", "status")?, site.stat("b", "status")?],
        ["UP", "no check"]
    );
    assert_none_lost(load);
    Ok(())
}

#[test]
fn an_idle_backend_takes_its_server_in_one_commit() -> Result<()> {
    real_api_only!();
    let steady = Machine::start("steady")?;
    let site = Site::start(&shop_with(&steady))?;
    site.apply(server("a", 9, "check = true\ninter = \"1m\""))?;
    assert_eq!((site.commits(), site.running("shop")?.len()), (1, 2));
    Ok(())
}

#[test]
fn a_first_check_that_comes_after_drain_timeout_is_not_a_failure() -> Result<()> {
    real_api_only!();
    let (site, machine) = (Site::start(SHOP)?, Machine::start("m")?);
    let pool = |prefix: &str| {
        format!(
            r#"resource "haproxy_servers" "web" {{
                 parent_name   = "shop"
                 drain_timeout = "100ms"
                 servers = {{ for n in range(3) : "{prefix}${{n}}" => {{ address = "127.0.0.1", port = {}, check = true }} }}
               }}"#,
            machine.port()
        )
    };
    site.apply(pool("a"))?;
    site.apply(pool("b"))?;
    assert_eq!(Vec::from_iter(site.running("shop")?), ["b0", "b1", "b2"]);
    Ok(())
}

#[test]
fn a_quiet_backend_still_has_traffic_after_our_reload() -> Result<()> {
    real_api_only!();
    let (site, machine) = (Site::start(SHOP)?, Machine::start("m")?);
    let (dead, both) = (site.bed.free_port(), |port| {
        server("a", port, CHECKED) + &server("b", port, CHECKED)
    });
    site.apply(both(machine.port()))?;
    site.visit()?;
    // The second reload finds a worker that has seen no request.
    for name in ["one", "two"] {
        site.apply(both(machine.port()) + &unrelated(name))?;
    }
    site.refused(both(dead) + &unrelated("two"))?;
    wait_until("a server is back", || site.visit().unwrap() == "m");
    Ok(())
}

#[test]
fn a_server_that_tracks_a_new_one_gets_no_request_before_that_ones_check() -> Result<()> {
    real_api_only!();
    let steady = Machine::start("steady")?;
    let port = steady.port();
    let site = Site::start(&format!(
        "{SHOP}  retries 0\n  server steady 127.0.0.1:{port} track checks/steady\n\n\
         backend checks\n  server steady 127.0.0.1:{port} check\n"
    ))?;
    let (load, dead) = (load_on(&site, &steady), site.bed.free_port());
    let checked = server("checked", dead, "check = true").replace("\"shop\"", "\"checks\"");
    let tracks = "options = { track = \"checks/${haproxy_server.checked.name}\" }";
    site.apply(checked + &server("new", dead, tracks))?;
    assert_none_lost(load);
    assert!(site.stat("new", "status")?.starts_with("DOWN"));
    Ok(())
}
