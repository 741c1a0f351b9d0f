package localdir

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/skilld/skilld/internal/filetree"
)

// stamp differs whenever a file may have. Unlike the time of modification, no program can set Changed.
type stamp struct {
	Device, Inode           uint64
	Size, Modified, Changed int64
}

func stampOf(stat *unix.Stat_t) stamp {
	//nolint:unconvert // Dev is narrower on macOS.
	return stamp{uint64(stat.Dev), stat.Ino, stat.Size, stat.Mtim.Nano(), stat.Ctim.Nano()}
}

// stampAt returns the stamp of the file at a path, or the zero one if there is none.
func stampAt(name string) stamp {
	var stat unix.Stat_t
	if unix.Stat(name, &stat) != nil {
		return stamp{}
	}
	return stampOf(&stat)
}

// isSettled reports whether another change would get another stamp. Within one tick of
// the file system's clock it would not.
func (s stamp) isSettled() bool {
	tick := 50 * time.Millisecond
	if s.Changed%int64(10*time.Millisecond) == 0 {
		tick = 2 * time.Second // as on FAT
	}
	return time.Since(time.Unix(0, s.Changed)) > tick
}

// hashCache spares reading a file that has not changed. The zero value is empty.
type hashCache struct {
	mu             sync.Mutex
	current, older map[stamp]filetree.Hash
}

// hash is a filetree.ScanOptions.Hash.
func (c *hashCache) hash(ctx context.Context, cursor *filetree.Cursor, entry filetree.Entry) (filetree.Hash, error) {
	stat, err := cursor.Lstat(entry.Path)
	if err != nil {
		return filetree.Hash{}, err
	}
	key := stampOf(&stat)
	// The file may have changed since the entry was made, and then the hash fits only one of them.
	keeps := key.isSettled() && key.Size == entry.Size
	c.mu.Lock()
	hash, known := c.current[key]
	if !known {
		hash, known = c.older[key]
	}
	c.mu.Unlock()
	if !known || !keeps {
		hash, err = filetree.HashFile(ctx, cursor, entry)
	}
	if err == nil && keeps {
		c.add(key, hash)
	}
	return hash, err
}

// add forgets, when the cache is full, what has not been used since it last was.
func (c *hashCache) add(key stamp, hash filetree.Hash) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.current) == maxEntries {
		c.current, c.older = nil, c.current
	}
	if c.current == nil {
		c.current = map[stamp]filetree.Hash{}
	}
	c.current[key] = hash
}
