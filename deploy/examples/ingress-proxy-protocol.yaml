# For the provider hcloud: Traefik behind the PROXY protocol. See docs/guides/ingress-with-proxy-protocol.md.
apiVersion: v1
kind: Service
metadata:
  name: ingress
  namespace: default
  annotations:
    load-balancer.hetzner.cloud/location: fsn1
    load-balancer.hetzner.cloud/type: lb11
    load-balancer.hetzner.cloud/uses-proxyprotocol: "true"
    # With Hetzner's default timing, a Node that has lost its pod would get traffic for about 45 s.
    load-balancer.hetzner.cloud/health-check-interval: 5s
    load-balancer.hetzner.cloud/health-check-timeout: 3s
    load-balancer.hetzner.cloud/health-check-retries: "2"
spec:
  type: LoadBalancer
  # Traefik then sees the load balancer's own address, so it can trust the PROXY header of that address alone.
  externalTrafficPolicy: Local
  selector:
    app.kubernetes.io/name: traefik
    app.kubernetes.io/instance: traefik-default
  ports:
    - {name: http, port: 80, targetPort: web}
    - {name: https, port: 443, targetPort: websecure}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: whoami
  namespace: default
  annotations:
    cert-manager.io/issuer: letsencrypt
spec:
  ingressClassName: traefik
  tls:
    - hosts: [www.example.com]
      secretName: whoami-tls
  rules:
    - host: www.example.com
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service:
                name: whoami
                port: {number: 80}
---
apiVersion: v1
kind: Service
metadata:
  name: whoami
  namespace: default
spec:
  selector: {app: whoami}
  ports:
    - {name: http, port: 80, targetPort: 80}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: whoami
  namespace: default
spec:
  replicas: 2
  selector:
    matchLabels: {app: whoami}
  template:
    metadata:
      labels: {app: whoami}
    spec:
      containers:
        - name: whoami
          image: traefik/whoami
          ports: [{containerPort: 80}]
