package manual

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/skilld/skilld/test/kit/expect"
)

var (
	codeSpan     = regexp.MustCompile("`[^`\n]*`")
	linkTarget   = regexp.MustCompile(`\]\(([^)\s]+)\)`)
	headingText  = regexp.MustCompile(`(?m)^#+ (.*)$`)
	notInAnchors = regexp.MustCompile(`[^\pL\pN _-]`)
)

// anchorsOf names a page's headings as GitHub does.
func anchorsOf(page string) (anchors []string) {
	prose := fencedBlock.ReplaceAllString(page, "")
	for _, heading := range headingText.FindAllStringSubmatch(prose, -1) {
		words := notInAnchors.ReplaceAllString(strings.ToLower(heading[1]), "")
		anchors = append(anchors, strings.ReplaceAll(words, " ", "-"))
	}
	return anchors
}

// resolves reports whether a relative link on a page leads to a file, and to a heading if it names one.
func resolves(tree fs.FS, page, link string) bool {
	file, anchor, _ := strings.Cut(link, "#")
	target := page
	if file != "" {
		target = path.Join(path.Dir(page), file)
	}
	if anchor == "" {
		_, err := fs.Stat(tree, target)
		return err == nil
	}
	text, err := fs.ReadFile(tree, target)
	return err == nil && slices.Contains(anchorsOf(string(text)), anchor)
}

// brokenLinks returns the relative links that lead nowhere, of all Markdown files but tests' data and build output.
func brokenLinks(t *testing.T, tree fs.FS) (broken []string) {
	skipped := []string{".git", ".tools", "dist", "node_modules", "testdata"}
	expect.NoError(t, fs.WalkDir(tree, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && slices.Contains(skipped, entry.Name()):
			return fs.SkipDir
		case path.Ext(name) != ".md":
			return nil
		}
		page, err := fs.ReadFile(tree, name)
		prose := codeSpan.ReplaceAllString(fencedBlock.ReplaceAllString(string(page), ""), "")
		for _, link := range linkTarget.FindAllStringSubmatch(prose, -1) {
			if !strings.Contains(link[1], "://") && !resolves(tree, name, link[1]) {
				broken = append(broken, name+": "+link[1])
			}
		}
		return err
	}))
	return broken
}

func TestEveryLinkResolves(t *testing.T) {
	for _, link := range brokenLinks(t, os.DirFS(checkout)) {
		t.Errorf("%s leads nowhere", link)
	}
}

func TestBrokenLinksAreFound(t *testing.T) {
	broken := brokenLinks(t, fstest.MapFS{
		"a.md":      {Data: []byte("[1](docs/b.md#the-cli) [2](docs) [3](c.md) [4](docs/b.md#comment) `[5](d.md)`")},
		"docs/b.md": {Data: []byte("# The `CLI`?\n```sh\n# comment\n```\n[6](#the-cli) [7](../a.md) [8](#gone)")},
	})
	want := []string{"a.md: c.md", "a.md: docs/b.md#comment", "docs/b.md: #gone"}
	if !slices.Equal(broken, want) {
		t.Errorf("got %q, want %q", broken, want)
	}
}
