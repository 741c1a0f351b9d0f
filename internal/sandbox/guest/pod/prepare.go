package pod

import (
	"errors"
	"fmt"
	"os"
	"path"

	"golang.org/x/sys/unix"

	"github.com/skilld/skilld/internal/sandbox/protocol"
)

// prepare does all that needs a capability. It has the script's volumes at the script's paths.
func prepare(args []string) error {
	if len(args) == 0 || args[0] != protocol.Banner {
		return errors.New("kubernetes.init_image is of another release than the daemon: set it to the daemon's own image")
	}
	if err := removeNetwork(); err != nil {
		return err
	}
	program, err := os.ReadFile("/proc/self/exe")
	if err != nil {
		return err
	}
	unix.Umask(0)
	//nolint:gosec // The script's user must be able to run and read these.
	err = errors.Join(
		os.Chmod(path.Dir(protocol.InitPath), 0o755),
		os.WriteFile(protocol.InitPath, program, 0o755),
		os.WriteFile(protocol.PodHostsFile, nil, 0o644),
		// The script has this volume read-only, so its mount points must be there already.
		os.MkdirAll(protocol.DependenciesDir, 0o755),
		os.MkdirAll(path.Dir(protocol.PodTerminationLog), 0o700),
		os.WriteFile(protocol.PodTerminationLog, nil, 0o600),
	)
	if err != nil {
		return fmt.Errorf("put the init in place: %w", err)
	}
	return eachSetting(args[1:], 8, func(dir string, mode uint32) error {
		return errors.Join(unix.Chmod(dir, mode), unix.Chown(dir, protocol.User, protocol.User))
	})
}
