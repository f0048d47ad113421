//! Exit 0 means live on the set-ups that real nodes have, and a reload forgets nothing.

mod first_check;
mod holds;
mod operators;
mod refresh;

use crate::support::*;

/// A server that is checked often, and is not drained for long.
const CHECKED: &str = "check = true\ninter = 200\ndrain_timeout = \"1s\"\n";

/// `SHOP` with no retries, so that each request to a dead server is seen to fail, and with another
/// owner's healthy server.
fn shop_with(steady: &Machine) -> String {
    let port = steady.port();
    format!("{SHOP}  retries 0\n  server steady 127.0.0.1:{port} check inter 200ms\n")
}

/// Starts traffic, and returns once it has reached `machine`.
fn load_on(site: &Site, machine: &Machine) -> Load {
    let (before, load) = (machine.requests(), Load::start(site.bed.port(1), &["/"], 2));
    wait_until("there is traffic", || machine.requests() > before);
    load
}

#[track_caller]
fn assert_none_lost(load: Load) {
    let report = load.stop();
    assert!(
        report.failed.is_empty() && report.ok > 0,
        "{:?}",
        report.failed
    );
}

/// A change that reloads HAProxy and concerns no server of `shop`.
fn unrelated(name: &str) -> String {
    format!("resource \"haproxy_backend\" \"{name}\" {{\n name = \"{name}\"\n}}\n")
}
