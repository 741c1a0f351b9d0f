package bench

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/skilld/skilld/images"
)

// libraryPeers returns the two libraries that an agent's author might take instead of skilld. Each
// has a process of its own, which has started before any sample, and runs the image's own Python.
func libraryPeers(b *testing.B, host machine) []contender {
	if *peersIn == "" {
		b.Log("leaving out the library peers: run `make bench`, which installs them")
		return nil
	}
	scripts, err := filepath.Abs("peers")
	must(b, err)
	llmSandbox := startPeer(b, filepath.Join(*peersIn, "venv/bin/python"),
		filepath.Join(scripts, "llm_sandbox_peer.py"), images.Runtime)
	sandboxRuntime := startPeer(b, "node", filepath.Join(scripts, "sandbox_runtime_peer.mjs"),
		filepath.Join(*peersIn, "node_modules/@anthropic-ai/sandbox-runtime/dist/index.js"))
	return []contender{
		{name: "llm-sandbox, with its pool", run: func(w workload, args []string) (string, error) {
			return llmSandbox(fmt.Sprintf("import sys; sys.argv[1:] = [%q]\n%s", args[0], helloScripts[w.script]))
		}},
		{name: "sandbox-runtime", run: func(w workload, args []string) (string, error) {
			// It confines the host's own programs, so the image's loader has to start the image's Python.
			loader, _ := filepath.Glob(host.root + "/usr/lib/*/ld-linux*")
			return sandboxRuntime(strings.Join([]string{
				"PYTHONHOME=" + host.root + "/usr", loader[0], "--library-path", filepath.Dir(loader[0]),
				host.root + "/usr/bin/python3", host.root + w.argv(nil)[1], args[0],
			}, " "))
		}},
	}
}

// startPeer starts a program that answers each JSON string on its stdin with one on its stdout.
func startPeer(b *testing.B, program string, args ...string) func(request string) (string, error) {
	command := exec.Command(program, args...)
	command.Dir, command.Stderr = b.TempDir(), os.Stderr
	stdin, inErr := command.StdinPipe()
	stdout, outErr := command.StdoutPipe()
	must(b, errors.Join(inErr, outErr, command.Start()))
	b.Cleanup(func() { must(b, errors.Join(stdin.Close(), command.Wait())) })
	requests, answers := json.NewEncoder(stdin), json.NewDecoder(stdout)
	return func(request string) (answer string, err error) {
		if err = requests.Encode(request); err == nil {
			err = answers.Decode(&answer)
		}
		return answer, err
	}
}
