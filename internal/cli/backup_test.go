package cli_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/skilld/skilld/internal/cli"
	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/test/kit/daemontest"
	"github.com/skilld/skilld/test/kit/expect"
)

func TestBackupWarnsOfFilesThatTheStoreHasLost(t *testing.T) {
	for name, config := range map[string]string{
		"in the data folder": "",
		"in shared blobs":    "store: {blobs: 'file://BLOBS', blob_cache: 1}",
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			blobs := filepath.Join(dir, "blobs")
			expect.NoError(t, os.Mkdir(blobs, 0o700))
			d := daemontest.Start(t, daemontest.Options{
				NoEngine: true, DataDir: filepath.Join(dir, "data"), Config: strings.Replace(config, "BLOBS", blobs, 1),
			})
			inSkill, inWorkspace := strings.Repeat("skill ", 1<<16), strings.Repeat("workspace ", 1<<16)
			daemontest.Upload(t, d.Client, "demo", map[string]string{"notes.txt": inSkill})
			_, err := d.Client.PutWorkspaceFiles(t.Context(), "draft", daemontest.Files(map[string]string{"a": inWorkspace}))
			expect.NoError(t, err)

			backUp := func() (stdout, stderr string) {
				var out, errOut strings.Builder
				archive := filepath.Join(t.TempDir(), "backup.tar")
				args := []string{"--addr", d.Address, "--json", "admin", "backup", archive}
				if code := cli.Main(args, nil, &out, &errOut); code != 0 {
					t.Fatalf("exit code %d: %s", code, errOut.String())
				}
				_, err := os.Stat(archive)
				expect.NoError(t, err)
				return out.String(), errOut.String()
			}
			if stdout, stderr := backUp(); stderr != "" || !strings.Contains(stdout, `"problems": 0`) {
				t.Errorf("the backup of a whole store printed %q and %q", stdout, stderr)
			}

			loseBlob(t, dir, inSkill)
			loseBlob(t, dir, inWorkspace)
			stdout, stderr := backUp()
			expect.Contains(t, stdout, `"problems": 2`)
			expect.Contains(t, stderr, "warning: the backup has 2 problems")
			if d.Logs.FilterMessage("the backup has problems").Len() != 1 {
				t.Error("the daemon did not log the problems once")
			}
		})
	}
}

// loseBlob removes every stored copy of some content from beneath a folder.
func loseBlob(t *testing.T, dir, content string) {
	t.Helper()
	hash, removed := filetree.HashOf([]byte(content)).Hex(), 0
	expect.NoError(t, filepath.WalkDir(dir, func(name string, item os.DirEntry, err error) error {
		if err != nil || item.IsDir() || !strings.Contains(name, hash) {
			return err
		}
		removed++
		return os.Remove(name)
	}))
	if removed == 0 {
		t.Fatal("no file has the blob's hash in its name")
	}
}
