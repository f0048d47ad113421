//! The origin servers that HAProxy balances over.

use std::fmt::Display;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Result, ensure};

use crate::http;
use crate::port::Port;
use crate::server::Server;

/// Answers every request with 200 and its own name. `/slow?ms=N` answers after N milliseconds.
pub struct Machine {
    server: Server,
    requests: Arc<AtomicU64>,
    /// The port stays reserved after `stop`, so that nothing else starts answering in a dead
    /// machine's place.
    _port: Option<Port>,
}

impl Machine {
    /// Starts on a free port of 127.0.0.1.
    pub fn start(name: impl Into<String>) -> Result<Self> {
        Self::start_at(name, Ipv4Addr::LOCALHOST, 0)
    }

    /// Starts on a loopback address such as `"127.0.0.2"`. Port 0 takes a free one.
    pub fn start_at(name: impl Into<String>, ip: impl Display, port: u16) -> Result<Self> {
        let ip: IpAddr = ip.to_string().parse()?;
        ensure!(ip.is_loopback(), "{ip} is not a loopback address");
        let reserved = (port == 0).then(Port::reserve);
        let port = reserved.as_ref().map_or(port, |port| port.number);
        let name = name.into();
        let requests = Arc::new(AtomicU64::new(0));
        let count = Arc::clone(&requests);
        let server = Server::start((ip, port), move |stream| {
            http::serve(stream, |request| {
                count.fetch_add(1, Ordering::SeqCst);
                if request.uri().path() == "/slow" {
                    let delay = http::query(request, "ms").and_then(|ms| ms.parse().ok());
                    std::thread::sleep(Duration::from_millis(delay.unwrap_or(0)));
                }
                http::response(200, "text/plain", name.as_str())
            })
        })?;
        Ok(Self {
            server,
            requests,
            _port: reserved,
        })
    }

    /// The port that it listens on.
    pub fn port(&self) -> u16 {
        self.server.port()
    }

    /// How many requests have arrived, HTTP health checks and those still being answered included.
    pub fn requests(&self) -> u64 {
        self.requests.load(Ordering::SeqCst)
    }

    /// Closes the listener and every open connection at once.
    pub fn stop(&self) {
        self.server.stop();
    }
}
