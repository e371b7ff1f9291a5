//! A simulator of the black-box suite, with the kind nodes as its servers and with a data path.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use ccm_tests::forward::{Backend, FailedChecks, Table, failed_checks, forward};
use ccm_tests::{hcloud, openstack};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::kind::Machine;
use crate::{Provider, router};

/// No Service can have it, since the API listens on every address.
pub(crate) const PORT: u16 = 28_462;
/// Where the two simulators take their load balancers' public addresses from.
pub(crate) const PUBLIC_RANGES: [&str; 2] = ["198.18.0.0/15", "203.0.113.0/24"];
/// The name of the Hetzner load balancer that cuts the open connections of a target that is removed.
pub(crate) const CUTTING: &str = "cutting";
/// A file of this name, followed by that of a Hetzner server, deletes the server.
pub(crate) const DELETED: &str = "/deleted-";

#[derive(clap::Args)]
pub(crate) struct Args {
    provider: Provider,
    /// Under which the daemon reaches us.
    url: String,
    #[arg(value_name = "NAME=ADDRESS", value_parser = machine)]
    servers: Vec<Machine>,
}

/// Hetzner's token or OpenStack's password. It is printed once the cloud is up.
#[derive(Deserialize, Serialize)]
pub(crate) struct Credential(pub(crate) String);

fn machine(text: &str) -> Result<Machine> {
    let (name, ip) = text.split_once('=').context("= is missing")?;
    Ok(Machine { name: name.into(), ip: ip.parse()? })
}

pub(crate) async fn serve(Args { provider, url, servers }: Args) -> Result<()> {
    match provider {
        Provider::Hcloud => {
            let cloud = hcloud::Simulator::start().await?;
            // As recorded from the live API, so that the gap in traffic is of the right size.
            cloud.configure(|it| it.assign_time = Some(Duration::from_secs(3)..Duration::from_secs(4)));
            cloud.edit(|project| {
                project.cutting.insert(CUTTING.into());
                let network = project.add_network(hcloud::NETWORK).id;
                for Machine { name, ip } in &servers {
                    project.add_server(name).private_ips.insert(network, *ip);
                }
            });
            let cloud = Arc::new(cloud);
            let (checked, routed) = (cloud.clone(), cloud.clone());
            let report = move |failed| {
                checked.edit(|project| {
                    project.failed_checks = failed;
                    let is_deleted =
                        |it: &&hcloud::Server| Path::new(&format!("{DELETED}{}", it.name)).exists();
                    if let Some(id) = project.servers.values().find(is_deleted).map(|it| it.id) {
                        project.delete_server(id);
                    }
                });
            };
            let serve = open(
                cloud.address(),
                cloud.token().into(),
                move || cloud.edit(|project| project.forwarding()),
                report,
            );
            tokio::try_join!(serve, router::follow(&routed)).map(drop)
        }
        Provider::Openstack => {
            let cloud = openstack::Simulator::start().await?;
            for Machine { name, ip } in &servers {
                let server = cloud.add_server(name, &ip.to_string());
                // Nothing filters the nodes' traffic here. A secured port with no group would admit none.
                cloud.edit("ports", "device_id", &server, json!({"port_security_enabled": false}));
            }
            let mut password = String::new();
            cloud.turn(|knobs| password.clone_from(&knobs.password));
            let checked = cloud.clone();
            let report = move |failed| checked.report_checks(&failed);
            open(cloud.advertise(&url)?, password, move || cloud.forwarding(), report).await
        }
        Provider::Servicelb | Provider::Microshift => bail!("{} has no cloud", provider.daemon()),
    }
}

/// Serves the API at `api`, which is on loopback, to the nodes too. `report` gets the results of real health checks.
async fn open(
    api: SocketAddr,
    secret: String,
    table: impl Fn() -> Table + Send + Sync + 'static,
    report: impl Fn(FailedChecks),
) -> Result<()> {
    println!("{}", serde_json::to_string(&Credential(secret))?);
    let table = Arc::new(table);
    let checked = table.clone();
    let check = async {
        loop {
            report(failed_checks(&checked()).await);
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    };
    let serve = forward(move || {
        let mut table = table();
        table.insert(
            (Ipv4Addr::UNSPECIFIED, PORT).into(),
            vec![Backend { address: api, check: None, is_cut_when_removed: false }],
        );
        table
    });
    tokio::select! { failed = serve => failed, never = check => never }
}
