//! `cargo xtask docs`: rewrites the generated parts of the manual.

use anyhow::{Result, ensure};

use crate::cargo;

/// The generator is the test that finds a stale manual, since only tests may link the provider.
pub fn run() -> Result<()> {
    // `--workspace` shares its build with `cargo xtask test`.
    let test = [
        "test",
        "--quiet",
        "--workspace",
        "--test",
        "docs",
        "--",
        "--exact",
        "docs_are_current",
    ];
    ensure!(
        cargo::command()
            .args(test)
            .env("UPDATE_DOCS", "1")
            .status()?
            .success(),
        "the manual was not written"
    );
    Ok(())
}
