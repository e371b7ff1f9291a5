{{/* The values, with each provider's defaults filled in. */}}

{{- define "ccm.name" -}}
{{- $default := print "ccm-" .Values.provider }}
{{- ternary (print $default "-plan") (.Values.nameOverride | default $default) .Values.plan.enabled }}
{{- end }}

{{/* A copy of hccm's values.yaml calls this in its selectorLabels. */}}
{{- define "hcloud-cloud-controller-manager.name" }}{{ include "ccm.name" . }}{{ end }}

{{- define "ccm.selectorLabels" -}}
{{- $labels := dict "app.kubernetes.io/name" (include "ccm.name" .) "app.kubernetes.io/instance" .Release.Name }}
{{- range $key, $value := .Values.selectorLabels }}
  {{- $_ := unset $labels $key }}
  {{- if $value }}{{ $_ := set $labels $key (tpl $value $) }}{{ end }}
{{- end }}
{{- toYaml $labels }}
{{- end }}

{{/* An object's name, labels and annotations. Takes the root, and the values that hold further ones. */}}
{{- define "ccm.metadata" -}}
{{- $root := first . }}
{{- $own := last . -}}
name: {{ include "ccm.name" $root | toYaml }}
namespace: {{ $own.namespace | default $root.Release.Namespace | toYaml }}
labels:
  {{- merge (dict) ($own.labels | default dict) (include "ccm.selectorLabels" $root | fromYaml) | toYaml | nindent 2 }}
{{- with $own.annotations }}
annotations:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{/* Helm reads every number as a float, and would print a long ID with an exponent. */}}
{{- define "ccm.text" -}}
{{ if kindIs "string" . }}{{ . }}{{ else }}{{ toJson . }}{{ end }}
{{- end }}

{{- define "ccm.image" -}}
{{- $image := .Values.image }}
{{- $default := list ($image.registry | default "" | trimSuffix "/") (print "ccm-" .Values.provider) | compact | join "/" }}
{{- $image.repository | default $default }}:{{ tpl ($image.tag | default "") . | default .Chart.AppVersion }}
{{- end }}

{{- define "ccm.secret" -}}
{{ .Values.secret.name | default (eq .Values.provider "hcloud" | ternary "hcloud" "cloud-config") }}
{{- end }}

{{- define "ccm.port" -}}
{{- $ports := dict "hcloud" 8233 "openstack" 8234 "servicelb" 8235 "microshift" 8236 }}
{{- .Values.monitoring.port | default (get $ports .Values.provider) }}
{{- end }}

{{/* A new cluster cannot have the Prometheus Operator before its Nodes are initialised. */}}
{{- define "ccm.hasOperator" -}}
{{ if .Capabilities.APIVersions.Has "monitoring.coreos.com/v1/PodMonitor" }}true{{ end }}
{{- end }}

{{- define "ccm.replicas" -}}
{{- if kindIs "invalid" .Values.replicaCount }}{{ eq .Values.provider "microshift" | ternary 1 2 }}
{{- else }}{{ .Values.replicaCount }}{{ end }}
{{- end }}

{{/* The Go controller's ServiceAccount, if `plan` borrows one. */}}
{{- define "ccm.borrowedAccount" -}}
{{- $hccm := .Values.nameOverride | default "hcloud-cloud-controller-manager" }}
{{- $accounts := dict "hcloud" $hccm "openstack" "cloud-controller-manager" }}
{{- if .Values.plan.enabled }}{{ .Values.plan.serviceAccount | default (get $accounts .Values.provider) }}{{ end }}
{{- end }}

{{/* Whether the release has the agent for Floating IPs. Gives "true" or nothing. */}}
{{- define "ccm.hasAgent" -}}
{{ if and .Values.floatingIPs.enabled .Values.floatingIPs.agent.enabled }}true{{ end }}
{{- end }}

{{- define "ccm.agentName" -}}
{{ include "ccm.name" . }}-agent
{{- end }}

