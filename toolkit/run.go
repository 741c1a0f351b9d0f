package toolkit

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/skilld/skilld/client"
	"github.com/skilld/skilld/fault"
	skilldv1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/internal/cli/localdir"
)

const (
	// maxCodeBytes is below Linux's limit on one argument.
	maxCodeBytes = 120 << 10
	// maxFew bounds the items that a result lists.
	maxFew   = 20
	maxLinks = 100
)

// runOutput is the output schema of run_skill_script and run_code: a run's response,
// cut to what a model should read. Nothing is decided from it.
type runOutput struct {
	Outcome  string   `json:"outcome" jsonschema:"exited, signaled, timed_out or out_of_memory."`
	ExitCode int32    `json:"exit_code"`
	Stdout   string   `json:"stdout"`
	Stderr   string   `json:"stderr"`
	Written  []string `json:"written_files,omitempty" jsonschema:"New and changed files."`
	Deleted  []string `json:"deleted_files,omitempty"`
	Notes    []string `json:"notes,omitempty" jsonschema:"Limits that were met, what was cut, and what to try."`
	RunID    string   `json:"run_id" jsonschema:"Names the run's audit record."`
}

func (c *Conversation) runScript(ctx context.Context, r request) (Result, error) {
	script := r.text("script")
	run := &skilldv1.RunScriptRequest{Program: &skilldv1.RunScriptRequest_Script{Script: script}, Args: r.words("args")}
	if r.flag("as_module") {
		module := strings.ReplaceAll(path.Clean(strings.TrimSuffix(script, ".py")), "/", ".")
		run.Program = &skilldv1.RunScriptRequest_Module{Module: module}
	}
	if r.flag("in_skill_folder") {
		run.StartFolder = skilldv1.StartFolder_START_FOLDER_SKILL
	}
	return c.run(ctx, r, run)
}

func (c *Conversation) runCode(ctx context.Context, r request) (Result, error) {
	var command, option string
	switch language := r.text("language"); strings.ToLower(language) {
	case "python", "python3", "py":
		command, option = "python3", "-c"
	case "bash", "sh", "shell":
		command, option = "bash", "-c"
	case "javascript", "js", "node":
		command, option = "node", "-e"
	default:
		return Result{}, fault.New(fault.InvalidArgument,
			`there is no language %.40q: choose "python", "bash" or "javascript"`, language)
	}
	if len(r.text("code")) > maxCodeBytes {
		return Result{}, fault.New(fault.TooLarge,
			"the code is over %s: save it with write_workspace_file, and run that file from bash", size(maxCodeBytes))
	}
	return c.run(ctx, r, &skilldv1.RunScriptRequest{
		Program: &skilldv1.RunScriptRequest_Command{Command: command},
		Args:    []string{option, r.text("code")},
	})
}

// run completes a request from the arguments that both run tools have, runs it, and
// words the result for the model.
func (c *Conversation) run(ctx context.Context, r request, run *skilldv1.RunScriptRequest) (Result, error) {
	caller, err := c.whoami(ctx)
	if err != nil {
		return Result{}, err
	}
	if run.Skill = r.text("skill_id"); run.GetSkill() != "" {
		if run.Digest, err = c.pinned(ctx, run.GetSkill()); err != nil {
			return Result{}, err
		}
	}
	// Any ceiling is lower than these bounds, which keep the products from overflowing.
	run.Limits = &skilldv1.Limits{MemoryBytes: min(r.number("memory_mb"), 1<<30) << 20}
	if seconds := r.number("timeout_seconds"); seconds > 0 {
		run.Limits.Timeout = durationpb.New(time.Duration(min(seconds, 1<<30)) * time.Second)
	}
	run.Stdin, run.Env = []byte(r.text("stdin")), r.variables("env")
	if caller.GetSessions() {
		run.Session = c.session.name
		c.session.used.Store(true)
	}
	stdout, stderr := newOutput("stdout"), newOutput("stderr")
	progress := func(message string) { r.progress(shortLine(message)) }
	response, kept, err := c.folder.run(ctx, run, client.RunIO{Stdout: stdout, Stderr: stderr, Progress: progress})
	if err != nil {
		return Result{}, err
	}

	shown := runOutput{
		Outcome:  strings.ToLower(strings.TrimPrefix(response.GetOutcome().String(), "OUTCOME_")),
		ExitCode: response.GetExitCode(),
		Notes:    slices.Concat(runNotes(response), kept.notes, c.session.record(response.GetSession())),
		RunID:    response.GetRunId(),
	}
	shown.Stdout, shown.Notes = c.showOutput(ctx, stdout, shown.Notes)
	shown.Stderr, shown.Notes = c.showOutput(ctx, stderr, shown.Notes)
	if local, ok := c.folder.(*localFolder); ok && local.project.Git == localdir.NoGit &&
		strings.Contains(shown.Stderr, localdir.NoRepository) {
		// Otherwise a model takes the project to have none, and makes one.
		shown.Notes = append(shown.Notes,
			"The user's .git is not shared. If you need it, ask the user to start this server with --with-git.")
	}
	outside := response.GetSession().GetWrittenPaths()
	shown.Written = slices.Concat(shown.keepFew(kept.written, "written"), outside)
	shown.Deleted = shown.keepFew(kept.deleted, "deleted")
	images, notes := c.collectImages(ctx, stdout, slices.Concat(kept.written, outside))
	shown.Notes = append(shown.Notes, notes...)
	result, err := structured(shown.text(response.GetOutcome()), shown)
	result.Images, result.Files = images, c.links(ctx, response, kept.written)
	return result, err
}

