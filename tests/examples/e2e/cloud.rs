//! A simulator of the black-box suite, with the kind nodes as its servers and with a data path.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use ccm_tests::forward::{Backend, FailedChecks, Table, failed_checks, forward};
use ccm_tests::{hcloud, openstack};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::Provider;
use crate::kind::Machine;

/// No Service can have it, since the API listens on every address.
pub(crate) const PORT: u16 = 28_462;
/// Where the two simulators take their load balancers' public addresses from.
pub(crate) const PUBLIC_RANGES: [&str; 2] = ["198.18.0.0/15", "203.0.113.0/24"];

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
            cloud.edit(|project| {
                let network = project.add_network(hcloud::NETWORK).id;
                for Machine { name, ip } in &servers {
                    project.add_server(name).private_ips.insert(network, *ip);
                }
            });
            let cloud = Arc::new(cloud);
            let checked = cloud.clone();
            let report = move |failed| checked.edit(|project| project.failed_checks = failed);
            open(
                cloud.address(),
                cloud.token().into(),
                move || cloud.edit(|project| project.forwarding()),
                report,
            )
            .await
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
        table.insert((Ipv4Addr::UNSPECIFIED, PORT).into(), vec![Backend { address: api, check: None }]);
        table
    });
    tokio::select! { failed = serve => failed, never = check => never }
}
