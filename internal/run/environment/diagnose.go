package environment

import (
	"cmp"
	"context"
	"regexp"
	"slices"
	"strings"

	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/policy"
	"github.com/skilld/skilld/internal/run/needs"
	"github.com/skilld/skilld/internal/run/script"
	"github.com/skilld/skilld/internal/skill"
)

// Diagnosis is what a skill appears to need and lacks here.
type Diagnosis struct {
	Missing []Missing
	// Packages is as in Resolved, if the environment is built.
	Packages []string
	// Configuration is YAML for the daemon that would provide it, or empty.
	Configuration string
	Warnings      []string
}

// Missing is a need that is not met.
type Missing struct {
	needs.Need
	// Explanation is what a run that failed for it would be told. Hosts and variables have none.
	Explanation string
}

// Standing is what the advised grant depends on: where the skill came from, and which secrets exist.
type Standing struct {
	Origin skill.Origin
	// Secrets names those of the tenant's secrets that have a value.
	Secrets []string
}

// Diagnose compares what a skill's files mention with what its runs get. It
// runs none of the skill's own code, and builds nothing.
func (m *Manager) Diagnose(ctx context.Context, request Request, standing Standing) (Diagnosis, error) {
	job, held, err := m.lookUp(ctx, &request)
	if err != nil {
		return Diagnosis{}, err
	}
	resolved := m.describe(held, job, &request)
	resolved.failure = m.recentFailure(job)
	var has *inventory
	if held != nil {
		defer m.releaser(held)()
		has, err = m.inventoryOf(ctx, &request, resolved)
	} else {
		has, err = m.imageInventory(ctx, &request)
	}
	if err != nil {
		return Diagnosis{}, err
	}
	list, err := m.Needs(ctx, &request)
	if err != nil {
		return Diagnosis{}, err
	}
	diagnosis := Diagnosis{Packages: resolved.Packages, Warnings: resolved.allWarnings()}
	if list.Partial {
		diagnosis.Warnings = append(diagnosis.Warnings, "the skill is too large to be examined whole")
	}
	unbuilt := held == nil && !job.wanted.empty() && resolved.failure == ""
	if unbuilt {
		diagnosis.Warnings = append(diagnosis.Warnings,
			"the skill's packages are not built yet, and may bring more or less than they name: "+
				"run `skillctl prepare` for an exact answer")
	}
	// In a live run, Bun installs what a script imports.
	usesBun := list.Has(needs.Interpreter, needs.Bun) || list.Has(needs.Program, needs.Bun)
	bunInstalls := usesBun && request.Granted.PackageMode == policy.PackagesLive
	for _, need := range list.Needs {
		need.Optional = need.Optional || bunInstalls && need.Kind == needs.NodeModule
		// What only reference pages mention is mostly the subject of an example.
		if !has.has(need) && !need.InReference() && (!unbuilt || !job.wanted.provides(need)) {
			diagnosis.Missing = append(diagnosis.Missing, Missing{Need: need, Explanation: resolved.Explain(need)})
		} else if why := resolved.Incomplete(need); why != "" && !need.InReference() {
			diagnosis.Missing = append(diagnosis.Missing, Missing{Need: need, Explanation: why})
		}
	}
	diagnosis.Warnings = append(diagnosis.Warnings, obstacles(list, diagnosis.Missing)...)

	if !unbuilt {
		failed, err := m.failedImports(ctx, &request, resolved, has, list)
		if err != nil {
			return Diagnosis{}, err
		}
		failedInNode, err := m.failedNodeImports(ctx, &request, resolved, list)
		if err != nil {
			return Diagnosis{}, err
		}
		diagnosis.Missing = slices.Concat(diagnosis.Missing, failed, failedInNode)
	}

	report, err := scan(ctx, m, request.Tenant, func() (skill.Report, error) { return skill.Inspect(ctx, request.Tree) })
	if err != nil {
		return Diagnosis{}, err
	}
	hosts, err := ungrantedHosts(request.Tree, report, request.Granted)
	if err != nil {
		return Diagnosis{}, err
	}
	for _, need := range slices.Concat(hosts, unsetVariables(report, request.Granted, standing.Secrets)) {
		diagnosis.Missing = append(diagnosis.Missing, Missing{Need: need})
	}
	diagnosis.Configuration, err = advise(&request, standing, list, &resolved, diagnosis.Missing)
	return diagnosis, err
}

const maxShownObstacles = 10

// obstacles words what no environment would overcome, less what the missing programs say already.
func obstacles(list *needs.List, missing []Missing) (warnings []string) {
	said := map[string]bool{}
	for _, need := range missing {
		said[need.Name] = true
	}
	for _, obstacle := range list.Obstacles {
		if len(warnings) < maxShownObstacles && (obstacle.Program == "" || !said[obstacle.Program]) {
			warnings, said[obstacle.Program] = append(warnings, obstacle.String()), true
		}
	}
	for _, named := range list.AuthorsPaths {
		warnings = append(warnings, "in "+named.File+", "+script.AuthorsPathAdvice(named.Path))
	}
	var inHome []string
	for _, named := range list.HomePaths {
		inHome = append(inHome, named.Path+" (in "+named.File+")")
	}
	if len(inHome) > 0 {
		warnings = append(warnings, "the scripts name "+strings.Join(inHome, ", ")+", and "+script.HomeAdvice)
	}
	return warnings
}

