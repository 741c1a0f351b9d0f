package grpcapi

import (
	"bufio"
	"context"
	"fmt"
	"strconv"

	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"

	"github.com/skilld/skilld/client"
	v1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/internal/api/auth"
	"github.com/skilld/skilld/internal/api/filestream"
	"github.com/skilld/skilld/internal/catalog"
	"github.com/skilld/skilld/internal/store/audit"
	"github.com/skilld/skilld/internal/store/secret"
)

const maxProblems = 1000

type adminService struct {
	v1.UnimplementedAdminServiceServer
	*API
}

func tokenMessage(token auth.Token) *v1.TokenInfo {
	return &v1.TokenInfo{
		Id: token.ID, Tenant: token.Tenant, User: token.User, Label: token.Label, Scopes: token.Scopes.Names(),
		CreateTime: timestamp(token.Created), ExpireTime: timestamp(token.Expires),
	}
}

func tokenRecord(token auth.Token) audit.Record {
	detail := fmt.Sprintf("token %s with the scopes %s", token.ID, token.Scopes)
	if token.User != "" {
		detail += " for the user " + token.User
	}
	return audit.Record{Tenant: token.Tenant, Detail: detail}
}

func (s *adminService) CreateToken(ctx context.Context, request *v1.CreateTokenRequest) (*v1.CreateTokenResponse, error) {
	scopes, err := auth.ParseScopes(request.Scopes)
	if err != nil {
		return nil, err
	}
	if request.User != nil {
		if err := auth.CheckUser(*request.User); err != nil {
			return nil, err
		}
	}
	c := callOf(ctx)
	wanted := auth.Request{
		Tenant: c.Tenant, User: request.GetUser(), Label: request.Label,
		Scopes: scopes, Lifetime: request.Lifetime.AsDuration(),
	}
	if err := c.Require(wanted.Granted()); err != nil {
		return nil, err
	}
	value, token, err := s.Tokens.Create(ctx, wanted)
	if err != nil {
		return nil, err
	}
	c.addRecord(tokenRecord(token))
	return &v1.CreateTokenResponse{Token: value, Info: tokenMessage(token)}, nil
}

func (s *adminService) ListTokens(ctx context.Context, _ *v1.ListTokensRequest) (*v1.ListTokensResponse, error) {
	tokens, err := s.Tokens.List(ctx, callOf(ctx).listedTenant(auth.AllTenants))
	return &v1.ListTokensResponse{Tokens: each(tokens, tokenMessage)}, err
}

func (s *adminService) RevokeToken(ctx context.Context, request *v1.RevokeTokenRequest) (*v1.RevokeTokenResponse, error) {
	c := callOf(ctx)
	token, err := s.Tokens.Revoke(ctx, c.listedTenant(auth.AllTenants), request.Id)
	if err != nil {
		return nil, err
	}
	c.addRecord(tokenRecord(token))
	return &v1.RevokeTokenResponse{}, nil
}

func (s *adminService) SetSecret(ctx context.Context, request *v1.SetSecretRequest) (*v1.SetSecretResponse, error) {
	c := callOf(ctx)
	if err := s.Secrets.Set(ctx, c.Tenant, request.Name, request.Value); err != nil {
		return nil, err
	}
	c.addRecord(audit.Record{Detail: "secret " + request.Name})
	return &v1.SetSecretResponse{}, nil
}

func (s *adminService) ListSecrets(ctx context.Context, _ *v1.ListSecretsRequest) (*v1.ListSecretsResponse, error) {
	secrets, err := s.Secrets.List(ctx, callOf(ctx).Tenant)
	return &v1.ListSecretsResponse{Secrets: each(secrets, func(info secret.Info) *v1.SecretInfo {
		return &v1.SecretInfo{Name: info.Name, UpdateTime: timestamp(info.Updated)}
	})}, err
}

func (s *adminService) RemoveSecret(ctx context.Context, request *v1.RemoveSecretRequest) (*v1.RemoveSecretResponse, error) {
	c := callOf(ctx)
	if err := s.Secrets.Remove(ctx, c.Tenant, request.Name); err != nil {
		return nil, err
	}
	c.addRecord(audit.Record{Detail: "secret " + request.Name})
	return &v1.RemoveSecretResponse{}, nil
}

