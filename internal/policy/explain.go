package policy

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/skilld/skilld/internal/skill"
)

// Setting is one line of an explanation, written for people.
type Setting struct {
	Name  string
	Value string
	// From says who set the value, or why it is withheld.
	From string
}

// Summary returns one line for the audit record.
func (e *Effective) Summary() string {
	var text strings.Builder
	add := func(name, value string) {
		if value != "" {
			text.WriteString(" " + name + "=" + strings.ReplaceAll(value, ", ", ","))
		}
	}
	for which, value := range e.Limits.vector() {
		add(limit(which).String(), limit(which).format(value))
	}
	add("network", join(e.Network))
	add("credentials", strings.Join(secretsOf(e.Credentials), ","))
	add("secrets", strings.Join(e.Secrets, ","))
	add("runtime", e.Runtime)
	add("image", e.Image)
	if grants := e.networkGrants(); len(grants) > 0 {
		text.WriteString("; " + join(grants))
	}
	return text.String()[1:]
}

// Explain returns each value of a result of Resolve with where it came from,
// and then the grants that apply or nearly do.
func (e *Effective) Explain() []Setting {
	return slices.Concat(
		e.explainLimits(), e.explainNetwork(), e.explainCredentials(), e.explainSecrets(),
		e.explainLock(), e.explainEnvironment(), e.explainGrants(),
	)
}

// describe names who set a value. The argument what is "default" or "ceiling".
func (e *Effective) describe(from setter, what string) string {
	switch from {
	case setByBuiltin:
		return "built-in " + what
	case setByOperator:
		return "operator's " + what
	case setByTenant:
		return "tenant's " + what
	case setByCaller:
		return "caller's request"
	case setByMemory:
		return "half of the memory"
	default:
		return what + " of the " + e.grants[from].String()
	}
}

func (e *Effective) explainLimits() []Setting {
	chosen, _ := e.chooseLimits() // It succeeded in Resolve.
	var settings []Setting
	for which := range limitCount {
		from := e.describe(chosen.from[which], "default")
		ceiling := e.describe(chosen.ceiling.from[which], "ceiling")
		if chosen.lowered[which] {
			from += ", lowered to the " + ceiling
		} else {
			from += fmt.Sprintf("; at most %s by the %s", which.format(chosen.ceiling.values[which]), ceiling)
		}
		settings = append(settings, Setting{which.String(), which.format(chosen.values[which]), from})
	}
	return settings
}

func (e *Effective) explainNetwork() []Setting {
	var settings []Setting
	for _, grant := range e.networkGrants() {
		for _, rule := range grant.Network {
			asked := []HostRule{rule}
			allowed := e.allowedNetwork(grant, asked)
			why := "the operator's ceiling"
			switch {
			case slices.Contains(allowed, rule):
				settings = append(settings, Setting{"network", rule.String(), grant.String()})
				continue
			case e.request.OwnCode && !grant.Open:
				why = "the caller's own code gets it only from an open grant"
			case e.request.NoNetwork:
				why = "the caller's request"
			case !slices.Equal(allowed, narrowNetwork(asked, e.policy.ceiling.Network)):
				why = "the tenant's ceiling"
			}
			if len(allowed) == 0 {
				settings = append(settings, Setting{"network withheld", rule.String(), why})
			} else {
				from := fmt.Sprintf("%s, narrowed from %s by %s", grant, rule, why)
				settings = append(settings, Setting{"network", join(allowed), from})
			}
		}
	}
	return orNone(settings, "network")
}

func (e *Effective) explainCredentials() (settings []Setting) {
	for _, grant := range e.networkGrants() {
		for _, binding := range grant.Credentials {
			if allowed, withheld := e.allowedBinding(grant, binding); withheld == "" {
				settings = append(settings, Setting{"credential", allowed.String(), grant.String()})
			} else {
				settings = append(settings, Setting{"credential withheld", binding.String(), withheld})
			}
		}
	}
	return settings
}

func (e *Effective) explainSecrets() []Setting {
	var settings []Setting
	for _, grant := range e.grants {
		for _, name := range grant.Secrets {
			setting := Setting{"secret withheld", name, "the tenant's ceiling"}
			switch {
			case e.allowsSecret(name):
				setting = Setting{"secret", name, grant.String()}
			case e.request.OwnCode:
				setting.From = "the caller's own code never gets it"
			case !e.policy.ceiling.allowsSecret(name):
				setting.From = "the operator's ceiling"
			}
			settings = append(settings, setting)
		}
	}
	return orNone(settings, "secret")
}

