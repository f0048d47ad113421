//! The API's `reload_cmd`, for when it cannot reload through the master socket itself.
//!
//! The command must wait for the outcome, and a shell cannot speak to a unix socket unaided. So the command only
//! connects to this process, which does the work.

use std::io::Write;
use std::net::Ipv4Addr;
use std::path::Path;
use std::sync::Mutex;

use anyhow::Result;

use super::Sockets;
use crate::lock;
use crate::port::Port;
use crate::server::Server;

pub struct Reloader {
    pub command: String,
    _server: Server,
    _port: Port,
}

impl Reloader {
    pub fn start(dir: &Path) -> Result<Self> {
        let port = Port::reserve();
        let sockets = Mutex::new(Sockets::new(dir));
        let server = Server::start((Ipv4Addr::LOCALHOST, port.number), move |mut stream| {
            let outcome = lock(&sockets)
                .reload()
                .map_or_else(|error| format!("{error:#}"), |()| "ok".to_owned());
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
            _server: server,
            _port: port,
        })
    }
}
