package environment

import (
	"strings"
	"testing"

	"github.com/skilld/skilld/internal/run/needs"
)

func TestAnotherImageIsAdvisedOnlyWhereOneWouldHelp(t *testing.T) {
	for program, want := range map[string]string{
		"xcrun":     "a sandbox is Linux",
		"docker":    "which a sandbox may not do",
		"xdg-open":  "a sandbox has none",
		"sw_vers":   "a part of macOS",
		"curl.exe":  "for Windows",
		"apt-get":   "manages a machine",
		"terraform": "have the operator set image",
	} {
		var resolved Resolved
		if got := resolved.Explain(needs.Need{Kind: needs.Program, Name: program}); !strings.Contains(got, want) {
			t.Errorf("got %q, want %q in it", got, want)
		}
	}
}

func TestAModuleThatNoInstallWouldBringSaysWhy(t *testing.T) {
	for module, want := range map[string]string{"win32com": "a sandbox is Linux", "torch": "take gigabytes", "bpy": "an application"} {
		var resolved Resolved
		if got := resolved.Explain(needs.Need{Kind: needs.PythonModule, Name: module}); !strings.Contains(got, want) {
			t.Errorf("got %q, want %q in it", got, want)
		}
	}
}
