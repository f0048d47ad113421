//! The API's `reload_cmd`, for when it cannot reload through the master socket itself.
//!
//! The command must wait for the outcome, and a shell cannot speak to a unix socket unaided. So the
//! command only connects to this process, which does the work.

use std::io::Write;
use std::net::Ipv4Addr;
use std::path::Path;
use std::sync::{Arc, Mutex};

use anyhow::Result;

use super::setup::{STATE_FILE, Setup};
use crate::mutex::lock;
use crate::port::Port;
use crate::server::Server;
use crate::sockets::Sockets;

pub struct Reloader {
    pub command: String,
    failures_left: Arc<Mutex<usize>>,
    _server: Server,
    _port: Port,
}

impl Reloader {
    pub fn start(dir: &Path, setups: &[Setup]) -> Result<Self> {
        let port = Port::reserve();
        let sockets = Mutex::new(Sockets::new(dir));
        let failures_left = Arc::new(Mutex::new(0_usize));
        let failures = Arc::clone(&failures_left);
        let only_signals = setups.contains(&Setup::Signal);
        let state_file = setups
            .contains(&Setup::StateFile)
            .then(|| dir.join(STATE_FILE));
        let server = Server::start((Ipv4Addr::LOCALHOST, port.number), move |mut stream| {
            if take_one(&failures) {
                return Ok(stream.write_all(b"the reload command failed, as the test asked")?);
            }
            let sockets = lock(&sockets);
            if let Some(path) = &state_file {
                std::fs::write(path, sockets.command("show servers state")?)?;
            }
            let outcome = match only_signals {
                true => sockets.signal_reload(),
                false => sockets.reload(),
            };
            let outcome = outcome.map_or_else(|error| format!("{error:#}"), |()| "ok".to_owned());
            Ok(stream.write_all(outcome.as_bytes())?)
        })?;
        let script = dir.join("reload.sh");
        let ask = format!("outcome=$(cat </dev/tcp/127.0.0.1/{})", port.number);
        std::fs::write(
            &script,
            ask + "\n[ \"$outcome\" = ok ] || { echo \"$outcome\" >&2; exit 1; }\n",
        )?;
        Ok(Self {
            command: format!("bash {}", script.display()),
            failures_left,
            _server: server,
            _port: port,
        })
    }

    /// Makes the next `count` runs of the command exit 1 without touching HAProxy.
    pub fn fail_next(&self, count: usize) {
        *lock(&self.failures_left) = count;
    }
}

/// Lowers `count` by one, and returns false if it was already zero.
fn take_one(count: &Mutex<usize>) -> bool {
    let mut count = lock(count);
    let had_one = *count > 0;
    *count = count.saturating_sub(1);
    had_one
}
