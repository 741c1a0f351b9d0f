package sandbox

import (
	"context"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/skilld/skilld/internal/filetree"
)

// preparation is a container that holds, or is getting, one caller's files, and waits for that
// caller's next run. It has a key if it was filled ahead with a workspace, and none if it is a session's.
type preparation struct {
	spec    Spec
	key     string
	bytes   int64
	expires time.Time
	cancel  context.CancelFunc
	// done is closed when the copy has ended, and conn is set if it went well.
	done chan struct{}
	conn *initConn
	// pinned means that processes run in it, so that the pool may neither count nor remove it.
	pinned bool
	// awaited means that a run is waiting for the copy to end.
	awaited bool
}

// Prepare copies a workspace into a container in the background. That container
// serves a Take with the same spec and key, or nobody, so the key must name the
// tenant and the tree's exact content. Prepare calls release once it no longer
// reads the tree. It may do nothing: a run that finds no prepared container
// copies its workspace itself.
func (p *Pool) Prepare(spec Spec, key string, tree filetree.Tree, release func()) {
	bytes := bytesInMemory(tree.Manifest)
	p.mu.Lock()
	wanted := key != "" && bytes <= p.options.MaxPreparedBytes && p.findPrepared(spec, key) == nil
	if !wanted || p.ctx.Err() != nil {
		p.mu.Unlock()
		release()
		return
	}
	defer p.mu.Unlock()

	p.makeRoom(bytes)
	ctx, cancel := context.WithCancel(p.ctx)
	entry := &preparation{
		spec:    spec,
		key:     key,
		bytes:   bytes,
		expires: time.Now().Add(p.options.IdleTimeout),
		cancel:  cancel,
		done:    make(chan struct{}),
	}
	p.prepared = append(p.prepared, entry)
	p.workers.Go(func() {
		defer close(entry.done)
		defer release()
		p.copyWorkspace(ctx, entry, tree)
	})
}

// bytesInMemory estimates what a tree takes in a container. A file takes whole pages, and so wastes
// half of one on average.
func bytesInMemory(manifest filetree.Manifest) int64 {
	return manifest.Bytes() + int64(len(manifest))*2048
}

// makeRoom ends the oldest preparations, until one more of some size is within the bounds. It needs p.mu.
func (p *Pool) makeRoom(bytes int64) {
	count := 1
	for _, entry := range p.prepared {
		if !entry.pinned {
			count, bytes = count+1, bytes+entry.bytes
		}
	}
	p.dropPrepared(func(oldest *preparation) bool {
		if oldest.pinned {
			return false
		}
		over := count > p.options.MaxPrepared || bytes > p.options.MaxPreparedBytes
		count, bytes = count-1, bytes-oldest.bytes
		return over
	})
}

// park keeps a session's container for its next command. Unless it is pinned, the pool may remove it.
func (p *Pool) park(conn *initConn, bytes int64, pinned bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.unmarkBusy(conn) {
		return
	}
	if !pinned && bytes > p.options.MaxPreparedBytes {
		p.remove(conn)
		return
	}
	if !pinned {
		p.makeRoom(bytes)
	}
	p.prepared = append(p.prepared, &preparation{
		spec: conn.spec, bytes: bytes, expires: time.Now().Add(p.options.IdleTimeout),
		cancel: func() {}, conn: conn, pinned: pinned,
	})
}

// unpark makes a parked container busy again, and reports whether it was still there.
func (p *Pool) unpark(conn *initConn) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	at := slices.IndexFunc(p.prepared, func(entry *preparation) bool { return entry.conn == conn })
	if at >= 0 {
		p.prepared = slices.Delete(p.prepared, at, at+1)
		p.markBusy(conn)
	}
	return at >= 0
}

func (p *Pool) copyWorkspace(ctx context.Context, entry *preparation, tree filetree.Tree) {
	conn, _, err := p.acquire(ctx, entry.spec)
	if err == nil {
		err = conn.prepare(ctx, tree)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	held := p.unmarkBusy(conn)
	if err == nil && ctx.Err() == nil {
		entry.conn = conn
		p.wake()
		return
	}
	p.options.Logger.Debug("no container was prepared", zap.Error(err))
	p.dropPrepared(func(other *preparation) bool { return other == entry })
	if held {
		p.remove(conn)
	}
}

// findPrepared returns the preparation of a spec and key, or nil. It needs p.mu.
func (p *Pool) findPrepared(spec Spec, key string) *preparation {
	for _, entry := range p.prepared {
		if key != "" && entry.key == key && entry.spec.key() == spec.key() {
			return entry
		}
	}
	return nil
}

// takePrepared returns the container that was prepared under a key, or nil. It
// waits for a copy that is under way, which is no slower than starting afresh.
func (p *Pool) takePrepared(ctx context.Context, spec Spec, key string) *initConn {
	p.mu.Lock()
	defer p.mu.Unlock()
	entry := p.findPrepared(spec, key)
	if entry == nil {
		return nil
	}
	if entry.conn == nil {
		if entry.awaited {
			return nil // another run will get it
		}
		entry.awaited = true
		p.mu.Unlock()
		select {
		case <-entry.done:
		case <-ctx.Done():
		}
		p.mu.Lock()
	}
	at := slices.Index(p.prepared, entry)
	if at < 0 || entry.conn == nil || !entry.conn.alive() {
		return nil
	}
	p.prepared = slices.Delete(p.prepared, at, at+1)
	entry.cancel()
	p.markBusy(entry.conn)
	return entry.conn
}

// dropPrepared ends the preparations that match, and asks about the oldest first. It needs p.mu.
func (p *Pool) dropPrepared(unwanted func(*preparation) bool) {
	p.prepared = slices.DeleteFunc(p.prepared, func(entry *preparation) bool {
		if !unwanted(entry) {
			return false
		}
		entry.cancel()
		if entry.conn != nil {
			p.remove(entry.conn)
		}
		return true
	})
}
