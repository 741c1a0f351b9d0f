package grpcapi

import (
	"context"
	"slices"

	"github.com/skilld/skilld/fault"
	v1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/internal/api/filestream"
	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/store/workspace"
)

type workspaceService struct {
	v1.UnimplementedWorkspaceServiceServer
	*API
}

func workspaceMessage(info workspace.Info) *v1.Workspace {
	return &v1.Workspace{
		Name: workspace.ShortName(info.Name), SizeBytes: info.Bytes, FileCount: int32(info.Entries),
		LastUseTime: timestamp(info.LastUse), Revision: info.Revision,
	}
}

func (s *workspaceService) ListWorkspaces(ctx context.Context, request *v1.ListWorkspacesRequest) (*v1.ListWorkspacesResponse, error) {
	c := callOf(ctx)
	all, err := s.Workspaces.List(ctx, c.Tenant)
	if err != nil {
		return nil, err
	}
	all = slices.DeleteFunc(all, func(info workspace.Info) bool {
		user, _, isWorkspace := workspace.SplitName(info.Name)
		return !isWorkspace || user != c.User
	})
	pages := pagesOf(request.PageToken, all, func(info workspace.Info) string { return info.Name })
	page, next, err := fittingPage(request.PageSize, workspaceMessage, pages)
	return &v1.ListWorkspacesResponse{Workspaces: page, NextPageToken: next}, err
}

// snapshot holds part of a workspace until the call ends.
func (s *workspaceService) snapshot(ctx context.Context, name, at string) (workspace.Snapshot, error) {
	c := callOf(ctx)
	name, err := workspace.StoredName(c.User, name)
	if err != nil {
		return workspace.Snapshot{}, err
	}
	snapshot, err := s.Workspaces.Get(ctx, c.Tenant, name, at)
	if err == nil {
		c.onEnd(snapshot.Release)
	}
	return snapshot, err
}

func (s *workspaceService) ListWorkspaceFiles(
	ctx context.Context, request *v1.ListWorkspaceFilesRequest,
) (*v1.ListWorkspaceFilesResponse, error) {
	snapshot, err := s.snapshot(ctx, request.Workspace, request.Path)
	if err != nil {
		return nil, err
	}
	pages := pagesOf(request.PageToken, snapshot.Tree.Manifest, func(entry filetree.Entry) string { return entry.Path })
	page, next, err := fittingPage(request.PageSize, filestream.ToProto, pages)
	return &v1.ListWorkspaceFilesResponse{Files: page, NextPageToken: next, Revision: snapshot.Revision}, err
}

func (s *workspaceService) GetWorkspaceFiles(request *v1.GetWorkspaceFilesRequest, stream v1.WorkspaceService_GetWorkspaceFilesServer) error {
	snapshot, err := s.snapshot(stream.Context(), request.Workspace, request.Path)
	if err != nil {
		return err
	}
	send := withStallLimit(stream.Context(), stream.Send)
	return snapshot.Tree.Walk(filestream.Send(func(chunk *v1.FileChunk) error {
		return send(&v1.GetWorkspaceFilesResponse{File: chunk})
	}))
}

func (s *workspaceService) PutWorkspaceFiles(stream v1.WorkspaceService_PutWorkspaceFilesServer) error {
	first, err := firstMessage(stream.Recv)
	if err != nil {
		return err
	}
	if first.GetWorkspace() == "" {
		return fault.New(fault.InvalidArgument, "a put's first message must name the workspace")
	}
	ctx := stream.Context()
	c := callOf(ctx)
	name, err := workspace.StoredName(c.User, first.GetWorkspace())
	if err != nil {
		return err
	}
	// Put walks the entries once it has the workspace's lock.
	entries := func(visit filetree.Visit) error {
		if err := s.checkRevision(ctx, c.Tenant, name, first.GetRevision()); err != nil {
			return err
		}
		return filestream.Receive(chunksFrom(ctx, stream.Recv))(visit)
	}
	limits := workspace.Limits{Workspace: c.tenantPolicy.Workspace.Quota, Tenant: c.tenantPolicy.Storage}
	info, err := s.Workspaces.Put(ctx, c.Tenant, name, limits, entries)
	if err != nil {
		return err
	}
	return stream.SendAndClose(&v1.PutWorkspaceFilesResponse{Workspace: workspaceMessage(info)})
}

// checkRevision refuses a workspace that lacks the revision that a caller stated, if one did.
func (s *workspaceService) checkRevision(ctx context.Context, tenant, name, want string) error {
	if want == "" {
		return nil
	}
	current, err := s.Workspaces.Snapshot(ctx, tenant, name)
	if err != nil {
		return err
	}
	defer current.Release()
	if current.Revision != want {
		return fault.New(fault.WorkspaceChanged, "the workspace has changed since that revision: read it again")
	}
	return nil
}

func (s *workspaceService) RemoveWorkspaceFiles(
	ctx context.Context, request *v1.RemoveWorkspaceFilesRequest,
) (*v1.RemoveWorkspaceFilesResponse, error) {
	c := callOf(ctx)
	name, err := workspace.StoredName(c.User, request.Workspace)
	if err != nil {
		return nil, err
	}
	info, err := s.Workspaces.RemoveFiles(ctx, c.Tenant, name, request.Paths)
	return &v1.RemoveWorkspaceFilesResponse{Workspace: workspaceMessage(info)}, err
}

func (s *workspaceService) RemoveWorkspace(ctx context.Context, request *v1.RemoveWorkspaceRequest) (*v1.RemoveWorkspaceResponse, error) {
	c := callOf(ctx)
	name, err := workspace.StoredName(c.User, request.Workspace)
	if err != nil {
		return nil, err
	}
	return &v1.RemoveWorkspaceResponse{}, s.Workspaces.Remove(ctx, c.Tenant, name)
}
