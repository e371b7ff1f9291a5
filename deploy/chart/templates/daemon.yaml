{{- include "ccm.checks" . }}
{{- if not .Values.plan.enabled }}
{{- $replicas := include "ccm.replicas" . | int }}
apiVersion: apps/v1
kind: {{ .Values.kind }}
metadata:
  {{- include "ccm.metadata" (list . dict) | nindent 2 }}
spec:
  revisionHistoryLimit: 2
  {{- if eq .Values.kind "Deployment" }}
  replicas: {{ $replicas }}
  strategy:
    {{- if .Values.strategy }}
    {{- toYaml .Values.strategy | nindent 4 }}
    {{- else if include "ccm.elects" . }}
    # On the host's network a further pod may find no Node with the port free.
    type: RollingUpdate
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
    {{- else }}
    # No Lease keeps an old pod and a new one apart.
    type: Recreate
    {{- end }}
  {{- end }}
  selector:
    matchLabels:
      {{- include "ccm.selectorLabels" . | nindent 6 }}
  template:
    {{- include "ccm.pod" . | nindent 4 }}
{{- if and .Values.podDisruptionBudget.enabled (eq .Values.kind "Deployment") (gt $replicas 1) }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "ccm.metadata" (list . dict) | nindent 2 }}
spec:
  maxUnavailable: {{ .Values.podDisruptionBudget.maxUnavailable }}
  selector:
    matchLabels:
      {{- include "ccm.selectorLabels" . | nindent 6 }}
{{- end }}
{{- end }}
