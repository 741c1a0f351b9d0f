package main

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/skilld/skilld/internal/catalog/prompt"
	"github.com/skilld/skilld/test/kit/daemontest"
	"github.com/skilld/skilld/test/kit/skillshtest"
	"github.com/skilld/skilld/test/kit/sourcetest"
)

// turn is one request to the scripted model: what its last message must say,
// and the reply, which is a call of a tool or else an answer.
type turn struct{ expects, tool, reply string }

// Fields that some providers add to a call and to a message, and need back.
const (
	callExtra    = `"extra_content":{"google":{"thought_signature":"c2ln"}}`
	messageExtra = `"reasoning_content":"A tool is needed."`
)

// scripted is an OpenAI-compatible endpoint that follows a script.
type scripted struct {
	t     *testing.T
	mu    sync.Mutex
	turns []turn
	// last is the latest request, which in the end is the parent's whole context.
	last string
}

func (s *scripted) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var request struct {
		Messages []struct {
			Role, Content string
			CallID        string                `json:"tool_call_id"`
			Calls         []struct{ ID string } `json:"tool_calls"`
		}
		Tools []struct{ Function struct{ Name string } }
	}
	body, _ := io.ReadAll(r.Body)
	if json.Unmarshal(body, &request) != nil || r.URL.Path != "/v1/chat/completions" || r.Header.Get("Authorization") != "Bearer key" || len(s.turns) == 0 {
		http.Error(w, "not in the script", http.StatusBadRequest)
		return
	}
	next, last := s.turns[0], request.Messages[len(request.Messages)-1]
	s.turns, s.last = s.turns[1:], string(body)
	if !strings.Contains(last.Content, next.expects) {
		s.t.Errorf("the model should read %q, and got:\n%s", next.expects, last.Content)
	}
	if asked := request.Messages[len(request.Messages)-2]; last.Role == "tool" && (len(asked.Calls) != 1 || asked.Calls[0].ID != last.CallID) {
		s.t.Errorf("the result for %q follows %+v", last.CallID, asked)
	}
	for _, extra := range []string{callExtra, messageExtra} {
		if last.Role == "tool" && !strings.Contains(s.last, extra) {
			s.t.Errorf("the model did not get %s back", extra)
		}
	}
	s.t.Logf("%s: %.700s", last.Role, last.Content)

	message := fmt.Sprintf(`"content":%q`, next.reply)
	if next.tool != "" {
		if !strings.Contains(fmt.Sprint(request.Tools), "{"+next.tool+"}") {
			s.t.Errorf("%s is not among %v", next.tool, request.Tools)
		}
		message = fmt.Sprintf(`"content":null,"tool_calls":[{"id":"call-%d","type":"function",%s,"function":{"name":%q,"arguments":%q}}],%s`,
			len(s.turns), callExtra, next.tool, next.reply, messageExtra)
	}
	fmt.Fprintf(w, `{"choices":[{"message":{"role":"assistant",%s}}]}`, message)
}

// play runs the agent against a script, and returns the last request that it sent.
func play(t *testing.T, turns []turn, args ...string) string {
	t.Helper()
	model := &scripted{t: t, turns: turns}
	server := httptest.NewServer(model)
	defer server.Close()
	var answer strings.Builder
	if err := run(t.Context(), append([]string{"-url", server.URL + "/v1", "-model", "scripted"}, args...), &answer, io.Discard); err != nil {
		t.Fatal(err)
	}
	if answer.String() != turns[len(turns)-1].reply+"\n" {
		t.Errorf("the agent answered %q", answer.String())
	}
	return model.last
}

func connect(t *testing.T, options daemontest.Options) *daemontest.Daemon {
	t.Helper()
	d := daemontest.Start(t, options)
	t.Setenv("SKILLD_ADDR", d.Address)
	t.Setenv("SKILLD_TOKEN", "")
	t.Setenv("OPENAI_API_KEY", "key")
	return d
}

func write(t *testing.T, path, content string) {
	t.Helper()
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
}

