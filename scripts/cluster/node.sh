#!/usr/bin/env bash
# The first process in the cluster's namespaces, which cluster.sh makes. It sets
# them up and starts the cluster's programs. When one of those ends, all do.
set -euo pipefail

node=10.244.0.1 # kubelet.yaml and cni.conflist have it too
services=10.96.0.0/16
api_service=10.96.0.1

# Kubernetes has fixed paths under these folders. In here, the state folder is /var/lib.
mount --bind "$1" /var/lib
mount --bind /var/lib/log /var/log
mount -t tmpfs -o mode=755 tmpfs /run
cd /var/lib
export PATH=/var/lib/bin:$PATH KUBECONFIG=/var/lib/admin.conf KUBECACHEDIR=/var/lib/cache
unset HTTP_PROXY HTTPS_PROXY http_proxy https_proxy NOTIFY_SOCKET

# Mounted anew, each hierarchy has the cluster's cgroup as its root.
mount_cgroups() {
	local mounts target type options
	mounts=$(findmnt --list --noheadings --types cgroup,cgroup2 --output TARGET,FSTYPE,FS-OPTIONS)
	while read -r target type options; do
		umount --lazy "$target"
		mount -t "$type" -o "$options" "$type" "$target"
	done <<<"$mounts"
	if [[ -e /sys/fs/cgroup/cgroup.controllers ]]; then # v2 hands controllers down only from an empty cgroup
		mkdir /sys/fs/cgroup/node
		echo $$ >/sys/fs/cgroup/node/cgroup.procs
		sed -E 's/[^ ]+/+&/g' /sys/fs/cgroup/cgroup.controllers >/sys/fs/cgroup/cgroup.subtree_control
	fi
}

# The kubelet sets these, and they have no namespace. It gets copies.
shield_sysctls() {
	local setting copy
	for setting in vm/{overcommit_memory,panic_on_oom} kernel/{panic,panic_on_oops,keys/root_max{keys,bytes}}; do
		copy=/run/${setting//\//.}
		cat "/proc/sys/$setting" >"$copy"
		mount --bind "$copy" "/proc/sys/$setting"
	done
}

make_network() {
	hostname node
	ip link set lo up
	# Without an address of its own, a bridge takes one from its ports, which come and go.
	ip link add cni0 address 02:00:00:00:00:01 type bridge
	ip address add "$node/24" dev cni0
	ip link set cni0 up
	ip route add "$services" dev cni0
}

# certificate NAME SUBJECT [FLAG]... makes NAME.crt and NAME.key.
certificate() {
	openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 30 \
		-keyout "$1.key" -out "$1.crt" -subj "$2" "${@:3}" 2>/dev/null
}

# identity NAME SUBJECT makes a certificate for clients and servers, and the kubeconfig NAME.conf.
identity() {
	certificate "$1" "$2" -CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE \
		-addext "subjectAltName=IP:$node,IP:$api_service,DNS:kubernetes.default.svc"
	cat >"$1.conf" <<-END
		apiVersion: v1
		kind: Config
		clusters: [{name: test, cluster: {server: "https://$node:6443", certificate-authority: ca.crt}}]
		users: [{name: $1, user: {client-certificate: $1.crt, client-key: $1.key}}]
		contexts: [{name: test, context: {cluster: test, user: $1}}]
		current-context: test
	END
}

# Every pod needs the pause image, and no registry is in reach.
import_pause_image() (
	cd "$(mktemp -d -p /run)"
	gcc -static -Os -s -o pause /var/lib/setup/pause.c
	tar -cf layer.tar pause
	cat >config.json <<-END
		{"os": "linux", "architecture": "$(arch | sed 's/x86_64/amd64/; s/aarch64/arm64/')",
		 "config": {"User": "65535:65535", "Entrypoint": ["/pause"]},
		 "rootfs": {"type": "layers", "diff_ids": ["sha256:$(sha256sum layer.tar | cut -c-64)"]}}
	END
	echo '[{"Config": "config.json", "RepoTags": ["localhost/pause:1"], "Layers": ["layer.tar"]}]' >manifest.json
	tar -c manifest.json config.json layer.tar |
		ctr --address /var/lib/containerd.sock --namespace k8s.io images import -
)

launch() { "$@" &>"/var/log/$1.log" & }

# await COMMAND... waits until it succeeds, or a program has ended.
await() {
	local launched
	launched=$(jobs -p | wc -l)
	until "$@" &>/dev/null; do
		sleep 1
		(($(jobs -pr | wc -l) == launched)) || exit 1
	done
}

mount_cgroups
shield_sysctls
mount --make-rshared / # among the cluster's own mounts: unshare has cut them off from the machine's
make_network

certificate ca /CN=test-cluster
identity admin /O=system:masters/CN=admin
identity apiserver /O=system:masters/CN=apiserver
identity controllers /CN=system:kube-controller-manager
identity scheduler /CN=system:kube-scheduler
identity proxy /CN=system:kube-proxy
identity kubelet /O=system:nodes/CN=system:node:node
openssl genrsa -out tokens.key 2048

# Of the cluster's names, only the API server's resolves.
launch dnsmasq --keep-in-foreground --conf-file=/dev/null --no-resolv --no-hosts --log-facility=- --local=/#/ \
	--host-record="kubernetes.default.svc.cluster.local,$api_service"
launch containerd --config setup/containerd.toml
launch etcd --data-dir /run/etcd --heartbeat-interval 1000 --election-timeout 10000 --logger zap --log-level warn
# This etcd is too old for WatchList.
launch kube-apiserver --etcd-servers http://127.0.0.1:2379 --advertise-address "$node" \
	--etcd-healthcheck-timeout 30s --etcd-readycheck-timeout 30s --service-cluster-ip-range "$services" \
	--tls-cert-file apiserver.crt --tls-private-key-file apiserver.key --client-ca-file ca.crt \
	--kubelet-client-certificate apiserver.crt --kubelet-client-key apiserver.key \
	--kubelet-certificate-authority ca.crt --kubelet-preferred-address-types InternalIP --kubelet-timeout 1m \
	--service-account-issuer https://kubernetes.default.svc.cluster.local \
	--service-account-key-file tokens.key --service-account-signing-key-file tokens.key \
	--authorization-mode Node,RBAC --allow-privileged --enable-priority-and-fairness=false \
	--feature-gates WatchList=false \
	--enable-admission-plugins NodeRestriction,PodSecurity,OwnerReferencesPermissionEnforcement
await test -S containerd.sock
import_pause_image
await kubectl get --raw /readyz

# With one of each there is no leader to elect, and no lease to lose on a busy machine.
launch kube-controller-manager --kubeconfig controllers.conf --leader-elect=false --secure-port 0 \
	--use-service-account-credentials --service-account-private-key-file tokens.key --root-ca-file ca.crt \
	--node-monitor-period 1m --node-monitor-grace-period 1h --flex-volume-plugin-dir /run/volume-plugins
launch kube-scheduler --kubeconfig scheduler.conf --leader-elect=false --secure-port 0
launch kubelet --kubeconfig kubelet.conf --config setup/kubelet.yaml --node-ip "$node" --housekeeping-interval 1m
# The size of the table of connections is the machine's, so it is left alone.
launch kube-proxy --kubeconfig proxy.conf --cluster-cidr "${node%.1}.0/24" --conntrack-max-per-core 0 \
	--oom-score-adj "$(</proc/self/oom_score_adj)" --iptables-sync-period 5m

await kubectl wait --for condition=Ready node/node
await kubectl get serviceaccount default
await kubectl --server "https://$api_service" --request-timeout 10s get --raw /readyz
touch ready
wait -n
