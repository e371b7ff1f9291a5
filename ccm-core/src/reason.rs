//! The reasons that every daemon can give. `docs/warnings.md` is generated from these tables and each daemon's.

crate::reasons! {
    pub const;

    "Reason", "" {
        SYNC_LOAD_BALANCER_FAILED = "SyncLoadBalancerFailed",
        UPDATE_LOAD_BALANCER_FAILED = "UpdateLoadBalancerFailed",
        DELETE_LOAD_BALANCER_FAILED = "DeleteLoadBalancerFailed":
            "A pass failed: after an edit or at a resync, after a change of Nodes, or with the Service \
             gone"
            => "Act on the message. While the Service exists, its condition has the reason to look up";
        RECONCILING = "Reconciling":
            "Work is under way"
            => "Wait";
        PAUSED = "Paused":
            "The Service has `ccm.internal/paused`"
            => "Remove it";
        INVALID_ANNOTATION = "InvalidAnnotation", INVALID_SERVICE = "InvalidService":
            "A setting cannot be read or honoured. A load balancer that serves keeps that setting as it is, and \
             a new one is not made. The Service can still be deleted"
            => "Fix what the message names";
        SETTING_IGNORED = "SettingIgnored":
            "A field of the spec, an annotation or a label has no effect"
            => "Remove it, or use what the message names";
        NO_POD_ON_SELECTED_NODES = "NoPodOnSelectedNodes":
            "The Service has `ccm.internal/targets: endpoints`, and its endpoints are all on Nodes that it does not \
             select, or on none"
            => "Run its pods on a selected Node, or remove the annotation";
        CLOUD_UNAVAILABLE = "CloudUnavailable",
        KUBERNETES_UNAVAILABLE = "KubernetesUnavailable",
        KUBERNETES_CONFLICT = "KubernetesConflict",
        NOT_LEADER = "NotLeader":
            "A passing fault, which is retried"
            => "If it lasts, check the daemon's connectivity to that API";
        RATE_LIMITED = "RateLimited":
            "The cloud's rate limit is spent"
            => "Wait. If it recurs, find the project's other clients";
        CREDENTIALS_REFUSED = "CredentialsRefused":
            "The cloud does not accept the credential"
            => "Replace it";
        KUBERNETES_REFUSED = "KubernetesRefused", MISSING_RIGHT = "MissingRight":
            "RBAC or an admission policy refuses a request"
            => "Run `plan` as the daemon's account, and grant the permissions that it or the message lists; or \
                exempt the daemon from the policy";
        CLOUD_REFUSED = "CloudRefused":
            "The cloud refuses a step, such as for a quota"
            => "Act on its reason, which the message quotes";
        PROJECT_UNCONFIRMED = "ProjectUnconfirmed":
            "The project shows nothing of this cluster, so [nothing is deleted or \
             replaced](architecture.md#safety-rules)"
            => "Give the daemon a credential of the cluster's project and region. If everything really \
                is gone, [say so](operations.md#after-a-disaster)";
        FOREIGN_ADDRESS = "ForeignAddress":
            "In the condition `LoadBalancerUnconfirmed`: another controller published the Service's \
             address"
            => "None. The condition goes once we publish ours";
        SOURCE_RANGES_IGNORED = "SourceRangesIgnored":
            "The Service's source ranges cannot be enforced. A new Service is not exposed; to one that \
             already serves, **every client can connect**"
            => "Act on the message, or [accept the exposure](operations.md#source-ranges)";
        RIVAL_CONTROLLER = "RivalController":
            "Another controller keeps undoing our write to the Service or Node. The message names its \
             field manager"
            => "Stop it, or [make it leave the field \
                alone](operations.md#another-controller-undoes-our-writes)";
        DRIFT_REPAIRED = "DriftRepaired":
            "A change made elsewhere was undone"
            => "To keep such a change, make it on the Service";
        DRIFT_RECURRING = "DriftRecurring":
            "Another tool keeps undoing a repair"
            => "Stop it, or [make the two agree](install.md#terraform)";
        FOREIGN_LOAD_BALANCER = "ForeignLoadBalancer":
            "The load balancer is, or may be, somebody else's, so it is left alone. The message gives the proof"
            => "Take the step that the message names. Each daemon's table has more";
        LOAD_BALANCER_KEPT = "LoadBalancerKept":
            "A load balancer outlives its Service or stands beside its other one, and may be billed. The \
             message says why"
            => "Delete it by hand if nothing needs it";
        NOT_SERVED = "NotServed":
            "`--service` names a Service that is missing or not ours"
            => "Check its name, type and class";
        NOT_CONVERGING = "NotConverging":
            "A step was accepted and had no effect"
            => "Look for a mutating admission policy. Otherwise report a bug";
        INTERNAL_ERROR = "InternalError":
            "A panic"
            => "Report a bug";
    }

    "Of `LoadBalancerHealthy`", "" {
        NO_HEALTHY_BACKEND = "NoHealthyBackend":
            "No backend of some port passes the health check, so **its clients are not served**"
            => "Act on the [likely cause](operations.md#is-the-site-up) in the message";
        NO_READY_ENDPOINT = "NoReadyEndpoint":
            "The Service has no ready pod. This is a Warning only once it has been healthy"
            => "Check the pods, and the Service's selector and target ports";
        NO_LOCAL_ENDPOINTS = "NoLocalEndpoints":
            "Policy Local, and no Node behind the load balancer has a ready pod. Likewise"
            => "Compare the backends in `status` with `kubectl get pods -o wide`. Move a pod, widen the annotation \
                `node-selector`, or use policy Cluster";
        CHECKS_PENDING = "ChecksPending":
            "The health checks have no result yet"
            => "Wait";
        NOT_CHECKED = "NotChecked":
            "Nothing checks the backends, or the results cannot be read"
            => "On OpenStack, set `enable-health-monitor`. Otherwise see the message";
        HEALTHY = "Healthy":
            "Every port has a healthy backend"
            => "None. The message names any Node that fails";
    }

    "On a Node", "" {
        INSTANCE_NOT_FOUND = "InstanceNotFound":
            "No server matches, or it has no address yet, or the Node is Ready although its server is gone"
            => "Name the Node as its server, or give the kubelet `--provider-id`. If the server is gone or \
                was made again, delete the Node";
        INSTANCE_LOOKUP_FAILED = "InstanceLookupFailed":
            "Several servers have its name"
            => "Rename the others, or give the kubelet `--provider-id`";
        INVALID_NODE_IP = "InvalidNodeIP":
            "The kubelet's `--node-ip` is not the server's"
            => "Correct it";
        UNKNOWN_PROVIDER_ID = "UnknownProviderIDPrefix":
            "Its provider ID is another cloud's or, for a Hetzner target, missing. It is left alone"
            => "None if it is foreign. Otherwise register it anew, with `--cloud-provider=external`. For \
                `k3s://` and `rke2://`, first [switch off the built-in controller](install.md#on-k3s-or-rke2)";
        DELETING_NODE_FAILED = "DeletingNodeFailed":
            "Its server is gone, and Kubernetes did not delete the Node"
            => "As for `KubernetesRefused`";
        FAILED_TO_CREATE_ROUTE = "FailedToCreateRoute":
            "Its route was refused, or it has no address for one"
            => "Act on the message: attach the server to the network, or raise the limit on routes";
        CLUSTER_CIDR_MISCONFIGURED = "ClusterCIDRMisconfigured":
            "Its pod range is outside `--cluster-cidr`, so its route will never be deleted"
            => "Correct that flag";
    }

    "Normal", "" {
        READY = "Ready":
            "The load balancer matches the Service"
            => "None";
        ENSURING_LOAD_BALANCER = "EnsuringLoadBalancer",
        ENSURED_LOAD_BALANCER = "EnsuredLoadBalancer",
        UPDATED_LOAD_BALANCER = "UpdatedLoadBalancer",
        DELETING_LOAD_BALANCER = "DeletingLoadBalancer",
        DELETED_LOAD_BALANCER = "DeletedLoadBalancer":
            "A load balancer is being or has been changed: after an edit, after a change of Nodes, or \
             for its deletion"
            => "None";
        ADDRESSES_CHANGED = "AddressesChanged":
            "One of the Service's addresses has given way to another. On MicroShift, also that addresses were \
             published or withdrawn"
            => "Update the DNS records that name the old address";
        SYNCED = "Synced", DELETING_NODE = "DeletingNode":
            "A Node was initialised; a Node was deleted, since its server is gone"
            => "None";
    }
}
