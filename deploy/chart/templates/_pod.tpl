{{/* The pod of the daemon, and of the `plan` Job. */}}
{{- define "ccm.pod" -}}
{{- $provider := .Values.provider }}
{{- $hostNetwork := .Values.hostNetwork }}
{{- if kindIs "invalid" $hostNetwork }}
  {{- $hostNetwork = or (has $provider (list "openstack" "microshift")) .Values.networking.enabled }}
{{- end }}
{{- $volumes := .Values.extraVolumes | default list }}
{{- $mounts := .Values.extraVolumeMounts | default list }}
{{- if eq $provider "openstack" }}
  {{- $volumes = prepend $volumes (dict "name" "config" "secret" (dict "secretName" (include "ccm.secret" .))) }}
  {{- $mounts = prepend $mounts (dict "name" "config" "mountPath" "/etc/config" "readOnly" true) }}
{{- else if include "ccm.tokenDirectory" . }}
  {{- $secret := dict "secretName" (include "ccm.secret" .) "items" (list (dict "key" "token" "path" "token")) }}
  {{- $volumes = prepend $volumes (dict "name" "hcloud-token-file" "secret" $secret) }}
  {{- $mounts = prepend $mounts (dict "name" "hcloud-token-file" "mountPath" (include "ccm.tokenDirectory" .) "readOnly" true) }}
{{- else if eq $provider "microshift" }}
  {{- $volumes = prepend $volumes (dict "name" "config" "hostPath" (dict "path" "/etc/microshift" "type" "DirectoryOrCreate")) }}
  {{- $mounts = prepend $mounts (dict "name" "config" "mountPath" "/etc/microshift" "readOnly" true) }}
{{- end -}}
metadata:
  labels:
    {{- merge (include "ccm.selectorLabels" . | fromYaml) (.Values.podLabels | default dict) | toYaml | nindent 4 }}
  {{- $annotations := .Values.podAnnotations | default dict }}
  {{- /* The daemon asks for its permissions as it starts, so a change of these must restart it. */}}
  {{- if not .Values.rbac.daemonSets }}
    {{- $annotations = merge (dict "ccm.internal/manages-daemon-sets" "false") $annotations }}
  {{- end }}
  {{- with $annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  serviceAccountName: {{ include "ccm.borrowedAccount" . | default (include "ccm.name" .) | toYaml }}
  {{- if .Values.plan.enabled }}
  restartPolicy: Never
  {{- end }}
  hostNetwork: {{ $hostNetwork }}
  dnsPolicy: {{ .Values.dnsPolicy }}
  # A Service named hcloud or robot would add variables with the daemon's prefixes.
  enableServiceLinks: false
  {{- $optional := dict "dnsConfig" .Values.dnsConfig "priorityClassName" .Values.priorityClassName }}
  {{- $_ := set $optional "imagePullSecrets" .Values.image.pullSecrets }}
  {{- $_ := set $optional "securityContext" .Values.podSecurityContext }}
  {{- $_ := set $optional "nodeSelector" (merge (dict) (.Values.nodeSelector | default dict) (dict "kubernetes.io/os" "linux")) }}
  {{- $_ := set $optional "affinity" (.Values.affinity | default (include "ccm.affinity" . | fromYaml)) }}
  {{- $_ := set $optional "volumes" $volumes }}
  {{- range $key, $value := $optional }}
  {{- if $value }}{{ dict $key $value | toYaml | nindent 2 }}{{ end }}
  {{- end }}
  # Until a cloud controller runs, Nodes are tainted and may have no pod network.
  tolerations:
    - {key: node.cloudprovider.kubernetes.io/uninitialized, operator: Exists}
    - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoSchedule}
    - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute}
    - {key: node.kubernetes.io/network-unavailable, operator: Exists}
    - {key: node-role.kubernetes.io/control-plane, operator: Exists}
    - {key: node-role.kubernetes.io/controlplane, operator: Exists}
    - {key: node-role.kubernetes.io/master, operator: Exists}
    - {key: node-role.kubernetes.io/etcd, operator: Exists}
    - {key: CriticalAddonsOnly, operator: Exists}
    {{- with .Values.additionalTolerations }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
  containers:
    - name: ccm-{{ $provider }}
      image: {{ include "ccm.image" . | quote }}
      imagePullPolicy: {{ .Values.image.pullPolicy }}
      args:
        {{- if .Values.plan.enabled }}
        - plan
        {{- end }}
        {{- range $flag, $value := include "ccm.args" . | fromYaml }}
        - {{ list (print "--" $flag) $value | compact | join "=" | quote }}
        {{- end }}
      {{- with include "ccm.env" . }}
      env:
        {{- nindent 8 . }}
      {{- end }}
      {{- if and .Values.monitoring.enabled (not .Values.plan.enabled) }}
      {{- $host := .Values.monitoring.host }}
      {{- $named := and $host (not (has $host (list "0.0.0.0" "::"))) }}
      {{- if and $named (not $hostNetwork) }}
        {{- fail "monitoring.host needs hostNetwork: the kubelet could not reach the probes" }}
      {{- end }}
      ports:
        - {name: metrics, containerPort: {{ include "ccm.port" . }}}
      {{- range $probe, $path := dict "livenessProbe" "/healthz" "readinessProbe" "/readyz" }}
      {{ $probe }}:
        httpGet: {path: {{ $path }}, port: metrics{{ if $named }}, host: {{ quote $host }}{{ end }}}
        periodSeconds: {{ eq $path "/readyz" | ternary 3 20 }}
        timeoutSeconds: 3
      {{- end }}
      {{- end }}
      # Shows why it stopped in `kubectl describe`, which works on a Node that has no address yet.
      terminationMessagePolicy: FallbackToLogsOnError
      {{- range $key, $value := dict "resources" .Values.resources "securityContext" .Values.securityContext "volumeMounts" $mounts }}
      {{- if $value }}{{ dict $key $value | toYaml | nindent 6 }}{{ end }}
      {{- end }}
{{- end }}

{{- define "ccm.affinity" -}}
{{- if and (not .Values.plan.enabled) (eq .Values.kind "Deployment") (ne .Values.provider "microshift") -}}
podAntiAffinity:
  preferredDuringSchedulingIgnoredDuringExecution:
    - weight: 100
      podAffinityTerm:
        topologyKey: kubernetes.io/hostname
        labelSelector:
          matchLabels:
            {{- include "ccm.selectorLabels" . | nindent 12 }}
nodeAffinity:
  preferredDuringSchedulingIgnoredDuringExecution:
    - weight: 50
      preference:
        matchExpressions:
          - {key: node-role.kubernetes.io/control-plane, operator: Exists}
{{- end }}
{{- end }}
