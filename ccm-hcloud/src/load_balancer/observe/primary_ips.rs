//! Looking up Primary IPs. Most clusters ask for none, so they are never listed in the background.

use std::{net::IpAddr, sync::Arc};

use ccm_core::Problem;

use crate::{
    client::{Client, LoadBalancer, PrimaryIp},
    cloud::Cloud,
    load_balancer::{
        Wanted, balancers::Balancers, labels::HAS_PRIMARY_IP, primary_ip::PrimaryIpRequest,
        reference::Reference,
    },
};

impl Balancers {
    /// Those that the Service asks for, of IPv4 and of IPv6. What a load balancer is made on is read now.
    pub(super) async fn primary_ips(
        &self,
        want: &Wanted,
        current: Option<&LoadBalancer>,
    ) -> Result<[Option<Arc<PrimaryIp>>; 2], Problem> {
        let (inventory, mut found) = (&self.cloud.primary_ips, [None, None]);
        for (request, found) in want.primary_ips.iter().zip(&mut found) {
            let Some(PrimaryIpRequest { reference, .. }) = request else { continue };
            *found = match (reference, current) {
                // The load balancer itself shows whether it has this one.
                (Reference::Address(_), Some(_)) => None,
                (Reference::Address(address), None) => {
                    with_address(&self.cloud.client, *address).await?.map(Arc::new)
                }
                (Reference::Id(id), Some(_)) => inventory.get(*id, None).await?,
                (Reference::Id(id), None) => inventory.read(*id).await?,
                (Reference::Name(name), Some(_)) => inventory.named(name, Cloud::few_seconds_ago()).await?,
                (Reference::Name(name), None) => {
                    inventory.search("name", name, |it| it.name == *name).await?.pop()
                }
            };
        }
        Ok(found)
    }
}

/// The name of a Primary IP that a Service gave the load balancer, and that would now be deleted with it.
pub(crate) async fn endangered_primary_ip(
    client: &Client,
    found: &LoadBalancer,
) -> Result<Option<String>, Problem> {
    let families = found.labels.get(HAS_PRIMARY_IP).map(String::as_str).unwrap_or_default();
    for (family, address) in [("ipv4", found.public_net.ipv4.ip), ("ipv6", found.public_net.ipv6.ip)] {
        if let Some(address) = address.filter(|_| families.contains(family))
            && let Some(primary_ip) = with_address(client, address).await?.filter(|it| it.auto_delete)
        {
            return Ok(Some(primary_ip.name));
        }
    }
    Ok(None)
}

/// Nothing says how the filter `ip` wants a /64 spelt, so those are picked from the whole list.
async fn with_address(client: &Client, address: IpAddr) -> Result<Option<PrimaryIp>, Problem> {
    let text = address.to_string();
    let (listed, _) = client.list::<PrimaryIp>(address.is_ipv4().then_some(("ip", &*text))).await?;
    Ok(listed.into_iter().find(|it| it.ip.contains(&address)))
}
