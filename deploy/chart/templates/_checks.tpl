{{/* Mistakes that the schema cannot explain. */}}
{{- define "ccm.checks" -}}
{{- $provider := .Values.provider }}
{{- if hasSuffix "hetznercloud/hcloud-cloud-controller-manager" (.Values.image.repository | default "") }}
  {{- fail "image.repository names the Go controller: take `image` out of these values" }}
{{- end }}
{{- if and .Values.robot.enabled (ne $provider "hcloud") }}
  {{- fail "robot.enabled is for the provider hcloud" }}
{{- end }}
{{- if and .Values.networking.enabled (not (has $provider (list "hcloud" "openstack"))) }}
  {{- fail "networking.enabled is for the providers hcloud and openstack" }}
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
    {{- range $kind := list "Deployment" "DaemonSet" }}
      {{- range $other := (lookup "apps/v1" $kind $.Release.Namespace "").items }}
        {{- $runs := or (eq $kind "DaemonSet") $other.spec.replicas }}
        {{- range $other.spec.template.spec.containers }}
          {{- $words := concat (.command | default list) (.args | default list) }}
          {{- $isOurs := and (eq .name "ccm-hcloud") (eq $other.metadata.name (include "ccm.name" $)) }}
          {{- if and $runs (not $isOurs) (has "--cloud-provider=hcloud" $words) (has "--leader-elect=false" $words) }}
            {{- fail (printf "the %s %s runs without a Lease, so both would act at once: stop it first" $kind $other.metadata.name) }}
          {{- end }}
        {{- end }}
      {{- end }}
    {{- end }}
  {{- end }}
{{- end }}
{{- end }}
