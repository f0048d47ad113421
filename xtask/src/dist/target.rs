//! What to compile for.

use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::layout::Platform;
use crate::cargo;

/// A target that rustc knows.
pub struct Target {
    pub triple: String,
    os: String,
    arch: String,
}

impl Target {
    pub fn new(triple: &str) -> Result<Self> {
        let settings = rustc(&["--print", "cfg", "--target", triple])?;
        let setting = |name: &str| {
            let value = settings
                .lines()
                .find_map(|line| line.strip_prefix(name)?.strip_prefix('='));
            value
                .map(|value| value.trim_matches('"').to_owned())
                .with_context(|| format!("{triple} has no {name}"))
        };
        Ok(Self {
            triple: triple.to_owned(),
            os: setting("target_os")?,
            arch: setting("target_arch")?,
        })
    }

    /// The default target is static on Linux, since HCP Terraform offers a provider no libraries.
    pub fn for_this_machine() -> Result<Self> {
        let host = rustc(&["--print", "host-tuple"])?;
        #[cfg(target_os = "linux")]
        if host.contains("-gnu") {
            let musl = host.replace("-gnu", "-musl");
            match crate::tools::ensure_musl(
                &musl,
                rustc(&["--print", "target-libdir", "--target", &musl])?.as_ref(),
            ) {
                Ok(()) => return Self::new(&musl),
                Err(error) => eprintln!(
                    "warning: the program will need glibc, so do not publish it: {error:#}"
                ),
            }
        }
        Self::new(&host)
    }

    pub fn platform(&self) -> Platform<'_> {
        Platform {
            os: &self.os,
            arch: &self.arch,
        }
    }
}

fn rustc(args: &[&str]) -> Result<String> {
    let output = Command::new("rustc")
        .args(args)
        .current_dir(cargo::repository())
        .output();
    let output = output.context("cannot run rustc")?;
    ensure!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(String::from_utf8(output.stdout)?.trim().to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn targets_have_the_names_that_go_gives_them() -> Result<()> {
        for (triple, name, program) in [
            (
                "x86_64-unknown-linux-musl",
                "linux_amd64",
                "terraform-provider-haproxy_v1.2.3",
            ),
            (
                "aarch64-unknown-linux-musl",
                "linux_arm64",
                "terraform-provider-haproxy_v1.2.3",
            ),
            (
                "arm-unknown-linux-musleabihf",
                "linux_arm",
                "terraform-provider-haproxy_v1.2.3",
            ),
            (
                "aarch64-apple-darwin",
                "darwin_arm64",
                "terraform-provider-haproxy_v1.2.3",
            ),
            (
                "x86_64-pc-windows-msvc",
                "windows_amd64",
                "terraform-provider-haproxy_v1.2.3.exe",
            ),
        ] {
            let target = Target::new(triple)?;
            assert_eq!(target.platform().go_name(), name);
            assert_eq!(target.platform().program("1.2.3"), program);
        }
        assert!(Target::new("linux_amd64").is_err());
        Ok(())
    }
}
