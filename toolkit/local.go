package toolkit

import (
	"context"
	"fmt"
	"io"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/skilld/skilld/client"
	"github.com/skilld/skilld/fault"
	skilldv1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/internal/api/filestream"
	"github.com/skilld/skilld/internal/cli/localdir"
	"github.com/skilld/skilld/internal/cli/localdir/history"
	"github.com/skilld/skilld/internal/filetree"
)

// localFolder is a working folder on the agent's own host. The model sees of it
// what a script would, so not .git or the user's ignored .env.
type localFolder struct {
	daemon *client.Client
	shared localdir.Shared
	// busy is a lock that a cancelled call can stop waiting for. It guards the
	// folder and the fields below.
	busy chan struct{}
	// notices holds what the next run's result should say.
	notices []localdir.Notice
	// dangling holds the links that a result has named already.
	dangling map[string]bool
}

func openLocalFolder(daemon *client.Client, dir string, withGit bool) (*localFolder, error) {
	root, err := localdir.Open(dir)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	if holdsHome(root) {
		return nil, fault.New(fault.InvalidPath,
			"sharing %s would give skills the whole home folder: name a project's folder", dir)
	}
	f := &localFolder{daemon: daemon, busy: make(chan struct{}, 1), dangling: map[string]bool{}}
	if f.shared.Dir, err = filepath.Abs(dir); err == nil && withGit {
		f.shared.Git = localdir.GitHistory
		err = history.Check(context.Background(), dir)
	}
	return f, err
}

// holdsHome reports whether a folder is the user's home or one above it. That
// catches an agent that is set up to share "." and is started outside any project.
func holdsHome(root *os.Root) bool {
	shared, err := root.Stat(".")
	if err != nil {
		return false
	}
	home, _ := os.UserHomeDir()
	if resolved, err := filepath.EvalSymlinks(home); err == nil {
		home = resolved
	}
	for previous := ""; filepath.IsAbs(home) && home != previous; previous, home = home, filepath.Dir(home) {
		if info, err := os.Stat(home); err == nil && os.SameFile(info, shared) {
			return true
		}
	}
	return false
}

// withLock calls use once no other call is using the folder, as the daemon does for a workspace.
func (f *localFolder) withLock(ctx context.Context, use func() error) error {
	select {
	case f.busy <- struct{}{}:
		defer func() { <-f.busy }()
		return use()
	case <-ctx.Done():
		return fault.New(fault.Cancelled, "the call was cancelled").Because(ctx.Err())
	}
}

// withSnapshot scans the folder as a run would, and passes the snapshot to use.
func (f *localFolder) withSnapshot(ctx context.Context, use func(root *os.Root, shared localdir.Snapshot) error) error {
	return f.withLock(ctx, func() error {
		root, err := localdir.Open(f.shared.Dir)
		if err != nil {
			return err
		}
		defer root.Close()
		shared, err := localdir.Scan(ctx, root)
		f.notices = append(f.notices, shared.Notices...)
		if err != nil {
			return err
		}
		return use(root, shared)
	})
}

func (f *localFolder) run(
	ctx context.Context, request *skilldv1.RunScriptRequest, streams client.RunIO,
) (response *skilldv1.RunScriptResponse, kept keptChanges, err error) {
	if request.DiscardChanges, err = f.holdsSecrets(ctx, request); err != nil {
		return nil, kept, err
	}
	err = f.withLock(ctx, func() (err error) {
		var report localdir.Report
		response, report, err = localdir.Run(ctx, f.daemon, f.shared, request, streams)
		f.notices = append(f.notices, report.Notices...)
		if response == nil {
			return err
		}
		kept = keptChanges{written: report.Written, deleted: report.Deleted}
		if err != nil {
			note := "Not all changes could be written to the working folder: " + safeLine(err.Error())
			kept.notes = append(kept.notes, note)
		}
		if request.GetDiscardChanges() && hasChanges(response) {
			kept.notes = append(kept.notes, unkeptNote)
		}
		if len(report.Withheld) > 0 {
			kept.notes = append(kept.notes, "Changes were withheld: "+listWithheld(report))
		}
		kept.notes = append(kept.notes, f.takeNotices(report.Dangling)...)
		return nil
	})
	return response, kept, err
}

