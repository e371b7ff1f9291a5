//! From pods to direct mode. The addresses are published first, and the DaemonSet goes once kube-proxy has had time
//! to take them over.

use std::{
    collections::{BTreeSet, HashMap},
    time::{Duration, Instant},
};

use ccm_core::{Notice, Problem, node, service::Family};
use k8s_openapi::api::core::v1::LoadBalancerIngress;
use parking_lot::Mutex;

use crate::{
    config::Config,
    load_balancer::{
        observe::Actual,
        parse::Wanted,
        step::{Change, Deletion},
    },
    reason,
};

/// Nothing says when every kube-proxy has caught up. By default it does within a second.
const KUBE_PROXY_DELAY: Duration = Duration::from_secs(5);

/// The step that deletes the DaemonSet of a Service whose addresses are to be `ingress`.
pub(super) fn retirement(want: &Wanted, actual: &Actual, ingress: &[LoadBalancerIngress]) -> Option<Change> {
    let daemon_set = actual.daemon_set.as_deref().filter(|it| it.metadata.deletion_timestamp.is_none())?;
    let wanted: BTreeSet<_> = ingress.iter().filter_map(|entry| entry.ip.as_ref()?.parse().ok()).collect();
    let answering: BTreeSet<_> = actual
        .pods
        .iter()
        .flat_map(|pod| node::ips(&pod.node))
        .filter(|ip| want.families.contains(&Family::of(*ip)))
        .collect();
    let cause = Deletion::DirectMode {
        closes: answering.difference(&wanted).copied().collect(),
        is_published: !want.is_proxied && wanted.iter().all(|ip| want.published.contains(ip)),
    };
    Some(Change::delete(daemon_set, cause))
}

pub(crate) fn unseen_daemon_set(config: &Config) -> Notice {
    let message = format!(
        "its DaemonSet may still run in {}, with the ports open on every interface, and the daemon has no permission \
         to look: set the chart's rbac.daemonSets to true until it is deleted",
        config.namespace
    );
    Notice::new(reason::MISSING_RIGHT, message)
}

/// Since when the Service of each DaemonSet has had its addresses for direct mode.
#[derive(Default)]
pub(crate) struct Switches(Mutex<HashMap<String, Instant>>);

impl Switches {
    /// Fails until the DaemonSet may go.
    pub(crate) fn wait_for_kube_proxy(&self, daemon_set: &str, is_published: bool) -> Result<(), Problem> {
        let mut since = self.0.lock();
        if !is_published {
            since.remove(daemon_set);
        } else if since.entry(daemon_set.into()).or_insert_with(Instant::now).elapsed() >= KUBE_PROXY_DELAY {
            return Ok(());
        }
        Err(Problem::wait("the pods stay until kube-proxy has taken over the addresses"))
    }

    pub(crate) fn forget(&self, daemon_set: &str) {
        self.0.lock().remove(daemon_set);
    }
}
