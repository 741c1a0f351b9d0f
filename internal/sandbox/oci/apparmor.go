package oci

import (
	"os"
	"strings"
)

const (
	// loadedProfiles has a line "NAME (MODE)" for each AppArmor profile in the kernel.
	loadedProfiles = "/sys/kernel/security/apparmor/profiles"
	// dockerProfile is loaded by a Docker engine as it starts, and outlasts it.
	dockerProfile = "docker-default"
)

// appArmorProfile returns the profile that scripts have on the Docker back end, or "" if it is not
// loaded. It is called for each container, since profiles come and go while the daemon runs, and
// runc fails on one that is not loaded.
func appArmorProfile(list string) string {
	if isLoaded(list, dockerProfile) {
		return dockerProfile
	}
	return ""
}

func isLoaded(list, profile string) bool {
	loaded, _ := os.ReadFile(list) // a kernel without AppArmor has no list
	return strings.Contains("\n"+string(loaded), "\n"+profile+" (")
}
