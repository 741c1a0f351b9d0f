# docs/kubernetes.md walks through an install. Every Secret that is named here
# must exist already, in the release's namespace unless it says otherwise.

# Required. The daemon's image, from `make daemon-image`.
image: ""
# These two are for scripts' pods too, whose namespace needs the same Secrets.
imagePullPolicy: IfNotPresent
imagePullSecrets: []

database:
  # Required. postgres://USER@HOST/DATABASE, without the password.
  url: ""
  # A Secret with the key `password`.
  secret: ""

blobs:
  # Required. s3://BUCKET/PREFIX?region=REGION, with &endpoint=URL unless it is AWS's.
  # Or file:///PATH, where volumeMounts has a ReadWriteMany volume.
  url: ""
  # A Secret with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. Without it, the pod's own identity serves.
  secret: ""

key:
  # Required. A Secret whose `key` is 64 hex digits, which encrypt tenants' secrets.
  # It is mounted at /etc/skilld/key.
  secret: ""

tls:
  # Required. A Secret of the type kubernetes.io/tls, mounted at /etc/skilld/tls.
  secret: ""
  # Or plain TCP, where a mesh encrypts it.
  terminatedByProxy: false

# The rest of skilld.yaml, as docs/configuration.md has it. A change rolls the replicas.
config:
  # For each replica. The daemon's own defaults would go by the size of its node.
  capacity: {runs: 32, memory: 64GiB}
  pool: {min: 2, max: 32}

# How long a replica that is stopping lets its calls go on. Set it above your longest run.
shutdownGraceSeconds: 120

# Callers may present this cluster's service-account tokens. Those of the
# account RELEASE-operator, which the chart makes, have the operator's rights.
clusterTokens:
  enabled: true
  # `kubectl get --raw /.well-known/openid-configuration` shows it.
  issuer: https://kubernetes.default.svc.cluster.local
  audience: skilld
  # More rules, as docs/identity.md has them.
  rules: []

# Where scripts run.
sandbox:
  # Required. The runtime image, from `make image`.
  image: ""
  # The image with LibreOffice and Chromium, if skills need it.
  fullImage: ""
  # Default: the release's namespace, with "-sandbox" added. Put nothing else in it.
  namespace: ""
  # The namespace and the policy are the chart's only cluster-wide objects.
  createNamespace: true
  # Holds the namespace to the Pod Security level `restricted`, but for one init container.
  # Without it, or a policy like it, the daemon's Role is as good as root on a node.
  admissionPolicy: true
  # The `hard` limits of a ResourceQuota, such as {pods: 500}.
  quota: {}

mcp:
  # MCP over HTTP, on the Service's port 7444.
  enabled: false

console:
  # The address that people open, such as https://skilld.example.com.
  # It turns the console on, on the Service's port 7445.
  url: ""

service:
  type: ClusterIP
  annotations: {}

metrics:
  # For the Prometheus Operator. Pods also have the usual prometheus.io annotations.
  podMonitor: {enabled: false, labels: {}}

networkPolicy:
  enabled: true
  # NetworkPolicy peers that may call the Service. With none, anyone may; all need a token.
  callers: []
  # Peers that may read the metrics, which need no token.
  scrapers: [{podSelector: {}}]
  # Egress rules. With none, the daemon may reach anything. With some, list the API
  # server, PostgreSQL, the bucket, skills' sources, package indexes and granted hosts.
  egress: []

# Each may open 16 connections to PostgreSQL, whose default allows 100. An upgrade adds replicas for a while.
replicas: 2
autoscaling:
  enabled: false
  minReplicas: 2
  maxReplicas: 10
  # Of the CPU that a replica requests.
  cpuPercent: 70
disruptionBudget: {enabled: true, maxUnavailable: 1}

# For the daemon's pods.
resources:
  requests: {cpu: 250m, memory: 512Mi, ephemeral-storage: 4Gi}
  # Callers' requests may hold 2 GiB, and files for warm pods 1 GiB.
  limits: {memory: 4Gi}
serviceAccountAnnotations: {}
podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
# For the variables and files that `config` names.
env: []
volumes: []
volumeMounts: []
