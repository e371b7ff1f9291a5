# For the provider hcloud: a Service that only a daemon with --load-balancer-class=example.com/ccm serves.
apiVersion: v1
kind: Service
metadata:
  name: trial
  namespace: default
  annotations:
    load-balancer.hetzner.cloud/location: fsn1
    load-balancer.hetzner.cloud/type: lb11
spec:
  type: LoadBalancer
  loadBalancerClass: example.com/ccm
  selector: {app: trial}
  ports:
    - {name: http, port: 80, targetPort: 80}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: trial
  namespace: default
spec:
  replicas: 2
  selector:
    matchLabels: {app: trial}
  template:
    metadata:
      labels: {app: trial}
    spec:
      containers:
        - name: whoami
          image: traefik/whoami
          ports: [{containerPort: 80}]
