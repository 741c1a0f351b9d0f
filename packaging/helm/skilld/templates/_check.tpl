{{/* Fails with all that is wrong with the values. The schema checks only names and types, since it cannot explain. */}}
{{- define "skilld.check" -}}
{{- with include "skilld.problems" . }}
{{- fail (print "\nThe values need changes (see docs/kubernetes.md):" .) }}
{{- end }}
{{- end }}

{{- define "skilld.problems" -}}
{{- with .Values }}
{{- if not .image }}
  image: name the daemon's image, which `make daemon-image` builds
{{- end }}
{{- if not .sandbox.image }}
  sandbox.image: name the runtime image, which `make image` builds
{{- end }}
{{- if not (regexMatch "^postgres(ql)?://" .database.url) }}
  database.url: write it like postgres://USER@HOST/DATABASE
{{- else if regexMatch "://[^/@]*:[^/@]*@|[?&]password=" .database.url }}
  database.url: move the password to a Secret, under the key `password`, and name that in database.secret
{{- end }}
{{- if not (regexMatch "^(s3|file)://" .blobs.url) }}
  blobs.url: write it like s3://BUCKET/PREFIX?region=REGION
{{- end }}
{{- if not .key.secret }}
  key.secret: name a Secret whose `key` is the output of `openssl rand -hex 32`
{{- end }}
{{- if eq (empty .tls.secret) (not .tls.terminatedByProxy) }}
  tls: either name a kubernetes.io/tls Secret in tls.secret, or set tls.terminatedByProxy
{{- end }}
{{- if eq (include "skilld.sandboxNamespace" $) $.Release.Namespace }}
  sandbox.namespace: choose another than the daemon's, since scripts' pods get rules of their own
{{- end }}
{{- if gt (int .autoscaling.minReplicas) (int .autoscaling.maxReplicas) }}
  autoscaling.minReplicas: keep it within maxReplicas
{{- end }}
{{- if and .config.oidc (not (kindIs "slice" .config.oidc)) }}
  config.oidc: write it as a list
{{- end }}
{{- range $key, $derived := include "skilld.derivedConfig" $ | fromYaml }}
  {{- $given := get $.Values.config $key }}
  {{- if and (kindIs "map" $derived) (kindIs "map" $given) }}
    {{- range keys $given | sortAlpha }}
      {{- if hasKey $derived . }}
  config.{{ $key }}.{{ . }}: remove it, since the chart sets it from its own values
      {{- end }}
    {{- end }}
  {{- else if $given }}
  config.{{ $key }}: remove it, since the chart sets it from its own values
  {{- end }}
{{- end }}
{{- end }}
{{- end }}
