//! Installs the programs that the test bed lacks, or says how to. The Data Plane API is never fetched.

use std::io::stderr;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use testbed::{Cli, Kind};

/// Chooses the test bed and says which, after installing HAProxy if no kind can run without it.
pub fn ensure_bed() -> Result<Kind> {
    let may_use_own_haproxy = Kind::forced()? != Some(Kind::Docker) && !is_set("HAPROXY_BIN");
    if may_use_own_haproxy && testbed::haproxy_program().is_err() && Kind::choose().is_err() {
        install_haproxy()?;
    }
    let kind = Kind::choose()?;
    let meaning = match kind {
        Kind::Docker => "HAProxy and the Data Plane API, from docker-compose.yml",
        Kind::Native => "this machine's haproxy and dataplaneapi",
        Kind::StandIn => "a real HAProxy behind a stand-in for the API; Docker or dataplaneapi gives the real one",
    };
    println!("Test bed: {kind} ({meaning})");
    Ok(kind)
}

/// Installs the CLI unless it is there. A variable that names a missing program is an error instead.
pub fn ensure_cli(cli: Cli) -> Result<()> {
    if cli.program().is_err() && !is_set(cli.variable()) {
        install_cli(cli)?;
    }
    cli.program().map(drop)
}

fn install_haproxy() -> Result<()> {
    if has("apt-get")
        && let Some(prefix) = root_prefix()
    {
        let apt = [prefix, &["env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "--quiet", "--yes"]].concat();
        // One broken third-party source fails the update, though the install may still work.
        if let Err(error) = run(&[&apt[..], &["update"]].concat()) {
            eprintln!("{error:#}");
        }
        return run(&[&apt[..], &["install", "--no-install-recommends", "haproxy"]].concat());
    }
    if has("brew") {
        return run(&["brew", "install", "haproxy"]);
    }
    bail!(
        "HAProxy is missing, and cannot be installed from here. Run `sudo apt-get install haproxy`, \
         `sudo dnf install haproxy` or `brew install haproxy`, or set HAPROXY_BIN to the program, or start Docker"
    )
}

fn install_cli(cli: Cli) -> Result<()> {
    let (package, formula) = match cli {
        Cli::Terraform => ("terraform", "hashicorp/tap/terraform"),
        Cli::OpenTofu => ("opentofu", "opentofu"),
    };
    if let Some(conda) = ["micromamba", "mamba", "conda"].into_iter().find(|program| has(program)) {
        let prefix = testbed::tool_prefix(&cli.to_string());
        let prefix = prefix.to_str().context("the repository's path is not UTF-8")?;
        return run(&[
            conda,
            "create",
            "--quiet",
            "--yes",
            "--prefix",
            prefix,
            "--override-channels",
            "--channel",
            "conda-forge",
            package,
        ]);
    }
    if has("brew") {
        return run(&["brew", "install", formula]);
    }
    bail!(
        "`{cli}` is missing, and there is no micromamba, mamba, conda or brew to install it with. Install one of \
         those and try again, or put `{cli}` on PATH, or set {} to the program. `--cli` chooses a single CLI",
        cli.variable()
    )
}

/// What to put before a command to run it as root, if that needs no password.
fn root_prefix() -> Option<&'static [&'static str]> {
    let prefixes: [&[&str]; 2] = [&[], &["sudo", "--non-interactive"]];
    prefixes.into_iter().find(|prefix| {
        let words = [prefix, &["id", "-u"][..]].concat();
        Command::new(words[0]).args(&words[1..]).output().is_ok_and(|output| output.stdout == b"0\n")
    })
}

fn run(words: &[&str]) -> Result<()> {
    let line = words.join(" ");
    eprintln!("Running `{line}`");
    let status = Command::new(words[0]).args(&words[1..]).stdout(stderr()).status();
    ensure!(status.with_context(|| format!("cannot run `{line}`"))?.success(), "`{line}` failed");
    Ok(())
}

fn has(program: &str) -> bool {
    which::which(program).is_ok()
}

fn is_set(variable: &str) -> bool {
    std::env::var_os(variable).is_some_and(|value| !value.is_empty())
}
