package bench

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/skilld/skilld/toolkit"
)

// BenchmarkLocalFolder measures a call of the tools on a local folder in a session. The user has
// changed one file before it, and its command reads that and changes another.
func BenchmarkLocalFolder(b *testing.B) {
	rounds := sized(20, 1)
	table := results.table(
		fmt.Sprintf("A one-file change through `--dir`, in a session (p50 in ms, %d samples)", rounds),
		"Folder", "First run", "A later run", "Reading a file", "Editing a file")
	b.Setenv("XDG_CACHE_HOME", b.TempDir())
	var later []time.Duration
	for _, count := range sized([]int{10, 20_000}, []int{10, 200}) {
		contents := map[string]string{}
		for i := range count {
			contents[fmt.Sprintf("d%d/f%d.txt", i/50, i)] = strings.Repeat(fmt.Sprintf("%09d\n", i), 100)
		}
		dir := filepath.Join(b.TempDir(), "project")
		must(b, os.CopyFS(dir, folderOf(contents)))
		d := startDaemon(b, "docker", "")
		conversation, err := toolkit.New(d.Client, toolkit.Options{Dir: dir})
		must(b, err)
		call := func(tool string, arguments map[string]string, want string) func() error {
			return func() error {
				encoded, _ := json.Marshal(arguments)
				result := conversation.Call(b.Context(), toolkit.Call{Name: tool, Arguments: string(encoded)})
				if result.Err != nil || !strings.Contains(result.Text, want) {
					return fmt.Errorf("%s: %s", tool, result.Text)
				}
				return nil
			}
		}
		var first, runs, reads, edits samples
		first.take(b, call("run_code", map[string]string{"language": "bash", "code": "true"}, "Exit code 0"))
		for round := range rounds {
			mark := fmt.Sprintf("round %d.", round)
			must(b, os.WriteFile(filepath.Join(dir, "d0/f0.txt"), []byte(mark), 0o644))
			time.Sleep(pause)
			runs.take(b, call("run_code", map[string]string{"language": "bash", "code": "tee out.txt <d0/f0.txt"}, mark))
			reads.take(b, call("read_workspace_file", map[string]string{"path": "out.txt"}, mark))
			edits.take(b, call("edit_workspace_file",
				map[string]string{"path": "d0/f0.txt", "old": mark, "new": ""}, "Edited"))
		}
		table.add(fmt.Sprintf("%d files", count),
			millis(first[0]), millis(runs.median()), millis(reads.median()), millis(edits.median()))
		later = append(later, runs.median())
		must(b, conversation.Close(b.Context()))
		d.Stop()
	}
	results.atMost("A one-file change through `--dir` in a session, on 20,000 files to 10",
		10, ratio(later[1], later[0]), "×")
}
