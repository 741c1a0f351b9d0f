# The shell in which a test follows a page. The test sets CHECKOUT, PROGRAMS and
# SCRATCH. These functions stand in for what a test cannot do as a reader would.
# shellcheck shell=bash disable=SC1090,SC2046
set -e

# The programs and the image are built already, so this only checks the targets.
make() {
	command make -C "$CHECKOUT" --dry-run "$@"
}

# With no flags, a daemon would take this machine's socket, store and configuration.
skilld() {
	if (($# == 0)); then
		set -- --config "$SCRATCH/skilld.yaml" --data-dir "$SCRATCH/data" --listen "$SKILLD_ADDR"
	fi
	if [[ $1 == --config ]]; then
		exec "$PROGRAMS/skilld" "$@" # in the background, so that $! is the daemon
	fi
	"$PROGRAMS/skilld" "$@"
}

# No agent is installed. These keep the command of the server that one would start.
# Only one server is tried, so a page must give all agents the same.
add_server() {
	[[ "$1 $2 $3 $4" == 'mcp add skilld --' ]] || return 1
	shift 4
	local server="cd ${PWD@Q} && exec ${*@Q}"
	[[ ! -e $SCRATCH/server.sh || $(<"$SCRATCH/server.sh") == "$server" ]] || return 1
	echo "$server" >"$SCRATCH/server.sh"
}
claude() { add_server "$@"; }
codex() { add_server "$@"; }
opencode() { add_server "$@"; }
gemini() { add_server "${@:1:3}" -- "${@:4}"; }

# A person's next command comes later than a reload takes.
kill() {
	builtin kill "$@"
	while [[ $1 == -HUP ]] && ! grep -q 'reloaded' skilld.log; do
		sleep 0.05
	done
}

# must_succeed FILE and must_fail FILE run a page's commands, and leave their output
# in FILE.out. They print a line if all went as it should, and else end the shell.
must_succeed() {
	source "$1" >"$1.out" 2>&1 </dev/null
	echo finished
}
must_fail() {
	if source "$1" >"$1.out" 2>&1 </dev/null; then
		exit 1
	fi
	echo finished
}

# A daemon removes its containers as it stops.
trap 'builtin kill $(jobs -p) 2>/dev/null || true; wait' EXIT
