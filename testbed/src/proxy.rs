//! A proxy in front of the API that records requests and injects faults.

use std::io::{self, BufReader, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use ureq::Agent;

use crate::http::{self, Request, Response};
use crate::mutex::lock;
use crate::port::Port;
use crate::server::Server;

/// Forwards plain HTTP. When the upstream is down, it closes the client's connection.
pub struct Proxy {
    server: Server,
    shared: Arc<Shared>,
    _port: Port,
}

/// A request that reached the proxy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Seen {
    /// In upper case.
    pub method: String,
    /// The path and the query.
    pub target: String,
    /// The status of the upstream's reply, even if that was then lost, or of a `Fault::Answer`.
    pub status: Option<u16>,
}

/// What to do with a request in place of passing it through.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fault {
    /// Neither forward nor answer.
    Stall,
    /// Forward, and never answer.
    StallReply,
    /// Close without forwarding.
    LoseRequest,
    /// Forward, then close.
    LoseReply,
    /// Forward, send half of the reply's body, then close.
    CutReply,
    /// Answer without forwarding.
    Answer {
        status: u16,
        content_type: &'static str,
        body: String,
    },
}

type FaultRule = Box<dyn FnMut(&Seen) -> Option<Fault> + Send>;

struct Shared {
    upstream: String,
    /// An entry is shared with its connection, which fills in the status even after a `clear`.
    seen: Mutex<Vec<Arc<Mutex<Seen>>>>,
    spans: Mutex<Vec<(Seen, Range<Instant>)>>,
    delay: Mutex<Duration>,
    rule: Mutex<FaultRule>,
}

impl Proxy {
    /// Starts on a free loopback port.
    pub fn start(upstream_url: impl AsRef<str>) -> Result<Self> {
        let upstream = upstream_url.as_ref().trim_end_matches('/').to_owned();
        ensure!(
            upstream.starts_with("http://"),
            "the proxy speaks only plain HTTP, so it cannot reach {upstream}"
        );
        let rule: FaultRule = Box::new(|_| None);
        let shared = Arc::new(Shared {
            upstream,
            seen: Mutex::default(),
            spans: Mutex::default(),
            delay: Mutex::default(),
            rule: rule.into(),
        });
        let port = Port::reserve();
        let server = Server::start((Ipv4Addr::LOCALHOST, port.number), {
            let shared = Arc::clone(&shared);
            move |stream| shared.relay(stream)
        })?;
        Ok(Self {
            server,
            shared,
            _port: port,
        })
    }

    /// The URL to use in place of the upstream's.
    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.server.port())
    }

    /// The requests since the last `clear`, in order of arrival.
    pub fn requests(&self) -> Vec<Seen> {
        lock(&self.shared.seen)
            .iter()
            .map(|seen| lock(seen).clone())
            .collect()
    }

    /// When each request that was answered since the last `clear` arrived, and when its reply left.
    pub fn spans(&self) -> Vec<(Seen, Range<Instant>)> {
        lock(&self.shared.spans).clone()
    }

    /// Forgets the requests seen so far. The delay and the fault stay.
    pub fn clear(&self) {
        lock(&self.shared.seen).clear();
        lock(&self.shared.spans).clear();
    }

    /// Adds this much to each round trip.
    pub fn set_delay(&self, delay: Duration) {
        *lock(&self.shared.delay) = delay;
    }

    /// Asks `rule` about each request from now on, one at a time, before it is forwarded.
    pub fn set_fault(&self, rule: impl FnMut(&Seen) -> Option<Fault> + Send + 'static) {
        *lock(&self.shared.rule) = Box::new(rule);
    }
}

impl Shared {
    fn relay(&self, mut stream: &TcpStream) -> Result<()> {
        let client = http::client(Duration::from_secs(600));
        let mut reader = BufReader::new(stream);
        while let Some(request) = http::read_request(&mut reader)? {
            let arrived = Instant::now();
            let seen = Seen {
                method: request.method().to_string(),
                target: request.uri().to_string(),
                status: None,
            };
            let entry = Arc::new(Mutex::new(seen.clone()));
            lock(&self.seen).push(Arc::clone(&entry));
            let fault = lock(&self.rule)(&seen);
            let last = http::wants_close(&request);

            let one_way = *lock(&self.delay) / 2;
            std::thread::sleep(one_way);
            let response = match &fault {
                Some(Fault::Stall) => return stall(reader),
                Some(Fault::LoseRequest) => break,
                Some(Fault::Answer {
                    status,
                    content_type,
                    body,
                }) => http::response(*status, content_type, &**body),
                _ => self.forward(&client, request)?,
            };
            lock(&entry).status = Some(response.status().as_u16());
            std::thread::sleep(one_way);

            lock(&self.spans).push((seen, arrived..Instant::now()));
            let bytes = http::encode(&response);
            match fault {
                Some(Fault::StallReply) => return stall(reader),
                Some(Fault::LoseReply) => break,
                Some(Fault::CutReply) => {
                    // With no body to cut, the head loses its last byte.
                    let unsent = response.body().len().div_ceil(2).max(1);
                    return Ok(stream.write_all(&bytes[..bytes.len() - unsent])?);
                }
                _ => stream.write_all(&bytes)?,
            }
            if last {
                break;
            }
        }
        Ok(())
    }

    fn forward(&self, client: &Agent, mut request: Request) -> Result<Response> {
        *request.uri_mut() = format!("{}{}", self.upstream, request.uri()).parse()?;
        http::send(client, request)
    }
}

/// Says nothing until the client gives up or the proxy stops.
fn stall(mut reader: impl io::Read) -> Result<()> {
    io::copy(&mut reader, &mut io::sink())?;
    Ok(())
}
