package environment

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/skilld/skilld/internal/policy"
	"github.com/skilld/skilld/internal/run/needs"
)

var (
	secretName = regexp.MustCompile(`(?i)KEY|TOKEN|SECRET|PASSW|CREDENTIAL`)
	// A token travels in a header, so it can be a credential, unless its name suggests that it signs or logs in.
	tokenName    = regexp.MustCompile(`(?i)KEY|TOKEN`)
	notTokenName = regexp.MustCompile(`(?i)SECRET|PASSW|PRIVATE|SIGN|ENCRYPT|REFRESH|SSH|ACCESS_KEY|FILE|PATH`)
)

type advisedCredential struct {
	Secret string
	Hosts  []string `yaml:",flow"`
}

// tokenHosts guesses which of some host rules a variable is the token for: those that its name
// mentions, or else all that speak HTTPS. It returns none for a secret of another kind.
func tokenHosts(variable string, rules []string) []string {
	if !tokenName.MatchString(variable) || notTokenName.MatchString(variable) {
		return nil
	}
	words := strings.Split(strings.ToLower(variable), "_")
	var secure, named []string
	for _, rule := range rules {
		if _, err := policy.ParseBindingHost(rule); err != nil {
			continue
		}
		secure = append(secure, rule)
		mentioned := func(label string) bool { return label != "api" && slices.Contains(words, label) }
		if slices.ContainsFunc(strings.Split(rule, "."), mentioned) {
			named = append(named, rule)
		}
	}
	if len(named) > 0 {
		return named
	}
	return secure
}

// preferCredentials moves the grant's tokens from secrets to credentials, for its own hosts or for
// those that are granted already.
func (g *advisedGrant) preferCredentials(granted []policy.HostRule) {
	rules := slices.Clone(g.Network)
	for _, rule := range granted {
		rules = append(rules, rule.String())
	}
	g.Secrets = slices.DeleteFunc(g.Secrets, func(name string) bool {
		hosts := tokenHosts(name, rules)
		for _, host := range hosts {
			if !slices.Contains(g.Network, host) {
				g.Network = append(g.Network, host)
			}
		}
		if len(hosts) > 0 {
			g.Credentials = append(g.Credentials, advisedCredential{name, hosts})
		}
		return len(hosts) > 0
	})
}

// advisedGrant has the keys of a grant in the daemon's configuration.
type advisedGrant struct {
	Source      string              `yaml:",omitempty"`
	Skill       string              `yaml:",omitempty"`
	Digest      string              `yaml:",omitempty"`
	Network     []string            `yaml:",omitempty,flow"`
	Credentials []advisedCredential `yaml:",omitempty"`
	Secrets     []string            `yaml:",omitempty,flow"`
	Env         []string            `yaml:",omitempty,flow"`
	Packages    struct {
		Python []string `yaml:",omitempty,flow"`
		NPM    []string `yaml:",omitempty,flow"`
	} `yaml:",omitempty"`
}

func (g *advisedGrant) empty() bool {
	return len(g.Network)+len(g.Secrets)+len(g.Env)+len(g.Packages.Python)+len(g.Packages.NPM) == 0
}

// advise writes the configuration that would provide what is missing.
func advise(
	request *Request, standing Standing, list *needs.List, resolved *Resolved, missing []Missing,
) (string, error) {
	if len(missing) == 0 {
		return "", nil
	}
	var (
		grant    advisedGrant
		packages []needs.Package
		programs []string
		unset    []string
	)
	for _, need := range missing {
		p, named := list.PackageFor(need.Need)
		switch {
		case need.Kind == needs.Host:
			grant.Network = append(grant.Network, need.Name)
		case need.Kind == needs.Variable && slices.Contains(request.Granted.SecretNames(), need.Name):
			unset = append(unset, need.Name)
		case need.Kind == needs.Variable && secretName.MatchString(need.Name):
			grant.Secrets = append(grant.Secrets, need.Name)
			if !slices.Contains(standing.Secrets, need.Name) {
				unset = append(unset, need.Name)
			}
		case need.Kind == needs.Variable:
			grant.Env = append(grant.Env, need.Name)
		case resolved.job.wanted.provides(need.Need): // it was tried, and a grant would fare no better
		case request.Elsewhere != nil && request.Elsewhere(need.Need) != "": // it takes no grant
		case needs.Unusable(need.Need) != "": // no image would help
		case named:
			packages = append(packages, p)
		case !need.IsModule() && !need.Optional:
			programs = append(programs, need.Name)
		}
	}
	grant.preferCredentials(request.Granted.Network)
	// Network or secrets lock the skill, which then gets nothing that is only inferred.
	if len(grant.Network)+len(grant.Secrets) > 0 {
		packages = append(packages, resolved.job.wanted.inferred()...)
	}
	for _, p := range packages {
		switch {
		// A granted package that cannot be installed would fail the whole build.
		case slices.ContainsFunc(resolved.leftOut, func(left leftOut) bool { return left.Name == p.Name() }):
		case p.Ecosystem == needs.Python:
			grant.Packages.Python = sortedSet(append(grant.Packages.Python, p.Requirement))
		default:
			grant.Packages.NPM = sortedSet(append(grant.Packages.NPM, p.Requirement))
		}
	}

	document := map[string]any{}
	if len(programs) > 0 || !grant.empty() {
		// A grant for a source holds for its default branch, and one for a digest whatever the ref.
		if origin := standing.Origin; origin.Source != "" && origin.Ref == "" {
			grant.Source, grant.Skill = origin.Source, cmp.Or(origin.Path, ".")
		} else {
			grant.Digest = request.Digest.String()
		}
		document["tenants"] = map[string]any{request.Tenant: map[string]any{"grants": []advisedGrant{grant}}}
	}

	var text strings.Builder
	if len(document) > 0 {
		text.WriteString("# These are guesses from the skill's own text. Grant only what you trust it with.\n")
		encoder := yaml.NewEncoder(&text)
		encoder.SetIndent(2)
		if err := errors.Join(encoder.Encode(document), encoder.Close()); err != nil {
			return "", fmt.Errorf("write the advised configuration: %w", err)
		}
	}
	if len(programs) > 0 {
		fmt.Fprintf(&text, "        # image: an image of your own that also has %s\n",
			strings.Join(sortedSet(programs), ", "))
	}
	if len(grant.Credentials) > 0 {
		text.WriteString("# Keep only the hosts that each credential belongs to, and add header if it is not sent " +
			"in Authorization.\n# A key that is sent in a URL or a body must go under secrets instead.\n")
	}
	for _, name := range unset {
		fmt.Fprintf(&text, "# Runs need this secret's value: skillctl secret set %s --tenant %s\n", name, request.Tenant)
	}
	return text.String(), nil
}
