{{- $monitoring := .Values.monitoring }}
{{- if not .Values.plan.enabled }}
{{- if and $monitoring.enabled $monitoring.podMonitor.enabled (include "ccm.hasOperator" .) }}
{{- $spec := tpl (toYaml $monitoring.podMonitor.spec) . | fromYaml }}
{{- /* Otherwise the pod's namespace would displace that of the Service which a series is about. */}}
{{- range $spec.podMetricsEndpoints }}
  {{- if not (hasKey . "honorLabels") }}{{ $_ := set . "honorLabels" true }}{{ end }}
{{- end }}
{{- $_ := set $spec "selector" (dict "matchLabels" (include "ccm.selectorLabels" . | fromYaml)) }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "ccm.metadata" (list . $monitoring.podMonitor) | nindent 2 }}
spec:
  {{- toYaml $spec | nindent 2 }}
{{- end }}
{{- if and $monitoring.prometheusRule.enabled (include "ccm.hasOperator" .) }}
{{- $selector := $monitoring.prometheusRule.selector | default (printf "job=\"%s/%s\"" .Release.Namespace (include "ccm.name" .)) }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "ccm.metadata" (list . $monitoring.prometheusRule) | nindent 2 }}
spec:
  {{- .Files.Get "files/alerts.yaml" | replace "job=~\".*ccm-.*\"" $selector | fromYaml | toYaml | nindent 2 }}
{{- end }}
{{- if $monitoring.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "ccm.metadata" (list . $monitoring.dashboard) | nindent 2 }}
data:
  ccm.json: |
    {{- .Files.Get "files/dashboard.json" | trim | nindent 4 }}
{{- end }}
{{- end }}
