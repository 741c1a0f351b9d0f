package markup

import (
	"bytes"
	"fmt"
	"html/template"
	"net/url"
	"strings"
	"unicode"

	"github.com/yuin/goldmark"
	"github.com/yuin/goldmark/ast"
	"github.com/yuin/goldmark/extension"
	gfm "github.com/yuin/goldmark/extension/ast"
	"github.com/yuin/goldmark/parser"
	"github.com/yuin/goldmark/text"
	"github.com/yuin/goldmark/util"
)

// Parsing can take the square of a text's marks in time, and of its cells in memory. A text
// past one of these bounds is shown as it was written.
const (
	maxMarkdownBytes = 256 << 10
	maxMarkdownLines = 5000
	maxMarks         = 10000
	maxCells         = 32
	maxNesting       = 24
)

// markdown knows neither raw HTML nor link definitions, which therefore stay text.
var markdown = goldmark.New(
	goldmark.WithExtensions(extension.Table),
	goldmark.WithParser(parser.NewParser(
		parser.WithBlockParsers(
			util.Prioritized(parser.NewSetextHeadingParser(), 100),
			util.Prioritized(parser.NewThematicBreakParser(), 200),
			util.Prioritized(parser.NewListParser(), 300),
			util.Prioritized(parser.NewListItemParser(), 400),
			util.Prioritized(parser.NewCodeBlockParser(), 500),
			util.Prioritized(parser.NewATXHeadingParser(), 600),
			util.Prioritized(parser.NewFencedCodeBlockParser(), 700),
			util.Prioritized(parser.NewBlockquoteParser(), 800),
			util.Prioritized(parser.NewParagraphParser(), 1000),
		),
		parser.WithInlineParsers(
			util.Prioritized(parser.NewCodeSpanParser(), 100),
			util.Prioritized(parser.NewLinkParser(), 200),
			util.Prioritized(parser.NewEmphasisParser(), 500),
		),
	)),
).Parser()

// Markdown renders a document beneath a page's first heading. A model reads the source, so a reader
// must see all of it: a link shows its address, a picture is named and not loaded, and HTML and
// entities stay text. If rendering would still lose a letter, the source is shown, and rendered is false.
func Markdown(source string) (html template.HTML, rendered bool) {
	if isTame(source) {
		r := &renderer{source: []byte(source)}
		r.children(markdown.Parse(text.NewReader(r.source)))
		if r.letters == letters(source) {
			return template.HTML(r.out.String()), true
		}
	}
	return "<pre>" + Prose(source) + "</pre>", false
}

func isTame(source string) bool {
	marks, lines := 0, 0
	for line := range strings.Lines(source) {
		for _, mark := range "*_[]`" {
			marks += strings.Count(line, string(mark))
		}
		// Only what precedes a line's text can open quotes and lists.
		opening := line[:len(line)-len(strings.TrimLeft(line, "> \t-+*0123456789.)"))]
		nesting := strings.Count(opening, ">") + len(strings.Fields(opening))
		if lines++; strings.Count(line, "|") > maxCells || nesting > maxNesting {
			return false
		}
	}
	return len(source) <= maxMarkdownBytes && lines <= maxMarkdownLines && marks <= maxMarks
}

// letters counts the characters that cannot be Markdown's own marks, digits among them.
func letters(text string) (count int) {
	for _, r := range text {
		if unicode.IsLetter(r) || unicode.IsDigit(r) || r > unicode.MaxASCII {
			count++
		}
	}
	return count
}

type renderer struct {
	source []byte
	out    strings.Builder
	// letters counts those of the source that it has shown.
	letters int
	// headings holds the source's levels of the sections that are open.
	headings []int
}

func (r *renderer) text(text []byte) {
	r.letters += letters(string(text))
	r.out.WriteString(string(Prose(string(text))))
}

func (r *renderer) children(parent ast.Node) {
	for child := parent.FirstChild(); child != nil; child = child.NextSibling() {
		r.node(child)
	}
}

func (r *renderer) element(tag, attributes string, node ast.Node) {
	r.out.WriteString("<" + tag + attributes + ">")
	r.children(node)
	r.out.WriteString("</" + tag + ">")
}

