package environment

import (
	"context"
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/zap"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/egress"
	"github.com/skilld/skilld/internal/egress/guard"
	"github.com/skilld/skilld/internal/egress/packages"
	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/policy"
	"github.com/skilld/skilld/internal/run/admission"
	"github.com/skilld/skilld/internal/run/needs"
	"github.com/skilld/skilld/internal/sandbox"
	"github.com/skilld/skilld/internal/sandbox/docker"
	"github.com/skilld/skilld/internal/store/database"
	"github.com/skilld/skilld/test/kit/databasetest"
	"github.com/skilld/skilld/test/kit/expect"
	"github.com/skilld/skilld/test/kit/indextest"
	"github.com/skilld/skilld/test/kit/sandboxtest"
)

// rig is a manager on the real engine, with both indexes on loopback.
type rig struct {
	*Manager
	t       *testing.T
	dir     string
	folder  *database.Folder
	backend sandbox.Backend
	harness sandboxtest.Harness
	index   *indextest.Index

	configured sync.Mutex
	wanted     Settings
	indexes    map[needs.Ecosystem]string
}

func newRig(t *testing.T) *rig { return newRigOn(t, database.Options{}) }

func newRigOn(t *testing.T, store database.Options) *rig {
	initPath, _ := sandboxtest.Engine(t)
	r := &rig{t: t, dir: t.TempDir(), index: indextest.NewIndex(t)}
	r.wanted = Settings{Memory: 1 << 30}
	r.indexes = map[needs.Ecosystem]string{needs.Python: indextest.PythonURL, needs.NPM: indextest.NPMURL}
	store.Dir = r.dir
	r.folder = databasetest.OpenWith(t, store)
	backend, err := docker.New(docker.Options{InitPath: initPath, Instance: r.folder.Instance})
	must(t, err)
	t.Cleanup(func() { must(t, backend.Close()) })
	r.backend, r.harness = backend, sandboxtest.NewHarness(t, backend)
	r.start()
	t.Cleanup(func() {
		must(t, r.Close())
		for _, e := range r.entries {
			if !e.manifest.IsZero() {
				must(t, r.harness.Pool.Discard(context.Background(), r.environment(e, e.image)))
			}
		}
	})
	return r
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (r *rig) start() {
	guard := guard.Guard{Hosts: guard.Hosts{indextest.Host: netip.MustParseAddrPort(r.index.Addr)}}
	view, err := packages.New(packages.Options{Dir: filepath.Join(r.dir, "index"), Settings: func() packages.Settings {
		return packages.Settings{Indexes: r.indexes, Guard: guard}
	}})
	must(r.t, err)
	var leases *database.Leases
	if r.folder.Shared() {
		leases = r.folder.Leases
	}
	r.Manager, err = New(r.t.Context(), Options{
		Leases:  leases,
		Backend: r.backend, Pool: r.harness.Pool, Records: r.folder.Records, Blobs: r.folder.Environments, Logger: zap.NewNop(),
		Settings: func() Settings {
			r.configured.Lock()
			defer r.configured.Unlock()
			return r.wanted
		},
		Admit: func(context.Context, admission.Work) (func(), error) { return func() {}, nil },
		View:  view, Gateway: func() *egress.Gateway { return egress.New(egress.Options{}) },
	})
	must(r.t, err)
}

func (r *rig) configure(change func(*Settings)) {
	r.configured.Lock()
	defer r.configured.Unlock()
	change(&r.wanted)
}

func requestFor(files map[string]string) Request {
	tree := filetree.FromMap(files)
	return Request{Tenant: "acme", Digest: tree.Manifest.Digest(), Tree: tree, Image: sandboxtest.Image,
		Granted: &policy.Effective{PackageMode: policy.PackagesAhead, NotLive: "tenant acme has packages: ahead"}}
}

func (r *rig) resolve(request Request, wantPackages ...string) Resolved {
	r.t.Helper()
	resolved, release, err := r.Resolve(r.t.Context(), request, nil)
	must(r.t, err)
	release()
	if !slices.Equal(resolved.Packages, wantPackages) {
		r.t.Fatalf("packages = %q, want %q (warnings: %q)", resolved.Packages, wantPackages, resolved.Warnings)
	}
	return resolved
}

func (r *rig) prints(resolved Resolved, request Request, command, want string) {
	r.t.Helper()
	harness, job := r.harness, sandboxtest.Bash(command)
	harness.Spec.Environment = resolved.Environment
	job.SkillDir, job.Skill, job.Env, job.PathPrefix = "/skills/demo", request.Tree, resolved.Env, resolved.PathPrefix
	job.Links = resolved.Links
	if ran := harness.Run(r.t, job); ran.Stdout != want {
		r.t.Errorf("stdout = %q, want %q; stderr: %s", ran.Stdout, want, ran.Stderr)
	}
}

func TestPythonIsBuiltOnceAndSurvivesARestart(t *testing.T) {
	r := newRig(t)
	r.index.AddWheel("helper", "2.0", map[string]string{"helper.py": "WORD = 'hello'"})
	r.index.AddWheel("my-greeter", "1.0", map[string]string{
		"my_greeter.py":              "import helper, yaml\ndef main(): print(helper.WORD)",
		"dist-info/entry_points.txt": "[console_scripts]\ngreet = my_greeter:main",
	}, "helper>=2", "PyYAML") // the image has PyYAML, and the index does not
	request := requestFor(map[string]string{"requirements.txt": "My_Greeter\r\n--index-url http://elsewhere.test/simple\r\n"})

	var callers sync.WaitGroup
	var lines [3][]string
	for i := range lines {
		callers.Go(func() {
			_, release, err := r.Resolve(t.Context(), request, func(line string) { lines[i] = append(lines[i], line) })
			if err != nil {
				t.Error(err)
				return
			}
			release()
		})
	}
	callers.Wait()
	if all := strings.Join(slices.Concat(lines[:]...), "\n"); !strings.Contains(all, "+ my-greeter==1.0") {
		t.Errorf("progress lacks uv's lines:\n%s", all)
	}

	must(t, r.Close())
	r.start()
	resolved := r.resolve(request, "helper==2.0", "my-greeter==1.0")
	if len(resolved.Warnings) != 1 || !strings.Contains(resolved.Warnings[0], "requirements.txt:2") {
		t.Errorf("warnings = %q", resolved.Warnings)
	}
	r.prints(resolved, request, `greet; python -v -c 'import helper' 2>&1 | grep -c 'code object from.*helper.*pyc'`, "hello\n1\n")
	if got := r.index.Downloads(); got != 2 {
		t.Errorf("%d downloads, want one of each wheel", got)
	}

	request.Tenant = "other"
	r.resolve(request, "helper==2.0", "my-greeter==1.0")
	if built, downloads := r.Stats().Environments, r.index.Downloads(); built != 2 || downloads != 2 {
		t.Errorf("another tenant should get a build of its own and download nothing: %d builds, %d downloads", built, downloads)
	}
}

func TestNothingIsBuiltUnlessNeededAndPossible(t *testing.T) {
	r := newRig(t)
	r.index.AddWheel("extra", "1.0", map[string]string{"extra.py": ""})
	met := r.resolve(requestFor(map[string]string{"requirements.txt": "requests>=2\nPillow\nextra; sys_platform == 'win32'"}))
	if met.Environment.Dependencies != nil || len(met.Warnings) > 0 {
		t.Errorf("the image suffices, yet got %+v", met)
	}

	request := requestFor(map[string]string{"package.json": `{"dependencies": {"left": "1"}}`, "a.py": "import bs4"})
	request.Granted = &policy.Effective{PackageMode: policy.PackagesNone, NotLive: "why", Packages: policy.Packages{Python: []string{"extra"}}}
	if got := r.resolve(request).Warnings; len(got) != 2 || !strings.Contains(got[0], "extra, because why") || !strings.Contains(got[1], "left") {
		t.Errorf("warnings = %q", got)
	}
}

func TestAnEnvironmentBelongsToItsIndex(t *testing.T) {
	r := newRig(t)
	r.index.AddWheel("extra", "1.0", map[string]string{"extra.py": ""})
	request := requestFor(map[string]string{"requirements.txt": "extra"})
	r.resolve(request, "extra==1.0")
	r.indexes[needs.Python] = "http://" + indextest.Host + "/empty"
	r.resolve(request)
}

func TestFailureIsReportedAndNotCached(t *testing.T) {
	r := newRig(t)
	request := requestFor(map[string]string{"run.py": ""})
	request.Granted.Packages.Python = []string{"late"}
	_, _, err := r.Resolve(t.Context(), request, nil)
	if !errors.Is(err, fault.BuildFailed) || !strings.Contains(err.Error(), "late was not found") {
		t.Fatalf("got %v", err)
	}

	// A build that its caller leaves still finishes.
	r.index.AddWheel("late", "1.0", map[string]string{"late.py": ""})
	ctx, leave := context.WithCancel(t.Context())
	if _, _, err = r.Resolve(ctx, request, func(string) { leave() }); !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v", err)
	}
	leave()
	expect.Eventually(t, "the build ended", func() bool { return r.Stats().Environments == 1 })
	packages, _, err := r.Prepare(t.Context(), request, nil)
	if err != nil || !slices.Equal(packages, []string{"late==1.0"}) || r.index.Downloads() != 1 {
		t.Errorf("got %q, %v after %d downloads", packages, err, r.index.Downloads())
	}
}

