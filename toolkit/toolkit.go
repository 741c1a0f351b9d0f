// Package toolkit owns what a model sees of skilld: the catalog in its prompt,
// the tools that it calls, and the text of their results. MCP and the Python
// package get them from here too.
//
// An agent makes one [Conversation] for each of its own, puts [Conversation.Prompt]
// in the system prompt, offers [Conversation.Tools], and hands each of the
// model's calls to [Conversation.Call]. No call has the operator's rights.
//
// tools.go defines the tools, and arguments.go parses what a model passes to them.
// find.go, install.go, load.go, run.go, files.go, edit.go and delegate.go carry them
// out, in a working folder that is a workspace (workspace.go) or a local folder
// (local.go), and in a session where the tenant has them (session.go).
package toolkit

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/skilld/skilld/client"
	"github.com/skilld/skilld/fault"
	skilldv1 "github.com/skilld/skilld/gen/skilld/v1"
)

// Options configures a conversation. The zero value works in a new workspace.
// At most one of Workspace, Dir and State may be set.
type Options struct {
	// Workspace names a workspace to work in, which Close leaves in place.
	Workspace string
	// Dir is a local folder to work in. Runs get a copy without .git and ignored
	// files. Changes are written back, except to files that tools on this host
	// run or obey. It may not be the home folder, or one above that.
	Dir string
	// WithGit gives runs on Dir a copy of its repository's history, without the
	// hooks and credentials in git's settings. Changes to that copy are not kept.
	WithGit bool
	// State resumes the conversation that returned it.
	State []byte

	// Model turns on delegation: the tool use_skill follows a skill in a fresh
	// conversation with it, and only the answer comes back.
	Model Model
	// MaxSteps is how often one delegation may call Model. Default: 20.
	MaxSteps int
	// LoadForked lets load_skill return skills marked `context: fork`, which
	// are otherwise left to use_skill when there is a Model.
	LoadForked bool
}

// Conversation holds what one conversation's tool calls share: a working
// folder, a session, and the version of each skill that was loaded. It is safe for
// concurrent use.
type Conversation struct {
	daemon  *client.Client
	options Options
	pins    *pins
	// workspace is the working folder or, with a Dir, the session's mirror of that.
	workspace *workspace
	// outputs keeps long output. It is workspace unless there is a Dir, which must not get it.
	outputs *workspace
	folder  folder
	session *session
	// caller is what the daemon last said that the caller may do.
	caller atomic.Pointer[skilldv1.Caller]
	// delegated marks use_skill's conversation, which can neither install nor delegate.
	delegated bool
}

// New starts or resumes a conversation, without calling the daemon.
func New(daemon *client.Client, options Options) (*Conversation, error) {
	given := []string{options.Workspace, options.Dir, string(options.State)}
	given = slices.DeleteFunc(given, func(s string) bool { return s == "" })
	if len(given) > 1 {
		return nil, fault.New(fault.InvalidArgument,
			"a conversation has one working folder: give only one of a workspace, a local folder and a state")
	}
	if options.WithGit && options.Dir == "" {
		return nil, fault.New(fault.InvalidArgument, "git's history comes with a local folder: name one")
	}
	if options.MaxSteps < 0 {
		return nil, fault.New(fault.InvalidArgument, "the step limit is negative: give 1 or more, or 0 for the default")
	}
	start, err := startingState(options)
	if err != nil {
		return nil, err
	}
	c := &Conversation{daemon: daemon, options: options, pins: &pins{loaded: start.Pins}}
	c.session = &session{daemon: daemon, name: start.Workspace, resumed: len(options.State) > 0}
	c.workspace = &workspace{
		daemon: daemon, name: start.Workspace, temporary: start.Temporary, liveSession: c.liveSession,
	}
	c.workspace.mayExist.Store(c.session.resumed)
	c.folder, c.outputs = c.workspace, c.workspace
	if options.Dir != "" {
		c.outputs = &workspace{daemon: daemon, name: start.Workspace + "-output", temporary: true}
		c.folder, err = openLocalFolder(daemon, c.session, options.Dir, options.WithGit)
	}
	if err != nil {
		return nil, err
	}
	return c, nil
}

// Workspace returns the name of the conversation's workspace, and of its session.
func (c *Conversation) Workspace() string { return c.workspace.name }

// Close stops the session if the conversation started it, and then removes the
// workspace unless Options named it.
func (c *Conversation) Close(ctx context.Context) (err error) {
	ctx = client.Unprivileged(ctx)
	if c.session.made.Load() || (c.workspace.temporary && c.liveSession(ctx) != nil) {
		err = c.session.stop(ctx)
	}
	if local, ok := c.folder.(*localFolder); ok {
		c.workspace.mayExist.Store(c.session.used.Load())
		err = errors.Join(err, local.project.Close(ctx), c.outputs.remove(ctx))
	}
	return errors.Join(err, c.workspace.remove(ctx))
}