func (s *adminService) ListReviews(ctx context.Context, request *v1.ListReviewsRequest) (*v1.ListReviewsResponse, error) {
	reviews, err := s.Catalog.Reviews(ctx, callOf(ctx).listedTenant(""))
	if err != nil {
		return nil, err
	}
	reviewMessage := func(review catalog.Review) *v1.Review {
		return &v1.Review{Tenant: review.Tenant, Skill: skillMessage(review.Skill)}
	}
	page, next, err := fittingPage(request.PageSize, reviewMessage, pagesOf(request.PageToken, reviews, catalog.Review.Key))
	return &v1.ListReviewsResponse{Reviews: page, NextPageToken: next}, err
}

func (s *adminService) DiffReview(ctx context.Context, request *v1.DiffReviewRequest) (*v1.DiffReviewResponse, error) {
	diff, err := s.Catalog.DiffReview(ctx, callOf(ctx).Tenant, request.Skill)
	if err != nil {
		return nil, err
	}
	response := &v1.DiffReviewResponse{Skill: skillMessage(diff.Waiting)}
	if diff.Current != nil {
		response.Current = skillMessage(*diff.Current)
	}
	left := room(defaultResponseBytes - proto.Size(response))
	response.Files = fill(&left, diff.Files, func(file catalog.FileDiff) *v1.FileDiff {
		return &v1.FileDiff{Path: file.Path, Change: file.Change, Diff: file.Diff, Omitted: file.Omitted}
	})
	response.UnlistedFiles = int32(len(diff.Files) - len(response.Files))
	return response, nil
}

func (s *adminService) ApproveSkill(ctx context.Context, request *v1.ApproveSkillRequest) (*v1.ApproveSkillResponse, error) {
	c := callOf(ctx)
	digest, err := s.Team.TrustedDigest(ctx, c.Tenant, request.Skill, request.Digest)
	if err != nil {
		return nil, err
	}
	approved, err := s.Catalog.Approve(ctx, c.Tenant, request.Skill, digest)
	if err != nil {
		return nil, err
	}
	c.addRecord(versionRecord(approved))
	return &v1.ApproveSkillResponse{Skill: skillMessage(approved)}, nil
}

func (s *adminService) RejectSkill(ctx context.Context, request *v1.RejectSkillRequest) (*v1.RejectSkillResponse, error) {
	c := callOf(ctx)
	digest, err := s.digestOf(c, request)
	if err != nil {
		return nil, err
	}
	if err := s.Catalog.Reject(ctx, c.Tenant, request.Skill, digest); err != nil {
		return nil, err
	}
	c.addRecord(audit.Record{Skill: request.Skill, Digest: digest.String()})
	return &v1.RejectSkillResponse{}, nil
}

// The three calls below concern every tenant, and one tenant may read their audit records. So those
// records hold no sizes or counts.

func (s *adminService) VerifyStore(ctx context.Context, _ *v1.VerifyStoreRequest) (*v1.VerifyStoreResponse, error) {
	problems, err := s.Host.Verify(ctx)
	if err != nil {
		return nil, err
	}
	callOf(ctx).addRecord(audit.Record{})
	return &v1.VerifyStoreResponse{Problems: validTexts(problems[:min(len(problems), maxProblems)])}, nil
}

func (s *adminService) CollectGarbage(ctx context.Context, _ *v1.CollectGarbageRequest) (*v1.CollectGarbageResponse, error) {
	freed, err := s.Host.Collect(ctx)
	if err != nil {
		return nil, err
	}
	callOf(ctx).addRecord(audit.Record{})
	return &v1.CollectGarbageResponse{FreedBytes: freed}, nil
}

func (s *adminService) Backup(_ *v1.BackupRequest, stream v1.AdminService_BackupServer) error {
	ctx := stream.Context()
	messages := sendWriter(withStallLimit(ctx, stream.Send), func(data []byte) *v1.BackupResponse {
		return &v1.BackupResponse{Data: data}
	})
	out := bufio.NewWriterSize(messages, filestream.ChunkBytes)
	problems, err := s.Host.Backup(ctx, out)
	if err != nil {
		return err
	}
	if len(problems) > 0 {
		stream.SetTrailer(metadata.Pairs(client.BackupProblemsKey, strconv.Itoa(len(problems))))
	}
	callOf(ctx).addRecord(audit.Record{})
	return out.Flush()
}
