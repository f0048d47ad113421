//! `cargo xtask soak` and `cargo xtask edits`: the long runs of the two seeded tests.

use anyhow::{Result, ensure};
use testbed::{Cli, Kind};

use crate::{cargo, tools};

#[derive(clap::Args)]
pub struct Args {
    /// How many random applies, half of them for each of two states
    #[arg(long, default_value_t = 200)]
    applies: u32,
    /// Chooses the changes and the faults
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// terraform or tofu
    #[arg(long, default_value = "terraform")]
    cli: Cli,
}

#[derive(clap::Args)]
pub struct EditsArgs {
    /// How many random edits
    #[arg(long, default_value_t = 300)]
    steps: u32,
    /// Chooses the edits and the kills
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// terraform or tofu
    #[arg(long, default_value = "terraform")]
    cli: Cli,
}

pub fn run(args: &Args) -> Result<()> {
    let settings = [
        ("HAPROXY_SOAK_APPLIES", args.applies.into()),
        ("HAPROXY_SOAK_SEED", args.seed),
    ];
    run_test("fleet::soak", args.cli, settings)
}

pub fn run_edits(args: &EditsArgs) -> Result<()> {
    let settings = [
        ("HAPROXY_EDITS_STEPS", args.steps.into()),
        ("HAPROXY_EDITS_SEED", args.seed),
    ];
    run_test("everyday::random", args.cli, settings)
}

fn run_test(name: &str, cli: Cli, settings: [(&str, u64); 2]) -> Result<()> {
    tools::ensure_cli(cli)?;
    let kind = tools::ensure_bed()?;
    ensure!(
        kind != Kind::StandIn,
        "this needs the real API: start Docker, or put `dataplaneapi` on PATH"
    );
    let status = cargo::command()
        .args(["test", "--workspace", "--test", "cli", "--"])
        .args(["--nocapture", name])
        .env("HAPROXY_TESTBED", kind.to_string())
        .env("HAPROXY_TEST_CLI", cli.to_string())
        .envs(settings.map(|(variable, value)| (variable, value.to_string())))
        .status()?;
    ensure!(status.success(), "{name} failed with {settings:?}");
    Ok(())
}
