package script

import (
	"bytes"
	"fmt"
	"io"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/plumbing/textfile"
	"github.com/skilld/skilld/internal/sandbox/protocol"
)

// maxRepairBytes bounds the scripts that [Runnable] rewrites in memory.
const maxRepairBytes = 4 << 20

// Command returns the command line for the file at name in a tree that the
// container has at dir. No shell interprets args.
func Command(tree filetree.Tree, dir, name string, args []string) ([]string, error) {
	head, err := readHead(tree, name)
	if err == nil && len(head) == HeadBytes && Interpreter(name, head) == Python {
		head, err = tree.ReadFile(name, maxSourceBytes)
	}
	if err != nil {
		return nil, err
	}
	return CommandFor(path.Join(dir, name), head, args)
}

// CommandFor is [Command] for the file at an absolute path in the container,
// given its start: at least [HeadBytes], and a Python script's imports.
func CommandFor(file string, start []byte, args []string) ([]string, error) {
	name, head := path.Base(file), start[:min(len(start), HeadBytes)]
	in := interpreterOf(file, head)
	wide := textfile.WideOf(head)
	var argv []string
	switch {
	case isELF(head):
		argv = []string{file}
	case wide != nil:
		return nil, fault.New(fault.InvalidArgument,
			"%q is saved as %s, which its interpreter cannot read: save it as UTF-8", name, wide.Name)
	case in.program == "":
		return nil, fault.New(fault.InvalidArgument,
			"nothing says how to run %q: give it a shebang, or an extension such as .py, .sh, .js or .ts", name)
	case in.program == TypeScript:
		argv = []string{"sh", "-c", typeScriptLauncher(in.favourite), "sh", file}
	case isShell(in.program) && needsRepair(head):
		// A file that Runnable has not repaired, such as the user's own, must stay as it is.
		flags := slices.DeleteFunc(in.flags, func(flag string) bool { return flag == "-" || flag == "--" })
		argv = slices.Concat([]string{in.program}, flags, []string{"-c", evalRepaired, file})
		if in.program == "bash" {
			in.env = append(in.env, "BASH_SOURCE="+file)
			argv[len(argv)-2] = "export -n BASH_SOURCE; " + evalRepaired
		}
	case in.program == Python:
		argv = slices.Concat([]string{in.program}, in.flags, pythonArgs(file, start))
	case in.program == powerShell:
		in.env = append(windowsFolders(), in.env...)
		fallthrough
	default:
		argv = slices.Concat([]string{in.program}, in.flags, []string{file})
	}
	if len(in.env) > 0 {
		argv = slices.Concat([]string{"env"}, in.env, argv)
	}
	return append(argv, args...), nil
}

// windowsFolders returns the variables from which PowerShell scripts build their paths, and which only Windows sets.
func windowsFolders() []string {
	const home = protocol.HomeDir
	return []string{"USERPROFILE=" + home, "APPDATA=" + home + "/.config", "LOCALAPPDATA=" + home + "/.cache", "TEMP=/tmp"}
}

// evalRepaired runs the file $0 without its byte-order mark and carriage returns.
const evalRepaired = `eval "$(sed -e '1s/^` + textfile.UTF8Mark + `//' -e 's/` + "\r" + `$//' "$0")"`

// typeScriptLauncher returns a shell program that starts the first TypeScript
// runner that the image has. It is made of constants only.
func typeScriptLauncher(favourite string) string {
	var launcher strings.Builder
	for _, runner := range []string{favourite, TypeScript, "tsx", "bun", "deno"} {
		if argv := Runtime(runner); argv != nil {
			fmt.Fprintf(&launcher, `command -v %s >/dev/null && exec %s "$@"; `, runner, strings.Join(argv, " "))
		}
	}
	return launcher.String() + "exec " + TypeScript // fails, and so names what is missing
}

// Runtime returns the words that come before a file to run it with one of the
// runners of TypeScript, and nil for any other name.
func Runtime(name string) []string {
	switch name {
	case "deno": // the sandbox decides what is allowed
		return []string{name, "run", "--allow-all"}
	case TypeScript, "tsx", "bun":
		return []string{name}
	}
	return nil
}

