package markup

import (
	"html/template"
	"slices"
	"strings"
	"testing"

	"golang.org/x/net/html"
)

func TestTextShowsWhatAScreenWouldHide(t *testing.T) {
	unseen := func(spelling string) string { return `<mark class="unseen">&lt;` + spelling + `&gt;</mark>` }
	for _, c := range []struct {
		got  template.HTML
		want string
	}{
		{Name("a\u202e<b>\n"), `<bdi dir="ltr">a` + unseen("U+202E") + "&lt;b&gt;" + unseen("U+000A") + "</bdi>"},
		{Code("a\u00a0\u2800\u3164"), "a" + unseen("U+00A0") + unseen("U+2800") + unseen("U+3164")},
		{Code("\xff\t\n"), unseen("0xFF") + "\t\n"},
		{Prose("⚠️ 👩‍💻 a\u200db"), "⚠️ 👩‍💻 a" + unseen("U+200D") + "b"},
		{Message("run `a <b>`"), "run <code>a &lt;b&gt;</code>"},
		{Message("a lone `"), "a lone `"},
		{Output("\x1b[1;31mred\x1b[0m\rover\x1b[2K"), "red\nover" + unseen("U+001B") + "[2K"},
		{
			Highlight("env.KEY KEYS a.example/x yaml.load <U+200B>", map[string]bool{
				"key": true, "a.example": true, "yaml": true, "200b": true, "u": true,
			}),
			`env.<mark class="new">KEY</mark> KEYS <mark class="new">a.example</mark>/x ` +
				`<mark class="new">yaml</mark>.load ` + unseen("U+200B"),
		},
	} {
		if string(c.got) != c.want {
			t.Errorf("got  %s\nwant %s", c.got, c.want)
		}
	}
}

func TestMarkdownIsRendered(t *testing.T) {
	got, _ := Markdown("### A\n\n###### B\n\n3. *c* `\\*`\\*\n3. x\n   1. y\n\n> 10) z\n\n|d|\n|-|\n|e|\n")
	const want = `<h2>A</h2><h3>B</h3><ol><li value="3"><em>c</em> <code>\*</code>*</li>` +
		`<li value="3">x<ol><li value="1">y</li></ol></li></ol><blockquote><ol><li value="10">z</li></ol></blockquote>` +
		`<table><tr><th>d</th></tr><tr><td>e</td></tr></table>`
	if got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestMarkdownThatWouldHideOrCostTooMuchIsShownAsWritten(t *testing.T) {
	for name, source := range map[string]string{
		"a cell past the header's": "|a|\n|-|\n|b|an order|\n",
		"a number in such a cell":  "|a|\n|-|\n|b|10.0.0.1|\n",
		"a wide table":             strings.Repeat("|a", 1000) + "\n" + strings.Repeat("|-", 1000) + "\n",
		"deep quotes":              strings.Repeat(">", 1000) + "a",
		"deep lists":               strings.Repeat("- ", 1000) + "a",
		"many brackets":            strings.Repeat("[a](", maxMarks),
		"many lines":               strings.Repeat("a\n", maxMarkdownLines+1),
		"many bytes":               strings.Repeat("a", maxMarkdownBytes+1),
	} {
		if got, rendered := Markdown(source); rendered || got != "<pre>"+Prose(source)+"</pre>" {
			t.Errorf("%s: got %.200s", name, got)
		}
	}
}

func FuzzMarkdownKeepsItsLettersAndMakesOnlyPlainElements(f *testing.F) {
	for _, seed := range []string{
		"<script>a</script>\n<!-- b -->\n\n[c]: d 'e'\n", "[a](javascript:b) ![c](http://d/e 'f') [g](<http://h\"i>)",
		"```a b\nc\n```\n    d\n> e\n\n|f|\n|-|\n|`g\\|h`|i|", "[![a](http://b)](http://c) &lt;&#0; **d**",
	} {
		f.Add(seed)
	}
	allowed := strings.Fields(
		"p h2 h3 h4 h5 h6 em strong ol ul li hr br pre code blockquote table tr th td span mark a")
	f.Fuzz(func(t *testing.T, source string) {
		got, _ := Markdown(source)
		var shown strings.Builder
		for tokens := html.NewTokenizer(strings.NewReader(string(got))); tokens.Next() != html.ErrorToken; {
			token := tokens.Token()
			if token.Type == html.TextToken {
				shown.WriteString(token.Data)
			} else if !slices.Contains(allowed, token.Data) {
				t.Fatalf("it has %s", token)
			}
			for _, attribute := range token.Attr {
				isWeb := attribute.Key == "href" && strings.HasPrefix(strings.ToLower(attribute.Val), "http")
				if !isWeb && !slices.Contains([]string{"class", "rel", "value"}, attribute.Key) {
					t.Fatalf("it has %s", token)
				}
			}
		}
		for letter := 'a'; letter <= 'z'; letter++ {
			if strings.Count(shown.String(), string(letter)) < strings.Count(source, string(letter)) {
				t.Fatalf("a %c is lost from %s", letter, got)
			}
		}
	})
}

func TestDiffLinesAreNumbered(t *testing.T) {
	got := slices.Collect(DiffLines("@@ -4,2 +7,2 @@\n a\n-b\n++c\n\\ No newline at end of file\n"))
	want := []DiffLine{
		{"note", 0, 0, "", "@@ -4,2 +7,2 @@"}, {"same", 4, 7, "", "a"}, {"removed", 5, 0, "-", "b"},
		{"added", 0, 8, "+", "+c"}, {"note", 0, 0, "", `\ No newline at end of file`},
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %v", got)
	}
}
