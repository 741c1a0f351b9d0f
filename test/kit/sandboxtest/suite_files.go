package sandboxtest

import (
	"context"
	"errors"
	"io"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/sandbox"
	"github.com/skilld/skilld/test/kit/expect"
)

// with adds folders and links to a tree.
func with(tree filetree.Tree, entries ...filetree.Entry) filetree.Tree {
	tree.Manifest = tree.Manifest.Apply(entries, nil)
	return tree
}

func zeroFile(name string, size int64) filetree.Walk {
	return func(visit filetree.Visit) error {
		return visit(filetree.Entry{Path: name, Mode: 0o644, Size: size}, io.LimitReader(Zeros{}, size))
	}
}

func sameList(t *testing.T, what string, got []string, want string) {
	t.Helper()
	if slices.Sort(got); strings.Join(got, " ") != want {
		t.Errorf("%s: %q, want %s", what, got, want)
	}
}

func fileCases() []testCase {
	return []testCase{
		{"only changes come back", onlyChangesComeBack},
		{"odd files are skipped or kept as data", oddFiles},
		{"what is moved and then skipped is not deleted", func(t *testing.T, h Harness) {
			for move, want := range map[string]string{
				`mv a $'\xff'`:                     "dir/sub dir/sub/x",
				`mkdir $'\xff'; mv a $'\xff'/a`:    "dir/sub dir/sub/x",
				`cp a $'\xff'; rm a`:               "dir/sub dir/sub/x",
				`touch $'\xff'; mkfifo pipe; rm a`: "a dir/sub dir/sub/x",
				`mkdir $'\xff'; rm a`:              "a dir/sub dir/sub/x",
				`mv a b; truncate -s 1T b`:         "dir/sub dir/sub/x",
			} {
				job := Bash(move + "; rm -r dir; touch dir")
				job.Workspace = filetree.FromMap(map[string]string{"a": "only copy", "dir/sub/x": ""})
				sameList(t, "deleted after "+move, h.Prints(t, job, "").Deleted, want)
			}
		}},
		{"inputs replace what is in their way", func(t *testing.T, h Harness) {
			job := Bash("cat a dir link/x file/x; ls /tmp")
			job.Workspace = with(filetree.FromMap(map[string]string{"a": "old", "dir/x": "old", "file": "old"}),
				filetree.Entry{Path: "link", Kind: filetree.Link, Target: "/tmp"})
			job.Inputs = filetree.FromMap(map[string]string{"a": "1", "dir": "2", "link/x": "3", "file/x": "4"}).Walk
			if ran := h.Prints(t, job, "1234home\n"); len(ran.Changed)+len(ran.Deleted) > 0 {
				t.Errorf("inputs came back: %v, %v", ran.Changed, ran.Deleted)
			}
		}},
		{"times of modification go in and come back", timesTravel},
		{"a kept .pyc does not hide an edit of the same size", func(t *testing.T, h Harness) {
			job := Python("import m")
			files := map[string]string{"m.py": "print(1)"}
			job.Workspace = filetree.FromMap(files)
			for name, content := range h.Prints(t, job, "1\n").Contents {
				if strings.HasSuffix(name, ".pyc") {
					files[name] = content
				}
			}
			files["m.py"] = "print(2)"
			job.Workspace = filetree.FromMap(files)
			if h.Prints(t, job, "2\n"); len(files) != 2 {
				t.Errorf("the first run left no .pyc: %q", files)
			}
		}},
		{"a large file goes in and out", func(t *testing.T, h Harness) {
			const size = 200 << 20
			h.Spec.Memory, h.Spec.Disk = 512<<20, 256<<20
			var got int64
			job := Bash("mv in out")
			job.Inputs = zeroFile("in", size)
			job.Changed = func(_ filetree.Entry, content io.Reader) (err error) {
				got, err = io.Copy(io.Discard, content)
				return err
			}
			if h.Prints(t, job, ""); got != size {
				t.Errorf("%d bytes came back", got)
			}
		}},
		{"files that do not fit", func(t *testing.T, h Harness) {
			tooLarge, together := Bash("echo ran"), Bash("echo ran")
			tooLarge.Inputs = zeroFile("big", 1<<40)
			together.Workspace = filetree.FromMap(map[string]string{"a": "a"})
			together.Inputs = zeroFile("b", h.Spec.Disk)
			for _, job := range []sandbox.Job{tooLarge, together} {
				if ran, err := h.Try(t.Context(), job); !errors.Is(err, fault.TooLarge) || ran.Stdout != "" {
					t.Errorf("got %v and %q", err, ran.Stdout)
				}
			}
		}},
		{"a prepared container serves only its key", func(t *testing.T, h Harness) {
			tree := filetree.FromMap(map[string]string{"a": "private", "b": ""})
			h.Pool.Prepare(h.Spec, "mine", tree, func() {})
			expect.Eventually(t, "a container is prepared", func() bool { return h.Pool.Stats().Prepared == 1 })
			// Only a container that has the files already can run this job.
			job := Bash("cat a; rm b")
			job.Workspace = filetree.Tree{Manifest: tree.Manifest, Open: func(filetree.Entry) (io.ReadCloser, error) { return nil, fault.ContentNotFound }}
			lacksFiles := func() {
				_, err := h.Try(t.Context(), job)
				if !errors.Is(err, fault.ContentNotFound) {
					t.Errorf("with the key %q, got %v", h.Key, err)
				}
				h.Prints(t, Bash("ls -A"), "")
			}
			h.Key = "other"
			lacksFiles()
			h.Key = "mine"
			sameList(t, "deleted", h.Prints(t, job, "private").Deleted, "b")
			lacksFiles()
		}},
		{"a layer is there and read-only", layerIsThere},
	}
}

