//! `status`: each Service's load balancer and its health, and the cluster's leftovers. It reads lists, and makes no pass.

mod overview;
mod text;

use std::process::ExitCode;

use k8s_openapi::{api::coordination::v1::Lease, jiff::Timestamp};
use kube::Api;
use overview::{Overview, ServiceStatus};
use tokio::task::JoinSet;

use super::{daemon::Daemon, query};
use crate::{
    Problem, Provider,
    api::Clients,
    cli::Query,
    config::Purpose,
    election::LeaseConfig,
    output::{self, Output},
    reason,
};

/// Far more than a Lease lasts, since the clock of the machine that renews it is not ours.
const LEASE_SILENCE_SECONDS: i64 = 120;

pub(super) async fn status<P: Provider>(daemon: &Daemon<P>, query: &Query) -> Result<ExitCode, String> {
    let overview = read(daemon, query.service.as_ref()).await.map_err(|problem| problem.to_string())?;
    output::print(&match query.output {
        Output::Json => output::json(&overview),
        Output::Text => overview.to_string(),
    })?;
    Ok(if overview.well { ExitCode::SUCCESS } else { ExitCode::from(2) })
}

async fn read<P: Provider>(
    daemon: &Daemon<P>,
    chosen: Option<&(String, String)>,
) -> Result<Overview, Problem> {
    let (clients, mut runtime) = query::start(daemon, Purpose::Query).await?;
    let mut tasks = JoinSet::new();
    runtime.sync(&mut tasks, false).await.map_err(query::unreachable)?;
    let cluster = runtime.cluster();
    let off = || {
        Problem::fix(
            reason::NOT_SERVED,
            "these settings turn load balancers off, so there is nothing to show",
        )
    };
    let survey = runtime.survey.as_ref().ok_or_else(off)?;
    let services = match chosen {
        Some(name) => vec![query::chosen(&cluster, name)?],
        None => cluster.tracked_services(),
    };
    survey.read().await?;

    let mut statuses = Vec::new();
    for service in &services {
        let assessment = survey.assess(service, chosen.is_some()).await;
        statuses.push(ServiceStatus::new(service, assessment, survey.inspects(), chosen.is_some()));
    }
    let leftovers = if chosen.is_some() { Vec::new() } else { survey.leftovers().await? };
    let mut warnings = Vec::new();
    if daemon.settings.elects(&daemon.profile) {
        warnings.extend(idle_lease(&clients, &daemon.settings.lease(&daemon.profile)).await);
    }
    let cluster_id = cluster.has_project().then(|| cluster.mark()).transpose()?;
    Ok(Overview::new(cluster_id, statuses, leftovers, warnings))
}

/// A warning if no daemon is at work. Whoever may not read the Lease gets none.
async fn idle_lease(clients: &Clients, LeaseConfig { namespace, name, .. }: &LeaseConfig) -> Option<String> {
    let lease = Api::<Lease>::namespaced(clients.direct.clone(), namespace).get_opt(name).await.ok()?;
    let spec = lease.and_then(|lease| lease.spec).unwrap_or_default();
    let silence = spec.renew_time.map(|time| Timestamp::now().duration_since(time.0).as_secs());
    let is_held = spec.holder_identity.is_some_and(|holder| !holder.is_empty())
        && silence.is_some_and(|seconds| seconds < LEASE_SILENCE_SECONDS);
    (!is_held).then(|| {
        format!("no daemon holds the Lease {namespace}/{name}, so nothing follows the Services and the Nodes")
    })
}
