package needs

import (
	"path"
	"regexp"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"github.com/skilld/skilld/internal/run/script"
)

var pythonCommand = regexp.MustCompile(`^python(3(\.\d+)?)?$`)

func (s *scanner) scanShell(text string, optional bool) {
	parsed, err := syntax.NewParser().Parse(strings.NewReader(text), s.file)
	if err != nil {
		return // the shell will say what is wrong with it
	}
	// branches holds the statements that run only under a condition, and open those around the present one.
	branches, open := map[syntax.Node]bool{}, []bool{optional}
	elses := map[*syntax.IfClause]bool{}
	// arrays has the first words that each array has been given, which are programs if it is run.
	arrays := map[string][]Need{}
	mark := func(statements ...*syntax.Stmt) {
		for _, statement := range statements {
			branches[statement] = true
		}
	}
	syntax.Walk(parsed, func(node syntax.Node) bool {
		if node == nil {
			open = open[:len(open)-1]
			return true
		}
		conditional := open[len(open)-1] || branches[node]
		open = append(open, conditional)
		switch node := node.(type) {
		case *syntax.FuncDecl:
			if node.Name != nil {
				s.programs[node.Name.Value] = true
			}
		case *syntax.IfClause:
			mark(slices.Concat(node.Cond, node.Then)...)
			if len(node.Cond) == 1 && node.Cond[0].Negated && stops(node.Then...) && !elses[node] {
				s.add(Program, soughtProgram(node.Cond[0]), conditional)
			}
			elses[node.Else] = true
		case *syntax.CaseItem:
			mark(node.Stmts...)
		case *syntax.BinaryCmd:
			switch node.Op {
			case syntax.OrStmt:
				mark(node.Y)
				// With `a || exit 1`, the script cannot do without a.
				sought, vital := soughtProgram(node.X), !node.X.Negated && stops(node.Y)
				if !vital || sought != "" {
					mark(node.X)
				}
				if vital {
					s.add(Program, sought, conditional)
				}
			case syntax.AndStmt:
				mark(node.Y)
			default:
			}
		case *syntax.Assign:
			if node.Name != nil && !node.Append && node.Array != nil && len(node.Array.Elems) > 0 &&
				node.Array.Elems[0].Value != nil {
				first := Need{Name: wordText(node.Array.Elems[0].Value.Parts), Optional: conditional}
				arrays[node.Name.Value] = append(arrays[node.Name.Value], first)
			}
		case *syntax.CallExpr:
			name := commandArray(node)
			for _, first := range arrays[name] {
				s.scanCommand([]string{first.Name}, "", first.Optional || conditional)
			}
			delete(arrays, name)
		case *syntax.Stmt:
			s.scanStatement(node, conditional)
		}
		return true
	})
}

func (s *scanner) scanStatement(statement *syntax.Stmt, optional bool) {
	call, ok := statement.Cmd.(*syntax.CallExpr)
	if !ok {
		return
	}
	var argv []string
	for _, word := range call.Args {
		argv = append(argv, wordText(word.Parts))
	}
	stdin := ""
	for _, redirect := range statement.Redirs {
		if redirect.Hdoc != nil {
			stdin = wordText(redirect.Hdoc.Parts)
		}
	}
	s.scanCommand(argv, stdin, optional)
}

// commandArray returns the name in a command that begins with "${name[@]}", or nothing.
func commandArray(call *syntax.CallExpr) string {
	if len(call.Args) == 0 {
		return ""
	}
	part := call.Args[0].Parts[0]
	if quoted, ok := part.(*syntax.DblQuoted); ok && len(quoted.Parts) > 0 {
		part = quoted.Parts[0]
	}
	if expansion, ok := part.(*syntax.ParamExp); ok && expansion.Param != nil {
		return expansion.Param.Value
	}
	return ""
}

// lookUpCommands ask whether a program is there.
var lookUpCommands = []string{"command", "which", "type", "hash"}

// soughtProgram returns the program that a statement such as `command -v jq` looks for, or nothing.
func soughtProgram(statement *syntax.Stmt) string {
	call, ok := statement.Cmd.(*syntax.CallExpr)
	if !ok || len(call.Args) < 2 || !slices.Contains(lookUpCommands, call.Args[0].Lit()) {
		return ""
	}
	return wordText(call.Args[len(call.Args)-1].Parts)
}

// stops reports whether statements end the script with a failure.
func stops(statements ...*syntax.Stmt) bool {
	if len(statements) == 0 {
		return false
	}
	switch last := statements[len(statements)-1].Cmd.(type) {
	case *syntax.Block:
		return stops(last.Stmts...)
	case *syntax.CallExpr:
		if len(last.Args) < 2 {
			return false
		}
		command := last.Args[0].Lit()
		return command == "die" || command == "exit" && last.Args[1].Lit() != "0"
	default:
		return false
	}
}

// wordText puts "$" for each part of a word that the shell would compute.
func wordText(parts []syntax.WordPart) string {
	var text strings.Builder
	for _, part := range parts {
		switch part := part.(type) {
		case *syntax.Lit:
			text.WriteString(part.Value)
		case *syntax.SglQuoted:
			text.WriteString(part.Value)
		case *syntax.DblQuoted:
			text.WriteString(wordText(part.Parts))
		default:
			text.WriteByte('$')
		}
	}
	return text.String()
}

// launchers start the program that follows their own words.
var launchers = []string{"env", "exec", "nohup", "sudo", "timeout"}

func (s *scanner) scanCommand(argv []string, stdin string, optional bool) {
	for len(argv) > 1 && slices.Contains(launchers, argv[0]) {
		if argv[0] == "timeout" && len(argv) > 2 && !strings.HasPrefix(argv[1], "-") {
			argv = argv[1:] // its time limit
		}
		for argv = argv[1:]; len(argv) > 1 && strings.Contains(argv[0], "="); {
			argv = argv[1:]
		}
	}
	if len(argv) == 0 {
		return
	}
	for _, word := range argv {
		if script.Interpreter(word, nil) != "" && len(s.started) < MaxNeeds && !slices.Contains(s.started, word) {
			s.started = append(s.started, word)
		}
	}
	program := argv[0]
	// A virtual environment's activate script defines deactivate.
	if path.Base(program) == program && program != "deactivate" {
		s.add(Program, program, optional)
	}
	// after returns the word that follows an option.
	after := func(options ...string) string {
		i := slices.IndexFunc(argv[:len(argv)-1], func(word string) bool { return slices.Contains(options, word) })
		if i < 0 {
			return ""
		}
		return argv[i+1]
	}
	operand := ""
	if i := slices.IndexFunc(argv[1:], func(word string) bool { return !strings.HasPrefix(word, "-") }); i >= 0 {
		operand = argv[1+i]
	}
	switch {
	case pythonCommand.MatchString(program):
		if after("-m") == operand {
			s.addPythonModule(operand, optional)
		}
		s.scanPython(after("-c")+stdin, optional)
	case program == script.Node:
		s.scanNode(after("-e", "--eval", "-p")+stdin, optional)
	case program == "bash" || program == "sh":
		s.scanShell(after("-c", "-lc", "-ec"), optional)
	case program == "npx" || program == "bunx":
		// It takes a program's name too, as in `npx tsc`.
		need := Need{Kind: Program, Name: Package{NPM, operand}.Name()}
		if p, known := WellKnown(need); !known || p.Ecosystem != NPM || p.Name() == need.Name {
			need.Kind = NodeModule
		}
		s.add(need.Kind, need.Name, true)
	case slices.Contains(lookUpCommands, program):
		s.seek(Program, operand, true)
	}
}
