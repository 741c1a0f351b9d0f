package toolkit

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"
	"github.com/mattn/go-shellwords"
)

const maxArgumentBytes = 16 << 20

// kind is the type of a tool's parameter.
type kind uint8

const (
	// kindLabel is text such as a name or a path. It is trimmed, and cannot be empty.
	kindLabel kind = iota
	// kindContent is text that is kept exactly. If the model gives other JSON, its text is the value.
	kindContent
	// kindWords is a list of strings.
	kindWords
	kindNumber
	kindFlag
	// kindVariables is a list of "NAME=value", since some models' APIs take no object with free keys.
	kindVariables
)

// parameter describes one argument of a tool.
type parameter struct {
	name, about  string
	kind         kind
	required     bool
	choices      []string
	defaultValue int // the default that the schema shows
	// aliases are other hosts' names for it, separated by spaces.
	aliases string
}

func (p parameter) schema() *jsonschema.Schema {
	schema := &jsonschema.Schema{Type: "string", Description: p.about}
	switch p.kind {
	case kindWords, kindVariables:
		schema.Type, schema.Items = "array", &jsonschema.Schema{Type: "string"}
	case kindNumber:
		schema.Type = "integer"
	case kindFlag:
		schema.Type = "boolean"
	}
	if p.defaultValue != 0 {
		schema.Default = mustMarshal(p.defaultValue)
	}
	for _, choice := range p.choices {
		schema.Enum = append(schema.Enum, choice)
	}
	return schema
}

// expects returns the parameter's type, as an error shows it to the model.
func (p parameter) expects() string {
	if p.choices != nil {
		return `"` + strings.Join(p.choices, `" | "`) + `"`
	}
	return [...]string{
		kindLabel: "string", kindContent: "string", kindWords: "[string]", kindNumber: "integer", kindFlag: "boolean",
		kindVariables: `["NAME=value"]`,
	}[p.kind]
}

// arguments holds each given parameter's value, in the Go type of its kind.
type arguments map[string]any

func (a arguments) text(name string) string    { v, _ := a[name].(string); return v }
func (a arguments) words(name string) []string { v, _ := a[name].([]string); return v }
func (a arguments) number(name string) int64   { v, _ := a[name].(int64); return v }
func (a arguments) flag(name string) bool      { v, _ := a[name].(bool); return v }

func (a arguments) variables(name string) map[string]string {
	v, _ := a[name].(map[string]string)
	return v
}

// read parses the arguments that a model wrote, and tolerates any mistake whose
// meaning is clear. It refuses an unknown key, since ignoring one would mislead the model.
func (d definition) read(text string) (arguments, error) {
	object, err := readObject(text)
	if err != nil {
		return nil, err
	}
	given := arguments{}
	for _, key := range slices.Sorted(maps.Keys(object)) {
		raw := object[key]
		at := slices.IndexFunc(d.parameters, func(p parameter) bool { return p.answersTo(key) })
		// Models often fill unused arguments with null or an empty value. Only content can really be empty.
		isContent := at >= 0 && d.parameters[at].kind == kindContent
		if string(raw) == "null" || (isEmpty(raw) && !isContent) {
			continue
		}
		if at < 0 {
			return nil, fmt.Errorf("there is no argument %.60q", key)
		}
		p := d.parameters[at]
		value, err := p.read(raw)
		if err != nil {
			return nil, fmt.Errorf("%s %w", p.name, err)
		}
		if earlier, twice := given[p.name]; twice && !bytes.Equal(mustMarshal(earlier), mustMarshal(value)) {
			return nil, fmt.Errorf("%s is given twice, once as %.60q", p.name, key)
		}
		given[p.name] = value
	}
	for _, p := range d.parameters {
		value, ok := given[p.name]
		absent := !ok || (p.kind == kindLabel && value == "")
		if p.required && absent {
			return nil, fmt.Errorf("%s is missing", p.name)
		}
	}
	return given, nil
}

// answersTo reports whether a key names the parameter. skillId and skill-id both name skill_id.
func (p parameter) answersTo(key string) bool {
	bare := strings.NewReplacer("_", "", "-", "").Replace
	return slices.Contains(strings.Fields(bare(p.name+" "+p.aliases)), bare(strings.ToLower(key)))
}

