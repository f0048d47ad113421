//! `cargo xtask setups`: the core tests again, on beds that are set up as real nodes are.

use anyhow::{Result, ensure};
use testbed::{Cli, Kind, SETUP_VARIABLE};

use crate::{cargo, tools};

/// Set-ups that do not hide each other's faults share a run. Every run keeps connections alive.
const RUNS: [&str; 4] = [
    "signal,second-file,storage-link",
    "signal,slow-reload",
    "state-file,users-in-file",
    "agent,no-inotify",
];

/// Without a runtime socket nothing is read back, so no set-up changes what that test shows.
const TESTS: [&str; 4] = [
    "lifecycle::",
    "draining::",
    "reloads::",
    "--skip=without_a_runtime_socket",
];

#[derive(clap::Args)]
pub struct Args {
    /// terraform or tofu
    #[arg(long, default_value = "terraform")]
    cli: Cli,
    /// Passed to the test binary, such as `--test-threads=4`
    #[arg(last = true)]
    test_args: Vec<String>,
}

pub fn run(args: &Args) -> Result<()> {
    tools::ensure_cli(args.cli)?;
    let kind = tools::ensure_bed()?;
    ensure!(
        kind != Kind::StandIn,
        "this needs the real API: start Docker, or put `dataplaneapi` on PATH"
    );
    let mut failed = Vec::new();
    for setups in RUNS {
        println!("\nTesting with {setups}");
        let status = cargo::command()
            .args(["test", "--workspace", "--test", "cli", "--"])
            .args(TESTS)
            .args(&args.test_args)
            .env("HAPROXY_TESTBED", kind.to_string())
            .env("HAPROXY_TEST_CLI", args.cli.to_string())
            .env(SETUP_VARIABLE, format!("keep-alive,{setups}"))
            .status()?;
        failed.extend((!status.success()).then_some(setups));
    }
    ensure!(failed.is_empty(), "tests failed with {failed:?}");
    Ok(())
}
