# For the provider hcloud: two Services on one load balancer. See docs/guides/sharing-a-load-balancer.md.
apiVersion: v1
kind: Service
metadata:
  name: shop
  namespace: default
  annotations:
    load-balancer.hetzner.cloud/location: fsn1
    load-balancer.hetzner.cloud/type: lb11
    load-balancer.hetzner.cloud/group: edge
    load-balancer.hetzner.cloud/max-type: lb21
spec:
  type: LoadBalancer
  selector: {app: shop}
  ports:
    - {name: http, port: 80, targetPort: 80}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shop
  namespace: default
spec:
  replicas: 2
  selector:
    matchLabels: {app: shop}
  template:
    metadata:
      labels: {app: shop}
    spec:
      containers:
        - name: whoami
          image: traefik/whoami
          ports: [{containerPort: 80}]
---
apiVersion: v1
kind: Service
metadata:
  name: blog
  namespace: default
  annotations:
    load-balancer.hetzner.cloud/location: fsn1
    load-balancer.hetzner.cloud/type: lb11
    load-balancer.hetzner.cloud/group: edge
    load-balancer.hetzner.cloud/max-type: lb21
spec:
  type: LoadBalancer
  selector: {app: blog}
  ports:
    - {name: http, port: 8080, targetPort: 80}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: blog
  namespace: default
spec:
  replicas: 2
  selector:
    matchLabels: {app: blog}
  template:
    metadata:
      labels: {app: blog}
    spec:
      containers:
        - name: whoami
          image: traefik/whoami
          ports: [{containerPort: 80}]
