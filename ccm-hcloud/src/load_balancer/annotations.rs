//! Every annotation that is read, with its line in the reference.

use ccm_core::{Annotation, Reference};

pub(super) const PREFIX: &str = "load-balancer.hetzner.cloud/";

#[rustfmt::skip]
pub(super) const WHOLE: &[Annotation] = &[
    Annotation::new("name", "text", "`a` and the Service's UID; kept",
        "Renames, or [adopts](../hcloud.md#whose-load-balancer-it-is)"),
    Annotation::new("group", "a name, or `none`", "",
        "Services with the same name [share a load balancer](../hcloud-groups.md). Only `none` leaves a group"),
    Annotation::new("floating-ip", "`auto`, `none`, or a name, ID or address for each family", "",
        "A [Floating IP](../hcloud-floating-ips.md) in place of a load balancer. Only `none` goes back"),
    Annotation::new("type", "such as `lb21`", "`$TYPE`, `lb11`; kept",
        "Changed in place. Only the annotation makes it smaller. An empty value cancels the variable"),
    Annotation::new("max-type", "such as `lb31`", "",
        "It [grows](../hcloud.md#a-full-load-balancer) up to this type when it is full, and never shrinks. `type` is then the least"),
    Annotation::new("primary-ipv4", "name, ID or address", "`spec.loadBalancerIP`",
        "An existing [Primary IP](../hcloud.md#an-address-that-lasts) to create it on"),
    Annotation::new("primary-ipv6", "name, ID or address", "`spec.loadBalancerIP`", "The same for IPv6"),
    Annotation::new("location", "such as `fsn1`", "`$LOCATION`",
        "This or `network-zone` is needed to create. An empty value cancels the variable"),
    Annotation::new("network-zone", "such as `eu-central`", "`$NETWORK_ZONE`",
        "Counts if there is no location. An empty value cancels the variable"),
    Annotation::new("algorithm-type", "`round_robin`, `least_connections`", "`$ALGORITHM_TYPE`, `round_robin`; kept",
        "How a target is chosen"),
    Annotation::new("node-selector", "label selector", "all", "Which Nodes are targets"),
    Annotation::new("use-private-ip", "boolean", "`$USE_PRIVATE_IP`, false",
        "Reach targets through `HCLOUD_NETWORK`. They switch one at a time"),
    Annotation::new("disable-public-network", "boolean", "`$DISABLE_PUBLIC_NETWORK`, false; kept",
        "Turns the public interface off. Needs `use-private-ip`. Only `false` [turns it on again](../hcloud.md#private-load-balancers)"),
    Annotation::new("private-ipv4", "address", "",
        "Its address in the network. A change detaches and attaches again, which interrupts private targets"),
    Annotation::new("private-subnet-ip-range", "a subnet of the network", "`$PRIVATE_SUBNET_IP_RANGE`",
        "Used when attaching"),
    Annotation::new("disable-private-ingress", "boolean", "`$DISABLE_PRIVATE_INGRESS`, false",
        "Leaves the private address out of the status"),
    Annotation::new("ipv6-disabled", "boolean", "`$DISABLE_IPV6`, false", "Leaves the IPv6 address out of the status"),
    Annotation::new("hostname", "DNS name", "", "The status holds this and no address"),
    Annotation::new("ipv4-rdns", "DNS name", "kept", "Reverse DNS of the IPv4 address"),
    Annotation::new("ipv6-rdns", "DNS name", "kept", "Reverse DNS of the IPv6 address"),
    Annotation::new("labels", "such as `team=a,tier=edge`", "", "Labels on the load balancer"),
    Annotation::new("delete-protection", "boolean", "false; kept", "The load balancer outlives the Service"),
    Annotation::new("certificate-type", "`uploaded`, `managed`", "`uploaded`", "Whether Hetzner issues the certificate"),
    Annotation::new("http-managed-certificate-domains", "list", "", "Required for a managed certificate"),
    Annotation::new("http-managed-certificate-name", "text", "`ccm-managed-certificate-<UID>`",
        "The managed certificate's name"),
    Annotation::new("http-managed-certificate-acme-staging", "boolean", "false", "For Hetzner's own use"),
];

