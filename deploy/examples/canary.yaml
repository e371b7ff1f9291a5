# For the provider hcloud: a plain Service to compare a failing one with. See docs/guides/the-site-is-down.md.
apiVersion: v1
kind: Service
metadata:
  name: canary
  namespace: default
  annotations:
    load-balancer.hetzner.cloud/location: fsn1
    load-balancer.hetzner.cloud/type: lb11
spec:
  type: LoadBalancer
  selector: {app: canary}
  ports:
    - {name: http, port: 80, targetPort: 80}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: canary
  namespace: default
spec:
  replicas: 2
  selector:
    matchLabels: {app: canary}
  template:
    metadata:
      labels: {app: canary}
    spec:
      containers:
        - name: whoami
          image: traefik/whoami
          ports: [{containerPort: 80}]
