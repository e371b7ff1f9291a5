//! `ccm-hcloud agent`: makes a Node accept the published Floating IPs, without making them its own.
//!
//! kube-proxy rewrites a Service's packets before they are routed, so the Node needs no such address. It only has to
//! answer the router's ARP and NDP, and to discard what no Service takes. A Floating IP is therefore never local:
//! no host daemon, node port or host port is reachable on it, even if all that the agent added is removed.
//!
//! - A route leads each address into a veth pair, the *sink*, whose other end discards the packets.
//! - A proxy neighbour entry answers ARP.
//! - Proxy NDP needs a sysctl, which a container cannot set. So the pair's other end, the *responder*, has each IPv6
//!   address, and nftables carries neighbour solicitations to it from the uplink, and its answers back. On the uplink
//!   itself the address would be listed first, and the kubelet and CNIs would take it for the Node's.
//!
//! All of this is state of the kernel, so it works on while the agent is stopped.

mod host;
mod item;
mod kernel;
mod plan;
mod published;
mod reconcile;
mod retention;
mod tables;

use std::{path::PathBuf, time::Duration};

use ccm_core::{ListenAddress, NodeAgent, Wake};
use clap::{Args, Command};
use tokio::time::sleep;

use self::{kernel::Changes, published::Published, reconcile::Reconciler};

/// The kernel does not report every change: not the removal of a proxy neighbour entry, for one.
const RESYNC: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_secs(1);

// The doc comments are the text of `--help`.
#[derive(Debug, Args)]
pub(crate) struct Agent {
    /// The cluster [default: the pod's service account]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// Where to serve /healthz and /readyz
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:8237")]
    health_address: ListenAddress,
    /// The interface on which to answer ARP and NDP [default: that of the default route]
    #[arg(long, value_name = "NAME")]
    interface: Option<String>,
    /// Remove all that an agent has added to this Node, and exit. Needs no cluster
    #[arg(long)]
    clean_up: bool,
}

impl Agent {
    pub(crate) const NAME: &str = "agent";

    pub(crate) fn command() -> Command {
        Self::augment_args(Command::new(Self::NAME))
            .about("Make this Node accept the Services' Floating IPs. Needs NET_ADMIN, and no token")
    }

    pub(crate) async fn run(self) -> Result<(), String> {
        if self.clean_up {
            return reconcile::clean_up();
        }
        let changes = Changes::subscribe().map_err(|error| kernel::failure("watch the network", &error))?;
        let mut cluster =
            NodeAgent::start(self.kubeconfig, self.health_address, Published::has_addresses).await?;
        let mut reconciler = Reconciler::new(self.interface);
        loop {
            let pause = pass(&cluster, &mut reconciler).await;
            tokio::select! {
                wake = cluster.next_wake() => if wake? == Wake::Stop {
                    tracing::info!("stopping; the Floating IPs stay on this Node");
                    return Ok(());
                },
                () = changes.next() => {}
                () = sleep(pause) => {}
            }
            changes.settle().await;
        }
    }
}

/// Returns how long to wait for the next pass, if nothing happens.
async fn pass(cluster: &NodeAgent<Published>, reconciler: &mut Reconciler) -> Duration {
    let Some(services) = cluster.objects() else { return RESYNC };
    let published = services.iter().flat_map(|service| service.addresses()).collect();
    if reconciler.pass(published, cluster.is_watching()).await {
        cluster.ready();
        RESYNC
    } else {
        cluster.wait_for("the Node's network to take the Floating IPs; the log says why");
        RETRY
    }
}
