package cli

import (
	"bytes"
	"fmt"
	"slices"

	skilldv1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/internal/api/describe"
	"github.com/skilld/skilld/internal/cli/localdir"
	"github.com/skilld/skilld/internal/filetree"
)

// reportRun says what the script's own output and exit code cannot.
func (a *app) reportRun(run *skilldv1.RunScriptResponse) {
	if run.GetOutcome() == skilldv1.Outcome_OUTCOME_SIGNALED {
		a.noticef("the script was ended by %s", safeLine(run.GetSignal()))
	}
	const truncated = "%s was truncated: of its %s the middle is left out, after byte %d"
	if run.GetStdoutTruncated() {
		a.noticef(truncated, "stdout", formatSize(run.GetStdoutSize()), run.GetStdoutHeadSize())
	}
	if run.GetStderrTruncated() {
		a.noticef(truncated, "stderr", formatSize(run.GetStderrSize()), run.GetStderrHeadSize())
	}
	for _, use := range run.GetRefusedHosts() {
		host := describe.Quoted(use.GetHost())
		if use.GetPort() != 0 {
			host += fmt.Sprintf(":%d", use.GetPort())
		}
		a.noticef("refused the host %s: %s", host, safeLine(use.GetReason()))
	}
	for _, notice := range run.GetNotices() {
		a.noticef("%s", notice)
	}
	if unkept := run.GetUnkeptPaths(); len(unkept) > 0 {
		a.noticef("not kept, being outside the working folder: %s; /tmp and the home folder last in a --session",
			listPaths(unkept))
	}
	for _, process := range run.GetSession().GetLostProcesses() {
		a.noticef("lost process %d, %s: %s",
			process.GetPid(), describe.Quoted(process.GetCommand()), safeLine(run.GetSession().GetLostReason()))
	}
	for _, process := range run.GetSession().GetProcesses() {
		output := ""
		if process.GetOutputPath() != "" {
			output = "; it prints to " + describe.Quoted(process.GetOutputPath())
		}
		a.noticef("process %d runs on, %s%s", process.GetPid(), describe.Quoted(process.GetCommand()), output)
	}
	// The daemon's notices explain each limit, but know nothing of flags.
	for _, limit := range run.GetLimitsHit() {
		switch limit {
		case "timeout", "memory", "pids", "disk":
			a.noticef("--%s allows more", limit)
		case "output":
			a.noticef("--max-output allows more")
		}
	}
}

// phraseWatch is a writer that notices a phrase, also one split across writes.
type phraseWatch struct {
	phrase, recent []byte
	seen           bool
}

func (w *phraseWatch) Write(p []byte) (int, error) {
	w.recent = append(w.recent, p...)
	w.seen = w.seen || bytes.Contains(w.recent, w.phrase)
	w.recent = append(w.recent[:0], w.recent[max(0, len(w.recent)-len(w.phrase)):]...)
	return len(p), nil
}

// reportChanges says what became of the files that the script wrote.
func (a *app) reportChanges(run *skilldv1.RunScriptResponse, local localdir.Report, options *runOptions) {
	var skipped []filetree.Skipped
	for _, file := range run.GetSkippedFiles() {
		skipped = append(skipped, filetree.Skipped{Path: file.GetPath(), Why: file.GetReason()})
	}
	switch {
	case options.request.GetDiscardChanges():
	case options.dir != "":
		if len(local.Written) > 0 {
			a.noticef("wrote %s", listPaths(local.Written))
		}
		if len(local.Deleted) > 0 {
			a.noticef("deleted %s", listPaths(local.Deleted))
		}
		if unlisted := run.GetUnlistedPaths(); unlisted > 0 {
			a.noticef("%d more paths were deleted or left out than a result can list; they are unchanged here",
				unlisted)
		}
		a.reportSkipped("left out", skipped)
		a.reportProtected(local)
	case options.inWorkspace():
		a.reportSkipped("left out", skipped)
	case !a.json:
		written := slices.DeleteFunc(slices.Clone(run.GetChangedFiles()), func(file *skilldv1.File) bool {
			return file.GetKind() == skilldv1.FileKind_FILE_KIND_FOLDER
		})
		if len(written) > 0 {
			a.noticef("the script wrote %s; to keep its files, run it with --dir DIR or --workspace NAME",
				listPaths(namesOf(written, (*skilldv1.File).GetPath)))
		}
	}
}

// leftOutChanges reports whether a local folder lacks any change that the script made.
func leftOutChanges(run *skilldv1.RunScriptResponse, local localdir.Report) bool {
	leftOutByDaemon := len(run.GetSkippedFiles()) > 0 || run.GetUnlistedPaths() > 0 || run.GetChangesLost()
	return leftOutByDaemon || len(local.Withheld) > 0
}
