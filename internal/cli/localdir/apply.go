package localdir

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/skilld/skilld/internal/filetree"
)

// Changes is what a write-back should do to a folder.
type Changes struct {
	// Before is the folder as it was sent. Only its entries may be replaced or
	// deleted, and only while they are still the same.
	Before Snapshot
	// Changed holds the new and different entries.
	Changed filetree.Tree
	// Deleted lists paths that are gone, each with all that was beneath it.
	Deleted []string
	// Protection says which paths may not be written.
	Protection Protection
	// Overwrite replaces any file or link that is in the way. It also makes the
	// changes that would wait because their content may be in a withheld file.
	Overwrite bool
	// ByScript records which files are written, so that a later Scan includes
	// them even if git ignores them.
	ByScript bool

	// incomplete means that the run skipped some of the files that the script wrote.
	incomplete bool
	// cutShort means that the script met a limit, which it would not have met on the host.
	cutShort bool
	// gitIsCopy means that the script's .git was made for it, and is not the one here.
	gitIsCopy bool
}

// Why is the cause for which a change was not made.
type Why string

// The causes. ProtectNothing turns off the first two.
const (
	Protected      Why = "tools on this host run or obey it"
	UnsafeLink     Why = "it is a link that leads out of the folder or to a protected file"
	InTheWay       Why = "something that was not sent is in its place"
	ChangedLocally Why = "it changed here in the meantime"
	InUse          Why = "it belongs to a database that a program here seems to have open"
	OnlyCopy       Why = "its content may have gone to a change that was not made"
	CutShort       Why = "the script met a limit, so its change may be half made"
	PartOfDatabase Why = "another file of its database was withheld"
	GitCopy        Why = "the script had only a copy of the repository"
	Reserved       Why = "skillctl keeps such names for its own use"
	Unwritable     Why = "it could not be written"
)

// Withheld is a change that was not made.
type Withheld struct {
	Path    string
	Why     Why
	Deleted bool // whether the change was a deletion
}

// Notice is something that the folder's user should know, and the paths that it is about, if any.
type Notice struct {
	Text  string
	Paths []string
}

// Report says what happened on this host, which the daemon cannot know. Folders
// are left out of its lists.
type Report struct {
	// NotSent lists what Run could not send, such as a socket. Ignored files are not in it.
	NotSent []filetree.Skipped
	// Dangling lists the links that Run sent without what they lead to.
	Dangling []string

	Written  []string
	Deleted  []string
	Withheld []Withheld
	// SavedIn is the folder that has the content that was withheld, if any was.
	SavedIn string
	Notices []Notice
}

// notice adds a path to the notice with that text, and makes the notice if it is new.
func (r *Report) notice(text, name string) {
	i := slices.IndexFunc(r.Notices, func(notice Notice) bool { return notice.Text == text })
	if i < 0 {
		i = len(r.Notices)
		r.Notices = append(r.Notices, Notice{Text: text})
	}
	r.Notices[i].Paths = append(r.Notices[i].Paths, name)
}

// add adds the report of a later write-back.
func (r *Report) add(later Report) {
	if r.SavedIn != "" && later.SavedIn != "" {
		r.notice("what was withheld of the session's earlier changes is saved in", r.SavedIn)
	}
	r.Written = slices.Compact(slices.Sorted(slices.Values(append(r.Written, later.Written...))))
	r.Deleted, r.Withheld = append(r.Deleted, later.Deleted...), append(r.Withheld, later.Withheld...)
	r.SavedIn, r.Notices = cmp.Or(later.SavedIn, r.SavedIn), append(r.Notices, later.Notices...)
}

// Apply makes those of the changes that are safe. It never writes through a
// link or outside root. The report is valid even with an error.
//
// It promises that any content which the changes keep is in the folder at every
// instant, under its old name or its new one. So it works in this order:
//
//  1. Decide which changes to withhold, and withhold whatever depends on them.
//  2. Stage all new content under hidden names, beside where it will be.
//  3. Rename it into place, so that nothing is replaced before it has arrived elsewhere.
//  4. Delete.
//
// A journal lets the next call undo an interrupted step 2, or finish 3 and 4.
func Apply(ctx context.Context, root *os.Root, changes Changes) (Report, error) {
	if len(changes.Changed.Manifest)+len(changes.Deleted) == 0 {
		return Report{}, nil
	}
	folder, err := openFolder(root)
	if err != nil {
		return Report{}, err
	}
	defer folder.Close()
	journal, notices, err := folder.lockJournal(ctx)
	if err != nil {
		return Report{Notices: notices}, err
	}
	defer journal.unlock()

	a := &applier{Changes: changes, folder: folder, report: Report{Notices: notices}}
	if err := a.prepare(ctx, journal); err != nil {
		a.discard(a.steps)
		journal.clear()
		return Report{Notices: notices}, fmt.Errorf("no change was written back: %w", err)
	}
	if err := a.execute(ctx, journal); err != nil {
		return a.report, fmt.Errorf("the write-back was stopped, and the next run on the folder finishes it: %w", err)
	}
	return a.report, errors.Join(a.firstError, a.saveWithheld(ctx))
}