// liveSession returns the conversation's session if that may have been started, and otherwise nil.
func (c *Conversation) liveSession(ctx context.Context) *session {
	mayExist := c.session.used.Load()
	if !mayExist && (c.session.resumed || !c.workspace.temporary) {
		caller, _ := c.whoami(ctx) // If the daemon does not answer, the next call says so.
		mayExist = caller.GetSessions()
	}
	if !mayExist {
		return nil
	}
	return c.session
}

// whoami returns what the caller may do. It asks the daemon only if it does not know.
func (c *Conversation) whoami(ctx context.Context) (*skilldv1.Caller, error) {
	if caller := c.caller.Load(); caller != nil {
		return caller, nil
	}
	return c.askDaemon(ctx)
}

func (c *Conversation) askDaemon(ctx context.Context) (*skilldv1.Caller, error) {
	status, err := c.daemon.Status.GetStatus(client.Unprivileged(ctx), &skilldv1.GetStatusRequest{})
	if err == nil {
		c.caller.Store(status.GetCaller())
	}
	return status.GetCaller(), err
}

// Tools returns the tools that the caller's scopes and the tenant's policy allow.
func (c *Conversation) Tools(ctx context.Context) ([]Tool, error) {
	caller, err := c.askDaemon(ctx)
	if err != nil {
		return nil, err
	}
	var tools []Tool
	for _, tool := range c.definitions() {
		if tool.allows(caller) {
			tools = append(tools, tool.describe())
		}
	}
	return tools, nil
}

// offers reports whether Tools has a tool, so that no text points to one that is missing.
func (c *Conversation) offers(ctx context.Context, name string) bool {
	caller, _ := c.whoami(ctx)
	return slices.ContainsFunc(c.definitions(), func(tool definition) bool {
		return tool.Name == name && tool.allows(caller)
	})
}

// Call is a model's request to use a tool.
type Call struct {
	// ID is the model's own name for the call. Only delegation reads it.
	ID   string
	Name string
	// Arguments is a JSON object, exactly as the model wrote it.
	Arguments string
	// Progress, if set, gets lines about slow work, one at a time. They may hold
	// an installer's or a script's text.
	Progress func(message string)
}

// Result is the answer to a Call.
type Result struct {
	// Text is what the model should read, also after a failure.
	Text string
	// Structured says the same in the tool's OutputSchema. It is nil if the tool
	// has none, or failed.
	Structured json.RawMessage
	Images     []Image
	// Files links to the regular files that a run made or changed and that were kept: at
	// most 100, the shallowest first, and then some that it wrote under /tmp.
	Files []File
	// Err is why the tool failed, for the agent's own use. A script that ran and
	// failed is no failure of the tool.
	Err error
	// Subagent is set in place of all else while use_skill waits for a [Deferred] model.
	Subagent *SubagentStep
}

// Image is a picture that a script produced or the model asked to read.
type Image struct {
	// MediaType is image/png, image/jpeg, image/gif or image/webp.
	MediaType string
	Data      []byte
}

// Call carries out one tool call. Whatever goes wrong, the result's text tells
// the model what to try next. Cancelling ctx ends a script.
func (c *Conversation) Call(ctx context.Context, call Call) Result {
	ctx = client.Unprivileged(ctx)
	result, err := c.dispatch(ctx, call)
	if isAny(err, fault.PolicyDenied, fault.Disabled) {
		_, _ = c.askDaemon(ctx) // Policy may have changed, and with it whether there are sessions.
	}
	if err != nil {
		return Result{Text: c.explain(ctx, err), Err: err}
	}
	return result
}

// dispatch finds a call's tool, checks its arguments, and carries it out.
func (c *Conversation) dispatch(ctx context.Context, call Call) (Result, error) {
	tools := c.definitions()
	at := slices.IndexFunc(tools, func(tool definition) bool { return tool.answersTo(call.Name) })
	if at < 0 {
		var names []string
		for _, tool := range tools {
			if c.offers(ctx, tool.Name) {
				names = append(names, tool.Name)
			}
		}
		choices := cmp.Or(strings.Join(names, ", "), "those that you were given")
		return Result{}, fault.New(fault.InvalidArgument, "there is no tool %.80q: call one of %s", call.Name, choices)
	}
	given, err := tools[at].read(call.Arguments)
	if err != nil {
		return Result{}, fault.New(fault.InvalidArgument, "%v. Call %s", err, tools[at].signature())
	}
	request := request{arguments: given, progress: call.Progress}
	if request.progress == nil {
		request.progress = func(string) {}
	}
	return tools[at].handle(ctx, request)
}

// request is a call whose arguments have been checked.
type request struct {
	arguments
	progress func(message string)
}

// structured returns a result that has both text and data.
func structured(text string, data any) (Result, error) {
	encoded, err := json.Marshal(data)
	return Result{Text: text, Structured: encoded}, err
}

func isAny(err error, reasons ...fault.Reason) bool {
	return slices.ContainsFunc(reasons, func(reason fault.Reason) bool { return errors.Is(err, reason) })
}
