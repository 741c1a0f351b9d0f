#!/usr/bin/env bash
# The tests of `make test-vm`, which systemd runs as root in the virtual machine.
# Each has a shell of its own, and may rely on what those before it in its group set up.
set -uo pipefail
[[ -e /dev/vdc && -d /payload ]] || { echo 'this takes over its machine: run "make test-vm"' >&2 && exit 1; }
cd /payload || exit
# shellcheck source=scripts/testlib.sh
. scripts/testlib.sh
# With CI set, a Go test that finds no engine fails instead of skipping.
export HOME=/root CI=true SKILLD_TEST_INIT=/payload/bin/skill-init

declare -A groups=(
	[engine]='engine_through_systemd engine_leaves_a_masked_unit'
	[package]='package service_reloads service_restarts own_daemon_beside_the_service service_stops package_purges'
	[oci-unit]='oci_unit oci_unit_stops oci_unit_crashes oci_unit_under_crun'
	[docker]=docker_contract
	[oci]=oci_contract
	[rootless]=rootless_engine
	[containerd]=containerd_store
)
# The last changes the engine's store for good.
all_groups='engine rootless package oci-unit docker oci containerd'

test_host() {
	systemctl start multi-user.target # systemd.run boots no further than it must
	expect 'the cgroup file system' "$(stat -fc %T /sys/fs/cgroup)" cgroup2fs
	expect AppArmor "$(</sys/module/apparmor/parameters/enabled)" Y
	echo "Linux $(uname -r), $(systemctl --version | sed -n 1p), $(runc --version | sed -n 1p), $(crun --version | sed -n 1p)"
}

test_engine_through_systemd() {
	systemctl stop docker.socket docker.service
	expect 'the first call' "$(scripts/engine.sh 2>&1)" '*starting docker.service*Docker * answers'
	local pid
	pid=$(main_pid docker)
	expect 'the second call' "$(scripts/engine.sh 2>&1)" ''
	expect 'the engines' "$(pidof dockerd)" "$pid"
	expect "the engine's cgroups" "$(docker info --format '{{.CgroupDriver}} {{.CgroupVersion}}')" 'systemd 2'
	docker version --format 'Docker {{.Server.Version}}'
}

test_engine_leaves_a_masked_unit() {
	systemctl mask --runtime --now docker.socket docker.service
	trap 'systemctl unmask --runtime docker.socket docker.service && systemctl start docker.service' EXIT
	expect 'the call' "$(scripts/engine.sh 2>&1 || echo failed)" '*masked*failed'
	expect 'the engines' "$(pidof dockerd)" ''
}

main_pid() { systemctl show --property MainPID --value "$1"; }

# The small image spares the OCI back end minutes of unpacking.
settings() { printf 'image: %s\nskills_sh: {enabled: false}\npool: {min: 1}\n' "$(</payload/base-image)"; }

# runs_a_script SKILLCTL [PROFILE] checks the script's user, limits and AppArmor profile.
runs_a_script() {
	"$1" status --wait --timeout 5m
	"$1" install /payload/scripts/vm/probe
	expect 'the confinement' "$("$1" run --memory 64MiB --cpus 0.5 probe probe.sh)" \
		"user=65532 memory=$((64 << 20)) swap=0 cpu=50000/100000 pids=[1-9]* profile=${2:-docker-default (enforce)}"
}

# as USER FUNCTION calls the function in a login session of that user.
as() { runuser --login "$1" -c "set -e; $(declare -f); $2"; }

test_package() {
	dpkg --install skilld.deb
	systemctl is-enabled skilld
	systemctl is-active skilld
	settings >>/etc/skilld/skilld.yaml
	systemctl restart skilld
	runs_a_script skillctl
	expect "the daemon's user" "$(stat -c %U "/proc/$(main_pid skilld)")" skilld
}

test_service_reloads() {
	local pid
	pid=$(main_pid skilld)
	echo 'no_such_key: 1' >>/etc/skilld/skilld.yaml
	! systemctl reload skilld || fail 'a bad file was reloaded'
	sed -i 's/^no_such_key.*/tenants: {acme: {}}/' /etc/skilld/skilld.yaml
	! skillctl --tenant acme list || fail 'the tenant is there before the reload'
	systemctl reload skilld
	eventually skillctl --tenant acme list
	expect 'the daemon' "$(main_pid skilld)" "$pid"
}

test_service_restarts() {
	systemctl kill --kill-whom main --signal KILL skilld
	eventually has_restarted skilld
	runs_a_script skillctl
}

has_restarted() { [[ $(systemctl show --property NRestarts --value "$1") == 1 ]]; }

test_own_daemon_beside_the_service() {
	useradd --create-home --shell /bin/bash --groups docker ordinary
	as ordinary own_daemon_beside_the_service
}

own_daemon_beside_the_service() {
	settings | install -D /dev/stdin ~/.config/skilld/skilld.yaml
	expect 'with no daemon of its own, the client' "$(skillctl list 2>&1)" '*use sudo*'
	# The client starts first, when the service's socket is the only one.
	(sleep 5 && exec skilld 2>skilld.log) &
	trap 'kill $! && wait' EXIT
	expect 'the store' "$(skillctl status --wait --timeout 2m)" '* in /home/ordinary/*'
	runs_a_script skillctl
}

