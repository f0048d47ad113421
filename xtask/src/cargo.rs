//! Running cargo from inside `cargo run`.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

const PROVIDER: &str = "terraform-provider-haproxy";

/// The root of the workspace.
pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .parent()
        .expect("the crate is a workspace member")
}

/// Cargo, at the root of the workspace.
pub fn command() -> Command {
    let mut command = Command::new(std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    command.current_dir(repository());
    // `cargo run` has set these variables to describe xtask. Some build scripts watch them, and
    // would run again at every switch between `cargo` and `cargo xtask`.
    for (name, _) in std::env::vars_os() {
        if ["CARGO_PKG_", "CARGO_MANIFEST_"]
            .iter()
            .any(|prefix| name.to_string_lossy().starts_with(prefix))
        {
            command.env_remove(name);
        }
    }
    command
}

/// The provider's version in Cargo.toml.
pub fn provider_version() -> Result<String> {
    let output = command()
        .args(["metadata", "--no-deps", "--format-version=1"])
        .stderr(Stdio::inherit())
        .output();
    let metadata: Value = serde_json::from_slice(&output.context("cannot run cargo")?.stdout)?;
    let provider = metadata["packages"]
        .as_array()
        .into_iter()
        .flatten()
        .find(|package| package["name"] == PROVIDER);
    Ok(provider
        .and_then(|package| package["version"].as_str())
        .context("cargo named no version")?
        .to_owned())
}

/// Builds the provider with a cargo profile, such as `dev` or `release`, and returns the binary's
/// path.
#[cfg(unix)]
pub fn build_provider(profile: &str) -> Result<PathBuf> {
    provider_from(&["build", "--profile", profile])
}

/// Runs a cargo command that builds the provider, and returns the binary's path.
pub fn provider_from(build: &[&str]) -> Result<PathBuf> {
    let output = command()
        .args(build)
        .args([
            "--package",
            PROVIDER,
            "--message-format=json-render-diagnostics",
        ])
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
