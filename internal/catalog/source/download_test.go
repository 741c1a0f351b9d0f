package source_test

import (
	"archive/zip"
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/catalog/source"
	"github.com/skilld/skilld/internal/skill"
	"github.com/skilld/skilld/test/kit/sourcetest"
)

func TestDownloads(t *testing.T) {
	h := newHost(t)
	url := h.File("/notes/SKILL.md", []byte("Takes notes.\n"))
	found := choose(t, h.fetch(url))
	equal(t, "name", found.Name, "notes")
	equal(t, "origin", found.Origin, skill.Origin{Kind: skill.FromDownload, Source: "skills.example/notes/SKILL.md", URL: url})
	equal(t, "archive's name", choose(t, h.fetch(h.File("/flat.zip", sourcetest.Zip(t, files{"SKILL.md": "Flat.\n"})))).Name, "flat")

	snapshot := h.fetch(h.File("/littered.zip", sourcetest.Zip(t, files{
		`a\SKILL.md`: doc("a"), `a\scripts\run.sh`: "r", "__MACOSX/a/._SKILL.md": "x", "a/.DS_Store": "x", "a/._x": "x", "a/.git/config": "x",
	})))
	content, _ := contentOf(t, snapshot, choose(t, snapshot))
	equal(t, "files", content, files{"SKILL.md": doc("a"), "scripts/run.sh": "r"})
}

func TestBadDownloads(t *testing.T) {
	h := newHost(t)
	h.configure(func(options *source.Options) { options.MaxBytes = 64 << 10 })
	for _, pack := range []func(testing.TB, files) []byte{sourcetest.Zip, sourcetest.TarGz} {
		for _, name := range []string{"../x", `..\x`, "/x", `C:\x`, "SKILL.md/x"} {
			h.refused(h.File("/x.zip", pack(t, files{"SKILL.md": doc("a"), name: "x"})), fault.InvalidSource, "path")
		}
		h.refused(h.File("/x.zip", pack(t, files{"SKILL.md": doc("a"), "bomb": strings.Repeat("0", 1<<20)})), fault.TooLarge, "bytes")
		whole := pack(t, files{"SKILL.md": doc("a")})
		h.refused(h.File("/x.zip", whole[:len(whole)-5]), fault.InvalidSource, "damaged")
		h.refused(h.File("/x.zip", pack(t, files{"README.md": ""})), fault.SkillNotFound, "SKILL.md")
	}
	h.refused(h.File("/x.zip", make([]byte, 1<<20)), fault.TooLarge, "sent")
	h.refused(h.File("/x.zip", []byte("text")), fault.InvalidSource, "zip")
	h.refused(h.File("/SKILL.md", []byte("\n<!DOCTYPE html><p>Sign in")), fault.InvalidSource, "web page")
	h.refused(h.File("/SKILL.md", []byte("\ufeff<html><p>Sign in")), fault.InvalidSource, "web page")
	h.refused("https://skills.example/missing.zip?token=s3cret", fault.SourceNotFound, "missing.zip")
}

func TestWellKnownIndex(t *testing.T) {
	h := newHost(t)
	packed := sourcetest.TarGz(t, files{"SKILL.md": doc("packed"), "run": "r"})
	h.File("/cdn/packed.tgz", packed)
	h.index("", files{"plain": doc("plain")},
		indexEntry("packed", "archive", "https://other.example/cdn/packed.tgz", packed),
		indexEntry("swapped", "archive", "/cdn/packed.tgz", []byte("other")),
		indexEntry("local", "skill-md", "file:///etc/passwd", nil),
		indexEntry("../out", "archive", "/cdn/packed.tgz", packed),
		map[string]string{"name": "unsigned", "type": "archive", "url": "/cdn/packed.tgz"})

	snapshot := h.fetch("https://skills.example")
	reasons := map[string]fault.Reason{}
	for _, found := range snapshot.Skills() {
		reasons[found.Name] = fault.ReasonOf(found.Err)
	}
	equal(t, "skills", reasons, map[string]fault.Reason{
		"plain": "", "packed": "", "swapped": fault.DigestMismatch, "local": fault.InvalidSource, "unsigned": fault.InvalidSource,
	})
	equal(t, "warnings", len(snapshot.Warnings()), 1)
	content, _ := contentOf(t, snapshot, choose(t, snapshot, "packed"))
	equal(t, "files", content, files{"SKILL.md": doc("packed"), "run": "r"})

	equal(t, "a search result's id", choose(t, h.fetch("skills.example/plain")).Origin.Source, "skills.example")
	h.refused("skills.example/swapped", fault.DigestMismatch, "sha256:")
	h.refused("https://skills.example/team/repo", fault.SourceNotFound, "no git repository")
	h.allowOnly("skills.example")
	h.refused("skills.example/packed", fault.SourceNotAllowed, "other.example")
}

