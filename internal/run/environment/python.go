package environment

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"github.com/skilld/skilld/internal/run/needs"
)

// pythonRequirement is a requirement that can only mean a package of the index, or one of the skill's own.
type pythonRequirement struct {
	Name string // normalised
	// Rest holds the extras, versions and marker.
	Rest   string `json:",omitempty"`
	Hashes string `json:",omitempty"` // as pip's options
	Origin origin `json:",omitempty"`
	// Instead is a requirement to try if this one cannot be installed.
	Instead string `json:",omitempty"`
	// Local, if set, is installed in place of the index's package.
	Local localPackage `json:",omitzero"`
}

const pythonVersions = `(?:(?:===?|~=|!=|<=?|>=?)\s*[\w.*+!-]+\s*,?\s*)+`

var (
	// pythonLine is PEP 508 less its URLs. It admits no "@", "/", ":" or "$".
	pythonLine = regexp.MustCompile(`^([A-Za-z0-9](?:[\w.-]*[A-Za-z0-9])?)\s*` +
		`((?:\[[\w.,\s-]*\])?\s*(?:` + pythonVersions + `|\(\s*` + pythonVersions + `\))?)\s*(;[\w .,'"<>=!~()*-]+)?$`)
	// pip takes these for a file's name, or for the start of its options.
	notAPackage   = regexp.MustCompile(`(?i)\.(whl|zip|tar|tgz|tbz|txz|tlz|tar\.\w+)\s*(\[|;|$)|\s-`)
	hashOption    = regexp.MustCompile(`\s+--hash[= ]\s*(\w+:[0-9a-fA-F]+)`)
	comment       = regexp.MustCompile(`(^|\s)#.*`)
	includeOption = regexp.MustCompile(`^(?:-(r|c)|--(r)equirement|--(c)onstraint)[=\s]*(\S.*)$`)
	inlineBlock   = regexp.MustCompile(`(?m)^# /// script *\n((?:#(?: .*)?\n)*?)# /// *$`)
	theProject    = regexp.MustCompile(`^(-e\s*)?\./?(\[.*\])?$`)
	commentMark   = regexp.MustCompile(`(?m)^# ?`)
)

func parsePython(text string) (pythonRequirement, bool) {
	var hashes strings.Builder
	for _, hash := range hashOption.FindAllStringSubmatch(text, -1) {
		hashes.WriteString(" --hash=" + hash[1])
	}
	text = strings.TrimSpace(hashOption.ReplaceAllString(text, ""))
	parts := pythonLine.FindStringSubmatch(text)
	if parts == nil || notAPackage.MatchString(text) {
		return pythonRequirement{}, false
	}
	return pythonRequirement{
		Name:   needs.PythonName(parts[1]),
		Rest:   strings.Join(strings.Fields(parts[2]), "") + parts[3],
		Hashes: hashes.String(),
	}, true
}

func (p pythonRequirement) asPackage() needs.Package {
	return needs.Package{Ecosystem: needs.Python, Requirement: p.Name + p.Rest}
}

func (p pythonRequirement) sameName(other pythonRequirement) bool { return p.Name == other.Name }

// split returns the extras and the versions, without the marker.
func (p pythonRequirement) split() (extras, versions string) {
	rest, _, _ := strings.Cut(p.Rest, ";")
	end := strings.IndexByte(rest, ']') + 1
	return rest[:end], rest[end:]
}

// capped reports whether a requirement may rule out another's versions.
func (p pythonRequirement) capped() bool {
	_, versions := p.split()
	return strings.Contains(versions, "==") || strings.ContainsAny(versions, "<~")
}

func sortedRequirements(list []pythonRequirement) []pythonRequirement {
	slices.SortFunc(list, func(a, b pythonRequirement) int {
		return cmp.Or(cmp.Compare(a.Origin, b.Origin), cmp.Compare(a.Name, b.Name),
			cmp.Compare(a.Rest, b.Rest), cmp.Compare(a.Hashes, b.Hashes))
	})
	return slices.Compact(list)
}

