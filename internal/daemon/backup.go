package daemon

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"go.uber.org/zap"

	"github.com/skilld/skilld/internal/skillstore"
	"github.com/skilld/skilld/internal/store/database"
	"github.com/skilld/skilld/internal/store/workspace"
)

// Backup writes a tar archive of the data folder as it is at one moment.
// Unpacked into an empty folder, it is a data folder.
//
// A store that has lost files is still backed up, since the rest is worth having.
// problems has a line for each skill or workspace file that a restore would find missing or damaged.
func (d *Daemon) Backup(ctx context.Context, to io.Writer) (problems []string, err error) {
	end, err := d.beginMaintenance(ctx)
	if err != nil {
		return nil, err
	}
	defer end()
	copied := filepath.Join(d.folder.TempDir, "backup")
	defer os.RemoveAll(copied)
	if _, err := d.folder.Backup(ctx, copied); err != nil {
		return nil, err
	}
	archive := tar.NewWriter(to)
	if err := archive.AddFS(os.DirFS(copied)); err != nil {
		return nil, fmt.Errorf("archive the backup: %w", err)
	}
	if err := archive.Close(); err != nil {
		return nil, err
	}

	// This comes last, since opening the copy changes it. Its failure is no reason to discard the archive.
	if problems, err = verifyBackup(ctx, copied); ctx.Err() != nil {
		return nil, context.Cause(ctx)
	} else if err != nil {
		problems = append(problems, "it could not be verified: "+withCause(err).Error())
	}
	if len(problems) > 0 {
		d.options.Log.Warn("the backup has problems", zap.Int("count", len(problems)), zap.String("first", problems[0]))
	}
	return problems, nil
}

// verifyBackup opens a copy as a restore would. It leaves out cached dependencies, which are built again.
func verifyBackup(ctx context.Context, dir string) (problems []string, err error) {
	folder, err := database.Open(ctx, database.Options{Dir: dir})
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, folder.Close()) }()
	skills, err := skillstore.Open(ctx, folder)
	if err != nil {
		return nil, err
	}
	return verifyAll(ctx, skills.Verify, workspace.New(folder).Verify)
}
