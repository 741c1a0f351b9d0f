package catalog_test

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/skilld/skilld/fault"
	v1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/internal/skillstore"
	"github.com/skilld/skilld/test/kit/daemontest"
	"github.com/skilld/skilld/test/kit/sourcetest"
)

func TestUpdateHistoryAndRollback(t *testing.T) {
	t.Parallel()
	w, c := start(t, "")
	repo := w.web.Repo("acme/skills", files{"pdf/SKILL.md": document("pdf", "Merges."), "pdf/old.md": "old"})
	first := c.installWith(&v1.InstallRequest{Source: "acme/skills", Alias: "mine"}).Skills[0]
	refused(t, c.tryRollback("mine", ""), fault.VersionNotFound)
	equal(t, len(c.search("merges").Results), 1)
	commit := repo.Commit("main", files{"moved/pdf/SKILL.md": document("pdf", "Splits."), "moved/pdf/new.md": "new"})

	var second *v1.Skill
	for _, dryRun := range []bool{true, false} {
		same(t, c.history("mine"), first.Digest)
		got := c.update(&v1.UpdateSkillsRequest{DryRun: dryRun}).Updates[0]
		second = got.Skill
		equal(t, fmt.Sprint(got.AddedFiles, got.ChangedFiles, got.RemovedFiles), "[new.md] [SKILL.md] [old.md]")
		same(t, []string{second.Name, second.Origin.Commit, got.PreviousDigest, got.PreviousCommit}, "mine", commit, first.Digest, first.Origin.Commit)
		equal(t, second.Action, updated)
	}
	same(t, c.history("mine"), second.Digest, first.Digest)
	equal(t, c.read("mine", first.Digest, "old.md"), "old")
	same(t, names(c.search("merges").Results))
	same(t, names(c.search("splits").Results), "mine")

	check(t, c.tryRollback("mine", ""))
	w.Close()
	c = w.start(t, daemontest.Options{NoEngine: true, DataDir: w.DataDir})
	same(t, c.history("mine"), first.Digest, second.Digest)
	equal(t, c.load("mine").Skill.Origin.String(), first.Origin.String())
	same(t, names(c.search("merges").Results), "mine")

	stranger := c.upload("other", "Another skill.").Digest
	refused(t, c.tryLoad("mine", stranger), fault.VersionNotFound)
	refused(t, c.tryRollback("mine", stranger), fault.VersionNotFound)
	refused(t, c.tryLoad("mine", "sha256:xyz"), fault.InvalidArgument)

	pinned := &v1.InstallRequest{Source: "acme/skills", Digest: first.Digest}
	refused(t, c.tryInstall(pinned), fault.DigestMismatch, second.Digest)
	pinned.Commit = first.Origin.Commit
	equal(t, c.installWith(pinned).Skills[0].Digest, first.Digest)
}

func TestOneFailureDoesNotStopAnUpdate(t *testing.T) {
	t.Parallel()
	w, c := start(t, "")
	repo := w.web.Repo("acme/skills", skills("broken", "fine", "gone", "same"))
	c.installWith(&v1.InstallRequest{Source: "acme/skills", All: true})
	c.install(w.web.File("/file/SKILL.md", []byte(document("file", "D."))), installed)
	c.upload("uploaded", "D.")
	w.web.Handle("/file/SKILL.md", http.NotFoundHandler())
	next := skills("same")
	next["skills/broken/SKILL.md"], next["skills/fine/SKILL.md"] = "---\nname: broken\n", document("fine", "Better.")
	repo.Commit("main", next)

	response := c.update(&v1.UpdateSkillsRequest{})
	var got []string
	for _, update := range response.Updates {
		got = append(got, update.Skill.Name+" "+update.Skill.Action.String())
	}
	for _, problem := range response.Problems {
		got = append(got, problem.Skill+" "+problem.Reason)
	}
	same(t, got, "fine INSTALL_ACTION_UPDATED", "same INSTALL_ACTION_UNCHANGED", "gone SKILL_NOT_FOUND", "broken INVALID_SKILL", "file SOURCE_NOT_FOUND")
	c.sees("broken", "file", "fine", "gone", "same", "uploaded")
	_, err := c.Skills.UpdateSkills(t.Context(), &v1.UpdateSkillsRequest{Skills: []string{"uploaded"}})
	refused(t, err, fault.InvalidSource, "uploaded")
}

func TestAnUpdateYieldsToWhatCameWhileItFetched(t *testing.T) {
	t.Parallel()
	w, c := start(t, "")
	w.web.Repo("acme/skills", skills("pdf")).Commit("stable", files{"skills/pdf/SKILL.md": document("pdf", "Stable.")})
	c.install("acme/skills", installed)
	for _, meanwhile := range []func() error{
		func() error { return c.tryInstall(&v1.InstallRequest{Source: "acme/skills#stable"}) },
		func() error { return c.tryRemove("pdf") },
	} {
		w.web.Intercept(func(http.ResponseWriter, *http.Request) bool {
			w.web.Intercept(nil)
			equal(t, meanwhile(), nil)
			return false
		})
		_, err := c.Skills.UpdateSkills(t.Context(), &v1.UpdateSkillsRequest{Skills: []string{"pdf"}})
		refused(t, err, fault.SkillNotFound, "during this call")
	}
	c.sees()
}

