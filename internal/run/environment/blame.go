package environment

import (
	"context"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/skilld/skilld/internal/run/needs"
)

const (
	maxBlamed = 2
	// blameTimeout keeps a busy host from holding a run's result back for the sake of a notice.
	blameTimeout = 5 * time.Second
)

// Blame returns the programs that a failed script calls, that its output names, and that the
// environment lacks although the skill requires them.
// Scripts often hide the shell's own error, and say only "x failed".
func (m *Manager) Blame(ctx context.Context, resolved Resolved, list *needs.List, script, output string) []needs.Need {
	words := strings.FieldsFunc(output, func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && r != '-' && r != '_'
	})
	named := slices.DeleteFunc(slices.Clone(list.Needs), func(need needs.Need) bool {
		return need.Kind != needs.Program || need.Optional || !list.Calls(script, need.Name) ||
			!slices.Contains(words, need.Name) || resolved.Adds(need)
	})
	if len(named) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, blameTimeout)
	defer cancel()
	request := &Request{Tenant: resolved.job.tenant, Image: resolved.job.image, Runtime: resolved.job.runtime}
	// The image's inventory is kept, so most failures start no container.
	has, err := m.imageInventory(ctx, request)
	if err == nil && len(resolved.Packages) > 0 && slices.ContainsFunc(named, has.lacks) {
		has, err = m.inventoryOf(ctx, request, resolved)
	}
	if err != nil {
		return nil
	}
	named = slices.DeleteFunc(named, has.has)
	return named[:min(len(named), maxBlamed)]
}

func (i *inventory) lacks(need needs.Need) bool { return !i.has(need) }
