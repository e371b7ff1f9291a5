{{/* Mistakes that the schema cannot explain. */}}
{{- define "ccm.checks" -}}
{{- $provider := .Values.provider }}
{{- if hasSuffix "hetznercloud/hcloud-cloud-controller-manager" (.Values.image.repository | default "") }}
  {{- fail "image.repository names the Go controller: take `image` out of these values" }}
{{- end }}
{{- if and .Values.robot.enabled (ne $provider "hcloud") }}
  {{- fail "robot.enabled is for the provider hcloud" }}
{{- end }}
{{- if .Values.floatingIPs.enabled }}
  {{- include "ccm.floatingIPChecks" . }}
{{- end }}
{{- if and .Values.networking.enabled (not (has $provider (list "hcloud" "openstack"))) }}
  {{- fail "networking.enabled is for the providers hcloud and openstack" }}
{{- end }}
{{- if and (ne $provider "servicelb") (or .Values.admissionPolicy.reservedPorts .Values.admissionPolicy.protectClass) }}
  {{- fail "admissionPolicy is for the provider servicelb" }}
{{- end }}
{{- if and (eq $provider "servicelb") (not .Values.rbac.daemonSets) }}
  {{- if ne (include "ccm.keyword" (list . "svclb-mode" "pods")) "direct" }}
    {{- fail "rbac.daemonSets=false needs args.svclb-mode=direct" }}
  {{- end }}
  {{- /* Beside the built-in ServiceLB, the DaemonSets are that one's. */}}
  {{- if include "ccm.switch" (list . "serve-classless" true) }}
    {{- $label := printf "svccontroller.%s.cattle.io/svcname" (include "ccm.keyword" (list . "program" "k3s")) }}
    {{- range (lookup "apps/v1" "DaemonSet" "" "").items }}
      {{- if and (hasPrefix "svclb-" .metadata.name) (hasKey (.metadata.labels | default dict) $label) }}
        {{- fail (printf "DaemonSet %s/%s would run unmanaged: keep rbac.daemonSets until direct mode has deleted it" .metadata.namespace .metadata.name) }}
      {{- end }}
    {{- end }}
  {{- end }}
{{- end }}
{{- with .Values.monitoring }}
  {{- if and .prometheusRule.enabled (not (and .enabled (or .podMonitor.enabled .prometheusRule.selector))) }}
    {{- fail "monitoring.prometheusRule needs monitoring.enabled, and the podMonitor or a selector for your own scrape job" }}
  {{- end }}
  {{- if and .podMonitor.enabled .host (or (hasPrefix "127." .host) (eq .host "::1")) }}
    {{- fail "monitoring.podMonitor cannot reach a monitoring.host on loopback" }}
  {{- end }}
{{- end }}
{{- if not .Values.plan.enabled }}
  {{- range $name := list "HCLOUD_METRICS_ADDRESS" "HCLOUD_METRICS_ENABLED" }}
    {{- if get ($.Values.env | default dict) $name }}
      {{- fail (printf "env.%s would be overridden: set monitoring.enabled, monitoring.host and monitoring.port instead" $name) }}
    {{- end }}
  {{- end }}
  {{- $several := or (gt (include "ccm.replicas" . | int) 1) (eq .Values.kind "DaemonSet") }}
  {{- if and $several (not (include "ccm.elects" .)) }}
    {{- fail "several replicas would act at once: set args.leader-elect=true, or run a Deployment with replicaCount=1" }}
  {{- end }}
  {{- if and (eq $provider "hcloud") (include "ccm.switch" (list . "serve-classless" true)) }}
    {{- include "ccm.hccmCheck" (list . .Release.Namespace) }}
    {{- /* Who makes no RBAC may not be allowed to look there. With a kubeconfig, the daemon may serve another cluster. */}}
    {{- if and (ne .Release.Namespace "kube-system") .Values.rbac.create (not (include "ccm.keyword" (list . "kubeconfig" ""))) }}
      {{- include "ccm.hccmCheck" (list . "kube-system") }}
    {{- end }}
  {{- end }}
{{- end }}
{{- end }}

{{/* Takes the root, and a namespace in which no hccm may run without a Lease. */}}
{{- define "ccm.hccmCheck" -}}
{{- $root := first . }}
{{- $namespace := last . }}
{{- range $kind := list "Deployment" "DaemonSet" }}
  {{- range $other := (lookup "apps/v1" $kind $namespace "").items }}
    {{- $runs := or (eq $kind "DaemonSet") $other.spec.replicas }}
    {{- $hasOurName := and (eq $namespace $root.Release.Namespace) (eq $other.metadata.name (include "ccm.name" $root)) }}
    {{- range $other.spec.template.spec.containers }}
      {{- $words := concat (.command | default list) (.args | default list) }}
      {{- $isOurs := and $hasOurName (eq .name "ccm-hcloud") }}
      {{- if and $runs (not $isOurs) (has "--cloud-provider=hcloud" $words) (has "--leader-elect=false" $words) }}
        {{- fail (printf "the %s %s/%s runs without a Lease, so both would act at once: stop it first" $kind $namespace $other.metadata.name) }}
      {{- end }}
    {{- end }}
  {{- end }}
{{- end }}
{{- end }}

{{- define "ccm.floatingIPChecks" -}}
{{- if ne .Values.provider "hcloud" }}
  {{- fail "floatingIPs.enabled is for the provider hcloud" }}
{{- end }}
{{- range $key, $value := .Values.args }}
  {{- if has (replace "_" "-" $key) (list "floating-ip-agent" "floating-ip-agent-namespace") }}
    {{- fail (printf "args.%s follows from floatingIPs.agent.enabled and the release's namespace: leave it out" $key) }}
  {{- end }}
{{- end }}
{{- if and (include "ccm.hasAgent" .) (not .Values.plan.enabled) }}
  {{- $agent := .Values.floatingIPs.agent }}
  {{- if and .Values.monitoring.enabled (eq (int $agent.healthPort) (include "ccm.port" . | int)) }}
    {{- fail "floatingIPs.agent.healthPort is the daemon's monitoring.port too: change one of them" }}
  {{- end }}
  {{- $labels := merge (include "ccm.agentLabels" . | fromYaml) ($agent.podLabels | default dict) }}
  {{- $differs := false }}
  {{- range $key, $value := include "ccm.selectorLabels" . | fromYaml }}
    {{- if ne (get $labels $key) $value }}{{ $differs = true }}{{ end }}
  {{- end }}
  {{- if not $differs }}
    {{- fail "selectorLabels would select the agent's pods too: keep app.kubernetes.io/name, or add a label that they lack" }}
  {{- end }}
{{- end }}
{{- end }}
