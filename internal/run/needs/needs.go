// Package needs owns the one list of what a skill needs: the interpreters,
// modules and programs that its files use, and the packages that would provide
// them. Builds, the choice of an image, `doctor` and a failed run all read it.
//
// It goes by patterns in text and runs nothing, so it can both miss a need and
// imagine one.
package needs

import (
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/plumbing/textfile"
	"github.com/skilld/skilld/internal/run/script"
	"github.com/skilld/skilld/internal/skill"
)

const (
	// MaxNeeds bounds a list.
	MaxNeeds     = 500
	maxFileBytes = 1 << 20
	maxScanBytes = 32 << 20
	// maxFollowed bounds the files that are read for one command.
	maxFollowed   = 8
	maxSubmodules = 200
	maxCalls      = 2000
)

// Kind is a kind of need. Its values are those of the API.
type Kind string

// The kinds of need.
const (
	Interpreter  Kind = "interpreter"
	PythonModule Kind = "python module"
	NodeModule   Kind = "node module"
	Program      Kind = "program"
	Host         Kind = "host"
	Variable     Kind = "variable"
)

// Need is something that a skill appears to use.
type Need struct {
	Kind Kind
	Name string
	// Path is the first file that cannot do without it, or else that mentions it.
	Path string
	// Optional means that only documents mention it, or only code that is
	// reached under a condition or that handles its absence.
	Optional bool
}

// List is what some code needs. It does not change once made.
type List struct {
	Needs []Need
	// Instructed holds the packages that the author says to install, as written.
	Instructed []Package
	// Partial means that a limit kept some of the code from being read.
	Partial bool
	// Distant holds imports of the skill's own modules that Python would not find by itself.
	Distant []Distant
	// Submodules holds the imports of a part of a package, such as "langchain.chains",
	// that the code cannot do without. A package's newer version may have dropped one.
	Submodules []Need
	// Members holds each `from a.b import name` that the code cannot do without, as "a.b.name".
	Members []Need
	// NodeImports holds the static imports of packages in JavaScript. A newer version may lack a path or a name.
	NodeImports []NodeImport
	// Candidates holds words that may name a program, such as the first of a list. Scripts often
	// pass a command line through a function of their own, but most such words are no programs.
	Candidates []string
	// AuthorsPaths holds, for a few files, the first path that they name on their author's disk.
	AuthorsPaths []AuthorsPath
	// HomePaths holds a few of the paths in the home folder that the scripts name, those of files first.
	HomePaths []AuthorsPath
	// Obstacles holds what stops a script in any environment.
	Obstacles []Obstacle
	// interpreters has the interpreter of each script that Python, Node and bash do not run.
	interpreters map[string]string
	calls        map[call]bool
	// installable is what Installable returns.
	installable []Need
	// testers has the files that start pytest, and "" for a command that does.
	testers []string
}

// call is a file's use of a program.
type call struct{ file, program string }

// Calls reports whether a file calls a program, or looks for it.
func (l *List) Calls(file, program string) bool { return l.calls[call{file, program}] }

// Distant is a file's import of a module that lies in another folder of the skill.
// Its author starts it from there, or has that folder on PYTHONPATH.
type Distant struct{ File, Module, Folder string }

// AuthorsPath is a path in a file's code, such as /Users/ann/notes, that only its author's machine has.
type AuthorsPath struct{ File, Path string }

// Has reports whether the list has a need.
func (l *List) Has(kind Kind, name string) bool { return l.index(kind, name) >= 0 }

// Installable returns the needs that are reason enough to install their well-known packages.
func (l *List) Installable() []Need { return l.installable }

// Interprets reports whether one of the rarer interpreters, such as pwsh, is the one that runs a script.
func (l *List) Interprets(interpreter, file string) bool { return l.interpreters[file] == interpreter }

// RunsTests reports whether any of the code starts pytest.
func (l *List) RunsTests() bool { return len(l.testers) > 0 }

// FileRunsTests reports whether one file starts pytest.
func (l *List) FileRunsTests(file string) bool { return slices.Contains(l.testers, file) }

// CodeUses reports whether code, and not only a document, imports or calls what a package provides.
func (l *List) CodeUses(p Package) bool {
	return slices.ContainsFunc(l.Needs, func(need Need) bool { return !need.InDocument() && p.Provides(need) })
}

// PackageFor returns the package that the author or the table names for a need.
func (l *List) PackageFor(need Need) (Package, bool) {
	if i := slices.IndexFunc(l.Instructed, func(p Package) bool { return p.Provides(need) }); i >= 0 {
		return l.Instructed[i], true
	}
	return WellKnown(need)
}

