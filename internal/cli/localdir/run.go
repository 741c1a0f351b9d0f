package localdir

import (
	"context"
	"errors"
	"io"
	"os"
	"slices"
	"sync/atomic"

	"google.golang.org/protobuf/proto"

	"github.com/skilld/skilld/client"
	"github.com/skilld/skilld/fault"
	skilldv1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/internal/cli/localdir/history"
	"github.com/skilld/skilld/internal/filetree"
)

// Shared is a local folder that serves as a run's working folder.
type Shared struct {
	Dir        string
	Protection Protection
	Git        Git
	// Caller tells the sessions of different daemons, tenants and users apart, since they may share a name.
	Caller string
}

// Run is Project.Run for a command that makes one run. For a session, it keeps what the
// next such command needs in the user's cache.
func Run(
	ctx context.Context, daemon *client.Client, folder Shared, request *skilldv1.RunScriptRequest, streams client.RunIO,
) (*skilldv1.RunScriptResponse, Report, error) {
	p := NewProject(daemon, folder)
	p.index.watches = false
	if request.GetSession() != "" {
		save, err := p.recall(ctx, request.GetSession())
		if err != nil {
			return nil, Report{}, err
		}
		defer save()
	}
	return p.Run(ctx, request, streams)
}

// Run runs a script on the folder, sending only what the daemon lacks. It then writes the
// changes back, unless the request discards them or the run lost some. In a session, the
// folder is mirrored in the workspace that has the session's name. Run sets the Files and
// Changed of streams.
//
// The report is valid even with an error. If only the write-back fails, the response is too.
func (p *Project) Run(
	ctx context.Context, request *skilldv1.RunScriptRequest, streams client.RunIO,
) (response *skilldv1.RunScriptResponse, report Report, err error) {
	r := &folderRun{project: p, Shared: p.Shared, daemon: p.daemon, inSession: request.GetSession() != ""}
	// A session may find both its workspace and a file changed.
	tries := 2
	if r.inSession {
		tries = 4
	}
	err = p.withFolder(ctx, func(root *os.Root) (err error) {
		if r.location, err = locationOf(root); err != nil {
			return err
		}
		if r.root = root; r.inSession {
			r.mirror = *p.mirror.Load()
		}
		for range tries {
			thisTry, stdin := streams, &reclaimableReader{reader: streams.Stdin}
			if streams.Stdin != nil {
				thisTry.Stdin = stdin
			}
			if response, err = r.try(ctx, request, thisTry); !errors.Is(err, errStale) || !stdin.reclaim() {
				break
			}
		}
		if r.inSession && !request.GetDiscardChanges() {
			p.mirror.Store(new(r.mirror))
		}
		return err
	})
	return response, r.report, err
}

// errStale marks a refusal, before the script started, that scanning the folder again may mend.
var errStale = errors.New("the daemon's copy of the folder is out of date")

// folderRun is the state of one Run.
type folderRun struct {
	Shared
	project   *Project
	daemon    *client.Client
	root      *os.Root
	location  location
	report    Report
	inSession bool
	mirror    mirror // empty outside a session

	// Each scan sets the rest.
	before   Snapshot          // the folder as it is here
	relinked filetree.Manifest // the same, with its links as the script gets them
	sent     filetree.Tree     // all that the script gets, with any .git
	ownGit   bool              // whether that .git is the folder's own, and not a copy
	identity string            // what was added to the folder's own .git/config
}

// try scans and sends the folder, runs the script, and writes the changes back.
func (r *folderRun) try(
	ctx context.Context, request *skilldv1.RunScriptRequest, streams client.RunIO,
) (*skilldv1.RunScriptResponse, error) {
	if err := r.scan(ctx); err != nil {
		return nil, err
	}
	var received Spool
	defer received.Close()
	if !request.GetDiscardChanges() {
		streams.Changed = received.Add
	}
	var (
		response *skilldv1.RunScriptResponse
		err      error
	)
	if request = inContainer(r.location, request); r.inSession {
		response, err = r.sendChanges(ctx, request, streams)
	} else {
		response, err = send(ctx, r.daemon, request, r.sent, streams)
	}
	isKept := !request.GetDiscardChanges() && !response.GetChangesLost()
	if err != nil || !isKept || (r.inSession && !response.GetChangesCommitted()) {
		return response, err
	}
	changed, err := received.Tree()
	if err == nil {
		err = r.writeBack(ctx, Changes{
			Before:     r.before,
			Changed:    changed,
			Deleted:    trulyDeleted(response),
			incomplete: skipsContent(response),
			cutShort:   isCutShort(response),
		})
	}
	// Otherwise the workspace has changes that the mirror lacks, and the next run reconciles.
	if err == nil && response.GetUnlistedPaths() == 0 && !skipsContent(response) {
		r.mirror.Revision = response.GetWorkspaceRevision()
	}
	return response, err
}

