//! The project's own commands: `cargo xtask --help`.

mod cargo;
mod demo;
mod test;
mod tools;

use std::process::ExitCode;

use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask", about = "Development tasks of terraform-provider-haproxy")]
enum Task {
    /// Start HAProxy, apply examples/environments, and show requests reaching the new servers
    Demo(demo::Args),
    /// Run every test, with Terraform and with OpenTofu
    Test(test::Args),
}

fn main() -> ExitCode {
    let outcome = match Task::parse() {
        Task::Demo(args) => demo::run(&args),
        Task::Test(args) => test::run(&args),
    };
    outcome.inspect_err(|error| eprintln!("error: {error:#}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