func TestAFailedInstallChangesNothing(t *testing.T) {
	t.Parallel()
	w, c := start(t, "tenants: {default: {storage: 1MiB, install: {"+anywhere+"}}}")
	taken := c.upload("taken", "Mine.")
	w.web.Repo("acme/clash", skills("fresh", "taken"))
	large := skills("fresh", "large")
	large["skills/large/data"] = strings.Repeat("x", 600<<10)
	repo := w.web.Repo("acme/large", large)
	c.install("acme/large@large", installed)
	large["skills/large/data"] += "more"
	repo.Commit("main", large)

	for want, request := range map[fault.Reason]*v1.InstallRequest{
		fault.NameTaken:       {Source: "acme/clash", Skills: []string{"fresh", "taken"}},
		fault.QuotaExceeded:   {Source: "acme/large", All: true},
		fault.SkillNotFound:   {Source: "acme/clash", Skills: []string{"fresh", "missing"}},
		fault.InvalidArgument: {Source: "acme/clash@fresh", Alias: "two\nlines"},
		fault.DigestMismatch:  {Source: "acme/clash@fresh", Digest: taken.Digest},
	} {
		refused(t, c.tryInstall(request), want)
		c.sees("large", "taken")
		equal(t, len(c.history("large")), 1)
		equal(t, c.collect(), 0)
	}
	check(t, c.tryRemove("large"))
	c.installWith(&v1.InstallRequest{Source: "acme/large", All: true})
}

func TestConcurrentInstalls(t *testing.T) {
	t.Parallel()
	const count = 6
	w, c := start(t, "")
	var (
		work    sync.WaitGroup
		results [count]error
	)
	for i := range count {
		w.web.Repo(fmt.Sprint("acme/r", i), skills("contested", fmt.Sprint("own", i)))
	}
	for i := range count {
		// Skills that are chosen by name install together or not at all.
		request := &v1.InstallRequest{Source: fmt.Sprint("acme/r", i), Skills: []string{"contested", fmt.Sprint("own", i)}}
		work.Go(func() { results[i] = c.tryInstall(request) })
		work.Go(func() { _, _ = c.Admin.CollectGarbage(t.Context(), &v1.CollectGarbageRequest{}) })
	}
	work.Wait()
	var winners []string
	for i, err := range results {
		if err != nil {
			refused(t, err, fault.NameTaken)
			continue
		}
		winners = append(winners, fmt.Sprint("own", i))
		equal(t, c.load("contested").Skill.Origin.Source, fmt.Sprint("github.com/acme/r", i))
	}
	equal(t, len(winners), 1)
	c.sees(append([]string{"contested"}, winners...)...)
	verified, err := c.Admin.VerifyStore(t.Context(), &v1.VerifyStoreRequest{})
	check(t, err)
	same(t, verified.Problems)
}

func TestSlowSourcesHoldUpTheirOwnTenantOnly(t *testing.T) {
	t.Parallel()
	const count = 12
	w, c := start(t, "tenants: {default: {install: {"+anywhere+"}}, acme: {install: {"+anywhere+"}}}")
	arrived, release := make(chan struct{}, count), make(chan struct{})
	slow := w.web.Handle("/slow/SKILL.md", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		arrived <- struct{}{}
		<-release
		fmt.Fprint(w, sourcetest.Skill("slow"))
	}))
	var work sync.WaitGroup
	defer work.Wait()
	defer close(release)
	for range count {
		work.Go(func() { equal(t, c.tryInstall(&v1.InstallRequest{Source: slow}), nil) })
	}
	for range 3 {
		<-arrived
	}
	w.member(t, "acme").install(w.web.File("/quick/SKILL.md", []byte(sourcetest.Skill("quick"))), installed)
	equal(t, len(arrived), 0)
}

func TestOldVersionsAreCollected(t *testing.T) {
	t.Parallel()
	_, c := start(t, "")
	oldest := c.upload("tool", "The oldest.")
	for i := range skillstore.MaxHistory {
		equal(t, c.collect(), 0)
		c.upload("tool", fmt.Sprint("Version ", i))
	}
	refused(t, c.tryLoad("tool", oldest.Digest), fault.VersionNotFound)
	equal(t, c.collect() >= oldest.SizeBytes, true)
	for _, digest := range c.history("tool") {
		says(t, c.read("tool", digest, "SKILL.md"), "Version")
	}
}
