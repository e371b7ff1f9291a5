//! The flags once they are checked against each other.

use std::{net::IpAddr, path::PathBuf, time::Duration};

use ipnet::IpNet;
use sha2::{Digest, Sha256};
use tracing_subscriber::filter::Targets;

use super::{
    controllers,
    flags::{Flags, Serving},
    mistakes::Mistakes,
    secure::SecureFlags,
};
use crate::{
    ListenAddress, Profile,
    api::{Pace, Source},
    election::LeaseConfig,
    logging,
    node::DrainTaints,
    serve::SecurePort,
    text,
};

/// The flags that every daemon has.
#[derive(Debug)]
pub struct Settings {
    /// `--cloud-config`.
    pub cloud_config: Option<PathBuf>,
    /// `--cluster-name`.
    pub cluster_name: String,
    /// `--cluster-id`.
    pub(crate) cluster_id: Option<String>,
    /// `--cluster-cidr`: at most one range per family.
    pub(crate) cluster_cidrs: Vec<IpNet>,
    /// `--resync-period`; `None` turns drift repair off.
    pub resync_period: Option<Duration>,
    /// `--allow-foreign-adoption`.
    pub allow_foreign_adoption: bool,
    /// `--load-balancer-class`.
    pub(crate) load_balancer_class: Option<String>,
    /// `--serve-classless`.
    pub serve_classless: bool,
    /// `--drain-taints`.
    pub(crate) drain_taints: DrainTaints,
    /// `--drain-period`.
    pub(crate) drain_period: Duration,

    pub(crate) service_concurrency: Option<usize>,
    pub(crate) node_concurrency: usize,
    pub(crate) node_monitor_period: Duration,
    pub(crate) node_refresh: Option<Duration>,
    pub(crate) delete_unmatched_nodes: bool,
    pub(crate) pace: Option<Pace>,
    pub(crate) log_format: logging::Format,
    pub(crate) log_filter: Targets,
    /// The flags that were given and have no meaning here.
    pub(crate) ignored: Vec<&'static str>,
    disabled: Vec<&'static str>,
    pub(crate) source: Source,
    leader_elect: Option<bool>,
    lease_name: Option<String>,
    lease_config: LeaseConfig,
    metrics: Option<Serving>,
    bind_address: Option<IpAddr>,
    secure: SecureFlags,
}

