# Written by `cargo xtask generate` from deploy/chart.
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: ccm-servicelb
  namespace: kube-system
  labels:
    app.kubernetes.io/instance: ccm-servicelb
    app.kubernetes.io/name: ccm-servicelb
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/instance: ccm-servicelb
      app.kubernetes.io/name: ccm-servicelb
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: ccm-servicelb
  namespace: kube-system
  labels:
    app.kubernetes.io/instance: ccm-servicelb
    app.kubernetes.io/name: ccm-servicelb
spec:
  revisionHistoryLimit: 2
  replicas: 2
  strategy:
    # On the host's network a further pod may find no Node with the port free.
    type: RollingUpdate
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  selector:
    matchLabels:
      app.kubernetes.io/instance: ccm-servicelb
      app.kubernetes.io/name: ccm-servicelb
  template:
    metadata:
      labels:
        app.kubernetes.io/instance: ccm-servicelb
        app.kubernetes.io/name: ccm-servicelb
    spec:
      serviceAccountName: ccm-servicelb
      hostNetwork: false
      dnsPolicy: Default
      # A Service named hcloud or robot would add variables with the daemon's prefixes.
      enableServiceLinks: false
      affinity:
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - preference:
              matchExpressions:
              - key: node-role.kubernetes.io/control-plane
                operator: Exists
            weight: 50
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - podAffinityTerm:
              labelSelector:
                matchLabels:
                  app.kubernetes.io/instance: ccm-servicelb
                  app.kubernetes.io/name: ccm-servicelb
              topologyKey: kubernetes.io/hostname
            weight: 100
      nodeSelector:
        kubernetes.io/os: linux
      priorityClassName: system-cluster-critical
      securityContext:
        runAsGroup: 65532
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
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
        - name: ccm-servicelb
          image: "ccm-servicelb:0.1.0"
          imagePullPolicy: IfNotPresent
          args:
            - "--controllers=service"
            - "--metrics-bind-address=:8235"
            - "--secure-port=0"
          ports:
            - {name: metrics, containerPort: 8235}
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
