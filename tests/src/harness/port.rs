//! Loopback ports for programs that must be told which one to bind.

use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};
use std::ops::Range;

use anyhow::{Context, Result};

/// Below the node ports, and below the range that the kernel hands to outgoing connections.
const RANGE: Range<u16> = 20_000..30_000;

/// A free TCP port that no other test process on this machine takes while this value lives.
#[derive(Debug)]
pub struct Port {
    number: u16,
    /// The UDP port of the same number is the lock, which the kernel releases when we die.
    _lock: UdpSocket,
}

impl Port {
    /// Reserves one.
    pub fn reserve() -> Result<Self> {
        let offset = usize::from(uuid::Uuid::new_v4().as_u128() as u16) % RANGE.len();
        let mut candidates = RANGE.cycle().skip(offset).take(RANGE.len());
        candidates
            .find_map(|number| {
                let lock = UdpSocket::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
                TcpListener::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
                Some(Self { number, _lock: lock })
            })
            .with_context(|| format!("no loopback port in {RANGE:?} is free"))
    }

    /// The port's number.
    pub fn number(&self) -> u16 {
        self.number
    }

    /// The port on 127.0.0.1.
    pub fn address(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.number).into()
    }
}
