//! `bootstrap`: the load balancers before there is a cluster, and their removal after it.

use std::{net::IpAddr, path::PathBuf, sync::Arc, time::Duration};

use ccm_core::{
    Cause, Problem, Read, Reconciler, Standalone,
    output::{self, Output},
    text,
};
use futures::future::join_all;
use serde_json::json;

use crate::{
    client::Port,
    config::Source,
    node_balancer::{Controller, Key, Machine, Machines, Removal},
    reload::{Current, Setup},
};

/// Make the edge and master load balancers before the cluster exists, and print their addresses
#[derive(clap::Parser)]
#[command(name = "bootstrap", group = clap::ArgGroup::new("job").required(true).multiple(true))]
pub(crate) struct Bootstrap {
    /// The cloud.conf that the daemon will use
    #[arg(long, value_name = "FILE")]
    cloud_config: PathBuf,
    /// Masters, each a server's name, ID or fixed address; may be repeated
    #[arg(long, value_name = "LIST", group = "job")]
    master: Vec<String>,
    /// Edge nodes, likewise. Without any, the ingress ports lead to the masters
    #[arg(long, value_name = "LIST", group = "job")]
    edge: Vec<String>,
    /// Delete this section's load balancer instead, and the floating IP if we allocated it. While its masters
    /// exist, this needs all of them as --master, or --cluster-id
    #[arg(long, value_name = "NAME", group = "job", conflicts_with = "output")]
    delete: Option<String>,
    /// The cluster mark: the daemon's --cluster-id, or else the UID of Service default/kubernetes. It proves that a
    /// load balancer is this cluster's, and is put on a new one
    #[arg(long, value_name = "ID", value_parser = text::cluster_id)]
    cluster_id: Option<String>,
    /// Let --delete act; without it the steps are only printed
    #[arg(long)]
    yes: bool,
    /// How to print the result. Progress goes to standard error
    #[arg(long, short, value_enum, default_value = "text", ignore_case = true)]
    output: Output,
    /// How long to wait for the cloud
    #[arg(long, value_name = "DURATION", default_value = "30m", value_parser = text::duration)]
    timeout: Duration,
}

impl Bootstrap {
    pub(crate) async fn run(self, standalone: &Standalone) -> Result<(), String> {
        let source = Source::new(self.cloud_config.clone());
        let config = source.load().map_err(|errors| errors.join("; "))?;
        if config.node_balancers.is_empty() && self.delete.is_none() {
            return Err(source.lacks_section());
        }
        let current = Arc::new(Current::new(source, config, Vec::new(), standalone.fence())?);
        let work = async {
            current.log_in().await.map_err(|problem| problem.to_string())?;
            match &self.delete {
                Some(name) => self.remove(current.get(), Key(name.clone()), standalone).await,
                None => self.create(current, standalone).await,
            }
        };
        let late = |_| format!("not done within --timeout ({:?}); run it again to go on", self.timeout);
        let result = tokio::time::timeout(self.timeout, work).await.map_err(late)??;
        output::print(&String::from_iter(result.lines().map(|line| text::printable(line) + "\n")))
    }

    async fn create(&self, current: Arc<Current>, standalone: &Standalone) -> Result<String, String> {
        let machines = self.machines(&current.get()).await.map_err(|problem| problem.to_string())?;
        if machines.is_empty() {
            return Err("--master and --edge name no machine".into());
        }
        let controller =
            Controller::new(current, Machines::Given { machines, mark: self.cluster_id.clone() });
        let keys = controller.keys();
        let (mut made, mut errors) = (Vec::new(), Vec::new());
        for (key, outcome) in keys
            .iter()
            .zip(join_all(keys.iter().map(|key| standalone.run_to_completion(&controller, key))).await)
        {
            match outcome {
                Ok(Some(summary)) => made.push(summary),
                Ok(None) => errors.push(format!("{key} is paused, and does not exist")),
                Err(problem) => errors.push(format!("{key}: {problem}")),
            }
        }
        if !errors.is_empty() {
            return Err(errors.join("; "));
        }
        Ok(match self.output {
            Output::Json => format!("{:#}", json!({ "load_balancers": made })),
            Output::Text => {
                made.iter().map(|one| format!("{}: {one}", one.name)).collect::<Vec<_>>().join("\n")
            }
        })
    }

