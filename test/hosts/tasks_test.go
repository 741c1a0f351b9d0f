package hosts

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/skilld/skilld/internal/plumbing/wait"
	"github.com/skilld/skilld/test/kit/daemontest"
	"github.com/skilld/skilld/test/kit/expect"
	"github.com/skilld/skilld/test/kit/indextest"
	"github.com/skilld/skilld/test/kit/skillshtest"
	"github.com/skilld/skilld/test/kit/sourcetest"
)

const overHTTP = "tls: {terminated_by_proxy: true}\nmcp: {listen: '127.0.0.1:0'}\n"

func read(t *testing.T, path ...string) string {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(path...))
	expect.NoError(t, err)
	return string(content)
}

// holds is expect.Contains for a text too long to print.
func holds(t *testing.T, request string, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(request, phrase) {
			t.Errorf("the model was not sent %.200q; -artifacts keeps its last request", phrase)
		}
	}
}

// publishChartSkill puts the example skill on a git host and in a directory, and returns their configuration.
func publishChartSkill(t *testing.T) string {
	git, files := sourcetest.NewServer(t), sourcetest.Files{}
	for _, name := range []string{"skills/csv-chart/SKILL.md", "skills/csv-chart/scripts/chart.py"} {
		files[name] = read(t, "../../examples", name)
	}
	git.Repo("acme/skills", files)
	authority := filepath.Join(t.TempDir(), "ca.pem")
	expect.NoError(t, os.WriteFile(authority, git.CAPEM, 0o600))
	directory := skillshtest.New(t, skillshtest.Skill{Source: "acme/skills", Name: "csv-chart", Installs: 7})
	return fmt.Sprintf("skills_sh: {url: %q}\nhosts: {github.com: %q}\nfetch: {ca_file: %q}\n"+
		"tenants: {default: {install: {sources: [github.com/acme/*], upload: true}}}\n",
		directory.URL, git.Hosts()[sourcetest.GitHub], authority)
}

// chartCalls finds, installs, loads and runs the skill, and does more just before the run.
func chartCalls(more ...call) []call {
	calls := append([]call{
		{"search_skills", object{"query": "chart"}},
		{"install_skill", object{"skill_id": "acme/skills/csv-chart"}},
		{"load_skill", object{"skill_id": "csv-chart"}},
	}, more...)
	return append(calls, call{"run_skill_script", object{
		"skill_id": "csv-chart", "script": "chart.py", "args": []string{"sales.csv", "quarter", "revenue"},
	}})
}

var chartResults = []string{"7 installs", "Installed", "# Chart a CSV file", "Exit code 0", "Q4: 153,700"}

func TestFindInstallAndRun(t *testing.T) {
	inEveryHost(t, func(t *testing.T, h host) {
		p := newPerson(t, publishChartSkill(t))
		const skills = 30
		for i := range skills {
			name := fmt.Sprint("report-writer-", i)
			about := fmt.Sprintf("Writes report %d of the year.%s", i, strings.Repeat(" Use it for tables too.", 12))
			text := fmt.Sprintf("---\nname: %s\ndescription: %s\n---\nWrite.\n", name, about)
			daemontest.Upload(t, p.daemon.Client, name, map[string]string{"SKILL.md": text})
		}
		p.types(manualLine(t, h, false))
		first, last := p.asks(h, "Chart revenue by quarter.", chartCalls()...).sent()

		for i := range skills {
			holds(t, first, fmt.Sprintf("Writes report %d of the year.", i))
		}
		holds(t, last, chartResults...)
		holds(t, last, h.picture+base64.StdEncoding.EncodeToString([]byte(read(t, p.project, "revenue.png"))))
	})
}

func TestFindInstallAndRunOverHTTP(t *testing.T) {
	t.Run("as in the manual", func(t *testing.T) { findInstallAndRunAt(t, "/mcp") })
	t.Run("with handles", func(t *testing.T) { findInstallAndRunAt(t, "/mcp?handles") })
}

func findInstallAndRunAt(t *testing.T, path string) {
	inEveryHost(t, func(t *testing.T, h host) {
		p := newPerson(t, overHTTP+publishChartSkill(t))
		p.variables = append(p.variables, "SKILLD_TOKEN="+p.daemon.Token("default"))
		here := "'http://" + p.daemon.MCPAddress().Address + path + "'"
		p.types(strings.Replace(manualLine(t, h, true), "https://skills.example:7444/mcp", here, 1))
		write := call{"write_workspace_file", object{"path": "sales.csv", "content": read(t, p.project, "sales.csv")}}
		_, last := p.asks(h, "Chart revenue by quarter.", chartCalls(write)...).sent()

		holds(t, last, chartResults...)
		holds(t, last, h.picture+base64.StdEncoding.EncodeToString([]byte("\x89PNG\r\n")))
		if carried := handle.MatchString(last); carried != (h.program == "claude" && path != "/mcp") {
			t.Errorf("the model carried a handle: %t. The manual says that only Claude Code's does, on request", carried)
		}
	})
}

func TestAPersonPicksASkill(t *testing.T) {
	p := newPerson(t, "")
	p.daemon.Skillctl(t, 0, "install", "../../examples/skills/csv-chart")
	p.types(manualLine(t, hosts[0], false))
	first, _ := p.asks(hosts[0], "/mcp__skilld__csv-chart revenue").sent()
	holds(t, first, "# Chart a CSV file")
}

// slowIndex returns the configuration of an index from which the package "link-0" takes at least so long to install.
func slowIndex(t *testing.T, total time.Duration) string {
	// Each package needs the next, and each answer comes soon enough for an installer.
	const links = 40
	index := indextest.NewIndex(t)
	for i := range links {
		index.AddWheel(fmt.Sprint("link-", i), "1.0", map[string]string{}, fmt.Sprint("link-", i+1))
	}
	index.AddWheel(fmt.Sprint("link-", links), "1.0", map[string]string{"answer.py": "value = 6 * 7"})
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: index.Addr})
	began := sync.OnceValue(time.Now)
	slow := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if time.Since(began()) < total {
			wait.Within(total/links, r.Context().Done())
		}
		proxy.ServeHTTP(w, r)
	}))
	t.Cleanup(slow.Close)
	return fmt.Sprintf("hosts: {%s: %q}\ndependencies: {python_index: %q}\n",
		indextest.Host, slow.Listener.Addr(), indextest.PythonURL)
}

func TestAFirstBuildOutlastsTheHostsLimit(t *testing.T) {
	if testing.Short() {
		t.Skip("this waits for over five minutes")
	}
	inEveryHost(t, func(t *testing.T, h host) {
		t.Parallel()
		// Codex gives up after five minutes. Gemini CLI does after ten, which is also a build's own limit.
		p := newPerson(t, slowIndex(t, 320*time.Second))
		daemontest.Upload(t, p.daemon.Client, "needy", map[string]string{
			"requirements.txt": "link-0", "scripts/ask.py": "import answer; print('The answer is', answer.value)",
		})
		p.types(manualLine(t, h, false))
		_, last := p.asks(h, "Ask.", call{"run_skill_script", object{"skill_id": "needy", "script": "ask.py"}}).sent()
		holds(t, last, notDone, "The answer is 42")
	})
}
