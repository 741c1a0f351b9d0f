{{- if .Values.metrics.podMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "skilld.name" . }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- merge (include "skilld.labels" . | fromYaml) .Values.metrics.podMonitor.labels | toYaml | nindent 4 }}
spec:
  jobLabel: app.kubernetes.io/name # the example alerts expect the job "skilld"
  selector:
    matchLabels: {{- include "skilld.selector" . | nindent 6 }}
  podMetricsEndpoints: [{port: metrics}]
{{- end }}
