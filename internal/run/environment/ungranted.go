package environment

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/policy"
	"github.com/skilld/skilld/internal/run/needs"
	"github.com/skilld/skilld/internal/skill"
)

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

// withDefault matches ${A:-a}, getenv("A", "a") and env.A || "a". An empty default only spares an error.
var withDefault = regexp.MustCompile(`\$\{(\w+):?[-=][^}]|["'](\w+)["'], *(?:[\d-]|["'][^"'])` +
	`|\.(\w+) *(?:\|\||\?\?) *(?:\d|["'][^"'])`)

// markDefaults makes optional each variable that has a default where it is first read. A run is
// refused without one of its granted secrets, whatever the code would do.
func markDefaults(tree filetree.Tree, variables []needs.Need, secrets []string) error {
	defaults := map[string]map[string]bool{} // by file
	for i, variable := range variables {
		if slices.Contains(secrets, variable.Name) {
			continue
		}
		if defaults[variable.Path] == nil {
			text, err := needs.ReadText(tree, variable.Path, maxFileBytes)
			if err != nil {
				return err
			}
			defaults[variable.Path] = map[string]bool{}
			for _, found := range withDefault.FindAllStringSubmatch(text, needs.MaxNeeds) {
				defaults[variable.Path][strings.Join(found[1:], "")] = true
			}
		}
		variables[i].Optional = defaults[variable.Path][variable.Name]
	}
	return nil
}
