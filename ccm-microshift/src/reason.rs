//! The reasons that this daemon gives beyond the common ones. `docs/warnings.md` is generated from these tables.

pub(crate) use ccm_core::reason::*;

ccm_core::reasons! {
    pub(crate) const;

    "On a Service", "" {
        PORT_CONFLICT = "PortConflict":
            "A port is [held](microshift.md#who-gets-a-port). The message names each holder, and the \
             condition `LoadBalancerPortsError` is True with the same text"
            => "Use another port, or free that one";
        ADDRESS_MISSING = "AddressMissing":
            "The host lacks the address or the family. One that has left the host stays published until \
             there is a new one"
            => "Add the address, or correct `loadBalancerIP`, `ipFamilies` or, for the router, \
                `ingress.listenAddress`";
        ADDRESS_CHOICE_IGNORED = "AddressChoiceIgnored":
            "It is on the node IP, where MicroShift's controller puts it"
            => "After a takeover, edit `ipFamilies` or `loadBalancerIP`. Beside that controller, [use a \
                class](microshift.md#which-mode)";
        SOURCE_RANGES_NOT_ENFORCED = "SourceRangesNotEnforced":
            "OVN-Kubernetes [enforces no source range](microshift.md#source-ranges). We publish no new Service that \
             has one; to one that is published, **every client can connect**"
            => "Use type ClusterIP, or annotate the Service with `ccm.internal/ignore-source-ranges=true`";
        NODE_ADDRESS_UNKNOWN = "NodeAddressUnknown":
            "Neither the configuration nor the Node gives the node IP. No address is changed"
            => "If it lasts, set `node.nodeIP` or `node.hostnameOverride`";
        HOST_UNREADABLE = "HostUnreadable":
            "`/proc/net` or netlink cannot be read"
            => "Give the daemon [what it needs of the host](microshift.md#running-it)";
        OVN_PENDING = "OvnPending":
            "OVN does not forward the address yet"
            => "If it lasts, read the log of OVN-Kubernetes";
        OVN_UNCONFIRMED = "OvnUnconfirmed":
            "The northbound database is out of reach"
            => "Check `--ovn-nb`";
    }
}