// neverFetched matches hosts that stand in examples, licences and XML's names.
var neverFetched = regexp.MustCompile(`(^|\.)(example\.(com|org|net)|w3\.org|purl\.org|apache\.org|json-schema\.org)$|^schemas\.`)

// ungrantedHosts returns the hosts in a skill's code that its runs cannot
// reach. Each is named by the rule that would allow it.
func ungrantedHosts(
	tree filetree.Tree, report skill.Report, granted *policy.Effective,
) (missing []needs.Need, err error) {
	texts := map[string]string{}
	for _, mention := range report.Hosts {
		host, _, _ := strings.Cut(mention.Name, ":")
		if !mention.InCode || neverFetched.MatchString(host) || len(missing) == needs.MaxNeeds {
			continue
		}
		file := mention.Places[0].File
		if _, read := texts[file]; !read {
			if texts[file], err = needs.ReadText(tree, file, maxFileBytes); err != nil {
				return nil, err
			}
		}
		if onlyShown(host, texts[file]) {
			continue
		}
		text := hostRule(mention.Name, texts[file])
		wanted, err := policy.ParseHostRule(text)
		if err != nil {
			continue // no rule can name an address, or localhost
		}
		allows := func(rule policy.HostRule) bool { return rule.Covers(host) && rule.Port() == wanted.Port() }
		if !slices.ContainsFunc(granted.Network, allows) {
			missing = append(missing, needs.Need{Kind: needs.Host, Name: text, Path: file})
		}
	}
	return missing, nil
}

// shownLine matches a comment, and a statement that prints or raises its text.
var shownLine = regexp.MustCompile(`^\s*(#|//|/?\*|` +
	`(print|printf|echo|raise|throw|sys\.exit|(console|log|logger|logging)\.\w+)\b)`)

// onlyShown reports whether a file names a host only in comments and messages.
func onlyShown(host, text string) bool {
	for line := range strings.Lines(strings.ToLower(text)) {
		before, _, found := strings.Cut(line, host)
		// In print(get("https://…")) and echo $(curl https://…), something else has the URL first.
		fetched := strings.Count(before, "(") > 1 || strings.Contains(before, "$(") || strings.Contains(before, "| ")
		if found && (!shownLine.MatchString(line) || fetched) {
			return false
		}
	}
	return true
}

// usualPorts has the protocols that are neither HTTP nor TLS from their first byte.
var usualPorts = map[string]string{
	"postgres": "5432", "postgresql": "5432", "mysql": "3306", "redis": "6379", "mongodb": "27017", "ssh": "22",
}

// hostRule returns the rule for a host, going by its first URL in a text.
func hostRule(mention, text string) string {
	host, port, _ := strings.Cut(mention, ":")
	var scheme string
	urlOfHost := regexp.MustCompile(`(?i)\b([a-z]+)(?:\+\w+)?://(?:[^\s/@]*@)?` + regexp.QuoteMeta(mention))
	if found := urlOfHost.FindStringSubmatch(text); found != nil {
		scheme = strings.ToLower(found[1])
	}
	switch usual, raw := usualPorts[scheme]; {
	case raw:
		return "tcp://" + host + ":" + cmp.Or(port, usual)
	case scheme == "http" || scheme == "ws":
		return host + ":" + cmp.Or(port, "80")
	default:
		return host + ":" + cmp.Or(port, "443")
	}
}

// ambient matches variables that describe a machine or a terminal, which scripts do without.
var ambient = regexp.MustCompile(`^(TMPDIR|TMP|TEMP|TERM|COLUMNS|LINES|(NO|FORCE)_COLOR|USER|LOGNAME|TZ|CI|DEBUG|EDITOR|PAGER|` +
	`VIRTUAL_ENV|(LOCAL)?APPDATA|USERPROFILE|(LC|XDG)_\w+|(?i:(https?|all|no)_proxy))$`)

// unsetVariables returns the variables in a skill's code that are not granted,
// and the granted secrets that have no value, without which no run starts.
func unsetVariables(report skill.Report, granted *policy.Effective, set []string) (missing []needs.Need) {
	places, secrets := map[string]string{}, granted.SecretNames()
	for _, mention := range report.Variables {
		places[mention.Name] = mention.Places[0].File
		isGranted := slices.Contains(secrets, mention.Name) || slices.Contains(granted.Env, mention.Name)
		if mention.InCode && !isGranted && !ambient.MatchString(mention.Name) {
			missing = append(missing, needs.Need{Kind: needs.Variable, Name: mention.Name, Path: places[mention.Name]})
		}
	}
	for _, name := range secrets {
		if !slices.Contains(set, name) {
			missing = append(missing, needs.Need{Kind: needs.Variable, Name: name, Path: places[name]})
		}
	}
	return missing
}
