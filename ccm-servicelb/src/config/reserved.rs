//! `--reserved-ports`: the ports that no Service may gain.

use std::str::FromStr;

use ccm_core::{
    ports::{Port, Protocol},
    text,
};

use super::Mode;
use crate::names::Program;

/// SSH, BGP, etcd, the API server, RKE2's supervisor, the kubelet and kube-proxy. The chart has the same lists.
const DEFAULT_TCP: [u16; 8] = [22, 179, 2379, 2380, 6443, 9345, 10250, 10256];
/// VXLAN and WireGuard, which carry the pod network.
const DEFAULT_UDP: [u16; 4] = [4789, 8472, 51820, 51821];
/// RKE2's ingress holds these as host ports. The scheduler keeps pods off them, but direct mode has no pod.
const RKE2_INGRESS: [u16; 2] = [80, 443];

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ReservedPorts {
    has_defaults: bool,
    has_node_ports: bool,
    listed: Vec<Port>,
}

impl ReservedPorts {
    pub(crate) fn contains(&self, port: Port, program: Program, mode: Mode) -> bool {
        let is_default = match port.protocol {
            Protocol::Tcp if RKE2_INGRESS.contains(&port.number) => {
                (program, mode) == (Program::Rke2, Mode::Direct)
            }
            Protocol::Tcp => DEFAULT_TCP.contains(&port.number),
            Protocol::Udp => DEFAULT_UDP.contains(&port.number),
            Protocol::Sctp => false,
        };
        (self.has_defaults && is_default) || self.listed.contains(&port)
    }

    /// Whether the node ports that Services hold are reserved.
    pub(crate) fn has_node_ports(&self) -> bool {
        self.has_defaults || self.has_node_ports
    }
}

impl Default for ReservedPorts {
    fn default() -> Self {
        Self { has_defaults: true, has_node_ports: false, listed: Vec::new() }
    }
}

impl FromStr for ReservedPorts {
    type Err = String;

    fn from_str(list: &str) -> Result<Self, String> {
        // Charts render an unset value as an empty one, which must not lift the protection.
        let mut reserved = Self { has_defaults: text::list(list).next().is_none(), ..Self::default() };
        for item in text::list(list) {
            match item.to_lowercase().as_str() {
                "default" => reserved.has_defaults = true,
                "node-ports" => reserved.has_node_ports = true,
                "none" => {}
                port => {
                    let (number, protocol) = port.split_once('/').unwrap_or((port, "tcp"));
                    let port = number.parse().ok().and_then(|number| Port::new(number, Some(protocol)));
                    reserved.listed.push(port.ok_or_else(|| {
                        format!(
                            "{item:?} must be a port such as 22 or 53/UDP, or default, node-ports or none"
                        )
                    })?);
                }
            }
        }
        Ok(reserved)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reserves(list: &str, program: Program, mode: Mode) -> Vec<&'static str> {
        let reserved: ReservedPorts = list.parse().unwrap();
        let ports = ["22/TCP", "22/UDP", "53/UDP", "443/TCP", "2222/TCP", "8472/UDP"].into_iter();
        let ports = ports.filter(|port| reserved.contains(port.parse().unwrap(), program, mode));
        ports.chain(reserved.has_node_ports().then_some("node ports")).collect()
    }

    #[test]
    fn a_list_replaces_the_default_unless_it_names_it() {
        let cases: [(&str, &[&str]); 5] = [
            ("", &["22/TCP", "8472/UDP", "node ports"]),
            (" Default , 2222\r\n", &["22/TCP", "2222/TCP", "8472/UDP", "node ports"]),
            ("\"53/udp,2222/TCP\"", &["53/UDP", "2222/TCP"]),
            ("22,node-ports", &["22/TCP", "node ports"]),
            ("none", &[]),
        ];
        for (list, expected) in cases {
            assert_eq!(reserves(list, Program::K3s, Mode::Direct), expected, "{list}");
        }
        for list in ["ssh", "0", "70000", "22/icmp", "20-25", "22 23"] {
            assert!(list.parse::<ReservedPorts>().is_err_and(|why| why.contains(list)), "{list}");
        }
    }

    #[test]
    fn the_ports_of_rke2s_ingress_are_reserved_only_where_no_scheduler_guards_them() {
        assert!(reserves("default", Program::Rke2, Mode::Direct).contains(&"443/TCP"));
        assert!(!reserves("default", Program::Rke2, Mode::Pods).contains(&"443/TCP"));
    }
}
