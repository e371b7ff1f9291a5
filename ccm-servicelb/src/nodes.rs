//! A Node's metadata, from what its own agent has written on it.

use std::net::IpAddr;

use ccm_core::{
    Notice, Problem, Read,
    node::{self, Instance, Instances, Lookup},
    text,
};
use k8s_openapi::api::core::v1::{Node, NodeAddress};
use kube::ResourceExt;

use crate::{names::Program, reason};

/// Each key with its address type, in the order of the Node's list, and whether old agents set it as a label.
const SOURCES: [(&str, &str, bool); 5] = [
    ("internal-ip", "InternalIP", true),
    ("external-ip", "ExternalIP", true),
    ("internal-dns", "InternalDNS", false),
    ("external-dns", "ExternalDNS", false),
    ("hostname", "Hostname", true),
];

pub(crate) struct AnnotatedNodes(pub(crate) Program);

impl Instances for AnnotatedNodes {
    /// A kubelet may bring any provider ID; the annotations alone say whose Node it is.
    fn foreign(&self, _: &Node) -> Option<Notice> {
        None
    }

    async fn lookup(&self, node: &Node, _: Read) -> Result<Lookup, Problem> {
        describe(self.0, node)
    }
}

fn describe(program: Program, node: &Node) -> Result<Lookup, Problem> {
    let (mut addresses, mut notices) = (Vec::new(), Vec::new());
    for (name, type_, was_label) in SOURCES {
        let key = program.node_key(name);
        let annotation = node.annotations().get(&key).filter(|value| !value.trim().is_empty());
        let value = annotation.or(node.labels().get(&key).filter(|_| was_label)).map_or("", String::as_str);
        for item in text::list(value) {
            match address(type_, item) {
                Ok(address) => addresses.push(NodeAddress { type_: type_.into(), address }),
                Err(what) => notices.push(Notice::new(
                    reason::INVALID_ANNOTATION,
                    format!("{key} holds {item:?}, which is not {what} and is left out"),
                )),
            }
        }
        // Without its primary address, the rest would replace a working list.
        if addresses.is_empty() {
            let tried = format!("it has no annotation {key}, which {program} sets as it starts");
            return notices
                .pop()
                .map(Problem::Fix)
                .map_or(Ok(Lookup::Unmatched { tried, exhaustive: false }), Err);
        }
    }
    let label = |key: &str| node.labels().get(key).filter(|value| !value.is_empty()).cloned();
    let instance_type = node::INSTANCE_TYPES.into_iter().find_map(label);
    Ok(Lookup::Found(Instance {
        provider_id: format!("{program}://{}", node.name_any()),
        addresses,
        instance_type: Some(instance_type.unwrap_or_else(|| program.to_string())),
        region: label(node::REGION),
        zone: label(node::ZONE),
        notices,
        ..Instance::default()
    }))
}

fn address(type_: &str, item: &str) -> Result<String, &'static str> {
    if type_.ends_with("IP") {
        return item.parse::<IpAddr>().map(|ip| ip.to_string()).map_err(|_| "an IP address");
    }
    let is_name = item.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
    is_name.then(|| item.to_owned()).ok_or("a host name")
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn lookup(annotations: Value, labels: Value) -> Result<Lookup, Problem> {
        let node = json!({ "metadata": { "name": "a", "annotations": annotations, "labels": labels } });
        describe(Program::K3s, &serde_json::from_value(node).unwrap())
    }

    fn found(annotations: Value, labels: Value) -> (String, Vec<String>) {
        let Ok(Lookup::Found(instance)) = lookup(annotations, labels) else { panic!("not found") };
        let addresses: Vec<_> =
            instance.addresses.iter().map(|one| format!("{}={}", one.type_, one.address)).collect();
        (addresses.join(" "), instance.notices.into_iter().map(|notice| notice.message).collect())
    }

    #[test]
    fn an_annotation_wins_over_a_label_and_dns_names_have_no_label() {
        let labels = json!({
            "k3s.io/internal-ip": "10.0.0.9", "k3s.io/external-ip": "192.0.2.9",
            "k3s.io/hostname": "old", "k3s.io/internal-dns": "never",
        });
        let (addresses, _) = found(json!({ "k3s.io/internal-ip": "10.0.0.1" }), labels);
        assert_eq!(addresses, "InternalIP=10.0.0.1 ExternalIP=192.0.2.9 Hostname=old");
    }

    #[test]
    fn items_are_trimmed_and_a_bad_one_is_skipped_by_name() {
        let annotations = json!({ "k3s.io/internal-ip": " 10.0.0.1 ,, eth0,FD00:0::1\n", "k3s.io/external-dns": "a b,c.example" });
        let (addresses, warnings) = found(annotations, json!({}));
        assert_eq!(addresses, "InternalIP=10.0.0.1 InternalIP=fd00::1 ExternalDNS=c.example");
        assert_eq!(
            warnings,
            [
                r#"k3s.io/internal-ip holds "eth0", which is not an IP address and is left out"#,
                r#"k3s.io/external-dns holds "a b", which is not a host name and is left out"#,
            ]
        );
    }

    #[test]
    fn without_an_internal_address_the_node_is_left_alone() {
        let missing = lookup(json!({ "k3s.io/hostname": "a", "rke2.io/internal-ip": "10.0.0.1" }), json!({}));
        assert!(matches!(missing, Ok(Lookup::Unmatched { exhaustive: false, .. })), "{missing:?}");
        let bad = lookup(json!({ "k3s.io/hostname": "a", "k3s.io/internal-ip": "eth0" }), json!({}));
        assert!(matches!(&bad, Err(Problem::Fix(notice)) if notice.message.contains("eth0")), "{bad:?}");
    }
}
