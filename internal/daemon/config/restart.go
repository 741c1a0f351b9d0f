package config

import (
	"reflect"
	"slices"
)

// NeedRestart names the keys in which next differs from c, and which a reload
// does not apply.
func (c *Config) NeedRestart(next *Config) (keys []string) {
	started, wanted := c.fixedAtStart(), next.fixedAtStart()
	for key, value := range started {
		if !reflect.DeepEqual(value, wanted[key]) {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	return keys
}

func (c *Config) fixedAtStart() map[string]any {
	return map[string]any{
		"listen":                         c.Listen,
		"tls":                            c.TLS,
		"data_dir":                       c.DataDir,
		"store":                          c.Store,
		"replicas":                       c.Replicas,
		"backend":                        c.Backend,
		"image":                          c.Image,
		"engine":                         c.Engine,
		"kubernetes":                     c.Kubernetes,
		"pool":                           c.Pool,
		"fetch":                          c.Fetch,
		"skills_sh":                      c.SkillsSH,
		"embeddings":                     c.Embeddings,
		"dependencies.build_concurrency": c.Dependencies.BuildConcurrency,
		"audit":                          c.Audit,
		"metrics":                        c.Metrics,
		"tracing":                        c.Tracing,
		"mcp":                            c.MCP,
		"console":                        c.Console,
		"log.format":                     c.Log.Format,
		"shutdown_grace":                 c.ShutdownGrace,
	}
}
