//! The stand-in's configuration: versions, transactions, validation and reloads.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use md5::{Digest, Md5};

use super::refusal::Refusal;
use crate::native;
use crate::sockets::Sockets;

pub struct Store {
    dir: PathBuf,
    haproxy: PathBuf,
    /// As in the real API, a failed reload rolls back the file but not this copy.
    memory: String,
    last_good: String,
    reload_queued: bool,
    /// The staged text of each open transaction.
    pub transactions: BTreeMap<String, String>,
}

pub enum Reload {
    Forced,
    Queued,
    Skipped,
}

impl Store {
    pub fn open(dir: &Path) -> anyhow::Result<Self> {
        let text = fs::read_to_string(dir.join("haproxy.cfg"))?;
        Ok(Self {
            dir: dir.to_owned(),
            haproxy: native::haproxy()?,
            memory: text.clone(),
            last_good: text,
            reload_queued: false,
            transactions: BTreeMap::new(),
        })
    }

    pub fn version(&self) -> u64 {
        version_of(&self.memory)
    }

    pub fn file(&self) -> Result<String, Refusal> {
        Ok(fs::read_to_string(self.dir.join("haproxy.cfg"))?)
    }

    /// The text that structured reads see.
    pub fn text(&self, transaction: Option<&str>) -> Result<&str, Refusal> {
        let Some(id) = transaction else {
            return Ok(&self.memory);
        };
        let staged = self.transactions.get(id).map(String::as_str);
        staged.ok_or_else(|| {
            Refusal(
                400,
                format!("transaction does not exist: transaction {id} does not exist"),
            )
        })
    }

    pub fn begin(&mut self, version: u64) -> Result<String, Refusal> {
        if self.transactions.len() >= 20 {
            return Err(Refusal(
                429,
                "cannot start a new transaction, reached the maximum of 20".to_owned(),
            ));
        }
        self.expect_version(version)?;
        let id = new_id();
        self.transactions
            .insert(id.clone(), stamp(&self.memory, version));
        Ok(id)
    }

    /// Replaces the configuration, and returns it as stored.
    pub fn publish(
        &mut self,
        text: &str,
        version: u64,
        reload: &Reload,
    ) -> Result<String, Refusal> {
        self.expect_version(version)?;
        let text = stamp(text, version + 1);
        fs::rename(self.validate(&text)?, self.dir.join("haproxy.cfg"))?;
        self.memory.clone_from(&text);
        match reload {
            Reload::Forced => self.reload()?,
            Reload::Queued => self.reload_queued = true,
            Reload::Skipped => {}
        }
        Ok(text)
    }

    pub fn reload_if_queued(&mut self) {
        if self.reload_queued {
            // Nobody waits for this outcome: a failure shows as the rollback.
            let _ = self.reload();
        }
    }

    fn reload(&mut self) -> Result<(), Refusal> {
        self.reload_queued = false;
        if let Err(error) = Sockets::new(&self.dir).reload() {
            fs::write(self.dir.join("haproxy.cfg"), &self.last_good)?;
            return Err(Refusal(400, format!("Reload failed: {error:#}")));
        }
        self.last_good = self.file()?;
        Ok(())
    }

    fn expect_version(&self, given: u64) -> Result<(), Refusal> {
        let current = self.version();
        if given == current {
            return Ok(());
        }
        Err(Refusal(
            409,
            format!(
                "version mismatch: version in configuration file is {current}, given version is {given}"
            ),
        ))
    }

    /// Runs `haproxy -c`, and returns the file that passed.
    fn validate(&self, text: &str) -> Result<PathBuf, Refusal> {
        let id = new_id();
        let candidate = self.dir.join(format!("haproxy.cfg.{id}"));
        fs::write(&candidate, text)?;
        let check = Command::new(&self.haproxy)
            .args(["-c", "-f"])
            .arg(&candidate)
            .current_dir(&self.dir)
            .output()?;
        if check.status.success() {
            return Ok(candidate);
        }
        fs::remove_file(candidate)?;
        let mut message = format!("validation error: exit status 1: err transactionId={id} ");
        for alert in String::from_utf8_lossy(&check.stderr)
            .lines()
            .filter(|line| line.starts_with("[ALERT]"))
        {
            let parts: Vec<&str> = alert.split(" : ").skip(1).collect();
            message += &format!("\nmsg=\"{}\"", parts.join(" "));
        }
        Err(Refusal(400, message))
    }
}

pub fn version_of(text: &str) -> u64 {
    text.lines()
        .find_map(|line| line.strip_prefix("# _version=")?.parse().ok())
        .unwrap_or(1)
}

/// Puts the hash and version lines at the top, in place of any old ones.
fn stamp(text: &str, version: u64) -> String {
    let lines = text
        .lines()
        .filter(|line| !line.starts_with("# _md5hash=") && !line.starts_with("# _version="));
    let rest = format!(
        "# _version={version}\n{}",
        lines.flat_map(|line| [line, "\n"]).collect::<String>()
    );
    let hash: String = Md5::digest(&rest)
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect();
    format!("# _md5hash={hash}\n{rest}")
}

/// Returns a random id in the shape of a UUID.
fn new_id() -> String {
    [8, 4, 4, 4, 12]
        .map(|length| (0..length).map(|_| fastrand::digit(16)).collect::<String>())
        .join("-")
}
