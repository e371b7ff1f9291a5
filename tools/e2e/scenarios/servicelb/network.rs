//! The addresses that requests go to. They exist in the cluster's containers alone.

use std::net::{IpAddr, Ipv4Addr};

use anyhow::Result;
use futures::future::try_join_all;

use crate::scenarios::World;
use crate::scenarios::clients::{Host, flows};
use crate::traffic::Flow;

/// The client's side translates it to the worker's IPv4 address. The worker does not have it.
pub(super) const PUBLIC: IpAddr = IpAddr::V4(Ipv4Addr::new(203, 0, 113, 7));

pub(super) struct Network {
    /// In the order of the machines.
    pub(super) nodes: Vec<Host>,
    /// The worker's address on a second interface, which its Node does not list.
    second: IpAddr,
    /// The client's address on that network.
    neighbour: IpAddr,
}

impl Network {
    pub(super) async fn lay(world: &World<'_>) -> Result<Self> {
        let World { kind, shell, outside, machines, .. } = world;
        world.add_clients(machines).await?;
        let nodes = try_join_all(machines.iter().map(|machine| world.host(&machine.name))).await?;
        let worker = &machines[1];
        outside.run(&format!("iptables -t nat -A OUTPUT -d {PUBLIC} -j DNAT --to {}", worker.ip)).await?;

        let network = kind.second_network();
        shell.run(&format!("docker network create --internal {network}")).await?;
        for container in [&worker.name, &kind.outside()] {
            shell.run(&format!("docker network connect {network} {container}")).await?;
        }
        let address = async |container: &str| -> Result<IpAddr> {
            Ok(kind.inspect_network(container, &format!("{network:?}"), "IPAddress").await?.parse()?)
        };
        let (second, neighbour) = (address(&worker.name).await?, address(&kind.outside()).await?);
        Ok(Self { nodes, second, neighbour })
    }

    pub(super) fn to_second_interface(&self, port: u16) -> Vec<Flow> {
        flows([self.neighbour; 2], &[self.second], port)
    }

    pub(super) fn all(&self) -> Vec<IpAddr> {
        self.nodes.concat()
    }
}
