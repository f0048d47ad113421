//! Writes one version's zips, manifest, checksums and signature.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use sha2::{Digest, Sha256};
use zip::{ZipWriter, write::SimpleFileOptions};

use super::layout::{NAME, Platform};
use crate::cargo::repository;

const SUMS: &str = "SHA256SUMS";
const SIGNATURE: &str = "SHA256SUMS.sig";

pub struct Release {
    pub folder: PathBuf,
    pub version: String,
}

impl Release {
    fn name(&self, ending: &str) -> String {
        format!("{NAME}_{}_{ending}", self.version)
    }

    fn path(&self, ending: &str) -> PathBuf {
        self.folder.join(self.name(ending))
    }

    pub fn add_zip(&self, program: &Path, platform: Platform) -> Result<()> {
        let path = self.path(&format!("{}.zip", platform.go_name()));
        let write = || -> Result<()> {
            fs::create_dir_all(&self.folder)?;
            let mut zip = ZipWriter::new(File::create(&path)?);
            for (name, source, mode) in [
                (platform.program(&self.version), program, 0o755),
                ("LICENSE".to_owned(), &repository().join("LICENSE"), 0o644),
            ] {
                zip.start_file(name, SimpleFileOptions::default().unix_permissions(mode))?;
                io::copy(&mut File::open(source)?, &mut zip)?;
            }
            Ok(zip.finish().map(drop)?)
        };
        write().with_context(|| format!("cannot write {}", path.display()))
    }

    /// Adds the manifest, and sums it with this version's zips, wherever they were built. Returns
    /// all these files.
    pub fn write_sums(&self) -> Result<Vec<PathBuf>> {
        let entries = fs::read_dir(&self.folder)
            .with_context(|| format!("cannot read {}", self.folder.display()))?;
        let mut names = Vec::new();
        for entry in entries {
            let name = entry?.file_name().into_string().ok();
            names.extend(
                name.filter(|name| name.starts_with(&self.name("")) && name.ends_with(".zip")),
            );
        }
        ensure!(
            !names.is_empty(),
            "{} has no zip of version {}",
            self.folder.display(),
            self.version
        );
        fs::copy(
            repository().join("terraform-registry-manifest.json"),
            self.path("manifest.json"),
        )?;
        names.push(self.name("manifest.json"));
        names.sort();

        let mut sums = String::new();
        for name in &names {
            let digest = Sha256::digest(fs::read(self.folder.join(name))?);
            sums += &format!("{}  {name}\n", hex::encode(digest));
        }
        fs::write(self.path(SUMS), sums)?;
        // An old signature is removed, since it belongs to the earlier checksums.
        if self.path(SIGNATURE).exists() {
            fs::remove_file(self.path(SIGNATURE))?;
        }
        Ok(names
            .iter()
            .map(|name| self.folder.join(name))
            .chain([self.path(SUMS)])
            .collect())
    }

    /// Signs the sums with a key from gpg's usual home, or from `gpg_home`.
    pub fn sign(
        &self,
        key: &str,
        passphrase: Option<&str>,
        gpg_home: Option<&Path>,
    ) -> Result<PathBuf> {
        let signature = self.path(SIGNATURE);
        let mut gpg = Command::new("gpg");
        gpg.envs(gpg_home.map(|home| ("GNUPGHOME", home)));
        gpg.args([
            "--batch",
            "--yes",
            "--no-armor",
            "--status-fd",
            "1",
            "--local-user",
            key,
        ]);
        if passphrase.is_some() {
            gpg.args(["--pinentry-mode", "loopback", "--passphrase-fd", "0"]);
        }
        gpg.arg("--output")
            .arg(&signature)
            .arg("--detach-sign")
            .arg(self.path(SUMS));
        let mut child = gpg
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .context("cannot run gpg")?;
        if let Some((mut input, passphrase)) = child.stdin.take().zip(passphrase) {
            writeln!(input, "{passphrase}")?;
        }
        let output = child.wait_with_output()?;
        ensure!(output.status.success(), "gpg did not sign with {key}");

        // The second field is OpenPGP's number for the algorithm: 1 is RSA and 17 is DSA.
        let status = String::from_utf8_lossy(&output.stdout);
        let algorithm = status.lines().find_map(|line| {
            line.strip_prefix("[GNUPG:] SIG_CREATED ")?
                .split(' ')
                .nth(1)
        });
        if !matches!(algorithm, Some("1" | "17")) {
            fs::remove_file(&signature)?;
            bail!(
                "{key} is neither an RSA nor a DSA key, and the Terraform Registry takes no other"
            );
        }
        Ok(signature)
    }
}

