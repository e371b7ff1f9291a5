//! The reasons that this daemon gives beyond the common ones. `docs/warnings.md` is generated from these tables.

pub(crate) use ccm_core::reason::*;

ccm_core::reasons! {
    pub(crate) const;

    "On a Service", "Annotations here have the prefix `load-balancer.hetzner.cloud/`." {
        NO_TARGETS = "NoTargets", UNAVAILABLE_LOAD_BALANCER = "UnAvailableLoadBalancer":
            "No Node can be a target. Existing targets stay"
            => "See the Nodes' Warnings, and [which Nodes get traffic](operations.md#nodes)";
        NO_NODE_SELECTED = "NoNodeSelected":
            "`node-selector` matches no Node. The targets stay"
            => "Correct it, or label the Nodes";
        MAX_TARGETS_REACHED = "MaxTargetsReached":
            "The load balancer is full, so Nodes are left out. Those with a pod come first"
            => "Choose a larger `type` or `max-type`, or fewer Nodes with `node-selector`";
        NAME_IN_USE = "NameInUse":
            "The load balancer's or certificate's name is somebody else's"
            => "Choose another `name` or `http-managed-certificate-name`. To share a load balancer, use `group`";
        PORT_CONFLICT = "PortConflict":
            "Another member of the [group](hcloud-groups.md) holds the port. The message names it"
            => "Use another port, or another `group`";
        GROUP_IS_PUBLIC = "GroupIsPublic":
            "The Service is to be private, so it gets no listener on its group's public load balancer"
            => "Choose another `group`, or make every member private";
        GROUP_DISAGREES = "GroupDisagrees":
            "Another member gives a setting of the whole load balancer another value, so this one is not applied"
            => "Give both the same value, or remove one";
        ADDRESS_UNAVAILABLE = "AddressUnavailable":
            "The [Primary IP](hcloud.md#an-address-that-lasts) or [Floating IP](hcloud-floating-ips.md#use-an-existing-address) \
             cannot be had, and the Service gets no other; or the Primary IP would be deleted with the load balancer"
            => "Act on the message";
        NO_CANDIDATE = "NoCandidate":
            "No Node [can take the Floating IP](hcloud-floating-ips.md#which-node-holds-the-address), so it is not made, or \
             stays where it is"
            => "Act on the message, which names what the Nodes lack";
        NO_COMMON_NODE = "NoCommonNode":
            "No Node serves every member of the Floating IP's group, and the holder does not serve this one"
            => "Run the members' pods on a common Node, or use policy Cluster";
        PROBES_UNANSWERED = "ProbesUnanswered":
            "The holder of the Floating IP does not answer probes, and too few other Nodes do to call it dead. A failover \
             waits for NotReady"
            => "Let the daemon's Nodes reach the port that the message names, or set `--floating-ip-probe-port`";
        MOVES_DAMPED = "MovesDamped":
            "The Floating IP has moved often, so the next move waits for up to a minute"
            => "Find out why its holders keep failing: the Events `FloatingIPMoved` give each cause";
        FLOATING_IP_MOVED = "FloatingIPMoved":
            "The Floating IP went to another Node, which cut its connections. This Event is no Warning, and gives the cause"
            => "None";
        FAMILY_NOT_PUBLISHED = "FamilyNotPublished":
            "The Service has no Floating IP of one of its families, since its source ranges or its annotation name none"
            => "Add a range or an address of that family, or make the Service single-stack";
        PUBLISHED = "Published":
            "The reason of the condition `FloatingIP`, whose message says which Node has each address"
            => "None";
        LOAD_BALANCER_GROWN = "LoadBalancerGrown":
            "It ran out of listeners or targets, and `max-type` allowed a larger type. This Event is no Warning, and gives \
             the new price"
            => "None";
        FOREIGN_LOAD_BALANCER:
            "The load balancer with that name, or even with the Service's UID, is another cluster's or Cluster API's. The \
             message says what shows it"
            => "Choose another `name`, or [take it over](hcloud.md#whose-load-balancer-it-is)";
        AMBIGUOUS_LOAD_BALANCER = "AmbiguousLoadBalancer":
            "Several have its label `hcloud-ccm/service-uid`"
            => "Remove the label from all but one";
        FOREIGN_LISTENERS = "ForeignListeners":
            "It has listeners that the Service never declared, so it [outlives the \
             Service](hcloud.md#whose-load-balancer-it-is)"
            => "None if that is meant. Otherwise delete them";
        LOCATION_MISMATCH = "LocationMismatch":
            "A load balancer cannot move"
            => "Restore the setting, or create the Service again, which changes its address";
        LOAD_BALANCER_TYPE_UNCONFIGURED = "LoadBalancerTypeUnconfigured",
        LOAD_BALANCER_TYPE_DEPRECATED = "LoadBalancerTypeDeprecated":
            "It was created with no type given; its type is being withdrawn"
            => "Set `type`";
        UNKNOWN_ANNOTATION = "UnknownAnnotation", ANNOTATION_IGNORED = "AnnotationIgnored":
            "An annotation has no effect"
            => "Correct or remove it";
        SOURCE_RANGES_IGNORED:
            "Hetzner cannot filter by source. A new Service gets no public load balancer; to one that exists, **every \
             client that reaches it can connect**"
            => "Use a [Floating IP](hcloud-floating-ips.md) or a [private load balancer](hcloud.md#source-ranges), or filter in the cluster and accept the exposure";
        LOAD_BALANCER_STAYS_PRIVATE = "LoadBalancerStaysPrivate":
            "It has no public interface, and neither an annotation nor a variable asks for that any more"
            => "Set `disable-public-network` to `true` or `false`";
        UNSUPPORTED_PROTOCOL_CONFIGURED = "UnsupportedProtocolConfigured":
            "A port that is not TCP is skipped"
            => "Use a [Floating IP](hcloud-floating-ips.md), which carries UDP";
        NETWORK_NOT_CONFIGURED = "NetworkNotConfigured":
            "It is or was attached to a network, and `HCLOUD_NETWORK` is not set"
            => "Set that, or detach it by hand";
        CERTIFICATE_PENDING = "CertificatePending":
            "The managed certificate is being issued"
            => "Wait";
        CERTIFICATE_FAILED = "CertificateFailed":
            "Hetzner did not issue it. It is tried again every 30 minutes"
            => "Fix what the message quotes, and delete the certificate to try at once";
        CERTIFICATE_RENEWAL_FAILED = "CertificateRenewalFailed":
            "Hetzner cannot renew a certificate that serves, so **it will expire**"
            => "Fix what the message quotes, and run `hcloud certificate retry`";
        CERTIFICATE_KEPT = "CertificateKept":
            "A managed certificate [outlives its Service](hcloud.md#managed-certificates). This Event is no Warning"
            => "Delete it by hand if nothing needs it";
        CERTIFICATE_DOMAINS_DIFFER = "CertificateDomainsDiffer":
            "The domains were changed under hccm, which never applied that"
            => "Change `http-managed-certificate-domains` once more";
        INTERNAL_IP_NOT_CONFIGURED = "InternalIPNotConfigured":
            "A Robot Node has no InternalIP, so its public address is the target"
            => "Give its kubelet `--node-ip`";
    }

    "On a Node", "" {
        TARGET_REFUSED = "TargetRefused":
            "Hetzner does not take it as a target. The other Nodes are not held up"
            => "Act on the message: a private target must be in `HCLOUD_NETWORK`";
        SERVER_NOT_FOUND = "ServerNotFound":
            "Its server is not in the project, or Robot does not give its address"
            => "Check the credentials, or delete the Node";
        INVALID_PROVIDER_ID = "InvalidProviderID":
            "Its provider ID has no server number, so it is left alone"
            => "Delete the Node, and register it with the right one";
        ROBOT_DISABLED = "RobotDisabled", ROBOT_CREDENTIALS_MISSING = "RobotCredentialsMissing":
            "It is a dedicated server that cannot be looked up, so it is left alone"
            => "Set `ROBOT_ENABLED=true`; `ROBOT_USER` and `ROBOT_PASSWORD`";
        POSSIBLE_NODE_DELETION = "PossibleNodeDeletion":
            "Its Robot server was renamed, so **it is deleted when not Ready**"
            => "To keep it, give the server its name back";
        MISCONFIGURED_INTERNAL_IP = "MisconfiguredInternalIP":
            "A Robot Node's InternalIP is its public address, or of a family that is left out"
            => "Correct the kubelet's `--node-ip`";
        IGNORED_EXTERNAL_IPV6 = "IgnoredExternalIPv6", INVALID_EXTERNAL_IPV6 = "InvalidExternalIPv6":
            "Its annotation `instance.hetzner.cloud/external-ipv6` has no effect, or is no address"
            => "Turn on IPv6 in `HCLOUD_INSTANCES_ADDRESS_FAMILY`; correct it";
        PROVIDER_ID_FORMAT_DIFFERS = "ProviderIDFormatDiffers":
            "New Robot Nodes would get another form of provider ID"
            => "Set `ROBOT_PROVIDER_ID_FORMAT` as the message says";
    }

    "At the start", "" {
        NETWORK_NOT_FOUND = "NetworkNotFound":
            "The token's project has no such network"
            => "Correct `HCLOUD_NETWORK` or the token";
        NETWORK_NOT_ATTACHED = "NetworkNotAttached":
            "This host is not in that network, or cannot tell"
            => "Attach it. On a dedicated server, set `HCLOUD_NETWORK_DISABLE_ATTACHED_CHECK=true`";
    }
}