// sendChanges runs a script in a session, with what has changed in the folder since the last run.
func (r *folderRun) sendChanges(
	ctx context.Context, request *skilldv1.RunScriptRequest, streams client.RunIO,
) (*skilldv1.RunScriptResponse, error) {
	request.Workspace, request.ReturnFileContent = request.GetSession(), !request.GetDiscardChanges()
	wasInStep := r.mirror.Revision != ""
	if !wasInStep {
		if err := r.reconcile(ctx, request.GetWorkspace(), request.GetDiscardChanges()); err != nil {
			return nil, err
		}
	}
	changed, removed, next := r.mirror.plan(r.sent, r.ownGit)
	request.RemovePaths, request.WorkspaceRevision = removed, r.mirror.Revision
	unconfirmed := r.mirror
	unconfirmed.Unconfirmed = r.mirror.Unconfirmed.Apply(changed, nil)
	if !request.GetDiscardChanges() && (len(changed) > 0 || !wasInStep) {
		// If this command is killed, the next must not take what it sent for the session's own work.
		r.project.remember(unconfirmed)
	}
	response, err := send(ctx, r.daemon, request, filetree.Tree{Manifest: changed, Open: r.sent.Open}, streams)
	switch {
	case errors.Is(err, fault.WorkspaceChanged):
		r.mirror.Revision, err = "", errWorkspaceChanged()
	case response.GetChangesCommitted():
		r.mirror = next
		r.mirror.Revision, r.mirror.Unconfirmed = "", nil
	default:
		r.mirror = unconfirmed
	}
	return response, err
}

// scan works out what the script should get.
func (r *folderRun) scan(ctx context.Context) (err error) {
	// A session keeps commits that are not written back, and so needs a repository of its own.
	r.ownGit = r.Git.sendsOwnGit(r.root) && (!r.inSession || r.Protection == ProtectNothing)
	r.before, err = r.project.index.scan(ctx, r.root, scanOptions{cache: &r.project.hashes, withGit: r.ownGit})
	r.report.NotSent, r.report.Notices = r.before.Skipped, append(r.report.Notices, r.before.Notices...)
	if err != nil {
		return err
	}
	r.relinked, r.report.Dangling = linksToSend(r.location, r.before.Manifest)
	r.sent = filetree.Tree{Manifest: r.relinked, Open: r.before.Open}
	switch {
	case r.ownGit:
		r.identity = history.Identity(ctx, r.location.real) + identityEnd
		r.sent = withIdentity(r.sent, r.identity)
	case r.Git != NoGit:
		options := filetree.ScanOptions{Limits: limits(), Hash: r.project.hashes.hash}
		copied, err := history.Copy(ctx, r.location.real, options)
		if err != nil {
			return err
		}
		r.sent = overlay(r.sent, copied)
	}
	return nil
}

