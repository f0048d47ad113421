//! Rust's harness counts a test that returns early as passed. So a test that cannot run here is
//! recorded in a log that `cargo xtask test` counts, and it fails if there is no such log.

use std::fs::File;
use std::io::Write;

use crate::{Cli, Feature, Kind};

/// Names the file that gets one line for each skip: the test, a tab and the reason.
pub const SKIP_LOG_VARIABLE: &str = "HAPROXY_TESTBED_SKIP_LOG";

/// Records that the current test is skipped. Call it on the test's own thread, then return.
///
/// It panics outside `cargo xtask test`, where nothing would count the skip.
pub fn skip(reason: &str) {
    let Some(path) = std::env::var_os(SKIP_LOG_VARIABLE) else {
        panic!(
            "this test did not run: {reason}. `cargo test` cannot report a skip, so provide that, \
             or use `cargo xtask test -- NAME`, which counts the test as skipped"
        );
    };
    eprintln!("skipped: {reason}");
    let line = format!(
        "{}\t{}\n",
        std::thread::current().name().unwrap_or("unnamed"),
        reason.replace('\n', " ")
    );
    // One append for each line keeps parallel tests from interleaving.
    let written = File::options()
        .create(true)
        .append(true)
        .open(path)
        .and_then(|mut log| log.write_all(line.as_bytes()));
    written.expect("cannot record the skip");
}

/// Calls [`skip`] and returns true if this machine has only the stand-in.
#[must_use = "return from the test when this is true"]
pub fn needs_real_api() -> bool {
    let standin = matches!(Kind::choose(), Ok(Kind::StandIn));
    if standin {
        skip("needs the real Data Plane API");
    }
    standin
}

/// Calls [`skip`] and returns true if the CLI under test lacks `feature`.
#[must_use = "leave out what needs the feature when this is true"]
pub fn needs_cli_with(feature: Feature) -> bool {
    let cli = Cli::from_env();
    match feature.since(cli) {
        Some(since) if cli.version().expect("cannot ask the CLI for its version") >= since => {
            return false;
        }
        Some((major, minor)) => skip(&format!("needs {cli} {major}.{minor}, for {feature:?}")),
        None => skip(&format!("needs {feature:?}, which {cli} lacks")),
    }
    true
}
