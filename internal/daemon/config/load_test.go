package config

import (
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/policy"
	"github.com/skilld/skilld/internal/skill"
)

const outline = `defaults: {timeout: 60s, memory: 1GiB, cpus: 1, pids: 256}
hosts: {tracker.corp.example: 10.0.0.7}   # a comment
tenants:
  default: {}
  acme:
    ceiling: {timeout: 10m, memory: 4GiB}
    concurrency: 8
    install: {sources: ["github.com/acme/*"], review: true}
    grants:
      - {source: github.com/acme/skills, skill: release-notes, network: ["api.github.com:443"], secrets: [GITHUB_TOKEN]}
      - {digest: "sha256:e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855", network: ["tracker.corp.example:80"]}
`

// load writes the configuration into a folder that also holds a file named "file".
func load(t *testing.T, content string, flags Flags) (*Config, error) {
	t.Helper()
	dir := t.TempDir()
	for name, data := range map[string]string{"skilld.yaml": content, "file": "\ufeffhunter2\r\n"} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(data), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return Load(filepath.Join(dir, "skilld.yaml"), flags)
}

func mustLoad(t *testing.T, content string) *Config {
	t.Helper()
	c, err := load(t, content, Flags{})
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func owner(t *testing.T, c *Config, name string) *policy.Tenant {
	t.Helper()
	tenant, err := c.Policy.Owner(name)
	if err != nil {
		t.Fatal(err)
	}
	return tenant
}

func TestOutline(t *testing.T) {
	c := mustLoad(t, outline)
	got, err := c.Policy.Resolve(policy.Request{
		Tenant: "acme", Digest: filetree.HashOf(nil), Limits: policy.Limits{Timeout: 10 * time.Minute, Memory: 4 << 30},
		Origin: skill.Origin{Kind: skill.FromGit, Source: "github.com/acme/skills", Path: "skills/release-notes", ReachableFrom: []string{skill.DefaultBranch}},
	})
	if err != nil {
		t.Fatal(err)
	}
	if want := "timeout=10m memory=4GiB cpus=1 pids=256 disk=2GiB output=1GiB network=api.github.com:443,tracker.corp.example:80 secrets=GITHUB_TOKEN;"; !strings.HasPrefix(got.Summary(), want) {
		t.Errorf("got %s", got.Summary())
	}
	if acme := owner(t, c, "acme"); acme.Concurrency != 8 || !acme.Install.Review || !c.Hosts.Has("tracker.corp.example") {
		t.Errorf("acme = %+v, hosts = %v", acme, c.Hosts)
	}
}

func TestSameMeaning(t *testing.T) {
	for _, pair := range [][2]string{
		{outline, "\ufeff" + strings.ReplaceAll(outline, "\n", "\r\n")},
		{outline, outline + "---\n"},
		{"", "# nothing\n"},
		{"", "---\n"},
		{"", "tenants:\n  default:\ndefaults:\n"},
		{"defaults: {memory: 1GiB, disk: 512MiB}", "defaults: {memory: 1g, disk: 512M}"},
		{"defaults: {memory: 1536MiB, disk: 1048576}", "defaults: {memory: 1.5 GB, disk: 1Mi}"},
		{"audit: {retention: 36h, max_records: 1000}", "audit: {retention: 1d12h, max_records: 1_000}"},
		{"skills_sh: {enabled: false}", "skills_sh: {enabled: No}"},
		{"listen: [unix:///a]", "listen: unix:/a"},
		{"skills_dirs: [/a]", "tenants: {default: {skills_dirs: [/a/]}}"},
		{"tenants: {a: {queue: 1, storage: 1g}, b: {queue: 2, storage: 1g}}", "tenants: {a: &a {queue: 1, storage: 1g}, b: {<<: *a, queue: 2}}"},
	} {
		clean, typed := mustLoad(t, pair[0]), mustLoad(t, pair[1])
		if typed.File = clean.File; !reflect.DeepEqual(clean, typed) {
			t.Errorf("%q differs from %q", pair[1], pair[0])
		}
	}
}

func TestProblemsNameTheLineAndCause(t *testing.T) {
	const grant = "tenants:\n a:\n  grants:\n  - "
	for content, want := range map[string]string{
		"\ntenats: {}":                                     `:2: .*"tenants"`,
		"defaults:\n  memroy: 1g\n  cpus: .nan":            `(?s):2: .*"memory".*:3: .*cpus`,
		"defaults:\n  memory: 512\n  pids: 99":             `^[^\n]*:2: .*too small[^\n]*$`,
		"defaults: {memory: -1g}":                          `:1: .*size`,
		"defaults: {memory: 1e30}":                         `:1: .*size`,
		"defaults: {timeout: 60}":                          `:1: .*unit`,
		"defaults: {timeout: 0s}":                          `:1: .*above zero`,
		"defaults: {timeout: 1d-1h}":                       `:1: .*duration`,
		"defaults: {timeout:60s}":                          `:1: .*timeout:60s`,
		"image: a\nimage: b":                               `:2: .*line 1`,
		"image:":                                           `:1: .*no value`,
		"image: [a]":                                       `:1: .*single`,
		"log:\n\tlevel: info":                              `:2: .*YAML`,
		"log: {}\n---\nimage: a":                           `:2: .*second`,
		"- a":                                              `:1: .*keys`,
		"log: &a {<<: *a}":                                 `:1: .*nested`,
		"backend: dokcer":                                  `:1: .*"docker"`,
		"\nlisten: [':7443']":                              `:2: .*TLS`,
		"mcp:\n  listen: localhost:7444":                   `:2: .*TLS`,
		"listen: /run/skilld.sock":                         `:1: .*unix:///`,
		"tls: {cert: file}":                                `:1: .*together`,
		"tls: {cert: file, key: missing}":                  `:1: .*no file`,
		"tls: {client_ca: file}":                           `:1: .*cert and key`,
		"pool: {min: 3, max: 2}":                           `:1: .*above max`,
		"hosts:\n  a.example: b.example":                   `:2: .*IP address`,
		"tenants: {shared: {}}":                            `:1: .*reserved`,
		"tenants: {../a: {}}":                              `:1: .*name`,
		"shared: {grants: []}":                             `:1: .*unknown`,
		"tenants: {a: {concurrency: 0}}":                   `:1: .*from 1`,
		"tenants: {a: {rate: {burst: 1}}}":                 `:1: .*per_second`,
		"tenants:\n a:\n  install:\n   sources:":           `:4: .*\[\]`,
		grant + "{skill: notes}":                           `:4: .*source and digest`,
		grant + "{digest: 'sha256:…'}":                     `:4: .*hex`,
		grant + "{source: '*'}":                            `:4: .*in full`,
		grant + "{source: acme/skills}":                    `:4: .*github.com/`,
		grant + "{source: a.test/b, network: [a.test]}":    `:4: .*port`,
		grant + "{source: a.test/b, secrets: [A=hunter2]}": `:4: .*name`,
		grant + "{open: true, secrets: [A]}":               `:4: .*only network and credentials`,
		grant + "{open: true, credentials: {secret: A}}":   `:4: .*needs a secret and its hosts`,
		grant + "{open: true, credentials: {secret: A, hosts: 'a.test:443'}}":            `:4: .*add it to network`,
		grant + "{open: true, credentials: {secret: A, hosts: 'a.test:80'}}":             `:4: .*only over HTTPS`,
		grant + "{open: true, credentials: {header: 'X-Key: hunter2'}}":                  `:4: .*name of the header`,
		grant + "{open: true, credentials: {paths: ['/a/*']}}":                           `:4: .*no wildcard`,
		grant + "{open: true, credentials: {secret: A, hosts: 'a.test:443', paths: []}}": `:4: .*empty list`,
		grant + "{source: a.test/b, secrets: A, credentials: {secret: A}}":               `:4: .*holds a placeholder`,

		grant + "{source: a.test/b, secrets: [A], env: [A]}":                       `:4: .*both`,
		grant + "{source: a.test/b, packages: {npm: [--force]}}":                   `:4: .*package`,
		"shared: {install: {credentials: {a.test: {token_env: hunter2}}}}":         `:1: .*environment`,
		"shared: {install: {credentials: {a.test: {token_file: hunter2}}}}":        `:1: .*cannot read`,
		"embeddings: {url: 'http://a.test/v1'}":                                    `:1: .*set url and model`,
		"embeddings: {url: 'http://a.test/v1', model: m, key_env: hunter2}":        `:1: .*environment`,
		"embeddings: {url: a.test, model: m}":                                      `:1: .*embeddings.url`,
		"shared: {install: {credentials: {a.test: {ssh_key: file}}}}":              `:1: .*together`,
		"tenants:\n a: {certificates: [{dns: x}]}\n b: {certificates: [{dns: X}]}": `:3: .*line 2`,
	} {
		_, err := load(t, content, Flags{})
		if fault.ReasonOf(err) != fault.InvalidConfig || !strings.Contains(err.Error(), "skilld.yaml:") ||
			!regexp.MustCompile(want).MatchString(err.Error()) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: got %v, want %s", content, err, want)
		}
	}
}

