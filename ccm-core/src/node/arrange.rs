//! From the cloud's addresses of a server to the list in its Node's status.

use std::net::IpAddr;

use k8s_openapi::api::core::v1::{Node, NodeAddress};
use kube::ResourceExt;

use crate::{Problem, reason, service::Family, text};

/// The kubelet's `--node-ip`.
const PROVIDED_IP: &str = "alpha.kubernetes.io/provided-node-ip";

/// Those of the kubelet's `--node-ip` addresses that can be read.
pub fn provided_ips(node: &Node) -> impl Iterator<Item = IpAddr> {
    node.annotations()
        .get(PROVIDED_IP)
        .into_iter()
        .flat_map(|list| text::list(list))
        .filter_map(|ip| ip.parse().ok())
}

/// The list that the Node should have. The addresses that the kubelet was told to use come first, and hide the
/// others of their type and family.
pub(super) fn arrange(node: &Node, from_cloud: &[NodeAddress]) -> Result<Vec<NodeAddress>, Problem> {
    let current = super::addresses(node);
    if from_cloud.is_empty() {
        return Ok(current.to_vec());
    }
    let provided = node.annotations().get(PROVIDED_IP).map_or("", String::as_str);
    let invalid = |why: String| {
        Problem::fix(
            reason::INVALID_NODE_IP,
            format!("{PROVIDED_IP} (the kubelet's --node-ip) is {provided:?}: {why}"),
        )
    };
    let ips: Vec<IpAddr> = match text::list(provided).map(str::parse).collect::<Result<Vec<IpAddr>, _>>() {
        Ok(ips) if ips.len() < 2 || (ips.len() == 2 && ips[0].is_ipv4() != ips[1].is_ipv4()) => ips,
        _ => return Err(invalid("must be one IP address, or one of each family".into())),
    };

    let mut chosen: Vec<&NodeAddress> = Vec::new();
    for ip in ips {
        let before = chosen.len();
        chosen.extend(from_cloud.iter().filter(|address| address.address.parse() == Ok(ip)));
        if chosen.len() == before {
            let known = from_cloud.iter().filter(|address| address.type_.ends_with("IP"));
            let known: Vec<_> = known.map(|address| address.address.as_str()).collect();
            return Err(invalid(format!("{ip} is not among the server's addresses ({})", known.join(", "))));
        }
    }
    let kind = |it: &NodeAddress| (it.type_.clone(), it.address.parse().ok().map(Family::of));
    let others =
        from_cloud.iter().filter(|address| chosen.iter().all(|chosen| kind(chosen) != kind(address)));
    let is_hostname = |address: &&NodeAddress| address.type_ == "Hostname";
    let hostname =
        current.iter().find(is_hostname).filter(|_| !from_cloud.iter().any(|address| is_hostname(&address)));

    let mut arranged = Vec::new();
    for address in chosen.iter().copied().chain(others).chain(hostname) {
        // The API server refuses an address that is listed twice.
        if !arranged.contains(address) {
            arranged.push(address.clone());
        }
    }
    Ok(arranged)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn list(text: &str) -> Vec<NodeAddress> {
        let entries = text.split_whitespace().map(|entry| entry.split_once('=').unwrap());
        entries.map(|(type_, address)| NodeAddress { type_: type_.into(), address: address.into() }).collect()
    }

    fn arranged(provided: &str, from_cloud: &str) -> Result<Vec<NodeAddress>, Problem> {
        let node = json!({
            "metadata": { "annotations": { PROVIDED_IP: provided } },
            "status": { "addresses": list("InternalIP=10.9.9.9 Hostname=old") },
        });
        arrange(&serde_json::from_value(node).unwrap(), &list(from_cloud))
    }

    #[test]
    fn provided_addresses_lead_and_hide_others_of_their_type_and_family() {
        let cloud =
            "Hostname=a ExternalIP=192.0.2.1 ExternalIP=2001:db8::1 InternalIP=10.0.0.1 InternalIP=10.0.0.2";
        let cases = [
            ("", cloud),
            ("10.0.0.2", "InternalIP=10.0.0.2 Hostname=a ExternalIP=192.0.2.1 ExternalIP=2001:db8::1"),
            (
                "2001:DB8:0::1, 10.0.0.1",
                "ExternalIP=2001:db8::1 InternalIP=10.0.0.1 Hostname=a ExternalIP=192.0.2.1",
            ),
        ];
        for (provided, expected) in cases {
            assert_eq!(arranged(provided, cloud), Ok(list(expected)), "{provided}");
        }
    }

    #[test]
    fn what_the_cloud_does_not_say_is_kept() {
        assert_eq!(arranged("", ""), Ok(list("InternalIP=10.9.9.9 Hostname=old")));
        assert_eq!(
            arranged("", "InternalIP=10.0.0.1 InternalIP=10.0.0.1"),
            Ok(list("InternalIP=10.0.0.1 Hostname=old"))
        );
    }

    #[test]
    fn a_provided_address_must_be_well_formed_and_the_servers() {
        let message =
            |provided| arranged(provided, "InternalIP=10.0.0.1 InternalIP=10.0.0.2").unwrap_err().to_string();
        assert!(
            message("10.0.0.3")
                .ends_with("10.0.0.3 is not among the server's addresses (10.0.0.1, 10.0.0.2)")
        );
        assert!(message("10.0.0.1,10.0.0.2").ends_with("one of each family"));
        assert!(message("eth0").ends_with("one of each family"));
    }
}
