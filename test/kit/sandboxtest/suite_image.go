package sandboxtest

import (
	"archive/tar"
	"crypto/rand"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/skilld/skilld/internal/sandbox"
	"github.com/skilld/skilld/test/kit/expect"
	"github.com/skilld/skilld/test/kit/machinetest"
)

const probeSource = `package main

import "os"

func main() {
	seed, _ := os.ReadFile("/opt/seed")
	println(string(seed), os.WriteFile("/data/new", nil, 0o644) != nil, os.Getuid(), os.Getenv("KEPT"), os.Getenv("OVER"), os.Getenv("HOME"))
}
`

// OwnImage makes images that hold one static program: no libc, no shell and no
// /tmp. Their /opt is a link, as in images made from ostree.
type OwnImage struct {
	t     *testing.T
	Name  string
	probe []byte
}

// NewOwnImage returns a name that has no image yet.
func NewOwnImage(t *testing.T) OwnImage {
	Engine(t)
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "probe.go"), []byte(probeSource), 0o600); err != nil {
		t.Fatal(err)
	}
	build := machinetest.Build("go", "build", "probe.go")
	build.Dir = dir
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	probe, err := os.ReadFile(filepath.Join(dir, "probe"))
	if err != nil {
		t.Fatal(err)
	}
	return OwnImage{t, "skilld-test-" + strings.ToLower(rand.Text()), probe}
}

// Tag makes an image and gives it the name.
func (o OwnImage) Tag(seed string, settings ...string) {
	file, err := os.Create(filepath.Join(o.t.TempDir(), "image.tar"))
	if err != nil {
		o.t.Fatal(err)
	}
	archive := tar.NewWriter(file)
	err = errors.Join(archive.WriteHeader(&tar.Header{Name: "data/", Typeflag: tar.TypeDir, Mode: 0o777}),
		archive.WriteHeader(&tar.Header{Name: "opt", Typeflag: tar.TypeSymlink, Linkname: "data"}))
	for name, content := range map[string][]byte{"tools/probe": o.probe, "data/seed": []byte(seed)} {
		err = errors.Join(err, archive.WriteHeader(&tar.Header{Name: name, Mode: 0o755, Size: int64(len(content))}))
		_, writeErr := archive.Write(content)
		err = errors.Join(err, writeErr)
	}
	if err := errors.Join(err, archive.Close(), file.Close()); err != nil {
		o.t.Fatal(err)
	}
	args := []string{"import"}
	for _, setting := range append(settings, `ENV PATH=/tools KEPT="a b" OVER=image HOME=/root`, "USER root",
		`ENTRYPOINT ["/missing"]`, `CMD ["x"]`, "WORKDIR /data", "HEALTHCHECK --interval=1s CMD /missing") {
		args = append(args, "--change", setting)
	}
	id := strings.TrimSpace(Docker(o.t, append(args, file.Name(), o.Name)...))
	o.t.Cleanup(func() {
		// Removing a derived image removes its untagged base too.
		made := strings.Fields(Docker(o.t, "images", "--quiet", "--filter", "label=skilld.base.id="+id))
		_ = exec.Command("docker", append(append([]string{"rmi"}, made...), id)...).Run()
	})
}

// OperatorsImage is the contract for an image that was not made for skilld, and whose name moves.
func OperatorsImage(t *testing.T, b sandbox.Backend) {
	image := NewOwnImage(t)
	image.Tag("first", "VOLUME /data")
	h := NewHarness(t, b)
	h.Spec.Image = image.Name
	probe := func() string {
		return h.Run(t, sandbox.Job{Argv: []string{"probe"}, Env: []string{"OVER=job"}}).Stderr
	}
	if got, want := probe(), "first true 65532 a b job /tmp/home\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}

	expect.Eventually(t, "a container is warm", func() bool { return h.Pool.Stats().Warm == 1 })
	started := h.Pool.Stats().Started
	image.Tag("second")
	defer h.Pool.Close()
	expect.Eventually(t, "the pool follows the name", func() bool { return h.Pool.Stats().Started > started })
	if got, want := probe(), "second true 65532 a b job /tmp/home\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

// Docker runs the engine's command line, which must succeed.
func Docker(t testing.TB, args ...string) string {
	t.Helper()
	output, err := exec.Command("docker", args...).CombinedOutput()
	if err != nil {
		t.Fatalf("docker %v: %v: %s", args, err, output)
	}
	return string(output)
}
