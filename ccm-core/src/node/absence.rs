//! The wrong-project rule, for Nodes: when a provider's lookup may be acted on.

use k8s_openapi::api::core::v1::Node;

use super::{
    Instance, Instances, Lookup,
    arrange::provided_ips,
    fields::{ips, provider_id, system_uuid},
};
use crate::{Problem, Read, project, service::Cluster};

/// Looks the Node up. A server that is gone, or that only shares the Node's name, is an error unless the project is
/// confirmed.
pub(super) async fn lookup(
    provider: &impl Instances,
    cluster: &Cluster,
    node: &Node,
    read: Read,
) -> Result<Lookup, Problem> {
    let lookup = provider.lookup(node, read).await?;
    match (&lookup, provider_id(node)) {
        (Lookup::Found(_), Some(id)) => cluster.guards.of_server(id).confirm(cluster),
        (Lookup::Found(instance), None) => check_match(cluster, node, instance).await?,
        (Lookup::Gone { why, .. }, Some(id)) => {
            let guard = cluster.guards.of_server(id);
            if !guard.is_confirmed(cluster, read).await? {
                return Err(Problem::Retry(guard.refuse(cluster, &format!("{why}, but the Node is kept"))));
            }
            // The project showed something after the lookup above. But an outage may have ended between the two.
            if read == Read::Fresh {
                return provider.lookup(node, read).await;
            }
        }
        (Lookup::Gone { .. } | Lookup::Unmatched { .. }, _) => {}
    }
    Ok(lookup)
}

/// Like [`lookup`], for a caller that deletes a Node which matches no server. That needs every project confirmed.
pub(super) async fn lookup_everywhere(
    provider: &impl Instances,
    cluster: &Cluster,
    node: &Node,
    read: Read,
) -> Result<Lookup, Problem> {
    let found = lookup(provider, cluster, node, read).await?;
    let Lookup::Unmatched { tried, .. } = &found else { return Ok(found) };
    for guard in cluster.guards.all() {
        if !guard.is_confirmed(cluster, read).await? {
            return Err(Problem::Retry(guard.refuse(cluster, &format!("{tried}, but the Node is kept"))));
        }
    }
    if read == Read::Fresh { lookup(provider, cluster, node, read).await } else { Ok(found) }
}

/// A provider ID cannot be changed, and would go on to confirm the wrong project. A twin project has the same names
/// and private addresses, but not the same public addresses or system UUIDs.
async fn check_match(cluster: &Cluster, node: &Node, instance: &Instance) -> Result<(), Problem> {
    let guard = cluster.guards.of_server(&instance.provider_id);
    let has_uuid = system_uuid(node)
        .zip(instance.system_uuid.as_deref())
        .is_some_and(|(a, b)| a.eq_ignore_ascii_case(b));
    let external = instance.addresses.iter().filter(|address| address.type_ == "ExternalIP");
    let mut public =
        external.filter_map(|address| address.address.parse().ok()).filter(|ip| project::is_public(*ip));
    if has_uuid || public.any(|ip| ips(node).chain(provided_ips(node)).any(|own| own == ip)) {
        guard.confirm(cluster);
    } else if guard.expects_something(cluster) && !guard.is_confirmed(cluster, Read::Cached).await? {
        let consequence = format!("the Node is not matched to {} by its name alone", instance.provider_id);
        return Err(Problem::Retry(guard.refuse(cluster, &consequence)));
    }
    Ok(())
}
