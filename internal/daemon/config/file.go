package config

import (
	"maps"
	"slices"

	"github.com/skilld/skilld/internal/policy"
)

// file is a configuration while it is being read.
type file struct {
	*Config
	ceiling  policy.Ceiling
	defaults policy.Limits
	// owners are the tenants, and the owner of the shared skills.
	owners map[string]*policy.Tenant
	// certificateLines has the line on which each client certificate is listed, to report one that is listed twice.
	certificateLines map[certificateName]int
	// listenPlace is where Listen was set, for error messages.
	listenPlace string
	// sizesPool says that the file sets pool.min or pool.max.
	sizesPool bool
}

func newFile() *file {
	return &file{Config: defaults(), owners: map[string]*policy.Tenant{}, certificateLines: map[certificateName]int{}}
}

// certificateName identifies a client certificate. Exactly one of its fields is set.
type certificateName struct{ commonName, dns, uri string }

func (f *file) decode(root value) {
	var skillsDirs []string
	var mcpListen value
	given := root.fields(keys{
		"listen":      many(&f.Listen, root.address),
		"data_dir":    one(&f.DataDir, root.path),
		"skills_dirs": many(&skillsDirs, root.path),
		"backend":     one(&f.Backend, oneOf(backends()...)),
		"image":       one(&f.Image, text),
		"engine": section(keys{
			"docker_host": one(&f.Engine.DockerHost, text),
			"runc":        one(&f.Engine.Runc, root.program),
		}),
		"kubernetes": f.decodeKubernetes,

		"tls":      f.decodeTLS,
		"oidc":     func(v value) { v.items(f.decodeIssuer) },
		"store":    f.decodeStore,
		"replicas": f.decodeReplicas,

		"ceiling":  ceiling(&f.ceiling),
		"defaults": section(limitKeys(&f.defaults)),
		"tenants":  func(v value) { v.entries(f.decodeTenant) },
		"shared":   func(v value) { v.fields(f.ownerKeys(v, f.owner(policy.SharedOwner))) },

		"capacity": f.decodeCapacity,
		"pool":     f.decodePool,
		"hosts":    func(v value) { v.entries(f.decodeHost) },
		"network": section(keys{
			"connections": one(&f.Network.Connections, atLeast(1)),
			"bytes":       one(&f.Network.Bytes, size),
			"proxy":       one(&f.Network.Proxy, webURL),
			"ca_file":     one(&f.Network.CAFile, root.existingFile),
		}),

		"fetch": section(keys{
			"proxy":      one(&f.Fetch.Proxy, webURL),
			"ca_file":    one(&f.Fetch.CAFile, root.existingFile),
			"timeout":    one(&f.Fetch.Timeout, duration),
			"github_url": one(&f.Fetch.GitHubURL, webURLText),
			"gitlab_url": one(&f.Fetch.GitLabURL, webURLText),
		}),
		"skills_sh": section(keys{
			"enabled": one(&f.SkillsSH.Enabled, boolean),
			"url":     one(&f.SkillsSH.URL, webURLText),
		}),
		"embeddings":   f.decodeEmbeddings,
		"dependencies": f.decodeDependencies,

		"audit": section(keys{
			"retention":   one(&f.Audit.Retention, duration),
			"max_records": one(&f.Audit.MaxRecords, atLeast(1)),
		}),
		"metrics": section(keys{"listen": one(&f.Metrics.Listen, root.address)}),
		"tracing": section(keys{"otlp_endpoint": one(&f.Tracing.OTLPEndpoint, webURLText)}),
		"mcp": func(v value) {
			given := v.fields(keys{
				"listen":          one(&f.MCP.Listen, v.address),
				"allowed_origins": many(&f.MCP.AllowedOrigins, origin),
			})
			mcpListen = given["listen"]
		},
		// It is checked against tls and oidc, so it is read after them.
		"console": func(value) {},
		"log": section(keys{
			"level":  one(&f.Log.Level, oneOf("debug", "info", "warn", "error")),
			"format": one(&f.Log.Format, oneOf("auto", "json", "console")),
		}),
		"shutdown_grace": one(&f.ShutdownGrace, duration),
	})

	addSkillsDirs(f.owner(policy.DefaultTenant), skillsDirs...)
	if listen, ok := given["listen"]; ok {
		f.listenPlace = listen.place()
	}
	if console, ok := given["console"]; ok {
		f.decodeConsole(console)
	}
	if !f.MCP.Listen.IsZero() {
		mcpListen.accept(f.TLS.check(f.MCP.Listen))
	}
}

