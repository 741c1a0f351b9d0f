package embedding

import (
	"strings"

	"github.com/skilld/skilld/internal/skill"
)

// maxTextBytes is about the 256 tokens that small models read.
const maxTextBytes = 1000

// SkillText returns what stands for a skill. The start of its instructions helps
// short queries, which often name a tool that the description does not.
func SkillText(name, description, body string) string {
	return Clip(name + ": " + description + " " + body)
}

// Clip returns the start of a text, as one line of visible characters.
func Clip(text string) string {
	var line strings.Builder
	for word := range strings.FieldsSeq(text) {
		if line.Len() >= maxTextBytes {
			break
		}
		line.WriteString(word[:min(len(word), maxTextBytes)] + " ")
	}
	start := line.String()[:min(line.Len(), maxTextBytes)]
	return strings.TrimSpace(skill.Visible(strings.ToValidUTF8(start, "")))
}
