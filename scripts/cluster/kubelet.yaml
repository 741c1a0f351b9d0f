apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///var/lib/containerd.sock
tlsCertFile: /var/lib/kubelet.crt
tlsPrivateKeyFile: /var/lib/kubelet.key
authentication: {x509: {clientCAFile: /var/lib/ca.crt}}
podPidsLimit: 256
maxPods: 200
clusterDNS: [10.244.0.1]
clusterDomain: cluster.local
resolvConf: ""
volumePluginDir: /run/volume-plugins
failSwapOn: false
oomScoreAdj: 0

# The disk is the machine's, and an image that is removed cannot be pulled again.
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 100Mi}

# Patient on a busy machine, and quiet on an idle one.
runtimeRequestTimeout: 10m
nodeLeaseDurationSeconds: 240
nodeStatusUpdateFrequency: 30s
