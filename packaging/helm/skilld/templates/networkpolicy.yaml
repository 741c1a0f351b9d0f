{{- with .Values.networkPolicy }}
{{- if .enabled }}
{{- $replicas := dict "podSelector" (dict "matchLabels" (include "skilld.selector" $ | fromYaml)) | toJson }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "skilld.metadata" $ | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "skilld.selector" $ | nindent 6 }}
  policyTypes: [Ingress{{ if .egress }}, Egress{{ end }}]
  ingress:
    - ports:
        {{- range include "skilld.ports" $ | fromYaml }}
        - port: {{ . }}
        {{- end }}
      {{- with .callers }}
      from: {{ toJson . }}
      {{- end }}
    - {ports: [{port: 7446}], from: [{{ $replicas }}]}
    {{- with .scrapers }}
    - {ports: [{port: 9464}], from: {{ toJson . }}}
    {{- end }}
  {{- with .egress }}
  egress:
    - {ports: [{port: 7446}], to: [{{ $replicas }}]}
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    {{- range . }}
    - {{ toJson . }}
    {{- end }}
  {{- end }}
---
# A second layer: a script's pod gives up its network interface before the script starts.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "skilld.sandboxMetadata" $ | nindent 2 }}
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
{{- end }}
{{- end }}
