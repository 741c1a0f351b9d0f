package environment

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/store/database"
)

// maxTenantPins bounds the pins of all a tenant's skills, which are kept in memory.
const maxTenantPins = 100_000

var (
	pythonPin = regexp.MustCompile(`^([a-z0-9][a-z0-9-]{0,199})==([\w.+!]{1,100})$`)
	npmPin    = regexp.MustCompile(`^((?:@[\w.-]{1,100}/)?\w[\w.-]{0,213})@(\d[\w.+-]{0,99})$`)
)

// pinKey names a skill, and pinSet holds the pins for one version of it.
type (
	pinKey struct{ tenant, skill string }
	pinSet struct {
		digest   filetree.Hash
		packages []string
	}
)

// Pin holds the packages of one version of a skill to exact versions, as
// Resolved.Packages spells them. A pin installs nothing by itself. The list
// replaces the skill's earlier one, and an empty list removes that. A tenant
// that is out of room loses the pins of the skills that it no longer has.
func (m *Manager) Pin(ctx context.Context, request *Request, packages []string, has func(skill string) bool) error {
	if len(packages) > maxListedPackages {
		return fault.New(fault.TooLarge, "a skill may have %d pinned packages", maxListedPackages)
	}
	for _, text := range packages {
		if !pythonPin.MatchString(text) && !npmPin.MatchString(text) {
			return fault.New(fault.InvalidArgument,
				"%.100q pins no package: write name==version for Python, or name@version for npm", text)
		}
	}
	m.pinning.Lock()
	defer m.pinning.Unlock()
	key := pinKey{request.Tenant, request.Skill}
	if others, count := m.otherPins(key); count+len(packages) > maxTenantPins {
		for _, other := range slices.DeleteFunc(others, has) {
			if err := m.setPins(ctx, pinKey{key.tenant, other}, pinSet{}); err != nil {
				return err
			}
		}
	}
	if _, count := m.otherPins(key); count+len(packages) > maxTenantPins {
		return fault.New(fault.TooLarge,
			"a tenant's skills may have %d pinned packages in all: remove a skill, or its pins", maxTenantPins)
	}
	return m.setPins(ctx, key, pinSet{request.Digest, slices.Clone(packages)})
}

// otherPins returns the tenant's other skills that have pins, and the number of those.
func (m *Manager) otherPins(of pinKey) (skills []string, count int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for key, set := range m.pins {
		if key.tenant == of.tenant && key != of {
			skills, count = append(skills, key.skill), count+len(set.packages)
		}
	}
	return skills, count
}

func (m *Manager) setPins(ctx context.Context, key pinKey, set pinSet) error {
	encoded, err := json.Marshal(set.packages)
	if err != nil {
		return err
	}
	if len(set.packages) == 0 {
		_, err = m.options.Records.Exec(ctx, `DELETE FROM package_pins WHERE tenant = ? AND skill = ?`, key.tenant, key.skill)
	} else {
		_, err = m.options.Records.Exec(ctx,
			`INSERT INTO package_pins (tenant, skill, digest, packages) VALUES (?1, ?2, ?3, ?4)
			ON CONFLICT (tenant, skill) DO UPDATE SET digest = ?3, packages = ?4`,
			key.tenant, key.skill, set.digest.String(), string(encoded))
	}
	if err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.pins[key] = set; len(set.packages) == 0 {
		delete(m.pins, key)
	}
	return nil
}

func (m *Manager) pinsOf(request *Request) []string {
	m.mu.Lock()
	defer m.mu.Unlock()
	if set := m.pins[pinKey{request.Tenant, request.Skill}]; set.digest == request.Digest {
		return set.packages
	}
	return nil
}

func (m *Manager) loadPins(ctx context.Context) error {
	return m.options.Records.Each(ctx, func(rows database.Rows) error {
		var (
			key              pinKey
			set              pinSet
			digest, packages []byte
		)
		if err := rows.Scan(&key.tenant, &key.skill, &digest, &packages); err != nil {
			return err
		}
		err := errors.Join(set.digest.UnmarshalText(digest), json.Unmarshal(packages, &set.packages))
		m.pins[key] = set
		return err
	}, `SELECT tenant, skill, digest, packages FROM package_pins`)
}

// pin applies pins to all but the operator's packages. A package with several
// pinned versions, as scripts and npm's nested folders may have, is left to its
// requirements. It changes r.NPM, which must not be shared.
func (r *requirements) pin(pins []string) {
	single := func(pattern *regexp.Regexp) map[string]string {
		versions := map[string]string{}
		for _, text := range pins {
			if found := pattern.FindStringSubmatch(text); found != nil {
				versions[found[1]] += " " + found[2]
			}
		}
		maps.DeleteFunc(versions, func(_, all string) bool { return strings.Count(all, " ") > 1 })
		return versions
	}
	for name, version := range single(pythonPin) {
		isGranted := func(other pythonRequirement) bool { return other.Name == name && other.Origin == granted }
		if len(r.Python) > 0 && !slices.ContainsFunc(r.Python, isGranted) {
			r.Constraints = append(r.Constraints, pythonRequirement{Name: name, Rest: "==" + version[1:]})
		}
	}
	r.Constraints = sortedRequirements(r.Constraints)
	for name, version := range single(npmPin) {
		switch direct, isDirect := r.NPM[name]; {
		case len(r.NPM) == 0 || direct.Origin == granted || strings.HasPrefix(direct.Versions, "npm:"):
		case isDirect:
			direct.Versions, direct.Instead = version[1:], ""
			r.NPM[name] = direct
		case r.Overrides == nil:
			r.Overrides = map[string]string{name: version[1:]}
		default:
			r.Overrides[name] = version[1:]
		}
	}
}
