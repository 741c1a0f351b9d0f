// Package companion owns the finding of what a skill names outside its own
// folder: a shared script, a sibling skill's module, a file of its plugin.
//
// It goes by patterns in text and runs nothing. A path counts only if the source
// has it, so a misreading mostly finds nothing.
package companion

import (
	"context"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/skilld/skilld/internal/plumbing/textfile"
	"github.com/skilld/skilld/internal/skill"
)

// Kind says what a source has at a path.
type Kind int

// The kinds of thing at a path.
const (
	Nothing Kind = iota
	File
	Folder
)

// maxNamed bounds each list that a finder keeps.
const maxNamed = 4096

// finder gathers what one skill names. Paths start at the source's top, which is ".".
type finder struct {
	dir  string
	stat func(name string) Kind

	seen  map[string]bool
	fresh []string
	// plugins are the folders that $CLAUDE_PLUGIN_ROOT may mean, the likeliest first.
	plugins []string

	// constants are the variables that one file sets for others.
	constants map[string][]string

	importRoots []string
	imports     map[string]bool
	// npmImports has the packages that JavaScript files import.
	npmImports map[string]bool

	// plugin is the folder under which a path from $CLAUDE_PLUGIN_ROOT was found.
	plugin string
	// pathInPlugin is where such a path puts the skill, if the source lacks that plugin's folder.
	pathInPlugin string
	// beyond is the first path in the skill's code that leads above the source's top.
	beyond string
}

// newFinder returns a finder for the skill in the folder dir.
func newFinder(dir string, stat func(name string) Kind) *finder {
	f := &finder{dir: dir, stat: stat, seen: map[string]bool{}, imports: map[string]bool{}, constants: map[string][]string{}}
	f.npmImports = map[string]bool{}
	folders := append([]string{dir}, above(dir)...)
	for _, isRoot := range []func(string) bool{
		func(folder string) bool { return stat(path.Join(folder, ".claude-plugin/plugin.json")) == File },
		func(folder string) bool { return folder != dir && within(dir, path.Join(folder, "skills")) },
		func(string) bool { return true },
	} {
		for _, folder := range folders {
			if isRoot(folder) && !slices.Contains(f.plugins, folder) {
				f.plugins = append(f.plugins, folder)
			}
		}
	}
	return f
}

// pluginRoot returns the folder that $CLAUDE_PLUGIN_ROOT means.
func (f *finder) pluginRoot() string {
	if f.plugin != "" {
		return f.plugin
	}
	return f.plugins[0]
}

type language int

const (
	unread language = iota
	document
	python
	javaScript
	otherCode
)

var (
	// forPeople matches what describes a repository, and links all over it.
	forPeople = lazyPattern(`(?i)^(readme|changelog|contributing|license)`)
	// unreadFolders hold code that no run of the skill starts, or that is not its author's.
	unreadFolders = []string{"tests", "test", "__tests__", "evals", "node_modules", "site-packages", ".venv"}
)

func (f *finder) languageOf(name string) language {
	for folder := path.Dir(name); !within(f.dir, folder) && path.Dir(folder) != folder; folder = path.Dir(folder) {
		if slices.Contains(unreadFolders, path.Base(folder)) {
			return unread
		}
	}
	switch strings.ToLower(path.Ext(name)) {
	case ".md":
		// Following a companion's links too would gather a whole repository's documents.
		if within(name, f.dir) && !forPeople().MatchString(path.Base(name)) {
			return document
		}
	case ".py":
		return python
	case ".js", ".mjs", ".cjs", ".jsx", ".ts", ".mts", ".cts", ".tsx":
		return javaScript
	case ".sh", ".bash", ".zsh", ".rb", ".pl", "":
		return otherCode
	}
	return unread
}

