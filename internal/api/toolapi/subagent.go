package toolapi

import (
	"context"
	"errors"

	"github.com/skilld/skilld/fault"
	v1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/toolkit"
)

// maxCalls bounds a response, which has a message for each call, run or not.
const maxCalls = 1000

// ContinueSubagent implements the RPC.
func (s *Service) ContinueSubagent(
	ctx context.Context, request *v1.ContinueSubagentRequest,
) (*v1.ContinueSubagentResponse, error) {
	if len(request.GetState()) == 0 {
		return nil, fault.New(fault.InvalidArgument, "the state is missing: send the conversation's latest")
	}
	if len(request.GetCalls()) > maxCalls {
		return nil, fault.New(fault.TooLarge, "the model's reply has more than %d calls", maxCalls)
	}
	conversation, err := s.resume(ctx, request.GetState(), &v1.Delegation{})
	if err != nil {
		return nil, err
	}
	reply := toolkit.Message{Text: request.GetText()}
	for _, call := range request.GetCalls() {
		reply.Calls = append(reply.Calls, toolkit.Call{
			ID: call.GetId(), Name: call.GetName(), Arguments: call.GetArgumentsJson(),
		})
	}
	var failure error
	if request.GetModelFailed() {
		failure = errors.New("the caller's model failed")
	}
	result := conversation.ContinueSubagent(ctx, request.GetSubagentState(), reply, failure)
	return &v1.ContinueSubagentResponse{Result: resultMessage(result)}, nil
}

func stepMessage(step *toolkit.SubagentStep) *v1.SubagentStep {
	if step == nil {
		return nil
	}
	room := maxImagesBytes
	for _, message := range step.Messages {
		room -= len(message.Text)
	}
	sent := &v1.SubagentStep{Tools: toolMessages(step.Tools), Agent: step.Agent, Model: step.Model, State: step.State}
	for _, message := range step.Messages {
		text, images := fitImages(message.Text, message.Images, &room)
		sent.Messages = append(sent.Messages, &v1.ModelMessage{
			Role: string(message.Role), Text: text, CallId: message.CallID, Images: images,
		})
	}
	return sent
}
