//! This relay acts as a server whose idle timeout always strikes just as the next request arrives.

use std::io::{BufReader, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::Result;

use crate::http;
use crate::server::Server;

/// Forwards plain HTTP, but closes a connection as it is used again.
pub struct Closer {
    server: Server,
    closed: Arc<AtomicUsize>,
}

/// What a server says as it closes an idle connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Farewell {
    /// It says nothing, as the API does.
    Silence,
    /// It answers HTTP 408, as a reverse proxy may.
    RequestTimeout,
}

impl Closer {
    /// Drops every request with this method that is not the first on its connection.
    pub fn start(upstream_url: String, method: &'static str, farewell: Farewell) -> Result<Self> {
        let closed = Arc::new(AtomicUsize::new(0));
        let (count, client) = (Arc::clone(&closed), http::client(Duration::from_secs(120)));
        let server = Server::on_free_port(move |mut stream| {
            let (mut reader, mut used) = (BufReader::new(stream), false);
            while let Some(mut request) = http::read_request(&mut reader)? {
                if std::mem::replace(&mut used, true) && request.method() == method {
                    count.fetch_add(1, Ordering::SeqCst);
                    if farewell == Farewell::RequestTimeout {
                        stream.write_all(
                            b"HTTP/1.1 408 Request Time-out\r\nconnection: close\r\n\r\n",
                        )?;
                    }
                    break;
                }
                *request.uri_mut() = format!("{upstream_url}{}", request.uri()).parse()?;
                stream.write_all(&http::encode(&http::send(&client, request)?))?;
            }
            Ok(())
        })?;
        Ok(Self { server, closed })
    }

    /// The URL to use in place of the upstream's.
    pub fn url(&self) -> String {
        self.server.url()
    }

    /// How many requests it has dropped since the last call.
    pub fn take_closed(&self) -> usize {
        self.closed.swap(0, Ordering::SeqCst)
    }
}
