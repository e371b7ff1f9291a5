apiVersion: v2
name: ccm
description: A Kubernetes cloud controller for Hetzner, OpenStack, bare metal or MicroShift
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.24.0-0"
keywords: [cloud-controller-manager, load-balancer, hetzner, openstack, k3s, microshift]
