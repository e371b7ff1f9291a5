//! The flags as they are declared. Their doc comments are the text of `--help`.

use std::{
    net::IpAddr,
    num::{NonZeroU16, NonZeroU32},
    path::PathBuf,
    time::Duration,
};

use super::secure::SecureFlags;
use crate::{ListenAddress, logging, node, text};

#[derive(Debug, clap::Args)]
#[group(skip)]
pub(crate) struct Flags {
    /// The cluster's kubeconfig [default: the pod's service account, or a host service's own file. status and plan also find kubectl's]
    #[arg(long, value_name = "FILE", help_heading = "Kubernetes")]
    pub(super) kubeconfig: Option<String>,
    /// The API server's address, in place of the kubeconfig's
    #[arg(long, value_name = "URL", help_heading = "Kubernetes")]
    pub(super) master: Option<String>,
    /// Requests per second to Kubernetes, the Lease excepted [default: no limit]
    #[arg(long, value_name = "N", help_heading = "Kubernetes")]
    pub(super) kube_api_qps: Option<f64>,
    /// How many requests may go at once before --kube-api-qps applies [default: 30]
    #[arg(long, value_name = "N", help_heading = "Kubernetes")]
    pub(super) kube_api_burst: Option<NonZeroU32>,

    /// Which controllers run: names, -name to leave one out, * for all others [default: *]
    #[arg(long, value_name = "LIST", help_heading = "Controllers")]
    pub(super) controllers: Vec<String>,
    /// The provider's configuration file, if it has one
    #[arg(long, value_name = "FILE", help_heading = "Controllers", value_parser = path)]
    pub(super) cloud_config: Option<PathBuf>,
    /// The cluster's name, where the provider uses one
    #[arg(long, value_name = "NAME", default_value = "kubernetes", help_heading = "Controllers")]
    pub(super) cluster_name: String,
    /// The cluster mark on cloud objects; unique in the project [default: the UID of Service default/kubernetes]
    #[arg(long, value_name = "ID", help_heading = "Controllers")]
    pub(super) cluster_id: Option<String>,
    /// How often the cloud is compared with the cluster; 0 turns drift repair off
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = text::duration, help_heading = "Controllers")]
    pub(super) resync_period: Duration,

    /// Also serve Services with this spec.loadBalancerClass
    #[arg(long, value_name = "NAME", help_heading = "Services")]
    pub(super) load_balancer_class: Option<String>,
    /// Serve Services with no class. If false, by default only the service controller runs, under its own Lease
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_value = "true",
        default_missing_value = "true", value_parser = text::boolean, action = clap::ArgAction::Set, help_heading = "Services")]
    pub(super) serve_classless: bool,
    /// Let a Service annotated ccm.internal/adopt=true take another cluster's or tool's load balancer
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_value = "false",
        default_missing_value = "true", value_parser = text::boolean, action = clap::ArgAction::Set, help_heading = "Services")]
    pub(super) allow_foreign_adoption: bool,
    /// The keys of the taints that mark a Node as going, so that load balancers stop using it
    #[arg(long, value_name = "KEY,...", default_value = node::DEFAULT_DRAIN_TAINTS, help_heading = "Services")]
    pub(super) drain_taints: node::DrainTaints,
    /// How long a target stays after its last pod has gone, and an amphora's member at weight 0 before it is deleted
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = text::duration, help_heading = "Services")]
    pub(super) drain_period: Duration,
    /// How many Services are worked on at once [default: 64, and 16 for ServiceLB]
    #[arg(long, value_name = "N", help_heading = "Services")]
    pub(super) concurrent_service_syncs: Option<NonZeroU16>,

    /// How often a Node that is not Ready is checked
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = period, help_heading = "Nodes")]
    pub(super) node_monitor_period: Duration,
    /// How often Nodes' addresses and instance types are refreshed
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = text::duration, help_heading = "Nodes")]
    pub(super) node_status_update_frequency: Duration,
    /// Delete a Node that is not Ready, has no provider ID and matches no server
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_value = "false",
        default_missing_value = "true", value_parser = text::boolean, action = clap::ArgAction::Set, help_heading = "Nodes")]
    pub(super) delete_unmatched_nodes: bool,
    /// How many Nodes are worked on at once
    #[arg(long, value_name = "N", default_value = "16", help_heading = "Nodes")]
    pub(super) concurrent_node_syncs: NonZeroU16,

    /// The range of the pods' addresses, one per family. Only routes wholly inside it are ever deleted
    #[arg(long, value_name = "CIDR[,CIDR]", help_heading = "Routes")]
    pub(super) cluster_cidr: Option<String>,
    /// Give each Node's pod range a route, where the provider has routes
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_value = "true",
        default_missing_value = "true", value_parser = text::boolean, action = clap::ArgAction::Set, help_heading = "Routes")]
    pub(super) configure_cloud_routes: bool,

    /// Act only while holding a Lease [default: true, except for a host service]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true",
        value_parser = text::boolean, help_heading = "Leader election")]
    pub(super) leader_elect: Option<bool>,
    /// How long a standby waits for a silent leader
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = period, help_heading = "Leader election")]
    pub(super) leader_elect_lease_duration: Duration,
    /// How long a leader that cannot renew goes on before it exits
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = period, help_heading = "Leader election")]
    pub(super) leader_elect_renew_deadline: Duration,
    /// How often the leader renews
    #[arg(long, value_name = "DURATION", default_value = "2s", value_parser = period, help_heading = "Leader election")]
    pub(super) leader_elect_retry_period: Duration,
    /// The Lease's name [default: that of the Go controller which this daemon replaces]
    #[arg(long, value_name = "NAME", value_parser = object_name, help_heading = "Leader election")]
    pub(super) leader_elect_resource_name: Option<String>,
    /// The Lease's namespace
    #[arg(long, value_name = "NAME", default_value = "kube-system", value_parser = object_name, help_heading = "Leader election")]
    pub(super) leader_elect_resource_namespace: String,
    #[arg(long = "leader-elect-resource-lock", hide = true, value_parser = ["leases"])]
    _lock: Option<String>,

    /// Where /metrics, /healthz and /readyz are served over plain HTTP; 0 for nowhere
    #[arg(long, value_name = "[HOST]:PORT", value_parser = metrics_address, help_heading = "Monitoring")]
    pub(super) metrics_bind_address: Option<Serving>,
    /// The host of --secure-port, and by default of --metrics-bind-address, unless the provider has a setting of its own for it
    #[arg(long, value_name = "IP", help_heading = "Monitoring")]
    pub(super) bind_address: Option<IpAddr>,
    /// The format of the log
    #[arg(
        long,
        value_name = "FORMAT",
        value_enum,
        default_value = "text",
        ignore_case = true,
        help_heading = "Monitoring"
    )]
    pub(super) logging_format: logging::Format,
    /// How much is logged: 3 adds detail, 6 adds the libraries'. RUST_LOG overrides it
    #[arg(short, long, value_name = "LEVEL", default_value = "0", help_heading = "Monitoring")]
    pub(super) v: u8,

    #[command(flatten)]
    pub(super) secure: SecureFlags,
}

#[derive(Clone, Debug)]
pub(super) struct Serving(pub(super) Option<ListenAddress>);

fn metrics_address(value: &str) -> Result<Serving, String> {
    if text::clean(value) == "0" {
        Ok(Serving(None))
    } else {
        value.parse().map(|address| Serving(Some(address)))
    }
}

/// Unlike clap's own parser it takes the empty value that charts render for "none".
fn path(value: &str) -> Result<PathBuf, String> {
    Ok(value.into())
}

fn period(value: &str) -> Result<Duration, String> {
    Some(text::duration(value)?)
        .filter(|period| !period.is_zero())
        .ok_or_else(|| "must be more than 0".into())
}

pub(crate) fn object_name(value: &str) -> Result<String, String> {
    let name = text::clean(value);
    text::is_dns_name(name)
        .then(|| name.to_owned())
        .ok_or_else(|| "must be lower-case letters, digits, '-' and '.'".into())
}
