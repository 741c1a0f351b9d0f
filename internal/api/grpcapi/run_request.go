package grpcapi

import (
	"bytes"
	"fmt"
	"io"
	"math"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/skilld/skilld/fault"
	v1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/internal/api/filestream"
	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/policy"
	"github.com/skilld/skilld/internal/run/runner"
)

// runRequest reads what the unary and the streaming call share.
func (a *API) runRequest(c *call, message *v1.RunScriptRequest) (request runner.Request, err error) {
	c.skill = message.Skill
	request = runner.Request{
		Caller: c.Identity, Action: c.action,
		Skill: message.Skill, Program: programOf(message), Args: message.Args, Env: message.Env,
		Workspace: message.Workspace, DiscardChanges: message.DiscardChanges, NoNetwork: message.NoNetwork,
		Session: message.Session, Revision: message.WorkspaceRevision, Remove: slices.Clone(message.RemovePaths),
		StartInSkill: message.StartFolder == v1.StartFolder_START_FOLDER_SKILL, RequestID: message.RequestId,
	}
	request.Resolved = c.resolved
	request.Recorded = func(id string) { c.runID = id }
	if _, known := v1.StartFolder_name[int32(message.StartFolder)]; !known {
		return request, fault.New(fault.InvalidArgument,
			"start folder %d is unknown: use the workspace or the skill", message.StartFolder)
	}
	if request.Digest, err = a.digestOf(c, message); err != nil {
		return request, err
	}
	if request.Inputs, err = inputsOf(message.Files); err != nil {
		return request, err
	}
	if limits := message.Limits; limits != nil {
		request.Limits = policy.Limits{
			Timeout: limits.Timeout.AsDuration(), Memory: limits.MemoryBytes, CPUs: limits.Cpus,
			Pids: limits.Pids, Disk: limits.DiskBytes, Output: limits.OutputBytes,
		}
	}
	if message.RequestId != "" {
		encoded, err := proto.MarshalOptions{Deterministic: true}.MarshalAppend([]byte(c.action), message)
		if err != nil {
			return request, fmt.Errorf("fingerprint request: %w", err)
		}
		request.Fingerprint = filetree.HashOf(encoded)
	}
	return request, nil
}

func programOf(message *v1.RunScriptRequest) runner.Program {
	switch program := message.Program.(type) {
	case *v1.RunScriptRequest_Script:
		return runner.Program{Kind: runner.Script, Name: program.Script}
	case *v1.RunScriptRequest_Module:
		return runner.Program{Kind: runner.Module, Name: program.Module}
	case *v1.RunScriptRequest_WorkspaceFile:
		return runner.Program{Kind: runner.WorkspaceFile, Name: program.WorkspaceFile}
	case *v1.RunScriptRequest_Command:
		return runner.Program{Kind: runner.Command, Name: program.Command}
	default:
		return runner.Program{}
	}
}

// inputsOf sorts a request's files into those that it carries and those that it names by digest.
func inputsOf(files []*v1.File) (runner.Inputs, error) {
	entries := make([]filetree.Entry, 0, len(files))
	carried := map[string][]byte{}
	for _, file := range files {
		entry, err := filestream.FromProto(file)
		if err != nil {
			return runner.Inputs{}, err
		}
		byDigest := entry.Kind == filetree.File && len(file.Content) == 0 && entry.Size > 0 && !entry.Hash.IsZero()
		if !byDigest {
			if err := checkContent(entry, file.Content); err != nil {
				return runner.Inputs{}, err
			}
			carried[entry.Path] = file.Content
		}
		entries = append(entries, entry)
	}
	// The run's disk limit bounds the bytes.
	manifest, err := filetree.NewManifest(entries, filetree.Limits{Entries: runner.MaxInputs, Bytes: math.MaxInt64})
	if err != nil {
		return runner.Inputs{}, err
	}
	var inputs runner.Inputs
	for _, entry := range manifest {
		if _, ok := carried[entry.Path]; ok {
			inputs.Inline.Manifest = append(inputs.Inline.Manifest, entry)
		} else {
			inputs.Cached = append(inputs.Cached, entry)
		}
	}
	inputs.Inline.Open = func(entry filetree.Entry) (io.ReadCloser, error) {
		return io.NopCloser(bytes.NewReader(carried[entry.Path])), nil
	}
	return inputs, nil
}

func checkContent(entry filetree.Entry, content []byte) error {
	if entry.Size != int64(len(content)) {
		return fault.New(fault.InvalidArgument,
			"%q has a size of %d and %d bytes of content: leave the size out, or give a digest in place of the content",
			entry.Path, entry.Size, len(content))
	}
	if !entry.Hash.IsZero() && entry.Hash != filetree.HashOf(content) {
		return fault.New(fault.DigestMismatch,
			"the content of %q does not have the digest given for it: correct it or leave it out", entry.Path)
	}
	return nil
}
