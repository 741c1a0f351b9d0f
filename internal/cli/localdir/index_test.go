package localdir

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/skilld/skilld/internal/filetree"
)

func shellIn(dir, script string) error {
	command := exec.Command("sh", "-c", script)
	command.Dir = dir
	return command.Run()
}

func TestTheIndexAlwaysEqualsAFreshScan(t *testing.T) {
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	name := rapid.SampledFrom([]string{"a", "b", "a/b", "a/c", "b/a", "a/b/c", "x.log", "b/y.log", "../out"})
	step := rapid.SampledFrom([]string{
		"mkdir -p $1", "echo $$ >$1", "echo more >>$1", "rm -r $1", "mv $1 $2", "cp -pr $1 $2", "ln -s $2 $1",
		"chmod 700 $1", "mkfifo $1.fifo", "git add -f $1", "git rm -r --cached $1", "echo $1 >>.gitignore",
		"echo $2 >$1/.gitignore", "echo $1 >.git/info/exclude", "rm .gitignore", "echo 1 >>../linked",
		"touch -r $1 ../t && tr 0-9 1-90 <$1 >../u && cat ../u >$1 && touch -r ../t $1",
		"cd .. && cp -pr p q && rm -rf p && mv q p",
	})
	rapid.Check(t, func(rt *rapid.T) {
		dir := filepath.Join(t.TempDir(), "p")
		check(t, shellIn(filepath.Dir(dir),
			"git init -q p && echo '*.log' >p/.gitignore && mkdir -p p/a/b p/b && touch linked && ln linked p/l"))
		p := NewProject(nil, Shared{Dir: dir})
		defer p.Close(t.Context())
		for range rapid.IntRange(1, 6).Draw(rt, "rounds") {
			var script []string
			for _, line := range rapid.SliceOfN(step, 0, 3).Draw(rt, "steps") {
				script = append(script,
					strings.NewReplacer("$1", name.Draw(rt, "1"), "$2", name.Draw(rt, "2")).Replace(line))
			}
			_ = shellIn(dir, "("+strings.Join(append(script, "true"), "); (")+")") // Many steps fail.
			root := open(t, dir)
			kept, err := p.index.scan(t.Context(), root, scanOptions{cache: &p.hashes})
			check(t, err)
			fresh, err := Scan(t.Context(), root)
			check(t, err)
			if !slices.Equal(kept.Manifest, fresh.Manifest) || len(kept.Skipped) != len(fresh.Skipped) {
				changed, gone := filetree.Diff(kept.Manifest, fresh.Manifest)
				rt.Fatalf("after %q the index missed %v, and the removal of %v", script, changed, gone)
			}
		}
	})
}

// looksAt returns the paths that the index scans again.
func looksAt(t *testing.T, p *Project) (paths []string, all bool) {
	location, err := locationOf(open(t, p.Dir))
	check(t, err)
	changed, all := p.index.changes(t.Context(), location, nil)
	for name := range changed {
		paths = append(paths, name)
	}
	return paths, all
}

func TestTheIndexLooksOnlyAtWhatChanged(t *testing.T) {
	dir := files{"src/a": "1", "src/b": "2", "docs/c": "3"}.writeTo(t, t.TempDir())
	if runtime.GOOS != "linux" {
		t.Skip("only Linux reports changes")
	}
	p := NewProject(nil, Shared{Dir: dir})
	defer p.Close(t.Context())
	_, err := p.index.scan(t.Context(), open(t, dir), scanOptions{cache: &p.hashes})
	check(t, err)
	check(t, os.WriteFile(filepath.Join(dir, "src/a"), []byte("new"), 0o644))
	if paths, all := looksAt(t, p); !all || fmt.Sprint(paths) != "[src/a]" {
		t.Errorf("it looks at %v, and knows that those are all: %v", paths, all)
	}

	// Events that differ from the one before are not merged, so these overflow the queue.
	var queued int
	limit, err := os.ReadFile("/proc/sys/fs/inotify/max_queued_events")
	check(t, err)
	_, err = fmt.Sscan(string(limit), &queued)
	check(t, err)
	for i := range queued + 1 {
		check(t, os.Chmod(filepath.Join(dir, "src", "ab"[i%2:][:1]), 0o644))
	}
	check(t, os.Remove(filepath.Join(dir, "docs/c")))
	after, err := p.index.scan(t.Context(), open(t, dir), scanOptions{cache: &p.hashes})
	check(t, err)
	wantFiles(t, after.Tree, files{"src/a": "new", "src/b": "2", "docs": "/"})
}

func TestAnUnchangedFileIsNotReadAgain(t *testing.T) {
	dir := files{"a": "1"}.writeTo(t, t.TempDir())
	key := stampAt(filepath.Join(dir, "a"))
	for !key.isSettled() {
		time.Sleep(10 * time.Millisecond)
	}
	cache, planted := &hashCache{}, filetree.HashOf([]byte("planted"))
	hash := func() filetree.Hash {
		snapshot, err := scan(t.Context(), open(t, dir), scanOptions{cache: cache})
		check(t, err)
		return snapshot.Manifest[0].Hash
	}
	if hash(); cache.current[key] != filetree.HashOf([]byte("1")) {
		t.Fatal("the hash is not kept")
	}
	if cache.current[key] = planted; hash() != planted {
		t.Error("the file was read again")
	}
	check(t, shellIn(dir, "cp -p a b; printf 2 >a; touch -r b a"))
	if hash() != filetree.HashOf([]byte("2")) {
		t.Error("an edit that kept the size and the time was missed")
	}
}
