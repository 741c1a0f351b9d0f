package toolkit

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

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
	daemon  *client.Client
	project *localdir.Project
	session *session

	// mu guards the rest.
	mu sync.Mutex
	// notices holds what the next run's result should say.
	notices []localdir.Notice
	// dangling holds the links that a result has named already.
	dangling map[string]bool
}

func openLocalFolder(daemon *client.Client, session *session, dir string, withGit bool) (*localFolder, error) {
	root, err := localdir.Open(dir)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	if holdsHome(root) {
		return nil, fault.New(fault.InvalidPath,
			"sharing %s would give skills the whole home folder: name a project's folder", dir)
	}
	var shared localdir.Shared
	if shared.Dir, err = filepath.Abs(dir); err == nil && withGit {
		shared.Git = localdir.GitHistory
		err = history.Check(context.Background(), dir)
	}
	project := localdir.NewProject(daemon, shared)
	return &localFolder{daemon: daemon, project: project, session: session, dangling: map[string]bool{}}, err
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

func (f *localFolder) run(
	ctx context.Context, request *skilldv1.RunScriptRequest, streams client.RunIO,
) (response *skilldv1.RunScriptResponse, kept keptChanges, err error) {
	if request.DiscardChanges, err = f.holdsSecrets(ctx, request); err != nil {
		return nil, kept, err
	} else if request.GetDiscardChanges() {
		request.Session = ""
	}
	response, report, err := f.project.Run(ctx, request, streams)
	f.addNotices(report.Notices...)
	if response == nil {
		return nil, kept, err
	}
	kept = keptChanges{written: report.Written, deleted: report.Deleted}
	if err != nil {
		note := "Not all changes could be written to the working folder: " + safeLine(err.Error())
		kept.notes = append(kept.notes, note)
	}
	switch {
	case !hasChanges(response):
	case request.GetDiscardChanges():
		kept.notes = append(kept.notes, unkeptNote)
	case request.GetSession() != "" && !response.GetChangesCommitted():
		kept.notes = append(kept.notes, uncommittedNote)
	}
	if len(report.Withheld) > 0 {
		kept.notes = append(kept.notes, "Changes were withheld: "+listWithheld(report))
	}
	kept.notes = append(kept.notes, f.takeNotices(report.Dangling)...)
	return response, kept, nil
}

func (f *localFolder) addNotices(notices ...localdir.Notice) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.notices = append(f.notices, notices...)
}

// takeNotices returns what the model has not been told yet.
func (f *localFolder) takeNotices(dangling []string) (notes []string) {
	f.mu.Lock()
	defer f.mu.Unlock()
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
			note += ": " + listFew(notice.Paths)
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

// look returns what is shared of a path, and of what lies up to depth levels beneath it.
func (f *localFolder) look(ctx context.Context, name string, depth int) (filetree.Manifest, error) {
	shared, err := f.project.Look(ctx, name, depth)
	if f.addNotices(shared.Notices...); err != nil || name == "" {
		return shared.Manifest, err
	}
	entry, found := shared.Manifest.Find(name)
	if !found {
		return nil, fault.New(fault.FileNotFound, "%v. It leaves out .git and the user's files that .gitignore names",
			notFound(name))
	}
	return append(filetree.Manifest{entry}, shared.Manifest.Under(name)...), nil
}

func (f *localFolder) stat(ctx context.Context, name string) (*skilldv1.File, error) {
	entries, err := f.look(ctx, name, 0)
	if err != nil {
		return nil, err
	}
	return filestream.ToProto(entries[0]), nil
}

func (f *localFolder) names(ctx context.Context, dir string) ([]string, error) {
	entries, err := f.look(ctx, dir, 1)
	var paths []string
	for _, entry := range entries {
		paths = append(paths, entry.Path)
	}
	return childNames(dir, paths), err
}

func (f *localFolder) list(ctx context.Context, name string) iter.Seq2[*skilldv1.File, error] {
	return func(yield func(*skilldv1.File, error) bool) {
		entries, err := f.look(ctx, name, math.MaxInt)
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

func (f *localFolder) open(ctx context.Context, name string, offset int64) (*skilldv1.File, io.ReadCloser, error) {
	var entry filetree.Entry
	entries, err := f.look(ctx, name, 0)
	if err == nil {
		entry = entries[0]
	}
	// The session may have what a process has just written, or what is never written back.
	mayBeNewer := errors.Is(err, fault.FileNotFound) || (err == nil && f.session.hasProcesses.Load())
	if mayBeNewer && f.project.IsInStep(name, entry) {
		if info, content, ok := f.session.openWorking(ctx, name, offset); ok {
			return info, content, nil
		}
	}
	if err != nil {
		return nil, nil, err
	} else if entry.Kind != filetree.File {
		return filestream.ToProto(entry), io.NopCloser(strings.NewReader("")), nil
	}
	content, err := f.project.Open(entry, offset)
	return filestream.ToProto(entry), content, err
}

func (f *localFolder) write(ctx context.Context, file client.File) error {
	// The file is received first, so that a slow upload does not keep the folder locked.
	var received localdir.Spool
	defer received.Close()
	tree, err := received.Take(file)
	if err != nil {
		return err
	}
	return f.apply(ctx, file.Info.GetPath(), func() (filetree.Tree, error) { return tree, nil })
}

func (f *localFolder) edit(ctx context.Context, name string, change func() (client.File, error)) error {
	var received localdir.Spool
	defer received.Close()
	return f.apply(ctx, name, func() (filetree.Tree, error) {
		file, err := change()
		if err != nil {
			return filetree.Tree{}, err
		}
		return received.Take(file)
	})
}

func (f *localFolder) apply(ctx context.Context, name string, produce func() (filetree.Tree, error)) error {
	report, err := f.project.Write(ctx, name, produce)
	f.addNotices(report.Notices...)
	if err == nil && len(report.Withheld) > 0 {
		return fault.New(fault.PolicyDenied, "the file was not written: %s", listWithheld(report))
	}
	if err == nil && f.session.hasProcesses.Load() {
		f.project.Push(ctx, f.session.name, name)
	}
	return err
}
