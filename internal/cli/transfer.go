package cli

import (
	"context"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/skilld/skilld/client"
	"github.com/skilld/skilld/fault"
	skilldv1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/internal/api/describe"
	"github.com/skilld/skilld/internal/api/filestream"
	"github.com/skilld/skilld/internal/cli/localdir"
	"github.com/skilld/skilld/internal/filetree"
)

func (a *app) putCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "put NAME SOURCE [PATH]",
		Short: "Copy a local file or folder into a workspace",
		Long: `Copy SOURCE into a workspace as one step, creating the workspace if need be.

A file goes to PATH, or under its own name to the top or into a PATH that ends
in /. A folder's contents go into PATH, or to the top, without .git and what
.gitignore names. With - as SOURCE, standard input goes to PATH.`,
		Example: `  skillctl workspace put report data.csv
  skillctl workspace put report ./charts out/charts
  echo 'print(6 * 7)' | skillctl workspace put report - answer.py`,
		Args:              takes(2, 3),
		ValidArgsFunction: a.complete(a.workspaceNames),
		RunE: a.call(func(ctx context.Context, args []string) error {
			source, err := parsePath(args[1])
			if err != nil {
				return usageError{err}
			}
			to := workspacePath(args[1:])
			if info, err := os.Stat(source); source != "-" && err == nil && info.IsDir() {
				return a.putFolder(ctx, args[0], source, to)
			}
			return a.putFile(ctx, args[0], source, to)
		}),
	}
}

