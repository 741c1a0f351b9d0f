package needs

import (
	"regexp"
	"sort"
	"strings"
)

var (
	pythonBranch   = regexp.MustCompile(`^(if|elif|else|except|case)\b`)
	pythonFunction = regexp.MustCompile(`^(?:async +)?def +(\w+)`)
	pythonCall     = regexp.MustCompile(`(\w+)\(`)
	givesUp        = regexp.MustCompile(`\bexit\(|\braise\b`)
)

// flow says which lines of a Python file a run may never reach, or survives the failure of.
type flow struct {
	lines []flowLine
	// unconditional says, for each function that the file calls, whether some call is sure to be made.
	unconditional map[string]bool
}

type flowLine struct {
	offset, indent int
	text           string
	// function is the one that the line is in. guarded means that within it, the line is in a branch.
	function string
	guarded  bool
}

func readFlow(text string) flow {
	f := flow{unconditional: map[string]bool{}}
	offset := 0
	for line := range strings.Lines(text) {
		// A closing bracket may stand at the indentation of the statement that it continues.
		if code := strings.TrimSpace(line); code != "" && code[0] != ')' {
			f.lines = append(f.lines, flowLine{offset: offset, indent: strings.Index(line, code), text: code})
		}
		offset += len(line)
	}
	// Each open block holds what the lines within it inherit.
	blocks := []flowLine{{indent: -1}}
	for i := range f.lines {
		line := &f.lines[i]
		for blocks[len(blocks)-1].indent >= line.indent {
			blocks = blocks[:len(blocks)-1]
		}
		line.function, line.guarded = blocks[len(blocks)-1].function, blocks[len(blocks)-1].guarded
		block := *line
		switch function := pythonFunction.FindStringSubmatch(line.text); {
		case function != nil:
			block.function, line.text = function[1], ""
		case strings.HasPrefix(line.text, "try:") && recovers(f.lines[i:]):
			block.guarded, line.guarded = true, true
		case pythonBranch.MatchString(line.text) && !strings.Contains(line.text, "__name__"):
			block.guarded = true
		}
		blocks = append(blocks, block)
	}
	f.followCalls()
	return f
}

// recovers reports whether the try statement that begins lines goes on after an error.
func recovers(lines []flowLine) bool {
	const lookAhead = 400
	handling := false
	for _, line := range lines[1:min(len(lines), lookAhead)] {
		if line.indent <= lines[0].indent {
			if line.indent < lines[0].indent || !strings.HasPrefix(line.text, "except") {
				break
			}
			handling = true
		}
		if handling && givesUp.MatchString(line.text) {
			return false
		}
	}
	return handling
}

func (f *flow) followCalls() {
	sureCalls := map[string][]string{} // by the calling function
	for _, line := range f.lines {
		for _, call := range pythonCall.FindAllStringSubmatch(line.text, -1) {
			f.unconditional[call[1]] = false
			if !line.guarded {
				sureCalls[line.function] = append(sureCalls[line.function], call[1])
			}
		}
	}
	var reach func(function string)
	reach = func(function string) {
		for _, called := range sureCalls[function] {
			if !f.unconditional[called] {
				f.unconditional[called] = true
				reach(called)
			}
		}
	}
	for function := range sureCalls {
		// What this file never calls is there for another to call.
		if _, called := f.unconditional[function]; !called {
			reach(function)
		}
	}
}

func (f *flow) conditionalAt(offset int) bool {
	i := sort.Search(len(f.lines), func(i int) bool { return f.lines[i].offset > offset }) - 1
	if i < 0 {
		return false
	}
	sure, called := f.unconditional[f.lines[i].function]
	return f.lines[i].guarded || called && !sure
}
