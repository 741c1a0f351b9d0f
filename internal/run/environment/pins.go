package environment

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/store/database"
)

// maxTenantPins bounds the pins of all a tenant's skills.
const maxTenantPins = 100_000

var (
	pythonPin = regexp.MustCompile(`^([a-z0-9][a-z0-9-]{0,199})==([\w.+!]{1,100})$`)
	npmPin    = regexp.MustCompile(`^((?:@[\w.-]{1,100}/)?\w[\w.-]{0,213})@(\d[\w.+-]{0,99})$`)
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
	others, err := m.setPins(ctx, request, packages, nil)
	if errors.Is(err, fault.TooLarge) {
		// has reads the store, so it is not asked inside the transaction.
		_, err = m.setPins(ctx, request, packages, slices.DeleteFunc(others, has))
	}
	return err
}

// setPins removes the pins of some skills and replaces those of the request's. It returns the
// tenant's other skills that have pins.
func (m *Manager) setPins(ctx context.Context, request *Request, packages, remove []string) (others []string, _ error) {
	tenant := request.Tenant
	err := m.options.Records.WriteFor(ctx, tenant, func(tx *database.Tx) error {
		err := database.ExecEach(tx, `DELETE FROM package_pins WHERE tenant = ? AND skill = ?`,
			append(remove, request.Skill), func(skill string) []any { return []any{tenant, skill} })
		if err != nil || len(packages) == 0 {
			return err
		}
		total := len(packages)
		// No pin has a comma, so those of the list count them.
		err = tx.Each(func(rows database.Rows) error {
			var (
				skill string
				count int
			)
			err := rows.Scan(&skill, &count)
			others, total = append(others, skill), total+count
			return err
		}, `SELECT skill, 1 + length(packages) - length(replace(packages, ',', '')) FROM package_pins WHERE tenant = ?`,
			tenant)
		if err != nil {
			return err
		}
		if total > maxTenantPins {
			return fault.New(fault.TooLarge,
				"a tenant's skills may have %d pinned packages in all: remove a skill, or its pins", maxTenantPins)
		}
		encoded, _ := json.Marshal(packages) // Plain values cannot fail.
		_, err = tx.Exec(`INSERT INTO package_pins (tenant, skill, digest, packages) VALUES (?, ?, ?, ?)`,
			tenant, request.Skill, request.Digest.String(), string(encoded))
		return err
	})
	return others, err
}

func (m *Manager) pinsOf(request *Request) (packages []string, err error) {
	var encoded []byte
	found, err := m.options.Records.Latest().Get([]any{&encoded},
		`SELECT packages FROM package_pins WHERE tenant = ? AND skill = ? AND digest = ?`,
		request.Tenant, request.Skill, request.Digest.String())
	if found {
		err = json.Unmarshal(encoded, &packages)
	}
	if err != nil {
		return nil, fmt.Errorf("read pinned packages: %w", err)
	}
	return packages, nil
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
