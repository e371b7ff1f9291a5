//! The reasons that this daemon gives beyond the common ones. `docs/warnings.md` is generated from these tables.

pub(crate) use ccm_core::reason::*;

ccm_core::reasons! {
    pub(crate) const;

    "Anywhere", "" {
        QUOTA_EXCEEDED = "QuotaExceeded":
            "A quota or a subnet is full"
            => "Free something, or have the quota raised";
        SERVICE_NOT_IN_CATALOG = "ServiceNotInCatalog":
            "Keystone lists no endpoint of a service"
            => "Check `region` and `os-endpoint-type`";
        INVALID_CONFIGURATION = "InvalidConfiguration":
            "The files could not be used at the start, or `internal-network-name` is no network of a Node's server"
            => "Fix what the message names";
        OTHER_REGION = "OtherRegion":
            "A Node's provider ID or label names another region, so it is kept"
            => "Check `region`. If its server is gone, delete the Node";
        ROUTER_UNUSABLE = "RouterUnusable":
            "The router is missing, or Neutron lacks the `extraroute` extension"
            => "Correct `router-id`, or remove it";
        ROUTER_UNCONFIRMED = "RouterUnconfirmed":
            "No Node is behind the router, so no route is deleted"
            => "Check `router-id`";
    }

    "On any load balancer", "" {
        OCTAVIA_TOO_OLD = "OctaviaTooOld":
            "Octavia's API is older than 2.5"
            => "Have it upgraded";
        LOAD_BALANCER_IN_ERROR = "LoadBalancerInError":
            "It is in `ERROR`. One that never served is made again; any other is kept"
            => "Ask the cloud's operator for a failover, or replace it as the message says";
        LOAD_BALANCER_STUCK = "LoadBalancerStuck":
            "It has been pending for 15 minutes"
            => "Ask the cloud's operator to reset it";
        LOAD_BALANCER_DISABLED = "LoadBalancerDisabled":
            "Somebody disabled it"
            => "`openstack loadbalancer set --enable ID`";
        MEMBER_IN_ERROR = "MemberInError":
            "A member is in `ERROR`"
            => "Delete the member; it is added again";
        SHARED_POOL = "SharedPool":
            "Two ports share a pool, so they are left alone"
            => "Give each listener a pool of its own";
        UNSAFE_ON_OVN = "UnsafeOnOvn":
            "The change [could leave it pending for good](openstack-services.md#the-ovn-provider)"
            => "Undo the change, or give the new port a load balancer of its own";
        LOAD_BALANCER_NOT_FOUND = "LoadBalancerNotFound":
            "`load-balancer-id`, or the section's `id`, names none of the project"
            => "Correct it, or remove it to get a new one";
        NAME_IN_USE = "NameInUse":
            "Several match, or another section has it"
            => "Name the right one with `load-balancer-id` or `id`";
        FOREIGN_LOAD_BALANCER:
            "It may be somebody else's, or was renamed by hand, so it is left alone"
            => "Adopt it for [a Service](openstack-services.md#whose-load-balancer-it-is) or [a \
                section](openstack-node-load-balancer.md#adoption); or rename it, or ask for another, as \
                the message says";
        SUBNET_AMBIGUOUS = "SubnetAmbiguous":
            "Several subnets have a port at a Node's address"
            => "Set `subnet-id`";
        NO_NODE_SELECTED = "NoNodeSelected":
            "No Node can be a member. Existing members stay"
            => "Check the selectors, and the Nodes' addresses";
        FLOATING_IP_UNAVAILABLE = "FloatingIPUnavailable":
            "The address is taken or on another network, or no network or subnet can be chosen"
            => "Detach it or ask for another; or set `floating-network-id`";
        LOAD_BALANCER_FORCED_INTERNAL = "LoadBalancerForcedInternal":
            "The cloud has no external network, so the VIP is the address"
            => "Make it internal, as the message says";
    }

    "On a Service", "Annotations here have the prefix `loadbalancer.openstack.org/`." {
        DISABLED = "Disabled":
            "`cloud.conf` now says `enabled = false`"
            => "Turn it on again";
        LOAD_BALANCER_NOT_SHARED = "LoadBalancerNotShared":
            "It may not join, or change the exposure of, a [shared load \
             balancer](openstack-services.md#sharing)"
            => "Fix what the message names, or give it one of its own";
        PORT_IN_USE = "PortInUse":
            "Somebody else's listener has the port"
            => "Use another port, or delete that listener";
        NO_NODE_PORT = "NoNodePort":
            "A port has no node port, so its pool is empty"
            => "Set `allocateLoadBalancerNodePorts: true`";
        UNSUPPORTED_BY_PROVIDER = "UnsupportedByProvider",
        LOAD_BALANCER_AVAILABILITY_ZONES_IGNORED = "LoadBalancerAvailabilityZonesIgnored",
        LOAD_BALANCER_LB_METHOD_UNKNOWN = "LoadBalancerLbMethodUnknown",
        UNKNOWN_ANNOTATION = "UnknownAnnotation":
            "The provider, Octavia's version or the daemon does not know the setting"
            => "Correct or remove it";
        LOAD_BALANCER_SOURCE_RANGES_IGNORED = "LoadBalancerSourceRangesIgnored":
            "The ranges [cannot be enforced](openstack-services.md#who-can-connect), so a new Service is not exposed \
             and **one that serves is open to everybody**. Or some ranges are of the other IP family"
            => "Do what the message says, or set `ccm.internal/ignore-source-ranges: \"true\"`. Remove ranges of \
                the other family";
        LOAD_BALANCER_UNMONITORED = "LoadBalancerUnmonitored":
            "Policy Local with no monitor loses traffic"
            => "Remove `enable-health-monitor: \"false\"`";
        FLOATING_IP_KEPT = "FloatingIPKept":
            "An internal Service is **exposed** by a floating IP that it had when we took over"
            => "Detach the floating IP, unless you want it";
        LOAD_BALANCER_KEPT_INTERNAL = "LoadBalancerKeptInternal":
            "The Service was internal and no longer says so. It gets no floating IP"
            => "Set the internal annotation to `\"false\"` for a floating IP, or back to `\"true\"`";
        SOURCE_RANGES_KEPT = "SourceRangesKept":
            "The Service has lost its source ranges, and the earlier ones stay in force"
            => "State them again, or state `0.0.0.0/0` to admit everybody";
        SETTING_NOT_APPLIED = "SettingNotApplied":
            "The Go controller had [not applied a setting](openstack-services.md#settings-that-occm-never-applied), \
             and the takeover has not either"
            => "Change the setting and then change it back, as the message says";
        LOAD_BALANCER_IP_IGNORED = "LoadBalancerIPIgnored":
            "`spec.loadBalancerIP` is not its address"
            => "Set it to the address. To move a floating IP, change it on the Service that owns the \
                load balancer";
        LOAD_BALANCER_EXTERNAL_NETWORK_SEARCH_FAILED = "LoadBalancerExternalNetworkSearchFailed":
            "External networks cannot be listed"
            => "Set `floating-network-id`";
        LOAD_BALANCER_SINGLE_STACK = "LoadBalancerSingleStack":
            "Only the first IP family is served"
            => "Make the Service single-stack, or create it again where the message's terms are met";
        LOAD_BALANCER_FLOATING_IP_SKIPPED = "LoadBalancerFloatingIPSkipped":
            "An IPv6 load balancer gets no floating IP"
            => "None: the VIP is the address";
        LOAD_BALANCER_RENAME = "LoadBalancerRename":
            "It was renamed for a new `--cluster-name`"
            => "None, unless the flag was lost";
    }

    "On that Service", "Warnings about [the edge and master nodes' load \
         balancer](openstack-node-load-balancer.md#watching-it) are on the Service `default/kubernetes`." {
        PAUSED:
            "The section has `paused = true`"
            => "Remove it";
        NO_MACHINE = "NoMachine":
            "From `bootstrap` only: a `--master` or `--edge` names no usable server"
            => "Correct the name, or give the server's address";
        NO_READY_MASTER = "NoReadyMaster":
            "No master is Ready, so the API pools lose no member"
            => "Check the masters, and `master-selector`";
        EDGE_SELECTOR_NEEDED = "EdgeSelectorNeeded":
            "Adoption would replace every member of an ingress pool"
            => "Label those Nodes, or set `edge-selector`";
        FOREIGN_LISTENERS = "ForeignListeners":
            "A port's members listen on another port"
            => "Take the port out of the section, or delete those members";
        API_PORT_KEPT = "ApiPortKept":
            "A port has left `api-ports`, and still serves"
            => "Delete its listener once no kubeconfig names it";
        MONITOR_UNSUPPORTED = "MonitorUnsupported":
            "`ovn` can check only by TCP"
            => "Remove `api-monitor = readyz`";
    }

    "Normal, on a Service", "" {
        FLOATING_IP_RETAINED = "FloatingIPRetained":
            "A floating IP stays allocated because of `keep-floatingip`, and now has the cluster mark"
            => "None. Release it when you no longer need it";
    }

    "Normal, on a Node", "" {
        ADDED_TO_LOAD_BALANCER = "AddedToLoadBalancer",
        REMOVED_FROM_LOAD_BALANCER = "RemovedFromLoadBalancer":
            "The Node has joined or left a pool of the edge and master nodes' load balancer"
            => "None";
    }
}
