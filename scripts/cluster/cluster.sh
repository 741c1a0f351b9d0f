#!/usr/bin/env bash
# A real Kubernetes cluster of one node, for tests. It needs root on Debian.
#
#   cluster.sh start             starts it, unless it runs
#   cluster.sh import IMAGE...   copies images to it from the Docker engine
#   cluster.sh exec COMMAND...   runs a command on its network, with kubectl and KUBECONFIG
#   cluster.sh stop              ends it, and removes all that it made
#
# It has processes, mounts, cgroups and a network of its own, with no way out.
# CLUSTER names it, so that several can run.
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
# shellcheck source=scripts/testlib.sh
source "$here/../testlib.sh"

name=${CLUSTER:-skilld-cluster}
state=/var/lib/$name
programs=${TOOLS:-$here/../../.tools}/kubernetes/bin
pinned=(kubernetes-{server,node,client}'=1.34.3' 'etcd=3.4.16')

say() { echo "cluster: $*" >&2; }

install_programs() {
	need_packages containerd runc containernetworking-plugins dnsmasq-base iptables iproute2 openssl gcc libc6-dev
	[[ $(cat "$programs/../pinned" 2>/dev/null) != "${pinned[*]}" ]] || return 0
	command -v micromamba >/dev/null || fail 'this needs micromamba, to install Kubernetes from conda-forge'
	say "installing ${pinned[*]}"
	micromamba create --quiet --yes --prefix "${programs%/bin}" --channel conda-forge "${pinned[@]}" >&2
	echo "${pinned[*]}" >"$programs/../pinned"
}

# Prints the cluster's cgroup in each hierarchy: one on cgroup v2, and several on v1.
cgroups() { findmnt --list --noheadings --types cgroup,cgroup2 --output TARGET | sed "s|\$|/$name|"; }

make_cgroups() {
	local group
	for group in $(cgroups); do
		mkdir "$group"
		if [[ -e $group/cgroup.clone_children && -e $group/cpuset.cpus ]]; then # v1 starts with none of either
			cat "$group/../cpuset.cpus" >"$group/cpuset.cpus"
			cat "$group/../cpuset.mems" >"$group/cpuset.mems"
		fi
		# Otherwise the whole cluster has the weight of one process on a busy machine.
		[[ ! -e $group/cpu.shares ]] || echo 4096 >"$group/cpu.shares"
	done
}

# Prints the id of the unshare that holds the cluster, if it runs.
holder() {
	local pid
	pid=$(cat "$state/pid" 2>/dev/null) && grep -qsF "$state" "/proc/$pid/cmdline" && echo "$pid"
}

start() {
	if ! holder >/dev/null; then
		stop # what a crash left
		install_programs
		say "starting; the logs are in $state/log"
		install -d -m 700 "$state" "$state/log"
		# A copy, since bash reads a script as it goes.
		cp -r "$here" "$state/setup"
		ln -s "$(realpath "$programs")" "$state/bin"
		make_cgroups
		# The holder stays out of the cgroups, whose top must be empty on cgroup v2.
		# shellcheck disable=SC2016,SC2046
		setsid unshare --mount --net --pid --uts --ipc --mount-proc --kill-child bash -ec '
			for group in "${@:2}"; do echo $$ >"$group/cgroup.procs"; done
			exec unshare --cgroup bash "$1/setup/node.sh" "$1"' bash "$state" $(cgroups) </dev/null &>"$state/log/node.log" &
		echo $! >"$state/pid"
	fi
	local pid=${!:-$(holder)} deadline=$((SECONDS + 600))
	until [[ -e $state/ready ]]; do
		if [[ ! -e /proc/$pid/exe ]] || ((SECONDS > deadline)); then
			tail -n 5 "$state"/log/*.log >&2
			fail "the cluster did not start. Its logs are in $state/log until: $0 stop"
		fi
		sleep 1
	done
}

stop() {
	local pid group
	# The kernel ends all of a namespace's processes with its first, and then its mounts and network.
	if pid=$(holder); then kill -KILL "$pid"; fi
	for group in $(cgroups); do
		[[ ! -d $group ]] || eventually find "$group" -depth -type d -delete
	done
	rm -rf --one-file-system "$state"
}

running() { holder || fail "no cluster runs. Run: $0 start"; }

((EUID == 0)) || fail 'the cluster needs root'
case ${1:-} in
start | stop) "$1" ;;
import)
	running >/dev/null
	docker save "${@:2}" | ctr --address "$state/containerd.sock" --timeout 20m --namespace k8s.io images import -
	;;
exec)
	pid=$(running)
	# A proxy of the machine's cannot be reached from there.
	exec env -u HTTP_PROXY -u HTTPS_PROXY -u http_proxy -u https_proxy \
		PATH="$state/bin:$PATH" KUBECACHEDIR="$state/cache" \
		KUBECONFIG="$state/admin.conf" SKILLD_TEST_KUBECONFIG="$state/admin.conf" \
		nsenter --target "$pid" --net "${@:2}"
	;;
*) fail "usage: $0 start | import IMAGE... | exec COMMAND... | stop" ;;
esac
