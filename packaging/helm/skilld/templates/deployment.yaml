apiVersion: apps/v1
kind: Deployment
metadata: {{- include "skilld.metadata" . | nindent 2 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  # A replica stops only once its successor is ready, so a bad upgrade takes nothing away.
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 25%}
  selector:
    matchLabels: {{- include "skilld.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "skilld.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        {{- $annotations := dict
          "checksum/config" (include "skilld.config" . | sha256sum)
          "prometheus.io/scrape" "true"
          "prometheus.io/port" "9464"
          "cluster-autoscaler.kubernetes.io/safe-to-evict" "true" }}
        {{- mergeOverwrite $annotations .Values.podAnnotations | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ include "skilld.name" . }}
      # After its grace, the daemon still stores sessions and removes its pods.
      terminationGracePeriodSeconds: {{ add .Values.shutdownGraceSeconds 30 }}
      # The pod's first process then reaps what git and ssh leave behind.
      shareProcessNamespace: true
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 7443
        runAsGroup: 7443
        fsGroup: 7443
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: skilld
          image: {{ quote .Values.image }}
          imagePullPolicy: {{ .Values.imagePullPolicy }}
          args: [--advertise=$(POD_IP)]
          env:
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            # For `kubectl exec ... skillctl`.
            - {name: SKILLD_ADDR, value: "unix:///run/skilld/skilld.sock"}
            {{- with .Values.database.secret }}
            - {name: PGPASSWORD, valueFrom: {secretKeyRef: {name: {{ quote . }}, key: password}}}
            {{- end }}
            {{- range .Values.env }}
            - {{ toJson . }}
            {{- end }}
          {{- with .Values.blobs.secret }}
          envFrom: [{secretRef: {name: {{ quote . }}}}]
          {{- end }}
          ports:
            {{- range $name, $port := include "skilld.ports" . | fromYaml }}
            - {name: {{ $name }}, containerPort: {{ $port }}}
            {{- end }}
            - {name: replicas, containerPort: 7446}
            - {name: metrics, containerPort: 9464}
          # A start may have to convert the store.
          startupProbe:
            {httpGet: {path: /healthz, port: metrics}, periodSeconds: 2, timeoutSeconds: 5, failureThreshold: 300}
          readinessProbe: {httpGet: {path: /readyz, port: metrics}, periodSeconds: 2, timeoutSeconds: 5}
          # It does not depend on PostgreSQL, whose outage a restart would not mend.
          livenessProbe: {httpGet: {path: /healthz, port: metrics}, timeoutSeconds: 10, failureThreshold: 6}
          terminationMessagePolicy: FallbackToLogsOnError
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            # A subPath is not updated, so an old replica keeps its configuration through an upgrade.
            - {name: config, mountPath: /etc/skilld/skilld.yaml, subPath: skilld.yaml, readOnly: true}
            - {name: key, mountPath: /etc/skilld/key, readOnly: true}
            {{- if .Values.tls.secret }}
            - {name: tls, mountPath: /etc/skilld/tls, readOnly: true}
            {{- end }}
            - {name: data, mountPath: /var/lib/skilld}
            - {name: run, mountPath: /run/skilld}
            - {name: tmp, mountPath: /tmp}
            {{- range .Values.volumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - {name: config, secret: {secretName: {{ include "skilld.name" . }}-config, defaultMode: 0440}}
        - {name: key, secret: {secretName: {{ quote .Values.key.secret }}, defaultMode: 0440}}
        {{- with .Values.tls.secret }}
        - {name: tls, secret: {secretName: {{ quote . }}, defaultMode: 0440}}
        {{- end }}
        - {name: data, emptyDir: {}} # only caches
        - {name: run, emptyDir: {medium: Memory}}
        - {name: tmp, emptyDir: {}}
        {{- range .Values.volumes }}
        - {{ toJson . }}
        {{- end }}
      topologySpreadConstraints:
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "skilld.selector" $ | nindent 14 }}
          matchLabelKeys: [pod-template-hash]
        {{- end }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      {{- range $key, $value := pick .Values "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
      {{- with $value }}
      {{ $key }}: {{ toJson . }}
      {{- end }}
      {{- end }}