// IsModule reports whether a need is imported, by Python or by Node.
func (n Need) IsModule() bool { return n.Kind == PythonModule || n.Kind == NodeModule }

// InDocument reports whether only documents mention a need.
func (n Need) InDocument() bool { return strings.EqualFold(path.Ext(n.Path), ".md") }

// InReference reports whether only documents other than the instructions mention a need.
func (n Need) InReference() bool { return n.InDocument() && !skill.IsFile(n.Path) }

func (l *List) index(kind Kind, name string) int {
	return slices.IndexFunc(l.Needs, func(need Need) bool { return need.Kind == kind && need.Name == name })
}

// scanner gathers a list, one file at a time.
type scanner struct {
	List
	// file is being read, and inDocument says that it is prose, which never runs.
	file       string
	inDocument bool
	// setsPath means that the file changes sys.path, and so finds its own imports.
	setsPath bool
	// mentioned holds the packages of install lines outside the instructions.
	mentioned []Package
	// modernLoads has the packages that have become ES modules, with how often the code loads each as one.
	modernLoads map[string]int
	// started holds the words of commands that may name a file of code.
	started []string

	// modules has the skill's Python files and their folders, by path and by
	// last element. programs has its files' names and its shell functions.
	modules, programs map[string]bool
	// folders has the folders that hold each of those modules, by its last element.
	folders map[string][]string
}

func newScanner(own filetree.Manifest) *scanner {
	s := &scanner{modules: map[string]bool{}, programs: map[string]bool{}, folders: map[string][]string{}}
	s.interpreters, s.modernLoads, s.calls = map[string]string{}, map[string]int{}, map[call]bool{}
	for _, entry := range own {
		s.programs[path.Base(entry.Path)] = s.programs[path.Base(entry.Path)] || entry.Kind != filetree.Dir
		if module, ok := strings.CutSuffix(entry.Path, ".py"); ok {
			for ; module != "." && !s.modules["/"+module]; module = path.Dir(module) {
				s.folders[path.Base(module)] = append(s.folders[path.Base(module)], path.Dir(module))
				s.modules["/"+module], s.modules[path.Base(module)] = true, true
			}
		}
	}
	return s
}

// OfSkill reads a skill's scripts and documents.
func OfSkill(tree filetree.Tree) (*List, error) {
	scripts, err := script.List(tree)
	if err != nil {
		return nil, err
	}
	var libraries, documents []string
	for _, entry := range tree.Manifest {
		switch {
		case entry.Kind != filetree.File || vendored.MatchString(entry.Path):
		case path.Base(entry.Path) == "__init__.py":
			libraries = append(libraries, entry.Path)
		case strings.EqualFold(path.Ext(entry.Path), ".md"):
			documents = append(documents, entry.Path)
		}
	}
	// The instructions go first, so that what they mention is known by their name.
	instructions, _ := skill.FindFile(tree.Manifest)
	if i := slices.Index(documents, instructions.Path); i > 0 {
		documents[0], documents[i] = documents[i], documents[0]
	}
	s, left := newScanner(tree.Manifest), maxScanBytes
	for i, name := range slices.Concat(slices.DeleteFunc(append(scripts, libraries...), IsAside), documents) {
		text, err := ReadText(tree, name, maxFileBytes)
		if err != nil {
			return nil, err
		}
		if left -= len(text); left < 0 && i > 0 {
			s.Partial = true
			break
		}
		s.file, s.inDocument = name, slices.Contains(documents, name)
		if s.inDocument {
			s.scanDocument(text, name == instructions.Path)
		} else if !isTest(name, text) {
			s.scanFile(text)
		}
	}
	for _, name := range script.BatchFiles(tree.Manifest) {
		if !IsAside(name) {
			s.addObstacle(Obstacle{File: name, Why: script.BatchAdvice})
		}
	}
	return s.finish(), nil
}

// OfCommand reads a command line, with the code that it holds and the files of
// code that it starts. read returns the text of a file of the working folder.
func OfCommand(argv []string, read func(name string) (string, bool)) *List {
	s := newScanner(nil)
	s.scanCommand(argv, "", false)
	for i, followed := 0, 0; i < len(s.started) && followed < maxFollowed; i++ {
		if text, ok := read(s.started[i]); ok {
			s.file, followed = s.started[i], followed+1
			s.scanFile(text)
		}
	}
	return s.finish()
}

