package environment

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/run/needs"
)

const maxLockBytes = 16 << 20

type npmRequirement struct {
	Versions string
	Optional bool   `json:",omitempty"`
	Origin   origin `json:",omitempty"`
	// Instead holds the versions to try if Versions cannot be installed.
	Instead string `json:",omitempty"`
}

var (
	npmName = regexp.MustCompile(`^(@\w[\w.-]*/)?[A-Za-z0-9][\w.-]*$`)
	// npmVersions is a range or a tag. It admits no ":" or "/", and no leading dot.
	npmVersions = regexp.MustCompile(`^([\w*^~<>= ][\w.*^~<>=|+ -]*)?$`)
	npmArchive  = regexp.MustCompile(`(?i)\.(tgz|tar|tar\.gz)$`)
	// registryTarball is the form of a registry's own URLs.
	registryTarball = regexp.MustCompile(`^https?://.*/-/.*\.tgz`)
)

// splitNPM reads "name" or "name@versions".
func splitNPM(text string) (name, versions string) {
	text = strings.TrimSpace(text)
	for i, c := range text {
		if c == '@' && i > 0 {
			return text[:i], text[i+1:]
		}
	}
	return text, "*"
}

// fromRegistry reports whether npm will look for a dependency in its registry.
func fromRegistry(name, versions string) bool {
	if alias, ok := strings.CutPrefix(versions, "npm:"); ok {
		var target string
		if target, versions = splitNPM(alias); !npmName.MatchString(target) {
			return false
		}
	}
	return npmName.MatchString(name) && npmVersions.MatchString(versions) && !npmArchive.MatchString(versions)
}

// readPackageJSON takes the dependencies, and those for development that the
// skill uses. The rest is not read: a skill's install scripts,
// overrides and .npmrc never reach npm.
func (r *reader) readPackageJSON(dir string) {
	name := path.Join(dir, "package.json")
	text, ok := r.text(name)
	if !ok {
		return
	}
	var file struct{ Dependencies, OptionalDependencies, DevDependencies map[string]string }
	if err := json.Unmarshal([]byte(text), &file); err != nil {
		r.warn("%s is not read for dependencies: %.200v", name, err)
		return
	}
	all := map[string]string{}
	for pkg, versions := range file.DevDependencies {
		p := needs.Package{Ecosystem: needs.NPM, Requirement: pkg}
		if slices.ContainsFunc(r.needs.Needs, p.Provides) {
			all[pkg] = versions
		}
	}
	maps.Copy(all, file.Dependencies)
	maps.Copy(all, file.OptionalDependencies)
	before := len(r.npm)
	for _, pkg := range slices.Sorted(maps.Keys(all)) {
		_, optional := file.OptionalDependencies[pkg]
		_, shipped := r.tree.Manifest.Find(path.Join(dir, "node_modules", pkg, "package.json"))
		earlier, repeated := r.npm[pkg]
		switch {
		case shipped:
		case r.onlyUsed && (repeated || !r.uses(needs.NPM, pkg)):
		// In a repository, "*" is how one workspace names another. A stranger may hold that name in the registry.
		case r.onlyUsed && all[pkg] == "*":
		case !fromRegistry(pkg, all[pkg]):
			r.warn("%s: %.100q is left out: %s",
				name, pkg+"@"+urlPassword.ReplaceAllString(all[pkg], "://"), notFromIndex)
		case repeated && earlier.Versions != all[pkg]:
			r.warn("%s: %.100q is left out: another package.json of the skill asks for %.100q",
				name, pkg+"@"+all[pkg], earlier.Versions)
		case !repeated && r.admit():
			r.npm[pkg] = npmRequirement{Versions: all[pkg], Optional: optional}
		}
	}
	if len(r.npm) > before && r.lock.Path == "" {
		r.chooseLock(dir)
	}
}

func (r *reader) chooseLock(dir string) {
	for _, base := range []string{"npm-shrinkwrap.json", "package-lock.json"} {
		entry, ok := r.tree.Manifest.Find(path.Join(dir, base))
		if !ok {
			continue
		}
		switch _, err := readLock(r.tree, entry.Path); {
		case errors.Is(err, errBadLock):
			r.warn("%s is %.200v", entry.Path, err)
		case err != nil:
			r.err = err
		default:
			r.lock = entry
		}
		return
	}
}

var errBadLock = errors.New("not used, so versions follow package.json alone")

// readLock returns a lock file without its URLs. npm then asks the operator's
// registry for the locked versions, and still checks their integrity.
func readLock(tree filetree.Tree, name string) ([]byte, error) {
	entry, ok := tree.Manifest.Find(name)
	if !ok {
		return nil, nil
	}
	if entry.Size > maxLockBytes {
		return nil, fmt.Errorf("%w: it is over %d MiB", errBadLock, maxLockBytes>>20)
	}
	text, err := needs.ReadText(tree, name, maxLockBytes)
	if err != nil {
		return nil, err
	}
	var lock map[string]any
	if err := json.Unmarshal([]byte(text), &lock); err != nil {
		return nil, fmt.Errorf("%w: %w", errBadLock, err)
	}
	if !stripURLs(lock["packages"]) || !stripURLs(lock["dependencies"]) {
		return nil, fmt.Errorf("%w: it names a package that is not from a registry", errBadLock)
	}
	return json.Marshal(lock)
}

// stripURLs cleans a lock file's table of packages, which the first version of
// the format nests. It reports whether all of them come from a registry.
func stripURLs(table any) bool {
	packages, _ := table.(map[string]any)
	for _, value := range packages {
		locked, _ := value.(map[string]any)
		resolved, _ := locked["resolved"].(string)
		version, _ := locked["version"].(string)
		isForeign := resolved != "" && !registryTarball.MatchString(resolved)
		if isForeign || !fromRegistry("any", version) || !stripURLs(locked["dependencies"]) {
			return false
		}
		delete(locked, "resolved")
	}
	return true
}
