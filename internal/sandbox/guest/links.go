package guest

import (
	"errors"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/skilld/skilld/internal/sandbox/protocol"
)

// makeLinks makes each link, unless something is there or the place is read-only. Relative paths
// start at dir. What it makes in the folder never comes back as a change, and the function that it
// returns removes that. Links elsewhere stay.
func (f *folder) makeLinks(dir string, wanted []protocol.Link) (remove func()) {
	var made []string
	note := func(name, target string) {
		if name, inside := strings.CutPrefix(name, f.root+"/"); inside {
			made, f.borrowed[name] = append(made, name), target
		}
	}
	var makeFolder func(name string)
	makeFolder = func(name string) {
		if unix.Access(name, unix.F_OK) == unix.ENOENT {
			makeFolder(path.Dir(name))
			if unix.Mkdir(name, 0o755) == nil {
				note(name, "")
			}
		}
	}
	for _, link := range wanted {
		if !path.IsAbs(link.Path) {
			link.Path = path.Join(dir, link.Path)
		}
		makeFolder(path.Dir(link.Path))
		err := unix.Symlink(link.Target, link.Path)
		// A session may have stored a link to packages that an earlier release put elsewhere.
		if old, _ := os.Readlink(link.Path); errors.Is(err, unix.EEXIST) && old != link.Target &&
			strings.HasPrefix(old, protocol.EnvironmentsDir+"/") && unix.Unlink(link.Path) == nil {
			err = unix.Symlink(link.Target, link.Path)
		}
		if err == nil {
			note(link.Path, link.Target)
		}
	}
	return func() {
		for _, name := range slices.Backward(made) {
			target, borrowed := f.borrowed[name]
			if now, _ := os.Readlink(f.path(name)); borrowed && target == "" {
				_ = unix.Rmdir(f.path(name)) // it stays if the script has put something there
			} else if borrowed && now == target {
				_ = unix.Unlink(f.path(name))
			}
			delete(f.borrowed, name)
		}
	}
}