{{/* The daemon finds the agents by the last of these. */}}
{{- define "ccm.agentLabels" -}}
app.kubernetes.io/name: {{ include "ccm.agentName" . | toYaml }}
app.kubernetes.io/instance: {{ toYaml .Release.Name }}
ccm.internal/floating-ip-agent: "true"
{{- end }}

{{/* The flags, as a map of texts. */}}
{{- define "ccm.args" -}}
{{- $args := dict "secure-port" "0" }}
{{- if eq .Values.provider "openstack" }}
  {{- $_ := set $args "cloud-config" (print "/etc/config/" .Values.secret.key) }}
{{- else if eq .Values.provider "servicelb" }}
  {{- $_ := set $args "controllers" "service" }}
{{- end }}
{{- if .Values.networking.enabled }}
  {{- $_ := set $args "cluster-cidr" .Values.networking.clusterCIDR }}
{{- end }}
{{- if include "ccm.hasAgent" . }}
  {{- $_ := set $args "floating-ip-agent-namespace" .Release.Namespace }}
{{- else if .Values.floatingIPs.enabled }}
  {{- $_ := set $args "floating-ip-agent" "false" }}
{{- end }}
{{- range $key, $value := .Values.args }}
  {{- $flag := replace "_" "-" $key }}
  {{- $_ := unset $args $flag }}
  {{- /* With no value, any other flag would take the next one for its value. */}}
  {{- if and (eq (toString $value) "") (not (has $flag (include "ccm.switches" $ | fromYamlArray))) }}
    {{- fail (printf "args.%s is \"\", but the flag needs a value: give it one, or leave it out" $key) }}
  {{- end }}
  {{- if not (kindIs "invalid" $value) }}{{ $_ := set $args $flag (include "ccm.text" $value) }}{{ end }}
{{- end }}
{{- if hasKey $args "metrics-bind-address" }}
  {{- fail "args.metrics-bind-address: set monitoring.host and monitoring.port, so that the probes follow" }}
{{- end }}
{{- $host := .Values.monitoring.host | default "" }}
{{- $address := print (contains ":" $host | ternary (print "[" $host "]") $host) ":" (include "ccm.port" .) }}
{{- if not .Values.plan.enabled }}
  {{- $_ := set $args "metrics-bind-address" (ternary $address "0" .Values.monitoring.enabled) }}
{{- end }}
{{- toYaml $args }}
{{- end }}

{{/* The flags that may stand alone: ours, and then those of the Go controllers that the daemons ignore. */}}
{{- define "ccm.switches" -}}
[allow-foreign-adoption, configure-cloud-routes, delete-unmatched-nodes, floating-ip-agent, leader-elect, serve-classless,
 allocate-node-cidrs, allow-untagged-cloud, alsologtostderr, authentication-skip-lookup,
 authentication-tolerate-lookup-failure, contention-profiling, disable-http2-serving, enable-leader-migration,
 logtostderr, permit-address-sharing, permit-port-sharing, profiling]
{{- end }}

{{/* Takes the root, a flag and its default. Gives "true" or nothing. */}}
{{- define "ccm.switch" -}}
{{- $value := dig (index . 1) (last . | toString) (include "ccm.args" (first .) | fromYaml) }}
{{- if not (has (trimAll " \t\r\n\"'" $value | lower) (list "false" "f" "0")) }}true{{ end }}
{{- end }}

{{/* Takes the root, a flag and its default. Gives the value as the daemon reads a keyword. */}}
{{- define "ccm.keyword" -}}
{{ dig (index . 1) (last .) (include "ccm.args" (first .) | fromYaml) | trimAll " \t\r\n\"'" | lower }}
{{- end }}

{{- define "ccm.elects" -}}
{{ include "ccm.switch" (list . "leader-elect" (ne .Values.provider "microshift")) }}
{{- end }}

