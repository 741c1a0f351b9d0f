package cli

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"go.yaml.in/yaml/v3"

	"github.com/skilld/skilld/internal/plumbing/textfile"
)

// maxSettingsFileBytes is over what the daemon takes, so that it is the daemon that names its limit.
const maxSettingsFileBytes = 1 << 20

// settings gathers a command's flags into the keys of a tenant or a grant. Only the daemon knows
// which keys there are, and checks them.
type settings struct{ root yaml.Node }

// newSettings gives a command the flags that can set any key.
func newSettings(command *cobra.Command) *settings {
	s := &settings{yaml.Node{Kind: yaml.MappingNode}}
	command.Flags().Func("set", "set any key of the configuration, as `KEY=YAML`; dots go down a level", s.assign)
	command.Flags().Func("file", "take keys from this YAML or JSON `FILE`; later flags add to them", s.read)
	return s
}

func scalar(value string) *yaml.Node {
	return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: value}
}

// at returns the node of a dotted key, which it adds if need be.
func (s *settings) at(key string) *yaml.Node {
	node := &s.root
	for name := range strings.SplitSeq(key, ".") {
		if node.Kind != yaml.MappingNode {
			*node = yaml.Node{Kind: yaml.MappingNode}
		}
		i := 0
		for i < len(node.Content) && node.Content[i].Value != name {
			i += 2
		}
		if i == len(node.Content) {
			node.Content = append(node.Content, scalar(name), &yaml.Node{})
		}
		node = node.Content[i+1]
	}
	return node
}

// add appends to a key's list.
func (s *settings) add(key string, item *yaml.Node) {
	list := s.at(key)
	if list.Kind != yaml.SequenceNode {
		alone := *list
		if *list = (yaml.Node{Kind: yaml.SequenceNode}); alone.Kind != 0 {
			list.Content = append(list.Content, &alone)
		}
	}
	list.Content = append(list.Content, item)
}

func parseYAML(text []byte) (*yaml.Node, error) {
	var document yaml.Node
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	if err := decoder.Decode(&document); err != nil {
		return nil, fmt.Errorf("expected a value in YAML or JSON: %w", err)
	}
	if next := new(yaml.Node); decoder.Decode(next) == nil && next.Content[0].Tag != "!!null" {
		return nil, errors.New("expected one YAML document: remove the --- line")
	}
	return document.Content[0], nil
}

func (s *settings) assign(assignment string) error {
	key, text, _ := strings.Cut(assignment, "=")
	if key == "" || text == "" {
		return errors.New("write it like ceiling.memory=2GiB, or KEY=null to remove a key")
	}
	value, err := parseYAML([]byte(text))
	if err == nil {
		*s.at(key) = *value
	}
	return err
}

func (s *settings) read(path string) error {
	if len(s.root.Content) > 0 {
		return errors.New("give one file, before the flags that add to it")
	}
	file, err := os.Open(path) //nolint:gosec // The user names the file.
	if err != nil {
		return err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, maxSettingsFileBytes))
	if err != nil {
		return err
	}
	value, err := parseYAML(textfile.Decode(text))
	if err != nil {
		return err
	}
	if value.Kind != yaml.MappingNode {
		return errors.New("expected keys and values, not a list or a single value")
	}
	s.root = *value
	return nil
}

// value adds a flag that sets one key.
func (s *settings) value(command *cobra.Command, flag, key, usage string) {
	command.Flags().Func(flag, usage, func(value string) error {
		*s.at(key) = *scalar(value)
		return nil
	})
}

// list adds a flag that may be repeated.
func (s *settings) list(command *cobra.Command, flag, key, usage string) {
	command.Flags().Func(flag, usage+" (may be repeated)", func(value string) error {
		s.add(key, scalar(value))
		return nil
	})
}

// toggle adds a flag that sets keys to true, or with =false to false.
func (s *settings) toggle(command *cobra.Command, flag, usage string, keys ...string) {
	command.Flags().BoolFunc(flag, usage, func(value string) error {
		for _, key := range keys {
			*s.at(key) = yaml.Node{Kind: yaml.ScalarNode, Value: value}
		}
		return nil
	})
}

// call is app.call for an action that takes the settings as text.
func (s *settings) call(
	a *app, do func(ctx context.Context, args []string, text string) error,
) func(*cobra.Command, []string) error {
	return a.call(func(ctx context.Context, args []string) error {
		text, err := yaml.Marshal(&s.root)
		if err != nil {
			return err
		}
		return do(ctx, args, string(text))
	})
}
