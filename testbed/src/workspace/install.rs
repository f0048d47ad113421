//! Makes a provider binary available to the CLI with no network and no `init`.

#[path = "../../../src/commands/install/layout.rs"]
mod layout;

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use layout::{Platform, SOURCE};

const VERSION: &str = "0.1.0";

/// Writes a filesystem mirror into `home`, and the CLI settings that allow no other source.
///
/// `dev_overrides` would be shorter, but it adds a warning to every output and makes `init` fail.
pub fn write_mirror(home: &Path, settings: &Path, binary: &Path) -> Result<()> {
    let mirror = home.join("mirror");
    link_package(&mirror, binary)?;
    Ok(fs::write(
        settings,
        format!(
            "provider_installation {{\n  filesystem_mirror {{\n    path = {mirror:?}\n  }}\n}}\n"
        ),
    )?)
}

/// Leaves in `root` what `init` would. A lock without hashes also spares each command from hashing
/// the binary.
pub fn preinstall(root: &Path, binary: &Path) -> Result<()> {
    link_package(&root.join(".terraform/providers"), binary)?;
    Ok(fs::write(
        root.join(".terraform.lock.hcl"),
        format!("provider {SOURCE:?} {{\n  version = {VERSION:?}\n}}\n"),
    )?)
}

pub fn required_providers() -> String {
    format!(
        "terraform {{\n  required_providers {{\n    haproxy = {{ source = {SOURCE:?} }}\n  }}\n}}\n"
    )
}

fn link_package(base: &Path, binary: &Path) -> Result<()> {
    let binary = binary
        .canonicalize()
        .with_context(|| format!("no provider at {}", binary.display()))?;
    let package = base.join(Platform::HOST.folder(VERSION));
    fs::create_dir_all(&package)?;
    Ok(std::os::unix::fs::symlink(
        binary,
        package.join(Platform::HOST.program(VERSION)),
    )?)
}
