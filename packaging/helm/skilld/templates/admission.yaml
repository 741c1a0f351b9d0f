{{- if .Values.sandbox.admissionPolicy }}
{{- $namespace := include "skilld.sandboxNamespace" . }}
{{- $name := print (include "skilld.name" .) "." $namespace }}
# Pod Security has no exemption for one container. This is its level `restricted`
# with that exemption, and without what scripts' pods never use.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels: {{- include "skilld.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: {{ quote $namespace }}}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  variables:
    - name: inits
      expression: object.spec.?initContainers.orValue([])
    - name: all
      expression: variables.inits + object.spec.containers
    - name: contexts
      expression: variables.all.map(c, c.?securityContext.orValue({})) + [object.spec.?securityContext.orValue({})]
  validations:
    - message: a pod may share no namespace or port with its node
      expression: >-
        !object.spec.?hostNetwork.orValue(false) && !object.spec.?hostPID.orValue(false) &&
        !object.spec.?hostIPC.orValue(false) && variables.all.all(c, !has(c.ports))
    - message: a pod may have only emptyDir volumes
      expression: object.spec.?volumes.orValue([]).all(v, has(v.emptyDir))
    - message: a container may read no Secret
      expression: >-
        variables.all.all(c, !has(c.envFrom) && c.?env.orValue([]).all(e, !e.?valueFrom.?secretKeyRef.hasValue()))
    - message: a container may have no probe or hook, which the node would carry out
      expression: >-
        variables.all.all(c, !has(c.lifecycle) && !has(c.startupProbe) &&
        !has(c.readinessProbe) && !has(c.livenessProbe))
    - message: a container must drop all capabilities, and be unable to gain privileges
      expression: >-
        variables.all.all(c, 'ALL' in c.?securityContext.?capabilities.?drop.orValue([]) &&
        !c.?securityContext.?allowPrivilegeEscalation.orValue(true) && !c.?securityContext.?privileged.orValue(false))
    - message: a container must have a seccomp profile
      expression: >-
        variables.all.all(c,
        c.?securityContext.?seccompProfile.or(object.spec.?securityContext.?seccompProfile).hasValue())
    - message: a pod may not loosen seccomp, AppArmor, SELinux or /proc
      expression: >-
        variables.contexts.all(s, s.?seccompProfile.?type.orValue('') != 'Unconfined' &&
        s.?appArmorProfile.?type.orValue('') != 'Unconfined' && !has(s.seLinuxOptions) &&
        s.?procMount.orValue('Default') == 'Default') &&
        object.metadata.?annotations.orValue({}).all(key, !key.startsWith('container.apparmor.') ||
        object.metadata.annotations[key] != 'unconfined')
    - message: a pod may set no sysctl but net.ipv4.ip_unprivileged_port_start
      expression: >-
        object.spec.?securityContext.?sysctls.orValue([]).all(s, s.name == 'net.ipv4.ip_unprivileged_port_start')
    - message: only an init container may be root, or add a capability
      expression: >-
        object.spec.containers.all(c, size(c.?securityContext.?capabilities.?add.orValue([])) == 0 &&
        c.?securityContext.?runAsNonRoot.or(object.spec.?securityContext.?runAsNonRoot).orValue(false))
    - message: a pod may have one init container, which ends, and adds only NET_ADMIN and CHOWN
      expression: >-
        size(variables.inits) <= 1 && variables.inits.all(c, !has(c.restartPolicy) &&
        c.?securityContext.?capabilities.?add.orValue([]).all(name, name in ['NET_ADMIN', 'CHOWN']))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels: {{- include "skilld.labels" . | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- end }}
