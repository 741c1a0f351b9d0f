package daemon

import (
	"context"
	"net/http"

	"github.com/skilld/skilld/internal/api/grpcapi"
	"github.com/skilld/skilld/internal/replica"
	"github.com/skilld/skilld/internal/store/conversation"
)

// conversations implements mcpapi.Replicas.
type conversations struct {
	conversation.Store
	group   *replica.Group
	trustOf func(*http.Request) grpcapi.Trust
}

func conversationResource(handle string) string { return "conversation/" + handle }

func (c conversations) Route(w http.ResponseWriter, r *http.Request, handle string) (release func(), err error) {
	target := replica.Target{Resource: conversationResource(handle)}
	return c.group.Route(r.Context(), target, func(peer *replica.Peer) error {
		return peer.Relay(w, r, target, c.trustOf(r) == grpcapi.TrustOperator)
	})
}

func (c conversations) Claim(ctx context.Context, handle string, lost func()) (release func(), err error) {
	return c.group.Claim(ctx, conversationResource(handle), lost)
}

func (c conversations) Has(handle string) bool { return c.group.Has(conversationResource(handle)) }

func (conversations) Relayed(r *http.Request) bool {
	_, relayed := replica.CameLocally(r)
	return relayed
}

func (d *Daemon) expireConversations(ctx context.Context) error {
	if d.parts.Replicas == nil || d.mcp.handler == nil {
		return nil
	}
	return d.mcp.handler.Expire(ctx)
}
