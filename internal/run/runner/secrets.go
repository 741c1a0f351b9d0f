package runner

import (
	"context"
	"errors"
	"path"
	"slices"
	"strings"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/egress"
	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/store/secret"
)

// minNameSecretBytes is the shortest secret that is looked for in the names of files.
// A value such as "prod" is in too many innocent ones.
const minNameSecretBytes = 8

// secrets are a run's, with the ways to keep them out of what it returns.
type secrets struct {
	// pairs are NAME=value.
	pairs []string
	mask  *secret.Mask
}

// secretNames lists all the secrets that a tenant has set.
func (r *Runner) secretNames(ctx context.Context, tenant string) (names []string, err error) {
	stored, err := r.parts.Secrets.List(ctx, tenant)
	for _, info := range stored {
		names = append(names, info.Name)
	}
	return names, err
}

func (s secrets) values() (values []string) {
	for _, pair := range s.pairs {
		_, value, _ := strings.Cut(pair, "=")
		values = append(values, value)
	}
	return values
}

// hostMask is for the names that a script looked up, which come in lower case.
func (s secrets) hostMask() *secret.Mask {
	values := s.values()
	for _, value := range values {
		values = append(values, strings.ToLower(value))
	}
	return secret.NewMask(values)
}

// maskHosts keeps secrets out of a report, which reaches the audit record.
func (s secrets) maskHosts(report egress.Report) egress.Report {
	if len(s.pairs) == 0 || len(report.Reached)+len(report.Refused) == 0 {
		return report
	}
	mask := s.hostMask()
	for _, uses := range [][]egress.Use{report.Reached, report.Refused} {
		for i := range uses {
			uses[i].Host, uses[i].Reason = mask.Apply(uses[i].Host), mask.Apply(uses[i].Reason)
		}
	}
	return report
}

// maskError masks an error that quotes the container, as in a path. It then drops
// the error's cause, which would otherwise reach the log unmasked.
func (s secrets) maskError(err error) error {
	for cause := err; cause != nil && len(s.pairs) > 0; cause = errors.Unwrap(cause) {
		if s.mask.Apply(cause.Error()) == cause.Error() {
			continue
		}
		if known, ok := errors.AsType[*fault.Error](err); ok {
			return fault.New(known.Reason, "%s", s.mask.Apply(known.Message))
		}
		return errors.New(s.mask.Apply(err.Error()))
	}
	return err
}

// inName reports whether a path or a link's target holds a secret.
func (s secrets) inName(name string) bool {
	return slices.ContainsFunc(s.pairs, func(pair string) bool {
		_, value, _ := strings.Cut(pair, "=")
		value = strings.TrimSpace(value)
		return len(value) >= minNameSecretBytes && strings.Contains(name, value)
	})
}

// skipsSecretName leaves out a changed entry that is named after a secret, as
// a download is after its URL. Masked, its name could be another file's.
func (r *run) skipsSecretName(entry filetree.Entry) bool {
	if !r.secrets.inName(entry.Path) && !r.secrets.inName(entry.Target) {
		return false
	}
	r.skippedContent = r.skippedContent || entry.Size > 0
	if !r.secrets.inName(path.Dir(entry.Path)) {
		r.skipped.Add(entry.Path, "its name or target holds a secret")
	}
	return true
}