func TestUploadIsOffOnceSourcesAreListed(t *testing.T) {
	for install, want := range map[string][2]bool{
		"{review: true}": {true, true}, "{sources: []}": {false, false}, "{sources: [a.test/*]}": {false, true}, "{sources: [], upload: true}": {true, false},
	} {
		a := owner(t, mustLoad(t, "tenants: {a: {install: "+install+"}}"), "a")
		if got := [2]bool{a.Install.Upload, a.AllowSource("a.test/x") == nil}; got != want {
			t.Errorf("%s: upload and fetch = %v", install, got)
		}
	}
}

func TestEmptyCeilingDenies(t *testing.T) {
	c := mustLoad(t, "ceiling: {network: [], secrets: []}\n"+outline)
	got, err := c.Policy.Resolve(policy.Request{Tenant: "acme", Digest: filetree.HashOf(nil)})
	if err != nil || got.Locked || len(got.Network) > 0 {
		t.Errorf("got %v, %v", got.Network, err)
	}
}

func TestPathsAndCredentials(t *testing.T) {
	t.Setenv("TEST_TOKEN", "from-env")
	c := mustLoad(t, `data_dir: data
dependencies: {python_index: "http://index.example:8080/simple", hosts: files.example:443}
shared:
  skills_dirs: [../skills]
  install: {credentials: {Git.Example: {token_file: file}, "b.example:8443": {username: me, token_env: TEST_TOKEN}}}`)
	dir, shared := filepath.Dir(c.File), owner(t, c, policy.SharedOwner)
	if c.DataDir != filepath.Join(dir, "data") || shared.SkillsDirs[0] != filepath.Join(dir, "..", "skills") {
		t.Errorf("got %s and %s", c.DataDir, shared.SkillsDirs)
	}
	if want := (map[string]policy.Credential{"git.example": {Token: "hunter2"}, "b.example:8443": {Username: "me", Token: "from-env"}}); !reflect.DeepEqual(shared.Install.Credentials, want) {
		t.Errorf("credentials = %v", shared.Install.Credentials)
	}
	if hosts := c.Dependencies.Hosts; len(hosts) != 1 {
		t.Errorf("build hosts = %v", hosts)
	}
}

