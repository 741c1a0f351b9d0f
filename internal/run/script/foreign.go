package script

import (
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/skilld/skilld/internal/filetree"
)

const powerShell = "pwsh"

// BatchAdvice follows the name of one of [BatchFiles].
const BatchAdvice = "is a batch file for Windows, and a sandbox is Linux"

var (
	// ofWindows matches drives, the registry, programs and the commands that PowerShell has only there.
	ofWindows = regexp.MustCompile(`(?i)\b(?:[C-H]|HKLM|HKCU):\\|\b[\w-]{1,40}\.exe\b|-ComObject\b|\bSystem\.Windows\.\w{1,40}|` +
		`\$env:(?:windir|SystemRoot|ProgramFiles|ProgramData)\b|\b[a-z]{1,12}-(?:CimInstance|WmiObject|WinEvent|EventLog|Service|` +
		`ScheduledTask|Net(?:TCP|IP|Adapter|Firewall)\w{0,20}|AppxPackage|PnpDevice|Acl)\b`)
	asksForSystem = regexp.MustCompile(`(?i)\$Is(Windows|Linux|MacOS)\b`)
	blockComment  = regexp.MustCompile(`(?s)<#.*?#>`)

	// A workflow describes itself, and then calls functions that nothing in it defines.
	workflowHead = regexp.MustCompile(`(?m)^export const meta\b`)
	workflowCall = regexp.MustCompile(`(?:^|[^.\w])(?:agent|phase)\(`)
	ofBrowser    = regexp.MustCompile(`(?m)^[^"'\x60\n]*?(?:^|[^.\w"'\x60])(?:window|document|chrome|navigator)\.[a-z_]\w*`)
	ofNode       = regexp.MustCompile(`(?m)\brequire\(|^(?:import|export)\b|\bprocess\.|\bmodule\.exports\b` +
		`|\b(?:typeof|const|let|var) (?:window|document)\b`)
)

// MadeForAnother says that a script was written for another system or runtime
// than its interpreter in a sandbox, or gives nothing. The text follows the script's name.
func MadeForAnother(interpreter, code string) string {
	switch interpreter {
	case powerShell:
		code = remark.ReplaceAllString(blockComment.ReplaceAllString(code, ""), "")
		if found := ofWindows.FindString(code); found != "" && !asksForSystem.MatchString(code) {
			return "appears to be written for Windows, since it uses " + found + ", and a sandbox is Linux"
		}
	case Node:
		if workflowHead.MatchString(code) && workflowCall.MatchString(code) && !strings.Contains(code, "function agent(") {
			return "is a workflow for an agent's own runtime, which provides functions such as agent(): " +
				"Node cannot run it, so read it and take its steps yourself"
		}
		if !ofNode.MatchString(code) && ofBrowser.MatchString(remark.ReplaceAllString(code, "")) {
			return "appears to be written for a browser: Node has no window or document, so load it in a page"
		}
	}
	return ""
}

func isBatch(name string) bool { return extension(name) == ".bat" || extension(name) == ".cmd" }

// BatchFiles returns a skill's batch files, less those that have a twin in another language.
func BatchFiles(manifest filetree.Manifest) (files []string) {
	for _, entry := range manifest {
		if entry.Kind != filetree.File || !isBatch(entry.Path) || isSupport(entry.Path) {
			continue
		}
		hasTwin := slices.ContainsFunc([]string{"", ".sh", ".py", ".js", ".mjs", ".ps1"}, func(ending string) bool {
			_, found := manifest.Find(strings.TrimSuffix(entry.Path, path.Ext(entry.Path)) + ending)
			return found
		})
		if !hasTwin {
			files = append(files, entry.Path)
		}
	}
	return files
}