    async fn remove(&self, setup: Arc<Setup>, key: Key, standalone: &Standalone) -> Result<String, String> {
        let failed = |problem: Problem| format!("{key}: {problem}");
        let section = setup.config.node_balancers.get(&key.0).cloned();
        if section.as_ref().is_some_and(|section| section.paused) {
            return Err(format!("{key} is paused"));
        }
        let machines = self.machines(&setup).await.map_err(failed)?;
        let removal = Removal { setup, mark: self.cluster_id.clone(), machines };
        let remains = removal.observe(&key, Read::Fresh).await.map_err(failed)?;
        let plan = removal.plan(&remains, Cause::Edit).map_err(failed)?;
        let waits = plan.blocked.iter().map(|pending| format!("wait, since {pending}"));
        let steps: String =
            plan.steps.iter().map(ToString::to_string).chain(waits).map(|it| format!("  ! {it}\n")).collect();
        match (steps.is_empty(), section, self.yes) {
            (true, Some(_), _) => Ok(format!("{key} does not exist.")),
            (true, None, _) => {
                Err(format!("{key} is neither a section of the file nor a load balancer of ours"))
            }
            (false, _, false) => Ok(format!(
                "{key}\n{}{steps}Nothing was changed. Stop the daemon, which would make it again, and add --yes.",
                remains.whose()
            )),
            (false, _, true) => {
                standalone.run_to_completion(&removal, &key).await.map_err(failed)?;
                Ok(format!("{key} is deleted."))
            }
        }
    }

    /// Resolves every name before anything is made.
    async fn machines(&self, setup: &Setup) -> Result<Vec<Machine>, Problem> {
        let mut machines = Vec::new();
        for (lists, master) in [(&self.master, true), (&self.edge, false)] {
            for word in lists.iter().flat_map(|list| text::list(list)) {
                let machine = match word.parse::<IpAddr>() {
                    Ok(address) => Machine { addresses: vec![address], ..Machine::default() },
                    Err(_) => server(setup, word).await?,
                };
                machines.push(Machine { master, edge: !master, ready: true, ..machine });
            }
        }
        Ok(machines)
    }
}

async fn server(setup: &Setup, word: &str) -> Result<Machine, Problem> {
    let unusable = |why: &str| Problem::fix(crate::reason::NO_MACHINE, format!("server {word:?} {why}"));
    let by_id = match word.parse() {
        Ok(id) => setup.client.server(&id).await?,
        Err(_) => None,
    };
    let servers = match by_id {
        Some(server) => vec![server],
        None => setup.client.servers_named(word).await?,
    };
    let server = match &servers[..] {
        [one] => one,
        [] => return Err(unusable("is not in the project")),
        _ => return Err(unusable("is the name of several servers: give its ID or address")),
    };
    let mut ports = setup.client.ports_of(&server.id).await?;
    if is_on_several_networks(&ports) {
        narrow(&mut ports, setup).await?;
    }
    if is_on_several_networks(&ports) {
        return Err(unusable(
            "is on several networks: give its address, or set subnet-id or internal-network-name",
        ));
    }
    let mut addresses: Vec<_> =
        ports.iter().flat_map(|port| &port.fixed_ips).map(|ip| ip.ip_address).collect();
    addresses.sort_by_key(IpAddr::is_ipv6);
    if addresses.is_empty() {
        return Err(unusable("has no address on the nodes' network"));
    }
    Ok(Machine {
        name: server.name.clone(),
        addresses,
        server: Some(server.id.to_string()),
        ..Machine::default()
    })
}

fn is_on_several_networks(ports: &[Port]) -> bool {
    ports.iter().any(|port| port.network_id != ports[0].network_id)
}

/// Keeps the ports on the members' subnet, or else on an `internal-network-name`.
async fn narrow(ports: &mut Vec<Port>, setup: &Setup) -> Result<(), Problem> {
    let sections = setup.config.node_balancers.values();
    let subnets: Vec<_> =
        sections.filter_map(|one| one.member_subnet.as_ref().or(one.subnet.as_ref())).collect();
    let on_subnet = |port: &Port| port.fixed_ips.iter().any(|ip| subnets.contains(&&ip.subnet_id));
    if ports.iter().any(on_subnet) {
        ports.retain(on_subnet);
        return Ok(());
    }
    for name in &setup.config.networking.internal_networks {
        let networks = setup.client.networks_named(name).await?;
        let on_network = |port: &Port| networks.iter().any(|network| network.id == port.network_id);
        if ports.iter().any(on_network) {
            ports.retain(on_network);
            break;
        }
    }
    Ok(())
}
