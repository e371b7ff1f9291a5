# Written by `cargo xtask generate` from deploy/chart.
---
# Its log shows what the daemon would change. It completes only if that is nothing.
apiVersion: batch/v1
kind: Job
metadata:
  name: ccm-openstack-plan
  namespace: kube-system
  labels:
    app.kubernetes.io/instance: ccm-openstack
    app.kubernetes.io/name: ccm-openstack-plan
spec:
  backoffLimit: 0
  activeDeadlineSeconds: 600
  ttlSecondsAfterFinished: 3600
  template:
    metadata:
      labels:
        app.kubernetes.io/instance: ccm-openstack
        app.kubernetes.io/name: ccm-openstack-plan
    spec:
      serviceAccountName: cloud-controller-manager
      restartPolicy: Never
      hostNetwork: true
      dnsPolicy: Default
      # A Service named hcloud or robot would add variables with the daemon's prefixes.
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      priorityClassName: system-cluster-critical
      securityContext:
        runAsGroup: 65532
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      volumes:
      - name: config
        secret:
          secretName: cloud-config
      # Until a cloud controller runs, Nodes are tainted and may have no pod network.
      tolerations:
        - {key: node.cloudprovider.kubernetes.io/uninitialized, operator: Exists}
        - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoSchedule}
        - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute}
        - {key: node.kubernetes.io/network-unavailable, operator: Exists}
        - {key: node-role.kubernetes.io/control-plane, operator: Exists}
        - {key: node-role.kubernetes.io/controlplane, operator: Exists}
        - {key: node-role.kubernetes.io/master, operator: Exists}
        - {key: node-role.kubernetes.io/etcd, operator: Exists}
        - {key: CriticalAddonsOnly, operator: Exists}
      containers:
        - name: ccm-openstack
          image: "ccm-openstack:0.1.0"
          imagePullPolicy: IfNotPresent
          args:
            - plan
            - "--cloud-config=/etc/config/cloud.conf"
            - "--secure-port=0"
          # Shows why it stopped in `kubectl describe`, which works on a Node that has no address yet.
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            requests:
              cpu: 10m
              memory: 32Mi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
          volumeMounts:
          - mountPath: /etc/config
            name: config
            readOnly: true
