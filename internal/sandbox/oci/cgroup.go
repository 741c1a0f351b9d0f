package oci

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// cgroupRoot is where the runtime expects the hierarchies.
const cgroupRoot = "/sys/fs/cgroup"

// killInterval spaces out the attempts to empty a cgroup.
const killInterval = 5 * time.Millisecond

// cgroups describes the host's hierarchies. A container's cgroup has one name in all of them:
// skilld-<instance>-<random>/<container>, with a new random part at each start of the daemon.
//
// The runtime makes the cgroups and sets the limits. Containers are ended here, by their cgroups, which
// needs neither a second call of it nor any state that must survive a crash.
type cgroups struct {
	// used holds the hierarchies that enforce a limit. Under cgroup v2 there is one.
	used []string
	// memory and pids are the entries of used that have those controllers.
	memory, pids string
	// parent holds this process's containers. Its name starts with parentPrefix, as do the parents
	// that earlier processes of this daemon left.
	parentPrefix, parent string
	// oomFile has the count of kills at the memory limit.
	oomFile     string
	noSwapLimit bool
}

// findCgroups looks at the hierarchies beneath root, and makes nothing.
func findCgroups(root, instance string) (cgroups, error) {
	found := cgroups{used: []string{root}, memory: root, pids: root, oomFile: "memory.events"}
	found.parentPrefix = "skilld-" + instance + "-"
	found.parent = found.parentPrefix + rand.Text()[:8]
	needed := []string{"cpu", "memory", "pids"}
	listed, err := os.ReadFile(filepath.Join(root, "cgroup.controllers"))
	present := strings.Fields(string(listed))
	if err != nil {
		// Cgroup v1 has no such file, and has a hierarchy for each set of controllers.
		needed = append(needed, "devices")
		found.used, found.memory, found.pids = nil, filepath.Join(root, "memory"), filepath.Join(root, "pids")
		found.oomFile = "memory.oom_control"
		found.noSwapLimit = !exists(filepath.Join(found.memory, "memory.memsw.limit_in_bytes"))
		hierarchies, _ := os.ReadDir(root) // with none, every controller is lacking
		for _, hierarchy := range hierarchies {
			dir, controllers := filepath.Join(root, hierarchy.Name()), strings.Split(hierarchy.Name(), ",")
			isNeeded := slices.ContainsFunc(controllers, func(name string) bool { return slices.Contains(needed, name) })
			if isNeeded && hierarchy.IsDir() && exists(filepath.Join(dir, "cgroup.procs")) {
				found.used, present = append(found.used, dir), append(present, controllers...)
			}
		}
	}
	lacking := slices.DeleteFunc(needed, func(name string) bool { return slices.Contains(present, name) })
	if len(lacking) > 0 {
		return cgroups{}, unsupported(
			"the cgroup controllers %s beneath %s: enable them in the kernel", strings.Join(lacking, ", "), root)
	}
	return found, nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// parents returns the folders that hold this process's containers.
func (c cgroups) parents() []string {
	var dirs []string
	for _, hierarchy := range c.used {
		dirs = append(dirs, filepath.Join(hierarchy, c.parent))
	}
	return dirs
}

// containers lists this daemon's containers, those of its earlier processes too, that have a cgroup
// in any hierarchy.
func (c cgroups) containers() []string { return c.matching(c.parentPrefix + "*/*") }

func (c cgroups) matching(pattern string) []string {
	var names []string
	for _, hierarchy := range c.used {
		members, _ := fs.Glob(os.DirFS(hierarchy), pattern+"/cgroup.procs") // only a bad pattern fails
		for _, file := range members {
			names = append(names, filepath.Dir(file))
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func (c cgroups) hitMemoryLimit(name string) bool {
	counts, _ := os.ReadFile(filepath.Join(c.memory, name, c.oomFile))
	for line := range strings.Lines(string(counts)) {
		if count, ok := strings.CutPrefix(line, "oom_kill "); ok {
			return strings.TrimSpace(count) != "0"
		}
	}
	return false
}

func (c cgroups) members(name string) []int {
	listed, _ := os.ReadFile(filepath.Join(c.pids, name, "cgroup.procs")) // no cgroup, no members
	var pids []int
	for field := range strings.FieldsSeq(string(listed)) {
		// Zero stands for a process outside the daemon's pid namespace.
		if pid, _ := strconv.Atoi(field); pid > 0 {
			pids = append(pids, pid)
		}
	}
	return pids
}

// kill kills a container's processes. Those forked meanwhile end with its init.
func (c cgroups) kill(name string) {
	held := map[int]*os.Process{}
	for _, pid := range c.members(name) {
		if process, err := os.FindProcess(pid); err == nil {
			held[pid] = process
		}
	}
	// A pid may have gone to another process before its handle was taken, so only
	// those that are still members count.
	for _, pid := range c.members(name) {
		if process := held[pid]; process != nil {
			_ = process.Kill() // it may have ended
		}
	}
	for _, process := range held {
		_ = process.Release()
	}
}

// remove deletes a container's cgroups, and kills whatever keeps them busy.
func (c cgroups) remove(ctx context.Context, name string) error {
	for _, dir := range c.used {
		dir = filepath.Join(dir, name)
		err := unix.Rmdir(dir)
		for errors.Is(err, unix.EBUSY) && ctx.Err() == nil {
			c.kill(name)
			time.Sleep(killInterval)
			err = unix.Rmdir(dir)
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("remove cgroup %s: %w", dir, err)
		}
	}
	return nil
}

// removeParent removes this process's cgroups, unless a container still has a process.
func (c cgroups) removeParent() {
	for _, name := range append(c.matching(c.parent+"/*"), c.parent) {
		for _, hierarchy := range c.used {
			_ = unix.Rmdir(filepath.Join(hierarchy, name))
		}
	}
}

// removeEarlierParents removes the parents that earlier processes left. One that still holds a
// container stays until the next Sweep.
func (c cgroups) removeEarlierParents() {
	for _, name := range c.matching(c.parentPrefix + "*") {
		for _, hierarchy := range c.used {
			if name != c.parent {
				_ = unix.Rmdir(filepath.Join(hierarchy, name))
			}
		}
	}
}