var plainTags = map[ast.NodeKind]string{
	ast.KindParagraph: "p", ast.KindBlockquote: "blockquote", ast.KindCodeSpan: "code",
	gfm.KindTable: "table", gfm.KindTableHeader: "tr", gfm.KindTableRow: "tr", gfm.KindTableCell: "td",
}

func (r *renderer) node(node ast.Node) {
	switch n := node.(type) {
	case *ast.Text:
		if n.IsRaw() {
			r.text(n.Value(r.source))
		} else {
			r.text(util.UnescapePunctuations(n.Value(r.source)))
		}
		if n.HardLineBreak() {
			r.out.WriteString("<br>")
		} else if n.SoftLineBreak() {
			r.out.WriteString("\n")
		}
	case *ast.Heading:
		r.element(fmt.Sprint("h", r.headingLevel(n.Level)), "", n)
	case *ast.Emphasis:
		r.element([]string{"em", "strong"}[n.Level-1], "", n)
	case *ast.List:
		if n.IsOrdered() {
			r.element("ol", "", n)
		} else {
			r.element("ul", "", n)
		}
	case *ast.ListItem:
		// An item keeps the number that its author wrote.
		rest := bytes.TrimLeft(r.source[min(max(n.Pos(), 0), len(r.source)):], " \t")
		if number := rest[:len(rest)-len(bytes.TrimLeft(rest, "0123456789"))]; len(number) > 0 {
			r.letters += len(number)
			r.element("li", fmt.Sprintf(` value="%s"`, number), n)
		} else {
			r.element("li", "", n)
		}
	case *ast.ThematicBreak:
		r.out.WriteString("<hr>")
	case *ast.CodeBlock, *ast.FencedCodeBlock:
		r.codeBlock(n)
	case *ast.Link:
		r.link(n, n.Destination, n.Title)
	case *ast.Image:
		r.out.WriteString(`<span class="badge">picture</span> `)
		r.link(n, n.Destination, n.Title)
	default:
		if tag := plainTags[n.Kind()]; tag == "td" && n.Parent().Kind() == gfm.KindTableHeader && n.HasChildren() {
			r.element("th", "", n)
		} else if tag != "" {
			r.element(tag, "", n)
		} else {
			r.children(n)
		}
	}
}

// headingLevel skips no level, whatever the source does, as screen readers expect.
func (r *renderer) headingLevel(level int) int {
	for len(r.headings) > 0 && r.headings[len(r.headings)-1] >= level {
		r.headings = r.headings[:len(r.headings)-1]
	}
	r.headings = append(r.headings, level)
	return min(len(r.headings)+1, 6)
}

func (r *renderer) codeBlock(block ast.Node) {
	r.out.WriteString("<pre>")
	if fenced, ok := block.(*ast.FencedCodeBlock); ok && fenced.Info != nil {
		r.out.WriteString(`<span class="language">`)
		r.text(fenced.Info.Value(r.source))
		r.out.WriteString("</span>")
	}
	r.text(block.Lines().Value(r.source))
	r.out.WriteString("</pre>")
}

// link shows the label as plain text, and then the address. Only the address can be followed, and only
// to the web: a relative one would lead into the console, with the reader's rights.
func (r *renderer) link(node ast.Node, destination, title []byte) {
	r.children(node)
	r.out.WriteString(` <span class="address">(`)
	address := string(destination)
	parsed, err := url.Parse(address)
	if err == nil && (parsed.Scheme == "http" || parsed.Scheme == "https") && parsed.Host != "" && parsed.User == nil &&
		!strings.ContainsFunc(address, func(r rune) bool { return r <= ' ' || r > '~' || r == '\\' }) {
		r.out.WriteString(`<a rel="noreferrer noopener" href="` + template.HTMLEscapeString(address) + `">`)
		r.text(destination)
		r.out.WriteString("</a>")
	} else {
		r.text(destination)
	}
	if len(title) > 0 {
		r.out.WriteString(" ")
		r.text(title)
	}
	r.out.WriteString(")</span>")
}
