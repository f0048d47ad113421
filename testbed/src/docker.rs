//! HAProxy and the API as the two services of `docker-compose.yml`.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use anyhow::{Context, Result, ensure};

use crate::process::{Cleanup, output};

/// Where the image keeps HAProxy.
pub const HAPROXY: &str = "/usr/local/sbin/haproxy";

/// Succeeds if containers can run here and share our loopback and unix sockets. Pulls the image if
/// need be.
pub fn check() -> Result<()> {
    let engine = output(Command::new("docker").args([
        "info",
        "--format",
        "{{.OperatingSystem}} {{.SecurityOptions}}",
    ]))?;
    ensure!(
        !engine.trim().is_empty() && engine.trim() != "[]",
        "no Docker engine is running"
    );
    ensure!(
        cfg!(target_os = "linux")
            && !engine.contains("Docker Desktop")
            && !engine.contains("rootless"),
        "this Docker engine does not share the host's network"
    );
    let images = output(compose().args(["config", "--images"]))?;
    let image = images
        .lines()
        .next()
        .context("docker-compose.yml names no image")?;
    if output(Command::new("docker").args(["image", "inspect", image])).is_err() {
        eprintln!("Pulling {image}");
        output(Command::new("docker").args(["pull", image]))?;
    }
    Ok(())
}

/// One compose project, which works in a bed's scratch directory.
pub struct Project {
    dir: PathBuf,
    name: String,
    user: String,
    down: Option<Cleanup>,
}

impl Project {
    pub fn new(dir: &Path) -> Result<Self> {
        let owner = dir.metadata()?;
        let mut project = Self {
            dir: dir.to_owned(),
            name: format!("haproxy-testbed-{:016x}", fastrand::u64(..)),
            user: format!("{}:{}", owner.uid(), owner.gid()),
            down: None,
        };
        project.down = Some(Cleanup::arm(project.command().args([
            "down",
            "--timeout",
            "0",
            "--volumes",
        ]))?);
        Ok(project)
    }

    pub fn start(&self, service: &str) -> Result<()> {
        output(
            self.command()
                .args(["up", "--detach", "--no-deps", service]),
        )
        .map(drop)
    }

    pub fn stop(&self, service: &str) -> Result<()> {
        output(self.command().args(["stop", "--timeout", "0", service])).map(drop)
    }

    pub fn has_exited(&self, service: &str) -> bool {
        output(
            self.command()
                .args(["ps", "--quiet", "--status", "exited", service]),
        )
        .is_ok_and(|id| !id.trim().is_empty())
    }

    fn command(&self) -> Command {
        let mut command = compose();
        command
            .args(["--project-name", &self.name])
            .env("TESTBED_DIR", &self.dir)
            .env("TESTBED_USER", &self.user);
        command
    }
}

/// Compose is either a plugin of `docker` or a program of its own.
fn compose() -> Command {
    static IS_PLUGIN: OnceLock<bool> = OnceLock::new();
    let is_plugin = *IS_PLUGIN
        .get_or_init(|| output(Command::new("docker").args(["compose", "version"])).is_ok());
    let mut command = Command::new(if is_plugin {
        "docker"
    } else {
        "docker-compose"
    });
    command
        .args(is_plugin.then_some("compose"))
        .arg("--file")
        .arg(crate::repository().join("docker-compose.yml"));
    command
}
