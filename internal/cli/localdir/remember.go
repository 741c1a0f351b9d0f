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

// remembered is what one command leaves to the next about a session. There is one for all folders,
// so that a folder knows when another has had the session since.
type remembered struct {
	Dir    string
	Mirror mirror
	Hashes map[stamp]filetree.Hash
}

// recall loads what earlier commands knew of the folder in a session, and makes others wait
// until save is called. Without the record, the next run reconciles and brings no file here.
func (p *Project) recall(ctx context.Context, session string) (save func(), err error) {
	root, err := Open(p.Dir)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	folder, err := locationOf(root)
	if err != nil {
		return nil, err
	}
	file := openRemembered(p.Caller + "\x00" + session)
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
	if gob.NewDecoder(bufio.NewReader(file)).Decode(&record) == nil && record.Dir == folder.real {
		p.mirror.Store(&record.Mirror)
		p.hashes.older = record.Hashes
	}
	p.remember = func(m mirror) {
		if _, err := file.Seek(0, io.SeekStart); m.Follows && err == nil && file.Truncate(0) == nil {
			_ = gob.NewEncoder(file).Encode(remembered{folder.real, m, p.hashes.current})
		}
	}
	return func() {
		defer file.Close()
		p.remember(*p.mirror.Load())
	}, nil
}

// openRemembered opens or makes the record, and removes old ones. It returns nil if there is no place for it.
func openRemembered(session string) *os.File {
	for _, name := range recordPaths(session, ".mirror") {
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
