//! The two command lines that load the provider.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use anyhow::{Result, anyhow};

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
            Ok(name) if !name.is_empty() => name.parse().unwrap_or_else(|error| panic!("HAPROXY_TEST_CLI: {error}")),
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
