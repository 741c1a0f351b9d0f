#!/usr/bin/env bash
# Runs a command in a network namespace that has loopback and nothing else, so
# that no program under test can reach its maker. The engine's socket is a file,
# and still works there.
set -euo pipefail

namespaces=(--net)
((EUID == 0)) || namespaces+=(--map-root-user)
PATH=$PATH:/usr/sbin:/sbin exec unshare "${namespaces[@]}" sh -c 'ip link set lo up && exec "$@"' sh "$@"
