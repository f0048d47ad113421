//! `cargo xtask demo`: the example, applied to a real HAProxy.

use std::time::Instant;

use anyhow::{Result, ensure};
use testbed::example::{self, Deployment, ENVIRONMENTS, Environment};
use testbed::{Bed, Cli, http_get};

use crate::{cargo, tools};

#[derive(clap::Args)]
pub struct Args {
    /// terraform or tofu [default: the first that is installed]
    #[arg(long)]
    cli: Option<Cli>,
}

pub fn run(args: &Args) -> Result<()> {
    let installed = || Cli::ALL.into_iter().find(|cli| cli.program().is_ok());
    let cli = args.cli.or_else(installed).unwrap_or(Cli::Terraform);
    tools::ensure_cli(cli)?;
    tools::ensure_bed()?;
    let provider = cargo::build_provider("dev")?;

    let bed = Bed::start(example::options())?;
    let (major, minor) = bed.haproxy_version();
    println!(
        "HAProxy {major}.{minor} is running, with its API at {}",
        bed.url()
    );
    // The machines run until the end, so that no earlier environment's health checks fail.
    let mut deployments = Vec::new();
    for environment in ENVIRONMENTS {
        println!("\nexamples/environments/{}", environment.name);
        let deployment = environment.prepare(&bed, cli, &provider)?;
        show_apply(&bed, cli, &environment, &deployment)?;
        deployments.push(deployment);
    }

    println!("\nThe servers in haproxy.cfg:");
    let file = bed.file()?;
    let is_shown =
        |line: &&str| matches!(line.split_whitespace().next(), Some("backend" | "server"));
    file.lines()
        .filter(is_shown)
        .for_each(|line| println!("  {line}"));
    println!("\nEvery new server answered. Stopping HAProxy.");
    Ok(())
}

fn show_apply(
    bed: &Bed,
    cli: Cli,
    environment: &Environment,
    deployment: &Deployment,
) -> Result<()> {
    let url = format!("http://127.0.0.1:{}/", deployment.port);
    println!(
        "  GET {url} -> {} (backend {} is empty)",
        http_get(deployment.port, "/")?.0,
        environment.backend
    );

    let (start, reloads) = (Instant::now(), bed.reloads()?);
    let output = deployment.workspace.apply()?;
    let summary = output
        .stdout
        .lines()
        .find(|line| line.starts_with("Apply complete"))
        .unwrap_or_default();
    println!(
        "  {cli} apply: {summary} ({:.1?}, reloads: {})",
        start.elapsed(),
        bed.reloads()? - reloads
    );

    let mut answered = Vec::new();
    for _ in 0..2 * environment.machines.len() {
        let (status, body) = http_get(deployment.port, "/")?;
        ensure!(status == 200, "GET {url} answered {status} after the apply");
        println!("  GET {url} -> {status} from {body}");
        answered.push(body);
    }
    for machine in environment.machines {
        ensure!(
            answered.iter().any(|name| name == machine),
            "no request reached {machine}"
        );
    }
    Ok(())
}
