package runner

import (
	"context"
	"slices"
	"strings"

	"go.uber.org/zap"

	"github.com/skilld/skilld/internal/policy"
	"github.com/skilld/skilld/internal/store/runs"
	"github.com/skilld/skilld/internal/store/secret"
)

const (
	// maxRecordedPathBytes bounds the paths that a run's record lists.
	maxRecordedPathBytes = 1 << 10
	// transcriptBytes bounds each of the arguments, stdout and stderr.
	transcriptBytes = 4 << 10
)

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
	names, err := r.runner.secretNames(ctx, r.tenant.Name)
	if err != nil {
		return nil, err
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
