# What ccm-openstack needs. Of a Service it writes only the status subresource.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: ccm-openstack
  namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: ccm-openstack
rules:
  # The UID of Service default/kubernetes tells this cluster's load balancers from another's.
  - apiGroups: [""]
    resources: [nodes, services]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, patch, delete]
  - apiGroups: [""]
    resources: [nodes/status, services/status]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: ccm-openstack
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: ccm-openstack
subjects:
  - kind: ServiceAccount
    name: ccm-openstack
    namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: ccm-openstack
  namespace: kube-system
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create, get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: ccm-openstack
  namespace: kube-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: ccm-openstack
subjects:
  - kind: ServiceAccount
    name: ccm-openstack
    namespace: kube-system
