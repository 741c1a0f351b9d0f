package session

import (
	"context"
	"io"
	"path"
	"strings"
	"time"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/api/auth"
	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/sandbox"
	"github.com/skilld/skilld/internal/sandbox/protocol"
	"github.com/skilld/skilld/internal/store/workspace"
)

// active returns the record of a session that a caller names, and its live state if anything runs
// in it. That counts as a use.
func (m *Manager) active(caller auth.Identity, name string) (record, *live, error) {
	found, err := m.find(caller, name)
	m.mu.Lock()
	defer m.mu.Unlock()
	l := m.live[found.id]
	if err != nil || l == nil || !l.container.Alive() || !l.running && len(l.state.Processes) == 0 {
		return found, nil, err
	}
	l.used = time.Now()
	return found, l, nil
}

// Processes returns what runs in a session now.
func (m *Manager) Processes(ctx context.Context, caller auth.Identity, name string) ([]sandbox.Process, error) {
	_, l, err := m.active(caller, name)
	if l == nil {
		return nil, err
	}
	state, err := l.container.Inspect(ctx)
	if !l.container.Alive() {
		return nil, nil
	}
	return state.Processes, err
}

// Kill kills one of a session's processes, and its descendants.
func (m *Manager) Kill(ctx context.Context, caller auth.Identity, name string, pid int) error {
	_, l, err := m.active(caller, name)
	if err != nil {
		return err
	}
	if l != nil && pid > 0 {
		if _, err = l.container.Kill(ctx, pid); l.container.Alive() {
			return err
		}
	}
	return fault.New(fault.ProcessNotFound, "the session has no process %d: list its processes", pid)
}

// Forward connects to a port in a session, and passes the connection to use.
func (m *Manager) Forward(
	ctx context.Context, caller auth.Identity, name string, port uint16, use func(sandbox.Conn) error,
) error {
	_, l, err := m.active(caller, name)
	if err != nil {
		return err
	}
	if l == nil {
		return sandbox.PortClosed(port)
	}
	m.locked(func() { l.forwards++ })
	defer m.locked(func() { l.forwards-- })
	if err = l.container.Dial(ctx, port, use); err != nil && !l.container.Alive() {
		return sandbox.PortClosed(port)
	}
	return err
}

// Read is sandbox.Session.Read for any session. The store answers, unless a process may have written
// something newer.
func (m *Manager) Read(
	ctx context.Context, caller auth.Identity, name string, request sandbox.Read, visit filetree.Visit,
) error {
	within, err := filetree.CleanPath(strings.TrimPrefix(request.Path, "/"))
	top, _, _ := strings.Cut(within, "/")
	inWorkspace := "/"+top == sandbox.WorkspaceDir
	known := inWorkspace || "/"+top == protocol.TempDir || "/"+top == sandbox.SkillsDir
	if err != nil || !known || !path.IsAbs(request.Path) {
		return fault.New(fault.InvalidPath,
			"%.200q is not among a session's files: name a path beneath /workspace, /tmp or /skills", request.Path)
	}
	request.Path = "/" + within
	found, l, err := m.active(caller, name)
	if err != nil {
		return err
	}
	if l != nil {
		l.reading.RLock()
		defer l.reading.RUnlock()
	}
	stored, root := workspace.SessionFiles(found.name), ""
	if inWorkspace {
		stored, root = found.workspace, top+"/"
	}
	snapshot, err := m.parts.Workspaces.Snapshot(ctx, found.tenant, stored)
	if err != nil {
		return err
	}
	defer snapshot.Release()
	var current bool
	m.locked(func() { current = l != nil && (!inWorkspace || l.revision == snapshot.Revision) })
	if current && l.container.Alive() {
		return l.container.Read(ctx, request, visit)
	}
	return readStored(snapshot.Tree, root, request, visit)
}

// readStored answers a read from a tree whose paths all have root in front in the container.
func readStored(tree filetree.Tree, root string, request sandbox.Read, visit filetree.Visit) error {
	shown := request.Path[1:]
	name := strings.TrimSuffix(strings.TrimPrefix(shown+"/", root), "/")
	entry, found := tree.Manifest.Find(name)
	if found && entry.Kind == filetree.File {
		return readFile(tree, entry, request, visit)
	}
	beneath := tree.Manifest.Under(name)
	if name == "" {
		beneath = tree.Manifest
	}
	impliedDir := func(name string) filetree.Entry { return filetree.Entry{Path: name, Kind: filetree.Dir, Mode: 0o755} }
	if !found && len(beneath) == 0 && strings.Contains(shown, "/") {
		return sandbox.FileMissing(request.Path)
	} else if !found {
		entry = impliedDir(shown)
	}
	entry.Path = shown
	err := visit(entry, strings.NewReader(""))
	listed := map[string]bool{}
	for i := 0; i < len(beneath) && len(listed) < protocol.MaxChildren && err == nil; i++ {
		child := beneath[i]
		child.Path = root + child.Path
		if base, _, deeper := strings.Cut(child.Path[len(shown)+1:], "/"); deeper {
			child = impliedDir(shown + "/" + base)
		}
		if !listed[child.Path] {
			listed[child.Path], err = true, visit(child, nil)
		}
	}
	return err
}

func readFile(tree filetree.Tree, entry filetree.Entry, request sandbox.Read, visit filetree.Visit) error {
	file, err := tree.Open(entry)
	if err != nil {
		return err
	}
	defer file.Close()
	start, length := request.Span(entry.Size)
	if _, err := io.CopyN(io.Discard, file, start); err != nil {
		return err
	}
	entry.Path = request.Path[1:]
	return visit(entry, io.LimitReader(file, length))
}
