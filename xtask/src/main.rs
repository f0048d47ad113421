//! The project's own commands: `cargo xtask --help`.

mod cargo;
mod dist;

// These need the test bed, which needs unix.
#[cfg(unix)]
mod catalog;
#[cfg(unix)]
mod demo;
#[cfg(unix)]
mod docs;
#[cfg(unix)]
mod lint;
#[cfg(unix)]
mod setups;
#[cfg(unix)]
mod soak;
#[cfg(unix)]
mod test;
#[cfg(unix)]
mod tools;

use std::process::ExitCode;

use clap::Parser;

#[derive(Parser)]
#[command(
    bin_name = "cargo xtask",
    about = "Development tasks of terraform-provider-haproxy"
)]
enum Task {
    #[cfg(unix)]
    #[command(flatten)]
    Unix(UnixTask),
    /// Build the zips, manifest, checksums and signature of a release
    Dist(dist::Args),
}

#[cfg(unix)]
#[derive(clap::Subcommand)]
enum UnixTask {
    /// Time the provider on the real API, beside two baselines
    #[command(disable_help_flag = true)]
    Bench {
        #[arg(allow_hyphen_values = true)]
        arguments: Vec<std::ffi::OsString>,
    },
    /// Rewrite catalog/facts from the specifications that these Data Plane APIs serve
    Catalog {
        /// One dataplaneapi program for each release line
        #[arg(required = true, value_name = "PROGRAM")]
        api_programs: Vec<std::path::PathBuf>,
    },
    /// Print the specification of the test bed's API, for `catalog`
    #[command(hide = true)]
    Specification,
    /// Start HAProxy, apply examples/environments, and show requests reaching the new servers
    Demo(demo::Args),
    /// Rewrite the generated parts of docs/ from the schema, examples/ and templates/
    Docs,
    /// Make random everyday edits to a whole site under traffic, with some applies killed
    Edits(soak::EditsArgs),
    /// Check licences, duplicate crates and the GitHub workflows
    Lint,
    /// Run the lifecycle, draining and reload tests under the set-ups that real nodes have
    Setups(setups::Args),
    /// Make random applies on three nodes under traffic, with nodes killed and replies lost
    Soak(soak::Args),
    /// Run every test, with Terraform and with OpenTofu
    Test(test::Args),
}

#[cfg(unix)]
impl UnixTask {
    fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Bench { arguments } => bench(&arguments),
            Self::Catalog { api_programs } => catalog::refresh(&api_programs),
            Self::Specification => catalog::print_specification(),
            Self::Demo(args) => demo::run(&args),
            Self::Docs => docs::run(),
            Self::Edits(args) => soak::run_edits(&args),
            Self::Lint => lint::run(),
            Self::Setups(args) => setups::run(&args),
            Self::Soak(args) => soak::run(&args),
            Self::Test(args) => test::run(&args),
        }
    }
}

fn main() -> ExitCode {
    let outcome = match Task::parse() {
        #[cfg(unix)]
        Task::Unix(task) => task.run(),
        Task::Dist(args) => dist::run(&args),
    };
    outcome
        .inspect_err(|error| eprintln!("error: {error:#}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

/// The benchmark is a program of its own, so that xtask builds without the provider.
#[cfg(unix)]
fn bench(arguments: &[std::ffi::OsString]) -> anyhow::Result<()> {
    use anyhow::ensure;

    let provider = cargo::build_provider("release")?;
    let cargo = |verb| {
        let mut command = cargo::command();
        command.args([verb, "--release", "--package", "bench"]);
        command
    };
    // `run` alone would not build the serial baseline.
    ensure!(
        cargo("build").status()?.success(),
        "the benchmark did not build"
    );
    let status = cargo("run")
        .args(["--quiet", "--", "--provider"])
        .arg(provider)
        .args(arguments)
        .status()?;
    ensure!(status.success(), "the benchmark failed");
    Ok(())
}
