//! Loopback ports that no other bed takes, in this process or another.

use std::net::{Ipv4Addr, SocketAddr, UdpSocket};

use socket2::{Domain, Socket, Type};

/// These ports are below the ephemeral ranges, so that no outgoing connection lands on a port
/// before its owner binds it.
const FIRST: u16 = 22_000;
const COUNT: u16 = 5_000;

/// A port that stays ours until dropped, whether or not anything listens on it.
pub struct Port {
    pub number: u16,
    /// Whoever binds the UDP port of the same number owns the TCP port. The kernel frees it if we
    /// are killed.
    _claim: UdpSocket,
}

impl Port {
    /// Reserves a free port, and panics if the whole range is taken.
    pub fn reserve() -> Self {
        let start = fastrand::u16(..COUNT);
        (0..COUNT)
            .find_map(|step| Self::claim(FIRST + (start + step) % COUNT))
            .expect("no loopback port is free")
    }

    fn claim(number: u16) -> Option<Self> {
        let claim = UdpSocket::bind((Ipv4Addr::LOCALHOST, number + COUNT)).ok()?;
        // The probe must not listen: a child that another thread is starting would keep the port
        // busy for a moment.
        let probe = Socket::new(Domain::IPV4, Type::STREAM, None).ok()?;
        probe.set_reuse_address(true).ok()?;
        probe
            .bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, number)).into())
            .ok()?;
        Some(Self {
            number,
            _claim: claim,
        })
    }
}
