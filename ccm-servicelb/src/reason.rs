//! The reasons that this daemon gives beyond the common ones. `docs/warnings.md` is generated from these tables.

pub(crate) use ccm_core::reason::*;

ccm_core::reasons! {
    pub(crate) const;

    "On a Service", "The first eleven also set the condition `LoadBalancerDegraded`, even while other Nodes serve. `S/` \
         is [the prefix of the labels](servicelb.md#services)." {
        HOST_PORT_TAKEN = "HostPortTaken":
            "Another Service or pod [holds the port](servicelb.md#who-gets-a-port). The message names it"
            => "Use another port, another pool, or in direct mode other addresses";
        SYSCTL_FORBIDDEN = "SysctlForbidden":
            "The named kubelets refuse the pods"
            => "Give them `--allowed-unsafe-sysctls`, as the message says";
        POD_SECURITY_FORBIDDEN = "PodSecurityForbidden":
            "Pod Security refuses the pods"
            => "Label the namespace `pod-security.kubernetes.io/enforce=privileged`";
        PODS_REFUSED = "PodsRefused":
            "A quota, a missing priority class or a webhook"
            => "Fix what the message quotes";
        IMAGE_UNAVAILABLE = "ImageUnavailable":
            "The image cannot be pulled"
            => "Check `--svclb-image`";
        PODS_CRASHING = "PodsCrashing":
            "klipper-lb keeps failing"
            => "Read the pods' logs";
        PORT_RESERVED = "PortReserved":
            "The port is [reserved](servicelb.md#who-gets-a-port), so the Service has no address"
            => "Use another port, or change `--reserved-ports`";
        PORT_SHARED = "PortShared":
            "A Service that we cannot withdraw has the same address and port, so **clients may reach either**"
            => "Give one of the two another port";
        FAMILY_NOT_PUBLISHED = "FamilyNotPublished":
            "The [source ranges](servicelb.md#source-ranges) are all of the other IP family"
            => "Add a range of this family, or take it out of `ipFamilies`";
        CLIENT_ADDRESS_LOST = "ClientAddressLost":
            "Policy Local, but the traffic passes through klipper-lb"
            => "Act on the message";
        ADDRESS_LIMIT_REACHED = "AddressLimitReached":
            "In direct mode a Service gets at most 100 addresses"
            => "Choose its Nodes with a pool";
        DIRECT_MODE_UNSUPPORTED = "DirectModeUnsupported":
            "[Direct mode cannot work](servicelb-direct.md#where-it-cannot-work) in this cluster"
            => "Use pods, or change what the message names";
        EXCLUDED_NODE_PUBLISHED = "ExcludedNodePublished":
            "A Node with the exclusion label [stays published](servicelb.md#taking-a-node-out)"
            => "Act on the message. If the Node should serve, remove the label";
        NO_NODE_READY = "NoNodeReady":
            "In direct mode, no selected Node is Ready. The addresses stay"
            => "Fix the Nodes";
        PODS_NOT_READY = "PodsNotReady":
            "No pod is ready yet"
            => "Wait";
        NO_NODE_SELECTED = "NoNodeSelected":
            "No Node is selected, or may run the pods"
            => "Check `S/enablelb`, `S/lbpool` and the Nodes' taints";
        NO_NODE_ADDRESS = "NoNodeAddress":
            "No serving Node has an address of the Service's IP families, or one that it has chosen"
            => "Correct `ipFamilies`, `loadBalancerIP`, `ccm.internal/addresses`, or the Nodes' addresses";
        UNAVAILABLE_LOAD_BALANCER = "UnAvailableLoadBalancer":
            "The Service has lost its last address"
            => "Look up the reason of its condition";
        NO_NODE_PORT = "NoNodePort":
            "Policy Local, but traffic may reach another Node"
            => "Set `allocateLoadBalancerNodePorts: true`";
        INVALID_ANNOTATION:
            "A value is wrong, or a [key is misspelt](servicelb.md#misspelt-keys). The DaemonSet is left as it is, \
             and the status goes on following its pods. On a Node, an address was left out"
            => "Fix what the message names";
        FOREIGN_LOAD_BALANCER:
            "The DaemonSet exists under another `--svclb-namespace` or `--program`, which also holds up \
             deletion"
            => "Pass that one, or delete the DaemonSet";
        TEMPLATE_KEPT = "TemplateKept":
            "The DaemonSet was [taken over](servicelb.md#what-a-takeover-leaves-as-it-is) with an \
             operator's patches"
            => "To drop them, delete it, which restarts its pods";
        POOL_NOT_IN_FORCE = "PoolNotInForce":
            "Its pool label had no effect at the takeover"
            => "Remove the label, and set it again";
        SOURCE_RANGES_IGNORED:
            "klipper-lb before v0.4.0 [cannot filter sources](servicelb.md#source-ranges). A new Service gets no \
             pods; to one that has some, **every client can connect**"
            => "Pass a newer `--svclb-image`, or annotate the Service with `ccm.internal/ignore-source-ranges=true`";
        IMAGE_KEPT = "ImageKept":
            "`--svclb-image` cannot filter the Service's sources, so its pods keep their image"
            => "Pass a newer `--svclb-image`";
        NOT_CONVERGING:
            "An admission policy rewrites the image or the tolerations"
            => "Ask for what it writes, with `--svclb-image` or the annotation";
    }

    "On a server's Node", "" {
        EMBEDDED_CONTROLLER_ACTIVE = "EmbeddedControllerActive",
        EMBEDDED_SWEEP_ACTIVE = "EmbeddedSweepActive",
        SYSCTLS_NOT_ALLOWED = "SysctlsNotAllowed":
            "The server still runs its own controller; deletes our DaemonSets; refuses our pods"
            => "Give it the setting in the message: see [the way in](servicelb.md#the-way-in)";
        WRONG_PROGRAM = "WrongProgram":
            "It runs RKE2 and the daemon expects k3s, or the reverse"
            => "Correct `--program`";
        SETTING_NOT_COPIED = "SettingNotCopied":
            "It has `--rootless` or `--system-default-registry`"
            => "Set `rootless` in `--cloud-config`, or `--svclb-image`";
    }

    "Normal", "" {
        APPLIED_DAEMON_SET = "AppliedDaemonSet",
        DELETED_DAEMON_SET = "DeletedDaemonSet",
        UPDATED_LOAD_BALANCER:
            "The Service's DaemonSet was written or deleted; its addresses have changed"
            => "None";
    }
}
