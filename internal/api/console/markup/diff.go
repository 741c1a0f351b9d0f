package markup

import (
	"fmt"
	"html/template"
	"iter"
	"regexp"
	"strings"
)

// DiffLine is one line of a unified diff.
type DiffLine struct {
	// Kind is "added", "removed", "same", or "note" for a line that is in neither file.
	Kind string
	// Old and New are its numbers in each file, or 0 if it is not in that file.
	Old, New int
	Sign     string
	Text     string
}

// DiffLines numbers the lines of a unified diff that has no header.
func DiffLines(diff string) iter.Seq[DiffLine] {
	return func(yield func(DiffLine) bool) {
		var old, now, length int
		for text := range strings.Lines(diff) {
			text = strings.TrimSuffix(text, "\n")
			line := DiffLine{Kind: "note", Text: text}
			switch sign := text[:min(len(text), 1)]; sign {
			case "+":
				line, now = DiffLine{"added", 0, now, sign, text[1:]}, now+1
			case "-":
				line, old = DiffLine{"removed", old, 0, sign, text[1:]}, old+1
			case " ":
				line, old, now = DiffLine{"same", old, now, "", text[1:]}, old+1, now+1
			case "@":
				// If this fails, only the numbers are wrong.
				_, _ = fmt.Sscanf(text, "@@ -%d,%d +%d,%d", &old, &length, &now, &length)
			}
			if !yield(line) {
				return
			}
		}
	}
}

// word matches what can be the name of a host, a variable or a package.
var word = regexp.MustCompile(`\w(?:[\w.-]*\w)?`)

// Highlight is like Code, and marks each word that is among some, which are in lower case.
// A word also counts by its last part, as in process.env.TOKEN, or its first, as in yaml.load.
func Highlight(line string, words map[string]bool) template.HTML {
	var html strings.Builder
	from := 0
	for _, at := range word.FindAllStringIndex(line, -1) {
		start, end := at[0], at[1]
		whole := strings.ToLower(line[start:end])
		first, _, _ := strings.Cut(whole, ".")
		switch last := whole[strings.LastIndexByte(whole, '.')+1:]; {
		case words[whole]:
		case words[last]:
			start = end - len(last)
		case words[first]:
			end = start + len(first)
		default:
			continue
		}
		// A word inside a spelled-out character must not take it apart.
		if !strings.HasSuffix(line[:start], "<") && !strings.HasSuffix(line[:start], "<U+") {
			fmt.Fprintf(&html, `%s<mark class="new">%s</mark>`, Code(line[from:start]), Code(line[start:end]))
			from = end
		}
	}
	return template.HTML(html.String()) + Code(line[from:])
}
