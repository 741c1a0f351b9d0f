package script

import (
	"slices"
	"testing"

	"github.com/skilld/skilld/internal/sandbox/protocol"
)

func TestAnInstalledPathMayBeBuiltFromPieces(t *testing.T) {
	atHome := []string{protocol.HomeDir + "/.codex/skills/pdf"}
	for code, want := range map[string][]string{
		`Path.home() / ".codex" / "skills" / "pdf" / "fill.py"`:             atHome,
		`os.path.join(os.path.expanduser("~"), ".codex/skills", "pdf")`:     atHome,
		`path.join(os.homedir(), '.codex', 'skills', 'pdf', 'fill.js')`:     atHome,
		`path.join(process.env.HOME, '.codex', 'skills', 'pdf', 'fill.js')`: atHome,
		`open("/root/.codex/skills/pdf/a.json")`:                            atHome,
		`output / "skills" / "pdf"`:                                         nil,
		`[home, "skills", "pdf"]`:                                           nil,
	} {
		if got := Aliases(InstalledPathsIn(code), []string{"pdf"}); !slices.Equal(got, want) {
			t.Errorf("%s gives %q, want %q", code, got, want)
		}
	}
}
