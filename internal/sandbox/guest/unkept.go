package guest

import (
	"io/fs"
	"path/filepath"
	"time"

	"github.com/skilld/skilld/internal/sandbox/protocol"
)

// filesSince names a few of the files beneath some folders that were written after a time.
func filesSince(since time.Time, dirs ...string) (names []string) {
	// The kernel's clock is coarse. What the init puts in place has an older time than this.
	since = since.Add(-20 * time.Millisecond)
	const maxVisited = 5000
	visited := 0
	for _, dir := range dirs {
		_ = filepath.WalkDir(dir, func(name string, entry fs.DirEntry, err error) error {
			switch visited++; {
			case visited > maxVisited || len(names) == protocol.MaxOutside:
				return fs.SkipAll
			case err != nil:
			case protocol.IsIncidental(name) && entry.IsDir():
				return fs.SkipDir
			case !protocol.IsIncidental(name) && entry.Type().IsRegular():
				if info, err := entry.Info(); err == nil && info.ModTime().After(since) {
					names = append(names, shorten(name))
				}
			}
			return nil
		})
	}
	return names
}
