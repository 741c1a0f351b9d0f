package localdir

import (
	"io"
	"maps"
	"slices"

	"github.com/skilld/skilld/client"
	skilldv1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/internal/api/filestream"
	"github.com/skilld/skilld/internal/filetree"
)

// Spool holds received entries until all have come, so that a broken stream
// changes nothing. The zero value is empty.
type Spool struct {
	content filetree.Spool
	entries []filetree.Entry
}

// Add takes one entry. It is a client.FileFunc.
func (s *Spool) Add(info *skilldv1.File, content io.Reader) error {
	entry, err := filestream.FromProto(info)
	if err != nil {
		return err
	}
	return s.add(entry, content)
}

// Take adds one regular file, and returns the Tree.
func (s *Spool) Take(file client.File) (filetree.Tree, error) {
	content, err := file.Open()
	if err != nil {
		return filetree.Tree{}, err
	}
	defer content.Close()
	if err := s.Add(file.Info, content); err != nil {
		return filetree.Tree{}, err
	}
	return s.Tree()
}

// add lets an entry replace an earlier one at its path, as in an archive that was appended to.
func (s *Spool) add(entry filetree.Entry, content io.Reader) error {
	if err := limits().Check(len(s.entries)+1, s.content.Size()+entry.Size); err != nil {
		return err
	}
	entry, err := s.content.Add(entry, content)
	if err == nil {
		s.entries = append(s.entries, entry)
	}
	return err
}

// Tree returns what has come, which can be read until Close.
func (s *Spool) Tree() (filetree.Tree, error) {
	latest := make(map[string]filetree.Entry, len(s.entries))
	for _, entry := range s.entries {
		latest[entry.Path] = entry
	}
	manifest, err := filetree.NewManifest(slices.Collect(maps.Values(latest)), limits())
	return filetree.Tree{Manifest: manifest, Open: s.content.Open}, err
}

// Close frees the stored bytes.
func (s *Spool) Close() error { return s.content.Close() }
