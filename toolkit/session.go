package toolkit

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"path"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/skilld/skilld/client"
	"github.com/skilld/skilld/fault"
	skilldv1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/internal/sandbox/protocol"
)

// session is a conversation's session, which its first run starts. As a place, it takes
// absolute paths.
type session struct {
	daemon *client.Client
	name   string
	// resumed means that an earlier Conversation may have used it.
	resumed bool
	// used means that a run has named the session, ran that a run has ended in it, and made that a run of
	// this conversation started it.
	used, ran, made atomic.Bool
	// hasProcesses is as the last run left it.
	hasProcesses atomic.Bool
	// listed is the list of background processes that the last result showed, as a string.
	listed atomic.Value
}

// record notes what a run left of the session, and says it for the model.
func (s *session) record(left *skilldv1.SessionResult) (notes []string) {
	if left == nil {
		return nil
	}
	ranBefore := s.ran.Swap(true)
	s.hasProcesses.Store(len(left.GetProcesses()) > 0)
	if left.GetStarted() {
		s.made.Store(true)
		if ranBefore {
			notes = append(notes, "The session had expired or was stopped, so this run began a new one. "+
				"The working folder was kept, but not /tmp, ~, what was installed there, or any process.")
		} else if s.resumed {
			notes = append(notes, "This run began a new session. "+
				"If there was one before, it had expired, with its /tmp, ~ and processes.")
		}
	}
	if lost := left.GetLostProcesses(); len(lost) > 0 {
		notes = append(notes, fmt.Sprintf("Lost from the background (%s): %s. Start again what you still need.",
			safeLine(left.GetLostReason()), listProcesses(lost)))
	}
	running := listProcesses(left.GetProcesses())
	switch before, _ := s.listed.Swap(running).(string); {
	case running != "" && running == before:
		notes = append(notes, "Running in the background: the same as before.")
	case running != "":
		notes = append(notes, "Running in the background: "+running+". processes reads or stops one.")
	case before != "" && len(notes) == 0:
		notes = append(notes, "Nothing runs in the background any more. What it printed is under /tmp/background.")
	}
	return notes
}

func listProcesses(processes []*skilldv1.Process) string {
	const maxCommandBytes = 100
	var items []string
	for _, process := range processes {
		items = append(items,
			fmt.Sprintf("pid %d %s", process.GetPid(), quote(clip(process.GetCommand(), maxCommandBytes))))
	}
	return strings.Join(few(items), ", ")
}

func (s *session) stop(ctx context.Context) error {
	_, err := s.daemon.Sessions.StopSession(ctx, &skilldv1.StopSessionRequest{Session: s.name})
	// A caller who may not stop a session could not have started one.
	if isAny(err, fault.SessionNotFound, fault.ScopeMissing) {
		return nil
	}
	return err
}

func (s *session) notFound(err error, name string) error {
	switch {
	case errors.Is(err, fault.SessionNotFound):
		return fault.New(fault.FileNotFound,
			"there is no %.200q: no run has made it, or the session has expired with its /tmp and ~", name)
	case errors.Is(err, fault.FileNotFound):
		return fault.New(fault.FileNotFound,
			"the sandbox has no %.200q: list_workspace_files with path %q shows what it has", name, protocol.TempDir)
	}
	return err
}

func (s *session) open(ctx context.Context, name string, offset int64) (*skilldv1.File, io.ReadCloser, error) {
	info, content, err := s.daemon.OpenSessionFile(ctx,
		&skilldv1.ReadSessionFileRequest{Session: s.name, Path: name, Offset: offset})
	return info, content, s.notFound(err, name)
}

// openWorking opens a file of the working folder as the session has it now, with what a
// process has written since the last run. It reports whether the session could, which a nil one cannot.
func (s *session) openWorking(ctx context.Context, name string, offset int64) (*skilldv1.File, io.ReadCloser, bool) {
	if s == nil {
		return nil, nil, false
	}
	info, content, err := s.open(ctx, protocol.WorkspaceDir+"/"+name, offset)
	return info, content, err == nil
}

func (s *session) stat(ctx context.Context, name string) (*skilldv1.File, error) {
	info, _, err := s.daemon.ListSessionFolder(ctx, s.name, name)
	return info, s.notFound(err, name)
}

func (s *session) names(ctx context.Context, dir string) (names []string, err error) {
	_, children, err := s.daemon.ListSessionFolder(ctx, s.name, dir)
	for _, child := range children {
		names = append(names, path.Base(child.GetPath()))
	}
	return names, s.notFound(err, dir)
}

// list goes only one level down, since /tmp and ~ hold caches and packages.
func (s *session) list(ctx context.Context, name string) iter.Seq2[*skilldv1.File, error] {
	return func(yield func(*skilldv1.File, error) bool) {
		info, children, err := s.daemon.ListSessionFolder(ctx, s.name, name)
		if err != nil {
			yield(nil, s.notFound(err, name))
			return
		}
		if info.GetKind() != skilldv1.FileKind_FILE_KIND_FOLDER {
			info.Path = name
			yield(info, nil)
			return
		}
		for _, child := range children {
			if child.Path = name + "/" + path.Base(child.GetPath()); !yield(child, nil) {
				return
			}
		}
	}
}

// processes lists what runs in the background, or reads the output of one, or stops it.
func (c *Conversation) processes(ctx context.Context, r request) (Result, error) {
	listed, err := c.daemon.Sessions.ListProcesses(ctx, &skilldv1.ListProcessesRequest{Session: c.session.name})
	if err != nil && !errors.Is(err, fault.SessionNotFound) {
		return Result{}, err
	}
	running, summary := listed.GetProcesses(), "Nothing runs in the background."
	if len(running) > 0 {
		summary = "Running: " + listProcesses(running) + "."
	}
	pid := r.number("pid")
	if pid == 0 && !r.flag("stop") {
		return Result{Text: summary}, nil
	}
	at := slices.IndexFunc(running, func(process *skilldv1.Process) bool { return int64(process.GetPid()) == pid })
	switch {
	case pid == 0:
		return Result{}, fault.New(fault.InvalidArgument, "give the pid of the process to stop. %s", summary)
	case at < 0:
		return Result{}, fault.New(fault.ProcessNotFound,
			"no process has the pid %d. What one printed before it ended is in a file under %s. %s",
			pid, protocol.TempDir+"/background", summary)
	}
	text := listProcesses(running[at : at+1])
	if r.flag("stop") {
		_, err := c.daemon.Sessions.StopProcess(ctx,
			&skilldv1.StopProcessRequest{Session: c.session.name, Pid: running[at].GetPid()})
		return Result{Text: "Stopped " + text + "."}, err
	}
	printed, err := c.session.lastOutput(ctx, running[at].GetOutputPath())
	return Result{Text: text + " is running. " + printed}, err
}

// lastOutput shows the end of the file that gets a process's output.
func (s *session) lastOutput(ctx context.Context, name string) (string, error) {
	if name == "" {
		return "Its output goes to no file.", nil
	}
	// Progress bars shrink, so read more than is shown.
	info, content, err := s.open(ctx, name, -16*tailBytes)
	if err != nil {
		return "", err
	}
	defer content.Close()
	printed := newOutput("output")
	if _, err := io.Copy(printed, content); err != nil {
		return "", err
	}
	if printed.end(); printed.Total == 0 {
		return "It has printed nothing since its run ended.", nil
	}
	title := "Its output"
	if printed.Total > tailBytes || info.GetSize() > 16*tailBytes {
		title = "The end of its output, all of which is in " + quote(name)
	}
	return title + ":\n" + fence(toText(printed.Tail.Bytes())), nil
}
