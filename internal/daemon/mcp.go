package daemon

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"time"

	"go.uber.org/zap"
	"google.golang.org/grpc"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/api/auth"
	"github.com/skilld/skilld/internal/api/grpcapi"
	"github.com/skilld/skilld/internal/api/mcpapi"
	"github.com/skilld/skilld/internal/daemon/config"
	"github.com/skilld/skilld/internal/plumbing/version"
	"github.com/skilld/skilld/internal/replica"
	"github.com/skilld/skilld/internal/store/conversation"
	"github.com/skilld/skilld/internal/store/workspace"
)

// mcpIdleTimeout ends an unused MCP session. It is long, so that its files outlast a user's break.
const mcpIdleTimeout = 2 * time.Hour

// mcpListener serves MCP over streamable HTTP.
type mcpListener struct {
	address config.Address
	server  *http.Server
	handler *mcpapi.Handler
}

// MCPAddress returns where the daemon serves MCP, or zero if it does not.
func (d *Daemon) MCPAddress() config.Address { return d.mcp.address }

// listenMCP gives an address the rights and the TLS that it would have for gRPC.
func (d *Daemon) listenMCP(tlsConfig *tls.Config) error {
	address := d.started.MCP.Listen
	if address.IsZero() {
		return nil
	}
	listener, err := bind(address)
	if err != nil {
		return fmt.Errorf("mcp.listen on %s: %w", address, err)
	}
	if address.Network != "unix" && tlsConfig != nil {
		listener = tls.NewListener(listener, tlsConfig)
	}
	trustOf := func(r *http.Request) grpcapi.Trust {
		if local, relayed := replica.CameLocally(r); local || !relayed && address.Network == "unix" {
			return grpcapi.TrustOperator
		}
		return grpcapi.TrustNobody
	}
	options := mcpapi.HTTPOptions{
		Identify: func(r *http.Request) (grpc.ClientConnInterface, string, bool) {
			return d.api.ConnForRequest(r, trustOf(r))
		},
		SignIn: d.signIn,
		Hold:   d.parts.Queue.Hold, RemoveWorkspace: d.removeWorkspace,
		AllowedOrigins: d.started.MCP.AllowedOrigins, IdleTimeout: mcpIdleTimeout, Version: version.String(),
	}
	if d.parts.Replicas != nil {
		options.Replicas = conversations{conversation.New(d.folder), d.parts.Replicas, trustOf}
	}
	handler, routes := mcpapi.NewHandler(options), http.NewServeMux()
	for _, pattern := range []string{"/mcp", mcpapi.FilesPath, mcpapi.MetadataPath, mcpapi.MetadataPath + "/mcp", "/{$}"} {
		routes.Handle(pattern, handler)
		if d.parts.Replicas != nil {
			d.parts.Replicas.Handle(pattern, handler)
		}
	}
	// The server logs mostly the failed handshakes of unknown clients, which are
	// only worth the debug level. The call fails only for an unknown level.
	debugLog, _ := zap.NewStdLogAt(d.options.Log, zap.DebugLevel)
	server := &http.Server{
		Handler:           d.closingWhileDraining(routes),
		ReadHeaderTimeout: 20 * time.Second,
		IdleTimeout:       2 * time.Minute,
		MaxHeaderBytes:    64 << 10,
		ErrorLog:          debugLog,
	}
	address.Address = listener.Addr().String()
	d.mcp = mcpListener{address: address, server: server, handler: handler}
	d.options.Log.Info("listening for MCP", zap.Stringer("address", address))
	d.serveHTTP("MCP on "+address.String(), server, listener)
	return nil
}

func (d *Daemon) removeWorkspace(ctx context.Context, tenant, user, name string) error {
	stored, err := workspace.StoredName(user, name)
	if err != nil {
		return err
	}
	_, err = d.parts.Sessions.Stop(ctx, auth.Identity{Tenant: tenant, User: user}, name)
	if err != nil && !errors.Is(err, fault.SessionNotFound) {
		return err
	}
	return d.parts.Workspaces.Remove(ctx, tenant, stored)
}

// drain takes no more connections, and waits until ctx ends for the requests in progress.
func (m mcpListener) drain(ctx context.Context) {
	if m.server != nil {
		m.handler.EndStreams()
		_ = m.server.Shutdown(ctx) // close ends what is left.
	}
}

// close must come while the API still takes calls, since MCP sessions remove their workspaces.
func (m mcpListener) close() {
	if m.server == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), closeGrace)
	defer cancel()
	// An MCP session cannot end while it writes to a client that has stopped reading.
	defer context.AfterFunc(ctx, func() { m.server.Close() })()
	m.handler.Close()
	if m.server.Shutdown(ctx) != nil {
		m.server.Close()
	}
}
