// Package skill owns the Agent Skills format. It holds values and pure functions only.
//
//   - Reading a SKILL.md as people really write it: document.go, frontmatter.go,
//     and lenient.go for frontmatter that is not valid YAML.
//   - The forms of a skill's name (name.go), and where it came from (origin.go).
//   - Where its files lie in a container: layout.go and spelling.go.
//   - The text that a model receives: render.go.
//   - Checks for authors (validate.go) and for reviewers (inspect.go, mentions.go, hidden.go).
package skill

import (
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/plumbing/textfile"
)

// MaxFileBytes bounds a SKILL.md.
const MaxFileBytes = 2 << 20

// Document is a parsed SKILL.md. All its strings are valid UTF-8. All but Body
// are copies, so keeping one does not keep the whole file in memory.
type Document struct {
	// Name is one line of visible text, never empty. Use [Folder] for a path.
	Name        string
	Description string
	// Body is the text after the frontmatter, with "\n" line ends.
	Body string
	// Frontmatter holds all that the author wrote. Its values are nil, bool,
	// string, []any and map[string]any: numbers and dates stay as typed.
	Frontmatter map[string]any
	// Warnings lists the mistakes that Parse tolerated, each with its file and line.
	Warnings []string

	// Internal (metadata.internal) hides the skill from discovery unless it is named.
	Internal bool
	// HiddenFromModel (disable-model-invocation, or its like in agents/openai.yaml) keeps it out
	// of a model's catalog and search.
	HiddenFromModel bool
	// Fork (context: fork) asks the client for a subagent.
	Fork bool
	// WhenToUse (when_to_use) extends the description.
	WhenToUse string
}

// Summary returns the description and WhenToUse as one text, for catalogs and search.
func (d *Document) Summary() string {
	if d.WhenToUse == "" {
		return d.Description
	}
	return strings.TrimSpace(d.Description + " " + d.WhenToUse)
}

// Parse reads a SKILL.md, and tolerates any mistake whose meaning is clear. The
// folder's name, which may be empty, is used if the skill has no name of its own.
// The error is a fault.TooLarge, or a fault.InvalidSkill that wraps a [ParseError].
func Parse(data []byte, folderName string) (*Document, error) {
	doc, _, err := parse(data, folderName)
	return doc, err
}

// Read parses the SKILL.md at the top of a tree, and the settings beside it.
func Read(tree filetree.Tree, folderName string) (*Document, error) {
	data, err := ReadFile(tree)
	if err != nil {
		return nil, err
	}
	doc, err := Parse(data, folderName)
	if err != nil {
		return nil, err
	}
	return doc, doc.readCodexFile(tree)
}

// ReadFile returns the bytes that Read parses.
func ReadFile(tree filetree.Tree) ([]byte, error) {
	entry, ok := FindFile(tree.Manifest)
	if !ok {
		return nil, fault.New(fault.InvalidSkill, "the folder has no %s: add one, or name the skill's own folder",
			FileName)
	}
	data, err := tree.ReadFile(entry.Path, MaxFileBytes+1)
	if err != nil {
		return nil, fmt.Errorf("reading %s: %w", entry.Path, err)
	}
	return data, nil
}

