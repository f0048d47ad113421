//! Child processes that do not outlive us.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};

/// Finds the program that `variable` names, or else `name` on PATH.
pub fn find(variable: &str, name: &str) -> Result<PathBuf> {
    match std::env::var_os(variable).filter(|value| !value.is_empty()) {
        Some(value) => which::which(&value)
            .with_context(|| format!("{variable}={} is no program", value.display())),
        None => which::which(name)
            .or_else(|_| which::which(tool_prefix(name).join("bin").join(name)))
            // Debian puts haproxy in /usr/sbin, which is not on an ordinary user's PATH.
            .or_else(|_| which::which_in(name, Some("/usr/local/sbin:/usr/sbin"), "/"))
            .ok()
            .with_context(|| format!("`{name}` is not on PATH and {variable} is not set")),
    }
}

/// Where a program that is not on PATH may be installed, so that the bed finds it in `bin` there.
pub fn tool_prefix(name: &str) -> PathBuf {
    crate::repository().join("target/tools").join(name)
}

/// Runs a command to its end and returns its standard output.
pub fn output(command: &mut Command) -> Result<String> {
    let program = command.get_program().to_owned();
    let output = command
        .output()
        .with_context(|| format!("cannot run {}", program.display()))?;
    ensure!(
        output.status.success(),
        "{} failed: {}",
        program.display(),
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// A command that runs when this value is dropped, or when our process dies without dropping it.
pub struct Cleanup(Child);

impl Cleanup {
    pub fn arm(command: &Command) -> Result<Self> {
        // A drop and the death of our process both close the pipe, which ends `read`. The shell has
        // its own process group, so that Ctrl-C does not reach it.
        let shell = Command::new("sh")
            .args(["-c", r#"read -r _; "$@""#, "sh"])
            .arg(command.get_program())
            .args(command.get_args())
            .envs(
                command
                    .get_envs()
                    .filter_map(|(name, value)| Some((name, value?))),
            )
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn();
        Ok(Self(shell.context("cannot run sh")?))
    }
}

impl Drop for Cleanup {
    fn drop(&mut self) {
        // `wait` closes the pipe first.
        let _ = self.0.wait();
    }
}

/// A server in its own process group, so that stopping it stops its workers too.
pub struct Daemon {
    child: Child,
    kill_group: Option<Cleanup>,
}

impl Daemon {
    /// Starts `program` in `dir`, appending what it prints to the file `log` there.
    pub fn start(program: &Path, args: &[&OsStr], dir: &Path, log: &str) -> Result<Self> {
        let log = File::options()
            .create(true)
            .append(true)
            .open(dir.join(log))?;
        let child = Command::new(program)
            .args(args)
            .current_dir(dir)
            // The API lets HOST, PORT and several HAPROXY_ variables override its settings.
            .env_clear()
            .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log)
            .process_group(0)
            .spawn()
            .with_context(|| format!("cannot run {}", program.display()))?;
        let mut daemon = Self {
            child,
            kill_group: None,
        };
        let group = format!("-{}", daemon.child.id());
        daemon.kill_group = Some(Cleanup::arm(
            Command::new("kill").args(["-s", "KILL", "--", &group]),
        )?);
        Ok(daemon)
    }

    pub fn has_exited(&mut self) -> bool {
        !matches!(self.child.try_wait(), Ok(None))
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.kill_group.take();
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
