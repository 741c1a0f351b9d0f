// Package toolapi owns the ToolService: the toolkit behind gRPC, for clients
// in other languages. It reaches the daemon only through the public client.
package toolapi

import (
	"bytes"
	"context"
	"strings"

	"google.golang.org/grpc/metadata"

	"github.com/skilld/skilld/client"
	"github.com/skilld/skilld/fault"
	v1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/toolkit"
)

// maxImagesBytes keeps a response, with its text, under gRPC's default of 4 MiB.
const maxImagesBytes = 4<<20 - 256<<10

// Service implements the ToolService.
type Service struct {
	v1.UnimplementedToolServiceServer
	// ClientFor returns a client that acts as the caller of an RPC.
	ClientFor func(context.Context) *client.Client
}

// resume returns the conversation that a caller's state describes, or a new one if that is nil.
func (s *Service) resume(ctx context.Context, state []byte, delegation *v1.Delegation) (*toolkit.Conversation, error) {
	options := toolkit.Options{State: state}
	if delegation != nil {
		options.Model = toolkit.Deferred
		options.MaxSteps, options.LoadForked = int(delegation.GetMaxSteps()), delegation.GetLoadForked()
	}
	return toolkit.New(s.ClientFor(ctx), options)
}

// ListTools implements the RPC.
func (s *Service) ListTools(ctx context.Context, request *v1.ListToolsRequest) (*v1.ListToolsResponse, error) {
	conversation, err := s.resume(ctx, nil, request.GetDelegation())
	if err != nil {
		return nil, err
	}
	tools, err := conversation.Tools(ctx)
	messages := toolMessages(tools)
	if fromReleasedPython(ctx) {
		for _, tool := range messages {
			if tool.GetName() == "run_code" {
				tool.InputSchemaJson = strings.Replace(tool.GetInputSchemaJson(), `"required":[`, `"required":["skill_id",`, 1)
			}
		}
	}
	return &v1.ListToolsResponse{Tools: messages}, err
}

// fromReleasedPython reports whether the caller may be the first release's Python client, which
// unlike later ones does not name itself. It puts a tool's required parameters first, so its
// programs' run_code(skill_id, language, code) works only while all three are listed as required.
func fromReleasedPython(ctx context.Context) bool {
	agent := strings.Join(metadata.ValueFromIncomingContext(ctx, "user-agent"), " ")
	return strings.Contains(agent, "grpc-python/") && !strings.Contains(agent, "skilld-python")
}

func toolMessages(tools []toolkit.Tool) (messages []*v1.Tool) {
	for _, tool := range tools {
		messages = append(messages, &v1.Tool{
			Name: tool.Name, Title: tool.Title, Description: tool.Description,
			InputSchemaJson: string(tool.InputSchema), OutputSchemaJson: string(tool.OutputSchema),
			ReadOnly: tool.ReadOnly, Destructive: tool.Destructive,
			Idempotent: tool.Idempotent, OpenWorld: tool.OpenWorld,
		})
	}
	return messages
}

// GetPrompt implements the RPC.
func (s *Service) GetPrompt(ctx context.Context, request *v1.GetPromptRequest) (*v1.GetPromptResponse, error) {
	conversation, err := s.resume(ctx, nil, request.GetDelegation())
	if err != nil {
		return nil, err
	}
	text, err := conversation.Prompt(ctx, request.GetTask(), int(request.GetBudgetTokens()))
	return &v1.GetPromptResponse{Text: text}, err
}

// StartConversation implements the RPC.
func (s *Service) StartConversation(
	ctx context.Context, request *v1.StartConversationRequest,
) (*v1.StartConversationResponse, error) {
	options := toolkit.Options{Workspace: request.GetWorkspace(), State: request.GetState()}
	conversation, err := toolkit.New(s.ClientFor(ctx), options)
	if err != nil {
		return nil, err
	}
	return &v1.StartConversationResponse{State: conversation.State(), Workspace: conversation.Workspace()}, nil
}

// CallTool implements the RPC.
func (s *Service) CallTool(ctx context.Context, request *v1.CallToolRequest) (*v1.CallToolResponse, error) {
	conversation, err := s.resume(ctx, request.GetState(), request.GetDelegation())
	if err != nil {
		return nil, err
	}
	result := conversation.Call(ctx, toolkit.Call{Name: request.GetName(), Arguments: request.GetArgumentsJson()})
	response := resultMessage(result)
	if state := conversation.State(); !bytes.Equal(state, request.GetState()) {
		response.State = state
	}
	return response, nil
}

func resultMessage(result toolkit.Result) *v1.CallToolResponse {
	response := &v1.CallToolResponse{
		StructuredJson: string(result.Structured), FailureReason: string(fault.ReasonOf(result.Err)),
		Subagent: stepMessage(result.Subagent),
	}
	for _, file := range result.Files {
		link := &v1.ToolFile{Path: file.Path, Size: file.Size, MediaType: file.MediaType}
		response.Files = append(response.Files, link)
	}
	room := maxImagesBytes
	response.Text, response.Images = fitImages(result.Text, result.Images, &room)
	return response
}

// fitImages takes the images from the room that is left, and adds to their text if some do not fit.
func fitImages(text string, images []toolkit.Image, room *int) (string, []*v1.ToolImage) {
	var fitting []*v1.ToolImage
	for _, image := range images {
		if len(image.Data) > *room {
			return text + "\nThe last of those images did not fit. Look at one with read_workspace_file.", fitting
		}
		*room -= len(image.Data)
		fitting = append(fitting, &v1.ToolImage{MediaType: image.MediaType, Data: image.Data})
	}
	return text, fitting
}

// EndConversation implements the RPC.
func (s *Service) EndConversation(
	ctx context.Context, request *v1.EndConversationRequest,
) (*v1.EndConversationResponse, error) {
	if len(request.GetState()) == 0 {
		return nil, fault.New(fault.InvalidArgument, "the state is missing: send the conversation's latest")
	}
	conversation, err := s.resume(ctx, request.GetState(), nil)
	if err != nil {
		return nil, err
	}
	return &v1.EndConversationResponse{}, conversation.Close(ctx)
}
