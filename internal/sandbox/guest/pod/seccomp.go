package pod

import (
	"fmt"
	"runtime"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/skilld/skilld/internal/sandbox/protocol"
)

// Offsets in struct seccomp_data, on a little-endian machine.
const (
	callNumber, callConvention = 0, 4
	argument0, argument2       = 16, 32
	upperHalf                  = 4
)

// x32Calls is where the numbers of amd64's second convention begin.
const x32Calls = 1 << 30

// callNumbers has the number of each of protocol.DeniedCalls: none if this architecture lacks the call.
func callNumbers() map[string][]uint32 {
	return map[string][]uint32{
		"ptrace":            {unix.SYS_PTRACE},
		"process_vm_readv":  {unix.SYS_PROCESS_VM_READV},
		"process_vm_writev": {unix.SYS_PROCESS_VM_WRITEV},
		"process_mrelease":  {unix.SYS_PROCESS_MRELEASE},
		"vmsplice":          {unix.SYS_VMSPLICE},
		"remap_file_pages":  {unix.SYS_REMAP_FILE_PAGES},
		"name_to_handle_at": {unix.SYS_NAME_TO_HANDLE_AT},
		"fanotify_mark":     {unix.SYS_FANOTIFY_MARK},
		// Package unix has these names only for some architectures.
		"memfd_secret": {447},
		"modify_ldt":   map[string][]uint32{"amd64": {154}}[runtime.GOARCH],
		"socketcall":   nil,
	}
}

type program = []unix.SockFilter

func load(offset uint32) program {
	return program{{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: offset}}
}

// when runs a block if what was last loaded compares so with value, and otherwise skips it.
func when(comparison uint16, value uint32, block ...program) program {
	body := slices.Concat(block...)
	return append(program{{Code: unix.BPF_JMP | comparison, K: value, Jf: uint8(len(body))}}, body...)
}

func whenEqual(value uint32, block ...program) program { return when(unix.BPF_JEQ, value, block...) }

// buildFilter returns what the hardening table denies beyond a runtime's default profile. A pod can
// name a profile of its own only if that is installed on each node, but filters stack.
func buildFilter() (program, error) {
	native := map[string]uint32{"amd64": unix.AUDIT_ARCH_X86_64, "arm64": unix.AUDIT_ARCH_AARCH64}[runtime.GOARCH]
	if native == 0 {
		return nil, fmt.Errorf("pods are confined only on amd64 and arm64, and this node has %s", runtime.GOARCH)
	}
	allow := program{{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ALLOW}}
	deny := program{{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM)}}
	var denials program
	for _, name := range protocol.DeniedCalls() {
		numbers, known := callNumbers()[name]
		if !known {
			return nil, fmt.Errorf("the system call %s has no number", name)
		}
		for _, number := range numbers {
			denials = append(denials, whenEqual(number, deny)...)
		}
	}
	return slices.Concat(
		load(callConvention),
		whenEqual(native,
			load(callNumber), when(unix.BPF_JGE, x32Calls, deny), denials,
			whenEqual(unix.SYS_SOCKET,
				load(argument0),
				whenEqual(unix.AF_UNIX, allow), whenEqual(unix.AF_INET, allow), whenEqual(unix.AF_INET6, allow),
				whenEqual(unix.AF_NETLINK, load(argument2), whenEqual(unix.NETLINK_ROUTE, allow)),
				deny),
			whenEqual(unix.SYS_PRLIMIT64,
				load(argument0), whenEqual(0, allow),
				load(argument2), whenEqual(0, load(argument2+upperHalf), whenEqual(0, allow)),
				deny),
			allow),
		deny,
	), nil
}

// filterCalls puts the filter on every thread of the init, and so on all that it starts.
func filterCalls() error {
	filter, err := buildFilter()
	if err != nil {
		return err
	}
	installed := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	failedThread, _, errno := unix.Syscall(unix.SYS_SECCOMP,
		unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_TSYNC, uintptr(unsafe.Pointer(&installed)))
	if errno != 0 || failedThread != 0 {
		return fmt.Errorf("install the seccomp filter: %w", errno)
	}
	return nil
}
