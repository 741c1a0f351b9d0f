{{/* The part of skilld.yaml that follows from the chart's own values. */}}
{{- define "skilld.derivedConfig" -}}
{{- with .Values -}}
listen: ["unix:///run/skilld/skilld.sock", ":7443"]
data_dir: /var/lib/skilld/data
shutdown_grace: {{ int .shutdownGraceSeconds }}s
metrics: {listen: ":9464"}
replicas: {listen: ":7446"}
store:
  database: {{ quote .database.url }}
  blobs: {{ quote .blobs.url }}
  key_file: /etc/skilld/key/key
{{- if .tls.secret }}
tls: {cert: /etc/skilld/tls/tls.crt, key: /etc/skilld/tls/tls.key}
{{- else }}
tls: {terminated_by_proxy: true}
{{- end }}
backend: kubernetes
image: {{ quote .sandbox.image }}
kubernetes:
  namespace: {{ include "skilld.sandboxNamespace" $ | quote }}
  init_image: {{ quote .image }}
  image_pull_policy: {{ .imagePullPolicy }}
  image_pull_secrets: {{ toJson .imagePullSecrets }}
  {{- with .sandbox.fullImage }}
  full_image: {{ quote . }}
  {{- end }}
{{- if .mcp.enabled }}
mcp: {listen: ":7444"}
{{- end }}
{{- with .console.url }}
console: {listen: ":7445", url: {{ quote . }}}
{{- end }}
{{- end }}
{{- end }}

{{/* The cluster, as an entry under `oidc`. */}}
{{- define "skilld.clusterIssuer" -}}
issuer: {{ quote .Values.clusterTokens.issuer }}
audience: {{ quote .Values.clusterTokens.audience }}
jwks_url: https://kubernetes.default.svc/openid/v1/jwks
ca_file: /var/run/secrets/kubernetes.io/serviceaccount/ca.crt
token_file: /var/run/secrets/kubernetes.io/serviceaccount/token
rules:
  - claims: {sub: "system:serviceaccount:{{ .Release.Namespace }}:{{ include "skilld.name" . }}-operator"}
    operator: true
  {{- range .Values.clusterTokens.rules }}
  - {{ toJson . }}
  {{- end }}
{{- end }}

{{- define "skilld.config" -}}
{{- include "skilld.check" . }}
{{- $config := mustMergeOverwrite (deepCopy .Values.config) (include "skilld.derivedConfig" . | fromYaml) }}
{{- if .Values.clusterTokens.enabled }}
{{- $_ := set $config "oidc" (append ($config.oidc | default list) (include "skilld.clusterIssuer" . | fromYaml)) }}
{{- end }}
{{- toYaml $config }}
{{- end }}
