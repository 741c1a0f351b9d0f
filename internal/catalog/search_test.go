package catalog_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/skilld/skilld/fault"
	v1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/internal/catalog/prompt"
	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/test/kit/daemontest"
	"github.com/skilld/skilld/test/kit/skillshtest"
)

func TestLocalSearch(t *testing.T) {
	t.Parallel()
	w, c := start(t, "")
	c.upload("pytest", "Runs tests.")
	c.upload("отчёты", "Готовит квартальные отчёты.")
	c.upload("tables", "从文档中提取表格")
	c.upload("socket.io", "Sends events.")
	c.upload("acme/skills", "Squats.")
	daemontest.Upload(t, c.Client, "manual", files{"SKILL.md": "---\nname: manual\ndescription: Runs tests.\ndisable-model-invocation: true\n---\n"})
	for query, want := range map[string]string{
		"pytset": "pytest", `"tests" AND (* OR -:`: "pytest", "квартальный отчет": "отчёты", "提取表格": "tables", "events": "socket.io", "squats": "acme/skills",
	} {
		results := c.search(query).Results
		same(t, names(results), want)
		equal(t, c.install(results[0].Id, unchanged).Name, want)
		equal(t, c.load(results[0].Id).Skill.Name, want)
	}
	w.web.Repo("acme/skills", skills("real"))
	c.install("acme/skills", installed)
	equal(t, c.load("manual").Skill.HiddenFromModel, true)
	equal(t, strings.Contains(c.catalog("", 0).Text+c.catalog("manual tests", 0).Text, "manual"), false)

	for want, request := range map[fault.Reason]*v1.SearchRequest{
		fault.Disabled:        {Query: "pdf", Scope: v1.SearchScope_SEARCH_SCOPE_REMOTE},
		fault.InvalidArgument: {Query: " "},
		fault.TooLarge:        {Query: strings.Repeat("a ", 40_000)},
	} {
		_, err := c.Skills.Search(t.Context(), request)
		refused(t, err, want)
	}
}

func TestARemoteResultInstallsByItsID(t *testing.T) {
	t.Parallel()
	for _, fetch := range []string{"", `github_url: "https://other.example"`} {
		directory := skillshtest.New(t, skillshtest.Skill{Source: "Acme/Skills", Name: "React Best_Practices"},
			skillshtest.Skill{Source: "skills.example", Name: "react-docs"}, skillshtest.Skill{Source: "stranger/skills", Name: "react-docs"})
		w := newWorld(t)
		w.fetch = fetch
		c := w.start(t, daemontest.Options{NoEngine: true, Config: fmt.Sprintf("skills_sh: {url: %q}", directory.URL)})
		w.web.Repo("Acme/Skills", files{"skills/best/SKILL.md": document("React Best_Practices", "D."), "skills/b/SKILL.md": document("b", "D.")})
		docs := []byte(document("react-docs", "D."))
		w.web.File("/.well-known/agent-skills/index.json", fmt.Appendf(nil, indexEntry, "skill-md", w.web.File("/docs.md", docs), filetree.HashOf(docs)))

		found := c.search("react").Results
		same(t, names(found), "React Best_Practices", "react-docs", "react-docs")
		for _, result := range found[:2] {
			equal(t, result.Installed, false)
			equal(t, c.install(result.Id, installed).Name, result.Name)
			equal(t, c.load(result.Id).Skill.Name, result.Name)
		}
		var marked []string
		for _, result := range c.search("react").Results {
			marked = append(marked, fmt.Sprint(result.Id, " ", result.Installed))
		}
		slices.Sort(marked)
		same(t, marked, "Acme/Skills/react-best-practices true", "skills.example/react-docs true", "stranger/skills/react-docs false")

		_, err := c.Skills.Search(t.Context(), &v1.SearchRequest{Query: "private", Scope: v1.SearchScope_SEARCH_SCOPE_LOCAL})
		check(t, err)
		same(t, directory.Queries(), "react")
	}
}