func TestOlderWellKnownIndex(t *testing.T) {
	h := newHost(t)
	const base = "/docs/.well-known/skills/"
	h.File("/docs/.well-known/agent-skills/index.json", []byte("<html>any path gives this page"))
	h.File(base+"index.json", []byte("\ufeff"+`{"skills":[{"name":"a","files":["SKILL.md","my notes/a.md"]},{"name":"b","files":["../a/SKILL.md"]}]}`))
	h.File(base+"a/SKILL.md", []byte(doc("a")))
	h.File(base+"a/my notes/a.md", []byte("n"))
	snapshot := h.fetch("https://skills.example/docs/")
	content, _ := contentOf(t, snapshot, choose(t, snapshot, "a"))
	equal(t, "files", content, files{"SKILL.md": doc("a"), "my notes/a.md": "n"})
	h.refused("https://skills.example/docs#@b", fault.InvalidSource, "..")
}

func TestZipWithNamesInALegacyCodePage(t *testing.T) {
	const gbk = "\xcb\xb5\xc3\xf7" // 说明
	h := newHost(t)
	h.refused(h.File("/x.zip", sourcetest.Zip(t, files{gbk + "/SKILL.md": doc("a")})), fault.InvalidSource, "legacy code page")
	snapshot := h.fetch(h.File("/x.zip", sourcetest.Zip(t, files{gbk + "/SKILL.md": doc("a"), "b/SKILL.md": doc("b"), "c": ""})))
	if !slices.ContainsFunc(snapshot.Warnings(), mentioning("legacy code page")) {
		t.Errorf("warnings %q", snapshot.Warnings())
	}

	var packed bytes.Buffer
	writer := zip.NewWriter(&packed)
	for _, name := range []string{"SKILL.md", gbk + ".md"} {
		field := binary.LittleEndian.AppendUint32([]byte{1}, crc32.ChecksumIEEE([]byte(name)))
		field = append(field, strings.ReplaceAll(name, gbk, "说明")...)
		file, err := writer.CreateHeader(&zip.FileHeader{Name: name, Extra: append([]byte{0x75, 0x70, byte(len(field)), 0}, field...)})
		must(t, err)
		_, err = io.WriteString(file, doc("a"))
		must(t, err)
	}
	must(t, writer.Close())
	snapshot = h.fetch(h.File("/x.zip", packed.Bytes()))
	content, _ := contentOf(t, snapshot, choose(t, snapshot))
	equal(t, "names that the zip also has in UTF-8", content, files{"SKILL.md": doc("a"), "说明.md": doc("a")})
}

func TestAPackOfSkillsSHInstallsThroughItsRedirect(t *testing.T) {
	const pack, www = "skills.sh/p/Ab3xY", "www." + sourcetest.SkillsSH
	h := newHost(t)
	for _, name := range []string{sourcetest.SkillsSH, www} {
		must(t, h.options.Guard.Hosts.Add(name, h.Hosts()[sourcetest.Host]))
	}
	h.access.NamesHost = func(host string) bool { return strings.HasSuffix(host, sourcetest.SkillsSH) }
	h.access.Allow = func(source string) error {
		if source != pack {
			return fault.New(fault.SourceNotAllowed, "%s is not allowed", source)
		}
		return nil
	}
	h.index("/p/Ab3xY", files{"a": doc("a"), "b": doc("b")})
	h.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
		if r.Host != www {
			http.Redirect(w, r, "https://"+www+r.URL.Path, http.StatusPermanentRedirect)
		}
		return r.Host != www
	})
	for _, text := range []string{pack + "@b", "https://www." + pack + "/#@b", pack + "/.well-known/agent-skills/b"} {
		found := choose(t, h.fetch(text))
		equal(t, text, []string{found.Name, found.Origin.Source}, []string{"b", pack})
	}
	h.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
		http.Redirect(w, r, "https://"+www+"/p/other/index.json", http.StatusPermanentRedirect)
		return true
	})
	h.refused("https://"+pack, fault.SourceNotAllowed, "skills.sh/p/other")
}
