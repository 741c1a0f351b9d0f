package environment

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/skilld/skilld/internal/daemon/config"
	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/policy"
	"github.com/skilld/skilld/internal/run/needs"
	"github.com/skilld/skilld/internal/skill"
)

func TestDiagnoseAdvisesWhatWouldProvideTheNeeds(t *testing.T) {
	r := newRig(t)
	request := requestFor(map[string]string{
		"SKILL.md":         "Write:\n```python\nfrom pypdf import PdfReader\n```\n",
		"requirements.txt": "declared",
		"scripts/util.py":  "",
		"scripts/a.py": "\"\"\"\nimport nothing\n\"\"\"\nimport os, yaml, cv2 as cv, util, declared\nfrom scripts.util import x\nimport common\n" +
			"subprocess.run(['soffice', '-x'])\nget('https://api.tracker.test/v1', os.environ['TRACKER_TOKEN'], os.getenv('REGION'))\n" +
			"print('see https://docs.tracker.test')\nif slow:\n  subprocess.run(['gtimeout', '1'])\n",
		"scripts/b.sh": "greet() { echo hi; }\ngreet | jq . && shopt -s extglob && pandoc x\n",
		"scripts/c.ts": "import fs from 'fs'; import os from 'node:os'; import {z} from 'zod/v4'; import './d'",
		"scripts/e.rb": "puts 1",
	})
	origin := skill.Origin{Kind: skill.FromGit, Source: "git.acme.test/acme/skills", Path: "skills/demo", ReachableFrom: []string{skill.DefaultBranch}}
	request.Granted.Locked = true
	diagnosis, err := r.Diagnose(t.Context(), request, Standing{Origin: origin})
	must(t, err)
	names := func() string {
		var all []string
		for _, need := range diagnosis.Missing {
			all = append(all, need.Name+map[bool]string{true: "?"}[need.Optional])
		}
		return strings.Join(all, " ")
	}
	const want = "cv2 common soffice gtimeout? pandoc? zod ruby pypdf? api.tracker.test:443 REGION TRACKER_TOKEN"
	if got := names(); got != want {
		t.Errorf("missing: %s\nwant:    %s", got, want)
	}

	file := filepath.Join(t.TempDir(), "skilld.yaml")
	must(t, os.WriteFile(file, []byte(diagnosis.Configuration), 0o600))
	advised, err := config.Load(file, config.Flags{DataDir: t.TempDir()})
	if err != nil {
		t.Fatalf("%v in\n%s", err, diagnosis.Configuration)
	}
	granted, err := advised.Policy.Resolve(policy.Request{Tenant: request.Tenant, Origin: origin, Digest: request.Digest})
	must(t, err)
	if diff := cmp.Diff(policy.Packages{Python: []string{"opencv-python-headless", "pypdf"}, NPM: []string{"zod"}}, granted.Packages); diff != "" {
		t.Error(diff)
	}
	request.Granted = &granted
	diagnosis, err = r.Diagnose(t.Context(), request, Standing{Origin: origin, Secrets: []string{"TRACKER_TOKEN"}})
	must(t, err)
	if names() != "common soffice gtimeout? pandoc? ruby" || !strings.Contains(diagnosis.Configuration, "has ruby, soffice") {
		t.Errorf("only an image and the skill's own module should be left to provide, got %+v", diagnosis)
	}
}

func TestAdviceThatLocksASkillKeepsWhatWasInstalledForIt(t *testing.T) {
	request := requestFor(nil)
	resolved := Resolved{leftOut: []leftOut{{Name: "broken"}}, job: &job{wanted: requirements{
		Python: []pythonRequirement{{Name: "broken", Origin: inferred}, {Name: "listed"}, {Name: "pandas", Origin: inferred}},
	}}}
	advice, err := advise(&request, Standing{}, &needs.List{}, &resolved, []Missing{{Need: needs.Need{Kind: needs.Host, Name: "a.test:443"}}})
	if err != nil || !strings.Contains(advice, "python: [pandas]") {
		t.Errorf("got %v and\n%s", err, advice)
	}
}

func TestOnlyASkillsOwnVariablesAreMissed(t *testing.T) {
	report, err := skill.Inspect(t.Context(), requestFor(map[string]string{
		"SKILL.md": "Run it.", "run.sh": "cd ${TMPDIR:-/tmp}; echo $XDG_CACHE_HOME $HTTPS_PROXY $USER_ID $SET_KEY $UNSET_KEY",
	}).Tree)
	must(t, err)
	got := unsetVariables(report, &policy.Effective{Secrets: []string{"SET_KEY", "UNSET_KEY"}}, []string{"SET_KEY"})
	want := []needs.Need{{Kind: needs.Variable, Name: "USER_ID", Path: "run.sh"}, {Kind: needs.Variable, Name: "UNSET_KEY", Path: "run.sh"}}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestHostRuleFollowsTheURL(t *testing.T) {
	for _, test := range []struct{ mention, text, want string }{
		{"a.test", "get('https://a.test/v1')", "a.test:443"},
		{"a.test", "curl HTTP://A.test", "a.test:80"},
		{"a.test:8080", "http://a.test:8080/", "a.test:8080"},
		{"db.test", "postgresql+psycopg://me:pw@db.test/x", "tcp://db.test:5432"},
		{"db.test:7000", "redis://db.test:7000", "tcp://db.test:7000"},
	} {
		if got := hostRule(test.mention, test.text); got != test.want {
			t.Errorf("%q gives %q, want %q", test.text, got, test.want)
		}
	}
}

func TestAVariableWithADefaultIsOptional(t *testing.T) {
	tree := filetree.FromMap(map[string]string{"a": `${A:-1} ${B:-} $C ${KEY:-x} getenv("D", "d") getenv("E", "") env.F || 5`})
	var variables []needs.Need
	for _, name := range strings.Fields("A B C KEY D E F") {
		variables = append(variables, needs.Need{Kind: needs.Variable, Name: name, Path: "a"})
	}
	must(t, markDefaults(tree, variables, []string{"KEY"}))
	for _, variable := range variables {
		if want := strings.Contains("A D F", variable.Name); variable.Optional != want {
			t.Errorf("%s is optional: %t", variable.Name, variable.Optional)
		}
	}
}
