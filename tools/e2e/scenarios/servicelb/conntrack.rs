//! Has each Node collect the evidence for [`Flushes`]. No packet and no result of portmap is changed.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use futures::future::try_join_all;
use serde::Deserialize;

use crate::scenarios::World;
use crate::traffic::{Flushes, Number, PortmapRun, backend};

const LOG: &str = "/var/log/portmap-runs.json";
const TABLE: &str = "inet e2e";

/// A line of [`LOG`]. The times are in nanoseconds.
#[derive(Deserialize)]
struct Run {
    start: u64,
    end: u64,
    config: Config,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Config {
    #[serde(default)]
    runtime_config: RuntimeConfig,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct RuntimeConfig {
    port_mappings: Option<Vec<Mapping>>,
}

/// containerd writes these keys with capitals, and portmap takes either form.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Mapping {
    #[serde(alias = "HostPort")]
    host_port: u16,
    #[serde(alias = "Protocol")]
    protocol: String,
}

/// What `nft --json` prints of one set.
#[derive(Deserialize)]
struct Listing {
    nftables: Vec<Item>,
}

#[derive(Deserialize)]
struct Item {
    set: Option<Set>,
}

#[derive(Deserialize)]
struct Set {
    #[serde(default)]
    elem: Vec<Number>,
}

pub(super) async fn observe(world: &World<'_>) -> Result<()> {
    let note = note_stranded_in("stranded");
    let rules = format!(
        "table {TABLE} {{
            set stranded {{ typeof @th,64,64; flags dynamic; }}
            set of_stopping_pods {{ typeof @th,64,64; flags dynamic; }}
            chain answers {{
                type filter hook prerouting priority mangle;
                {note}
            }}
        }}"
    );
    let wrapper = format!(
        r#"#!/bin/sh
        [ "$CNI_COMMAND" = ADD ] || exec "$0.real"
        config=$(cat) start=$(date +%s%N)
        printf %s "$config" | "$0.real" || exit
        printf '{{"start":%s,"end":%s,"config":%s}}\n' "$start" "$(date +%s%N)" "$config" >>{LOG}"#
    );
    // A pod may be starting, so the plugin is replaced in one step.
    let install = format!(
        r#"nft "$1"
        touch {LOG}
        for plugin in /opt/cni/bin/portmap /usr/lib/cni/portmap; do [ -x $plugin ] && break; done
        ln $plugin $plugin.real
        printf '%s\n' "$2" | install /dev/stdin $plugin.new
        mv $plugin.new $plugin"#
    );
    for machine in &world.machines {
        let shell = format!("docker exec {} sh -ec", machine.name);
        world.shell.run_with(&shell, &[&install, "sh", &rules, &wrapper]).await?;
    }
    Ok(())
}

/// From now on, each Node also notes apart the stranded answers of the pod with these addresses.
pub(super) async fn observe_stopping_pod(world: &World<'_>, addresses: &[IpAddr]) -> Result<()> {
    let note = note_stranded_in("of_stopping_pods");
    for machine in &world.machines {
        for address in addresses {
            let family = if address.is_ipv4() { "ip" } else { "ip6" };
            let rule = format!("add rule {TABLE} answers {family} saddr {address} {note}");
            world.shell.run_with(&format!("docker exec {} nft", machine.name), &[&rule]).await?;
        }
    }
    Ok(())
}

/// The kernel keeps the list, since `conntrack --event` drops events in the burst of a flush. The rule must follow
/// conntrack's lookup, and the key is the first eight bytes after the UDP header.
fn note_stranded_in(set: &str) -> String {
    let port = backend::PORT;
    format!("udp sport {port} udp dport != {port} ct state new add @{set} {{ @th,64,64 }}")
}

/// Of each Node, since [`observe`].
pub(super) async fn flushes(world: &World<'_>) -> Result<Vec<Flushes>> {
    try_join_all(world.machines.iter().map(async |machine| {
        let on_node =
            async |line: &str| world.shell.run(&format!("docker exec {} {line}", machine.name)).await;
        let numbers_in = async |set: &str| -> Result<BTreeSet<Number>> {
            let listing = on_node(&format!("nft --json list set {TABLE} {set}")).await?;
            let listing: Listing =
                serde_json::from_str(&listing).context("cannot read the stranded answers")?;
            Ok(listing.nftables.into_iter().filter_map(|it| it.set).flat_map(|it| it.elem).collect())
        };
        let log = on_node(&format!("cat {LOG}")).await?;
        let runs = serde_json::Deserializer::from_str(&log).into_iter::<Run>().map(|run| run.map(Into::into));
        Ok(Flushes {
            stranded: numbers_in("stranded").await?,
            of_stopping_pods: numbers_in("of_stopping_pods").await?,
            runs: runs.collect::<Result<_, _>>().context("cannot read portmap's runs")?,
        })
    }))
    .await
}

impl From<Run> for PortmapRun {
    fn from(Run { start, end, config }: Run) -> Self {
        let [start, end] = [start, end].map(|time| SystemTime::UNIX_EPOCH + Duration::from_nanos(time));
        let mappings = config.runtime_config.port_mappings.into_iter().flatten();
        let udp = mappings.filter(|it| it.protocol.eq_ignore_ascii_case("udp"));
        Self { start, end, udp_ports: udp.map(|it| it.host_port).collect() }
    }
}
