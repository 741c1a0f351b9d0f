{{- if .Values.sandbox.createNamespace }}
apiVersion: v1
kind: Namespace
metadata:
  name: {{ include "skilld.sandboxNamespace" . | quote }}
  labels:
    {{- include "skilld.labels" . | nindent 4 }}
    # No lower level allows the init container that removes the pod's network interface.
    # admission.yaml takes back all the rest.
    pod-security.kubernetes.io/enforce: privileged
{{- end }}
{{- with .Values.sandbox.quota }}
---
apiVersion: v1
kind: ResourceQuota
metadata: {{- include "skilld.sandboxMetadata" $ | nindent 2 }}
spec:
  hard: {{ toJson . }}
{{- end }}
