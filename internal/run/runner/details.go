package runner

import (
	"context"
	"errors"
	"regexp"
	"slices"
	"strings"

	"go.uber.org/zap"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/policy"
	"github.com/skilld/skilld/internal/run/fullimage"
	"github.com/skilld/skilld/internal/run/needs"
	"github.com/skilld/skilld/internal/store/runs"
	"github.com/skilld/skilld/internal/store/secret"
)

const (
	// maxRecordedPathBytes bounds the paths that a run's record lists.
	maxRecordedPathBytes = 1 << 10
	// transcriptBytes bounds each of the arguments, stdout and stderr.
	transcriptBytes = 4 << 10
	// maxLackedVariables bounds the names that are taken from one run's output.
	maxLackedVariables = 3
)

// lackedVariable matches what Python and the shells say of a variable that is not set, and any
// name that looks like a secret's.
var lackedVariable = regexp.MustCompile(`KeyError: '([A-Z][A-Z0-9_]{2,63})'` +
	`|\b([A-Z][A-Z0-9_]{2,63}): (?:unbound variable|parameter (?:null or )?not set)` +
	`|\b([A-Z][A-Z0-9_]{0,53}_(?:KEY|TOKEN|SECRET|PASSWORD|PAT))\b`)

// details returns what is kept of the run beside its audit record. failure may be nil.
func (r *run) details(ctx context.Context, failure error) *runs.Details {
	result := &r.result
	d := &runs.Details{
		Timings: result.Timings, Warm: result.Warm, Signal: firstBytes(result.Signal, 32),
		Session: firstBytes(r.Session, 128), Workspace: r.Workspace,
		Lacks: slices.Concat(r.lackedLimits(), r.lackedSoftware(), r.lackedSecrets(failure), r.lackedHosts()),
	}
	for i := range d.Lacks {
		d.Lacks[i].OwnCode = r.Program.isOwnCode()
	}
	room := maxRecordedPathBytes
	list := func(paths *[]string, path string) {
		if room -= len(path) + 1; room >= 0 && r.secrets.mask != nil {
			*paths = append(*paths, r.secrets.mask.Apply(path))
		} else {
			d.Unlisted++
		}
	}
	for _, entry := range result.Changed {
		list(&d.Changed, entry.Path)
	}
	for _, path := range result.Deleted {
		list(&d.Deleted, path)
	}
	if r.tenant.Keep != (policy.Keep{}) {
		var err error
		if d.Transcript, err = r.transcript(context.WithoutCancel(ctx)); err != nil {
			r.parts.Log.Warn("a run's arguments and output were not kept",
				zap.String("run_id", result.ID), zap.Error(err))
		}
	}
	return d
}

// transcript masks all the tenant's secrets, since a caller can pass one that the run was not granted.
func (r *run) transcript(ctx context.Context) (*runs.Transcript, error) {
	stored, err := r.parts.Secrets.List(ctx, r.tenant.Name)
	if err != nil {
		return nil, err
	}
	var names []string
	for _, info := range stored {
		names = append(names, info.Name)
	}
	_, mask, err := r.parts.Secrets.ForRun(r.tenant.Name, names)
	if err != nil {
		return nil, err
	}
	kept := &runs.Transcript{}
	if r.tenant.Keep.Arguments {
		kept.Args = firstArgs(r.Args, mask)
	}
	if r.tenant.Keep.Output {
		kept.Stdout, kept.Stderr = lastText(r.lastStdout, mask), lastText(r.lastStderr, mask)
	}
	return kept, nil
}

// firstArgs masks before it cuts, or the start of a secret could stay.
func firstArgs(args []string, mask *secret.Mask) (kept []string) {
	room := transcriptBytes
	for _, arg := range args {
		if arg = mask.Apply(arg); len(arg) >= room {
			return append(kept, firstBytes(arg, room)+"…")
		}
		kept, room = append(kept, arg), room-len(arg)-1
	}
	return kept
}

func firstBytes(text string, most int) string {
	return strings.ToValidUTF8(text[:min(len(text), most)], "")
}

func lastText(tail []byte, mask *secret.Mask) string {
	text := mask.Apply(string(tail))
	if len(text) > transcriptBytes {
		text = "…" + text[len(text)-transcriptBytes:]
	}
	return strings.ToValidUTF8(text, "?")
}

func (r *run) lackedLimits() (lacks []runs.Lack) {
	for _, hit := range r.result.LimitsHit {
		// The output may have been cut to fit the response, which no grant changes.
		if value := r.result.Limits.Value(string(hit)); value > 0 && value == r.policy.Limits.Value(string(hit)) {
			lacks = append(lacks, runs.Lack{Kind: runs.Limit, Name: string(hit), Value: value})
		}
	}
	return lacks
}

func (r *run) lackedSoftware() (lacks []runs.Lack) {
	for _, need := range r.result.Missing {
		lack := runs.Lack{
			Kind: runs.Program, Name: firstBytes(need.Name, 200), Why: firstBytes(r.environment.Explain(need), 1024),
		}
		if need.Kind == needs.PythonModule || need.Kind == needs.NodeModule {
			lack.Kind = runs.Package
		} else if r.image.unneeded && fullimage.Provides(need) {
			continue // The next run gets the full image.
		}
		if known, ok := needs.WellKnown(need); ok {
			lack.Ecosystem, lack.Requirement = string(known.Ecosystem), known.Requirement
			lack.Granted = r.policy.Packages.Has(known.Requirement)
		}
		lacks = append(lacks, lack)
	}
	return lacks
}

func (r *run) lackedSecrets(failure error) (lacks []runs.Lack) {
	if known, ok := errors.AsType[*fault.Error](failure); ok && known.Reason == fault.SecretMissing {
		return []runs.Lack{{Kind: runs.Secret, Name: known.Details["secret"], Granted: true}}
	}
	if r.result.ExitCode == 0 {
		return nil
	}
	// A script says last why it stops.
	const lastBytes = 512
	said := r.lastStderr
	if len(said) == 0 {
		said = r.lastStdout
	}
	for _, found := range lackedVariable.FindAllStringSubmatch(string(said[max(len(said)-lastBytes, 0):]), -1) {
		lack := runs.Lack{Kind: runs.Secret, Name: strings.Join(found[1:], "")}
		_, fromCaller := r.Env[lack.Name]
		had := fromCaller || slices.Contains(r.policy.SecretNames(), lack.Name)
		if !had && len(lacks) < maxLackedVariables && !slices.Contains(lacks, lack) {
			lacks = append(lacks, lack)
		}
	}
	return lacks
}

func (r *run) lackedHosts() (lacks []runs.Lack) {
	for _, use := range r.result.Network.Refused {
		// This also leaves out the report's own remarks, and names in which a secret was masked.
		if _, wellFormed := policy.CanonicalHost(use.Host); !wellFormed || r.NoNetwork {
			continue
		}
		lacks = append(lacks, runs.Lack{
			Kind: runs.Host, Name: use.Host, Value: int64(use.Port),
			Granted: r.policy.Reaches(use.Host, use.Port), Why: firstBytes(use.Reason, 1024),
		})
	}
	return lacks
}
