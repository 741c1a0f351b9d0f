# A Secret, since the URL of a proxy or a package index may hold a password.
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "skilld.name" . }}-config
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "skilld.labels" . | nindent 4 }}
stringData:
  skilld.yaml: | {{- include "skilld.config" . | nindent 4 }}