func TestFlags(t *testing.T) {
	dir := t.TempDir()
	t.Chdir(dir)
	c, err := load(t, "{listen: ':1', data_dir: /a, skills_dirs: /b}", Flags{Listen: []string{"unix:///s"}, DataDir: "data", SkillsDirs: []string{"skills"}, Backend: "oci"})
	if err != nil {
		t.Fatal(err)
	}
	if dirs := owner(t, c, policy.DefaultTenant).SkillsDirs; !slices.Equal(dirs, []string{"/b", filepath.Join(dir, "skills")}) ||
		!slices.Equal(c.Listen, []Address{{"unix", "/s"}}) || c.DataDir != filepath.Join(dir, "data") || c.Backend != "oci" {
		t.Errorf("got %+v, serving %v", c, dirs)
	}
	for content, want := range map[string]fault.Reason{"": fault.InvalidConfig, "tls: {cert: file, key: file}": "", "tls: {terminated_by_proxy: true}": ""} {
		if _, err := load(t, content, Flags{Listen: []string{"127.0.0.1:7443"}}); fault.ReasonOf(err) != want {
			t.Errorf("TCP with %q: got %v", content, err)
		}
	}
	if _, err := load(t, "", Flags{Backend: "vm"}); fault.ReasonOf(err) != fault.InvalidConfig {
		t.Errorf("unknown back end: got %v", err)
	}
	if _, err := Load("missing.yaml", Flags{}); fault.ReasonOf(err) != fault.InvalidConfig {
		t.Errorf("missing file: got %v", err)
	}
}

