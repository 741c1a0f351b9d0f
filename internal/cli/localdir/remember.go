package localdir

import (
	"bufio"
	"context"
	"encoding/gob"
	"errors"
	"io"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/plumbing/wait"
)

// rememberedFor is how long the record of an unused mirror is kept.
const rememberedFor = 30 * 24 * time.Hour

// remembered is what one command leaves to the next about a folder in a session.
type remembered struct {
	Mirror mirror
	Hashes map[stamp]filetree.Hash
}

// recall loads what earlier commands knew of the folder in a session, and makes others wait
// until save is called. The record only saves time: without it, the next run reconciles.
func (p *Project) recall(ctx context.Context, session string) (save func(), err error) {
	file := openRemembered(p.Dir, session)
	if file == nil {
		return func() {}, nil
	}
	for errors.Is(unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB), unix.EWOULDBLOCK) {
		// The other's run has a time limit, and the session would make this one wait for it anyway.
		if wait.Within(lockInterval, ctx.Done()) {
			return nil, errors.Join(context.Cause(ctx), file.Close())
		}
	}
	var record remembered
	if gob.NewDecoder(bufio.NewReader(file)).Decode(&record) == nil {
		p.mirror.Store(&record.Mirror)
		p.hashes.older = record.Hashes
	}
	return func() {
		defer file.Close()
		if _, err := file.Seek(0, io.SeekStart); err == nil && file.Truncate(0) == nil {
			_ = gob.NewEncoder(file).Encode(remembered{*p.mirror.Load(), p.hashes.current})
		}
	}, nil
}

// openRemembered opens or makes the record, and removes old ones. It returns nil if there is no place for it.
func openRemembered(dir, session string) *os.File {
	dir, _ = filepath.Abs(dir)
	for _, name := range recordPaths(dir+"\x00"+session, ".mirror") {
		if makeOwnFolder(filepath.Dir(name)) != nil {
			continue
		}
		others, _ := os.ReadDir(filepath.Dir(name))
		for _, other := range others {
			if filepath.Ext(other.Name()) != ".mirror" {
				continue
			}
			if info, err := other.Info(); err == nil && time.Since(info.ModTime()) > rememberedFor {
				_ = os.Remove(filepath.Join(filepath.Dir(name), other.Name()))
			}
		}
		if file, err := os.OpenFile(name, os.O_RDWR|os.O_CREATE, 0o600); err == nil {
			return file
		}
	}
	return nil
}