#[cfg(all(test, unix))]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use tempfile::TempDir;
    use testbed::Cli;

    use super::super::layout::SOURCE;
    use super::*;

    const PROGRAM: &[u8] = b"init unpacks a provider and does not start it";

    /// Version 1.2.3 for this machine and for Windows, in a folder that is also a packed mirror.
    fn packed() -> Result<(TempDir, Release)> {
        let home = tempfile::tempdir()?;
        let program = home.path().join("program");
        fs::write(&program, PROGRAM)?;
        let release = Release {
            folder: home.path().join("mirror").join(SOURCE),
            version: "1.2.3".into(),
        };
        release.add_zip(&program, Platform::HOST)?;
        release.add_zip(
            &program,
            Platform {
                os: "windows",
                arch: "x86_64",
            },
        )?;
        Ok((home, release))
    }

    fn stdout_of(command: &mut Command) -> Result<String> {
        let output = command.output()?;
        ensure!(
            output.status.success(),
            "{command:?}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        Ok(String::from_utf8(output.stdout)?)
    }

    fn lacks(program: &str) -> bool {
        which::which(program)
            .inspect_err(|_| testbed::skip(&format!("needs {program}")))
            .is_err()
    }

    #[test]
    fn the_sums_cover_the_manifest_and_this_version_alone() -> Result<()> {
        if lacks("sha256sum") {
            return Ok(());
        }
        let (_home, release) = packed()?;
        fs::write(
            release
                .folder
                .join("terraform-provider-haproxy_1.2.3-rc1_linux_arm.zip"),
            "",
        )?;
        release.write_sums()?;
        let check = [
            "--check",
            "--strict",
            "terraform-provider-haproxy_1.2.3_SHA256SUMS",
        ];
        assert_eq!(
            stdout_of(
                Command::new("sha256sum")
                    .args(check)
                    .env("LC_ALL", "C")
                    .current_dir(&release.folder)
            )?,
            [
                &format!("{}.zip", Platform::HOST.go_name()),
                "manifest.json",
                "windows_amd64.zip"
            ]
            .map(|ending| format!("terraform-provider-haproxy_1.2.3_{ending}: OK\n"))
            .concat()
        );
        let manifest: serde_json::Value =
            serde_json::from_slice(&fs::read(release.path("manifest.json"))?)?;
        assert_eq!(manifest["metadata"]["protocol_versions"][0], "6.0");
        assert!(
            Release {
                version: "2.0.0".into(),
                ..release
            }
            .write_sums()
            .is_err()
        );
        Ok(())
    }

    #[test]
    fn only_a_signature_that_the_registries_accept_is_kept() -> Result<()> {
        if lacks("gpg") {
            return Ok(());
        }
        let (_home, release) = packed()?;
        release.write_sums()?;
        // gpg-agent ends by itself when this folder is deleted.
        let keys = tempfile::tempdir()?;
        // By default, locking a key takes seconds.
        fs::write(keys.path().join("gpg-agent.conf"), "s2k-count 65536\n")?;
        let gpg = || {
            let mut command = Command::new("gpg");
            command
                .env("GNUPGHOME", keys.path())
                .args(["--batch", "--pinentry-mode", "loopback"]);
            command
        };
        for algorithm in ["rsa2048", "ed25519"] {
            stdout_of(gpg().args([
                "--passphrase",
                "open",
                "--quick-generate-key",
                algorithm,
                algorithm,
                "sign",
            ]))?;
        }
        let sign = |key, passphrase| release.sign(key, Some(passphrase), Some(keys.path()));

        assert!(sign("=rsa2048", "wrong").is_err());
        let signature = sign("=rsa2048", "open")?;
        stdout_of(
            gpg()
                .arg("--verify")
                .arg(&signature)
                .arg(release.path(SUMS)),
        )?;
        assert!(
            !fs::read(&signature)?.starts_with(b"-----"),
            "the signature is binary"
        );
        release.write_sums()?;
        assert!(!signature.exists(), "new sums need a new signature");

        assert!(
            sign("=ed25519", "open")
                .is_err_and(|error| error.to_string().contains("neither an RSA"))
        );
        assert!(!signature.exists());
        Ok(())
    }

    #[test]
    fn both_clis_install_the_zip_from_a_mirror() -> Result<()> {
        for cli in Cli::ALL {
            let Ok(program) = cli.program() else {
                testbed::skip(&format!("needs {cli}"));
                continue;
            };
            let (home, _) = packed()?;
            let (home, mirror) = (home.path(), home.path().join("mirror"));
            let needs = format!(
                "terraform {{\nrequired_providers {{\nhaproxy = {{ source = {SOURCE:?} }}\n}}\n}}\n"
            );
            fs::write(home.join("main.tf"), needs)?;
            let mut init = Command::new(program);
            init.env_clear()
                .env("HOME", home)
                .env("CHECKPOINT_DISABLE", "1")
                .current_dir(home);
            stdout_of(init.args(["init", "-plugin-dir"]).arg(mirror))?;

            let folder = home
                .join(".terraform/providers")
                .join(Platform::HOST.folder("1.2.3"));
            let unpacked = folder.join("terraform-provider-haproxy_v1.2.3");
            assert_eq!(fs::read(&unpacked)?, PROGRAM);
            assert_ne!(
                unpacked.metadata()?.permissions().mode() & 0o100,
                0,
                "it can be run"
            );
        }
        Ok(())
    }
}
