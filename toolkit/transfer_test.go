package toolkit_test

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/plumbing/iofunc"
	"github.com/skilld/skilld/test/kit/daemontest"
	"github.com/skilld/skilld/toolkit"
)

// eachFolder runs a test in a workspace, and in a local folder.
func eachFolder(t *testing.T, test func(t *testing.T, options toolkit.Options)) {
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	t.Run("workspace", func(t *testing.T) { test(t, toolkit.Options{}) })
	t.Run("local", func(t *testing.T) { test(t, toolkit.Options{Dir: t.TempDir()}) })
}

func (c chat) content(name string) string {
	c.t.Helper()
	_, content, err := c.Open(c.t.Context(), name)
	check(c.t, err)
	defer content.Close()
	data, err := io.ReadAll(content)
	check(c.t, err)
	return string(data)
}

func TestALargeFileIsStreamedInAndOut(t *testing.T) {
	d := daemontest.StartProcess(t, daemontest.Options{})
	daemontest.Upload(t, d.Client, "tool", evalSkill())
	eachFolder(t, func(t *testing.T, options toolkit.Options) {
		const size = 200 << 20
		c, sent, received := open(t, d.Client, options), sha256.New(), sha256.New()
		// Other tests leave garbage and live data, so only growth after a collection counts.
		liveHeap := func() int64 {
			var memory runtime.MemStats
			runtime.GC()
			runtime.ReadMemStats(&memory)
			return int64(memory.HeapAlloc)
		}
		before, passed := liveHeap(), 0
		watch := iofunc.Writer(func(p []byte) (int, error) {
			if passed += len(p); passed%(size/4) < len(p) {
				if grown := liveHeap() - before; grown > size/2 {
					t.Errorf("the client holds %d bytes", grown)
				}
			}
			return len(p), nil
		})
		random := io.LimitReader(rand.NewChaCha8([32]byte{}), size)
		_, err := c.Upload(t.Context(), "in.bin", size, io.TeeReader(random, io.MultiWriter(sent, watch)))
		check(t, err)
		result := c.eval("sha256sum in.bin; mkdir out; mv in.bin out/big.PDF; echo a,b >t.csv; ln -s t.csv link",
			fmt.Sprintf("%x", sent.Sum(nil)))
		want := []toolkit.File{
			{Path: "t.csv", Size: 4, MediaType: "text/csv"},
			{Path: "out/big.PDF", Size: size, MediaType: "application/pdf"},
		}
		if !slices.Equal(result.Files, want) {
			t.Fatalf("the result links to %v", result.Files)
		}
		file, content, err := c.Open(t.Context(), want[1].Path)
		check(t, err)
		defer content.Close()
		_, err = io.Copy(io.MultiWriter(received, watch), content)
		if err != nil || file != want[1] || !slices.Equal(received.Sum(nil), sent.Sum(nil)) {
			t.Errorf("%v came back changed: %v", file, err)
		}
	})
}

func TestAnUploadOfTheWrongSizeChangesNothing(t *testing.T) {
	d := daemontest.Start(t, daemontest.Options{NoEngine: true})
	eachFolder(t, func(t *testing.T, options toolkit.Options) {
		c := open(t, d.Client, options)
		c.call("write_workspace_file", object{"path": "in/a", "content": "old"})
		for _, size := range []int64{-1, 0, 4, 6} {
			_, err := c.Upload(t.Context(), "in/a", size, strings.NewReader("12345"))
			if !errors.Is(err, fault.InvalidArgument) || c.content("in/a") != "old" {
				t.Errorf("with the size %d: %v, and the file has %q", size, err, c.content("in/a"))
			}
		}
		for name, want := range map[string]error{"in": fault.InvalidPath, "b": fault.FileNotFound} {
			if _, _, err := c.Open(t.Context(), name); !errors.Is(err, want) {
				t.Errorf("opening %s: %v", name, err)
			}
		}
	})
}