func parse(data []byte, folderName string) (*Document, *frontmatter, error) {
	if len(data) > MaxFileBytes {
		return nil, nil, fault.New(fault.TooLarge, "%s is over %d MiB: move the details into files beside it",
			FileName, MaxFileBytes>>20)
	}
	text := textfile.Normalize(data)
	if at := strings.IndexByte(text, 0); at >= 0 {
		return nil, nil, unreadable(lineAt(text, at), "the file holds a NUL byte, so it is not text: save it as UTF-8")
	}
	if strings.TrimSpace(text) == "" {
		return nil, nil, unreadable(1, "the file is empty: write the skill's frontmatter and instructions in it")
	}
	header, body, err := splitFrontmatter(text)
	if err != nil {
		return nil, nil, err
	}
	if at := strings.IndexRune(text, utf8.RuneError); at >= 0 {
		header.warn(lineAt(text, at), "some characters could not be read: save the file as UTF-8")
	}

	metadata, _ := header.value("metadata").(map[string]any)
	doc := &Document{
		Description:     header.text("description"),
		Body:            body,
		Frontmatter:     header.values,
		Internal:        isTrue(metadata["internal"]),
		HiddenFromModel: isTrue(header.value("disable-model-invocation")),
		Fork:            strings.EqualFold(header.text("context"), "fork"),
		WhenToUse:       header.text("when_to_use"),
	}
	if doc.Name, err = chooseName(header, folderName); err != nil {
		return nil, nil, err
	}
	if doc.Description == "" {
		doc.Description = firstParagraph(body)
		header.warn(header.line("description"),
			"there is no description, so the first paragraph stands in: add one to the frontmatter")
	} else if length := utf8.RuneCountInString(doc.Description); length > maxDescriptionChars {
		header.warn(header.line("description"),
			"the description has %d characters, and the format allows %d: shorten it", length, maxDescriptionChars)
	}
	for _, problem := range header.problems {
		doc.Warnings = append(doc.Warnings, problem.String())
	}
	return doc, header, nil
}

// chooseName returns the frontmatter's name, or else the folder's.
func chooseName(header *frontmatter, folderName string) (string, error) {
	name := tidyName(header.text("name"))
	line := header.line("name")
	if name == "" {
		if name = strings.Clone(tidyName(folderName)); name == "" {
			return "", unreadable(line, "the skill has no name: add one to the frontmatter")
		}
		header.warn(line,
			"there is no name, so the folder's name %q stands in: add one to the frontmatter, at the top of the file",
			name)
	} else if rule := brokenNameRule(header.text("name")); rule != "" {
		header.warn(line, "the name %.80q %s, so other hosts may refuse it", name, rule)
	}
	if len(name) > MaxNameBytes {
		return "", unreadable(line, "the name is over %d bytes: shorten it", MaxNameBytes)
	}
	return name, nil
}

// firstParagraph returns a body's first paragraph of prose, or else its first heading.
func firstParagraph(body string) string {
	var heading string
	var closer string // what ends the code block or comment that is being skipped
	var words []string
	for line := range strings.Lines(body) {
		line = strings.TrimSpace(line)
		switch {
		case closer != "":
			if strings.Contains(line, closer) {
				closer = ""
			}
			continue
		case strings.HasPrefix(line, "```"), strings.HasPrefix(line, "~~~"):
			closer = line[:3]
		case strings.HasPrefix(line, "<!--"):
			if !strings.Contains(line, "-->") {
				closer = "-->"
			}
		case strings.HasPrefix(line, "#"):
			if heading == "" {
				heading = strings.Trim(line, "# ")
			}
		case strings.Trim(line, "-=*_ ") != "":
			words = append(words, strings.Fields(line)...)
			continue
		case line != "" && heading == "" && len(words) > 0: // the underline of a heading
			heading, words = strings.Join(words, " "), nil
		}
		if len(words) > 0 {
			break
		}
	}
	if len(words) == 0 {
		words = strings.Fields(heading)
	}
	paragraph := strings.Join(words, " ")
	return strings.TrimSpace(fmt.Sprintf("%.*s", maxDescriptionChars, paragraph))
}

func isTrue(value any) bool {
	switch strings.ToLower(fmt.Sprint(value)) {
	case "true", "yes", "on", "1":
		return true
	}
	return false
}

func lineAt(text string, offset int) int { return 1 + strings.Count(text[:offset], "\n") }

// ParseError says where and why a SKILL.md cannot be read.
type ParseError struct {
	Line    int
	Message string
}

func (e *ParseError) Error() string { return fmt.Sprintf("%s:%d: %s", FileName, e.Line, e.Message) }

// unreadable returns the error for a mistake that Parse cannot tolerate.
func unreadable(line int, format string, args ...any) error {
	cause := &ParseError{Line: line, Message: fmt.Sprintf(format, args...)}
	return fault.New(fault.InvalidSkill, "%v", cause).With("line", strconv.Itoa(line)).Because(cause)
}
