package sandbox

import (
	_ "embed"
	"encoding/json"
	"fmt"
	"slices"
	"sync"

	"github.com/moby/profiles/seccomp"
	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/skilld/skilld/internal/sandbox/protocol"
)

// dockerProfile is generated from github.com/moby/profiles/seccomp (Apache-2.0),
// less the rules that need a capability. That package gives the list only on
// Linux, and only for the architecture that it was compiled for.
//
//go:generate go test -run TestDockersProfileIsCurrent -update-profile
//go:embed seccomp.json
var dockerProfile []byte

// Linux's numbers, which the daemon's own system may not share.
const (
	afUnix, afInet, afInet6, afNetlink = 1, 2, 10, 16
	netlinkRoute                       = 0
)

// nativeConventions has, for each GOARCH, the only calling convention allowed. The
// 32-bit ones are a second kernel interface, in which socketcall hides its arguments
// from the filter. With none named, a runtime allows only its own.
var nativeConventions = map[string][]specs.Arch{
	"amd64": {specs.ArchX86_64}, "arm64": {specs.ArchAARCH64}, "loong64": {specs.ArchLOONGARCH64},
	"riscv64": {specs.ArchRISCV64}, "s390x": {specs.ArchS390X},
}

// dockerRules returns what Docker allows a container that has no capability.
func dockerRules(architecture string) (*specs.LinuxSeccomp, error) {
	var docker seccomp.Seccomp
	if err := json.Unmarshal(dockerProfile, &docker); err != nil {
		return nil, fmt.Errorf("load the default seccomp profile: %w", err)
	}
	profile := docker.LinuxSeccomp
	profile.Architectures = nativeConventions[architecture]
	for _, rule := range docker.Syscalls {
		excluded := rule.Excludes != nil && slices.Contains(rule.Excludes.Arches, architecture)
		forAll := rule.Includes == nil || rule.Includes.Arches == nil
		included := forAll || slices.Contains(rule.Includes.Arches, architecture)
		if included && !excluded {
			profile.Syscalls = append(profile.Syscalls, rule.LinuxSyscall)
		}
	}
	return &profile, nil
}

// seccompProfiles has each architecture's, which all its containers share and none may change.
var seccompProfiles sync.Map

// seccompProfile is Docker's list of allowed system calls, less what no skill needs.
func seccompProfile(architecture string) (*specs.LinuxSeccomp, error) {
	if known, ok := seccompProfiles.Load(architecture); ok {
		return known.(*specs.LinuxSeccomp), nil
	}
	profile, err := dockerRules(architecture)
	if err != nil {
		return nil, err
	}
	// The last two come back below, with conditions. In a pod, package guest/pod applies the same.
	removed := append(protocol.DeniedCalls(), "socket", "prlimit64")
	var rules []specs.LinuxSyscall
	for _, rule := range profile.Syscalls {
		rule.Names = slices.DeleteFunc(rule.Names, func(name string) bool { return slices.Contains(removed, name) })
		if len(rule.Names) > 0 {
			rules = append(rules, rule)
		}
	}
	profile.Syscalls = slices.Concat(rules, []specs.LinuxSyscall{
		allowIf("socket", argument(0, afUnix)),
		allowIf("socket", argument(0, afInet)),
		allowIf("socket", argument(0, afInet6)),
		// getaddrinfo lists the interfaces this way.
		allowIf("socket", argument(0, afNetlink), argument(2, netlinkRoute)),
		// A process may set its own limits and read any, but not starve the init.
		allowIf("prlimit64", argument(0, 0)),
		allowIf("prlimit64", argument(2, 0)),
	})
	seccompProfiles.Store(architecture, profile)
	return profile, nil
}

func allowIf(name string, conditions ...specs.LinuxSeccompArg) specs.LinuxSyscall {
	return specs.LinuxSyscall{Names: []string{name}, Action: specs.ActAllow, Args: conditions}
}

func argument(index uint, equals uint64) specs.LinuxSeccompArg {
	return specs.LinuxSeccompArg{Index: index, Value: equals, Op: specs.OpEqualTo}
}
