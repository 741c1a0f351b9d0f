#!/usr/bin/env bash
# `make test-install`: installs skilld in each of the manual's ways and runs a
# script with no flags. Each trial has a container of its own, which sees the
# engine but neither the checkout nor a network. Every image has a name of this
# run's own, and goes at the end.
set -euo pipefail
cd "$(dirname "$0")/../.."

module=$(go list -m)
work=$(mktemp -d)
chmod 755 "$work"
id=skilld-trial-$(date +%s)-$$
runtime=$id:runtime
engine=${DOCKER_HOST:-unix:///var/run/docker.sock}
engine=${engine#unix://}
engine_group=$(stat -Lc %g "$engine")

clean_up() {
	local code=$? label
	for label in "skilld.trial=$id" "skilld.base.name=$runtime"; do
		docker ps --all --quiet --filter "label=$label" | xargs -r docker rm --force --volumes >/dev/null || true
	done
	docker images --quiet --filter "label=skilld.base.name=$runtime" | xargs -r docker rmi >/dev/null || true
	docker rmi "$runtime" "$id:daemon" >/dev/null 2>&1 || true
	forget_module
	rm -rf "$work"
	((code != 0)) || echo "Every way of installing ran a script."
}
trap clean_up EXIT
trap 'exit 130' INT TERM

# The module cache is shared so that the build cache is too. The trial's
# repository must not stay in it under the real one's name.
forget_module() {
	local cache clone
	cache=$(go env GOMODCACHE)
	clone=$cache/cache/vcs/$(printf 'git3:https://%s' "$module" | sha256sum | cut -d' ' -f1)
	chmod -R u+w "$cache/$module@"* 2>/dev/null || true
	rm -rf "$cache/$module@"* "$cache/cache/download/$module" "$clone"{,.info,.lock}
}

fail() {
	echo "FAILED: $*" >&2
	exit 1
}

# start_host [DOCKER FLAG]... IMAGE [ARG]...
start_host() {
	host=$(docker run --detach --init --network none --no-healthcheck --label "skilld.trial=$id" \
		--volume "$engine:/var/run/docker.sock" --volume "$work/files:$work/files:ro" "$@")
}

# A Debian system with skilld's dependencies and an ordinary user, but no skilld.
start_bare_host() {
	start_host --user 0 --entrypoint sleep "$id:daemon" infinity
	as root "rm -r /usr/local/bin/skill* /run/skilld; userdel skilld; chown root: /var/lib/skilld
		groupadd --non-unique --gid $engine_group docker; useradd --create-home --groups docker ordinary"
}

# as USER COMMANDS runs them in the host, with nothing of the image's
# environment. The first that fails ends them.
as() {
	docker exec --user "$1" "$host" env -i PATH="$work/files/bin:/usr/local/bin:/usr/sbin:/usr/bin" \
		bash -euc "export HOME=~$1; cd /; $2"
}

# serve USER COMMAND starts the daemon.
serve() { as "$1" "$2 >/tmp/skilld.log 2>&1 & echo \$! >/tmp/skilld.pid"; }

run_script() {
	local printed
	as "$1" "skillctl status --wait --timeout 10m && skillctl install $work/files/greeter" || {
		as "$1" "cat /tmp/skilld.log" || docker logs "$host"
		fail "the daemon is not ready"
	}
	printed=$(as "$1" "skillctl run greeter greet.py -- world")
	[[ $printed == "Hello, world, from user 65532" ]] || fail "the script printed: $printed"
}

stop_daemon() { as root "kill \$(</tmp/skilld.pid); timeout 120 tail --pid \$(</tmp/skilld.pid) -f /dev/null"; }

try_deb() {
	start_bare_host
	as root "dpkg --install $work/files/*.deb"
	as root "test -L /etc/systemd/system/multi-user.target.wants/skilld.service; skilld check
		grep -q __start_skillctl /usr/share/bash-completion/completions/skillctl
		cat $work/files/skilld.yaml >>/etc/skilld/skilld.yaml
		skilld image build --base $base --tag $runtime"
	# No systemd runs here, so the folders that the unit asks for are made by hand.
	as root "install -d -o skilld -g skilld /run/skilld /var/lib/skilld"
	serve skilld "$(sed -n 's/^Environment=//p' packaging/skilld.service) $(sed -n 's/^ExecStart=//p' packaging/skilld.service)"
	run_script root
	[[ $(as ordinary "skillctl list 2>&1" || true) == *sudo* ]] || fail "an ordinary user is not told how to reach the service"
	[[ $(as root "stat -c '%U:%G %a' /etc/skilld/key") == "root:skilld 640" ]] || fail "the key is not private"
	[[ $(as root "skillctl status") != *"in the clear"* ]] || fail "the key is not in use"
	stop_daemon
	as root "cp /etc/skilld/key /tmp/key; dpkg --install $work/files/*.deb; grep -q $runtime /etc/skilld/skilld.yaml
		dpkg --purge skilld; test \"\$(ls /etc/skilld)\" = key; cmp /etc/skilld/key /tmp/key
		test -n \"\$(ls /var/lib/skilld)\""
}

# systemd-analyze wants the unit's programs to exist, and only warns of a wrong key.
try_unit() {
	local complaints
	sed "s|/usr/bin/skilld|$PWD/bin/skilld|" packaging/skilld.service >"$work/skilld.service"
	complaints=$(systemd-analyze verify --man=no --recursive-errors=no "$work/skilld.service" 2>&1) || fail "$complaints"
	[[ $complaints != *skilld.service* ]] || fail "$complaints"
	systemd-analyze security --offline=true --threshold=20 "$work/skilld.service" | tail -n 1
}

try_archive() {
	start_bare_host
	as root "tar -xzf $work/files/*.tar.gz -C /tmp; install /tmp/skilld_*/skill{d,ctl,-init} /usr/local/bin
		install -D $work/files/skilld.yaml /etc/skilld/skilld.yaml"
	serve root skilld
	run_script root
	stop_daemon
}

try_image() {
	start_host --group-add "$engine_group" --read-only --tmpfs /tmp --tmpfs /run/skilld:uid=7443,mode=700 --cap-drop ALL \
		--volume "$work/files/skilld.yaml:/etc/skilld/skilld.yaml:ro" "$id:daemon"
	run_script skilld
	docker stop --time 60 "$host" >/dev/null
}

# git fetches the module's address from a copy of the last commit.
from_local_git() {
	GOPRIVATE=${module%/*} GIT_ALLOW_PROTOCOL=file GIT_CONFIG_COUNT=1 \
		GIT_CONFIG_KEY_0="url.file://$work/repository.insteadOf" GIT_CONFIG_VALUE_0="https://$module" \
		bash -euc "cd '$work'; $1"
}

try_go_install() {
	local remedy
	git init --quiet --bare --initial-branch main "$work/repository"
	git -C "$work/repository" fetch --quiet --update-shallow "$PWD" HEAD:main
	GOBIN=$work/files/bin from_local_git "go install $module/cmd/skilld@latest $module/cmd/skillctl@latest"
	start_bare_host
	docker rmi "$runtime" >/dev/null
	as ordinary "install -D $work/files/skilld.yaml ~/.config/skilld/skilld.yaml
		skilld image build --base $base --tag $runtime"
	serve ordinary skilld
	as ordinary "timeout 120 bash -c 'until skillctl list; do sleep 0.2; done 2>/dev/null'"
	# shellcheck disable=SC2016 # The backquotes are the message's.
	remedy=$(as ordinary "skillctl status" | sed -n 's/.*run `\(GOBIN=.*@v.*\)`.*/\1/p') || true
	[[ $remedy ]] || fail "the status does not say how to get skill-init"
	echo "as the status says: $remedy"
	from_local_git "$remedy"
	run_script ordinary
	stop_daemon
}

# The base that `make image` found, so that the builds here come from the engine's cache.
base=$(docker images --format '{{.Repository}}:{{.Tag}}' --filter reference=debian:trixie-slim --filter reference=skilld-base:trixie | sort | sed -n 1p)
[[ $base ]] || fail "the engine has no Debian image: run \`make image IMAGEFLAGS=-force\`"

make daemon-image dist DIST="$work/files" PLATFORMS="linux-$(go env GOARCH)" IMAGEFLAGS="-base $base -tag $id:daemon"
mkdir -p "$work/files/"{bin,greeter/scripts}
printf 'image: %s\nskills_sh: {enabled: false}\npool: {min: 1}\n' "$runtime" >"$work/files/skilld.yaml"
printf -- '---\nname: greeter\ndescription: Greets.\n---\nRun greet.py.\n' >"$work/files/greeter/SKILL.md"
echo 'import os, sys; print(f"Hello, {sys.argv[1]}, from user {os.getuid()}")' >"$work/files/greeter/scripts/greet.py"
chmod -R a+rX "$work/files"

for trial in unit deb archive image go_install; do
	printf '\n-- %s\n' "$trial"
	"try_$trial"
done