func (f *file) policy() *policy.Policy {
	return policy.New(f.ceiling, f.defaults, slices.Collect(maps.Values(f.owners))...)
}

func (f *file) decodeTLS(v value) {
	given := v.fields(keys{
		"cert":                one(&f.TLS.Cert, v.existingFile),
		"key":                 one(&f.TLS.Key, v.existingFile),
		"client_ca":           one(&f.TLS.ClientCA, v.existingFile),
		"terminated_by_proxy": one(&f.TLS.TerminatedByProxy, boolean),
	})
	switch {
	case countGiven(given, "cert", "key") == 1:
		v.fail("cert and key come together: set both")
	case countGiven(given, "client_ca") > countGiven(given, "cert"):
		v.fail("client certificates need the daemon to end TLS itself: set cert and key")
	case f.TLS.TerminatedByProxy && countGiven(given, "cert") == 1:
		v.fail("terminated_by_proxy means that the daemon does not end TLS: remove it, or remove cert and key")
	}
}

// countGiven returns how many of names were given.
func countGiven(given map[string]value, names ...string) (n int) {
	for _, name := range names {
		if _, ok := given[name]; ok {
			n++
		}
	}
	return n
}

func (f *file) decodeCapacity(v value) {
	var order string
	v.fields(keys{
		"runs":   one(&f.Capacity.Runs, atLeast(1)),
		"memory": one(&f.Capacity.Memory, size),
		"queue":  one(&f.Capacity.Queue, atLeast(0)),
		"wait":   one(&f.Capacity.Wait, duration),
		"order":  one(&order, oneOf("fair", "arrival")),
	})
	f.Capacity.ByArrival = order == "arrival"
	v.accept(policy.Limits{Memory: f.Capacity.Memory}.Validate())
}

func (f *file) decodePool(v value) {
	given := v.fields(keys{
		"min":  one(&f.Pool.Min, atLeast(0)),
		"max":  one(&f.Pool.Max, atLeast(1)),
		"idle": one(&f.Pool.Idle, duration),
	})
	f.sizesPool = countGiven(given, "min", "max") > 0
	switch {
	case f.Pool.Min <= f.Pool.Max:
	// If only one of the two was given, the default of the other yields to it.
	case countGiven(given, "min") == 0:
		f.Pool.Min = f.Pool.Max
	case countGiven(given, "max") == 0:
		f.Pool.Max = f.Pool.Min
	default:
		v.fail("min %d is above max %d: lower it", f.Pool.Min, f.Pool.Max)
	}
}

func (f *file) decodeHost(name string, v value) {
	var address string
	add := func(text string) (string, error) { return text, f.Hosts.Add(name, text) }
	one(&address, add)(v)
}

func (f *file) decodeEmbeddings(v value) {
	given := v.fields(keys{
		"url":      one(&f.Embeddings.URL, webURL),
		"model":    one(&f.Embeddings.Model, text),
		"key_file": one(&f.Embeddings.Key, v.tokenFromFile),
		"key_env":  one(&f.Embeddings.Key, tokenFromEnv),
		"timeout":  one(&f.Embeddings.Timeout, duration),
		"proxy":    one(&f.Embeddings.Proxy, webURL),
	})
	switch {
	case len(given) > 0 && countGiven(given, "url", "model") < 2:
		v.fail("needs the endpoint and its model: set url and model")
	case countGiven(given, "key_file", "key_env") > 1:
		v.fail("has both key_file and key_env: keep one")
	}
}

func (f *file) decodeDependencies(v value) {
	deps := &f.Dependencies
	names := func(lists *policy.Packages) reader {
		return section(keys{"python": many(&lists.Python, namePattern), "npm": many(&lists.NPM, namePattern)})
	}
	v.fields(keys{
		"python_index":      one(&deps.PythonIndex, webURLText),
		"npm_registry":      one(&deps.NPMRegistry, webURLText),
		"allow":             names(&deps.Allow),
		"deny":              names(&deps.Deny),
		"index_cache_size":  one(&deps.IndexCacheSize, size),
		"download_limit":    one(&deps.DownloadLimit, size),
		"hosts":             many(&deps.Hosts, policy.ParseHostRule),
		"ca_file":           one(&deps.CAFile, v.existingFile),
		"cache_size":        one(&deps.CacheSize, size),
		"build_timeout":     one(&deps.BuildTimeout, duration),
		"build_memory":      one(&deps.BuildMemory, size),
		"build_concurrency": one(&deps.BuildConcurrency, atLeast(1)),
	})
	v.accept(policy.Limits{Memory: deps.BuildMemory}.Validate())
}
