package cli

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"
	"time"
)

func TestSafeLine(t *testing.T) {
	for text, want := range map[string]string{
		"\x1b[2J\x1b[31mred\x1b[0m":           "red",
		"a\x1b]52;c;ZXZpbA==\x07b":            "ab",
		"\x1b]8;;http://x\x1b\\link":          "link",
		"a\x1b]never ends":                    "a]never ends",
		"\x1b\x1b[0m[2J":                      "[2J",
		"a\u009b2Jb\x9b":                      "a2Jb\ufffd",
		"safe\rforged\b\x00\x7f":              "safeforged",
		"one\nskillctl: two\tthree":           "one skillctl: two three",
		"txt.\u202eexe\u2066\u200b\U000e0041": "txt.exe",
		"Проверка 中文 می\u200cخواهم 👩\u200d💻": "Проверка 中文 می\u200cخواهم 👩\u200d💻",
	} {
		if got := safeLine(text); got != want {
			t.Errorf("%+q: got %+q, want %+q", text, got, want)
		}
	}
}

func TestJSONKeepsItsValueAndIsSafe(t *testing.T) {
	const value = "a\x1b\u009b\u202e\U000e0041\x7f<é>\n"
	var out bytes.Buffer
	if err := (&app{stdout: newStream(&out)}).printJSON(value); err != nil {
		t.Fatal(err)
	}
	var got string
	if err := json.Unmarshal(out.Bytes(), &got); err != nil || got != value || safeText(out.String()) != out.String() {
		t.Errorf("printed %+q, which reads as %+q, %v", &out, got, err)
	}
}

func TestOnlyATerminalGetsADocumentChanged(t *testing.T) {
	const document = "a\x1b[2J\r\n\tb"
	for width, want := range map[int]string{0: document, 80: "a\n\tb\n"} {
		var out bytes.Buffer
		if (&app{stdout: &stream{writer: &out, width: width}}).printDocument(document); out.String() != want {
			t.Errorf("width %d: got %q, want %q", width, &out, want)
		}
	}
}

func TestTableFitsATerminal(t *testing.T) {
	var out bytes.Buffer
	rows := newTable("NAME", "DESCRIPTION")
	rows.add("中文名", strings.Repeat("字", 40))
	rows.add("a\nb", "")
	(&app{stdout: &stream{writer: &out, width: 30}}).printTable(rows, "")
	if want := "NAME    DESCRIPTION\n中文名  " + strings.Repeat("字", 10) + "…\na b     -\n"; out.String() != want {
		t.Errorf("got\n%swant\n%s", &out, want)
	}
}

func TestNoticesStartTheirOwnLines(t *testing.T) {
	var out bytes.Buffer
	a := &app{stdout: &stream{}, stderr: newStream(&out)}
	if _, err := a.stderr.Write([]byte("unfinished")); err != nil {
		t.Fatal(err)
	}
	if a.noticef("%s", "one\n\x1b[1Atwo"); out.String() != "unfinished\nskillctl: one\nskillctl: two\n" {
		t.Errorf("got %q", &out)
	}
}

func TestEndsKeepsStartAndEnd(t *testing.T) {
	kept := newCapture().stdout
	for _, part := range []string{"S", strings.Repeat("x", maxCapturedBytes-2), "E"} {
		_, _ = kept.Write([]byte(part))
	}
	if data, cut := kept.Joined(); cut || len(data) != maxCapturedBytes {
		t.Errorf("at the bound: %d bytes, cut %t", len(data), cut)
	}
	_, _ = kept.Write([]byte("ND"))
	if data, cut := kept.Joined(); !cut || len(data) != maxCapturedBytes || data[0] != 'S' || !bytes.HasSuffix(data, []byte("xEND")) {
		t.Errorf("past the bound: %d bytes, cut %t", len(data), cut)
	}
}

func TestParseDuration(t *testing.T) {
	for text, want := range map[string]time.Duration{"30s": 30 * time.Second, "1.5d": 36 * time.Hour, "30": 0, "0s": 0, "-1s": 0, "999999d": 0, "d": 0} {
		if got, err := parseDuration(text); got.AsDuration() != want || (err == nil) != (want > 0) {
			t.Errorf("%s: got %v, %v; want %v", text, got, err, want)
		}
	}
}
