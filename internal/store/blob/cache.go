package blob

import (
	"container/list"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/store/disk"
)

// blockBytes is the least room that a file takes. Counting it also bounds the number of files.
const blockBytes = 4 << 10

func cost(size int64) int64 { return (size/blockBytes + 1) * blockBytes }

// Cache is one replica's copies of shared blobs, in a folder of its own. It drops the least
// recently used to keep within its limit, and within half of the room that the disk has for it.
//
// Only readers consult it, so a copy never makes a blob count as stored. Its files are not synced:
// after a restart, each is checked against its hash before its first use.
type Cache struct {
	dir   string
	limit int64

	// mu also covers naming and removing files, so that the folder always matches entries.
	mu      sync.Mutex
	entries map[cacheKey]*list.Element
	// byUse holds each cached, the most recently used first.
	byUse   list.List
	bytes   int64
	loading map[cacheKey]*load
}

type cacheKey struct {
	store string
	hash  filetree.Hash
}

type cached struct {
	key     cacheKey
	size    int64
	checked bool
}

// load is the check or fetch of one blob, for which other readers of that blob wait.
type load struct {
	done chan struct{}
	err  error
}

// OpenCache takes over a folder, with the copies that an earlier process left there.
func OpenCache(dir string, limit int64) (*Cache, error) {
	if err := Prepare(dir); err != nil {
		return nil, err
	}
	names, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	var files []fs.FileInfo
	for _, name := range names {
		if info, err := name.Info(); err == nil && info.Mode().IsRegular() {
			files = append(files, info)
		}
	}
	slices.SortFunc(files, func(a, b fs.FileInfo) int { return a.ModTime().Compare(b.ModTime()) })
	c := &Cache{dir: dir, limit: limit, entries: map[cacheKey]*list.Element{}, loading: map[cacheKey]*load{}}
	for _, file := range files {
		store, name, _ := strings.Cut(file.Name(), "-")
		if hash, ok := parseName(name); ok {
			c.list(&cached{key: cacheKey{store, hash}, size: file.Size()})
		}
	}
	c.trim()
	return c, nil
}

// Bytes returns the room that the copies take.
func (c *Cache) Bytes() int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.bytes
}

func (c *Cache) path(key cacheKey) string { return filepath.Join(c.dir, key.store+"-"+key.hash.Hex()) }

func (c *Cache) stagingDir() string { return filepath.Join(c.dir, stagingName) }

func (c *Cache) has(key cacheKey) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.entries[key] != nil
}

// open returns a blob's bytes. Unless it has them, it calls fetch to fill an empty file, once for
// all who ask meanwhile. An open file stays readable after it is dropped.
func (c *Cache) open(key cacheKey, fetch func(to *os.File) error) (*os.File, error) {
	for {
		c.mu.Lock()
		element, underway := c.entries[key], c.loading[key]
		if element != nil && element.Value.(*cached).checked {
			c.byUse.MoveToFront(element)
			file, err := openFile(c.path(key))
			if !errors.Is(err, fs.ErrNotExist) {
				c.mu.Unlock()
				return file, err
			}
			c.remove(element)
		}
		if underway == nil {
			mine := &load{done: make(chan struct{})}
			c.loading[key] = mine
			c.mu.Unlock()
			return c.load(key, mine, fetch)
		}
		c.mu.Unlock()
		if <-underway.done; underway.err != nil {
			return nil, underway.err
		}
	}
}

func (c *Cache) load(key cacheKey, mine *load, fetch func(to *os.File) error) (file *os.File, err error) {
	defer func() {
		c.mu.Lock()
		delete(c.loading, key)
		c.mu.Unlock()
		mine.err = err
		close(mine.done)
	}()
	if file := c.recheck(key); file != nil {
		return file, nil
	}
	// The folder may have been deleted, as caches are.
	if err = os.MkdirAll(c.stagingDir(), 0o700); err == nil {
		file, err = os.CreateTemp(c.stagingDir(), "")
	}
	if err != nil {
		return nil, disk.Classify(fmt.Errorf("cache blob: %w", err))
	}
	var info fs.FileInfo
	if err = fetch(file); err == nil {
		info, err = file.Stat()
	}
	if err != nil {
		_, _ = file.Close(), os.Remove(file.Name())
		// If the disk is full, this makes room for the caller's next try.
		c.mu.Lock()
		defer c.mu.Unlock()
		c.trim()
		return nil, err
	}
	c.adopt(key, stagedFile{file.Name(), info.Size()})
	return file, nil
}

// recheck returns the copy that an earlier process left, if there is one and it is whole.
func (c *Cache) recheck(key cacheKey) *os.File {
	file, err := openFile(c.path(key))
	if err != nil {
		return nil
	}
	hash, _, err := filetree.HashReader(file)
	if _, seekErr := file.Seek(0, 0); err != nil || seekErr != nil || hash != key.hash {
		_ = file.Close()
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if element := c.entries[key]; element != nil {
		element.Value.(*cached).checked = true
		c.byUse.MoveToFront(element)
	}
	return file
}

// adopt moves a file that is known to have its hash into the cache, or else removes it.
func (c *Cache) adopt(key cacheKey, file stagedFile) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if element := c.entries[key]; element != nil {
		c.remove(element)
	}
	if cost(file.size) > c.limit || os.Rename(file.path, c.path(key)) != nil {
		_ = os.Remove(file.path)
		return
	}
	c.list(&cached{key: key, size: file.size, checked: true})
	c.trim()
}

// doubt has a copy checked against its hash before its next use.
func (c *Cache) doubt(key cacheKey) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if element := c.entries[key]; element != nil {
		element.Value.(*cached).checked = false
	}
}

// drop removes the copies that match.
func (c *Cache) drop(matches func(cacheKey) bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for key, element := range c.entries {
		if matches(key) {
			c.remove(element)
		}
	}
	c.trim()
}

// The callers of list, trim and remove hold mu.

func (c *Cache) list(entry *cached) {
	c.entries[entry.key] = c.byUse.PushFront(entry)
	c.bytes += cost(entry.size)
}

func (c *Cache) trim() {
	limit := c.limit
	if free, err := disk.Free(c.dir); err == nil {
		limit = min(limit, (c.bytes+free)/2)
	}
	for c.bytes > limit {
		c.remove(c.byUse.Back())
	}
}

func (c *Cache) remove(element *list.Element) {
	entry := c.byUse.Remove(element).(*cached)
	delete(c.entries, entry.key)
	c.bytes -= cost(entry.size)
	// What cannot be removed now is found at the next start.
	_ = os.Remove(c.path(entry.key))
}
