# For the provider hcloud: a DNS server on a Floating IP, which only one network may ask.
apiVersion: v1
kind: Service
metadata:
  name: dns
  namespace: default
  annotations:
    load-balancer.hetzner.cloud/floating-ip: auto
spec:
  type: LoadBalancer
  # The pod sees the client's address.
  externalTrafficPolicy: Local
  loadBalancerSourceRanges: [198.51.100.0/24]
  selector: {app: dns}
  ports:
    - {name: udp, protocol: UDP, port: 53, targetPort: 1053}
    - {name: tcp, protocol: TCP, port: 53, targetPort: 1053}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: dns
  namespace: default
spec:
  replicas: 2
  selector:
    matchLabels: {app: dns}
  template:
    metadata:
      labels: {app: dns}
    spec:
      # Under policy Local, the address can move only to a Node that has a pod.
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: dns}
      containers:
        - name: coredns
          # With no configuration, it answers each query with the client's address.
          image: coredns/coredns
          args: [-dns.port=1053]
          readinessProbe:
            tcpSocket: {port: 1053}
