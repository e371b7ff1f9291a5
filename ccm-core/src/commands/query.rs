//! What `plan` and `status` share. The fence is never opened, so they can write nothing.

use std::{io::Write, sync::Arc};

use k8s_openapi::api::core::v1::Service;

use super::daemon::Daemon;
use crate::{Problem, Provider, Runtime, api::Clients, config::Purpose, reason, service::Cluster, text};

pub(super) fn unreachable(error: String) -> Problem {
    Problem::retry(reason::KUBERNETES_UNAVAILABLE, error)
}

/// Says which cluster is read, and starts the provider. The runtime has yet to sync.
pub(super) async fn start<P: Provider>(
    daemon: &Daemon<P>,
    purpose: Purpose,
) -> Result<(Clients, Runtime), Problem> {
    let cluster = daemon.settings.source(Some(&daemon.profile)).describe().await.map_err(unreachable)?;
    let _ = writeln!(std::io::stderr(), "Reading the cluster at {}.", text::printable(&cluster));
    let clients = daemon.connect().await.map_err(unreachable)?;
    let mut runtime = daemon.runtime(&clients, purpose);
    daemon.provider.start(&mut runtime).await?;
    Ok((clients, runtime))
}

/// The Service that `--service` names.
pub(super) fn chosen(
    cluster: &Cluster,
    (namespace, name): &(String, String),
) -> Result<Arc<Service>, Problem> {
    let why = match cluster.services().get(Some(namespace), name) {
        None => "does not exist",
        Some(service) if cluster.serves(&service) || cluster.was_served(&service) => return Ok(service),
        Some(_) => "is not of type LoadBalancer, or not of a class that we serve",
    };
    Err(Problem::fix(reason::NOT_SERVED, format!("Service {namespace}/{name} {why}")))
}