// runNotes says what the script's own output and exit code cannot.
func runNotes(run *skilldv1.RunScriptResponse) []string {
	var notes []string
	if run.GetOutcome() == skilldv1.Outcome_OUTCOME_SIGNALED {
		notes = append(notes, "The script was ended by "+safeLine(run.GetSignal())+".")
	}
	for _, limit := range run.GetLimitsHit() {
		notes = append(notes, limitNote(limit, run.GetLimits()))
	}
	if run.GetChangesLost() {
		notes = append(notes, "The files that this run changed are lost.")
	}
	var refused, skipped []string
	for _, use := range run.GetRefusedHosts() {
		refused = append(refused, quote(use.GetHost()))
	}
	if refused = slices.Compact(refused); len(refused) > 0 {
		notes = append(notes, "The sandbox refused to reach "+strings.Join(few(refused), ", ")+
			". Only the operator can grant that, so work without it or tell the user.")
	}
	for _, file := range run.GetSkippedFiles() {
		skipped = append(skipped, quote(file.GetPath())+" ("+safeLine(file.GetReason())+")")
	}
	if len(skipped) > 0 {
		notes = append(notes, "Not kept: "+strings.Join(few(skipped), ", "))
	}
	if unkept := run.GetUnkeptPaths(); len(unkept) > 0 {
		notes = append(notes, "Gone with this run, since only the working folder was kept: "+
			listFew(unkept)+". Write what you need there.")
	}
	for _, notice := range few(run.GetNotices()) {
		notes = append(notes, safeLine(notice))
	}
	return notes
}

// limitNote tells a model what to do about a limit that its run met.
func limitNote(limit string, limits *skilldv1.Limits) string {
	switch limit {
	case "timeout":
		return fmt.Sprintf("Timed out after %g s. Set a higher timeout_seconds, or do less in one run.",
			limits.GetTimeout().AsDuration().Seconds())
	case "memory":
		return fmt.Sprintf("The run met its memory limit of %s, in which files count. "+
			"Set a higher memory_mb, or work on less data at a time.", size(limits.GetMemoryBytes()))
	case "disk":
		return fmt.Sprintf("The run met its disk limit of %s. Delete files, or set a higher memory_mb.",
			size(limits.GetDiskBytes()))
	case "pids":
		return fmt.Sprintf("The run met its limit of %d processes and threads. Start fewer.", limits.GetPids())
	case "workspace":
		return "The working folder would pass its quota. Write less or delete files, " +
			"or ask the operator to raise workspace.quota."
	default:
		return "The run met its " + safeLine(limit) + " limit."
	}
}

// keepFew shortens a list of paths to the shallowest, since a script's real
// output is seldom deep in a cache.
func (r *runOutput) keepFew(paths []string, verb string) []string {
	if len(paths) <= maxFew {
		return paths
	}
	r.Notes = append(r.Notes, fmt.Sprintf("Cut: %d more files were %s. list_workspace_files shows what there is.",
		len(paths)-maxFew, verb))
	return shallowestFirst(paths)[:maxFew]
}

func shallowestFirst(paths []string) []string {
	byDepth := func(a, b string) int { return strings.Count(a, "/") - strings.Count(b, "/") }
	return slices.SortedStableFunc(slices.Values(paths), byDepth)
}

// links returns links to the regular files among those that a run wrote.
func (c *Conversation) links(ctx context.Context, run *skilldv1.RunScriptResponse, written []string) (files []File) {
	var outside []File
	for _, name := range run.GetSession().GetWrittenPaths() {
		// One that cannot be read now is gone already.
		if info, err := c.session.stat(ctx, name); err == nil && info.GetKind() == skilldv1.FileKind_FILE_KIND_FILE {
			outside = append(outside, linkTo(name, info.GetSize()))
		}
	}
	changed := run.GetChangedFiles()
	for _, name := range shallowestFirst(written) {
		at, found := slices.BinarySearchFunc(changed, name, func(file *skilldv1.File, name string) int {
			return strings.Compare(file.GetPath(), name)
		})
		if found && changed[at].GetKind() == skilldv1.FileKind_FILE_KIND_FILE && len(files)+len(outside) < maxLinks {
			files = append(files, linkTo(name, changed[at].GetSize()))
		}
	}
	return append(files, outside...)
}

// text says the same as the structured output, for a model that reads only text.
func (r *runOutput) text(outcome skilldv1.Outcome) string {
	lines := []string{fmt.Sprintf("Exit code %d", r.ExitCode)}
	if outcome != skilldv1.Outcome_OUTCOME_EXITED {
		lines[0] += " (" + strings.ReplaceAll(r.Outcome, "_", " ") + ")"
	}
	if r.Stdout+r.Stderr == "" {
		lines[0] += ", no output"
	}
	for _, stream := range [][2]string{{"stdout:", r.Stdout}, {"stderr:", r.Stderr}} {
		if stream[1] != "" {
			lines = append(lines, stream[0], fence(stream[1]))
		}
	}
	if len(r.Written) > 0 {
		lines = append(lines, "Wrote "+strings.Join(quoteAll(r.Written), ", "))
	}
	if len(r.Deleted) > 0 {
		lines = append(lines, "Deleted "+strings.Join(quoteAll(r.Deleted), ", "))
	}
	return strings.Join(append(lines, r.Notes...), "\n")
}
