# Written by `cargo xtask generate` from deploy/chart.
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: ccm-hcloud
  namespace: kube-system
  labels:
    app.kubernetes.io/instance: ccm-hcloud
    app.kubernetes.io/name: ccm-hcloud
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: ccm-hcloud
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
    verbs: [patch, delete]
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: ccm-hcloud
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: ccm-hcloud
subjects:
  - kind: ServiceAccount
    name: ccm-hcloud
    namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: ccm-hcloud
  namespace: kube-system
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: ccm-hcloud
  namespace: kube-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: ccm-hcloud
subjects:
  - kind: ServiceAccount
    name: ccm-hcloud
    namespace: kube-system
