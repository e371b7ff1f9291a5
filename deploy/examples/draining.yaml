# For the provider hcloud: an application that is prepared for drains. See docs/guides/draining-nodes.md.
apiVersion: v1
kind: Service
metadata:
  name: steady
  namespace: default
  annotations:
    load-balancer.hetzner.cloud/location: fsn1
    load-balancer.hetzner.cloud/type: lb11
    # Only Nodes with a pod are targets. This needs the chart's rbac.endpointSlices=true.
    ccm.internal/targets: endpoints
spec:
  type: LoadBalancer
  externalTrafficPolicy: Local
  selector: {app: steady}
  ports:
    - {name: http, port: 80, targetPort: 80}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: steady
  namespace: default
spec:
  replicas: 2
  # In a rollout, the load balancer gets time to find a new pod's Node healthy before the next old pod stops.
  minReadySeconds: 30
  selector:
    matchLabels: {app: steady}
  template:
    metadata:
      labels: {app: steady}
    spec:
      terminationGracePeriodSeconds: 60
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {app: steady}
      containers:
        - name: nginx
          image: nginx
          ports: [{containerPort: 80}]
          readinessProbe:
            httpGet: {path: /, port: 80}
          lifecycle:
            # The pod goes on serving until the load balancer's health check has taken its Node out.
            preStop:
              exec: {command: [sleep, "30"]}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: steady
  namespace: default
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: steady}
