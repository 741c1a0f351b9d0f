package policy

import (
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/skilld/skilld/fault"
)

// DefaultHeader carries a credential whose binding names no other.
const DefaultHeader = "Authorization"

// maxEscapeDepth is how many times a path may have been percent-encoded.
const maxEscapeDepth = 3

var (
	escapedByte     = regexp.MustCompile(`%[0-9a-fA-F]{2}`)
	tabsAndLineEnds = strings.NewReplacer("\t", "", "\n", "", "\r", "")
)

// Binding is one of a grant's credentials: a secret that the daemon puts into a run's requests to
// some hosts. The run itself gets a placeholder, in the variable of the secret's name.
type Binding struct {
	Secret string
	// Hosts are results of ParseBindingHost.
	Hosts []HostRule
	// Header is in canonical form.
	Header string
	// Methods are in upper case, and Paths are prefixes. An empty list allows all.
	Methods, Paths []string
}

// ParseBindingHost reads a host rule that allows TLS.
func ParseBindingHost(text string) (HostRule, error) {
	rule, err := ParseHostRule(text)
	if err == nil && (rule.protocol&TLS == 0 || rule.protocol == TCP) {
		return HostRule{}, fault.New(fault.InvalidArgument,
			"a credential is sent only over HTTPS, which %s is not: write it like api.example.com:443", rule)
	}
	return rule, err
}

// ParsePathPrefix reads a prefix of whole segments, and returns it normalised.
func ParsePathPrefix(text string) (string, error) {
	normal, ok := NormalPath(text)
	if !ok || strings.ContainsAny(text, "*?#") {
		return "", fault.New(fault.InvalidArgument,
			"%.200q is not the start of a path: write it like /repos/acme, with no wildcard or query", text)
	}
	return normal, nil
}

// Covers reports whether the binding is about a port of host, a result of CanonicalHost.
func (b Binding) Covers(host string, port uint16) bool {
	return slices.ContainsFunc(b.Hosts, func(rule HostRule) bool { return rule.port == port && rule.Covers(host) })
}

// Allows reports whether a request may carry the secret. The path is percent-encoded. Where Paths
// is set, it is the path's NormalPath that must be sent.
func (b Binding) Allows(method, path string) bool {
	if len(b.Methods) > 0 && !slices.Contains(b.Methods, method) {
		return false
	}
	if len(b.Paths) == 0 {
		return true
	}
	normal, ok := NormalPath(path)
	segments := segmentsOf(normal)
	return ok && slices.ContainsFunc(b.Paths, func(prefix string) bool {
		wanted := segmentsOf(prefix)
		return len(segments) >= len(wanted) && slices.Equal(segments[:len(wanted)], wanted)
	})
}

func segmentsOf(normal string) []string {
	segments := strings.FieldsFunc(normal, func(r rune) bool { return r == '/' })
	for i := range segments {
		segments[i], _ = url.PathUnescape(segments[i]) // NormalPath has checked it
	}
	return segments
}

// NormalPath resolves ".", ".." and "//" in a percent-encoded path, and keeps its escapes. It fails
// for a path in which some servers would still find a "..".
func NormalPath(path string) (normal string, ok bool) {
	var kept []string
	var isFolder bool
	for segment := range strings.SplitSeq(path, "/") {
		decoded, err := url.PathUnescape(segment)
		isFolder = true
		switch {
		case err != nil:
			return "", false
		case decoded == "" || decoded == ".":
		case decoded == "..":
			kept = kept[:max(len(kept)-1, 0)]
		case hidesParent(decoded):
			return "", false
		default:
			kept, isFolder = append(kept, segment), false
		}
	}
	if isFolder {
		kept = append(kept, "")
	}
	return "/" + strings.Join(kept, "/"), strings.HasPrefix(path, "/")
}

// hidesParent reports whether a decoded segment holds ".." for a server that decodes again, splits
// at an encoded slash or a backslash, drops what follows a semicolon or a control character, or
// drops tabs and line ends, as parsers of URLs do.
func hidesParent(segment string) bool {
	for range maxEscapeDepth {
		if strings.Contains(segment, "%") {
			segment = escapedByte.ReplaceAllStringFunc(segment, func(escape string) string {
				decoded, _ := url.PathUnescape(escape)
				return decoded
			})
		}
	}
	ends := func(r rune) bool { return r <= ' ' || strings.ContainsRune(`/\;?#`, r) }
	joined := tabsAndLineEnds.Replace(segment)
	return slices.Contains(strings.FieldsFunc(segment+"/"+joined, ends), "..")
}

// Within returns the binding for those of its hosts that rules allow over TLS.
func (b Binding) Within(rules []HostRule) Binding {
	var secure []HostRule
	for _, rule := range rules {
		if rule.protocol&TLS != 0 {
			secure = append(secure, rule)
		}
	}
	if len(secure) == 0 {
		b.Hosts = nil
	} else {
		b.Hosts = narrowNetwork(b.Hosts, secure)
	}
	return b
}

// String says where the secret goes, as in "TOKEN for api.example.com:443 (GET; /repos)".
func (b Binding) String() string {
	var terms []string
	if b.Header != DefaultHeader {
		terms = append(terms, "in "+b.Header)
	}
	for _, list := range [][]string{b.Methods, b.Paths} {
		if len(list) > 0 {
			terms = append(terms, strings.Join(list, ", "))
		}
	}
	text := b.Secret + " for " + join(b.Hosts)
	if len(terms) > 0 {
		text += " (" + strings.Join(terms, "; ") + ")"
	}
	return text
}

// secretsOf returns the names of the bindings' secrets, each once.
func secretsOf(bindings []Binding) (names []string) {
	for _, binding := range bindings {
		names = appendNew(names, binding.Secret)
	}
	return names
}