#[rustfmt::skip]
pub(super) const PER_PORT: &[Annotation] = &[
    Annotation::new("protocol", "`tcp`, `http`, `https`", "`tcp`", "The listener's protocol. `https` ends TLS, and sets `ipMode: Proxy`; `tcp` passes it through"),
    Annotation::new("uses-proxyprotocol", "boolean", "`$USES_PROXYPROTOCOL`, false; kept",
        "Sends the PROXY header, and sets `ipMode: Proxy`"),
    Annotation::new("http-certificates", "names or IDs", "kept", "In this order. `https` needs one, or a managed certificate"),
    Annotation::new("http-redirect-http", "boolean", "false; kept",
        "Redirects to HTTPS, in place of the listener on port 80"),
    Annotation::new("http-sticky-sessions", "boolean", "false; kept", "A cookie keeps a client on one target"),
    Annotation::new("http-cookie-name", "text", "`HCLBSTICKY`; kept", "That cookie's name"),
    Annotation::new("http-cookie-lifetime", "30 s to 24 h", "300 s; kept", "That cookie's life"),
    Annotation::new("http-timeout-idle", "30 to 300 s", "50 s; kept", "When an idle connection is closed"),
    Annotation::new("health-check-protocol", "`tcp`, `http`, `https`", "[depends](../hcloud.md#health-checks)",
        "The check's protocol"),
    Annotation::new("health-check-port", "port", "the node port", "Where targets are checked"),
    Annotation::new("health-check-interval", "3 to 60 s", "`$HEALTH_CHECK_INTERVAL`, 15 s; kept",
        "The time between checks"),
    Annotation::new("health-check-timeout", "1 to 60 s", "`$HEALTH_CHECK_TIMEOUT`, 10 s; kept",
        "How long a check may take"),
    Annotation::new("health-check-retries", "1 to 5", "`$HEALTH_CHECK_RETRIES`, 3; kept",
        "Failed checks before a target is out"),
    Annotation::new("health-check-http-domain", "DNS name", "kept", "The `Host` of an HTTP check"),
    Annotation::new("health-check-http-path", "path", "`/`; kept", "The path of an HTTP check"),
    Annotation::new("http-status-codes", "list", "`2??,3??`; kept", "The answers that pass an HTTP check"),
    Annotation::new("health-check-http-validate-certificate", "boolean", "false; kept", "Checks over HTTPS"),
    Annotation::new("health-check-local-traffic", "boolean", "[depends](../hcloud.md#health-checks)",
        "With `externalTrafficPolicy: Local`, checks `healthCheckNodePort`"),
];

/// Early releases of the Go controller wrote these. They are never read.
const RETIRED: [&str; 3] = ["id", "ipv4", "ipv6"];

pub(super) fn names() -> Vec<&'static str> {
    WHOLE.iter().chain(PER_PORT).map(|known| known.name).chain(RETIRED).collect()
}

pub(super) fn is_whole(name: &str) -> bool {
    RETIRED.contains(&name) || WHOLE.iter().any(|known| known.name == name)
}

pub(super) fn is_per_port(name: &str) -> bool {
    PER_PORT.iter().any(|known| known.name == name)
}

pub(crate) fn reference() -> Reference {
    let introduction = format!(
        "All have the prefix `{PREFIX}`. Blanks, quotes and the letter case of keywords do not matter,\n\
         and a bare number is seconds. A bad value or a misspelt name [leaves its setting as it is](../operations.md#mistakes-in-annotations).\n\n\
         `$NAME` stands for the variable `HCLOUD_LOAD_BALANCERS_NAME`, which sets a default for all Services.\n\
         A *kept* setting stays as it is found while neither the annotation nor the variable is set. Removing an\n\
         annotation that we have seen brings back the default, except for `name`, `group`, `floating-ip`, `type`, `http-certificates`\n\
         and `disable-public-network`."
    );
    Reference::default().annotations(&introduction, WHOLE).annotations(
        "These apply to every port. With a suffix, as in `uses-proxyprotocol.22`, they apply to one and win there.",
        PER_PORT,
    )
}