func TestFindsInstallsLoadsAndRunsASkill(t *testing.T) {
	host, authority, dir := sourcetest.NewServer(t), filepath.Join(t.TempDir(), "ca.pem"), t.TempDir()
	host.Repo("acme/skills", sourcetest.Files{"skills/shout/SKILL.md": sourcetest.Skill("shout"), "skills/shout/scripts/shout.sh": `tr a-z A-Z <"$1" >"$2"`})
	directory := skillshtest.New(t, skillshtest.Skill{Source: "acme/skills", Name: "shout", Installs: 12})
	write(t, authority, string(host.CAPEM))
	write(t, filepath.Join(dir, "in.txt"), "quiet")
	connect(t, daemontest.Options{Config: fmt.Sprintf("skills_sh: {url: %q}\nfetch: {ca_file: %q, github_url: 'https://%s'}\nhosts: {%[3]s: %q}\n"+
		"tenants: {default: {install: {sources: ['%[3]s/acme/*']}}}", directory.URL, authority, sourcetest.Host, host.Hosts()[sourcetest.Host])})

	play(t, []turn{
		{"Shout in.txt", "search_skills", `{"query":"shout"}`},
		{`"acme/skills/shout" (not installed`, "install_skill", `{"skill_id":"acme/skills/shout"}`},
		{`Call load_skill with skill_id "shout"`, "load_skill", `{"skill_id":"shout"}`},
		{"call run_skill_script", "run_skill_script", `{"skill_id":"shout","script":`},
		{"not valid JSON", "run_skill_script", `{"skill_id":"shout","script":"scripts/shout.sh","args":["in.txt","out.txt"]}`},
		{`Wrote "out.txt"`, "", "It is in out.txt."},
	}, "-dir", dir, "Shout in.txt")
	if content, err := os.ReadFile(filepath.Join(dir, "out.txt")); string(content) != "QUIET" {
		t.Errorf("out.txt holds %q: %v", content, err)
	}
}

// The figures in docs/api.md are this test's log.
func TestDelegationKeepsTheParentSmall(t *testing.T) {
	d, dir := connect(t, daemontest.Options{}), t.TempDir()
	instructions := strings.Repeat("Read each row of the ledger, and check its amount before you add it.\n", 200)
	daemontest.Upload(t, d.Client, "ledger", map[string]string{
		"SKILL.md":       "---\nname: ledger\ndescription: Adds up a ledger.\n---\n" + instructions,
		"scripts/sum.sh": `awk '{ sum += $1; print "row", NR, "ok" } END { print "total", sum }' "$1"`,
	})
	write(t, filepath.Join(dir, "ledger.txt"), strings.Repeat("2\n", 100))
	const task, sum = "Add up ledger.txt", `{"skill_id":"ledger","script":"sum.sh","args":["ledger.txt"]}`

	direct := play(t, []turn{
		{task, "load_skill", `{"skill_id":"ledger"}`},
		{instructions, "run_skill_script", sum},
		{"total 200", "", "The total is 200."},
	}, "-dir", dir, "-delegate=false", task)
	delegated := play(t, []turn{
		{task, "use_skill", `{"skill_id":"ledger","task":"Report the total of ledger.txt."}`},
		{"Report the total", "run_skill_script", sum},
		{"total 200", "", "It comes to 200."},
		{"It comes to 200.", "", "The total is 200."},
	}, "-dir", dir, task)

	t.Logf("the instructions: %d bytes", len(instructions))
	for name, request := range map[string]string{"without delegation": direct, "with delegation": delegated} {
		// The folder's path differs from run to run.
		request = strings.ReplaceAll(request, dir, "/project")
		t.Logf("the parent's context %s: %d bytes, about %d tokens", name, len(request), prompt.Tokens(request))
		if !strings.Contains(request, "Adds up a ledger.") {
			t.Errorf("%s, the model got no catalog", name)
		}
	}
	if strings.Contains(delegated, "Read each row") || strings.Contains(delegated, "row 1 ok") || len(delegated) > len(direct)/2 {
		t.Errorf("the parent got more than the answer: %s", delegated)
	}
}

func TestAFailingEndpointIsReported(t *testing.T) {
	connect(t, daemontest.Options{NoEngine: true})
	server := httptest.NewServer(&scripted{t: t})
	defer server.Close()
	err := run(t.Context(), []string{"-url", server.URL, "-model", "scripted", "Hello"}, io.Discard, io.Discard)
	if err == nil || !strings.Contains(err.Error(), "400 Bad Request") {
		t.Errorf("got %v", err)
	}
}
