package config

import (
	"errors"
	"fmt"
	"math"
	"os"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/skilld/skilld/internal/api/auth"
	"github.com/skilld/skilld/internal/egress/guard"
	"github.com/skilld/skilld/internal/policy"
)

const maxTokenBytes = 64 << 10

// A tenant's name appears in labels and logs, so it is kept plain.
var tenantName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$`)

// owner returns the tenant of this name, and makes it on first use.
func (f *file) owner(name string) *policy.Tenant {
	if f.owners[name] == nil {
		f.owners[name] = policy.NewTenant(name)
	}
	return f.owners[name]
}

func addSkillsDirs(owner *policy.Tenant, dirs ...string) {
	for _, dir := range dirs {
		if !slices.Contains(owner.SkillsDirs, dir) {
			owner.SkillsDirs = append(owner.SkillsDirs, dir)
		}
	}
}

// ownerKeys are the keys that a tenant has in common with the shared skills.
func (f *file) ownerKeys(v value, t *policy.Tenant) keys {
	return keys{
		"skills_dirs": fileOnly(many(&t.SkillsDirs, v.path)),
		"storage":     one(&t.Storage, size),
		"install":     install(&t.Install),
	}
}

func (f *file) decodeTenant(name string, v value) {
	if strings.EqualFold(name, policy.SharedOwner) {
		v.fail("this name is reserved: configure the shared skills under the top-level key shared")
		return
	}
	if !tenantName.MatchString(name) {
		v.fail("a tenant's name has up to 63 letters, digits, dots, hyphens and underscores, " +
			"and begins with a letter or digit")
		return
	}
	t := f.owner(name)
	known := f.ownerKeys(v, t)
	known["ceiling"] = ceiling(&t.Ceiling)
	known["defaults"] = section(limitKeys(&t.Defaults))
	known["grants"] = func(v value) { f.decodeGrants(t, v) }
	known["keep"] = section(keys{"arguments": one(&t.Keep.Arguments, boolean), "output": one(&t.Keep.Output, boolean)})
	known["concurrency"] = one(&t.Concurrency, atLeast(1))
	known["queue"] = one(&t.Queue, atLeast(0))
	known["rate"] = rate(&t.Rate)
	known["workspace"] = section(keys{
		"quota":       one(&t.Workspace.Quota, size),
		"idle_expiry": one(&t.Workspace.IdleExpiry, duration),
	})
	known["sessions"] = one(&t.Sessions.Enabled, boolean)
	known["session_limits"] = section(keys{
		"count":           one(&t.Sessions.Count, atLeast(1)),
		"lifetime":        one(&t.Sessions.Lifetime, duration),
		"idle_expiry":     one(&t.Sessions.IdleExpiry, duration),
		"background":      one(&t.Sessions.Background, atLeast(0)),
		"background_idle": one(&t.Sessions.BackgroundIdle, duration),
	})
	known["runtime"] = one(&t.Runtime, text)
	known["own_code"] = one(&t.OwnCode, boolean)
	known["packages"] = one(&t.Packages, func(s string) (policy.PackageMode, error) {
		mode, err := oneOf(string(policy.PackagesNone), string(policy.PackagesAhead), string(policy.PackagesLive))(s)
		return policy.PackageMode(mode), err
	})
	known["certificates"] = func(v value) {
		v.items(func(item value) { t.Certificates = append(t.Certificates, f.decodeCertificate(name, item)) })
	}
	v.fields(known)
}

// limitKeys validates the limits after each key, so that an error names the key that caused it.
func limitKeys(limits *policy.Limits) keys {
	known := keys{
		"timeout": one(&limits.Timeout, duration),
		"memory":  one(&limits.Memory, size),
		"cpus":    one(&limits.CPUs, positive),
		"pids":    one(&limits.Pids, atLeast[int64](1)),
		"disk":    one(&limits.Disk, size),
		"output":  one(&limits.Output, size),
	}
	for name, read := range known {
		known[name] = func(v value) {
			before := *limits
			read(v)
			if !v.accept(limits.Validate()) {
				*limits = before // Or the next key would be blamed too.
			}
		}
	}
	return known
}

func ceiling(target *policy.Ceiling) reader {
	known := limitKeys(&target.Limits)
	known["network"] = many(&target.Network, policy.ParseHostRule)
	known["secrets"] = many(&target.Secrets, variable)
	return section(known)
}

func rate(target *policy.Rate) reader {
	return func(v value) {
		given := v.fields(keys{
			"per_second": one(&target.PerSecond, positive),
			"burst":      one(&target.Burst, atLeast(1)),
		})
		if countGiven(given, "per_second") == 0 {
			v.fail("needs per_second: write it like {per_second: 10, burst: 20}")
		}
		if target.Burst == 0 {
			target.Burst = int(math.Ceil(target.PerSecond))
		}
	}
}

func install(rules *policy.InstallRules) reader {
	return func(v value) {
		given := v.fields(keys{
			"sources": many(&rules.Sources, policy.ParseSourceRule),
			"upload":  one(&rules.Upload, boolean),
			"review":  one(&rules.Review, boolean),
			"credentials": fileOnly(func(v value) {
				rules.Credentials = map[string]policy.Credential{}
				v.entries(func(host string, entry value) {
					rules.Credentials[credentialHost(host, entry)] = decodeCredential(entry)
				})
			}),
		})
		// A list of sources turns uploads off unless they are set too, since an upload can come from any source.
		if countGiven(given, "sources") > countGiven(given, "upload") {
			rules.Upload = false
		}
	}
}

func credentialHost(key string, v value) string {
	name, port, hasPort := strings.Cut(key, ":")
	host, err := guard.CanonicalHost(name)
	isNumber := port != "" && strings.Trim(port, "0123456789") == ""
	if err != nil || hasPort && !isNumber {
		v.fail("expected a host, with or without a port: write it like git.example.com")
	}
	if hasPort {
		return host + ":" + port
	}
	return host
}

func decodeCredential(v value) (credential policy.Credential) {
	given := v.fields(keys{
		"username":    one(&credential.Username, text),
		"token_file":  one(&credential.Token, v.tokenFromFile),
		"token_env":   one(&credential.Token, tokenFromEnv),
		"ssh_key":     one(&credential.SSHKeyFile, v.existingFile),
		"known_hosts": one(&credential.KnownHostsFile, v.existingFile),
	})
	switch tokens, ssh := countGiven(given, "token_file", "token_env"), countGiven(given, "ssh_key", "known_hosts"); {
	case tokens > 1:
		v.fail("has both token_file and token_env: keep one")
	case ssh == 1:
		v.fail("ssh_key and known_hosts come together: set both")
	case tokens+ssh == 0:
		v.fail("holds no credential: set token_file, token_env or ssh_key")
	}
	return credential
}

func (d *decoder) tokenFromFile(s string) (string, error) {
	path, err := d.path(s)
	if err != nil {
		return "", err
	}
	data, err := readText(path, maxTokenBytes)
	if pathErr, ok := errors.AsType[*os.PathError](err); ok {
		// The path stays out, in case the token itself was pasted here.
		return "", fmt.Errorf("cannot read the file that it names: %w", pathErr.Err)
	}
	if err != nil {
		return "", err
	}
	return token(string(data), "the file")
}

func tokenFromEnv(name string) (string, error) {
	return token(os.Getenv(name), "the daemon's environment variable of that name")
}

func token(raw, from string) (string, error) {
	trimmed := strings.TrimSpace(raw)
	if trimmed == "" || strings.ContainsFunc(trimmed, unicode.IsControl) {
		return "", fmt.Errorf("%s must hold the token, as one line of UTF-8", from)
	}
	return trimmed, nil
}

func (f *file) decodeCertificate(tenant string, v value) policy.Certificate {
	entry := policy.Certificate{Scopes: auth.DefaultScopes.Names()}
	given := v.fields(keys{
		"common_name": one(&entry.CommonName, text),
		"dns":         one(&entry.DNS, text),
		"uri":         one(&entry.URI, text),
		"scopes":      many(&entry.Scopes, oneOf(auth.AllScopes.Names()...)),
		"operator":    one(&entry.Operator, boolean),
	})
	if entry.Operator && (v.stored || tenant != policy.DefaultTenant || countGiven(given, "scopes") > 0) {
		v.fail("an operator has every right: list it in the configuration file, under default and with no scopes")
	}
	name := certificateName{commonName: entry.CommonName, dns: strings.ToLower(entry.DNS), uri: entry.URI}
	if countGiven(given, "common_name", "dns", "uri") != 1 {
		v.fail("needs exactly one of common_name, dns and uri")
	} else if line, ok := f.certificateLines[name]; ok {
		v.fail("this name is already listed on line %d: keep one", line)
	}
	f.certificateLines[name] = v.line
	return entry
}
