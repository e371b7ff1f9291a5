# Written by `cargo xtask generate` from deploy/chart.
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: ccm-microshift
  namespace: kube-system
  labels:
    app.kubernetes.io/instance: ccm-microshift
    app.kubernetes.io/name: ccm-microshift
spec:
  revisionHistoryLimit: 2
  replicas: 1
  strategy:
    # No Lease keeps an old pod and a new one apart.
    type: Recreate
  selector:
    matchLabels:
      app.kubernetes.io/instance: ccm-microshift
      app.kubernetes.io/name: ccm-microshift
  template:
    metadata:
      labels:
        app.kubernetes.io/instance: ccm-microshift
        app.kubernetes.io/name: ccm-microshift
    spec:
      serviceAccountName: ccm-microshift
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
      - hostPath:
          path: /etc/microshift
          type: DirectoryOrCreate
        name: config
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
        - name: ccm-microshift
          image: "ccm-microshift:0.1.0"
          imagePullPolicy: IfNotPresent
          args:
            - "--metrics-bind-address=:8236"
            - "--secure-port=0"
          ports:
            - {name: metrics, containerPort: 8236}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 20
            timeoutSeconds: 3
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 3
            timeoutSeconds: 3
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
          - mountPath: /etc/microshift
            name: config
            readOnly: true
