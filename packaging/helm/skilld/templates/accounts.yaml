apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "skilld.metadata" . | nindent 2 }}
  annotations: {{ toJson .Values.serviceAccountAnnotations }}
---
# All that the daemon may do in the cluster. A Job that runs nothing owns each
# replica's pods, so that the cluster removes them when the replica is gone.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "skilld.sandboxMetadata" . | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [create, list, watch, delete]}
  - {apiGroups: [""], resources: [pods/exec], verbs: [create, get]}
  - {apiGroups: [""], resources: [events], verbs: [list]}
  - {apiGroups: [batch], resources: [jobs], verbs: [create, patch, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "skilld.sandboxMetadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ include "skilld.name" . }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "skilld.name" . }}, namespace: {{ quote .Release.Namespace }}}
{{- if .Values.clusterTokens.enabled }}
---
# It has no rights in the cluster. Whoever may make its tokens is skilld's operator.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "skilld.name" . }}-operator
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "skilld.labels" . | nindent 4 }}
automountServiceAccountToken: false
{{- end }}
