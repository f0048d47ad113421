//! Installs the programs that a task lacks, or says how to. The Data Plane API is never fetched.

use std::io::stderr;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use testbed::{Cli, Kind};

const NO_INSTALLER: &str = "is missing, and there is no micromamba, mamba, conda or brew to install it with. \
                            Install one of those and try again, or put it on PATH";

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
        Kind::StandIn => {
            "a real HAProxy behind a stand-in for the API; Docker or dataplaneapi gives the real one"
        }
    };
    println!("Test bed: {kind} ({meaning})");
    Ok(kind)
}

/// Installs the CLI unless it is there. A variable that names a missing program is an error
/// instead.
pub fn ensure_cli(cli: Cli) -> Result<()> {
    if cli.program().is_err() && !is_set(cli.variable()) {
        install_cli(cli)?;
    }
    cli.program().map(drop)
}

/// Finds or installs a program whose package has the same name in conda-forge and Homebrew.
pub fn ensure_linter(name: &str) -> Result<PathBuf> {
    let find = || {
        which::which(name)
            .or_else(|_| which::which(testbed::tool_prefix(name).join("bin").join(name)))
    };
    if find().is_err() {
        conda(name, name)
            .or_else(|| brew(name))
            .with_context(|| format!("`{name}` {NO_INSTALLER}"))??;
    }
    find().with_context(|| format!("cannot find `{name}`"))
}

/// Installs the C compiler and the standard library, in `library_folder`, of this machine's musl
/// target.
#[cfg(target_os = "linux")]
pub fn ensure_musl(triple: &str, library_folder: &std::path::Path) -> Result<()> {
    if !has("musl-gcc") {
        apt("musl-tools").context("`musl-gcc` is missing, and cannot be installed from here")??;
    }
    if !library_folder.exists() {
        run(&["rustup", "target", "add", triple])?;
    }
    Ok(())
}

fn install_haproxy() -> Result<()> {
    apt("haproxy").or_else(|| brew("haproxy")).context(
        "HAProxy is missing, and cannot be installed from here. Run `sudo apt-get install haproxy`, \
         `sudo dnf install haproxy` or `brew install haproxy`, or set HAPROXY_BIN to the program, or start Docker",
    )?
}

fn install_cli(cli: Cli) -> Result<()> {
    let (package, formula) = match cli {
        Cli::Terraform => ("terraform", "hashicorp/tap/terraform"),
        Cli::OpenTofu => ("opentofu", "opentofu"),
    };
    conda(package, &cli.to_string())
        .or_else(|| brew(formula))
        .with_context(|| {
            format!(
                "`{cli}` {NO_INSTALLER}, or set {} to the program. `--cli` chooses a single CLI",
                cli.variable()
            )
        })?
}

// Each installer gives `None` where it cannot be used.

fn apt(package: &str) -> Option<Result<()>> {
    let prefix = has("apt-get").then(root_prefix)??;
    let apt = [
        prefix,
        &[
            "env",
            "DEBIAN_FRONTEND=noninteractive",
            "apt-get",
            "--quiet",
            "--yes",
        ],
    ]
    .concat();
    // One broken third-party source fails the update, though the install may still work.
    if let Err(error) = run(&[&apt[..], &["update"]].concat()) {
        eprintln!("{error:#}");
    }
    Some(run(&[
        &apt[..],
        &["install", "--no-install-recommends", package],
    ]
    .concat()))
}

fn conda(package: &str, program: &str) -> Option<Result<()>> {
    let conda = ["micromamba", "mamba", "conda"]
        .into_iter()
        .find(|conda| has(conda))?;
    let create = [
        conda,
        "create",
        "--quiet",
        "--yes",
        "--override-channels",
        "--channel",
        "conda-forge",
    ];
    let prefix = testbed::tool_prefix(program);
    let prefix = prefix
        .to_str()
        .context("the repository's path is not UTF-8");
    Some(prefix.and_then(|prefix| run(&[&create[..], &["--prefix", prefix, package]].concat())))
}

fn brew(formula: &str) -> Option<Result<()>> {
    has("brew").then(|| run(&["brew", "install", formula]))
}

/// What to put before a command to run it as root, if that needs no password.
fn root_prefix() -> Option<&'static [&'static str]> {
    let prefixes: [&[&str]; 2] = [&[], &["sudo", "--non-interactive"]];
    prefixes.into_iter().find(|prefix| {
        let words = [prefix, &["id", "-u"][..]].concat();
        Command::new(words[0])
            .args(&words[1..])
            .output()
            .is_ok_and(|output| output.stdout == b"0\n")
    })
}

fn run(words: &[&str]) -> Result<()> {
    let line = words.join(" ");
    eprintln!("Running `{line}`");
    let status = Command::new(words[0])
        .args(&words[1..])
        .stdout(stderr())
        .status();
    ensure!(
        status
            .with_context(|| format!("cannot run `{line}`"))?
            .success(),
        "`{line}` failed"
    );
    Ok(())
}

fn has(program: &str) -> bool {
    which::which(program).is_ok()
}

fn is_set(variable: &str) -> bool {
    std::env::var_os(variable).is_some_and(|value| !value.is_empty())
}
