package toolkit

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/skilld/skilld/client"
	"github.com/skilld/skilld/fault"
	skilldv1 "github.com/skilld/skilld/gen/skilld/v1"
)

const (
	defaultMaxSteps = 20
	maxCallsPerStep = 32

	subagentPrompt = "You do one task for another agent, by following the skill below. Nobody can answer questions. " +
		"That agent sees only your last message and the working folder, so end with a short, complete answer: " +
		"the outcome, the paths of the files that you made, and whatever failed.\n\n"
	lastStepPrompt = "You have no steps left, so call no tool. Answer now with what is done and what is not."
)

// Model returns a language model's next message. It is the agent's bridge to
// whichever API it uses, and may be called from several goroutines.
type Model func(ctx context.Context, request ModelRequest) (Message, error)

// ModelRequest is a subagent's conversation so far.
type ModelRequest struct {
	Messages []Message
	Tools    []Tool
	// Agent and Model are the kind of subagent and the model that the skill asks
	// for, if it does. They are its author's text, to be mapped or ignored.
	Agent, Model string
}

// Role says who a message is from.
type Role string

// The roles, spelled as chat APIs do.
const (
	RoleSystem    Role = "system"
	RoleUser      Role = "user"
	RoleAssistant Role = "assistant"
	RoleTool      Role = "tool"
)

// Message is one turn of a conversation with a model.
type Message struct {
	Role Role
	Text string
	// Calls are the tools that an assistant's message asks for. One with none is an answer.
	Calls []Call
	// CallID and Images belong to a tool's message: the call that it answers, and its pictures.
	CallID string
	Images []Image
	// Native is whatever Model wants back with its own message, such as signed reasoning.
	Native any
}

// Deferred is the Model of an agent that cannot be called back, such as one in
// another process. Each time that use_skill needs the model, its result has a
// Subagent, and [Conversation.ContinueSubagent] takes the model's reply.
func Deferred(context.Context, ModelRequest) (Message, error) { return Message{}, errDeferred }

var errDeferred = errors.New("the agent calls the model itself")

// SubagentStep is what a [Deferred] model is to be asked next. After the first
// step it has only the new messages: the agent keeps the others, and its replies.
type SubagentStep struct {
	ModelRequest
	// State is opaque.
	State []byte
}

// subagentState is how far a subagent has come. Like state, it needs no signature.
type subagentState struct {
	Skill    string `json:"skill"`
	Step     int    `json:"step"`
	MaxSteps int    `json:"max_steps"`
	Pins     []pin  `json:"pins"`
}

// subagent is one use of a skill, in a conversation of its own and the same working folder.
type subagent struct {
	subagentState
	parent, child *Conversation
	chat          ModelRequest
	progress      func(message string)
}

func (c *Conversation) subagent(start subagentState, progress func(string)) *subagent {
	child := &Conversation{
		daemon: c.daemon, pins: &pins{loaded: start.Pins}, delegated: true,
		workspace: c.workspace, outputs: c.outputs, folder: c.folder, session: c.session,
	}
	child.caller.Store(c.caller.Load())
	return &subagent{subagentState: start, parent: c, child: child, progress: progress}
}

func (c *Conversation) useSkill(ctx context.Context, r request) (Result, error) {
	name := r.text("skill_id")
	digest, err := c.pinned(ctx, name)
	if err != nil {
		return Result{}, err
	}
	loaded, err := c.daemon.Skills.LoadSkill(ctx, &skilldv1.LoadSkillRequest{Skill: name, Digest: digest})
	if err != nil {
		return Result{}, err
	}
	s := c.subagent(subagentState{
		Skill: shortLine(name), MaxSteps: cmp.Or(c.options.MaxSteps, defaultMaxSteps),
	}, r.progress)
	frontmatter := loaded.GetFrontmatter().GetFields()
	s.chat = ModelRequest{Agent: frontmatter["agent"].GetStringValue(), Model: frontmatter["model"].GetStringValue()}
	if s.chat.Tools, err = s.child.Tools(ctx); err != nil {
		return Result{}, err
	}
	s.chat.Messages = []Message{
		{Role: RoleSystem, Text: subagentPrompt + s.child.pinAndRender(ctx, loaded)},
		{Role: RoleUser, Text: r.text("task")},
	}
	return s.converse(ctx, c.options.Model)
}

