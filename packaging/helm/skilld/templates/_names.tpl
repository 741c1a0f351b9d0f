{{/* Short enough for a suffix, within the 63 characters of a name. */}}
{{- define "skilld.name" -}}
{{ ternary .Release.Name (print .Release.Name "-skilld") (contains "skilld" .Release.Name) | trunc 54 | trimSuffix "-" }}
{{- end }}

{{- define "skilld.sandboxNamespace" -}}
{{ .Values.sandbox.namespace | default (print (trunc 55 .Release.Namespace) "-sandbox") }}
{{- end }}

{{- define "skilld.selector" -}}
app.kubernetes.io/name: skilld
app.kubernetes.io/instance: {{ quote .Release.Name }}
{{- end }}

{{- define "skilld.labels" -}}
{{ include "skilld.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | replace "+" "_" | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* The metadata of an object beside the daemon. */}}
{{- define "skilld.metadata" -}}
name: {{ include "skilld.name" . }}
namespace: {{ quote .Release.Namespace }}
labels: {{- include "skilld.labels" . | nindent 2 }}
{{- end }}

{{/* The metadata of an object beside scripts' pods. */}}
{{- define "skilld.sandboxMetadata" -}}
name: {{ include "skilld.name" . }}
namespace: {{ include "skilld.sandboxNamespace" . | quote }}
labels: {{- include "skilld.labels" . | nindent 2 }}
{{- end }}

{{/* The Service's ports, by name. */}}
{{- define "skilld.ports" -}}
grpc: 7443
{{ if .Values.mcp.enabled }}mcp: 7444{{ end }}
{{ if .Values.console.url }}console: 7445{{ end }}
{{- end }}