func (a *app) putFolder(ctx context.Context, workspace, dir, to string) error {
	root, err := localdir.Open(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	folder, err := localdir.Scan(ctx, root)
	a.reportNotices(folder.Notices...)
	if err != nil {
		return err
	}
	a.reportSkipped("not sent", folder.Skipped)
	files := localdir.Files(folder.Tree)
	if to != "" {
		for _, file := range files {
			file.Info.Path = to + "/" + file.Info.GetPath()
		}
	}
	return a.put(ctx, workspace, files)
}

func (a *app) putFile(ctx context.Context, workspace, source, to string) error {
	if to == "" || strings.HasSuffix(to, "/") {
		if source == "-" {
			return usagef("standard input has no name: give the PATH that it should have")
		}
		to += filepath.Base(source)
	}
	content := a.stdin
	if source != "-" {
		file, err := os.Open(source)
		if err != nil {
			return err
		}
		defer file.Close()
		info, err := file.Stat()
		if err != nil {
			return err
		}
		if info.Mode().IsRegular() {
			entry := filetree.Entry{
				Path:     to,
				Mode:     info.Mode(),
				Size:     info.Size(),
				Modified: filetree.TimeOf(info.ModTime()),
			}
			return a.putContent(ctx, workspace, entry, file)
		}
		content = file
	}
	// An upload states each file's size first, and a pipe's is known only at its end.
	spool, err := filetree.UnnamedFile("")
	if err != nil {
		return err
	}
	defer spool.Close()
	var size int64
	err = interruptibly(ctx, func() (err error) {
		size, err = io.Copy(spool, io.LimitReader(content, localdir.MaxBytes+1))
		return err
	})
	if err != nil {
		return err
	}
	if size > localdir.MaxBytes {
		return fault.New(fault.TooLarge, "the input has more than %s: put less", formatSize(localdir.MaxBytes))
	}
	entry := filetree.Entry{Path: to, Mode: 0o644, Size: size}
	return a.putContent(ctx, workspace, entry, io.NewSectionReader(spool, 0, size))
}

func (a *app) putContent(ctx context.Context, workspace string, entry filetree.Entry, content io.Reader) error {
	open := func() (io.ReadCloser, error) { return io.NopCloser(content), nil }
	return a.put(ctx, workspace, []client.File{{Info: filestream.ToProto(entry), Open: open}})
}

func (a *app) put(ctx context.Context, workspace string, files []client.File) error {
	done := a.spinner("sending to " + workspace)
	response, err := a.daemon.PutWorkspaceFiles(ctx, workspace, files)
	done()
	if err != nil {
		return err
	}
	files = slices.DeleteFunc(files, func(file client.File) bool {
		return file.Info.GetKind() == skilldv1.FileKind_FILE_KIND_FOLDER
	})
	return a.show(response, func() {
		a.printf("put %s in %s, which now holds %s",
			describe.Count(len(files), "file"), workspace, formatSize(response.GetWorkspace().GetSizeBytes()))
	})
}

func (a *app) getCommand() *cobra.Command {
	to, force := ".", false
	command := &cobra.Command{
		Use:   "get NAME [PATH]",
		Short: "Copy a workspace's file or folder, or all of it, to a local folder",
		Long: `Copy a workspace's file or folder, or all of it, into a local folder, where each
keeps its whole path. With --to -, one file goes to standard output.

A local file that differs is kept unless --force is given. Files that tools on
this host run or obey are withheld, as by ` + "`skillctl run --dir`" + `. The exit code is 1
if anything was withheld.`,
		Example: `  skillctl workspace get report --to ./report
  skillctl workspace get report out/summary.md --to -`,
		Args:              takes(1, 2),
		ValidArgsFunction: a.complete(a.workspaceNames, a.workspaceFileNames),
	}
	protection := addProtectionFlag(command)
	command.RunE = a.call(func(ctx context.Context, args []string) error {
		request := &skilldv1.GetWorkspaceFilesRequest{Workspace: args[0], Path: workspacePath(args)}
		if to == "-" {
			return a.printWorkspaceFile(ctx, request)
		}
		return a.get(ctx, request, to, localdir.Changes{Protection: protection(), Overwrite: force})
	})
	command.Flags().Var(flagOf(&to, parsePath), "to",
		"write into `DIR` (default: this folder), or with - to standard output")
	command.Flags().BoolVar(&force, "force", false, "replace local files that differ")
	return command
}

func (a *app) printWorkspaceFile(ctx context.Context, request *skilldv1.GetWorkspaceFilesRequest) error {
	return a.daemon.GetWorkspaceFiles(ctx, request, func(info *skilldv1.File, content io.Reader) error {
		if info.GetKind() != skilldv1.FileKind_FILE_KIND_FILE || info.GetPath() != path.Clean(request.GetPath()) {
			return usagef("only a regular file can go to standard output: name one, or give --to a folder")
		}
		if !a.stdout.isTerminal() {
			_, err := filetree.Copy(a.stdout, content)
			return err
		}
		const maxShownBytes = 16 << 20
		if info.GetSize() > maxShownBytes {
			return usagef("the file has %s, too much for a terminal: redirect the output", formatSize(info.GetSize()))
		}
		text, err := io.ReadAll(content)
		a.printDocument(string(text))
		return err
	})
}

func (a *app) get(
	ctx context.Context, request *skilldv1.GetWorkspaceFilesRequest, dir string, changes localdir.Changes,
) error {
	var received localdir.Spool
	defer received.Close()
	done := a.spinner("receiving from " + request.GetWorkspace())
	err := a.daemon.GetWorkspaceFiles(ctx, request, received.Add)
	done()
	if err != nil {
		return err
	}
	if changes.Changed, err = received.Tree(); err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	root, err := localdir.Open(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	report, err := localdir.Apply(ctx, root, changes)
	a.reportProtected(report)
	if withheldFor(report, localdir.InTheWay) && !changes.Overwrite {
		a.noticef("--force replaces local files that differ")
	}
	if err != nil {
		return err
	}
	listing := &skilldv1.ListWorkspaceFilesResponse{}
	for _, file := range localdir.Files(changes.Changed) {
		listing.Files = append(listing.Files, file.Info)
	}
	err = a.show(listing, func() { a.printf("wrote %s to %s", describe.Count(len(report.Written), "file"), dir) })
	if err == nil && len(report.Withheld) > 0 {
		return exitCode(exitFailure)
	}
	return err
}
