# A cluster for an external cloud provider and ServiceLB.
kind: Cluster
apiVersion: kind.x-k8s.io/v1alpha4
networking: {ipFamily: dual}
nodes: [{role: control-plane}, {role: worker}, {role: worker}]
# Without the empty provider-id, kind sets one that starts with kind://.
kubeadmConfigPatches:
- |
  kind: KubeletConfiguration
  allowedUnsafeSysctls: [net.ipv4.ip_forward, net.ipv6.conf.all.forwarding]
- |
  kind: InitConfiguration
  nodeRegistration: {kubeletExtraArgs: {cloud-provider: external, provider-id: ""}}
- |
  kind: JoinConfiguration
  nodeRegistration: {kubeletExtraArgs: {cloud-provider: external, provider-id: ""}}
