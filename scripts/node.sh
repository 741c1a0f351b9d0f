#!/usr/bin/env bash
# Prints the folder of a Node that is new enough for the TypeScript client. If
# the one on the PATH is not, it installs conda-forge's under the given folder.
set -euo pipefail

oldest=22
pinned=24.16.0
own=${1:?usage: node.sh TOOLS_FOLDER}/node

for node in "$(command -v node || true)" "$own/bin/node"; do
	if [[ -x $node ]] && (($("$node" --print 'parseInt(process.versions.node)') >= oldest)); then
		dirname "$node"
		exit
	fi
done
command -v micromamba >/dev/null || {
	echo "this needs Node $oldest or later on the PATH, or micromamba to install one" >&2
	exit 1
}
micromamba create --quiet --yes --prefix "$own" --channel conda-forge "nodejs=$pinned" >&2
echo "$own/bin"
