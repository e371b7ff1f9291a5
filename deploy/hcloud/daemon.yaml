# Written by `cargo xtask generate` from deploy/chart.
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: ccm-hcloud
  namespace: kube-system
  labels:
    app.kubernetes.io/instance: ccm-hcloud
    app.kubernetes.io/name: ccm-hcloud
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/instance: ccm-hcloud
      app.kubernetes.io/name: ccm-hcloud
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: ccm-hcloud
  namespace: kube-system
  labels:
    app.kubernetes.io/instance: ccm-hcloud
    app.kubernetes.io/name: ccm-hcloud
spec:
  revisionHistoryLimit: 2
  replicas: 2
  strategy:
    # On the host's network a further pod may find no Node with the port free.
    type: RollingUpdate
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  selector:
    matchLabels:
      app.kubernetes.io/instance: ccm-hcloud
      app.kubernetes.io/name: ccm-hcloud
  template:
    metadata:
      labels:
        app.kubernetes.io/instance: ccm-hcloud
        app.kubernetes.io/name: ccm-hcloud
    spec:
      serviceAccountName: ccm-hcloud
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
                  app.kubernetes.io/instance: ccm-hcloud
                  app.kubernetes.io/name: ccm-hcloud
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
      volumes:
      - name: hcloud-token-file
        secret:
          items:
          - key: token
            path: token
          secretName: hcloud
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
        - name: ccm-hcloud
          image: "ccm-hcloud:0.1.0"
          imagePullPolicy: IfNotPresent
          args:
            - "--metrics-bind-address=:8233"
            - "--secure-port=0"
          env:
            - name: HCLOUD_TOKEN_FILE
              value: /etc/hcloud-token/token
            - name: ROBOT_PASSWORD
              valueFrom:
                secretKeyRef:
                  key: robot-password
                  name: hcloud
                  optional: true
            - name: ROBOT_USER
              valueFrom:
                secretKeyRef:
                  key: robot-user
                  name: hcloud
                  optional: true
          ports:
            - {name: metrics, containerPort: 8233}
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
          - mountPath: /etc/hcloud-token
            name: hcloud-token-file
            readOnly: true
