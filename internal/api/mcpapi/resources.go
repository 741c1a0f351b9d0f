package mcpapi

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"mime"
	"net/url"
	"path"
	"strings"
	"unicode/utf8"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/skilld/skilld/fault"
	skilldv1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/internal/skill"
)

const markdown = "text/markdown"

func uriOf(name, file string) string { return "skill://" + name + "/" + escapePath(file) }

func parseURI(uri string) (name, file string, ok bool) {
	parsed, err := url.Parse(uri)
	if err != nil || parsed.Scheme != "skill" || parsed.Host == "" {
		return "", "", false
	}
	if parsed.User != nil || parsed.RawQuery != "" || parsed.Fragment != "" {
		return "", "", false
	}
	file, ok = strings.CutPrefix(parsed.Path, "/")
	return parsed.Host, file, ok
}

// listResources lists each skill's instructions. The extension names its other files.
func (s *server) listResources(
	ctx context.Context, request *mcp.ListResourcesRequest,
) (*mcp.ListResourcesResult, error) {
	listing := &skilldv1.ListSkillsRequest{}
	if request.Params != nil {
		listing.PageToken = request.Params.Cursor
	}
	page, err := s.daemon.Skills.ListSkills(ctx, listing)
	if err != nil {
		return nil, protocolError(err)
	}
	result := &mcp.ListResourcesResult{
		Cacheable:  uncached(),
		Resources:  []*mcp.Resource{},
		NextCursor: page.GetNextPageToken(),
	}
	for _, listed := range page.GetSkills() {
		if mayConform(listed) && !listed.GetHiddenFromModel() {
			result.Resources = append(result.Resources, &mcp.Resource{
				URI: uriOf(listed.GetName(), skill.FileName), Name: listed.GetName(),
				Description: skill.Visible(listed.GetDescription()), MIMEType: markdown,
			})
		}
	}
	return result, nil
}

func (s *server) readResource(ctx context.Context, request *mcp.ReadResourceRequest) (*mcp.ReadResourceResult, error) {
	name, file, ok := parseURI(request.Params.URI)
	if !ok {
		return s.readLink(ctx, request.Params.URI)
	}
	content := []byte{}
	reading := &skilldv1.ReadSkillFileRequest{Skill: name, Path: file}
	for {
		part, err := s.daemon.Skills.ReadSkillFile(ctx, reading)
		if err != nil {
			return nil, resourceError(request.Params.URI, err)
		}
		if part.GetSize() > maxSkillBytes {
			return nil, protocolError(fault.New(fault.TooLarge,
				"the file is over 16 MiB: read a part of it with the tool read_skill_resource"))
		}
		content = append(content, part.GetContent()...)
		reading.Offset, reading.Digest = int64(len(content)), part.GetDigest()
		if reading.Offset >= part.GetSize() || len(part.GetContent()) == 0 {
			break
		}
	}
	mediaType := mime.TypeByExtension(path.Ext(file))
	if strings.EqualFold(path.Ext(file), ".md") {
		mediaType = markdown
	}
	return contentsOf(request.Params.URI, mediaType, content), nil
}

// contentsOf sends text as text. Either form carries the exact bytes, which a host checks against their digest.
func contentsOf(uri, mediaType string, content []byte) *mcp.ReadResourceResult {
	contents := &mcp.ResourceContents{URI: uri}
	if len(content) > 0 && utf8.Valid(content) && bytes.IndexByte(content, 0) < 0 {
		contents.Text, contents.MIMEType = string(content), cmp.Or(mediaType, "text/plain")
	} else {
		contents.Blob, contents.MIMEType = content, cmp.Or(mediaType, "application/octet-stream")
	}
	return &mcp.ReadResourceResult{Cacheable: uncached(), Contents: []*mcp.ResourceContents{contents}}
}

// resourceError is protocolError, with the URI that MCP asks for.
func resourceError(uri string, err error) error {
	refusal := protocolError(err)
	refusal.Data = editObject(refusal.Data, func(data map[string]any) { data["uri"] = uri })
	return refusal
}

// protocolError gives what the request got wrong the code that MCP asks for.
func protocolError(err error) *jsonrpc.Error {
	code := int64(jsonrpc.CodeInternalError)
	callersFault := []fault.Reason{
		fault.InvalidArgument, fault.InvalidPath, fault.InvalidSkill, fault.TooLarge,
		fault.SkillNotFound, fault.FileNotFound, fault.WorkspaceNotFound, fault.ReviewPending,
	}
	for _, reason := range callersFault {
		if errors.Is(err, reason) {
			code = jsonrpc.CodeInvalidParams
		}
	}
	return &jsonrpc.Error{Code: code, Message: err.Error(), Data: []byte(`{"reason":"` + fault.ReasonOf(err) + `"}`)}
}