// writeBack undoes what scan did to the files that came back, applies them, and notes them in the mirror.
func (r *folderRun) writeBack(ctx context.Context, changes Changes) error {
	received := slices.Clone(changes.Changed.Manifest)
	receiveLinks(r.location, r.before.Manifest, r.relinked, changes.Changed.Manifest)
	changes.Protection, changes.ByScript = r.Protection, true
	changes.gitIsCopy = (r.Git != NoGit || r.inSession) && !r.ownGit
	changed := overlay(changes.Changed, r.mirror.movedOntoOwn(r.before.Tree, received, changes.Deleted))
	kept, virtualEnvs := changes.withoutCaches(changed.Manifest, r.sent.Manifest, r.mirror.Own)
	changes.Changed = filetree.Tree{Manifest: kept, Open: changed.Open}
	if r.ownGit {
		changes.Changed = withoutIdentity(changes.Changed, r.identity)
	}
	applied, err := Apply(ctx, r.root, changes)
	notice := virtualEnvNotice
	if r.inSession && ctx.Err() == nil {
		r.mirror, notice = r.mirror.after(received, changes, r.sent.Manifest, applied), sessionVirtualEnvNotice
	}
	for _, dir := range virtualEnvs {
		applied.notice(notice, dir)
	}
	if err == nil && (r.Git != NoGit || r.inSession) {
		applied.reportCommits(changes.Changed, r.inSession && changes.gitIsCopy)
	}
	r.report.add(applied)
	return err
}

// inContainer returns a request whose arguments and variables name the folder as the script will find it.
func inContainer(location location, request *skilldv1.RunScriptRequest) *skilldv1.RunScriptRequest {
	request = proto.CloneOf(request)
	for i, argument := range request.GetArgs() {
		request.Args[i] = location.argument(argument)
	}
	for name, value := range request.GetEnv() {
		request.Env[name] = location.argument(value)
	}
	return request
}

// send runs a script with a tree as its working folder.
func send(
	ctx context.Context, daemon *client.Client, request *skilldv1.RunScriptRequest,
	tree filetree.Tree, streams client.RunIO,
) (*skilldv1.RunScriptResponse, error) {
	files := Files(tree)
	switch err := daemon.UploadMissingContent(ctx, files); {
	case err == nil:
		for _, file := range files {
			request.Files = append(request.Files, file.Info)
		}
	case errors.Is(err, fault.QuotaExceeded):
		// The daemon's cache of uploads is full. It only saves time, so stream the files with the run.
		streams.Files = files
	case errors.Is(err, fault.DigestMismatch), errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, os.ErrNotExist):
		return nil, fault.New(fault.DigestMismatch,
			"a file changed while it was being sent (%v): wait for what writes it, or add it to .gitignore",
			err).Because(errStale)
	default:
		return nil, err
	}
	response, err := daemon.Run(ctx, request, streams)
	if errors.Is(err, fault.ContentNotFound) {
		return response, fault.New(fault.ContentNotFound,
			"the daemon's cache dropped a file before the run: try again").
			Because(errStale)
	}
	return response, err
}

// skipsContent reports whether the run skipped a file that may hold content, as a socket does not.
func skipsContent(response *skilldv1.RunScriptResponse) bool {
	return slices.ContainsFunc(response.GetSkippedFiles(), func(file *skilldv1.SkippedFile) bool {
		return !file.GetSpecial()
	})
}

// isCutShort reports whether the script met a limit that can stop it between emptying a file and filling it.
func isCutShort(response *skilldv1.RunScriptResponse) bool {
	return slices.ContainsFunc(response.GetLimitsHit(), func(limit string) bool { return limit != "output" })
}

// trulyDeleted returns the deleted paths, without those that only seem gone because the run skipped them.
func trulyDeleted(response *skilldv1.RunScriptResponse) []string {
	skipped := map[string]bool{}
	for _, file := range response.GetSkippedFiles() {
		skipped[file.GetPath()] = true
	}
	return slices.DeleteFunc(slices.Clone(response.GetDeletedPaths()), func(name string) bool {
		for parent := range filetree.Parents(name) {
			if skipped[parent] {
				return true
			}
		}
		return skipped[name]
	})
}

// reclaimableReader lets a second try have standard input, if the first never began to read it.
type reclaimableReader struct {
	reader io.Reader
	state  atomic.Int32
}

// The states of a reclaimableReader.
const (
	unread int32 = iota
	inUse
	reclaimed
)

func (r *reclaimableReader) Read(p []byte) (int, error) {
	if !r.state.CompareAndSwap(unread, inUse) && r.state.Load() == reclaimed {
		return 0, io.EOF
	}
	return r.reader.Read(p)
}

// reclaim reports whether nothing has been read. If so, nothing ever will be.
func (r *reclaimableReader) reclaim() bool { return r.state.CompareAndSwap(unread, reclaimed) }
