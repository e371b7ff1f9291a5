# Written by `cargo xtask generate` from deploy/chart.
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: ccm-microshift
  namespace: kube-system
  labels:
    app.kubernetes.io/instance: ccm-microshift
    app.kubernetes.io/name: ccm-microshift
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: ccm-microshift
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
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: ccm-microshift
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: ccm-microshift
subjects:
  - kind: ServiceAccount
    name: ccm-microshift
    namespace: kube-system