func TestNPMFollowsTheLockFromTheOperatorsRegistry(t *testing.T) {
	r := newRig(t)
	integrity := r.index.AddNPM("@acme/pad", "1.0.0", map[string]string{"index.js": "exports.v = 'locked'"}, nil)
	r.index.AddNPM("@acme/pad", "1.1.0", map[string]string{"index.js": "exports.v = 'newest'"}, nil)
	r.index.AddNPM("tool", "3.0.0", map[string]string{"cli.js": "#!/usr/bin/env node\nconsole.log('tool')"}, map[string]any{"bin": "cli.js"})
	request := requestFor(map[string]string{
		"scripts/package.json": `{"scripts": {"preinstall": "exit 1"}, "dependencies": {"@acme/pad": "^1.0.0"}}`,
		"scripts/package-lock.json": `{"lockfileVersion": 3, "packages": {"": {"dependencies": {"@acme/pad": "^1.0.0"}}, "node_modules/@acme/pad":
			{"version": "1.0.0", "resolved": "https://elsewhere.test/@acme/pad/-/pad-1.0.0.tgz", "integrity": "` + integrity + `"}}}`,
		"scripts/a.mjs": "import {v} from '@acme/pad'; console.log(v)",
		"scripts/b.cjs": "console.log(require('@acme/pad').v)",
		"scripts/c.ts":  "import {v} from '@acme/pad'; console.log(v as string)",
	})
	request.Granted.Packages.NPM = []string{"tool"}
	resolved := r.resolve(request, "@acme/pad@1.0.0", "tool@3.0.0")
	r.prints(resolved, request, "S=/skills/demo/scripts; node $S/a.mjs; node $S/b.cjs; ts-run $S/c.ts; tool", "locked\nlocked\nlocked\ntool\n")
}

