package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	skilldv1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/internal/api/describe"
)

func (a *app) workspaceCommand() *cobra.Command {
	list := &cobra.Command{
		Use:     "list",
		Aliases: []string{"ls"},
		Short:   "List the workspaces",
		Example: `  skillctl workspace list`,
		Args:    takes(0, 0),
		RunE:    a.call(a.listWorkspaces),
	}
	files := &cobra.Command{
		Use:               "files NAME [PATH]",
		Short:             "List a workspace's files",
		Example:           `  skillctl workspace files report out/`,
		Args:              takes(1, 2),
		ValidArgsFunction: a.complete(a.workspaceNames, a.workspaceFileNames),
		RunE:              a.call(a.listWorkspaceFiles),
	}
	remove := &cobra.Command{
		Use:     "remove NAME [PATH]...",
		Aliases: []string{"rm"},
		Short:   "Remove files from a workspace, or with no PATH the whole workspace",
		Example: `  skillctl workspace remove report out/draft.pdf
  skillctl workspace remove report`,
		Args:              takes(1, -1),
		ValidArgsFunction: a.complete(a.workspaceNames, a.workspaceFileNames),
		RunE:              a.call(a.removeFromWorkspace),
	}
	return parent("workspace", "Keep files between runs, in named workspaces",
		list, files, a.putCommand(), a.getCommand(), remove)
}

func (a *app) listWorkspaces(ctx context.Context, _ []string) error {
	workspaces, err := collect(a.daemon.AllWorkspaces(ctx), 0)
	if err != nil {
		return err
	}
	return a.show(&skilldv1.ListWorkspacesResponse{Workspaces: workspaces}, func() {
		rows := newTable("NAME", "ENTRIES", "SIZE", "LAST USED")
		for _, workspace := range workspaces {
			rows.add(workspace.GetName(), workspace.GetFileCount(),
				formatSize(workspace.GetSizeBytes()), formatTime(workspace.GetLastUseTime()))
		}
		a.printTable(rows, "there are no workspaces: `skillctl run --workspace NAME` makes one")
	})
}

func (a *app) listWorkspaceFiles(ctx context.Context, args []string) error {
	files, err := collect(a.daemon.AllWorkspaceFiles(ctx, args[0], workspacePath(args)), 0)
	if err != nil {
		return err
	}
	return a.show(&skilldv1.ListWorkspaceFilesResponse{Files: files}, func() {
		rows := newTable("MODE", "SIZE", "PATH")
		for _, file := range files {
			mode := fmt.Sprintf("%04o", file.GetMode())
			switch file.GetKind() {
			case skilldv1.FileKind_FILE_KIND_FOLDER:
				rows.add(mode, "", describe.Quoted(file.GetPath()+"/"))
			case skilldv1.FileKind_FILE_KIND_LINK:
				rows.add("link", "", describe.Quoted(file.GetPath())+" -> "+describe.Quoted(file.GetLinkTarget()))
			default:
				rows.add(mode, formatSize(file.GetSize()), describe.Quoted(file.GetPath()))
			}
		}
		a.printTable(rows, "the workspace is empty")
	})
}

// workspacePath returns the optional PATH after NAME; "." is the whole workspace.
func workspacePath(args []string) string {
	if len(args) < 2 || args[1] == "." || args[1] == "./" {
		return ""
	}
	return args[1]
}

func (a *app) removeFromWorkspace(ctx context.Context, args []string) error {
	if len(args) == 1 {
		response, err := a.daemon.Workspaces.RemoveWorkspace(ctx, &skilldv1.RemoveWorkspaceRequest{Workspace: args[0]})
		if err != nil {
			return err
		}
		return a.show(response, func() { a.printf("removed the workspace %s", args[0]) })
	}
	response, err := a.daemon.Workspaces.RemoveWorkspaceFiles(ctx, &skilldv1.RemoveWorkspaceFilesRequest{
		Workspace: args[0],
		Paths:     args[1:],
	})
	if err != nil {
		return err
	}
	return a.show(response, func() { a.printf("removed %s from %s", listPaths(args[1:]), args[0]) })
}
