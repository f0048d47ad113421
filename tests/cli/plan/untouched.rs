//! A plan changes nothing on the node, however it ends.

use std::process::{Child, Command};
use std::sync::mpsc;
use std::time::Duration;

use super::support::*;

/// The requests of a check, at each of which a plan is interrupted.
const STEPS: [&str; 5] = [
    "/transactions?",
    "/frontends?",
    "raw?transaction_id",
    "/transactions/",
    "only_validate",
];

/// Starts a process, and sends its group the signal `name` while the first request that has `step`
/// in its target is on its way.
fn signal_at(
    site: &Site,
    step: &'static str,
    name: &str,
    start: impl Fn() -> Result<Child>,
) -> Result<()> {
    let (signal, signalled) = mpsc::channel();
    let mut signal = Some(signal);
    site.proxy.set_fault(move |seen| {
        if let Some(signal) = signal.take_if(|_| seen.target.contains(step)) {
            signal.send(()).ok();
            std::thread::sleep(Duration::from_millis(300));
        }
        None
    });
    let child = start()?;
    signalled.recv_timeout(Duration::from_secs(60))?;
    let command = format!("kill -{name} -{}", child.id());
    assert!(
        Command::new("sh")
            .args(["-c", &command])
            .status()?
            .success()
    );
    child.wait_with_output()?;
    site.proxy.set_fault(|_| None);
    Ok(())
}

#[test]
fn twenty_five_plans_leave_the_file_its_version_and_the_worker_as_they_were() -> Result<()> {
    real_api_only!();
    let site = Site::start(SHOP)?;
    let api = site.bed.api();
    let node =
        || Ok::<_, anyhow::Error>((site.bed.file()?, api.version()?, site.bed.worker_pid()?));
    // The file is still the hand-written one, which any commit would lay out anew.
    let before = node()?;
    for round in 0..25 {
        let condition = [
            "{ path /a }",
            "{ pth /a }",
            "{ path /b }",
            "{ path_reg ( }",
            "{ path /c }",
        ][round % 5];
        let groups: String = (0..3).map(|n| deny(&format!("g{n}"), condition)).collect();
        site.tf.write(groups + &service("new", "new", 9))?;
        if round % 5 == 4 {
            signal_at(&site, STEPS[round / 5], "INT", || {
                spawn(&site.tf, &["plan"])
            })?;
        } else {
            let fails = round % 5 % 2 == 1 && site.bed.api_version().0 > 2;
            let output = site.tf.run(&["plan"])?;
            assert_eq!(output.code, i32::from(fails), "{}", output.text);
        }
        assert_eq!(api.get("transactions")?, json!([]), "round {round}");
    }
    assert_eq!(node()?, before);

    let mut open = 0;
    for seen in site.proxy.requests() {
        open +=
            i32::from(seen.target.contains("/transactions?")) - i32::from(seen.method == "DELETE");
        assert!(open <= 1 && !is_commit(&seen), "{seen:?}");
    }
    Ok(())
}

#[test]
fn a_cancelled_job_and_a_closed_terminal_leave_no_transaction() -> Result<()> {
    real_api_only!();
    let site = Site::start(SHOP)?;
    site.tf.write(deny("a", "{ path /a }"))?;
    let (url, plan) = (site.proxy.url(), plan_json(&site.tf)?);
    let step = "raw?transaction_id";
    for name in ["TERM", "HUP"] {
        signal_at(&site, step, name, || start_preview(&url, &plan, &[], &[]))?;
        assert_eq!(site.bed.api().get("transactions")?, json!([]), "{name}");
        signal_at(&site, step, name, || spawn(&site.tf, &["plan"]))?;
        // A hangup ends the CLI at once, and the provider outlives it.
        wait_until("the plan's transaction is gone", || {
            let open = site.bed.api().get("transactions");
            open.is_ok_and(|it| it == json!([]))
        });
    }
    Ok(())
}
