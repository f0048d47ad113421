//! HAProxy's own view of itself, through its master and stats sockets.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};

use crate::wait;

const TIMEOUT: Duration = Duration::from_secs(20);

/// The sockets in one scratch directory.
#[derive(Clone)]
pub struct Sockets {
    dir: PathBuf,
}

/// The master's answer to `show proc`.
pub struct Processes {
    /// The number of reloads, including those that failed.
    pub reloads: u64,
    pub last_reload_failed: bool,
    pub worker: u32,
    /// The number of workers, including the old ones that still have connections.
    pub workers: usize,
    pub version: String,
}

impl Sockets {
    pub fn new(dir: &Path) -> Self {
        Self {
            dir: dir.to_owned(),
        }
    }

    /// Whether a worker answers. Asking through the master too early can hang, so a stats socket is
    /// preferred.
    pub fn is_ready(&self, has_stats_socket: bool) -> bool {
        let reply = if has_stats_socket {
            self.ask("s.sock", "show info", TIMEOUT)
        } else {
            self.try_processes()
                .and_then(|_| self.ask("m.sock", "@1 show info", Duration::from_secs(1)))
        };
        reply.is_ok_and(|reply| reply.contains("Pid:"))
    }

    /// Runs a command, or several separated by `;`, on the current worker.
    pub fn command(&self, command: &str) -> Result<String> {
        if let Ok(stream) = UnixStream::connect(self.dir.join("s.sock")) {
            return exchange(stream, command, TIMEOUT);
        }
        let prefix = format!("@!{} ", self.processes()?.worker);
        self.ask(
            "m.sock",
            &format!("{prefix}{}", command.replace(';', &format!("; {prefix}"))),
            TIMEOUT,
        )
    }

    /// Asks the master for its processes. It does not answer during a reload, so this waits.
    pub fn processes(&self) -> Result<Processes> {
        wait::until("HAProxy's master to answer", || {
            Ok(self.try_processes().ok())
        })
    }

    /// Reloads and waits for the outcome. The error of a failed reload is what HAProxy printed.
    pub fn reload(&self) -> Result<()> {
        let log = self.dir.join("haproxy.log");
        let logged = std::fs::read(&log)?.len();
        let before = self.processes()?.reloads;
        // Before 2.7 the master hangs up without an answer, so the outcome is read from `show
        // proc`.
        let _ = self.ask("m.sock", "reload", TIMEOUT);
        let after = wait::until("the reload", || {
            Ok(self.try_processes().ok().filter(|now| now.reloads > before))
        })?;
        if after.last_reload_failed {
            bail!(
                "{}",
                String::from_utf8_lossy(&std::fs::read(&log)?[logged..]).trim()
            );
        }
        Ok(())
    }

    /// Asks for a reload and does not wait. Like a signal, that is lost on a master that is busy
    /// with another.
    pub fn signal_reload(&self) -> Result<()> {
        let _ = self.ask("m.sock", "reload", Duration::from_millis(10));
        Ok(())
    }

    fn try_processes(&self) -> Result<Processes> {
        parse_processes(&self.ask("m.sock", "show proc", Duration::from_secs(3))?)
            .context("HAProxy has no worker")
    }

    fn ask(&self, socket: &str, command: &str, timeout: Duration) -> Result<String> {
        exchange(
            UnixStream::connect(self.dir.join(socket))?,
            command,
            timeout,
        )
    }
}

fn exchange(mut stream: UnixStream, command: &str, timeout: Duration) -> Result<String> {
    stream.set_read_timeout(Some(timeout))?;
    stream.write_all(format!("{command}\n").as_bytes())?;
    stream.shutdown(Shutdown::Write)?;
    let mut reply = String::new();
    stream
        .read_to_string(&mut reply)
        .with_context(|| format!("HAProxy did not answer `{command}`"))?;
    Ok(reply)
}

/// The master's line is `<pid> master <reloads> [failed: <n>] <uptime> <version>`.
fn parse_processes(reply: &str) -> Option<Processes> {
    let master = reply
        .lines()
        .find(|line| line.split_whitespace().nth(1) == Some("master"))?;
    // After a failed reload, HAProxy 3 lists the worker that still serves among the old ones. So
    // the current worker is the one that has lived through the fewest reloads.
    let workers = reply
        .lines()
        .filter(|line| line.split_whitespace().nth(1) == Some("worker"));
    let worker = workers.clone().min_by_key(|line| {
        line.split_whitespace()
            .nth(2)
            .and_then(|age| age.parse::<u64>().ok())
    })?;
    Some(Processes {
        reloads: master.split_whitespace().nth(2)?.parse().ok()?,
        last_reload_failed: !master.contains("[failed: 0]"),
        worker: worker.split_whitespace().next()?.parse().ok()?,
        workers: workers.count(),
        version: master.split_whitespace().last()?.to_owned(),
    })
}