func isEmpty(raw json.RawMessage) bool {
	return slices.Contains([]string{`""`, "[]", "{}"}, string(raw))
}

func readObject(text string) (map[string]json.RawMessage, error) {
	if len(text) > maxArgumentBytes {
		return nil, fmt.Errorf("the arguments are over %s: send less at a time", size(maxArgumentBytes))
	}
	// Some models encode the object twice.
	var inner string
	if json.Unmarshal([]byte(text), &inner) == nil {
		text = inner
	}
	var object map[string]json.RawMessage
	if strings.TrimSpace(text) == "" {
		return object, nil
	}
	err := json.Unmarshal([]byte(text), &object)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return nil, fmt.Errorf("the arguments are not valid JSON (%w, at byte %d)", syntax, syntax.Offset)
	} else if err != nil {
		return nil, errors.New("the arguments are not a JSON object")
	}
	return object, nil
}

// scalar returns a string's value, or a number or boolean as it was typed.
func scalar(raw json.RawMessage) (text string, ok bool) {
	if raw[0] == '"' {
		return text, json.Unmarshal(raw, &text) == nil
	}
	return string(raw), raw[0] != '[' && raw[0] != '{' && raw[0] != 'n'
}

// read converts one argument to the Go type of the parameter's kind.
func (p parameter) read(raw json.RawMessage) (any, error) {
	text, isScalar := scalar(raw)
	switch {
	case p.kind == kindContent:
		return text, nil
	case p.kind == kindWords:
		return readWords(raw)
	case p.kind == kindVariables:
		return readVariables(raw)
	case !isScalar:
		// The other kinds take no list or object.
	case p.kind == kindLabel:
		return strings.TrimSpace(text), nil
	case p.kind == kindFlag:
		if value, err := strconv.ParseBool(text); err == nil {
			return value, nil
		}
	case p.kind == kindNumber:
		value, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
		if err == nil && value >= 0 && value <= 1<<53 {
			return int64(math.Ceil(value)), nil
		}
		return nil, fmt.Errorf("must be a whole number of 0 or more, not %.40s", raw)
	}
	return nil, fmt.Errorf("must be a %s, not %.40s", p.expects(), raw)
}

// readWords accepts a JSON list, a string that holds a JSON list, or a command line.
func readWords(raw json.RawMessage) ([]string, error) {
	if line, isScalar := scalar(raw); isScalar {
		raw = json.RawMessage(strings.TrimSpace(line))
		if !bytes.HasPrefix(raw, []byte("[")) || !json.Valid(raw) {
			return splitWords(line)
		}
	}
	var items []json.RawMessage
	if json.Unmarshal(raw, &items) != nil {
		return nil, errors.New(`must be a list, such as ["--out", "a.txt"]`)
	}
	list := make([]string, len(items))
	for i, item := range items {
		if string(item) == "null" {
			return nil, errors.New("must not hold null")
		}
		// A script that takes JSON as an argument gets its text.
		list[i], _ = scalar(item)
	}
	return list, nil
}

// readVariables accepts what readWords does, with a "NAME=value" in each item, or an object.
func readVariables(raw json.RawMessage) (map[string]string, error) {
	variables := map[string]string{}
	if object, err := readObject(string(raw)); err == nil {
		for name, value := range object {
			if string(value) != "null" {
				variables[name], _ = scalar(value)
			}
		}
		return variables, nil
	}
	settings, err := readWords(raw)
	for _, setting := range settings {
		name, value, isSet := strings.Cut(setting, "=")
		if !isSet {
			return nil, fmt.Errorf("has %.40q with no value", setting)
		}
		variables[name] = value
	}
	if err != nil {
		return nil, errors.New(`must be a list, such as ["DEBUG=1"]`)
	}
	return variables, nil
}

// splitWords honours quotes as a shell would, and expands nothing.
func splitWords(line string) ([]string, error) {
	var parser shellwords.Parser
	list, err := parser.Parse(line)
	if err != nil || parser.Position >= 0 {
		return nil, errors.New(`is one string with an open quote or a shell's syntax, and there is no shell: ` +
			`give a list, such as ["--out", "a.txt"]`)
	}
	return list, nil
}
