package localdir

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/store/disk"
)

// scriptFiles maps paths in a folder to the content that a script gave them. It
// covers only those whose author matters later: ignored files, and databases'
// sidecars. It is kept outside the folder, where no script can add to it.
type scriptFiles map[string]string

func fingerprint(entry filetree.Entry) string {
	return fmt.Sprint(entry.Kind, " ", entry.Hash.Hex(), " ", entry.Target)
}

// has reports whether an entry is still as a script wrote it.
func (w scriptFiles) has(entry filetree.Entry) bool { return w[entry.Path] == fingerprint(entry) }

func (w scriptFiles) paths() []string { return slices.Collect(maps.Keys(w)) }

// recordPaths returns where the record about something may be kept: in the user's cache,
// and else in the temporary folder, since a service may have no home.
func recordPaths(about, extension string) []string {
	name := filetree.HashOf([]byte(about)).Hex() + extension
	files := []string{filepath.Join(os.TempDir(), fmt.Sprint("skillctl-written-", os.Geteuid()), name)}
	if cache, err := os.UserCacheDir(); err == nil && (isOwn(cache) || isOwn(filepath.Dir(cache))) {
		return slices.Insert(files, 0, filepath.Join(cache, "skillctl", "written", name))
	}
	return files
}

// isOwn reports whether a path belongs to this user.
func isOwn(dir string) bool {
	info, err := os.Lstat(dir)
	if err != nil {
		return false
	}
	stat, ok := info.Sys().(*syscall.Stat_t)
	return ok && int(stat.Uid) == os.Geteuid()
}

func makeOwnFolder(dir string) error {
	err := os.MkdirAll(dir, 0o700)
	if err == nil && !isOwn(dir) {
		return errors.New(dir + " is another user's")
	}
	return err
}

// writtenStamp changes whenever a folder's record does.
func writtenStamp(folder location) stamp {
	for _, file := range recordPaths(folder.real, ".json") {
		if found := stampAt(file); found != (stamp{}) {
			return found
		}
	}
	return stamp{}
}

// loadWritten reads a folder's record. One that is missing or damaged counts as
// empty, which only makes a run send less.
func loadWritten(folder location) scriptFiles {
	for _, file := range recordPaths(folder.real, ".json") {
		if !isOwn(filepath.Dir(file)) {
			continue
		}
		record := scriptFiles{}
		if data, err := os.ReadFile(file); err == nil && json.Unmarshal(data, &record) == nil && record != nil {
			return record
		}
	}
	return scriptFiles{}
}

func (w scriptFiles) save(folder location) error {
	data, err := json.Marshal(w)
	if err != nil {
		return err
	}
	for _, file := range recordPaths(folder.real, ".json") {
		if err = makeOwnFolder(filepath.Dir(file)); err == nil {
			return disk.Replace(file, data)
		}
	}
	return err
}

// recordWritten adds what the steps will write to the record. The caller holds the journal's lock.
func (a *applier) recordWritten() {
	var entries []filetree.Entry
	changesRules := false
	for _, step := range a.steps {
		for _, staged := range step.New {
			entries = append(entries, staged.Entry)
			changesRules = changesRules || path.Base(staged.Path) == ".gitignore"
		}
	}
	rules := rulesFor(a.location.real)
	entries = slices.DeleteFunc(entries, func(entry filetree.Entry) bool {
		_, isSidecar := databaseOf(entry.Path)
		if changesRules || isSidecar { // With new rules, any of the files may turn out to be ignored.
			return false
		}
		return !rules.ignores(filepath.Join(a.location.real, entry.Path), entry.Kind == filetree.Dir)
	})
	if len(entries) == 0 {
		return
	}
	record := loadWritten(a.location)
	for _, name := range slices.Sorted(maps.Keys(record)) {
		if _, err := a.Lstat(name); err != nil {
			delete(record, name)
		}
	}
	for _, entry := range entries {
		record[entry.Path] = fingerprint(entry)
	}
	if err := record.save(a.location); err != nil {
		text := fmt.Sprintf("later runs will not see the ignored files that this one wrote: %v", err)
		a.report.Notices = append(a.report.Notices, Notice{Text: text})
	}
}
