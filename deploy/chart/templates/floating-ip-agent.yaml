{{- define "ccm.agentMetadata" -}}
name: {{ include "ccm.agentName" . | toYaml }}
namespace: {{ toYaml .Release.Namespace }}
labels:
  {{- include "ccm.agentLabels" . | nindent 2 }}
{{- end }}

{{/* A Robot server cannot hold a Floating IP. Some installers mark one with the second label. */}}
{{- define "ccm.agentAffinity" -}}
nodeAffinity:
  requiredDuringSchedulingIgnoredDuringExecution:
    nodeSelectorTerms:
      - matchExpressions:
          - {key: instance.hetzner.cloud/provided-by, operator: NotIn, values: [robot]}
          - {key: instance.hetzner.cloud/is-root-server, operator: NotIn, values: ["true"]}
{{- end }}

{{- if and (include "ccm.hasAgent" .) (not .Values.plan.enabled) }}
{{- $agent := .Values.floatingIPs.agent }}
{{- $name := include "ccm.agentName" . }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "ccm.agentMetadata" . | nindent 2 }}
{{- if .Values.rbac.create }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ toYaml $name }}
rules:
  - apiGroups: [""]
    resources: [services]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ toYaml $name }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ toYaml $name }}
subjects:
  - kind: ServiceAccount
    name: {{ toYaml $name }}
    namespace: {{ toYaml .Release.Namespace }}
{{- end }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "ccm.agentMetadata" . | nindent 2 }}
spec:
  revisionHistoryLimit: 2
  {{- with $agent.updateStrategy }}
  updateStrategy:
    {{- toYaml . | nindent 4 }}
  {{- end }}
  selector:
    matchLabels:
      {{- include "ccm.agentLabels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "ccm.agentLabels" . | fromYaml) ($agent.podLabels | default dict) | toYaml | nindent 8 }}
      {{- with $agent.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ toYaml $name }}
      hostNetwork: true
      dnsPolicy: Default
      enableServiceLinks: false
      {{- $optional := dict "priorityClassName" $agent.priorityClassName "tolerations" $agent.tolerations }}
      {{- $_ := set $optional "imagePullSecrets" .Values.image.pullSecrets }}
      {{- $_ := set $optional "securityContext" $agent.podSecurityContext }}
      {{- $_ := set $optional "nodeSelector" (merge (dict) ($agent.nodeSelector | default dict) (dict "kubernetes.io/os" "linux")) }}
      {{- $_ := set $optional "affinity" ($agent.affinity | default (include "ccm.agentAffinity" . | fromYaml)) }}
      {{- range $key, $value := $optional }}
      {{- if $value }}{{ dict $key $value | toYaml | nindent 6 }}{{ end }}
      {{- end }}
      containers:
        - name: agent
          image: {{ include "ccm.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - agent
            - --health-address=127.0.0.1:{{ $agent.healthPort }}
            {{- with $agent.interface }}
            - {{ print "--interface=" . | quote }}
            {{- end }}
          # The port is not declared, since that would keep another release's agent off the Node.
          {{- range $probe, $path := dict "livenessProbe" "/healthz" "readinessProbe" "/readyz" }}
          {{ $probe }}:
            httpGet: {host: 127.0.0.1, path: {{ $path }}, port: {{ $agent.healthPort }}}
            periodSeconds: {{ eq $path "/readyz" | ternary 3 20 }}
            timeoutSeconds: 3
          {{- end }}
          terminationMessagePolicy: FallbackToLogsOnError
          {{- range $key, $value := dict "resources" $agent.resources "securityContext" $agent.securityContext }}
          {{- if $value }}{{ dict $key $value | toYaml | nindent 10 }}{{ end }}
          {{- end }}
{{- end }}