var moduleName = regexp.MustCompile(`^[\pL_][\pL\pN_-]*(\.[\pL\pN_-]+)*$`)

// Module returns the command line that runs one of a skill's Python modules,
// as `python -m` does. The skill's folder must be on PYTHONPATH.
//
// Only the skill's own modules run, because one of the library's or of the
// working folder's would run a caller's code with the skill's grants.
func Module(tree filetree.Tree, name string, args []string) ([]string, error) {
	dotted := strings.ReplaceAll(strings.TrimSuffix(path.Clean(name), ".py"), "/", ".")
	if !moduleName.MatchString(dotted) {
		return nil, fault.New(fault.InvalidArgument,
			"%.200q is not a Python module's name: write it as in scripts.report", name)
	}
	for _, module := range []string{dotted, "scripts." + dotted} {
		base := strings.ReplaceAll(module, ".", "/")
		for _, file := range []string{base + ".py", base + "/__main__.py"} {
			if _, ok := tree.Manifest.Find(file); ok {
				// -P keeps the working folder off the module path.
				return append([]string{Python, "-P", "-m", module}, args...), nil
			}
		}
	}
	var modules []string
	for _, entry := range tree.Manifest {
		if base, ok := strings.CutSuffix(entry.Path, ".py"); ok && !isSupport(entry.Path) {
			modules = append(modules, strings.ReplaceAll(strings.TrimSuffix(base, "/__main__"), "/", "."))
		}
	}
	if len(modules) == 0 {
		return nil, fault.New(fault.ScriptNotFound, "the skill has no Python modules: name one of its scripts instead")
	}
	return nil, fault.New(fault.ScriptNotFound,
		"the skill has no runnable module %q: choose from %s", dotted, quoted(modules))
}

// Runnable returns a run's copy of a skill, in which scripts can also start and
// source each other: each is executable, and has lost the byte-order mark and
// carriage returns that would break it. The stored skill does not change.
func Runnable(tree filetree.Tree) (filetree.Tree, error) {
	scripts, err := List(tree)
	if err != nil || len(scripts) == 0 {
		return tree, err
	}
	manifest := slices.Clone(tree.Manifest)
	// A script is repaired again each time it is opened, so that the copy holds no content.
	stored := map[string]filetree.Entry{}
	for i := range manifest {
		entry := &manifest[i]
		if _, listed := slices.BinarySearch(scripts, entry.Path); !listed {
			continue
		}
		entry.Mode |= 0o111
		content, err := repair(tree, *entry)
		if err != nil {
			return filetree.Tree{}, err
		}
		if content != nil {
			stored[entry.Path] = *entry
			entry.Size, entry.Hash = int64(len(content)), filetree.HashOf(content)
		}
	}
	return filetree.Tree{Manifest: manifest, Open: func(entry filetree.Entry) (io.ReadCloser, error) {
		if original, ok := stored[entry.Path]; ok {
			content, err := repair(tree, original)
			return io.NopCloser(bytes.NewReader(content)), err
		}
		return tree.Open(entry)
	}}, nil
}

// needsRepair goes by the first line, so that a carriage return which a clean
// file holds on purpose stays.
func needsRepair(head []byte) bool {
	line, _, _ := bytes.Cut(head, []byte("\n"))
	return bytes.HasPrefix(line, []byte(textfile.UTF8Mark)) || bytes.HasSuffix(line, []byte("\r"))
}

// repair returns a script's clean bytes, or nil if it is fine as it is.
func repair(tree filetree.Tree, entry filetree.Entry) ([]byte, error) {
	head, err := readHead(tree, entry.Path)
	if err != nil {
		return nil, err
	}
	shell := isShell(Interpreter(entry.Path, head))
	if !needsRepair(head) || entry.Size > maxRepairBytes || (!shell && shebang(head) == nil) {
		return nil, nil
	}
	content, err := tree.ReadFile(entry.Path, maxRepairBytes)
	if err != nil {
		return nil, fmt.Errorf("read %q: %w", entry.Path, err)
	}
	lines := 1 // other languages read CRLF themselves, but the kernel reads the shebang
	if shell {
		lines = -1
	}
	return append([]byte{}, bytes.Replace(textfile.Decode(content), []byte("\r\n"), []byte("\n"), lines)...), nil
}
