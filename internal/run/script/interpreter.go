package script

import (
	"bytes"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/skilld/skilld/internal/plumbing/textfile"
)

// The programs that several spellings lead to.
const (
	Python = "python3"
	Node   = "node"
	// TypeScript is the runtime image's launcher for TypeScript.
	TypeScript = "ts-run"
)

// interpreter is what a file's first line or name asks for.
type interpreter struct {
	env     []string // the KEY=value words of an `env -S` shebang
	program string   // empty when nothing says
	flags   []string
	// favourite is the TypeScript runner that the shebang named, if any.
	favourite string
}

// Interpreter returns the program that runs a file, given its first
// [HeadBytes]. It is empty for a binary, and for a file that does not say.
func Interpreter(name string, head []byte) string { return interpreterOf(name, head).program }

func byExtension(name string) string {
	switch extension(name) {
	case ".py":
		return Python
	case ".sh", ".bash":
		return "bash"
	case ".js", ".mjs", ".cjs":
		return Node
	case ".ts", ".mts", ".cts":
		return TypeScript
	case ".zsh":
		return "zsh"
	case ".pl":
		return "perl"
	case ".rb":
		return "ruby"
	case ".php":
		return "php"
	case ".lua":
		return "lua"
	case ".r":
		return "Rscript"
	case ".ps1":
		return powerShell
	}
	return ""
}

var (
	shebangWord = regexp.MustCompile(`(?:[^\s"']|"[^"]*"|'[^']*')+`)
	quotedPart  = regexp.MustCompile(`"([^"]*)"|'([^']*)'`)
	// Python 2 is another language, so it keeps its name and is reported missing.
	anyPython3 = regexp.MustCompile(`^python(3(\.\d+)*)?(\.exe)?$`)
	// binFolder matches where programs live on the machines that skills are written on.
	binFolder = regexp.MustCompile(`^(/usr|/usr/local|/opt/local|/opt/homebrew|/home/.*|/Users/.*|/nix/.*|/snap)?/s?bin$`)
)

// shebang returns the words of a file's "#!" line.
func shebang(head []byte) []string {
	line, _, _ := bytes.Cut(textfile.Decode(head), []byte("\n"))
	rest, ok := bytes.CutPrefix(line, []byte("#!"))
	if !ok || bytes.ContainsRune(rest, 0) {
		return nil
	}
	words := shebangWord.FindAllString(string(rest), -1)
	for i, word := range words {
		words[i] = quotedPart.ReplaceAllString(word, "$1$2")
	}
	return words
}

// interpreterOf reads a shebang for what its author meant, since the paths and
// launchers of the author's machine are not in the image.
func interpreterOf(name string, head []byte) interpreter {
	if isELF(head) {
		return interpreter{}
	}
	env, words := skipEnv(shebang(head))
	if len(words) == 0 {
		return interpreter{program: byExtension(name)}
	}
	in := interpreter{env: env, program: words[0], flags: words[1:]}
	base := path.Base(strings.ReplaceAll(in.program, `\`, "/"))
	switch {
	case anyPython3.MatchString(base):
		in.program = Python
	case slices.Contains([]string{"uv", "pipx", "pdm", "poetry", "hatch"}, base):
		// These install a script's declared dependencies, which skilld does itself.
		in.program, in.flags = Python, nil
	case slices.Contains([]string{"bun", "deno", "tsx", "ts-node", "ts-node-esm", "npx", "bunx"}, base):
		in.program, in.flags, in.favourite = TypeScript, nil, favouriteRunner(words)
	case base == Node && byExtension(name) == TypeScript:
		in.program, in.flags = TypeScript, nil
	case base == Node || base == "bash" || binFolder.MatchString(path.Dir(in.program)):
		in.program = base
	}
	return in
}

// skipEnv removes a leading env command, and returns the variables that it sets.
func skipEnv(words []string) (env, rest []string) {
	if len(words) == 0 || path.Base(words[0]) != "env" {
		return nil, words
	}
	for rest = words[1:]; len(rest) > 0; rest = rest[1:] {
		if joined, ok := strings.CutPrefix(rest[0], "-S"); ok && joined != "" {
			rest[0] = joined
		}
		switch word := rest[0]; {
		case word == "-u" && len(rest) > 1:
			rest = rest[1:]
		case strings.HasPrefix(word, "-"):
		case strings.Contains(word, "="):
			env = append(env, word)
		default:
			return env, rest
		}
	}
	return env, nil
}

func favouriteRunner(words []string) string {
	for _, word := range words {
		if base := path.Base(word); base == "bun" || base == "deno" || base == "tsx" {
			return base
		}
	}
	return ""
}

func isShell(program string) bool {
	return slices.Contains([]string{"bash", "sh", "dash", "zsh", "ksh"}, program)
}
