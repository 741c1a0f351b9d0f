package config

import (
	"cmp"
	"errors"
	"fmt"
	"net/textproto"
	"path"
	"slices"
	"strings"
	"unicode"

	"golang.org/x/net/http/httpguts"

	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/policy"
)

func decodeGrant(v value) policy.Grant {
	grant := policy.Grant{Where: fmt.Sprintf("line %d", v.line)}
	var source grantSource
	given := v.fields(keys{
		"source":  one(&source, v.grantSource),
		"skill":   one(&grant.Skill, skillPath),
		"ref":     one(&grant.Ref, text),
		"digest":  one(&grant.Digest, filetree.ParseHash),
		"network": many(&grant.Network, policy.ParseHostRule),
		"credentials": func(v value) {
			v.items(func(item value) { grant.Credentials = append(grant.Credentials, decodeBinding(item)) })
		},
		"open":      one(&grant.Open, boolean),
		"secrets":   many(&grant.Secrets, variable),
		"env":       many(&grant.Env, variable),
		"workspace": one(&grant.Workspace, boolean),
		"ceiling":   section(limitKeys(&grant.Ceiling)),
		"defaults":  section(limitKeys(&grant.Defaults)),
		"packages": section(keys{
			"python": many(&grant.Packages.Python, requirement),
			"npm":    many(&grant.Packages.NPM, requirement),
		}),
		"image": one(&grant.Image, text),
	})
	switch {
	case grant.Open && countGiven(given, "source", "digest") == 0:
		if countGiven(given, "open", "network", "credentials") < len(given) {
			v.fail("an open grant with no source or digest gives only network and credentials: " +
				"remove its other keys, or name the skills that they are for")
		}
	case countGiven(given, "source", "digest") != 1:
		v.fail("a grant binds to where a skill came from or to one version, never to a name alone: " +
			"set exactly one of source and digest")
	case countGiven(given, "digest") == 1 && countGiven(given, "skill", "ref") > 0:
		v.fail("a digest already names one version of one skill: remove skill and ref")
	case grant.Ref != "" && source.folder != "":
		v.fail("a served folder has no refs: remove ref")
	case grant.Ref != "" && source.rule.Ref != "":
		v.fail("the ref is given twice: remove it from source")
	case slices.ContainsFunc(grant.Env, func(name string) bool { return slices.Contains(grant.Secrets, name) }):
		v.fail("a name is under both secrets and env, but a caller may not replace a secret: remove it from env")
	}
	checkBindings(v, &grant)
	grant.Source, grant.Folder = source.rule.Pattern, source.folder
	grant.Ref = cmp.Or(grant.Ref, source.rule.Ref)
	return grant
}

func decodeBinding(v value) policy.Binding {
	binding := policy.Binding{Header: policy.DefaultHeader}
	given := v.fields(keys{
		"secret":  one(&binding.Secret, variable),
		"hosts":   many(&binding.Hosts, policy.ParseBindingHost),
		"header":  one(&binding.Header, credentialHeader),
		"methods": many(&binding.Methods, httpMethod),
		"paths":   many(&binding.Paths, policy.ParsePathPrefix),
	})
	isEmpty := func(list []string) bool { return list != nil && len(list) == 0 }
	switch {
	case countGiven(given, "secret") == 0 || len(binding.Hosts) == 0:
		v.fail(`needs a secret and its hosts: write it like {secret: API_TOKEN, hosts: ["api.example.com:443"]}`)
	case isEmpty(binding.Methods) || isEmpty(binding.Paths):
		v.fail("an empty list of methods or paths would allow no request: list some, or remove the key to allow all")
	}
	return binding
}

// checkBindings compares a grant's credentials with its other keys.
func checkBindings(v value, grant *policy.Grant) {
	for _, binding := range grant.Credentials {
		if binding.Secret != "" && slices.Contains(slices.Concat(grant.Secrets, grant.Env), binding.Secret) {
			v.fail("%s is a credential, so its variable holds a placeholder: remove it from secrets and env",
				binding.Secret)
		}
		for _, host := range binding.Hosts {
			reached := policy.Binding{Hosts: []policy.HostRule{host}}.Within(grant.Network)
			if host.Port() != 0 && len(reached.Hosts) == 0 {
				v.fail("a credential is for %s, which the grant does not let a run reach: add it to network", host)
			}
		}
	}
}

// framingHeaders route or frame a request, so a proxy does not pass them on as they are.
var framingHeaders = []string{
	"Host", "Connection", "Content-Length", "Transfer-Encoding", "Te", "Trailer", "Upgrade", "Keep-Alive",
	"Accept-Encoding", "Proxy-Authorization",
}

// credentialHeader does not quote its input, since "Name: value" is a likely mistake.
func credentialHeader(s string) (string, error) {
	name := textproto.CanonicalMIMEHeaderKey(s)
	if !httpguts.ValidHeaderFieldName(name) || slices.Contains(framingHeaders, name) {
		return "", errors.New("expected only the name of the header that carries the credential, such as X-Api-Key")
	}
	return name, nil
}

func httpMethod(s string) (string, error) {
	if strings.ContainsFunc(s, func(r rune) bool { return r > unicode.MaxASCII || !unicode.IsLetter(r) }) {
		return "", fmt.Errorf("%.40q is not an HTTP method: write a list like [GET, HEAD]", s)
	}
	return strings.ToUpper(s), nil
}

// grantSource is a remote source or a served folder.
type grantSource struct {
	rule   policy.SourceRule
	folder string
}

func (d *decoder) grantSource(s string) (source grantSource, err error) {
	if strings.ContainsAny(s[:1], "/.~") {
		source.folder, err = d.path(s)
		return source, err
	}
	if source.rule, err = policy.ParseSourceRule(s); err == nil && !source.rule.Pattern.NamesHost() {
		err = errors.New("a grant's source must name its host in full: write it like github.com/acme/skills")
	}
	return source, err
}

func skillPath(s string) (string, error) {
	cleaned := path.Clean(strings.Trim(s, "/"))
	if strings.Contains(cleaned, "*") || slices.Contains(strings.Split(cleaned, "/"), "..") {
		return "", fmt.Errorf("%.200q is not a skill's folder within its source: "+
			"write it like skills/pdf, or leave skill out to cover every skill there", s)
	}
	return cleaned, nil
}

func requirement(s string) (string, error) {
	if strings.HasPrefix(s, "-") || strings.ContainsFunc(s, unicode.IsControl) {
		return "", fmt.Errorf("%.200q is not a package: write one name, with or without a version", s)
	}
	return s, nil
}
