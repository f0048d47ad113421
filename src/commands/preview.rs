//! The `preview` command.

mod print;

use std::error::Error;
use std::io::{IsTerminal, Read, Write};

use self::print::Format;
use super::connection::{ConnectionFlags, print_diagnostics};
use crate::plugin::{Diagnostics, Provider, signals};
use crate::provider::HaproxyProvider;
use crate::provider::preview::SavedPlan;

const USAGE: &str = "Run `terraform plan -out=PLAN`, and then `terraform show -json PLAN | terraform-provider-haproxy preview`.";

/// Prints what a plan does to haproxy.cfg, whether HAProxy reloads, and what HAProxy says of it.
///
/// It reads the output of `terraform show -json PLAN` from stdin, and changes nothing on the node.
/// It exits with 1 if the apply would fail.
#[derive(clap::Args)]
pub struct Arguments {
    /// Text is in colour on a terminal, unless $NO_COLOR is set
    #[arg(long, value_enum, default_value_t = Format::Text)]
    format: Format,
    /// Preview the resources of the provider block with this alias
    #[arg(long, value_name = "NAME")]
    alias: Option<String>,
    /// Where the Data Plane API listens. Repeat it for several nodes [default: $HAPROXY_ENDPOINT]
    #[arg(long = "url", value_name = "URL")]
    urls: Vec<String>,
    #[command(flatten)]
    connection: ConnectionFlags,
}

/// Runs the command. The preview goes to stdout even if it has errors.
pub async fn run(arguments: Arguments) -> Result<(), Box<dyn Error>> {
    let mut input = Vec::new();
    if !std::io::stdin().is_terminal() {
        std::io::stdin().read_to_end(&mut input)?;
    }
    let plan = SavedPlan::parse(&input).map_err(|error| format!("{error} {USAGE}"))?;
    let (provider, mut report) = (HaproxyProvider::default(), Diagnostics::default());
    provider.configure(
        &arguments.connection.provider_block(&arguments.urls)?,
        &mut report,
    );
    let mut preview = None;
    if !report.has_errors() {
        let work = provider.preview(
            &plan,
            arguments.alias.as_deref().unwrap_or_default(),
            &mut report,
        );
        // A signal must not end the process while it has a transaction open.
        let stop_at_interrupt = async {
            tokio::select! {
                () = signals::interrupt() => {}
                () = signals::termination() => {}
                () = signals::hangup() => {}
            }
            provider.stop();
            std::future::pending().await
        };
        preview = tokio::select! { result = work => result, never = stop_at_interrupt => never };
    }
    print_diagnostics(report);
    let preview = preview.ok_or("Nothing was previewed. `preview --help` lists the flags.")?;
    let text = print::print(&preview, arguments.format);
    anstream::stdout().write_all(text.as_bytes())?;
    match preview.has_errors() {
        true => Err("The preview has errors.".into()),
        false => Ok(()),
    }
}
