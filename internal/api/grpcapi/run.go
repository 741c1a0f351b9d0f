package grpcapi

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/skilld/skilld/fault"
	v1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/run/runner"
	"github.com/skilld/skilld/internal/store/workspace"
)

const (
	minResponseBytes = 64 << 10
	maxResponseBytes = 64 << 20
)

func (s *skillService) RunScript(ctx context.Context, message *v1.RunScriptRequest) (*v1.RunScriptResponse, error) {
	c := callOf(ctx)
	request, err := s.runRequest(c, message)
	if err != nil {
		return nil, err
	}
	size := message.MaxResponseBytes
	if size == 0 {
		size = defaultResponseBytes
	}
	if size < minResponseBytes || size > maxResponseBytes {
		return nil, fault.New(fault.InvalidArgument,
			"max_response_bytes must be from 64 KiB to 64 MiB: use StreamScript for more")
	}
	builder := &responseBuilder{
		size: int(size), contentRoom: size,
		held: map[string][]byte{}, hashes: map[string]filetree.Hash{},
	}
	builder.upload = s.Workspaces.NewUpload(c.Tenant, c.User, c.tenantPolicy.Storage)
	defer builder.upload.End()

	if len(message.Stdin) > 0 {
		request.Stdin = bytes.NewReader(message.Stdin)
	}
	request.Stdout, request.Stderr, request.OutputCap = &builder.stdout, &builder.stderr, size/4
	if !message.OmitFileContent {
		request.Changed = builder.take
	}
	if message.RequestId != "" {
		// The caller can ask again for the result, so a lost connection need not end the script.
		request.Starting = c.outliveCaller
	}
	var response *v1.RunScriptResponse
	request.Reply = func(result *runner.Result) ([]byte, error) {
		response = builder.complete(ctx, result)
		if message.RequestId == "" {
			return nil, nil
		}
		return proto.Marshal(response)
	}
	result, err := s.Runner.Run(ctx, request)
	if err != nil || result.Replay == nil {
		return response, err
	}
	response = &v1.RunScriptResponse{}
	if err := proto.Unmarshal(result.Replay, response); err != nil {
		return nil, fmt.Errorf("read the kept result: %w", err)
	}
	response.Replayed = true
	return response, nil
}

// responseBuilder collects a run's output and files into a response of a bounded
// size. Files that do not fit go to the content cache, so that none is lost.
type responseBuilder struct {
	size           int
	stdout, stderr bytes.Buffer

	// held has the files that may yet fit, up to contentRoom bytes of them.
	held        map[string][]byte
	contentRoom int64
	hashes      map[string]filetree.Hash
	upload      *workspace.Upload
	uploaded    bool
	uploadErr   error
}

// take receives one changed file from the run.
func (b *responseBuilder) take(entry filetree.Entry, content io.Reader) error {
	if entry.Kind != filetree.File {
		return nil
	}
	if entry.Size > b.contentRoom {
		b.cache(entry, content)
		return nil
	}
	b.contentRoom -= entry.Size
	data := make([]byte, entry.Size)
	if _, err := io.ReadFull(content, data); err != nil {
		return err
	}
	b.held[entry.Path], b.hashes[entry.Path] = data, filetree.HashOf(data)
	return nil
}

// cache puts a file in the content cache. An error is kept for a notice, since the script's result must still go out.
func (b *responseBuilder) cache(entry filetree.Entry, content io.Reader) {
	b.uploaded = true
	if b.uploadErr == nil {
		entry, b.uploadErr = b.upload.Add(entry, content)
		b.hashes[entry.Path] = entry.Hash
	}
}

// complete returns the response, with the content of each file that still fits.
func (b *responseBuilder) complete(ctx context.Context, result *runner.Result) *v1.RunScriptResponse {
	response := resultMessage(result)
	response.Stdout = append(b.stdout.Bytes(), result.Stdout.Rest...)
	response.Stderr = append(b.stderr.Bytes(), result.Stderr.Rest...)

	changed := slices.Clone(result.Changed)
	for i, entry := range changed {
		if hash, ok := b.hashes[entry.Path]; ok {
			changed[i].Hash = hash
		}
	}
	left := listPaths(response, b.size, changed, result)
	for i, file := range response.ChangedFiles {
		data, held := b.held[file.Path]
		_, taken := b.hashes[file.Path]
		switch {
		case held && (len(data) == 0 || left.fits(len(data))):
			file.Content = data
		case held:
			b.cache(changed[i], bytes.NewReader(data))
			file.ContentOmitted = true
		default:
			file.ContentOmitted = taken || b.uploadErr != nil && changed[i].Kind == filetree.File
		}
	}
	if b.uploaded && b.uploadErr == nil {
		b.uploadErr = b.upload.Commit(ctx)
	}
	if b.uploadErr != nil {
		why := toFault(ctx, b.uploadErr, callOf(ctx).id)
		response.Notices = append(response.Notices, "the files that did not fit in this response could not be kept: "+why.Message)
	}
	return response
}
