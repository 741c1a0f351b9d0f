package needs

import (
	"regexp"
	"slices"
	"strings"

	"github.com/skilld/skilld/internal/run/script"
)

const maxInstructed = 64

var (
	fencedCode = regexp.MustCompile("(?ms)^[ \t]*```+[ \t]*(\\w*)[^\n`]*\n(.*?)^[ \t]*```")
	codeSpan   = regexp.MustCompile("`([^`\n]+)`")
	// placeholder is what documents write for an argument, and a shell reads as a redirection.
	placeholder = regexp.MustCompile(`<[\w ./-]+>|(?m:^\s*\$ )`)

	installLine = regexp.MustCompile(`\b(?:(pip3? +install|pipx +install|uv +add|uv +tool +install|poetry +add)` +
		`|(?:npm +(?:install|i|add)|(?:pnpm|yarn|bun) +(?:add|install))) +((?:\\\n|[^\n` + "`" + `;&|#\\])+)`)
	uvWith = regexp.MustCompile(`\buv +run\b.*`)
	// Each admits a name and its versions, and so no URL, path or file.
	pythonWord = regexp.MustCompile(`^[A-Za-z0-9][\w.-]*(\[[\w,-]+\])?([=<>~!]=?\d[\w.*,=<>~!]*)?$`)
	npmWord    = regexp.MustCompile(`^(@[a-z0-9][\w.-]*/)?[a-z0-9][a-z0-9_.-]*(@[\w.^~*<>=-]+)?$`)
	// notAName matches what stands for a package in an example, and installers, which the image has.
	notAName = regexp.MustCompile(`(?i)^((my|your|some)[-_].*|(package|pkg|module|library|dependency)s?([-_]?(name|\d))?` +
		`|foo|bar|xxx+|x|name|pip|npm|uv|\d+)$|\.(txt|toml|whl|tgz|gz|zip|json|py)$`)
	// proseWord ends a command that runs on into a sentence.
	proseWord = regexp.MustCompile(`(?i)^(and|or|if|to|in|for|then|first|with|the|` +
		`is|on|from|when|before|inside|will|was|failed)$`)
)

func (s *scanner) scanDocument(text string, isInstructions bool) {
	var code strings.Builder
	for _, block := range fencedCode.FindAllStringSubmatch(text, -1) {
		code.WriteString(block[2])
		switch language := strings.ToLower(block[1]); {
		case slices.Contains([]string{"bash", "sh", "shell", "zsh", "console"}, language):
			s.scanShell(placeholder.ReplaceAllString(block[2], " "), true)
		// Reference pages show far more libraries than any one task uses.
		case !isInstructions:
		case strings.HasPrefix(language, "py"):
			s.scanCode(script.Python, block[2], true)
		case slices.Contains([]string{"javascript", "js", "mjs", "typescript", "ts"}, language):
			s.scanCode(script.Node, block[2], true)
		}
	}
	prose := fencedCode.ReplaceAllString(text, "")
	for _, span := range codeSpan.FindAllStringSubmatch(prose, -1) {
		code.WriteString(span[1] + "\n")
		// A span may be anything, so only one with an option counts as a command.
		if program, rest, _ := strings.Cut(span[1], " "); strings.HasPrefix(rest, "-") {
			s.add(Program, program, true)
		}
	}
	if !isInstructions {
		s.mentioned = append(s.mentioned, installsIn(text)...)
		return
	}
	s.scanMetadata(text)
	for _, instructed := range installsIn(code.String()) {
		s.instruct(instructed)
	}
	// In a sentence, nothing marks where the names end.
	for _, mentioned := range installsIn(codeSpan.ReplaceAllString(prose, "")) {
		if s.mentioned = append(s.mentioned, mentioned); mentioned.isWellKnown() {
			s.instruct(mentioned)
		}
	}
}

func (s *scanner) instruct(p Package) {
	p.Requirement = strings.Clone(p.Requirement)
	if len(s.Instructed) < maxInstructed && !slices.Contains(s.Instructed, p) {
		s.Instructed = append(s.Instructed, p)
	}
}

// installsIn returns the packages that the install commands in a text name.
func installsIn(text string) (packages []Package) {
	for _, found := range installLine.FindAllStringSubmatch(text, MaxNeeds) {
		ecosystem := NPM
		if found[1] != "" {
			ecosystem = Python
		}
		packages = append(packages, readOperands(ecosystem, strings.Fields(strings.ReplaceAll(found[2], "\\\n", " ")))...)
	}
	for _, line := range uvWith.FindAllString(text, MaxNeeds) {
		words := strings.Fields(strings.ReplaceAll(line, "--with=", "--with "))
		for i, word := range words[:len(words)-1] {
			if word == "--with" {
				packages = append(packages, readOperands(Python, words[i+1:i+2])...)
			}
		}
	}
	return packages
}

func readOperands(ecosystem Ecosystem, words []string) (packages []Package) {
	pattern := pythonWord
	if ecosystem == NPM {
		pattern = npmWord
	}
	for i := 0; i < len(words); i++ {
		option, _, _ := strings.Cut(words[i], "=")
		switch option {
		case "-i", "--index-url", "--extra-index-url", "--index", "--registry", "-f", "--find-links":
			return nil // a stranger may hold the same names in our index
		case "-r", "--requirement", "-c", "-e", "--editable", "-t", "--target", "--prefix", "--python", "-p", "--group",
			"--only-binary", "--no-binary", "--filter", "-w", "--workspace", "--omit", "--cwd":
			if option == words[i] {
				i++
			}
		}
		if strings.HasPrefix(option, "-") {
			continue
		}
		// Punctuation ends a sentence, or the string in which a script prints the command.
		word := strings.TrimRight(strings.TrimLeft(words[i], `"'`), `"'.,):*`)
		if !pattern.MatchString(word) || proseWord.MatchString(word) {
			break
		}
		p := Package{ecosystem, word}
		if p.isWellKnown() || !notAName.MatchString(p.Name()) && !notAName.MatchString(word) {
			packages = append(packages, p)
		}
		if last := words[i][len(words[i])-1]; strings.IndexByte(".,):", last) >= 0 {
			break
		}
	}
	return packages
}