test_service_stops() {
	systemctl stop skilld
	expect 'the result' "$(systemctl show --property Result --value skilld)" success
	expect 'the containers left' "$(docker ps --all --quiet)" ''
}

test_package_purges() {
	systemctl start skilld
	dpkg --purge skilld
	expect 'the daemons left' "$(pidof skilld)" ''
	expect 'what is left of the configuration' "$(ls -A /etc/skilld)" key
	expect 'the store' "$(ls /var/lib/skilld)" '?*'
}

oci_cgroups() { compgen -G '/sys/fs/cgroup/skilld-*' || true; }

# An operator's own unit, with systemd's default KillMode.
test_oci_unit() {
	settings >/srv/oci.yaml
	printf '[Service]\nExecStart=/payload/bin/skilld --backend oci --config /srv/oci.yaml --data-dir /srv/oci\n' \
		>/etc/systemd/system/skilld-oci.service
	systemctl start skilld-oci
	runs_a_script bin/skillctl
}

test_oci_unit_stops() {
	expect 'the cgroups in use' "$(oci_cgroups)" '?*'
	systemctl stop skilld-oci
	expect 'the result' "$(systemctl show --property Result --value skilld-oci)" success
	expect 'the cgroups left' "$(oci_cgroups)" ''
}

test_oci_unit_crashes() {
	systemctl start skilld-oci
	runs_a_script bin/skillctl
	systemctl kill --kill-whom main --signal KILL skilld-oci
	eventually systemctl is-failed skilld-oci
	expect 'the cgroups left' "$(oci_cgroups)" ''
}

# While AppArmor has Debian's profile for crun, the back end takes runc.
unload_crun_profile() {
	! grep -q '^crun ' /sys/kernel/security/apparmor/profiles || apparmor_parser --remove /etc/apparmor.d/crun
}

test_oci_unit_under_crun() {
	unload_crun_profile
	systemctl start skilld-oci
	trap 'systemctl stop skilld-oci' EXIT
	runs_a_script bin/skillctl
	expect 'the runtime' "$(bin/skillctl status)" '*crun 1.*'
}

# go_test PROGRAM TEST passes if that test ran, and no part of it failed or was skipped.
go_test() {
	"./$1" -test.v -test.timeout 0 -test.run "^$2\$" | tee /tmp/go-test.log
	grep -q -- "^--- PASS: $2 " /tmp/go-test.log || fail "$1 has no $2"
	! grep -q -- '--- SKIP' /tmp/go-test.log || fail 'a part was skipped'
}

test_docker_contract() { go_test docker.test TestContract; }

test_oci_contract() {
	unload_crun_profile
	go_test oci.test TestBackend
}

# The engines below have stores of their own, and only the small image loads in good time.
serves_from_the_base_image() {
	docker load --quiet --input /payload/base-image.tar
	settings >~/skilld.yaml
	/payload/bin/skilld --config ~/skilld.yaml --data-dir ~/store 2>~/skilld.log &
	trap 'kill $! && wait' EXIT
	runs_a_script /payload/bin/skillctl "$@"
	expect 'the warnings' "$(grep -iE 'warn|error' ~/skilld.log)" ''
}

# This user may not use the system's engine, and only a Docker context names its own.
test_rootless_engine() {
	useradd --create-home --shell /bin/bash rootless
	ln -s /usr/bin/docker /usr/share/docker.io/contrib # the set-up tool looks for it beside itself
	as rootless rootless_engine
}

rootless_engine() {
	PATH=$PATH:/usr/share/docker.io/contrib dockerd-rootless-setuptool.sh install --skip-iptables >setup.log 2>&1 ||
		fail "$(<setup.log)"
	expect 'the engine' "$(docker info --format '{{.SecurityOptions}}' 2>&1)" '*rootless*'
	expect 'make engine' "$(/payload/scripts/engine.sh 2>&1)" ''
	serves_from_the_base_image '*unconfined*' # only root may load a profile
}

test_containerd_store() {
	echo '{"features": {"containerd-snapshotter": true}}' | install -D /dev/stdin /etc/docker/daemon.json
	systemctl restart docker
	expect 'the store' "$(docker info --format '{{.DriverStatus}}')" '*io.containerd.snapshotter*'
	serves_from_the_base_image
}

run_tests() {
	local name failed=()
	for name; do
		echo "-- $name, at $SECONDS s"
		# In a condition, bash would ignore -e.
		(set -e; "test_$name")
		# shellcheck disable=SC2181
		if (($? != 0)); then
			failed+=("$name")
			echo "-- $name FAILED. The journal ends:"
			journalctl --lines 15 --output cat
		fi
	done
	((${#failed[@]} == 0)) || echo "failed: ${failed[*]}"
	echo "$(($# - ${#failed[@]})) passed, ${#failed[@]} failed"
}

tests=(host)
chosen=$(<chosen-groups)
for group in ${chosen:-$all_groups}; do
	# shellcheck disable=SC2206 # The names are to be split. An unknown group fails as an unknown test.
	tests+=(${groups[$group]:-$group})
done
eventually test -e /dev/virtio-ports/report
run_tests "${tests[@]}" 2>&1 | cat >/dev/virtio-ports/report
