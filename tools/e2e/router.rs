//! Hetzner's router, in the client's network namespace: it sends a Floating IP's packets to the server that has it.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use ccm_tests::hcloud::{Pattern, Simulator};
use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use tokio::process::Command;

/// The driver puts a [`Wiring`] here.
pub(crate) const WIRING: &str = "/wiring.json";
/// The [`Routing`] that is in force.
pub(crate) const ROUTING: &str = "/routing.json";
const PERIOD: Duration = Duration::from_millis(20);
const DEVICE: &str = "eth0";

/// No source says which of the two Hetzner does.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub(crate) enum Delivery {
    /// To the server's own address.
    NextHop,
    /// To whoever answers ARP or NDP for the Floating IP.
    OnLink,
}

#[derive(Clone, Deserialize, PartialEq, Serialize)]
pub(crate) struct Interface {
    pub(crate) ipv4: Ipv4Addr,
    pub(crate) ipv6: Ipv6Addr,
    pub(crate) mac: String,
}

#[derive(Deserialize, Serialize)]
pub(crate) struct Wiring {
    pub(crate) delivery: Delivery,
    /// By the server's name.
    pub(crate) interfaces: BTreeMap<String, Interface>,
}

#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct Routing {
    pub(crate) delivery: Delivery,
    /// The name of the server that gets each range's packets.
    pub(crate) holders: Holders,
    /// When each `assign` arrived.
    pub(crate) assigns: Vec<SystemTime>,
}

type Holders = BTreeMap<IpNet, String>;

/// Routes nothing until it is wired.
pub(crate) async fn follow(cloud: &Simulator) -> Result<()> {
    let mut routed = Routing { delivery: Delivery::NextHop, holders: Holders::new(), assigns: Vec::new() };
    std::fs::write(ROUTING, serde_json::to_vec(&routed)?)?;
    loop {
        tokio::time::sleep(PERIOD).await;
        let text = std::fs::read(WIRING).unwrap_or_default();
        let Ok(wiring) = serde_json::from_slice::<Wiring>(&text) else { continue };
        let holders = holders(cloud);
        if (wiring.delivery, &holders) == (routed.delivery, &routed.holders) {
            continue;
        }
        let script = Command::new("sh").args(["-ec", &script(&routed, &holders, &wiring)]).output().await?;
        ensure!(script.status.success(), "cannot route: {}", String::from_utf8_lossy(&script.stderr));
        let assigns = cloud.requests_matching(&Pattern::operation("assign"));
        let assigns = assigns.iter().map(|it| SystemTime::now() - it.at.elapsed()).collect();
        routed = Routing { delivery: wiring.delivery, holders, assigns };
        std::fs::write(ROUTING, serde_json::to_vec(&routed)?)?;
    }
}

fn holders(cloud: &Simulator) -> Holders {
    cloud.edit(|project| {
        let name = |server| Some(project.servers.get(&server)?.name.clone());
        project.floating_ips.values().filter_map(|it| Some((it.range, name(it.routed_to?)?))).collect()
    })
}

/// The routes are in the table `local`, where the load balancers' range would otherwise take the packets.
fn script(old: &Routing, holders: &Holders, wiring: &Wiring) -> String {
    let filters = holders.iter().map(|(range, name)| only_from(&wiring.interfaces[name].mac, range));
    let (table, hook) =
        ("table netdev router", format!("type filter hook ingress device {DEVICE} priority 0"));
    let chain = format!("chain neighbours {{ {hook}; {} }}", filters.collect::<String>());
    let mut lines = vec![format!("nft 'add {table}; delete {table}; {table} {{ {chain}; }}'")];

    let freed = old.holders.keys().filter(|range| !holders.contains_key(range));
    lines.extend(freed.map(|range| format!("ip route delete {range} table local")));
    let has_changed = |(range, name): &(&IpNet, &String)| {
        old.delivery != wiring.delivery || old.holders.get(range) != Some(name)
    };
    for (range, name) in holders.iter().filter(has_changed) {
        let via = match (wiring.delivery, range) {
            (Delivery::OnLink, _) => String::new(),
            (Delivery::NextHop, IpNet::V4(_)) => format!("via {}", wiring.interfaces[name].ipv4),
            (Delivery::NextHop, IpNet::V6(_)) => format!("via {}", wiring.interfaces[name].ipv6),
        };
        lines.push(format!("ip route replace {range} {via} dev {DEVICE} table local"));
        lines.push(format!("ip neighbour flush to {range}"));
    }
    lines.join("\n")
}

/// At Hetzner each server has a link of its own. Here all share one and answer for the address, so the others' answers
/// are dropped.
fn only_from(mac: &str, range: &IpNet) -> String {
    let answer = match range.addr() {
        IpAddr::V4(ip) => format!("arp saddr ip {ip}"),
        // The first half of the advertisement's target.
        IpAddr::V6(ip) => format!("icmpv6 type nd-neighbor-advert @th,64,64 {:#x}", ip.to_bits() >> 64),
    };
    format!("ether saddr != {mac} {answer} drop; ")
}
