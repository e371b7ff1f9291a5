//! The addresses that steady requests come from. They exist in the cluster's containers alone.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use anyhow::{Context, Result};

use super::World;
use crate::kind::Machine;
use crate::traffic::{Flow, Transport};

/// A host's IPv4 address and its IPv6 address.
pub(super) type Host = [IpAddr; 2];

/// The client that source ranges admit.
pub(super) const FRIEND: Host = client(10);
pub(super) const FRIEND_RANGES: [&str; 2] = ["198.51.100.0/25", "2001:db8::/121"];
/// The client that they do not.
pub(super) const STRANGER: Host = client(200);

const fn client(number: u8) -> Host {
    let v6 = Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, number as u16);
    [IpAddr::V4(Ipv4Addr::new(198, 51, 100, number)), IpAddr::V6(v6)]
}

impl World<'_> {
    /// Gives the container outside both clients' addresses, and these machines the way back to them.
    pub(super) async fn add_clients(&self, machines: impl IntoIterator<Item = &Machine>) -> Result<()> {
        let router = self.host(&self.kind.outside()).await?;
        for Machine { name, .. } in machines {
            for (client, router) in [FRIEND, STRANGER].iter().flat_map(|client| client.iter().zip(router)) {
                self.shell.run(&format!("docker exec {name} ip route add {client} via {router}")).await?;
            }
        }
        for client in FRIEND.iter().chain(&STRANGER) {
            self.outside.run(&format!("ip address add {client} dev lo")).await?;
        }
        Ok(())
    }

    /// A container's addresses on kind's network.
    pub(super) async fn host(&self, container: &str) -> Result<Host> {
        let address = async |field| {
            let address = self.kind.inspect_network(container, ".HostConfig.NetworkMode", field).await?;
            address.parse().with_context(|| format!("{container} has the {field} {address:?}"))
        };
        Ok([address("IPAddress").await?, address("GlobalIPv6Address").await?])
    }
}

/// TCP and both kinds of UDP, to this port of each address.
pub(super) fn flows(client: Host, addresses: &[IpAddr], port: u16) -> Vec<Flow> {
    let to = |address: &IpAddr| {
        let (from, to) = (client[usize::from(address.is_ipv6())], (*address, port).into());
        [Transport::Tcp, Transport::Udp, Transport::UdpFixedPort].map(|transport| Flow {
            from,
            to,
            transport,
        })
    };
    addresses.iter().flat_map(to).collect()
}
