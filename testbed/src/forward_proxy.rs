//! The kind of proxy that HTTPS_PROXY and HTTP_PROXY name.

use std::io::{self, BufReader, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use ureq::http::Method;
use ureq::http::header::PROXY_AUTHORIZATION;

use crate::http;
use crate::server::Server;

/// A host that proxy rules do not count as loopback, though a connection to it goes to 127.0.0.1.
pub const NOT_LOOPBACK: &str = "0.0.0.0";

/// Opens tunnels and forwards plain HTTP. Whatever host is asked for, it connects to 127.0.0.1.
pub struct ForwardProxy {
    server: Server,
    requests: Arc<AtomicUsize>,
}

impl ForwardProxy {
    /// It demands `login`, which is `user:password`.
    pub fn start(login: &str) -> Result<Self> {
        let authorization = format!("Basic {}", BASE64_STANDARD.encode(login));
        let requests = Arc::new(AtomicUsize::new(0));
        let (count, client) = (
            Arc::clone(&requests),
            http::client(Duration::from_secs(120)),
        );
        let server = Server::on_free_port(move |mut stream| {
            let mut reader = BufReader::new(stream);
            let refusal = |status| http::response(status, "text/html", "<h1>Proxy error</h1>");
            while let Some(mut request) = http::read_request(&mut reader)? {
                count.fetch_add(1, Ordering::SeqCst);
                let port = request.uri().port_u16().context("no port")?;
                let login = request.headers_mut().remove(PROXY_AUTHORIZATION);
                let response = if login.is_none_or(|login| login != authorization) {
                    refusal(407)
                } else if request.method() == Method::CONNECT {
                    match TcpStream::connect((Ipv4Addr::LOCALHOST, port)) {
                        Ok(upstream) => return tunnel(reader, stream, &upstream),
                        Err(_) => refusal(502),
                    }
                } else {
                    let target = request.uri().path_and_query().context("no path")?;
                    *request.uri_mut() = format!("http://127.0.0.1:{port}{target}").parse()?;
                    http::send(&client, request).unwrap_or_else(|_| refusal(502))
                };
                stream.write_all(&http::encode(&response))?;
            }
            Ok(())
        })?;
        Ok(Self { server, requests })
    }

    /// Its address, with no login.
    pub fn url(&self) -> String {
        self.server.url()
    }

    /// How many tunnels and requests it has been asked for since the last call.
    pub fn take_requests(&self) -> usize {
        self.requests.swap(0, Ordering::SeqCst)
    }

    /// Closes the listener and every open connection.
    pub fn stop(&self) {
        self.server.stop();
    }
}

fn tunnel(
    mut from_client: impl Read + Send,
    mut client: &TcpStream,
    mut upstream: &TcpStream,
) -> Result<()> {
    client.write_all(b"HTTP/1.1 200 Connection established\r\n\r\n")?;
    std::thread::scope(|scope| {
        scope.spawn(move || {
            let _ = io::copy(&mut from_client, &mut upstream);
            upstream.shutdown(Shutdown::Both)
        });
        let _ = io::copy(&mut upstream, &mut client);
        Ok(client.shutdown(Shutdown::Both)?)
    })
}
