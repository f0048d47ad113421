//! `wait_for_healthy_timeout`.

use crate::support::*;

fn checked(port: u16, timeout: &str) -> String {
    server(
        "a",
        port,
        &format!(
            "check = true\ninter = 100\nrise = 1\ndrain_timeout = \"0s\"\nwait_for_healthy_timeout = \"{timeout}\""
        ),
    )
}

#[test]
fn the_apply_waits_for_a_machine_that_starts_late() -> Result<()> {
    real_api_only!();
    let site = Site::start(SHOP)?;
    let port = site.bed.free_port();
    site.tf.write(checked(port, "1m"))?;
    let mut apply = spawn(&site.tf, &["apply", "-auto-approve"])?;
    wait_until("it is down", || {
        site.bed.servers("shop").is_ok_and(|all| {
            all.get("a")
                .is_some_and(|server| server["status"] == "DOWN")
        })
    });
    assert!(apply.try_wait()?.is_none());
    let _machine = Machine::start_at("late", "127.0.0.1", port)?;
    assert!(apply.wait_with_output()?.status.success());
    assert_eq!(site.visit()?.trim(), "late");
    Ok(())
}

#[test]
fn a_server_that_never_turns_healthy_is_undone() -> Result<()> {
    real_api_only!();
    let (site, machine) = (Site::start(SHOP)?, Machine::start("good")?);
    let dead = site.bed.free_port();
    assert_contains(
        &site.refused(checked(dead, "1s"))?,
        &["was not healthy within 1s", "L4CON", "Connection refused"],
    );
    assert!(
        site.running("shop")?.is_empty()
            && site.tf.state()?.is_empty()
            && !site.bed.file()?.contains("server a")
    );

    // The old address's good results must not count for the new one.
    site.apply(checked(machine.port(), "1m"))?;
    assert_contains(&site.refused(checked(dead, "1s"))?, &["was not healthy"]);
    assert_eq!(site.visit()?.trim(), "good");
    assert_eq!(site.tf.state()?["haproxy_server.a"]["port"], machine.port());
    site.assert_settled();
    Ok(())
}

#[test]
fn a_server_without_a_check_gets_a_warning() -> Result<()> {
    real_api_only!();
    let site = Site::start(SHOP)?;
    assert_contains(
        &site.apply(server("a", 9, "wait_for_healthy_timeout = \"1m\""))?,
        &["has no health check"],
    );
    Ok(())
}
