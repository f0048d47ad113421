//! Serves the plugin when Terraform starts it, and explains itself when a person does.

use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use terraform_provider_haproxy::{plugin, provider::HaproxyProvider};

/// Terraform and OpenTofu provider for the HAProxy Data Plane API.
///
/// This program is a plugin: Terraform or OpenTofu starts it.
#[derive(Parser)]
#[command(version)]
struct Arguments {}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let result = if plugin::started_by_terraform() {
        plugin::serve(HaproxyProvider::default()).await
    } else {
        Arguments::parse();
        Arguments::command().print_long_help().map_err(Into::into)
    };
    result.map_or_else(
        |error| {
            eprintln!("{error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
