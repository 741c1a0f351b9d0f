apiVersion: v1
kind: Service
metadata:
  {{- include "skilld.metadata" . | nindent 2 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "skilld.selector" . | nindent 4 }}
  ports:
    {{- range $name, $port := include "skilld.ports" . | fromYaml }}
    - name: {{ $name }}
      port: {{ $port }}
      targetPort: {{ $name }}
      # A mesh would otherwise guess from the name.
      appProtocol: {{ if $.Values.tls.secret }}https{{ else }}{{ eq $name "grpc" | ternary "grpc" "http" }}{{ end }}
    {{- end }}
