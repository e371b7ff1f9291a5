{{- if .Values.plan.enabled }}
# Its log shows what the daemon would change. It completes only if that is nothing.
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "ccm.metadata" (list . dict) | nindent 2 }}
spec:
  backoffLimit: 0
  activeDeadlineSeconds: 600
  ttlSecondsAfterFinished: 3600
  template:
    {{- include "ccm.pod" . | nindent 4 }}
{{- end }}
