package grpcapi

import (
	"context"
	"errors"
	"fmt"

	"github.com/skilld/skilld/fault"
	v1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/internal/api/auth"
	"github.com/skilld/skilld/internal/catalog"
	"github.com/skilld/skilld/internal/policy"
	"github.com/skilld/skilld/internal/run/environment"
	"github.com/skilld/skilld/internal/run/runner"
	"github.com/skilld/skilld/internal/skill"
	"github.com/skilld/skilld/internal/store/audit"
)

func (s *skillService) InspectSkill(ctx context.Context, request *v1.InspectSkillRequest) (*v1.InspectSkillResponse, error) {
	digest, err := s.digestOf(callOf(ctx), request)
	if err != nil {
		return nil, err
	}
	inspection, err := s.Catalog.Inspect(ctx, callOf(ctx).Tenant, request.Skill, digest)
	if err != nil {
		return nil, err
	}
	report, left := inspection.Report, room(defaultResponseBytes)
	response := &v1.InspectSkillResponse{Skill: skillMessage(inspection.Skill)}
	response.InvisibleCharacters = fill(&left, report.Invisible, func(found skill.Invisible) *v1.Finding {
		value := fmt.Sprintf("%U", found.CodePoint)
		if found.Count > 1 {
			value += fmt.Sprintf(" and %d more", found.Count-1)
		}
		return &v1.Finding{Value: value, Path: found.File, Line: int32(found.Line)}
	})
	response.Hosts = fill(&left, report.Hosts, mentionMessage)
	response.EnvironmentVariables = fill(&left, report.Variables, mentionMessage)
	response.Packages = fill(&left, inspection.Packages, func(name string) *v1.Finding {
		return &v1.Finding{Value: validText(name)}
	})
	response.Binaries = fill(&left, report.Binaries, func(binary skill.Binary) *v1.Finding {
		return &v1.Finding{Value: binary.Kind, Path: binary.Path}
	})
	response.Scripts = fill(&left, inspection.Scripts, scriptMessage)
	response.Companions = fill(&left, inspection.Companions, func(file catalog.Companion) *v1.Finding {
		return &v1.Finding{Value: file.Relative, Path: file.Path}
	})
	response.Incomplete = len(report.Incomplete) > 0 || len(response.Companions) < len(inspection.Companions) ||
		len(response.Scripts) < len(inspection.Scripts) || len(response.Binaries) < len(report.Binaries)
	return response, nil
}

func mentionMessage(mention skill.Mention) *v1.Finding {
	first := mention.Places[0]
	return &v1.Finding{Value: validText(mention.Name), Path: first.File, Line: int32(first.Line)}
}

// targetOf names to the runner the version that a request is about.
func (s *skillService) targetOf(c *call, request versionRequest) (runner.Target, error) {
	digest, err := s.digestOf(c, request)
	return runner.Target{Tenant: c.Tenant, Skill: request.GetSkill(), Digest: digest, Resolved: c.resolved}, err
}

// policyOf returns a version with its policy. For an admin who names a version that waits for review, that
// is the policy that it would get once it is approved.
func (s *skillService) policyOf(ctx context.Context, request versionRequest) (catalog.Skill, *policy.Effective, error) {
	c := callOf(ctx)
	target, err := s.targetOf(c, request)
	if err != nil {
		return catalog.Skill{}, nil, err
	}
	version, effective, err := s.Runner.Explain(ctx, target)
	if !errors.Is(err, fault.ReviewPending) || !c.Scopes.Has(auth.Admin) || target.Digest.IsZero() {
		return version, effective, err
	}
	if version, err = s.Catalog.Version(c.Tenant, target.Skill, target.Digest); err != nil {
		return version, nil, err
	}
	granted, err := s.Policy().Resolve(policy.Request{Tenant: c.Tenant, Origin: version.Origin, Digest: version.Digest})
	return version, &granted, err
}

