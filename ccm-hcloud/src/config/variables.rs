//! The variables, as `--help` lists them.

pub(crate) const VARIABLES: &[(&str, &str)] = &[
    ("HCLOUD_TOKEN, HCLOUD_TOKEN_FILE", "The project's API token. Required"),
    ("HCLOUD_NETWORK", "The private network, by name or ID"),
    ("HCLOUD_NETWORK_ROUTES_ENABLED", "Keep routes in that network [default: true]"),
    ("HCLOUD_NETWORK_DISABLE_ATTACHED_CHECK", "Start even if this host is not in that network"),
    ("HCLOUD_INSTANCES_ADDRESS_FAMILY", "The Nodes' ExternalIPs: ipv4, ipv6 or dualstack [default: ipv4]"),
    ("HCLOUD_INSTANCES_ZONE_LABEL_ENABLED", "Give new Nodes zone labels [default: true]"),
    (
        "HCLOUD_SERVER_CACHE_MAX_AGE, HCLOUD_SERVER_CACHE_MODE",
        "How old the list of servers may be [default: 10s]",
    ),
    ("HCLOUD_LOAD_BALANCERS_ENABLED", "Serve Services [default: true]"),
    (
        "HCLOUD_LOAD_BALANCERS_<NAME>",
        "The default of an annotation: TYPE, LOCATION, NETWORK_ZONE, ALGORITHM_TYPE, DISABLE_PUBLIC_NETWORK, \
         DISABLE_PRIVATE_INGRESS, DISABLE_IPV6, USE_PRIVATE_IP, PRIVATE_SUBNET_IP_RANGE, USES_PROXYPROTOCOL, \
         HEALTH_CHECK_INTERVAL, HEALTH_CHECK_TIMEOUT, HEALTH_CHECK_RETRIES",
    ),
    (
        "HCLOUD_METRICS_ENABLED, HCLOUD_METRICS_ADDRESS",
        "Whether and where metrics are served [default: true, :8233]",
    ),
    ("HCLOUD_DEBUG", "Log the bodies of requests and replies"),
    ("ROBOT_ENABLED", "Serve dedicated servers too"),
    ("ROBOT_USER, ROBOT_PASSWORD, ROBOT_USER_FILE, ROBOT_PASSWORD_FILE", "Robot's login"),
    ("ROBOT_PROVIDER_ID_FORMAT", "For new Nodes: hrobot or hcloud-bm [default: hrobot]"),
    ("ROBOT_FORWARD_INTERNAL_IPS", "Keep the InternalIPs that a kubelet reports [default: true]"),
    (
        "ROBOT_CACHE_TIMEOUT, ROBOT_RATE_LIMIT_WAIT_TIME",
        "The life of Robot's list, and the pause at its rate limit [default: 5m]",
    ),
    ("HCLOUD_ENDPOINT, ROBOT_ENDPOINT, HCLOUD_METADATA_ENDPOINT", "Base URLs [default: Hetzner's]"),
];
