package e2e

import (
	"context"
	"crypto/rand"
	"errors"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/skilld/skilld/client"
	v1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/images"
	"github.com/skilld/skilld/test/kit/daemontest"
)

// smallFullImage has options that build, in seconds, an image whose pandoc is
// echo. `make test-real` has the real one.
func smallFullImage(t *testing.T, config string) (_ daemontest.Options, builds *atomic.Int32) {
	name := "skilld-test-full:" + strings.ToLower(rand.Text())
	t.Cleanup(func() { _ = exec.Command("docker", "image", "rm", name).Run() }) // it may never have been built
	builds = new(atomic.Int32)
	return daemontest.Options{Config: config, FullImage: name, BuildFullImage: func(ctx context.Context, options images.Options) error {
		builds.Add(1)
		build := exec.CommandContext(ctx, "docker", "build", "--network", "none", "--tag", options.Tag, "-")
		build.Stdin = strings.NewReader("FROM " + images.Runtime + "\nUSER root\nRUN cp /bin/echo /usr/bin/pandoc")
		build.Stdout, build.Stderr = options.Log, options.Log
		return build.Run()
	}}, builds
}

var callsPandoc = map[string]string{"scripts/a.sh": "pandoc converted"}

func noticed(t *testing.T, ran *v1.RunScriptResponse, want string) {
	t.Helper()
	if ran.ExitCode == 0 || len(ran.Notices) != 1 || !strings.Contains(ran.Notices[0], want) {
		t.Errorf("exit code %d with the notices %q, want a failure with %q", ran.ExitCode, ran.Notices, want)
	}
}

func TestTheFullImageIsBuiltForTheLocalUsersFirstNeed(t *testing.T) {
	options, builds := smallFullImage(t, "tenants: {default: {}, acme: {}}")
	d := daemontest.Start(t, options)
	acme := d.Dial(client.Options{Tenant: "acme"})
	daemontest.Upload(t, acme, "docs", callsPandoc)
	daemontest.Upload(t, d.Client, "docs", callsPandoc)
	daemontest.Upload(t, d.Client, "tool", evalScript)

	noticed(t, run(t, acme, script("docs", "a.sh")), "the operator builds with `skilld image build --full`")
	plain := prints(t, d.Client, eval("echo plain"), "plain\n")
	diagnosis, err := d.Client.Skills.DiagnoseSkill(t.Context(), &v1.DiagnoseSkillRequest{Skill: "docs"})
	check(t, err)
	if len(diagnosis.Missing) != 1 || !strings.Contains(diagnosis.Missing[0].Explanation, "first run") || diagnosis.Configuration != "" {
		t.Errorf("doctor says %v", diagnosis)
	}
	if builds.Load() != 0 {
		t.Fatal("the image was built before a run of the local user's needed it")
	}

	if full := prints(t, d.Client, script("docs", "a.sh"), "converted\n"); full.Limits.Pids != 1024 || plain.Limits.Pids != 256 {
		t.Errorf("the limits are %v on the full image, and %v on the other", full.Limits, plain.Limits)
	}
	prints(t, acme, script("docs", "a.sh"), "converted\n")
	prints(t, d.Client, ownCode("pandoc mine"), "mine\n")
	// No reading of the script finds this call.
	noticed(t, run(t, d.Client, eval("pandoc computed")), "run it again")
	prints(t, d.Client, eval("pandoc computed"), "computed\n")
	if builds.Load() != 1 {
		t.Errorf("the image was built %d times", builds.Load())
	}
}

func TestALibraryThatASessionInstalledStillGetsTheFullImage(t *testing.T) {
	options, _ := smallFullImage(t, "")
	d := daemontest.Start(t, options)
	// The library uno starts a program of the full image. No index is asked for it.
	prints(t, d.Client, command("s", `site=$(python3 -m site --user-site); mkdir -p "$site"
		echo 'import os; os.system("pandoc wrapped")' > "$site/uno.py"`), "")
	prints(t, d.Client, command("s", "python3 -c 'import uno'"), "wrapped\n")
}

func TestASkillStillRunsWhenTheFullImageCannotBeBuilt(t *testing.T) {
	d := daemontest.Start(t, daemontest.Options{
		FullImage:      "skilld-test-full:absent",
		BuildFullImage: func(context.Context, images.Options) error { return errors.New("no mirror answers") },
	})
	daemontest.Upload(t, d.Client, "docs", map[string]string{"scripts/a.sh": "command -v pandoc || exit 1", "scripts/b.sh": "echo fine"})
	noticed(t, run(t, d.Client, script("docs", "a.sh")), "no mirror answers")
	if ran := prints(t, d.Client, script("docs", "b.sh"), "fine\n"); len(ran.Notices) > 0 {
		t.Errorf("a run that lacked nothing is told %q", ran.Notices)
	}
}

func TestTheOperatorsImageWinsOverTheFullOne(t *testing.T) {
	options, builds := smallFullImage(t, "image: "+images.Runtime)
	d := daemontest.Start(t, options)
	daemontest.Upload(t, d.Client, "docs", callsPandoc)
	noticed(t, run(t, d.Client, script("docs", "a.sh")), "have the operator set image")
	if builds.Load() != 0 {
		t.Error("the image was built")
	}
}
