package environment

import (
	"cmp"
	_ "embed"
	"encoding/json"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/run/needs"
	"github.com/skilld/skilld/internal/sandbox"
)

// jobDir holds the files that skilld writes for an installer.
const jobDir = sandbox.SkillsDir + "/skilld"

var (
	//go:embed jobs/install.py
	installPython string
	//go:embed jobs/install.cjs
	installNPM string
	//go:embed jobs/npm.sh
	npmWrapper string
)

// ecosystem is one kind of package that a job needs, and how to get it.
type ecosystem struct {
	name        needs.Ecosystem
	title, tool string
	canInstall  func(image *inventory) bool
	// lacking names the packages of which the image has no version.
	lacking func(*job) []string
	// anyVersion reports whether no requirement asks for a version or an extra.
	anyVersion func(*job) bool
	drop       func(*requirements)
	install    func(*job) sandbox.Job
	// owns says which of the installer's files belong in the layer.
	owns func(name string) bool
	// installed lists the packages among those files.
	installed func(layer filetree.Tree) []string
}

func inNodeModules(name string) bool {
	return name == "node_modules" || strings.HasPrefix(name, "node_modules/")
}

var pythonEcosystem = ecosystem{
	name: needs.Python, title: "Python", tool: "uv or pip",
	canInstall: func(image *inventory) bool {
		return image.python != "" && (image.lists(needs.Program, "uv") || image.lists(needs.PythonModule, "pip"))
	},
	lacking: func(j *job) (names []string) {
		for _, requirement := range j.wanted.Python {
			if !j.has.lists(pythonPackage, requirement.Name) {
				names = append(names, requirement.Name)
			}
		}
		return names
	},
	anyVersion: func(j *job) bool {
		return !slices.ContainsFunc(j.wanted.Python, func(r pythonRequirement) bool { return r.Rest != "" || r.isLocal() })
	},
	drop:    func(r *requirements) { r.Python, r.Constraints, r.Imports = nil, nil, nil },
	install: (*job).installPython, installed: installedPython,
	owns: func(name string) bool { return !inNodeModules(name) },
}

var npmEcosystem = ecosystem{
	name: needs.NPM, title: "Node", tool: "npm",
	canInstall: func(image *inventory) bool { return image.node != "" && image.lists(needs.Program, "npm") },
	lacking: func(j *job) []string {
		inImage := func(name string) bool { return j.has.lists(needs.NodeModule, name) }
		return slices.DeleteFunc(slices.Sorted(maps.Keys(j.wanted.NPM)), inImage)
	},
	anyVersion: func(j *job) bool {
		wanted := slices.Collect(maps.Values(j.wanted.NPM))
		return !slices.ContainsFunc(wanted, func(r npmRequirement) bool { return r.Versions != "*" })
	},
	drop:    func(r *requirements) { r.NPM = nil },
	install: (*job).installNPM, installed: installedNPM, owns: inNodeModules,
}

func (j *job) ecosystems() (kinds []*ecosystem) {
	if len(j.wanted.Python) > 0 {
		kinds = append(kinds, &pythonEcosystem)
	}
	if len(j.wanted.NPM) > 0 {
		kinds = append(kinds, &npmEcosystem)
	}
	return kinds
}

// installRequest is what the programs in jobs/ read, in order of priority: granted, declared, inferred.
type installRequest struct {
	Requirements []installItem     `json:"requirements"`
	Constraints  []string          `json:"constraints"`
	Overrides    map[string]string `json:"overrides,omitempty"`
	// Imports are tried once all is installed. Retired has the packages for modules that Python once came with.
	Imports []string          `json:"imports,omitempty"`
	Retired map[string]string `json:"retired,omitempty"`
}

type installItem struct {
	Name     string `json:"name"`
	Line     string `json:"line"`
	Instead  string `json:"instead,omitempty"`
	Granted  bool   `json:"granted,omitempty"`
	Optional bool   `json:"optional,omitempty"`
}

