//! A small imitation of Data Plane API 3.2 in front of a real HAProxy, for machines that cannot run
//! the real one.
//!
//! It knows the raw configuration, transactions as a place to stage changes, and a few fields of
//! backends and frontends. It has no runtime socket.

mod refusal;
mod routes;
mod sections;
mod store;

use std::net::Ipv4Addr;
use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;

use self::store::Store;
use crate::http;
use crate::mutex::lock;
use crate::server::Server;

pub struct StandIn {
    _server: Server,
    /// Dropping it ends the reload timer.
    _timer: mpsc::Sender<()>,
}

impl StandIn {
    pub fn start(dir: &Path, port: u16, reload_delay: u32) -> Result<Self> {
        let store = Arc::new(Mutex::new(Store::open(dir)?));
        let server = Server::start((Ipv4Addr::LOCALHOST, port), {
            let store = Arc::clone(&store);
            move |stream| http::serve(stream, |request| routes::answer(&mut lock(&store), request))
        })?;
        let (timer, stopped) = mpsc::channel();
        // The real API reads 0 as its default.
        let period = Duration::from_secs(if reload_delay == 0 {
            5
        } else {
            reload_delay.into()
        });
        std::thread::spawn(move || {
            while stopped.recv_timeout(period) == Err(RecvTimeoutError::Timeout) {
                lock(&store).reload_if_queued();
            }
        });
        Ok(Self {
            _server: server,
            _timer: timer,
        })
    }
}