func orNone(settings []Setting, name string) []Setting {
	if len(settings) == 0 {
		return []Setting{{name, "none", "no grant gives any"}}
	}
	return settings
}

func (e *Effective) explainLock() []Setting {
	env := Setting{"env", "any", "the run has no network or secrets"}
	if e.Locked {
		env = Setting{"env", listOrNone(e.Env), "the run has network or secrets, so only what its grants list"}
	} else if len(e.Network) > 0 {
		env.From = "the run has no secrets, and its network is from open grants"
	}
	workspace := Setting{"workspace", "allowed", "the run has no secrets"}
	if against := e.grantAgainstWorkspace(); against != nil {
		why := "the " + against.String() + " gives secrets without workspace: true"
		workspace = Setting{"workspace", "denied", why}
	} else if len(e.Secrets) > 0 {
		workspace.From = "every grant that gives secrets allows it"
	}
	ownCode := Setting{"own_code", "denied", "tenant's own_code"}
	if e.tenant.OwnCode {
		ownCode.Value = "allowed, without network or secrets"
	}
	own := e.OwnCode()
	if len(own.Network) > 0 {
		ownCode.Value = "allowed, with " + join(own.Network) + " and no secrets"
		ownCode.From += ", and open grants"
	}
	settings := []Setting{env, workspace, ownCode}
	for _, binding := range own.Credentials {
		settings = append(settings, Setting{"own_code credential", binding.String(), "an open grant"})
	}
	return settings
}

func (e *Effective) explainEnvironment() []Setting {
	settings := []Setting{{"packages", string(e.PackageMode), cmp.Or(e.NotLive, "tenant's packages")}}
	if e.Runtime != "" {
		settings = append(settings, Setting{"runtime", e.Runtime, "tenant's runtime"})
	}
	if i := slices.IndexFunc(e.grants, func(grant *Grant) bool { return grant.Image != "" }); i >= 0 {
		settings = append(settings, Setting{"image", e.Image, e.grants[i].String()})
	}
	for _, grant := range e.grants {
		if len(grant.Packages.Python) > 0 {
			settings = append(settings, Setting{"packages.python", listOrNone(grant.Packages.Python), grant.String()})
		}
		if len(grant.Packages.NPM) > 0 {
			settings = append(settings, Setting{"packages.npm", listOrNone(grant.Packages.NPM), grant.String()})
		}
	}
	return settings
}

func (e *Effective) explainGrants() []Setting {
	var settings []Setting
	for i := range e.tenant.Grants {
		grant := &e.tenant.Grants[i]
		if slices.Contains(e.grants, grant) {
			settings = append(settings, Setting{"grant", "applies", grant.String()})
		} else if why := e.whyNotApplied(grant); why != "" {
			settings = append(settings, Setting{"grant", "does not apply", grant.String() + ": " + why})
		}
	}
	return settings
}

// whyNotApplied says why a grant that the operator may have meant for this skill
// does not apply. It is empty for a grant that is plainly about another.
func (e *Effective) whyNotApplied(grant *Grant) string {
	origin := &e.request.Origin
	switch grant.matchOrigin(origin, e.request.Digest) {
	case otherSkill:
		return fmt.Sprintf("this skill's path in its source is %q", cmp.Or(origin.Path, "."))
	case untrustedCommit:
		return fmt.Sprintf(
			"commit %.12s was not seen on the default branch or the grant's ref; "+
				"if the ref was added since, update the skill",
			origin.Commit)
	case uncheckedDownload:
		return "this skill is a download by which a git host may serve a fork's files"
	case otherDigest:
		if len(e.grants) == 0 {
			return "this version is " + e.request.Digest.String()
		}
	case otherSource:
		if origin.Kind == skill.FromUpload && len(e.grants) == 0 {
			return "this skill was uploaded, so only a grant for its digest applies"
		}
		if grant.Skill != "" && grant.coversPath(origin) && origin.Source != "" {
			return fmt.Sprintf("this skill comes from %q", origin.Source)
		}
	case applies:
	}
	return ""
}