{{/* Which of the provider's controllers run, by the daemon's rule: the first entry that names one decides. */}}
{{- define "ccm.controllers" -}}
{{- $names := dict "service" "service-lb-controller" }}
{{- if ne .Values.provider "microshift" }}{{ $_ := set $names "cloud-node" "cloud-node-controller" }}{{ end }}
{{- if has .Values.provider (list "hcloud" "openstack") }}
  {{- $_ := set $names "cloud-node-lifecycle" "cloud-node-lifecycle-controller" }}
  {{- $_ := set $names "route" "node-route-controller" }}
{{- end }}
{{- $default := empty (include "ccm.switch" (list . "serve-classless" true)) | ternary "service" "*" }}
{{- $entries := regexFindAll "[-*a-z]+" (dig "controllers" $default (include "ccm.args" . | fromYaml) | lower) -1 }}
{{- $runs := dict }}
{{- range $short, $long := $names }}
  {{- $_ := set $runs $short (has "*" $entries) }}
  {{- range reverse $entries }}
    {{- if has (trimPrefix "-" .) (list $short $long) }}{{ $_ := set $runs $short (not (hasPrefix "-" .)) }}{{ end }}
  {{- end }}
{{- end }}
{{- toYaml $runs }}
{{- end }}

{{/* The directory in which the Secret's token is a file, unless `env` says where the token comes from. */}}
{{- define "ccm.tokenDirectory" -}}
{{- $given := .Values.env | default dict }}
{{- if and (eq .Values.provider "hcloud") (not (hasKey $given "HCLOUD_TOKEN")) (not (get $given "HCLOUD_TOKEN_FILE")) -}}
/etc/hcloud-token
{{- end }}
{{- end }}

{{/* The variables, as a list. A part of an entry, such as another Secret's name, is laid over its default. */}}
{{- define "ccm.env" -}}
{{- $given := .Values.env | default dict | deepCopy }}
{{- $env := dict }}
{{- if eq .Values.provider "hcloud" }}
  {{- $keys := dict "HCLOUD_TOKEN" "token" "ROBOT_USER" "robot-user" "ROBOT_PASSWORD" "robot-password" }}
  {{- with include "ccm.tokenDirectory" . }}{{ $_ := set $given "HCLOUD_TOKEN_FILE" (dict "value" (print . "/token")) }}{{ end }}
  {{- if .Values.networking.enabled }}
    {{- $_ := set $keys "HCLOUD_NETWORK" "network" }}
    {{- with .Values.networking.network }}{{ $_ := set $given "HCLOUD_NETWORK" . }}{{ end }}
  {{- end }}
  {{- range $name, $key := $keys }}
    {{- $reference := dict "name" (include "ccm.secret" $) "key" $key }}
    {{- if hasPrefix "ROBOT" $name }}{{ $_ := set $reference "optional" true }}{{ end }}
    {{- if not (get $given (print $name "_FILE")) }}
      {{- $_ := set $env $name (dict "secretKeyRef" $reference) }}
    {{- end }}
  {{- end }}
  {{- if .Values.robot.enabled }}{{ $_ := set $given "ROBOT_ENABLED" (dict "value" "true") }}{{ end }}
{{- end }}
{{- $list := list }}
{{- range $name := keys $env $given | uniq | sortAlpha }}
  {{- $entry := get $given $name | default dict }}
  {{- $default := get $env $name | default dict }}
  {{- $from := $entry.valueFrom | default dict }}
  {{- if not (kindIs "invalid" $entry.value) }}
    {{- $list = append $list (dict "name" $name "value" (tpl (include "ccm.text" $entry.value) $)) }}
  {{- else if $from }}
    {{- if $from.secretKeyRef }}{{ $from = mergeOverwrite $default $from }}{{ end }}
    {{- $list = append $list (dict "name" $name "valueFrom" (tpl (toYaml $from) $ | fromYaml)) }}
  {{- else if not (hasKey $given $name) }}
    {{- $list = append $list (dict "name" $name "valueFrom" $default) }}
  {{- end }}
{{- end }}
{{- with $list }}{{ toYaml . }}{{ end }}
{{- end }}
