//! The two command lines that load the provider.

use std::fmt;
use std::path::PathBuf;
use std::process::Command;
use std::str::FromStr;

use anyhow::{Context, Result, anyhow};
use serde_json::Value;

use crate::process;

/// Terraform or OpenTofu.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cli {
    /// `terraform` on PATH, or `TERRAFORM_BIN`.
    Terraform,
    /// `tofu` on PATH, or `TOFU_BIN`.
    OpenTofu,
}

impl Cli {
    /// Both, Terraform first.
    pub const ALL: [Self; 2] = [Self::Terraform, Self::OpenTofu];

    /// The one that `HAPROXY_TEST_CLI` names, or Terraform. Panics on a name that is neither.
    pub fn from_env() -> Self {
        match std::env::var("HAPROXY_TEST_CLI") {
            Ok(name) if !name.is_empty() => name
                .parse()
                .unwrap_or_else(|error| panic!("HAPROXY_TEST_CLI: {error}")),
            _ => Self::Terraform,
        }
    }

    /// The variable that overrides the search on PATH.
    pub fn variable(self) -> &'static str {
        match self {
            Self::Terraform => "TERRAFORM_BIN",
            Self::OpenTofu => "TOFU_BIN",
        }
    }

    /// Finds the program.
    pub fn program(self) -> Result<PathBuf> {
        process::find(self.variable(), &self.to_string())
    }

    /// The program's major and minor version.
    pub fn version(self) -> Result<(u32, u32)> {
        let output = Command::new(self.program()?)
            .args(["version", "-json"])
            .env("CHECKPOINT_DISABLE", "1")
            .output()?;
        // A complaint about the user's settings file may come first.
        let json = &output.stdout[output
            .stdout
            .iter()
            .position(|byte| *byte == b'{')
            .unwrap_or(0)..];
        let report: Value =
            serde_json::from_slice(json).with_context(|| format!("{self} names no version"))?;
        crate::version::parse_version(report["terraform_version"].as_str().unwrap_or_default())
    }
}

/// What some releases that speak protocol 6 lack.
#[derive(Clone, Copy, Debug)]
pub enum Feature {
    /// `precondition` and `postcondition`.
    Conditions,
    /// Asking the provider to plan a destroy.
    DestroyPlans,
    /// `moved` blocks between two resource types.
    MovesBetweenTypes,
    /// The resource `terraform_data`.
    TerraformData,
    /// `import` blocks, and `-generate-config-out`.
    ImportBlocks,
    /// `check` blocks.
    CheckBlocks,
    /// Opening a newer CLI's state that marks sensitive attributes. Terraform 1.3 plans an empty
    /// update for each.
    SensitiveMarks,
    /// Functions of a provider.
    Functions,
    /// Write-only attributes.
    WriteOnly,
    /// Resource identities.
    Identity,
    /// The `query` command.
    Query,
}

impl Feature {
    /// The first release of `cli` that has it, if any does.
    pub fn since(self, cli: Cli) -> Option<(u32, u32)> {
        match self {
            Self::Conditions => Some((1, 2)),
            Self::DestroyPlans => Some((1, 3)),
            Self::MovesBetweenTypes => Some(if cli == Cli::Terraform {
                (1, 8)
            } else {
                (1, 10)
            }),
            Self::TerraformData => Some((1, 4)),
            Self::ImportBlocks | Self::CheckBlocks => Some((1, 5)),
            // These are the oldest releases that were tried.
            Self::SensitiveMarks => Some(if cli == Cli::Terraform {
                (1, 11)
            } else {
                (1, 9)
            }),
            Self::Functions => Some((1, if cli == Cli::Terraform { 8 } else { 7 })),
            Self::WriteOnly => Some((1, 11)),
            Self::Identity => Some((1, 12)),
            Self::Query => (cli == Cli::Terraform).then_some((1, 14)),
        }
    }
}

/// The program's name.
impl fmt::Display for Cli {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Terraform => "terraform",
            Self::OpenTofu => "tofu",
        })
    }
}

impl FromStr for Cli {
    type Err = anyhow::Error;

    fn from_str(name: &str) -> Result<Self> {
        let cli = Self::ALL.into_iter().find(|cli| cli.to_string() == name);
        cli.ok_or_else(|| anyhow!("`{name}` is neither terraform nor tofu"))
    }
}
