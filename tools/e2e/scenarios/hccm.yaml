# What hcloud-cloud-controller-manager 1.35 asks of its image when it runs with a network: arguments with no
# command, a user, a read-only root, and its rights. Only `envFrom` is ours, to name the simulator.
apiVersion: v1
kind: ServiceAccount
metadata: {name: hccm, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: hccm}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: ["*"]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  - {apiGroups: [""], resources: [services], verbs: [list, watch]}
  - {apiGroups: [""], resources: [services/status], verbs: [patch, update]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: hccm}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: hccm}
subjects: [{kind: ServiceAccount, name: hccm, namespace: kube-system}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: hcloud-cloud-controller-manager, namespace: kube-system}
spec:
  selector: {matchLabels: {app.kubernetes.io/name: ccm-hcloud}}
  template:
    metadata: {labels: {app.kubernetes.io/name: ccm-hcloud}}
    spec:
      serviceAccountName: hccm
      hostNetwork: true
      dnsPolicy: Default
      securityContext: {runAsNonRoot: true, runAsUser: 65532, runAsGroup: 65532, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: hcloud-cloud-controller-manager
          image: IMAGE
          securityContext: {readOnlyRootFilesystem: true, allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          ports: [{name: metrics, containerPort: 8233}]
          args:
            - --allow-untagged-cloud
            - --cloud-provider=hcloud
            - --feature-gates=CloudControllerManagerWatchBasedRoutesReconciliation=true
            - --route-reconciliation-period=30s
            - --webhook-secure-port=0
            - --allocate-node-cidrs=true
            - --cluster-cidr=10.244.0.0/16
            - --leader-elect=false
          env:
            - {name: HCLOUD_TOKEN, valueFrom: {secretKeyRef: {name: hcloud, key: token}}}
            - {name: HCLOUD_NETWORK, valueFrom: {secretKeyRef: {name: hcloud, key: network}}}
          envFrom: [{secretRef: {name: simulator}}]
