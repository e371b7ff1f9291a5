# Written by `cargo xtask generate` from deploy/chart.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - rbac.yaml
  - daemon.yaml
