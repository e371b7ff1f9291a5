# All that ccm-microshift needs. As a host service it uses MicroShift's administrator kubeconfig
# unless --kubeconfig names one for this account.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: ccm-microshift
  namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: ccm-microshift
rules:
  - apiGroups: [""]
    resources: [services, nodes]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [services/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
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
