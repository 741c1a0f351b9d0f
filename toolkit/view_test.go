package toolkit_test

import (
	"bytes"
	"fmt"
	"image"
	"slices"
	"strings"
	"testing"

	"github.com/skilld/skilld/client"
	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/test/kit/daemontest"
	"github.com/skilld/skilld/toolkit"
)

func (c chat) bash(code string, says ...string) toolkit.Result {
	c.t.Helper()
	return c.call("run_code", object{"language": "bash", "code": code}, says...)
}

func TestAProgressBarTakesOneLine(t *testing.T) {
	c := open(t, startWithSkill(t, daemontest.Options{}).Client, toolkit.Options{})
	c.eval(`for i in $(seq 1000); do
		printf '\r\e[32m%4d/1000\e[0m [==============================]' $i
		[ $i = 500 ] && printf '\r\e[Kwarning: row 500 is empty\n'
	done >&2; true`, "```\nwarning: row 500 is empty\n1000/1000 [==============================]\n```")
}

func TestOnlyPicturesThatAModelTakesAreAttached(t *testing.T) {
	c := open(t, startWithSkill(t, daemontest.Options{}).Client, toolkit.Options{})
	drawn := c.call("run_code", object{"skill_id": "tool", "language": "python", "code": `
from PIL import Image
Image.linear_gradient("L").resize((1200, 9000)).save("a.png")
Image.new("RGB", (4000, 100), "red").save("b.webp")
open("cut.png", "wb").write(open("a.png", "rb").read()[:999])`},
		`"a.png" (scaled from 1200x9000 to 266x2000)`, `"cut.png" is not attached: it is damaged`)
	var sizes []image.Point
	for _, attached := range append(drawn.Images, c.call("read_workspace_file", object{"path": "a.png"}).Images...) {
		picture, format, err := image.Decode(bytes.NewReader(attached.Data))
		check(t, err)
		contains(t, attached.MediaType, format)
		sizes = append(sizes, picture.Bounds().Size())
	}
	if fmt.Sprint(sizes) != "[(266,2000) (2000,50) (266,2000)]" {
		t.Errorf("got pictures of the sizes %v", sizes)
	}
	if damaged := c.call("read_workspace_file", object{"path": "cut.png"}, "damaged"); len(damaged.Images) > 0 {
		t.Error("the damaged picture is attached")
	}
}

func TestARunSetsVariablesAndMemoryWithinPolicy(t *testing.T) {
	d := daemontest.Start(t, daemontest.Options{})
	digest := daemontest.Upload(t, d.Client, "tool", evalSkill()).Digest
	c := open(t, d.Client, toolkit.Options{})
	run := func(code string, more object) object {
		more["skill_id"], more["script"], more["args"] = "tool", "eval.sh", []string{code}
		return more
	}
	for _, env := range []any{[]string{"A=x=y z", "N=1"}, object{"A": "x=y z", "N": 1}, "A='x=y z' N=1"} {
		c.call("run_skill_script", run(`echo "[$A][$N]"`, object{"env": env}), "[x=y z][1]")
	}
	c.fails("run_skill_script", run("", object{"env": []string{"A"}}), fault.InvalidArgument, "NAME=value")
	const hungry = `python3 -c 'print(len(b"x" * 200_000_000))'`
	c.call("run_skill_script", run(hungry, object{"memory_mb": 128}), "out of memory", "memory_mb")
	c.call("run_skill_script", run(hungry, object{"memory_mb": 512}), "200000000")
	c.fails("run_skill_script", run("", object{"memory_mb": 1e15}), fault.OverCeiling, "Ask for less")

	d.Reconfigure(fmt.Sprintf("tenants: {default: {grants: [{digest: %q, network: [a.test:443], env: [N]}]}}", digest))
	c.call("run_skill_script", run("echo N=$N", object{"env": []string{"N=2"}}), "N=2")
	c.fails("run_skill_script", run("", object{"env": []string{"BASH_ENV=x"}}), fault.PolicyDenied, "grant's env")
}

