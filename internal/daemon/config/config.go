// Package config reads the daemon's configuration file into checked values.
// docs/configuration.md describes every key.
//
// config.go has the values and their defaults, and load.go the way from a file
// and flags to them. file.go, tenant.go, grant.go, oidc.go and store.go map each
// key to its field, with the YAML walker of decoder.go and the parsers of values.go.
// syntax.go and paste.go explain a file that is not valid YAML.
// stored.go reads a tenant or a grant that comes from the API.
package config

import (
	"net/url"
	"runtime"
	"time"

	"github.com/skilld/skilld/internal/api/auth/oidc"
	"github.com/skilld/skilld/internal/egress/guard"
	"github.com/skilld/skilld/internal/policy"
	"github.com/skilld/skilld/internal/run/admission"
)

// Config is the whole configuration. Its paths are absolute. Where a comment
// says that a field may be zero, the part that uses it then has its own default.
type Config struct {
	// File is the file that was read, if any.
	File string
	// Listen is empty when the daemon should use the default socket.
	Listen   []Address
	DataDir  string
	Store    Store
	Replicas Replicas
	// Backend is "docker", "oci" or "kubernetes".
	Backend string
	// Image is empty for the daemon's own runtime image.
	Image      string
	Engine     Engine
	Kubernetes Kubernetes
	TLS        TLS
	Issuers    []oidc.Issuer

	// Policy is the file's alone, and Grants has its grants as they are written.
	Policy   *policy.Policy
	Grants   []WrittenGrant
	Capacity admission.Capacity
	Pool     Pool
	Hosts    guard.Hosts
	Network  Network

	Fetch        Fetch
	SkillsSH     SkillsSH
	Embeddings   Embeddings
	Dependencies Dependencies

	Audit         Audit
	Metrics       Metrics
	Tracing       Tracing
	MCP           MCP
	Console       Console
	Log           Log
	ShutdownGrace time.Duration
}

// Engine says where the back ends find their tools. Empty means the usual place.
type Engine struct {
	DockerHost string
	Runc       string
}

// TLS protects the TCP listeners.
type TLS struct {
	Cert, Key, ClientCA string
	// TerminatedByProxy allows plain TCP, since the operator says that a proxy ends TLS.
	TerminatedByProxy bool
}

// Pool bounds the warm containers.
type Pool struct {
	// Min containers with the default limits are kept warm even when idle.
	Min int
	// Max bounds all warm containers together.
	Max  int
	Idle time.Duration
}

// Network bounds one run's connections.
type Network struct {
	Connections int
	// Bytes counts both directions together.
	Bytes int64
	// Proxy, if set, carries the connections of runs, builds and the view of the indexes.
	Proxy *url.URL
	// CAFile, if set, has more authorities to trust for the servers that get credentials.
	CAFile string
}

// Fetch configures the downloads of installs. Its fields may be zero.
type Fetch struct {
	Proxy                *url.URL
	CAFile               string
	Timeout              time.Duration
	GitHubURL, GitLabURL string
}

// SkillsSH configures the remote search. URL may be zero.
type SkillsSH struct {
	Enabled bool
	URL     string
}

// Embeddings names the endpoint that adds meaning to search. It is off when URL is nil.
// Key, Proxy and Timeout may be zero.
type Embeddings struct {
	URL, Proxy *url.URL
	Model, Key string
	Timeout    time.Duration
}

// Dependencies configures the builds of environments. Its fields may be zero.
type Dependencies struct {
	PythonIndex, NPMRegistry string
	// Allow and Deny hold patterns of packages' names. A nil list in Allow allows all.
	Allow, Deny                   policy.Packages
	IndexCacheSize, DownloadLimit int64
	// Hosts is all that a build may reach beside the view of the indexes.
	Hosts            []policy.HostRule
	CAFile           string
	CacheSize        int64
	BuildTimeout     time.Duration
	BuildMemory      int64
	BuildConcurrency int
}

// Audit bounds the audit records.
type Audit struct {
	Retention  time.Duration
	MaxRecords int
}

// Metrics is off when Listen is zero.
type Metrics struct{ Listen Address }

// Tracing is off when OTLPEndpoint, a URL, is empty.
type Tracing struct{ OTLPEndpoint string }

// MCP is off when Listen is zero.
type MCP struct {
	Listen         Address
	AllowedOrigins []string
}

// Log has a level of debug, info, warn or error, and a format of auto, json or console.
type Log struct{ Level, Format string }

func defaults() *Config {
	// Scripts mostly wait, so there are more slots than cores.
	runs := max(8, 4*runtime.NumCPU())
	return &Config{
		Backend:  "docker",
		Replicas: Replicas{DrainDelay: 5 * time.Second},
		Capacity: admission.Capacity{
			Runs:   runs,
			Memory: hostMemory() / 4 * 3,
			Queue:  1024,
			Wait:   2 * time.Minute,
		},
		Pool:          Pool{Min: 2, Max: 2 * runs, Idle: 5 * time.Minute},
		Store:         Store{BlobCache: 2 << 30},
		Hosts:         guard.Hosts{},
		Network:       Network{Connections: 4096, Bytes: 4 << 30},
		SkillsSH:      SkillsSH{Enabled: true},
		Audit:         Audit{Retention: 90 * day, MaxRecords: 1_000_000},
		Log:           Log{Level: "info", Format: "auto"},
		ShutdownGrace: 30 * time.Second,
	}
}
