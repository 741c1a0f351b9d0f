package needs

import (
	"maps"
	"slices"

	"github.com/skilld/skilld/internal/skill"
)

// installerKinds has the ecosystem of each kind of installer that a sandbox can follow.
var installerKinds = map[string]Ecosystem{"node": NPM, "npm": NPM, "uv": Python, "pip": Python}

// scanMetadata reads what OpenClaw's skills say that they require, and how to install it. That agent
// has had several names, and others have copied the form, so any key of metadata may hold it.
func (s *scanner) scanMetadata(instructions string) {
	document, err := skill.Parse([]byte(instructions), "skill")
	if err != nil {
		return // an install has said what is wrong with it
	}
	metadata, _ := document.Frontmatter["metadata"].(map[string]any)
	for _, agent := range slices.Sorted(maps.Keys(metadata)) {
		for _, program := range at[[]any](metadata, agent, "requires", "bins") {
			s.require(at[string](program))
		}
		for _, installer := range at[[]any](metadata, agent, "install") {
			if ecosystem, ok := installerKinds[at[string](installer, "kind")]; ok && at[string](installer, "package") != "" {
				for _, p := range readOperands(ecosystem, []string{at[string](installer, "package")}) {
					s.instruct(p)
				}
			}
		}
	}
}

// require notes a program that the skill cannot do without, however its code calls it.
func (s *scanner) require(program string) {
	s.add(Program, program, false)
	if i := s.index(Program, program); i >= 0 {
		s.Needs[i].Optional = false
	}
}

// at returns what lies under some keys of nested maps, or the zero value if that is not a T.
func at[T any](value any, keys ...string) T {
	for _, key := range keys {
		table, _ := value.(map[string]any)
		value = table[key]
	}
	found, _ := value.(T)
	return found
}
