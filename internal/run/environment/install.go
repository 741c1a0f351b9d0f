package environment

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/egress"
	"github.com/skilld/skilld/internal/egress/packages"
	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/run/needs"
	"github.com/skilld/skilld/internal/sandbox"
)

const (
	// outcomeFile is where the programs in jobs/ list what they left out.
	outcomeFile = "outcome.json"
	// buildCPUs lets bytecode, which takes most of a build's time, be compiled in parallel.
	buildCPUs = 4
)

// outcome is an entry of outcomeFile: a requirement that was not installed as asked.
type outcome struct {
	Name    string `json:"name"`
	Why     string `json:"why"`
	Instead string `json:"instead"`
	// FromSource means that a compiler might have helped.
	FromSource bool `json:"from_source"`
	// Library means that Name is no requirement, but a system library that an installed package lacks.
	Library bool `json:"library"`
}

// install runs one ecosystem's installer, and passes the files that it leaves to store.
func (m *Manager) install(
	ctx context.Context, job *job, kind *ecosystem, store filetree.Visit, say Progress,
) ([]leftOut, error) {
	running, giveUp := context.WithCancel(ctx)
	defer giveUp()
	gateway := m.options.Gateway()
	access := m.options.View.Open(job.tenant, "", gateway)
	access.GiveUp = giveUp

	var left []outcome
	log, install := &installerLog{say: say}, kind.install(job)
	install.Env = append(packages.Variables(), install.Env...)
	install.Stdout, install.Stderr, install.Timeout, install.Network = log, log, job.settings.Timeout, access
	install.Changed = func(entry filetree.Entry, content io.Reader) error {
		if entry.Path != outcomeFile || entry.Kind != filetree.File {
			return store(entry, content)
		}
		// A package's install script may have damaged the file. It only feeds warnings, so that is no error.
		_ = json.NewDecoder(io.LimitReader(content, maxFileBytes)).Decode(&left)
		return nil
	}
	spec := specFor(sandbox.Environment{Image: job.image}, job.runtime, job.settings.Memory)
	spec.CPUs = buildCPUs
	result, err := m.run(running, spec, install)
	view := access.Close()
	gateway.Close()

	var why string
	switch {
	case ctx.Err() == nil && view.Outage != "" && (err != nil || result.ExitCode != 0 || len(left) > 0):
		why = view.Outage
	case err != nil:
		return nil, err
	case result.Outcome == sandbox.TimedOut:
		why = fmt.Sprintf("it took over %v: raise dependencies.build_timeout", job.settings.Timeout)
	case result.Outcome == sandbox.OutOfMemory || result.ChangesLost ||
		(result.ExitCode != 0 && slices.Contains(result.LimitsHit, sandbox.LimitDisk)):
		why = "it ran out of memory or disk: raise dependencies.build_memory, which counts up to half of capacity.memory"
	case result.StartError != "":
		why = fmt.Sprintf("it could not start (%.200s): use an image that has it", result.StartError)
	case result.ExitCode != 0:
		why = strings.Join(slices.Concat(view.Problems, refusedDownloads(gateway.Report()),
			[]string{"have the operator check the packages in the skill's grant"}), "; ")
	default:
		return job.explainOutcomes(kind, left, view, gateway.Report()), nil
	}
	tool := map[needs.Ecosystem]string{needs.Python: "pip", needs.NPM: "npm"}[kind.name]
	return nil, fault.New(fault.BuildFailed, "the skill's %s packages could not be installed: %s%s",
		kind.title, why, log.lastLines()).With("installer", tool)
}

func refusedDownloads(network egress.Report) (sentences []string) {
	const maxNamed = 2
	for _, use := range network.Refused[:min(len(network.Refused), maxNamed)] {
		sentences = append(sentences, "a download from "+use.Host+" was refused, which dependencies.hosts would allow")
	}
	return sentences
}

// explainOutcomes bounds what an installer said, and adds the causes that only the daemon saw.
func (j *job) explainOutcomes(
	kind *ecosystem, said []outcome, view packages.Report, network egress.Report,
) (left []leftOut) {
	for p, origin := range j.wanted.packages {
		i := slices.IndexFunc(said, func(o outcome) bool { return o.Name == p.Requirement })
		if i < 0 || p.Ecosystem != kind.name {
			continue
		}
		why := []string{plainLine(said[i].Why)}
		if k := slices.IndexFunc(view.Problems, func(text string) bool {
			return strings.Contains(text, " "+p.Requirement+" ")
		}); k >= 0 {
			why = view.Problems[k : k+1]
		} else if !strings.Contains(why[0], "part of Python") {
			why = slices.Concat(why, view.Problems[:min(len(view.Problems), 1)], refusedDownloads(network))
		}
		left = append(left, leftOut{
			Ecosystem: kind.name, Name: p.Requirement, Why: strings.Join(why, "; "),
			Instead: plainLine(said[i].Instead), Inferred: origin == inferred, fromSource: said[i].FromSource,
		})
	}
	for _, o := range said[:min(len(said), maxRequirements)] {
		if o.Library && (needs.Need{Kind: needs.Program, Name: o.Name}).IsLibrary() {
			left = append(left, leftOut{Ecosystem: kind.name, Name: o.Name, Library: true, Inferred: true})
		}
	}
	slices.SortFunc(left, func(a, b leftOut) int { return strings.Compare(a.Name, b.Name) })
	return slices.Compact(left)
}
