package grpcapi

import (
	"cmp"
	"context"
	"strings"

	"github.com/skilld/skilld/fault"
	v1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/internal/api/filestream"
	"github.com/skilld/skilld/internal/catalog"
	"github.com/skilld/skilld/internal/store/audit"
)

func (s *skillService) installRequest(c *call, request *v1.InstallRequest) (catalog.InstallRequest, error) {
	digest, err := s.Catalog.ExpandDigest(c.Tenant, "", request.Digest)
	return catalog.InstallRequest{
		Source: request.Source, Skills: request.Skills, All: request.All, ListOnly: request.ListOnly,
		Alias: request.Alias, Commit: request.Commit, Digest: digest,
	}, err
}

func (s *skillService) Install(ctx context.Context, request *v1.InstallRequest) (*v1.InstallResponse, error) {
	c := callOf(ctx)
	c.source = "from " + cmp.Or(s.Catalog.CanonicalSource(request.Source), "a malformed source")
	install, err := s.installRequest(c, request)
	if err != nil {
		return nil, err
	}
	result, err := s.Catalog.Install(ctx, c.Tenant, install)
	if err != nil {
		return nil, err
	}
	s.Runner.BuildAhead(c.Tenant, result.Skills)
	return c.installResponse(ctx, result), nil
}

func (c *call) installResponse(ctx context.Context, result *catalog.InstallResult) *v1.InstallResponse {
	c.recordInstalls(result.Skills...)
	response := &v1.InstallResponse{}
	problems := c.recordProblems(ctx, result.Problems)
	response.Skills, response.Problems, response.Unlisted = abridge(result.Skills, abridgedSkill, problems)
	return response
}

func (s *skillService) UploadSkill(stream v1.SkillService_UploadSkillServer) error {
	first, err := firstMessage(stream.Recv)
	if err != nil {
		return err
	}
	if first.GetStart() == nil {
		return fault.New(fault.InvalidArgument, "an upload's first message must be its start")
	}
	ctx := stream.Context()
	c := callOf(ctx)
	c.source = "from an upload"
	install, err := s.installRequest(c, first.GetStart())
	if err != nil {
		return err
	}
	result, err := s.Catalog.Upload(ctx, c.Tenant, install, filestream.Receive(chunksFrom(ctx, stream.Recv)))
	if err != nil {
		return err
	}
	s.Runner.BuildAhead(c.Tenant, result.Skills)
	response := c.installResponse(ctx, result)
	return stream.SendAndClose(&v1.UploadSkillResponse{
		Skills: response.Skills, Problems: response.Problems, Unlisted: response.Unlisted,
	})
}

func (s *skillService) UpdateSkills(ctx context.Context, request *v1.UpdateSkillsRequest) (*v1.UpdateSkillsResponse, error) {
	c := callOf(ctx)
	result, err := s.Catalog.Update(ctx, c.Tenant, request.Skills, request.DryRun)
	if err != nil {
		return nil, err
	}
	var changed, unchanged []catalog.Update
	for _, update := range result.Updates {
		if update.Skill.Action == catalog.Unchanged {
			unchanged = append(unchanged, update)
			continue
		}
		changed = append(changed, update)
		if !request.DryRun {
			c.recordInstalls(update.Skill)
		}
	}
	response := &v1.UpdateSkillsResponse{}
	// The changed come first, since the end of the list may be left out.
	updates := append(changed, unchanged...)
	problems := c.recordProblems(ctx, result.Problems)
	response.Updates, response.Problems, response.Unlisted = abridge(updates, abridgedUpdate, problems)
	return response, nil
}

func (s *skillService) RemoveSkill(ctx context.Context, request *v1.RemoveSkillRequest) (*v1.RemoveSkillResponse, error) {
	c := callOf(ctx)
	removed, err := s.Catalog.Remove(ctx, c.Tenant, request.Skill)
	if err != nil {
		return nil, err
	}
	c.addRecord(versionRecord(removed))
	return &v1.RemoveSkillResponse{Name: removed.Name}, nil
}

func (s *skillService) ListVersions(ctx context.Context, request *v1.ListVersionsRequest) (*v1.ListVersionsResponse, error) {
	versions, err := s.Catalog.History(callOf(ctx).Tenant, request.Skill)
	if err != nil {
		return nil, err
	}
	response := &v1.ListVersionsResponse{Versions: each(versions, skillMessage)}
	for _, version := range versions {
		if !version.Pending {
			response.CurrentDigest = version.Digest.String()
			break
		}
	}
	return response, nil
}

func (s *skillService) RollbackSkill(ctx context.Context, request *v1.RollbackSkillRequest) (*v1.RollbackSkillResponse, error) {
	c := callOf(ctx)
	digest, err := s.digestOf(c, request)
	if err != nil {
		return nil, err
	}
	current, err := s.Catalog.Rollback(ctx, c.Tenant, request.Skill, digest)
	if err != nil {
		return nil, err
	}
	c.addRecord(versionRecord(current))
	return &v1.RollbackSkillResponse{Skill: skillMessage(current)}, nil
}

// recordInstalls adds a record for each skill that an install acted on. A preview acts on none.
func (c *call) recordInstalls(skills ...catalog.Skill) {
	for _, skill := range skills {
		if skill.Action != "" {
			c.addRecord(versionRecord(skill))
		}
	}
}

func versionRecord(skill catalog.Skill) audit.Record {
	origin := skill.Origin
	words := []string{string(skill.Action), string(origin.Kind), origin.Source, origin.Path, origin.Commit}
	words = strings.Fields(strings.Join(words, " "))
	return audit.Record{Skill: skill.Name, Digest: skill.Digest.String(), Detail: strings.Join(words, " ")}
}

// recordProblems records and returns the skills that a call refused while it went on with others.
func (c *call) recordProblems(ctx context.Context, problems []catalog.Problem) []*v1.SkillProblem {
	return each(problems, func(problem catalog.Problem) *v1.SkillProblem {
		failure := toFault(ctx, problem.Err, c.id)
		c.addRecord(c.refusal(problem.Skill, failure))
		return &v1.SkillProblem{
			Skill: validText(problem.Skill), Reason: string(failure.Reason), Message: validText(failure.Message),
		}
	})
}
