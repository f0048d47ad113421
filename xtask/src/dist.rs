//! `cargo xtask dist`: the files of a release, as the Terraform and OpenTofu registries read them.

#[allow(dead_code, reason = "the rest is for installing")]
#[path = "../../src/commands/install/layout.rs"]
mod layout;
mod release;
mod target;

use std::path::PathBuf;

use anyhow::{Result, ensure};

use crate::cargo;
use release::Release;
use target::Target;

#[derive(clap::Args)]
pub struct Args {
    /// A Rust target to build, once for each [default: this machine, with musl on Linux]
    #[arg(long = "target", value_name = "TRIPLE")]
    targets: Vec<String>,
    /// Cross-compile with cargo-zigbuild
    #[arg(long)]
    zig: bool,
    /// Only sum and sign the zips that are in the folder already
    #[arg(long, conflicts_with_all = ["targets", "zig"])]
    no_build: bool,
    /// Sign with this RSA or DSA key of gpg's. GPG_PASSPHRASE unlocks it
    #[arg(long, value_name = "FINGERPRINT")]
    key: Option<String>,
    /// Fail unless this is `v` and the version in Cargo.toml
    #[arg(long)]
    tag: Option<String>,
    /// Where the files go [default: target/dist]
    #[arg(long, value_name = "PATH")]
    folder: Option<PathBuf>,
}

pub fn run(args: &Args) -> Result<()> {
    let version = cargo::provider_version()?;
    if let Some(tag) = &args.tag {
        ensure!(
            *tag == format!("v{version}"),
            "the tag is {tag}, but Cargo.toml has version {version}"
        );
    }
    let folder = args
        .folder
        .clone()
        .unwrap_or_else(|| cargo::repository().join("target/dist"));
    let release = Release { folder, version };

    let targets = match (args.no_build, args.targets.is_empty()) {
        (true, _) => Vec::new(),
        (false, true) => vec![Target::for_this_machine()?],
        (false, false) => args
            .targets
            .iter()
            .map(|triple| Target::new(triple))
            .collect::<Result<_>>()?,
    };
    for target in targets {
        let verb = if args.zig { "zigbuild" } else { "build" };
        let program =
            cargo::provider_from(&[verb, "--release", "--locked", "--target", &target.triple])?;
        release.add_zip(&program, target.platform())?;
    }

    let mut files = release.write_sums()?;
    if let Some(key) = &args.key {
        let passphrase = std::env::var("GPG_PASSPHRASE")
            .ok()
            .filter(|text| !text.is_empty());
        files.push(release.sign(key, passphrase.as_deref(), None)?);
    }
    files.iter().for_each(|file| println!("{}", file.display()));
    Ok(())
}