impl Settings {
    pub(crate) fn new(
        flags: Flags,
        extra: &[&'static str],
        rust_log: Option<&str>,
        quiet: bool,
        mistakes: &mut Mistakes,
    ) -> Self {
        let given = |value: &Option<String>| {
            value.as_deref().map(text::clean).filter(|value| !value.is_empty()).map(String::from)
        };
        let load_balancer_class = given(&flags.load_balancer_class);
        match &load_balancer_class {
            None if !flags.serve_classless => {
                mistakes.add("--serve-classless=false needs --load-balancer-class")
            }
            Some(class) if !text::is_label_key(class) => {
                mistakes.add(format!(
                    "--load-balancer-class is {class:?}: must be a name such as example.com/internal"
                ));
            }
            _ => {}
        }
        let cluster_id = given(&flags.cluster_id);
        if let Some(id) = cluster_id.as_ref().filter(|id| !text::is_label_value(id)) {
            mistakes.add(format!(
                "--cluster-id is {id:?}: must be at most 63 letters, digits, '-', '_' and '.', and begin and end \
                 with a letter or digit"
            ));
        }
        let mut entries: Vec<_> = flags.controllers.iter().flat_map(|list| text::list(list)).collect();
        if flags.controllers.is_empty() {
            entries.push(if flags.serve_classless { "*" } else { controllers::SERVICE });
        }
        let mut disabled = controllers::disabled(&entries, extra, mistakes);
        disabled.extend((!flags.configure_cloud_routes).then_some(controllers::ROUTE));

        let master = given(&flags.master).and_then(|master| {
            let url =
                if master.contains("://") { master.parse() } else { format!("https://{master}").parse() };
            url.map_err(|_| mistakes.add("--master must be a URL such as https://10.0.0.2:6443")).ok()
        });
        let log_filter = rust_log.map(text::clean).filter(|filter| !filter.is_empty()).and_then(|filter| {
            filter.parse().map_err(|error| mistakes.add(format!("RUST_LOG is {filter:?}: {error}"))).ok()
        });
        flags.secure.check(mistakes);
        let unless_zero = |period: Duration| (!period.is_zero()).then_some(period);
        Self {
            cluster_cidrs: cluster_cidrs(flags.cluster_cidr.as_deref().unwrap_or_default(), mistakes),
            lease_config: lease_config(&flags, mistakes),
            pace: pace(&flags, mistakes),
            source: Source {
                kubeconfigs: Vec::from_iter(given(&flags.kubeconfig).map(PathBuf::from)),
                context: None,
                master,
            },
            cloud_config: flags.cloud_config.filter(|path| !path.as_os_str().is_empty()),
            cluster_name: flags.cluster_name,
            cluster_id,
            resync_period: unless_zero(flags.resync_period),
            allow_foreign_adoption: flags.allow_foreign_adoption,
            load_balancer_class,
            serve_classless: flags.serve_classless,
            drain_taints: flags.drain_taints,
            drain_period: flags.drain_period,
            service_concurrency: flags.concurrent_service_syncs.map(|count| count.get().into()),
            node_concurrency: flags.concurrent_node_syncs.get().into(),
            node_monitor_period: flags.node_monitor_period,
            node_refresh: unless_zero(flags.node_status_update_frequency),
            delete_unmatched_nodes: flags.delete_unmatched_nodes,
            log_format: flags.logging_format,
            log_filter: log_filter.unwrap_or_else(|| logging::filter_for(flags.v, quiet)),
            ignored: Vec::new(),
            disabled,
            leader_elect: flags.leader_elect,
            lease_name: flags.leader_elect_resource_name,
            metrics: flags.metrics_bind_address,
            bind_address: flags.bind_address,
            secure: flags.secure,
        }
    }

    /// Whether `--controllers` leaves this one on: one of [`controllers`], or of the provider's own.
    pub fn runs(&self, controller: &str) -> bool {
        !self.disabled.contains(&controller)
    }

    /// `--leader-elect-resource-name`, for a daemon that must stay off some other controller's Lease.
    pub fn lease_name(&self) -> Option<&str> {
        self.lease_name.as_deref()
    }

    pub(crate) fn source(&self, profile: Option<&Profile>) -> Source {
        let mut source = self.source.clone();
        if source.kubeconfigs.is_empty() && source.master.is_none() {
            source.kubeconfigs.extend(profile.and_then(|profile| profile.kubeconfig.clone()));
        }
        source
    }

    pub(crate) fn elects(&self, profile: &Profile) -> bool {
        self.leader_elect.unwrap_or(profile.leader_elect)
    }

    pub(crate) fn lease(&self, profile: &Profile) -> LeaseConfig {
        // A daemon for one class runs beside the one that holds the usual Lease.
        let class = self.load_balancer_class.as_ref().filter(|_| !self.serve_classless);
        let default =
            class.map_or_else(|| profile.lease.clone(), |class| format!("ccm-{}", class_hash(class)));
        LeaseConfig { name: self.lease_name.clone().unwrap_or(default), ..self.lease_config.clone() }
    }

    pub(crate) fn secure_port(&self, profile: &Profile) -> Option<SecurePort> {
        self.secure.port(
            profile.secure_port,
            self.bind_address.or(profile.bind_address),
            &self.source(Some(profile)),
        )
    }

    pub(crate) fn metrics_address(&self, profile: &Profile) -> Option<ListenAddress> {
        if let Some(Serving(address)) = &self.metrics {
            return address.clone();
        }
        let host = self.bind_address.or(profile.bind_address).map(|host| host.to_string());
        profile.metrics_address.clone().or(profile.metrics_port.map(|port| ListenAddress { host, port }))
    }
}

fn cluster_cidrs(value: &str, mistakes: &mut Mistakes) -> Vec<IpNet> {
    let ranges: Result<Vec<IpNet>, _> = text::list(value).map(str::parse).collect();
    match ranges.as_deref() {
        Ok(ranges @ ([] | [_] | [IpNet::V4(_), IpNet::V6(_)] | [IpNet::V6(_), IpNet::V4(_)])) => {
            ranges.iter().map(IpNet::trunc).collect()
        }
        _ => {
            mistakes.add(format!(
                "--cluster-cidr is {value:?}: must be a range such as 10.244.0.0/16, or one per family"
            ));
            Vec::new()
        }
    }
}

fn lease_config(flags: &Flags, mistakes: &mut Mistakes) -> LeaseConfig {
    let lease_config = LeaseConfig {
        namespace: flags.leader_elect_resource_namespace.clone(),
        name: String::new(),
        duration: flags.leader_elect_lease_duration,
        renew_deadline: flags.leader_elect_renew_deadline,
        retry_period: flags.leader_elect_retry_period,
    };
    if lease_config.duration <= lease_config.renew_deadline {
        mistakes.add("--leader-elect-lease-duration must be longer than --leader-elect-renew-deadline");
    }
    if lease_config.renew_deadline <= lease_config.retry_period.mul_f64(1.2) {
        mistakes.add("--leader-elect-renew-deadline must be more than 1.2 times --leader-elect-retry-period");
    }
    lease_config
}

fn pace(flags: &Flags, mistakes: &mut Mistakes) -> Option<Pace> {
    // The Go controllers' defaults complete a pair of which one half is given. To them, a negative rate is none.
    let rate =
        flags.kube_api_qps.or(flags.kube_api_burst.map(|_| 20.0)).filter(|rate| !rate.is_sign_negative())?;
    if rate.is_nan() || rate < 0.01 {
        mistakes.add(format!("--kube-api-qps is {rate}: must be at least 0.01"));
        return None;
    }
    Some(Pace {
        interval: Duration::from_secs_f64(1.0 / rate),
        burst: flags.kube_api_burst.map_or(30, u32::from),
    })
}

/// Stands for a class in names, which a class such as `example.com/lb` cannot be part of.
pub(crate) fn class_hash(class: &str) -> String {
    hex::encode(&Sha256::digest(class)[..5])
}
