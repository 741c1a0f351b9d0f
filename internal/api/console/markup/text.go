// Package markup turns untrusted text into HTML that shows all of it, and does nothing else.
// It is the only part of the console that makes HTML outside a template.
package markup

import (
	"html/template"
	"regexp"
	"strings"

	"github.com/skilld/skilld/internal/plumbing/textfile"
	"github.com/skilld/skilld/internal/skill"
)

var (
	// spelled matches a character as skill.Reveal spells it, once that is escaped.
	spelled = regexp.MustCompile(`&lt;(?:U\+[0-9A-F]{4,6}|0x[0-9A-F]{2})&gt;`)
	colours = regexp.MustCompile(`\x1b\[[0-9;]*m`)
	oneLine = strings.NewReplacer("\n", "<U+000A>", "\t", "<U+0009>")
)

// marked escapes a text whose invisible characters are spelled out, and marks them.
func marked(revealed string) string {
	return spelled.ReplaceAllString(template.HTMLEscapeString(revealed), `<mark class="unseen">$0</mark>`)
}

// Label returns a name as one line of visible characters, for a place that takes no HTML.
func Label(name string) string { return oneLine.Replace(skill.Reveal(name)) }

// Name shows a name, path or host. Its direction of writing cannot reorder the text around it.
func Name(name string) template.HTML {
	return template.HTML(`<bdi dir="ltr">` + marked(Label(name)) + `</bdi>`)
}

// Code shows lines of a file.
func Code(text string) template.HTML { return template.HTML(marked(skill.Reveal(text))) }

// Prose shows sentences, in which emoji and joiners keep their shape.
func Prose(text string) template.HTML {
	return template.HTML(marked(skill.RevealHidden(strings.ToValidUTF8(text, "\ufffd"))))
}

// Message shows one of the daemon's messages, in which backticks enclose a command.
func Message(text string) template.HTML {
	parts := strings.Split(string(Prose(text)), "`")
	if len(parts)%2 == 0 {
		return Prose(text)
	}
	for i := 1; i < len(parts); i += 2 {
		parts[i] = "<code>" + parts[i] + "</code>"
	}
	return template.HTML(strings.Join(parts, ""))
}

// Output shows what a script printed, less its colours. A line that it wrote over is shown too.
func Output(text string) template.HTML {
	return Prose(textfile.Normalize([]byte(colours.ReplaceAllString(text, ""))))
}
