package guest

import (
	"fmt"
	"os"
	"slices"
	"strings"
)

// mappedFiles returns the paths of the files that processes can write through mmap. Such a write
// changes none of a file's times, and makes no inotify event.
func (p *processes) mappedFiles() (names []string) {
	for pid := range p.list() {
		mappings, _ := os.ReadFile(fmt.Sprintf("/proc/%d/maps", pid))
		for line := range strings.Lines(string(mappings)) {
			// A line has addresses, permissions such as "rw-s", three numbers, and a path.
			_, rest, _ := strings.Cut(line, " ")
			if at := strings.IndexByte(rest, '/'); at > 3 && rest[1] == 'w' && rest[3] == 's' {
				names = append(names, strings.TrimSuffix(rest[at:], "\n"))
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// noteMapped has the next scan compare the content of the files that are mapped now, or were at the last.
func (f *folder) noteMapped(paths []string) {
	for _, name := range slices.Concat(f.mapped, paths) {
		if name, inside := strings.CutPrefix(name, f.root+"/"); inside && f.placed[name] != nil {
			f.placed[name].fingerprint = fingerprint{}
			if f.watcher != nil {
				f.watcher.suspects = append(f.watcher.suspects, name)
			}
		}
	}
	f.mapped = paths
}