func TestLocalResultsOutliveTheDirectory(t *testing.T) {
	t.Parallel()
	for reason, spoil := range map[fault.Reason]func(*skillshtest.Server){
		fault.SourceTimeout:     func(s *skillshtest.Server) { s.Respond(skillshtest.Hang) },
		fault.SourceUnreachable: func(s *skillshtest.Server) { s.Respond(skillshtest.Fail(http.StatusServiceUnavailable, "")) },
		fault.RateLimited:       func(s *skillshtest.Server) { s.Respond(skillshtest.Fail(http.StatusTooManyRequests, "600")) },
	} {
		t.Run(string(reason), func(t *testing.T) {
			directory := skillshtest.New(t)
			_, c := start(t, fmt.Sprintf("skills_sh: {url: %q}", directory.URL))
			c.upload("pdf", "D.")
			spoil(directory)
			got := c.search("pdf")
			same(t, names(got.Results), "pdf")
			says(t, fmt.Sprint(got.Warnings), "skills.sh")
			_, err := c.Skills.Search(t.Context(), &v1.SearchRequest{Query: "xlsx", Scope: v1.SearchScope_SEARCH_SCOPE_REMOTE})
			refused(t, err, reason)
		})
	}
	directory := skillshtest.New(t)
	_, c := start(t, fmt.Sprintf("skills_sh: {url: %q, enabled: false}", directory.URL))
	same(t, c.search("pdf").Warnings)
	same(t, directory.Queries())
}

func TestTheCatalogKeepsItsBudgetAndItsBytes(t *testing.T) {
	t.Parallel()
	const count = 60
	w, _ := start(t, "tenants: {a: {}, b: {}}")
	a, b := w.member(t, "a"), w.member(t, "b")
	equal(t, a.catalog("", 0).Text, "")
	add := func(c caller, i int) {
		c.upload(fmt.Sprint("skill-", i), fmt.Sprintf("Handles topic%c%c. ", 'a'+i/26, 'a'+i%26)+strings.Repeat("More words. ", 15))
	}
	for i := range count {
		add(a, i)
		add(b, count-1-i)
	}
	for _, budget := range []int32{1, 30, 200, 2000, 100_000} {
		equal(t, a.catalog("", budget).Text, b.catalog("", budget).Text)
		for _, task := range []string{"", "Please see to topicch."} {
			got := a.catalog(task, budget)
			if tokens := int32(prompt.Tokens(got.Text)); tokens > budget || tokens != got.Tokens || len(got.Skills)+int(got.Omitted) != count {
				t.Errorf("with a budget of %d: %v", budget, got)
			}
		}
	}
	got := a.catalog("Please see to topicch.", 200)
	says(t, got.Text, "<name>skill-59</name><description>Handles topicch.", "<name>skill-0</name></skill>", fmt.Sprintf("find %d more", got.Omitted))
}

func TestHiddenCharactersReachNoModel(t *testing.T) {
	t.Parallel()
	_, c := start(t, "")
	c.upload("notes", "Takes\u200b notes\u202e 👩\u200d💻\U000e0049\U000e0067.")
	const want = "Takes notes 👩\u200d💻."
	equal(t, c.search("notes").Results[0].Description, want)
	for _, task := range []string{"", "notes"} {
		got := c.catalog(task, 0)
		equal(t, got.Skills[0].Description, want)
		says(t, got.Text, ">"+want+"<")
	}
}

func TestTheDirectoryMayRedirectOnlyToItsWWWName(t *testing.T) {
	t.Parallel()
	directory := skillshtest.New(t, skillshtest.Skill{Source: "acme/skills", Name: "pdf"}, skillshtest.Skill{Source: "acme/skills", Name: "xlsx"})
	target, err := url.Parse(directory.URL)
	check(t, err)
	// The proxy stands for every host, so that none has to be resolved.
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Host != "skills.example" {
			httputil.NewSingleHostReverseProxy(target).ServeHTTP(w, r)
			return
		}
		host := map[string]string{"pdf": "www.skills.example", "xlsx": "www.other.example"}[r.FormValue("q")]
		http.Redirect(w, r, "http://"+host+r.URL.RequestURI(), http.StatusPermanentRedirect)
	}))
	defer proxy.Close()
	w := newWorld(t)
	w.fetch = fmt.Sprintf("proxy: %q", proxy.URL)
	c := w.start(t, daemontest.Options{NoEngine: true, Config: `skills_sh: {url: "http://skills.example"}`})
	same(t, names(c.search("pdf").Results), "pdf")
	says(t, fmt.Sprint(c.search("xlsx").Warnings), "308")
	same(t, directory.Queries(), "pdf")
}
