# Where hcloud-cloud-controller-manager's chart has a value of the same name, it means the same here.
# Helm drops the default of a key that you leave empty, and may then call it missing: leave the key out instead.

# Required: hcloud, openstack, servicelb or microshift.
provider: ""

# The name of every object. Default: ccm-PROVIDER.
nameOverride: ""

image:
  # Put before the default repository, such as registry.example.com/platform.
  registry: ""
  # The whole name, registry included. Default: ccm-PROVIDER.
  repository: ""
  # Default: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  # Such as [{name: registry-login}].
  pullSecrets: []

# The daemon's flags, without their dashes: {cluster-name: prod, leader-elect: true}. "" passes a switch with no value.
# Permissions follow the flags: a controller that `controllers` leaves out gets none.
# Defaults: `secure-port: 0`, and for servicelb `controllers: service`.
args: {}

# The daemon's variables: {NAME: {value: text}} or {NAME: {valueFrom: ...}}.
env: {}

# A Secret that you create in the release's namespace. The chart holds no credential.
secret:
  # Default: hcloud, with the keys token and optionally network, robot-user and robot-password;
  # the token is mounted as a file, so that a new one needs no restart;
  # for openstack, cloud-config, whose keys become the files in /etc/config.
  name: ""
  # For openstack: the key that holds cloud.conf.
  key: cloud.conf

# Pod routes, for hcloud and openstack. For hcloud also private addresses, and the host's network.
networking:
  enabled: false
  clusterCIDR: 10.244.0.0/16
  # HCLOUD_NETWORK, in the form of an `env` entry. Default: the Secret's key network.
  network: {}

robot:
  # For hcloud: serve dedicated servers too.
  enabled: false

# For hcloud: Services with load-balancer.hetzner.cloud/floating-ip.
floatingIPs:
  # Lets the daemon watch EndpointSlices, and the pods of the release's namespace if there is an agent.
  enabled: false
  # A DaemonSet that makes each cloud Node accept the addresses. Only a Node with a ready agent is given one.
  # It runs on the host's network, as root with NET_ADMIN, so the namespace must admit privileged pods.
  agent:
    # Turn it off if the hosts configure the addresses themselves.
    enabled: true
    # Where it answers ARP and NDP. Default: the interface of the default route.
    interface: ""
    # For its probes, on the Node's 127.0.0.1.
    healthPort: 8237
    priorityClassName: system-node-critical
    nodeSelector: {}
    # Every taint, so that the agent stays while its Node is drained.
    tolerations:
      - operator: Exists
    # Default: every Node but Robot servers.
    affinity: {}
    # Traffic flows on while an agent restarts.
    updateStrategy:
      type: RollingUpdate
      rollingUpdate:
        maxUnavailable: 1
    resources:
      requests:
        cpu: 5m
        memory: 16Mi
    podSecurityContext:
      # Kubernetes gives an added capability to root alone.
      runAsUser: 0
      runAsGroup: 65532
      seccompProfile:
        type: RuntimeDefault
    securityContext:
      readOnlyRootFilesystem: true
      allowPrivilegeEscalation: false
      capabilities:
        drop: [ALL]
        add: [NET_ADMIN]
    podLabels: {}
    podAnnotations: {}

# Render a Job that runs `plan` with these values, in place of the daemon.
plan:
  enabled: false
  # The ServiceAccount that it borrows. Default: for hcloud, `nameOverride` or hcloud-cloud-controller-manager;
  # for openstack, cloud-controller-manager; for the others, one of its own.
  serviceAccount: ""

# Deployment or DaemonSet.
kind: Deployment
# Default: 2, and 1 for microshift. On the host's network each needs a Node of its own.
replicaCount: null
# Default: one pod at a time, stopped before its successor starts.
strategy: {}
podDisruptionBudget:
  # Applies to a Deployment of several replicas.
  enabled: true
  maxUnavailable: 1

monitoring:
  # Serve /metrics, /healthz and /readyz, with no authentication. Without them there are no probes.
  enabled: true
  # Default: every address. On the host's network, 127.0.0.1 keeps the port private, from Prometheus too.
  host: ""
  # Default: 8233 for hcloud, 8234 for openstack, 8235 for servicelb, 8236 for microshift.
  port: null
  # These two are left out until the cluster has the Prometheus Operator's resource definitions.
  # `helm template` needs --api-versions=monitoring.coreos.com/v1/PodMonitor.
  podMonitor:
    enabled: false
    labels: {}
    annotations: {}
    spec:
      podMetricsEndpoints:
        - port: metrics
  prometheusRule:
    enabled: false
    labels: {}
    annotations: {}
    # The label matchers for this release's series. Default: the job of the PodMonitor.
    selector: ""
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard:
    enabled: false
    # Default: the release's.
    namespace: ""
    labels:
      grafana_dashboard: "1"
    annotations: {}

rbac:
  create: true
  # Lets hcloud and openstack watch EndpointSlices. ccm.internal/targets: endpoints needs it. It also shows which
  # Nodes serve a pod while they are drained, and whether failing health checks are for want of pods.
  endpointSlices: false
  # Lets servicelb manage DaemonSets and watch their pods. In direct mode, turn it off once the last DaemonSet is gone.
  daemonSets: true
serviceAccount:
  annotations: {}

# ValidatingAdmissionPolicies for servicelb. They need Kubernetes 1.30.
admissionPolicy:
  # Refuse a Service that gains one of `args.reserved-ports`. Otherwise kube-proxy takes that port until the daemon has
  # withdrawn the Service's addresses.
  reservedPorts: false
  # Keep the ServiceLB of k3s or RKE2 from clearing the addresses of `args.load-balancer-class`.
  # Default: true with `args.serve-classless: false`, on a cluster that has such policies.
  protectClass: null

# Default: true for openstack and microshift, and for hcloud with `networking.enabled`.
# Turn it on where the pod network waits for Nodes to be initialised.
hostNetwork: null
# The cluster's DNS may be waiting for this daemon.
dnsPolicy: Default
dnsConfig: {}
priorityClassName: system-cluster-critical
nodeSelector: {}
# Default: replicas prefer different Nodes, and the control plane.
affinity: {}
# Beside those that a new cluster needs.
additionalTolerations: []

resources:
  requests:
    cpu: 10m
    # Enough for 500 Nodes and 100 Services. Ten times as many take up to 100Mi.
    memory: 32Mi

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile:
    type: RuntimeDefault
securityContext:
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities:
    drop: [ALL]

# Beside app.kubernetes.io/name and app.kubernetes.io/instance.
selectorLabels: {}
podLabels: {}
podAnnotations: {}
extraVolumes: []
extraVolumeMounts: []
