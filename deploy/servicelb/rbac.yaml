# Written by `cargo xtask generate` from deploy/chart.
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: ccm-servicelb
  namespace: kube-system
  labels:
    app.kubernetes.io/instance: ccm-servicelb
    app.kubernetes.io/name: ccm-servicelb
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: ccm-servicelb
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  # The UID of Service default/kubernetes also tells this cluster from others.
  - apiGroups: [""]
    resources: [services]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  # Every write to a Service goes through its status.
  - apiGroups: [""]
    resources: [services/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [patch]
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
  # Says whether kube-proxy runs in IPVS mode, where direct mode cannot work.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [kube-proxy]
    verbs: [get]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, create]
  - apiGroups: [apps]
    resources: [daemonsets]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [serviceaccounts]
    verbs: [get, create]
  # Only an Event says why a DaemonSet may create no pods.
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: ccm-servicelb
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: ccm-servicelb
subjects:
  - kind: ServiceAccount
    name: ccm-servicelb
    namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: ccm-servicelb
  namespace: kube-system
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: ccm-servicelb
  namespace: kube-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: ccm-servicelb
subjects:
  - kind: ServiceAccount
    name: ccm-servicelb
    namespace: kube-system
