package faults

import (
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"maps"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/skilld/skilld/internal/store/database"
	"github.com/skilld/skilld/test/kit/daemontest"
	"github.com/skilld/skilld/test/kit/expect"
)

var writeFixture = flag.Bool("write-fixture", false, "add the fixture of this release's format to testdata")

func (d *daemon) format() int {
	d.t.Helper()
	return int(daemontest.Status(d.t, d.Client).Host.StoreFormat)
}

func fixture(format int) (archive, token string) {
	name := fmt.Sprint("testdata/format-", format)
	return name + ".tar.gz", name + ".token"
}

// restore unpacks an archive as the daemon's data folder, as the manual says to.
func (d *daemon) restore(archive string) {
	d.t.Helper()
	expect.NoError(d.t, os.Mkdir(d.DataDir, 0o700))
	mustRun(d.t, "tar", "-xf", archive, "-C", d.DataDir)
}

func TestStoreOfEveryFormatOpensWhole(t *testing.T) {
	t.Parallel()
	if *writeFixture {
		addFixture(t)
	}
	for format, latest := 1, 1; format <= latest; format++ {
		archive, tokenFile := fixture(format)
		token, err := os.ReadFile(tokenFile)
		if err != nil {
			t.Fatalf("format %d needs a fixture, which `make store-fixture` writes: %v", format, err)
		}
		d := newDaemon(t, "docker", populatedConfig)
		d.restore(archive)
		d.Start()
		latest = d.format()
		checkPopulated(t, d, string(token))
		d.stopsCleanly()
	}
}

func addFixture(t *testing.T) {
	d := newDaemon(t, "docker", populatedConfig)
	token := populate(t, d)
	archive, tokenFile := fixture(d.format())
	if _, err := os.Stat(archive); err == nil {
		t.Fatalf("%s exists, and a released format's fixture never changes", archive)
	}
	d.stopsCleanly()
	// No call makes a token that never expires, and the fixture must not.
	folder, err := database.Open(t.Context(), database.Options{Dir: d.DataDir})
	expect.NoError(t, err)
	_, err = folder.Records.Exec(t.Context(), "UPDATE tokens SET expires = ?", int64(math.MaxInt64))
	expect.NoError(t, errors.Join(err, folder.Close()))
	expect.NoError(t, os.MkdirAll(filepath.Dir(archive), 0o755))
	mustRun(t, "tar", "-czf", archive, "--owner=0", "--group=0", "--numeric-owner", "-C", d.DataDir, ".")
	expect.NoError(t, os.WriteFile(tokenFile, []byte(token+"\n"), 0o644))
}

func TestNewerFormatIsRefusedUntouched(t *testing.T) {
	t.Parallel()
	d := newDaemon(t, "docker", "")
	archive, _ := fixture(1)
	d.restore(archive)
	expect.NoError(t, os.WriteFile(filepath.Join(d.DataDir, "format"), []byte("999\n"), 0o600))
	expect.NoError(t, os.WriteFile(filepath.Join(d.DataDir, "tmp", "of-the-future"), nil, 0o600))
	before := describeFolder(t, d.DataDir)
	d.refusesToStart("newer skilld", "format 999", "upgrade")
	if !maps.Equal(before, describeFolder(t, d.DataDir)) {
		t.Error("the folder was changed")
	}
}

// describeFolder returns each entry's mode, size, time and bytes.
func describeFolder(t *testing.T, dir string) map[string]string {
	t.Helper()
	entries := map[string]string{}
	expect.NoError(t, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err != nil {
			return err
		}
		var data []byte
		if !info.IsDir() {
			data, err = os.ReadFile(path)
		}
		entries[strings.TrimPrefix(path, dir)] = fmt.Sprint(info.Mode(), info.Size(), info.ModTime().UnixNano(), string(data))
		return err
	}))
	return entries
}
