package config

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
	"go.yaml.in/yaml/v3"

	"github.com/skilld/skilld/fault"
)

const (
	maxProblems = 10
	// maxValues and maxMergeDepth bound what aliases can expand to.
	maxValues     = 1_000_000
	maxMergeDepth = 8
)

// decoder collects a file's problems, so that one check reports several. It
// walks YAML nodes because decoding into structs loses the lines of values.
type decoder struct {
	file, dir string
	// stored means that the values come from the API, and so have no file or lines.
	stored   bool
	problems []string
	// values counts the nodes that were visited, against maxValues.
	values int
}

func (d *decoder) err() error {
	if len(d.problems) == 0 {
		return nil
	}
	return fault.New(fault.InvalidConfig, "%s", strings.Join(d.problems, "\n"))
}

// value is one node, with its place in the file.
type value struct {
	*decoder
	node *yaml.Node
	key  string
	line int
}

type (
	// reader stores one value of the file in the configuration.
	reader func(value)
	// keys has the reader of each key that a mapping may have.
	keys map[string]reader
)

func (v value) place() string {
	if v.stored {
		return cmp.Or(v.key, "settings")
	}
	if v.key == "" {
		return fmt.Sprintf("%s:%d", v.file, v.line)
	}
	return fmt.Sprintf("%s:%d: %s", v.file, v.line, v.key)
}

func (v value) fail(format string, args ...any) {
	if len(v.problems) < maxProblems {
		v.problems = append(v.problems, v.place()+": "+fmt.Sprintf(format, args...))
	}
}

// accept reports whether err is nil, and otherwise records it as a problem of this value.
func (v value) accept(err error) bool {
	if err != nil {
		v.fail("%v", err)
	}
	return err == nil
}

// child returns a node below v, following an alias.
func (v value) child(node *yaml.Node, key string, line int) value {
	if node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	if v.values++; v.values > maxValues {
		v.fail("aliases expand the file to over %d values: use fewer", maxValues)
		node = &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!null"}
	}
	return value{decoder: v.decoder, node: node, key: key, line: line}
}

func isNull(node *yaml.Node) bool { return node.ShortTag() == "!!null" }

// entries visits a mapping's keys. No value at all counts as an empty mapping.
func (v value) entries(visit func(name string, entry value)) {
	v.merge(visit, map[string]bool{}, 0)
}

// merge visits a mapping's own keys, and then those that << brings and that are still unseen.
func (v value) merge(visit func(string, value), seen map[string]bool, depth int) {
	if isNull(v.node) {
		return
	}
	if v.node.Kind != yaml.MappingNode {
		v.fail("expected keys and values: write \"key: value\", with a space after the colon")
		return
	}
	if depth > maxMergeDepth {
		v.fail("<< is nested over %d deep: write the keys out", maxMergeDepth)
		return
	}
	var merged []value
	own := map[string]int{}
	for pair := range slices.Chunk(v.node.Content, 2) {
		name, line := pair[0].Value, pair[0].Line
		entry := v.child(pair[1], strings.TrimPrefix(v.key+"."+name, "."), line)
		switch {
		case pair[0].ShortTag() == "!!merge":
			entry.key = v.key
			merged = append(merged, entry)
		case own[name] != 0:
			entry.fail("already set on line %d: keep one", own[name])
		case !seen[name]:
			seen[name] = true
			visit(name, entry)
		}
		own[name] = line
	}
	for _, entry := range merged {
		entry.items(func(base value) { base.merge(visit, seen, depth+1) })
	}
}

// fields reads a mapping with known keys, and returns those that were given.
func (v value) fields(known keys) map[string]value {
	given := map[string]value{}
	v.entries(func(name string, entry value) {
		if read, ok := known[name]; ok {
			given[name] = entry
			read(entry)
		} else if key, rest, _ := strings.Cut(name, ":"); strings.Contains(rest, "://") {
			// With no space after the colon, a URL becomes part of the key. It may hold a password, so leave it out.
			entry.key = strings.TrimPrefix(v.key+"."+key, ".")
			entry.fail("write \"key: value\", with a space after the colon")
		} else {
			entry.fail("unknown key: %s", suggest(name, slices.Sorted(maps.Keys(known))))
		}
	})
	return given
}

// section reads a mapping that needs no check beyond those of its keys.
func section(known keys) reader { return func(v value) { v.fields(known) } }

// items visits a list. One value alone counts as a list of one.
func (v value) items(visit reader) {
	switch {
	case isNull(v.node):
		// A bare key is ambiguous: for some lists, no key allows everything and [] allows nothing.
		v.fail("has no value: write [] for an empty list, or remove the key")
	case v.node.Kind != yaml.SequenceNode:
		visit(v)
	default:
		for _, node := range v.node.Content {
			visit(v.child(node, v.key, node.Line))
		}
	}
}

// suggest names the choice that was probably meant, or else lists them all.
func suggest(typed string, choices []string) string {
	typed = strings.ToLower(typed[:min(len(typed), 64)])
	distance := func(choice string) int { return levenshtein.ComputeDistance(typed, choice) }
	nearest := slices.MinFunc(choices, func(a, b string) int { return distance(a) - distance(b) })
	if distance(nearest) <= min(2, len(nearest)/2) {
		return fmt.Sprintf("did you mean %q?", nearest)
	}
	return "choose from " + strings.Join(choices, ", ")
}
