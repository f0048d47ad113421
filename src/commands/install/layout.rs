//! The names that Terraform and OpenTofu expect of a provider's files.
//!
//! The test bed and xtask must build without the provider, so they include this file by its path.

use std::path::PathBuf;

/// The provider's address when it comes from a folder and not from a registry.
pub const SOURCE: &str = "terraform.local/local/haproxy";
/// How the name of the program, and of every file of a release, begins.
pub const NAME: &str = "terraform-provider-haproxy";

/// An operating system and a processor, in Rust's words: `target_os` and `target_arch`.
#[derive(Clone, Copy)]
pub struct Platform<'a> {
    pub os: &'a str,
    pub arch: &'a str,
}

impl Platform<'_> {
    pub const HOST: Self = Self {
        os: std::env::consts::OS,
        arch: std::env::consts::ARCH,
    };

    /// Such as `darwin_arm64`.
    pub fn go_name(self) -> String {
        let os = if self.os == "macos" {
            "darwin"
        } else {
            self.os
        };
        let arch = match self.arch {
            "x86" => "386",
            "x86_64" => "amd64",
            "aarch64" => "arm64",
            same => same,
        };
        format!("{os}_{arch}")
    }

    /// The program's file name, in a zip or in a folder.
    pub fn program(self, version: &str) -> String {
        format!(
            "{NAME}_v{version}{}",
            if self.os == "windows" { ".exe" } else { "" }
        )
    }

    /// The folder that holds the program, from the top of a filesystem mirror.
    pub fn folder(self, version: &str) -> PathBuf {
        SOURCE
            .split('/')
            .chain([version, &self.go_name()])
            .collect()
    }
}
