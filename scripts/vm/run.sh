#!/usr/bin/env bash
# `make test-vm`: boots Debian under QEMU and runs inside.sh there. The machine
# has no network, and three disks: its root and the engine's images, which are
# kept between runs and never written to, and what is to be tested.
set -euo pipefail
cd "$(dirname "$0")/../.."
# shellcheck source=scripts/testlib.sh
. scripts/testlib.sh

cache=${XDG_CACHE_HOME:-$HOME/.cache}/skilld-vm
runtime=skilld-runtime:latest

say() { printf '== vm, at %d:%02d: %s\n' $((SECONDS / 60)) $((SECONDS % 60)) "$*"; }

# make_disk FOLDER FILE leaves 4 GiB free. The file is sparse.
make_disk() {
	mke2fs -q -t ext4 -O ^has_journal -d "$1" "$2" "$(($(du -sm "$1" | cut -f1) + 4096))M" >/dev/null
}

# cached NAME KEY has make_NAME fill the folder $cache/NAME, unless it did so for this key.
cached() {
	if [[ $(cat "$cache/$1/key" 2>/dev/null) == "$2" ]]; then
		say "the $1 disk in $cache is current"
		return
	fi
	say "making the $1 disk"
	rm -rf "${cache:?}/$1"
	mkdir "$cache/$1"
	"make_$1" "$cache/$1"
	echo "$2" >"$cache/$1/key"
}

# The initramfs needs only the disk's driver; with all of them it is slow to unpack under emulation.
# shellcheck disable=SC2016 # mmdebstrap gives its hooks the folder.
make_root() {
	local packages=(
		linux-image-cloud-amd64 initramfs-tools zstd systemd-sysv udev dbus libpam-systemd login apparmor
		docker.io docker-cli runc crun ca-certificates git procps
		rootlesskit slirp4netns uidmap dbus-user-session iproute2 # for rootless Docker
	)
	debian_root "$work/root" --include="${packages[*]}" \
		--essential-hook='mkdir -p "$1/etc/initramfs-tools/conf.d" "$1/usr/share/initramfs-tools/modules.d"' \
		--essential-hook='echo MODULES=list >"$1/etc/initramfs-tools/conf.d/small"' \
		--essential-hook='printf "%s\n" virtio_pci virtio_blk ext4 >"$1/usr/share/initramfs-tools/modules.d/disk"'
	cp "$work/root/boot/vmlinuz-"* "$1/kernel"
	cp "$work/root/boot/initrd.img-"* "$1/initrd"
	make_disk "$work/root" "$1/disk"
}

# Under emulation an image takes minutes to load. So an engine on this machine
# loads it, and the virtual machine's engine gets that engine's folders.
make_images() {
	export -f load_images plain_dockerd eventually fail
	docker save "$runtime" "$base" | isolated timeout --foreground 30m bash -euc "load_images '$work/engine'"
	mkdir "$work/images"
	mv "$work/engine/"{image,overlay2} "$work/images"
	make_disk "$work/images" "$1/disk"
}

load_images() {
	plain_dockerd --data-root "$1" --storage-driver overlay2 --bridge none
	(eventually docker version </dev/null) || fail "$(tail /run/plain-dockerd.log)"
	docker load --quiet
	kill $! && wait
}

make_payload() {
	local payload=$work/payload
	say 'building the package and the tests'
	make deb-linux-amd64 DIST="$work/dist" >"$work/build.log" 2>&1 || fail "$(<"$work/build.log")"
	mkdir "$payload"
	CGO_ENABLED=0 go test -c -trimpath -tags grpcnotrace -o "$payload/" ./internal/sandbox/docker ./internal/sandbox/oci
	cp -R scripts "$payload"
	install -D -t "$payload/bin" "$work/dist/stage/linux-amd64/"skill{d,ctl,-init}
	cp "$work/dist/"*.deb "$payload/skilld.deb"
	echo "$base" >"$payload/base-image"
	docker save --output "$payload/base-image.tar" "$base"
	echo "${VM_GROUPS:-}" >"$payload/chosen-groups"
	chmod -R a+rX "$payload"
	make_disk "$payload" "$work/payload.disk"
}

# With -icount the guest's clock counts instructions, so that time-outs in there
# do not depend on how fast or how busy this machine is.
boot() {
	local settings=(
		root=/dev/vda rw console=ttyS0 panic=-1 mitigations=off
		systemd.mount-extra=/dev/vdb:/var/lib/docker:ext4 systemd.mount-extra=/dev/vdc:/payload:ext4
		systemd.run=/payload/scripts/vm/inside.sh
		systemd.run_success_action=poweroff-immediate systemd.run_failure_action=poweroff-immediate
	)
	say "booting; the console is in $cache/console.log"
	TMPDIR=$work timeout --foreground "${VM_TIMEOUT:-2h}" qemu-system-x86_64 \
		-accel tcg -icount shift=2 -cpu Nehalem -smp 1 -m 4G -nodefaults -nic none -display none -no-reboot \
		-kernel "$cache/root/kernel" -initrd "$cache/root/initrd" -append "${settings[*]}" \
		-drive "file=$cache/root/disk,format=raw,if=virtio,snapshot=on" \
		-drive "file=$cache/images/disk,format=raw,if=virtio,snapshot=on" \
		-drive "file=$work/payload.disk,format=raw,if=virtio,snapshot=on" \
		-serial "file:$cache/console.log" \
		-chardev file,id=report,path=/dev/stdout \
		-device virtio-serial -device virtserialport,chardev=report,name=report \
		</dev/null | tee "$cache/report.log" || fail "QEMU failed, or did not end within VM_TIMEOUT (${VM_TIMEOUT:-2h})"
}

[[ $(uname -sm) == 'Linux x86_64' && $EUID == 0 ]] || fail 'this needs root, on Debian for amd64'
need_packages qemu-system-x86 mmdebstrap e2fsprogs
mkdir -p "$cache"
exec 9>"$cache/lock"
flock --nonblock 9 || fail "another run is using $cache"
work=$(mktemp -d -p /var/tmp) # /tmp may be small
chmod 755 "$work"             # apt downloads as a user of its own
trap 'rm -rf --one-file-system "$work"' EXIT

cached root "$(declare -f make_root debian_root | sha256sum)"

# The base that `make image` found. It has bash, and is quick to unpack.
base=$(docker images --format '{{.Repository}}:{{.Tag}}' \
	--filter reference=debian:trixie-slim --filter reference=skilld-base:trixie | sort | sed -n 1p)
[[ $base ]] || fail "the engine has no Debian image: run \`make image IMAGEFLAGS=-force\`"

cached images "$(docker image inspect --format '{{.Id}}' "$runtime" "$base")"
make_payload
boot
[[ $(tail -n 1 "$cache/report.log") == [1-9]*' passed, 0 failed' ]] ||
	fail "see above, or $cache/console.log if the report is cut short"
say 'all passed'
