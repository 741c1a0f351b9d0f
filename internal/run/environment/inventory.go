package environment

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/run/needs"
	"github.com/skilld/skilld/internal/run/script"
	"github.com/skilld/skilld/internal/sandbox"
)

//go:embed jobs/inventory.sh
var takeInventory string

//go:embed jobs/imports.py
var tryImports string

//go:embed jobs/imports.mjs
var tryNodeImports string

// pythonPackage is a kind of entry in an inventory, beside the kinds of need.
const pythonPackage = "python package"

// inventory is what an environment has. It does not change once made.
type inventory struct {
	// entries has the lines of jobs/inventory.sh.
	entries map[string]bool
	// python and node are versions, and empty where the interpreter is missing.
	python, node string
}

func (i *inventory) lists(kind needs.Kind, name string) bool {
	return i.entries[string(kind)+"\t"+name]
}

func (i *inventory) has(need needs.Need) bool {
	if need.Kind == needs.Interpreter {
		need.Kind = needs.Program
	}
	return i.lists(need.Kind, need.Name)
}

// inventoryOf asks an environment, in a sandbox that has none of a skill's files.
func (m *Manager) inventoryOf(ctx context.Context, request *Request, resolved Resolved) (*inventory, error) {
	job := resolved.probeJob("sh", "-c", takeInventory)
	output, err := m.probe(ctx, request.Tenant, resolved.Environment, request.Runtime, job)
	if err != nil {
		return nil, err
	}
	found := &inventory{entries: map[string]bool{}}
	for line := range strings.SplitSeq(output, "\n") {
		found.entries[line] = true
		switch kind, version, _ := strings.Cut(line, "\t"); {
		case len(version) > len("100.100.100"):
		case kind == "python":
			found.python = version
		case kind == "node":
			found.node = version
		}
	}
	return found, nil
}

// probeJob returns a job that sees the environment's packages as a run would.
func (r *Resolved) probeJob(argv ...string) sandbox.Job {
	job := sandbox.Job{Argv: argv, Env: slices.Clone(r.Env), PathPrefix: r.PathPrefix, Links: r.Links}
	if len(r.PythonPath) > 0 {
		job.Env = append(job.Env, "PYTHONPATH="+strings.Join(r.PythonPath, ":"))
	}
	return job
}

// failedImports returns the Python imports that fail although the environment has their
// package: its newer version has dropped the module, or no longer fits one of its dependencies.
func (m *Manager) failedImports(
	ctx context.Context, request *Request, resolved Resolved, has *inventory, list *needs.List,
) (failed []Missing, err error) {
	isAdded := func(need needs.Need) bool {
		return resolved.job.has != nil && has.has(need) && !resolved.job.has.has(need)
	}
	var asked []needs.Need
	for _, need := range list.Needs {
		if need.Kind == needs.PythonModule && !need.Optional && isAdded(need) {
			asked = append(asked, need)
		}
	}
	for _, need := range list.Submodules {
		if parent, _ := need.Parent(); has.has(parent) {
			asked = append(asked, need)
		}
	}
	for _, need := range list.Members {
		if parent, _ := need.Parent(); isAdded(parent) && !slices.Contains(asked, need) {
			asked = append(asked, need)
		}
	}
	if len(asked) == 0 {
		return nil, nil
	}
	argv := []string{"python3", "-c", tryImports}
	for _, need := range asked {
		argv = append(argv, need.Name)
	}
	output, err := m.probe(ctx, request.Tenant, resolved.Environment, request.Runtime, resolved.probeJob(argv...))
	if errors.Is(err, fault.BuildFailed) {
		return nil, nil // the imports took more than a probe's memory, which a run may well have
	}
	complaints, atFault := map[string]string{}, map[string]string{}
	for line := range strings.SplitSeq(output, "\n") {
		if fields := strings.SplitN(line, "\t", 3); len(fields) == 3 {
			complaints[fields[0]], atFault[fields[0]] = plainLine(fields[2]), fields[1]
		}
	}
	for _, need := range asked {
		library := needs.Need{Kind: needs.Program, Name: atFault[need.Name]}
		switch complaint, fails := complaints[need.Name]; {
		case !fails:
		case library.IsLibrary():
			failed = append(failed, Missing{Need: need, Explanation: fmt.Sprintf(
				"Python module %q is installed, and cannot be imported, since %s", need.Name, resolved.Explain(library))})
		case complaint == "":
			failed = append(failed, Missing{Need: need, Explanation: resolved.Explain(need)})
		default:
			failed = append(failed, Missing{Need: need, Explanation: fmt.Sprintf(
				"Python module %q is installed, and cannot be imported (%s): if older versions of its packages work, "+
					"name those in the skill's requirements.txt, or have the operator do so in the skill's grant",
				need.Name, complaint)})
		}
	}
	return failed, err
}

// failedNodeImports is failedImports for the npm packages that were added.
func (m *Manager) failedNodeImports(
	ctx context.Context, request *Request, resolved Resolved, list *needs.List,
) (failed []Missing, err error) {
	var asked []needs.Need
	argv := []string{"node", "--input-type=module", "-e", tryNodeImports, "--"}
	for _, one := range list.NodeImports {
		if isAmong(resolved.Packages, needs.Package{Ecosystem: needs.NPM, Requirement: one.Name}) {
			asked = append(asked, one.Need)
			argv = append(argv, strings.Join(append([]string{one.Specifier}, one.Names...), " "))
		}
	}
	if len(asked) == 0 {
		return nil, nil
	}
	output, err := m.probe(ctx, request.Tenant, resolved.Environment, request.Runtime, resolved.probeJob(argv...))
	if errors.Is(err, fault.BuildFailed) {
		return nil, nil // a package crashed, or took more than a probe's memory
	}
	for i, need := range asked {
		named := slices.ContainsFunc(failed, func(other Missing) bool { return other.Name == need.Name })
		if !named && strings.Contains(output, fmt.Sprintf("\nlacks\t%d\n", i)) {
			failed = append(failed, Missing{Need: need, Explanation: script.ExportAdvice(need.Name)})
		}
	}
	return failed, err
}

// imageInventory is inventoryOf for the bare image, which is asked once.
func (m *Manager) imageInventory(ctx context.Context, request *Request) (*inventory, error) {
	id, err := m.imageID(ctx, request.Image)
	if err != nil {
		return nil, err
	}
	return m.inventories.get(ctx, id, func() (*inventory, error) {
		return m.inventoryOf(ctx, request, Resolved{Environment: sandbox.Environment{Image: request.Image}})
	})
}

// DefaultIndex asks an installer in the daemon's own image which index it would use.
func (m *Manager) DefaultIndex(ctx context.Context, tenant, image string, ecosystem needs.Ecosystem) (string, error) {
	return m.defaultIndexes.get(ctx, ecosystem, func() (string, error) {
		argv := []string{"npm", "config", "get", "registry", "--no-update-notifier"}
		if ecosystem == needs.Python {
			argv = []string{"python3", "-c", "from pip._internal.models.index import PyPI; print(PyPI.simple_url)"}
		}
		output, err := m.probe(ctx, tenant, sandbox.Environment{Image: image}, "", sandbox.Job{Argv: argv})
		if err != nil {
			return "", err
		}
		if index, err := url.Parse(strings.TrimSpace(output)); err == nil && index.Host != "" {
			return index.String(), nil
		}
		return "", fmt.Errorf("the installer in %s names none", image)
	})
}
