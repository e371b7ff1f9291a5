{{- define "ccm.subjects" -}}
subjects:
  - kind: ServiceAccount
    name: {{ include "ccm.name" . | toYaml }}
    namespace: {{ toYaml .Release.Namespace }}
{{- end }}

{{/* A Role and its binding. Takes the root, their name and namespace, and the rules. */}}
{{- define "ccm.role" -}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ index . 1 | toYaml }}
  namespace: {{ index . 2 | toYaml }}
rules:
  {{- last . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ index . 1 | toYaml }}
  namespace: {{ index . 2 | toYaml }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ index . 1 | toYaml }}
{{ include "ccm.subjects" (first .) }}
{{- end }}

{{- define "ccm.leaseRules" -}}
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [get, create, update]
{{- end }}

{{- define "ccm.agentPodRules" -}}
- apiGroups: [""]
  resources: [pods]
  verbs: [list, watch]
{{- end }}

{{- define "ccm.svclbRules" -}}
- apiGroups: [apps]
  resources: [daemonsets]
  verbs: [get, list, watch, create, update, delete]
- apiGroups: [""]
  resources: [pods]
  verbs: [list, watch]
- apiGroups: [""]
  resources: [serviceaccounts]
  verbs: [get, create]
# Only an Event says why a DaemonSet may create no pods.
- apiGroups: [""]
  resources: [events]
  verbs: [list]
{{- end }}

{{- if not (include "ccm.borrowedAccount" .) }}
{{- $name := include "ccm.name" . }}
{{- $args := include "ccm.args" . | fromYaml }}
{{- $runs := include "ccm.controllers" . | fromYaml }}
{{- $svclb := and $runs.service (eq .Values.provider "servicelb") }}
{{- $svclbPods := and $svclb .Values.rbac.daemonSets }}
{{- /* A configuration file may name any namespace. */}}
{{- $svclbNamespace := get $args "svclb-namespace" | default (ternary "" "kube-system" (hasKey $args "cloud-config")) }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "ccm.metadata" (list . .Values.serviceAccount) | nindent 2 }}
{{- if .Values.rbac.create }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ toYaml $name }}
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
  {{- if and $runs.service (or .Values.rbac.endpointSlices .Values.floatingIPs.enabled) (has .Values.provider (list "hcloud" "openstack")) }}
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
  {{- end }}
  {{- if $svclb }}
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
  # Says whether kube-proxy runs in IPVS mode, where direct mode cannot work.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [kube-proxy]
    verbs: [get]
  {{- end }}
  {{- if $svclbPods }}
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, create]
  {{- if $svclbNamespace }}
  # To notice a Service's DaemonSet in another namespace.
  - apiGroups: [apps]
    resources: [daemonsets]
    verbs: [list]
  {{- else }}
  {{- include "ccm.svclbRules" . | nindent 2 }}
  {{- end }}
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
  name: {{ toYaml $name }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ toYaml $name }}
{{ include "ccm.subjects" . }}
{{- if include "ccm.elects" . }}
{{ include "ccm.role" (list . $name (dig "leader-elect-resource-namespace" "kube-system" $args) (include "ccm.leaseRules" .)) }}
{{- end }}
{{- if and $runs.service (include "ccm.hasAgent" .) }}
{{ include "ccm.role" (list . (print $name "-agent-pods") .Release.Namespace (include "ccm.agentPodRules" .)) }}
{{- end }}
{{- if and $svclbPods $svclbNamespace }}
{{ include "ccm.role" (list . (print $name "-svclb") $svclbNamespace (include "ccm.svclbRules" .)) }}
{{- end }}
{{- end }}
{{- end }}