// pythonLines writes requirements for an installer. Hashes are all or nothing to pip.
func pythonLines(list []pythonRequirement, hashes bool) []string {
	lines := []string{}
	for _, requirement := range list {
		line := requirement.Name + requirement.Rest
		if requirement.isLocal() {
			line = requirement.localLine()
		} else if hashes {
			line += requirement.Hashes
		}
		lines = append(lines, line)
	}
	return lines
}

func (r *reader) addPython(list *[]pythonRequirement, where, text string) {
	requirement, ok := parsePython(text)
	switch {
	case r.onlyUsed && (!r.uses(needs.Python, text) || slices.ContainsFunc(*list, requirement.sameName)):
	case !ok:
		r.warn("%s: %.100q is left out: %s", where, urlPassword.ReplaceAllString(text, "://"), notFromIndex)
	case r.admit():
		*list = append(*list, requirement)
	}
}

func (r *reader) readRequirementsFile(name string, list *[]pythonRequirement) {
	if r.included[name] {
		return
	}
	r.included[name] = true
	text, _ := r.text(name)
	var joined strings.Builder
	for i, physical := range strings.Split(text+"\n", "\n") {
		physical, continues := strings.CutSuffix(comment.ReplaceAllString(physical, ""), `\`)
		if joined.WriteString(physical); continues {
			continue
		}
		line := strings.TrimSpace(joined.String())
		joined.Reset()
		// A project's tests find the project itself in the working folder.
		if line == "" || r.forTests && theProject.MatchString(line) {
			continue
		}
		where := fmt.Sprintf("%s:%d", name, i+1)
		include := includeOption.FindStringSubmatch(line)
		if include == nil {
			r.addPython(list, where, line)
			continue
		}
		target, into := path.Join(path.Dir(name), strings.Trim(include[4], `"'`)), list
		if include[1] == "c" || include[3] == "c" {
			into = &r.constraints
		}
		if _, ok := r.tree.Manifest.Find(target); !ok || path.IsAbs(include[4]) {
			r.warn("%s: %.100q is left out: it is not a file of the skill",
				where, urlPassword.ReplaceAllString(include[4], "://"))
			continue
		}
		r.readRequirementsFile(target, into)
	}
}

func (r *reader) readPyproject(name string) {
	text, _ := r.text(name)
	type poetryGroup struct{ Dependencies map[string]any }
	var file struct {
		Project struct {
			Name           string
			RequiresPython string `toml:"requires-python"`
			Dependencies   []any
			Extras         map[string][]any `toml:"optional-dependencies"`
		}
		Groups map[string][]any `toml:"dependency-groups"`
		Tool   struct {
			Poetry struct {
				Dependencies map[string]any
				Dev          map[string]any `toml:"dev-dependencies"`
				Group        map[string]poetryGroup
			}
			UV struct {
				Dev     []any `toml:"dev-dependencies"`
				Sources uvSources
			}
		}
	}
	if err := toml.Unmarshal([]byte(text), &file); err != nil {
		r.warn("%s is not read for dependencies: %.200v", name, err)
		return
	}
	if file.Project.RequiresPython != "" && !r.onlyUsed {
		r.pythons = append(r.pythons, pythonVersion{file: name, versions: file.Project.RequiresPython})
	}
	lines, tables := file.Project.Dependencies, []map[string]any{file.Tool.Poetry.Dependencies}
	if r.forTests {
		lines, tables = append(lines, file.Tool.UV.Dev...), append(tables, file.Tool.Poetry.Dev)
		for _, group := range testGroups {
			tables = append(tables, file.Tool.Poetry.Group[group].Dependencies)
		}
		lines = append(lines, testLines(file.Project.Name, file.Project.Extras, file.Groups)...)
	} else {
		lines = append(lines, r.usedLines(file.Project.Extras, file.Groups)...)
	}
	for _, value := range lines {
		line, isText := value.(string) // a group may also include another
		switch requirement, ok := parsePython(line); {
		case !isText, ok && requirement.Name == needs.PythonName(file.Project.Name):
		case r.onlyUsed && !r.uses(needs.Python, line):
		default:
			r.addSourced(&r.python, name, line, file.Tool.UV.Sources)
		}
	}
	for _, poetry := range tables {
		for _, pkg := range slices.Sorted(maps.Keys(poetry)) {
			if table, _ := poetry[pkg].(map[string]any); pkg != "python" && table["optional"] != true {
				r.addPython(&r.python, name, pkg+fromPoetry(poetry[pkg]))
			}
		}
	}
}

// usedLines returns the entries of optional groups that the skill's code cannot do without.
func (r *reader) usedLines(extras, groups map[string][]any) (lines []any) {
	for _, lists := range []map[string][]any{extras, groups} {
		for _, name := range slices.Sorted(maps.Keys(lists)) {
			for _, entry := range lists[name] {
				line, _ := entry.(string)
				p := needs.Package{Ecosystem: needs.Python, Requirement: line}
				requires := func(need needs.Need) bool { return !need.Optional && p.Provides(need) }
				if slices.ContainsFunc(r.needs.Needs, requires) {
					lines = append(lines, line)
				}
			}
		}
	}
	return lines
}

// fromPoetry turns Poetry's spelling of extras and versions into pip's. What
// has no version, such as a path, gives text that parsePython refuses.
func fromPoetry(value any) string {
	table, _ := value.(map[string]any)
	versions, ok := value.(string)
	if !ok {
		if versions, ok = table["version"].(string); !ok {
			return " @ elsewhere"
		}
	}
	extras := ""
	if list, ok := table["extras"].([]any); ok {
		extras = strings.ReplaceAll(fmt.Sprint(list), " ", ",")
	}
	switch {
	case versions == "" || versions == "*":
		return extras
	case versions[0] >= '0' && versions[0] <= '9':
		return extras + "==" + versions
	case versions[0] != '^' && (versions[0] != '~' || strings.HasPrefix(versions, "~=")):
		return extras + versions
	}
	// A caret holds the first number that is not zero, and a tilde the first two.
	numbers := strings.Split(versions[1:], ".")
	held := min(2, len(numbers))
	if versions[0] == '^' {
		for held = 1; held < len(numbers) && numbers[held-1] == "0"; held++ {
		}
	}
	if _, err := strconv.Atoi(numbers[held-1]); err != nil {
		return extras + ">=" + versions[1:]
	}
	return extras + ">=" + versions[1:] + ",==" + strings.Join(numbers[:held], ".") + ".*"
}

// readInline reads a script's PEP 723 block.
func (r *reader) readInline(name string) {
	if r.err != nil {
		return
	}
	var text string
	text, r.err = needs.ReadText(r.tree, name, maxFileBytes)
	if !strings.Contains(text, "# /// script") {
		return
	}
	block := inlineBlock.FindStringSubmatch(text)
	if block == nil {
		return
	}
	var metadata struct {
		Dependencies   []string
		RequiresPython string `toml:"requires-python"`
		Tool           struct{ UV struct{ Sources uvSources } }
	}
	if err := toml.Unmarshal([]byte(commentMark.ReplaceAllString(block[1], "")), &metadata); err != nil {
		r.warn("the `/// script` block of %s is not read: %.200v", name, err)
		return
	}
	if metadata.RequiresPython != "" {
		r.pythons = append(r.pythons, pythonVersion{file: name, versions: metadata.RequiresPython, inline: true})
	}
	var own []pythonRequirement
	for _, line := range metadata.Dependencies {
		r.addSourced(&own, name, line, metadata.Tool.UV.Sources)
	}
	r.inline[name] = own
	if needs.IsAside(name) {
		return
	}
	// Scripts may disagree on a version. Where they run together, the first decides.
	earlier := r.allInline
	for _, requirement := range own {
		if !slices.ContainsFunc(earlier, func(other pythonRequirement) bool {
			return other.sameName(requirement) && (other.capped() || requirement.capped())
		}) {
			r.allInline = append(r.allInline, requirement)
		}
	}
}
