//! A server that is no Data Plane API, and whose every byte a test writes.

use std::io::{BufReader, Write};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};

use crate::http;
use crate::mutex::lock;
use crate::server::Server;

/// Answers one request on each connection.
pub struct Mock {
    server: Server,
    targets: Arc<Mutex<Vec<String>>>,
}

impl Mock {
    /// `answer` gets a request's path and query, and writes the whole reply.
    pub fn start(
        answer: impl Fn(&str, &mut dyn Write) -> Result<()> + Send + Sync + 'static,
    ) -> Result<Self> {
        let targets = Arc::new(Mutex::new(Vec::new()));
        let seen = Arc::clone(&targets);
        let server = Server::on_free_port(move |mut stream| {
            let target = http::read_request(&mut BufReader::new(stream))?
                .context("no request")?
                .uri()
                .to_string();
            lock(&seen).push(target.clone());
            answer(&target, &mut stream)
        })?;
        Ok(Self { server, targets })
    }

    /// Its address, with no path.
    pub fn url(&self) -> String {
        self.server.url()
    }

    /// The path and query of each request so far.
    pub fn requests(&self) -> Vec<String> {
        lock(&self.targets).clone()
    }
}