// installJob runs the file that argv ends in, which is one of files.
func installJob(request installRequest, files map[string]string, argv ...string) sandbox.Job {
	encoded, _ := json.Marshal(request) // strings and booleans always encode
	files["request.json"] = string(encoded)
	return sandbox.Job{Argv: argv, SkillDir: jobDir, Skill: filetree.FromMap(files)}
}

func (j *job) installPython() sandbox.Job {
	hashes := !slices.ContainsFunc(j.wanted.Python, func(r pythonRequirement) bool { return r.Hashes == "" })
	request := installRequest{Constraints: pythonLines(j.wanted.Constraints, false)}
	request.Imports, request.Retired = j.wanted.Imports, needs.RetiredModules()
	for i, line := range pythonLines(j.wanted.Python, hashes) {
		r := j.wanted.Python[i]
		request.Requirements = append(request.Requirements,
			installItem{Name: r.Name, Line: line, Instead: r.Instead, Granted: r.Origin == granted})
	}
	files := map[string]string{"install.py": installPython, "imports.py": tryImports}
	maps.Copy(files, j.localFiles)
	install := installJob(request, files, "python3", jobDir+"/install.py", sandbox.DependenciesDir)
	// Variables, unlike options, suit every version of pip and reach the pip that builds a source package.
	install.Env = []string{
		"PIP_CONFIG_FILE=/dev/null", "PIP_EXTRA_INDEX_URL=", "PIP_NO_INPUT=1", "PIP_NO_COLOR=1", "PIP_PROGRESS_BAR=off",
		"PIP_BREAK_SYSTEM_PACKAGES=1",
	}
	return install
}

var distInfo = regexp.MustCompile(`^(?:lib\w*/[\w.]+/site-packages|python)/([\w.]{1,100})-([\w.+!]{1,100})\.dist-info/METADATA$`)

func installedPython(layer filetree.Tree) (packages []string) {
	for _, entry := range layer.Manifest {
		if found := distInfo.FindStringSubmatch(entry.Path); found != nil {
			packages = append(packages, needs.PythonName(found[1])+"=="+found[2])
		}
	}
	return packages
}

func (j *job) installNPM() sandbox.Job {
	request := installRequest{Overrides: j.wanted.Overrides}
	for _, name := range slices.SortedFunc(maps.Keys(j.wanted.NPM), func(a, b string) int {
		return cmp.Or(cmp.Compare(j.wanted.NPM[a].Origin, j.wanted.NPM[b].Origin), cmp.Compare(a, b))
	}) {
		r := j.wanted.NPM[name]
		request.Requirements = append(request.Requirements,
			installItem{Name: name, Line: r.Versions, Instead: r.Instead, Optional: r.Optional, Granted: r.Origin == granted})
	}
	files := map[string]string{"install.cjs": installNPM, "npm.sh": npmWrapper, "ca.pem": string(j.certificates)}
	if j.lock != nil {
		files["package-lock.json"] = string(j.lock)
	}
	install := installJob(request, files, "node", jobDir+"/install.cjs")
	if len(j.certificates) > 0 {
		install.Env = []string{"NODE_EXTRA_CA_CERTS=" + jobDir + "/ca.pem"}
	}
	return install
}

// installedNPM reads the record that npm keeps in node_modules. The list only
// informs, so a record that a package's script has spoiled gives none.
func installedNPM(layer filetree.Tree) (packages []string) {
	var record struct {
		Packages map[string]struct{ Version string }
	}
	data, err := layer.ReadFile(path.Join("node_modules", ".package-lock.json"), maxLockBytes)
	if err != nil || json.Unmarshal(data, &record) != nil {
		return nil
	}
	for dir, locked := range record.Packages {
		parts := strings.Split(dir, "node_modules/")
		if name := parts[len(parts)-1]; len(name)+len(locked.Version) < 300 && fromRegistry(name, locked.Version) {
			packages = append(packages, name+"@"+locked.Version)
		}
	}
	return packages
}
