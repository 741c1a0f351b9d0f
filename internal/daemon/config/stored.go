package config

import (
	"cmp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/plumbing/textfile"
	"github.com/skilld/skilld/internal/policy"
)

const (
	maxSettingsBytes = 64 << 10
	// maxSettingsValues bounds what aliases can expand to.
	maxSettingsValues = 10_000
)

// fileOnly keeps a caller of the API, who may be on another machine, from having the daemon read its own.
func fileOnly(read reader) reader {
	return func(v value) {
		if v.stored {
			v.fail("reads the daemon's host, so only the configuration file may have it")
		} else {
			read(v)
		}
	}
}

// Settings are the keys of one tenant or grant, as they come from the API. They never change.
type Settings struct{ node *yaml.Node }

// ParseSettings reads a mapping in YAML or JSON. No text is an empty one. Every error of Settings
// is fault.InvalidArgument.
func ParseSettings(text string) (Settings, error) {
	refuse := func(format string, args ...any) (Settings, error) {
		return Settings{}, fault.New(fault.InvalidArgument, "the settings "+format, args...)
	}
	if len(text) > maxSettingsBytes {
		return refuse("are over %d KiB", maxSettingsBytes>>10)
	}
	document, second, err := parse(textfile.Decode([]byte(text)))
	switch {
	case err != nil:
		return refuse("are not YAML or JSON: %.300v", err)
	case len(second.Content) > 0 && !isNull(second.Content[0]):
		return refuse("have a second YAML document: remove the --- line")
	case len(document.Content) == 0 || isNull(document.Content[0]):
		return Settings{&yaml.Node{Kind: yaml.MappingNode}}, nil
	case document.Content[0].Kind != yaml.MappingNode:
		return refuse("must be keys and values: write them like {key: value}, with a space after the colon")
	}
	settings := Settings{plainCopy(document.Content[0], new(maxSettingsValues), new(maxSettingsBytes))}
	if settings.node == nil {
		return refuse("expand to over %d values or %d KiB: use fewer", maxSettingsValues, maxSettingsBytes>>10)
	}
	return settings, nil
}

// plainCopy returns a node without comments, aliases and layout, or nil if it has more values or bytes than are left.
func plainCopy(node *yaml.Node, values, bytes *int) *yaml.Node {
	node = cmp.Or(node.Alias, node)
	if *values, *bytes = *values-1, *bytes-len(node.Value); *values < 0 || *bytes < 0 {
		return nil
	}
	copied := &yaml.Node{Kind: node.Kind, Tag: node.ShortTag(), Value: node.Value, Line: node.Line}
	switch {
	case node.Kind != yaml.ScalarNode:
		copied.Style = yaml.FlowStyle
	case isNull(node):
		copied.Value = "null"
	case strings.ContainsAny(node.Value, ":\n"):
		copied.Style = yaml.DoubleQuotedStyle
	}
	for _, child := range node.Content {
		if child = plainCopy(child, values, bytes); child == nil {
			return nil
		}
		copied.Content = append(copied.Content, child)
	}
	return copied
}

// String returns the settings on one line, which is how they are stored.
func (s Settings) String() string {
	if s.node == nil {
		return "(too long to show)"
	}
	text, _ := yaml.Marshal(s.node) // What was parsed can be written, and callers parse the result again.
	return strings.TrimSpace(string(text))
}

// Get returns a key's single value, or nothing.
func (s Settings) Get(key string) string {
	if at := indexOf(s.node, key); at >= 0 {
		return s.node.Content[at+1].Value
	}
	return ""
}

func indexOf(mapping *yaml.Node, key string) int {
	for at := 0; at < len(mapping.Content); at += 2 {
		if mapping.Content[at].Value == key {
			return at
		}
	}
	return -1
}

// Merge lays other settings over these, key by key at every depth. A null removes its key.
func (s Settings) Merge(over Settings) Settings { return Settings{merged(s.node, over.node)} }

func merged(base, over *yaml.Node) *yaml.Node {
	if over.Kind != yaml.MappingNode {
		return over
	}
	result := &yaml.Node{Kind: yaml.MappingNode, Style: yaml.FlowStyle}
	if base.Kind == yaml.MappingNode {
		result.Content = slices.Clone(base.Content)
	}
	for pair := range slices.Chunk(over.Content, 2) {
		at := indexOf(result, pair[0].Value)
		switch {
		case isNull(pair[1]) && at >= 0:
			result.Content = slices.Delete(result.Content, at, at+2)
		case isNull(pair[1]):
		case at >= 0:
			result.Content[at+1] = merged(result.Content[at+1], pair[1])
		default:
			result.Content = append(result.Content, pair[0], merged(&yaml.Node{}, pair[1]))
		}
	}
	return result
}

// ParseTenant reads a stored tenant as the file's are read.
func ParseTenant(name, settings string) (*policy.Tenant, error) {
	f := newFile()
	err := decodeStored(settings, func(v value) { f.decodeTenant(name, v) })
	return f.owners[name], err
}

// ParseGrant reads a stored grant as the file's are read.
func ParseGrant(id, settings string) (grant policy.Grant, err error) {
	err = decodeStored(settings, func(v value) { grant = decodeGrant(v) })
	grant.Where = id
	return grant, err
}

func decodeStored(text string, decode reader) error {
	settings, err := ParseSettings(text)
	if err != nil {
		return err
	}
	d := &decoder{stored: true}
	if decode(value{decoder: d, node: settings.node}); len(d.problems) > 0 {
		return fault.New(fault.InvalidArgument, "%s", strings.Join(d.problems, "\n"))
	}
	return nil
}

// WrittenGrant is a grant as the file has it.
type WrittenGrant struct {
	Tenant, Where, Settings string
}

func (f *file) decodeGrants(t *policy.Tenant, v value) {
	if v.stored {
		v.fail("a stored tenant's grants are made one by one: use `skillctl grant add`")
		return
	}
	v.items(func(item value) {
		grant := decodeGrant(item)
		t.Grants = append(t.Grants, grant)
		if len(v.problems) == 0 {
			written := Settings{plainCopy(item.node, new(maxSettingsValues), new(maxSettingsBytes))}
			f.Grants = append(f.Grants, WrittenGrant{t.Name, grant.Where, written.String()})
		}
	})
}
