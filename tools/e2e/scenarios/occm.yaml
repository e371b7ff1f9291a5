# What openstack-cloud-controller-manager 1.36 asks of its image: its program's path as the first argument,
# another user, the Node's certificates over the image's, and its rights.
apiVersion: v1
kind: ServiceAccount
metadata: {name: occm, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: occm}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: ["*"]}
  - {apiGroups: [""], resources: [nodes/status, services/status], verbs: [patch]}
  - {apiGroups: [""], resources: [services], verbs: [list, watch, patch, update]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch, update]}
  - {apiGroups: [""], resources: [configmaps, secrets], verbs: [get, list, watch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: occm}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: occm}
subjects: [{kind: ServiceAccount, name: occm, namespace: kube-system}]
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: openstack-cloud-controller-manager, namespace: kube-system}
spec:
  selector: {matchLabels: {app.kubernetes.io/name: ccm-openstack}}
  template:
    metadata: {labels: {app.kubernetes.io/name: ccm-openstack}}
    spec:
      serviceAccountName: occm
      hostNetwork: true
      securityContext: {runAsUser: 1001}
      nodeSelector: {node-role.kubernetes.io/control-plane: ""}
      tolerations: [{key: node-role.kubernetes.io/control-plane, effect: NoSchedule}]
      volumes:
        - {name: roots, hostPath: {path: /etc/ssl/certs, type: DirectoryOrCreate}}
        - {name: config, secret: {secretName: cloud-config}}
      containers:
        - name: openstack-cloud-controller-manager
          image: IMAGE
          args:
            - /bin/openstack-cloud-controller-manager
            - --v=1
            - --cluster-name=kubernetes
            - --cloud-config=/etc/config/cloud.conf
            - --cloud-provider=openstack
            - --use-service-account-credentials=false
            - --bind-address=127.0.0.1
          volumeMounts:
            - {name: roots, mountPath: /etc/ssl/certs, readOnly: true}
            - {name: config, mountPath: /etc/config, readOnly: true}
