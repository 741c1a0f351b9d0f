package cli

import (
	"context"
	"errors"
	"io"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/skilld/skilld/client"
	skilldv1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/internal/api/describe"
)

func (a *app) adminCommand() *cobra.Command {
	return parent("admin", "Verify, clean, back up and migrate the daemon's store",
		a.migrateCommand(),
		&cobra.Command{
			Use:     "verify",
			Short:   "Check every record and stored byte, and exit 1 on damage",
			Example: `  skillctl admin verify`,
			Args:    takes(0, 0),
			RunE:    a.call(a.verifyStore),
		},
		&cobra.Command{
			Use:     "gc",
			Short:   "Remove now what nothing uses",
			Example: `  skillctl admin gc`,
			Args:    takes(0, 0),
			RunE:    a.call(a.collectGarbage),
		},
		&cobra.Command{
			Use:   "backup FILE",
			Short: "Write a consistent copy of a live daemon's data as a tar archive",
			Long: `Write a consistent copy of the daemon's data folder as a tar archive, to FILE or
with - to standard output. It holds the secrets, so only its owner may read the
file, which appears whole or not at all. To restore it, unpack it into an empty
folder and start skilld with that as --data-dir. A backup of replicas is such a
folder too, which ` + "`skillctl admin migrate`" + ` takes to a new database.
If the store has lost files, the rest is still written, with a warning.`,
			Example: `  skillctl admin backup skilld.tar
  skillctl admin backup - | gzip > skilld.tar.gz`,
			Args: takes(1, 1),
			RunE: a.call(a.backup),
		})
}

func (a *app) verifyStore(ctx context.Context, _ []string) error {
	done := a.spinner("verifying the store")
	response, err := a.daemon.Admin.VerifyStore(ctx, &skilldv1.VerifyStoreRequest{})
	done()
	if err != nil {
		return err
	}
	problems := response.GetProblems()
	err = a.show(response, func() {
		for _, problem := range problems {
			a.printf("%s", problem)
		}
		a.printf("found %s in the store", describe.Count(len(problems), "problem"))
	})
	if err == nil && len(problems) > 0 {
		return exitCode(exitFailure)
	}
	return err
}

func (a *app) collectGarbage(ctx context.Context, _ []string) error {
	done := a.spinner("collecting garbage")
	response, err := a.daemon.Admin.CollectGarbage(ctx, &skilldv1.CollectGarbageRequest{})
	done()
	if err != nil {
		return err
	}
	return a.show(response, func() { a.printf("freed %s", formatSize(response.GetFreedBytes())) })
}

func (a *app) backup(ctx context.Context, args []string) error {
	if args[0] == "-" {
		if a.stdout.isTerminal() {
			return usagef("an archive is not for a terminal: name a file, or redirect the output")
		}
		_, _, err := a.receiveBackup(ctx, a.stdout)
		return err
	}
	name, err := parsePath(args[0])
	if err != nil {
		return usageError{err}
	}
	var size, problems int64
	err = replaceFile(name, 0o600, func(archive io.Writer) (err error) {
		size, problems, err = a.receiveBackup(ctx, archive)
		return err
	})
	if err != nil {
		return err
	}
	if a.json {
		return a.printJSON(map[string]any{"file": name, "sizeBytes": size, "problems": problems})
	}
	a.printf("wrote %s to %s", formatSize(size), name)
	return nil
}

// receiveBackup writes the archive, and warns if the daemon found problems in it.
func (a *app) receiveBackup(ctx context.Context, archive io.Writer) (size, problems int64, err error) {
	done := a.spinner("backing up")
	stream, err := a.daemon.Admin.Backup(ctx, &skilldv1.BackupRequest{})
	for err == nil {
		var part *skilldv1.BackupResponse
		if part, err = stream.Recv(); err == nil {
			size += int64(len(part.GetData()))
			_, err = archive.Write(part.GetData())
		}
	}
	done()
	if !errors.Is(err, io.EOF) {
		return 0, 0, err
	}
	if counted := stream.Trailer().Get(client.BackupProblemsKey); len(counted) > 0 {
		problems, _ = strconv.ParseInt(counted[0], 10, 64) // The warning matters more than its number.
		a.noticef("warning: the backup has %s, such as files that the store has lost: "+
			"see `skillctl admin verify` and the daemon's log", describe.Count(problems, "problem"))
	}
	return size, problems, nil
}
