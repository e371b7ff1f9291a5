# What ccm-servicelb needs. It deletes no Node, and of a Service it writes only the status subresource.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: ccm-servicelb
  namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: ccm-servicelb
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch, patch]
  - apiGroups: [""]
    resources: [nodes/status, services/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [services, pods]
    verbs: [list, watch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [daemonsets]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [""]
    resources: [namespaces, serviceaccounts]
    verbs: [get, create]
  # Only an Event says why a DaemonSet may create no pods.
  - apiGroups: [""]
    resources: [events]
    verbs: [list, create, patch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update]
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
