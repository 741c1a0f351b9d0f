package grpcapi

import (
	"context"
	"io"

	"github.com/skilld/skilld/fault"
	v1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/internal/api/filestream"
	"github.com/skilld/skilld/internal/filetree"
)

// maxDigests keeps the answer within the default size of a response.
const maxDigests = 50_000

type contentService struct {
	v1.UnimplementedContentServiceServer
	*API
}

func (s *contentService) FindMissingContent(
	ctx context.Context, request *v1.FindMissingContentRequest,
) (*v1.FindMissingContentResponse, error) {
	if len(request.Digests) > maxDigests {
		return nil, fault.New(fault.TooLarge, "more than %d digests: ask in several calls", maxDigests)
	}
	hashes := make([]filetree.Hash, len(request.Digests))
	for i, digest := range request.Digests {
		if err := hashes[i].UnmarshalText([]byte(digest)); err != nil {
			return nil, err
		}
	}
	c := callOf(ctx)
	missing, err := s.Workspaces.Missing(ctx, c.Tenant, c.User, hashes)
	return &v1.FindMissingContentResponse{Digests: each(missing, filetree.Hash.String)}, err
}

func (s *contentService) UploadContent(stream v1.ContentService_UploadContentServer) error {
	ctx := stream.Context()
	c := callOf(ctx)
	upload := s.Workspaces.NewUpload(c.Tenant, c.User, c.tenantPolicy.Storage)
	defer upload.End()
	err := filestream.Receive(chunksFrom(ctx, stream.Recv))(func(entry filetree.Entry, content io.Reader) error {
		_, err := upload.Add(entry, content)
		return err
	})
	if err != nil {
		return err
	}
	if err := upload.Commit(ctx); err != nil {
		return err
	}
	return stream.SendAndClose(&v1.UploadContentResponse{})
}

func (s *contentService) DownloadContent(request *v1.DownloadContentRequest, stream v1.ContentService_DownloadContentServer) error {
	hash, err := filetree.ParseHash(request.Digest)
	if err != nil {
		return err
	}
	ctx := stream.Context()
	c := callOf(ctx)
	wanted := filetree.Manifest{{Path: hash.String(), Size: request.Size, Hash: hash}}
	tree, release, err := s.Workspaces.Tree(ctx, c.Tenant, c.User, wanted)
	if err != nil {
		return err
	}
	defer release()
	out := sendWriter(withStallLimit(ctx, stream.Send), func(data []byte) *v1.DownloadContentResponse {
		return &v1.DownloadContentResponse{Data: data}
	})
	return tree.Walk(func(_ filetree.Entry, content io.Reader) error {
		_, err := filetree.Copy(out, content)
		return err
	})
}
