package workspace

import (
	"bufio"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/test/kit/databasetest"
)

const writerDirVariable = "SKILLD_TEST_WRITER_DIR"

func generation(number int) files {
	content := files{"number": strconv.Itoa(number)}
	for i := range 10 {
		content[fmt.Sprint("file", i)] = fmt.Sprint(number, "-", i)
	}
	return content
}

func (h *host) generation() int {
	snapshot, err := h.Snapshot(h.t.Context(), "acme", "w")
	must(h.t, err)
	defer snapshot.Release()
	number, err := strconv.Atoi(read(h.t, snapshot.Tree)["number"])
	must(h.t, err)
	return number
}

// writeUntilKilled prints the number of each commit that succeeded. It ends by
// itself once nobody reads them.
func writeUntilKilled(h *host) {
	for number := h.generation() + 1; ; number++ {
		must(h.t, h.put("acme", "w", roomy, generation(number)))
		fmt.Println(number)
		_, err := h.Collect(h.t.Context(), never)
		must(h.t, err)
	}
}

func TestKilledWriterLosesNothingAcknowledged(t *testing.T) {
	databasetest.NeedsSQLite(t)
	if dir := os.Getenv(writerDirVariable); dir != "" {
		writeUntilKilled(openHost(t, dir))
	}
	h := newHost(t)
	must(t, h.put("acme", "w", roomy, generation(0)))
	random := rand.New(rand.NewPCG(1, 1))
	for range 15 {
		must(t, h.folder.Close())
		writer := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
		writer.Env = append(os.Environ(), writerDirVariable+"="+h.dir)
		stdout, err := writer.StdoutPipe()
		must(t, errors.Join(err, writer.Start()))
		var acknowledged int
		for lines := bufio.NewScanner(stdout); lines.Scan(); {
			if acknowledged == 0 {
				time.Sleep(time.Duration(random.IntN(20_000)) * time.Microsecond)
				must(t, writer.Process.Kill())
			}
			acknowledged, err = strconv.Atoi(lines.Text())
			must(t, err)
		}
		if err := writer.Wait(); acknowledged == 0 {
			t.Fatalf("the writer committed nothing: %v", err)
		}

		h.restart()
		found := h.generation()
		if found != acknowledged && found != acknowledged+1 {
			t.Fatalf("commit %d was acknowledged, and %d is there", acknowledged, found)
		}
		h.want("acme", "w", generation(found))
		h.wantWhole()
	}
}

func (h *host) wantWhole() {
	h.t.Helper()
	problems, err := h.Verify(h.t.Context())
	structural, checkErr := h.folder.Check(h.t.Context())
	staged, listErr := os.ReadDir(filepath.Join(h.dir, "files", "staging"))
	if err := errors.Join(err, checkErr, listErr); err != nil || len(problems)+len(structural)+len(staged) > 0 {
		h.t.Errorf("problems %v, %v; staged %v: %v", problems, structural, staged, err)
	}
}

func TestFullDiskIsAClearErrorAndPasses(t *testing.T) {
	databasetest.NeedsSQLite(t)
	dir := t.TempDir()
	if err := syscall.Mount("tmpfs", dir, "tmpfs", 0, "size=4m"); errors.Is(err, syscall.EPERM) && os.Getenv("CI") == "" {
		t.Skip("a small disk needs the right to mount")
	} else {
		must(t, err)
	}
	t.Cleanup(func() { must(t, syscall.Unmount(dir, syscall.MNT_DETACH)) })
	h := openHost(t, filepath.Join(dir, "data"))
	must(t, h.put("acme", "w", roomy, generation(1)))
	huge := strings.Repeat("x", 5<<20)
	refused(t, h.put("acme", "w", roomy, files{"huge": huge}), fault.DiskFull)

	filler := filepath.Join(dir, "filler")
	if err := os.WriteFile(filler, []byte(huge), 0o600); !errors.Is(err, syscall.ENOSPC) {
		t.Fatalf("filling the disk gave %v", err)
	}
	refused(t, h.put("acme", "w", roomy, generation(2)), fault.DiskFull)
	_, err := h.Put(t.Context(), "acme", "w", roomy, func(add filetree.Visit) error {
		return add(filetree.Entry{Path: "needs no blob", Kind: filetree.Dir}, nil)
	})
	refused(t, err, fault.DiskFull)
	h.want("acme", "w", generation(1))

	must(t, errors.Join(os.Remove(filler), h.put("acme", "w", roomy, generation(2))))
	h.restart()
	h.want("acme", "w", generation(2))
	h.wantWhole()
}
