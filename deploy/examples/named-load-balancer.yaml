# For the provider hcloud: a load balancer that a rebuilt cluster adopts. See docs/guides/restoring-a-cluster.md.
apiVersion: v1
kind: Service
metadata:
  name: portal
  namespace: default
  annotations:
    load-balancer.hetzner.cloud/location: fsn1
    load-balancer.hetzner.cloud/type: lb11
    # A later Service finds the load balancer by this name.
    load-balancer.hetzner.cloud/name: portal
    # The load balancer outlives the Service, and is billed until you delete it yourself.
    load-balancer.hetzner.cloud/delete-protection: "true"
spec:
  type: LoadBalancer
  selector: {app: portal}
  ports:
    - {name: http, port: 80, targetPort: 80}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: portal
  namespace: default
spec:
  replicas: 2
  selector:
    matchLabels: {app: portal}
  template:
    metadata:
      labels: {app: portal}
    spec:
      containers:
        - name: whoami
          image: traefik/whoami
          ports: [{containerPort: 80}]
