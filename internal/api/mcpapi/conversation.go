package mcpapi

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/skilld/skilld/client"
	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/toolkit"
)

const cleanupTimeout = 10 * time.Second

// conversation is the toolkit's conversation, with what MCP adds to it.
type conversation struct {
	*toolkit.Conversation
	// handle names it over HTTP. An MCP session has it as its id.
	handle string
	// filesURI, followed by a path, names a file of its working folder.
	// dirURI does the same for a local folder, if there is one.
	filesURI, dirURI string
	slow             slowCalls
	// changed is called after whatever may have changed its state.
	changed func()
	// working is read-locked by each call and transfer.
	working sync.RWMutex

	// The end of lifetime stops its calls.
	lifetime context.Context
	end      context.CancelCauseFunc
}

// newConversation returns a conversation that works until ctx ends, and must be closed. With a
// state, it goes on from that.
func newConversation(ctx context.Context, daemon *client.Client, options Options, state []byte) (*conversation, error) {
	if options.Wait < 0 {
		return nil, fault.New(fault.InvalidArgument, "the wait is negative: give one such as 50s")
	}
	tools, err := toolkit.New(daemon, toolkit.Options{
		Workspace: options.Workspace, Dir: options.Dir, WithGit: options.WithGit, State: state,
	})
	if err != nil {
		return nil, err
	}
	c := &conversation{Conversation: tools, changed: func() {}}
	c.lifetime, c.end = context.WithCancelCause(client.Unprivileged(ctx))
	return c, nil
}

// track returns a context for work that close cancels and waits for, until done is called.
// It reports false if the conversation has ended.
func (c *conversation) track(ctx context.Context) (_ context.Context, done func(), ok bool) {
	if !c.working.TryRLock() {
		return nil, nil, false
	}
	if c.lifetime.Err() != nil {
		c.working.RUnlock()
		return nil, nil, false
	}
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(c.lifetime, cancel)
	return ctx, func() {
		stop()
		cancel()
		c.working.RUnlock()
	}, true
}

// close ends its calls, and removes the workspace unless the user named it or another replica goes on with it.
func (c *conversation) close() error {
	c.end(nil)
	// The lock is free once the work that this has cancelled has ended.
	c.working.Lock()
	defer c.working.Unlock()
	c.slow.close()
	if c.isHandedOver() {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(c.lifetime), cleanupTimeout)
	defer cancel()
	return c.Close(ctx)
}

func (c *conversation) isHandedOver() bool {
	return errors.Is(context.Cause(c.lifetime), errHandedOver)
}

// revoked returns the refusal of the credentials, if that ended the conversation.
func (c *conversation) revoked() error {
	if cause := context.Cause(c.lifetime); errors.Is(cause, fault.Unauthenticated) {
		return cause
	}
	return nil
}
