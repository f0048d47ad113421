//! `cargo xtask soak`: the long run of the test in tests/cli/fleet/soak.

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

pub fn run(args: &Args) -> Result<()> {
    tools::ensure_cli(args.cli)?;
    let kind = tools::ensure_bed()?;
    ensure!(
        kind != Kind::StandIn,
        "the soak needs the real API: start Docker, or put `dataplaneapi` on PATH"
    );
    let status = cargo::command()
        .args([
            "test",
            "--workspace",
            "--test",
            "cli",
            "--",
            "--nocapture",
            "fleet::soak",
        ])
        .env("HAPROXY_TESTBED", kind.to_string())
        .env("HAPROXY_TEST_CLI", args.cli.to_string())
        .env("HAPROXY_SOAK_APPLIES", args.applies.to_string())
        .env("HAPROXY_SOAK_SEED", args.seed.to_string())
        .status()?;
    ensure!(status.success(), "the soak failed with seed {}", args.seed);
    Ok(())
}
