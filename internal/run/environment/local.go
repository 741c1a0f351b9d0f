package environment

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/run/needs"
	"github.com/skilld/skilld/internal/skill"
)

const (
	// These bound the folders that one skill names as packages, and each one's files.
	maxLocalPackages = 16
	maxLocalBytes    = 8 << 20
	// localDir is where jobs/install.py copies them, since a package's build writes in its folder.
	localDir = "/tmp/local"
)

// localPackage is a Python package whose source is among a skill's files or companions.
type localPackage struct {
	// Files is the digest of those files, and folder is where a run has them.
	Files  filetree.Hash
	folder string
}

// uvSources is the table tool.uv.sources. It names the packages that come from a path, a repository
// or another index. A stranger may hold those names in the daemon's index.
type uvSources map[string]any

// addSourced is addPython for a file that may have sources.
func (r *reader) addSourced(list *[]pythonRequirement, file, line string, sources uvSources) {
	requirement, _ := parsePython(line)
	for name, source := range sources {
		if needs.PythonName(name) != requirement.Name {
			continue
		}
		table, _ := source.(map[string]any)
		relative, _ := table["path"].(string)
		if relative != "" && !r.forTests {
			r.reserved[requirement.Name] = true
		}
		var why string
		if requirement.Local, why = r.findLocal(file, relative); why != "" {
			r.warn("%s: %.100q is left out: %s", file, line, why)
		} else if r.admit() {
			*list = append(*list, requirement)
		}
		return
	}
	r.addPython(list, file, line)
}

// findLocal returns the package at a path from a file, or says why there is none.
func (r *reader) findLocal(file, relative string) (_ localPackage, why string) {
	if relative == "" || path.IsAbs(relative) || r.forTests {
		return localPackage{}, notFromIndex
	}
	folder := path.Join(path.Dir(r.layout.File(file)), relative)
	found, known := r.local[folder]
	if !known {
		if len(r.local) == maxLocalPackages {
			return localPackage{}, fmt.Sprintf("the skill names more than %d folders as packages", maxLocalPackages)
		}
		var files filetree.Manifest
		isPackage := false
		eachLocalFile(r.tree.Manifest, r.layout, folder, func(name string, entry filetree.Entry) {
			isPackage = isPackage || name == "pyproject.toml" || name == "setup.py"
			files = append(files, filetree.Entry{Path: name, Size: entry.Size, Hash: entry.Hash})
		})
		if isPackage && files.Bytes() <= maxLocalBytes {
			found = localPackage{files.Digest(), folder}
		}
		r.local[folder] = found
	}
	if found.Files.IsZero() {
		return found, fmt.Sprintf("the skill came with no package of at most %d MiB at %.100q", maxLocalBytes>>20, relative)
	}
	return found, ""
}

// eachLocalFile visits the files that a run has beneath a folder, by their paths from there.
func eachLocalFile(files filetree.Manifest, layout skill.Layout, folder string, visit func(string, filetree.Entry)) {
	for _, entry := range files {
		if name, beneath := strings.CutPrefix(layout.File(entry.Path), folder+"/"); beneath && entry.Kind == filetree.File {
			visit(name, entry)
		}
	}
}

// readLocal returns the files of the local packages that the job wants, as an installer gets them.
func (j *job) readLocal(tree filetree.Tree) (files map[string]string, err error) {
	files = map[string]string{}
	for _, requirement := range j.wanted.Python {
		if !requirement.isLocal() {
			continue
		}
		eachLocalFile(tree.Manifest, j.layout, requirement.Local.folder, func(name string, entry filetree.Entry) {
			name = path.Join(path.Base(localDir), requirement.Local.Files.Hex(), name)
			if _, read := files[name]; err == nil && !read {
				var content []byte
				content, err = tree.ReadFile(entry.Path, maxLocalBytes)
				files[name] = string(content)
			}
		})
	}
	return files, err
}

func (p pythonRequirement) isLocal() bool { return !p.Local.Files.IsZero() }

// lacksLocal reports whether a need is for a package that the skill takes from a path, and did not come with.
func (r *requirements) lacksLocal(need needs.Need) bool {
	for name := range r.reserved {
		if p := (needs.Package{Ecosystem: needs.Python, Requirement: name}); p.Provides(need) && !r.names(p) {
			return true
		}
	}
	return false
}

// unbuiltFolders returns the job's own folders, less those whose package was built: its sources would hide it.
func (j *job) unbuiltFolders(left []leftOut) []string {
	return slices.DeleteFunc(slices.Clone(j.ownFolders), func(folder string) bool {
		return slices.ContainsFunc(j.wanted.Python, func(p pythonRequirement) bool {
			failed := slices.ContainsFunc(left, func(l leftOut) bool { return l.Name == p.Name })
			return p.isLocal() && !failed && strings.HasPrefix(j.layout.File(folder)+"/", p.Local.folder+"/")
		})
	})
}

// localLine is the requirement of a local package, for an installer.
func (p pythonRequirement) localLine() string {
	extras, _ := p.split()
	line := p.Name + extras + " @ file://" + path.Join(localDir, p.Local.Files.Hex())
	if _, marker, has := strings.Cut(p.Rest, ";"); has {
		line += " ;" + marker
	}
	return line
}