func (s *skillService) ExplainPolicy(ctx context.Context, request *v1.ExplainPolicyRequest) (*v1.ExplainPolicyResponse, error) {
	version, effective, err := s.policyOf(ctx, request)
	if err != nil {
		return nil, err
	}
	values := each(effective.Explain(), settingMessage)
	own := effective.OwnCode()
	return &v1.ExplainPolicyResponse{
		Skill:                  skillMessage(version),
		Values:                 values,
		SharedWorkspaceAllowed: new(effective.AllowsSharedWorkspace()),
		Hosts:                  each(effective.Network, policy.HostRule.String),
		Credentials:            each(effective.Credentials, policy.Binding.String),
		OwnCodeHosts:           each(own.Network, policy.HostRule.String),
		OwnCodeCredentials:     each(own.Credentials, policy.Binding.String),
		Locked:                 effective.Locked,
		OwnCodePackages: map[policy.PackageMode]v1.PackageMode{
			policy.PackagesNone:  v1.PackageMode_PACKAGE_MODE_NONE,
			policy.PackagesAhead: v1.PackageMode_PACKAGE_MODE_AHEAD,
			policy.PackagesLive:  v1.PackageMode_PACKAGE_MODE_LIVE,
		}[effective.OwnCodePackageMode()],
		Limits: limitsMessage(effective.Limits),
	}, nil
}

func (s *skillService) PrepareSkill(request *v1.PrepareSkillRequest, stream v1.SkillService_PrepareSkillServer) error {
	ctx := stream.Context()
	target, err := s.targetOf(callOf(ctx), request)
	if err != nil {
		return err
	}
	send := withStallLimit(ctx, stream.Send)
	prepared, err := s.Runner.Prepare(ctx, target, func(line string) {
		part := &v1.PrepareSkillResponse_Progress{Progress: &v1.Progress{Message: validText(line)}}
		// A send fails only when the call has ended, which Prepare sees too.
		_ = send(&v1.PrepareSkillResponse{Part: part})
	})
	if err != nil {
		return err
	}
	built := &v1.Environment{
		Image: prepared.Image, Packages: validTexts(prepared.Packages), Warnings: validTexts(prepared.Warnings),
	}
	return send(&v1.PrepareSkillResponse{Part: &v1.PrepareSkillResponse_Environment{Environment: built}})
}

func (s *skillService) PinPackages(ctx context.Context, request *v1.PinPackagesRequest) (*v1.PinPackagesResponse, error) {
	c := callOf(ctx)
	target, err := s.targetOf(c, request)
	if err != nil {
		return nil, err
	}
	installed := func(skill string) bool {
		_, err := s.Catalog.History(c.Tenant, skill)
		return !errors.Is(err, fault.SkillNotFound)
	}
	version, err := s.Runner.PinPackages(ctx, target, request.Packages, installed)
	if err != nil {
		return nil, err
	}
	detail := fmt.Sprintf("pinned %d packages", len(request.Packages))
	c.addRecord(audit.Record{Skill: version.Name, Digest: version.Digest.String(), Detail: detail})
	return &v1.PinPackagesResponse{}, nil
}

func (s *skillService) DiagnoseSkill(ctx context.Context, request *v1.DiagnoseSkillRequest) (*v1.DiagnoseSkillResponse, error) {
	target, err := s.targetOf(callOf(ctx), request)
	if err != nil {
		return nil, err
	}
	diagnosis, err := s.Runner.Diagnose(ctx, target)
	if err != nil {
		return nil, err
	}
	missing := each(diagnosis.Missing, func(need environment.Missing) *v1.Need {
		return &v1.Need{
			Kind: string(need.Kind), Name: validText(need.Name), Path: need.Path,
			Optional: need.Optional, Explanation: validText(need.Explanation),
		}
	})
	return &v1.DiagnoseSkillResponse{
		Missing: missing, Configuration: validText(diagnosis.Configuration),
		Warnings: validTexts(diagnosis.Warnings), Packages: validTexts(diagnosis.Packages),
	}, nil
}
