{{- define "ccm.subjects" -}}
subjects:
  - kind: ServiceAccount
    name: {{ include "ccm.name" . }}
    namespace: {{ .Release.Namespace }}
{{- end }}

{{- if not (include "ccm.borrowedAccount" .) }}
{{- $name := include "ccm.name" . }}
{{- $args := include "ccm.args" . | fromYaml }}
{{- $runs := include "ccm.controllers" . | fromYaml }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "ccm.metadata" (list . .Values.serviceAccount) | nindent 2 }}
{{- if .Values.rbac.create }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  # The UID of Service default/kubernetes also tells this cluster from others.
  - apiGroups: [""]
    resources: [services]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  {{- if $runs.service }}
  # Every write to a Service goes through its status.
  - apiGroups: [""]
    resources: [services/status]
    verbs: [patch]
  {{- end }}
  {{- if or (get $runs "cloud-node") (get $runs "cloud-node-lifecycle") }}
  - apiGroups: [""]
    resources: [nodes]
    verbs: [patch{{ if get $runs "cloud-node-lifecycle" }}, delete{{ end }}]
  {{- end }}
  {{- if or (get $runs "cloud-node") $runs.route }}
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
  {{- end }}
  {{- if and $runs.service (eq .Values.provider "servicelb") }}
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [daemonsets]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [""]
    resources: [namespaces, serviceaccounts]
    verbs: [get, create]
  # Only an Event says why a DaemonSet may create no pods.
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
  {{- end }}
  {{- if ne (get $args "secure-port") "0" }}
  # The secure port asks Kubernetes who may read /metrics.
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ $name }}
{{ include "ccm.subjects" . }}
{{- if include "ccm.elects" . }}
{{- $namespace := dig "leader-elect-resource-namespace" "kube-system" $args }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ $namespace }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  namespace: {{ $namespace }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ $name }}
{{ include "ccm.subjects" . }}
{{- end }}
{{- end }}
{{- end }}
