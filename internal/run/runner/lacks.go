package runner

import (
	"errors"
	"regexp"
	"slices"
	"strings"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/policy"
	"github.com/skilld/skilld/internal/run/fullimage"
	"github.com/skilld/skilld/internal/run/needs"
	"github.com/skilld/skilld/internal/store/runs"
)

// maxLackedVariables bounds the names that are taken from one run's output.
const maxLackedVariables = 3

// lackedVariable matches what Python and the shells say of a variable that is not set, and any
// name that looks like a secret's.
var lackedVariable = regexp.MustCompile(`KeyError: '([A-Z][A-Z0-9_]{2,63})'` +
	`|\b([A-Z][A-Z0-9_]{2,63}): (?:unbound variable|parameter (?:null or )?not set)` +
	`|\b([A-Z][A-Z0-9_]{0,53}_(?:KEY|TOKEN|SECRET|PASSWORD|PAT))\b`)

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
		if need.IsModule() {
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
