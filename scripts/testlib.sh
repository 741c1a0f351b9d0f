# shellcheck shell=bash
# What the tests that are written in bash share.

fail() {
	echo "FAILED: $*" >&2
	exit 1
}

# expect WHAT GOT WANT, where WANT is a pattern.
# shellcheck disable=SC2053
expect() { [[ $2 == $3 ]] || fail "$1: got \"$2\", want \"$3\""; }

# eventually COMMAND... waits until the command succeeds.
eventually() {
	local deadline=$((SECONDS + 120))
	until "$@" >/dev/null 2>&1; do
		((SECONDS < deadline)) || fail "this never succeeded: $*"
		sleep 0.2
	done
}

# isolated COMMAND... runs it with processes, mounts, a network and a /run of
# its own, all of which end with it. An engine in there cannot meet the host's.
isolated() {
	[[ /var/run -ef /run ]] || fail '/var/run is not /run, so the sockets of the host cannot be hidden'
	# The first process must be a shell, which reaps orphans.
	env -u DOCKER_HOST -u DOCKER_CONTEXT DOCKER_CONFIG=/run/docker-config \
		unshare --mount --net --pid --mount-proc --kill-child \
		bash -c 'mount -t tmpfs -o mode=755 tmpfs /run && "$@"; exit $?' bash "$@"
}

# plain_dockerd [FLAG]... starts an engine in the background, with none of the host's settings.
plain_dockerd() {
	echo '{}' >/run/plain-dockerd.json
	dockerd --config-file /run/plain-dockerd.json --iptables=false --ip-forward=false --ip-masq=false "$@" \
		</dev/null &>/run/plain-dockerd.log &
}

# need_packages PACKAGE... installs those that are missing.
need_packages() {
	local package missing=()
	for package; do
		[[ $(dpkg-query --show --showformat '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
	done
	# debian_root reads apt's lists, so they must be there too.
	((${#missing[@]})) || [[ -z $(apt-get indextargets) ]] || return 0
	apt-get update --quiet=2 || true # one dead third-party source leaves Debian's lists usable
	DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends --quiet=2 \
		-o DPkg::Lock::Timeout=600 "${missing[@]}"
}

# debian_root FOLDER [MMDEBSTRAP FLAG]... installs Debian 13 there, from the mirror that this machine's apt uses.
# shellcheck disable=SC2016 # The variable is apt's.
debian_root() {
	local main security
	main=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
	security=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian-Security' | sed -n 1p)
	[[ $main ]] || fail 'apt knows no Debian mirror: add one, and run apt-get update'
	timeout --foreground 30m mmdebstrap --quiet --variant=minbase --format=directory \
		--aptopt="$(apt-config dump Acquire::http Acquire::https Acquire::Languages)" \
		--dpkgopt=force-unsafe-io --dpkgopt='path-exclude=/usr/share/locale/*' "${@:2}" \
		trixie "$1" "deb $main trixie main" ${security:+"deb $security trixie-security main"}
}