// scan reads one file of the skill, or a companion.
func (f *finder) scan(ctx context.Context, name, text string) {
	text = string(textfile.Decode([]byte(text)))
	in := f.languageOf(name)
	if path.Ext(name) == "" {
		switch shebang, _, _ := strings.Cut(text, "\n"); {
		case !strings.HasPrefix(shebang, "#!"):
			return
		case strings.Contains(shebang, "python"):
			in = python
		case strings.Contains(shebang, "node"):
			in = javaScript
		}
	}
	instructions := path.Dir(name) == f.dir && skill.IsFile(name)
	addsRoots := in == python && strings.Contains(text, "sys.path")
	folders := map[string]use{}
	for found, how := range f.pathsIn(ctx, name, text, in) {
		if f.stat(found) == File {
			f.want(found)
		} else {
			folders[found] = max(folders[found], how)
		}
	}
	for _, folder := range slices.Sorted(maps.Keys(folders)) {
		if addsRoots {
			f.addImportRoot(folder)
		}
		switch how := folders[folder]; {
		// A document that links to a folder is mostly pointing at further reading.
		case in == document && (!instructions || f.stat(path.Join(folder, skill.FileName)) == File):
		// Nearly every script names its own folder, as a start for other paths.
		case how == searched, how == named && !within(name, folder):
			f.want(folder)
		}
	}
	f.scanInstalledPaths(text, addsRoots)
	if in == javaScript {
		f.scanPackageImports(text)
	}
	switch {
	case instructions:
		f.scanCommands(text)
	case in == python:
		f.scanImports(name, text)
	case in == javaScript && !within(name, f.dir):
		// It says whether the file is a module.
		f.wantNearest(above(name), "package.json")
	}
}

// take returns the files and folders that were found since the last call.
func (f *finder) take(ctx context.Context) []string {
	f.resolveImports(ctx)
	fresh := f.fresh
	f.fresh = nil
	return fresh
}

// want never takes a folder above the skill: code names those only as a start for other paths.
func (f *finder) want(name string) {
	if !f.seen[name] && len(f.seen) < maxNamed && !within(name, f.dir) && !within(f.dir, name) && f.stat(name) != Nothing {
		f.seen[name], f.fresh = true, append(f.fresh, name)
	}
}

func (f *finder) wantNearest(folders []string, name string) {
	for _, folder := range folders {
		if found := path.Join(folder, name); f.stat(found) == File {
			f.want(found)
			return
		}
	}
}

var (
	// installedPath allows for a category, as in /mnt/skills/user/NAME.
	installedPath = lazyPattern(`skills/((?:examples|organization|private|public|user)/)?([\pL\pN_@./-]*[\pL\pN_])`)
	// command lets any placeholder, such as <plugin> or {baseDir}, stand before the script's path.
	command = lazyPattern(`\b(?:python3?|node|bash|sh|source|tsx|bun|run) +["']?(?:[$<{][{\w-]+[>}]?"?/)?` +
		`([\pL\pN_.][\pL\pN_@./-]*\.\w+)|\x60(scripts/[\pL\pN_@./-]*\.\w+)`)
)

// scanInstalledPaths finds a sibling by where agents install it, as in ~/.claude/skills/NAME/FILE.
// With addsRoots, a folder there may be one that the file imports from.
func (f *finder) scanInstalledPaths(text string, addsRoots bool) {
	for _, match := range installedPath().FindAllStringSubmatch(skill.JoinInstalledPaths(text), maxNamed) {
		name := path.Join(path.Dir(f.dir), match[2])
		if f.stat(name) == Nothing {
			name = path.Join(path.Dir(f.dir), match[1]+match[2])
		}
		switch kind := f.stat(name); {
		case kind == File:
			f.want(name)
		case kind == Folder && addsRoots:
			f.addImportRoot(name)
		}
	}
}

// scanCommands finds the scripts that instructions start from the top of their plugin or repository.
func (f *finder) scanCommands(text string) {
	for line := range strings.Lines(text) {
		if !containsAny(line, ".py", ".sh", "js", ".ts") {
			continue
		}
		for _, match := range command().FindAllStringSubmatch(line, -1) {
			name := match[1] + match[2]
			if !strings.Contains(name, "/") && f.stat(path.Join(f.dir, name)) == Nothing {
				name = "scripts/" + name
			}
			if f.languageOf(name) > document {
				f.wantNearest(append([]string{f.dir}, f.plugins...), name)
			}
		}
	}
}

// above returns the folders that hold a path, the nearest first.
func above(name string) (folders []string) {
	for name != "." && !isBeyond(name) {
		name = path.Dir(name)
		folders = append(folders, name)
	}
	return folders
}

func containsAny(text string, parts ...string) bool {
	return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(text, part) })
}

func isBeyond(name string) bool { return name == ".." || strings.HasPrefix(name, "../") }

func within(name, dir string) bool {
	return dir == "." && !isBeyond(name) || name == dir || strings.HasPrefix(name, dir+"/")
}

// lazyPattern keeps the compiling out of each start of skillctl.
func lazyPattern(text string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(text) })
}
