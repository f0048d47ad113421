//! The project's own commands: `cargo xtask --help`.

mod cargo;
mod catalog;
mod demo;
mod test;
mod tools;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask", about = "Development tasks of terraform-provider-haproxy")]
enum Task {
    /// Time the provider on the real API, beside two baselines
    #[command(disable_help_flag = true)]
    Bench {
        #[arg(allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
    /// Rewrite catalog/facts from the specifications that these Data Plane APIs serve
    Catalog {
        /// One dataplaneapi program for each release line
        #[arg(required = true, value_name = "PROGRAM")]
        api_programs: Vec<PathBuf>,
    },
    /// Print the specification of the test bed's API, for `catalog`
    #[command(hide = true)]
    Specification,
    /// Start HAProxy, apply examples/environments, and show requests reaching the new servers
    Demo(demo::Args),
    /// Run every test, with Terraform and with OpenTofu
    Test(test::Args),
}

fn main() -> ExitCode {
    let outcome = match Task::parse() {
        Task::Bench { arguments } => bench(&arguments),
        Task::Catalog { api_programs } => catalog::refresh(&api_programs),
        Task::Specification => catalog::print_specification(),
        Task::Demo(args) => demo::run(&args),
        Task::Test(args) => test::run(&args),
    };
    outcome.inspect_err(|error| eprintln!("error: {error:#}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

/// The benchmark is a program of its own, so that xtask builds without the provider.
fn bench(arguments: &[OsString]) -> Result<()> {
    let provider = cargo::build_provider("release")?;
    let cargo = |verb| {
        let mut command = cargo::command();
        command.args([verb, "--release", "--package", "bench"]);
        command
    };
    // `run` alone would not build the serial baseline.
    ensure!(cargo("build").status()?.success(), "the benchmark did not build");
    let status = cargo("run").args(["--quiet", "--", "--provider"]).arg(provider).args(arguments).status()?;
    ensure!(status.success(), "the benchmark failed");
    Ok(())
}
