package manual

import (
	"strings"
	"testing"

	"github.com/skilld/skilld/test/kit/clustertest"
)

func TestKubernetes(t *testing.T) {
	clustertest.Need(t)
	stores := clustertest.StartStores(t)
	clustertest.RemoveAtEnd(t, "skilld")
	t.Setenv("PGPASSWORD", stores.Password)
	// The cluster has no registry, and has been given the images.
	_, page, _ := strings.Cut(pageUpTo(t, "docs/kubernetes.md", "## Values"), "\n## Install\n")
	newReader(t).follow(strings.NewReplacer(
		"registry.example.com/skilld:1", "skilld:latest",
		"registry.example.com/skilld-runtime:1", "skilld-runtime:latest",
		"postgres://skilld@db.example.com/skilld", stores.Database,
		"s3://acme-skilld/store?region=eu-west-1", stores.Blobs,
		" packaging/helm/", ` "$CHECKOUT"/packaging/helm/`,
	).Replace(page))
}
