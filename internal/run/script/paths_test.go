package script

import (
	"strings"
	"testing"
)

func TestPathsInTheHomeFolder(t *testing.T) {
	for code, want := range map[string]string{
		`F=~/.tool/a.json; cat "$HOME"/b "${HOME}/c/"`:          "~/.tool/a.json ~/b ~/c",
		`Path.home() / ".tool" / "a.json"`:                      "~/.tool/a.json",
		`os.path.join(HOME, ".tool", "a.json")`:                 "~/.tool/a.json",
		"read(`${os.homedir()}/a`, `${process.env.HOME}/b`)":    "~/a ~/b",
		`open("/root/.tool/a"); open('/home/node/b')`:           "~/.tool/a ~/b",
		`Get-Content "$env:USERPROFILE\.tool\a"`:                "~/.tool/a",
		"# cat ~/a\nmkdir -p ~/b\necho 'see ~/c'\ncat x/root/d": "",
		`~/.claude/skills/pdf/a.py ~/.cache/a ~/.local/bin/a`:   "",
	} {
		if got := strings.Join(HomePaths(code), " "); got != want {
			t.Errorf("%s: got %q, want %q", code, got, want)
		}
	}
}

func TestPathsOnAnAuthorsDisk(t *testing.T) {
	for code, want := range map[string]string{
		`open("C:\\Users\\ann\\a.txt")`:   `C:\\Users\\ann\\a.txt`,
		`root = 'D:/notes'`:               "D:/notes",
		`run("C:\\Windows\\a.exe")`:       "",
		`print("Plan D:\nnothing")`:       "",
		`ROOT="/mnt/d/site"; /mnt/data/a`: "/mnt/d/site",
		`cat /mnt/data/a`:                 "",
		`cat /home/node/a`:                "",
	} {
		if got := AuthorsPath(code); got != want {
			t.Errorf("%s: got %q, want %q", code, got, want)
		}
	}
}

func TestAdviceForWhatARunCouldNotFind(t *testing.T) {
	for stderr, want := range map[string]string{
		"Missing registry at /tmp/home/.tool/a.json.":                     "~/.tool/a.json is not there, since",
		"can't open file '/tmp/home/.claude/skills/b/b.py': No such file": "companions",
		"Cannot connect to the Docker daemon at unix:///a.sock.":          "no Docker engine",
		"tool not found at /tmp/home/.local/bin/tool":                     "~/.local/bin/tool is not there",
		"wrote /tmp/home/a.json":                                          "",
		"/tmp/home/.cache/a: No such file or directory":                   "",
	} {
		got := strings.Join(Advice([]byte(stderr), true, nil, "/skills/a"), "\n")
		if !strings.Contains(got, want) || want == "" && got != "" {
			t.Errorf("%s: got %q, want %q", stderr, got, want)
		}
	}
}

func TestAScriptThatGoesOnWithoutAFileAtHomeGetsNoAdvice(t *testing.T) {
	if got := Advice([]byte("no settings found at /tmp/home/.tool/a.json"), false, nil, "/skills/a"); len(got) > 0 {
		t.Errorf("got %q", got)
	}
}