func onlyChangesComeBack(t *testing.T, h Harness) {
	job := Bash(`set -e
		cat read >/dev/null; touch touched; echo -n new >edited; chmod 755 mode; mv one two
		cp -p disguised /tmp/time; echo -n new >disguised; touch -r /tmp/time disguised
		rm -r gone emptied/x; mkdir -p made/empty; echo -n x >made.txt; ln -s /etc/passwd link; rm retyped; mkdir retyped
		python3 -c "import mmap; f=open('mapped','r+b'); m=mmap.mmap(f.fileno(),0); m[0]; m[:]=b'new'"`)
	job.Workspace = with(filetree.FromMap(map[string]string{
		"left/alone": "old", "read": "old", "touched": "old", "edited": "old", "disguised": "old", "mapped": "old",
		"mode": "old", "one": "111", "two": "222", "gone/x": "", "emptied/x": "", "retyped": "",
	}), filetree.Entry{Path: "empty", Kind: filetree.Dir, Mode: 0o755}, filetree.Entry{Path: "old-link", Kind: filetree.Link, Target: "nowhere"})
	ran := h.Prints(t, job, "")
	sameList(t, "changed", slices.Collect(maps.Keys(ran.Changed)), "disguised edited emptied link made made.txt made/empty mapped mode retyped two")
	sameList(t, "deleted", ran.Deleted, "emptied/x gone gone/x one")
	if ran.Contents["mapped"] != "new" || ran.Contents["two"] != "111" || ran.Changed["mode"].Mode != 0o755 ||
		ran.Changed["link"].Target != "/etc/passwd" || ran.Contents["link"] != "" || ran.Changed["made/empty"].Kind != filetree.Dir {
		t.Errorf("got %+v with %q", ran.Changed, ran.Contents)
	}
}

func oddFiles(t *testing.T, h Harness) {
	ran := h.Prints(t, Bash(`set -e
		mkfifo pipe; truncate -s 1T giant; truncate -s 128M all-the-room; touch $'bad\xff'; echo -n kept >plain
		mkdir locked; echo -n secret >locked/file; chmod 0 locked/file locked .`), "")
	var skipped []string
	for _, item := range ran.Skipped {
		skipped = append(skipped, item.Path)
	}
	sameList(t, "skipped", skipped, "all-the-room bad? giant pipe")
	sameList(t, "changed", slices.Collect(maps.Keys(ran.Changed)), "locked locked/file plain")
	if ran.Contents["locked/file"] != "secret" || ran.Changed["locked/file"].Mode != 0 {
		t.Errorf("got %+v with %q", ran.Changed, ran.Contents)
	}
}

func layerIsThere(t *testing.T, h Harness) {
	tree := with(filetree.FromMap(map[string]string{"lib/tool": "#!/bin/sh\necho tool", "node_modules/dep/index.js": "console.log('dep')"}),
		filetree.Entry{Path: "bin/tool", Kind: filetree.Link, Target: "../lib/tool"})
	tree.Manifest[1].Mode = 0o700
	h.Spec.Dependencies = &sandbox.Dependencies{Digest: tree.Manifest.Digest(), Tree: func(context.Context) (filetree.Tree, func(), error) {
		return tree, func() {}, nil
	}}
	job := Bash(`tool; node --input-type=module -e 'import "dep"'; ! touch /skilld/env/x`)
	job.PathPrefix = []string{sandbox.DependenciesDir + "/bin"}
	h.Prints(t, job, "tool\ndep\n")
	expect.Eventually(t, "the environment can be discarded", func() bool { return h.Pool.Discard(t.Context(), h.Spec.Environment) == nil })
}

func timesTravel(t *testing.T, h Harness) {
	job := Bash(`stat -c %.9Y dir dir/old link; find . -name 'undated*' -mtime -1
		touch -d @3000.5 touched; cat dir/old; echo new > new; touch -d @4000 new`)
	job.Workspace = with(filetree.FromMap(map[string]string{"undated": ""}),
		filetree.Entry{Path: "dir", Kind: filetree.Dir, Mode: 0o755, Modified: 1000e9},
		filetree.Entry{Path: "dir/old", Mode: 0o644, Modified: 2000e9 + 1},
		filetree.Entry{Path: "link", Kind: filetree.Link, Target: "dir", Modified: -5e9},
		filetree.Entry{Path: "touched", Mode: 0o644, Modified: filetree.TimeOf(time.Now())})
	got := map[string]filetree.Time{}
	job.Changed = func(entry filetree.Entry, _ io.Reader) error {
		got[entry.Path] = entry.Modified
		return nil
	}
	h.Prints(t, job, "1000.000000000\n2000.000000001\n-5.000000000\n./undated\n")
	if want := map[string]filetree.Time{"touched": 3000.5e9, "new": 4000e9}; !maps.Equal(got, want) {
		t.Errorf("these came back: %v, want %v", got, want)
	}
}