func TestCollectionSparesWhatIsInUse(t *testing.T) {
	r := newRig(t)
	r.configure(func(s *Settings) { s.MaxBytes = 1 })
	for _, name := range []string{"one", "two"} {
		r.index.AddWheel(name, "1.0", map[string]string{name + ".py": "print('" + name + "')"})
	}
	one, two := requestFor(map[string]string{"requirements.txt": "one"}), requestFor(map[string]string{"requirements.txt": "two"})
	held, release, err := r.Resolve(t.Context(), one, nil)
	must(t, err)
	r.resolve(two, "two==1.0")
	r.workers.Wait() // each build ends with a collection
	r.prints(held, one, "python -m one", "one\n")

	release()
	freed, err := r.Collect(t.Context())
	if err != nil || freed.Blobs == 0 || r.Stats().Environments != 1 {
		t.Fatalf("freed %+v, %v, leaving %+v", freed, err, r.Stats())
	}

	// The one that is left gets damaged, and so is built again.
	blob := filetree.HashOf([]byte("print('two')"))
	must(t, os.WriteFile(filepath.Join(r.dir, "environments", blob.Hex()), []byte("print('owt')"), 0o600))
	report, err := r.Verify(t.Context())
	must(t, err)
	if diff := cmp.Diff(map[filetree.Hash]string{blob: "damaged"}, report.Bad); diff != "" {
		t.Error(diff)
	}
	r.prints(r.resolve(two, "two==1.0"), two, "python -m two", "two\n")
}
