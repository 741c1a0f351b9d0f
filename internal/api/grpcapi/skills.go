package grpcapi

import (
	"context"
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/skilld/skilld/fault"
	v1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/internal/api/auth"
	"github.com/skilld/skilld/internal/api/filestream"
	"github.com/skilld/skilld/internal/catalog"
	"github.com/skilld/skilld/internal/catalog/prompt"
	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/plumbing/wait"
	"github.com/skilld/skilld/internal/skill"
)

// watchInterval is the least time between two notices to one watcher.
const watchInterval = 250 * time.Millisecond

// skillService has its reading calls here, and the others in install.go,
// reports.go, run.go and run_stream.go.
type skillService struct {
	v1.UnimplementedSkillServiceServer
	*API
}

// versionRequest is any request that names a version.
type versionRequest interface {
	GetSkill() string
	GetDigest() string
}

// digestOf returns the digest that a request gives whole or in short, or zero if it gives none.
func (a *API) digestOf(c *call, request versionRequest) (filetree.Hash, error) {
	return a.Catalog.ExpandDigest(c.Tenant, request.GetSkill(), request.GetDigest())
}

// pin holds the version that a request names until the call ends. With onlyReads, an admin who names a
// digest may also get a version that waits for review. A model's calls never have the admin scope.
func (s *skillService) pin(ctx context.Context, request versionRequest, onlyReads bool) (*catalog.Pinned, error) {
	c, pin := callOf(ctx), s.Catalog.Pin
	digest, err := s.digestOf(c, request)
	if err != nil {
		return nil, err
	}
	if onlyReads && c.Scopes.Has(auth.Admin) && !digest.IsZero() {
		pin = s.Catalog.PinForReview
	}
	pinned, release, err := pin(ctx, c.Tenant, request.GetSkill(), digest)
	if err == nil {
		c.onEnd(release)
	}
	return pinned, err
}

func (s *skillService) LoadSkill(ctx context.Context, request *v1.LoadSkillRequest) (*v1.LoadSkillResponse, error) {
	pinned, err := s.pin(ctx, request, false)
	if err != nil {
		return nil, err
	}
	instructions, err := s.Catalog.Instructions(pinned)
	if err != nil {
		return nil, err
	}
	frontmatter, err := structpb.NewStruct(pinned.Frontmatter)
	if err != nil {
		return nil, fmt.Errorf("encode frontmatter: %w", err)
	}
	response := &v1.LoadSkillResponse{
		Skill: skillMessage(pinned.Skill), Instructions: instructions, Frontmatter: frontmatter,
		Tokens: int32(pinned.Tokens), Subagent: pinned.Subagent, Folder: pinned.Layout.ShownDir(),
	}
	left := room(defaultResponseBytes - proto.Size(response))
	response.Scripts = fill(&left, pinned.Scripts, scriptMessage)
	response.Files = fill(&left, pinned.OtherFiles, filestream.ToProto)
	listed := len(response.Scripts) + len(response.Files)
	response.UnlistedFiles = int32(len(pinned.Scripts) + len(pinned.OtherFiles) - listed)
	return response, nil
}

func (s *skillService) ReadSkillFile(ctx context.Context, request *v1.ReadSkillFileRequest) (*v1.ReadSkillFileResponse, error) {
	pinned, err := s.pin(ctx, request, true)
	if err != nil {
		return nil, err
	}
	part, err := s.Catalog.ReadFile(pinned, request.Path, request.Offset, request.Limit)
	if err != nil {
		return nil, err
	}
	return &v1.ReadSkillFileResponse{Content: part.Content, Size: part.Size, Digest: part.Digest.String()}, nil
}

func (s *skillService) ExportSkill(request *v1.ExportSkillRequest, stream v1.SkillService_ExportSkillServer) error {
	pinned, err := s.pin(stream.Context(), request, true)
	if err != nil {
		return err
	}
	send := withStallLimit(stream.Context(), stream.Send)
	header := &v1.ExportSkillResponse{Skill: skillMessage(pinned.Skill), FolderName: skill.Folder(pinned.Name)}
	if err := send(header); err != nil {
		return err
	}
	return pinned.Tree.Walk(filestream.Send(func(chunk *v1.FileChunk) error {
		return send(&v1.ExportSkillResponse{File: chunk})
	}))
}

func (s *skillService) ListSkills(ctx context.Context, request *v1.ListSkillsRequest) (*v1.ListSkillsResponse, error) {
	page, next, err := fittingPage(request.PageSize, skillMessage, func(size int) ([]catalog.Skill, string, error) {
		skills, more, err := s.Catalog.List(callOf(ctx).Tenant, request.PageToken, size)
		if !more {
			return skills, "", err
		}
		return skills, skills[len(skills)-1].Name, err
	})
	return &v1.ListSkillsResponse{Skills: page, NextPageToken: next}, err
}

func (s *skillService) Search(ctx context.Context, request *v1.SearchRequest) (*v1.SearchResponse, error) {
	search := catalog.SearchRequest{Query: request.Query, Limit: int(request.Limit), Release: callOf(ctx).releaseSlot}
	switch request.Scope {
	case v1.SearchScope_SEARCH_SCOPE_UNSPECIFIED:
	case v1.SearchScope_SEARCH_SCOPE_LOCAL:
		search.Scope = catalog.SearchLocal
	case v1.SearchScope_SEARCH_SCOPE_REMOTE:
		search.Scope = catalog.SearchRemote
	default:
		return nil, fault.New(fault.InvalidArgument,
			"search scope %d is unknown: use local or remote, or leave it out", request.Scope)
	}
	found, err := s.Catalog.Search(ctx, callOf(ctx).Tenant, search)
	if err != nil {
		return nil, err
	}
	left := room(defaultResponseBytes)
	results := fill(&left, found.Results, func(r catalog.SearchResult) *v1.SearchResult {
		return &v1.SearchResult{
			Name: r.Name, Description: r.Description, Id: r.ID,
			Installed: r.Installed, Source: validText(r.Source), Installs: r.Installs,
		}
	})
	return &v1.SearchResponse{Results: results, Warnings: validTexts(found.Warnings)}, nil
}

func (s *skillService) GetCatalog(ctx context.Context, request *v1.GetCatalogRequest) (*v1.GetCatalogResponse, error) {
	call := callOf(ctx)
	listing, err := s.Catalog.Prompt(ctx, call.Tenant, request.Query, int(request.BudgetTokens), call.releaseSlot)
	if err != nil {
		return nil, err
	}
	entries := each(listing.Entries, func(entry prompt.Entry) *v1.CatalogEntry {
		return &v1.CatalogEntry{Name: entry.Name, Description: entry.Description}
	})
	return &v1.GetCatalogResponse{
		Text: listing.Text, Skills: entries, Omitted: int32(listing.Omitted), Tokens: int32(listing.Tokens),
	}, nil
}

func (s *skillService) WatchSkills(_ *v1.WatchSkillsRequest, stream v1.SkillService_WatchSkillsServer) error {
	ctx := stream.Context()
	changes, stop := s.Catalog.Watch(callOf(ctx).Tenant)
	defer stop()
	for {
		if err := withStallLimit(ctx, stream.Send)(&v1.WatchSkillsResponse{}); err != nil {
			return err
		}
		// Changes during this pause merge into one notice, so a large install costs each watcher little.
		wait.Within(watchInterval, ctx.Done())
		select {
		case <-changes:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
