package skill

import (
	"fmt"
	"iter"
	"strings"
	"unicode"
	"unicode/utf8"
)

const blackFlag = '🏴'

// flagLength returns the length of the flag of England, Scotland or Wales that a text starts
// with, or zero. No other emoji is spelt with tag characters: other tags are a hidden text.
func flagLength(text string) int {
	const start, end = "🏴\U000e0067\U000e0062", "\U000e007f"
	for _, flag := range []string{
		start + "\U000e0065\U000e006e\U000e0067" + end,
		start + "\U000e0073\U000e0063\U000e0074" + end,
		start + "\U000e0077\U000e006c\U000e0073" + end,
	} {
		if strings.HasPrefix(text, flag) {
			return len(flag)
		}
	}
	return 0
}

// Visible drops the characters that a model reads and a person does not see, but for
// those that scripts and emoji need. Control characters are left to Escape.
func Visible(text string) string {
	var kept strings.Builder
	from := 0
	for i, r := range hiddenIn(text) {
		if !unicode.IsControl(r) {
			kept.WriteString(text[from:i])
			from = i + utf8.RuneLen(r)
		}
	}
	if from == 0 {
		return text
	}
	return kept.String() + text[from:]
}

// Reveal spells out, like <U+202E> or <0xFF>, all that a screen would hide or act on, but for
// line ends and tabs. It is for names and code, where any such character can disguise something.
func Reveal(text string) string {
	const brailleBlank = 0x2800
	var shown strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		switch {
		case r == utf8.RuneError && size == 1:
			fmt.Fprintf(&shown, "<0x%02X>", text[0])
		case r != '\n' && r != '\t' && !unicode.IsPrint(r), invisible(r), r == brailleBlank:
			fmt.Fprintf(&shown, "<%U>", r)
		default:
			shown.WriteRune(r)
		}
		text = text[size:]
	}
	return shown.String()
}

// RevealHidden is Reveal for prose. It leaves spaces, and the characters that scripts and emoji need.
func RevealHidden(text string) string {
	var shown strings.Builder
	from := 0
	for i, r := range hiddenIn(text) {
		fmt.Fprintf(&shown, "%s<%U>", text[from:i], r)
		from = i + utf8.RuneLen(r)
	}
	return shown.String() + text[from:]
}

// hiddenIn yields the invisible characters that no script or emoji needs, with their offsets.
func hiddenIn(text string) iter.Seq2[int, rune] {
	return func(yield func(int, rune) bool) {
		var previous rune
		flagEnd := 0
		for i, r := range text {
			if r == blackFlag {
				flagEnd = i + flagLength(text[i:])
			}
			if i >= flagEnd && invisible(r) {
				next, _ := utf8.DecodeRuneInString(text[i+utf8.RuneLen(r):])
				if !isNeeded(previous, r, next) && !yield(i, r) {
					return
				}
			}
			previous = r
		}
	}
}

// isNeeded reports whether an invisible character shapes its neighbours. Several
// in a row never do, and could hide a message.
func isNeeded(previous, r, next rune) bool {
	mayNeedOne := previous > unicode.MaxASCII && !invisible(previous) &&
		!unicode.In(previous, unicode.Latin, unicode.Cyrillic)
	switch {
	case r == '\ufe0e' || r == '\ufe0f': // text or emoji style, also of a keycap
		return mayNeedOne || next == '\u20e3' && !invisible(previous)
	case r == '\u200c' || r == '\u200d': // joiners, which in Indic scripts may end a word after a mark
		joins := (mayNeedOne || previous == '\ufe0f') && next > unicode.MaxASCII && !invisible(next)
		return joins || mayNeedOne && unicode.IsMark(previous) && !unicode.Is(unicode.Inherited, previous)
	case '\u180b' <= r && r <= '\u180f': // the forms of a Mongolian letter
		return mayNeedOne && unicode.Is(unicode.Mongolian, previous)
	case '\U000e0100' <= r && r <= '\U000e011f': // the forms of an ideograph, as in Japanese names
		return unicode.Is(unicode.Han, previous)
	}
	// Arabic signs that span the digits after them.
	return unicode.Is(unicode.Prepended_Concatenation_Mark, r) && !invisible(next)
}

// invisible reports whether a character has no glyph of its own.
func invisible(r rune) bool {
	if r <= unicode.MaxASCII {
		return unicode.IsControl(r) && r != '\t' && r != '\n' && r != '\r'
	}
	return unicode.In(r, unicode.Cc, unicode.Cf, unicode.Variation_Selector, unicode.Other_Default_Ignorable_Code_Point)
}