// takeNotices returns what the model has not been told yet.
func (f *localFolder) takeNotices(dangling []string) (notes []string) {
	dangling = slices.DeleteFunc(dangling, func(name string) bool { return f.dangling[name] })
	if len(dangling) > 0 {
		f.notices = append(f.notices, localdir.Notice{Text: localdir.DanglingNotice, Paths: dangling})
	}
	for _, name := range dangling {
		f.dangling[name] = true
	}
	for _, notice := range f.notices {
		note := strings.ToUpper(notice.Text[:1]) + safeLine(notice.Text[1:])
		if len(notice.Paths) > 0 {
			note += ": " + strings.Join(few(quoteAll(notice.Paths)), ", ")
		}
		notes = append(notes, note+".")
	}
	f.notices = nil
	return notes
}

// holdsSecrets reports whether policy keeps a run's files from other runs. The daemon
// cannot enforce that for a local folder, so the toolkit asks, and enforces it here.
// It pins the request to the version that it asked about.
func (f *localFolder) holdsSecrets(ctx context.Context, request *skilldv1.RunScriptRequest) (bool, error) {
	if request.GetCommand() != "" {
		return false, nil
	}
	policy, err := f.daemon.Skills.ExplainPolicy(ctx, &skilldv1.ExplainPolicyRequest{
		Skill:  request.GetSkill(),
		Digest: request.GetDigest(),
	})
	if err != nil {
		return false, err
	}
	if policy.SharedWorkspaceAllowed == nil {
		return false, fault.New(fault.PolicyDenied,
			"the daemon is too old to say whether this skill's files may be kept: upgrade skilld, and restart it")
	}
	request.Digest = policy.GetSkill().GetDigest()
	return !policy.GetSharedWorkspaceAllowed(), nil
}

// listWithheld lists the withheld changes for the model.
func listWithheld(report localdir.Report) string {
	var items []string
	for _, change := range report.Withheld {
		items = append(items, fmt.Sprintf("%s (%s)", quote(change.Path), change.Why))
	}
	text := strings.Join(few(items), ", ")
	if report.SavedIn != "" {
		text += ". The user can find the new content in " + quote(report.SavedIn)
	}
	return text
}

func (f *localFolder) list(ctx context.Context, name string) iter.Seq2[*skilldv1.File, error] {
	return func(yield func(*skilldv1.File, error) bool) {
		var entries filetree.Manifest
		err := f.withSnapshot(ctx, func(_ *os.Root, shared localdir.Snapshot) error {
			entries = shared.Manifest
			if name == "" {
				return nil
			}
			entry, found := entries.Find(name)
			if !found {
				return notShared(name)
			}
			entries = append(filetree.Manifest{entry}, entries.Under(name)...)
			return nil
		})
		if err != nil {
			yield(nil, err)
			return
		}
		for _, entry := range entries {
			if !yield(filestream.ToProto(entry), nil) {
				return
			}
		}
	}
}

func notShared(name string) error {
	return fault.New(fault.FileNotFound, "%v. It leaves out .git and the user's files that .gitignore names",
		notFound(name))
}

func (f *localFolder) open(
	ctx context.Context, name string, offset int64,
) (info *skilldv1.File, content io.ReadCloser, err error) {
	err = f.withSnapshot(ctx, func(root *os.Root, shared localdir.Snapshot) error {
		entry, found := shared.Manifest.Find(name)
		if !found {
			return notShared(name)
		}
		if info, content = filestream.ToProto(entry), io.NopCloser(strings.NewReader("")); entry.Kind != filetree.File {
			return nil
		}
		file, err := filetree.OpenFile(root, name)
		if err == nil {
			content = file
			_, err = file.Seek(offset, io.SeekStart)
		}
		return err
	})
	return info, content, err
}

func (f *localFolder) write(ctx context.Context, name string, size int64, content io.Reader) error {
	var received localdir.Spool
	defer received.Close()
	if err := received.Add(&skilldv1.File{Path: name, Size: size}, content); err != nil {
		return err
	}
	changed, err := received.Tree()
	if err != nil {
		return err
	}
	return f.withSnapshot(ctx, func(root *os.Root, shared localdir.Snapshot) error {
		if old, found := shared.Manifest.Find(name); found && old.Kind == filetree.File {
			changed.Manifest[0].Mode = old.Mode
		}
		report, err := localdir.Apply(ctx, root, localdir.Changes{
			Before:     shared,
			Changed:    changed,
			Protection: localdir.ProtectAll,
			ByScript:   true,
		})
		f.notices = append(f.notices, report.Notices...)
		if err == nil && len(report.Withheld) > 0 {
			return fault.New(fault.PolicyDenied, "the file was not written: %s", listWithheld(report))
		}
		return err
	})
}
