//! `cargo xtask lint`: the checks that need a program from outside Rust's toolchain.

use std::fs;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::{cargo, tools};

pub fn run() -> Result<()> {
    // Advisories are left out, since they need the network and change without a commit.
    check(
        "cargo-deny",
        &[
            "--workspace",
            "--locked",
            "check",
            "licenses",
            "bans",
            "sources",
        ]
        .map(String::from),
    )?;
    // The workflows are passed by name, since actionlint finds them itself only in a git checkout.
    let workflows = fs::read_dir(cargo::repository().join(".github/workflows"))?;
    let workflows = workflows
        .map(|entry| Ok(entry?.path().display().to_string()))
        .collect::<Result<Vec<_>>>()?;
    check("actionlint", &workflows)
}

fn check(name: &str, args: &[String]) -> Result<()> {
    let status = Command::new(tools::ensure_linter(name)?)
        .args(args)
        .current_dir(cargo::repository())
        .status()?;
    ensure!(status.success(), "{name} found a problem");
    Ok(())
}
