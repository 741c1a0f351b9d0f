package grpcapi

import (
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	v1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/internal/api/filestream"
	"github.com/skilld/skilld/internal/egress"
	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/policy"
	"github.com/skilld/skilld/internal/run/needs"
	"github.com/skilld/skilld/internal/run/runner"
	"github.com/skilld/skilld/internal/sandbox"
)

// resultMessage converts all of a result but its output and its lists of paths.
func resultMessage(result *runner.Result) *v1.RunScriptResponse {
	timings, limits := result.Timings, result.Limits
	return &v1.RunScriptResponse{
		RunId: result.ID, Skill: result.Skill, Digest: result.DigestText(),
		Outcome: outcomeMessage(result.Outcome), ExitCode: int32(result.ExitCode), Signal: validText(result.Signal),
		StdoutTruncated: result.Stdout.Truncated, StdoutSize: result.Stdout.Size, StdoutHeadSize: result.Stdout.HeadSize,
		StderrTruncated: result.Stderr.Truncated, StderrSize: result.Stderr.Size, StderrHeadSize: result.Stderr.HeadSize,
		ChangesCommitted: result.Committed, ChangesLost: result.ChangesLost,
		Timings: timingsMessage(timings),
		CpuTime: durationpb.New(result.CPUTime), PeakMemoryBytes: result.PeakMemory,
		Limits:       limitsMessage(limits),
		LimitsHit:    each(result.LimitsHit, func(limit sandbox.Limit) string { return string(limit) }),
		Missing:      each(result.Missing, missingMessage),
		ReachedHosts: each(result.Network.Reached, hostMessage), RefusedHosts: each(result.Network.Refused, hostMessage),
		Notices: validTexts(result.Notices), Warm: result.Warm,
		WorkspaceRevision: result.Revision, Session: sessionResult(result.Session), UnkeptPaths: validTexts(result.Unkept),
	}
}

func timingsMessage(timings runner.Timings) *v1.Timings {
	return &v1.Timings{
		Resolve: durationpb.New(timings.Resolve), Queue: durationpb.New(timings.Queue),
		Container: durationpb.New(timings.Container), Setup: durationpb.New(timings.Setup),
		Script: durationpb.New(timings.Script), Collect: durationpb.New(timings.Collect),
		Total: durationpb.New(timings.Total),
	}
}

func limitsMessage(limits policy.Limits) *v1.Limits {
	return &v1.Limits{
		Timeout: durationpb.New(limits.Timeout), MemoryBytes: limits.Memory, Cpus: limits.CPUs,
		Pids: limits.Pids, DiskBytes: limits.Disk, OutputBytes: limits.Output,
	}
}

// listPaths adds as much of the lists of paths as keeps the response within a
// size, and returns the room that is left.
func listPaths(response *v1.RunScriptResponse, size int, changed filetree.Manifest, result *runner.Result) room {
	left := room(size - proto.Size(response) - itemOverhead)
	response.ChangedFiles = fill(&left, changed, filestream.ToProto)
	for _, name := range result.Deleted {
		if !left.fits(len(name)) {
			break
		}
		response.DeletedPaths = append(response.DeletedPaths, name)
	}
	response.SkippedFiles = fill(&left, result.Skipped, func(skipped filetree.Skipped) *v1.SkippedFile {
		return &v1.SkippedFile{Path: validText(skipped.Path), Reason: validText(skipped.Why), Special: skipped.Special}
	})
	listed := len(response.ChangedFiles) + len(response.DeletedPaths) + len(response.SkippedFiles)
	response.UnlistedPaths = int32(len(changed) + len(result.Deleted) + len(result.Skipped) - listed)
	return left
}

func outcomeMessage(outcome sandbox.Outcome) v1.Outcome {
	switch outcome {
	case sandbox.Exited:
		return v1.Outcome_OUTCOME_EXITED
	case sandbox.Signaled:
		return v1.Outcome_OUTCOME_SIGNALED
	case sandbox.TimedOut:
		return v1.Outcome_OUTCOME_TIMED_OUT
	case sandbox.OutOfMemory:
		return v1.Outcome_OUTCOME_OUT_OF_MEMORY
	default:
		return v1.Outcome_OUTCOME_UNSPECIFIED
	}
}

func missingMessage(need needs.Need) *v1.MissingDependency {
	return &v1.MissingDependency{Kind: string(need.Kind), Name: validText(need.Name)}
}

func hostMessage(use egress.Use) *v1.HostUse {
	return &v1.HostUse{Host: validText(use.Host), Port: uint32(use.Port), Reason: validText(use.Reason)}
}
