// Package mcpapi serves the Model Context Protocol: the toolkit's tools and the
// skills extension. It reaches the daemon only through the public client.
//
// A server (server.go) offers tools (tools.go), prompts (prompts.go), resources
// (resources.go) and the extension (skills.go). Its calls belong to a conversation
// (conversation.go), which has files (files.go) and may have slow calls (slow.go).
// stdio.go connects one server to a pipe. http.go, entries.go, body.go and answer.go keep
// servers and conversations over HTTP, where handles.go stands in for MCP sessions, and
// transfer.go moves files. replicas.go and record.go let several daemons share conversations.
package mcpapi

import (
	"context"
	"errors"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/skilld/skilld/client"
	"github.com/skilld/skilld/fault"
	skilldv1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/internal/plumbing/wait"
	"github.com/skilld/skilld/toolkit"
)

const (
	// The catalog is in a tool's description and not here, because instructions
	// are sent once and it changes.
	instructions = "skilld provides skills: instructions and scripts for particular tasks, which run in a sandbox. " +
		"The description of load_skill lists them, and search_skills finds more. " +
		"When a task matches one, load it first."

	maxMessageBytes = 16 << 20
	retryDelay      = time.Second
)

// server serves one client, or all of a caller's requests that have no MCP session.
type server struct {
	*mcp.Server
	// credentials is nil over stdio.
	credentials *credentials
	daemon      *client.Client
	// conversation takes the calls that carry no handle. The server ends with it.
	conversation *conversation
	// join is set if calls carry handles. It enters a conversation, or starts one if the handle is empty.
	join      func(ctx context.Context, handle string) (_ *conversation, leave func(), err error)
	options   Options
	manifests *manifestCache

	// watching waits for the watch for changed skills.
	watching sync.WaitGroup
	// tools is the last list that the daemon gave.
	tools atomic.Pointer[[]toolkit.Tool]
}

// Options configures a server.
type Options struct {
	// Workspace, Dir and WithGit are as in toolkit.Options.
	Workspace, Dir string
	WithGit        bool
	// Budget is the catalog's size in tokens. Zero means the toolkit's default,
	// or less if the host would cut that.
	Budget int
	// Wait is how long a call may take before the model is told to ask again. Zero leaves it to quirksOf.
	Wait time.Duration
	// Version is the program's.
	Version string
}

// Serve talks to one client until its input, ctx or credentials end.
func Serve(ctx context.Context, daemon *client.Client, options Options, in io.Reader, out io.Writer) error {
	c, err := newConversation(ctx, daemon, options, nil)
	if err != nil {
		return err
	}
	if err := c.nameLocalFiles(options.Dir); err != nil {
		return err
	}
	s := &server{daemon: daemon, conversation: c, options: options, manifests: newManifestCache()}
	if err := s.start(); err != nil {
		return err
	}
	err = s.Run(c.lifetime, stdio{in, out})
	if revoked := c.revoked(); revoked != nil {
		// Removing the workspace would be refused for the same reason.
		_ = s.close()
		return revoked
	}
	// A client stops its server by closing the input, or else by a signal.
	if ctx.Err() != nil || errors.Is(err, io.EOF) {
		err = nil
	}
	return errors.Join(err, s.close())
}

// start makes the server work until its conversation ends. Unless it fails, close must be called.
func (s *server) start() error {
	about := instructions
	if s.join == nil {
		about += s.conversation.aboutTransfer()
	}
	s.Server = mcp.NewServer(&mcp.Implementation{Name: "skilld", Version: s.options.Version}, &mcp.ServerOptions{
		Instructions: about,
		Capabilities: &mcp.ServerCapabilities{
			Tools:      &mcp.ToolCapabilities{ListChanged: true},
			Prompts:    &mcp.PromptCapabilities{ListChanged: true},
			Resources:  &mcp.ResourceCapabilities{ListChanged: true},
			Extensions: map[string]any{skillsExtension: struct{}{}},
		},
		GetSessionID: func() string { return s.conversation.handle },
		SetCacheable: func(_ context.Context, _ mcp.Request, cache *mcp.Cacheable) { *cache = uncached() },
	})
	s.AddReceivingMiddleware(s.route)
	s.announceChanges()
	// The watch begins before the tools are listed, so that no change is missed.
	changes, err := s.watch()
	if err == nil {
		err = errors.Join(s.refreshTools(s.conversation.lifetime, quirks{}), s.addSkillMethods())
	}
	if err != nil {
		// Any files belong to a conversation that was being resumed, and must stay. With this cause, close
		// removes nothing, and so cannot fail.
		s.conversation.end(errHandedOver)
		_ = s.conversation.close()
		return err
	}
	s.watching.Go(func() { s.follow(changes) })
	return nil
}

