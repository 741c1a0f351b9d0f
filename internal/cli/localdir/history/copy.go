package history

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/filetree"
)

// repository is the git repository whose work tree holds a folder.
type repository struct {
	command
	// own and common are git's folders. They differ in a linked work tree.
	own, common string
	// prefix is dir's path in the work tree, with a slash, or empty at the top.
	prefix       string
	objectFormat string
}

// Check refuses a folder that is in no repository's work tree.
func Check(ctx context.Context, dir string) error {
	_, err := find(ctx, dir)
	return err
}

func find(ctx context.Context, dir string) (repository, error) {
	r := repository{command: command{dir: dir}}
	output, err := r.line(ctx, "rev-parse",
		"--is-inside-work-tree", "--show-object-format", "--absolute-git-dir", "--git-common-dir", "--show-prefix")
	fields := strings.Split(output, "\n")
	if err == nil && (len(fields) != 5 || fields[0] != "true") {
		err = errors.New("it is in no work tree")
	}
	if err != nil {
		return r, fault.New(fault.FileNotFound, "%s has no .git folder to send (%v): name a folder in a git repository",
			dir, err)
	}
	r.objectFormat, r.own, r.common, r.prefix = fields[1], fields[2], fields[3], fields[4]
	if !filepath.IsAbs(r.common) {
		r.common = filepath.Join(dir, r.common)
	}
	return r, nil
}

// Copy returns a .git folder for dir, which is a real path. In the copy, dir is
// the top of a repository that has the history which dir has here. Only files that
// are known to be safe are copied, so it has no hooks and no credentials.
func Copy(ctx context.Context, dir string, options filetree.ScanOptions) (filetree.Tree, error) {
	r, err := find(ctx, dir)
	if err != nil {
		return filetree.Tree{}, err
	}
	c := &copier{options: options, diskPaths: map[string]string{}}
	made, err := r.generatedFiles(ctx)
	if err == nil {
		err = c.addStored(ctx, r)
	}
	if err != nil {
		return filetree.Tree{}, err
	}
	generated := filetree.FromMap(made)
	for _, name := range []string{".git", ".git/objects", ".git/refs"} {
		c.entries = append(c.entries, filetree.Entry{Path: name, Kind: filetree.Dir, Mode: 0o755})
	}
	manifest, err := filetree.NewManifest(append(c.entries, generated.Manifest...), options.Limits)
	open := func(entry filetree.Entry) (io.ReadCloser, error) {
		if diskPath, stored := c.diskPaths[entry.Path]; stored {
			return os.Open(diskPath)
		}
		return generated.Open(entry)
	}
	return filetree.Tree{Manifest: manifest, Open: open}, err
}

// generatedFiles returns the copy's files that are generated and not copied, by path.
func (r repository) generatedFiles(ctx context.Context) (map[string]string, error) {
	config, configErr := r.config(ctx)
	// The copy gets one packed-refs file, however the refs are stored here.
	refs, refsErr := r.run(ctx, "for-each-ref", "--format=%(objectname) %(refname)")
	head, err := r.run(ctx, "symbolic-ref", "-q", "HEAD")
	head = "ref: " + head
	if err != nil { // HEAD is detached.
		head, err = r.run(ctx, "rev-parse", "HEAD")
	}
	if err := errors.Join(configErr, refsErr, err); err != nil {
		return nil, err
	}
	made := map[string]string{".git/config": config, ".git/HEAD": head, ".git/packed-refs": refs}
	if r.prefix == "" {
		return made, nil
	}
	replacements, replaceErr := r.replaceRoots(ctx)
	made[".git/packed-refs"] += replacements
	made[".git/index"], err = r.subfolderIndex(ctx)
	return made, errors.Join(replaceErr, err)
}

// These match the files that are copied as they are: from the common folder, from
// the work tree's own, and from a folder of objects.
var (
	commonFile = regexp.MustCompile(`^(shallow|info(/(exclude|attributes))?)$`)
	ownFile    = regexp.MustCompile(`^(index|sharedindex\.[0-9a-f]+|(MERGE|CHERRY_PICK|REVERT)_HEAD|MERGE_MSG|` +
		`info(/sparse-checkout)?)$`)
	objectFile = regexp.MustCompile(`^([0-9a-f]{2}(/[0-9a-f]+)?|pack(/[a-z]+-[0-9a-f]+\.(pack|idx))?)$`)
)

// copier lists the files that a copy takes from the disk.
type copier struct {
	options   filetree.ScanOptions
	entries   []filetree.Entry
	diskPaths map[string]string // an entry's path to its file on disk
}

func (c *copier) addStored(ctx context.Context, r repository) error {
	counts, err := r.run(ctx, "-c", "core.quotePath=false", "count-objects", "-v")
	err = errors.Join(err,
		c.add(ctx, r.common, ".git", commonFile),
		c.add(ctx, filepath.Join(r.common, "objects"), ".git/objects", objectFile))
	if r.prefix == "" {
		err = errors.Join(err, c.add(ctx, r.own, ".git", ownFile))
	}
	for _, line := range split(counts, '\n') {
		// A clone made with --shared or --reference borrows objects.
		if borrowed, found := strings.CutPrefix(line, "alternate: "); found {
			err = errors.Join(err, c.add(ctx, borrowed, ".git/objects", objectFile))
		}
	}
	return err
}

// add takes the matching files of a folder, under another name.
func (c *copier) add(ctx context.Context, dir, as string, wanted *regexp.Regexp) error {
	root, err := os.OpenRoot(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer root.Close()
	options := c.options
	options.Only = wanted.MatchString
	tree, _, err := filetree.Scan(ctx, root, options)
	for _, entry := range tree.Manifest {
		name := path.Join(as, entry.Path)
		if _, taken := c.diskPaths[name]; !taken && entry.Kind == filetree.File {
			c.diskPaths[name] = filepath.Join(dir, entry.Path)
			entry.Path = name
			c.entries = append(c.entries, entry)
		}
	}
	return err
}
