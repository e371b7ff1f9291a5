# For the provider hcloud: a Service on the Primary IP "site". See docs/guides/keeping-an-address.md.
apiVersion: v1
kind: Service
metadata:
  name: site
  namespace: default
  annotations:
    load-balancer.hetzner.cloud/location: fsn1
    load-balancer.hetzner.cloud/type: lb11
    # The Primary IP must exist in the same location, with the label ccm.internal/claimable=true and auto-delete off.
    load-balancer.hetzner.cloud/primary-ipv4: site
spec:
  type: LoadBalancer
  selector: {app: site}
  ports:
    - {name: http, port: 80, targetPort: 80}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: site
  namespace: default
spec:
  replicas: 2
  selector:
    matchLabels: {app: site}
  template:
    metadata:
      labels: {app: site}
    spec:
      containers:
        - name: whoami
          image: traefik/whoami
          ports: [{containerPort: 80}]
