{{/* Mistakes that the schema cannot explain. */}}
{{- define "ccm.checks" -}}
{{- $provider := .Values.provider }}
{{- if hasSuffix "hetznercloud/hcloud-cloud-controller-manager" .Values.image.repository }}
  {{- fail "image.repository names the Go controller: take `image` out of these values" }}
{{- end }}
{{- if and .Values.robot.enabled (ne $provider "hcloud") }}
  {{- fail "robot.enabled is for the provider hcloud" }}
{{- end }}
{{- if and .Values.networking.enabled (not (has $provider (list "hcloud" "openstack"))) }}
  {{- fail "networking.enabled is for the providers hcloud and openstack" }}
{{- end }}
{{- if and .Values.monitoring.prometheusRule.enabled (not .Values.monitoring.enabled) }}
  {{- fail "monitoring.prometheusRule.enabled needs monitoring.enabled" }}
{{- end }}
{{- if not .Values.plan.enabled }}
  {{- $several := or (gt (include "ccm.replicas" . | int) 1) (eq .Values.kind "DaemonSet") }}
  {{- if and $several (not (include "ccm.elects" .)) }}
    {{- fail "several replicas would act at once: set args.leader-elect=true, or run a Deployment with replicaCount=1" }}
  {{- end }}
  {{- $runs := include "ccm.controllers" . | fromYaml }}
  {{- if and (eq $provider "hcloud") $runs.service (include "ccm.switch" (list . "serve-classless" true)) }}
    {{- $other := lookup "apps/v1" "Deployment" .Release.Namespace "hcloud-cloud-controller-manager" }}
    {{- range dig "spec" "template" "spec" "containers" list $other }}
      {{- if and $other.spec.replicas (has "--leader-elect=false" (concat (.command | default list) (.args | default list))) }}
        {{- fail "the Deployment hcloud-cloud-controller-manager runs without a Lease, so both would act at once: scale it to 0 first" }}
      {{- end }}
    {{- end }}
  {{- end }}
{{- end }}
{{- end }}
