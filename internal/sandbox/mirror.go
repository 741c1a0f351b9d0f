package sandbox

import (
	"io"
	"slices"

	"github.com/skilld/skilld/internal/filetree"
)

// mirror is what the daemon knows a folder of a container to hold. It lets a container that was
// filled ahead, or that a session has used, be sent only what it lacks.
type mirror struct {
	dir  string
	held filetree.Manifest
	// changed and removed are what has happened to held since. A changed file may have no hash.
	changed filetree.Manifest
	removed []string
}

// reset records that the folder holds exactly this.
func (m *mirror) reset(held filetree.Manifest) { *m = mirror{dir: m.dir, held: held} }

// watch returns a Visit that records each entry as changed, and passes it on.
func (m *mirror) watch(visit filetree.Visit) filetree.Visit {
	return func(entry filetree.Entry, content io.Reader) error {
		m.changed = append(m.changed, entry)
		return visit(entry, content)
	}
}

// difference returns what to remove from the folder, and what to send, for it to hold wanted.
func (m *mirror) difference(wanted filetree.Manifest) (remove []string, send filetree.Manifest) {
	// The store shares one manifest among the snapshots of a revision, so most calls end here.
	same := len(m.held) == len(wanted) && (len(wanted) == 0 || &m.held[0] == &wanted[0])
	if same && len(m.changed)+len(m.removed) == 0 {
		return nil, nil
	}
	// A path that was touched in any way is sent again or removed, whatever became of it.
	touched := slices.Clone(m.changed)
	for i := range touched {
		touched[i].Hash, touched[i].Modified = filetree.Hash{}, -1
	}
	gone := slices.Clone(m.removed)
	for _, name := range m.removed {
		for _, entry := range m.held.Under(name) {
			gone = append(gone, entry.Path)
		}
	}
	send, deleted := filetree.Diff(m.held.Apply(touched, gone), wanted)
	for _, name := range deleted {
		// A workspace's folder that has no entry of its own goes with its contents.
		for parent := range filetree.Parents(name) {
			if _, found := wanted.Find(parent); !found && len(wanted.Under(parent)) == 0 && m.dir == WorkspaceDir {
				name = parent
				break
			}
		}
		remove = append(remove, name)
	}
	slices.Sort(remove)
	return slices.Compact(remove), send
}

// update makes a folder of the container hold a tree.
func (c *initConn) update(m *mirror, wanted filetree.Tree) error {
	remove, send := m.difference(wanted.Manifest)
	m.reset(wanted.Manifest)
	if len(remove)+len(send) == 0 {
		return nil
	}
	return c.place(m.dir, remove, filetree.Tree{Manifest: send, Open: wanted.Open}.Walk)
}
