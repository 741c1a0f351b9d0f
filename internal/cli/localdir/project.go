package localdir

import (
	"context"
	"io"
	"os"
	"strings"
	"sync/atomic"

	"github.com/skilld/skilld/client"
	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/filetree"
)

// Project is a shared folder that is used again and again, at a cost that follows what has
// changed in it. It is safe for concurrent use: runs and writes take turns, and Look waits
// for neither. It serves at most one session.
type Project struct {
	Shared
	daemon *client.Client
	hashes hashCache
	// mirror is what the session's workspace had at the end of the last run.
	mirror atomic.Pointer[mirror]
	// remember stores a mirror for the next command, if there will be one.
	remember func(mirror)
	// busy is a lock that a cancelled call can stop waiting for. It guards index.
	busy  chan struct{}
	index index
}

// NewProject returns a project that must be closed.
func NewProject(daemon *client.Client, folder Shared) *Project {
	p := &Project{Shared: folder, daemon: daemon, busy: make(chan struct{}, 1), index: index{watches: true}}
	p.mirror.Store(&mirror{})
	p.remember = func(mirror) {}
	return p
}

// Close stops watching the folder, once no run or write is in progress.
func (p *Project) Close(ctx context.Context) error {
	return p.withLock(ctx, func() error {
		p.index.watcher.close()
		p.index = index{}
		return nil
	})
}

func (p *Project) withLock(ctx context.Context, use func() error) error {
	select {
	case p.busy <- struct{}{}:
		defer func() { <-p.busy }()
		return use()
	case <-ctx.Done():
		return fault.New(fault.Cancelled, "the call was cancelled").Because(ctx.Err())
	}
}

// withFolder opens the folder anew for each turn, since the user may have replaced it.
func (p *Project) withFolder(ctx context.Context, use func(root *os.Root) error) error {
	return p.withLock(ctx, func() error {
		root, err := Open(p.Dir)
		if err != nil {
			return err
		}
		defer root.Close()
		return use(root)
	})
}

// Look is Scan for one path, the folders above it, and what lies up to depth levels beneath
// it. An empty path means the top. Files may lack their hashes, and only Open reads them.
func (p *Project) Look(ctx context.Context, name string, depth int) (Snapshot, error) {
	root, err := Open(p.Dir)
	if err != nil {
		return Snapshot{}, err
	}
	defer root.Close()
	prefix := strings.TrimPrefix(name+"/", "/")
	only := func(other string) bool {
		rest, isBeneath := strings.CutPrefix(other, prefix)
		return strings.HasPrefix(prefix, other+"/") || (isBeneath && strings.Count(rest, "/") < depth)
	}
	return scan(ctx, root, scanOptions{only: only, cache: &p.hashes, hashes: func(string) bool { return false }})
}

// Open returns the bytes, from an offset, of a file that Look has found. It follows no link
// that has taken the place of the file or of a folder above it.
func (p *Project) Open(file filetree.Entry, offset int64) (io.ReadCloser, error) {
	root, err := Open(p.Dir)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	cursor, err := filetree.NewCursor(root)
	if err != nil {
		return nil, err
	}
	defer cursor.Close()
	opened, err := cursor.Open(file.Path)
	if err != nil {
		return nil, err
	}
	return struct {
		io.Reader
		io.Closer
	}{io.NewSectionReader(opened, offset, max(file.Size-offset, 0)), opened}, nil
}

// IsInStep reports whether the user has left a path alone since the session last ran, so that
// the session's version is at least as new. The entry is the zero one if the folder has none.
func (p *Project) IsInStep(name string, here filetree.Entry) bool {
	mirror := p.mirror.Load()
	base, _ := mirror.Base.Find(name)
	base.Hash, here.Hash = filetree.Hash{}, filetree.Hash{}
	return mirror.Revision != "" && base == here
}

// Push sends one file of the folder to a session's workspace, so that a server there sees it
// before the next run. If it cannot, that run sends the file.
func (p *Project) Push(ctx context.Context, session, name string) {
	_ = p.withFolder(ctx, func(root *os.Root) error {
		next := *p.mirror.Load()
		part, err := scan(ctx, root, scanOptions{cache: &p.hashes, only: within(map[string]bool{name: true})})
		if file, found := part.Manifest.Find(name); err != nil || !found || file.Kind != filetree.File {
			return err
		} else if next.Revision == "" {
			return nil
		}
		put, err := p.daemon.PutWorkspaceFilesAt(ctx, session, next.Revision, Files(part.Tree))
		if err == nil {
			next.Revision = put.GetWorkspace().GetRevision()
			next.Base, next.Own = next.Base.Apply(part.Manifest, nil), withoutPaths(next.Own, part.Manifest)
		} else {
			next.Unconfirmed = next.Unconfirmed.Apply(part.Manifest, nil)
		}
		p.mirror.Store(&next)
		return err
	})
}

// Write creates or replaces one file, as a script's change would. It calls produce when it is
// the write's turn, and withholds the file if that changes afterwards.
//
// A link anywhere in the folder can make a path protected, so this needs the index. Its first
// use looks at every name, but reads no other file.
func (p *Project) Write(
	ctx context.Context, name string, produce func() (filetree.Tree, error),
) (report Report, err error) {
	err = p.withFolder(ctx, func(root *os.Root) error {
		hashes := func(other string) bool { return other == name }
		before, err := p.index.scan(ctx, root, scanOptions{cache: &p.hashes, hashes: hashes})
		if report.Notices = before.Notices; err != nil {
			return err
		}
		changed, err := produce()
		if err != nil {
			return err
		}
		if old, found := before.Manifest.Find(name); found && old.Kind == filetree.File {
			changed.Manifest[0].Mode = old.Mode
		}
		report, err = Apply(ctx, root,
			Changes{Before: before, Changed: changed, Protection: p.Protection, ByScript: true})
		report.Notices = append(before.Notices, report.Notices...)
		return err
	})
	return report, err
}
