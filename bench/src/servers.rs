//! The servers that the jobs add, move and remove.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

/// The backend that the jobs work on.
pub const BACKEND: &str = "target";

/// Nothing listens on the servers' port. HAProxy spreads the first checks over one interval, so with an hour
/// hardly any runs during a job, however many servers there are and however often it reloads.
pub const INTER_MS: u32 = 3_600_000;
pub const RISE: u32 = 2;
pub const FALL: u32 = 3;

/// Distinct loopback addresses, by server name.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Servers(pub BTreeMap<String, Ipv4Addr>);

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
