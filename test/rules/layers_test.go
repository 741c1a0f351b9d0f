package rules

import (
	"os/exec"
	"path"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/skilld/skilld/"

// layers goes from the top down. A package may import its own layer and those
// below. A name covers the packages beneath it that are not named themselves.
var layers = [][]string{
	{"cmd", "examples", "test"},
	{"internal/daemon", "internal/cli"},
	{"internal/daemon/config", "internal/team", "internal/api/grpcapi"},
	{"internal/api/console"},
	{"internal/api/mcpapi", "internal/api/toolapi", "toolkit", "internal/cli/localdir", "internal/cli/lockfile"},
	{"client", "internal/api/filestream", "internal/api/codec", "internal/api/describe", "gen"},
	{"internal/run/runner"},
	{"internal/catalog", "internal/run/environment", "internal/daemon/telemetry"},
	{
		"images", "internal/sandbox", "internal/skillstore", "internal/store", "internal/run", "internal/egress", "internal/api/auth",
		"internal/catalog/source", "internal/catalog/skillsh", "internal/catalog/search", "internal/catalog/prompt",
		"internal/catalog/embedding", "internal/replica",
	},
	{"internal/store/database", "internal/store/blob", "internal/store/disk", "internal/egress/guard"},
	{"internal/policy", "internal/skill", "internal/sandbox/protocol"},
	{"internal/filetree"},
	{"fault", "internal/plumbing"},
}

// confined lists the only packages that may import each of these. Another
// module's name covers its packages.
var confined = map[string][]string{
	"github.com/docker/docker":  {"internal/sandbox/docker", "internal/sandbox/docker/endpoint"},
	"github.com/coreos/go-oidc": {"internal/api/auth/oidc"},
	"github.com/minio/minio-go": {"internal/store/objectstore"},
	"github.com/jackc/pgx":      {"internal/store/database"},
	"k8s.io":                    {"internal/sandbox/kubernetes"},
	"github.com/yuin/goldmark":  {"internal/api/console/markup"},
	"modernc.org/sqlite":        {"internal/store/database"},
	// Every reader of text then treats a byte-order mark alike.
	"golang.org/x/text/encoding": {"internal/plumbing/textfile"},
	// Callers' programs get to these through the client alone, and so cannot skip authentication or quotas.
	module + "internal/run/runner": {"internal/api/grpcapi", "internal/daemon"},
	module + "internal/catalog":    {"internal/run/runner", "internal/team", "internal/api/grpcapi", "internal/daemon"},
}

func beneath(name, root string) bool { return name == root || strings.HasPrefix(name, root+"/") }

func layerOf(name string) int {
	for ; name != "."; name = path.Dir(name) {
		if layer := slices.IndexFunc(layers, func(roots []string) bool { return slices.Contains(roots, name) }); layer >= 0 {
			return layer
		}
	}
	return -1
}

// offence says what is wrong with an import, if anything is.
func offence(importer, imported string) string {
	if own, ok := strings.CutPrefix(imported, module); ok && layerOf(own) < layerOf(importer) {
		return "it is in a higher layer"
	}
	for root, allowed := range confined {
		covered := imported == root || !strings.HasPrefix(root, module) && beneath(imported, root)
		if covered && !slices.Contains(allowed, importer) {
			return "only " + strings.Join(allowed, ", ") + " may"
		}
	}
	return ""
}

func TestImportsPointOneWay(t *testing.T) {
	listed, err := exec.Command("go", "list", "-f", `{{.ImportPath}} {{join .Imports " "}}`, module+"...").Output()
	if err != nil {
		t.Fatal(err)
	}
	for line := range strings.Lines(string(listed)) {
		fields := strings.Fields(line)
		importer := strings.TrimPrefix(fields[0], module)
		if layerOf(importer) < 0 {
			t.Errorf("%s is in no layer", importer)
		}
		for _, imported := range fields[1:] {
			// The kit may reach what it sets up.
			if why := offence(importer, imported); why != "" && !beneath(importer, "test/kit") {
				t.Errorf("%s may not import %s: %s", importer, imported, why)
			}
		}
	}
}

func TestTheRulesCatchWhatTheyAreFor(t *testing.T) {
	for importer, imported := range map[string]string{
		"internal/run/runner":     module + "gen/skilld/v1",
		"internal/policy":         module + "internal/store/database",
		"internal/cli":            module + "internal/catalog",
		"internal/catalog/search": module + "internal/catalog",
		"internal/skillstore":     module + "test/kit/databasetest",
		"internal/sandbox/oci":    "github.com/docker/docker/client",
	} {
		if offence(importer, imported) == "" {
			t.Errorf("%s may import %s", importer, imported)
		}
	}
}
