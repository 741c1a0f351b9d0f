package sandbox

import (
	"archive/tar"
	"bytes"
	"context"
	"debug/buildinfo"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/sandbox/protocol"
)

// Init is the skill-init program, checked to run in any image and to speak this daemon's protocol.
type Init struct {
	file         string
	program      []byte
	hash         filetree.Hash
	architecture string
}

// LoadInit reads and checks the program. It is kept in memory, so an upgrade
// of the file does not affect a running daemon.
func LoadInit(file string) (*Init, error) {
	refuse := func(why string) *fault.Error {
		return fault.New(fault.SandboxUnsupported, "%s %s", file, why)
	}
	program, err := os.ReadFile(file)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, refuse("is missing")
	}
	if err != nil {
		return nil, refuse("cannot be read").Because(err)
	}
	parsed, err := elf.NewFile(bytes.NewReader(program))
	if err != nil {
		return nil, refuse("is not a Linux program").Because(err)
	}
	namesLoader := func(segment *elf.Prog) bool { return segment.Type == elf.PT_INTERP }
	if slices.ContainsFunc(parsed.Progs, namesLoader) {
		return nil, refuse("is not statically linked")
	}
	if !bytes.Contains(program, []byte(protocol.Banner)) {
		return nil, refuse("speaks another version of the protocol")
	}
	build, err := buildinfo.Read(bytes.NewReader(program))
	if err != nil {
		return nil, refuse("does not say how it was built").Because(err)
	}
	hash := filetree.HashOf(slices.Concat(program, []byte(InitPath)))
	init := &Init{file: file, program: program, hash: hash}
	for _, setting := range build.Settings {
		if setting.Key == "GOARCH" {
			init.architecture = setting.Value
		}
	}
	return init, nil
}

// File returns where the program was read from.
func (i *Init) File() string { return i.file }

// Architecture returns the GOARCH that the program was built for.
func (i *Init) Architecture() string { return i.architecture }

// Hash identifies the program and its place in an image.
func (i *Init) Hash() filetree.Hash { return i.hash }

// WriteFiles writes all that a container needs beyond its image: the init, the mount points, and
// the dependencies, which may be nil. It does not close archive.
func (i *Init) WriteFiles(ctx context.Context, archive *tar.Writer, dependencies *Dependencies) error {
	add := func(entry filetree.Entry, content io.Reader) error {
		if err := ctx.Err(); err != nil {
			return err
		}
		return writeTarEntry(archive, entry, content)
	}
	// runc gives a tmpfs the mode of the folder that it covers.
	for _, dir := range []filetree.Entry{
		{Path: WorkspaceDir, Mode: 0o755}, {Path: SkillsDir, Mode: 0o755},
		{Path: protocol.TempDir, Mode: 0o1777}, {Path: path.Dir(InitPath), Mode: 0o755},
		{Path: protocol.EnvironmentsDir, Mode: 0o755},
	} {
		dir.Kind = filetree.Dir
		if err := add(dir, nil); err != nil {
			return err
		}
	}
	program := filetree.Entry{Path: InitPath, Mode: 0o755, Size: int64(len(i.program))}
	err := add(program, bytes.NewReader(i.program))
	if err != nil || dependencies == nil {
		return err
	}

	tree, release, err := dependencies.Tree(ctx)
	if err != nil {
		return fmt.Errorf("open dependencies %s: %w", dependencies.Digest, err)
	}
	defer release()
	if err := add(filetree.Entry{Path: DependenciesDir, Kind: filetree.Dir, Mode: 0o755}, nil); err != nil {
		return err
	}
	// Node's ES modules ignore NODE_PATH, and look in each folder above the script.
	if len(tree.Manifest.Under("node_modules")) > 0 {
		link := filetree.Entry{Path: "/node_modules", Kind: filetree.Link, Target: DependenciesDir + "/node_modules"}
		if err := add(link, nil); err != nil {
			return err
		}
	}
	return tree.Walk(func(entry filetree.Entry, content io.Reader) error {
		// In a layer, such a name is a whiteout, which deletes a file of the image.
		if strings.Contains("/"+entry.Path, "/.wh.") {
			return nil
		}
		entry.Path = DependenciesDir + "/" + entry.Path
		entry.Mode = readableByAll(entry)
		return add(entry, content)
	})
}

// readableByAll returns a mode that lets the script read an entry, which root will own.
func readableByAll(entry filetree.Entry) fs.FileMode {
	if entry.Kind == filetree.File && entry.Mode&0o111 == 0 {
		return 0o644
	}
	return 0o755
}

func writeTarEntry(archive *tar.Writer, entry filetree.Entry, content io.Reader) error {
	header := &tar.Header{Name: strings.TrimPrefix(entry.Path, "/"), Mode: int64(entry.Mode)}
	switch entry.Kind {
	case filetree.File:
		header.Typeflag, header.Size = tar.TypeReg, entry.Size
	case filetree.Dir:
		header.Typeflag = tar.TypeDir
	case filetree.Link:
		header.Typeflag, header.Linkname = tar.TypeSymlink, entry.Target
	}
	if err := archive.WriteHeader(header); err != nil || header.Size == 0 {
		return err
	}
	_, err := filetree.Copy(archive, content)
	return err
}
