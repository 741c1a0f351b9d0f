package catalog

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/catalog/prompt"
	"github.com/skilld/skilld/internal/catalog/skillsh"
	"github.com/skilld/skilld/internal/skill"
	"github.com/skilld/skilld/internal/skillstore"
)

const (
	maxQueryBytes  = 64 << 10
	defaultResults = 10
	maxResults     = 100
	defaultBudget  = 2000
	maxBudget      = 200_000
)

// SearchScope says where a search looks.
type SearchScope uint8

// The scopes of a search.
const (
	SearchAll SearchScope = iota
	SearchLocal
	SearchRemote
)

// SearchRequest is a search. A Limit of zero means 10.
type SearchRequest struct {
	Query string
	Limit int
	Scope SearchScope
	// Release gives back the call's slot. It is called before each wait for another host.
	Release func()
}

// SearchResults has the installed skills first.
type SearchResults struct {
	Results []SearchResult
	// Warnings says why skills.sh gave nothing, or why only words were matched.
	Warnings []string
}

// SearchResult is one skill that matches.
type SearchResult struct {
	Name string
	// Description is empty unless the skill is installed.
	Description string
	// ID is what Install takes as a source.
	ID        string
	Installed bool
	Source    string
	// Installs is skills.sh's count.
	Installs int64
}

// Search looks through the tenant's skills, skills.sh, or both.
func (c *Catalog) Search(ctx context.Context, tenant string, request SearchRequest) (*SearchResults, error) {
	v, err := c.view(tenant)
	if err != nil {
		return nil, err
	}
	limit, err := callersNumber("limit", request.Limit, defaultResults, maxResults)
	if err = cmp.Or(err, c.checkSearch(request)); err != nil {
		return nil, err
	}
	var (
		asking              sync.WaitGroup
		ranked              []*skillstore.Version
		remote              []skillsh.Result
		localErr, remoteErr error
		meaningErr          error
	)
	if request.Scope != SearchLocal && c.remote != nil {
		asking.Go(func() { remote, remoteErr = c.remote.Search(ctx, request.Query, skillsh.MaxResults) })
	}
	if request.Scope != SearchRemote {
		ranked, meaningErr, localErr = c.rank(ctx, v, rankRequest{tenant, request.Query, limit, request.Release})
	}
	request.Release()
	asking.Wait()
	switch {
	case localErr != nil:
		return nil, localErr
	case remoteErr != nil && request.Scope == SearchRemote:
		return nil, remoteErr
	}
	results := &SearchResults{Results: merge(c.localResults(ranked), c.remoteResults(v, remote), limit)}
	if meaningErr != nil {
		results.Warnings = []string{"installed skills were matched by words only: " + meaningErr.Error()}
	}
	if remoteErr != nil {
		results.Warnings = append(results.Warnings, remoteErr.Error())
	}
	return results, nil
}

func (c *Catalog) checkSearch(request SearchRequest) error {
	switch {
	case strings.TrimSpace(request.Query) == "":
		return fault.New(fault.InvalidArgument, "the query is empty: say in a few words what the skill should do")
	case request.Scope == SearchRemote && c.remote == nil:
		return fault.New(fault.Disabled, "the operator has turned off searching skills.sh: search the installed skills")
	}
	return checkQuerySize(request.Query)
}

func checkQuerySize(query string) error {
	if len(query) > maxQueryBytes {
		return fault.New(fault.TooLarge, "the query is longer than %d bytes: shorten it", maxQueryBytes)
	}
	return nil
}

func (c *Catalog) localResults(ranked []*skillstore.Version) []SearchResult {
	results := make([]SearchResult, len(ranked))
	for i, version := range ranked {
		results[i] = SearchResult{
			Name: version.Name, Description: skill.Visible(summary(version)), ID: version.Name,
			Installed: true, Source: version.Origin.Source,
		}
		if c.isSource(version.Name) || strings.HasPrefix(version.Name, installedPrefix) {
			results[i].ID = installedPrefix + version.Name
		}
	}
	return results
}

// remoteResults converts the results of skills.sh, and marks those that are installed.
// It compares origins, since a skill of the same name from elsewhere is another skill.
// It drops what is installed and hidden from models.
func (c *Catalog) remoteResults(v view, remote []skillsh.Result) []SearchResult {
	if len(remote) == 0 {
		return nil
	}
	// installed holds the tenant's skills by source and slug.
	installed := map[string]map[string]*skillstore.Version{}
	// The operator may have pointed "owner/repo" at a mirror.
	sources := make([]string, len(remote))
	for i, result := range remote {
		if spec, err := c.fetcher.Parse(result.ID); err == nil {
			sources[i] = strings.ToLower(spec.Source())
			installed[sources[i]] = map[string]*skillstore.Version{}
		}
	}
	for found := range v.usable("") {
		if bySlug := installed[listedSource(found.Current().Origin)]; bySlug != nil {
			bySlug[skill.Slug(ownName(found.Current()))] = found.Current()
		}
	}
	var results []SearchResult
	for i, found := range remote {
		if sources[i] == "" {
			continue
		}
		result := SearchResult{Name: found.Name, ID: found.ID, Source: sources[i], Installs: found.Installs}
		if version := installed[sources[i]][found.Slug]; version != nil {
			if version.HiddenFromModel {
				continue
			}
			result.Name, result.Description, result.Installed = version.Name, skill.Visible(summary(version)), true
		}
		results = append(results, result)
	}
	return results
}

// listedSource spells an origin as skills.sh lists it.
func listedSource(origin skill.Origin) string {
	source := strings.ToLower(origin.Source)
	if origin.Kind == skill.FromWellKnown {
		source, _, _ = strings.Cut(source, "/")
	}
	return source
}

// merge puts local results first, and keeps half the places for remote ones
// that need them: any one word makes a local match, so a large tenant would
// otherwise never see the skill that it lacks.
func merge(local, remote []SearchResult, limit int) []SearchResult {
	remote = slices.DeleteFunc(remote, func(result SearchResult) bool {
		same := func(known SearchResult) bool { return result.Installed && known.Name == result.Name }
		i := slices.IndexFunc(local, same)
		if i >= 0 {
			local[i] = result
		}
		return i >= 0
	})
	local = local[:min(len(local), limit-min(len(remote), limit/2))]
	return append(local, remote[:min(len(remote), limit-len(local))]...)
}

// Prompt returns the catalog for a system prompt, within a budget of tokens
// (zero means 2,000). The task may be empty. release is as in SearchRequest.
func (c *Catalog) Prompt(ctx context.Context, tenant, task string, budget int, release func()) (prompt.Listing, error) {
	v, err := c.view(tenant)
	if err != nil {
		return prompt.Listing{}, err
	}
	budget, err = callersNumber("budget", budget, defaultBudget, maxBudget)
	if err = cmp.Or(err, checkQuerySize(task)); err != nil {
		return prompt.Listing{}, err
	}
	var all, relevant []prompt.Entry
	if strings.TrimSpace(task) != "" {
		ranked, _, err := c.rank(ctx, v, rankRequest{tenant, task, prompt.Capacity(budget), release})
		if err != nil {
			return prompt.Listing{}, err
		}
		for _, version := range ranked {
			relevant = append(relevant, prompt.Entry{Name: version.Name, Description: summary(version)})
		}
	}
	for found := range v.usable("") {
		if version := found.Current(); !version.HiddenFromModel {
			all = append(all, prompt.Entry{Name: version.Name, Description: summary(version)})
		}
	}
	return prompt.Catalog(all, relevant, budget), nil
}
