package runner

import (
	"context"
	"slices"
	"strings"

	"github.com/docker/go-units"

	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/run/needs"
	"github.com/skilld/skilld/internal/run/script"
	"github.com/skilld/skilld/internal/sandbox"
	"github.com/skilld/skilld/internal/skill"
)

// The exit codes of timeout(1), and of a shell whose child was killed or not found.
const (
	exitTimedOut    = 124
	exitNotFound    = 127
	exitOutOfMemory = 137
)

// report fills in the result from the sandbox's, and says what the caller can
// do about each limit that was met and each thing that was missing.
func (r *run) report(ctx context.Context, ended sandbox.Result, lastStdout, lastStderr []byte) {
	result, mask := &r.result, r.secrets.mask
	result.Result, r.lastStdout, r.lastStderr = ended, lastStdout, lastStderr
	result.StartError = mask.Apply(ended.StartError)
	if r.skippedContent {
		result.Deleted = r.skipped.Withhold(ended.Deleted, result.Changed)
	}
	result.Skipped = append(r.skipped.Items(), ended.Skipped...)
	for i, skipped := range result.Skipped {
		result.Skipped[i].Path, result.Skipped[i].Why = mask.Apply(skipped.Path), mask.Apply(skipped.Why)
	}
	for i, name := range result.Unkept {
		result.Unkept[i] = mask.Apply(name)
	}
	result.Timings.Setup, result.Timings.Script = ended.CopyIn, ended.Execute
	slices.SortFunc(result.Changed, func(a, b filetree.Entry) int { return strings.Compare(a.Path, b.Path) })

	// The CLI and the tools each add their own remedy, since a person can ask for more memory and a model cannot.
	limits := result.Limits
	result.LimitsHit = nil // listed anew, with what ended the script first
	hit := func(limit sandbox.Limit, format string, value any) {
		result.LimitsHit = append(result.LimitsHit, limit)
		r.notice(format, value)
	}
	switch {
	case ended.Outcome == sandbox.TimedOut:
		result.ExitCode, result.Signal = exitTimedOut, ""
		hit(sandbox.LimitTimeout, "the script timed out after %s", limits.Timeout)
	case ended.Outcome == sandbox.OutOfMemory:
		result.ExitCode, result.Signal = exitOutOfMemory, ""
		hit(sandbox.LimitMemory, "the script ran out of memory at %s, which counts its files too", size(limits.Memory))
	case slices.Contains(ended.LimitsHit, sandbox.LimitMemory):
		hit(sandbox.LimitMemory, "a process was killed at the memory limit of %s", size(limits.Memory))
	}
	if slices.Contains(ended.LimitsHit, sandbox.LimitDisk) {
		hit(sandbox.LimitDisk, "the disk limit of %s, which follows the memory limit, was reached", size(limits.Disk))
	}
	if slices.Contains(ended.LimitsHit, sandbox.LimitPids) {
		hit(sandbox.LimitPids, "the limit of %d processes and threads was reached", limits.Pids)
	}
	if result.Stdout.Truncated || result.Stderr.Truncated {
		hit(sandbox.LimitOutput,
			"the middle of the output was left out at the limit of %s: have the script write a file instead",
			size(limits.Output))
	}
	if ended.ChangesLost {
		result.Changed = nil
		r.notice("the container ended with the script, so its changes to files were lost")
	}

	switch {
	case ended.StartError != "" && ended.ExitCode == exitNotFound:
		result.Missing = []needs.Need{{Kind: needs.Program, Name: r.argv[0]}}
	case ended.StartError != "":
		r.notice("the script could not start: %s", result.StartError)
	default:
		result.Missing = needs.Seen(lastStderr, ended.ExitCode)
		if len(result.Missing) == 0 && ended.ExitCode != 0 {
			// Test runners and scripts that merge their streams report on stdout.
			result.Missing = needs.Seen(lastStdout, ended.ExitCode)
		}
		// A library or a script says in words of its own that a program is missing.
		if len(result.Missing) == 0 && ended.ExitCode != 0 {
			result.Notices = append(result.Notices, r.image.warnings()...)
		}
	}
	for _, need := range result.Missing {
		r.explainMissing(ctx, need)
	}
	r.adviseInstaller(lastStderr)
	failed, complaint := ended.ExitCode != 0, lastStderr
	if failed && len(complaint) == 0 {
		complaint = lastStdout
	}
	result.Notices = append(result.Notices, script.Advice(complaint, failed, r.skill.Tree.Manifest, skill.Dir(r.skill.Name))...)
	if failed && r.Program.Kind == Script {
		r.explainFailure(ctx, string(complaint))
	}
}

// explainFailure adds what the skill's code shows of why a script may have failed, since scripts
// often hide the error itself. It leaves out what another notice has said.
func (r *run) explainFailure(ctx context.Context, complaint string) {
	said := strings.Join(r.result.Notices, "\n")
	for _, obstacle := range r.needs.Obstacles {
		if obstacle.File == r.Program.Name && !strings.Contains(said, obstacle.Why) {
			r.notice("%s", obstacle)
			said += obstacle.Why
		}
	}
	if len(r.result.Missing) == 0 {
		for _, need := range r.parts.Environments.Blame(ctx, r.environment, r.needs, r.Program.Name, complaint) {
			switch why := needs.Unusable(need); {
			case why == "" && r.turn != nil:
				r.notice("unless the session has installed it, %s", r.environment.Explain(need))
			case why == "" || !strings.Contains(said, why):
				r.notice("%s", r.environment.Explain(need))
			}
		}
	}
	for _, need := range r.needs.Needs {
		if why := r.environment.Incomplete(need); why != "" && !need.InDocument() {
			r.notice("%s", why)
		}
	}
}

func size(bytes int64) string { return units.BytesSize(float64(bytes)) }