// applier is the state of one write-back. Until execute starts, the folder is
// unchanged, so withholding a change only takes it off the lists here.
type applier struct {
	Changes
	*folder
	protectedPaths   *protectedPaths
	steps            []*step
	removals         []item
	attributeChanges []attributeChange
	// present holds the content of the changed files that the folder has already.
	present []content
	// unwritten holds the files and links that were withheld.
	unwritten       []filetree.Entry
	withheldContent withheldContent
	report          Report
	firstError      error
}

// prepare decides on the changes and stages them. It changes nothing that the user sees.
func (a *applier) prepare(ctx context.Context, journal *journal) error {
	a.protectedPaths = newProtectedPaths(a.Changes, a.folder)
	a.planChanges(ctx)
	a.planDeletions(ctx)
	a.withholdDependents(ctx)
	journal.begin(a.steps)
	a.stage(ctx)
	a.withholdDependents(ctx) // Staging may have failed for some, as on a full disk.
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return a.flush(ctx)
}

// withholdDependents withholds each change that depends on a withheld one, and repeats
// until there are no more.
func (a *applier) withholdDependents(ctx context.Context) {
	for count := -1; count != len(a.unwritten) && ctx.Err() == nil; {
		count = len(a.unwritten)
		a.withholdUnsafeLinks()
		a.keepOnlyCopies(ctx)
		a.keepDatabasesWhole()
	}
}

// execute makes the prepared changes. It fails only if ctx ends, and then leaves
// the journal, so that the next call finishes the work.
func (a *applier) execute(ctx context.Context, journal *journal) error {
	todo := plan{Steps: order(a.steps), Removals: a.removals, Retouches: a.attributeChanges}
	if a.ByScript {
		a.recordWritten()
	}
	journal.commit(todo)
	done, err := a.takeSteps(ctx, todo.Steps)
	for _, step := range todo.Steps[:done] {
		a.reportStep(step)
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if err != nil {
		a.withholdRemaining(todo.Steps[done:], err)
	}
	a.removeAll(ctx, a.removals, func(removed item, err error) {
		if err != nil {
			a.withholdDeletion(removed.Entry, a.failed(err))
		} else {
			a.report.Deleted = append(a.report.Deleted, removed.Path)
		}
	})
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	a.changeAttributes(a.attributeChanges, func(entry filetree.Entry, err error) {
		if err != nil {
			a.withhold(entry, a.failed(err))
		} else if entry.Kind != filetree.Dir {
			a.report.Written = append(a.report.Written, entry.Path)
		}
	})
	journal.clear()
	slices.Sort(a.report.Written)
	slices.Sort(a.report.Deleted)
	slices.SortFunc(a.report.Withheld, func(x, y Withheld) int { return strings.Compare(x.Path, y.Path) })
	return nil
}

// reportStep adds a step that was taken to the report.
func (a *applier) reportStep(step *step) {
	if step.Swap {
		return
	}
	for _, written := range step.New {
		if written.Kind != filetree.Dir {
			a.report.Written = append(a.report.Written, written.Path)
		}
	}
	for _, old := range step.Old {
		now, found := a.Changed.Manifest.Find(old.Path)
		if old.Kind != filetree.Dir && (!found || now.Kind == filetree.Dir) {
			a.report.Deleted = append(a.report.Deleted, old.Path)
		}
	}
	for _, text := range step.notices {
		a.report.notice(text, step.Path)
	}
}

// withholdRemaining withholds a step whose rename failed, and all later steps and deletions,
// since any of them may rely on it.
func (a *applier) withholdRemaining(steps []*step, cause error) {
	for _, step := range steps {
		if step.Swap {
			continue
		}
		why := OnlyCopy
		if step.Path == steps[0].Path {
			why = a.failed(cause)
		}
		a.withholdStep(step, why)
	}
	for _, removal := range a.removals {
		a.withholdDeletion(removal.Entry, OnlyCopy)
	}
	a.removals = nil
}

// failed returns the cause to report for an error. Unless the user changed the
// file, the error also fails the write-back.
func (a *applier) failed(err error) Why {
	if errors.Is(err, errChanged) {
		return ChangedLocally
	}
	if a.firstError == nil {
		a.firstError = fmt.Errorf("not all changes could be made: %w", err)
	}
	return Unwritable
}

func (a *applier) withhold(entry filetree.Entry, why Why) {
	if entry.Kind != filetree.Dir {
		a.unwritten = append(a.unwritten, entry)
	}
	// A folder is listed only if it is empty. Otherwise its contents are.
	if len(a.Changed.Manifest.Under(entry.Path)) == 0 {
		a.report.Withheld = append(a.report.Withheld, Withheld{Path: entry.Path, Why: why})
	}
}

// withholdStep discards and reports a step. The caller takes it off the list.
func (a *applier) withholdStep(withheld *step, why Why) {
	a.discard([]*step{withheld})
	for _, staged := range withheld.New {
		a.withhold(staged.Entry, why)
	}
}

func (a *applier) withholdDeletion(entry filetree.Entry, why Why) {
	if len(a.Before.Manifest.Under(entry.Path)) == 0 {
		a.report.Withheld = append(a.report.Withheld, Withheld{Path: entry.Path, Why: why, Deleted: true})
	}
}