func (s *scanner) scanFile(text string) {
	interpreter := script.Interpreter(s.file, []byte(text[:min(len(text), script.HeadBytes)]))
	s.add(Interpreter, interpreter, false)
	if !slices.Contains([]string{script.Python, script.Node, script.TypeScript, "bash", "sh"}, interpreter) {
		s.interpreters[s.file] = strings.Clone(interpreter)
	}
	s.scanCode(interpreter, text, false)
	if interpreter == script.Node {
		s.scanNodeImports(text)
	}
	s.scanProgramNames(text)
	s.mentioned = append(s.mentioned, installsIn(text)...)
	s.scanPaths(text)
	if why := script.MadeForAnother(interpreter, text); why != "" {
		s.addObstacle(Obstacle{File: s.file, Why: why})
	}
}

func (s *scanner) scanCode(interpreter, text string, optional bool) {
	switch interpreter {
	case script.Python:
		s.scanPython(text, optional)
	case script.Node, script.TypeScript:
		s.scanNode(text, optional)
	case "bash", "sh", "zsh":
		s.scanShell(text, optional)
	}
}

var (
	plainName = regexp.MustCompile(`^[\w@][\w@.:/+-]{0,127}$`)
	vendored  = regexp.MustCompile(`(^|/)(node_modules|site-packages|\.venv|assets|templates)/`)
)

// add notes something that the file uses.
func (s *scanner) add(kind Kind, name string, optional bool) {
	s.noteUnusable(s.seek(kind, name, optional))
}

// seek notes something that the file only looks for.
func (s *scanner) seek(kind Kind, name string, optional bool) Need {
	need := Need{Kind: kind, Name: strings.Clone(name), Path: s.file, Optional: optional || s.inDocument}
	if kind == Program && !s.inDocument && plainName.MatchString(name) && len(s.calls) < maxCalls {
		s.calls[call{s.file, need.Name}] = true
	}
	if name == "pytest" && !s.inDocument && !slices.Contains(s.testers, s.file) {
		s.testers = append(s.testers, s.file)
	}
	switch i := s.index(kind, name); {
	case !plainName.MatchString(name):
	case i >= 0:
		if s.Needs[i].Optional && !need.Optional {
			s.Needs[i] = need
		}
	case len(s.Needs) < MaxNeeds:
		s.Needs = append(s.Needs, need)
	default:
		s.Partial = true
	}
	return need
}

func (s *scanner) finish() *List {
	s.Needs = slices.DeleteFunc(s.Needs, func(need Need) bool { return need.Kind == Program && s.programs[need.Name] })
	s.Obstacles = slices.DeleteFunc(s.Obstacles, func(o Obstacle) bool { return s.programs[o.Program] })
	s.HomePaths = filesFirst(s.HomePaths)
	s.Instructed = append(s.olderSeries(), s.Instructed...) // the first to name a package decides
	// Reference pages and error messages name many packages. Those count that the code uses.
	for _, mentioned := range s.mentioned {
		if s.CodeUses(mentioned) {
			s.instruct(mentioned)
		}
	}
	for _, need := range s.Needs {
		if isInstallable(need) {
			s.installable = append(s.installable, need)
		}
	}
	list := s.List // a copy, so that the scanner's tables can go
	return &list
}

var (
	testFile      = regexp.MustCompile(`(^|/)(test_[^/]*|conftest)\.py$|[._](test|spec)\.\w+$|(^|/)__tests__/`)
	testFramework = regexp.MustCompile(`(?m)^(import|from) (unittest|pytest)\b|["'](vitest|(node|bun):test|@jest/globals)["']`)
)

// isTest tells tests that lie among a skill's scripts from scripts that test something else.
func isTest(name, text string) bool {
	return testFile.MatchString(name) && testFramework.MatchString(text)
}

// IsAside reports whether a file is a sample or a test, whose needs are not the skill's.
func IsAside(name string) bool {
	for part := range strings.SplitSeq(strings.ToLower(path.Dir(name)), "/") {
		switch part {
		case "example", "examples", "reference", "references", "docs", "evals", "test", "tests", "fixtures":
			return true
		}
	}
	return false
}

// ReadText returns the start of a file as UTF-8 with plain line ends.
func ReadText(tree filetree.Tree, name string, limit int64) (string, error) {
	data, err := tree.ReadFile(name, limit)
	if err != nil {
		return "", err
	}
	return textfile.Normalize(data), nil
}
