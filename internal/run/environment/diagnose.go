package environment

import (
	"context"
	"slices"
	"strings"

	"github.com/skilld/skilld/internal/policy"
	"github.com/skilld/skilld/internal/run/needs"
	"github.com/skilld/skilld/internal/run/script"
	"github.com/skilld/skilld/internal/skill"
)

// Diagnosis is what a skill appears to need and lacks here.
type Diagnosis struct {
	Missing []Missing
	// Packages is as in Resolved, if the environment is built.
	Packages []string
	// Configuration is YAML for the daemon that would provide it, or empty.
	Configuration string
	Warnings      []string
}

// Missing is a need that is not met.
type Missing struct {
	needs.Need
	// Explanation is what a run that failed for it would be told. Hosts and variables have none.
	Explanation string
}

// Standing is what the advised grant depends on: where the skill came from, and which secrets exist.
type Standing struct {
	Origin skill.Origin
	// Secrets names those of the tenant's secrets that have a value.
	Secrets []string
}

// Diagnose compares what a skill's files mention with what its runs get. It
// runs none of the skill's own code, and builds nothing.
func (m *Manager) Diagnose(ctx context.Context, request Request, standing Standing) (Diagnosis, error) {
	job, held, err := m.lookUp(ctx, &request)
	if err != nil {
		return Diagnosis{}, err
	}
	resolved := m.describe(held, job, &request)
	resolved.failure = m.recentFailure(job)
	var has *inventory
	if held != nil {
		defer m.releaser(held)()
		has, err = m.inventoryOf(ctx, &request, resolved)
	} else {
		has, err = m.imageInventory(ctx, &request)
	}
	if err != nil {
		return Diagnosis{}, err
	}
	list, err := m.Needs(ctx, &request)
	if err != nil {
		return Diagnosis{}, err
	}
	diagnosis := Diagnosis{Packages: resolved.Packages, Warnings: resolved.allWarnings()}
	if list.Partial {
		diagnosis.Warnings = append(diagnosis.Warnings, "the skill is too large to be examined whole")
	}
	unbuilt := held == nil && !job.wanted.empty() && resolved.failure == ""
	if unbuilt {
		diagnosis.Warnings = append(diagnosis.Warnings,
			"the skill's packages are not built yet, and may bring more or less than they name: "+
				"run `skillctl prepare` for an exact answer")
	}
	// In a live run, Bun installs what a script imports.
	usesBun := list.Has(needs.Interpreter, needs.Bun) || list.Has(needs.Program, needs.Bun)
	bunInstalls := usesBun && request.Granted.PackageMode == policy.PackagesLive
	for _, need := range list.Needs {
		need.Optional = need.Optional || bunInstalls && need.Kind == needs.NodeModule
		// What only reference pages mention is mostly the subject of an example.
		if !has.has(need) && !need.InReference() && (!unbuilt || !job.wanted.provides(need)) {
			diagnosis.Missing = append(diagnosis.Missing, Missing{Need: need, Explanation: resolved.Explain(need)})
		} else if why := resolved.Incomplete(need); why != "" && !need.InReference() {
			diagnosis.Missing = append(diagnosis.Missing, Missing{Need: need, Explanation: why})
		}
	}
	diagnosis.Warnings = append(diagnosis.Warnings, obstacles(list, diagnosis.Missing)...)

	if !unbuilt {
		failed, err := m.failedImports(ctx, &request, resolved, has, list)
		if err != nil {
			return Diagnosis{}, err
		}
		failedInNode, err := m.failedNodeImports(ctx, &request, resolved, list)
		if err != nil {
			return Diagnosis{}, err
		}
		diagnosis.Missing = slices.Concat(diagnosis.Missing, failed, failedInNode)
	}

	report, err := scan(ctx, m, request.Tenant, func() (skill.Report, error) { return skill.Inspect(ctx, request.Tree) })
	if err != nil {
		return Diagnosis{}, err
	}
	hosts, err := ungrantedHosts(request.Tree, report, request.Granted)
	if err != nil {
		return Diagnosis{}, err
	}
	variables := unsetVariables(report, request.Granted, standing.Secrets)
	if err := markDefaults(request.Tree, variables, request.Granted.SecretNames()); err != nil {
		return Diagnosis{}, err
	}
	for _, need := range slices.Concat(hosts, variables) {
		diagnosis.Missing = append(diagnosis.Missing, Missing{Need: need})
	}
	diagnosis.Configuration, err = advise(&request, standing, list, &resolved, diagnosis.Missing)
	return diagnosis, err
}

const maxShownObstacles = 10

// obstacles words what no environment would overcome, less what the missing programs say already.
func obstacles(list *needs.List, missing []Missing) (warnings []string) {
	said := map[string]bool{}
	for _, need := range missing {
		said[need.Name] = true
	}
	for _, obstacle := range list.Obstacles {
		if len(warnings) < maxShownObstacles && (obstacle.Program == "" || !said[obstacle.Program]) {
			warnings, said[obstacle.Program] = append(warnings, obstacle.String()), true
		}
	}
	for _, named := range list.AuthorsPaths {
		warnings = append(warnings, "in "+named.File+", "+script.AuthorsPathAdvice(named.Path))
	}
	var inHome []string
	for _, named := range list.HomePaths {
		inHome = append(inHome, named.Path+" (in "+named.File+")")
	}
	if len(inHome) > 0 {
		warnings = append(warnings, "the scripts name "+strings.Join(inHome, ", ")+", and "+script.HomeAdvice)
	}
	return warnings
}