// close ends the client's calls, and closes the conversation.
func (s *server) close() error {
	s.conversation.end(nil)
	s.watching.Wait()
	for mcpSession := range s.Sessions() {
		// Its error is that of a client that has gone.
		_ = mcpSession.Close()
	}
	return s.conversation.close()
}

func (s *server) connected() bool {
	for range s.Sessions() {
		return true
	}
	return false
}

// uncached marks a result as one tenant's, and as liable to change at any time.
func uncached() mcp.Cacheable { return mcp.Cacheable{CacheScope: "private"} }

// route ties each request to the server's lifetime, and takes those that the SDK
// would answer from fixed lists.
func (s *server) route(next mcp.MethodHandler) mcp.MethodHandler {
	return func(ctx context.Context, method string, request mcp.Request) (mcp.Result, error) {
		ctx, cancel := context.WithCancel(client.Unprivileged(ctx))
		defer cancel()
		defer context.AfterFunc(s.conversation.lifetime, cancel)()
		// A handshake's record is written before its answer goes out.
		defer s.conversation.changed()
		switch request := request.(type) {
		case *mcp.ListToolsRequest:
			return s.listTools(ctx, quirksOf(request.ClientInfo())), nil
		case *mcp.CallToolRequest:
			return s.callTool(ctx, request)
		case *mcp.ListPromptsRequest:
			return s.listPrompts(ctx, request)
		case *mcp.GetPromptRequest:
			return s.getPrompt(ctx, request)
		case *mcp.ListResourcesRequest:
			return s.listResources(ctx, request)
		case *mcp.ReadResourceRequest:
			return s.readResource(ctx, request)
		}
		return next(ctx, method, request)
	}
}

// announceChanges tells clients to list everything again. Adding to a list is the one way
// to have the SDK notify every protocol version. route keeps the tool and the prompt unseen.
func (s *server) announceChanges() {
	s.AddTool(&mcp.Tool{Name: catalogTool, InputSchema: map[string]any{"type": "object"}}, s.callTool)
	s.AddPrompt(&mcp.Prompt{Name: catalogTool}, s.getPrompt)
	s.AddResourceTemplate(&mcp.ResourceTemplate{
		URITemplate: "skill://{skill}/{+path}", Name: "skill-file", Description: "A file of an installed skill.",
	}, s.readResource)
}

type changeStream = skilldv1.SkillService_WatchSkillsClient

// watch returns once the daemon will report every later change.
func (s *server) watch() (changeStream, error) {
	changes, err := s.daemon.Skills.WatchSkills(s.conversation.lifetime, &skilldv1.WatchSkillsRequest{})
	if err == nil {
		_, err = changes.Recv()
	}
	return changes, err
}

// follow announces each change, across restarts of the daemon. It ends the server
// once the credentials are no longer good.
func (s *server) follow(changes changeStream) {
	for {
		_, err := changes.Recv()
		for ; err != nil; changes, err = s.watch() {
			if errors.Is(err, fault.Unauthenticated) && !s.credentials.awaitRenewal(s.conversation.lifetime) {
				s.conversation.end(err)
			}
			if wait.Within(retryDelay, s.conversation.lifetime.Done()) {
				return
			}
		}
		s.announceChanges()
	}
}
