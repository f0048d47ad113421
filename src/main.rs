//! Serves the plugin when Terraform starts it, and runs a command when a person does.

use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use terraform_provider_haproxy::{
    commands::{export, install, preview},
    plugin,
    provider::HaproxyProvider,
};

/// Terraform and OpenTofu provider for the HAProxy Data Plane API.
///
/// This program is a plugin: Terraform or OpenTofu starts it.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(clap::Subcommand)]
enum Command {
    Export(Box<export::Arguments>),
    Install(install::Arguments),
    Preview(Box<preview::Arguments>),
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let result = if plugin::started_by_terraform() {
        plugin::serve(HaproxyProvider::default()).await
    } else {
        match Arguments::parse().command {
            Some(Command::Export(arguments)) => export::run(*arguments).await,
            Some(Command::Install(arguments)) => install::run(arguments),
            Some(Command::Preview(arguments)) => preview::run(*arguments).await,
            None => Arguments::command().print_long_help().map_err(Into::into),
        }
    };
    result.map_or_else(
        |error| {
            eprintln!("{error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
