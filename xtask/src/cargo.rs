//! Running cargo from inside `cargo run`.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

const PROVIDER: &str = "terraform-provider-haproxy";

/// Cargo, at the root of the workspace.
pub fn command() -> Command {
    let mut command = Command::new(std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    command.current_dir(testbed::repository());
    // These describe xtask. Some build scripts watch them, and would run again at every switch.
    for (name, _) in std::env::vars_os() {
        if ["CARGO_PKG_", "CARGO_MANIFEST_"].iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            command.env_remove(name);
        }
    }
    command
}

/// Builds the provider with a cargo profile, such as `dev` or `release`, and returns the binary's path.
pub fn build_provider(profile: &str) -> Result<PathBuf> {
    let output = command()
        .args(["build", "--package", PROVIDER, "--profile", profile, "--message-format=json-render-diagnostics"])
        .stderr(Stdio::inherit())
        .output()
        .context("cannot run cargo")?;
    ensure!(output.status.success(), "the provider did not build");
    serde_json::Deserializer::from_slice(&output.stdout)
        .into_iter::<Value>()
        .flatten()
        .filter(|message| message["target"]["name"] == PROVIDER)
        .find_map(|message| message["executable"].as_str().map(PathBuf::from))
        .context("cargo named no provider binary")
}
