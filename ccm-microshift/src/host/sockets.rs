//! The TCP and UDP ports on which the host's processes listen.

use std::{collections::HashSet, net::SocketAddr};

use ccm_core::ports::{Endpoint, Port, Protocol};
use procfs::{ProcError, ProcResult, net};

/// Reads the kernel's tables. Binding a port to try it would need privileges, and could take it from its owner.
pub(crate) fn listeners() -> ProcResult<HashSet<Endpoint>> {
    let endpoint = |protocol, socket: SocketAddr| Endpoint {
        address: socket.ip().to_canonical(),
        port: Port { number: socket.port(), protocol },
    };
    let tcp = net::tcp()?.into_iter().chain(if_ipv6(net::tcp6())?);
    let tcp = tcp
        .filter(|it| it.state == net::TcpState::Listen)
        .map(|it| endpoint(Protocol::Tcp, it.local_address));
    let udp = net::udp()?.into_iter().chain(if_ipv6(net::udp6())?);
    let udp =
        udp.filter(|it| it.remote_address.port() == 0).map(|it| endpoint(Protocol::Udp, it.local_address));
    Ok(tcp.chain(udp).collect())
}

/// A kernel without IPv6 has no table for it.
fn if_ipv6<T>(table: ProcResult<Vec<T>>) -> ProcResult<Vec<T>> {
    match table {
        Err(ProcError::NotFound(_)) => Ok(Vec::new()),
        table => table,
    }
}