func TestLoadingASkillSaysWhatIsTrueHere(t *testing.T) {
	d := daemontest.Start(t, daemontest.Options{NoEngine: true})
	digest := daemontest.Upload(t, d.Client, "tool", evalSkill()).Digest
	for tenant, says := range map[string][]string{
		"": {"/workspace", `"/skills/tool"`, "run_code with", "no network", "pip, uv and npm", "60 s and 1.0 GiB"},
		"packages: ahead, defaults: {timeout: 9s}": {"Skip its install commands", "9 s"},
		"packages: none, own_code: false":          {"Nothing can be installed", "No other command"},
		"ceiling: {network: []}":                   {"Skip its install commands"},
		fmt.Sprintf("grants: [{digest: %q, network: [a.test:443], secrets: [KEY]}]", digest): {
			`only "a.test:443"`, "are not kept", "pip, uv and npm",
		},
		"grants: [{open: true, network: [b.test:443], credentials: {secret: KEY, hosts: [b.test:443]}}]": {
			`your own code can reach only "b.test:443"`, `"KEY for b.test:443"`, "placeholder", "pip, uv and npm",
		},
		fmt.Sprintf("grants: [{digest: %q, network: [c.test:443], credentials: {secret: KEY, hosts: [c.test:443]}}]", digest): {
			"Your own code has no network", `do not ask for them: "KEY for c.test:443"`, "run apart",
		},
	} {
		d.Reconfigure("tenants: {default: {" + tenant + "}}")
		open(t, d.Client, toolkit.Options{}).call("load_skill", object{"skill_id": "tool"}, says...)
	}
}

func TestRunCodeNamesWhatIsOpenToIt(t *testing.T) {
	d := daemontest.Start(t, daemontest.Options{NoEngine: true})
	const grant = "network: [b.test:443], credentials: {secret: KEY, hosts: [b.test:443]}"
	for kind, want := range map[string]string{
		"source: github.com/acme/skills": "only granted hosts.",
		"open: true": `only these hosts: "b.test:443". ` +
			`These variables work as keys in a header: "KEY for b.test:443".`,
	} {
		d.Reconfigure("tenants: {default: {grants: [{" + kind + ", " + grant + "}]}}")
		tools, err := open(t, d.Client, toolkit.Options{}).Tools(t.Context())
		check(t, err)
		at := slices.IndexFunc(tools, func(tool toolkit.Tool) bool { return tool.Name == "run_code" })
		if got := tools[at]; !strings.HasSuffix(got.Description, want) || got.OpenWorld != (kind == "open: true") {
			t.Errorf("with %s, run_code says %q, and is open-world: %t", kind, got.Description, got.OpenWorld)
		}
	}
}

func TestASkillThatTheModelWroteCanBeInstalled(t *testing.T) {
	d := daemontest.Start(t, daemontest.Options{
		Config: "tenants: {a: {install: {upload: false}}, b: {own_code: false}}",
	})
	eachFolder(t, func(t *testing.T, options toolkit.Options) {
		c := open(t, d.Client, options)
		c.upload("mine/scripts/hi.sh", "echo hi from "+t.Name())
		c.upload("mine/__pycache__/x.pyc", "cache")
		c.fails("install_skill", object{"skill_id": "./mine"}, fault.FileNotFound, "SKILL.md")
		c.upload("mine/SKILL.md", "---\nname: greeter\ndescription: Greets.\n---\nRun scripts/hi.sh")
		for _, spelling := range []string{"./mine", "/workspace/mine/", "./mine/SKILL.md"} {
			c.call("install_skill", object{"skill_id": spelling}, `"greeter"`)
		}
		lacks(t, c.call("load_skill", object{"skill_id": "greeter"}, "hi.sh").Text, "x.pyc")
		c.call("run_skill_script", object{"skill_id": "greeter", "script": "hi.sh"}, "hi from "+t.Name())
		c.fails("install_skill", object{"skill_id": "/etc"}, fault.InvalidPath)
	})
	for _, tenant := range []string{"a", "b"} {
		c := open(t, d.Dial(client.Options{Tenant: tenant}), toolkit.Options{})
		c.upload("SKILL.md", "---\nname: greeter\ndescription: Greets.\n---\n")
		c.fails("install_skill", object{"skill_id": "."}, fault.PolicyDenied, "operator")
	}
}

func TestTheExampleIsAScriptThatTheInstructionsName(t *testing.T) {
	d := daemontest.Start(t, daemontest.Options{})
	daemontest.Upload(t, d.Client, "web", map[string]string{
		"SKILL.md":         "---\nname: web\ndescription: Tests pages.\n---\nRun scripts/serve.py. See demo.py too.\n",
		"examples/demo.py": "print(1)\n",
		"scripts/serve.py": "print(2)\n",
	})
	open(t, d.Client, toolkit.Options{}).call("load_skill", object{"skill_id": "web"}, `script "scripts/serve.py"`)
}

func TestTheModelLearnsWhyGitFindsNoRepository(t *testing.T) {
	d := daemontest.Start(t, daemontest.Options{})
	open(t, d.Client, toolkit.Options{Dir: t.TempDir()}).bash("git status", "--with-git")
	lacks(t, open(t, d.Client, toolkit.Options{}).bash("git status", "not a git repository").Text, "--with-git")
}