func TestDefaultDataDir(t *testing.T) {
	t.Setenv("HOME", "/home/me")
	for _, c := range []struct {
		uid       int
		xdg, want string
	}{{0, "/x", "/var/lib/skilld"}, {1000, "/x", "/x/skilld"}, {1000, "", "/home/me/.local/share/skilld"}} {
		t.Setenv("XDG_DATA_HOME", c.xdg)
		if got, err := defaultDataDir(c.uid); err != nil || got != c.want {
			t.Errorf("%+v: got %q, %v", c, got, err)
		}
	}
}

func readFile(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func TestPackagedFile(t *testing.T) {
	packaged := readFile(t, "../../../packaging/skilld.yaml")
	got, want := mustLoad(t, packaged), mustLoad(t, "")
	if got.File = want.File; !reflect.DeepEqual(got, want) {
		t.Errorf("the packaged file changes a default: %+v", got)
	}
	// Its examples are the comments with no space after the #.
	examples := regexp.MustCompile(`(?m)^( *)#([^ \n]|  )`).ReplaceAllString(packaged, "$1$2")
	examples = regexp.MustCompile(`/etc/skilld/[\w./-]+`).ReplaceAllString(examples, "file")
	if c := mustLoad(t, examples); len(owner(t, c, "acme").Grants) == 0 || c.TLS.Cert == "" {
		t.Errorf("the examples were not read: %+v", c)
	}
}

func TestManualsExamplesLoad(t *testing.T) {
	pages := readFile(t, "../../../docs/configuration.md") + readFile(t, "../../../docs/identity.md") +
		readFile(t, "../../../docs/console.md")
	t.Setenv("CONSOLE_SECRET", "secret")
	pages = regexp.MustCompile(`/var/run/secrets/\S+`).ReplaceAllString(pages, "file")
	blocks := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllStringSubmatch(pages, -1)
	if len(blocks) == 0 {
		t.Fatal("found no examples")
	}
	for _, block := range blocks {
		mustLoad(t, block[1])
	}
}

func TestOCIKeepsMoreWarmUnlessThePoolIsSized(t *testing.T) {
	usual := defaults().Pool.Max
	for _, c := range []struct {
		content, flag string
		min, max      int
	}{
		{"", "", 2, usual},
		{"backend: oci", "", 16, usual + 16},
		{"pool: {idle: 1m}", "oci", 16, usual + 16},
		{"backend: oci", "docker", 2, usual},
		{"pool: {max: 4}", "oci", 2, 4},
		{"pool: {min: 0}", "oci", 0, usual},
	} {
		got, err := load(t, c.content, Flags{Backend: c.flag})
		if err != nil || got.Pool.Min != c.min || got.Pool.Max != c.max {
			t.Errorf("%+v: got %+v, %v", c, got, err)
		}
	}
}