// ContinueSubagent takes the State of a SubagentStep, and the model's reply to it
// or its failure. It returns the next step, or else the result of use_skill.
func (c *Conversation) ContinueSubagent(ctx context.Context, state []byte, reply Message, failure error) Result {
	ctx = client.Unprivileged(ctx)
	result, err := c.continueSubagent(ctx, state, reply, failure)
	if err != nil {
		return Result{Text: c.explain(ctx, err), Err: err}
	}
	return result
}

func (c *Conversation) continueSubagent(
	ctx context.Context, state []byte, reply Message, failure error,
) (Result, error) {
	var reached subagentState
	if len(state) > maxStateBytes || json.Unmarshal(state, &reached) != nil || reached.Step < 1 {
		return Result{}, fault.New(fault.InvalidArgument,
			"the subagent's state is damaged: it must be passed exactly as it was returned")
	}
	s := c.subagent(reached, func(string) {})
	if result, done, err := s.hear(ctx, reply, failure); done {
		return result, err
	}
	s.chat.Messages = s.callTools(ctx, reply.Calls)
	return s.converse(ctx, Deferred)
}

// converse calls the model, and the tools that it asks for, until it answers or is deferred.
func (s *subagent) converse(ctx context.Context, model Model) (Result, error) {
	for {
		s.Step++
		s.progress(fmt.Sprintf("%s: step %d of at most %d", s.Skill, s.Step, s.MaxSteps))
		if s.Step >= s.MaxSteps {
			s.chat.Messages = append(s.chat.Messages, Message{Role: RoleUser, Text: lastStepPrompt})
		}
		reply, err := model(ctx, s.chat)
		if errors.Is(err, errDeferred) {
			s.Pins = s.child.pins.loaded
			return Result{Subagent: &SubagentStep{ModelRequest: s.chat, State: mustMarshal(s.subagentState)}}, nil
		}
		if result, done, err := s.hear(ctx, reply, err); done {
			return result, err
		}
		reply.Role = RoleAssistant
		s.chat.Messages = append(append(s.chat.Messages, reply), s.callTools(ctx, reply.Calls)...)
	}
}

// hear says whether the model's reply or failure ends the subagent, and if so with what.
func (s *subagent) hear(ctx context.Context, reply Message, failure error) (result Result, done bool, err error) {
	switch {
	case ctx.Err() != nil:
		return Result{}, true, fault.New(fault.Cancelled, "the call was cancelled").Because(ctx.Err())
	case failure != nil:
		// The cause is the agent's own, and may hold its endpoint or key.
		return Result{}, true, fault.New(fault.Internal,
			"the subagent's model failed at step %d; what it wrote so far is in the working folder",
			s.Step).Because(failure)
	case s.Step >= s.MaxSteps:
		note := fmt.Sprintf("The subagent used all of its %d steps, so the task may be unfinished. "+
			"Check the working folder, or delegate a smaller task.", s.MaxSteps)
		return s.parent.answer(ctx, reply.Text, note), true, nil
	case len(reply.Calls) == 0:
		return s.parent.answer(ctx, reply.Text), true, nil
	}
	return Result{}, false, nil
}

// callTools returns a tool's message for each call.
func (s *subagent) callTools(ctx context.Context, calls []Call) []Message {
	var messages []Message
	for i, call := range calls {
		result := Result{Text: fmt.Sprintf("Error: not run, since one step may make only %d calls. Call it again.",
			maxCallsPerStep)}
		if i < maxCallsPerStep {
			call.Progress = s.progress
			result = s.child.Call(ctx, call)
		}
		messages = append(messages, Message{Role: RoleTool, CallID: call.ID, Text: result.Text, Images: result.Images})
	}
	return messages
}

// answer returns a subagent's last message, cut to size as a script's output is.
func (c *Conversation) answer(ctx context.Context, text string, notes ...string) Result {
	answer := newOutput("answer")
	_, _ = answer.Write([]byte(cmp.Or(strings.TrimSpace(text), "The subagent gave no answer.")))
	text, notes = c.showOutput(ctx, answer, notes)
	return Result{Text: strings.Join(append([]string{text}, notes...), "\n")}
}
