//! The servers that the jobs add, move and remove.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use crate::traffic::STEADY;

/// Another owner's backends, which are in the file for every job.
pub const OTHER_BACKENDS: u8 = 50;
pub const OTHER_SERVERS_EACH: u16 = 10;
/// The servers of each backend that a job makes.
pub const SERVERS_EACH: u16 = 5;

/// Nothing listens on the servers' port. HAProxy spreads the first checks over one interval, so
/// with an hour hardly any runs during a job, however many servers there are and however often it
/// reloads.
pub const INTER_MS: u32 = 3_600_000;
pub const RISE: u32 = 2;
pub const FALL: u32 = 3;

/// Distinct loopback addresses, by server name.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Servers(pub BTreeMap<String, Ipv4Addr>);

pub type ByBackend = BTreeMap<String, Servers>;

impl Servers {
    /// `count` servers in `127.network.0.0/16`.
    pub fn new(count: u16, network: u8) -> Self {
        let server = |n: u16| {
            let [high, low] = n.to_be_bytes();
            (format!("s{n:05}"), Ipv4Addr::new(127, network, high, low))
        };
        Self((1..=count).map(server).collect())
    }

    /// The same servers, with the first `count` in the next network.
    pub fn moved(&self, count: usize) -> Self {
        let mut servers = self.clone();
        for address in servers.0.values_mut().take(count) {
            let [first, network, high, low] = address.octets();
            *address = Ipv4Addr::new(first, network + 1, high, low);
        }
        servers
    }
}

/// The other owner's backends.
pub fn others() -> ByBackend {
    (0..OTHER_BACKENDS)
        .map(|n| {
            (
                format!("other{n:02}"),
                Servers::new(OTHER_SERVERS_EACH, 100 + n),
            )
        })
        .collect()
}

/// The backends as text for a bed's haproxy.cfg. HAProxy reserves a file descriptor for each server
/// that is checked.
pub fn sections(backends: &ByBackend, checked: bool) -> String {
    let check = if checked { "check" } else { "no-check" };
    let mut text = String::new();
    for (backend, servers) in backends {
        text += &format!("backend {backend}\n  balance roundrobin\n");
        for (name, address) in &servers.0 {
            text += &format!(
                "  server {name} {address}:{{port}} {check} inter {INTER_MS} rise {RISE} fall {FALL}\n"
            );
        }
    }
    text
}

/// The backends in the text of haproxy.cfg.
pub fn saved(file: &str) -> ByBackend {
    let mut backends: Vec<(String, Servers)> = Vec::new();
    for line in file.lines() {
        match (
            line.split_whitespace().collect::<Vec<_>>().as_slice(),
            backends.last_mut(),
        ) {
            (["backend", name, ..], _) => backends.push(((*name).to_owned(), Servers::default())),
            (["server", name, address, ..], Some((_, servers))) if *name != STEADY => {
                let address = address
                    .split_once(':')
                    .and_then(|(host, _)| host.parse().ok());
                servers
                    .0
                    .extend(address.map(|address| ((*name).to_owned(), address)));
            }
            _ => {}
        }
    }
    backends.retain(|(name, _)| name != STEADY);
    backends.into_iter().collect()
}
