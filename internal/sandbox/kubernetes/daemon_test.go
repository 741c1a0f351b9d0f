package kubernetes_test

import (
	"fmt"
	"testing"

	v1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/test/kit/daemontest"
	"github.com/skilld/skilld/test/kit/expect"
	"github.com/skilld/skilld/test/kit/indextest"
	"github.com/skilld/skilld/test/kit/sandboxtest"
)

func TestDaemonBuildsDependenciesAndKeepsSessionsInPods(t *testing.T) {
	type files = map[string]string
	n, index := sandboxtest.NewNamespace(t, "privileged"), indextest.NewIndex(t)
	index.AddWheel("listed", "1.0", files{"listed.py": "print('listed')"})
	index.AddNPM("pad", "1.0.0", files{"index.js": "exports.where = __dirname"}, nil)
	d := daemontest.Start(t, daemontest.Options{NoEngine: true, InitPath: "/absent", Config: n.Config() + fmt.Sprintf(
		"hosts: {%s: %q}\ndependencies: {python_index: %s, npm_registry: %s}\ntenants: {other: {runtime: unlisted}}",
		indextest.Host, index.Addr, indextest.PythonURL, indextest.NPMURL)})
	daemontest.Upload(t, d.Client, "needy", files{
		"requirements.txt": "listed", "package.json": `{"dependencies": {"pad": "1"}}`,
		"a.py": "import listed", "b.mjs": "import {where} from 'pad'; console.log(where)",
	})
	inSession := func(request *v1.RunScriptRequest) *v1.RunScriptRequest {
		request.Session = "s"
		return request
	}
	bash := func(code string) *v1.RunScriptRequest {
		return inSession(&v1.RunScriptRequest{Program: &v1.RunScriptRequest_Command{Command: "bash"}, Args: []string{"-c", code}})
	}
	daemontest.Prints(t, d.Client, daemontest.Script("needy", "a.py"), "listed\n")
	daemontest.Prints(t, d.Client, daemontest.Script("needy", "b.mjs"), "/skilld/env/node_modules/pad\n")
	// This session's pod starts without the packages, and gets them later.
	daemontest.Prints(t, d.Client, bash("echo kept > /tmp/a; sleep 1000 &"), "")
	daemontest.Prints(t, d.Client, inSession(daemontest.Script("needy", "a.py")), "listed\n")
	daemontest.Prints(t, d.Client, bash("cat /tmp/a; pgrep -c sleep"), "kept\n1\n")

	if status := daemontest.Status(t, d.Client); !status.Ready || status.Backend != "kubernetes" || len(status.Problems) > 0 {
		t.Errorf("the status is %v", status)
	}
	d.Close()
	expect.Eventually(t, "nothing is left", func() bool { return n.Kubectl("get", "pods,jobs", "--output=name") == "" })
}
