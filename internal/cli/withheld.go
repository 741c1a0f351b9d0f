package cli

import (
	"slices"

	"github.com/spf13/cobra"

	"github.com/skilld/skilld/internal/cli/localdir"
	"github.com/skilld/skilld/internal/filetree"
)

// reportWithheld names the changes that were not made, and where their content is.
func (a *app) reportWithheld(report localdir.Report) {
	var unwritten, undeleted []filetree.Skipped
	for _, change := range report.Withheld {
		skipped := filetree.Skipped{Path: change.Path, Why: string(change.Why)}
		if change.Deleted {
			undeleted = append(undeleted, skipped)
		} else {
			unwritten = append(unwritten, skipped)
		}
	}
	a.reportSkipped("withheld", unwritten)
	a.reportSkipped("withheld the deletion", undeleted)
	if report.SavedIn != "" {
		a.noticef("the withheld content is saved in %s", report.SavedIn)
	}
	a.reportNotices(report.Notices...)
}

func (a *app) reportNotices(notices ...localdir.Notice) {
	for _, notice := range notices {
		if len(notice.Paths) == 0 {
			a.noticef("%s", safeLine(notice.Text))
		} else {
			a.noticef("%s: %s", safeLine(notice.Text), listPaths(notice.Paths))
		}
	}
}

// withheldFor reports whether any change was withheld for one of the causes.
func withheldFor(report localdir.Report, causes ...localdir.Why) bool {
	return slices.ContainsFunc(report.Withheld, func(change localdir.Withheld) bool {
		return slices.Contains(causes, change.Why)
	})
}

// addProtectionFlag gives a command --allow-protected, and returns a function that reads it.
func addProtectionFlag(command *cobra.Command) func() localdir.Protection {
	allow := command.Flags().Bool("allow-protected", false,
		"also write files that tools on this host run or obey, and links that lead anywhere")
	return func() localdir.Protection {
		if *allow {
			return localdir.ProtectNothing
		}
		return localdir.ProtectAll
	}
}

// reportProtected is reportWithheld for a command that has --allow-protected.
func (a *app) reportProtected(report localdir.Report) {
	a.reportWithheld(report)
	if withheldFor(report, localdir.Protected, localdir.UnsafeLink) {
		a.noticef("--allow-protected writes protected files and such links too")
	}
}
