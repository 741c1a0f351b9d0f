#!/usr/bin/env bash
# The servers that replicas share, for tests and for trying them out: Debian's PostgreSQL, and
# conda-forge's SeaweedFS as the bucket. They listen on loopback alone.
#
#   shared.sh install TOOLS_FOLDER
#   shared.sh start TOOLS_FOLDER STATE_FOLDER
#   shared.sh stop TOOLS_FOLDER STATE_FOLDER
set -euo pipefail

seaweedfs_version=4.18
action=${1:?usage: shared.sh install|start|stop TOOLS_FOLDER [STATE_FOLDER]}
tools=${2:?name the folder for tools}
weed=$tools/seaweedfs/bin/weed
# PostgreSQL takes this port, the bucket the next, and the rest of SeaweedFS the seven after that.
port=${SHARED_PORT:-17450}

fail() {
	echo "$*" >&2
	exit 1
}

postgres_programs() {
	local found=(/usr/lib/postgresql/*/bin/pg_ctl)
	[[ -x ${found[-1]} ]] && dirname "${found[-1]}"
}

install() {
	if ! postgres_programs >/dev/null; then
		command -v apt-get >/dev/null || fail "this needs Debian or Ubuntu, for their package postgresql"
		local as_root=(env DEBIAN_FRONTEND=noninteractive)
		((EUID == 0)) || as_root=(sudo "${as_root[@]}")
		# One dead third-party source fails the update and leaves Debian's lists usable.
		"${as_root[@]}" apt-get update || true
		"${as_root[@]}" apt-get install --yes --no-install-recommends postgresql
	fi
	if [[ ! -x $weed ]]; then
		command -v micromamba >/dev/null || fail "this needs micromamba, to install SeaweedFS from conda-forge"
		micromamba create --quiet --yes --prefix "$tools/seaweedfs" --channel conda-forge "seaweedfs=$seaweedfs_version"
	fi
}

# postgres runs one of PostgreSQL's programs, which refuse to be root.
postgres() {
	local command=("$(postgres_programs)/$1" "${@:2}")
	((EUID != 0)) || command=(runuser -u postgres -- "${command[@]}")
	(cd / && "${command[@]}")
}

start_postgres() {
	if [[ ! -e postgres/PG_VERSION ]]; then
		mkdir -p postgres
		cp password postgres.password
		((EUID != 0)) || chown postgres postgres postgres.password
		postgres initdb --pgdata "$state/postgres" --username skilld --encoding UTF8 --auth scram-sha-256 \
			--pwfile "$state/postgres.password" >/dev/null
		rm postgres.password
	fi
	postgres pg_ctl status --pgdata "$state/postgres" >/dev/null ||
		postgres pg_ctl start --pgdata "$state/postgres" --silent --log "$state/postgres/log" \
			--options "-p $port -c listen_addresses=127.0.0.1 -c unix_socket_directories="
}

seaweedfs_runs() {
	[[ -e seaweedfs/pid && $(readlink "/proc/$(<seaweedfs/pid)/cwd") == "$state/seaweedfs" ]]
}

# s3 sends one signed request for the bucket, or for an object in it.
s3() {
	curl --silent --fail --max-time 10 --noproxy '*' --output /dev/null --config - --aws-sigv4 aws:amz:us-east-1:s3 \
		--header 'x-amz-content-sha256: UNSIGNED-PAYLOAD' "${@:2}" "$endpoint/skilld$1" <<<"user = skilld:$password"
}

start_seaweedfs() {
	if ! seaweedfs_runs; then
		mkdir -p seaweedfs
		cat >seaweedfs/s3.json <<-END
			{"identities": [{"name": "skilld", "actions": ["Admin"],
			  "credentials": [{"accessKey": "skilld", "secretKey": "$password"}]}]}
		END
		local ports=() next=$port part
		for part in s3 master volume filer; do
			ports+=("-$part.port" $((++next)) "-$part.port.grpc" $((++next)))
		done
		(cd seaweedfs && exec setsid env -i HOME="$PWD" "$weed" server -dir . -ip 127.0.0.1 -ip.bind 127.0.0.1 \
			-master.telemetry=false -master.peers none -master.volumeSizeLimitMB 1024 -volume.max 64 \
			-volume.preStopSeconds 0 -s3 -s3.config s3.json -s3.port.iceberg 0 "${ports[@]}") &>seaweedfs/log </dev/null &
		echo $! >seaweedfs/pid
	fi
	for _ in {1..120}; do
		s3 "" --request PUT || true
		s3 /ready --request PUT --data yes && return
		sleep 0.5
		seaweedfs_runs || break
	done
	fail "SeaweedFS did not start: see $state/seaweedfs/log"
}

start() {
	for secret in password key; do
		[[ -s $secret ]] || od -An -N32 -tx1 /dev/urandom | tr -d ' \n' >$secret
	done
	password=$(<password) endpoint=http://127.0.0.1:$((port + 1))
	start_postgres
	start_seaweedfs
	cat >skilld.yaml <<-END
		store:
		  database: postgres://skilld:$password@127.0.0.1:$port/postgres?sslmode=disable
		  blobs: s3://skilld/trial?endpoint=$endpoint&region=us-east-1
		  key_file: $state/key
	END
	echo "export AWS_ACCESS_KEY_ID=skilld AWS_SECRET_ACCESS_KEY=$password" >./env
	cat <<-END
		PostgreSQL and the bucket are up. Give each replica a data folder and a socket of its own:

		  . $state/env
		  bin/skilld --config $state/skilld.yaml --data-dir $state/a --listen unix://$state/a.sock

		\`make shared-stop\` stops them, and keeps their data in $state.
	END
}

stop() {
	if [[ -e postgres/postmaster.pid ]]; then
		postgres pg_ctl stop --pgdata "$state/postgres" --silent
	fi
	if seaweedfs_runs; then
		kill "$(<seaweedfs/pid)"
	fi
	while seaweedfs_runs; do sleep 0.2; done
	# No flag moves these.
	for next in $(seq $((port + 1)) $((port + 8))); do
		rm -f /tmp/seaweedfs-*-"$next".sock
	done
}

case $action in
install) install ;;
start | stop)
	state=${3:?name the folder for the servers\' data}
	umask 077
	# The user postgres must be able to pass through it.
	[[ -e $state ]] || mkdir -m 711 "$state"
	[[ -O $state && ! -L $state ]] || fail "$state is not a folder of yours: set SHARED_DIR to another"
	cd "$state"
	state=$(pwd -P)
	"$action"
	;;
*) fail "$action is not known: use install, start or stop" ;;
esac
